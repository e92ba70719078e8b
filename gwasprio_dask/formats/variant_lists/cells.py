"""Parses the cells of a variant list: positions in any unit, ranges, haplotypes and rsIDs, with footnote marks."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from gwasprio_dask.formats.chromosomes import UNKNOWN, parse_chromosome

MEGABASE = 1_000_000
UNITS = {"bp": 1, "kb": 1_000, "mb": MEGABASE}

_MAX_ROUNDING_STEP = 100_000  # of scientific notation: 1.23E+08 is too coarse to identify a locus
_GROUPED_DIGITS = r"\d{1,3}(?:[,.'’ ]\d{3}){1,2}(?!\d)"
_NUMBER = rf"(?:\d(?:[.,]\d+)?e\+?\d\d?|{_GROUPED_DIGITS}(?:[.,]\d+)?|\d+(?:[.,]\d+)?)"
_INTERVAL = (
    rf"(?P<first>{_NUMBER}) ?(?P<first_unit>[mk]b|bp)?"
    rf"(?: ?(?:-|\.\.|to|_(?=\d{{4}})) ?(?:(?:chr)?\w\w?:)?(?P<last>{_NUMBER}) ?(?P<unit>[mk]b|bp)?)?"
)
_match_interval = re.compile(_INTERVAL, re.IGNORECASE).fullmatch
_find_loci = re.compile(
    rf"(?<![\w.-])(?P<chrom>NC_\d{{6}}\.\d+|(?:chr ?)?(?:\d\d?|XY?|Y|MT?))(?: ?: ?(?:g\.)?|[_-](?=\d{{4}})){_INTERVAL}",
    re.IGNORECASE,
).finditer
_find_rsids = re.compile(r"(?<![a-z])rs(\d{1,10})(?!\d)", re.IGNORECASE).findall
_split_haplotype = re.compile(r" ?[;|/] ?| x |, ").split
_SUPERSCRIPTS = re.compile("[²³¹ʰ-˿ᴬ-ᵪᶜ-ᶿ⁰-ⁿ]")
_DASHES = re.compile("[‐-―−]")
_FOOTNOTE = re.compile(r"(?: ?(?:[*†‡§¶#$^]+\w?|[(\[]\w{1,2}[)\]])|(?<=[\dXY]) ?[a-z](?:,[a-z])*)+$")


class Site(NamedTuple):
    """A variant or a region. `chrom` is an index into `CHROMOSOMES`, and the positions are 1-based and inclusive."""

    chrom: int
    first_pos: int
    last_pos: int


def normalise_cell(cell: str) -> str:
    """Return `cell` with ASCII digits, spaces and dashes, and without superscripts, which NFKC would make digits."""
    if cell.isascii():
        return cell
    return _DASHES.sub("-", unicodedata.normalize("NFKC", _SUPERSCRIPTS.sub("", cell))).strip()


def remove_footnote(cell: str) -> str:
    return _FOOTNOTE.sub("", normalise_cell(cell))


def parse_rsids(cell: str) -> list[int]:
    return [int(number) for number in _find_rsids(normalise_cell(cell))]


def parse_loci(cell: str, unit: int) -> list[Site]:
    """Return the sites in a cell such as chr1:1,234,567, 1:100-900 or 1_752566_G_A. `unit` is the default, in bases."""
    sites = []
    for match in _find_loci(normalise_cell(cell)):
        chrom, interval = parse_chromosome(match["chrom"]), _convert_interval(match, unit)
        if chrom != UNKNOWN and interval:
            sites.append(Site(chrom, *interval))
    return sites


@lru_cache(maxsize=1024)
def parse_chromosome_list(cell: str) -> tuple[int, ...]:
    """Return the chromosomes in a cell such as 6, 6;6 or 6p21.3, or none if any is unknown."""
    names = (re.sub(r"[pq]\d[\d.]*$", "", remove_footnote(part)) for part in _split_haplotype(cell))
    indices = tuple(map(parse_chromosome, names))
    return () if UNKNOWN in indices else indices


def parse_positions(cell: str, unit: int) -> list[tuple[int, int]]:
    """Return the first and last base of each position or range in `cell`, or none if any is invalid."""
    if unit == 1 and cell.isdecimal():
        return [(int(cell), int(cell))]
    matches = [_match_interval(remove_footnote(part)) for part in _split_haplotype(normalise_cell(cell))]
    intervals = [interval for match in matches if match and (interval := _convert_interval(match, unit))]
    return intervals if len(intervals) == len(matches) else []


def _convert_interval(match: re.Match[str], default_unit: int) -> tuple[int, int] | None:
    unit = UNITS.get((match["unit"] or match["first_unit"] or "").lower(), default_unit)
    first = _convert_number(match["first"], UNITS.get((match["first_unit"] or "").lower(), unit))
    last = _convert_number(match["last"], unit) if match["last"] else first
    return (first[0], last[1]) if first and last and first[0] <= last[1] else None


def _convert_number(number: str, unit: int) -> tuple[int, int] | None:
    """Return the first and last base that round to `number`, which is in `unit` bases."""
    mantissa, _, exponent = number.lower().partition("e")
    has_decimal_mark = exponent or unit == MEGABASE or (unit > 1 and re.fullmatch(r"\d+\.\d{3}", number))
    if not has_decimal_mark and (grouped := re.match(_GROUPED_DIGITS, mantissa)):
        mantissa = re.sub(r"\D", "", grouped[0]) + mantissa[grouped.end() :]
    if not (parts := re.fullmatch(r"(\d+)(?:[.,](\d+))?", mantissa)):
        return None
    whole, decimals = parts.groups("")
    scale = unit * 10 ** int(exponent or 0)
    pos, remainder = divmod(int(whole + decimals) * scale, 10 ** len(decimals))
    step = scale // 10 ** len(decimals)
    if remainder or (exponent and step > _MAX_ROUNDING_STEP):
        return None
    return (max(pos - step // 2, 1) if pos else 0), pos + step // 2
