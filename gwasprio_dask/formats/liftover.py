"""Read a UCSC chain file, and convert positions between builds with it."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import text
from gwasprio_dask.formats.chromosomes import UNKNOWN, parse_chromosome
from gwasprio_dask.genome import BUILDS, CHROMOSOMES, Build, get_chromosome_length

_CHROM_SHIFT = 32  # packs chromosome and position into one sortable key


@dataclass(frozen=True)
class Chain:
    """Aligned blocks, sorted by their 0-based start in the source build."""

    name: str
    source: Build | None
    target: Build | None
    """`source` or `target` is None if its chromosome lengths match neither supported build."""
    starts: NDArray[np.int64]
    lengths: NDArray[np.int64]
    sorted_ends: NDArray[np.int64]
    max_end_block: NDArray[np.int64]
    """For each block, the index of the block with the largest end among it and those before it."""
    target_chrom: NDArray[np.int8]
    target_first: NDArray[np.int64]
    """The 1-based target position of each block's first base."""
    direction: NDArray[np.int64]
    """1, or -1 on the reverse strand."""

    def lift(
        self, chrom: NDArray[np.int8], pos: NDArray[np.int64]
    ) -> tuple[NDArray[np.int8], NDArray[np.int64], NDArray[np.bool_]]:
        """Return the target chromosomes and positions, and a mask of those on the reverse strand.

        The chromosome is `UNKNOWN` for a position that maps to no target, or to several.
        """
        key = _pack_position(chrom, pos)
        started_count = self.starts.searchsorted(key, "right")
        is_mapped = started_count - self.sorted_ends.searchsorted(key, "right") == 1
        block = self.max_end_block[started_count - 1]
        return (
            np.where(is_mapped, self.target_chrom[block], UNKNOWN).astype(np.int8),
            self.target_first[block] + self.direction[block] * (key - self.starts[block]),
            is_mapped & (self.direction[block] < 0),
        )

    def check_alignment(
        self, chrom: NDArray[np.int8], pos: NDArray[np.int64]
    ) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return two masks of the positions that are in an aligned block: read as source, and as target, positions."""
        key = _pack_position(chrom, pos)
        target_starts = np.minimum(self.target_first, self.target_first + self.direction * (self.lengths - 1))

        def is_covered(starts: NDArray[np.int64]) -> NDArray[np.bool_]:
            started_count = np.sort(starts).searchsorted(key, "right")
            ended_count = np.sort(starts + self.lengths).searchsorted(key, "right")
            return started_count > ended_count

        return is_covered(self.starts), is_covered(_pack_position(self.target_chrom, target_starts))

    def get_breakpoints(self, chrom: int) -> NDArray[np.int64]:
        """Return the sorted positions of the source chromosome `chrom` at which a block or a gap begins."""
        keys = np.concatenate([self.starts, self.sorted_ends])
        return np.unique(keys[keys >> _CHROM_SHIFT == chrom] - (chrom << _CHROM_SHIFT) + 1)


def read_chain(path: Path) -> Chain:
    blocks: list[tuple[int, int, int, int, int]] = []
    lengths: defaultdict[str, dict[int, int]] = defaultdict(dict)
    in_chain = False
    for line_number, line in enumerate(text.read_lines(path), 1):
        try:
            match line.split():
                case []:
                    pass
                case [first_field, *_] if first_field.startswith("#"):
                    pass
                case ["chain", _, name, size, "+", start, _, to_name, to_size, strand, to_start, *_] if not in_chain:
                    chrom, block_target_chrom, in_chain = parse_chromosome(name), parse_chromosome(to_name), True
                    lengths["source"][chrom], lengths["target"][block_target_chrom] = int(size), int(to_size)
                    source_key = (chrom << _CHROM_SHIFT) + int(start)
                    target_pos, direction = (
                        (int(to_start) + 1, 1) if strand == "+" else (int(to_size) - int(to_start), -1)
                    )
                case [size, *gaps] if in_chain:
                    gap, target_gap = map(int, gaps or (0, 0))
                    if chrom != UNKNOWN:
                        blocks.append((source_key, source_key + int(size), block_target_chrom, target_pos, direction))
                    source_key += int(size) + gap
                    target_pos += direction * (int(size) + target_gap)
                    in_chain = bool(gaps)
                case _:
                    raise ValueError(line)
        except ValueError as error:
            raise InputError(
                f"{path.name} is not a UCSC chain file: see line {line_number}. Check --liftover."
            ) from error
    if in_chain or not blocks:
        raise InputError(f"{path.name} is truncated, or aligns no human chromosome. Download it again.")
    starts, ends, target_chrom, target_first, directions = np.array(sorted(blocks), np.int64).T.copy()
    max_end_block = np.maximum.accumulate(np.where(ends == np.maximum.accumulate(ends), np.arange(len(ends)), 0))
    source, target = _identify_build(lengths["source"]), _identify_build(lengths["target"])
    target_columns = target_chrom.astype(np.int8), target_first, directions
    return Chain(path.name, source, target, starts, ends - starts, np.sort(ends), max_end_block, *target_columns)


def _pack_position(chrom: NDArray[np.int8], pos: NDArray[np.int64]) -> NDArray[np.int64]:
    return (chrom.astype(np.int64) << _CHROM_SHIFT) + pos - 1


def _identify_build(lengths: dict[int, int]) -> Build | None:
    """Return the only build with these chromosome `lengths`, which are keyed by chromosome index, or None."""
    nuclear_lengths = {
        chrom: lengths[index] for index, chrom in enumerate(CHROMOSOMES) if index in lengths and chrom != "MT"
    }
    matches = [
        build
        for build in BUILDS
        if all(get_chromosome_length(chrom, build) == length for chrom, length in nuclear_lengths.items())
    ]
    return matches[0] if len(matches) == 1 else None
