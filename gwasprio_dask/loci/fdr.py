"""Control of the false discovery rate over loci.

After Brzyski et al. (Genetics 2017): a locus is tested by its lead variant, and the k-th best must pass k·level/M,
where M counts every variant tested. At most M·t null variants are expected below a weighted p of t, and so at most as
many false loci, which is a fraction `level` of the k.
"""

import math

import numpy as np

from gwasprio_dask.genome import CHROMOSOMES, get_chromosome_length
from gwasprio_dask.loci.clumping import ChromosomeScan, ClumpingParameters, LdSource, Locus
from gwasprio_dask.stats.arrays import Floats, compute_window_maxima

FDR_ONLY = "fdr_only"
MIN_Q_VALUE = 1e-300  # a smaller q-value is raised to this upper bound, so that none underflows to 0


def compute_min_cutoff(rules: ClumpingParameters, level: float, variant_count: int) -> float:
    """Return the −log10 p that a lead needs at the maximum possible locus count. No weaker variant can be called."""
    max_locus_count = sum(get_chromosome_length(chrom, rules.build) // rules.distance + 1 for chrom in CHROMOSOMES)
    return -math.log10(level * min(max_locus_count / variant_count, 1))


def find_fdr_candidates(
    scan: ChromosomeScan, significant_loci: list[Locus], rules: ClumpingParameters, ld_source: LdSource, cutoff: float
) -> list[Locus]:
    """Return the peaks above `cutoff` that are independent of `significant_loci` and of every stronger variant.

    A peak does not depend on weaker variants, so the loci at any stricter cutoff are the strongest of these.
    """
    score = scan.weighted.copy()
    for locus in significant_loci:
        score[locus.members] = np.inf
    rows = np.flatnonzero(score > cutoff)
    if not len(rows):
        return []
    ascending_order = np.argsort(score[rows], kind="stable")
    rank, pos = np.argsort(ascending_order), scan.pos[rows].astype(np.int64)

    # The parent of a variant is the strongest within the locus distance or, for a peak, a stronger one in LD.
    max_window_rank, _ = compute_window_maxima(pos, rank.astype(float), pos - rules.distance, pos + rules.distance)
    parent = ascending_order[max_window_rank.astype(np.intp)]
    leads = []
    for peak in np.flatnonzero((max_window_rank == rank) & np.isfinite(score[rows])):
        link = ld_source.find_link(int(rows[peak]), rows[rank > rank[peak]])
        if link:
            parent[peak] = np.searchsorted(rows, link.row)
        else:
            leads.append(peak)
    while (parent != parent[parent]).any():
        parent = parent[parent]
    return [Locus(FDR_ONLY, int(rows[lead]), rows[parent == lead]) for lead in leads]


def compute_q_values(lead_neg_log10_p: Floats, variant_count: int) -> Floats:
    """Return the minimum level at which each locus is called, given all leads and the number of variants tested."""
    order = np.argsort(-lead_neg_log10_p, kind="stable")
    estimated_fdr = variant_count * 10.0 ** -lead_neg_log10_p[order] / np.arange(1, len(order) + 1)
    q = np.empty(len(order))
    q[order] = np.minimum.accumulate(estimated_fdr[::-1])[::-1]
    return np.maximum(q, MIN_Q_VALUE)
