"""Simulate a target trait and its related traits for each scenario of the validation study.

The target has no effect on the chromosomes of one fold. The related traits do, so their loci there are not shared.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, islice
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.validation.error_rates import move_effects_to_short_ld
from benchmarks.validation.harness import count_changed_loci, replace_statistics
from benchmarks.validation.null_peaks import MAX_NULL_Z
from gwasprio_dask.simulation.files import build_study_table
from gwasprio_dask.simulation.traits import SimulatedTrait, draw_trait
from gwasprio_dask.simulation.variants import AUTOSOMES, CHROMOSOME_STRIDE, LdModel, MapLdModel, draw_map_variants
from gwasprio_dask.stats.arrays import Floats, Ints, Mask
from gwasprio_dask.stats.cross_validation import assign_chromosomes_to_folds

# As in a real study, most causal variants are not listed, so that signal grows with the LD score.
SIMULATED_VARIANT_COUNT, LISTED_VARIANT_COUNT, CAUSAL_VARIANT_COUNT, MIN_HETEROZYGOSITY = 600_000, 100_000, 5000, 0.095
GENETIC_CORRELATIONS = (0.7, 0.5, -0.5, 0.3, 0)  # of the first related trait, the second and so on, cyclically
BACKGROUND_SD, BACKGROUND_CORRELATION = 0.7, -0.9
STRATIFIED_REGION_BASES, STRATIFICATION_DEGREES_OF_FREEDOM = 1_000_000, 5
NO_PEAKS = np.empty(0, dtype=np.intp), np.empty(0)


@dataclass(frozen=True)
class TargetTrait:
    """A simulated trait. `rows` indexes the variants that its studies list."""

    population: SimulatedTrait
    rows: Ints
    linkage: LdModel
    error: Floats
    rng: np.random.Generator

    @classmethod
    def simulate_on_map(cls, rng: np.random.Generator) -> TargetTrait:
        sites = draw_map_variants(SIMULATED_VARIANT_COUNT, rng)
        rows = np.sort(
            rng.choice(np.flatnonzero(sites.heterozygosity > MIN_HETEROZYGOSITY), LISTED_VARIANT_COUNT, replace=False)
        )
        linkage = MapLdModel(sites.ld_model.centimorgans[rows], sites.ld_model.lineage[rows])
        population = draw_trait(sites, "polygenic", rng, causal_variants=CAUSAL_VARIANT_COUNT)
        return cls(population, rows, linkage, linkage.draw_noise(rng), rng)

    @cached_property
    def genome_position(self) -> Ints:
        return self.population.coordinates[self.rows]

    @cached_property
    def is_null(self) -> Mask:
        chromosomes = [AUTOSOMES[index] for index in np.unique(self.genome_position // CHROMOSOME_STRIDE)]
        return np.isin(
            self.genome_position // CHROMOSOME_STRIDE,
            [AUTOSOMES.index(chrom) for chrom in assign_chromosomes_to_folds(chromosomes)[0]],
        )

    @cached_property
    def variants(self) -> pa.Table:
        return build_study_table(self.population, np.zeros(len(self.population.coordinates))).take(self.rows)

    @cached_property
    def signal(self) -> Floats:
        return np.where(self.is_null, 0, self.population.expected_z[self.rows])

    def sample_noise(self) -> Floats:
        return self.linkage.draw_noise(self.rng)

    def sample_related_signal(self, genetic_correlation: float) -> Floats:
        return self.population.draw_related_trait(genetic_correlation, self.rng).expected_z[self.rows]

    def sample_related_error(self, rho: Floats | float) -> Floats:
        return rho * self.error + np.sqrt(1 - rho**2) * self.sample_noise()

    def count_loci(self, signal: Floats, raw: Floats, adjusted: Floats) -> dict[str, Any]:
        """Count the raw, gained and lost true loci, and the false loci on the null chromosomes after adjustment."""
        before, gained, lost = count_changed_loci(self.genome_position, raw, adjusted, self.is_null)
        true_loci = count_changed_loci(self.genome_position, raw, adjusted, np.abs(signal) > MAX_NULL_Z)
        return {"true loci": true_loci, "false loci": before + gained - lost}


@dataclass(frozen=True)
class Pairing:
    target: TargetTrait
    signal: Floats
    related_signals: Floats
    """Shape (traits, variants)."""
    related_errors: Floats
    slope: Floats | float
    """The regression slope of a related statistic on the target's error."""
    transform_related: Callable[[pa.Table], pa.Table] = lambda study: study
    transform_target: Callable[[pa.Table], pa.Table] = lambda study: study
    bias: Floats | float = 0
    """The expectation of the target's z that is due to confounding."""

    @property
    def z(self) -> Floats:
        return self.signal + self.bias + self.target.error

    @property
    def is_eligible(self) -> Mask:
        """True for the variants at which null peaks may be injected."""
        return self.target.is_null

    def compute_statistics(self, peaks: Ints, peak_abs_z: Floats) -> tuple[Floats, Floats]:
        """Return the target's and the related traits' z, given that the target's |z| at `peaks` is `peak_abs_z`."""
        change = np.sign(self.z[peaks]) * peak_abs_z - self.z[peaks]
        z_increase = self.target.linkage.compute_marginal_effects(np.bincount(peaks, change, len(self.z)).astype(float))
        return self.z + z_increase, self.related_signals + self.related_errors + self.slope * z_increase

    def make_studies(self, z: Floats, related: Floats) -> tuple[pa.Table, list[pa.Table]]:
        variants = self.target.variants
        related_studies = [self.transform_related(replace_statistics(variants, y)) for y in related]
        return self.transform_target(replace_statistics(variants, z)), related_studies


def simulate_pairing(target: TargetTrait, count: int, rho: Floats | float) -> Pairing:
    signals = [target.sample_related_signal(correlation) for correlation in islice(cycle(GENETIC_CORRELATIONS), count)]
    return Pairing(
        target, target.signal, np.array(signals), np.array([target.sample_related_error(rho) for _ in signals]), rho
    )


def simulate_varying_overlap(target: TargetTrait, *, has_sample_sizes: bool) -> Pairing:
    """A meta-analysis that has only the shared cohort for a tenth of its variants."""
    is_single_cohort = target.rng.random(len(target.rows)) < 0.1
    pairing = simulate_pairing(target, 1, np.where(is_single_cohort, 0.8, 0.2))
    if not has_sample_sizes:
        return replace(pairing, transform_related=_select_z, transform_target=_select_z)

    def add_sample_sizes(study: pa.Table) -> pa.Table:
        return study.drop_columns("n").append_column("n", [np.where(is_single_cohort, 50_000, 600_000)])

    return replace(pairing, transform_related=add_sample_sizes)


def _select_z(study: pa.Table) -> pa.Table:
    z = study["beta"].to_numpy() / study["standard_error"].to_numpy()
    return study.select(["chromosome", "base_pair_location", "effect_allele", "other_allele"]).append_column("z", [z])


def simulate_short_ld(target: TargetTrait) -> Pairing:
    """Both traits' causal variants favour regions of short LD, where variants make more independent tests."""
    population = move_effects_to_short_ld(target.population, target.rng)
    return simulate_pairing(replace(target, population=population), 1, 0)


def simulate_stratification(target: TargetTrait, variances: tuple[float, float]) -> Pairing:
    """One confounder, t-distributed with a scale for each region, adds `variances` to the target and related z."""
    region_index = np.unique(target.genome_position // STRATIFIED_REGION_BASES, return_inverse=True)[1]
    chi_squared = target.rng.chisquare(STRATIFICATION_DEGREES_OF_FREEDOM, region_index.max() + 1)
    confounder = target.sample_noise() * np.sqrt((STRATIFICATION_DEGREES_OF_FREEDOM - 2) / chi_squared[region_index])
    target_bias, related_bias = np.outer(np.sqrt(variances), confounder)
    pairing = simulate_pairing(target, 1, 0)
    return replace(pairing, bias=target_bias, related_errors=pairing.related_errors + related_bias)


def simulate_meta_analysis(target: TargetTrait) -> Pairing:
    """A meta-analysis of the target and as many other people."""
    rho = np.sqrt(0.5)
    return Pairing(
        target, target.signal, np.array([target.signal / rho]), np.array([target.sample_related_error(rho)]), rho
    )


def simulate_opposed_background(target: TargetTrait) -> Pairing:
    """The top loci agree, and a background disagrees. It does not grow with the LD score, so it resembles error."""
    pairing = simulate_pairing(target, 1, 0.3)
    target_background, independent_background = (BACKGROUND_SD * target.sample_noise() for _ in range(2))
    related_background = (
        BACKGROUND_CORRELATION * target_background + np.sqrt(1 - BACKGROUND_CORRELATION**2) * independent_background
    )
    signal = target.signal + np.where(target.is_null, 0, target_background)
    return replace(pairing, signal=signal, related_signals=pairing.related_signals + related_background)


def _select_p_values(study: pa.Table) -> pa.Table:
    return study.select(["chromosome", "base_pair_location", "neg_log_10_p_value"])


def simulate_both_p_only(target: TargetTrait) -> Pairing:
    return replace(
        simulate_pairing(target, 1, 0.3), transform_related=_select_p_values, transform_target=_select_p_values
    )
