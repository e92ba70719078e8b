"""Reads a variant list into sites of one build. Every row is used, or counted with the reason that it is not."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import text
from gwasprio_dask.formats.build_names import OLD_BUILD, parse_build_cell, split_build_name
from gwasprio_dask.formats.reference_data import interpolate_centimorgans
from gwasprio_dask.formats.text.dialect import SAMPLE_ROWS
from gwasprio_dask.formats.variant_lists import build_inference
from gwasprio_dask.formats.variant_lists.build_inference import RsidSites
from gwasprio_dask.formats.variant_lists.cells import Site, parse_rsids
from gwasprio_dask.formats.variant_lists.columns import ListColumns, SiteColumns, choose_list_columns, get_cell
from gwasprio_dask.formats.variant_lists.rows import ListTable, read_list_table
from gwasprio_dask.genome import BUILDS, CHROMOSOMES, Build, get_chromosome_length, get_max_chromosome_length

_MIN_USED_FRACTION = 0.5
_SAMPLE_SIZE = 10 * SAMPLE_ROWS
_X_GRID_STEP = 1000

_NO_POSITION = "no valid chromosome and position"
_NOT_IN_HAPMAP = "no valid position, and an rsID that is not in HapMap 3"
_EXTRA_CELLS = "more cells than the header"
_BEYOND_END = "a position outside its chromosome"
_IN_OLD_BUILD = "a position in neither GRCh37 nor GRCh38"
_NOT_CONVERTED = "a position that cannot be converted to the study's build"


class ListEntry(NamedTuple):
    """One row of a list."""

    line: int
    sites: list[Site]
    """Several for a haplotype, and none for a rejected row."""
    variant_ids: list[str]
    """The rsID of each site, if the row has as many."""
    traits: tuple[str, ...]
    """The cell of each trait column."""
    reference: str
    rejection_reason: str | None


@dataclass(frozen=True)
class VariantList:
    name: str
    build: Build
    """The build of the sites, after conversion."""
    build_source: str
    """The build of the file, and the basis for it."""
    entries: list[ListEntry]
    notes: tuple[str, ...]
    """What was converted or filled in."""


def read_variant_list(path: Path, build: Build) -> VariantList:
    """Read the variants and regions in `path`, and convert them to `build`."""
    table = read_list_table(path)
    rows = list(table.rows.values())
    columns = choose_list_columns(table.header, rows[:: len(rows) // _SAMPLE_SIZE + 1], build)
    if not columns.sites and columns.rsid is None:
        raise InputError(
            f"{path.name} has no positions. Name two columns chrom and pos, or give rsIDs or IDs such as 1:752566."
        )
    fill_notes = _fill_merged_cells(table, columns)
    rs_numbers = {line: parse_rsids(get_cell(cells, columns.rsid)) for line, cells in table.rows.items()}
    all_numbers = [number for numbers in rs_numbers.values() for number in numbers]
    rsid_sites = {name: build_inference.locate_rsids(all_numbers, name) for name in BUILDS}

    locator = _RowLocator(path.name, table, build, columns.build, rs_numbers, rsid_sites)
    for site_columns in columns.sites:
        locator.locate_by_columns(site_columns)
    locator.locate_by_rsids()

    entries = []
    for line, cells in table.rows.items():
        sites, numbers = locator.sites.get(line, []), rs_numbers[line]
        variant_ids = [f"rs{number}" for number in numbers] if len(numbers) == len(sites) else []
        traits = tuple(_get_text(cells, index) for index in columns.traits)
        reason = None if sites else locator.reasons.get(line, _NOT_IN_HAPMAP if numbers else _NO_POSITION)
        entries.append(ListEntry(line, sites, variant_ids, traits, _get_text(cells, columns.reference), reason))
    _check_usable(path.name, entries)
    return VariantList(path.name, build, locator.build_source, entries, (*fill_notes, *locator.describe_conversions()))


def describe_rejections(entries: list[ListEntry]) -> list[str]:
    """Return a phrase for each rejection reason, with its count and its first lines."""
    lines_by_reason = defaultdict(list)
    for entry in entries:
        if entry.rejection_reason:
            lines_by_reason[entry.rejection_reason].append(entry.line)
    return [
        f"left out {len(lines):,} of {len(entries):,} rows that have {reason}"
        f" (line {', '.join(map(str, lines[:5]))}{', ...' if lines[5:] else ''})"
        for reason, lines in lines_by_reason.items()
    ]


@dataclass
class _RowLocator:
    """Finds the sites of each row in `build`, from the first source that has them. Rows are keyed by line number."""

    name: str
    table: ListTable
    build: Build
    build_column: int | None
    rs_numbers: dict[int, list[int]]
    rsid_sites: RsidSites
    sites: dict[int, list[Site]] = field(default_factory=dict)
    reasons: dict[int, str] = field(default_factory=dict)
    build_source: str = "positions of the rsIDs in HapMap 3"
    file_build: str | None = None
    converted_counts: Counter[str] = field(default_factory=Counter)

    def locate_by_columns(self, columns: SiteColumns) -> None:
        sites_by_build: dict[str | None, dict[int, list[Site]]] = defaultdict(dict)
        for line, cells in self.table.rows.items():
            if line in self.sites:
                continue
            if self.table.header and any(cells[len(self.table.header) :]):
                self.reasons[line] = _EXTRA_CELLS
            elif sites := columns.parse_sites(cells):
                if all(0 < site.first_pos <= get_max_chromosome_length(CHROMOSOMES[site.chrom]) for site in sites):
                    row_build = None if self.build_column is None else parse_build_cell(cells[self.build_column])
                    sites_by_build[columns.build or row_build][line] = sites
                else:
                    self.reasons[line] = _BEYOND_END
        for declared_build, sites_by_line in sites_by_build.items():
            self._store_sites(sites_by_line, self._choose_build(sites_by_line, declared_build))

    def locate_by_rsids(self) -> None:
        rsid_sites = self.rsid_sites[self.build]
        for line, numbers in self.rs_numbers.items():
            if line not in self.sites and (sites := [rsid_sites[number] for number in numbers if number in rsid_sites]):
                self.sites[line] = sites
                self.converted_counts[OLD_BUILD] += self.reasons.get(line) == _IN_OLD_BUILD

    def describe_conversions(self) -> list[str]:
        return [
            f"converted {count:,} rows from {'another build' if source == OLD_BUILD else source} to {self.build}, by"
            " the built-in HapMap 3 positions"
            for source, count in self.converted_counts.items()
            if count
        ]

    def _choose_build(self, sites_by_line: dict[int, list[Site]], declared_build: str | None) -> str:
        """Return the build of `sites_by_line`. Data outrank names, because converted files often keep their names."""
        sites = [site for row_sites in sites_by_line.values() for site in row_sites]
        named_sites = [pair for line, row_sites in sites_by_line.items() for pair in self._pair_rsids(line, row_sites)]
        rsid_build = build_inference.infer_build_by_rsids(named_sites, self.rsid_sites)
        # Rows with a known rsID are placed by it, so only the others must share a build.
        placed_sites = {site for site, number in named_sites if number in self.rsid_sites[self.build]}
        other_sites = [site for site in sites if site not in placed_sites]
        candidates = {
            "by its rsIDs": rsid_build,
            "by its positions": build_inference.infer_build_by_positions(self.name, other_sites),
            "by its columns": declared_build or self.file_build,
            "by its title or name": split_build_name(self.table.preamble)[1] or split_build_name(self.name)[1],
            "by the chromosome lengths": build_inference.infer_build_by_length(sites),
            "assumed: it shows no build": self.build,
        }
        basis, build = next((basis, build) for basis, build in candidates.items() if build)
        if not self.file_build:
            self.file_build, self.build_source = build, f"{build}, {basis}"
        return build

    def _pair_rsids(self, line: int, sites: list[Site]) -> list[tuple[Site, int]]:
        numbers = self.rs_numbers[line]
        return list(zip(sites, numbers, strict=True)) if len(numbers) == len(sites) else []

    def _store_sites(self, sites_by_line: dict[int, list[Site]], source_build: str) -> None:
        if source_build == OLD_BUILD:
            self.reasons |= dict.fromkeys(sites_by_line, _IN_OLD_BUILD)
            return
        other_build = build_inference.get_other_build(self.build)
        all_sites = [site for sites in sites_by_line.values() for site in sites]
        converted = convert_sites(all_sites, other_build) if source_build == other_build else {}
        for line, sites in sites_by_line.items():
            targets = {site: converted.get(site, site) for site in sites}
            for site, number in self._pair_rsids(line, sites):
                variant = self.rsid_sites[self.build].get(number)
                # The rsID corrects a row in another build than the rest, and a chromosome that was filled in wrongly.
                is_variant = site.first_pos == site.last_pos and variant is not None
                if variant and is_variant and any(self._is_at_rsid(site, number, build) for build in BUILDS):
                    targets[site] = variant
            if all(build_inference.is_on_chromosome(site, self.build) for site in targets.values()):
                self.sites[line] = [targets[site] for site in sites]
                is_moved = any(abs(site.first_pos - target.first_pos) > 1 for site, target in targets.items())
                self.converted_counts[other_build] += bool(converted) or is_moved
            else:
                self.reasons[line] = _NOT_CONVERTED if converted else _BEYOND_END

    def _is_at_rsid(self, site: Site, number: int, build: Build) -> bool:
        variant = self.rsid_sites[build].get(number)
        return build_inference.contains_variant(site, variant and variant._replace(chrom=site.chrom))


def convert_sites(sites: list[Site], source_build: Build) -> dict[Site, Site]:
    """Return each of `sites` in the other build, with a position of 0 if it cannot be converted."""
    chrom, first_pos, last_pos = np.array(sites).T
    lengths = np.array([get_chromosome_length(name, source_build) for name in CHROMOSOMES])
    ends = [first_pos, np.minimum(last_pos, lengths[chrom])]
    converted_ends = np.sort([build_inference.convert_positions(chrom, pos, source_build)[0] for pos in ends], axis=0)
    is_on_x = chrom == CHROMOSOMES.index("X")
    if is_on_x.any():
        converted_ends[:, is_on_x] = _convert_x_positions(np.array(ends)[:, is_on_x], source_build)
    converted_ends = np.where(chrom == CHROMOSOMES.index("MT"), ends, converted_ends)  # the same sequence in both
    return {site: Site(site.chrom, *pair) for site, pair in zip(sites, converted_ends.T.tolist(), strict=True)}


def _convert_x_positions(pos: NDArray[np.int64], source_build: Build) -> NDArray[np.float64]:
    """Return the positions at the same centimorgans in the other build. The HapMap 3 table has no variant on X."""
    target_build = build_inference.get_other_build(source_build)
    grid = np.arange(1, get_chromosome_length("X", target_build), _X_GRID_STEP)
    grid_centimorgans = interpolate_centimorgans(target_build, "X", grid)
    return np.asarray(np.interp(interpolate_centimorgans(source_build, "X", pos), grid_centimorgans, grid))


def _fill_merged_cells(table: ListTable, columns: ListColumns) -> list[str]:
    """Fill the empty cells that a spreadsheet's merged cells leave below their value, and return notes."""
    site_indices = [*(site_columns.pos for site_columns in columns.sites), columns.rsid]
    rows = [cells for cells in table.rows.values() if any(get_cell(cells, index) for index in site_indices)]
    notes = []
    for site_columns in columns.sites:
        rows_with_position = [cells for cells in rows if get_cell(cells, site_columns.pos)]
        notes += _fill_down(table.header, rows_with_position, site_columns.chrom)
    for index in (*columns.traits, columns.reference):
        cells = [get_cell(row, index) for row in rows]
        # A column that repeats its values in consecutive rows is not merged, so its empty cells are missing values.
        if not any(cell and cell == next_cell for cell, next_cell in pairwise(cells)):
            notes += _fill_down(table.header, rows, index)
    return notes


def _fill_down(header: list[str], rows: list[list[str]], index: int | None) -> list[str]:
    if index is None or not header:
        return []
    filled_count = 0
    for previous_row, row in pairwise(rows):
        if previous_row[index] and not row[index]:
            row[index] = previous_row[index]
            filled_count += 1
    return [f"read {filled_count:,} empty cells of {header[index]} as merged with the cell above"] * bool(filled_count)


def _get_text(cells: list[str], index: int | None) -> str:
    cell = get_cell(cells, index)
    return "" if cell in text.MISSING_VALUES else cell


def _check_usable(name: str, entries: list[ListEntry]) -> None:
    if sum(bool(entry.sites) for entry in entries) < max(1, _MIN_USED_FRACTION * len(entries)):
        problem = "; ".join(describe_rejections(entries)) or "it has no rows"
        raise InputError(
            f"{name} has too few usable rows: {problem}. Give each row its chromosome and its exact position in GRCh37"
            " or GRCh38, in columns named chrom and pos."
        )
