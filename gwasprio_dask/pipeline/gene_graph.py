"""The tasks of a trait's gene analysis: test genes by chromosome, test annotations, and rank candidate genes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from dask.task_spec import TaskRef

from gwasprio_dask.features.annotations import Annotations, PreparedAnnotation
from gwasprio_dask.features.feature_set import FeatureSet, make_track_source
from gwasprio_dask.features.variants import Study
from gwasprio_dask.genes.analysis import GeneAnalysis, analyse_genes, describe_gene_analysis, summarise_gene_analysis
from gwasprio_dask.genes.causal import rank_candidate_genes
from gwasprio_dask.genes.enrichment import MIN_TESTED_GENES
from gwasprio_dask.genome import CHROMOSOMES
from gwasprio_dask.lake.datasets import DatasetIndex
from gwasprio_dask.lake.layout import make_run_dataset, make_sumstats_dataset
from gwasprio_dask.lake.manifests import GenesManifest, RunManifest, finalise_dataset, get_timestamp, read_run_manifest
from gwasprio_dask.lake.schemas import LOCI, TOP_GENES_BY_LEAD
from gwasprio_dask.lake.store import Store
from gwasprio_dask.methods.joint.gene_score import compute_associations, pool_associations
from gwasprio_dask.methods.joint.sampling import (
    TrainingSample,
    draw_training_sample,
    pool_samples,
    standardise_features,
)
from gwasprio_dask.methods.joint.screening import find_leaking_tracks
from gwasprio_dask.methods.methods_text import describe_sources
from gwasprio_dask.pipeline.gene_plan import PendingAnalysis
from gwasprio_dask.pipeline.outcomes import GENES_STEP
from gwasprio_dask.pipeline.tasks import Failure, TaskGraph, unwrap_result

_LEAD_SCHEMA = pa.schema([LOCI.field("chrom"), LOCI.field("lead_pos")])


@dataclass(frozen=True)
class _ChromosomeSummary:
    associations: pa.Table
    track_sample: TrainingSample | None
    """The tracks' values at a sample of variants, if there are tracks."""


@dataclass(frozen=True)
class _TraitTests:
    """The part of an analysis that does not depend on any run."""

    analysis: GeneAnalysis
    description: list[str]
    notes: list[str]


def add_analysis_tasks(graph: TaskGraph, store: Store, pending: PendingAnalysis, runs: TaskRef | None) -> TaskRef:
    """Add the gene analysis of one trait. `runs` is the task of `add_trait_tasks`, if the trait has runs to compute.

    The returned task's result is the sealed manifest, or None if no method has results.
    """
    manifest, job = pending.manifest, pending.manifest.trait
    if pending.reusable:
        tests = graph.add_task(job, GENES_STEP, _read_tests, store, pending.reusable)
    else:
        study = Study(store, make_sumstats_dataset(manifest.trait, manifest.sumstats))
        annotations = _load_annotations(study, manifest)
        summaries = [
            graph.add_task(job, GENES_STEP, _summarise_chromosome, study, chrom, annotations)
            for chrom in study.chromosomes
        ]
        tests = graph.add_task(job, GENES_STEP, _compute_tests, annotations, summaries)
    return graph.add_task(job, GENES_STEP, _write_analysis, store, pending, tests, runs, accept_failures=True)


def extend_analysis(store: Store, analysis: GenesManifest, run_ids: dict[str, str]) -> GenesManifest:
    """Return a stored analysis that has the tests of `analysis`, and the candidate genes of the runs `run_ids`."""
    runs = {
        method: read_run_manifest(store, make_run_dataset(method, analysis.trait, run))
        for method, run in run_ids.items()
    }
    extended = _write_analysis(store, PendingAnalysis(analysis, runs, analysis), _read_tests(store, analysis), None)
    assert extended, "run_ids is not empty"
    return extended


def _load_annotations(study: Study, manifest: GenesManifest) -> Annotations:
    prepared = {role: PreparedAnnotation(study.store, used.dataset) for role, used in manifest.annotations.items()}
    tracks = {role.removeprefix("track "): track for role, track in prepared.items() if role.startswith("track ")}
    return Annotations(
        study.build,
        prepared["genes"],
        prepared.get("gene sets"),
        tracks=tracks,
        gene_features=prepared["gene features"],
    )


def _make_track_features(annotations: Annotations) -> FeatureSet:
    return FeatureSet([make_track_source(name, track) for name, track in annotations.tracks.items()])


def _summarise_chromosome(study: Study, chrom: str, annotations: Annotations) -> _ChromosomeSummary:
    variants, features = study.read_variants(chrom), _make_track_features(annotations)
    sample = draw_training_sample(variants, annotations, features) if features.features else None
    return _ChromosomeSummary(compute_associations(variants, annotations), sample)


def _compute_tests(annotations: Annotations, summaries: Sequence[_ChromosomeSummary]) -> _TraitTests:
    associations = pool_associations(annotations, [summary.associations for summary in summaries])
    samples = [summary.track_sample for summary in summaries if summary.track_sample]
    leaking_tracks = _find_leaking_tracks(annotations, samples) if samples else []
    analysis = analyse_genes(annotations, associations, leaking_tracks)
    notes = [f"{name} follows the study's own p-values, so its enrichment is not tested" for name in leaking_tracks]
    if not len(analysis.enrichment_tests):
        notes.append(
            f"tissues and pathways are not tested: that needs variants in {MIN_TESTED_GENES} genes outside the MHC"
        )
    sources = [annotations.gene_features, annotations.gene_sets, *annotations.tracks.values()]
    description = describe_gene_analysis(analysis, describe_sources([annotations.genes]), describe_sources(sources))
    return _TraitTests(analysis, description, notes)


def _find_leaking_tracks(annotations: Annotations, samples: Sequence[TrainingSample]) -> list[str]:
    """Apply joint's test to the whole study. A track that copies its statistics would be the strongest finding."""
    rows = pool_samples([sample.rows for sample in samples])
    if not rows.variant_counts.any():
        return []
    matrix = np.concatenate([sample.features for sample in samples])
    design = standardise_features(_make_track_features(annotations).features, matrix, rows.control_weights)
    return find_leaking_tracks(design, rows)


def _read_tests(store: Store, manifest: GenesManifest) -> _TraitTests:
    genes, tests = (store.read_table(manifest.dataset.get_file_key(tree)) for tree in ("genes", "enrichment_tests"))
    return _TraitTests(GeneAnalysis(genes, tests), manifest.description, manifest.notes)


def _write_analysis(
    store: Store,
    pending: PendingAnalysis,
    tests_result: _TraitTests | Failure,
    run_results: list[RunManifest | Failure] | Failure | None,
) -> GenesManifest | None:
    """Rank the candidates of every run that has results, and write the dataset unless it is complete already."""
    new_runs = run_results if isinstance(run_results, list) else []
    runs = pending.stored_runs | {run.method: run for run in new_runs if isinstance(run, RunManifest) and not run.error}
    if not runs:
        return None
    manifest = pending.manifest.model_copy(update={"runs": {method: runs[method].run for method in sorted(runs)}})
    if stored := DatasetIndex(store).get_complete_manifest(manifest.dataset, GenesManifest):
        return stored

    tests: _TraitTests = unwrap_result(tests_result)
    leads, significant_leads = _read_leads(store, list(runs.values()))
    calls = rank_candidate_genes(leads, tests.analysis.genes)
    top_genes = pa.table([*leads.columns, *calls.top_genes.columns], schema=TOP_GENES_BY_LEAD)
    tables = {
        "genes": tests.analysis.genes,
        "enrichment_tests": tests.analysis.enrichment_tests,
        "candidate_genes": calls.candidates,
        "top_genes": top_genes,
    }
    keys = {manifest.dataset.get_file_key(tree): table for tree, table in tables.items()}
    for key, table in keys.items():
        store.write_table(key, table)
    summary = summarise_gene_analysis(tests.analysis, top_genes["top_gene"].take(significant_leads).to_pylist())
    fields = {"created": get_timestamp(), "description": tests.description, "notes": tests.notes, "summary": summary}
    return finalise_dataset(store, manifest.dataset, manifest.model_copy(update=fields), list(keys))


def _read_leads(store: Store, runs: Sequence[RunManifest]) -> tuple[pa.Table, pa.Array]:
    """Return the distinct leads of `runs` in genome order, and the indices of the significant ones by increasing p."""
    neg_log10_p: dict[tuple[str, int], float] = {}
    significant: set[tuple[str, int]] = set()
    for run in runs:
        columns = [*_LEAD_SCHEMA.names, "status", "neg_log10_p"]
        for locus in store.read_table(run.dataset.get_file_key("loci"), columns).to_pylist():
            lead = locus["chrom"], locus["lead_pos"]
            neg_log10_p[lead] = locus["neg_log10_p"]
            if locus["status"] in ("kept", "gained") or 10 ** -locus["neg_log10_p"] < run.settings["threshold"]:
                significant.add(lead)
    leads = sorted(neg_log10_p, key=lambda lead: (CHROMOSOMES.index(lead[0]), lead[1]))
    indices = [index for index, lead in enumerate(leads) if lead in significant]
    indices.sort(key=lambda index: -neg_log10_p[leads[index]])
    rows = [{"chrom": chrom, "lead_pos": pos} for chrom, pos in leads]
    return pa.Table.from_pylist(rows, _LEAD_SCHEMA), pa.array(indices, pa.int64())
