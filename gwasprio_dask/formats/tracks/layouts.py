"""Detect which columns of an interval table hold the coordinates, the label and the score."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import text
from gwasprio_dask.formats.annotation_table import (
    CHROM_COLUMNS,
    END_COLUMNS,
    START_COLUMNS,
    WIDTH_COLUMNS,
    AnnotationTable,
    is_chromosome_column,
    is_coordinate_name,
    is_numeric_column,
    is_score_column,
    is_unnamed,
    normalise_column_name,
)
from gwasprio_dask.formats.build_names import split_build_name

_LABEL_COLUMNS = ("state", "label", "name")
_SCORE_COLUMNS = ("score", "value", "datavalue", "signal")
_NON_SCORE_COLUMNS = {*_LABEL_COLUMNS, *WIDTH_COLUMNS, "strand", "id", "bin"}
_ONE_BASED_STARTS = ("firstbase", "startbp", "genestart", "genestartbp", "startposition")  # gwasprio's and BioMart's
_MIN_SAMPLE_ROWS = 5


@dataclass(frozen=True)
class IntervalLayout:
    name: str
    coordinates: tuple[tuple[str, str, str], ...]
    """The chromosome, start and end columns of each interval in a row. A BEDPE row has two intervals."""
    label: str | None = None
    score: str | None = None
    zero_based: bool = True
    zero_is_placeholder: bool = True
    """Whether all-zero scores mean no score. BED requires a score before a strand, so writers fill in zeros."""
    is_gff: bool = False

    def __str__(self) -> str:
        coordinates = " and ".join(", ".join(columns) for columns in self.coordinates)
        return f"{self.name}: intervals from {coordinates}, counting from {int(not self.zero_based)}"


def detect_interval_layout(source: AnnotationTable) -> IntervalLayout | None:
    """Return the layout from the header or else from the first rows, or None if the rows are not intervals."""
    chrom, start, end = map(source.find_coordinate_column, (CHROM_COLUMNS, START_COLUMNS, END_COLUMNS))
    names = source.column_names
    is_second_build = any(split_build_name(name)[1] for name in names[3:6])
    if not is_second_build and _are_coordinates(source, names[:3]) and _has_second_anchor(source):
        score = source.find_column(_SCORE_COLUMNS) if source.has_header else _find_numeric_column(source, names[7:8])
        return IntervalLayout("BEDPE", (_take_coordinates(names), _take_coordinates(names[3:])), score=score)
    if chrom and start and end:
        layout = _detect_header_layout(source, chrom, start, end)
    elif source.is_gff:
        layout = IntervalLayout(
            "GFF", ((names[0], names[3], names[4]),), label=names[2], score=names[5], zero_based=False, is_gff=True
        )
    elif _are_coordinates(source, names[:3]):
        layout = _detect_bed_layout(source, "BED", names)
    elif (
        _are_coordinates(source, names[1:4])
        and _find_numeric_column(source, names[:1])
        and not _find_numeric_column(source, names[1:2])
    ):
        layout = _detect_bed_layout(source, "BED after UCSC's bin column", names[1:])
    else:
        return None
    return replace(layout, score=None) if layout.score and _is_metadata_column(source, layout, layout.score) else layout


def _take_coordinates(names: list[str]) -> tuple[str, str, str]:
    return names[0], names[1], names[2]


def _parse_sample(source: AnnotationTable, name: str) -> NDArray[np.float64]:
    column = source.sample[name]
    return np.asarray(pc.coalesce(text.to_integer(column).cast("float64"), text.to_float(column)), np.float64)


def _find_numeric_column(source: AnnotationTable, names: list[str]) -> str | None:
    return next((name for name in names if is_numeric_column(source.sample[name])), None)


def _are_coordinates(source: AnnotationTable, names: list[str]) -> bool:
    """Return whether `names` are chromosome, start and end. A score would be fractional or far below the start."""
    if len(names) < 3 or (
        is_numeric_column(source.sample[names[0]]) and not is_chromosome_column(source.sample[names[0]])
    ):
        return False
    start, end = (np.asarray(text.to_integer(source.sample[name]), float) for name in names[1:])
    return bool(2 * np.sum((end >= start) & (end > 1)) >= len(start) > 0)


def _has_second_anchor(source: AnnotationTable) -> bool:
    """Return whether columns 4 to 6 are a second interval, as in BEDPE.

    Small numbers in column 4 are chromosomes only if they mostly equal column 1, or large positions follow.
    """
    if not _are_coordinates(source, source.column_names[3:6]) or not is_chromosome_column(source.sample.column(3)):
        return False
    first, fourth = source.sample.column(0), source.sample.column(3)
    if not is_numeric_column(fourth) or pc.mean(pc.equal(first, fourth)).as_py() >= 0.5:
        return True
    return bool(np.median(_parse_sample(source, source.column_names[4])) > 1e5)


def _detect_bed_layout(source: AnnotationTable, layout_name: str, names: list[str]) -> IntervalLayout:
    coordinates, fourth, fifth = (
        (_take_coordinates(names),),
        _find_numeric_column(source, names[3:4]),
        _find_numeric_column(source, names[4:5]),
    )
    if re.search(r"^@(HD|SQ)\s", source.preamble, re.MULTILINE):
        return IntervalLayout("Picard's interval list", coordinates, zero_based=False)
    if not source.is_zero_based(names[1], names[2], default=True):
        score = _find_numeric_column(source, names[5:6])
        return IntervalLayout("ANNOVAR", coordinates, score=score, zero_based=False, zero_is_placeholder=False)
    if _is_encode_peak_format(source, names):
        return IntervalLayout("ENCODE peaks", coordinates)
    if fifth and np.isnan(_parse_sample(source, fifth)).all() and not any(source.sample[fifth].to_pylist()):
        fifth, names = None, names[:4]  # each line has a trailing delimiter
    if fourth and (len(names) == 4 or np.any(_parse_sample(source, fourth) % 1 > 0)):
        if fifth and not np.isnan(_parse_sample(source, fifth)).all():
            raise _make_ambiguous_score_error(source, [fourth, fifth])
        return IntervalLayout("bedGraph", coordinates, score=fourth, zero_is_placeholder=False)
    return IntervalLayout(layout_name, coordinates, next(iter(names[3:]), None), fifth)


def _detect_header_layout(source: AnnotationTable, chrom: str, start: str, end: str) -> IntervalLayout:
    is_granges = normalise_column_name(chrom) == "seqnames"
    # Counting from 0, a row whose start equals its end would be empty.
    are_single_bases = np.mean(_parse_sample(source, start) == _parse_sample(source, end)) > 0.5
    is_one_based = is_granges or are_single_bases or normalise_column_name(start) in _ONE_BASED_STARTS
    zero_based = source.is_zero_based(start, end, default=not is_one_based)
    layout = IntervalLayout("table", ((chrom, start, end),), zero_based=zero_based)
    if source.find_column(["signalvalue"]):
        return layout
    label, score = source.find_column(_LABEL_COLUMNS), source.find_column(_SCORE_COLUMNS)
    if not score:
        build_columns = source.build_columns
        candidates = [
            name
            for name in source.column_names
            if normalise_column_name(name) not in _NON_SCORE_COLUMNS
            and not (is_unnamed(name) or is_coordinate_name(name) or name in build_columns)
        ]
        scores = [
            name for name in candidates if is_score_column(source.sample[name]) and any(source.sample[name].to_pylist())
        ]
        if len(scores) > 1:
            raise _make_ambiguous_score_error(source, scores)
        score = next(iter(scores), None)
    return replace(layout, label=label, score=score, zero_is_placeholder=label is not None)


def _make_ambiguous_score_error(source: AnnotationTable, names: list[str]) -> InputError:
    return InputError(
        f"{source.path.name} has several columns of numbers ({', '.join(names[:5])}). Name one of them score, in a"
        " header with chrom, start and end."
    )


def _is_metadata_column(source: AnnotationTable, layout: IntervalLayout, score: str) -> bool:
    """Return whether the column `score` holds a summit position, the interval's width or the row number."""
    if normalise_column_name(score) in _SCORE_COLUMNS or len(source.sample) < _MIN_SAMPLE_ROWS:
        return False
    start, end, value = (_parse_sample(source, name) for name in (*layout.coordinates[0][1:], score))
    is_width = np.all(value == end - start + (not layout.zero_based)) and np.ptp(value) > 0
    is_row_number = np.all(np.diff(value) == 1) and len(value) > 4 * _MIN_SAMPLE_ROWS
    is_summit = np.all((start <= value) & (value <= end))
    return bool(is_summit or is_width or is_row_number)


def _is_encode_peak_format(source: AnnotationTable, names: list[str]) -> bool:
    """Return whether the file has an ENCODE peak format, whose score only sets the shading in a genome browser."""
    if re.search("(narrow|broad|gapped)Peak", f"{source.path.name} {source.preamble}", re.IGNORECASE):
        return True
    if len(names) not in (9, 10) or not all(is_numeric_column(source.sample[name]) for name in names[6:9]):
        return False
    # The seventh column of a plain BED file is a position within the interval, or 0; here it is a signal.
    start, seventh = _parse_sample(source, names[1]), _parse_sample(source, names[6])
    return bool(np.any((seventh < start) & (seventh != 0)))
