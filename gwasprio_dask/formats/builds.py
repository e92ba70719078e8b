"""Infer the genome build of a study, a gene table or a track.

There are three kinds of evidence in positions: matches with the marker variants of one build far above chance, rsIDs of
markers at other positions, and positions beyond the end of a chromosome. The evidence is combined with the build that
the user declares and the one in the file's metadata.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import reference_data
from gwasprio_dask.genome import BUILDS, CHROMOSOMES, Build, get_chromosome_length, get_max_chromosome_length

MARKERS_PATH = Path(__file__).parents[1] / "data" / "build_markers.parquet"

_CLUSTERING_FACTOR = 2  # markers and a file's positions both avoid assembly gaps, which raises chance matches
_LOG_SIGNIFICANCE = math.log(1e-7)
_RSID_SAMPLE_SIZE = 4000  # per chromosome
REGIONAL_RSID_SAMPLE_SIZE = 2_000_000  # a region has few markers, however many rows it has
_MIN_RSID_HITS = 10
_MIN_DISCORDANT_COUNT, _MIN_DISCORDANT_FRACTION = 10, 0.03
_MIN_OUT_OF_RANGE_COUNT, _MIN_OUT_OF_RANGE_FRACTION = 10, 1e-3
_MIN_GENES_TO_REJECT_BUILDS = 10

_OTHER_BUILD_ADVICE = (
    "If it is in an older build such as NCBI36 (hg18), convert it with --liftover CHAIN; if its positions count from 0,"
    " add 1 to them."
)
_BUILD_PATTERNS = {"GRCh37": r"GRCh37|hg19|\bb(uild ?)?37", "GRCh38": r"GRCh38|hg38|\bb(uild ?)?38"}


class UndeterminedBuildError(InputError):
    """The positions are valid, but there is no evidence of their build."""


@dataclass(frozen=True)
class BuildEvidence:
    """Counts that are additive over chromosomes. Tuples are in the order of `BUILDS`."""

    position_count: int = 0
    hit_counts: tuple[int, ...] = (0, 0)
    """Markers whose position in each build occurs in the file."""
    expected_hits: float = 0.0
    """The hits expected from the same number of random positions."""
    out_of_range_counts: tuple[int, ...] = (0, 0)
    """Positions beyond the end of their chromosome in each build."""
    rsid_count: int = 0
    """Markers identified by rsID."""
    concordant_count: int = 0
    """Identified markers that are at their position in either build."""
    shifted_count: int = 0
    """Identified markers at another position of their own chromosome, as they would be in a third build."""
    sampled_hits: float = 0.0
    """The hits by position, scaled to the sample of rows whose ids were looked up."""
    rsid_hit_counts: tuple[int, ...] = (0, 0)
    """Identified markers that are at their position in each build."""

    def __add__(self, other: Self) -> BuildEvidence:
        return BuildEvidence(
            self.position_count + other.position_count,
            tuple(map(sum, zip(self.hit_counts, other.hit_counts, strict=True))),
            self.expected_hits + other.expected_hits,
            tuple(map(sum, zip(self.out_of_range_counts, other.out_of_range_counts, strict=True))),
            self.rsid_count + other.rsid_count,
            self.concordant_count + other.concordant_count,
            self.shifted_count + other.shifted_count,
            self.sampled_hits + other.sampled_hits,
            tuple(map(sum, zip(self.rsid_hit_counts, other.rsid_hit_counts, strict=True))),
        )

    @property
    def matched_builds(self) -> tuple[Build, ...]:
        """The builds whose hits exceed both chance and a tenth of the other build's hits.

        In a region so dense that positions match by chance, rsIDs decide.
        """
        by_rsid = tuple(
            build
            for build, hits in zip(BUILDS, self.rsid_hit_counts, strict=True)
            if hits >= _MIN_RSID_HITS and hits * 10 > max(self.rsid_hit_counts)
        )
        by_position = tuple(
            build
            for build, hits in zip(BUILDS, self.hit_counts, strict=True)
            if _exceeds_chance(hits, _CLUSTERING_FACTOR * self.expected_hits) and hits * 10 > max(self.hit_counts)
        )
        return by_position or by_rsid

    @property
    def discordant_count(self) -> int:
        """The number of known rsIDs at other positions; 0 if the ids are synthetic (rs1, rs2, ...)."""
        discordant_count = self.rsid_count - self.concordant_count
        ids_are_real = (
            self.concordant_count + self.shifted_count
        ) * 2 > self.rsid_count or self.concordant_count * 10 > self.rsid_count
        # Shuffled ids still identify about as many markers as the positions do.
        ids_are_shuffled = bool(self.matched_builds) and self.rsid_count / 2 < self.sampled_hits < self.rsid_count * 2
        return discordant_count if ids_are_real or ids_are_shuffled else 0

    @property
    def indicates_other_build(self) -> bool:
        return self.discordant_count >= max(_MIN_DISCORDANT_COUNT, _MIN_DISCORDANT_FRACTION * self.rsid_count)


def collect_evidence(
    chrom: str,
    pos: NDArray[np.integer[Any]],
    ids: pa.Array | pa.ChunkedArray | None = None,
    rsid_sample_size: int = _RSID_SAMPLE_SIZE,
) -> BuildEvidence:
    """Return the build evidence from the 1-based positions `pos` on `chrom`, in any order, and their `ids`."""
    if not len(pos):
        return BuildEvidence()
    markers = _get_chromosome_markers(chrom)
    stride = len(pos) // rsid_sample_size + 1
    rsid_count, rsid_hit_counts, shifted_count = _count_rsid_matches(chrom, pos, ids, stride)
    if (pos[1:] < pos[:-1]).any():
        pos = np.sort(pos)
    # Density is measured over the span of `pos`, because a regional file may cover a marker-dense region.
    markers_in_span = np.count_nonzero((markers["GRCh37"] >= pos[0]) & (markers["GRCh37"] <= pos[-1]))
    density = max(
        len(markers["rs"]) / get_max_chromosome_length(chrom), (markers_in_span - 1) / (int(pos[-1]) - int(pos[0]) + 1)
    )
    hit_counts = tuple(_count_hits(pos, markers[build]) for build in BUILDS)
    return BuildEvidence(
        position_count=len(pos),
        hit_counts=hit_counts,
        expected_hits=float(len(pos) * density),
        out_of_range_counts=tuple(int(np.count_nonzero(pos > get_chromosome_length(chrom, build))) for build in BUILDS),
        rsid_count=rsid_count,
        concordant_count=sum(rsid_hit_counts),
        rsid_hit_counts=rsid_hit_counts,
        shifted_count=shifted_count,
        sampled_hits=max(hit_counts) / stride,
    )


def collect_genome_evidence(chrom: NDArray[np.int8], pos: NDArray[np.integer[Any]]) -> BuildEvidence:
    """Sum `collect_evidence` over all chromosomes. `chrom` holds indices into `CHROMOSOMES`."""
    return sum((collect_evidence(name, pos[chrom == index]) for index, name in enumerate(CHROMOSOMES)), BuildEvidence())


def find_possible_builds(evidence: BuildEvidence) -> tuple[Build, ...]:
    """Return the builds consistent with `evidence`: both if it is uninformative, none for a mixed or third build."""
    if evidence.indicates_other_build or len(evidence.matched_builds) > 1:
        return ()
    if evidence.matched_builds:
        return evidence.matched_builds
    # A few positions that fit neither build are errors in those rows, not evidence about the file.
    min_out_of_range = min(evidence.out_of_range_counts)
    if min_out_of_range >= max(_MIN_OUT_OF_RANGE_COUNT, _MIN_OUT_OF_RANGE_FRACTION * evidence.position_count):
        return ()
    return tuple(
        build for build, count in zip(BUILDS, evidence.out_of_range_counts, strict=True) if count == min_out_of_range
    )


def resolve_build(
    name: str,
    evidence_by_chrom: Mapping[str, BuildEvidence],
    declared_build: Build | None,
    metadata_build: Build | None = None,
    layout_build: Build | None = None,
    *,
    lifted: bool = False,
) -> tuple[Build, str]:
    """Return the build of the study `name`, and the basis for it.

    `declared_build` comes from the user, `metadata_build` from the file, and `layout_build` is the usual build of the
    file's layout. `lifted` is true if the evidence was collected after liftover.
    """
    total = sum(evidence_by_chrom.values(), BuildEvidence())
    marker_summary = " and ".join(
        f"{hits:,} markers of {build}" for build, hits in zip(BUILDS, total.hit_counts, strict=True)
    )
    if len({build for chrom_evidence in evidence_by_chrom.values() for build in chrom_evidence.matched_builds}) > 1:
        raise InputError(
            f"{name} mixes genome builds: its positions match {marker_summary}. Convert its parts to one build."
        )
    _check_rsids(name, total, evidence_by_chrom, lifted=lifted)
    candidate_builds = find_possible_builds(total)
    if not candidate_builds:
        out_of_range_count = min(total.out_of_range_counts)
        raise InputError(
            f"{name} fits neither build, GRCh37 or GRCh38: {out_of_range_count:,} positions lie beyond the ends of"
            f" their chromosomes. {_OTHER_BUILD_ADVICE}"
        )
    if declared_build and declared_build not in candidate_builds:
        out_of_range_count = total.out_of_range_counts[BUILDS.index(declared_build)]
        detail = (
            f"its positions match {marker_summary}"
            if total.matched_builds
            else f"{out_of_range_count:,} of its positions would lie past the end of a chromosome"
        )
        raise InputError(
            f"{name} is not in build {declared_build}: {detail}. It fits {candidate_builds[0]}:"
            f" pass --build {candidate_builds[0]}, or convert it with --liftover CHAIN."
        )
    if total.matched_builds:
        return candidate_builds[0], "declared, and confirmed by markers" if declared_build else "markers"
    if declared_build and metadata_build and metadata_build != declared_build and metadata_build in candidate_builds:
        raise InputError(
            f"{name} is in build {metadata_build} by its own metadata, not {declared_build}. Correct one of the two."
        )
    if declared_build:
        return declared_build, "declared"
    if metadata_build in candidate_builds:
        return metadata_build, "metadata"
    if layout_build in candidate_builds and not metadata_build:
        return layout_build, "usual for the layout"
    options = " or ".join(f"--build {build}" for build in candidate_builds)
    raise UndeterminedBuildError(f"{name}: cannot determine its genome build. Pass {options}.")


def parse_rsids(ids: pa.Array | pa.ChunkedArray) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Return the number in each rsID (0 for other ids), and a mask of the ids that are not rsIDs."""
    digits = pc.binary_replace_slice(ids, 0, 2, "")
    is_rs = pc.and_(pc.starts_with(pc.ascii_lower(ids), "rs"), pc.ascii_is_decimal(digits))
    is_rs = pc.and_(is_rs, pc.less(pc.binary_length(digits), 19)).fill_null(False)
    return np.array(pc.if_else(is_rs, digits, "0").cast(pa.int64())), ~np.asarray(is_rs)


def parse_build_name(description: str) -> Build | None:
    """Return the build that `description` names, or None unless it names exactly one."""
    matches = [build for build in BUILDS if re.search(_BUILD_PATTERNS[build], description, re.IGNORECASE)]
    return matches[0] if len(matches) == 1 else None


def find_builds_by_length(chrom: NDArray[np.int8], first_base: NDArray[np.int32]) -> tuple[Build, ...]:
    """Return the builds in which no interval starts beyond the end of its chromosome.

    Ends are ignored because bins and padded peaks overhang, and MT because its length varies within a build.
    """
    max_starts = np.zeros(len(CHROMOSOMES), np.int32)
    np.maximum.at(max_starts, chrom, first_base)
    nuclear_max_starts = {name: start for name, start in zip(CHROMOSOMES, max_starts, strict=True) if name != "MT"}
    return tuple(
        build
        for build in BUILDS
        if all(start <= get_chromosome_length(name, build) for name, start in nuclear_max_starts.items())
    )


def find_builds_by_genes(genes: pa.Table) -> tuple[Build, ...]:
    """Return the builds whose built-in genes mostly overlap the same genes in `genes`."""
    concordance = {build: _match_gene_positions(genes, build) for build in BUILDS}
    builds = tuple(
        build for build, is_concordant in concordance.items() if 2 * is_concordant.sum() > len(is_concordant) > 0
    )
    return builds if builds or min(map(len, concordance.values())) >= _MIN_GENES_TO_REJECT_BUILDS else BUILDS


def narrow_builds_by_header(builds: tuple[Build, ...], header: str) -> tuple[Build, ...]:
    """Apply the build in `header` only if `builds` is still both, because lifted files often keep their old header."""
    header_build = parse_build_name(header)
    if builds == BUILDS and not header_build and re.search(r"hg1[6-8]|NCBI3[4-6]", header, re.IGNORECASE):
        return ()
    return (header_build,) if header_build and builds == BUILDS else builds


def _exceeds_chance(count: int, expected: float) -> bool:
    """Return whether `count` is significantly above `expected`, by the Chernoff bound on the Poisson tail."""
    return count > expected > 0 and count - expected - count * math.log(count / expected) < _LOG_SIGNIFICANCE


@cache
def _read_markers() -> dict[str, NDArray[np.int32]]:
    table = pq.ParquetFile(MARKERS_PATH).read(use_threads=False)
    return {name: table[name].to_numpy() for name in table.column_names}


def _count_hits(sorted_pos: NDArray[np.integer[Any]], marker_pos: NDArray[np.int32]) -> int:
    return int((sorted_pos.take(sorted_pos.searchsorted(marker_pos), mode="clip") == marker_pos).sum())


def _get_chromosome_markers(chrom: str) -> dict[str, NDArray[np.int32]]:
    markers = _read_markers()
    start, end = np.searchsorted(markers["chrom"], np.array([0, 1], np.int8) + CHROMOSOMES.index(chrom))
    return {name: column[start:end] for name, column in markers.items()}


@cache
def _sort_markers_by_rsid() -> tuple[NDArray[np.int64], NDArray[np.intp]]:
    order = _read_markers()["rs"].argsort()
    return _read_markers()["rs"][order].astype(np.int64), order


def _count_rsid_matches(
    chrom: str, pos: NDArray[np.integer[Any]], ids: pa.Array | pa.ChunkedArray | None, stride: int
) -> tuple[int, tuple[int, ...], int]:
    """Return `rsid_count`, `rsid_hit_counts` and `shifted_count` of `BuildEvidence`, from every `stride`-th row."""
    if ids is None or ids.null_count == len(ids):
        return 0, (0, 0), 0
    rows = np.arange(0, len(pos), stride)
    numbers, _ = parse_rsids(ids.take(rows))
    query_order = numbers.argsort()  # sorted queries have better cache locality
    rows, numbers = rows[query_order], numbers[query_order]
    marker_numbers, marker_order = _sort_markers_by_rsid()
    insertion_indices = marker_numbers.searchsorted(numbers).clip(max=len(marker_numbers) - 1)
    is_marker = marker_numbers[insertion_indices] == numbers
    rows, marker_rows = rows[is_marker], marker_order[insertion_indices[is_marker]]
    markers = _read_markers()
    is_on_chrom = markers["chrom"][marker_rows] == CHROMOSOMES.index(chrom)
    hit_counts = tuple(int(np.sum(is_on_chrom & (pos[rows] == markers[build][marker_rows]))) for build in BUILDS)
    return len(rows), hit_counts, int(is_on_chrom.sum()) - sum(hit_counts)


def _check_rsids(
    name: str, total: BuildEvidence, evidence_by_chrom: Mapping[str, BuildEvidence], *, lifted: bool
) -> None:
    """Raise `InputError` if many rsIDs are discordant, either overall or on a single chromosome."""
    discordant_chromosomes = [
        chrom
        for chrom, chrom_evidence in evidence_by_chrom.items()
        if chrom_evidence.discordant_count >= max(_MIN_DISCORDANT_COUNT, chrom_evidence.rsid_count / 2)
    ]
    if not total.indicates_other_build and not (discordant_chromosomes and total.discordant_count):
        return
    detail = f"{total.discordant_count:,} of {total.rsid_count:,} known rsIDs lie at other positions"
    if 0 < len(discordant_chromosomes) < len(evidence_by_chrom) / 2:
        detail += f", most of all on chromosome {', '.join(discordant_chromosomes)}"
    if lifted:
        raise InputError(f"{name} was lifted, but then {detail}. Give --liftover the chain from its own build.")
    if total.shifted_count * 2 > total.rsid_count:
        raise InputError(f"{name} fits neither build, GRCh37 or GRCh38: {detail}. {_OTHER_BUILD_ADVICE}")
    raise InputError(
        f"{name}: {detail}, so it mixes builds, was lifted with the wrong chain, or has its ids on the wrong rows."
        " Use the original file; or, if only the ids are wrong, pass --column id=none."
    )


def _match_gene_positions(genes: pa.Table, build: Build) -> NDArray[np.bool_]:
    """Return, for each of `genes` that is built in, whether the two versions overlap by half of the shorter one.

    The tolerance allows for other choices of transcript, and for tables that add a window to each gene.
    """
    builtin_genes = pq.ParquetFile(reference_data.get_genes_path(build)).read(use_threads=False)
    builtin_rows = pc.coalesce(
        *(pc.index_in(genes[key], builtin_genes[key], skip_nulls=True) for key in ("name", "ensembl", "entrez"))
    )
    supplied, reference = genes.filter(builtin_rows.is_valid()), builtin_genes.take(builtin_rows.drop_null())
    first, last = (
        np.stack([supplied[column].to_numpy(), reference[column].to_numpy()]) for column in ("first_base", "last_base")
    )
    overlap = last.min(axis=0) - first.max(axis=0)
    same_chrom = np.asarray(pc.equal(supplied["chrom"], reference["chrom"]), bool)
    is_concordant: NDArray[np.bool_] = same_chrom & (overlap >= (last - first).min(axis=0) // 2)
    return is_concordant
