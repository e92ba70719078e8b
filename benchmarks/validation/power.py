"""The GKnowMTest paper's design: power at its 25 causal variants, and the weights of injected null peaks."""

from typing import Any

import numpy as np

from benchmarks.validation.harness import Workspace, format_markdown_table, format_ratio, group_rows, make_seeds
from benchmarks.validation.null_peaks import sample_significant_z
from gwasprio_dask.simulation.files import build_study_table, write_annotations
from gwasprio_dask.simulation.traits import is_in_intervals, simulate_trait
from gwasprio_dask.stats.pvalues import from_two_sided_z

VARIANT_COUNT, POPULATION_COUNT = 50_000, 3
LEVEL, PEAK_COUNT, MIN_NULL_DISTANCE = 1e-7, 20, 1_000_000
METHODS = {
    "`joint`": {"methods": ["joint"]},
    "`gknow`": {"methods": ["gknow"]},
    "`gknow --as-published`": {"methods": ["gknow"], "as_published": True},
}


def list_jobs(scale: float) -> list[tuple[Any, ...]]:
    return [(connectivity, seed) for connectivity in ("low", "high") for seed in make_seeds(POPULATION_COUNT, scale)]


def run_job(workspace: Workspace, connectivity: Any, seed: int) -> dict[str, Any]:
    population, rng = simulate_trait("paper", VARIANT_COUNT, seed, connectivity), np.random.default_rng([seed, 2])
    gene_sets = write_annotations(population, str(workspace.directory)).gene_sets
    z, genome_position = population.draw_replicate(rng).z, population.coordinates

    is_null = ~is_in_intervals(
        genome_position, genome_position[population.causal, None] + [-MIN_NULL_DISTANCE, MIN_NULL_DISTANCE]
    )
    peaks = np.random.default_rng([seed, *connectivity.encode()]).choice(
        np.flatnonzero(is_null), PEAK_COUNT, replace=False
    )
    z_increase = np.bincount(peaks, sample_significant_z(LEVEL, rng, PEAK_COUNT) - z[peaks], len(z))
    z_with_peaks = z + population.sites.ld_model.compute_marginal_effects(z_increase)

    raw = from_two_sided_z(z[population.causal])
    power, peak_weights = {"Unweighted": np.mean(raw > -np.log10(LEVEL))}, {}
    for label, options in METHODS.items():
        weight = workspace.read_weights(
            workspace.run_study(build_study_table(population, z), gene_sets=gene_sets, **options)
        )
        power[label] = np.mean(raw + np.log10(weight[population.causal]) > -np.log10(LEVEL))
        weight_with_peaks = workspace.read_weights(
            workspace.run_study(build_study_table(population, z_with_peaks), gene_sets=gene_sets, **options)
        )
        peak_weights[label] = [weight_with_peaks[peaks].mean(), weight[peaks].mean()]
    return {"connectivity": connectivity, "power": power, "peak weights": peak_weights}


def format_tables(results: list[dict[str, Any]]) -> dict[str, str]:
    groups = group_rows(results, "connectivity")
    rows = [
        [label, *(format_ratio([row["power"][label] for row in rows]) for rows in groups.values())]
        for label in results[0]["power"]
    ]
    rows[0] += ["1", "1"]
    for row in rows[1:]:
        row += map(format_ratio, np.transpose([result["peak weights"][row[0]] for result in results]))
    return {
        "power": format_markdown_table(
            [
                "Weights",
                *(f"Power, {name} connectivity" for name in groups),
                "Weight of null peaks",
                "Without the peaks",
            ],
            rows,
        )
    }
