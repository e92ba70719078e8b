"""Read and validate the tables that hold genes, gene sets and tracks."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import chromosomes, text
from gwasprio_dask.formats.build_names import BUILD_COLUMNS, are_build_names, parse_build_cell, split_build_name
from gwasprio_dask.formats.tables import TableFile, open_tables
from gwasprio_dask.formats.text import Column
from gwasprio_dask.formats.text.reader import iter_validated_tables

# Normalised column names for `AnnotationTable.find_column`, in order of preference.
CHROM_COLUMNS = (
    *("chrom", "chr", "chromosome", "chromosomename", "chromosomescaffoldname"),
    *("seqnames", "seqname", "contig"),
)
START_COLUMNS = (
    *("firstbase", "start", "chromstart", "txstart", "startbp"),
    *("genestart", "genestartbp", "startposition", "startpos"),
)
END_COLUMNS = ("lastbase", "end", "chromend", "txend", "endbp", "geneend", "geneendbp", "endposition", "endpos", "stop")
POSITION_COLUMNS = ("pos", "bp", "position", "basepairlocation", "pos1based")
WIDTH_COLUMNS = ("width", "length")
_COORDINATE_COLUMNS = frozenset({*CHROM_COLUMNS, *START_COLUMNS, *END_COLUMNS, *POSITION_COLUMNS})
_REFERENCE_ALLELE_COLUMNS = ("ref", "refallele", "referenceallele")
_DOT_GROUPED_PATTERN = r"^-?[1-9]\d{0,2}(\.\d{3})+(,\d+)?$"
_MIN_CODE_COUNT, _MIN_CODE_FRACTION = 2, 0.05

_MAX_POSITION = np.iinfo(np.int32).max


@dataclass(frozen=True)
class AnnotationTable:
    """One table, stored in one or more files."""

    path: Path
    files: list[TableFile]
    head_only: bool = False
    """Whether `iter_blocks` stops after the first few MB."""

    @property
    def sample(self) -> pa.Table:
        """The first rows as strings, for layout detection."""
        return self.files[0].head

    @property
    def column_names(self) -> list[str]:
        return list(self.sample.column_names)

    @property
    def has_header(self) -> bool:
        dialect = self.files[0].dialect
        return dialect is None or dialect.header is not None

    @property
    def preamble(self) -> str:
        return "\n".join(self.files[0].preamble)

    @property
    def is_gff(self) -> bool:
        """Whether the columns are those of GFF or GTF: a feature's type, then its start and end."""
        non_empty = [column for column in self.sample.columns if any(column.to_pylist())]
        is_numeric = [is_numeric_column(column) for column in self.sample.columns[2:5]]
        return len(non_empty) <= 9 <= len(self.column_names) and is_numeric == [False, True, True]

    @property
    def build_columns(self) -> list[str]:
        """The columns whose cells name the genome build, such as AlphaMissense's `genome`."""
        return [
            name
            for name, cells in self.files[0].sample.items()
            if are_build_names(cells)
            or (normalise_column_name(name) in BUILD_COLUMNS and cells and all(map(parse_build_cell, cells)))
        ]

    def describe_build(self, position_column: str) -> str:
        """Return the text that declares the build: the name of `position_column`, a build column, or the preamble."""
        if build := split_build_name(position_column)[1]:
            return build
        for name in self.build_columns:
            builds = {parse_build_cell(cell) or "" for cell in self.files[0].sample[name]}
            if len(builds) > 1:
                raise InputError(
                    f"{self.path.name} mixes genome builds: its column {name} has {' and '.join(sorted(builds))}."
                    " Keep only the rows of the study's build."
                )
            return builds.pop()
        # The header is excluded if it names a build, because that build belongs to another column.
        header_names_build = any(split_build_name(name)[1] for name in self.column_names)
        return "\n".join(self.files[0].preamble[:-1]) if header_names_build else self.preamble

    def is_zero_based(self, start: str, end: str, *, default: bool) -> bool:
        """Return whether the column `start` is 0-based, judging by widths or reference alleles, or else `default`."""
        first, last = (np.asarray(text.to_integer(self.sample[name]), float) for name in (start, end))
        if width := self.find_column(WIDTH_COLUMNS):
            widths = np.asarray(text.to_integer(self.sample[width]), float)
            for zero_based in (True, False):
                if np.all(widths == last - first + (not zero_based)):
                    return zero_based
        if alleles := self._find_reference_alleles():
            lengths = np.asarray(pc.utf8_length(self.sample[alleles]), float)
            for zero_based in (True, False):
                if 2 * np.sum(lengths == last - first + (not zero_based)) > len(lengths):
                    return zero_based
        return default

    def _find_reference_alleles(self) -> str | None:
        """Return the column of reference alleles. ANNOVAR's input has no header, and its alleles in columns 4 and 5."""
        if self.has_header:
            return self.find_column(_REFERENCE_ALLELE_COLUMNS)
        names = self.column_names[3:5]
        are_alleles = [pc.all(pc.match_substring_regex(self.sample[name], "^[ACGTN0-]+$")).as_py() for name in names]
        return names[0] if are_alleles == [True, True] and not is_numeric_column(self.sample[names[0]]) else None

    def find_coordinate_column(self, aliases: Sequence[str]) -> str | None:
        """Like `find_column`, but a name may include a build, as in hg19_pos, if only one column does so."""
        if column := self.find_column(aliases):
            return column
        matches = [name for name in self.column_names if _normalise_coordinate_name(name) in aliases]
        if len(matches) > 1:
            raise InputError(
                f"{self.path.name} has coordinates in several genome builds: {' and '.join(matches)}. Remove the"
                " columns of the builds that the study is not in."
            )
        return next(iter(matches), None)

    def find_column(self, aliases: Sequence[str]) -> str | None:
        """Return the column that matches the earliest of `aliases`, ignoring case and punctuation."""
        columns = {normalise_column_name(name): name for name in reversed(self.column_names)}
        return next((columns[alias] for alias in aliases if alias in columns), None)

    def iter_blocks(
        self,
        max_rows: int,
        text_columns: Sequence[str | None],
        position_columns: Sequence[str] = (),
        number_columns: Sequence[str] = (),
    ) -> Iterator[pa.Table]:
        """Yield the given columns in file order, a few MB at a time. None in `text_columns` is ignored."""
        requested_types = dict.fromkeys(text_columns, pa.string()) | dict.fromkeys(number_columns, pa.float64())
        requested_types |= dict.fromkeys(position_columns, pa.int64())
        types = {name: requested_types[name] for name in self.column_names if name in requested_types}
        row_count = 0
        file_blocks = (iter_validated_tables(file.name, file.read(types), len(file.preamble)) for file in self.files)
        for block in islice(chain.from_iterable(file_blocks), 1 if self.head_only else None):
            row_count += len(block)
            if row_count > max_rows:
                raise InputError(f"{self.path.name} has more than the limit of {max_rows:,} rows. Filter it first.")
            if len(block):
                yield block
        if not row_count:
            raise InputError(f"{self.path.name} has no rows. Check that it was written or downloaded in full.")

    def check_rows(self, rows: pa.Table, is_invalid: ArrayLike, problem: str) -> None:
        """Raise an `InputError` that quotes the first of `rows` for which `is_invalid` is true, if there is one."""
        if np.any(is_invalid):
            cells = rows.slice(int(np.argmax(is_invalid)), 1).to_pylist()[0].values()
            row = " ".join(map(str, cells))[:100]
            raise InputError(f"{self.path.name}: the row {row!r} {problem}. Correct or remove it.")

    def parse_chromosomes(self, rows: pa.Table, column: str) -> NDArray[np.int8]:
        """Return indices into `CHROMOSOMES`, with `chromosomes.UNKNOWN` for scaffolds."""
        chrom = chromosomes.parse_chromosomes(rows[column])
        unknown_rows = rows.filter(chrom == chromosomes.UNKNOWN)
        self.check_rows(unknown_rows, is_missing(unknown_rows[column]), "has no chromosome")
        return chrom

    def parse_positions(self, rows: pa.Table, column: str, *, zero_based: bool = False) -> NDArray[np.int32]:
        """Return the 1-based positions in `column`."""
        pos: NDArray[np.int64] = text.to_integer(rows[column]).fill_null(-1).to_numpy() + zero_based
        self.check_rows(rows, (pos < 1) | (pos > _MAX_POSITION), f"has no valid position in {column}")
        return pos.astype(np.int32)

    def parse_intervals(
        self, rows: pa.Table, start: str, end: str, *, zero_based: bool
    ) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """Return first and last bases. An empty BED interval, which lies between two bases, maps to the second."""
        first, last = self.parse_positions(rows, start, zero_based=zero_based), self.parse_positions(rows, end)
        self.check_rows(rows, last < first - zero_based, "ends before it starts")
        return first, np.maximum(first, last)

    def parse_numbers(self, rows: pa.Table, column: str) -> NDArray[np.float64]:
        """Return the finite numbers in `column`, with NaN for missing cells."""
        values = _parse_floats(self._remove_thousands_dots(rows, column))
        non_finite_rows = rows.filter(~np.isfinite(values))
        self.check_rows(non_finite_rows, ~is_missing(non_finite_rows[column]), f"has no finite number in {column}")
        dialect = self.files[0].dialect
        if dialect and not dialect.decimal_comma and rows[column].type == pa.string():
            has_ambiguous_comma = pc.match_substring_regex(rows[column], r"^-?[1-9]\d{0,2},\d{3}$")
            self.check_rows(
                rows, np.asarray(has_ambiguous_comma), f"has a comma in {column} that may mark thousands or decimals"
            )
        return values

    def _remove_thousands_dots(self, rows: pa.Table, column: str) -> Column:
        """Return `column` with 1.200 rewritten as 1200, if it or the file has decimal commas."""
        cells, dialect = rows[column], self.files[0].dialect
        if not dialect or cells.type != pa.string():
            return cells
        is_grouped = np.asarray(pc.match_substring_regex(cells, _DOT_GROUPED_PATTERN))
        if not is_grouped.any():
            return cells
        has_commas = pc.any(pc.match_substring(cells, ",")).as_py()
        if np.any(np.asarray(pc.match_substring_regex(cells, r"\d\.\d")) & ~is_grouped):  # decimal points, as in 0.25
            self.check_rows(rows, is_grouped & has_commas, f"has a dot in {column} that may mark thousands or decimals")
            return cells
        if has_commas or dialect.decimal_comma:
            return pc.if_else(is_grouped, pc.replace_substring(cells, ".", ""), cells)
        return cells

    def check_scaffolds(self, chrom: NDArray[np.int8]) -> list[str]:
        """Return a note on the rows whose `chrom` is unknown. Raise `InputError` if all are."""
        unknown_count = np.count_nonzero(chrom == chromosomes.UNKNOWN)
        if unknown_count == len(chrom):
            raise InputError(
                f"{self.path.name} has no row on a human chromosome (1-22, X, Y, MT). Check the order of its columns."
            )
        return [f"left out {unknown_count:,} rows on scaffolds or unknown chromosomes"] if unknown_count else []


def open_annotation_table(path: Path, *, header: bool | None = None, head_only: bool = False) -> AnnotationTable:
    """Open the table at `path` and read its first rows. `header` is passed to `open_tables`."""
    files = open_tables(path, header=header)
    source = AnnotationTable(path, [file for file in files if len(file.head)] or files, head_only)
    first_file = source.files[0]
    for file in source.files:
        if set(file.head.column_names) != set(source.column_names):
            raise InputError(
                f"{path.name}: {first_file.name} and {file.name} have different columns."
                " Pass a directory that contains only the parts of one table."
            )
    if header is None and first_file.dialect and first_file.dialect.header and not source.find_column(CHROM_COLUMNS):
        # A comment line, or a first row with malformed numbers, can be mistaken for a header.
        is_data_row = chromosomes.parse_chromosome(
            source.column_names[0]
        ) != chromosomes.UNKNOWN and not source.find_column(["start1", "x1"])
        if is_data_row or first_file.dialect.header.startswith("#"):
            return open_annotation_table(path, header=False, head_only=head_only)
    return source


def normalise_column_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def is_coordinate_name(name: str) -> bool:
    """Return whether `name` is that of a chromosome, position, start or end, in any build."""
    return _normalise_coordinate_name(name) in _COORDINATE_COLUMNS


def _normalise_coordinate_name(name: str) -> str:
    """Normalise `name` without its build. A column that is named only for a build holds positions."""
    remainder, build = split_build_name(name)
    return normalise_column_name(remainder) or ("pos" if build else "")


def is_unnamed(name: str) -> bool:
    """Return whether `name` is a placeholder, such as R and pandas write for their row numbers."""
    return re.fullmatch(r"column\d+|indexlevel\d|unnamed\d|index", normalise_column_name(name)) is not None


def is_missing(column: Column) -> NDArray[np.bool_]:
    if isinstance(column, pa.DictionaryArray):
        return np.asarray(np.append(is_missing(column.dictionary), True)[column.indices.fill_null(-1)])
    return np.asarray(pc.is_in(column.cast(pa.string()), pa.array([None, *text.MISSING_VALUES])), np.bool_)


def is_chromosome_column(column: Column) -> bool:
    """Return whether at least half of the cells name a chromosome."""
    return bool(2 * np.sum(chromosomes.parse_chromosomes(column) != chromosomes.UNKNOWN) >= len(column))


def is_numeric_column(column: Column) -> bool:
    """Return whether at least half of the non-missing cells are numbers."""
    is_number = ~np.isnan(_parse_floats(column)) | np.asarray(text.to_integer(column).is_valid())
    if not is_number.all() and pa.types.is_string(column.type):
        is_number |= np.asarray(pc.match_substring_regex(column, _DOT_GROUPED_PATTERN).fill_null(False))
    return bool(2 * np.sum(is_number) >= np.sum(~is_missing(column)))


def is_score_column(column: Column) -> bool:
    """Return whether `column` holds numbers, and not codes of which some are digits, such as the ranks 1f, 2b and 5.

    A single or rare non-numeric cell is an error in its row, which `AnnotationTable.parse_numbers` reports.
    """
    is_code = pc.match_substring_regex(column.cast(pa.string()), r"^\d{1,2}[A-Za-z]{1,2}$")
    code_count = pc.sum(is_code, min_count=0).as_py()
    return is_numeric_column(column) and code_count < max(_MIN_CODE_COUNT, _MIN_CODE_FRACTION * len(column))


def _parse_floats(column: Column) -> NDArray[np.float64]:
    numbers = text.to_float(column)
    if numbers.null_count and pa.types.is_string(column.type):
        booleans = pc.index_in(pc.ascii_lower(column), pa.array(["false", "true"]))
        numbers = pc.coalesce(numbers, booleans.cast(pa.float64()))
    return np.asarray(numbers, np.float64)
