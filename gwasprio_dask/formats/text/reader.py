"""Parses chunks of lines into Arrow tables. A chunk with irregular lines is normalised before Arrow parses it."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats.text.dialect import (
    MAX_LINE_BYTES,
    MAX_SKIPPED_LINES,
    WHITESPACE,
    Dialect,
    check_utf_8,
    decode_lines,
    is_blank_or_comment,
    make_no_table_error,
    read_chunks,
    sniff_dialect,
    split_line,
)
from gwasprio_dask.formats.text.numbers import MISSING_VALUES, Column

# Must not exceed the line limit, because only lines that cross a chunk boundary are checked against it.
_CHUNK_BYTES = MAX_LINE_BYTES
_SPACE, _TAB, _LF, _CR = b" \t\n\r"


type ColumnTypes = Mapping[str, pa.DataType]
type PendingBlock = Callable[[], Block]


@dataclass(frozen=True)
class Block:
    """The rows of one chunk. Line numbers count from 1 within the chunk."""

    table: pa.Table
    line_numbers: NDArray[np.int64]
    line_count: int
    malformed: dict[int, str]
    """Lines with too few or too many cells."""
    terminated: bool = True
    """Whether the last line has a line ending."""


def read_blocks(dialect: Dialect, types: ColumnTypes) -> Iterator[PendingBlock]:
    """Yield one callable per chunk, which parses the columns in `types` on the calling thread.

    Blank lines, comments and repeated headers are skipped. Numeric types are a fast path: if a cell does not convert,
    every column of its block is returned as strings.
    """
    lines_to_skip = len(dialect.preamble)
    for chunk in read_chunks(dialect.path, _CHUNK_BYTES):
        if lines_to_skip:
            skipped = [line[0] for line in islice(re.finditer(rb"[^\r\n]*(\r\n?|\n)|.+", chunk), lines_to_skip)]
            chunk, lines_to_skip = chunk[sum(map(len, skipped)) :], lines_to_skip - len(skipped)
        if chunk:
            yield partial(_parse_chunk, chunk, dialect, types)


def iter_validated_tables(file_name: str, blocks: Iterable[PendingBlock], line_offset: int) -> Iterator[pa.Table]:
    """Parse `blocks` and yield their tables, raising `InputError` at the first malformed line."""
    for block in (pending() for pending in blocks):
        for line, content in block.malformed.items():
            raise InputError(
                f"{file_name}: line {line_offset + line} has more or fewer columns than the other lines:"
                f" {content[:80]!r}. Correct or remove it."
            )
        line_offset += block.line_count
        yield block.table


def read_table(source: Path | Dialect, columns: Sequence[str] | None = None) -> pa.Table:
    """Read an entire text file as string columns, raising `InputError` at the first malformed line."""
    dialect = sniff_dialect(source) if isinstance(source, Path) else source
    types = dict.fromkeys(columns or dialect.names, pa.string())
    tables = iter_validated_tables(dialect.path.name, read_blocks(dialect, types), len(dialect.preamble))
    return pa.concat_tables([pa.schema(types).empty_table(), *tables])


def _parse_chunk(chunk: bytes, dialect: Dialect, types: ColumnTypes) -> Block:
    has_comment = b"#" in chunk and (chunk.startswith(b"#") or b"\n#" in chunk or b"\r#" in chunk)
    if not has_comment:
        with suppress(pa.ArrowInvalid):
            table = _read_csv(chunk, dialect, types)
            all_text = set(table.schema.types) == {pa.string()}  # a repeated header fails numeric conversion
            has_header = all_text and dialect.header and dialect.header.encode() in chunk
            may_have_blank_row = all(map(_has_empty_cell, table.columns))
            if not has_header and not may_have_blank_row:
                return Block(table, np.arange(1, len(table) + 1), len(table), {})
    return _parse_irregular_chunk(chunk, dialect, types)


def _has_empty_cell(column: Column) -> bool:
    return bool(pc.any(pc.equal(column, "")).as_py() if pa.types.is_string(column.type) else column.null_count)


def _read_csv(chunk: bytes, dialect: Dialect, types: ColumnTypes) -> pa.Table:
    """Parse `chunk` into exactly one row per line, or raise `ArrowInvalid`."""
    has_quotes = b'"' in chunk
    read_csv = partial(
        pyarrow.csv.read_csv,
        pa.py_buffer(_collapse_whitespace(chunk) if dialect.padded else chunk),
        pyarrow.csv.ReadOptions(column_names=dialect.names, use_threads=False, block_size=len(chunk) + 1),
        pyarrow.csv.ParseOptions(delimiter=dialect.delimiter, quote_char=has_quotes and '"', ignore_empty_lines=False),
    )
    decimal_point = "," if dialect.decimal_comma else "."
    make_convert_options = partial(
        pyarrow.csv.ConvertOptions, include_columns=list(types), null_values=MISSING_VALUES, decimal_point=decimal_point
    )
    try:
        table = read_csv(make_convert_options(column_types=types, check_utf8=not chunk.isascii()))
    except pa.ArrowInvalid:
        table = read_csv(make_convert_options(column_types=dict.fromkeys(types, pa.string())))
    if chunk[-1] not in (_LF, _CR) or (has_quotes and len(table) != chunk.count(_LF if _LF in chunk else _CR)):
        raise pa.ArrowInvalid("a line is unterminated or has an unclosed quote")

    columns = dict(zip(types, table.columns, strict=True))
    has_spaces = dialect.delimiter != WHITESPACE and _SPACE in chunk
    for name, column in columns.items():
        if has_spaces and column.type == pa.string():
            columns[name] = pc.ascii_trim(column, ' "')
        if dialect.decimal_comma and types[name] == pa.int64() != column.type:
            columns[name] = pc.replace_substring_regex(columns[name], r"^(\d{1,3})\.(\d{3})$", r"\1\2")
    return pa.table(columns)


def _collapse_whitespace(chunk: bytes) -> NDArray[np.uint8]:
    """Collapse the whitespace between aligned columns, such as PLINK's, to single spaces."""
    codes = np.frombuffer(chunk, np.uint8)
    keep = codes > _SPACE
    keep[1:] |= keep[:-1]
    keep |= codes == _LF
    mask = pa.Array.from_buffers(pa.bool_(), len(keep), [None, pa.py_buffer(np.packbits(keep, bitorder="little"))])
    kept: NDArray[np.uint8] = np.array(pa.array(codes).filter(mask))
    kept[kept == _TAB] = _SPACE
    line_ends = np.flatnonzero(kept[1:] == _LF)
    kept[line_ends[kept[line_ends] == _SPACE]] = _CR  # a trailing space would start another cell
    return kept


def _parse_irregular_chunk(chunk: bytes, dialect: Dialect, types: ColumnTypes) -> Block:
    """Parse `chunk` line by line, skipping comments and repeated headers and collecting malformed lines."""
    file_name, width = dialect.path.name, len(dialect.names)
    rows: dict[int, str] = {}
    malformed: dict[int, str] = {}
    for line_number, line in enumerate(decode_lines(chunk), 1):
        if line_number > MAX_SKIPPED_LINES + 10 * len(rows):
            raise make_no_table_error(file_name)
        if is_blank_or_comment(line) or line == dialect.header:
            continue
        if line.count(dialect.delimiter) == width - 1 and not dialect.padded and '"' not in line:
            rows[line_number] = line
        elif cells := _split_to_width(line, dialect):
            rows[line_number] = dialect.delimiter.join('"' + cell.replace('"', '""') + '"' for cell in cells)
        else:
            malformed[line_number] = line
    if not rows and len(chunk) > MAX_LINE_BYTES // 2:
        raise make_no_table_error(file_name)
    terminated = chunk[-1] in (_LF, _CR)
    if not terminated and line_number in malformed:
        raise InputError(f"{file_name} is truncated: it ends in the middle of a row. Download or copy it again.")
    normalised = "\n".join([*rows.values(), ""]).encode()
    table = _read_csv(normalised, replace(dialect, padded=False), types) if rows else pa.schema(types).empty_table()
    for column in table.columns:
        if column.type == pa.string() and not normalised.isascii():
            check_utf_8(file_name, column)
    return Block(table, np.fromiter(rows, np.int64), line_number, malformed, terminated)


def _split_to_width(line: str, dialect: Dialect) -> list[str] | None:
    """Split `line` into exactly one cell per column, or return None if no split gives that many."""
    width, cells = len(dialect.names), split_line(line, dialect.delimiter)
    candidates = [cells if any(cells[width:]) else cells[:width]]
    if dialect.delimiter == WHITESPACE:  # a doubled separator may stand for an empty cell
        candidates += [split_line(line, "\t"), line.split(" ")]
    if dialect.delimiter == "\t" and (len(cells) == 1 or not dialect.ragged):
        candidates.append(split_line(line, WHITESPACE))
    if dialect.ragged:
        candidates.append(cells + [""] * (width - len(cells)))
    return next((candidate for candidate in candidates if len(candidate) == width), None)
