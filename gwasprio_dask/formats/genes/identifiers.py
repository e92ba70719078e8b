"""Parse gene identifiers (symbols, Entrez ids and Ensembl ids), and match gene-set members to a gene table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import reference_data
from gwasprio_dask.formats.annotation_table import is_missing
from gwasprio_dask.formats.text import Column

# Normalised column names for `AnnotationTable.find_column`, in order of preference.
SYMBOL_COLUMNS = ("symbol", "genesymbol", "hgncsymbol", "approvedsymbol", "genename", "externalgenename")
ENTREZ_COLUMNS = ("entrez", "entrezid", "entrezgene", "entrezgeneid", "ncbigene", "ncbigeneid")
ENSEMBL_COLUMNS = ("ensembl", "ensemblid", "ensemblgene", "ensemblgeneid", "genestableid", "ensg", "ensgid")

_MONTH = "(jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])"
_is_date = re.compile(
    rf"\d+[-/. ]+{_MONTH}\b.*|{_MONTH}[-/. ]+\d+|\d\d?[-/.]\d\d?[-/.]\d+.*|\d{{4}}-\d\d-.*", re.I
).fullmatch
_DATABASE_PREFIX = "(?:hsa|entrez|entrezgene|ncbigene|ncbi-geneid|geneid|ensembl):"
# A name with a weight, as in Enrichr's "APOE,1.0". After a numeric id, only a fraction or one digit is a weight.
_match_weighted_name = re.compile(
    r"(?:([A-Za-z][^,;|\s]*)[,;| ] ?[-+]?[\d.]+|(\d+)[,;| ] ?[-+]?(?:\d*\.\d+|\d))(?:[eE][-+]?\d+)?"
).fullmatch
_is_grouped_number = re.compile(r"\d{1,3}([, ]\d{3})+").fullmatch
_MAX_SMALL_NUMBER_DIGITS = 3
_NAME_SAMPLE_SIZE = 200
_MIN_MATCH_RATE = 0.1


@dataclass(frozen=True)
class GeneMatch:
    table: pa.Table
    """Distinct rows of gene_set and gene."""
    name_count: int
    """The number of distinct names among the members."""
    matched_count: int
    unmatched: list[str]
    notes: tuple[str, ...]


def match_genes(members: pa.Table, genes: pa.Table, source_name: str) -> GeneMatch:
    """Match gene-set `members` to `genes` (a `GeneTable.table`). `source_name` identifies the sets in errors."""
    sets, names = (pc.dictionary_encode(members[key]).combine_chunks() for key in ("gene_set", "member"))
    links = _link_names_to_genes(names.dictionary, genes)
    is_matched = np.isin(np.arange(len(names.dictionary)), links["name"])
    unmatched = sorted(names.dictionary.filter(~is_matched).to_pylist())
    matched_count = len(is_matched) - len(unmatched)

    summary = f"matched {matched_count:,} of {len(is_matched):,} gene names ({matched_count / len(is_matched):.1%})"
    # With a small gene table few names match, but they cover most of the table.
    if max(matched_count / len(is_matched), len(pc.unique(links["gene"])) / len(genes)) < _MIN_MATCH_RATE:
        raise InputError(
            f"{source_name}: {summary}. The sets name {_format_examples(unmatched)}; the gene table has"
            f" {_format_examples(genes['name'].to_pylist())}."
            " Use human symbols, Entrez ids or Ensembl gene ids in both."
        )
    notes = [f"{summary}; not found: {_format_examples(unmatched)}" if unmatched else summary]
    if dates := list(filter(_is_date, unmatched)):
        notes.append(
            f"{len(dates):,} names look like symbols that a spreadsheet turned into dates, and were left out:"
            f" {_format_examples(dates)}. Restore them from the source"
        )

    memberships = pa.table({"set": sets.indices, "name": names.indices}).join(
        links, "name", join_type="inner", use_threads=False
    )
    packed = np.sort(memberships["set"].to_numpy().astype(np.int64) * len(genes) + memberships["gene"].to_numpy())
    gene_set, gene = np.divmod(packed[np.r_[True, packed[1:] != packed[:-1]]], len(genes))
    set_names = pa.DictionaryArray.from_arrays(gene_set.astype(np.int32), sets.dictionary)
    table = pa.table({"gene_set": set_names, "gene": genes["gene"].take(gene)})
    return GeneMatch(table, len(is_matched), matched_count, unmatched, tuple(notes))


def split_gene_names(cell: str) -> list[str]:
    """Return the names in `cell`, which may hold a list or a weighted name. "7,157" is ambiguous and is not split."""
    if cell.isalnum() or _is_date(cell) or _is_grouped_number(cell):
        return [cell]
    if weighted := _match_weighted_name(re.sub(r":(?=-?\d\.\d+$)", ",", cell)):
        return [weighted[1] or weighted[2]]
    return re.findall(r"[^,;|/\s\[\]'\"]+", cell) or [cell]


def are_genes(cells: Sequence[str], *, allow_small_ids: bool = False) -> bool:
    """Return whether most `cells` start with a known gene.

    Unless `allow_small_ids`, small numbers alone are treated as counts, ranks or weights.
    """
    names = [_get_first_gene(cell) for cell in list(dict.fromkeys(cells))[:_NAME_SAMPLE_SIZE] if cell]
    keys = [name for name in pc.ascii_upper(normalise_names(pa.array(names, pa.string()))).to_pylist() if name]
    known_keys = [key for key in keys if key in _read_known_names()]
    is_informative = allow_small_ids or any(
        not key.isdecimal() or len(key) > _MAX_SMALL_NUMBER_DIGITS for key in known_keys
    )
    return is_informative and 2 * len(known_keys) > len(keys)


def normalise_names(names: Column) -> Column:
    """Cast `names` to text, null where missing, and strip database prefixes, Ensembl versions and a trailing ".0"."""
    names = pc.if_else(is_missing(names), None, names.cast(pa.string()))
    return pc.replace_substring_regex(
        names, rf"(?i)^(?:{_DATABASE_PREFIX})?(?:(ENSG\d{{11}})(?:[._].*)?|(\d+)(?:[.,]0+)?)$", r"\1\2"
    )


def select_entrez_ids(names: Column) -> Column:
    """Return the normalised `names` that are Entrez ids, with null for the others."""
    return pc.if_else(pc.ascii_is_decimal(names), names, None)


def select_ensembl_ids(names: Column) -> Column:
    """Return the normalised `names` that are Ensembl ids, with null for the others."""
    return extract_group(pc.ascii_upper(names), r"^(?P<value>ENSG\d{11})$")


def map_to_entrez(names: Column) -> Column:
    """Map normalised `names` of any kind to Entrez ids, with null where the built-in table has none."""
    id_table = _read_id_table()
    return pc.coalesce(
        select_entrez_ids(names), id_table["entrez"].take(pc.index_in(pc.ascii_upper(names), id_table["identifier"]))
    )


def extract_group(column: Column, pattern: str) -> Column:
    """Return the single named group of `pattern` in each cell, with null where it does not match."""
    return pc.struct_field(pc.extract_regex(column, pattern), 0)


def _get_first_gene(cell: str) -> str:
    """Return the first name in `cell`, or all of a phrase such as "set 1" or "TP53 targets".

    A cell with spaces is a list only if its names are all upper case or all numbers.
    """
    names = split_gene_names(cell)
    is_list = len(names) > 1 and (all(map(str.isdigit, names[:3])) or all(map(str.isupper, names[:3])))
    return names[0] if is_list or " " not in cell else cell


@cache
def _read_known_names() -> frozenset[str]:
    id_table = _read_id_table()
    return frozenset([*id_table["identifier"].to_numpy(), *id_table["entrez"].unique().to_numpy(zero_copy_only=False)])


@cache
def _read_id_table() -> pa.Table:
    return pq.ParquetFile(reference_data.get_gene_ids_path()).read(use_threads=False)


def _link_names_to_genes(names: pa.Array, genes: pa.Table) -> pa.Table:
    """Return pairs of row indices into `names` and `genes`, matched by the table's own ids or else through Entrez."""

    def join_keys(name_keys: Column, gene_keys: Column) -> pa.Table:
        left = pa.table({"key": name_keys, "name": np.arange(len(names), dtype=np.int32)})
        right = pa.table({"key": gene_keys, "gene": np.arange(len(genes), dtype=np.int32)})
        return left.join(right, "key", join_type="inner", use_threads=False).select(["name", "gene"])

    keys = pc.ascii_upper(normalise_names(names))
    direct = pa.concat_tables(join_keys(keys, pc.ascii_upper(genes[key])) for key in ("name", "entrez", "ensembl"))
    unmatched_keys = pc.if_else(np.isin(np.arange(len(names)), direct["name"]), None, keys)
    entrez = genes["entrez"]
    for key in ("ensembl", "name"):
        if entrez.null_count:
            entrez = pc.coalesce(entrez, map_to_entrez(genes[key]))
    return pa.concat_tables([direct, join_keys(map_to_entrez(unmatched_keys), entrez)])


def _format_examples(names: list[str]) -> str:
    examples = ", ".join(name[:40] for name in names[:5])
    return f"{examples} and {len(names) - 5:,} more" if len(names) > 5 else examples
