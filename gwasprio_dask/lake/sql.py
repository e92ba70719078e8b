"""DuckDB connections, the loader of the statements in `sql/`, and export of query results."""

import atexit
import shutil
import tempfile
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
from cachetools import cached
lazy import duckdb
lazy from duckdb import DuckDBPyConnection, DuckDBPyRelation

from gwasprio_dask.errors import InputError
from gwasprio_dask.lake.filesystems import stage_output_file

# DuckDB ignores a Dask worker's limits, and its sums are reproducible on one thread only.
_TASK_LIMITS = {"threads": 1, "memory_limit": "2GB"}
_DISABLE_PROGRESS_BAR = "SET enable_progress_bar = false"

# A leading apostrophe stops a spreadsheet from evaluating a value as a formula.
FORMULA_PATTERN = r"(?s)^([=+\-@\t\r].)"
FORMULA_REPLACEMENT = r"'\1"


@cache
def load_statement(name: str) -> str:
    """Return the text of `sql/{name}.sql`."""
    package_directory = Path(__file__).parent.parent
    # A wheel has the directory inside the package; a checkout has it at the repository root.
    sql_directory = (
        package_directory / "_sql" if (package_directory / "_sql").is_dir() else package_directory.parent / "sql"
    )
    return (sql_directory / f"{name}.sql").read_text(encoding="utf-8")


@contextmanager
def connect(**limits: Any) -> Iterator[DuckDBPyConnection]:
    """Yield a private connection that never downloads an extension or spills into the working directory."""
    offline_config = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    # DuckDB creates this directory on demand, and removes it.
    spill_directory = Path(tempfile.gettempdir(), f"gwasprio-{uuid.uuid4().hex}")
    with duckdb.connect(config={**offline_config, **limits, "temp_directory": str(spill_directory)}) as connection:
        connection.execute(_DISABLE_PROGRESS_BAR)
        yield connection


def run_query(name: str, tables: Mapping[str, pa.Table], **parameters: Any) -> pa.Table:
    """Run the statement `name` over the Arrow `tables`, on the calling thread only."""
    with _get_task_database().cursor() as connection:
        connection.execute(_DISABLE_PROGRESS_BAR)
        for table_name, table in tables.items():
            connection.register(table_name, table)
        return connection.sql(load_statement(name), params=parameters).to_arrow_table()


def write_query_result(result: DuckDBPyRelation, location: str) -> None:
    """Write `result` to `location` as Parquet, TSV or CSV, according to the file extension."""
    suffix = location.lower().rpartition(".")[2]
    if suffix not in ("parquet", "tsv", "csv"):
        raise InputError(f"{location} must end in .parquet, .tsv or .csv.")
    with stage_output_file(location) as path:
        if suffix == "parquet":
            result.write_parquet(str(path))
        else:
            _write_delimited(result, path, "\t" if suffix == "tsv" else ",")


def stream_query_result(result: DuckDBPyRelation, stream: BinaryIO) -> None:
    """Write every row of `result` to `stream` as TSV. A query that fails midway writes nothing."""
    with tempfile.TemporaryDirectory(prefix="gwasprio-") as directory:
        path = Path(directory, "result.tsv")
        _write_delimited(result, path, "\t")
        with path.open("rb") as file:
            shutil.copyfileobj(file, stream)
    stream.flush()


def _write_delimited(result: DuckDBPyRelation, path: Path, delimiter: str) -> None:
    expressions = _build_escaped_projection(result.columns, [str(sql_type) for sql_type in result.types])
    result.project(expressions).write_csv(str(path), sep=delimiter)


@cached({}, condition=threading.Condition())
def _get_task_database() -> DuckDBPyConnection:
    """Return the empty database that this process's tasks share. Starting one takes longer than most statements."""
    exit_stack = ExitStack()
    atexit.register(exit_stack.close)
    return exit_stack.enter_context(connect(**_TASK_LIMITS))


def _build_escaped_projection(names: Sequence[str], sql_types: Sequence[str]) -> str:
    """Return a SELECT list that escapes text that a spreadsheet would evaluate as a formula."""
    expressions = []
    for position, (name, sql_type) in enumerate(zip(names, sql_types, strict=True), 1):
        value, alias = f"#{position}", name.replace('"', '""')
        if sql_type == "VARCHAR":
            value = f"regexp_replace({value}, $${FORMULA_PATTERN}$$, $${FORMULA_REPLACEMENT}$$)"
        expressions.append(f'{value} AS "{alias}"')
    return ", ".join(expressions)
