"""P-values as −log10 p: conversions, rounding for storage, and the summary that detects a filtered study."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
lazy from scipy import special  # an ingest needs no SciPy for the summary

from gwasprio_dask.stats.arrays import Floats

LN10 = float(np.log(10))

# The exponent and the top 9 mantissa bits of a float64 index a lookup table: 512 cells per power of 2.
_CELL_OFFSET_BITS = 52 - 9
_FIRST_CELL, _LAST_CELL = np.array([2.0**-32, 2.0**24]).view(np.int64) >> _CELL_OFFSET_BITS

_DROPPED_BITS = np.uint64(52 - 11)
_MIN_EXACT_PROBABILITY = 0.5

_BINS_PER_UNIT = 4000  # of sqrt(-log10 p), which resolves the median finely and covers a wide range
_BIN_COUNT = 100 * _BINS_PER_UNIT + 1
_PARTITION_COUNT = 3
# A valid study has about a tenth of its p-values above 0.9, and 3% even at λ = 10.
_MIN_SHARE_ABOVE_0_9 = 0.02
_MIN_VARIANTS_TO_TEST = 1000
_THINNING_THRESHOLDS = np.arange(0.3, 5.01, 0.05)  # -log10 p at which a file may have been thinned
_WINDOW_WIDTHS = (0.3, 0.6, 1.0)  # narrow windows detect a small step; wide ones suit a small study
_WINDOWS_BELOW, _WINDOWS_ABOVE = 3, 2
_MIN_STEP_Z = 3.5
# The maximum retained fraction that counts as a step, by -log10 p. In the tail, a few loci can cause a small step.
_MAX_RETAINED_FRACTION = ((2.5, 3.5), (0.8, 0.4))


def to_p(neg_log10_p: Floats) -> Floats:
    """Return p, which underflows to 0 below 1e-323."""
    return np.asarray(np.exp(-LN10 * neg_log10_p))


def to_z(neg_log10_p: Floats) -> Floats:
    """Return z = Φ⁻¹(1 − p), which is standard normal under the null; p = 1 gives −∞."""
    z: Floats = -special.ndtri_exp(-LN10 * neg_log10_p)
    return z


def interpolate_z(neg_log10_p: Floats) -> Floats:
    """Approximate `to_z` to within 1e-6 × (1 + |z|), several times faster. It tends to about −6.3 as p → 1."""
    intercepts, slopes = _build_z_table()
    cell = (np.asarray(neg_log10_p, dtype=np.float64).view(np.int64) >> _CELL_OFFSET_BITS) - _FIRST_CELL
    z: Floats = slopes.take(cell, mode="clip")
    z *= neg_log10_p
    z += intercepts.take(cell, mode="clip")
    return z


def from_two_sided_z(z: Floats) -> Floats:
    """Return the −log10 p of a two-sided test of `z`."""
    neg_log10_p: Floats = np.maximum(-(np.log(2) + special.log_ndtr(-np.abs(z))) / LN10, 0)
    return neg_log10_p


def to_two_sided_z(neg_log10_p: Floats) -> Floats:
    """Return the |z| whose two-sided test gives `neg_log10_p`."""
    z: Floats = -special.ndtri_exp(-LN10 * neg_log10_p - np.log(2))
    return z


def round_mantissa(probability: Floats) -> Floats:
    """Round `probability` to within 0.025%, beyond the precision of any fit, so that it compresses to a third.

    Values of 0.5 or more stay exact, because their last digits order the strongest variants.
    """
    bits = np.asarray(probability, dtype=np.float64).view(np.uint64)
    rounded = bits + (np.uint64(1) << (_DROPPED_BITS - np.uint64(1)))
    rounded &= ~np.uint64(0) << _DROPPED_BITS
    exact_indices = np.flatnonzero(probability >= _MIN_EXACT_PROBABILITY)
    rounded[exact_indices] = bits[exact_indices]
    return rounded.view(np.float64)


@dataclass(frozen=True)
class Distribution:
    """The summary of p-values that the QQ plot and `detect_p_value_filtering` need."""

    inflation: float
    share_above_0_9: float
    expected: list[float]
    observed: list[float]
    thinned_above: float | None = None
    """The p-value above which the density of variants drops abruptly, or None."""


class StoredDistribution(Protocol):
    @property
    def inflation(self) -> float: ...
    @property
    def share_above_0_9(self) -> float: ...
    @property
    def thinned_above(self) -> float | None: ...


def summarise_p_values(chromosomes: Iterable[Floats]) -> Distribution:
    """Summarise -log10 p in constant memory. Each of `chromosomes` holds its values in order of position."""
    levels, partition_counts = _count_by_partition(chromosomes)
    counts = partition_counts.sum(axis=0)
    cumulative_counts = np.cumsum(counts)
    total = cumulative_counts[-1]
    ranks = np.unique(np.geomspace(1, total, 300).round())
    median_p = max(10 ** -levels[np.searchsorted(cumulative_counts, total / 2)], 1e-300)
    return Distribution(
        inflation=(NormalDist().inv_cdf(median_p / 2) / NormalDist().inv_cdf(0.25)) ** 2,
        share_above_0_9=float(counts[levels < -np.log10(0.9)].sum() / total),
        expected=np.round(-np.log10((ranks - 0.5) / total), 4).tolist(),
        observed=np.round(levels[np.searchsorted(cumulative_counts, ranks)], 4).tolist(),
        thinned_above=_find_thinning_threshold(10**-levels, partition_counts),
    )


def detect_p_value_filtering(p_values: StoredDistribution, variant_count: int) -> str | None:
    """Return a message with the evidence that a study was filtered by p-value, or None if it appears complete."""
    share = p_values.share_above_0_9
    if share < _MIN_SHARE_ABOVE_0_9 and (variant_count >= _MIN_VARIANTS_TO_TEST or p_values.inflation > 5):
        return f"it looks filtered by p-value: {share:.1%} of its p-values exceed 0.9, against 10% in a whole study"
    if threshold := p_values.thinned_above:
        return f"it looks filtered by p-value: above about {threshold:.1g}, only a part of its variants is listed"
    return None


@cache
def _build_z_table() -> tuple[Floats, Floats]:
    """Return the intercept and the slope of z in each cell of the lookup table."""
    edges = (np.arange(_FIRST_CELL, _LAST_CELL + 1) << _CELL_OFFSET_BITS).view(np.float64)
    z = to_z(edges)
    slopes = np.diff(z) / np.diff(edges)
    return z[:-1] - slopes * edges[:-1], slopes


def _count_by_partition(chromosomes: Iterable[Floats]) -> tuple[Floats, NDArray[np.int64]]:
    """Return the distinct -log10 p in decreasing order, and their counts in each of 3 partitions of the genome.

    Partitions consist of complete chromosomes if there are at least 12, and otherwise of a third of each.
    """
    by_chromosome, by_third = np.zeros((2, _PARTITION_COUNT, _BIN_COUNT), dtype=np.int64)
    chromosome_count = 0
    for neg_log10_p in chromosomes:
        bins = np.minimum(np.sqrt(neg_log10_p) * _BINS_PER_UNIT + 0.5, _BIN_COUNT - 1).astype(np.intp)
        for third, third_bins in enumerate(np.array_split(bins, _PARTITION_COUNT)):
            bin_counts = np.bincount(third_bins)
            by_third[third, : len(bin_counts)] += bin_counts
            by_chromosome[chromosome_count % _PARTITION_COUNT, : len(bin_counts)] += bin_counts
        chromosome_count += 1
    counts = by_chromosome if chromosome_count >= 4 * _PARTITION_COUNT else by_third
    occupied = np.flatnonzero(counts.any(axis=0))[::-1]
    return (occupied / _BINS_PER_UNIT) ** 2, counts[:, occupied]


def _find_thinning_threshold(p: Floats, partition_counts: NDArray[np.int64]) -> float | None:
    """Return the p-value at which the density steps down, given the counts at each distinct `p` in increasing order.

    Signal, even on a targeted array, changes the density smoothly: between consecutive windows of log p, counts grow by
    a factor that increases towards the null's. The windows below a threshold therefore give a lower bound for those
    above it. An LD block also causes a step, but only locally, so every partition of the genome must show the step.
    """
    # A rounded p represents the interval between the midpoints to its neighbours.
    bounds = np.concatenate([p[:1], (p[:-1] + p[1:]) / 2, [1.0]])
    cumulative = np.pad(partition_counts.cumsum(axis=1), ((0, 0), (1, 0)))
    steps: list[tuple[float, float]] = []
    for width in _WINDOW_WIDTHS:
        thresholds = _THINNING_THRESHOLDS[width - 1e-9 < _THINNING_THRESHOLDS]
        edges = 10 ** (width * np.arange(-_WINDOWS_BELOW, _WINDOWS_ABOVE + 1)[:, None] - thresholds)
        windows = np.diff([np.interp(edges, bounds, counts) for counts in cumulative], axis=1)
        # Under the null, counts grow by 10**width.
        growth = _compute_min_growth(windows.sum(axis=0), edges).clip(max=10**width)
        retained = _compute_retained_fraction(windows, growth, np.interp(thresholds, *_MAX_RETAINED_FRACTION))
        # The smallest p may be a floor to which all smaller values were clipped.
        is_step = np.isfinite(retained) & (edges[0] > bounds[1])
        steps += zip(retained[is_step], thresholds[is_step], strict=True)
    if not steps:
        return None
    _, threshold = min(steps)
    return float(10**-threshold)


def _compute_min_growth(counts: Floats, edges: Floats) -> Floats:
    """Return, for each threshold, the minimum ratio of consecutive window counts, except that across the threshold."""
    growths = counts[1:] / (counts[:-1] + 1)
    growths[-1, edges[-1] > 1.01] = np.inf  # the last window extends beyond p = 1
    return np.asarray(np.delete(growths, _WINDOWS_BELOW - 1, axis=0).min(axis=0))


def _compute_retained_fraction(windows: Floats, growth: Floats, max_retained: Floats) -> Floats:
    """Return, for each threshold, the count just above it over its lower bound; NaN unless that is a step.

    `windows` holds counts by partition of the genome, window and threshold.
    """
    third_below, second_below, below, above, _ = windows.transpose(1, 0, 2)
    # A spike of tied p-values can inflate two windows, but not three.
    lower_bound = np.min([below * growth, second_below * growth**2, third_below * growth**3], axis=0)
    observed, expected = above.sum(axis=0), lower_bound.sum(axis=0)
    in_every_partition = (above < max_retained * lower_bound).all(axis=0)
    is_significant = observed + _MIN_STEP_Z * np.sqrt(expected * growth.clip(1)) < max_retained * expected
    return np.asarray(observed / np.where(in_every_partition & is_significant, expected, np.nan))
