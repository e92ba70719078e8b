"""Exports a run as a Hive tree of Parquet files without the `run` level. The tree never mixes two runs of a trait."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from gwasprio_dask.errors import InputError
from gwasprio_dask.genome import CHROMOSOMES
from gwasprio_dask.lake.filesystems import is_remote, map_concurrently
from gwasprio_dask.lake.layout import FORMAT_KEY, escape_partition_value
from gwasprio_dask.lake.manifests import RunManifest, read_sumstats_manifest
from gwasprio_dask.lake.parquet import VariantWriter
from gwasprio_dask.lake.schemas import ALLELE_COLUMNS, ASSUMED_ALLELE_COLUMN
from gwasprio_dask.lake.store import Store
from gwasprio_dask.methods.registry import REGISTRY

type ExportedKeys = dict[tuple[str, str], list[str]]
"""The keys of an export's files, by method and trait."""

_KEY_PATTERN = re.compile(
    rf"method=(?P<method>\w+)/trait=(?P<trait>[^/]+)/chrom=({'|'.join(CHROMOSOMES)})/part-0\.parquet"
)


def list_exported_keys(target: Store) -> ExportedKeys:
    """Return the files of earlier exports to `target`, under any escaping of a trait's name."""
    keys: ExportedKeys = {}
    for key in target.list_sizes_under(f"method={method}" for method in REGISTRY):
        if match := _KEY_PATTERN.fullmatch(key):
            keys.setdefault((match["method"], unquote(match["trait"])), []).append(key)
    return keys


def export_hive_tree(store: Store, run: RunManifest, target: Store, previous_keys: ExportedKeys) -> str:
    """Write every file of `run` to a temporary directory, then replace the trait's earlier export. Return its URL."""
    _prepare_target(store, target)
    directory = f"method={run.method}/trait={escape_partition_value(run.trait)}"
    is_assumed = read_sumstats_manifest(store, run.study).is_effect_allele_assumed
    # On the target's file system, storing a file is a rename. The names match no reader's *.parquet.
    with tempfile.TemporaryDirectory(prefix=".gwasprio-", dir=None if is_remote(target.root) else target.root) as name:

        def stage_chromosome(chrom: str) -> tuple[str, Path]:
            path = Path(name, chrom)
            with VariantWriter(path, "snappy") as writer:
                for rows in _iter_labelled_rows(store, run, chrom, is_assumed):
                    writer.write(rows)
            target.flush(path)
            return f"{directory}/chrom={chrom}/part-0.parquet", path

        paths = dict(map_concurrently(stage_chromosome, run.variants))
        target.delete(previous_keys.get((run.method, run.trait), []))
        try:
            target.put_files(paths)
        except BaseException:
            with suppress(OSError):  # a subset of the chromosomes would pass for the whole run
                target.delete(list(paths))
            raise
    return target.get_url(directory)


def _prepare_target(store: Store, target: Store) -> None:
    if target.read(FORMAT_KEY) or f"{target.root}/".startswith(store.get_url("")):
        raise InputError(f"{target.root} is a lake or lies inside one. Export to a separate directory.")
    if not is_remote(target.root):
        try:
            Path(target.root).mkdir(parents=True, exist_ok=True)
        except FileExistsError, NotADirectoryError:
            raise InputError(f"{target.root} is a file, not a directory. Specify another output directory.") from None


def _iter_labelled_rows(store: Store, run: RunManifest, chrom: str, is_assumed: bool) -> Iterator[pa.Table]:
    """Yield each row group with its run ID and effect-allele mark. Reading validates the page checksums."""
    run_id = pa.array([run.run])
    for rows in store.iter_row_groups(run.dataset.get_chromosome_key(chrom), None, ALLELE_COLUMNS):
        run_ids = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), len(rows)), run_id)
        yield rows.append_column("run", run_ids).append_column(ASSUMED_ALLELE_COLUMN, pa.repeat(is_assumed, len(rows)))
