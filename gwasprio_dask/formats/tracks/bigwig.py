"""bigWig files, read one chromosome at a time."""

import atexit
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import chromosomes
from gwasprio_dask.formats.tables import has_signature
from gwasprio_dask.formats.tracks.intervals import NO_INTERVALS, Intervals, merge_intervals
from gwasprio_dask.genome import BUILDS, CHROMOSOMES, Build, get_chromosome_length

BIN_BASES = 100
MAX_EXACT_INTERVALS = 1_000_000

_LITTLE_ENDIAN_SIGNATURE = bytes.fromhex("26fc8f88")
_BIG_ENDIAN_SIGNATURE = _LITTLE_ENDIAN_SIGNATURE[::-1]
_HEAD_INTERVAL_COUNT = 1000
_WINDOW_BASES = 10_000 * BIN_BASES


@dataclass(frozen=True)
class BigWig:
    """A `Layer` over a bigWig file. It holds no open file, so that it can be sent to another process."""

    path: Path
    reader: Any
    contigs: dict[str, tuple[str, int]]
    """The contig name and length in the file, for each chromosome that it contains."""
    scaffold_count: int
    head_only: bool = False
    """Whether to return only the first intervals of each chromosome."""

    @property
    def builds(self) -> tuple[Build, ...]:
        """The builds consistent with the contig lengths.

        Some writers record the last covered base as the length, so a shorter contig excludes no build.
        """
        lengths = {chrom: length for chrom, (_, length) in self.contigs.items() if chrom != "MT"}
        excess = {
            build: [get_chromosome_length(chrom, build) - length for chrom, length in lengths.items()]
            for build in BUILDS
        }
        exact_matches = tuple(build for build in BUILDS if 0 in excess[build])
        return exact_matches or tuple(build for build in BUILDS if min(excess[build], default=0) >= 0)

    def __call__(self, chrom: str) -> Intervals:
        if chrom not in self.contigs:
            return NO_INTERVALS
        limit = _HEAD_INTERVAL_COUNT if self.head_only else MAX_EXACT_INTERVALS
        intervals = _encode_runs(self._read_windows(chrom), limit)
        if self.head_only:
            return Intervals(intervals.first_base[:limit], intervals.last_base[:limit], intervals.value[:limit])
        if len(intervals.value) > limit:
            return _average_bins(self._read_windows(chrom), length=self.contigs[chrom][1])
        return intervals

    def _read_windows(self, chrom: str) -> Iterator[NDArray[np.float32]]:
        """Yield the value of every base, in consecutive windows, with NaN in gaps. figwig cannot list intervals."""
        name, length = self.contigs[chrom]
        for start in range(0, length, _WINDOW_BASES):
            width = min(_WINDOW_BASES, length - start)
            with _translate_errors(self.path):
                window = self.reader.read(name, [start], width, n_jobs=1, missing=np.nan)[0]
            yield window


def is_bigwig(path: Path) -> bool:
    return has_signature(path, _LITTLE_ENDIAN_SIGNATURE, _BIG_ENDIAN_SIGNATURE)


def open_bigwig(path: Path, *, head_only: bool = False) -> BigWig:
    if has_signature(path, _BIG_ENDIAN_SIGNATURE):
        raise InputError(f"{path.name} is a big-endian bigWig, which is unsupported. Convert it with bigWigToBedGraph.")
    with _translate_errors(path):
        reader = _import_figwig().BigWigReader(path)
    contigs = {
        CHROMOSOMES[index]: (name, length)
        for name, length in reader.chrom_sizes.items()
        if (index := chromosomes.parse_chromosome(name)) != chromosomes.UNKNOWN
    }
    if not contigs:
        raise InputError(f"{path.name} has no human chromosome (1-22, X, Y, MT). Check that it is the right file.")
    return BigWig(path, reader, contigs, len(reader.chrom_sizes) - len(contigs), head_only)


def _encode_runs(windows: Iterator[NDArray[np.float32]], limit: int) -> Intervals:
    """Run-length encode the windows. Stop after the window in which the interval count exceeds `limit`."""
    starts, values = [np.empty(0, np.int64)], [np.empty(0, np.float32)]
    offset, interval_count, previous_bits = 0, 0, None
    for window in windows:
        bits = window.view(np.uint32)  # NaN differs from itself as a float, but not as a bit pattern
        run_starts = np.flatnonzero(bits[1:] != bits[:-1]) + 1
        if bits[0] != previous_bits:
            run_starts = np.r_[0, run_starts]
        starts.append(offset + run_starts)
        values.append(window[run_starts])
        offset, previous_bits = offset + len(window), bits[-1]
        interval_count += np.isfinite(values[-1]).sum()
        if interval_count > limit:
            break
    return _drop_gaps(np.concatenate([*starts, [offset]]), np.concatenate(values))


def _average_bins(windows: Iterator[NDArray[np.float32]], length: int) -> Intervals:
    """Average bins of `BIN_BASES`, with gaps as 0. A bin with no value remains a gap."""
    means = []
    for window in windows:
        has_value = np.isfinite(window)
        bin_starts = np.arange(0, len(window), BIN_BASES)
        sums = np.add.reduceat(np.where(has_value, window, 0), bin_starts, dtype=np.float64)
        widths = np.diff(bin_starts, append=len(window))
        means.append(np.where(np.logical_or.reduceat(has_value, bin_starts), sums / widths, np.nan))
    return _drop_gaps(np.r_[0:length:BIN_BASES, length], np.concatenate(means))


def _drop_gaps(edges: NDArray[np.int64], values: NDArray[np.floating]) -> Intervals:
    """Return the intervals between consecutive 0-based `edges` whose values are finite."""
    has_value = np.isfinite(values)
    return merge_intervals(edges[:-1][has_value] + 1, edges[1:][has_value], values[has_value])


def _import_figwig() -> Any:
    """Import figwig on first use: it loads Numba, which takes most of a second."""
    try:
        import figwig
    except RuntimeError:
        # Its kernels require a writable cache directory, which a read-only install and home lack.
        import numba

        cache_directory = tempfile.mkdtemp(prefix="gwasprio-numba-")
        atexit.register(shutil.rmtree, cache_directory, ignore_errors=True)
        setattr(numba.config, "CACHE_DIR", cache_directory)  # noqa: B010 (Numba creates the attribute at run time)
        import figwig
    return figwig


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        cause = str(error).replace(str(path), path.name).rstrip(".")
        raise InputError(
            f"{path.name} is truncated, corrupt or an unsupported bigWig: {cause}. Download or copy it again."
        ) from error
