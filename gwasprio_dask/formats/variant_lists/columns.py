"""Finds the columns of a variant list that hold its sites, rsIDs, traits and references."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from gwasprio_dask.formats import text
from gwasprio_dask.formats.annotation_table import END_COLUMNS, START_COLUMNS, normalise_column_name
from gwasprio_dask.formats.build_names import BUILD_COLUMNS, split_build_name
from gwasprio_dask.formats.sumstats.columns.names import EXACT_NAMES
from gwasprio_dask.formats.variant_lists import cells as list_cells
from gwasprio_dask.formats.variant_lists.cells import MEGABASE, UNITS, Site

_SITE_ROLES = ("chrom", "pos", "start", "end", "id")
# In order of preference. The Catalog's mapped trait is the same in every study of a trait, unlike the reported one.
_NAMES = {
    "chrom": EXACT_NAMES["chrom"],
    "pos": [*EXACT_NAMES["pos"], "location", "coordinate", "coordinates"],
    "start": START_COLUMNS,
    "end": END_COLUMNS,
    "id": ["snps", *EXACT_NAMES["id"], "strongestsnpriskallele", "region", "range", "interval"],
    "trait": ["mappedtrait", "efotrait", "trait", "traits", "traitname", "phenotype", "disease", "diseasetrait"],
    "reference": ["pubmedid", "pmid", "doi", "citation", "publication", "reference", "studyaccession", "study"],
    "build": BUILD_COLUMNS,
}
_QUALIFIER = re.compile("^(lead|index|top|sentinel|locus|region|genomic|reported)?(snp|variant)?")
_UNIT = re.compile(r"(?<![a-z])(?:in )?([mk]b)p?(?![a-z])|(?<=pos)([mk]b)$", re.IGNORECASE)
_MAX_CHROMOSOME_MEGABASES = 250

type Rows = Sequence[list[str]]


class _ColumnName(NamedTuple):
    role: str | None
    rank: int
    build: str | None
    unit: int | None


@dataclass(frozen=True)
class SiteColumns:
    """One source of a row's sites: a column of loci, or columns of chromosomes and positions."""

    pos: int
    chrom: int | None = None
    end: int | None = None
    unit: int = 1
    zero_based: bool = False
    build: str | None = None
    """The build in the column's name."""

    def parse_sites(self, cells: list[str]) -> list[Site]:
        if self.chrom is None:
            return list_cells.parse_loci(get_cell(cells, self.pos), self.unit)
        chromosomes = list_cells.parse_chromosome_list(get_cell(cells, self.chrom))
        intervals = list_cells.parse_positions(get_cell(cells, self.pos), self.unit)
        if self.end is not None and (ends := list_cells.parse_positions(get_cell(cells, self.end), self.unit)):
            pairs = zip(intervals, ends, strict=False)
            intervals = [(min(first + self.zero_based, last), last) for (first, _), (_, last) in pairs if first <= last]
        if len(chromosomes) == 1:
            chromosomes *= len(intervals)
        if len(chromosomes) != len(intervals):
            return []
        return [Site(chrom, *interval) for chrom, interval in zip(chromosomes, intervals, strict=True)]


@dataclass(frozen=True)
class ListColumns:
    sites: list[SiteColumns]
    """In order of preference."""
    rsid: int | None
    traits: list[int]
    reference: int | None
    build: int | None


def get_cell(cells: list[str], index: int | None) -> str:
    return cells[index] if index is not None and index < len(cells) else ""


def count_site_columns(header: list[str]) -> int:
    return sum(_parse_name(name).role in _SITE_ROLES for name in header)


def choose_list_columns(header: list[str], sample: Rows, build: str) -> ListColumns:
    """Choose columns by the names in `header` and the cells in `sample`. Those in `build` are preferred."""
    width = len(header) or max(map(len, sample), default=0)
    names = [_parse_name(get_cell(header, index)) for index in range(width)]
    columns = [[cell for row in sample if (cell := get_cell(row, i)) not in text.MISSING_VALUES] for i in range(width)]

    def find_by_role(role: str) -> list[int]:
        return sorted((index for index, name in enumerate(names) if name.role == role), key=lambda i: names[i].rank)

    def find_by_content(parse_cell: Callable[[str], object]) -> list[int]:
        """Return the named columns in which any cell parses, or else the others in which most cells do."""
        named = [i for role in ("pos", "id") for i in find_by_role(role) if any(map(parse_cell, columns[i]))]
        return named or [index for index, cells in enumerate(columns) if _are_mostly(parse_cell, cells)]

    def find_companion(role: str, index: int) -> int | None:
        return min(find_by_role(role), key=lambda other: names[other].build != names[index].build, default=None)

    sites = []
    for index in (*find_by_role("pos"), *find_by_role("start")) if find_by_role("chrom") else ():
        end = find_companion("end", index) if names[index].role == "start" else None
        unit = names[index].unit or _infer_unit(columns[index])
        zero_based = end is not None and normalise_column_name(header[index]) == "chromstart"
        sites.append(SiteColumns(index, find_companion("chrom", index), end, unit, zero_based, names[index].build))
    if not count_site_columns(header):
        sites += _find_unnamed_sites(columns)
    for index in find_by_content(lambda cell: list_cells.parse_loci(cell, MEGABASE) or list_cells.parse_loci(cell, 1)):
        unit = names[index].unit or _infer_unit([cell.partition(":")[2] for cell in columns[index]])
        sites.append(SiteColumns(index, unit=unit, build=names[index].build or split_build_name(columns[index][0])[1]))
    sites.sort(key=lambda site_columns: {build: 0, None: 1}.get(site_columns.build, 2))

    references = [i for i in find_by_role("reference") if not _are_mostly(re.compile("[ACGT]+").fullmatch, columns[i])]
    return ListColumns(
        sites,
        rsid=next(iter(find_by_content(list_cells.parse_rsids)), None),
        traits=[index for index in find_by_role("trait") if columns[index]],
        reference=next(iter(references), None),
        build=next(iter(find_by_role("build")), None),
    )


@cache
def _parse_name(name: str) -> _ColumnName:
    """Parse a name such as "Lead SNP position (Mb, hg19)*"."""
    remainder, build = split_build_name(list_cells.normalise_cell(name))
    unit_match = _UNIT.search(remainder)
    unit = UNITS[(unit_match[1] or unit_match[2]).lower()] if unit_match else None
    stem = normalise_column_name(re.sub(r"[(\[].*", "", _UNIT.sub("", remainder))) or ("pos" if build or unit else "")
    without_footnote = stem[:-1] if re.fullmatch(r".{3,}[a-h]", stem) else stem
    for spelling in (stem, _QUALIFIER.sub("", stem), re.sub("^(lead|index|top|sentinel)", "", without_footnote)):
        for role, spellings in _NAMES.items():
            if spelling in spellings:
                if role == "id" and unit:  # as in "Region (Mb)"
                    return _ColumnName("pos", len(_NAMES["pos"]), build, unit)
                return _ColumnName(role, spellings.index(spelling) + 100 * (spelling != stem), build, unit)
    return _ColumnName(None, 0, build, unit)


def _are_mostly(predicate: Callable[[str], object], cells: list[str]) -> bool:
    return 2 * sum(bool(predicate(cell)) for cell in cells) > len(cells)


def _infer_unit(cells: list[str]) -> int:
    """Return `MEGABASE` if most `cells` are decimal numbers that are small enough, and otherwise 1."""

    def is_in_megabases(cell: str) -> bool:
        match = re.match(r"(\d+)[.,](\d+)(?![\d.,eE])", cell)
        return match is not None and int(match[1]) < _MAX_CHROMOSOME_MEGABASES and int(match[2]) > 0

    # 123,456 could be in bases, but a list whose positions are mostly below 250 kb is implausible.
    return MEGABASE if _are_mostly(is_in_megabases, cells) else 1


def _find_unnamed_sites(columns: list[list[str]]) -> list[SiteColumns]:
    """Return the sites of a table without a header: chromosome and position, BED, or PLINK's .bim and .map."""
    is_position = [_are_mostly(_is_large_position, cells) for cells in columns]
    for chrom, cells in enumerate(columns[:-1]):
        if not _are_mostly(list_cells.parse_chromosome_list, cells):
            continue
        if len(columns) == 2:
            return [SiteColumns(1, chrom, unit=_infer_unit(columns[1]))]
        if is_position[chrom + 1 : chrom + 3] == [True, True]:
            return [SiteColumns(chrom + 1, chrom, end=chrom + 2, zero_based=True)]
        if is_position[chrom + 1]:
            return [SiteColumns(chrom + 1, chrom)]
    is_plink = len(columns) in (4, 6) and is_position[3] and _are_mostly(list_cells.parse_chromosome_list, columns[0])
    return [SiteColumns(3, 0)] if is_plink else []


def _is_large_position(cell: str) -> bool:
    return any(first_pos > _MAX_CHROMOSOME_MEGABASES for first_pos, _ in list_cells.parse_positions(cell, 1))
