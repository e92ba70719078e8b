"""A user's list of known loci: the rows of one trait, and their matching to a run's loci."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gwasprio_dask.errors import InputError, warn_caller
from gwasprio_dask.formats.annotation_table import normalise_column_name
from gwasprio_dask.formats.reference_data import interpolate_centimorgans
from gwasprio_dask.formats.variant_lists import ListEntry, VariantList, describe_rejections, read_variant_list
from gwasprio_dask.formats.variant_lists.cells import Site
from gwasprio_dask.formats.variant_lists.reader import convert_sites
from gwasprio_dask.genome import CHROMOSOMES, Build
from gwasprio_dask.lake.sources import fetch_input_file
from gwasprio_dask.lake.store import Json
from gwasprio_dask.loci.clumping import LINKED_CENTIMORGANS
from gwasprio_dask.stats.arrays import Ints, Mask

NOVELTY_COLUMNS = ("novelty", "nearest_known_pos", "known_variant", "known_distance", "known_trait", "known_reference")

_REGION_STEP = 10_000
_MAX_LISTED_TRAITS = 8


class KnownSite(NamedTuple):
    first_pos: int
    last_pos: int
    variant: str
    """The rsID, or else the position or range."""
    trait: str
    reference: str


@dataclass(frozen=True)
class KnownVariants:
    """The sites of a list in `build`. `rows_read` is the sum of `kept`, `filtered` and `rejected`."""

    name: str
    build: Build
    build_source: str
    sites: dict[str, list[KnownSite]]
    """Sorted, for every chromosome."""
    rows_read: int
    kept: int
    filtered: int
    """The rows of other traits."""
    rejected_reasons: dict[str, int]
    notes: tuple[str, ...]
    """What was left out, converted or filled in."""

    @property
    def rejected(self) -> int:
        return sum(self.rejected_reasons.values())

    @cached_property
    def intervals(self) -> dict[str, Ints]:
        """The first and last positions of `sites`, in two rows."""
        return {
            chrom: np.array([site[:2] for site in sites], np.int64).reshape(-1, 2).T
            for chrom, sites in self.sites.items()
        }

    @cached_property
    def positions(self) -> dict[str, Ints]:
        """The sorted positions of every chromosome. A region has one at each end and every `_REGION_STEP` bases."""
        positions = {}
        for chrom, ends in self.intervals.items():
            regions = ends.T[ends[1] - ends[0] > _REGION_STEP]
            steps = [np.arange(first_pos, last_pos, _REGION_STEP) for first_pos, last_pos in regions]
            positions[chrom] = np.unique(np.concatenate([*ends, *steps]))
        return positions

    def describe_rows(self) -> str:
        """Return one sentence with the row counts, the build and the notes."""
        summary = f"{self.name}: used {self.kept:,} of {self.rows_read:,} rows ({self.build_source})"
        return "; ".join([summary, *self.notes]) + "."

    def convert_to_build(self, build: Build) -> KnownVariants:
        """Return the sites in `build`, without those that have no position there."""
        if build == self.build:
            return self
        sites = {chrom: _convert_known_sites(chrom, old_sites, self.build) for chrom, old_sites in self.sites.items()}
        converted_count, site_count = (sum(map(len, by_chrom.values())) for by_chrom in (sites, self.sites))
        note = f"converted {converted_count:,} of {site_count:,} stored sites from {self.build} to {build}"
        return replace(self, build=build, sites=sites, notes=(*self.notes, note))

    def contains_positions(self, chrom: str, pos: Ints) -> Mask:
        first_pos, last_pos = self.intervals[chrom]
        return np.asarray(first_pos.searchsorted(pos, "right") > np.sort(last_pos).searchsorted(pos))

    def find_match(self, locus: Json, distance: int) -> int | None:
        """Return the known position nearest the lead among those within `distance` of `locus` or linked to it."""
        match: int | None = self.describe_novelty(locus, distance)["nearest_known_pos"]
        return match

    def describe_novelty(self, locus: Json, distance: int) -> Json:
        """Return the `NOVELTY_COLUMNS` of `locus`. `known_distance` is measured from its lead."""
        chrom, lead_pos = locus["chrom"], locus["lead_pos"]
        known = np.clip(lead_pos, *self.intervals[chrom])
        nearest_in_locus = np.clip(known, locus["first_pos"], locus["last_pos"])
        genetic_pos = interpolate_centimorgans(self.build, chrom, [known, nearest_in_locus])
        is_linked = np.abs(genetic_pos[0] - genetic_pos[1]) < LINKED_CENTIMORGANS
        matches = np.flatnonzero((np.abs(known - nearest_in_locus) <= distance) | is_linked)
        if not len(matches):
            return dict.fromkeys(NOVELTY_COLUMNS) | {"novelty": "novel"}
        index = matches[np.abs(known[matches] - lead_pos).argmin()]
        site, pos = self.sites[chrom][index], int(known[index])
        values = ("known", pos, site.variant, abs(pos - lead_pos), site.trait or None, site.reference or None)
        return dict(zip(NOVELTY_COLUMNS, values, strict=True))


def read_known_variants(
    location: str | os.PathLike[str], build: Build, trait: str = "", known_traits: Sequence[str] = ()
) -> KnownVariants:
    """Read the known loci of one `trait`, and warn of any notes. `known_traits` is passed to `select_trait_rows`."""
    return read_known_by_trait(location, {trait: build}, known_traits)[trait]


def read_known_by_trait(
    location: str | os.PathLike[str], builds_by_trait: Mapping[str, Build], known_traits: Sequence[str] = ()
) -> dict[str, KnownVariants]:
    """Read the known loci of each trait, and warn of any notes.

    Of several traits, each takes the rows that have its name, and one that has no rows is absent from the result.
    """
    with fetch_input_file(location) as path:
        lists = {build: read_variant_list(path, build) for build in set(builds_by_trait.values())}
    traits = list(builds_by_trait)
    if len(traits) > 1:
        traits = [trait for trait, build in builds_by_trait.items() if _find_rows_by_name(lists[build].entries, trait)]
        if known_traits or not traits:
            cause = (
                "--known-trait selects the rows for one trait" if known_traits else f"{path.name} names none of them"
            )
            raise InputError(
                f"Known loci belong to one trait, but there are {len(builds_by_trait)} traits, and {cause}. Repeat the"
                " command for one trait, set known_traits in each [[trait]] of a configuration, or give the list a"
                " column named trait with the lake's trait names."
            )
        if unlisted := [trait for trait in builds_by_trait if trait not in traits]:
            warn_caller(f"{path.name} has no rows of {', '.join(unlisted)}: novelty is not assessed.")
    known_by_trait = {trait: select_trait_rows(lists[builds_by_trait[trait]], trait, known_traits) for trait in traits}
    for known in known_by_trait.values():
        if known.notes:
            warn_caller(known.describe_rows())
    return known_by_trait


def select_trait_rows(variant_list: VariantList, trait: str, known_traits: Sequence[str]) -> KnownVariants:
    """Return the rows of `variant_list` that belong to `trait`.

    These are the rows that match a name or glob in `known_traits`; otherwise all rows, if the list has at most one
    trait; otherwise the rows that have the name of `trait`.
    """
    entries = variant_list.entries
    columns = [Counter(filter(None, cells)) for cells in zip(*(entry.traits for entry in entries), strict=True)]
    if known_traits:
        selected = _find_rows_by_pattern(variant_list, known_traits, columns)
    elif not columns or any(len(set(map(_normalise_trait, column))) == 1 for column in columns):
        selected = entries
    elif not (selected := _find_rows_by_name(entries, trait)):
        raise InputError(
            f"{variant_list.name} has the loci of {len(columns[0]):,} traits: {_format_traits(columns[0])}. Choose"
            f" those that count as known{f' for {trait}' if trait else ''} with --known-trait NAME."
        )
    return collect_known_variants(variant_list, selected)


def collect_known_variants(variant_list: VariantList, selected: list[ListEntry]) -> KnownVariants:
    """Return the sites and the accounting of the `selected` entries of `variant_list`."""
    sites: dict[str, list[KnownSite]] = {chrom: [] for chrom in CHROMOSOMES}
    for entry in selected:
        for index, (chrom_index, first_pos, last_pos) in enumerate(entry.sites):
            chrom = CHROMOSOMES[chrom_index]
            region = f"{chrom}:{first_pos}" + (f"-{last_pos}" if last_pos > first_pos else "")
            variant = entry.variant_ids[index] if entry.variant_ids else region
            trait = next(filter(None, entry.traits), "")
            sites[chrom].append(KnownSite(first_pos, last_pos, variant, trait, entry.reference))
    notes = [*variant_list.notes, *describe_rejections(selected)]
    if filtered_count := len(variant_list.entries) - len(selected):
        selected_traits = _format_traits(Counter(entry.traits[0] for entry in selected))
        notes.append(f"took the rows of {selected_traits}, and left out {filtered_count:,} of other traits")
    if not any(sites.values()):
        raise InputError(f"{variant_list.name} has no usable row: {'; '.join(notes)}. Add their positions.")
    return KnownVariants(
        variant_list.name,
        variant_list.build,
        variant_list.build_source,
        {chrom: sorted(chrom_sites) for chrom, chrom_sites in sites.items()},
        rows_read=len(variant_list.entries),
        kept=sum(bool(entry.sites) for entry in selected),
        filtered=filtered_count,
        rejected_reasons=dict(Counter(entry.rejection_reason for entry in selected if entry.rejection_reason)),
        notes=tuple(notes),
    )


def _convert_known_sites(chrom: str, known_sites: list[KnownSite], source_build: Build) -> list[KnownSite]:
    if not known_sites:
        return []
    sites = [Site(CHROMOSOMES.index(chrom), known.first_pos, known.last_pos) for known in known_sites]
    targets = convert_sites(sites, source_build)
    return sorted(
        known._replace(first_pos=targets[site].first_pos, last_pos=targets[site].last_pos)
        for known, site in zip(known_sites, sites, strict=True)
        if targets[site].first_pos > 0
    )


def _find_rows_by_name(entries: list[ListEntry], trait: str) -> list[ListEntry]:
    """Return the entries that name `trait` in any column, and those that share their usual first trait column.

    So "height" selects the Catalog's reported trait "Height", and every other row that is mapped to "body height".
    """
    entries_by_traits = defaultdict(list)
    for entry in entries:
        entries_by_traits[entry.traits].append(entry)
    name = _normalise_trait(trait)
    named = {traits for traits in entries_by_traits if name and name in map(_normalise_trait, traits)}
    first_cells = Counter(entry.traits[0] for traits in named for entry in entries_by_traits[traits] if traits[0])
    usual_cells = tuple(cell for cell, _ in first_cells.most_common(1))
    return [entry for entry in entries if entry.traits in named or (usual_cells and entry.traits[:1] == usual_cells)]


def _find_rows_by_pattern(
    variant_list: VariantList, patterns: Sequence[str], columns: list[Counter[str]]
) -> list[ListEntry]:
    if not columns:
        raise InputError(f"{variant_list.name} has no column of traits to select from. Omit --known-trait.")
    names, selected_names = {name for column in columns for name in column}, set()
    for pattern in map(str.casefold, [patterns] if isinstance(patterns, str) else patterns):
        matches = {
            name
            for name in names
            if _normalise_trait(name) == _normalise_trait(pattern) or fnmatchcase(name.casefold(), pattern)
        }
        if not matches:
            raise InputError(
                f"{variant_list.name} has no trait {pattern!r}. Pass --known-trait one of {_format_traits(columns[0])}."
            )
        selected_names |= matches
    return [entry for entry in variant_list.entries if not selected_names.isdisjoint(entry.traits)]


def _normalise_trait(name: str) -> str:
    """Return `name` without letter case, punctuation or differences of Unicode form."""
    return normalise_column_name(unicodedata.normalize("NFKC", name))


def _format_traits(row_counts: Counter[str]) -> str:
    listed = ", ".join(f"{name!r} ({count:,})" for name, count in row_counts.most_common(_MAX_LISTED_TRAITS))
    return f"{listed} and others" if len(row_counts) > _MAX_LISTED_TRAITS else listed
