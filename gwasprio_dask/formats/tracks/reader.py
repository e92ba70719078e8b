"""Read functional tracks.

Interval tracks are BED and related formats, GFF, ChromHMM segmentations and bigWig. Per-variant tracks are LDSC's
.annot and LD score files, GenoWAP's scores and plain tables.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import builds, chromosomes, text
from gwasprio_dask.formats.annotation_table import (
    CHROM_COLUMNS,
    POSITION_COLUMNS,
    START_COLUMNS,
    AnnotationTable,
    is_coordinate_name,
    is_missing,
    is_numeric_column,
    is_score_column,
    is_unnamed,
    normalise_column_name,
    open_annotation_table,
)
from gwasprio_dask.formats.tables import has_signature
from gwasprio_dask.formats.tracks import bigwig
from gwasprio_dask.formats.tracks.intervals import Layer, make_layer
from gwasprio_dask.formats.tracks.layouts import IntervalLayout, detect_interval_layout
from gwasprio_dask.genome import CHROMOSOMES, Build

MAX_VARIANT_ROWS = 100_000_000
MAX_ANNOTATIONS = 1_000
MAX_INTERVALS = 50_000_000
MAX_STATES = 200

_METADATA_COLUMNS = {
    *("snp", "rsid", "id", "snpid", "variant", "variantid", "cm", "qual"),
    *("a0", "a1", "a2", "ref", "alt", "allele1", "allele2", "effectallele", "otherallele"),
}

_BIGBED_SIGNATURE = bytes.fromhex("ebf28987")
_STATE_NAME_PATTERN = r"^(\d+_|[EU]\d+$)"
_SEQUENCE_FEATURE_TYPES = ("chromosome", "scaffold", "supercontig", "contig")


@dataclass(frozen=True)
class Track:
    layers: dict[str, Layer]
    """One layer under the key "", or one for each state of a segmentation."""
    builds: tuple[Build, ...]
    """The builds that are consistent with the file."""
    notes: tuple[str, ...]
    layout: str


@dataclass(frozen=True)
class VariantTable:
    table: pa.Table
    """chrom, pos and a float64 column for each annotation; sorted, with one row for each position."""
    builds: tuple[Build, ...]
    """The builds that are consistent with the file."""
    notes: tuple[str, ...]
    layout: str


def read_track(path: Path, *, head_only: bool = False) -> Track | VariantTable:
    """Read an interval track or a per-variant track, detecting the layout from the content."""
    if bigwig.is_bigwig(path):
        signal = bigwig.open_bigwig(path, head_only=head_only)
        notes = (f"left out {signal.scaffold_count:,} scaffolds",) if signal.scaffold_count else ()
        return Track({"": signal}, signal.builds, notes, "bigWig")
    if has_signature(path, _BIGBED_SIGNATURE):
        raise InputError(f"{path.name} is a bigBed file. Convert it with bigBedToBed.")

    source = open_annotation_table(path, head_only=head_only)
    # Beside intervals, a position whose name includes a build is the same site in another build.
    find_position_column = source.find_column if source.find_column(START_COLUMNS) else source.find_coordinate_column
    pos, chrom = find_position_column(POSITION_COLUMNS), source.find_coordinate_column(CHROM_COLUMNS)
    if chrom and pos:
        return _read_variant_table(source, chrom, pos)
    if layout := detect_interval_layout(source):
        return _read_intervals(source, layout)
    if _has_genowap_layout(source):
        chrom, pos, score = source.column_names[:3]
        return _read_variant_table(source, chrom, pos, {"score": score})
    if re.search("(fixed|variable)Step", source.preamble):
        raise InputError(f"{path.name} is a wiggle file. Convert it with wigToBigWig.")
    raise InputError(
        f"{path.name} has no chromosome and position columns. Give BED, bedGraph, GFF, bigWig, or a table with the"
        " columns chrom and pos. A thin .annot file needs CHR and BP added from the .bim file that it follows."
    )


def build_variant_table(chrom: NDArray[np.int8], pos: NDArray[np.int32], annotations: pa.Table) -> pa.Table:
    """Return a `VariantTable.table`: sorted, without unknown chromosomes, and with the maximum at each position."""
    sort_key = (chrom.astype(np.int64) << 32) + np.where(chrom == chromosomes.UNKNOWN, 0, pos)
    order = np.argsort(sort_key, kind="stable")[np.count_nonzero(chrom == chromosomes.UNKNOWN) :]
    group_starts = np.flatnonzero(np.diff(sort_key[order], prepend=-1))
    columns = {"chrom": pc.take(CHROMOSOMES, chrom[order[group_starts]]), "pos": pos[order[group_starts]]}
    for name in annotations.column_names:
        values = np.fmax.reduceat(annotations[name].to_numpy()[order], group_starts)
        annotations = annotations.drop_columns(name)  # so that a wide table is not held twice
        columns[name] = pa.array(values, mask=np.isnan(values))
    return pa.table(columns)


def _read_intervals(source: AnnotationTable, layout: IntervalLayout) -> Track:
    rows = pa.concat_tables(_iter_interval_blocks(source, layout))
    if layout.is_gff:
        rows = _filter_gff_features(rows)
    chrom = rows["chrom"].to_numpy()
    notes = source.check_scaffolds(chrom)
    if notes:
        rows = rows.filter(chrom != chromosomes.UNKNOWN)
    candidate_builds = builds.find_builds_by_length(rows["chrom"].to_numpy(), rows["first_base"].to_numpy())

    if layout.score:
        scores = rows["value"].to_numpy()
        is_unscored = np.isnan(scores)
        if is_unscored.all() or (layout.zero_is_placeholder and not scores[~is_unscored].any()):
            rows = rows.drop_columns("value")
        elif is_unscored.any():
            rows = rows.filter(~is_unscored)
            notes.append(f"left out {is_unscored.sum():,} intervals whose score is missing")

    if states := _find_segmentation_states(rows):
        notes.append(f"read as a segmentation, with a layer for each of its {len(states)} states")
        rows = rows.select(["chrom", "first_base", "last_base", "label"])
        layers = {state: make_layer(rows.filter(pc.equal(rows["label"], state))) for state in states}
    else:
        layers = {"": make_layer(rows)}
    score_description = f"scores from {layout.score}" if "value" in rows.column_names else "1 inside"
    candidate_builds = builds.narrow_builds_by_header(candidate_builds, source.describe_build(layout.coordinates[0][1]))
    return Track(layers, candidate_builds, tuple(notes), f"{layout}; {score_description}")


def _iter_interval_blocks(source: AnnotationTable, layout: IntervalLayout) -> Iterator[pa.Table]:
    text_columns = [*(columns[0] for columns in layout.coordinates), layout.label]
    position_columns = [name for columns in layout.coordinates for name in columns[1:]]
    number_columns = [layout.score] if layout.score else []
    for block in source.iter_blocks(MAX_INTERVALS, text_columns, position_columns, number_columns):
        attributes = {"label": block[layout.label]} if layout.label else {}
        if layout.score:
            attributes["value"] = source.parse_numbers(block, layout.score)
        for chrom, start, end in layout.coordinates:
            first_base, last_base = source.parse_intervals(block, start, end, zero_based=layout.zero_based)
            columns = {
                "chrom": source.parse_chromosomes(block, chrom),
                "first_base": first_base,
                "last_base": last_base,
            }
            yield pa.table(columns | attributes)


def _filter_gff_features(rows: pa.Table) -> pa.Table:
    """Drop the GFF lines that declare entire sequences. Zero all scores unless every feature has one."""
    is_region = pc.and_(pc.equal(rows["label"], "region"), pc.equal(rows["first_base"], 1))  # RefSeq's type
    rows = rows.filter(pc.invert(pc.or_(pc.is_in(rows["label"], pa.array(_SEQUENCE_FEATURE_TYPES)), is_region)))
    all_scored = not np.isnan(rows["value"].to_numpy()).any()
    return rows if all_scored else rows.set_column(rows.num_columns - 1, "value", [np.zeros(len(rows))])


def _find_segmentation_states(rows: pa.Table) -> list[str]:
    """Return the sorted labels if `rows` are a segmentation: few labels on unscored, contiguous intervals."""
    if "label" not in rows.column_names or ("value" in rows.column_names and np.ptp(rows["value"]) > 0):
        return []
    labels = pc.unique(rows["label"])
    are_state_like = (
        2 * len(labels) <= len(rows) or pc.all(pc.match_substring_regex(labels, _STATE_NAME_PATTERN)).as_py()
    )
    if not (are_state_like and 1 < len(labels) <= MAX_STATES):
        return []
    offset = rows["chrom"].to_numpy().astype(np.int64) << 32
    first_base, last_base = (np.sort(offset + rows[column].to_numpy()) for column in ("first_base", "last_base"))
    steps = first_base[1:] - last_base[:-1]
    adjacent_count, gap_count = np.sum(steps == 1), np.sum((steps != 1) & (steps < 1 << 31))
    if adjacent_count <= 9 * gap_count:
        return []
    return sorted(labels.to_pylist(), key=lambda state: re.sub(r"\d+", lambda number: number[0].zfill(3), state))


def _has_genowap_layout(source: AnnotationTable) -> bool:
    """Return whether the columns are chromosome, position and score. A thin .annot file has no value above 1."""
    columns = source.sample.columns
    if len(columns) < 3 or not all(is_missing(column).all() for column in columns[3:]):
        return False
    has_positions = is_numeric_column(columns[1]) and (pc.max(text.to_integer(columns[1])).as_py() or 0) > 1
    return has_positions and is_numeric_column(columns[2])


def _read_variant_table(
    source: AnnotationTable, chrom_column: str, pos_column: str, annotation_columns: dict[str, str] | None = None
) -> VariantTable:
    """Read a per-variant track. `annotation_columns` maps names to columns, for a file without a header."""
    annotations, notes = (annotation_columns, []) if annotation_columns else _find_annotation_columns(source)
    rows = pa.concat_tables(
        pa.table(
            {
                "chrom": source.parse_chromosomes(block, chrom_column),
                "pos": source.parse_positions(block, pos_column),
                **{name: source.parse_numbers(block, column) for name, column in annotations.items()},
            }
        )
        for block in source.iter_blocks(MAX_VARIANT_ROWS, [chrom_column], [pos_column], list(annotations.values()))
    )
    chrom, pos = rows["chrom"].to_numpy(), rows["pos"].to_numpy()
    notes += source.check_scaffolds(chrom)

    sole_reference = [rows.drop_columns(["chrom", "pos"])]
    del rows  # so that `build_variant_table` holds the only reference, and can free each column
    table = build_variant_table(chrom, pos, sole_reference.pop())
    if duplicate_count := np.count_nonzero(chrom != chromosomes.UNKNOWN) - len(table):
        notes.append(f"{duplicate_count:,} rows repeat a position, which takes the largest value")
    table = table.drop_columns([name for name in annotations if _is_uninformative(name, table[name])])
    if table.num_columns == 2:
        raise InputError(f"{source.path.name} has no annotation beside its positions. Add a column of numbers.")

    evidence = builds.collect_genome_evidence(chromosomes.parse_chromosomes(table["chrom"]), table["pos"].to_numpy())
    candidate_builds = builds.find_possible_builds(evidence)
    layout = f"per-variant table: positions from {chrom_column}, {pos_column}"
    candidate_builds = builds.narrow_builds_by_header(candidate_builds, source.describe_build(pos_column))
    return VariantTable(table, candidate_builds, tuple(notes), layout)


def _is_uninformative(name: str, values: pa.ChunkedArray) -> bool:
    is_ldsc_base = normalise_column_name(name) == "base" and pc.all(pc.equal(values, 1)).as_py()
    return bool(is_ldsc_base or values.null_count == len(values))


def _find_annotation_columns(source: AnnotationTable) -> tuple[dict[str, str], list[str]]:
    """Return a map from annotation names to numeric columns, and a note on the columns that hold text."""
    build_columns = source.build_columns
    candidates = [
        name
        for name in source.column_names
        if normalise_column_name(name) not in _METADATA_COLUMNS
        and not (is_unnamed(name) or is_coordinate_name(name) or name in build_columns)
    ]
    if any(name.endswith("L2") for name in candidates):  # LDSC's LD score files also list the panel's allele frequency
        candidates = [name for name in candidates if name != "MAF"]
    if len(candidates) > MAX_ANNOTATIONS:
        raise InputError(f"{source.path.name} has more than the limit of {MAX_ANNOTATIONS:,} annotations. Split it.")
    # Read a full block, because a sparse column may be empty throughout the sample.
    first_block = next(source.iter_blocks(MAX_VARIANT_ROWS, source.column_names))
    numeric = {name: name for name in candidates if is_score_column(first_block[name])}
    text_columns = [name for name in candidates if name not in numeric]
    return numeric, [f"left out columns that do not hold numbers: {', '.join(text_columns)}"] if text_columns else []
