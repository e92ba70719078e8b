"""The driver: takes traits through four task graphs, and publishes each trait as soon as it is complete.

1. Ingest the studies, and prepare the annotations that do not depend on a study's build.
2. Plan each method's run, and prepare the remaining annotations.
3. Fit the runs, and analyse the genes, that the lake lacks.
4. Write the reports.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from typing import Any

lazy from dask.task_spec import TaskRef
lazy from dask.typing import Key

from gwasprio_dask.errors import FitError, GwasprioError
from gwasprio_dask.lake import catalog
from gwasprio_dask.lake.catalog import LakeState
from gwasprio_dask.lake.filesystems import map_concurrently
from gwasprio_dask.lake.gene_results import find_analysis_obstacle
from gwasprio_dask.lake.genotype_access import GENOTYPE_KIND, set_genotype_mode
from gwasprio_dask.lake.layout import make_genes_dataset
from gwasprio_dask.lake.leases import commit_catalog, hold_writer_lease
from gwasprio_dask.lake.manifests import GenesManifest, RunManifest
from gwasprio_dask.lake.opening import open_for_writing
from gwasprio_dask.lake.store import Store
from gwasprio_dask.methods.registry import REGISTRY
from gwasprio_dask.pipeline import reports
from gwasprio_dask.pipeline.annotations import AnnotationPreparer, Recipe
from gwasprio_dask.pipeline.gene_plan import (
    GenePlan,
    PendingAnalysis,
    explain_gene_plan,
    find_reusable_analysis,
    list_retained_runs,
    plan_genes,
)
from gwasprio_dask.pipeline.ingest import IngestedTrait, TraitInputs, ingest_trait
from gwasprio_dask.pipeline.inputs import RunContext, locate_inputs
from gwasprio_dask.pipeline.known import group_by_known_list, update_known_loci
from gwasprio_dask.pipeline.outcomes import GenesOutcome, MethodOutcome, State, TraitOutcome
from gwasprio_dask.pipeline.plan import (
    Plan,
    StudyVersions,
    build_permitted_recipes,
    explain_plan,
    get_study_versions,
    plan_run,
)
from gwasprio_dask.pipeline.publish import publish_trait, record_failed_ingest, serialise_settings
from gwasprio_dask.pipeline.scheduler import ResultHandler, Scheduler, Workload
from gwasprio_dask.pipeline.status import preview_method
from gwasprio_dask.pipeline.tasks import Failure, TaskGraph, unwrap_result
from gwasprio_dask.settings import Trait
lazy from gwasprio_dask.pipeline.gene_graph import add_analysis_tasks, extend_analysis
lazy from gwasprio_dask.pipeline.graph import add_trait_tasks
lazy from gwasprio_dask.report.pages import preload_report_resources
lazy from gwasprio_dask.stats.elastic_net import load_solver

_MIN_TRAITS_FOR_LISTING = 5
_BYTES_PER_VARIANT = 20  # of a narrow, compressed file; any other file has fewer variants than this implies


@dataclass
class _TraitJob:
    """A trait's progress through the stages."""

    trait: Trait
    methods: tuple[str, ...]
    outcome: TraitOutcome
    inputs: TraitInputs | None = None
    """Files that have to be ingested."""
    ingested: IngestedTrait | None = None
    plans: dict[str, Plan] = field(default_factory=dict)
    pending_runs: dict[str, RunManifest] = field(default_factory=dict)
    """The manifest so far of each run that has to be computed, by method."""
    gene_plan: GenePlan | None = None
    pending_genes: PendingAnalysis | None = None
    published_state: LakeState | None = None
    """The trait's part of the catalog, as it was published."""
    report_state: LakeState | None = None
    """What the trait's report has to show, if it has to be written."""

    @property
    def has_pending_work(self) -> bool:
        return bool(self.pending_runs or self.pending_genes)


def run_pipeline(
    store: Store,
    traits: Sequence[Trait],
    scheduler: Scheduler,
    *,
    fit: bool,
    may_replace: bool,
    config: str | None = None,
) -> list[TraitOutcome]:
    """Return each trait's outcome. A trait or method that fails stops no other."""
    jobs = [
        _TraitJob(trait, trait.settings.selected_methods if fit else (), TraitOutcome(trait.name, "failed"))
        for trait in traits
    ]
    with hold_writer_lease(open_for_writing(store), _list_leased_traits(store, traits)):
        names, state = [trait.name for trait in traits], catalog.read_state(store)
        if state.mark_unlisted_traits(config, names) != state:  # `status` has to plan as this run does
            state = catalog.update_catalog(store, lambda latest: latest.mark_unlisted_traits(config, names))
        context = RunContext(store, state, is_writable=True, requested_traits=names, config=config)
        if len(traits) >= _MIN_TRAITS_FOR_LISTING and len(traits) > len(context.state.traits) / 2:
            context.datasets.prefetch_file_sizes()
        driver = _Driver(context, scheduler, AnnotationPreparer(context.datasets), may_replace)
        driver.ingest_traits(jobs)
        ingested_jobs = [job for job in jobs if job.ingested]
        driver.plan_runs(ingested_jobs)
        driver.fit_runs(ingested_jobs)
        driver.store_known_loci(jobs)
        driver.write_reports(ingested_jobs)
    return [job.outcome for job in jobs]


@dataclass
class _Driver:
    context: RunContext
    scheduler: Scheduler
    annotations: AnnotationPreparer
    may_replace: bool

    def ingest_traits(self, jobs: list[_TraitJob]) -> None:
        map_concurrently(self._locate_inputs, jobs)
        variant_counts = [count for count in map_concurrently(self._estimate_variant_count, jobs) if count]
        will_fit = any(job.methods for job in jobs)
        self.scheduler.workload = Workload(len(variant_counts), sum(variant_counts) if will_fit else 0)
        if variant_counts and will_fit:
            threading.Thread(target=_preload_modules, args=(jobs, self.scheduler), daemon=True).start()

        graph, unread_jobs = TaskGraph(), [job for job in jobs if job.inputs]
        handlers = self._add_ingest_tasks(graph, unread_jobs) if unread_jobs else {}
        recipes = map_concurrently(self._list_early_recipes, [job for job in jobs if not job.outcome.error])
        handlers |= self.annotations.add_tasks(graph, (recipe for trait_recipes in recipes for recipe in trait_recipes))
        self.scheduler.run_graph(graph, handlers)

    def _add_ingest_tasks(self, graph: TaskGraph, jobs: list[_TraitJob]) -> dict[Key, ResultHandler]:
        # A gzip stream cannot be split into tasks, so an ingest is one task, which may use a worker's idle threads.
        worker_threads = self.scheduler.get_thread_counts()
        thread_count = max(min(*worker_threads, sum(worker_threads) // len(jobs)), 1)
        handlers: dict[Key, ResultHandler] = {}
        for job in jobs:
            task = graph.add_task(job.trait.name, "ingest", ingest_trait, self.context.store, job.inputs, thread_count)
            handlers[task.key] = partial(self._handle_ingest, job)
        return handlers

    def _locate_inputs(self, job: _TraitJob) -> None:
        try:
            located = locate_inputs(self.context, job.trait, may_replace=self.may_replace)
        except Exception as error:
            self._handle_ingest(job, Failure(error))
            return
        if isinstance(located, TraitInputs):
            job.inputs = located
        else:
            self._handle_ingest(job, located)

    def _estimate_variant_count(self, job: _TraitJob) -> int:
        """Return roughly how many variants the job has to read or fit, without reading its files."""
        if job.inputs:
            return sum(source.size for source in job.inputs.sources.values()) // _BYTES_PER_VARIANT + 1
        if not (job.ingested and job.ingested.manifest and job.methods):
            return 0
        versions = get_study_versions(self.context)
        states = (preview_method(self.context, job.ingested, method, versions).state for method in job.methods)
        return job.ingested.manifest.kept if "planned" in states else 0

    def _list_early_recipes(self, job: _TraitJob) -> list[Recipe]:
        recipes: list[Recipe] = []
        settings = job.trait.settings
        for method in job.methods:
            with suppress(GwasprioError):  # planning reports it for the method that needs the annotation
                recipes += build_permitted_recipes(self.context, REGISTRY[method], settings, settings.build).values()
        return recipes

    def _handle_ingest(self, job: _TraitJob, result: IngestedTrait | Failure) -> None:
        if isinstance(result, Failure):
            job.outcome.record_failure(result.error)
            if job.methods:  # after `run`, `status` must show a refused file; `ingest` leaves no trace of one
                record_failed_ingest(self.context, job.outcome)
            return
        job.ingested = result
        job.outcome.state, job.outcome.record = result.state, result.manifest
        job.outcome.notes = [*result.notes, *_describe_unused_options(job)]
        job.outcome.methods = [MethodOutcome(method, "planned") for method in job.methods]

    def plan_runs(self, jobs: list[_TraitJob]) -> None:
        versions = get_study_versions(self.context, [job.ingested for job in jobs if job.ingested])
        map_concurrently(partial(self._plan_methods, versions), jobs)
        map_concurrently(self._plan_genes, jobs)
        graph = TaskGraph()
        recipes = [recipe for job in jobs for plan in job.plans.values() for recipe in plan.recipes.values()]
        recipes += [recipe for job in jobs if job.gene_plan for recipe in job.gene_plan.recipes.values()]
        self.scheduler.run_graph(graph, self.annotations.add_tasks(graph, recipes))
        map_concurrently(self._find_pending_runs, jobs)
        map_concurrently(self._find_pending_genes, jobs)

    def _plan_methods(self, versions: StudyVersions, job: _TraitJob) -> None:
        assert job.ingested
        for outcome in job.outcome.methods:
            with _record_failure(outcome):
                plan = plan_run(self.context, job.ingested, REGISTRY[outcome.method], versions)
                assert isinstance(plan, Plan), "every study has been ingested"
                job.plans[outcome.method] = plan
                job.outcome.notes += plan.notes
                outcome.run, outcome.reasons = plan.dataset.labels["run"], explain_plan(self.context, plan)
                outcome.retained_datasets = [plan.dataset, *(recipe.dataset for recipe in plan.unused_recipes.values())]

    def _find_pending_runs(self, job: _TraitJob) -> None:
        for outcome in job.outcome.methods:
            if plan := job.plans.get(outcome.method):
                with _record_failure(outcome):
                    self.annotations.require_prepared(plan.recipes.values())
                    self._protect_genotypes(job, plan)
                    self.context.datasets.require_complete(plan.related_studies)
                    if stored := self.context.datasets.get_complete_manifest(plan.dataset, RunManifest):
                        _record_run(outcome, "unchanged", stored)
                    else:
                        job.pending_runs[outcome.method] = self._make_manifest(plan)

    def _plan_genes(self, job: _TraitJob) -> None:
        study = job.outcome.record
        if not (study and job.methods):
            return
        if obstacle := find_analysis_obstacle(study):
            job.outcome.notes.append(obstacle)
            return
        job.outcome.genes = GenesOutcome("planned")
        with _record_failure(job.outcome.genes):
            job.gene_plan = plan_genes(self.context, job.trait.settings, study)

    def _find_pending_genes(self, job: _TraitJob) -> None:
        plan, outcome = job.gene_plan, job.outcome.genes
        if not (plan and outcome):
            return
        stored_runs = list_retained_runs(self.context, plan.study)
        stored_runs |= {run.method: run.record for run in job.outcome.methods if run.record and not run.error}
        run_ids = {method: run.run for method, run in (stored_runs | job.pending_runs).items()}
        if not run_ids:
            job.outcome.genes = None
            return
        with _record_failure(outcome):
            self.annotations.require_prepared(plan.recipes.values())
            outcome.reasons = explain_gene_plan(self.context, plan, run_ids)
            stored = self.context.datasets.get_complete_manifest(plan.get_dataset(run_ids), GenesManifest)
            if stored and not job.pending_runs:
                outcome.state, outcome.record = "unchanged", stored
                return
            reusable = stored or find_reusable_analysis(self.context, plan)
            job.pending_genes = PendingAnalysis(plan.make_manifest(self.annotations), stored_runs, reusable)

    def _protect_genotypes(self, job: _TraitJob, plan: Plan) -> None:
        store = self.context.store
        for recipe in plan.recipes.values():
            if recipe.kind == GENOTYPE_KIND:
                set_genotype_mode(store, recipe.dataset, [source.location for source in recipe.sources])
                directory = store.get_url(recipe.dataset.get_directory("annotations"))
                if (note := f"the LD panel's individual genotypes are copied to {directory}") not in job.outcome.notes:
                    job.outcome.notes.append(note)

    def _make_manifest(self, plan: Plan) -> RunManifest:
        study = plan.study
        describe_annotation = partial(self.annotations.describe_annotation, build=study.build)
        return RunManifest(
            method=plan.method.name,
            trait=study.trait,
            run=plan.dataset.labels["run"],
            sumstats=study.version,
            build=study.build,
            variants=study.variants,
            inputs=study.inputs,
            annotations={role: describe_annotation(recipe) for role, recipe in plan.recipes.items()},
            related=plan.related,
            settings=serialise_settings(plan.settings),
            ingredients=plan.ingredients,
            depends_on=plan.dependencies,
        )

    def fit_runs(self, jobs: list[_TraitJob]) -> None:
        map_concurrently(self._publish, [job for job in jobs if not job.has_pending_work])
        pending = [(job, job.outcome.record.kept) for job in jobs if job.has_pending_work and job.outcome.record]
        if not pending:
            return
        # Where other traits keep every thread busy, one task for a whole trait saves scheduling and bounds memory.
        max_fused_variants = sum(count for _, count in pending) / (2 * sum(self.scheduler.get_thread_counts()))
        graph, handlers = TaskGraph(), {}
        for job, variant_count in pending:
            task = self._add_fit_tasks(graph, job)
            if variant_count <= max_fused_variants:
                graph.fuse_tasks(task)
            handlers[task.key] = partial(self._handle_results, job)
        self.scheduler.run_graph(graph, handlers)

    def _add_fit_tasks(self, graph: TaskGraph, job: _TraitJob) -> TaskRef:
        """Return a task whose result is the list of the runs' results, and the result of the gene analysis."""
        store = self.context.store
        runs = add_trait_tasks(graph, store, list(job.pending_runs.values())) if job.pending_runs else None
        genes = add_analysis_tasks(graph, store, job.pending_genes, runs) if job.pending_genes else None
        return graph.add_task(job.trait.name, "fit", tuple, [runs, genes], accept_failures=True)

    def _handle_results(self, job: _TraitJob, results: tuple[Any, Any] | Failure) -> None:
        runs, genes = (results, results) if isinstance(results, Failure) else results
        outcomes = [outcome for outcome in job.outcome.methods if outcome.method in job.pending_runs]
        for index, outcome in enumerate(outcomes):
            with _record_failure(outcome):
                _record_run(outcome, "computed", unwrap_result(unwrap_result(runs)[index]))
        if job.pending_genes and (genes_outcome := job.outcome.genes):
            with _record_failure(genes_outcome):
                genes_outcome.state, genes_outcome.record = "computed", unwrap_result(genes)
            if genes is None:
                job.outcome.genes = None
        self._publish(job)

    def _publish(self, job: _TraitJob) -> None:
        assert job.ingested
        name, outcome = job.trait.name, job.outcome
        with _record_failure(outcome):
            state = publish_trait(self.context, job.ingested, outcome, may_replace=self.may_replace)
            if outcome.genes and outcome.genes.record:
                with _record_failure(outcome.genes):
                    state = self._cover_concurrent_runs(state, name)
            entry = state.traits[name]
            outcome.pinned = entry.pinned is not None
            job.published_state = LakeState().replace_trait(name, entry, state.requests.get(name))

    def store_known_loci(self, jobs: list[_TraitJob]) -> None:
        outcomes = {job.trait.name: job.outcome for job in jobs}
        states = [job.published_state for job in jobs if job.published_state]
        builds = {name: entry.current.build for state in states for name, entry in state.traits.items()}
        for group in group_by_known_list([job.trait for job in jobs]):
            published_outcomes = [outcomes[trait.name] for trait in group if trait.name in builds]
            try:
                notes = update_known_loci(self.context, group, builds)
            except Exception as error:
                for outcome in published_outcomes:
                    outcome.record_failure(error)
            else:
                for outcome in published_outcomes:
                    outcome.notes += notes

    def _plan_report(self, job: _TraitJob) -> None:
        store, name, outcome, state = self.context.store, job.trait.name, job.outcome, job.published_state
        if state is None:
            return
        with _record_failure(outcome):
            if job.trait.settings.report and job.methods and state.traits[name].current.runs:
                outcome.report = reports.find_current_report(store, state, name)
                if outcome.report is None:
                    job.report_state = state
            elif reports.is_report_stale(store, state, name):
                if job.trait.settings.report:
                    reports.refresh_stale_reports(store, name)
                else:
                    outcome.notes.append("its report still shows earlier results; `gwasprio report` renews it")

    def _cover_concurrent_runs(self, state: LakeState, trait: str) -> LakeState:
        """Extend the trait's gene analysis to any run that another writer has published since this one planned."""
        store, latest = self.context.store, state.traits[trait].latest
        if latest.analysis is None:
            return state
        analysis = self.context.datasets.get_readable_manifest(
            make_genes_dataset(trait, latest.analysis), GenesManifest
        )
        if analysis is None or analysis.runs.items() >= latest.runs.items():
            return state
        extended = replace(latest, analysis=extend_analysis(store, analysis, latest.runs).analysis)

        def update_state(current: LakeState) -> LakeState:
            entry = current.traits.get(trait)
            if entry is None or entry.latest != latest:
                return current  # whoever changed it again extends the analysis
            return current.replace_trait(trait, replace(entry, latest=extended), current.requests.get(trait))

        return commit_catalog(store, update_state)

    def write_reports(self, jobs: list[_TraitJob]) -> None:
        def handle_report(outcome: TraitOutcome, result: str | Failure) -> None:
            with _record_failure(outcome):
                outcome.report = unwrap_result(result)

        map_concurrently(self._plan_report, jobs)
        graph, handlers, store = TaskGraph(), {}, self.context.store
        for job in jobs:
            if job.report_state:
                name = job.trait.name
                task = graph.add_task(name, "report", reports.write_report, store, job.report_state, name)
                handlers[task.key] = partial(handle_report, job.outcome)
        self.scheduler.run_graph(graph, handlers)
        if any(job.outcome.report for job in jobs):
            reports.refresh_index(store)


@contextmanager
def _record_failure(outcome: MethodOutcome | GenesOutcome | TraitOutcome) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        outcome.record_failure(error)


def _record_run(outcome: MethodOutcome, state: State, manifest: RunManifest) -> None:
    outcome.state, outcome.record = state, manifest
    if manifest.error:
        raise FitError(manifest.error)


def _list_leased_traits(store: Store, traits: Sequence[Trait]) -> list[str]:
    """Return the traits that gc must leave alone during the run."""
    others = catalog.read_catalog(store) if any(trait.settings.related for trait in traits) else {}
    return sorted({*(trait.name for trait in traits), *others})


def _preload_modules(jobs: list[_TraitJob], scheduler: Scheduler) -> None:
    """Import the code of later stages during the ingest, which leaves cores idle. An error recurs where it matters."""
    with suppress(Exception):
        import_module("gwasprio_dask.pipeline.graph")
        import_module("gwasprio_dask.pipeline.gene_graph")
        if scheduler.is_local and any("gknow" in job.methods for job in jobs):
            load_solver()
        if scheduler.is_local and any(job.trait.settings.report for job in jobs):
            preload_report_resources()


def _describe_unused_options(job: _TraitJob) -> Iterator[str]:
    settings, methods = job.trait.settings, [REGISTRY[name] for name in job.methods]
    for method in methods:
        if settings.as_published and "as_published" not in method.settings:
            yield f"--as-published does not change {method.name}, which follows no paper"
    is_penalty_set = settings.penalty is not None or settings.alpha != 1
    if methods and is_penalty_set and not any("penalty" in method.settings for method in methods):
        yield "--penalty and --alpha change only gknow, which was not requested"
    if methods and settings.related and not any("related traits" in method.reads for method in methods):
        yield "--related informs only joint, which was not requested"
    for method in methods:
        if settings.tracks and "flags" in method.reads:
            yield f"{method.name} reads only the binary per-variant columns of tracks"
