"""Estimate false positives that are too rare to count, by sampling null peaks conditional on significance.

A null variant of weight w passes the level α with probability α·w. It is then one of K variants that pass in its
window, so the expected number of false loci is α·Σ w·E[1/K].
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from gwasprio_dask.simulation.traits import SimulatedTrait
from gwasprio_dask.simulation.variants import LdModel
from gwasprio_dask.stats.arrays import Floats, Ints, Mask

WINDOW_BASES = 500_000  # a false locus is a window with a false positive
MAX_NULL_Z = 0.5  # a window is null if none of its variants has a larger expected |z|


def find_null_windows(population: SimulatedTrait) -> Mask:
    """Return whether each variant lies in a null window."""
    window = population.coordinates // WINDOW_BASES
    return ~np.isin(window, window[np.abs(population.expected_z) > MAX_NULL_Z])


def compute_tail_probability(threshold: Floats | float, bias: Floats | float = 0) -> Floats:
    """Return the probability of a positive z with two-sided p < `threshold`, where z is N(`bias`, 1)."""
    return special.ndtr(bias + special.ndtri(np.minimum(threshold, 1) / 2))


def sample_significant_z(
    threshold: Floats | float, rng: np.random.Generator, count: int, bias: Floats | float = 0
) -> Floats:
    """Sample `count` positive values from N(`bias`, 1), conditional on two-sided p < `threshold`."""
    return bias - special.ndtri(compute_tail_probability(threshold, bias) * (1 - rng.random(count)))


@dataclass(frozen=True)
class NullGenome:
    """Variants, their LD, and one draw of their noise."""

    genome_position: Ints
    linkage: LdModel
    noise: Floats

    def compute_locus_fractions(self, peaks: Ints, weights: Floats, levels: Floats, rng: np.random.Generator) -> Floats:
        """Return 1/K, each significant peak's fraction of its false locus, with shape (peaks, levels, weight sets).

        Every level and set of weights has the same draws, so that their ratios are precise.
        """
        window_start = self.genome_position[peaks] // WINDOW_BASES * WINDOW_BASES
        windows = map(
            slice, *np.searchsorted(self.genome_position, [window_start, window_start + WINDOW_BASES]), strict=True
        )
        fractions = []
        for peak, window in zip(peaks, windows, strict=True):
            cutoffs = levels[:, None, None] * weights[:, window]
            peak_abs_z = sample_significant_z(cutoffs[..., peak - window.start, None], rng, 1)
            z = self.noise[window] + self.linkage.compute_correlations(peak, window) * (peak_abs_z - self.noise[peak])
            significant_count = np.count_nonzero(2 * special.ndtr(-np.abs(z)) <= cutoffs, axis=-1)
            fractions.append(1 / np.maximum(significant_count, 1))
        return np.array(fractions)

    def estimate_false_loci(
        self, is_null: Mask, weights: Floats, levels: Floats, draw_count: int, rng: np.random.Generator
    ) -> Floats:
        """Return expected false loci / level, with shape (levels, weight sets). `weights` must not depend on noise."""
        sampling_weight = is_null * weights.mean(axis=0)
        cumulative = np.cumsum(sampling_weight)
        peaks = np.searchsorted(
            cumulative, (np.arange(draw_count) + rng.random(draw_count)) / draw_count * cumulative[-1]
        )
        importance_weights = cumulative[-1] / draw_count * (weights[:, peaks] / sampling_weight[peaks]).T
        return (self.compute_locus_fractions(peaks, weights, levels, rng) * importance_weights[:, None]).sum(axis=0)


def sample_peak_per_window(
    genome_position: Ints, is_eligible: Mask, weight: Floats, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """Sample one variant of every second window in proportion to `weight`. Also return the windows' total weights."""
    rows = np.flatnonzero(is_eligible & (genome_position // WINDOW_BASES % 2 == 0))
    starts = np.flatnonzero(np.diff(genome_position[rows] // WINDOW_BASES, prepend=-1))
    totals = np.add.reduceat(weight[rows], starts)
    targets = np.cumsum(totals) - totals * rng.uniform(1e-6, 1 - 1e-6, len(totals))
    return rows[np.searchsorted(np.cumsum(weight[rows]), targets)], totals
