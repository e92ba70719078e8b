"""Lake maintenance: garbage collection, and pinning, renaming and removing traits."""

import errno
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import chain

from gwasprio_dask.errors import InputError, LakeError
from gwasprio_dask.lake.catalog import (
    LakeState,
    StepRequest,
    TraitRequests,
    TraitSnapshot,
    get_entry,
    make_snapshot,
    read_state,
)
from gwasprio_dask.lake.datasets import DatasetIndex, list_dataset_files
from gwasprio_dask.lake.filesystems import map_concurrently
from gwasprio_dask.lake.layout import (
    FORMAT_KEY,
    INLINE_INPUT_PREFIX,
    MANIFESTS_DIRECTORY,
    Dataset,
    check_case_collision,
    check_trait_name,
    fold_case,
    get_backup_key,
    make_run_dataset,
    parse_dataset,
)
from gwasprio_dask.lake.leases import (
    DeletionGuard,
    commit_catalog,
    hold_cleanup_lease,
    hold_writer_lease,
    list_lease_files,
    read_active_leases,
)
from gwasprio_dask.lake.manifests import GenesManifest, RunManifest, get_timestamp, write_manifest
from gwasprio_dask.lake.store import Store

_LEFTOVERS_GROUP = "leftovers of interrupted runs"

_DELETE_BATCH_SIZE = 64
_INLINE_DIRECTORY_PATTERN = re.compile(f"{INLINE_INPUT_PREFIX}[0-9a-f]+")
_INLINE_INPUT_PATTERN = re.compile(rf"{_INLINE_DIRECTORY_PATTERN.pattern}/[^/]+\.parquet")


@dataclass(frozen=True)
class GarbageGroup:
    """A named group of unreferenced files, with their total size in bytes."""

    name: str
    keys: list[str]
    size: int


def collect_garbage(store: Store, *, delete: bool, keep_days: float) -> list[GarbageGroup]:
    """Return the unreferenced files that gwasprio wrote, and delete them if `delete` is set.

    Runs that are current, pinned, in progress or newer than `keep_days` are kept, with their dependencies.
    """
    if not keep_days >= 0:
        raise InputError(f"--keep-days cannot be {keep_days:g}. Specify 0 or more days.")
    if not delete:
        return _find_garbage(store, keep_days)
    with hold_cleanup_lease(store) as authorise_deletion:
        garbage = _find_garbage(store, keep_days)
        _delete_keys(store, [key for item in garbage for key in item.keys], authorise_deletion)
    return garbage


def find_run(index: DatasetIndex, trait: str, run: str) -> RunManifest:
    runs = index.list_runs([trait])
    for manifest in runs:
        if manifest.run == run:
            return manifest
    available_runs = ", ".join(f"{manifest.run} ({manifest.method})" for manifest in runs)
    raise LakeError(f"Trait {trait!r} has no run {run!r}. Available runs: {available_runs or 'none'}.")


def pin_trait(store: Store, trait: str, run: str | None) -> None:
    """Pin `trait` to `run`, or to its current snapshot if `run` is None, regardless of later publications."""
    index = DatasetIndex(store)
    requested = None if run is None else make_snapshot(find_run(index, trait, run))

    def transform(state: LakeState) -> LakeState:
        entry = get_entry(state.traits, trait)
        pinned = entry.current.merge_newer(requested) if requested else entry.current
        if requested and pinned != entry.current:
            pinned = replace(pinned, analysis=_choose_analysis(index, trait, pinned, requested.runs))
        return state.replace_trait(trait, replace(entry, pinned=pinned), state.requests.get(trait))

    commit_catalog(store, transform)


def _choose_analysis(
    index: DatasetIndex, trait: str, pinned: TraitSnapshot, requested_runs: dict[str, str]
) -> str | None:
    """Return the ID of the newest intact gene analysis that covers `requested_runs` and most of `pinned.runs`."""
    analyses = [
        analysis
        for analysis in reversed(index.list_analyses(trait))
        if analysis.runs.items() >= requested_runs.items() and not index.find_file_errors(analysis.dataset)
    ]
    best = max(analyses, key=lambda analysis: len(analysis.runs.items() & pinned.runs.items()), default=None)
    return best.analysis if best else pinned.analysis


def unpin_trait(store: Store, trait: str) -> None:
    def transform(state: LakeState) -> LakeState:
        return state.replace_trait(
            trait, replace(get_entry(state.traits, trait), pinned=None), state.requests.get(trait)
        )

    commit_catalog(store, transform)


def remove_trait(store: Store, trait: str) -> list[str]:
    """Remove `trait` from the catalog, and return the traits that used it as evidence."""

    def transform(state: LakeState) -> LakeState:
        never_ingested = trait in state.requests and trait not in state.traits
        if not never_ingested and get_entry(state.traits, trait).pinned:
            raise LakeError(f"{trait} is pinned. Run `gwasprio unpin` before removing it.")
        return state.replace_trait(trait, None, None)

    try:
        state = commit_catalog(store, transform)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        with hold_cleanup_lease(store) as authorise_deletion:
            _delete_keys(store, _list_unused_keys(store, transform(read_state(store)), trait), authorise_deletion)
            state = commit_catalog(store, transform)
    return _find_dependent_traits(store, state, trait)


def _list_unused_keys(store: Store, state: LakeState, trait: str) -> list[str]:
    """Return the files of `trait` that `state` does not need. On a full disk, they make room for the new catalog."""
    sizes = list_dataset_files(store)
    in_use = _find_datasets_in_use(DatasetIndex(store, sizes), state)
    return [key for key in sizes if (owner := parse_dataset(key)) and owner.trait == trait and owner not in in_use]


def rename_trait(store: Store, old_name: str, new_name: str) -> list[str]:
    """Rename a trait and all its stored runs, and return the traits that used it as evidence.

    The name is part of every key, so the datasets are copied first, and the catalog then switches atomically.
    """
    check_trait_name(new_name)
    with hold_writer_lease(store, [old_name, new_name]):
        initial_state, index = read_state(store), DatasetIndex(store)
        entry = get_entry(initial_state.traits, old_name)
        _check_name_available(initial_state, old_name, new_name)
        index.require_complete({*entry.latest.iter_datasets(old_name), *entry.current.iter_datasets(old_name)})
        # A study is copied before its runs, so that an interruption leaves no run without it.
        for dataset in chain.from_iterable(map(index.list_datasets, ("sumstats", "results", "genes"))):
            if dataset.trait == old_name and not index.find_file_errors(dataset):
                _copy_dataset(index, dataset, new_name)

        def transform(state: LakeState) -> LakeState:
            _check_name_available(state, old_name, new_name)
            if state.traits.get(old_name) != entry:
                raise LakeError(f"{old_name} changed during the rename and was not renamed. Rerun the command.")
            requests = _rename_requests(state.requests.get(old_name, TraitRequests()), old_name, new_name)
            return state.replace_trait(old_name, None, None).replace_trait(new_name, entry, requests)

        state = commit_catalog(store, transform)
    return _find_dependent_traits(store, state, old_name)


def _find_datasets_in_use(index: DatasetIndex, state: LakeState) -> set[Dataset]:
    """Return the published and retained datasets, with their dependencies.

    Raises `CorruptFileError` if a published run's manifest is unreadable, since its dependencies are then unknown.
    """
    published = index.resolve_dependencies(state.get_published_datasets())
    for dataset in sorted(published):
        if dataset.kind in ("results", "genes"):
            index.get_manifest(dataset)
    requests = [
        request
        for trait_requests in state.requests.values()
        for request in (trait_requests.ingest, *trait_requests.methods.values(), trait_requests.genes)
        if request
    ]
    # Retained datasets only save recomputation, so damaged ones are not kept.
    retained = {dataset for request in requests for dataset in request.keeps} - published
    dependency_sets = [index.resolve_dependencies([dataset]) for dataset in retained]
    intact_sets = [
        datasets for datasets in dependency_sets if not any(map(index.find_file_errors, datasets - published))
    ]
    return published.union(*intact_sets)


def _find_garbage(store: Store, keep_days: float) -> list[GarbageGroup]:
    # In this order, a run that starts concurrently is not in the listing, and one that ends is in the catalog.
    sizes, scratch_sizes, lease_keys = list_dataset_files(store), store.list_scratch_files(), list_lease_files(store)
    inline_sizes = {
        key: size for key, size in store.list_sizes("inputs").items() if _INLINE_INPUT_PATTERN.fullmatch(key)
    }
    leases = read_active_leases(store)
    state, index = read_state(store), DatasetIndex(store, sizes)

    stored: list[RunManifest | GenesManifest] = [*index.list_runs(), *index.list_analyses()] if keep_days else []
    recent = [manifest.dataset for manifest in stored if _get_age_in_days(manifest.created) < keep_days]
    kept = _find_datasets_in_use(index, state) | index.resolve_dependencies(recent)
    writer_leases = [lease for lease in leases.values() if not lease.cleaning]
    busy_traits = {name for lease in writer_leases for name in lease.traits}

    if _is_case_insensitive(store):
        # A directory keeps the case it was created with, so trait=SCZ may hold the files of scz.
        folded_datasets = {fold_case(str(dataset)) for dataset in kept}
        folded_traits = set(map(fold_case, busy_traits))
        owners = set(filter(None, map(parse_dataset, sizes)))
        kept |= {owner for owner in owners if fold_case(str(owner)) in folded_datasets}
        busy_traits |= {owner.trait for owner in owners if owner.trait and fold_case(owner.trait) in folded_traits}

    groups: dict[str, list[str]] = defaultdict(list)
    for key in sizes:
        owner = parse_dataset(key)
        assert owner
        in_progress = owner.trait in busy_traits if owner.trait else bool(writer_leases)
        if not in_progress and not (owner in kept and owner.is_canonical_key(key)):
            groups[str(owner)].append(key)
    # A lease that was released after the listing is neither active nor a leftover.
    groups[_LEFTOVERS_GROUP] = [key for key in lease_keys if key not in leases and store.exists(key)]
    if not writer_leases:
        groups[_LEFTOVERS_GROUP] += scratch_sizes
        requested = _find_requested_inline_directories(state)
        groups["annotations given in Python"] = [key for key in inline_sizes if key.rpartition("/")[0] not in requested]
    sizes |= scratch_sizes | lease_keys | inline_sizes
    return [GarbageGroup(name, keys, sum(sizes[key] for key in keys)) for name, keys in sorted(groups.items()) if keys]


def _get_age_in_days(timestamp: str) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds() / 86_400


def _is_case_insensitive(store: Store) -> bool:
    """Return whether the file system ignores case, as is the default on macOS and Windows."""
    return store.has_lock and store.exists(FORMAT_KEY.upper())


def _find_requested_inline_directories(state: LakeState) -> set[str]:
    """Return the directories of the annotations passed as Python objects that a stored request refers to."""
    settings = [request.settings for requests in state.requests.values() for request in requests.methods.values()]
    return {directory for value in _iter_strings(settings) for directory in _INLINE_DIRECTORY_PATTERN.findall(value)}


def _iter_strings(value: object) -> Iterator[str]:
    """Yield the strings nested in the JSON `value`."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(item)


def _delete_keys(store: Store, keys: list[str], authorise_deletion: DeletionGuard) -> None:
    """Delete manifests before data files, and runs before their dependencies.

    In this order, an interruption leaves no partial dataset that appears complete.
    """
    manifests = [key for key in keys if key.startswith(f"{MANIFESTS_DIRECTORY}/")]
    backups = [key for key in manifests if key.startswith(get_backup_key(""))]
    run_prefixes = (f"{MANIFESTS_DIRECTORY}/results/", f"{MANIFESTS_DIRECTORY}/genes/")
    run_manifests = [key for key in manifests if key.startswith(run_prefixes)]
    datasets = frozenset(filter(None, map(parse_dataset, keys)))
    deleted_keys: set[str] = set()
    for stage in (backups, run_manifests, manifests, keys):
        remaining = [key for key in stage if key not in deleted_keys]
        deleted_keys.update(remaining)
        for start in range(0, len(remaining), _DELETE_BATCH_SIZE):
            authorise_deletion(datasets)
            store.delete(remaining[start : start + _DELETE_BATCH_SIZE])


def _check_name_available(state: LakeState, old_name: str, name: str) -> None:
    check_case_collision(name, state.traits.keys() - {old_name})
    if name in state.traits:
        raise InputError(f"The lake already has a trait {name!r}. Remove it, or choose another name.")


def _copy_dataset(index: DatasetIndex, dataset: Dataset, name: str) -> None:
    store, manifest, target = index.store, index.get_manifest(dataset), dataset.replace_labels(trait=name)
    map_concurrently(lambda file: store.copy(dataset.resolve_key(file), target.resolve_key(file)), manifest.files)
    depends_on = _rename_datasets(manifest.depends_on, dataset.trait, name)
    write_manifest(store, target, manifest.model_copy(update={"trait": name, "depends_on": depends_on}))


def _rename_datasets(datasets: Iterable[Dataset], old_name: str | None, new_name: str) -> list[Dataset]:
    return [dataset.replace_labels(trait=new_name) if dataset.trait == old_name else dataset for dataset in datasets]


def _rename_requests(requests: TraitRequests, old_name: str, new_name: str) -> TraitRequests:
    def rename_request(request: StepRequest) -> StepRequest:
        return replace(request, keeps=_rename_datasets(request.keeps, old_name, new_name))

    methods = {method: rename_request(request) for method, request in requests.methods.items()}
    # The rename is the latest request for the input of `new_name`, so a run that began earlier cannot replace it.
    ingest = replace(rename_request(requests.ingest), asked=get_timestamp())
    genes = rename_request(requests.genes) if requests.genes else None
    return replace(requests, ingest=ingest, methods=methods, genes=genes)


def _find_dependent_traits(store: Store, state: LakeState, trait: str) -> list[str]:
    index = DatasetIndex(store)
    runs = [
        make_run_dataset(method, name, run)
        for name, entry in state.traits.items()
        for method, run in entry.latest.runs.items()
    ]
    manifests = map_concurrently(lambda run: index.get_readable_manifest(run, RunManifest), runs)
    return sorted({manifest.trait for manifest in manifests if manifest and trait in manifest.related})
