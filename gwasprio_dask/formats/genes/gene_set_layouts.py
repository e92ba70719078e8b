"""Detect the layout of a headerless gene-set file from which columns hold known genes and which repeat values."""

import re
from pathlib import Path

from gwasprio_dask.formats import text
from gwasprio_dask.formats.genes.identifiers import are_genes

Rows = list[list[str]]

_is_description = re.compile(r"n/?a|https?://.*", re.IGNORECASE).fullmatch
_is_gene_like = re.compile(r"[A-Z][A-Za-z0-9.-]*|\d{4,}").fullmatch


def is_row_number_column(cells: list[str]) -> bool:
    """Return whether `cells` number the rows, possibly below a header. Such numbers resemble Entrez ids."""
    return cells[1:4] in (["1", "2", "3"], ["2", "3", "4"], ["0", "1", "2"])


def is_unambiguous_gmt(path: Path, head: Rows) -> bool:
    """Return whether the file is named .gmt and has enough cells, or its rows hold a description and then genes."""
    if ".gmt" in path.name.lower():
        return any(len(cells) > 2 for cells in head)
    full_rows = [cells for cells in head if len(cells) > 3 or (len(cells) == 3 and _is_description(cells[1]))]
    if 2 * len(full_rows) <= len(head):
        return False
    if are_genes(_get_column(full_rows, 1), allow_small_ids=True) and not _has_set_numbers(head):
        return False
    ends_in_weights = len(full_rows) > 1 and {cells[-1] for cells in full_rows} <= {"0", "1"}
    return not ends_in_weights and all(are_genes(cells[2:]) for cells in full_rows[:10])


def has_descriptions(head: Rows) -> bool:
    """Return whether the second cell of each row describes the first, and all later cells could be genes."""
    full_rows = [cells for cells in head if len(cells) > 2]
    if 2 * len(full_rows) <= len(head):
        return False
    if not all(_could_be_genes(_get_column(full_rows, index)) for index in range(2, min(max(map(len, full_rows)), 6))):
        return False
    if _has_set_numbers(head):
        return True
    descriptions = [
        description
        for name, description, *genes in full_rows
        if not _is_placeholder_description(description, name, len(genes))
    ]
    if (
        len(set(descriptions)) == 1 < len(descriptions)
    ):  # a constant description, unless rows are (gene, the only set, attribute)
        return max(map(len, full_rows)) > 3 or not (full_rows[0][0].isdigit() or are_genes(_get_column(full_rows, 0)))
    is_unique_per_name = not _has_many_duplicates(descriptions) or len(set(descriptions)) == len(
        set(_get_column(full_rows, 0))
    )
    return not descriptions or (
        is_unique_per_name and not _could_be_genes(descriptions) and not are_genes(descriptions)
    )


def find_gmx_header(head: Rows) -> int | None:
    """Return the index of the row of set names if each column is a set, or else None.

    In that layout the first two columns both hold genes, with few duplicates.
    """
    width = max(map(len, head))
    header_index = next(index for index, cells in enumerate(head) if len(cells) == width)
    names, *body = head[header_index:]
    if (
        not body
        or header_index > 3
        or _has_many_duplicates(_get_column(body, 0))
        or _has_many_duplicates(_get_column(body, 1))
    ):
        return None
    has_description_row = 2 * sum(1 for cell in body[0] if _is_description(cell)) > width
    has_gene_columns = all(are_genes(_get_column(body, index), allow_small_ids=True) for index in (0, 1)) and any(
        map(are_genes, body)
    )
    # GMT sets may also be named after genes, but then the first line contains genes like every other line.
    has_header = not (are_genes(names[:2]) or are_genes(names[2:])) or not any(are_genes([cell]) for cell in body[0])
    return header_index if has_description_row or (has_gene_columns and has_header) else None


def is_membership_table(head: Rows) -> bool:
    """Return whether each row is a set, a gene and optional attributes. GMT has distinct names and ends in genes."""
    width = sorted(map(len, head))[len(head) // 2]
    is_rectangular = 5 * sum(len(cells) == width for cells in head) >= 4 * len(head)
    if width <= 2:
        return not any(are_genes(cells[2:]) for cells in head)
    has_row_numbers = (
        width == 3 and all(cells[0].isdigit() for cells in head[1:]) and not are_genes(_get_column(head, 1))
    )
    is_gene_first = width == 3 and _has_many_duplicates(_get_column(head, 1)) and are_genes(_get_column(head, 0))
    if is_rectangular and (has_row_numbers or is_gene_first or _has_many_duplicates(_get_column(head, 0))):
        return True
    if not is_rectangular or not (are_genes(_get_column(head, 0)) or are_genes(_get_column(head, 1))):
        return False
    has_attributes = not all(_could_be_genes(_get_column(head, index)) for index in range(2, min(width, 6)))
    return (has_attributes and len(head) > 1) or not any(are_genes(cells[2:]) for cells in head)


def _get_column(rows: Rows, index: int) -> list[str]:
    return [cells[index] for cells in rows if index < len(cells) and cells[index] not in text.MISSING_VALUES]


def _has_many_duplicates(cells: list[str]) -> bool:
    return 0 < 4 * len(set(cells)) <= 3 * len(cells)


def _has_set_numbers(head: Rows) -> bool:
    """Return whether the second column numbers the sets. It may rank genes if names repeat or numbers follow."""
    may_rank_genes = _has_many_duplicates(_get_column(head, 0)) or all(map(str.isdigit, _get_column(head, 2)))
    return is_row_number_column(_get_column(head, 1)) and not may_rank_genes


def _is_placeholder_description(description: str, set_name: str, set_size: int) -> bool:
    return description in (set_name, str(set_size), *text.MISSING_VALUES) or bool(_is_description(description))


def _could_be_genes(cells: list[str]) -> bool:
    """Return whether `cells` are known genes or resemble genes, as outdated symbols and RNA genes do."""
    if _has_many_duplicates(cells):  # as a column of weights of 1 does
        return are_genes(cells)
    return are_genes(cells, allow_small_ids=True) or all(map(_is_gene_like, cells))
