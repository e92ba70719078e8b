"""Parses numbers in any common notation. The value of a cell never depends on the other cells of its column."""

import re

import pyarrow as pa
import pyarrow.compute as pc

type Column = pa.Array | pa.ChunkedArray

MISSING_VALUES = (
    "",
    ".",
    "-",
    "NA",
    "#NA",
    "N/A",
    "#N/A",
    "na",
    "n/a",
    "NaN",
    "nan",
    "-nan",
    "NULL",
    "null",
    "None",
    "<NA>",
)
_NUMBER_PATTERN = r"[+-]?(\d+\.?|\d*[.,]\d+)([eE][+-]?\d+)?"
is_number = re.compile(_NUMBER_PATTERN).fullmatch
_TYPESET_CHARACTERS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻−–—‐‑‒,", "0123456789+-------.")
_TYPESET_HINT = r"^[-+–—‐‑‒]?\s?[\d.].*[×xX*·⋅^⁻–—‐‑‒dD†‡§\s\p{Zs}]|^[–—‐‑‒]\s?[\d.]|^10-\d{1,3}$"
_match_typeset = re.compile(
    r"(?:(?P<mantissa>[+-]?(?:\d+\.?|\d*[.·]\d+))(?:(?:[×x*·⋅]10(?=[-+^*<])|[ed])(?P<exponent>{0}))?|10(?P<power>{0}))"
    r"[*†‡§]*".format(r"(?:\^|\*\*|<sup>)?[({]?[+-]?\d+(?:[)}]|</sup>)?"),
    re.IGNORECASE | re.ASCII,
).fullmatch
_GROUP_SEPARATOR = "[, '’\u00a0\u202f]"
_GROUPED_INTEGER_PATTERN = rf"^[1-9]\d{{0,2}}(?:(?:{_GROUP_SEPARATOR}|\.)\d{{3}})+(?:[.,]00?)?$"


def to_float(column: Column) -> Column:
    """Parse numbers such as 0.5, 0,5 and 5.2 × 10−8 as float64. Any other cell becomes null."""
    if (numbers := _try_cast(column, pa.float64())) is None:
        column = column.cast(pa.string())
        numbers = _try_cast(pc.if_else(pc.is_in(column, pa.array(MISSING_VALUES)), None, column), pa.float64())
    if numbers is None:  # the regular expression is ten times slower than the cast
        cells = pc.replace_substring(pc.replace_substring(column, ",", "."), "−", "-")
        cells = pc.utf8_trim_whitespace(cells)
        is_valid = pc.match_substring_regex(cells, f"^(?:{_NUMBER_PATTERN}|[+-]?(?i:inf|infinity))$")
        numbers = pc.if_else(is_valid, cells, None).cast(pa.float64())
        if numbers.null_count:
            numbers = _fill_typeset_numbers(numbers, pc.if_else(is_valid, None, cells))
    is_nan = pc.is_nan(numbers)
    return pc.if_else(is_nan, None, numbers) if pc.any(is_nan).as_py() else numbers


def to_integer(column: Column) -> Column:
    """Parse integers in any notation (752000, 752000.0, 7.52e5, 752,000, 1.752.000) as int64.

    Any other cell becomes null, including 752.000, which could be 752. `reader` resolves that case for a file with
    decimal commas.
    """
    if (integers := _try_cast(column, pa.int64())) is not None:
        return integers
    if pa.types.is_string(column.type):
        is_grouped = pc.match_substring_regex(column, _GROUPED_INTEGER_PATTERN)
        if pc.any(is_grouped).as_py():
            digits = pc.replace_substring_regex(column, r"\D(\d{3})", r"\1")
            is_ambiguous = pc.match_substring_regex(column, r"^\d+\.\d{3}$")
            column = pc.if_else(is_grouped, pc.if_else(is_ambiguous, None, digits), column)
    numbers = to_float(column)
    is_integral = pc.and_(pc.equal(numbers, pc.floor(numbers)), pc.less(pc.abs(numbers), 2.0**53))
    return pc.if_else(is_integral, numbers, None).cast(pa.int64())


def normalise_notation(cell: str) -> str | None:
    """Return a number such as 5.2 × 10−8, 5·2x10⁻⁸, 10^-8 or 5.2D-08 in Python's notation, or None for other text."""
    # A space between digits separates two numbers or groups of thousands, so it is kept.
    compact = re.sub(r"(?<!\d)\s+|\s+(?!\d)", "", cell.translate(_TYPESET_CHARACTERS))
    if not (match := _match_typeset(compact)):
        return None
    exponent = re.sub(r"[^-\d]", "", match["exponent"] or match["power"] or "")
    if match["power"] and not exponent.startswith("-"):  # 10-8 is a power only with a negative exponent
        return None
    return (match["mantissa"] or "1").replace("·", ".") + (f"e{exponent}" if exponent else "")


def count_rounded_integers(cells: Column) -> int:
    """Count the integers written like 2.12E+07, with fewer decimals than the exponent."""
    scientific = cells.filter(pc.match_substring(pc.ascii_lower(cells), "e"))
    parts = pc.extract_regex(scientific, r"^\d[.,]?(?P<decimals>\d*)[eE]\+?(?P<exponent>\d\d?)$")
    decimals = pc.binary_length(pc.struct_field(parts, "decimals"))
    return int(pc.sum(pc.less(decimals, pc.struct_field(parts, "exponent").cast(pa.int32())), min_count=0).as_py())


def _fill_typeset_numbers(numbers: Column, unparsed: Column) -> Column:
    """Fill the nulls of `numbers` from the `unparsed` cells that `normalise_notation` accepts."""
    candidates = unparsed.filter(pc.match_substring_regex(unparsed, _TYPESET_HINT)).unique()
    if not len(candidates):
        return numbers
    values = pa.array(map(normalise_notation, candidates.to_pylist()), pa.string()).cast(pa.float64())
    return pc.coalesce(numbers, values.take(pc.index_in(unparsed, candidates)))


def _try_cast(column: Column, target_type: pa.DataType) -> Column | None:
    try:
        column[:100].cast(target_type)  # fail early: Arrow formats an error for every invalid cell before it raises
        return column.cast(target_type)
    except pa.ArrowInvalid:
        return None
