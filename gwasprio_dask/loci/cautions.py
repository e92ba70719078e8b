"""Quality cautions about a locus. They are computed once and stored with it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gwasprio_dask.features.variants import RARE_FREQUENCY_THRESHOLD, Variants
from gwasprio_dask.formats.reference_data import interpolate_centimorgans
from gwasprio_dask.genome import get_long_range_ld_regions
from gwasprio_dask.lake.store import Json
from gwasprio_dask.loci.clumping import ChromosomeScan, ClumpingParameters, LdLink, LdSource, Locus
from gwasprio_dask.loci.rows import join_phrases, set_locus_column

MIN_INFO = 0.8
MIN_RELATIVE_N = 0.5
LARGE_WEIGHT = 10
MAX_NEIGHBOUR_DISTANCE = 1_000_000
MAX_LOCUS_LENGTH = 5_000_000
NOT_IN_PANEL = "not in the LD panel, so judged by the genetic map"

# A variant within these distances and this relative frequency difference is a likely proxy of the lead.
_PROXY_BASES, _PROXY_CENTIMORGANS, _PROXY_FREQUENCY_TOLERANCE = 100_000, 0.05, 0.15
# Support is expected of a lead with this many proxies or, if frequencies are unknown, this many close variants.
_MIN_PROXIES, _MIN_CLOSE_VARIANTS = 5, 100
_SUPPORT_BASES, _SUPPORT_NEG_LOG10_P = 250_000, 4.0


@dataclass(frozen=True)
class LeadChecker:
    variants: Variants
    """Every variant of one chromosome."""
    rules: ClumpingParameters

    def find_cautions(self, leads: pa.Table) -> list[list[str]]:
        """Return the cautions of each row of `leads`, which come from the chromosome's shortlist."""
        lead_columns = leads.select(["row", "flag", "info", "n", "weight", "mhc", "neg_log10_p"])
        return [list(self._iter_cautions(lead)) for lead in lead_columns.to_pylist()]

    def _iter_cautions(self, lead: Json) -> Iterator[str]:
        frequencies, usual_n = self.variants.minor_allele_frequency, self.variants.usual_n
        frequency = np.nan if frequencies is None else frequencies[int(lead["row"])]
        info, n, weight = lead["info"], lead["n"], lead["weight"]
        if lead["flag"]:
            yield f"flagged in the input: {lead['flag'].replace('_', ' ')}"
        if frequency < RARE_FREQUENCY_THRESHOLD:
            yield f"rare (minor allele frequency {100 * frequency:.2g}%)"
        if info is not None and info < MIN_INFO:
            yield f"low INFO ({info:.2f})"
        if n is not None and n < MIN_RELATIVE_N * usual_n:
            yield f"low N ({n:,.0f} against a usual {usual_n:,.0f})"
        # A rare variant often has no proxy, and already has a caution.
        if not frequency < RARE_FREQUENCY_THRESHOLD and self._is_unsupported(lead["row"], frequency):
            yield "lone variant: LD predicts support from its neighbours, and there is none"
        if lead["mhc"]:
            yield "in the MHC"
        if weight is not None and weight >= LARGE_WEIGHT and lead["neg_log10_p"] <= self.rules.cutoff:
            yield f"rests on a large weight ({weight:,.0f})"

    def _is_unsupported(self, row: int, frequency: float) -> bool:
        """Return whether the variant at `row` has likely proxies but no supporting association nearby."""
        pos, raw, frequencies = self.variants.pos, self.variants.neg_log10_p, self.variants.minor_allele_frequency
        start, stop = pos.searchsorted(pos[row] + np.array([-_SUPPORT_BASES, _SUPPORT_BASES + 1], dtype=pos.dtype))
        at_other_position = pos[start:stop] != pos[row]
        if (at_other_position & (raw[start:stop] >= min(raw[row] / 2, _SUPPORT_NEG_LOG10_P))).any():
            return False
        nearby_rows = start + np.flatnonzero(at_other_position & (np.abs(pos[start:stop] - pos[row]) <= _PROXY_BASES))
        genetic_pos = interpolate_centimorgans(self.rules.build, self.variants.chrom, pos[np.append(nearby_rows, row)])
        close_rows = nearby_rows[np.abs(genetic_pos[:-1] - genetic_pos[-1]) <= _PROXY_CENTIMORGANS]
        if frequencies is None or np.isnan(frequency):
            return len(close_rows) >= _MIN_CLOSE_VARIANTS
        has_similar_frequency = np.abs(frequencies[close_rows] / frequency - 1) < _PROXY_FREQUENCY_TOLERANCE
        return int(has_similar_frequency.sum()) >= _MIN_PROXIES


def find_neighbour(locus: Locus, raw_loci: Sequence[Locus], scan: ChromosomeScan, ld_source: LdSource) -> LdLink | None:
    """Return a link to the lead of the unweighted locus whose signal `locus` may share, or None."""
    leads = np.array([other.raw_lead for other in raw_loci], dtype=np.intp)
    if locus.raw_lead is not None:
        return ld_source.find_link(locus.raw_lead, leads[scan.raw[leads] > scan.raw[locus.raw_lead]])
    first, last = (scan.pos[[other.members[end] for other in raw_loci]] for end in (0, -1))
    gaps = np.maximum(np.maximum(first - scan.pos[locus.lead], scan.pos[locus.lead] - last), 0)
    if not (gaps <= MAX_NEIGHBOUR_DISTANCE).any():
        return None
    # The caution shows the neighbour's lead, so its distance is to that lead and not to the nearest member.
    row = int(leads[gaps.argmin()])
    return LdLink(row, f"{abs(scan.pos[row] - scan.pos[locus.lead]) / 1000:,.0f} kb")


def describe_neighbour(locus: Locus, link: LdLink, scan: ChromosomeScan) -> str:
    lead_label = f"{scan.chrom}:{scan.pos[link.row]}"
    if locus.raw_lead is None:
        return f"{link.evidence} from the significant locus at {lead_label}"
    return f"may share the signal of the stronger locus at {lead_label} ({link.evidence})"


def add_span_cautions(loci: pa.Table) -> pa.Table:
    """Append the cautions that depend on a locus's final `first_pos` and `last_pos`."""
    rows = loci.select(["build", "chrom", "first_pos", "last_pos", "cautions"]).to_pylist()
    cautions = [join_phrases([*filter(None, [row["cautions"]]), *_iter_span_cautions(row)]) for row in rows]
    return set_locus_column(loci, "cautions", cautions)


def _iter_span_cautions(locus: Json) -> Iterator[str]:
    chrom, first, last = locus["chrom"], locus["first_pos"], locus["last_pos"]
    for start, end in get_long_range_ld_regions(chrom, locus["build"]):
        if first <= end and last >= start:
            yield f"in a region of long-range LD (chr{chrom}:{start / 1e6:g}–{end / 1e6:g} Mb)"
    if last - first > MAX_LOCUS_LENGTH:
        yield f"spans {(last - first) / 1e6:.1f} Mb, so it may chain several signals"
