"""Cross-validation splits of the genome, and the search for a penalty over them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from gwasprio_dask.genome import CHROMOSOMES
from gwasprio_dask.stats.arrays import Ints, Mask
from gwasprio_dask.stats.elastic_net import COARSE_TOLERANCE, ElasticNet, ElasticNetFit

CHROMOSOME_FOLD_COUNT = 5

# A block is never divided by a split. It is far longer than LD and gene windows, which limits leakage.
BLOCK_LENGTH = 10_000_000
_MAX_BLOCKS_PER_CHROMOSOME = 32

_MAX_STEPS_WITHOUT_IMPROVEMENT = 3


def assign_chromosomes_to_folds(chromosomes: Collection[str]) -> list[tuple[str, ...]]:
    """Assign chromosomes to folds in serpentine genome order, which balances the total lengths of the folds."""
    ordered = [chrom for chrom in CHROMOSOMES if chrom in chromosomes]
    fold_count = min(CHROMOSOME_FOLD_COUNT, len(ordered))
    fold_cycle = [*range(fold_count), *reversed(range(fold_count))]
    return [
        tuple(c for i, c in enumerate(ordered) if fold_cycle[i % len(fold_cycle)] == fold) for fold in range(fold_count)
    ]


def get_block_indices(chrom: str, pos: Ints) -> Ints:
    """Return the genome-wide index of the block that contains each position."""
    return CHROMOSOMES.index(chrom) * _MAX_BLOCKS_PER_CHROMOSOME + pos // BLOCK_LENGTH


def make_half_splits(block: Ints, count: int, seed: int | None = None) -> list[Mask]:
    """Return `count` row masks that each select half of the blocks.

    They are random with a `seed`. Otherwise they are deterministic, and any two overlap by half.
    """
    unique_blocks, index = np.unique(block, return_inverse=True)
    if seed is None:
        patterns = linalg.hadamard(2 ** count.bit_length())[1 : count + 1] > 0
        return list(patterns[:, index % patterns.shape[1]])
    rng = np.random.default_rng(seed)
    return [(rng.permutation(len(unique_blocks)) % 2 == 0)[index] for _ in range(count)]


@dataclass(frozen=True)
class ValidationCurve:
    """The mean and SD over splits of the held-out gain over the null model, at each penalty evaluated."""

    penalties: list[float]
    gain: list[float]
    sd: list[float]

    @property
    def best_index(self) -> int | None:
        """The index of the highest gain, or None if no gain is positive."""
        return int(np.argmax(self.gain)) if max(self.gain, default=0) > 0 else None


def search_penalties(
    splits: Sequence[ElasticNet], penalties: Sequence[float], score: Callable[[int, ElasticNetFit], float]
) -> tuple[ValidationCurve, list[ElasticNetFit]]:
    """Fit all `splits` along decreasing `penalties`, and stop early when the mean score stops improving.

    `score(i, fit)` evaluates split i on its test rows. Returns the curve, and each split's fit at the best penalty.
    """
    best_fits, best_gain, best_step = [split.null_fit for split in splits], 0.0, 0
    baseline = np.array([score(index, fit) for index, fit in enumerate(best_fits)])
    curve = ValidationCurve([], [], [])
    for step, penalty in enumerate(penalties):
        fits = [split.fit(penalty, COARSE_TOLERANCE) for split in splits]
        gains = np.array([score(index, fit) for index, fit in enumerate(fits)]) - baseline
        curve.penalties.append(penalty)
        curve.gain.append(float(np.round(gains.mean(), 10)))
        curve.sd.append(float(gains.std(ddof=1)))
        if curve.gain[-1] > best_gain:
            best_fits, best_gain, best_step = fits, curve.gain[-1], step
        elif step - best_step >= _MAX_STEPS_WITHOUT_IMPROVEMENT:
            break
    return curve, best_fits
