"""Read gene scores: a row for each gene, and a numeric column for each score."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import annotation_table
from gwasprio_dask.formats.annotation_table import AnnotationTable, is_missing, is_numeric_column, is_unnamed
from gwasprio_dask.formats.genes import identifiers
from gwasprio_dask.formats.genes.gene_table import MAX_GENE_ROWS
from gwasprio_dask.stats.arrays import Floats

MAX_SCORE_COLUMNS = 2_000

# Stable identifiers come first: symbols change between releases.
_GENE_COLUMNS = (
    *(*identifiers.ENSEMBL_COLUMNS, *identifiers.ENTREZ_COLUMNS, "geneid"),
    *(*identifiers.SYMBOL_COLUMNS, "gene", "genes"),
)
_POSITION_COLUMNS = (*annotation_table.CHROM_COLUMNS, *annotation_table.START_COLUMNS, *annotation_table.END_COLUMNS)
_NON_SCORE_COLUMNS = frozenset({*_GENE_COLUMNS, *_POSITION_COLUMNS, "strand", "tss", "hgncid", "taxid"})
_EXPECTED_LAYOUT = "Give a header, a row for each gene (symbol, Entrez id or Ensembl id) and a column for each score."


@dataclass(frozen=True)
class GeneScoreTable:
    names: list[str]
    values: Floats
    """Scores by the genes of the gene table, with NaN where the file has no value."""
    notes: list[str]
    unmatched: list[str]


def read_gene_scores(path: Path, genes: pa.Table) -> GeneScoreTable:
    """Read the scores in `path` and match its rows to `genes` (a `GeneTable.table`). Rows of one gene are averaged."""
    source = annotation_table.open_annotation_table(path, header=True)
    gene_column = _find_gene_column(source)
    names = _find_score_columns(source, gene_column)
    rows = pa.concat_tables(source.iter_blocks(MAX_GENE_ROWS, [gene_column], number_columns=names))
    rows = rows.filter(~is_missing(rows[gene_column]))
    members = pa.table({"gene_set": np.arange(len(rows)), "member": rows[gene_column]})
    match = identifiers.match_genes(members, genes, path.name)
    row_indices, gene_indices = match.table["gene_set"].cast(pa.int64()).to_numpy(), match.table["gene"].to_numpy()

    values = np.full((len(names), len(genes)), np.nan, dtype=np.float32)
    for name, gene_values in zip(names, values, strict=True):
        numbers = source.parse_numbers(rows, name)[row_indices]
        is_known = ~np.isnan(numbers)
        counts = np.bincount(gene_indices[is_known], minlength=len(genes))
        sums = np.bincount(gene_indices[is_known], numbers[is_known], len(genes))
        np.divide(sums, counts, out=gene_values, where=counts > 0)

    notes = list(match.notes)
    if repeated_count := np.count_nonzero(np.bincount(gene_indices) > 1):
        notes.append(f"averaged the rows of {repeated_count:,} genes that have several")
    is_varying = np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1)
    if not is_varying.any():
        raise InputError(f"{path.name} has no score that differs between genes. Pass a list of genes as --gene-sets.")
    if not is_varying.all():
        notes.append(f"left out constant or empty columns: {', '.join(np.array(names)[~is_varying][:5])}")
    return GeneScoreTable(np.array(names)[is_varying].tolist(), values[is_varying], notes, match.unmatched)


def _find_gene_column(source: AnnotationTable) -> str:
    """Return the column with a gene identifier's name, or else the first whose cells are known genes."""
    column = source.find_column(_GENE_COLUMNS) or next(
        (name for name in source.column_names[:5] if identifiers.are_genes(source.sample[name].to_pylist())), None
    )
    if column is None:
        is_transposed = identifiers.are_genes(source.column_names[1:])
        problem = "has genes as columns: transpose it" if is_transposed else "has no column of human genes"
        raise InputError(f"{source.path.name} {problem}. {_EXPECTED_LAYOUT}")
    if column.upper() != "GENE" and identifiers.are_genes([column]):
        raise InputError(f"{source.path.name} starts with the gene {column}, not with a header. {_EXPECTED_LAYOUT}")
    return column


def _find_score_columns(source: AnnotationTable, gene_column: str) -> list[str]:
    names = [
        name
        for name in source.column_names
        if name != gene_column
        and not is_unnamed(name)
        and annotation_table.normalise_column_name(name) not in _NON_SCORE_COLUMNS
        and is_numeric_column(source.sample[name])
    ]
    if not names:
        raise InputError(f"{source.path.name} has no numeric column beside {gene_column}. {_EXPECTED_LAYOUT}")
    if len(names) > MAX_SCORE_COLUMNS:
        raise InputError(
            f"{source.path.name} has {len(names):,} score columns, above the limit of {MAX_SCORE_COLUMNS:,}."
            " Average the columns of single cells or samples by type."
        )
    return names
