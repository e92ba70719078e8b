"""Locus calling in two steps: candidates per chromosome, then genome-wide filtering.

Candidates come from a shortlist: the few variants that can affect a locus or a plot, with their results, their
`STUDY_COLUMNS` and their `row` in the study. The shortlists of a chromosome's row groups can be concatenated.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from gwasprio_dask.features.annotations import PreparedAnnotation
from gwasprio_dask.features.source import Reason
from gwasprio_dask.features.variants import Variants
from gwasprio_dask.lake.schemas import ALLELE_COLUMNS
from gwasprio_dask.loci import fdr, ranking
from gwasprio_dask.loci.cautions import NOT_IN_PANEL, LeadChecker, add_span_cautions, describe_neighbour, find_neighbour
from gwasprio_dask.loci.clumping import (
    ChromosomeScan,
    ClumpingParameters,
    LdSource,
    Locus,
    MapLdSource,
    PanelLdSource,
    find_region_indices,
    find_significant_loci,
)
from gwasprio_dask.loci.ld_panel import PanelChromosome
from gwasprio_dask.loci.rows import (
    build_loci_table,
    get_scored_positions,
    join_phrases,
    select_plot_rows,
    select_top_reasons,
    set_locus_column,
)
from gwasprio_dask.stats.arrays import Floats, Ints, Mask

# The columns of the summary statistics that locus calling reads in addition to the results.
STUDY_COLUMNS = ("beta", "standard_error", "z", "effect_allele_frequency", "minor_allele_frequency", "n", "info")

ExplainFunction = Callable[[Variants], list[list[Reason]]]


@dataclass(frozen=True)
class LocusCaller:
    """Settings of locus calling. `variant_count` is that of the study; `fdr` is the requested rate, if any."""

    rules: ClumpingParameters
    variant_count: int
    fdr: float | None = None
    panel: PreparedAnnotation | None = None

    @property
    def min_fdr_cutoff(self) -> float:
        """The weighted −log10 p below which the FDR procedure cannot call a variant."""
        return fdr.compute_min_cutoff(self.rules, self.fdr, self.variant_count) if self.fdr else np.inf

    def is_candidate(self, raw: Floats, weighted: Floats) -> Mask:
        return (raw > self.rules.cutoff) | (weighted > min(self.rules.cutoff, self.min_fdr_cutoff))


@dataclass(frozen=True)
class CandidateLoci:
    """The loci of one chromosome, including those that the genome-wide step may reject."""

    loci: pa.Table
    members: list[tuple[Ints, Floats]] = field(default_factory=list)
    """The positions and weighted −log10 p of each locus's variants."""


def select_weighted_shortlist(results: pa.Table, caller: LocusCaller) -> pa.Table:
    """Return the rows of `results` that may be significant, with or without weights, or that are plotted."""
    pos, raw, weighted = get_scored_positions(results, "weighted_neg_log10_p")
    candidate_rows = np.flatnonzero(caller.is_candidate(raw, weighted))
    return results.take(np.union1d(candidate_rows, select_plot_rows(pos, raw, weighted)))


def find_weighted_candidates(
    variants: Variants, shortlist: pa.Table, caller: LocusCaller, explain: ExplainFunction
) -> CandidateLoci:
    """Return the significant loci of one chromosome and its FDR candidates, with reasons and cautions."""
    scan = ChromosomeScan(variants.chrom, *get_scored_positions(shortlist, "weighted_neg_log10_p"))
    ld_source = _create_ld_source(scan, shortlist, caller)
    loci = find_significant_loci(scan, caller.rules, ld_source)
    if caller.fdr:
        loci += fdr.find_fdr_candidates(scan, loci, caller.rules, ld_source, caller.min_fdr_cutoff)
        loci.sort(key=lambda locus: locus.lead)

    leads = shortlist.take(pa.array([locus.lead for locus in loci], pa.int64()))
    raw_leads = shortlist.take(pa.array([locus.raw_lead for locus in loci], pa.int64()))
    all_reasons = explain(variants[leads["row"].to_numpy()]) if loci else []
    reasons = list(map(select_top_reasons, all_reasons, leads["weight"].to_pylist(), strict=True))
    lead_cautions = LeadChecker(variants, caller.rules).find_cautions(leads)
    is_missing = [locus.raw_lead is None and ld_source.is_missing(locus.lead) for locus in loci]
    cautions, neighbour_rows = _add_ld_cautions(loci, scan, ld_source, lead_cautions, is_missing)
    table = build_loci_table(
        variants.chrom,
        caller.rules.build,
        leads,
        status=[locus.status for locus in loci],
        first_pos=[scan.pos[locus.members[0]] for locus in loci],
        last_pos=[scan.pos[locus.members[-1]] for locus in loci],
        raw_lead_pos=raw_leads["pos"],
        raw_lead_neg_log10_p=raw_leads["neg_log10_p"],
        annotations=[join_phrases([reason.annotation for reason in top]) for top in reasons],
        reasons=[join_phrases([reason.wording or reason.annotation for reason in top]) for top in reasons],
        cautions=cautions,
        missing_from_panel=is_missing,
        neighbour_pos=shortlist["pos"].take(pa.array(neighbour_rows, pa.int64())),
    )
    return CandidateLoci(table, [(scan.pos[locus.members], scan.weighted[locus.members]) for locus in loci])


def call_weighted_loci(parts: Sequence[CandidateLoci], caller: LocusCaller) -> pa.Table:
    """Return the loci of the genome, with the q-values of those that pass the false discovery rate."""
    loci = pa.concat_tables(part.loci for part in parts)
    if caller.fdr and len(loci):
        members = [locus_members for part in parts for locus_members in part.members]
        loci = _apply_fdr(loci, members, caller.fdr, caller.variant_count)
    return add_span_cautions(loci)


def _apply_fdr(loci: pa.Table, members: list[tuple[Ints, Floats]], level: float, variant_count: int) -> pa.Table:
    """Drop the FDR candidates that fail at `level`, and trim the others to their passing variants."""
    scores = loci["weighted_neg_log10_p"].to_numpy()
    q = fdr.compute_q_values(scores, variant_count)
    passes_fdr, is_fdr_only = q <= level, loci["status"].to_numpy() == fdr.FDR_ONLY
    first, last = (loci[name].to_numpy().copy() for name in ("first_pos", "last_pos"))
    min_passing_score = scores[passes_fdr].min(initial=np.inf)
    for row in np.flatnonzero(passes_fdr & is_fdr_only):
        pos, score = members[row]
        first[row], last[row] = pos[score >= min_passing_score][[0, -1]]
    for name, values in {"first_pos": first, "last_pos": last, "q_value": np.ma.masked_array(q, ~passes_fdr)}.items():
        loci = set_locus_column(loci, name, values)
    return loci.filter(passes_fdr | ~is_fdr_only)


def select_ranked_shortlist(results: pa.Table, caller: LocusCaller) -> pa.Table:
    """Return the rows of `results` that may be the maximum of a peak, or that are plotted."""
    pos, raw, posterior = get_scored_positions(results, "posterior")
    peak_rows = ranking.find_peak_candidates(pos, raw, posterior, caller.rules.distance)
    return results.take(np.union1d(peak_rows, select_plot_rows(pos, raw, posterior)))


def find_ranked_candidates(variants: Variants, shortlist: pa.Table, caller: LocusCaller) -> CandidateLoci:
    """Return every p-value peak, led by its highest posterior. `ranking.select_top_loci` ranks them."""
    pos, raw, posterior = get_scored_positions(shortlist, "posterior")
    regions = find_region_indices(caller.rules.build, variants.chrom, pos)
    peaks = ranking.find_peaks(pos, raw, posterior, regions, caller.rules.distance)
    leads = shortlist.take(peaks.leads)
    table = build_loci_table(
        variants.chrom,
        caller.rules.build,
        leads,
        first_pos=np.minimum(pos[peaks.raw_leads], pos[peaks.leads]),
        last_pos=np.maximum(pos[peaks.raw_leads], pos[peaks.leads]),
        raw_lead_pos=pos[peaks.raw_leads],
        raw_lead_neg_log10_p=raw[peaks.raw_leads],
        cautions=[join_phrases(cautions) for cautions in LeadChecker(variants, caller.rules).find_cautions(leads)],
    )
    return CandidateLoci(table)


def _create_ld_source(scan: ChromosomeScan, shortlist: pa.Table, caller: LocusCaller) -> LdSource:
    map_source = MapLdSource(caller.rules.build, scan)
    if caller.panel is None:
        return map_source
    alleles, is_candidate = shortlist.select(ALLELE_COLUMNS), caller.is_candidate(scan.raw, scan.weighted)
    return PanelLdSource(PanelChromosome(caller.panel, scan.chrom), map_source, alleles, is_candidate)


def _add_ld_cautions(
    loci: list[Locus], scan: ChromosomeScan, ld_source: LdSource, cautions: list[list[str]], is_missing: list[bool]
) -> tuple[list[str | None], list[int | None]]:
    """Append the LD cautions to each lead's; return them joined, and the row of each neighbouring locus."""
    raw_loci = [locus for locus in loci if locus.raw_lead is not None]
    neighbour_rows = []
    for locus, locus_cautions, is_lead_missing in zip(loci, cautions, is_missing, strict=True):
        link = find_neighbour(locus, raw_loci, scan, ld_source)
        neighbour_rows.append(link.row if link else None)
        if link:
            locus_cautions.append(describe_neighbour(locus, link, scan))
        if is_lead_missing:
            locus_cautions.append(NOT_IN_PANEL)
    return [join_phrases(locus_cautions) for locus_cautions in cautions], neighbour_rows
