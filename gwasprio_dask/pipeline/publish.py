"""Makes a trait's new data current by one change of the catalog, if what its plan assumed still holds.

The same write records the request and its errors, which `status` replays.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from gwasprio_dask.errors import FitError, GwasprioError, LakeError
from gwasprio_dask.lake import catalog, leases
from gwasprio_dask.lake.catalog import (
    CatalogEntry,
    LakeState,
    RunChange,
    StepRequest,
    TraitRequests,
    TraitSnapshot,
    make_snapshot,
)
from gwasprio_dask.lake.filesystems import is_signed, redact_location
from gwasprio_dask.lake.layout import check_case_collision, make_sumstats_dataset
from gwasprio_dask.lake.manifests import SumstatsManifest, get_timestamp
from gwasprio_dask.lake.store import Json
from gwasprio_dask.pipeline.ingest import IngestedTrait, check_replacement, check_variant_loss
from gwasprio_dask.pipeline.inputs import RunContext
from gwasprio_dask.pipeline.outcomes import TraitOutcome
from gwasprio_dask.settings import FILE_SETTINGS, Settings, Trait

# Replaces the password or signature of a URL, which the lake must not hold.
SIGNED_SUFFIX = "?signed"

INGEST_SETTINGS = ("build", "columns", "variant_map", "liftover")


def publish_trait(
    context: RunContext, ingested: IngestedTrait, outcome: TraitOutcome, *, may_replace: bool
) -> LakeState:
    """Return the new state of the catalog, and add to `outcome.notes` what was not published and why."""
    trait, study = ingested.trait, ingested.manifest
    assert study, "only a dry run leaves a study unread"
    runs = {method.method: method.run for method in outcome.methods if method.run and not method.error}
    assumed_entry = context.state.traits.get(trait.name)
    # A request that changes nothing is not written, unless a slower run has to learn of it.
    is_contested = leases.count_writers(context.store, trait.name) > 1
    notes: list[str] = []

    def update_state(state: LakeState) -> LakeState:
        notes.clear()  # a conflicting write makes this run again
        entry, requests = state.traits.get(trait.name), state.requests.get(trait.name, TraitRequests())
        superseded = []
        if _get_version(entry) == study.version:
            superseded = [name for name in runs if _is_run_superseded(context, name, runs[name], entry, requests)]
        elif _get_version(entry) != _get_version(assumed_entry) or _was_requested_later(
            context, trait, entry, requests
        ):
            _check_input_not_superseded(context, entry, requests)
            previous = entry.latest if entry and not may_replace else None
            check_replacement(trait, previous, ingested.files)
            check_variant_loss(context.datasets, trait, previous, ingested.files, study.variants)
        notes.extend(f"{name}: a run that began later is current; this one is stored" for name in superseded)
        new_runs = {name: run for name, run in runs.items() if name not in superseded}
        genes = None if superseded else outcome.genes
        analysis = genes.record.analysis if genes and genes.record else None
        snapshot = replace(make_snapshot(study), files=ingested.files, runs=new_runs, analysis=analysis)

        if entry is None:
            check_case_collision(trait.name, state.traits)
            entry = CatalogEntry(snapshot, history=_list_run_changes({}, snapshot.runs))
        elif entry.latest.version != snapshot.version and _has_retryable_failure(outcome):
            notes.append("the earlier input and its results stay current until every method has run on the new one")
        else:
            old_current = entry.current
            entry = _advance_entry(entry, snapshot, is_same_input=is_same_input(context, entry.latest, study))
            notes.extend(_describe_losses(old_current, entry.current))
        recorded_methods = [method for method in outcome.methods if method.method not in superseded]
        recorded = replace(outcome, methods=recorded_methods, genes=genes)
        # A trait that is run again after its configuration dropped it no longer belongs to that file.
        config = context.config or (None if requests.is_unlisted else requests.config)
        requests = _record_request(requests, trait, recorded, context.start_time, renew=is_contested)
        requests = replace(requests, config=config, is_unlisted=False)
        state = state.replace_trait(trait.name, entry, requests)
        return state.model_copy(update={"written": get_timestamp()}) if is_contested else state

    state = leases.commit_catalog(context.store, update_state)
    outcome.notes += notes
    return state


def record_failed_ingest(context: RunContext, outcome: TraitOutcome) -> None:
    """Record the error for `status`, if the lake can be written. The refused files do not become the trait's own."""

    def update_state(state: LakeState) -> LakeState:
        requests = state.requests.get(outcome.trait, TraitRequests())
        requests = _record_request(requests, Trait(outcome.trait), outcome, context.start_time)
        return state.replace_trait(outcome.trait, state.traits.get(outcome.trait), requests)

    with suppress(GwasprioError, OSError):
        catalog.update_catalog(context.store, update_state)


def serialise_settings(settings: Settings) -> Json:
    """Return the settings as JSON, without secrets."""
    return {name: _serialise_value(value, name in FILE_SETTINGS) for name, value in asdict(settings).items()}


def _serialise_value(value: Any, is_location: bool) -> Any:
    if isinstance(value, tuple):
        return [_serialise_value(item, is_location) for item in value]
    if is_location and value:
        return redact_location(value) + (SIGNED_SUFFIX if is_signed(value) else "")
    return value


def _get_version(entry: CatalogEntry | None) -> str | None:
    return entry.latest.version if entry else None


def _check_input_not_superseded(context: RunContext, entry: CatalogEntry | None, requests: TraitRequests) -> None:
    """Another writer has changed the trait's input. Of two runs that overlap, the one that began later wins."""
    if entry is None:
        raise LakeError("it was removed or renamed while this run was in progress, so nothing was published.")
    if requests.ingest.asked > context.start_time or not requests.ingest.asked:
        raise LakeError(
            "a newer input was ingested, or a trait was renamed to this name, while this run was in progress, so"
            " nothing was published. Run again."
        )


def _was_requested_later(
    context: RunContext, trait: Trait, entry: CatalogEntry | None, requests: TraitRequests
) -> bool:
    """Whether a run that began later gave the input that the trait has, and so chose to keep it."""
    if entry is None or requests.ingest.asked <= context.start_time:
        return False
    return make_sumstats_dataset(trait.name, entry.latest.version) in requests.ingest.keeps


def _is_run_superseded(
    context: RunContext, method: str, run: str, entry: CatalogEntry | None, requests: TraitRequests
) -> bool:
    """Whether a request that began later has another run of the same input."""
    request = requests.methods.get(method)
    if entry is None or request is None or entry.latest.runs.get(method) in (None, run):
        return False
    return request.asked > context.start_time and not request.error


def _has_retryable_failure(outcome: TraitOutcome) -> bool:
    """Whether a method failed for a cause outside the study, such as a bad annotation or a full disk."""
    return any(method.cause and not isinstance(method.cause, FitError) for method in outcome.methods)


def is_same_input(context: RunContext, old: TraitSnapshot, study: SumstatsManifest) -> bool:
    """Whether two versions of a study differ only in the release of gwasprio that read them."""
    old_study = context.datasets.get_readable_manifest(
        make_sumstats_dataset(study.trait, old.version), SumstatsManifest
    )

    def get_identity(manifest: SumstatsManifest) -> object:
        digests = sorted(source.sha256 for source in manifest.inputs.values())
        return digests, manifest.column_overrides, manifest.build, list(manifest.variants)

    return old_study is not None and get_identity(old_study) == get_identity(study)


def _advance_entry(entry: CatalogEntry, new: TraitSnapshot, *, is_same_input: bool) -> CatalogEntry:
    """Runs of methods that were not requested stay, though stale, for as long as the input is the same."""
    old = entry.latest
    latest = new.inherit_results(old) if is_same_input else old.merge_newer(new)
    replaced = {method: run for method, run in old.runs.items() if latest.runs.get(method) != run}
    earlier_versions = sorted({*entry.earlier_versions, old.version} - {latest.version})
    history = [*entry.history, *_list_run_changes(old.runs, latest.runs)]
    return CatalogEntry(latest, entry.pinned, entry.replaced | replaced, earlier_versions, history)


def _list_run_changes(old_runs: dict[str, str], new_runs: dict[str, str]) -> list[RunChange]:
    methods = [method for method in old_runs | new_runs if old_runs.get(method) != new_runs.get(method)]
    return [RunChange(get_timestamp(), method, old_runs.get(method)) for method in methods]


def _describe_losses(old: TraitSnapshot, new: TraitSnapshot) -> Iterator[str]:
    if chromosomes := [chrom for chrom in old.chromosomes if chrom not in new.chromosomes]:
        yield f"the earlier input had variants on chromosome {', '.join(chromosomes)}, and this one has none"
    if methods := [method for method in old.runs if method not in new.runs]:
        yield f"no longer current, being of the earlier input: the results of {', '.join(methods)}"


def _record_request(
    requests: TraitRequests, trait: Trait, outcome: TraitOutcome, request_time: str, renew: bool = False
) -> TraitRequests:
    """A repeated request keeps its time, which therefore says when something last changed, unless `renew` is set."""
    defaults = serialise_settings(Settings())
    settings = {name: value for name, value in serialise_settings(trait.settings).items() if value != defaults[name]}
    ingest_settings = {name: settings[name] for name in INGEST_SETTINGS if name in settings}
    studies = [outcome.record.dataset] if outcome.record else []
    ingest = StepRequest(
        ingest_settings if trait.files else requests.ingest.settings, outcome.error, studies, request_time
    )
    methods = dict(requests.methods)
    for method in outcome.methods:
        request = StepRequest(settings, method.error, method.retained_datasets, request_time)
        methods[method.method] = _choose_request(methods.get(method.method), request, renew)
    files = _serialise_value(trait.files, is_location=True) or requests.files
    ingest = _choose_request(requests.ingest, ingest, renew and bool(trait.files))
    genes = requests.genes
    if outcome.genes:
        analyses = [outcome.genes.record.dataset] if outcome.genes.record else []
        genes = _choose_request(genes, StepRequest(settings, outcome.genes.error, analyses, request_time), renew)
    return replace(requests, files=files, ingest=ingest, methods=methods, genes=genes)


def _choose_request(old: StepRequest | None, new: StepRequest, renew: bool) -> StepRequest:
    if old is None or old != new:
        return new
    return new if renew and new.asked > old.asked else old
