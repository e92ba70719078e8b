"""Checks that a command's output file replaces neither one of its inputs nor a file of the lake."""

import os
from collections.abc import Iterable
from pathlib import Path

from gwasprio_dask.errors import InputError
from gwasprio_dask.lake.filesystems import is_remote, redact_location, resolve_location
from gwasprio_dask.lake.layout import CURRENT_KEY, TREES

_DATA_DIRECTORIES = (CURRENT_KEY.partition("/")[0], *(tree for trees in TREES.values() for tree in trees))


def check_output_path(output: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str] | None]) -> None:
    """Raise InputError if `output` is one of `inputs`, under any name, or lies in one that is a directory."""
    target = _resolve_links(output)
    for source in map(_resolve_links, filter(None, inputs)):
        are_local_files = Path(target).is_file() and Path(source).is_file()
        if f"{target}/".startswith(f"{source}/") or (are_local_files and Path(target).samefile(source)):
            raise InputError(
                f"The output {redact_location(target)} would modify the input {redact_location(source)}."
                " Choose another output path."
            )


def check_output_outside_lake_data(output: str, lake_root: str) -> None:
    """Raise InputError if `output` is a Parquet file in a directory that readers of the lake scan."""
    if output.lower().endswith(".parquet"):
        check_output_path(output, (f"{lake_root}/{directory}" for directory in _DATA_DIRECTORIES))


def _resolve_links(location: str | os.PathLike[str]) -> str:
    resolved = resolve_location(os.fspath(location))
    return resolved if is_remote(resolved) else Path(resolved).resolve().as_posix()
