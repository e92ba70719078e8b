"""Extracts a block's cells and numbers by role, and counts the rows that are kept, filtered and rejected."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum, auto

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gwasprio_dask.formats import text
from gwasprio_dask.formats.builds import BuildEvidence
from gwasprio_dask.formats.sumstats import identifiers
from gwasprio_dask.formats.sumstats.columns import gene_tests, layouts
from gwasprio_dask.formats.sumstats.columns.names import COUNT_ROLES, P_ROLES, normalise_name
from gwasprio_dask.formats.sumstats.columns.roles import NUMERIC_ROLES, SELECTOR_ROLES, VARIANT_TEST, ColumnMapping
from gwasprio_dask.stats.arrays import Floats

type Cells = Mapping[str, pa.Array]
type Numbers = Mapping[str, Floats]


class RejectionReason(StrEnum):
    """Why a row is rejected."""

    MALFORMED = "wrong number of cells"
    NOT_IN_MAP = "no single position in the variant map"
    NOT_IN_HAPMAP = "id not in HapMap 3"
    CHROMOSOME = "unknown chromosome"
    POSITION = "missing or invalid position"
    MONOMORPHIC = "monomorphic, with no p-value"
    MISSING_P = "missing p-value"
    IMPOSSIBLE_P = "p-value outside 0 to 1"
    NOT_LIFTED = "not placed by liftover"
    BEYOND_END = "position beyond the end of the chromosome"


class Flag(IntEnum):
    """A caveat about a row that is kept. If several apply, the highest value is stored."""

    NONE = 0
    UNALIGNED_INDEL = auto()
    LOW_CONFIDENCE = auto()
    P_RECOVERED = auto()
    P_UPPER_BOUND = auto()
    P_ZERO = auto()
    NOT_CONVERGED = auto()
    CONFLICTING_DUPLICATE = auto()


@dataclass
class RowCounters:
    """Counts for a block, a file or a study."""

    row_count: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    filtered: Counter[str] = field(default_factory=Counter)
    flagged: Counter[str] = field(default_factory=Counter)
    max_neg_log10_p: float = 0.0
    """The largest finite -log10 p."""
    zero_p_count: int = 0
    """p-values of 0 that cannot be recovered from other columns."""
    unparsable_row_count: int = 0
    """Rows with neither a valid position nor a usable p-value."""
    log_like_p_count: int = 0
    """Out-of-range p-values that are not integers, and therefore not missing-value codes."""
    rounded_position_count: int = 0
    """Positions in scientific notation that have lost their last digits."""
    repeated_position_count: int = 0
    """Rows that repeat a position within their block."""
    unknown_p_notation: str = ""
    """A p-value cell that seems to hold a power of ten, but cannot be parsed."""
    invalid_cell_count: int = 0
    """Effects, frequencies and counts that are non-numeric or out of range, but not marked as missing."""
    has_unterminated_line: bool = False
    """Whether a file lacks its final line ending, as it would if truncated inside its last cell."""
    unselected_values: dict[str, set[str]] = field(default_factory=dict)
    """The distinct values of each study or test column for which no value was selected."""
    stored_columns: set[str] = field(default_factory=set)
    """The columns that have at least one non-null value."""
    source_build_evidence: BuildEvidence = field(default_factory=BuildEvidence)

    def add(self, other: RowCounters) -> None:
        self.row_count += other.row_count
        self.rejected += other.rejected
        self.filtered += other.filtered
        self.flagged += other.flagged
        self.max_neg_log10_p = max(self.max_neg_log10_p, other.max_neg_log10_p)
        self.zero_p_count += other.zero_p_count
        self.unparsable_row_count += other.unparsable_row_count
        self.log_like_p_count += other.log_like_p_count
        self.rounded_position_count += other.rounded_position_count
        self.repeated_position_count += other.repeated_position_count
        self.unknown_p_notation = self.unknown_p_notation or other.unknown_p_notation
        self.invalid_cell_count += other.invalid_cell_count
        self.has_unterminated_line |= other.has_unterminated_line
        for role, values in other.unselected_values.items():
            self.unselected_values.setdefault(role, set()).update(values)
        self.stored_columns |= other.stored_columns
        self.source_build_evidence += other.source_build_evidence

    @property
    def selected_count(self) -> int:
        return self.row_count - self.filtered.total()

    @property
    def kept_count(self) -> int:
        return self.selected_count - self.rejected.total()


def select_rows(block: text.Block, columns: ColumnMapping, counters: RowCounters) -> tuple[pa.Table, NDArray[np.int64]]:
    """Return the single variants of the selected study and test, and their line numbers. Count the other rows."""
    table, line_numbers = block.table, block.line_numbers
    placeholder_role = next((role for role in ("other_allele", "ref", "chrom") if role in columns.roles), None)
    if placeholder_role:
        is_variant = gene_tests.find_single_variant_rows(table[columns.roles[placeholder_role]])
        if is_variant is not None and (filtered_count := len(table) - pc.sum(is_variant, min_count=0).as_py()):
            counters.filtered[gene_tests.FILTER_REASON] += filtered_count
            table, line_numbers = table.filter(is_variant), line_numbers[is_variant.to_numpy()]
    for role in SELECTOR_ROLES:
        if role not in columns.roles:
            continue
        values = table[columns.roles[role]]
        if role not in columns.selected:
            counters.unselected_values[role] = set(values.unique().to_pylist()) - set(text.MISSING_VALUES)
            continue
        if columns.selected[role] == VARIANT_TEST:
            is_selected = pc.match_substring_regex(values, r"^\w+:\d+")
        else:
            is_selected = pc.equal(values, columns.selected[role])
        if filtered_count := len(table) - pc.sum(is_selected, min_count=0).as_py():
            counters.filtered[f"another {role}"] += filtered_count
            table, line_numbers = table.filter(is_selected), line_numbers[is_selected.to_numpy()]
    return table, line_numbers


def extract_cells(table: pa.Table, columns: ColumnMapping) -> Cells:
    """Return the cells of each role, unpacking fields that share a column."""
    cells = {role: _to_array(table[name]) for role, name in columns.roles.items()}
    if "sample" in cells:
        cells |= identifiers.unpack_vcf(cells["format"], cells["sample"], columns.vcf_keys)
    if "alleles" in cells:
        cells |= identifiers.split_allele_lists(cells["alleles"])
    if "ci_lower" in cells and columns.roles["ci_lower"] == columns.roles.get("ci_upper"):
        cells |= identifiers.split_intervals(cells["ci_lower"])
    needs_alleles = columns.layout.alleles_in_id and "effect_allele" not in cells
    if "locus" in cells and (needs_alleles or "pos" not in cells):
        cells = identifiers.split_loci(cells["locus"], alleles=needs_alleles) | cells
    if columns.layout is layouts.HTP and "info" in cells:
        cells["info"] = identifiers.extract_field(cells["info"], r"(?:^|;)INFO=(?P<field>[^;]*)")
    if columns.layout is layouts.RVTESTS:  # a binary trait has all:cases:controls
        cells |= {
            role: identifiers.extract_field(cells[role], "^(?P<field>[^:]*)") for role in cells.keys() & {"eaf", "n"}
        }
    return cells


def parse_numbers(cells: Cells, columns: ColumnMapping, counters: RowCounters) -> dict[str, Floats]:
    """Parse the numeric roles, with NaN for missing values and percentages converted to fractions."""
    numbers = {
        role: _parse_floats(cells[role], is_count=role in COUNT_ROLES) for role in NUMERIC_ROLES if role in cells
    }
    for role, values in numbers.items():
        if role not in P_ROLES and pa.types.is_string(cells[role].type):
            unparsed = cells[role].filter(np.isnan(values)).drop_null()
            counters.invalid_cell_count += len(unparsed) - pc.is_in(unparsed, pa.array(text.MISSING_VALUES)).true_count
    if columns.layout is layouts.LDAK and normalise_name(columns.roles.get("eaf", "")) == "a1mean":
        numbers["eaf"] = numbers["eaf"] / 2  # the mean count of A1 in a diploid genotype
    return numbers | {role: numbers[role] / 100 for role in columns.percentage_roles if role in numbers}


def _to_array(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _parse_floats(cells: pa.Array, *, is_count: bool) -> Floats:
    numbers = cells if cells.type == pa.float64() else text.to_float(cells)
    if is_count and pa.types.is_string(cells.type):  # a count of 48,210 must not be parsed as 48.21
        numbers = pc.coalesce(text.to_integer(cells).cast(pa.float64()), numbers)
    floats: Floats = numbers.to_numpy(zero_copy_only=False)
    return floats
