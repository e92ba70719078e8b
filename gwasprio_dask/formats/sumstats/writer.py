"""Writes one sorted Parquet file per chromosome.

A sorted study is written while it is read. Other studies are buffered by chromosome and written at the end. The buffer
spills to disk, so memory use is bounded.
"""

import math
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from gwasprio_dask.formats import builds
from gwasprio_dask.formats.sumstats import repeats
from gwasprio_dask.formats.sumstats.cells import Flag, RejectionReason, RowCounters
from gwasprio_dask.formats.tables import map_in_order
from gwasprio_dask.genome import CHROMOSOMES
from gwasprio_dask.lake.parquet import ROW_GROUP_SIZE, VariantWriter
from gwasprio_dask.lake.schemas import REJECTED, SUMSTATS
from gwasprio_dask.stats.arrays import Ints, argsort_stable

_FLAG_NAMES = [flag.name.lower() if flag else None for flag in Flag]

_MAX_BUFFERED_BYTES = 128 << 20

_MAX_STREAMING_THREADS = 4  # enough to keep up with the decompression thread
_MAX_CONCURRENT_SORT_ROWS = 20_000_000  # under 4 GB

type ChromosomeBatches = dict[str, pa.RecordBatch]


class ChromosomeWriter(ExitStack):
    """Moves variants from a `SpillBuffer` to the chromosome files, on up to `threads` threads."""

    def __init__(
        self, spill: SpillBuffer, output_directory: Path, threads: int, on_written: Callable[[Path], None] | None
    ) -> None:
        super().__init__()
        self._spill = spill
        self._output_directory = output_directory
        self._threads = threads
        self._on_written = on_written
        self._streaming_threads = min(threads, _MAX_STREAMING_THREADS)
        self._queues: dict[str, _WriteQueue] = {}

    @property
    def files(self) -> dict[str, ChromosomeFile]:
        return {chrom: self._queues[chrom].file for chrom in CHROMOSOMES if chrom in self._queues}

    def write_sorted_blocks(self, blocks: Iterable[ChromosomeBatches]) -> None:
        """Write the variants that arrive in sorted order, and leave the others in the buffer."""
        list(map_in_order(self._write_next_part, self._enqueue_parts(blocks), self._streaming_threads))

    def write_remaining(self) -> None:
        thread_count = min(self._threads, _MAX_CONCURRENT_SORT_ROWS // max(self._spill.row_counts.values()))
        list(map_in_order(self._finish_chromosome, list(self._spill.buffers), thread_count))
        self.close()

    def rewrite_chromosome(
        self, chrom: str, parts: list[pa.Table], zero_replacement: tuple[float, Flag] | None = None
    ) -> ChromosomeFile:
        with ChromosomeFile(chrom, self._output_directory) as file:
            file.append(parts, zero_replacement)
        self._queues[chrom] = _WriteQueue(file, is_complete=True)
        return file

    def _enqueue_parts(self, blocks: Iterable[ChromosomeBatches]) -> Iterator[_WriteQueue]:
        for block in filter(None, blocks):
            for chrom in [chrom for chrom in self._spill.buffers if self._is_ready(chrom, block)]:
                if chrom not in self._queues:
                    self._queues[chrom] = _WriteQueue(self.enter_context(ChromosomeFile(chrom, self._output_directory)))
                queue = self._queues[chrom]
                queue.last_pos, queue.is_complete = self._spill.buffers[chrom].last_pos, chrom not in block
                queue.parts.append(_QueuedPart(self._spill.pop_variants(chrom), queue.is_complete))
                yield queue
            self._spill.append(block)

    def _is_ready(self, chrom: str, next_block: ChromosomeBatches) -> bool:
        """Return whether the buffered rows of `chrom` follow its queued rows and precede those in `next_block`."""
        buffer = self._spill.buffers[chrom]
        if not self._can_append(chrom) or buffer.row_count * self._streaming_threads > _MAX_CONCURRENT_SORT_ROWS:
            return False
        if chrom not in next_block:
            return True
        return buffer.row_count >= ROW_GROUP_SIZE and buffer.last_pos < next_block[chrom]["pos"].to_numpy().min()

    def _can_append(self, chrom: str) -> bool:
        queue = self._queues.get(chrom)
        return queue is None or (not queue.is_complete and queue.last_pos < self._spill.buffers[chrom].first_pos)

    def _write_next_part(self, queue: _WriteQueue) -> None:
        with queue.lock:
            part = queue.parts.popleft()
            queue.file.append(part.variants)
        if part.is_last:
            self._close_file(queue.file)

    def _finish_chromosome(self, chrom: str) -> None:
        file = self.files.get(chrom)
        if file and self._can_append(chrom):
            file.append(self._spill.pop_variants(chrom))
        else:
            written_parts = [file.read_variants()] if file else []
            file = self.rewrite_chromosome(chrom, [*written_parts, *self._spill.pop_variants(chrom)])
        self._close_file(file)

    def _close_file(self, file: ChromosomeFile) -> None:
        file.close()
        if self._on_written:
            self._on_written(file.path)


class ChromosomeFile(VariantWriter):
    """The Parquet file of one chromosome. It may be rewritten after the entire study has been read."""

    def __init__(self, chrom: str, output_directory: Path) -> None:
        self.chrom, self.path = chrom, output_directory / f"{chrom}.parquet"
        super().__init__(self.path, id_codec="snappy")  # the faster codec, because every run decodes the IDs
        self.variant_count, self.first_pos, self.last_pos, self.has_zero_p = 0, 0, 0, False
        self.counters, self.evidence = RowCounters(), builds.BuildEvidence()

    def append(self, parts: Sequence[pa.Table], zero_replacement: tuple[float, Flag] | None = None) -> None:
        """Sort, deduplicate and write `parts`. All positions must exceed `last_pos`.

        Without `zero_replacement`, a p-value of 0 is stored as an infinite −log10 p.
        """
        variants = pa.concat_tables(parts, promote_options="default")
        column_names = [name for name in SUMSTATS.names if name in variants.column_names]
        ordered, flag = _sort_and_deduplicate(variants.select(column_names), self.chrom)
        stored = to_stored_table(ordered, flag, zero_replacement, self.counters)
        self.write(stored)
        pos = stored["pos"].to_numpy()
        self.first_pos = self.first_pos or int(pos[0])
        self.variant_count, self.last_pos = self.variant_count + len(pos), int(pos[-1])
        self.has_zero_p |= pc.any(pc.is_inf(stored["neg_log10_p"])).as_py()
        self.evidence += builds.collect_evidence(self.chrom, pos, stored["variant_id"])

    def read_variants(self, columns: Sequence[str] | None = None) -> pa.Table:
        """Close the file, and return its variants in the form that `append` accepts."""
        self.close()
        with pq.ParquetFile(self.path) as file:
            variants = file.read(columns, use_threads=False)
        if "flag" not in variants.column_names:
            return variants
        flag = pc.index_in(variants["flag"], pa.array(_FLAG_NAMES)).cast(pa.int8())
        return variants.drop_columns("flag").append_column("flag", flag)


class SpillBuffer(ExitStack):
    """Buffers variants by chromosome: in memory up to `_MAX_BUFFERED_BYTES`, and then on disk."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.row_counts: Counter[str] = Counter()
        """The total number of rows appended for each chromosome."""
        self.buffers: dict[str, ChromosomeBuffer] = {}
        self._directory = directory

    def append(self, block: Mapping[str, pa.RecordBatch]) -> None:
        fits_in_memory = sum(buffer.memory_bytes for buffer in self.buffers.values()) < _MAX_BUFFERED_BYTES
        for chrom, variants in block.items():
            self.row_counts[chrom] += len(variants)
            if chrom not in self.buffers:
                self.buffers[chrom] = ChromosomeBuffer(files=self.enter_context(ExitStack()))
            buffer, pos = self.buffers[chrom], variants["pos"].to_numpy()
            buffer.row_count += len(pos)
            buffer.first_pos, buffer.last_pos = min(buffer.first_pos, pos.min()), max(buffer.last_pos, pos.max())
            if fits_in_memory:
                buffer.tables.append(pa.table(variants))
                buffer.memory_bytes += variants.get_total_buffer_size()
            else:
                self._get_stream(buffer, variants.schema).write_batch(variants)

    def pop_variants(self, chrom: str) -> list[pa.Table]:
        """Remove and return the buffered variants of `chrom`. Those on disk are memory-mapped."""
        buffer = self.buffers.pop(chrom)
        buffer.files.close()
        for path, _ in buffer.streams.values():
            with pa.memory_map(str(path)) as file:
                buffer.tables.append(pa.ipc.open_stream(file).read_all())
        return buffer.tables

    def _get_stream(self, buffer: ChromosomeBuffer, schema: pa.Schema) -> pa.RecordBatchStreamWriter:
        columns = tuple(schema.names)
        if columns not in buffer.streams:
            path = self._directory / uuid4().hex
            file = buffer.files.enter_context(pa.OSFile(str(path), "wb"))
            buffer.streams[columns] = path, buffer.files.enter_context(pa.ipc.new_stream(file, schema))
        return buffer.streams[columns][1]


@dataclass
class ChromosomeBuffer:
    """The variants of one chromosome that have not been passed to its file."""

    row_count: int = 0
    first_pos: float = math.inf
    last_pos: int = 0
    tables: list[pa.Table] = field(default_factory=list)
    memory_bytes: int = 0
    streams: dict[tuple[str, ...], tuple[Path, pa.RecordBatchStreamWriter]] = field(default_factory=dict)
    """One spill file per set of columns, because the files of a trait may differ in their columns."""
    files: ExitStack = field(default_factory=ExitStack)


def to_stored_table(
    variants: pa.Table, flag: NDArray[np.int8], zero_replacement: tuple[float, Flag] | None, counters: RowCounters
) -> pa.Table:
    """Return `variants` with every stored column and with flags as strings, and update `counters`.

    `zero_replacement` is the −log10 p and the flag to store for a p-value of 0.
    """
    columns = dict(zip(variants.column_names, variants.columns, strict=True))
    if zero_replacement:
        zero_value, zero_flag = zero_replacement
        columns["neg_log10_p"] = pc.if_else(pc.is_inf(columns["neg_log10_p"]), zero_value, columns["neg_log10_p"])
        flag = np.where(flag == Flag.P_ZERO, zero_flag, flag)
    del columns["flag"]
    if flag.any():
        counts = np.bincount(flag, minlength=len(Flag))
        counters.flagged.update(
            {name: int(count) for name, count in zip(_FLAG_NAMES, counts, strict=True) if name and count}
        )
        columns["flag"] = pa.array(_FLAG_NAMES).take(flag)
    counters.stored_columns |= {name for name, column in columns.items() if column.null_count < len(column)}
    null_columns = {field.name: pa.nulls(len(flag), field.type) for field in SUMSTATS if field.name not in columns}
    return pa.table(columns | null_columns).select(SUMSTATS.names)


def make_rejected_table(
    file_name: str, line_numbers: Sequence[int] | NDArray[np.int64] | None, reason: RejectionReason, cells: pa.Table
) -> pa.Table:
    """Return `cells` as rows of the `REJECTED` schema."""
    columns = [column.cast(pa.string()).fill_null("") for column in cells.columns]
    return pa.table(
        [
            pa.repeat(file_name, len(cells)),
            pa.nulls(len(cells), pa.int64()) if line_numbers is None else line_numbers,
            pa.repeat(reason.value, len(cells)),
            pc.binary_join_element_wise(*columns, "\t"),
        ],
        schema=REJECTED,
    )


class _QueuedPart(NamedTuple):
    variants: list[pa.Table]
    is_last: bool


@dataclass
class _WriteQueue:
    """The parts queued for one file. The thread that acquires `lock` writes the oldest part."""

    file: ChromosomeFile
    last_pos: int = 0
    is_complete: bool = False
    """Whether the last part has been queued."""
    parts: deque[_QueuedPart] = field(default_factory=deque)
    lock: threading.Lock = field(default_factory=threading.Lock)


def _sort_and_deduplicate(variants: pa.Table, chrom: str) -> tuple[pa.Table, NDArray[np.int8]]:
    """Return the distinct rows, sorted by position and then content, and their flags with conflicts marked."""
    pos, flag = variants["pos"].to_numpy(), variants["flag"].to_numpy().copy()
    order: Ints = np.arange(len(pos))
    if (pos[1:] < pos[:-1]).any():
        order = argsort_stable(pos)
        pos = pos[order]
    is_repeat = pos[1:] == pos[:-1]
    repeats.check_repeat_limit(f"Chromosome {chrom}", int(np.count_nonzero(is_repeat)), len(pos))
    if len(tied := np.flatnonzero(_include_run_starts(is_repeat))):
        order[tied], duplicates, conflicts = _resolve_ties(variants.take(order[tied]), order[tied])
        flag[conflicts] = Flag.CONFLICTING_DUPLICATE
        order = np.delete(order, tied[duplicates])
    if len(order) == len(variants) and (order[1:] > order[:-1]).all():
        return variants, flag
    return variants.take(order), flag[order]


def _resolve_ties(tied: pa.Table, rows: Ints) -> tuple[Ints, Ints, Ints]:
    """Return the order of rows with tied positions, the indices in it of exact duplicates, and the conflicting rows.

    A variant is identified by its position and alleles, or by its position and ID if an allele is missing or symbolic,
    such as <DEL>. Swapping the alleles of a substitution gives the same variant, but swapping those of an insertion
    gives a deletion.
    """
    effect, other = tied["effect_allele"].fill_null(""), tied["other_allele"].fill_null("")
    swap = pc.and_(pc.greater(effect, other), pc.equal(pc.binary_length(effect), pc.binary_length(other)))
    allele_key = pc.binary_join_element_wise(pc.if_else(swap, other, effect), pc.if_else(swap, effect, other), "/")
    id_key = pc.binary_join_element_wise(effect, tied["variant_id"].fill_null(""), " ")
    needs_id = pc.or_(pc.equal(other, ""), pc.match_substring(allele_key, "<"))
    tied = tied.add_column(1, "identity", pc.if_else(needs_id, id_key, allele_key))

    # Of duplicates that differ only in their flags, the one with the highest flag is kept.
    content = [name for name in tied.column_names if name != "flag"]
    order = pc.sort_indices(tied, [*((name, "ascending") for name in content), ("flag", "descending")]).to_numpy()
    tied, rows = tied.take(order), rows[order]
    duplicates = np.flatnonzero(_equals_previous(tied.select(content))) + 1
    distinct = np.delete(np.arange(len(rows)), duplicates)
    conflicting = _include_run_starts(_equals_previous(tied.select(["pos", "identity"]).take(distinct)))
    return rows, duplicates, rows[distinct[conflicting]]


def _equals_previous(table: pa.Table) -> NDArray[np.bool_]:
    """Return whether each row after the first equals the previous row."""
    is_equal = np.ones(len(table) - 1, np.bool_)
    for column in table.columns:
        current, previous = column[1:], column[:-1]
        is_equal &= pc.coalesce(pc.equal(current, previous), pc.and_(current.is_null(), previous.is_null())).to_numpy()
    return is_equal


def _include_run_starts(is_repeat: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Extend a mask from `_equals_previous` to include the first row of each run."""
    marked = np.append(is_repeat, False)
    marked[1:] |= is_repeat
    return marked
