"""The intercept of LD score regression (Bulik-Sullivan et al., 2015), from sums by genomic block and LD score bin."""

from dataclasses import dataclass

import numpy as np

from gwasprio_dask.stats.arrays import Floats, Ints

_BLOCK_LENGTH = 15_000_000  # about 200 jackknife blocks in a genome, as in LDSC
_MAX_CHI_SQUARED = 30  # LDSC's cutoff for the intercept, so that no single locus dominates
_LOG_BIN_WIDTH, _BIN_COUNT = 0.05, 140
_BIN_LD_SCORES = np.exp(_LOG_BIN_WIDTH * np.arange(_BIN_COUNT))
_MIN_BLOCK_COUNT, _MIN_VARIANT_COUNT, _MIN_OCCUPIED_BINS = 20, 5000, 10
_REWEIGHTING_ITERATIONS = 3
_MIN_FITTED_CHI_SQUARED = 0.1  # keeps the regression weights finite


@dataclass(frozen=True)
class Intercept:
    estimate: float
    standard_error: float
    mean_chi_squared: float
    """Over the variants in the regression."""


def sum_by_block(pos: Ints, chi_squared: Floats, ld_scores: Floats) -> Floats:
    """Return the variant count and the sum of χ², with shape (non-empty blocks, 2, bins). A NaN score is skipped."""
    is_used = np.isfinite(ld_scores) & (chi_squared <= _MAX_CHI_SQUARED)
    bins = np.clip(np.rint(np.log(ld_scores[is_used]) / _LOG_BIN_WIDTH), 0, _BIN_COUNT - 1).astype(np.intp)
    blocks = pos[is_used] // _BLOCK_LENGTH
    cells, cell_count = blocks * _BIN_COUNT + bins, (int(blocks.max(initial=0)) + 1) * _BIN_COUNT
    totals = [np.bincount(cells, values, cell_count).reshape(-1, _BIN_COUNT) for values in (None, chi_squared[is_used])]
    return np.asarray(np.stack(totals, axis=1, dtype=float)[totals[0].any(axis=1)])


def estimate_intercept(block_sums: Floats) -> Intercept | None:
    """Return the intercept with its block-jackknife SE, or None if there are too few variants, blocks or bins."""
    totals = block_sums.sum(axis=0)
    variant_count, block_count = totals[0].sum(), len(block_sums)
    shared_bin_count = ((block_sums[:, 0] > 0).sum(axis=0) > 1).sum()  # these remain in every jackknife sample
    if block_count < _MIN_BLOCK_COUNT or variant_count < _MIN_VARIANT_COUNT or shared_bin_count < _MIN_OCCUPIED_BINS:
        return None
    fitted = np.ones(_BIN_COUNT)
    for _ in range(_REWEIGHTING_ITERATIONS):
        # The variance of χ² is proportional to its squared mean, and LD repeats each test about LD score times.
        weights = 1 / (_BIN_LD_SCORES * fitted**2)
        intercept, slope = _fit_line(totals, weights)
        fitted = np.maximum(intercept + slope * _BIN_LD_SCORES, _MIN_FITTED_CHI_SQUARED)
    jackknife_intercepts, _ = _fit_line(totals - block_sums, weights)
    standard_error = np.sqrt((block_count - 1) * jackknife_intercepts.var())
    return Intercept(float(intercept), float(standard_error), float(totals[1].sum() / variant_count))


def _fit_line(sums: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the weighted least-squares intercept and slope for `sums` of shape (..., 2, bins)."""
    counts, responses = sums[..., 0, :] * weights, sums[..., 1, :] * weights
    total = counts.sum(axis=-1)
    mean_x, mean_y = counts @ _BIN_LD_SCORES / total, responses.sum(axis=-1) / total
    slope = (responses @ _BIN_LD_SCORES / total - mean_x * mean_y) / (counts @ _BIN_LD_SCORES**2 / total - mean_x**2)
    return mean_y - slope * mean_x, slope
