"""Show how a file would be parsed, using the same readers as a run but no lake."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal, get_args

import pyarrow as pa
lazy import duckdb
lazy import pyarrow.parquet as pq

from gwasprio_dask.errors import InputError
from gwasprio_dask.genome import BUILDS, CHROMOSOMES, Build
from gwasprio_dask.lake.filesystems import is_remote
from gwasprio_dask.lake.outputs import check_output_path
lazy from gwasprio_dask.formats import reference_data
lazy from gwasprio_dask.formats.genes.gene_sets import read_gene_sets
lazy from gwasprio_dask.formats.genes.gene_table import read_genes
lazy from gwasprio_dask.formats.genes.identifiers import match_genes
lazy from gwasprio_dask.formats.sumstats import convert_sumstats, preview_sumstats
lazy from gwasprio_dask.formats.tracks.liftover import lift_to_build
lazy from gwasprio_dask.formats.tracks.reader import Track, VariantTable, read_track
lazy from gwasprio_dask.lake.manifests import IngestSummary
lazy from gwasprio_dask.lake.sources import fetch_input_file
lazy from gwasprio_dask.lake.sql import write_query_result

Location = str | os.PathLike[str]
FileKind = Literal["sumstats", "genes", "gene-sets", "track"]

_PREVIEW_ROW_COUNT = 10
_MAX_FULL_READ_BYTES = 3 << 20  # a small annotation file is read in full, which identifies its build more reliably
_FILE_NAME_PATTERNS: dict[FileKind, str] = {
    "gene-sets": r"\.(gmt|gmx|gaf)\b",
    "genes": r"\.(gtf|gff3?|gene\.loc)\b|glist",
    "track": r"\.(bed|bedgraph|bg|bedpe|bw|bigwig|\w+peak|annot|ldscore)\b",
}


@dataclass(frozen=True)
class Inspection:
    """The result of `inspect`."""

    name: str
    kind: FileKind
    facts: dict[str, str]
    """The layout, the columns used, the build and the row counts."""
    notes: list[str]
    """What was checked, assumed or excluded."""
    rows: pa.Table
    """The first parsed rows."""
    is_complete: bool
    """False if only the start of the file was read. Counts and checks then apply to that part."""


@dataclass(frozen=True)
class _InspectionRequest:
    path: Path
    scratch_directory: Path
    read_all_rows: bool
    build: Build | None
    columns: Mapping[str, str]
    variant_map: Path | None
    liftover: Path | None
    genes: Path | None

    @property
    def head_only(self) -> bool:
        is_small = self.path.is_file() and self.path.stat().st_size <= _MAX_FULL_READ_BYTES
        return not (self.read_all_rows or is_small)


@dataclass(frozen=True)
class _ParsedFile:
    facts: dict[str, str]
    notes: list[str]
    tables: Iterable[pa.Table]
    """The rows, in chunks."""
    is_complete: bool


def inspect(
    file: Location,
    kind: FileKind | None = None,
    *,
    out: Location | None = None,
    build: Build | None = None,
    columns: Mapping[str, str] | None = None,
    variant_map: Location | None = None,
    liftover: Location | None = None,
    genes: Location | None = None,
) -> Inspection:
    """Parse the start of `file` as a run would, and raise `InputError` if a run would reject it.

    Parameters
    ----------
    kind
        The type of content. By default it is inferred from the file name; most suffixes mean summary statistics.
    out
        Read the entire file, and write its rows to this .tsv, .csv or .parquet file.
    build, columns, variant_map, liftover, genes
        As for `run`.
    """
    for option, value, choices in (("kind", kind, get_args(FileKind)), ("build", build, BUILDS)):
        if value not in (None, *choices):
            raise InputError(f"{option} cannot be {value!r}. Choose one of {', '.join(choices)}.")
    if out is not None:
        check_output_path(out, (file, variant_map, liftover, genes))
    with ExitStack() as stack:
        path = _get_local_path(file, stack)
        file_kind = kind or _infer_kind(path.name)
        if file_kind != "sumstats" and (columns or variant_map):
            raise InputError(
                f"--column and --variant-map are for summary statistics, but {path.name} is read as {file_kind}."
                " Rename the columns in the file instead."
            )
        request = _InspectionRequest(
            path,
            scratch_directory=Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gwasprio-"))),
            read_all_rows=out is not None,
            build=build,
            columns=columns or {},
            variant_map=_get_local_path(variant_map, stack) if variant_map else None,
            liftover=_get_local_path(liftover, stack) if liftover else None,
            genes=_get_local_path(genes, stack) if genes else None,
        )
        try:
            parsed = _parse_file(request, file_kind)
        except InputError as error:
            if kind:
                raise
            raise InputError(f"{error} (It was read as {file_kind}; --as chooses another kind.)") from error
        tables = iter(parsed.tables)
        if (first_table := next(tables, None)) is None:
            raise InputError(f"{path.name} has no row with a value. Check that it is the right file.")
        if out is not None:
            _write_tables(chain([first_table], tables), first_table.schema, os.fspath(out))
        first_rows = first_table[:_PREVIEW_ROW_COUNT]
        return Inspection(path.name, file_kind, parsed.facts, parsed.notes, first_rows, parsed.is_complete)


def _infer_kind(file_name: str) -> FileKind:
    matches = (kind for kind, pattern in _FILE_NAME_PATTERNS.items() if re.search(pattern, file_name.lower()))
    return next(matches, "sumstats")


def _get_local_path(location: Location, stack: ExitStack) -> Path:
    """Return a local path for `location`. A remote file is downloaded, and deleted when `stack` closes."""
    if not is_remote(os.fspath(location)):
        return Path(location).expanduser().absolute()
    return stack.enter_context(fetch_input_file(location))


def _parse_file(request: _InspectionRequest, kind: FileKind) -> _ParsedFile:
    parsers = {"sumstats": _parse_sumstats, "genes": _parse_genes, "gene-sets": _parse_gene_sets, "track": _parse_track}
    return parsers[kind](request)


def _parse_sumstats(request: _InspectionRequest) -> _ParsedFile:
    options: dict[str, Any] = {name: getattr(request, name) for name in ("build", "columns", "variant_map", "liftover")}
    head = preview_sumstats(request.path, **options)
    if not request.read_all_rows:
        return _ParsedFile(
            _describe_study(head.summary), [*head.checks, *head.summary.notes], [head.rows], head.is_complete
        )
    output_directory = request.scratch_directory / "rows"
    summary = convert_sumstats([request.path], output_directory, scratch_directory=request.scratch_directory, **options)
    tables = (
        _prepend_chrom_column(chrom, pq.ParquetFile(output_directory / f"{chrom}.parquet").read())
        for chrom in summary.variants
    )
    return _ParsedFile(_describe_study(summary), [*head.checks, *summary.notes], tables, is_complete=True)


def _describe_study(summary: IngestSummary) -> dict[str, str]:
    facts = {
        "layout": summary.layout,
        "columns": ", ".join(f"{role} = {name}" for role, name in summary.columns.items()),
        "effect allele": summary.effect_allele or "",
        "build": f"{summary.build} ({summary.build_source})" if summary.build else summary.build_source,
        "rows": f"{summary.rows_read:,} = {summary.kept:,} kept + {summary.filtered:,} filtered"
        f" + {summary.rejected:,} rejected",
    }
    for outcome, counts in (("filtered", summary.filtered_reasons), ("rejected", summary.rejected_reasons)):
        facts[outcome] = "; ".join(f"{count:,}: {reason}" for reason, count in counts.items())
    return {name: fact for name, fact in facts.items() if fact}


def _parse_genes(request: _InspectionRequest) -> _ParsedFile:
    genes = read_genes(request.path, head_only=request.head_only)
    facts = {"layout": genes.layout, "build": _describe_build(request, genes.builds), "genes": f"{len(genes.table):,}"}
    return _ParsedFile(facts, list(genes.notes), [genes.table.drop_columns("gene")], not request.head_only)


def _parse_gene_sets(request: _InspectionRequest) -> _ParsedFile:
    gene_sets = read_gene_sets(request.path)
    genes = read_genes(request.genes or reference_data.get_genes_path(request.build or BUILDS[-1])).table
    matched = match_genes(gene_sets.table, genes, request.path.name)
    rows = pa.table({"set": matched.table["gene_set"], "symbol": genes["name"].take(matched.table["gene"])})
    rows = rows.group_by(["set", "symbol"], use_threads=False).aggregate([])  # a gene may have several copies
    facts = {"layout": gene_sets.layout, "sets": f"{len(rows['set'].unique()):,}", "memberships": f"{len(rows):,}"}
    return _ParsedFile(facts, [*gene_sets.notes, *matched.notes], [rows], is_complete=True)


def _parse_track(request: _InspectionRequest) -> _ParsedFile:
    # Whether the chain file applies depends on the track's build, which is inferred from the entire file.
    head_only = request.head_only and not request.liftover
    track = read_track(request.path, head_only=head_only)
    if request.liftover:
        track = lift_to_build(track, request.path.name, request.liftover, request.build)
    facts = {"layout": track.layout, "build": _describe_build(request, track.builds)}
    if not isinstance(track, VariantTable):
        return _ParsedFile(facts, list(track.notes), _iter_interval_tables(track), not head_only)
    chrom, pos, *annotation_names = track.table.column_names
    value_names = annotation_names if len(annotation_names) > 1 else ["score"]
    rows = track.table.select([chrom, pos, pos, *annotation_names])
    rows = rows.rename_columns([chrom, "first_base", "last_base", *value_names])
    return _ParsedFile(facts | {"annotations": ", ".join(annotation_names)}, list(track.notes), [rows], not head_only)


def _iter_interval_tables(track: Track) -> Iterator[pa.Table]:
    for chrom in CHROMOSOMES:
        for state, read_layer in track.layers.items():
            intervals = read_layer(chrom)
            table = pa.table(
                {"first_base": intervals.first_base, "last_base": intervals.last_base, "score": intervals.value}
            )
            if len(table):
                table = _prepend_chrom_column(chrom, table)
                yield table.append_column("state", pa.repeat(state, len(table))) if state else table


def _prepend_chrom_column(chrom: str, table: pa.Table) -> pa.Table:
    return table.add_column(0, "chrom", pa.repeat(chrom, len(table)))


def _describe_build(request: _InspectionRequest, compatible_builds: tuple[Build, ...]) -> str:
    """Return `compatible_builds` as text, or raise `InputError` if they exclude `request.build`."""
    text = " or ".join(compatible_builds) or "another build than GRCh37 and GRCh38"
    if request.build and request.build not in compatible_builds:
        raise InputError(f"{request.path.name} is in {text}, not {request.build}. Use its {request.build} version.")
    return f"{text} (the rows read do not show which)" if compatible_builds == BUILDS else text


def _write_tables(tables: Iterable[pa.Table], schema: pa.Schema, output_path: str) -> None:
    batches = (batch for table in tables for batch in table.to_batches())
    with duckdb.connect(config={"threads": 1}) as connection:
        write_query_result(connection.from_arrow(pa.RecordBatchReader.from_batches(schema, batches)), output_path)
