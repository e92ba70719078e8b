"""Read gene tables: GTF, GFF3, BED, MAGMA's gene.loc, PLINK's glist and tables with a header."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import chromosomes, text
from gwasprio_dask.formats.annotation_table import (
    CHROM_COLUMNS,
    END_COLUMNS,
    START_COLUMNS,
    AnnotationTable,
    is_chromosome_column,
    is_numeric_column,
    normalise_column_name,
    open_annotation_table,
)
from gwasprio_dask.formats.builds import find_builds_by_genes, find_builds_by_length, narrow_builds_by_header
from gwasprio_dask.formats.genes import identifiers
from gwasprio_dask.formats.text import Column
from gwasprio_dask.genome import CHROMOSOMES, Build

MAX_GENE_ROWS = 1_000_000
MAX_FEATURE_ROWS = 50_000_000

_COLUMN_ALIASES = {
    "chrom": CHROM_COLUMNS,
    "start": START_COLUMNS,
    "end": END_COLUMNS,
    "strand": ("strand", "orientation"),
    "symbol": (*identifiers.SYMBOL_COLUMNS, "name2", "name", "gene", "id"),
    "entrez": identifiers.ENTREZ_COLUMNS,
    "ensembl": identifiers.ENSEMBL_COLUMNS,
    "id": ("geneid", "gene"),
    "biotype": ("biotype", "genebiotype", "genetype", "typeofgene"),
}
_BED_COLUMNS = ("chrom", "start", "end", "symbol", "score", "strand")
_GENE_LOC_COLUMNS = ("id", "chrom", "start", "end", "strand", "symbol")
_GTF_COLUMNS = ("chrom", "source", "feature", "start", "end", "score", "strand", "phase", "attributes")
_ATTRIBUTE_PATTERNS = {
    "symbol": r'(?:^|;) ?(?:gene_name|gene|Name)[ =]"?(?P<value>[^";]+)',
    "id": r'(?:^|;) ?(?:gene_id|ID)[ =]"?(?:gene[:-])?(?P<value>[^";]+)',
    "entrez": r"GeneID:(?P<value>\d+)",
    "biotype": r'(?:^|;) ?(?:gene_type|gene_biotype|biotype)[ =]"?(?P<value>[^";]+)',
}
_STRANDS = {"+": "+", "1": "+", "+1": "+", "plus": "+", "-": "-", "−": "-", "-1": "-", "minus": "-"}
_MISSING_STRANDS = (None, "", ".", "*", "?", "0", "na")
_IDENTITY_COLUMNS = ("chrom", "name", "strand", "entrez", "ensembl")


@dataclass(frozen=True)
class GeneTable:
    table: pa.Table
    """gene (0, 1, ... along the genome), name, chrom, first_base, last_base, strand, entrez, ensembl."""
    builds: tuple[Build, ...]
    """The builds that are consistent with the file."""
    notes: tuple[str, ...]
    layout: str


def read_genes(path: Path, *, head_only: bool = False) -> GeneTable:
    """Read a gene table in any supported layout, and infer its build."""
    source = open_annotation_table(path, head_only=head_only)
    genes, notes, layout = parse_gene_table(source)
    builds_by_length = find_builds_by_length(
        chromosomes.parse_chromosomes(genes["chrom"]), genes["first_base"].to_numpy()
    )
    builds = tuple(build for build in find_builds_by_genes(genes) if build in builds_by_length)
    declared_build = source.describe_build(source.find_coordinate_column(START_COLUMNS) or "")
    return GeneTable(genes, narrow_builds_by_header(builds, declared_build), notes, layout)


def parse_gene_table(source: AnnotationTable) -> tuple[pa.Table, tuple[str, ...], str]:
    """Return `GeneTable.table`, notes on dropped rows and assumptions, and a description of the layout."""
    rows, zero_based, layout = _read_rows(source)
    chrom = source.parse_chromosomes(rows, "chrom")
    notes = source.check_scaffolds(chrom)
    first_base, last_base = source.parse_intervals(rows, "start", "end", zero_based=zero_based)
    ids, id_notes = _parse_identifiers(source, rows)
    notes += id_notes
    genes = pa.table(
        {
            **ids,
            "chrom": chrom,
            "first_base": first_base,
            "last_base": last_base,
            "strand": _parse_strands(source, rows),
            "biotype": identifiers.normalise_names(_get_optional_column(rows, "biotype")),
        }
    ).filter(chrom != chromosomes.UNKNOWN)

    is_coding = pc.match_substring_regex(genes["biotype"], "(?i)^protein.?coding")
    if pc.any(is_coding).as_py() and not pc.all(is_coding).as_py():
        genes = genes.filter(is_coding.fill_null(True))
        dropped_count = len(is_coding) - len(genes)
        notes.append(f"kept the {len(genes):,} protein-coding genes and left out {dropped_count:,} of other biotypes")
    if unstranded_count := genes["strand"].null_count:
        notes.append(f"{unstranded_count:,} genes have no strand and are taken to be on +")
    transcripts = _set_columns(genes, strand=genes["strand"].fill_null("+"))
    genes = _merge_transcripts(transcripts)
    if merged_count := len(transcripts) - len(genes):
        notes.append(f"merged {merged_count:,} rows into overlapping rows of the same gene")

    genes = genes.sort_by([(key, "ascending") for key in ("chrom", "first_base", "last_base", "name")])
    genes = _set_columns(genes, gene=np.arange(len(genes), dtype=np.int32), chrom=pc.take(CHROMOSOMES, genes["chrom"]))
    columns = ["gene", "name", "chrom", "first_base", "last_base", "strand", "entrez", "ensembl"]
    return genes.select(columns), tuple(notes), f"{layout}; counting from {int(not zero_based)}"


def _read_rows(source: AnnotationTable) -> tuple[pa.Table, bool, str]:
    """Return the rows with the column names of `_COLUMN_ALIASES`, whether starts are 0-based, and the layout."""
    has_bed_suffix = ".bed" in source.path.name.lower()
    is_numeric = [is_numeric_column(column) for column in source.sample.columns]
    ends_in_strand = all(cell in ("+", "-", ".") for cell in source.sample.columns[-1].to_pylist())
    columns = {role: name for role, aliases in _COLUMN_ALIASES.items() if (name := source.find_column(aliases))}
    for role in ("chrom", "start", "end"):
        if name := source.find_coordinate_column(_COLUMN_ALIASES[role]):
            columns[role] = name
    if {"chrom", "start", "end"} <= columns.keys():
        is_bed_like = has_bed_suffix or normalise_column_name(columns["start"]) in ("chromstart", "txstart")
        zero_based = source.is_zero_based(columns["start"], columns["end"], default=is_bed_like)
    elif source.is_gff:
        return _read_gff_genes(source), False, "GTF or GFF3"
    elif is_numeric[2:4] == [True, True] and not has_bed_suffix and is_chromosome_column(source.sample.column(1)):
        columns, zero_based = dict(zip(_GENE_LOC_COLUMNS, source.column_names, strict=False)), False
        if len(is_numeric) == 5 and not ends_in_strand:
            columns["symbol"] = columns.pop("strand")
    elif len(is_numeric) >= 4 and is_numeric[1:3] == [True, True]:
        # PLINK's lists have four columns and bare chromosome numbers.
        has_chr_prefix = pc.any(
            pc.starts_with(source.sample.column(0).cast(pa.string()), "chr", ignore_case=True)
        ).as_py()
        zero_based = has_bed_suffix or (
            "glist" not in source.path.name.lower() and (len(is_numeric) > 4 or has_chr_prefix)
        )
        columns = dict(zip(_BED_COLUMNS, source.column_names, strict=False))
        if len(is_numeric) == 5 and ends_in_strand:
            columns["strand"] = columns.pop("score")
    else:
        raise InputError(
            f"{source.path.name} is not a gene table. Give GTF, GFF3, BED with names, MAGMA's gene.loc, PLINK's glist,"
            " or a table with the columns chrom, start, end and gene."
        )
    rows = pa.concat_tables(source.iter_blocks(MAX_GENE_ROWS, list(columns.values())))
    roles = {name: role for role, name in reversed(columns.items())}
    layout = ", ".join(f"{role} = {name}" for name, role in reversed(roles.items()))
    return rows.rename_columns(roles), zero_based, layout


def _read_gff_genes(source: AnnotationTable) -> pa.Table:
    """Read the genes of a GTF or GFF3 file, or its transcripts if, like UCSC's, it has no gene lines."""
    for type_pattern in ("(?i)^(gene|pseudogene|ncRNA_gene)$", "(?i)^(transcript|mRNA)$"):
        blocks = (
            block.rename_columns(_GTF_COLUMNS)
            for block in source.iter_blocks(MAX_FEATURE_ROWS, source.column_names[: len(_GTF_COLUMNS)])
        )
        rows = pa.concat_tables(
            block.filter(pc.match_substring_regex(block["feature"], type_pattern)) for block in blocks
        )
        if len(rows):
            attributes = {
                role: identifiers.extract_group(rows["attributes"], pattern)
                for role, pattern in _ATTRIBUTE_PATTERNS.items()
            }
            return _set_columns(rows.select(["chrom", "start", "end", "strand"]), **attributes)
    raise InputError(f"{source.path.name} has no gene or transcript lines. Give the full GTF or GFF3 file.")


def _parse_identifiers(source: AnnotationTable, rows: pa.Table) -> tuple[dict[str, Column], list[str]]:
    """Return the name, entrez and ensembl columns, and notes on invalid ids. Ids are recognised in any column."""
    symbol, entrez, ensembl, generic_id = (
        identifiers.normalise_names(_normalise_numeric_ids(source, rows, role))
        for role in ("symbol", "entrez", "ensembl", "id")
    )
    name = pc.coalesce(symbol, generic_id, ensembl, entrez)
    source.check_rows(rows, np.asarray(name.is_null()), "has no gene name or id")
    ids = {
        "name": name,
        "entrez": identifiers.select_entrez_ids(
            entrez if "entrez" in rows.column_names else pc.coalesce(generic_id, symbol)
        ),
        "ensembl": pc.coalesce(*map(identifiers.select_ensembl_ids, (ensembl, generic_id, symbol))),
    }
    notes = []
    for kind, cells in (("entrez", entrez), ("ensembl", ensembl)):
        invalid_cells = cells.filter(ids[kind].is_null()).drop_null()
        if len(invalid_cells):
            example = invalid_cells[0].as_py()[:40]
            notes.append(
                f"ignored {len(invalid_cells):,} cells that hold no single {kind.title()} id, such as {example!r}"
            )
    return ids, notes


def _normalise_numeric_ids(source: AnnotationTable, rows: pa.Table, role: str) -> Column:
    """Convert ids that a spreadsheet wrote as 990,001 or 9.90001E+05 to 990001. 9.90E+05 is unrecoverable."""
    cells = _get_optional_column(rows, role)
    if 2 * text.count_rounded_integers(cells) > len(cells):
        raise InputError(
            f"{source.path.name}: its gene ids are rounded in scientific notation (like 1.23E+08), as a spreadsheet"
            " does. Use the original file, or export the ids as integers."
        )
    normalised = pc.utf8_normalize(cells, "NFKC")  # East Asian keyboards type fullwidth digits
    ungrouped = pc.replace_substring_regex(normalised, r"^(\d{1,3})\.(\d{3})$", r"\1\2")  # an id has no decimals
    return pc.coalesce(text.to_integer(ungrouped).cast(pa.string()), cells)


def _parse_strands(source: AnnotationTable, rows: pa.Table) -> Column:
    cells = pc.utf8_lower(_get_optional_column(rows, "strand"))
    source.check_rows(
        rows, ~np.asarray(pc.is_in(cells, pa.array([*_STRANDS, *_MISSING_STRANDS]))), "has no strand + or -"
    )
    return pc.take(list(_STRANDS.values()), pc.index_in(cells, pa.array(list(_STRANDS))))


def _merge_transcripts(genes: pa.Table) -> pa.Table:
    """Merge the overlapping rows of each gene. Copies of a gene elsewhere remain separate."""
    genes = genes.sort_by([(key, "ascending") for key in (*_IDENTITY_COLUMNS, "first_base")])
    identity = pc.binary_join_element_wise(
        *(genes[key].cast(pa.string()) for key in _IDENTITY_COLUMNS), "\t", null_handling="replace"
    )
    # Offsetting each gene into its own coordinate range lets one cumulative maximum serve all genes.
    offset = pc.dictionary_encode(identity.combine_chunks()).indices.to_numpy().astype(np.int64) << 32
    first_base, last_base = genes["first_base"].to_numpy(), genes["last_base"].to_numpy()
    max_end = np.maximum.accumulate(offset + last_base)
    group_starts = np.flatnonzero(np.r_[True, (offset + first_base)[1:] > max_end[:-1]])
    return _set_columns(genes.take(group_starts), last_base=np.maximum.reduceat(last_base, group_starts))


def _get_optional_column(rows: pa.Table, role: str) -> Column:
    return rows[role].cast(pa.string()) if role in rows.column_names else pa.nulls(len(rows), pa.string())


def _set_columns(table: pa.Table, **columns: Column) -> pa.Table:
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)
