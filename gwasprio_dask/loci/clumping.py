"""Clumping of one chromosome's significant variants into loci.

Raw loci are defined by the unweighted p-values alone. Each is kept or lost, so before + gained − lost = after. Beyond
the locus distance, a genetic map or r² in an LD panel decides whether two variants share a signal. Two variants in one
region of long-range LD always do.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import numpy as np
import pyarrow as pa

from gwasprio_dask.formats.reference_data import interpolate_centimorgans
from gwasprio_dask.genome import Build, get_long_range_ld_regions
from gwasprio_dask.loci.ld_panel import ABSENT_INDEX, PanelChromosome
from gwasprio_dask.settings import Settings
from gwasprio_dask.stats.arrays import Floats, Ints, Mask, compute_r_squared, group_by_distance

NO_REGION = -1


def find_region_indices(build: Build, chrom: str, pos: Ints) -> Ints:
    """Return the index, among the regions of `chrom`, of the one that contains each of `pos`, or `NO_REGION`."""
    edge_counts = _get_edges(build, chrom).searchsorted(pos, side="right")
    return np.where(edge_counts % 2 == 1, edge_counts // 2, NO_REGION)


@cache
def _get_edges(build: Build, chrom: str) -> Ints:
    """Return the start and the exclusive end of each region, in one sorted array."""
    return np.array([(first, last + 1) for first, last in get_long_range_ld_regions(chrom, build)], np.int64).ravel()


LINKED_CENTIMORGANS = 0.5  # five in six European pairs that are 0.5 to 3 Mb apart with r² > 0.1 lie closer than this
LINKED_R_SQUARED = 0.1
MAX_PANEL_DISTANCE = 10_000_000  # at larger distances, r² in a small panel is sampling noise

_VARIANTS_PER_BATCH = 2000

_NO_LOCUS = -1


@dataclass(frozen=True)
class ChromosomeScan:
    """One chromosome's variants, sorted by position, with −log10 p before and after weighting."""

    chrom: str
    pos: Ints
    raw: Floats
    weighted: Floats


@dataclass(frozen=True)
class ClumpingParameters:
    build: Build
    threshold: float = Settings.threshold
    """A variant with a smaller p is significant."""
    distance: int = Settings.locus_distance
    """Significant variants at most this many bases apart share a locus."""

    @property
    def cutoff(self) -> float:
        """The threshold as −log10 p."""
        return -math.log10(self.threshold)


@dataclass(frozen=True)
class LdLink:
    """The row of a linked variant, and a description of the evidence such as "r² = 0.25"."""

    row: int
    evidence: str


class LdSource(Protocol):
    """Decides whether variants are in LD. Rows index one chromosome's `ChromosomeScan`."""

    def compute_spacing(self, first: Ints, second: Ints) -> Floats:
        """Return the distance of each pair, from positions alone, scaled so that a value below 1 means linked."""

    def find_link(self, row: int, other_rows: Ints) -> LdLink | None:
        """Return the link to the one of `other_rows` in strongest LD with `row`, or None if none is linked."""

    def is_missing(self, row: int) -> bool:
        """Return whether an LD panel is in use and has the variant at `row` absent or monomorphic."""


@dataclass(frozen=True)
class MapLdSource:
    """LD inferred from the built-in genetic map and regions of long-range LD."""

    build: Build
    scan: ChromosomeScan

    def compute_spacing(self, first: Ints, second: Ints) -> Floats:
        map_spacing = self._compute_centimorgan_distance(first, second) / LINKED_CENTIMORGANS
        return np.asarray(np.minimum(map_spacing, self.compute_region_spacing(first, second)))

    def find_link(self, row: int, other_rows: Ints) -> LdLink | None:
        distances = self._compute_centimorgan_distance(np.array([row]), other_rows)
        if not (distances < LINKED_CENTIMORGANS).any():
            return self.find_region_link(row, other_rows)
        return LdLink(int(other_rows[distances.argmin()]), f"{distances.min():.2f} cM")

    def is_missing(self, row: int) -> bool:
        return False

    def compute_region_spacing(self, first: Ints, second: Ints) -> Floats:
        """Return the distance of each pair over the length of its region of long-range LD; inf if it shares none."""
        chrom, first_pos, second_pos = self.scan.chrom, self.scan.pos[first], self.scan.pos[second]
        first_region, second_region = (find_region_indices(self.build, chrom, pos) for pos in (first_pos, second_pos))
        # NO_REGION indexes the final placeholder.
        lengths = np.array([*(end - start + 1 for start, end in get_long_range_ld_regions(chrom, self.build)), 1])
        shares_region = (first_region == second_region) & (first_region != NO_REGION)
        return np.where(shares_region, np.abs(first_pos - second_pos) / lengths[first_region], np.inf)

    def find_region_link(self, row: int, other_rows: Ints) -> LdLink | None:
        """Return the link to the nearest of `other_rows` in the region of long-range LD of `row`, or None."""
        if find_region_indices(self.build, self.scan.chrom, self.scan.pos[[row]])[0] == NO_REGION:
            return None
        spacing = self.compute_region_spacing(np.array([row]), other_rows)
        return (
            LdLink(int(other_rows[spacing.argmin()]), "same region of long-range LD") if (spacing < 1).any() else None
        )

    def _compute_centimorgan_distance(self, first: Ints, second: Ints) -> Floats:
        genetic_pos = [
            interpolate_centimorgans(self.build, self.scan.chrom, self.scan.pos[rows]) for rows in (first, second)
        ]
        return np.asarray(np.abs(genetic_pos[0] - genetic_pos[1]))


class PanelLdSource:
    """LD measured in a panel. A pair with an absent or monomorphic variant falls back to the genetic map."""

    def __init__(self, panel: PanelChromosome, map_source: MapLdSource, alleles: pa.Table, is_candidate: Mask) -> None:
        """`alleles` has the two allele columns of the scan. Only variants in `is_candidate` may be queried."""
        self._panel, self._map_source, self._pos = panel, map_source, map_source.scan.pos
        allele_pairs = list(zip(*alleles.filter(is_candidate).to_pydict().values(), strict=True))
        self._panel_indices = np.full(len(self._pos), ABSENT_INDEX)
        self._panel_indices[is_candidate] = panel.find_variants(self._pos[is_candidate], allele_pairs)

    def compute_spacing(self, first: Ints, second: Ints) -> Floats:
        return self._map_source.compute_region_spacing(first, second)

    def find_link(self, row: int, other_rows: Ints) -> LdLink | None:
        region_link = self._map_source.find_region_link(row, other_rows)
        other_rows = other_rows[np.abs(self._pos[other_rows] - self._pos[row]) <= MAX_PANEL_DISTANCE]
        r_squared = self._measure_r_squared(row, other_rows)
        if (r_squared >= LINKED_R_SQUARED).any():
            return LdLink(int(other_rows[np.nanargmax(r_squared)]), f"r² = {np.nanmax(r_squared):.2f}")
        return self._map_source.find_link(row, other_rows[np.isnan(r_squared)]) or region_link

    def is_missing(self, row: int) -> bool:
        return bool(np.isnan(self._measure_r_squared(row, np.array([row]))[0]))

    def _measure_r_squared(self, row: int, other_rows: Ints) -> Floats:
        r_squared = np.full(len(other_rows), np.nan)
        present = np.flatnonzero(self._panel_indices[other_rows] != ABSENT_INDEX)
        if self._panel_indices[row] == ABSENT_INDEX or not len(present):
            return r_squared
        lead = self._panel.read_genotypes(self._panel_indices[[row]])[0]
        for start in range(0, len(present), _VARIANTS_PER_BATCH):
            batch = present[start : start + _VARIANTS_PER_BATCH]
            genotypes = self._panel.read_genotypes(self._panel_indices[other_rows[batch]])
            r_squared[batch] = compute_r_squared(lead, genotypes)
        return r_squared


@dataclass(frozen=True)
class Locus:
    """`lead`, `members` and `raw_lead` are rows of the scan. Only a raw locus has a `raw_lead`: its smallest raw p."""

    status: str
    lead: int
    members: Ints
    raw_lead: int | None = None


def find_significant_loci(scan: ChromosomeScan, rules: ClumpingParameters, ld_source: LdSource) -> list[Locus]:
    """Return the kept, lost and gained loci by position. They partition the variants significant either way."""
    is_hit = scan.raw > rules.cutoff
    raw_loci = group_by_distance(scan.pos, is_hit, rules.distance)
    locus_indices = np.full(len(scan.pos), _NO_LOCUS, dtype=np.int32)
    for locus_index, members in enumerate(raw_loci):
        locus_indices[members] = locus_index

    significant = np.flatnonzero(is_hit | (scan.weighted > rules.cutoff))
    groups_without_hits = []
    for group in _split_into_groups(scan, significant, rules, ld_source):
        hits, weighted_hits = group[is_hit[group]], group[~is_hit[group]]
        if len(hits):
            closest_hits = _find_closest_hits(scan, weighted_hits, hits, rules, ld_source)
            locus_indices[weighted_hits] = locus_indices[closest_hits]
        else:
            groups_without_hits.append(group)

    # Groups without a raw hit are clumped in decreasing order of significance.
    anchor_rows, locus_count = np.flatnonzero(is_hit), len(raw_loci)
    for group in sorted(groups_without_hits, key=lambda rows: -scan.weighted[rows].max()):
        lead = _find_best_row(group, scan.weighted)
        link = ld_source.find_link(lead, anchor_rows)
        if link:
            locus_indices[group] = locus_indices[link.row]
        else:
            locus_indices[group] = locus_count
            anchor_rows, locus_count = np.append(anchor_rows, lead), locus_count + 1

    members_by_locus = (significant[locus_indices[significant] == index] for index in range(locus_count))
    loci = [_create_locus(scan, members, rules.cutoff) for members in members_by_locus]
    return sorted(loci, key=lambda locus: locus.lead)


def _find_best_row(rows: Ints, score: Floats) -> int:
    return int(rows[score[rows].argmax()])


def _split_into_groups(scan: ChromosomeScan, rows: Ints, rules: ClumpingParameters, ld_source: LdSource) -> list[Ints]:
    """Split `rows` into groups in which consecutive variants have a separation of at most 1."""
    if not len(rows):
        return []
    breaks = _compute_separation(scan, rows[:-1], rows[1:], rules, ld_source) > 1
    return list(np.split(rows, np.flatnonzero(breaks) + 1))


def _find_closest_hits(
    scan: ChromosomeScan, rows: Ints, hits: Ints, rules: ClumpingParameters, ld_source: LdSource
) -> Ints:
    """Return, for each of `rows`, the less separated of the two adjacent `hits`."""
    insertion_index = np.searchsorted(hits, rows)
    left, right = hits.take(insertion_index - 1, mode="clip"), hits.take(insertion_index, mode="clip")
    to_left, to_right = (_compute_separation(scan, rows, side, rules, ld_source) for side in (left, right))
    return np.where(to_left <= to_right, left, right)


def _compute_separation(
    scan: ChromosomeScan, first: Ints, second: Ints, rules: ClumpingParameters, ld_source: LdSource
) -> Floats:
    """Return a scaled distance that exceeds 1 if a pair is beyond the locus distance and not known to be linked."""
    relative_distance = np.abs(scan.pos[first] - scan.pos[second]) / rules.distance
    return np.asarray(np.minimum(relative_distance, ld_source.compute_spacing(first, second)))


def _create_locus(scan: ChromosomeScan, members: Ints, cutoff: float) -> Locus:
    lead, raw_lead = _find_best_row(members, scan.weighted), _find_best_row(members, scan.raw)
    if scan.raw[raw_lead] <= cutoff:
        return Locus("gained", lead, members)
    if scan.weighted[lead] > cutoff:
        return Locus("kept", lead, members, raw_lead)
    return Locus("lost", raw_lead, members, raw_lead)
