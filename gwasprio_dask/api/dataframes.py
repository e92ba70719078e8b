"""Write data frames and other in-memory inputs as Parquet files, which every worker can read like any other input."""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gwasprio_dask.errors import InputError
from gwasprio_dask.lake.layout import INLINE_INPUT_PREFIX
from gwasprio_dask.lake.leases import hold_writer_lease
from gwasprio_dask.lake.opening import create_store, open_for_writing
from gwasprio_dask.lake.store import Store, make_scratch_key

_SINGLE_FRAME_OPTIONS = ("genes", "scores", "tissue_scores")
_MAX_FILE_STEM_LENGTH = 100


class InputStagingArea(ExitStack):
    """Copies in-memory inputs into the lake or, in a dry run, into a temporary directory.

    `get_lake_location` is called, and the lake accessed, only if there is an input to stage.
    """

    def __init__(self, get_lake_location: Callable[[], str | os.PathLike[str]], dry_run: bool) -> None:
        super().__init__()
        self._get_lake_location, self._dry_run = get_lake_location, dry_run

    def stage_annotations(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return `options` with each in-memory annotation replaced by the URL of a file.

        The files persist after this context exits, because `status` reads them.
        """
        directory = self._make_temporary_directory()

        def upload_file(value: Any) -> Any:
            if isinstance(value, list):
                return [upload_file(item) for item in value]
            if not isinstance(value, Path) or not value.is_relative_to(directory):
                return value
            key, content = INLINE_INPUT_PREFIX + value.relative_to(directory).as_posix(), value.read_bytes()
            if self._store.read(key) != content:
                self._store.write(key, content)
            return self._store.get_url(key)

        return {name: upload_file(value) for name, value in write_annotation_files(options, directory).items()}

    def stage_study(self, frame: Any, trait: str) -> str:
        """Write `frame` as a directory of Parquet files that is deleted when this context exits, and return its URL.

        A Dask frame is computed and written one partition at a time.
        """
        store, prefix = self._store, f"{make_scratch_key()}/frame"
        self.callback(lambda: store.delete(list(store.list_sizes(prefix))))
        partitions = (partition.compute() for partition in frame.partitions) if _is_dask_frame(frame) else [frame]
        for index, partition in enumerate(partitions):
            try:
                table = pa.table(partition)
            except (TypeError, ValueError) as error:
                raise InputError(f"The frame of {trait} cannot be read as a table: {error}") from error
            store.write_table(f"{prefix}/part-{index:06}.parquet", table, use_dictionary=False)
        return store.get_url(prefix)

    @cached_property
    def _store(self) -> Store:
        if self._dry_run:
            return create_store(self._make_temporary_directory())
        store = open_for_writing(create_store(self._get_lake_location()))
        self.enter_context(hold_writer_lease(store, []))
        return store

    def _make_temporary_directory(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="gwasprio-")))


def write_annotation_files(options: Mapping[str, Any], output_directory: Path) -> dict[str, Any]:
    """Write each in-memory annotation in `options` to `output_directory/DIGEST/NAME.parquet`.

    Parameters
    ----------
    options
        Settings. `gene_sets` may be `{set: genes}` or a frame, `tracks` may be `{name: frame}` or a frame, and either
        may be a list of those and of paths. `genes`, `scores` and `tissue_scores` may be a frame, and `gene_scores`
        a frame or a list of frames and paths.
    output_directory
        Created only if there is an annotation to write.

    Returns
    -------
    `options` with a `Path` for each file written. Equal content gives the same path and bytes in every frame library.
    """
    converted = dict(options)
    for option in _SINGLE_FRAME_OPTIONS:
        if _is_frame(options.get(option)):
            converted[option] = _write_table(_convert_to_arrow(options[option], option), option, output_directory)
    if (gene_sets := options.get("gene_sets")) is not None:
        converted["gene_sets"] = [_write_gene_sets(value, output_directory) for value in ensure_list(gene_sets)]
    if (gene_scores := options.get("gene_scores")) is not None:
        converted["gene_scores"] = [_write_gene_scores(value, output_directory) for value in ensure_list(gene_scores)]
    if (tracks := options.get("tracks")) is not None:
        converted["tracks"] = [file for value in ensure_list(tracks) for file in _write_tracks(value, output_directory)]
    return converted


def ensure_list(value: Any) -> list[Any]:
    """Return a list or tuple as a list, and wrap any other `value` in one."""
    return list(value) if isinstance(value, list | tuple) else [value]


def _is_frame(value: Any) -> bool:
    # pandas, Polars, Arrow and DuckDB implement the Arrow stream protocol.
    return hasattr(value, "__arrow_c_stream__") or _is_dask_frame(value)


def _is_dask_frame(value: Any) -> bool:
    return hasattr(value, "partitions")


def _write_gene_sets(value: Any, output_directory: Path) -> Any:
    """Write a frame or mapping of gene sets and return its path. Any other `value` is returned unchanged."""
    if _is_frame(value):
        return _write_table(_convert_to_arrow(value, "gene_sets"), "gene_sets", output_directory)
    if not isinstance(value, Mapping):
        return value
    memberships: set[tuple[str, str]] = set()
    for name, genes in value.items():
        if isinstance(genes, str | os.PathLike) or not isinstance(genes, Iterable):
            raise InputError(f"gene_sets[{name!r}] is {genes!r}, not a list of genes. Write {{'set': ['APOE', ...]}}.")
        memberships.update((str(name), str(gene)) for gene in genes)
    if not memberships:
        raise InputError("gene_sets contains no genes. To use no gene sets, pass gene_sets=[].")
    # The iteration order of a Python set differs between processes.
    set_names, gene_names = zip(*sorted(memberships), strict=True)
    return _write_table(pa.table({"set": set_names, "gene": gene_names}), "gene_sets", output_directory)


def _write_gene_scores(value: Any, output_directory: Path) -> Any:
    """Write a frame of gene scores and return its path. Any other `value` is returned unchanged."""
    if not _is_frame(value):
        return value
    if _is_dask_frame(value):
        value = value.compute()
    # pandas users keep the genes of a matrix in an unnamed index, which `_convert_to_arrow` drops.
    if hasattr(value, "rename_axis") and value.index.names == [None] and value.index.inferred_type == "string":
        value = value if "gene" in value.columns else value.rename_axis("gene")
    return _write_table(_convert_to_arrow(value, "gene_scores"), "gene_scores", output_directory)


def _write_tracks(value: Any, output_directory: Path) -> list[Any]:
    """Write a frame or mapping of frames and return the paths. Any other `value` is returned in a list."""
    if _is_frame(value):
        value = {"track": value}
    if not isinstance(value, Mapping):
        return [value]
    return [
        _write_table(_convert_to_arrow(frame, f"tracks[{name!r}]"), str(name), output_directory)
        for name, frame in value.items()
    ]


def _convert_to_arrow(frame: Any, option_name: str) -> pa.Table:
    """Return `frame` with canonical column types, and without the index and metadata that differ between libraries."""
    if not _is_frame(frame):
        raise InputError(f"{option_name} is a {type(frame).__name__}, not a pandas, Polars, Arrow or Dask frame.")
    try:
        table = pa.table(frame.compute() if _is_dask_frame(frame) else frame)
        columns = {name: table[name] for name in table.column_names if not name.startswith("__index_level_")}
        return pa.table({name: _cast_to_canonical_type(column).combine_chunks() for name, column in columns.items()})
    except (TypeError, ValueError, KeyError, NotImplementedError) as error:
        raise InputError(
            f"{option_name} cannot be read as a table: {error}. Give each column a single scalar type."
        ) from error


def _cast_to_canonical_type(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_integer(column.type):
        return column.cast(pa.int64())
    return column.cast(pa.float64() if pa.types.is_floating(column.type) else pa.string())


def _write_table(table: pa.Table, name: str, output_directory: Path) -> Path:
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer, store_schema=False)
    content = buffer.getvalue()
    file_stem = re.sub(r"[/\\\x00-\x1f]|^\.", "-", name)[:_MAX_FILE_STEM_LENGTH] or "track"
    path = output_directory / hashlib.sha256(content).hexdigest()[:16] / f"{file_stem}.parquet"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path
