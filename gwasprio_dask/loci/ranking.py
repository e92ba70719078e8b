"""Loci of a method that ranks variants without testing them: the top peaks by posterior and by p-value."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gwasprio_dask.loci.cautions import add_span_cautions
from gwasprio_dask.loci.clumping import NO_REGION, ClumpingParameters
from gwasprio_dask.loci.rows import set_locus_column
from gwasprio_dask.stats.arrays import Floats, Ints, find_bin_maxima, find_peak_indices, get_peak_bin_width

MIN_TOP_LOCI = 20


@dataclass(frozen=True)
class Peaks:
    """The rows of the smallest p-value (`raw_leads`) and of the highest posterior (`leads`) of each peak."""

    raw_leads: Ints
    leads: Ints


def compute_ranking_score(posterior: Floats, neg_log10_p: Floats) -> Floats:
    """Return a score that orders by posterior, and by p among variants whose posterior has rounded to 1."""
    return np.where(posterior == 1, 1 + neg_log10_p, posterior)


def find_peak_candidates(pos: Ints, raw: Floats, posterior: Floats, distance: int) -> Ints:
    """Return the rows that may lead a peak: the maximum by either ranking in each bin of `distance` / 10."""
    scores = (raw, compute_ranking_score(posterior, raw))
    return np.union1d(*(find_bin_maxima(pos, score, get_peak_bin_width(distance)) for score in scores))


def find_peaks(pos: Ints, raw: Floats, posterior: Floats, regions: Ints, distance: int) -> Peaks:
    """`regions` has each variant's region of long-range LD. The peaks of one region are merged into its strongest."""
    rows = find_peak_candidates(pos, raw, posterior, distance)
    pos, raw, posterior, regions = pos[rows], raw[rows], posterior[rows], regions[rows]
    raw_leads = find_peak_indices(pos, raw, distance)
    starts_locus = (regions[raw_leads] == NO_REGION) | (np.diff(regions[raw_leads], prepend=NO_REGION) != 0)
    raw_leads = raw_leads[find_bin_maxima(np.cumsum(starts_locus), raw[raw_leads], 1)]
    # Each variant is assigned to its nearest peak, so both rankings have the same loci.
    midpoints = pos[raw_leads][:-1] + np.diff(pos[raw_leads]) // 2
    starts = np.concatenate([[0], np.searchsorted(pos, midpoints, side="right")])
    locus_indices = np.repeat(np.arange(len(raw_leads)), np.diff(starts, append=len(pos)))
    is_near_peak = np.abs(pos - pos[raw_leads][locus_indices]) <= distance
    for locus_index in np.flatnonzero(regions[raw_leads] != NO_REGION):
        in_region = regions == regions[raw_leads[locus_index]]
        locus_indices[in_region], is_near_peak[in_region] = locus_index, True
    leads = find_bin_maxima(locus_indices, np.where(is_near_peak, compute_ranking_score(posterior, raw), -1), 1)
    return Peaks(rows[raw_leads], rows[leads])


def select_top_loci(parts: Sequence[pa.Table], rules: ClumpingParameters) -> pa.Table:
    """Return the peaks in the top N by posterior or by p. N is the significant count, at least `MIN_TOP_LOCI`."""
    loci = pa.concat_tables(parts)
    lead_neg_log10_p = loci["raw_lead_neg_log10_p"].to_numpy()
    p_ranks = _compute_ranks(lead_neg_log10_p)
    posterior_ranks = _compute_ranks(
        compute_ranking_score(loci["posterior"].to_numpy(), loci["neg_log10_p"].to_numpy())
    )
    top_count = max(int((lead_neg_log10_p > rules.cutoff).sum()), MIN_TOP_LOCI)
    status = np.select([p_ranks > top_count, posterior_ranks > top_count], ["promoted", "demoted"], "unmoved")
    for name, values in {"status": status, "rank_by_p": p_ranks, "rank_by_posterior": posterior_ranks}.items():
        loci = set_locus_column(loci, name, values)
    return add_span_cautions(loci.filter((p_ranks <= top_count) | (posterior_ranks <= top_count)))


def _compute_ranks(score: Floats) -> Ints:
    return np.argsort(np.argsort(-score, kind="stable")) + 1
