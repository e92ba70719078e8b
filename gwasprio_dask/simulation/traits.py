"""Simulated traits with known causal variants, on the real genes of a build."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import reference_data
from gwasprio_dask.formats.genes.gene_table import read_genes
from gwasprio_dask.genome import Build, get_chromosome_length
from gwasprio_dask.settings import Connectivity, Design
from gwasprio_dask.simulation.variants import (
    AUTOSOMES,
    CHROMOSOME_STRIDE,
    SimulatedVariants,
    draw_coordinates,
    draw_map_variants,
)
from gwasprio_dask.stats.arrays import Floats, Ints, Mask

# The GKnowMTest paper's design: 25 loci, 1,500 cases and 1,500 controls, and for each connectivity the number of
# connected pathways and of true genes in each. The ranges of frequencies and odds ratios are not from the paper.
_PAPER_LOCUS_COUNT, _CASE_COUNT, _CONTROL_COUNT = 25, 1500, 1500
_CONNECTIVITY = {"low": (40, 5), "moderate": (35, 8), "high": (30, 10)}
_MINOR_FREQUENCY_RANGE, _ODDS_RATIO_RANGE = (0.1, 0.45), (1.2, 1.5)

_PATHWAY_COUNT, _MIN_PATHWAY_SIZE, _MAX_PATHWAY_SIZE = 229, 20, 200
_ELEMENT_COUNT, _ELEMENT_LENGTH = 30_000, 5000

# A polygenic trait. Each enrichment multiplies the prior probability that a variant is causal.
_TRUE_PATHWAY_COUNT, _GENE_MARGIN = 8, 20_000
_GENE_ENRICHMENT, _PATHWAY_ENRICHMENT, _ELEMENT_ENRICHMENT = 2.0, 12.0, 4.0
_BASES_PER_CAUSAL_VARIANT, _MEGABASE = 2_400_000, 1_000_000
_SAMPLE_SIZE = 50_000  # sets only the scale of beta

# Selection gives rarer alleles larger effects, but not large enough to explain as much variance. An effect's variance
# follows heterozygosity to the power −0.25, so that of its z follows the power 0.75.
_Z_SD_AT_MAF_50, _Z_VARIANCE_POWER = 3.4, 0.75


@dataclass(frozen=True)
class Replicate:
    """One study of a `Population`."""

    z: Floats
    error: Floats
    """The sampling error in `z`."""


@dataclass(frozen=True)
class SimulatedTrait:
    """The parameters common to all studies of one trait. An interval is a row of (first, last) linear coordinates."""

    sites: SimulatedVariants
    sample_size: int
    genes: pa.Table
    gene_sets: list[Ints]
    true_sets: list[int]
    tracks: dict[str, Ints]
    prior: Floats
    """Each variant's relative probability of being causal."""
    causal: Ints
    effects: Floats
    """The expected z of each causal variant without LD, imputation error or missing samples."""

    @property
    def coordinates(self) -> Ints:
        return self.sites.coordinates

    @cached_property
    def expected_z(self) -> Floats:
        """The expectation of each z."""
        effects = np.bincount(self.causal, self.effects, len(self.sites)).astype(float)
        return self.sites.ld_model.compute_marginal_effects(effects) * self.sites.attenuation

    def draw_replicate(
        self, rng: np.random.Generator, overlapping_study: Replicate | None = None, rho: float = 0
    ) -> Replicate:
        """Draw a study of the trait. Its errors have correlation `rho` with those of `overlapping_study`, if given."""
        error = self.sites.ld_model.draw_noise(rng)
        if overlapping_study is not None:
            error = rho * overlapping_study.error + np.sqrt(1 - rho**2) * error
        return Replicate(self.expected_z + error, error)

    def draw_related_trait(self, genetic_correlation: float, rng: np.random.Generator) -> SimulatedTrait:
        """Draw a trait of equal heritability and causal variant count that shares some causal variants with this one.

        The fraction of shared causal variants, and the correlation of their effects, are each √|genetic_correlation|.
        """
        if not len(self.causal):
            return self
        similarity = np.sqrt(abs(genetic_correlation))
        is_shared = rng.random(len(self.causal)) < similarity
        causal = np.where(is_shared, self.causal, _draw_causal_variants(self.prior, len(self.causal), rng))
        independent_effects = rng.normal(0, _compute_z_sd(self.sites, causal))
        independent_effects *= np.linalg.norm(self.effects) / np.linalg.norm(independent_effects)
        correlation = np.sign(genetic_correlation) * similarity * is_shared
        effects = correlation * self.effects + np.sqrt(1 - correlation**2) * independent_effects
        return replace(self, causal=causal, effects=effects)


def simulate_trait(
    design: Design, variant_count: int, seed: int, connectivity: Connectivity = "moderate"
) -> SimulatedTrait:
    """Draw a trait on common variants with the LD of the built-in map."""
    rng = np.random.default_rng(seed)
    return draw_trait(draw_map_variants(variant_count, rng), design, rng, connectivity)


def draw_trait(
    sites: SimulatedVariants,
    design: Design,
    rng: np.random.Generator,
    connectivity: Connectivity = "moderate",
    causal_variants: int | None = None,
) -> SimulatedTrait:
    """Draw annotations and causal effects.

    The designs are `polygenic`, enriched in pathways and the track `active`; `unrelated`, polygenic without regard
    to any annotation; `paper`, the 25 loci of the GKnowMTest paper; `connected-null`, those loci with 25 other genes
    connected instead; and `null`.
    """
    genes = read_genes(reference_data.get_genes_path(sites.build)).table
    genes = genes.filter(pc.is_in(genes["chrom"], pa.array(AUTOSOMES)))
    sizes = np.exp(rng.uniform(np.log(_MIN_PATHWAY_SIZE), np.log(_MAX_PATHWAY_SIZE), _PATHWAY_COUNT)).astype(int)
    gene_sets: list[Ints] = [np.asarray(rng.choice(len(genes), size, replace=False)) for size in sizes]
    tracks = _draw_tracks(_get_gene_intervals(genes), sites.build, rng)
    no_effects = np.empty(0, dtype=np.intp), np.empty(0)
    null_trait = SimulatedTrait(sites, _SAMPLE_SIZE, genes, gene_sets, [], tracks, np.ones(len(sites)), *no_effects)
    if design == "polygenic":
        return _draw_polygenic_effects(_draw_enrichment(null_trait, rng), causal_variants, rng)
    if design == "unrelated":
        return _draw_polygenic_effects(null_trait, causal_variants, rng)
    return _draw_paper_design(null_trait, design, connectivity, rng)


def is_in_intervals(coordinates: Ints, intervals: Ints) -> Mask:
    """Return whether each of `coordinates` lies in any of the closed `intervals`."""
    started_count = np.searchsorted(np.sort(intervals[:, 0]), coordinates, side="right")
    return np.asarray(started_count > np.searchsorted(np.sort(intervals[:, 1]), coordinates))


def _get_gene_intervals(genes: pa.Table) -> Ints:
    offset = pc.index_in(genes["chrom"], pa.array(AUTOSOMES)).to_numpy().astype(np.int64) * CHROMOSOME_STRIDE
    return np.column_stack([offset + genes[end].to_numpy() for end in ("first_base", "last_base")])


def _draw_tracks(gene_intervals: Ints, build: Build, rng: np.random.Generator) -> dict[str, Ints]:
    """Draw the `active` and `decoy` tracks. Half of the active elements are near genes."""
    half = _ELEMENT_COUNT // 2
    starts_near_genes = rng.choice(gene_intervals[:, 0], half) + rng.integers(0, 50_000, half)
    starts = {
        "active": np.append(starts_near_genes, draw_coordinates(half, build, rng)),
        "decoy": draw_coordinates(_ELEMENT_COUNT, build, rng),
    }
    max_start = np.array([get_chromosome_length(chrom, build) - _ELEMENT_LENGTH for chrom in AUTOSOMES])
    valid_starts = {
        name: track_starts[track_starts % CHROMOSOME_STRIDE < max_start[track_starts // CHROMOSOME_STRIDE]]
        for name, track_starts in starts.items()
    }
    return {
        name: np.sort(track_starts)[:, None] + [0, _ELEMENT_LENGTH - 1] for name, track_starts in valid_starts.items()
    }


def _draw_enrichment(null_trait: SimulatedTrait, rng: np.random.Generator) -> SimulatedTrait:
    large_sets = [index for index, members in enumerate(null_trait.gene_sets) if len(members) > 60]
    true_sets = rng.choice(large_sets, _TRUE_PATHWAY_COUNT, replace=False).tolist()
    windows = _get_gene_intervals(null_trait.genes) + np.array([-_GENE_MARGIN, _GENE_MARGIN])
    true_genes = np.concatenate([null_trait.gene_sets[index] for index in true_sets])
    prior = (
        _GENE_ENRICHMENT ** is_in_intervals(null_trait.coordinates, windows)
        * _PATHWAY_ENRICHMENT ** is_in_intervals(null_trait.coordinates, windows[true_genes])
        * _ELEMENT_ENRICHMENT ** is_in_intervals(null_trait.coordinates, null_trait.tracks["active"])
    )
    return replace(null_trait, true_sets=true_sets, prior=prior)


def _draw_polygenic_effects(null_trait: SimulatedTrait, count: int | None, rng: np.random.Generator) -> SimulatedTrait:
    if count is None:
        covered_bases = len(np.unique(null_trait.coordinates // _MEGABASE)) * _MEGABASE
        count = max(covered_bases // _BASES_PER_CAUSAL_VARIANT, _PAPER_LOCUS_COUNT)
    if not 0 < count <= len(null_trait.sites):
        raise InputError(
            f"causal_variants must lie from 1 to the variant count, {len(null_trait.sites):,}, got {count}."
        )
    causal = np.sort(_draw_causal_variants(null_trait.prior, count, rng))
    return replace(null_trait, causal=causal, effects=rng.normal(0, _compute_z_sd(null_trait.sites, causal)))


def _draw_causal_variants(prior: Floats, count: int, rng: np.random.Generator) -> Ints:
    return np.asarray(rng.choice(len(prior), count, replace=False, p=prior / prior.sum()))


def _compute_z_sd(sites: SimulatedVariants, causal: Ints) -> Floats:
    return np.asarray(_Z_SD_AT_MAF_50 * (sites.heterozygosity[causal] / 0.5) ** (_Z_VARIANCE_POWER / 2))


def _draw_paper_design(
    null_trait: SimulatedTrait, design: Design, connectivity: Connectivity, rng: np.random.Generator
) -> SimulatedTrait:
    minor_frequency = np.minimum(null_trait.sites.frequency, 1 - null_trait.sites.frequency)
    min_frequency, max_frequency = _MINOR_FREQUENCY_RANGE
    eligible = np.flatnonzero((minor_frequency >= min_frequency) & (minor_frequency <= max_frequency))
    half_open_genes = _get_gene_intervals(null_trait.genes) + np.array([0, 1])
    start, stop = np.searchsorted(null_trait.coordinates[eligible], half_open_genes).T
    genes_with_variants = np.flatnonzero(start < stop)
    if len(genes_with_variants) < 2 * _PAPER_LOCUS_COUNT:
        raise InputError(
            f"The design {design} needs common variants in {2 * _PAPER_LOCUS_COUNT} genes. Simulate more variants."
        )
    true_genes, other_genes = rng.choice(genes_with_variants, (2, _PAPER_LOCUS_COUNT), replace=False)

    pathway_count, genes_per_pathway = _CONNECTIVITY[connectivity]
    connected = true_genes if design == "paper" else other_genes
    connected_sets = [
        np.union1d(members, rng.choice(connected, genes_per_pathway, replace=False))
        for members in null_trait.gene_sets[:pathway_count]
    ]
    population = replace(
        null_trait,
        sample_size=_CASE_COUNT + _CONTROL_COUNT,
        gene_sets=connected_sets + null_trait.gene_sets[pathway_count:],
    )
    if design == "null":
        return population

    causal = np.sort(eligible[start[true_genes]])
    information = (
        null_trait.sites.heterozygosity[causal] * _CASE_COUNT * _CONTROL_COUNT / (_CASE_COUNT + _CONTROL_COUNT)
    )
    effects = np.log(rng.uniform(*_ODDS_RATIO_RANGE, _PAPER_LOCUS_COUNT)) * np.sqrt(information)
    true_sets = list(range(pathway_count)) if design == "paper" else []
    return replace(population, true_sets=true_sets, causal=causal, effects=effects)
