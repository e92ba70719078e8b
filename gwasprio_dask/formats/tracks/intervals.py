"""Values along one chromosome, as disjoint intervals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from gwasprio_dask.genome import CHROMOSOMES


@dataclass(frozen=True)
class Intervals:
    """Sorted, disjoint intervals with finite values. Coordinates are 1-based and inclusive."""

    first_base: NDArray[np.int64]
    last_base: NDArray[np.int64]
    value: NDArray[np.float64]


Layer = Callable[[str], Intervals]
"""One signal along the genome: a function from a chromosome name to its intervals."""


NO_INTERVALS = Intervals(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float64))


def make_layer(rows: pa.Table) -> Layer:
    """Return a layer from `rows` of chrom (an index), first_base, last_base and, unless all are 1, value."""
    columns = {name: rows[name].to_numpy() for name in rows.column_names if name != "label"}
    return partial(_select_chromosome, columns)


def split_intervals(intervals: Intervals, breakpoints: NDArray[np.int64]) -> Intervals:
    """Split `intervals` so that each of the sorted `breakpoints` occurs only as a first base."""
    first, last = (breakpoints.searchsorted(base, "right") for base in (intervals.first_base, intervals.last_base))
    interval_index, segment_index = _expand_ranges(first, last)
    bounds = np.r_[0, breakpoints, np.iinfo(np.int64).max]
    first_base = np.maximum(intervals.first_base[interval_index], bounds[segment_index])
    last_base = np.minimum(intervals.last_base[interval_index], bounds[segment_index + 1] - 1)
    return Intervals(first_base, last_base, intervals.value[interval_index])


def sum_by_tile(intervals: Intervals, tile_bases: int, tile_count: int) -> NDArray[np.float32]:
    """Return the sum of the per-base values in each of `tile_count` tiles. Base b is in tile b

    `tile_bases`.
    """
    interval_index, tile = _expand_ranges(
        intervals.first_base // tile_bases, np.minimum(intervals.last_base // tile_bases, tile_count)
    )
    first_base = np.maximum(intervals.first_base[interval_index], tile * tile_bases)
    stop = np.minimum(intervals.last_base[interval_index] + 1, (tile + 1) * tile_bases)
    sums = np.bincount(tile, intervals.value[interval_index] * (stop - first_base), minlength=tile_count)
    return sums[:tile_count].astype(np.float32)


def merge_intervals(first_base: ArrayLike, last_base: ArrayLike, value: ArrayLike) -> Intervals:
    """Sort intervals and make them disjoint. Where several overlap, the maximum value applies."""
    order = np.argsort(first_base, kind="stable")
    first = np.asarray(first_base, np.int64)[order]
    last = np.asarray(last_base, np.int64)[order]
    values = np.asarray(value, np.float64)[order]
    if np.all(first[1:] > last[:-1]):
        return Intervals(first, last, values)
    if values.min() == values.max():  # peaks with one value need only a union
        max_end = np.maximum.accumulate(last)
        group_starts = np.flatnonzero(np.r_[True, first[1:] > max_end[:-1] + 1])
        return Intervals(first[group_starts], max_end[np.r_[group_starts[1:] - 1, -1]], values[group_starts])

    edges, edge_index = np.unique(np.stack([first, last + 1]), return_inverse=True)
    max_values = _compute_range_maxima(edge_index[0], edge_index[1], values, len(edges))
    changes = np.flatnonzero(np.r_[True, max_values[1:] != max_values[:-1]])
    edges, max_values = edges[changes], max_values[changes[:-1]]
    is_covered = np.isfinite(max_values)
    return Intervals(edges[:-1][is_covered], edges[1:][is_covered] - 1, max_values[is_covered])


def _select_chromosome(columns: dict[str, NDArray[np.number]], chrom: str) -> Intervals:
    rows = np.flatnonzero(columns["chrom"] == CHROMOSOMES.index(chrom))
    values = columns["value"][rows] if "value" in columns else np.ones(len(rows))
    return merge_intervals(columns["first_base"][rows], columns["last_base"][rows], values)


def _expand_ranges(first: NDArray[np.int64], last: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Enumerate the inclusive ranges [first, last]. Return each element's range index, and the elements."""
    counts = np.maximum(last - first + 1, 0)
    range_index = np.repeat(np.arange(len(counts)), counts)
    return range_index, np.arange(len(range_index)) + (last + 1 - counts.cumsum())[range_index]


def _compute_range_maxima(
    start: NDArray[np.intp], stop: NDArray[np.intp], values: NDArray[np.float64], cell_count: int
) -> NDArray[np.float64]:
    """Return, for each cell, the maximum of `values` over the ranges [start, stop) that contain it, or −∞.

    This is a sparse table in reverse: each range is the union of two blocks of 2^level cells, and each block propagates
    its value to its halves. It takes O(n log n) time however deeply the ranges nest.
    """
    levels = np.log2(stop - start).astype(int)
    maxima = np.full(cell_count, -np.inf)
    for level in range(levels.max(), -1, -1):
        width = 1 << level
        maxima[width:] = np.maximum(maxima[width:], maxima[:-width])
        at_level = levels == level
        np.maximum.at(maxima, start[at_level], values[at_level])
        np.maximum.at(maxima, stop[at_level] - width, values[at_level])
    return maxima
