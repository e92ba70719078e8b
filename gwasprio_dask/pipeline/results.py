"""The tasks that check a run's inputs, write its results, call its loci and seal its manifest."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import reduce
from operator import add

import numpy as np
import pyarrow as pa

from gwasprio_dask.errors import FitError, InputError
from gwasprio_dask.features.annotations import Annotations, PreparedAnnotation
from gwasprio_dask.features.variants import Study, Variants
from gwasprio_dask.lake.manifests import RunManifest, SumstatsManifest, finalise_dataset, get_timestamp
from gwasprio_dask.lake.parquet import DICTIONARY_COLUMNS, VariantWriter
from gwasprio_dask.lake.schemas import ENRICHMENT, RESULTS
from gwasprio_dask.lake.sources import get_file_name
from gwasprio_dask.lake.store import Json, Store
from gwasprio_dask.loci import call, ranking, summary
from gwasprio_dask.loci.calibration import (
    CalibrationSums,
    add_corrected_z,
    build_intercept_record,
    compute_calibration_sums,
)
from gwasprio_dask.loci.call import STUDY_COLUMNS, CandidateLoci, LocusCaller
from gwasprio_dask.loci.rows import add_nearest_genes, build_points_table
from gwasprio_dask.loci.summary import WeightSums, compute_weight_diagnostics, compute_weight_sums
from gwasprio_dask.methods.genowap import Genowap
from gwasprio_dask.methods.methods_text import describe_genowap, describe_weights
from gwasprio_dask.methods.prior import ChromosomeModel, FoldModel, PriorMethod, summarise_effects
from gwasprio_dask.methods.registry import REGISTRY
from gwasprio_dask.methods.weights import WeightTable, describe_flat_weights, summarise_weights
from gwasprio_dask.pipeline.tasks import Failure, unwrap_result
from gwasprio_dask.stats.mixture import Mixture, Statistics, fit_mixture
from gwasprio_dask.stats.pvalues import detect_p_value_filtering

_MIN_VARIANT_COUNT = 1000
_MIN_LISTED_FRACTION = 0.01
_LABEL_COLUMNS = ("variant_id", *DICTIONARY_COLUMNS)


@dataclass(frozen=True)
class FitRecord:
    """What a run stores of its fit."""

    tables: dict[str, pa.Table]
    """By tree: `enrichment`, and `pairs` if there were related traits."""
    description: list[str]
    notes: list[str] = field(default_factory=list)
    manifest_fields: Json = field(default_factory=dict)


@dataclass(frozen=True)
class ChromosomeResult:
    """What the rest of a run needs of one chromosome's results."""

    candidates: CandidateLoci
    plot_points: pa.Table
    calibration_sums: CalibrationSums
    weight_sums: WeightSums | None = None


@dataclass(frozen=True)
class RunOutputs:
    manifest_fields: Json
    keys: list[str]


def check_can_be_fitted(study: SumstatsManifest) -> None:
    if evidence := detect_p_value_filtering(study.p_values, study.kept):
        raise FitError(f"{evidence}. A null distribution cannot be estimated from it; use the full summary statistics")
    if study.kept < _MIN_VARIANT_COUNT:
        raise FitError(f"{study.kept} variants are too few to fit; a study needs {_MIN_VARIANT_COUNT:,}")


def count_listed_variants(variants: Variants, tracks: Sequence[PreparedAnnotation]) -> list[int]:
    """Return how many of the variants each track lists, or 0 for a track of intervals."""
    tables = [
        track.read_chromosome(variants.chrom) if track.read_manifest()["per_variant"] else None for track in tracks
    ]
    return [0 if table is None else int(np.isin(variants.pos, table["pos"].to_numpy()).sum()) for table in tables]


def check_coverage(
    study: Study, tracks: Sequence[PreparedAnnotation], listed_counts: Sequence[Sequence[int]]
) -> list[str]:
    """Return notes on tracks that omit part of the study. Raise InputError for a table that lists almost none of it."""
    notes, variant_count = [], study.manifest.kept
    for index, track in enumerate(tracks):
        metadata = track.read_manifest()
        name = get_file_name(metadata["inputs"][0]["location"])
        if missing := [chrom for chrom in study.chromosomes if chrom not in metadata["chromosomes"]]:
            notes.append(f"{name} has nothing on chromosome {', '.join(missing)}")
        if metadata["per_variant"]:
            listed_count = sum(counts[index] for counts in listed_counts)
            notes.append(f"{name} lists {listed_count:,} of the {variant_count:,} variants")
            if listed_count < _MIN_LISTED_FRACTION * min(variant_count, metadata["rows"]):
                raise InputError(f"{notes[-1]}. Check its build, and that its positions count from 1.")
    return list(dict.fromkeys(notes))


def fit_genowap(statistics: Sequence[Statistics], bins: int | None) -> Mixture:
    return fit_mixture(reduce(add, statistics), bins)


def describe_genowap_fit(method: Genowap, mixture: Mixture) -> FitRecord:
    tables = {"enrichment": ENRICHMENT.empty_table()}
    return FitRecord(tables, describe_genowap(method, mixture), manifest_fields={"mixture": asdict(mixture)})


def describe_weights_fit(method: PriorMethod, models: Sequence[FoldModel], tables: Sequence[WeightTable]) -> FitRecord:
    fit_summary, weight_summary = method.summarise_fit(models), summarise_weights(tables)
    used_groups = {int(group) for table in tables for group in np.flatnonzero(table.counts.any(axis=1))}
    return FitRecord(
        {"enrichment": pa.Table.from_pylist(summarise_effects(method, models), ENRICHMENT), **fit_summary.tables},
        [*fit_summary.description, *describe_weights(method, models, used_groups), *fit_summary.closing_description],
        [*describe_flat_weights(weight_summary), *fit_summary.notes],
        {"folds": [asdict(model) for model in models], "weights": weight_summary},
    )


def write_results(
    _coverage_notes: list[str],
    variants: Variants,
    model: ChromosomeModel,
    study: Study,
    manifest: RunManifest,
    caller: LocusCaller,
) -> ChromosomeResult:
    """Write every variant of a chromosome, in the order of the summary statistics, and find its candidate loci."""
    chrom, is_weighted = variants.chrom, REGISTRY[manifest.method].is_weighting
    select_shortlist = call.select_weighted_shortlist if is_weighted else call.select_ranked_shortlist
    shortlists, weights = [], []
    with (
        study.store.stage_file(manifest.dataset.get_chromosome_key(chrom)) as path,
        VariantWriter(path, id_codec="zstd") as writer,
    ):
        for row_group in _score_row_groups(study, variants, model):
            writer.write(row_group.select(RESULTS.names))
            shortlists.append(select_shortlist(row_group, caller))
            if is_weighted:
                weights.append(row_group["weight"].to_numpy())
    shortlist = pa.concat_tables(shortlists).combine_chunks()
    calibration_sums = compute_calibration_sums(variants, manifest.build)
    if not is_weighted:
        candidates = call.find_ranked_candidates(variants, shortlist, caller)
        return ChromosomeResult(candidates, build_points_table(chrom, shortlist, "posterior"), calibration_sums)
    candidates = call.find_weighted_candidates(variants, shortlist, caller, model.explain)
    sums = compute_weight_sums(variants.pos, variants.neg_log10_p, np.concatenate(weights))
    return ChromosomeResult(
        candidates, build_points_table(chrom, shortlist, "weighted_neg_log10_p"), calibration_sums, sums
    )


def _score_row_groups(study: Study, variants: Variants, model: ChromosomeModel) -> Iterator[pa.Table]:
    """Yield each row group of the study with its results, so that memory holds little of a large chromosome."""
    score_rows, start = model.make_scorer(variants), 0
    for stored in study.iter_row_groups(variants.chrom, [*_LABEL_COLUMNS, *STUDY_COLUMNS], encoded=DICTIONARY_COLUMNS):
        rows = slice(start, start + len(stored))
        group = variants[rows]
        columns = dict.fromkeys(RESULTS.names, pa.nulls(len(stored), pa.float64()))
        columns |= dict(zip(stored.column_names, stored.columns, strict=True))
        columns |= {"row": group.row, "pos": group.pos, "neg_log10_p": group.neg_log10_p, "mhc": group.in_mhc}
        yield pa.table(columns | score_rows(rows))
        start = rows.stop


def write_tables(
    coverage_notes: list[str],
    fit: FitRecord,
    results: Sequence[ChromosomeResult],
    store: Store,
    manifest: RunManifest,
    caller: LocusCaller,
    annotations: Annotations,
) -> RunOutputs:
    """Call the run's loci, and write them with its other small tables."""
    if REGISTRY[manifest.method].is_weighting:
        loci = call.call_weighted_loci([result.candidates for result in results], caller)
        checks = compute_weight_diagnostics([result.weight_sums for result in results if result.weight_sums])
        as_published = "as_published" in REGISTRY[manifest.method].settings and manifest.settings["as_published"]
        has_unweighted_bound = not as_published and not manifest.settings.get("keep_raw")
        loci_summary = summary.summarise_weighted_loci(loci, caller, checks, has_unweighted_bound=has_unweighted_bound)
    else:
        loci = ranking.select_top_loci([result.candidates.loci for result in results], caller.rules)
        loci_summary = summary.summarise_ranked_loci(loci, caller)
    calibration_sums = [result.calibration_sums for result in results]
    loci = add_corrected_z(loci, calibration_sums)
    points = pa.concat_tables(result.plot_points for result in results)
    tables = fit.tables | {"loci": add_nearest_genes(loci, annotations), "points": points}
    run = manifest.dataset
    for tree, table in tables.items():
        store.write_table(run.get_file_key(tree), table)
    manifest_fields = fit.manifest_fields | {
        "coverage": coverage_notes,
        "notes": fit.notes + loci_summary.notes,
        "description": fit.description + loci_summary.description,
        "loci": loci_summary.counts,
        "calling": loci_summary.record | build_intercept_record(calibration_sums),
    }
    return RunOutputs(
        manifest_fields, [*map(run.get_chromosome_key, manifest.variants), *map(run.get_file_key, tables)]
    )


def seal_run(store: Store, manifest: RunManifest, outputs: RunOutputs | Failure, start_time: float) -> RunManifest:
    """Write the manifest, which completes the run. `start_time` is when its tasks were submitted."""
    try:
        written: RunOutputs = unwrap_result(outputs)
    except FitError as error:
        # The same input would fail the same way, so the error is stored like a result.
        written = RunOutputs({"error": f"{str(error).rstrip('.')}."}, [])
    timings = {"created": get_timestamp(), "seconds": {"elapsed": round(time.time() - start_time, 3)}}
    return finalise_dataset(
        store, manifest.dataset, manifest.model_copy(update=written.manifest_fields | timings), written.keys
    )
