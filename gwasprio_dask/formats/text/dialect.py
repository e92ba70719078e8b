"""Reads the lines of a plain or compressed text file, and detects its delimiter, header and preamble."""

import csv
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import pyarrow.compute as pc
from xopen import xopen

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats.text.numbers import MISSING_VALUES, Column, is_number

MAX_LINE_BYTES = 8 << 20
MAX_SKIPPED_LINES = 100_000
_HEAD_BYTES = 1 << 16
_BGZF_EOF_BLOCK = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
# A data row may start with #NA, or with a spreadsheet's #DIV/0! or ####.
is_blank_or_comment = re.compile(
    r'[\s,;"\x1a]*$|"?(#(?!N/?A\b|[A-Z/0]+[!?]|#{3,}[\t,;])|!|@(HD|SQ|RG|PG|CO)\s|```|track\s\w+=|browser\s\w+\s|sep=.$)'
).match

MAX_COLUMNS = 20_000
WHITESPACE = " "  # as a delimiter: any run of spaces and tabs
SAMPLE_ROWS = 100
_is_comma_fraction = re.compile(r"[-−]?(0,\d+|[\d.]+,(\d\d?|\d{4,}))([eE].*)?").fullmatch


@dataclass(frozen=True)
class Dialect:
    """The table format of one text file, inferred from its first lines."""

    path: Path
    delimiter: str
    names: tuple[str, ...]
    """Distinct column names, without a leading '#'; column_1, column_2, ... where the file gives none."""
    header: str | None
    preamble: tuple[str, ...]
    """Every line above the first row: titles, comments, blank lines and the header."""
    sample: tuple[list[str], ...]
    ragged: bool
    """Whether rows commonly omit their trailing empty cells."""
    padded: bool
    """Whether whitespace between cells is anything but single spaces."""
    decimal_comma: bool


def sniff_dialect(path: Path, *, header: bool | None = None) -> Dialect:
    """Detect the delimiter, the header and the first data row.

    A header is a non-numeric line above rows that contain numbers. For a table with no numbers, `header=True` takes the
    first line as the header.
    """
    lines: list[str] = []
    rows: dict[int, str] = {}
    character_count = 0
    for index, line in enumerate(read_lines(path)):
        lines.append(line)
        character_count += len(line)
        if not is_blank_or_comment(line):
            rows[index] = line
        if len(rows) == SAMPLE_ROWS or (len(rows) > 2 and character_count > MAX_LINE_BYTES):
            break
    if not rows:
        raise InputError(f"{path.name} is empty: it has no rows. Check that it was written or downloaded in full.")
    candidates = (
        _infer_dialect(path, lines, rows, delimiter, header) for delimiter in detect_delimiters(list(rows.values()))
    )
    return max(candidates, key=_score_dialect)


def read_lines(path: Path) -> Iterator[str]:
    """Yield every line without its terminator, including blank lines and comments."""
    skipped_count = 0
    for chunk in read_chunks(path, _HEAD_BYTES):
        for line in decode_lines(chunk):
            skipped_count = skipped_count + 1 + len(line) // 256 if is_blank_or_comment(line) else 0
            if skipped_count > MAX_SKIPPED_LINES:
                raise make_no_table_error(path.name)
            yield line


def decode_lines(chunk: bytes) -> Iterator[str]:
    return (line.decode(errors="replace").removeprefix("\ufeff") for line in chunk.splitlines())


def read_chunks(path: Path, size: int) -> Iterator[bytes]:
    """Yield chunks of complete lines, of about `size` bytes, up to the end of the file or GFF3's ##FASTA section."""
    remainder = b""
    for data in _iter_decompressed(path, size):
        end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
        first_line_bytes = len(remainder) + (data.find(data[end - 1]) if end else len(data))
        if first_line_bytes > MAX_LINE_BYTES:
            raise InputError(
                f"{path.name} has a line longer than the limit of {MAX_LINE_BYTES >> 20} MB. Check its line endings."
            )
        chunk, remainder = (remainder + memoryview(data)[:end], data[end:]) if end else (b"", remainder + data)
        if b"#" in chunk and b"##FASTA" in chunk:
            remainder = chunk.partition(b"##FASTA")[0]
            break
        if chunk:
            yield chunk
    if remainder:
        yield remainder


def make_no_table_error(file_name: str) -> InputError:
    return InputError(
        f"{file_name} has no table rows in a run of blank, comment or malformed lines longer than the limit of"
        f" {MAX_SKIPPED_LINES:,}. Remove them."
    )


def check_utf_8(file_name: str, cells: Column) -> None:
    """Reject `cells` that contain invalid UTF-8. Invalid bytes are tolerated in comments and unused columns."""
    for cell in cells.filter(pc.match_substring(cells, "\ufffd")):
        raise InputError(f"{file_name} is not UTF-8 text: see {cell.as_py()[:80]!r}. Save it as UTF-8.")


def split_line(line: str, delimiter: str) -> list[str]:
    """Split `line` into unquoted, trimmed cells."""
    if '"' in line and line.count('"') % 2 == 0 and len(line) < csv.field_size_limit():
        line = " ".join(line.split()) if delimiter == WHITESPACE else line
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    else:
        cells = line.split(None if delimiter == WHITESPACE else delimiter)
    return list(map(str.strip, cells))


def detect_delimiters(rows: Sequence[str]) -> list[str]:
    """Return the delimiters that split at least half of `rows`, most likely first."""
    candidates = [
        delimiter for delimiter in "\t;,|" if 2 * sum(len(split_line(row, delimiter)) > 1 for row in rows) >= len(rows)
    ]
    return [*candidates, WHITESPACE]


def _iter_decompressed(path: Path, size: int) -> Iterator[bytes]:
    try:
        # Opened by descriptor, so that xopen detects the compression from the content, not the file name.
        with path.open("rb") as raw_file, open(raw_file.fileno(), "rb", closefd=False) as file:
            is_bgzip = file.peek()[12:16] == _BGZF_EOF_BLOCK[12:16]
            with xopen(file, "rb", threads=0) as stream:
                _check_text(path.name, first_bytes := stream.read(size))
                yield from chain([first_bytes], iter(partial(stream.read, size), b""))
            # A bgzip file that is truncated at a block boundary is still valid gzip.
            if is_bgzip and raw_file.seek(-len(_BGZF_EOF_BLOCK), os.SEEK_END) and raw_file.read() != _BGZF_EOF_BLOCK:
                raise EOFError("the bgzip end block is missing")
    except InputError, MemoryError:
        raise
    except Exception as error:  # each decompressor has its own exception types
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{path.name} cannot be read: {error.strerror}. Check the path.") from error
        raise InputError(f"{path.name} is truncated or corrupt ({error}). Download or copy it again.") from error


def _check_text(file_name: str, first_bytes: bytes) -> None:
    if first_bytes.startswith(b"PK\x03\x04"):
        raise InputError(f"{file_name} is a zip archive or a workbook. Unpack it, or save the table as text.")
    if first_bytes[256:262] == b"\0ustar":
        raise InputError(f"{file_name} is a tar archive. Unpack it, and pass the table that it contains.")
    if b"\0" in first_bytes:
        raise InputError(f"{file_name} is not UTF-8 text. Save it as UTF-8, plain or compressed.")


def _score_dialect(dialect: Dialect) -> tuple[bool, bool, int]:
    """Return the sort key of a candidate dialect.

    A header that matches the rows has priority, then a tab delimiter, so that spaces in a TSV's cells are ignored.
    """
    matching_row_count = sum(len(cells) == len(dialect.names) > 1 for cells in dialect.sample)
    has_header = (
        dialect.header is not None
        and bool(dialect.sample)
        and (dialect.ragged or 2 * matching_row_count >= len(dialect.sample))
    )
    number_count = sum(map(_count_numbers, dialect.sample))
    cell_count = sum(map(len, dialect.sample))
    is_mostly_numeric = 2 * number_count > cell_count  # a few numbers may belong to labels, as in "Cluster 1"
    return has_header, dialect.delimiter == "\t", number_count if is_mostly_numeric else 0


def _infer_dialect(
    path: Path, lines: list[str], data_lines: dict[int, str], delimiter: str, header: bool | None
) -> Dialect:
    """Infer the dialect under the assumption that `delimiter` separates the cells of `data_lines`."""
    rows = {index: split_line(line, delimiter) for index, line in data_lines.items()}
    width = _find_mode(len(cells) for cells in rows.values() if len(cells) > 1) or 1
    if width > MAX_COLUMNS:
        raise InputError(f"{path.name} has more than the limit of {MAX_COLUMNS:,} columns. Remove unused columns.")
    first_row, header_index, names = _find_header(lines, rows, width, delimiter, header)
    start = first_row if header_index is None else header_index + 1
    sample = [cells for index, cells in rows.items() if index >= start]
    if len(names) == width - 1 > 2 and _has_row_numbers(sample):
        names.insert(0, "")  # R omits the name of its row-number column
    while len(names) > width and not names[-1]:
        names.pop()
    short_row_count = sum(len(names) // 2 <= len(cells) < len(names) for cells in sample)
    return Dialect(
        path=path,
        delimiter=delimiter,
        names=_make_unique_names(names),
        header=None if header_index is None else lines[header_index],
        preamble=tuple(lines[:start]),
        sample=tuple(sample),
        ragged=delimiter != WHITESPACE and short_row_count >= max(2, len(sample) / 20),
        padded=delimiter == WHITESPACE and any(line != " ".join(line.split()) for line in lines[start:]),
        decimal_comma=any(_is_comma_fraction(cell) for cells in sample for cell in cells),
    )


def _find_header(
    lines: list[str], rows: dict[int, list[str]], width: int, delimiter: str, header: bool | None
) -> tuple[int, int | None, list[str]]:
    """Return the line index of the first table row, that of the header, and the column names.

    Without a header, its index is None and the names are empty strings.
    """
    number_counts = {index: _count_numbers(cells) for index, cells in rows.items()}
    modal_number_count = _find_mode(filter(None, number_counts.values()))
    typical_rows = [index for index in rows if number_counts[index] >= modal_number_count > 0]
    # A title may be padded with delimiters to the width of the table, but it fills only a cell or two.
    filled_rows = [index for index in rows if _count_non_empty(rows[index]) > width // 2]
    first_row = min([*typical_rows, *filled_rows], default=min(rows))

    # LDSC also lists the variants that a study lacks, so the first rows may contain only IDs.
    has_only_ids = width > 2 and all(
        {*cells[1:]} <= {*MISSING_VALUES} for index, cells in rows.items() if index > first_row
    )
    if typical_rows:
        last_header_index = typical_rows[0] - 1
    elif header or has_only_ids or len(rows) == 1:
        last_header_index = first_row
    else:
        last_header_index = first_row - 1

    candidates = {
        index: split_line(re.sub("^#+ *", "", lines[index]), delimiter)
        for index in range(last_header_index + 1)
        if header is not False and (index in rows or re.match('"?#[^#]', lines[index]))
    }
    ranks = [
        (index in rows, min(width - 1, _count_non_empty(names)), index)
        for index, names in candidates.items()
        if _could_be_header(names, width)
    ]
    if not ranks:
        return first_row, None, [""] * width
    header_index = max(ranks)[-1]
    return first_row, header_index, candidates[header_index]


def _could_be_header(cells: list[str], width: int) -> bool:
    """Return whether `cells` could be the column names of a table with `width` columns."""
    value_count = sum(bool(is_number(cell)) or cell in MISSING_VALUES for cell in cells if cell)
    non_empty_count = _count_non_empty(cells)
    return non_empty_count > width // 2 and len(cells) >= min(width, 3) and value_count <= non_empty_count // 8


def _has_row_numbers(rows: list[list[str]]) -> bool:
    return len({row[0] for row in rows if row[0].isdigit() and row[-1]}) == len(rows)


def _find_mode(counts: Iterable[int]) -> int:
    """Return the most frequent count, or the largest one in a tie."""
    frequencies = Counter(counts)
    return max(frequencies, key=lambda count: (frequencies[count], count), default=0)


def _count_non_empty(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _count_numbers(cells: list[str]) -> int:
    return sum(1 for cell in cells if is_number(cell))


def _make_unique_names(names: list[str]) -> tuple[str, ...]:
    occurrences: Counter[str] = Counter()
    distinct = []
    for number, raw_name in enumerate(names, 1):
        name = raw_name.lstrip("#") or f"column_{number}"
        occurrences[name] += 1
        distinct.append(name if occurrences[name] == 1 else f"{name} ({occurrences[name]})")
    return tuple(distinct)
