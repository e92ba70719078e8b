"""Splits a variant list into a header and rows of cells.

A list may have no numeric cell, footnotes below its rows, and commas inside its positions. So its header is found by
name, and a line of another width is one row's error and not the file's.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pyarrow as pa

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import text
from gwasprio_dask.formats.tables import PARQUET_SIGNATURE, has_signature, open_tables
from gwasprio_dask.formats.text.dialect import SAMPLE_ROWS, detect_delimiters, is_blank_or_comment, split_line
from gwasprio_dask.formats.variant_lists import cells as list_cells
from gwasprio_dask.formats.variant_lists.columns import count_site_columns

MAX_ROWS = 5_000_000

_MAX_LINES_PER_ROW = 5
_GROUPED_NUMBER = r"[1-9]\d{0,2}(?:[, ]\d{3}){1,2}(?![\d.])"
_GROUPED_LOCUS = re.compile(rf"(?<=[\dXYMT]): ?{_GROUPED_NUMBER}(?: ?[-–—] ?{_GROUPED_NUMBER})?")
_SPACED_RANGE = re.compile(r"(?<=[\dXYMT]): ?[\d.]+(?: ?[-–—] ?\d[\d.]*)?(?: [MmKk]b\b)?")
_ends_in_open_quote = re.compile(r'(^|[\t,;])"[^"]*$').search


@dataclass(frozen=True)
class ListTable:
    header: list[str]
    """Empty if the file has none."""
    rows: dict[int, list[str]]
    """The cells by line number, padded to the header's width."""
    preamble: str
    """The titles and comments above the header."""


def read_list_table(path: Path) -> ListTable:
    if path.is_dir() or has_signature(path, PARQUET_SIGNATURE):
        return _read_regular_table(path)
    lines = dict(_limit_rows(path, _join_quoted_lines(text.read_lines(path))))
    data_lines = {number: _compact_loci(line) for number, line in lines.items() if not is_blank_or_comment(line)}
    sample = list(islice(data_lines.values(), SAMPLE_ROWS))
    delimiter = detect_delimiters([line for line in sample if re.search(r"\d{3}|\d[.,]\d", line)] or sample)[0]
    rows = {number: split_line(line, delimiter) for number, line in data_lines.items()}

    first_site_line = next((number for number, cells in rows.items() if _has_site(cells)), max(lines, default=0) + 1)
    candidates = {
        number: split_line(line.lstrip("# "), delimiter)
        for number, line in islice(lines.items(), 10 * SAMPLE_ROWS)
        if number < first_site_line
    }
    width = len(rows.get(first_site_line, ()))
    # A title may contain a column's name, but has fewer such names than the header, or another width.
    ranks = [(count_site_columns(cells), len(cells) == width, number) for number, cells in candidates.items()]
    name_count, has_same_width, header_line = max(ranks, default=(0, False, 0))
    if not name_count and not (has_same_width and header_line in rows):
        header_line = 0
    header = candidates.get(header_line, [])
    if header and len(header) == width - 1 and rows[first_site_line][0] == "1" and rows[first_site_line][-1]:
        header = ["", *header]  # R omits the name of its row numbers

    body = {
        number: cells + [""] * (len(header) - len(cells))
        for number, cells in rows.items()
        if number > header_line and cells != header
    }
    preamble = "\n".join(lines[number] for number in candidates if number < (header_line or first_site_line))
    return ListTable(header, body, preamble)


def _read_regular_table(path: Path) -> ListTable:
    files = open_tables(path)
    header = files[0].head.column_names
    if any(set(file.head.column_names) != set(header) for file in files):
        raise InputError(f"The files of {path.name} have different columns. Pass the parts of one table.")
    tables = (block().table for file in files for block in file.read(dict.fromkeys(header, pa.string())))
    rows = (list(row) for table in tables for row in zip(*table.to_pydict().values(), strict=True))
    return ListTable(header, dict(_limit_rows(path, enumerate(rows, 1))), "")


def _limit_rows[Row](path: Path, rows: Iterable[Row]) -> Iterator[Row]:
    for row_count, row in enumerate(rows, 1):
        if row_count > MAX_ROWS:
            raise InputError(f"{path.name} has more than the limit of {MAX_ROWS:,} rows. Filter it first.")
        yield row


def _join_quoted_lines(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yield each line with its number. Lines that a line break inside a quoted cell separates are joined."""
    pending: list[tuple[int, str]] = []
    for number, line in enumerate(lines, 1):
        has_odd_quotes = line.count('"') % 2 == 1
        if pending and has_odd_quotes and not _ends_in_open_quote(line.lstrip('"')):
            yield pending[0][0], " ".join([*(part for _, part in pending), line])
            pending = []
        elif pending or (has_odd_quotes and _ends_in_open_quote(line)):
            pending.append((number, line))
        else:
            yield number, line
        if len(pending) == _MAX_LINES_PER_ROW:
            yield from pending
            pending = []
    yield from pending


def _compact_loci(line: str) -> str:
    """Remove the commas and spaces inside chr1:1,234,567 - 1,300,000, which would be taken for delimiters."""
    if ":" not in line:
        return line
    ungrouped = _GROUPED_LOCUS.sub(lambda match: re.sub("[, ]", "", match[0]), line)
    return _SPACED_RANGE.sub(lambda match: match[0].replace(" ", ""), ungrouped)


def _has_site(cells: list[str]) -> bool:
    """Return whether `cells` are data: they have an rsID, a locus, or a chromosome and a number."""
    if any(
        " " not in cell[:4] and (list_cells.parse_rsids(cell[:9]) or list_cells.parse_loci(cell, 1)) for cell in cells
    ):
        return True
    has_position = sum(
        bool(list_cells.parse_positions(cell, list_cells.MEGABASE) or list_cells.parse_positions(cell, 1))
        for cell in cells
    )
    return bool(has_position) and any(map(list_cells.parse_chromosome_list, cells)) and not count_site_columns(cells)
