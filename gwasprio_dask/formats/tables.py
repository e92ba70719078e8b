"""Opens text files, Parquet files and directories of either as tables, and processes their blocks on threads."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats.text import MISSING_VALUES
from gwasprio_dask.formats.text.dialect import SAMPLE_ROWS, Dialect, sniff_dialect
from gwasprio_dask.formats.text.reader import Block, ColumnTypes, PendingBlock, read_blocks
lazy from gwasprio_dask.lake.sources import list_directory_files

PARQUET_SIGNATURE = b"PAR1"
_BATCH_ROWS = 1 << 17
_is_sidecar = re.compile(r"(^|/)readme|\.(M|M_5_50|log|tbi|csi|md5)$", re.IGNORECASE).search


@dataclass(frozen=True)
class TableFile:
    path: Path
    name: str
    head: pa.Table
    """The first rows, as strings."""
    read: Callable[[ColumnTypes], Iterator[PendingBlock]]
    """Streams the given columns. Each block is parsed on the thread that calls it."""
    dialect: Dialect | None = None

    @property
    def is_text(self) -> bool:
        return self.dialect is not None

    @property
    def preamble(self) -> tuple[str, ...]:
        return self.dialect.preamble if self.dialect else ()

    @cached_property
    def sample(self) -> dict[str, list[str]]:
        """The non-missing cells of `head`, by column name."""
        return {
            name: [cell for cell in cells if cell not in MISSING_VALUES]
            for name, cells in self.head.to_pydict().items()
        }


def open_tables(path: Path, *, header: bool | None = None) -> list[TableFile]:
    """Open a file, or the Parquet files in a directory, or its text files if it has no Parquet files.

    `header` is passed to `sniff_dialect`.
    """
    if not path.is_dir():
        return [_open_parquet(path, path.name) if has_signature(path, PARQUET_SIGNATURE) else _open_text(path, header)]

    members = [member for member in sorted(list_directory_files(str(path))) if not _is_sidecar(member)]
    if not members:
        raise InputError(f"{path.name} is a directory without tables. Check the path.")
    parquet_members = [
        member for member in members if member.endswith(".parquet") or has_signature(path / member, PARQUET_SIGNATURE)
    ]
    if parquet_members:
        return [_open_parquet(path / member, f"{path.name}/{member}") for member in parquet_members]
    return [_open_text(path / member, header) for member in members]


def has_signature(path: Path, *signatures: bytes) -> bool:
    """Return whether the file starts with one of `signatures`.

    An unreadable file gives False, because the reader that is tried next reports the cause.
    """
    try:
        with path.open("rb") as file:
            return file.read(8).startswith(signatures)
    except OSError:
        return False


def map_in_order[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """Apply `function` to `items` on a thread pool, and yield the results in input order.

    Unlike `Executor.map`, this consumes at most `2 * threads` items ahead, which bounds memory.
    """
    if threads <= 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        futures: deque[Future[Result]] = deque()
        for item in items:
            futures.append(pool.submit(function, item))
            if len(futures) > 2 * threads:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()


def _open_text(path: Path, header: bool | None) -> TableFile:
    dialect = sniff_dialect(path, header=header)
    first_lines = " ".join([*dialect.preamble[:1], *map(" ".join, dialect.sample[:1])])
    if first_lines.lstrip().lower().startswith(("<!doctype", "<html", "<?xml")):
        raise InputError(f"{path.name} is an HTML or XML page, not a table. Its download probably failed: repeat it.")
    rows = [dict(zip(dialect.names, cells + [""] * len(dialect.names), strict=False)) for cells in dialect.sample]
    head = pa.Table.from_pylist(rows, pa.schema(dict.fromkeys(dialect.names, pa.string())))
    return TableFile(path, path.name, head, partial(read_blocks, dialect), dialect)


def _open_parquet(path: Path, name: str) -> TableFile:
    partition_pairs = (directory.split("=", 1) for directory in name.split("/")[1:-1] if "=" in directory)
    partitions = {unquote(key): unquote(value) for key, value in partition_pairs}

    def iter_tables(types: ColumnTypes | None, batch_size: int) -> Iterator[pa.Table]:
        try:
            with pq.ParquetFile(path) as file:
                flat_columns = [field.name for field in file.schema_arrow if not pa.types.is_nested(field.type)]
                types = types or dict.fromkeys([*flat_columns, *partitions], pa.string())
                stored_columns = [column for column in types if column not in partitions]
                for batch in file.iter_batches(batch_size, columns=stored_columns, use_threads=False):
                    columns = {
                        column: _convert_parquet_column(batch[column], types[column]) for column in stored_columns
                    }
                    columns |= {key: pa.repeat(partitions[key], len(batch)) for key in types if key in partitions}
                    yield pa.table(columns).select(list(types))
                if not file.metadata.num_rows:
                    yield pa.schema(types).empty_table()
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{name} is a truncated or corrupt Parquet file. Download or copy it again.") from error

    def read_parquet_blocks(types: ColumnTypes) -> Iterator[PendingBlock]:
        for table in iter_tables(types, _BATCH_ROWS):
            yield partial(Block, table, np.arange(1, len(table) + 1), len(table), {})

    return TableFile(path, name, next(iter_tables(None, SAMPLE_ROWS)), read_parquet_blocks)


def _convert_parquet_column(column: pa.Array, requested_type: pa.DataType) -> pa.Array:
    """Convert a Parquet column to match the text reader: numeric if stored and requested so, otherwise strings."""
    is_numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    return column if is_numeric and requested_type != pa.string() else column.cast(pa.string()).fill_null("")
