"""Dry runs: what a run would compute, and whether each result in a lake still follows from its inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import filterfalse
from typing import Literal

from gwasprio_dask.errors import FitError
from gwasprio_dask.lake.catalog import CatalogEntry, LakeState, StepRequest, TraitRequests, read_state
from gwasprio_dask.lake.datasets import DatasetIndex
from gwasprio_dask.lake.filesystems import map_concurrently
from gwasprio_dask.lake.gene_results import find_analysis_obstacle
from gwasprio_dask.lake.layout import Dataset, make_genes_dataset, make_run_dataset, make_sumstats_dataset
from gwasprio_dask.lake.manifests import GenesManifest, RunManifest
from gwasprio_dask.lake.sources import InputSource, UnreachableInputError
from gwasprio_dask.lake.store import Store, is_scratch_location
from gwasprio_dask.methods.registry import REGISTRY
from gwasprio_dask.pipeline.gene_plan import explain_gene_plan, list_retained_runs, plan_genes
from gwasprio_dask.pipeline.ingest import IngestedTrait
from gwasprio_dask.pipeline.inputs import MISSING_INPUT_NOTE, RunContext, locate_inputs
from gwasprio_dask.pipeline.outcomes import GENES_STEP, GenesOutcome, MethodOutcome, TraitOutcome
from gwasprio_dask.pipeline.plan import (
    NEW_METHOD_REASON,
    NEW_READER_REASON,
    PendingPlan,
    StudyVersions,
    explain_ingest,
    explain_plan,
    get_study_versions,
    plan_run,
)
from gwasprio_dask.pipeline.publish import INGEST_SETTINGS, SIGNED_SUFFIX
from gwasprio_dask.settings import FILE_SETTINGS, Settings, Trait

_UNKNOWN_REQUEST_REASON = "its settings are no longer known, so it has to be run again"
_UPGRADE_REASONS = {NEW_READER_REASON, NEW_METHOD_REASON, _UNKNOWN_REQUEST_REASON}


@dataclass(frozen=True)
class Status:
    """`method` is None for the ingest, and "genes" for a gene analysis that needs attention.

    `run` is the one that readers get, if any.
    """

    trait: str
    method: str | None
    state: Literal["current", "stale", "failed", "pinned", "damaged", "missing"]
    run: str | None
    reason: str

    @property
    def is_ok(self) -> bool:
        return self.state in ("current", "pinned")

    @property
    def is_superseded(self) -> bool:
        """Whether the last request failed or an input has changed. An upgrade or a deleted study does not count."""
        is_upgrade = _UPGRADE_REASONS.issuperset(set(self.reason.split("; ")) - {MISSING_INPUT_NOTE})
        return self.state == "failed" or (self.state == "stale" and not is_upgrade)


def preview_run(context: RunContext, traits: Sequence[Trait], *, fit: bool, may_replace: bool) -> list[TraitOutcome]:
    """Return what a run would do, without writing anything."""
    previews = map_concurrently(partial(_preview_ingest, context, may_replace=may_replace), traits)
    versions = get_study_versions(context, [preview for preview in previews if isinstance(preview, IngestedTrait)])

    def preview_trait(ingested: IngestedTrait | TraitOutcome) -> TraitOutcome:
        if isinstance(ingested, TraitOutcome):
            return ingested
        trait = ingested.trait
        names = trait.settings.selected_methods if fit else ()
        methods = [preview_method(context, ingested, name, versions) for name in names]
        outcome = TraitOutcome(
            trait.name, ingested.state, record=ingested.manifest, methods=methods, notes=ingested.notes
        )
        if any(not method.error for method in methods):
            run_ids = {method.method: method.run or "" for method in methods if not method.error}
            outcome.genes = _preview_genes(context, ingested, run_ids)
        return outcome

    return map_concurrently(preview_trait, previews)


def _preview_genes(context: RunContext, ingested: IngestedTrait, run_ids: dict[str, str]) -> GenesOutcome | None:
    """Return what the gene analysis would do once the trait's retained runs are updated with `run_ids`."""
    study, outcome = ingested.manifest, GenesOutcome("planned")
    if study is None:
        return replace(outcome, reasons=[explain_ingest(context, ingested)])
    if find_analysis_obstacle(study):
        return None
    try:
        plan = plan_genes(context, ingested.trait.settings, study)
        run_ids = {method: run.run for method, run in list_retained_runs(context, study).items()} | run_ids
        outcome.reasons = explain_gene_plan(context, plan, run_ids)
        outcome.record = context.datasets.get_complete_manifest(plan.get_dataset(run_ids), GenesManifest)
        if outcome.record and not any(map(context.datasets.find_file_errors, plan.dependencies)):
            outcome.state = "unchanged"
    except Exception as error:
        outcome.record_failure(error)
    return outcome


def _preview_ingest(context: RunContext, trait: Trait, *, may_replace: bool) -> IngestedTrait | TraitOutcome:
    """Return the trait as it would be ingested, as far as hashing its inputs shows, or else its failure."""
    try:
        located = locate_inputs(context, trait, may_replace=may_replace)
        if isinstance(located, IngestedTrait):
            return located
        inputs = located.read_digests()
        return inputs.find_ingested(context.datasets) or IngestedTrait(inputs.trait, "planned", None, inputs.files)
    except Exception as error:
        outcome = TraitOutcome(trait.name, "failed")
        outcome.record_failure(error)
        return outcome


def preview_method(context: RunContext, ingested: IngestedTrait, method: str, versions: StudyVersions) -> MethodOutcome:
    outcome = MethodOutcome(method, "planned")
    try:
        plan = plan_run(context, ingested, REGISTRY[method], versions)
        if isinstance(plan, PendingPlan):
            outcome.reasons = plan.reasons
            return outcome
        outcome.run, outcome.reasons = plan.dataset.labels["run"], explain_plan(context, plan)
        outcome.record = context.datasets.get_complete_manifest(plan.dataset, RunManifest)
        if outcome.record and outcome.record.error:
            raise FitError(outcome.record.error)
        if outcome.record and not any(map(context.datasets.find_file_errors, plan.dependencies)):
            outcome.state = "unchanged"
    except Exception as error:
        outcome.record_failure(error)
    return outcome


def get_lake_status(store: Store, traits: Sequence[str] | None = None) -> list[Status]:
    """Repeat the last request of each of `traits` (default: all) as a dry run."""
    context = RunContext(store, read_state(store))
    if _has_signed_annotation(context.state):
        context.trusted_sources = _get_last_read_sources(context)
    traits = traits or sorted({*context.state.traits, *context.state.requests})
    return [row for rows in map_concurrently(partial(_get_trait_status, context), traits) for row in rows]


def _has_signed_annotation(state: LakeState) -> bool:
    locations: list[str] = []
    for requests in state.requests.values():
        for request in (requests.ingest, *requests.methods.values()):
            for value in filter(None, map(request.settings.get, FILE_SETTINGS)):
                locations += [value] if isinstance(value, str) else value
    return any(location.endswith(SIGNED_SUFFIX) for location in locations)


def _get_last_read_sources(context: RunContext) -> dict[str, InputSource]:
    """An annotation at a signed URL cannot be checked again, so it is assumed to be as it was last read."""
    runs = [dataset for dataset in context.state.get_published_datasets() if dataset.kind == "results"]
    manifests = filter(None, (context.datasets.get_readable_manifest(run, RunManifest) for run in runs))
    inputs = [
        source
        for manifest in sorted(manifests, key=lambda manifest: manifest.created)
        for sources in (manifest.inputs.values(), *(used.inputs for used in manifest.annotations.values()))
        for source in sources
    ]
    return {
        source.location + SIGNED_SUFFIX: InputSource(source.location, "", digest=source.sha256) for source in inputs
    }


def _get_trait_status(context: RunContext, trait: str) -> list[Status]:
    entry, requests = context.state.traits.get(trait), context.state.requests.get(trait, TraitRequests())
    rows = [Status(trait, None, "failed", None, requests.ingest.error)] if requests.ingest.error else []
    if entry is None:
        return rows
    methods: list[str | None] = [*dict.fromkeys([*requests.methods, *entry.current.runs])]
    if not methods and not rows:
        methods = [None]
    rows += [_get_method_status(context, trait, entry, requests, method) for method in methods]
    genes = _find_genes_problem(context, trait, entry, requests)
    # The analysis shares its inputs with the methods, so their rows usually report the problem already.
    is_reported = genes and any((row.state, row.reason) == (genes.state, genes.reason) for row in rows)
    return [*rows, genes] if genes and not is_reported else rows


def _find_genes_problem(context: RunContext, trait: str, entry: CatalogEntry, requests: TraitRequests) -> Status | None:
    """Return the status of the trait's gene analysis if that is damaged, failed or stale."""
    analysis = entry.current.analysis
    make_status = partial(Status, trait, GENES_STEP, run=analysis)
    if analysis and (damage := _describe_damage(context.datasets, [make_genes_dataset(trait, analysis)])):
        return make_status("damaged", reason=damage)
    if entry.pinned or not entry.current.runs or requests.genes is None:
        return None
    if requests.genes.error:
        return make_status("failed", reason=requests.genes.error)
    ingested = _preview_ingest(context, _restore_trait(trait, requests, requests.genes), may_replace=True)
    if not (
        isinstance(ingested, IngestedTrait) and ingested.manifest and ingested.manifest.version == entry.latest.version
    ):
        return None  # the methods' rows report a changed or unreadable study
    outcome = _preview_genes(context, ingested, {})
    if outcome and isinstance(outcome.cause, UnreachableInputError):
        return make_status("missing", reason=outcome.error or "")
    if outcome and (outcome.error or outcome.reasons):
        return make_status("stale", reason=outcome.error or "; ".join(outcome.reasons))
    return None


def _get_method_status(
    context: RunContext, trait: str, entry: CatalogEntry, requests: TraitRequests, method: str | None
) -> Status:
    run = entry.current.runs.get(method or "")
    make_status = partial(Status, trait, method, run=run)
    current_datasets = [make_sumstats_dataset(trait, entry.current.version)]
    if method and run:
        current_datasets.append(make_run_dataset(method, trait, run))
    if damage := _describe_damage(context.datasets, current_datasets):
        return make_status("damaged", reason=damage)
    if method and method not in requests.methods:
        return make_status("stale", reason=_UNKNOWN_REQUEST_REASON)

    replay = _replay_request(context, trait, requests, method)
    if entry.pinned:
        return make_status("pinned", reason="its inputs have changed" if method and replay.run != run else "")
    if method and (error := requests.methods[method].error):
        return make_status("failed", reason=error)
    if replay.changes:
        return make_status("stale", reason="; ".join([*replay.changes, *replay.missing_inputs]))
    return make_status("missing" if replay.missing_inputs else "current", reason="; ".join(replay.missing_inputs))


def _describe_damage(index: DatasetIndex, datasets: list[Dataset]) -> str | None:
    errors = [
        error for dataset in sorted(index.resolve_dependencies(datasets)) for error in index.find_file_errors(dataset)
    ]
    others = f", and {len(errors) - 1} more" if len(errors) > 1 else ""
    return f"{errors[0].key} {errors[0].problem}{others}" if errors else None


@dataclass(frozen=True)
class _Replay:
    """The ID of the run that a request would now give, why that is not the latest run, and what cannot be read."""

    run: str | None
    changes: list[str]
    missing_inputs: list[str]


def _replay_request(context: RunContext, trait: str, requests: TraitRequests, method: str | None) -> _Replay:
    restored = _restore_trait(trait, requests, requests.methods[method] if method else StepRequest(), method)
    ingested = _preview_ingest(context, restored, may_replace=True)
    if not isinstance(ingested, IngestedTrait):
        return _make_failed_replay(ingested)
    missing_inputs = [note for note in ingested.notes if note == MISSING_INPUT_NOTE]
    if method is None:
        is_latest = ingested.manifest and ingested.manifest.version == context.state.traits[trait].latest.version
        return _Replay(None, [] if is_latest else [explain_ingest(context, ingested)], missing_inputs)
    outcome = preview_method(context, ingested, method, get_study_versions(context))
    return _make_failed_replay(outcome) if outcome.error else _Replay(outcome.run, outcome.reasons, missing_inputs)


def _make_failed_replay(outcome: TraitOutcome | MethodOutcome) -> _Replay:
    errors = [outcome.error or ""]
    return _Replay(None, [], errors) if isinstance(outcome.cause, UnreachableInputError) else _Replay(None, errors, [])


def _restore_trait(name: str, requests: TraitRequests, request: StepRequest, method: str | None = None) -> Trait:
    """Return the trait as it was last requested for one step, which is a method if `method` is given."""
    record = request.settings
    fit_settings = {key: value for key, value in record.items() if key not in INGEST_SETTINGS or key == "liftover"}
    settings = Settings.from_record(fit_settings | requests.ingest.settings | {"methods": [method] if method else []})
    if any(location.endswith(SIGNED_SUFFIX) for location in (*requests.files, settings.variant_map or "")):
        return Trait(name, (), replace(settings, variant_map=None))  # the lake holds no signature to read them with
    # A study that was given as a frame had only a temporary file, so the lake's copy is its input.
    return Trait(name, tuple(filterfalse(is_scratch_location, requests.files)), settings)
