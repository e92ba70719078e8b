"""Rejects files that repeat their variants, because they hold several traits or tests or many copies of a row."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats.sumstats.columns.layouts import format_names
from gwasprio_dask.formats.sumstats.columns.roles import NUMERIC_ROLES, SELECTOR_ROLES, ColumnMapping
from gwasprio_dask.formats.sumstats.files import StudyFile
from gwasprio_dask.formats.text.numbers import is_number
from gwasprio_dask.genome import CHROMOSOMES

MAX_REPEATED_ROWS = 1_000_000
_MAX_REPEATED_FRACTION = 0.75
_MIN_CONFLICTS, _MIN_CONFLICT_FRACTION = 10, 0.1
_MAX_UNLABELLED_CONFLICTS, _MAX_UNLABELLED_FRACTION = 5000, 0.5
_SAMPLE_VARIANTS, _MAX_SAMPLE_ROWS = 1000, 200_000
_MIN_EXPLAINED_FRACTION = 0.5
_IDENTITY_ROLES = ("pos", "locus", "id", "chrom", "effect_allele", "other_allele", "ref", "alt", "alleles")


def count_repeated_positions(chrom: NDArray[np.int8], pos: NDArray[np.int64]) -> int:
    """Return a lower bound on the rows of a block that repeat a position. A sorted block is not sorted again."""
    if np.count_nonzero(pos[1:] < pos[:-1]) <= len(CHROMOSOMES):
        return int(np.count_nonzero((pos[1:] == pos[:-1]) & (chrom[1:] == chrom[:-1]) & (chrom[1:] >= 0)))
    keys = np.sort((chrom.astype(np.int64) << 32 | pos)[chrom >= 0])
    return int(np.count_nonzero(keys[1:] == keys[:-1]))


def check_repeat_limit(name: str, repeated_count: int, row_count: int) -> None:
    """Raise `InputError` if nearly all rows repeat a position, because comparing them takes unbounded memory."""
    if repeated_count > max(MAX_REPEATED_ROWS, _MAX_REPEATED_FRACTION * row_count):
        raise InputError(
            f"{name}: {repeated_count:,} of {row_count:,} rows repeat the position of another row, which exceeds the"
            f" limit of {MAX_REPEATED_ROWS:,}. Remove the duplicate rows, and keep the rows of one trait and test."
        )


def check_one_analysis(source: StudyFile, columns: ColumnMapping, conflict_count: int, variant_count: int) -> None:
    """Raise `InputError` if the study's conflicting duplicates are the results of several traits or tests."""
    if (
        conflict_count < max(_MIN_CONFLICTS, _MIN_CONFLICT_FRACTION * variant_count)
        or "study" in columns.excluded_roles
    ):
        return
    problem = f"{source.name} holds more than one trait or test: {conflict_count:,} rows repeat a variant"
    remedy = "Keep the rows of one trait and test."
    if label := _find_label_column(source, columns):
        column, values = label
        if role := next((role for role in SELECTOR_ROLES if role not in columns.selected), None):
            remedy = f"Choose one with --column {role}={column}=VALUE."
        raise InputError(f"{problem}, and differ in column {column} ({format_names(values, 20)}). {remedy}")
    if conflict_count > max(_MAX_UNLABELLED_CONFLICTS, _MAX_UNLABELLED_FRACTION * variant_count):
        raise InputError(f"{problem} with other values. {remedy}")


def _find_label_column(source: StudyFile, columns: ColumnMapping) -> tuple[str, list[str]] | None:
    """Return the unassigned column that best separates the results of one variant, and its values."""
    candidates = [
        column
        for column, cells in source.sample.items()
        if column not in columns.roles.values() and all(cell.isdecimal() or not is_number(cell) for cell in cells)
    ]
    if not candidates:
        return None
    identity = list(dict.fromkeys(columns.roles[role] for role in _IDENTITY_ROLES if role in columns.roles))
    results = list(
        dict.fromkeys(column for role, column in columns.roles.items() if role in (*NUMERIC_ROLES, "sample"))
    )
    rows = _sample_variants(source, columns, identity[0], [*identity, *results, *candidates])

    def count_distinct(names: list[str]) -> int:
        return len(rows.group_by(list(dict.fromkeys(names)), use_threads=False).aggregate([]))

    variant_count = count_distinct(identity)
    conflict_count = count_distinct(identity + results) - variant_count
    explained_counts = {column: count_distinct([*identity, column]) - variant_count for column in candidates}
    # A label is shared by many variants, unlike a row number or an allele count.
    labels = [
        column
        for column, count in explained_counts.items()
        if count >= _MIN_EXPLAINED_FRACTION * conflict_count > 0 and 2 * count_distinct([column]) <= len(rows)
    ]
    column = min(labels, key=lambda label: (count_distinct([label]), -explained_counts[label]), default=None)
    return None if column is None else (column, sorted(rows[column].unique().to_pylist()))


def _sample_variants(source: StudyFile, columns: ColumnMapping, key_column: str, names: list[str]) -> pa.Table:
    """Return the selected rows, from the entire file, that share `key_column` with a sample of the first ones."""
    selectors = {columns.roles[role]: value for role, value in columns.selected.items()}
    keys, tables = None, []
    for pending in source.read(dict.fromkeys([*names, *selectors], pa.string())):
        table = pending().table
        for column, value in selectors.items():
            table = table.filter(pc.equal(table[column], value))
        if keys is None or not len(keys):
            keys = table[key_column].take(np.arange(0, len(table), len(table) // _SAMPLE_VARIANTS + 1)).unique()
        tables.append(table.filter(pc.is_in(table[key_column], keys)))
        if sum(map(len, tables)) > _MAX_SAMPLE_ROWS:
            break
    return pa.concat_tables(tables)
