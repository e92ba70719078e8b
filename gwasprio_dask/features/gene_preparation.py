"""Build the gene design matrix from the built-in data and the user's gene sets and gene scores."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
lazy from scipy import sparse

from gwasprio_dask.features import gene_features
from gwasprio_dask.features.annotations import PreparedAnnotation, build_indicator_matrix
from gwasprio_dask.formats.genes.gene_scores import read_gene_scores
from gwasprio_dask.formats.genes.identifiers import map_to_entrez
from gwasprio_dask.lake.store import Json
from gwasprio_dask.stats.arrays import Floats, Ints

_EXPRESSION_SCALE, _SUMMARY_SCALE = 0.25, 0.5
_REFERENCE_SET_SIZE, _SET_SIZE_EXPONENT = 50, -0.25
_MIN_BUILTIN_SET_SIZE = 5
_MAX_GENE_SCORE_VARIANCE = 8.0  # of all the user's scores together: about that of the built-in expression
_HEAVY_TAIL_RATIO = 20  # the maximum over the median, in absolute value
_LOG_OFFSET_FRACTION = 0.2  # of the median
_MIN_PROFILE_COLUMNS, _MIN_PROFILE_SHARED_VARIANCE = 5, 0.5
_GENE_LISTS = pa.list_(pa.int32())


@dataclass(frozen=True)
class _NumericColumns:
    kind: str
    names: list[str]
    values: Floats
    """Columns by genes."""
    scale: float


def prepare_gene_scores(
    save: Callable[[str, pa.Table], None], paths: Sequence[Path], genes: PreparedAnnotation
) -> Json:
    """Match the user's scores to `genes`, and save a column for each score."""
    columns: dict[str, Floats] = {}
    name_counts: Counter[str] = Counter()
    notes, unmatched = [], {}
    for path in paths:
        scores = read_gene_scores(path, genes.read_table("genes"))
        for name, values in zip(scores.names, _normalise_gene_scores(scores.values), strict=True):
            name_counts[name] += 1
            columns[name if name_counts[name] == 1 else f"{name} ({name_counts[name]})"] = values
        notes += [f"{path.name}: {note}" for note in scores.notes]
        unmatched[path.name] = scores.unmatched
    save("gene_scores", pa.table(columns))
    return {"notes": notes, "gene_scores": len(columns), "unmatched": unmatched}


def prepare_gene_features(
    save: Callable[[str, pa.Table], None],
    paths: Sequence[Path],
    genes: PreparedAnnotation,
    *supplied: PreparedAnnotation,
) -> Json:
    """Save the design matrix of `genes`.

    `paths` holds the built-in values and, unless the user wants no gene sets, the built-in collections. `supplied`
    holds the user's prepared gene sets and gene scores, if there are any.
    """
    entrez = _get_entrez_ids(genes.read_table("genes"))
    tables = {kind: prepared.read_table(kind) for prepared in supplied for kind in [prepared.dataset.labels["kind"]]}
    groups = list(_iter_builtin_columns(paths[0], entrez))
    if scores := tables.get("gene_scores"):
        scale = min(_SUMMARY_SCALE, np.sqrt(_MAX_GENE_SCORE_VARIANCE / scores.num_columns))
        groups.append(_NumericColumns(gene_features.GENE_SCORE, scores.column_names, np.array(scores.columns), scale))
    values = _standardise(np.concatenate([group.values for group in groups]))
    is_varying = (np.abs(values) > 0).any(axis=1)
    numeric_rows = [(name, group.kind, group.scale) for group in groups for name in group.names]
    rows = [row for row, is_kept in zip(numeric_rows, is_varying, strict=True) if is_kept]

    gene_sets = tables.get("gene_sets", pa.schema({"name": pa.string(), "genes": _GENE_LISTS}).empty_table())
    for path in paths[1:]:
        builtin = _read_builtin_sets(path, entrez)
        is_replaced = pc.is_in(builtin["name"], gene_sets["name"].combine_chunks())
        gene_sets = pa.concat_tables([builtin.filter(pc.invert(is_replaced)), gene_sets.cast(builtin.schema)])
    set_scales = (pc.list_value_length(gene_sets["genes"]).to_numpy() / _REFERENCE_SET_SIZE) ** _SET_SIZE_EXPONENT
    rows += [
        (name, gene_features.GENE_SET, scale)
        for name, scale in zip(gene_sets["name"].to_pylist(), set_scales, strict=True)
    ]

    schema = pa.schema({"name": pa.string(), "kind": pa.string(), "scale": pa.float32()})
    save("columns", pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema))
    save("values", pa.table({"value": values[is_varying].ravel()}))
    save("memberships", gene_sets.select(["genes"]))
    return {"columns": dict(Counter(kind for _, kind, _ in rows))}


def _get_entrez_ids(genes: pa.Table) -> pa.Array:
    entrez = genes["entrez"]
    if entrez.null_count:
        entrez = pc.coalesce(entrez, map_to_entrez(genes["ensembl"]), map_to_entrez(genes["name"]))
    return entrez.combine_chunks()


def _find_rows(entrez: pa.Array, builtin_entrez: pa.Array | pa.ChunkedArray) -> Ints:
    """Return the index of each of `entrez` in `builtin_entrez`, or -1."""
    return np.asarray(pc.index_in(entrez, builtin_entrez.cast(pa.string())).fill_null(-1))


def _iter_builtin_columns(path: Path, entrez: pa.Array) -> Iterator[_NumericColumns]:
    table = pq.ParquetFile(path).read(use_threads=False)
    rows = _find_rows(entrez, table["entrez"])

    def select_kind(kind: str) -> tuple[list[str], Floats]:
        columns = [name for name in table.column_names if name.startswith(f"{kind}: ")]
        values = np.array([table[name].to_numpy() for name in columns], dtype=np.float32)
        return [name.removeprefix(f"{kind}: ") for name in columns], np.where(rows >= 0, values[:, rows], np.nan)

    for kind in (gene_features.TISSUE, gene_features.CELL_TYPE):
        names, log_expression = select_kind(kind)
        specificity = log_expression - _compute_known_means(log_expression, axis=0)
        yield _NumericColumns(kind, names, specificity, _EXPRESSION_SCALE)
        summaries = [
            _compute_known_means(log_expression, axis=0),
            np.sqrt(_compute_known_means(specificity**2, axis=0)),
        ]
        summary_names = [f"{statistic} of expression over {kind}s" for statistic in ("mean", "SD")]
        yield _NumericColumns(gene_features.EXPRESSION_SUMMARY, summary_names, np.vstack(summaries), _SUMMARY_SCALE)
    yield _NumericColumns(gene_features.CONSTRAINT, *select_kind(gene_features.CONSTRAINT), _SUMMARY_SCALE)


def _read_builtin_sets(path: Path, entrez: pa.Array) -> pa.Table:
    """Return the name and the sorted gene indices of each set with enough genes in the gene table."""
    table = pq.ParquetFile(path).read(use_threads=False).combine_chunks()
    lists = table["entrez"].chunk(0)
    ids = pc.dictionary_encode(lists.values)
    id_lists = pa.chunked_array([pa.ListArray.from_arrays(lists.offsets, ids.indices)])
    rows = _find_rows(entrez, ids.dictionary)
    genes = np.flatnonzero(rows >= 0)
    id_to_gene = sparse.csr_array(
        (np.ones(len(genes), np.float32), (rows[genes], genes)), (len(ids.dictionary), len(rows))
    )
    memberships = (build_indicator_matrix(id_lists, len(ids.dictionary)) @ id_to_gene).tocsc().tocsr()
    gene_lists = pa.ListArray.from_arrays(memberships.indptr.astype(np.int32), memberships.indices.astype(np.int32))
    gene_sets = pa.table({"name": table["name"], "genes": gene_lists})
    return gene_sets.filter(np.diff(memberships.indptr) >= _MIN_BUILTIN_SET_SIZE)


def _normalise_gene_scores(values: Floats) -> Floats:
    """Return one file's scores (columns by genes) standardised, with heavy-tailed columns on a logarithmic scale.

    Columns that share most of their variance, as expression profiles do, are taken relative to each gene's mean.
    """
    values = values.copy()
    for column in values:
        magnitudes = np.abs(column[np.abs(column) > 0])
        if magnitudes.max() > _HEAVY_TAIL_RATIO * (median := np.median(magnitudes)):
            column[:] = np.arcsinh(column / (_LOG_OFFSET_FRACTION * median))
    values = _standardise(values)
    gene_means = _compute_known_means(values, axis=0)
    is_profile = len(values) >= _MIN_PROFILE_COLUMNS and np.nanvar(gene_means) > _MIN_PROFILE_SHARED_VARIANCE
    return _standardise(values - gene_means) if is_profile else values


def _compute_known_means(values: Floats, axis: int) -> Floats:
    """Return `np.nanmean` with `keepdims`, but without its warning for a slice that is all NaN."""
    is_known = ~np.isnan(values)
    counts = is_known.sum(axis, dtype=np.float32, keepdims=True)
    return np.asarray(np.where(is_known, values, 0).sum(axis, keepdims=True) / np.where(counts, counts, np.nan))


def _standardise(values: Floats) -> Floats:
    """Give each row a mean of 0 and an SD of 1 over its known values. A constant row becomes 0."""
    centred = values - _compute_known_means(values, axis=1)
    sd = np.sqrt(_compute_known_means(centred**2, axis=1))
    return np.asarray(centred / np.where(sd > 0, sd, 1), dtype=np.float32)
