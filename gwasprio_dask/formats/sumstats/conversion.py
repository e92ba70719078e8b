"""Converts a study to sorted per-chromosome Parquet, or previews the conversion of its first rows."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from types import MappingProxyType

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from gwasprio_dask.formats import builds
from gwasprio_dask.formats.chromosomes import UNKNOWN
from gwasprio_dask.formats.sumstats import quality, repeats
from gwasprio_dask.formats.sumstats.cells import RejectionReason, RowCounters
from gwasprio_dask.formats.sumstats.plan import ReadPlan, build_read_plan
from gwasprio_dask.formats.sumstats.rows import BlockCleaner, CleanedBlock
from gwasprio_dask.formats.sumstats.statistics import infer_zero_replacement
from gwasprio_dask.formats.sumstats.writer import (
    ChromosomeBatches,
    ChromosomeFile,
    ChromosomeWriter,
    SpillBuffer,
    make_rejected_table,
    to_stored_table,
)
from gwasprio_dask.formats.tables import map_in_order
from gwasprio_dask.formats.text.reader import PendingBlock
from gwasprio_dask.genome import CHROMOSOMES, Build, get_chromosome_length
from gwasprio_dask.lake.manifests import IngestSummary
from gwasprio_dask.lake.parquet import open_parquet_writer
from gwasprio_dask.lake.schemas import REJECTED

_PREVIEW_BLOCK_COUNT = 2  # an unterminated last line is a separate block

_MAX_REGIONAL_BASES = 300_000_000
_MIN_CHECKED_RSIDS = 200

_MAX_PARSER_THREADS = 8  # the single decompression thread cannot feed more parsers


class HeadSummary(IngestSummary, frozen=True):
    build: Build | None  # type: ignore[assignment]
    """None if the first rows do not determine the build."""


@dataclass(frozen=True)
class Preview:
    summary: HeadSummary
    rows: pa.Table
    """`chrom` and the stored columns, in file order. Duplicate rows are not removed."""
    checks: list[str]
    """The consistency checks that passed."""
    is_complete: bool
    """Whether `rows` covers the entire study."""


def convert_sumstats(
    files: Sequence[Path],
    output_directory: Path,
    *,
    scratch_directory: Path,
    build: Build | None = None,
    columns: Mapping[str, str] = MappingProxyType({}),
    variant_map: Path | None = None,
    liftover: Path | None = None,
    threads: int = 1,
    on_written: Callable[[Path], None] | None = None,
) -> IngestSummary:
    """Convert the files of one trait to `<chrom>.parquet` and `rejected.parquet` in `output_directory`.

    Parameters
    ----------
    scratch_directory
        Receives temporary files while rows are sorted.
    build
        The build of the study; with `liftover`, that of the result. Inferred if None.
    columns
        Column names by role, which override the detected ones.
    variant_map
        Positions for a study that has only IDs. Without it, those of HapMap 3 are used.
    liftover
        A chain file, which is applied unless the study is in its target build.
    on_written
        Called with each chromosome's file, on the thread that wrote it.

    If `InputError` is raised, the contents of `output_directory` are incomplete and must be discarded.
    """
    plan = build_read_plan(files, build, columns, variant_map, liftover)
    output_directory.mkdir(parents=True, exist_ok=True)
    scratch_directory.mkdir(parents=True, exist_ok=True)
    with (
        TemporaryDirectory(dir=scratch_directory) as spill_directory,
        SpillBuffer(Path(spill_directory)) as spill,
        ChromosomeWriter(spill, output_directory, threads, on_written) as writer,
        open_parquet_writer(output_directory / "rejected.parquet", REJECTED, compression="zstd") as rejected_writer,
    ):
        conversion = _Conversion(plan, spill, writer, rejected_writer, threads)
        conversion.write_variants()
        build, build_source = plan.choose_build(_collect_file_evidence(writer.files))
        variant_counts = conversion.finalise_files(build)
    quality.check_usable(plan.name, plan.cleaners[0].columns, conversion.counters)
    conflict_count, cleaner = conversion.counters.flagged["conflicting_duplicate"], plan.cleaners[0]
    repeats.check_one_analysis(cleaner.source, cleaner.columns, conflict_count, sum(variant_counts.values()))
    fields = quality.build_summary_fields(plan, conversion.counters, variant_counts)
    return IngestSummary(build=build, build_source=build_source, **fields)


def preview_sumstats(
    path: Path,
    *,
    build: Build | None = None,
    columns: Mapping[str, str] = MappingProxyType({}),
    variant_map: Path | None = None,
    liftover: Path | None = None,
) -> Preview:
    """Read the first few MB of a study. The parameters and errors are those of `convert_sumstats`."""
    plan = build_read_plan([path], build, columns, variant_map, liftover)
    cleaner, blocks = plan.open_blocks(plan.cleaners[0])
    cleaned_blocks = list(map(cleaner.clean_block, islice(blocks, _PREVIEW_BLOCK_COUNT)))
    is_complete = next(blocks, None) is None and len(plan.cleaners) == 1
    if not cleaned_blocks:
        raise quality.make_no_rows_error(plan.name)
    counters = RowCounters()
    for block in cleaned_blocks:
        counters.add(block.counters)
    quality.check_progress(plan.name, counters, {})
    quality.check_source(cleaner, counters, is_complete=is_complete)

    chrom = np.concatenate([block.chrom for block in cleaned_blocks])
    variants = pa.concat_tables([pa.table(block.variants) for block in cleaned_blocks], promote_options="default")
    variants, chrom = variants.filter(chrom != UNKNOWN), chrom[chrom != UNKNOWN]
    evidence = _collect_build_evidence(variants, chrom)
    try:
        head_build, build_source = plan.choose_build(evidence)
    except builds.UndeterminedBuildError:
        head_build, build_source = None, "not determined by the first rows; --build may be needed"

    zero_replacement = None
    if counters.zero_p_count:
        zero_replacement = infer_zero_replacement([variants["neg_log10_p"].to_numpy()], counters.max_neg_log10_p)
    rows = to_stored_table(variants, variants["flag"].to_numpy(), zero_replacement, counters)
    rows = rows.add_column(0, "chrom", pa.array(CHROMOSOMES).take(chrom))
    variant_counts = {name: chrom_evidence.position_count for name, chrom_evidence in evidence.items()}
    fields = quality.build_summary_fields(plan, counters, variant_counts, is_complete=is_complete)
    summary = HeadSummary(build=head_build, build_source=build_source, **fields)
    return Preview(summary, rows, plan.passed_checks + _describe_rsid_check(evidence), is_complete)


@dataclass
class _Conversion:
    plan: ReadPlan
    spill: SpillBuffer
    writer: ChromosomeWriter
    rejected_writer: pq.ParquetWriter
    threads: int
    counters: RowCounters = field(default_factory=RowCounters)

    def write_variants(self) -> None:
        self.writer.write_sorted_blocks(self._iter_all_batches())
        quality.check_usable(self.plan.name, self.plan.cleaners[0].columns, self.counters)
        self.writer.write_remaining()

    def finalise_files(self, build: Build) -> dict[str, int]:
        """Apply the corrections that depend on the entire study, and return the variant count of each chromosome.

        This replaces p-values of 0, rejects positions beyond the chromosome lengths of `build`, and completes
        `counters`.
        """
        zero_replacement = None
        if self.counters.zero_p_count:
            arrays = (file.read_variants(["neg_log10_p"])[0].to_numpy() for file in self.writer.files.values())
            zero_replacement = infer_zero_replacement(arrays, self.counters.max_neg_log10_p)
        variant_counts = {}
        for chrom, file in self.writer.files.items():
            self.counters.filtered += Counter({"exact duplicate": self.spill.row_counts[chrom] - file.variant_count})
            length = get_chromosome_length(chrom, build)
            if file.has_zero_p or file.last_pos > length:
                valid_variants = self._reject_out_of_range(chrom, file.read_variants(), length)
                if not valid_variants:
                    file.path.unlink()
                    continue
                file = self.writer.rewrite_chromosome(chrom, [valid_variants], zero_replacement)
            self.counters.add(file.counters)
            variant_counts[chrom] = file.variant_count
        return variant_counts

    def _iter_all_batches(self) -> Iterator[ChromosomeBatches]:
        for cleaner in self.plan.cleaners:
            yield from self._iter_file_batches(*self.plan.open_blocks(cleaner))
            quality.check_progress(self.plan.name, self.counters, self.spill.row_counts)

    def _iter_file_batches(self, cleaner: BlockCleaner, blocks: Iterable[PendingBlock]) -> Iterator[ChromosomeBatches]:
        def clean_and_split(block: PendingBlock) -> tuple[CleanedBlock, ChromosomeBatches]:
            cleaned = cleaner.clean_block(block)
            return cleaned, cleaned.split_by_chromosome()

        source, file_counters = cleaner.source, RowCounters()
        line_offset = len(source.preamble)
        for cleaned, batches in map_in_order(clean_and_split, blocks, min(self.threads, _MAX_PARSER_THREADS)):
            yield batches
            if cleaned.rejected:
                rejected = pa.concat_tables(cleaned.rejected).sort_by("row")
                self.rejected_writer.write_table(rejected.set_column(1, "row", pc.add(rejected["row"], line_offset)))
            line_offset += cleaned.line_count
            file_counters.add(cleaned.counters)
            quality.check_progress(source.name, file_counters, self.spill.row_counts)
        quality.check_source(cleaner, file_counters)
        self.counters.add(file_counters)

    def _reject_out_of_range(self, chrom: str, variants: pa.Table, length: int) -> pa.Table:
        """Reject the variants with a position above `length`, and return the others."""
        valid_count = int(variants["pos"].to_numpy().searchsorted(length, side="right"))
        if out_of_range := variants[valid_count:].select(["pos", "variant_id", "neg_log10_p"]):
            self.counters.rejected[RejectionReason.BEYOND_END] += len(out_of_range)
            cells = out_of_range.add_column(0, "chrom", pa.repeat(chrom, len(out_of_range)))
            self.rejected_writer.write_table(
                make_rejected_table(self.plan.name, None, RejectionReason.BEYOND_END, cells)
            )
        return variants[:valid_count]


def _collect_file_evidence(files: Mapping[str, ChromosomeFile]) -> dict[str, builds.BuildEvidence]:
    """Return the build evidence of `files`. The sample of a regional study has too few markers, so it is read again."""
    evidence = {chrom: file.evidence for chrom, file in files.items()}
    is_regional = sum(file.last_pos - file.first_pos for file in files.values()) < _MAX_REGIONAL_BASES
    if is_regional and sum(part.rsid_count for part in evidence.values()) < _MIN_CHECKED_RSIDS:
        for chrom, file in files.items():
            pos, ids = file.read_variants(["pos", "variant_id"]).columns
            evidence[chrom] = builds.collect_evidence(chrom, pos.to_numpy(), ids, builds.REGIONAL_RSID_SAMPLE_SIZE)
    return evidence


def _collect_build_evidence(variants: pa.Table, chrom: NDArray[np.int8]) -> dict[str, builds.BuildEvidence]:
    evidence = {}
    for index in np.unique(chrom):
        name, subset = CHROMOSOMES[index], variants.select(["pos", "variant_id"]).filter(chrom == index)
        evidence[name] = builds.collect_evidence(
            name, subset["pos"].to_numpy(), subset["variant_id"], builds.REGIONAL_RSID_SAMPLE_SIZE
        )
    return evidence


def _describe_rsid_check(evidence: Mapping[str, builds.BuildEvidence]) -> list[str]:
    total = sum(evidence.values(), builds.BuildEvidence())
    return (
        [f"{total.concordant_count:,} of {total.rsid_count:,} known rsIDs are at their reference positions."]
        if total.rsid_count
        else []
    )
