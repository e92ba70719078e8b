"""The variants of a simulated study and their LD, drawn along the built-in genetic map or read from a PLINK panel.

An `LdModel` represents the correlation matrix R of the variants, which is never formed. A study's z is R·effects plus
noise with correlation R.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Protocol

import numpy as np
import pyarrow as pa
from scipy import linalg, special

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import builds
from gwasprio_dask.formats.reference_data import interpolate_centimorgans
from gwasprio_dask.genome import CHROMOSOMES, Build, get_chromosome_length
from gwasprio_dask.loci.ld_panel import PlinkFiles
from gwasprio_dask.stats.arrays import Floats, Ints

# With these values, mean r² of common variants decays with genetic distance about as in 1000 Genomes Europeans.
_LD_DECAY_CENTIMORGANS = 0.09
_FREQUENCY_BIN_EDGES = (0.01, 0.05, 0.15, 0.3)  # of minor allele frequency
_LINEAGES_PER_BIN = np.array([24, 8, 1, 1, 1])

# A few hundred samples have spurious correlations at any distance, so a panel's are tapered to 0 within two blocks.
BLOCK_LENGTH = 1_000_000

DEFAULT_BUILD: Build = "GRCh37"
AUTOSOMES = CHROMOSOMES[:22]

# The linear coordinate of a position is chromosome index × `CHROMOSOME_STRIDE` + pos. No LD or window spans the gaps.
CHROMOSOME_STRIDE = 1_000_000_000

MIN_VARIANTS = 10_000
_MIN_RARE_FREQUENCY, _MIN_COMMON_FREQUENCY = 0.001, 0.01
_MIN_CENTIMORGANS_PER_BASE = 5e-8  # so that LD also decays where the map is flat
_CHROMOSOME_GAP_CENTIMORGANS = 1000
_ALLELE_PAIRS = ("AG", "GA", "CT", "TC", "AG", "GA", "CT", "TC", "AC", "GT", "AT", "CG")  # two in three are transitions

# As in a meta-analysis, some variants are missing from some cohorts.
_INCOMPLETE_VARIANT_FRACTION, _INCOMPLETE_SAMPLE_FRACTION = 0.1, 0.7
_MIN_INFO = 0.3
_VARIANTS_PER_BATCH = 10_000


class LdModel(Protocol):
    def draw_noise(self, rng: np.random.Generator) -> Floats:
        """Draw standard normal values with correlation R."""

    def compute_marginal_effects(self, effects: Floats) -> Floats:
        """Return R·`effects`: the marginal effect of each variant."""

    def compute_correlations(self, variant: int, others: slice) -> Floats:
        """Return R[`variant`, `others`]."""


@dataclass(frozen=True)
class MapLdModel:
    """Variants of one lineage have correlation exp(−distance / decay length); different lineages are independent.

    A lineage holds variants of similar frequency, so that rare variants have few LD partners, as in real genomes.
    """

    centimorgans: Floats
    lineage: Ints

    @classmethod
    def draw_lineages(cls, centimorgans: Floats, minor_frequency: Floats, rng: np.random.Generator) -> MapLdModel:
        frequency_bin = np.digitize(minor_frequency, _FREQUENCY_BIN_EDGES)
        lineage = frequency_bin * _LINEAGES_PER_BIN.max() + rng.integers(_LINEAGES_PER_BIN[frequency_bin])
        return cls(centimorgans, lineage.astype(np.uint8))

    def draw_noise(self, rng: np.random.Generator) -> Floats:
        innovations = rng.standard_normal(len(self.lineage)) * np.sqrt(1 - self._previous_correlations**2)
        return self._restore_genome_order(_solve_recurrence(innovations, self._previous_correlations))

    def compute_marginal_effects(self, effects: Floats) -> Floats:
        sorted_effects, next_correlations = effects[self._order], np.roll(self._previous_correlations, -1)
        forward_sums = _solve_recurrence(sorted_effects, self._previous_correlations)
        backward_sums = _solve_recurrence(sorted_effects[::-1], next_correlations[::-1])[::-1]
        return self._restore_genome_order(forward_sums + backward_sums - sorted_effects)

    def compute_correlations(self, variant: int, others: slice) -> Floats:
        distance = np.abs(self.centimorgans[others] - self.centimorgans[variant])
        return np.where(self.lineage[others] == self.lineage[variant], np.exp(-distance / _LD_DECAY_CENTIMORGANS), 0)

    @cached_property
    def _order(self) -> Ints:
        return np.argsort(self.lineage, kind="stable")

    @cached_property
    def _previous_correlations(self) -> Floats:
        """Each variant's correlation with the one before it in `_order`."""
        distance = np.diff(self.centimorgans[self._order], prepend=-np.inf)
        distance[np.flatnonzero(np.diff(self.lineage[self._order])) + 1] = np.inf
        return np.asarray(np.exp(-distance / _LD_DECAY_CENTIMORGANS))

    def _restore_genome_order(self, values: Floats) -> Floats:
        ordered = np.empty_like(values)
        ordered[self._order] = values
        return ordered


@dataclass(frozen=True)
class PanelLdModel:
    """The correlations of real genotypes: a variant's noise is its covariance with a random phenotype.

    A new phenotype is drawn every `BLOCK_LENGTH` bases, and each variant interpolates between the two adjacent ones.
    """

    coordinates: Ints
    sample_count: int
    read_genotypes: Callable[[slice], Floats]
    """Returns samples by variants, each variant centred and scaled to unit norm."""

    def draw_noise(self, rng: np.random.Generator) -> Floats:
        return self._compute_covariances(rng.standard_normal((self._phenotype_indices.max() + 1, self.sample_count)))

    def compute_marginal_effects(self, effects: Floats) -> Floats:
        phenotypes = np.zeros((self._phenotype_indices.max() + 1, self.sample_count))
        for rows, indices in self._iter_blocks():
            phenotypes[indices] += (
                self.read_genotypes(rows) @ (self._interpolation_weights[rows] * effects[rows, None])
            ).T
        return self._compute_covariances(phenotypes)

    def compute_correlations(self, variant: int, others: slice) -> Floats:
        r = self.read_genotypes(slice(variant, variant + 1))[:, 0] @ self.read_genotypes(others)
        shares_phenotype = self._phenotype_indices[others, :, None] == self._phenotype_indices[variant]
        weights = self._interpolation_weights
        taper = (shares_phenotype * weights[others, :, None] * weights[variant]).sum(axis=(1, 2))
        return np.asarray(r * taper)

    def _compute_covariances(self, phenotypes: Floats) -> Floats:
        parts = [(phenotypes[indices] @ self.read_genotypes(rows)).T for rows, indices in self._iter_blocks()]
        return np.asarray((np.concatenate(parts) * self._interpolation_weights).sum(axis=1))

    def _iter_blocks(self) -> Iterator[tuple[slice, Ints]]:
        starts = np.flatnonzero(np.diff(self._phenotype_indices[:, 0], prepend=-1))
        for start, stop in pairwise([*starts, len(self.coordinates)]):
            yield slice(start, stop), self._phenotype_indices[start]

    @cached_property
    def _phenotype_indices(self) -> Ints:
        """The indices of the two phenotypes that each variant interpolates between."""
        indices = self.coordinates[:, None] // BLOCK_LENGTH + np.array([0, 1])
        return np.unique(indices, return_inverse=True)[1].reshape(indices.shape)

    @cached_property
    def _interpolation_weights(self) -> Floats:
        angle = self.coordinates % BLOCK_LENGTH / BLOCK_LENGTH * np.pi / 2
        return np.column_stack([np.cos(angle), np.sin(angle)])


@dataclass(frozen=True)
class SimulatedVariants:
    """Simulated variants, sorted by linear coordinate."""

    build: Build
    coordinates: Ints
    effect_allele: pa.Array
    other_allele: pa.Array
    frequency: Floats
    """The frequency of the effect allele."""
    info: Floats
    sample_fraction: Floats
    """The fraction of the sample in which each variant is called."""
    ld_model: LdModel

    def __len__(self) -> int:
        return len(self.coordinates)

    @cached_property
    def heterozygosity(self) -> Floats:
        return 2 * self.frequency * (1 - self.frequency)

    @cached_property
    def attenuation(self) -> Floats:
        """The factor by which imputation and missing cohorts reduce a true z."""
        return np.sqrt(self.info * self.sample_fraction)


def draw_map_variants(
    variant_count: int, rng: np.random.Generator, rare: float = 0, build: Build = DEFAULT_BUILD
) -> SimulatedVariants:
    """Draw variants at random positions with neutral allele frequencies. A fraction `rare` has a MAF below 1%."""
    coordinates = np.unique(draw_coordinates(variant_count, build, rng))
    is_rare = rng.random(len(coordinates)) < rare
    min_logit = special.logit(np.where(is_rare, _MIN_RARE_FREQUENCY, _MIN_COMMON_FREQUENCY))
    max_logit = special.logit(np.where(is_rare, _MIN_COMMON_FREQUENCY, 0.5))
    minor_frequency = special.expit(rng.uniform(min_logit, max_logit))
    frequency = np.where(rng.random(len(coordinates)) < 0.5, minor_frequency, 1 - minor_frequency)

    pair_indices = rng.integers(len(_ALLELE_PAIRS), size=len(coordinates))
    effect_allele, other_allele = (pa.array(alleles).take(pair_indices) for alleles in zip(*_ALLELE_PAIRS, strict=True))
    ld_model = MapLdModel.draw_lineages(compute_genetic_positions(coordinates, build), minor_frequency, rng)
    return SimulatedVariants(
        build, coordinates, effect_allele, other_allele, frequency, *_draw_quality(frequency, rng), ld_model
    )


def read_panel_variants(
    panel: PlinkFiles, max_count: int | None, rng: np.random.Generator, build: Build | None = None
) -> SimulatedVariants:
    """Return the autosomal variants that are polymorphic in the founders of `panel`, subsampled to `max_count`."""
    variants = _read_polymorphic_variants(panel)
    if len(variants) < MIN_VARIANTS:
        raise InputError(
            f"{panel.bed.name} has {len(variants):,} autosomal variants that vary among its founders."
            f" Give a panel with at least {MIN_VARIANTS:,}."
        )
    if max_count is not None and max_count < len(variants):
        variants = variants.take(np.sort(rng.choice(len(variants), max_count, replace=False)))
    coordinates, row, frequency, norm = (
        variants[name].to_numpy() for name in ("coordinate", "row", "frequency", "norm")
    )

    def read_standardised_genotypes(rows: slice) -> Floats:
        counts = panel.read_genotypes(panel.founder_indices, row[rows])
        return np.asarray(_centre_genotypes(counts, frequency[rows]).T / norm[rows])

    evidence = {
        chrom: builds.collect_evidence(chrom, table["pos"].to_numpy(), table["id"])
        for chrom, table in panel.variants.items()
    }
    build, _ = builds.resolve_build(panel.bed.name, evidence, build)
    ld_model = PanelLdModel(coordinates, len(panel.founder_indices), read_standardised_genotypes)
    alleles = variants["allele_1"], variants["allele_2"]
    return SimulatedVariants(build, coordinates, *alleles, frequency, *_draw_quality(frequency, rng), ld_model)


def draw_coordinates(count: int, build: Build, rng: np.random.Generator) -> Ints:
    lengths = np.array([get_chromosome_length(chrom, build) for chrom in AUTOSOMES])
    chrom = rng.choice(len(lengths), count, p=lengths / lengths.sum())
    return np.asarray(chrom * CHROMOSOME_STRIDE + rng.integers(1, lengths[chrom]))


def compute_genetic_positions(coordinates: Ints, build: Build) -> Floats:
    """Return the genome-wide position in centimorgans of each of the sorted `coordinates`."""
    positions = np.split(
        coordinates % CHROMOSOME_STRIDE, np.searchsorted(coordinates, np.arange(1, len(AUTOSOMES)) * CHROMOSOME_STRIDE)
    )
    map_positions = np.concatenate(
        [interpolate_centimorgans(build, chrom, pos) for chrom, pos in zip(AUTOSOMES, positions, strict=True)]
    )
    return np.asarray(
        map_positions
        + coordinates % CHROMOSOME_STRIDE * _MIN_CENTIMORGANS_PER_BASE
        + coordinates // CHROMOSOME_STRIDE * _CHROMOSOME_GAP_CENTIMORGANS
    )


def _solve_recurrence(innovations: Floats, r: Floats) -> Floats:
    """Solve the recurrence x[i] = r[i] · x[i − 1] + innovations[i] as a banded system."""
    bands = np.array([np.ones(len(innovations)), np.append(-r[1:], 0)])
    solved, _ = linalg.lapack.dtbtrs(bands, innovations, uplo="L")
    return np.asarray(solved)


def _draw_quality(frequency: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Draw INFO, which is lower for rarer variants, and the fraction of the sample that has each variant."""
    minor_frequency = np.minimum(frequency, 1 - frequency)
    info = np.maximum(rng.random(len(minor_frequency)) ** (1 / (1 + 60 * np.sqrt(minor_frequency))), _MIN_INFO)
    is_incomplete = rng.random(len(minor_frequency)) < _INCOMPLETE_VARIANT_FRACTION
    return info, np.where(is_incomplete, _INCOMPLETE_SAMPLE_FRACTION, 1.0)


def _read_polymorphic_variants(panel: PlinkFiles) -> pa.Table:
    """Return the polymorphic variants, with `coordinate`, `frequency` and the `norm` of the centred genotypes."""
    batches = []
    for chrom_index, chrom in enumerate(AUTOSOMES):
        for start in range(0, len(panel.variants.get(chrom, ())), _VARIANTS_PER_BATCH):
            batch = panel.variants[chrom].slice(start, _VARIANTS_PER_BATCH)
            counts = panel.read_genotypes(panel.founder_indices, batch["row"].to_numpy())
            frequency = counts.clip(0).sum(axis=1) / np.maximum(2 * (counts >= 0).sum(axis=1), 1)
            norm = np.linalg.norm(_centre_genotypes(counts, frequency), axis=1)
            new_columns = {
                "coordinate": chrom_index * CHROMOSOME_STRIDE + batch["pos"].to_numpy().astype(np.int64),
                "frequency": frequency,
                "norm": norm,
            }
            columns = dict(zip(batch.column_names, batch.columns, strict=True)) | new_columns
            batches.append(pa.table(columns).filter(norm > 0))
    return pa.concat_tables(batches) if batches else pa.table({})


def _centre_genotypes(counts: Ints, frequency: Floats) -> Floats:
    """Subtract the mean from `counts`. A missing call is imputed to the mean."""
    return np.where(counts < 0, 0, counts - 2 * frequency[:, None])
