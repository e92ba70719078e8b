"""Read gene sets in any layout: a set per line (GMT), a set per column (GMX), or a membership per row."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, dropwhile, islice, pairwise, zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import text
from gwasprio_dask.formats.annotation_table import (
    AnnotationTable,
    is_missing,
    is_numeric_column,
    is_unnamed,
    normalise_column_name,
    open_annotation_table,
)
from gwasprio_dask.formats.genes import identifiers
from gwasprio_dask.formats.genes.gene_set_layouts import (
    Rows,
    find_gmx_header,
    has_descriptions,
    is_membership_table,
    is_row_number_column,
    is_unambiguous_gmt,
)
from gwasprio_dask.formats.genes.identifiers import are_genes
from gwasprio_dask.formats.tables import PARQUET_SIGNATURE, has_signature
from gwasprio_dask.formats.text.dialect import (
    SAMPLE_ROWS,
    check_utf_8,
    detect_delimiters,
    is_blank_or_comment,
    split_line,
)

MAX_GENE_SETS = 200_000
MAX_MEMBERSHIPS = 20_000_000

_SET_COLUMNS = (
    *("geneset", "set", "setname", "genesetname", "gsname", "pathway", "pathwayname", "term", "termname"),
    *("setid", "genesetid", "pathwayid", "termid", "goid", "goterm", "go"),
)
# Exports add a prefix, as in "GO term accession" and "KEGG pathway".
_is_set_column = re.compile(
    r"(set|pathway|term|reactome|signature|module|cluster|celltype)(name|id|accession)?$"
).search
_MEMBER_COLUMNS = (
    *("member", *identifiers.ENTREZ_COLUMNS, *identifiers.ENSEMBL_COLUMNS, *identifiers.SYMBOL_COLUMNS),
    *("gene", "geneid", "genes", "members", "genesymbols"),
)
_MIN_GAF_COLUMNS = 15
_BOOLEAN_CELLS = frozenset({"0", "1", "0.0", "1.0", "true", "false"})

_IndexedSets = list[tuple[str, list[int]]]

_ACCESSION_PATTERN = r"(?:[A-Z]+_\w+|[A-Za-z][A-Za-z:_-]*\d{4,})"  # MSigDB's names, and ids such as GO:0008150
_is_list_of_accessions = re.compile(rf"{_ACCESSION_PATTERN}( ?[,;|] ?{_ACCESSION_PATTERN})+[,;|]?").fullmatch
_MIN_ID_TABLE_ROWS = 11


@dataclass(frozen=True)
class GeneSets:
    table: pa.Table
    """Dictionary-encoded gene_set and member columns, in file order."""
    layout: str
    notes: tuple[str, ...]


def read_gene_sets(path: Path) -> GeneSets:
    """Read the memberships in `path`, detecting the layout from its first lines."""
    if path.is_dir() or has_signature(path, PARQUET_SIGNATURE):
        return _read_membership_table(open_annotation_table(path, header=True))
    lines = list(islice(_iter_data_lines(path), SAMPLE_ROWS))
    delimiter = detect_delimiters(lines)[0]
    head = list(_split_rows(lines, delimiter))
    if not head or lines[0].startswith(('{"', '[{"')):
        raise InputError(
            f"{path.name} holds no gene sets as a table. Give GMT (name, description and genes on each line), GAF,"
            " or the two columns set and gene."
        )
    if any(map(_is_gaf_row, head)):
        source = open_annotation_table(path, header=False)
        symbol_column, qualifier_column, term_column = source.column_names[2:5]
        return _read_membership_columns(source, "GAF", term_column, [symbol_column], qualifier_column)
    rows = _split_rows(_iter_data_lines(path), delimiter)
    if is_unambiguous_gmt(path, head):
        return _read_gmt(path, rows, is_layout_certain=True)
    if any(_is_header(cells, head) for cells in head[:10]):
        return _read_membership_table(open_annotation_table(path, header=True))
    if (header_index := find_gmx_header(head)) is not None:
        return _read_gmx(path, islice(rows, header_index, None))
    if is_membership_table(head) and not has_descriptions(head):
        return _read_membership_table(open_annotation_table(path, header=False))
    return _read_gmt(path, rows, is_layout_certain=False)


class _GeneIndex(dict[str, int]):
    """Assigns indices to genes in order of first occurrence: millions of memberships name only thousands of genes."""

    def __missing__(self, gene: str) -> int:
        return self.setdefault(gene, len(self))

    def encode_names(self, cells: Iterable[str]) -> list[int]:
        return list(map(self.__getitem__, filter(None, cells)))


def _iter_data_lines(path: Path) -> Iterator[str]:
    return (line for line in text.read_lines(path) if not is_blank_or_comment(line))


def _split_rows(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    """Yield the cells of each line without trailing empty ones, skipping leading title lines."""
    rows = (_strip_trailing_cells(split_line(line, delimiter)) for line in lines)
    return dropwhile(lambda cells: len(cells) < 2, filter(None, rows))


def _strip_trailing_cells(cells: list[str]) -> list[str]:
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_gaf_row(cells: list[str]) -> bool:
    return len(cells) >= _MIN_GAF_COLUMNS and [cell.startswith("GO:") for cell in cells[3:6]] == [False, True, False]


def _is_header(cells: list[str], head: Rows) -> bool:
    """Return whether `cells` is the header of a membership table.

    A GMT header differs in that the rows are longer than it. GMT descriptions may also all be "genes".
    """
    if len(cells) < max(map(len, head)) or all(row[1:2] == cells[1:2] for row in head[-2:]):
        return len(head) == 1 and _is_gmt_header(cells)
    return not set(map(normalise_column_name, cells[:20])).isdisjoint(_MEMBER_COLUMNS) and not are_genes(cells[2:])


def _is_gmt_header(cells: list[str]) -> bool:
    return normalise_column_name(cells[-1]) in _MEMBER_COLUMNS


def _read_gmx(path: Path, rows: Iterator[list[str]]) -> GeneSets:
    names, second_row = next(rows), next(rows)
    member_rows = chain([second_row] if any(are_genes([cell]) for cell in second_row) else [], rows)
    columns = zip_longest(names, *islice(member_rows, MAX_MEMBERSHIPS // len(names)), fillvalue="")
    genes = _GeneIndex()
    sets = [(name, genes.encode_names(members)) for name, *members in columns if name or any(members)]
    _check_limits(path, len(sets), MAX_MEMBERSHIPS + 1 if next(member_rows, None) else 0)
    return _normalise_gene_sets(path, "GMX, a set in each column", _build_membership_table(path, sets, list(genes)))


def _read_gmt(path: Path, rows: Iterator[list[str]], *, is_layout_certain: bool) -> GeneSets:
    sets: _IndexedSets = []
    second_cells: list[str] = []
    possible_genes: list[str] = []
    genes, membership_count = _GeneIndex(), 0
    for name, *cells in dropwhile(_is_gmt_header, rows):
        second_cell, *member_cells = cells or [""]
        members = genes.encode_names(member_cells)
        second_cells.append(second_cell)
        possible_genes.append("" if second_cell in (name, str(len(members))) else second_cell)
        sets.append((name, members))
        membership_count += len(members)
        _check_limits(path, len(sets), membership_count)
    names, largest_set = list(genes), max((members for _, members in sets), key=len, default=[])
    largest_set_genes = [names[gene] for gene in largest_set]
    if not is_row_number_column(["", *second_cells]) and _are_members(possible_genes, largest_set_genes):
        if are_genes([name.rpartition(" ")[2] if " " in name else "none" for name, _ in sets]):
            raise InputError(
                f"{path.name}: {sets[0][0][:80]!r} looks like a set's name and a gene. Separate them with a tab."
            )
        for (_, members), first_gene in zip(sets, possible_genes, strict=True):
            members[:0] = genes.encode_names([first_gene])
        return _normalise_gene_sets(path, "MAGMA, a set on each line", _build_membership_table(path, sets, list(genes)))
    return _normalise_gene_sets(
        path, "GMT, a set on each line", _build_membership_table(path, sets, names), is_layout_certain=is_layout_certain
    )


def _are_members(second_cells: list[str], members: list[str]) -> bool:
    """Return whether `second_cells` are genes with the same kind of id as `members`, as in MAGMA's layout."""
    if len(second_cells) > 2 and len(set(second_cells)) == 1:
        return False
    is_mostly_filled = 2 * second_cells.count("") < len(second_cells)
    has_same_id_kind = _are_mostly_numbers(second_cells) == _are_mostly_numbers(members)
    return has_same_id_kind and is_mostly_filled and are_genes(second_cells, allow_small_ids=True)


def _are_mostly_numbers(names: list[str]) -> bool:
    return 2 * sum(map(str.isdigit, names)) > len(names)


def _build_membership_table(path: Path, sets: _IndexedSets, genes: list[str]) -> pa.Table:
    for name, members in sets:
        if not name:
            raise InputError(
                f"{path.name}: the line or column with {[genes[gene] for gene in members[:3]]} does not start with a"
                " set's name. Add the name."
            )
    sizes = [len(members) for _, members in sets]
    names = pa.array([name for name, _ in sets], pa.string()).dictionary_encode()
    gene_indices = np.fromiter(chain.from_iterable(members for _, members in sets), np.int32, sum(sizes))
    member = pa.DictionaryArray.from_arrays(gene_indices, pa.array(genes, pa.string()))
    table = pa.table({"gene_set": names.take(np.repeat(np.arange(len(sets)), sizes)), "member": member})
    return table.filter(~is_missing(member))


def _read_membership_table(source: AnnotationTable) -> GeneSets:
    member_columns = list(dict.fromkeys(filter(None, (source.find_column([alias]) for alias in _MEMBER_COLUMNS))))
    other_columns = [name for name in source.column_names if name not in member_columns and not is_unnamed(name)]
    prefixed_set_columns = (name for name in other_columns if _is_set_column(normalise_column_name(name)))
    set_column = source.find_column(_SET_COLUMNS) or next(prefixed_set_columns, None)
    if not set_column and len(other_columns) == 1 and member_columns:
        set_column = other_columns[0]
    boolean_columns = [
        name for name in other_columns if _BOOLEAN_CELLS.issuperset(pc.utf8_lower(source.sample[name]).to_pylist())
    ]
    is_matrix = set_column in boolean_columns and 2 * len(boolean_columns) > len(other_columns) > 1
    if not set_column and member_columns:
        set_column = _find_grouping_column(source, [name for name in other_columns if name not in boolean_columns])
    if not (set_column and member_columns) or is_matrix:
        set_column, member_columns = _infer_columns(source)
    layout = f"a membership in each row: sets from {set_column}, genes from {' or '.join(member_columns)}"
    return _read_membership_columns(source, layout, set_column, member_columns, source.find_column(["qualifier"]))


def _find_grouping_column(source: AnnotationTable, names: list[str]) -> str | None:
    """Return the column that names the sets in a table such as id, name and symbol, or None.

    A set's id and its name have repeated values and determine each other, unlike the attributes of genes.
    """
    if len(names) < 2:
        return None
    rows = next(source.iter_blocks(MAX_MEMBERSHIPS, names))
    distinct_counts = {name: len(pc.unique(rows[name])) for name in names}
    repeating_columns = [name for name in names if distinct_counts[name] < len(rows)]
    for pair in pairwise(repeating_columns):
        pair_count = len(rows.group_by(list(pair), use_threads=False).aggregate([]))
        is_constant_attribute = pair_count == 1 and len(names) > 2
        if is_constant_attribute or any(distinct_counts[name] != pair_count for name in pair):
            continue
        for name in sorted(pair, key=lambda name: not normalise_column_name(name).endswith("name")):
            if not is_numeric_column(rows[name]) and not are_genes(pc.unique(rows[name]).to_pylist()):
                return name
    return None


def _infer_columns(source: AnnotationTable) -> tuple[str, list[str]]:
    """Infer the set column and the member columns, normally from the first two, whose order has no standard.

    If both or neither hold genes, the column with more distinct values holds the members.
    """
    names = source.column_names
    if len(names) >= 2 and (not source.has_header or len(names) == 2):
        rows = next(source.iter_blocks(MAX_MEMBERSHIPS, names))
        distinct_values = {name: pc.unique(rows[name]).to_pylist() for name in names}
        gene_columns = [
            name
            for name in names
            if are_genes(distinct_values[name]) and not is_row_number_column(distinct_values[name])
        ]
        set_column, member_column = sorted(
            names[:2], key=lambda name: (name in gene_columns, len(distinct_values[name]))
        )
        if gene_columns and member_column not in gene_columns:
            member_column = gene_columns[0]
            text_columns = [name for name in names[: names.index(member_column)] if not is_numeric_column(rows[name])]
            set_column = max(text_columns or names[:1], key=lambda name: len(distinct_values[name]))
        if not is_numeric_column(rows[set_column]) or not any(any(distinct_values[name]) for name in names[2:]):
            return set_column, [member_column]
    raise InputError(
        f"{source.path.name} has no columns named set and gene. Add a header that names them, with a row for each"
        " membership; a matrix of genes by sets is not read. If it is GMT, end its name in .gmt."
    )


def _read_membership_columns(
    source: AnnotationTable, layout: str, set_column: str, member_columns: list[str], qualifier_column: str | None
) -> GeneSets:
    """Read the memberships. In each row, the first non-missing cell among `member_columns` is the member."""
    rows = pa.concat_tables(source.iter_blocks(MAX_MEMBERSHIPS, [set_column, *member_columns, qualifier_column]))
    if qualifier_column:  # NOT negates a membership
        rows = rows.filter(pc.invert(pc.match_substring_regex(rows[qualifier_column], r"(?i)\bNOT\b")))
    member = rows[member_columns[0]]
    for name in member_columns[1:]:
        member = pc.if_else(is_missing(member), rows[name], member)
    return _normalise_gene_sets(source.path, layout, pa.table({"gene_set": rows[set_column], "member": member}))


def _normalise_gene_sets(path: Path, layout: str, cells: pa.Table, *, is_layout_certain: bool = False) -> GeneSets:
    """Normalise the names in `cells`, expand lists, and raise `InputError` if they cannot be gene sets.

    Unless `is_layout_certain`, single-member sets that are named after genes are rejected as a table of gene ids.
    """
    table = _encode_columns(cells)
    is_incomplete = is_missing(table["gene_set"]) | is_missing(table["member"])
    notes = []
    if is_incomplete.any():
        notes.append(f"left out {is_incomplete.sum():,} rows that lack a set or a gene")
        table = _encode_columns(cells.filter(~is_incomplete))
    if not len(table):
        raise InputError(f"{path.name} holds no gene sets: no line has both a set and a gene. Check its columns.")
    table = _expand_lists(path, table, "gene_set", _split_set_names)
    table = _expand_lists(path, table, "member", identifiers.split_gene_names)
    set_names = table["gene_set"].dictionary

    _check_limits(path, len(set_names), len(table))
    _check_no_weights(path, table["member"])
    is_id_table = _MIN_ID_TABLE_ROWS <= len(set_names) == len(table) and are_genes(set_names[:100].to_pylist())
    if (is_id_table and not is_layout_certain) or 2 * _is_fractional(set_names).sum() > len(set_names):
        raise InputError(
            f"{path.name} looks like a list or table of genes: its column of sets holds"
            f" {', '.join(set_names[:3].to_pylist())}. Give the columns set and gene, or GMT in a file named .gmt."
        )
    return GeneSets(pa.table(table), layout, tuple(notes))


def _check_limits(path: Path, set_count: int, membership_count: int) -> None:
    if set_count > MAX_GENE_SETS or membership_count > MAX_MEMBERSHIPS:
        raise InputError(
            f"{path.name} exceeds the limit of {MAX_GENE_SETS:,} gene sets or {MAX_MEMBERSHIPS:,} memberships."
            " Remove the collections that you do not need."
        )


def _encode_columns(cells: pa.Table) -> pa.RecordBatch:
    """Dictionary-encode each column, so that each distinct cell is processed once."""
    return pa.record_batch({name: _encode_dictionary(cells[name]) for name in cells.column_names})


def _encode_dictionary(cells: pa.ChunkedArray) -> pa.DictionaryArray:
    """Return `cells` with a dictionary of only the values that occur, in order of first occurrence."""
    encoded = pc.dictionary_encode(cells).combine_chunks()
    used_indices = encoded.indices.dictionary_encode()
    return pa.DictionaryArray.from_arrays(used_indices.indices, encoded.dictionary.take(used_indices.dictionary))


def _expand_lists(
    path: Path, table: pa.RecordBatch, column: str, split_names: Callable[[str], list[str]]
) -> pa.RecordBatch:
    """Return `table` with a row for each name that `split_names` finds in the cells of `column`."""
    cells = table[column]
    check_utf_8(path.name, cells.dictionary)
    name_lists = pa.array(
        [split_names(_normalise_text(cell)) for cell in cells.dictionary.to_pylist()], pa.list_(pa.string())
    )
    if name_lists.flatten().equals(cells.dictionary):
        return table
    _check_limits(path, 0, pc.sum(name_lists.value_lengths().take(cells.indices)).as_py())
    names = name_lists.flatten().dictionary_encode()
    codes = pa.ListArray.from_arrays(name_lists.offsets, names.indices).take(cells.indices)
    expanded = pa.DictionaryArray.from_arrays(codes.flatten(), names.dictionary)
    return table.take(codes.value_parent_indices()).set_column(table.column_names.index(column), column, expanded)


def _normalise_text(cell: str) -> str:
    """Normalise whitespace and Unicode composition, so that names that look identical compare equal."""
    if cell.isascii() and cell.isalnum():
        return cell
    return " ".join(unicodedata.normalize("NFC", cell).replace("\u200b", "").split())


def _split_set_names(cell: str) -> list[str]:
    return re.findall(_ACCESSION_PATTERN, cell) if _is_list_of_accessions(cell) else [cell]


def _check_no_weights(path: Path, members: pa.DictionaryArray) -> None:
    """Raise `InputError` if `members` contain weights: a weight of 1 would match the gene with Entrez id 1."""
    is_weight = _is_fractional(members.dictionary) | (np.asarray(text.to_float(members.dictionary)) <= 1)
    weights, weight_count = members.dictionary.filter(is_weight), is_weight[members.indices].sum()
    if 4 * weight_count > len(members) > 4 or weight_count == len(members) > 1:
        raise InputError(
            f"{path.name} has weights such as {weights[0].as_py()} among its genes. Remove them, or add a header"
            " that names the columns set and gene."
        )


def _is_fractional(names: pa.Array) -> np.typing.NDArray[np.bool_]:
    numbers = np.asarray(text.to_float(names), np.float64)
    return np.asarray(numbers > np.floor(numbers))
