"""False positives when a study has an artefact that a prior could learn, as a multiple of the unweighted scan's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import special

from benchmarks.validation.harness import (
    GENOME_WIDE_LEVEL,
    Workspace,
    format_level,
    format_markdown_table,
    format_ratio,
    group_rows,
    make_seeds,
)
from benchmarks.validation.null_peaks import find_null_windows
from gwasprio_dask.simulation.files import build_study_table
from gwasprio_dask.simulation.traits import SimulatedTrait, draw_trait
from gwasprio_dask.simulation.variants import draw_map_variants
from gwasprio_dask.stats.arrays import Floats, Mask
from gwasprio_dask.stats.pvalues import from_two_sided_z

TRAIT_COUNT, VARIANT_COUNT, DENSE_VARIANT_COUNT = 4, 200_000, 1_000_000
INFLATED_FRACTION, INFLATED_SD = 0.03, np.sqrt(2)
GENOTYPING_ERROR_FRACTION, GENOTYPING_ERROR_SD, GENETIC_CORRELATION = 0.001, 3, 0.7
COUNTABLE_LEVEL = 1e-3  # a valid null has too few false positives to count at `GENOME_WIDE_LEVEL`

Measurement = Callable[[Workspace, np.random.Generator, float], Floats]
"""Returns the false positives at a level, with and without weights."""


def measure_inflated_null(workspace: Workspace, rng: np.random.Generator, level: float, column: str) -> Floats:
    """Inflate the errors of the variants with the lowest `column`. Held-out weights give the expectation exactly."""
    population = _simulate_trait(VARIANT_COUNT, rng)
    sites = population.sites
    sample_sizes = np.round(population.sample_size * rng.beta(5, 0.6, len(sites))).astype(np.int64)
    quality = {"info": sites.info, "n": sample_sizes, "frequency": sites.heterozygosity}[column]
    error_sd = np.where(quality < np.quantile(quality, INFLATED_FRACTION), INFLATED_SD, 1)
    study = build_study_table(population, population.expected_z + error_sd * sites.ld_model.draw_noise(rng))
    if column == "n":
        study = study.drop_columns("n").append_column("n", [sample_sizes])
    weights = _fit_weights(workspace, study)
    return 2 * special.ndtr(special.ndtri(level * weights / 2) / error_sd) @ find_null_windows(population)


def measure_copied_p(workspace: Workspace, rng: np.random.Generator, level: float, correlation: float) -> Floats:
    """Pass a per-variant table with the p-values of a study whose errors have `correlation` with the target's."""
    population = _simulate_trait(VARIANT_COUNT, rng)
    target = population.draw_replicate(rng)
    copied_z = population.expected_z / correlation + population.draw_replicate(rng, target, correlation).error
    study, track_path = build_study_table(population, target.z), workspace.directory / "annotation.parquet"
    # The column's name must not reveal its content.
    track = {"chrom": study["chromosome"], "pos": study["base_pair_location"], "score": from_two_sided_z(copied_z)}
    pq.write_table(pa.table(track), track_path)
    weights = _fit_weights(workspace, study, tracks=[track_path])
    return _count_false_positives(target.z, weights, find_null_windows(population), level)


def measure_shared_genotyping_errors(
    workspace: Workspace, rng: np.random.Generator, level: float, variant_count: int
) -> Floats:
    """Add the same error, which has no LD, to a few variants of the target and of a related trait."""
    population = _simulate_trait(variant_count, rng)
    is_affected = rng.random(len(population.sites)) < GENOTYPING_ERROR_FRACTION
    genotyping_error = is_affected * rng.normal(0, GENOTYPING_ERROR_SD, len(is_affected))
    z, related_z = (
        trait.draw_replicate(rng).z + genotyping_error
        for trait in (population, population.draw_related_trait(GENETIC_CORRELATION, rng))
    )
    related_study = build_study_table(population, related_z)
    weights = _fit_weights(workspace, build_study_table(population, z), related=[related_study])
    return _count_false_positives(z, weights, find_null_windows(population), level)


def _simulate_trait(variant_count: int, rng: np.random.Generator) -> SimulatedTrait:
    return draw_trait(draw_map_variants(variant_count, rng), "polygenic", rng)


def _fit_weights(workspace: Workspace, study: pa.Table, **options: Any) -> Floats:
    """Return the run's weights and the unweighted scan's, with shape (2, variants)."""
    return np.array([workspace.read_weights(workspace.run_study(study, **options)), np.ones(len(study))])


def _count_false_positives(z: Floats, weights: Floats, is_null: Mask, level: float) -> Floats:
    return np.sum(is_null & (from_two_sided_z(z) + np.log10(weights) > -np.log10(level)), axis=1)


SCENARIOS: dict[str, tuple[Measurement, float]] = {
    "Null inflated at low INFO": (partial(measure_inflated_null, column="info"), GENOME_WIDE_LEVEL),
    "Null inflated at low N": (partial(measure_inflated_null, column="n"), GENOME_WIDE_LEVEL),
    "Null inflated at low frequency": (partial(measure_inflated_null, column="frequency"), GENOME_WIDE_LEVEL),
    "Track with the study's p": (partial(measure_copied_p, correlation=1), COUNTABLE_LEVEL),
    "Track with a meta-analysis's p": (partial(measure_copied_p, correlation=0.5), COUNTABLE_LEVEL),
    "Shared genotyping errors, dense": (
        partial(measure_shared_genotyping_errors, variant_count=DENSE_VARIANT_COUNT),
        GENOME_WIDE_LEVEL,
    ),
    "Shared genotyping errors, sparse": (
        partial(measure_shared_genotyping_errors, variant_count=VARIANT_COUNT),
        GENOME_WIDE_LEVEL,
    ),
}


def list_jobs(scale: float) -> list[tuple[Any, ...]]:
    return [(name, seed) for seed in make_seeds(TRAIT_COUNT, scale) for name in SCENARIOS]


def run_job(workspace: Workspace, scenario: str, seed: int) -> dict[str, Any]:
    measure_false_positives, level = SCENARIOS[scenario]
    rng = np.random.default_rng([seed, *scenario.encode()])
    return {"scenario": scenario, "false_positives": measure_false_positives(workspace, rng, level)}


def format_tables(results: list[dict[str, Any]]) -> dict[str, str]:
    rows = []
    for scenario, traits in group_rows(results, "scenario").items():
        weighted, unweighted = np.transpose([trait["false_positives"] for trait in traits])
        level = format_level(SCENARIOS[scenario][1])
        rows.append([scenario, level, f"{unweighted.mean():.3g}", format_ratio(weighted, unweighted)])
    return {"artefacts": format_markdown_table(["Artefact", "Level", "Unweighted, per trait", "Multiple"], rows)}
