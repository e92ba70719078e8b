"""The task graph of each method: reduce chromosomes to summaries, fit on those, and apply the fit."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Any

from dask.task_spec import Task, TaskRef

from gwasprio_dask.errors import FitError
from gwasprio_dask.features.annotations import Annotations, load_run_annotations
from gwasprio_dask.features.variants import Study
from gwasprio_dask.lake.manifests import RunManifest
from gwasprio_dask.lake.store import Store
from gwasprio_dask.loci.call import LocusCaller
from gwasprio_dask.loci.clumping import ClumpingParameters
from gwasprio_dask.methods import prior, weights
from gwasprio_dask.methods.genowap import Genowap, GenowapModel
from gwasprio_dask.methods.joint import baseline, gene_score
from gwasprio_dask.methods.joint.model import Joint
from gwasprio_dask.methods.prior import Fold, PriorMethod
from gwasprio_dask.methods.registry import REGISTRY
from gwasprio_dask.methods.related import selection
from gwasprio_dask.methods.related.model import JointWithRelated, apply_selection
from gwasprio_dask.pipeline import results
from gwasprio_dask.pipeline.tasks import Failure, TaskGraph, make_inline_call
from gwasprio_dask.settings import Settings

# Up to this size (about 500 MB) a study's variants and predictions are held between tasks. Beyond it, each task that
# needs a chromosome's reads or computes them again, so that no process holds a whole large trait.
MAX_RESIDENT_VARIANTS = 12_000_000

_FREQUENCY_COLUMNS = frozenset(("minor_allele_frequency", "effect_allele_frequency"))

type Node = TaskRef | Task


@dataclass(frozen=True)
class _RunBuilder:
    """Adds the tasks of one method on one trait."""

    graph: TaskGraph
    job: str
    study: Study
    variants: dict[str, Node]

    def add_task(self, step: str, function: Callable[..., Any], *arguments: Any, **options: Any) -> TaskRef:
        return self.graph.add_task(self.job, step, function, *arguments, **options)

    def map_chromosomes(self, step: str, function: Callable[..., Any], *arguments: Any) -> dict[str, TaskRef]:
        """Add `function(variants, *arguments)` for each chromosome."""
        return {chrom: self.add_task(step, function, variants, *arguments) for chrom, variants in self.variants.items()}

    def add_large_value(self, step: str, function: Callable[..., Any], *arguments: Any) -> Node:
        """Add a value with an element for each variant of a chromosome."""
        if self.study.manifest.kept > MAX_RESIDENT_VARIANTS:
            return make_inline_call(function, *arguments)
        return self.add_task(step, function, *arguments)


def add_trait_tasks(graph: TaskGraph, store: Store, manifests: Sequence[RunManifest]) -> TaskRef:
    """Add the runs of one trait. The returned task's result has each run's sealed manifest, or its `Failure`."""
    trait, study = manifests[0].trait, Study(store, manifests[0].study)
    variants: dict[str, Node] = {}
    runs: list[TaskRef | Failure] = []
    for manifest in manifests:
        builder = _RunBuilder(graph, f"{trait}, {manifest.method}", study, variants)
        try:
            if not variants:  # all methods share them
                variants |= {
                    chrom: builder.add_large_value("read", study.read_variants, chrom) for chrom in study.chromosomes
                }
            runs.append(_add_run(builder, manifest))
        except Exception as error:
            runs.append(Failure(error))
    return graph.add_task(trait, "fit", list, runs, accept_failures=True)


def _add_run(builder: _RunBuilder, manifest: RunManifest) -> TaskRef:
    store = builder.study.store
    outputs: TaskRef | Failure
    try:
        outputs = _add_fit_and_results(builder, manifest)
    except FitError as error:
        outputs = Failure(error)
    return builder.add_task("loci", results.seal_run, store, manifest, outputs, time.time(), accept_failures=True)


def _add_fit_and_results(builder: _RunBuilder, manifest: RunManifest) -> TaskRef:
    study, settings = builder.study, Settings.from_record(manifest.settings)
    results.check_can_be_fitted(study.manifest)
    annotations = load_run_annotations(study.store, manifest)
    coverage = _add_coverage_check(builder, annotations)
    method = REGISTRY[manifest.method].load(study, annotations, settings)
    rules = ClumpingParameters(study.build, settings.threshold, settings.locus_distance)
    fit, models = (
        _add_genowap_fit(builder, method) if isinstance(method, Genowap) else _add_weights_fit(builder, method, rules)
    )

    caller = LocusCaller(rules, study.manifest.kept, settings.fdr, annotations.ld_panel)
    chromosome_results = [
        builder.add_task("results", results.write_results, coverage, variants, models[chrom], study, manifest, caller)
        for chrom, variants in builder.variants.items()
    ]
    return builder.add_task(
        "loci", results.write_tables, coverage, fit, chromosome_results, study.store, manifest, caller, annotations
    )


def _add_coverage_check(builder: _RunBuilder, annotations: Annotations) -> TaskRef:
    tracks = [track for track in (annotations.scores, annotations.tissue_scores, *annotations.tracks.values()) if track]
    counts = []
    if any(track.read_manifest()["per_variant"] for track in tracks):
        counts = list(builder.map_chromosomes("coverage", results.count_listed_variants, tracks).values())
    return builder.add_task("coverage", results.check_coverage, builder.study, tracks, counts)


def _add_genowap_fit(builder: _RunBuilder, method: Genowap) -> tuple[TaskRef, dict[str, Node]]:
    """Return the record of the fit, and each chromosome's `ChromosomeModel`."""
    statistics = builder.map_chromosomes("histograms", method.summarise)
    mixture = builder.add_task("EM", results.fit_genowap, list(statistics.values()), method.settings.bins)
    model = make_inline_call(GenowapModel, method, mixture)
    return builder.add_task("EM", results.describe_genowap_fit, method, mixture), dict.fromkeys(statistics, model)


def _add_weights_fit(
    builder: _RunBuilder, method: PriorMethod, rules: ClumpingParameters
) -> tuple[TaskRef, dict[str, Node]]:
    """Return the record of the fit, and each chromosome's `ChromosomeModel`."""
    chromosomes, as_published = builder.study.chromosomes, method.as_published
    folds, keep_raw = prior.plan_folds(chromosomes, as_published), method.settings.keep_raw
    trainer: PriorMethod | Node = method
    if isinstance(method, JointWithRelated):
        trainer = _add_related_selection(builder, method, folds)

    histograms = builder.map_chromosomes("local FDR", prior.count_z_scores, as_published)
    fdrs = builder.add_task(
        "local FDR", prior.fit_local_fdrs, chromosomes, list(histograms.values()), folds, as_published
    )
    summaries = builder.map_chromosomes("summaries", prior.summarise_chromosome, trainer, fdrs)
    is_joint = isinstance(method, Joint | JointWithRelated)
    if is_joint:
        gene_scores = _add_gene_scores(builder, method.annotations, folds)
        trainer = builder.add_task("gene scores", _attach_gene_scores, trainer, gene_scores)
    fold_models = [
        builder.add_task("folds", prior.fit_fold, trainer, fold, fdrs, [summaries[chrom] for chrom in fold.training])
        for fold in folds
    ]
    unstable_annotations = builder.add_task("folds", weights.find_unstable_annotations_of_folds, fold_models)

    models: dict[str, Node] = {}
    tables = []
    for fold, model in zip(folds, fold_models, strict=True):
        for group in prior.group_chromosomes_by_coverage(method, fold):
            predictions = {
                chrom: builder.add_large_value(
                    "weights", weights.predict_chromosome, builder.variants[chrom], method, model
                )
                for chrom in group
            }
            counts = [builder.add_task("weights", weights.count_levels, predictions[chrom]) for chrom in group]
            tables.append(builder.add_task("weights", weights.build_weight_table, counts, method, model, keep_raw))
            for chrom, prediction in predictions.items():
                models[chrom] = make_inline_call(
                    weights.WeightingModel, method, model, prediction, tables[-1], unstable_annotations
                )
    record = builder.add_task("weights", results.describe_weights_fit, trainer, fold_models, tables)
    if is_joint and keep_raw is None and not _FREQUENCY_COLUMNS.isdisjoint(builder.study.manifest.stored):
        locus_counts = [
            builder.add_task("weights", baseline.count_frequency_only_loci, builder.variants[chrom], model, rules)
            for fold, model in zip(folds, fold_models, strict=True)
            for chrom in fold.chromosomes
        ]
        record = builder.add_task("weights", _record_frequency_only_loci, record, locus_counts)
    return record, models


def _add_gene_scores(builder: _RunBuilder, annotations: Annotations, folds: Sequence[Fold]) -> list[TaskRef]:
    """Return each fold's gene scores. Those of its training genes leave out their own fold too: 15 fits for 5 folds."""
    step = "gene scores"
    tables = builder.map_chromosomes(step, gene_score.compute_associations, annotations)
    associations = builder.add_task(step, gene_score.pool_associations, annotations, list(tables.values()))
    fits = {
        frozenset(pair): builder.add_task(step, gene_score.fit_scores_without, annotations, associations, *pair)
        for pair in combinations_with_replacement(folds, 2)
    }
    return [
        builder.add_task(
            step, gene_score.encode_fold_scores, annotations, folds, [fits[frozenset((fold, other))] for other in folds]
        )
        for fold in folds
    ]


def _attach_gene_scores(method: Joint | JointWithRelated, fold_gene_scores: list[dict[str, str]]) -> PriorMethod:
    if isinstance(method, Joint):
        return replace(method, fold_gene_scores=fold_gene_scores)
    return replace(method, joint=replace(method.joint, fold_gene_scores=fold_gene_scores))


def _record_frequency_only_loci(record: results.FitRecord, locus_counts: Sequence[int]) -> results.FitRecord:
    weight_summary = record.manifest_fields["weights"] | {"frequency_only_loci": sum(locus_counts)}
    return replace(record, manifest_fields=record.manifest_fields | {"weights": weight_summary})


def _add_related_selection(builder: _RunBuilder, method: JointWithRelated, folds: Sequence[Fold]) -> TaskRef:
    """Return the method with the related traits that each fold is to use."""
    study, related = builder.study, method.annotations.related
    filtered = selection.find_filtered_traits(related)
    selection.refuse_if_named(filtered, related)
    candidates = tuple(name for name in sorted(related) if name not in filtered)

    def add_round(step: str, shortlists: Sequence[Collection[str]] | TaskRef, *, is_screening: bool) -> TaskRef:
        summaries = builder.map_chromosomes(
            step, selection.summarise_shortlists, study, related, shortlists, is_screening
        )
        choices = []
        for fold in folds:
            training = [summaries[chrom] for chrom in fold.training]
            choices.append(
                builder.add_task(step, selection.select_for_fold, training, fold, related, shortlists, is_screening)
            )
        return builder.add_task(step, selection.summarise_round, study, related, list(summaries.values()), choices)

    all_candidates = (candidates,) * len(folds)
    if len(candidates) <= selection.MAX_UNSCREENED_TRAITS:
        rounds = [add_round("related traits", all_candidates, is_screening=False)]
    else:
        screening = add_round("screening", all_candidates, is_screening=True)
        shortlists = builder.add_task("screening", selection.get_shortlists, screening, related)
        rounds = [screening, add_round("related traits", shortlists, is_screening=False)]
    return builder.add_task("related traits", apply_selection, method, filtered, rounds)
