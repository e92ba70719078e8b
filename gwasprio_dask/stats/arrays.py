"""Array type aliases, and kernels for sorting, binning, windows and LD. Every `pos` argument is sorted."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

_BINS_PER_DISTANCE = 10
_MIN_VARIANTS_PER_BIN_TO_SEARCH = 100  # above this, a binary search for bin edges is faster than division

_SCANNED_ELEMENTS_PER_SEARCH = 100  # a linear scan of this many elements costs one binary search

_MAX_EM_ITERATIONS, _EM_TOLERANCE = 500, 1e-7


def argsort_stable(keys: Ints) -> Ints:
    """Return a stable argsort of 32-bit `keys`. Sorting (key, index) pairs as int64 is several times faster."""
    return np.sort(keys.astype(np.int64) << 32 | np.arange(len(keys))) & 0xFFFFFFFF


def group_by_distance(pos: Ints, is_selected: Mask, distance: int) -> list[Ints]:
    """Return the indices of the selected variants, split wherever a gap in `pos` exceeds `distance`."""
    index = np.flatnonzero(is_selected)
    return list(np.split(index, np.flatnonzero(np.diff(pos[index]) > distance) + 1)) if len(index) else []


def find_occupied_bins(pos: Ints, width: int) -> tuple[Ints, Ints]:
    """Return the index of the first variant, and the variant count, of each non-empty bin of `width` bases."""
    if len(pos) and (pos[-1] - pos[0]) // width < len(pos) // _MIN_VARIANTS_PER_BIN_TO_SEARCH:
        edges = np.arange(pos[0] // width, pos[-1] // width + 1, dtype=pos.dtype) * width
        first = np.unique(pos.searchsorted(edges))
    else:
        bins, starts_bin = pos // width, np.ones(len(pos), dtype=bool)
        np.not_equal(bins[1:], bins[:-1], out=starts_bin[1:])
        first = np.flatnonzero(starts_bin)
    return first, np.diff(first, append=len(pos))


def find_bin_maxima(pos: Ints, score: Floats, width: int) -> Ints:
    """Return the index of the first maximum of `score` in each non-empty bin of `width` bases."""
    first, sizes = find_occupied_bins(pos, width)
    maxima = np.flatnonzero(score == np.repeat(np.maximum.reduceat(score, first), sizes))
    return maxima[np.searchsorted(maxima, first)]


def get_peak_bin_width(distance: int) -> int:
    """Return a bin width such that only the maximum of a bin can be a peak at `distance`."""
    return max(distance // _BINS_PER_DISTANCE, 1)


def find_peak_indices(pos: Ints, score: Floats, distance: int) -> Ints:
    """Return the index of each variant with no higher `score` within `distance`, to a resolution of `distance` / 10."""
    width = get_peak_bin_width(distance)
    bin_maxima = find_bin_maxima(pos, score, width)
    # Truncating long gaps bounds the array length for any `distance`.
    bin_index = np.cumsum(np.minimum(np.diff(pos[bin_maxima] // width, prepend=0), _BINS_PER_DISTANCE + 1))
    rank = np.full(bin_index[-1] + 2 * _BINS_PER_DISTANCE + 1, len(bin_maxima))
    maximum_ranks = np.argsort(np.argsort(-score[bin_maxima], kind="stable"))
    rank[bin_index + _BINS_PER_DISTANCE] = maximum_ranks
    min_window_rank = sliding_window_view(rank, 2 * _BINS_PER_DISTANCE + 1)[bin_index].min(axis=1)
    return np.asarray(bin_maxima[maximum_ranks == min_window_rank])


def compute_window_maxima(pos: Ints, score: Floats, first: Ints, last: Ints) -> tuple[Floats, Ints]:
    """Return the maximum `score` (0 if empty) and the variant count of each closed window [`first`, `last`]."""
    start, stop = np.searchsorted(pos, first), np.searchsorted(pos, last, side="right")
    maxima = np.maximum.reduceat(np.append(score, 0), np.column_stack([start, stop]).ravel())[::2]
    return np.where(stop > start, maxima, 0), stop - start


def compute_window_sums(indices: Ints, values: Floats, centres: Ints, radii: Ints) -> Floats:
    """Return the sums of a sparse sequence within each radius (rows) of each centre (columns).

    Parameters
    ----------
    indices, values
        The sorted indices and the values of the non-zero elements.
    centres, radii
        Non-negative.
    """
    prefix_sums = np.zeros(len(values) + 1)
    np.cumsum(values, dtype=float, out=prefix_sums[1:])
    edges = centres + np.array([-radii, radii + 1], dtype=np.intp)[..., None]
    if len(centres) * _SCANNED_ELEMENTS_PER_SEARCH <= indices[-1]:
        start_sums, end_sums = prefix_sums.take(indices.searchsorted(edges.astype(indices.dtype)))
    else:
        # The prefix sum is constant between consecutive `indices`.
        dense_prefix_sums = np.repeat(prefix_sums, np.diff(indices, prepend=-1, append=indices[-1] + 1))
        start_sums, end_sums = dense_prefix_sums.take(edges, mode="clip")
    end_sums -= start_sums
    return np.asarray(end_sums, dtype=np.float32)


def compute_r_squared(lead: NDArray[np.uint8], others: NDArray[np.uint8]) -> Floats:
    """Return r² between one variant and several others, as `plink --clump` computes it.

    Haplotype frequencies are maximum-likelihood estimates. Only double heterozygotes have an unknown phase, which
    expectation-maximisation resolves (Hill, Heredity 1974).

    Parameters
    ----------
    lead
        The allele count of each sample: 0, 1 or 2. Any other value is a missing call.
    others
        The same, variants by samples. r² is NaN if either variant is monomorphic in the samples called for both.
    """
    lead_indicators = np.array([lead == count for count in range(3)], dtype=np.float32)
    # counts[i, j] is the number of samples with i copies at the lead and j at the other variant.
    columns = [lead_indicators @ (others == count).T.astype(np.float32) for count in range(3)]
    counts = np.stack(columns, axis=1).astype(float)
    haplotype_count = np.maximum(2 * counts.sum(axis=(0, 1)), 1)
    p = (counts[1].sum(axis=0) + 2 * counts[2].sum(axis=0)) / haplotype_count
    q = (counts[:, 1].sum(axis=0) + 2 * counts[:, 2].sum(axis=0)) / haplotype_count
    phased = (2 * counts[2, 2] + counts[2, 1] + counts[1, 2]) / haplotype_count
    unphased = counts[1, 1] / haplotype_count

    joint = phased + unphased / 2
    for _ in range(_MAX_EM_ITERATIONS):
        coupling, repulsion = joint * (1 - p - q + joint), (p - joint) * (q - joint)
        previous, joint = joint, phased + unphased * coupling / np.maximum(coupling + repulsion, 1e-300)
        if np.abs(joint - previous).max(initial=0) < _EM_TOLERANCE:
            break
    variance = p * (1 - p) * q * (1 - q)
    return np.asarray((joint - p * q) ** 2 / np.where(variance > 0, variance, np.nan))


def draw_systematic_sample(mass: Floats, draw_count: int) -> tuple[Ints, Floats]:
    """Return at most `draw_count` sorted indices, evenly spaced along the cumulative `mass`, and the mass of each.

    The returned masses sum to the total `mass`. A population of at most `draw_count` is returned whole.
    """
    if np.count_nonzero(mass) <= draw_count:
        indices = np.flatnonzero(mass)
        return indices, mass[indices]
    cumulative_mass = np.cumsum(mass, dtype=float)
    interval = cumulative_mass[-1] / draw_count
    draws = np.searchsorted(cumulative_mass, (np.arange(draw_count) + 0.5) * interval)
    indices, multiplicity = np.unique(draws, return_counts=True)
    return indices, multiplicity * interval
