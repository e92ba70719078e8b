"""False positives of a first run in dense studies with real LD, as a multiple of the unweighted scan's."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.validation.harness import Workspace, format_markdown_table, format_ratio, group_rows, make_seeds
from benchmarks.validation.null_peaks import NullGenome, find_null_windows
from gwasprio_dask.loci.ld_panel import read_plink
from gwasprio_dask.simulation.files import build_study_table
from gwasprio_dask.simulation.traits import SimulatedTrait, draw_trait
from gwasprio_dask.simulation.variants import (
    CHROMOSOME_STRIDE,
    DEFAULT_BUILD,
    SimulatedVariants,
    compute_genetic_positions,
    draw_map_variants,
    read_panel_variants,
)
from gwasprio_dask.stats.arrays import Floats, Mask
from gwasprio_dask.stats.pvalues import from_two_sided_z

VARIANT_COUNT, RARE_FRACTION = 2_000_000, 0.3
TRAIT_COUNT, PEAK_COUNT = 3, 1000
LEVELS = (3, 7)  # −log10

Scenario = Callable[[Path, np.random.Generator], SimulatedTrait]


def simulate_on_map(_data_directory: Path, rng: np.random.Generator) -> SimulatedTrait:
    return draw_trait(draw_map_variants(VARIANT_COUNT, rng, RARE_FRACTION), "polygenic", rng)


def simulate_on_reversed_map(_data_directory: Path, rng: np.random.Generator) -> SimulatedTrait:
    """Reverse each chromosome's genetic map, and double its recombination rate."""
    sites = draw_map_variants(VARIANT_COUNT, rng, RARE_FRACTION)
    chrom = sites.coordinates // CHROMOSOME_STRIDE
    last_position = sites.coordinates[np.searchsorted(chrom, chrom, side="right") - 1]
    mirrored = chrom * CHROMOSOME_STRIDE + last_position - sites.coordinates + 1
    order = np.argsort(mirrored)
    reversed_centimorgans = np.empty(len(sites))
    reversed_centimorgans[order] = -compute_genetic_positions(mirrored[order], DEFAULT_BUILD)
    linkage = replace(sites.ld_model, centimorgans=2 * reversed_centimorgans + 10_000 * chrom)
    return draw_trait(replace(sites, ld_model=linkage), "polygenic", rng)


def simulate_causal_in_short_ld(_data_directory: Path, rng: np.random.Generator) -> SimulatedTrait:
    """The worst case for false loci: weight in regions of short LD is spread over more independent tests."""
    population = draw_trait(draw_map_variants(VARIANT_COUNT, rng, RARE_FRACTION), "unrelated", rng)
    return move_effects_to_short_ld(population, rng)


def move_effects_to_short_ld(population: SimulatedTrait, rng: np.random.Generator) -> SimulatedTrait:
    """Redraw the causal variants, with ten times the probability in the top quintile of recombination rate."""
    sites = population.sites
    recombination_rate = np.subtract(
        *(compute_genetic_positions(_shift_positions(sites, bases), DEFAULT_BUILD) for bases in (50_000, -50_000))
    )
    prior = np.where(recombination_rate > np.quantile(recombination_rate, 0.8), 10.0, 1.0)
    causal = np.sort(rng.choice(len(sites), len(population.causal), replace=False, p=prior / prior.sum()))
    # Each effect goes to a variant of the same rank in frequency.
    effects = np.empty(len(causal))
    by_frequency = population.effects[np.argsort(sites.heterozygosity[population.causal])]
    effects[np.argsort(sites.heterozygosity[causal])] = by_frequency
    return replace(population, prior=prior, causal=causal, effects=effects)


def _shift_positions(sites: SimulatedVariants, bases: int) -> Any:
    return sites.coordinates // CHROMOSOME_STRIDE * CHROMOSOME_STRIDE + np.maximum(
        sites.coordinates % CHROMOSOME_STRIDE + bases, 1
    )


@cache
def load_panel(data_directory: Path, name: str) -> SimulatedVariants:
    """Return the sites of the panel `name`, with its genotypes cached in memory."""
    files = read_plink(*(data_directory / "genotypes" / f"{name}.{suffix}" for suffix in ("bed", "bim", "fam")))
    sites = read_panel_variants(files, None, np.random.default_rng(0), DEFAULT_BUILD)
    genotypes = np.asfortranarray(sites.ld_model.read_genotypes(slice(None)))
    return replace(sites, ld_model=replace(sites.ld_model, read_genotypes=lambda rows: genotypes[:, rows]))


def simulate_on_repeated_genotypes(data_directory: Path, rng: np.random.Generator) -> SimulatedTrait:
    """Copy the dense windows to other positions, which gives enough loci to fit weights."""
    sites = load_panel(data_directory, "eur_22_windows")
    genome_position = (sites.coordinates + np.arange(16, 28, 2)[:, None] * 1_000_000).ravel()
    genome_position, source_index = np.sort(genome_position), np.argsort(genome_position, kind="stable") % len(sites)
    linkage = replace(
        sites.ld_model,
        coordinates=genome_position,
        read_genotypes=lambda rows: sites.ld_model.read_genotypes(source_index[rows]),
    )
    alleles = (column.take(source_index) for column in (sites.effect_allele, sites.other_allele))
    numeric_columns = (column[source_index] for column in (sites.frequency, sites.info, sites.sample_fraction))
    return draw_trait(
        SimulatedVariants(DEFAULT_BUILD, genome_position, *alleles, *numeric_columns, linkage),
        "polygenic",
        rng,
        causal_variants=300,
    )


def simulate_on_thinned_genotypes(data_directory: Path, rng: np.random.Generator) -> SimulatedTrait:
    return draw_trait(load_panel(data_directory, "eur_chr17-22"), "polygenic", rng, causal_variants=300)


SCENARIOS: dict[str, tuple[Scenario, int]] = {
    "Map": (simulate_on_map, TRAIT_COUNT),
    "Map, short LD": (simulate_causal_in_short_ld, TRAIT_COUNT),
    "Reversed map": (simulate_on_reversed_map, TRAIT_COUNT),
    "Dense genotypes": (simulate_on_repeated_genotypes, TRAIT_COUNT),
    "Thinned genotypes": (simulate_on_thinned_genotypes, 5 * TRAIT_COUNT),  # few false positives per trait
}


def list_jobs(scale: float) -> list[tuple[Any, ...]]:
    return [(name, seed) for name, (_, trait_count) in SCENARIOS.items() for seed in make_seeds(trait_count, scale)]


def run_job(workspace: Workspace, scenario: str, seed: int) -> dict[str, Any]:
    """Held-out weights are independent of their chromosome's noise, so one fit is evaluated on many new draws."""
    rng = np.random.default_rng([seed, *scenario.encode()])
    population = SCENARIOS[scenario][0](workspace.data_directory, rng)
    genome_position, study = population.coordinates, population.draw_replicate(rng)
    weights = np.array(
        [
            workspace.read_weights(workspace.run_study(build_study_table(population, study.z))),
            np.ones(len(genome_position)),
        ]
    )

    is_null = find_null_windows(population)
    genome = NullGenome(genome_position, population.sites.ld_model, population.sites.ld_model.draw_noise(rng))

    def estimate_false_loci(is_included: Mask) -> Floats:
        return genome.estimate_false_loci(is_included, weights, 10.0 ** -np.array(LEVELS), PEAK_COUNT, rng)

    is_significant = from_two_sided_z(study.error[is_null]) + np.log10(weights[:, is_null]) > LEVELS[0]
    false_positives = [
        is_significant.sum(axis=1),
        weights @ is_null,
        *estimate_false_loci(is_null),
        *estimate_false_loci(np.ones_like(is_null)),
    ]
    return {"scenario": scenario, "false_positives": false_positives}


def format_tables(results: list[dict[str, Any]]) -> dict[str, str]:
    header = [
        "LD",
        f"Variants, counted at 1e-{LEVELS[0]}",
        "Variants, any level",
        *(f"{label}, 1e-{level}" for label in ("Loci", "Worst case") for level in LEVELS),
    ]
    rows = []
    for scenario, traits in group_rows(results, "scenario").items():
        weighted, unweighted = np.transpose([trait["false_positives"] for trait in traits])
        rows.append([scenario, *map(format_ratio, weighted, unweighted, strict=True)])
    return {"errors": format_markdown_table(header, rows)}
