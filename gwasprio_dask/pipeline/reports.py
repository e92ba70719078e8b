"""Keeps each trait's report, and the index of all traits, up to date with the current results.

A marker file beside the manifests holds the ID of the content that each page shows.
"""

import posixpath
from collections.abc import Collection

from gwasprio_dask.errors import LakeError
from gwasprio_dask.lake.catalog import LakeState, StepRequest, TraitRequests, read_state
from gwasprio_dask.lake.layout import MANIFESTS_DIRECTORY, REPORT_INDEX_KEY, compute_content_id, get_report_key
from gwasprio_dask.lake.store import Store
from gwasprio_dask.loci.known_store import hash_known_loci, read_known_loci, write_known_loci
from gwasprio_dask.settings import FILE_SETTINGS
lazy from gwasprio_dask.loci.known import KnownVariants
lazy from gwasprio_dask.report import render_index_page, render_trait_page

# Distinguishes a generated page from a user's file of the same name.
_TITLE_SUFFIX = "· gwasprio</title>".encode()


def find_current_report(store: Store, state: LakeState, trait: str) -> str | None:
    """Return the URL of the trait's report if it shows the current results."""
    key = _find_page(store, get_report_key(trait), _compute_page_id(store, state, trait))
    return store.get_url(key) if key else None


def write_report(store: Store, state: LakeState, trait: str, known: KnownVariants | None = None) -> str:
    """Write the trait's page, and return its URL. `known` replaces the known loci that the lake stores for it."""
    if known:
        write_known_loci(store, trait, known)
    page_id = _compute_page_id(store, state, trait)  # first, so that a concurrent change leaves the page stale
    index_link = posixpath.relpath(_choose_key(store, REPORT_INDEX_KEY), posixpath.dirname(get_report_key(trait)))
    snapshot, failures = state.traits[trait].current, _get_failures(state, trait)
    known = known or read_known_loci(store, trait, snapshot.build)
    page = render_trait_page(store, trait, snapshot, index_link=index_link, failures=failures, known=known)
    return _write_page(store, get_report_key(trait), page, page_id)


def refresh_index(store: Store, *, force: bool = False) -> str:
    state, markers = read_state(store), list_page_markers(store)
    pages = {
        trait: key
        for trait in state.traits
        for key in _list_candidate_keys(get_report_key(trait))
        if _get_marker_key(key) in markers
    }
    page_id = compute_content_id([_compute_content_id(state, list(state.traits)), pages])
    if not force and (key := _find_page(store, REPORT_INDEX_KEY, page_id)):
        return store.get_url(key)
    page = render_index_page(store, state.traits, pages)
    # A repair changes no ID, so a page that shows damage never counts as up to date.
    return _write_page(store, REPORT_INDEX_KEY, page.html, "" if page.has_damaged_traits else page_id)


def list_page_markers(store: Store) -> Collection[str]:
    return store.list_sizes(f"{MANIFESTS_DIRECTORY}/reports")


def withdraw_report(store: Store, trait: str) -> bool:
    """Delete a trait's page, and refresh the index if there is one. Return whether the trait had a page."""
    keys = [key for key in _list_candidate_keys(get_report_key(trait)) if _TITLE_SUFFIX in (store.read(key) or b"")]
    store.delete([*keys, *map(_get_marker_key, keys)])
    if _has_page(store, REPORT_INDEX_KEY):
        refresh_index(store)
    return bool(keys)


def is_report_stale(store: Store, state: LakeState, trait: str) -> bool:
    """Return whether the trait has a report that does not show its current results."""
    return _has_page(store, get_report_key(trait)) and not find_current_report(store, state, trait)


def refresh_stale_reports(store: Store, trait: str) -> None:
    """Bring a trait's report and the index up to date, if they exist."""
    state = read_state(store)
    if trait in state.traits and is_report_stale(store, state, trait):
        write_report(store, state, trait)
    if _has_page(store, REPORT_INDEX_KEY):
        refresh_index(store)


def _has_page(store: Store, default_key: str) -> bool:
    keys = _list_candidate_keys(default_key)
    return any(store.read(_get_marker_key(key)) is not None and store.exists(key) for key in keys)


def _list_candidate_keys(default_key: str) -> tuple[str, str]:
    """Return a page's default key, and the one that it takes if a user's file has that."""
    return default_key, default_key.removesuffix(".html") + "+gwasprio.html"


def _choose_key(store: Store, default_key: str) -> str:
    for key in _list_candidate_keys(default_key):
        content = store.read(key)
        if content is None or _TITLE_SUFFIX in content:
            return key
    raise LakeError(
        f"{store.get_url(default_key)} was not written by gwasprio, so it is not overwritten. Move it, and rerun."
    )


def _find_page(store: Store, default_key: str, page_id: str) -> str | None:
    for key in _list_candidate_keys(default_key):
        if store.read(_get_marker_key(key)) == page_id.encode() and store.exists(key):
            return key
    return None


def _write_page(store: Store, default_key: str, html: str, page_id: str) -> str:
    key = _choose_key(store, default_key)
    store.write(key, html.encode())
    store.write(_get_marker_key(key), page_id.encode())
    return store.get_url(key)


def _get_failures(state: LakeState, trait: str) -> dict[str, str]:
    requests = state.requests.get(trait, TraitRequests()).methods
    return {method: _strip_directories(request) for method, request in requests.items() if request.error}


def _strip_directories(request: StepRequest) -> str:
    """Return the request's error without the directories of its inputs, because reports are shared."""
    error = request.error or ""
    values = [request.settings.get(name) or [] for name in FILE_SETTINGS]
    locations = [location for value in values for location in ([value] if isinstance(value, str) else value)]
    for directory in sorted(filter(None, map(posixpath.dirname, locations)), key=len, reverse=True):
        error = error.replace(f"{directory}/", "")
    return error


def _compute_page_id(store: Store, state: LakeState, trait: str) -> str:
    return compute_content_id([_compute_content_id(state, [trait]), hash_known_loci(store, trait)])


def _compute_content_id(state: LakeState, traits: list[str]) -> str:
    def list_content(trait: str) -> list[object]:
        current, is_pinned = state.traits[trait].current, bool(state.traits[trait].pinned)
        return [trait, current.version, current.runs, current.analysis, is_pinned, _get_failures(state, trait)]

    return compute_content_id([list_content(trait) for trait in traits])


def _get_marker_key(page_key: str) -> str:
    return f"{MANIFESTS_DIRECTORY}/{page_key}.id"
