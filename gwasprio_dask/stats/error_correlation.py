"""Bounds on ρ, the slope of a related trait's error on the target's, from their statistics y and z alone.

Signal that the traits share biases the ordinary slope of y on z. Signal grows with a variant's LD score and error does
not, so extrapolating to an LD score of zero removes most of that bias, and gives the sign of the remainder.

References
----------
Bulik-Sullivan et al. (2015), An atlas of genetic correlations across human diseases and traits, Nat Genet 47:1236.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from gwasprio_dask.stats.arrays import Floats, Ints, Mask, argsort_stable

BOUND_Z = 2.0
DUPLICATE_SLOPE = 0.9

# Variants are weighted by exp(−z² / 2τ²), which downweights true loci and leaves the slope of null variants unchanged.
_TAU = 3.0
_TYPICAL_LD_SCORE = 25.0
_MIN_VARIANTS, _MIN_BLOCKS, _MAX_STANDARD_ERROR = 300, 6, 0.1

# Ratios of the excess z² unexplained to that explained by the LD score, between which `uncertainty` rises from 0 to 1.
_RESIDUAL_RATIO_RANGE = (1.0, 2.0)
_MAX_SIGNAL_SLOPE = 2.0

_LOW_LD_SCORE, _UNSIGNED_MARGIN = 20.0, 1.1

# Without N or standard errors, at least this fraction of variants may come from the shared cohort alone.
_MIN_SUBSET_FRACTION, _UNSIGNED_SUBSET_MARGIN = 0.1, 1.5

# Polygenic signal raises an LD score intercept by up to this fraction of the variance that the LD score explains.
_MAX_ATTENUATION_RATIO = 1.0
# Stratification is heavy-tailed, so above this covariance the slope of the bulk does not bound that of null peaks.
_MAX_SHARED_CONFOUNDING = 0.04

# Layout of `BlockSums.sums`: slope terms, the same times the LD score, central terms, and the same at low LD scores.
_ZY, _ZZ, _NULL_ZZ = 1, 2, 3
_SLOPE, _SLOPE_BY_LD, _LD_SQUARED = slice(0, 4), slice(4, 8), slice(8, 9)
_CENTRAL, _LOW_LD_CENTRAL = slice(9, 15), slice(15, 21)
_COUNT, _SIGNED_COUNT = 9, 21
_INTERCEPT = slice(22, 29)  # the terms of each trait's own regression on the LD score


@dataclass(frozen=True)
class BlockSums:
    """Sufficient statistics by genome block and stratum. Those of several chromosomes can be pooled."""

    strata: Ints
    sums: Floats


@dataclass(frozen=True)
class SlopeBounds:
    """Estimates of ρ and their bounds. Each array has one value per stratum."""

    strata: Ints
    variant_counts: Ints
    estimate: Floats
    """Of ρ, or of |ρ| where `is_signed` is false."""
    low: Floats
    high: Floats
    is_signed: Mask
    is_precise: Mask
    is_duplicate: Mask
    is_confounded: bool
    """Whether both traits are inflated, in a correlated way, beyond what polygenic signal explains."""

    @property
    def is_usable(self) -> Mask:
        return self.is_precise & ~self.is_duplicate

    @property
    def is_mostly_duplicate(self) -> bool:
        return bool(self.variant_counts[self.is_duplicate].sum() > self.variant_counts.sum() / 2)


def compute_block_sums(
    z: Floats, y: Floats, is_signed: Mask, stratum: Ints, ld_score: Floats, block_count: int
) -> BlockSums:
    """Reduce variants to sufficient statistics by block and stratum.

    Parameters
    ----------
    z, y
        The target's and the related trait's statistics, in genome order.
    is_signed
        Where `z` and `y` refer to the same allele. Elsewhere only their absolute values are used.
    stratum
        Variants of one stratum have one ρ.
    ld_score
        NaN where unknown.
    block_count
        The number of contiguous blocks of variants to treat as independent.
    """
    cell = stratum.astype(np.intp) * block_count + np.arange(len(z)) * block_count // max(len(z), 1)
    order = argsort_stable(cell)
    z, y, is_signed, cell = z[order], y[order], is_signed[order], cell[order]
    ld_score = np.nan_to_num(ld_score[order].astype(np.float32), nan=_TYPICAL_LD_SCORE)
    # As in LD score regression: one factor because variants in high LD are redundant, and two for the variance of zy.
    redundancy_weight = 1 / (1 + ld_score / _TYPICAL_LD_SCORE)
    ld_weight = is_signed * redundancy_weight**3
    weight, zy, zz = ld_weight * np.exp(-z * z / (2 * _TAU**2)), z * np.clip(y, -8, 8), z * z
    # By Stein's identity, the last two terms have equal expectations if z is standard normal.
    slope_terms = [ld_weight, weight * zy, weight * zz, weight * (1 - zz / _TAU**2)]
    central_z, central_y = np.exp(-zz / 2), np.exp(-y * y / 2)
    central = central_z * central_y
    central_terms = [np.ones_like(z), central_z, central_y, central, central * is_signed, central * is_signed * zy]
    is_low_ld = ld_score < _LOW_LD_SCORE
    terms: list[Floats] = [*slope_terms, *(term * ld_score for term in slope_terms), ld_weight * ld_score**2]
    terms += [*central_terms, *(term * is_low_ld for term in central_terms), is_signed.astype(np.float32)]
    intercept_terms = [redundancy_weight, redundancy_weight * central_z, redundancy_weight * central_y]
    terms += [*intercept_terms, *(term * ld_score for term in intercept_terms), redundancy_weight * ld_score**2]

    starts = np.flatnonzero(np.diff(cell, prepend=-1))
    strata, column = np.unique(cell[starts] // block_count, return_inverse=True)
    sums = np.zeros((block_count, len(strata), len(terms)))
    sums[cell[starts] % block_count, column] = np.column_stack([np.add.reduceat(term, starts) for term in terms])
    return BlockSums(strata, sums)


def estimate_slopes(block_sums: Sequence[BlockSums], has_sample_sizes: bool) -> SlopeBounds:
    """Return bounds on ρ for every stratum, with standard errors from a block jackknife.

    Unless both traits have sample sizes, strata cannot separate variants with different overlap, so the bounds also
    cover the variation of ρ within a stratum.
    """
    strata, by_block = _pool_block_sums(block_sums)
    total = by_block.sum(axis=0)
    sums = np.concatenate([total[None], total - by_block])  # all blocks, then each leave-one-out replicate
    block_counts = np.count_nonzero(by_block[..., _COUNT], axis=0)
    # The half-width of the bounds in standard errors: a t quantile, so it is larger with few blocks.
    critical_value = special.stdtrit(np.maximum(block_counts - 1, 1), special.ndtr(BOUND_Z))

    with np.errstate(divide="ignore", invalid="ignore"):
        has_low_ld = total[:, _LOW_LD_CENTRAL][:, :1] >= total[:, _CENTRAL][:, :1] / 5
        central_fit = _CentralNormal(sums[..., _CENTRAL])
        low_ld_fit = _CentralNormal(np.where(has_low_ld, sums[..., _LOW_LD_CENTRAL], sums[..., _CENTRAL]))
        is_mostly_signed = total[:, _SIGNED_COUNT] >= total[:, _COUNT] / 2
        is_signed = is_mostly_signed & ~low_ld_fit.has_inconsistent_signs(critical_value)
        pooled_fit = _CentralNormal(total[:, _CENTRAL].sum(axis=0))
        slope, low, high = _compute_signed_bounds(sums, critical_value, pooled_fit.compute_max_signal_slope())
        abs_slope, max_abs_slope = _compute_unsigned_bound(central_fit, low_ld_fit, critical_value)
        standard_error = np.where(
            is_signed,
            _compute_jackknife_se(sums[..., _ZY] / sums[..., _ZZ]),
            _compute_jackknife_se(low_ld_fit.squared_covariance),
        )
        if not has_sample_sizes:
            low, high = _widen_for_varying_overlap(slope, low, high, standard_error, central_fit, critical_value)
            max_abs_slope = np.maximum(max_abs_slope, np.minimum(_UNSIGNED_SUBSET_MARGIN * abs_slope, DUPLICATE_SLOPE))
            max_abs_slope = np.where(is_mostly_signed, np.max([max_abs_slope, high, -low], axis=0), max_abs_slope)
        # Sparse signal also raises both variances, but adds little to the covariance near 0.
        confounding = np.fmin(
            _estimate_shared_confounding(sums[..., _INTERCEPT].sum(axis=1)), abs(pooled_fit.covariance)
        )
        exceeds_duplicate_slope = is_signed & (np.abs(slope) - critical_value * standard_error > DUPLICATE_SLOPE)
        is_duplicate = exceeds_duplicate_slope | (central_fit.compute_min_correlation(critical_value) > DUPLICATE_SLOPE)

    estimate, low, high = np.where(is_signed, [slope, low, high], [abs_slope, -max_abs_slope, max_abs_slope])
    has_enough_data = (total[:, _COUNT] >= _MIN_VARIANTS) & (block_counts >= _MIN_BLOCKS)
    is_precise = has_enough_data & (standard_error <= _MAX_STANDARD_ERROR) & np.isfinite(high - low)
    variant_counts = total[:, _COUNT].astype(int)
    is_duplicate &= has_enough_data
    is_confounded = bool(confounding > _MAX_SHARED_CONFOUNDING)
    return SlopeBounds(strata, variant_counts, estimate, low, high, is_signed, is_precise, is_duplicate, is_confounded)


def _pool_block_sums(block_sums: Sequence[BlockSums]) -> tuple[Ints, Floats]:
    strata = np.unique(np.concatenate([part.strata for part in block_sums]))
    parts = []
    for part in block_sums:
        parts.append(np.zeros((len(part.sums), len(strata), part.sums.shape[2])))
        parts[-1][:, np.searchsorted(strata, part.strata)] = part.sums
    return strata, np.concatenate(parts)


def _compute_jackknife_se(replicates: Floats) -> Floats:
    """Return the jackknife standard error. Row 0 of `replicates` uses all blocks; each other row omits one."""
    return np.asarray(np.sqrt((len(replicates) - 2) * replicates[1:].var(axis=0)))


def _widen_for_varying_overlap(
    slope: Floats, low: Floats, high: Floats, slope_se: Floats, central_fit: _CentralNormal, critical_value: Floats
) -> tuple[Floats, Floats]:
    """Return bounds that hold for any subset of at least `_MIN_SUBSET_FRACTION` of a stratum's variants.

    The variance of ρ over variants is at most the squared covariance less the square of the signed one. A subset's ρ
    is limited by that (Cantelli's inequality) and by the mean (Markov's), and is 0 if it has no shared samples.
    """
    excess = central_fit.squared_covariance - central_fit.covariance**2
    max_variance = np.maximum(excess[0], 0) + critical_value * _compute_jackknife_se(excess)
    from_variance = np.abs(slope) + np.sqrt(max_variance * (1 / _MIN_SUBSET_FRACTION - 1))
    from_mean = np.maximum(np.abs(slope) - critical_value * slope_se, 0) / _MIN_SUBSET_FRACTION
    extreme = np.sign(slope) * np.minimum(np.minimum(from_variance, from_mean), DUPLICATE_SLOPE)
    return np.minimum(low, np.minimum(extreme, 0)), np.maximum(high, np.maximum(extreme, 0))


def _estimate_shared_confounding(sums: Floats) -> float:
    """Return the geometric mean of the two traits' variances that are clearly neither error nor polygenic signal.

    Each is the excess of the variance near 0 at an LD score of zero. `sums` has one row per jackknife replicate.
    """
    weight_sum, central_sums, ld_sum, product_sums, ld_squared_sum = np.split(sums, [1, 3, 4, 6], axis=1)
    mean_ld, means = ld_sum / weight_sum, central_sums / weight_sum
    ld_variance = ld_squared_sum - ld_sum * mean_ld + 1e-4 * ld_sum
    intercepts = means - (product_sums - central_sums * mean_ld) / ld_variance * mean_ld
    # For a normal variable of variance v, the mean of exp(−x²/2) is (1 + v)^−½.
    total_excess, intercept_excess = means**-2 - 2, intercepts**-2 - 2
    unexplained = np.minimum(
        intercept_excess - _MAX_ATTENUATION_RATIO * (total_excess - intercept_excess), total_excess
    )
    clear_excess = np.fmax(unexplained[0] - BOUND_Z * _compute_jackknife_se(unexplained), 0)
    return float(np.sqrt(clear_excess.prod()))


def _compute_signed_bounds(
    sums: Floats, critical_value: Floats, max_signal_slope: float
) -> tuple[Floats, Floats, Floats]:
    """Return ρ and its bounds. A small stratum extrapolates noisily, so it may use the pooled direction of bias."""
    slope_sums, ld_weighted_sums = sums[..., _SLOPE], sums[..., _SLOPE_BY_LD]
    ld_sum, mean_ld = ld_weighted_sums[..., :1], np.nan_to_num(ld_weighted_sums[..., :1] / slope_sums[..., :1])
    covariance, variance = ld_weighted_sums - slope_sums * mean_ld, sums[..., _LD_SQUARED] - ld_sum * mean_ld
    variance = variance + 1e-4 * ld_sum  # a constant LD score explains nothing
    estimate, low, high = _extrapolate_slope(
        slope_sums, covariance / variance * ld_sum, critical_value, max_signal_slope
    )

    def sum_over_strata(values: Floats) -> Floats:
        return np.asarray(values.sum(axis=1, keepdims=True))

    pooled_sums = sum_over_strata(slope_sums)
    ld_component = sum_over_strata(covariance) / sum_over_strata(variance) * sum_over_strata(ld_sum)
    pooled_critical_value = critical_value.min(keepdims=True, initial=np.inf)
    pooled_estimate, pooled_low, pooled_high = _extrapolate_slope(
        pooled_sums, ld_component, pooled_critical_value, max_signal_slope
    )
    pooled_slope = pooled_sums[0, :, _ZY] / pooled_sums[0, :, _ZZ]

    # Unshared signal attenuates the first slope; the second corrects for it.
    slopes = [slope_sums[..., _ZY] / slope_sums[..., _ZZ], slope_sums[..., _ZY] / slope_sums[..., _NULL_ZZ]]
    min_slope = np.min([slope[0] - critical_value * _compute_jackknife_se(slope) for slope in slopes], axis=0)
    max_slope = np.max([slope[0] + critical_value * _compute_jackknife_se(slope) for slope in slopes], axis=0)
    shifted_low = min_slope + np.minimum(pooled_low - pooled_slope, 0)
    shifted_high = max_slope + np.maximum(pooled_high - pooled_slope, 0)
    shifted_estimate = slopes[0][0] + pooled_estimate - pooled_slope
    estimate = np.where(high - low < shifted_high - shifted_low, estimate, shifted_estimate)
    low, high = np.fmax(low, shifted_low), np.fmin(high, shifted_high)
    return estimate, np.minimum(low, estimate), np.maximum(high, estimate)


def _extrapolate_slope(
    slope_sums: Floats, ld_component: Floats, critical_value: Floats, max_signal_slope: float
) -> tuple[Floats, Floats, Floats]:
    """Return ρ and its bounds, from the sums and their component that is linear in the LD score.

    The LD score, a regional average from another sample, explains only part of the signal. The residual excess of z²
    over the null is further signal or confounding: the estimate attributes half of it to signal, and the outer bound
    more than all. If the residual is too large for that, it may be signal on which y has any slope up to
    `max_signal_slope`.
    """
    excess, ld_excess = (sums[..., _ZZ] - sums[..., _NULL_ZZ] for sums in (slope_sums, ld_component))
    explained = np.maximum(ld_excess[0], 1e-12)
    residual = np.maximum(excess[0] - explained, 0)
    residual_se = _compute_jackknife_se((excess - ld_excess) / slope_sums[..., _ZZ]) * slope_sums[0, :, _ZZ]
    min_residual = np.maximum(residual - residual_se, 0)
    uncertainty = np.interp(min_residual / explained, _RESIDUAL_RATIO_RANGE, (0, 1))
    residual_ratio = np.minimum(residual / explained, _RESIDUAL_RATIO_RANGE[1]) * (1 - uncertainty)

    def compute_slope(multiple: Floats, signal_slope: float = 0, unexplained: Floats | float = 0) -> Floats:
        errors = slope_sums - multiple[:, None] * ld_component
        variance = np.maximum(errors[..., _ZZ] - unexplained, slope_sums[..., _ZZ] / 10)
        return np.asarray((errors[..., _ZY] - signal_slope * unexplained) / variance)

    central = compute_slope(1 + residual_ratio / 2)
    extremes = [
        compute_slope(1 + 1.5 * residual_ratio, signal_slope, uncertainty * min_residual)[0]
        for signal_slope in (-max_signal_slope, max_signal_slope)
    ]
    margin = critical_value * _compute_jackknife_se(central)
    candidates = np.array([central[0], *extremes])
    return central[0], candidates.min(axis=0) - margin, candidates.max(axis=0) + margin


class _CentralNormal:
    """The bivariate normal fitted to z and y near 0, from their means under the weights exp(−z²/2) and exp(−y²/2).

    Each attribute has one row per jackknife replicate. `squared_covariance` does not depend on allele signs.
    """

    def __init__(self, sums: Floats) -> None:
        count, z_weight_sum, y_weight_sum, joint_weight_sum, signed_weight_sum, product = np.moveaxis(sums, -1, 0)
        self.z_variance, self.y_variance = (count / z_weight_sum) ** 2 - 1, (count / y_weight_sum) ** 2 - 1
        determinant = (count / joint_weight_sum) ** 2
        self.squared_covariance = (1 + self.z_variance) * (1 + self.y_variance) - determinant
        self.covariance = product / signed_weight_sum * determinant

    def compute_max_signal_slope(self) -> float:
        """Return the slope of y's signal on z's if the two were perfectly correlated."""
        z_signal, y_signal = np.maximum([self.z_variance - 1, self.y_variance - 1], 1e-3)
        return float(np.fmin(np.sqrt(y_signal / z_signal), _MAX_SIGNAL_SLOPE))

    def compute_min_correlation(self, critical_value: Floats) -> Floats:
        r_squared = self.squared_covariance / (self.z_variance * self.y_variance)
        return np.asarray(np.sqrt(r_squared[0] - critical_value * _compute_jackknife_se(r_squared)))

    def has_inconsistent_signs(self, critical_value: Floats) -> Mask:
        """Return where magnitudes are more correlated than the signed covariance and shared signal can explain."""
        excess_covariance = self.squared_covariance - self.covariance**2
        max_from_signal = 0.04 + 3 * np.maximum(self.z_variance[0] - 1, 0) * np.maximum(self.y_variance[0] - 1, 0)
        margin = (critical_value + 1) * _compute_jackknife_se(excess_covariance)
        return np.asarray(excess_covariance[0] - margin > max_from_signal)


def _compute_unsigned_bound(
    central_fit: _CentralNormal, low_ld_fit: _CentralNormal, critical_value: Floats
) -> tuple[Floats, Floats]:
    """Return |ρ| and its upper bound, from the variants of low LD score, where signal is weakest.

    Towards an LD score of 0, a decreasing trend is extrapolated partly and an increasing one fully.
    """
    trend = low_ld_fit.squared_covariance[0] - central_fit.squared_covariance[0]
    squared_covariance = np.maximum(low_ld_fit.squared_covariance[0] + np.maximum(trend / 4, 2 * trend), 0)
    return np.sqrt(squared_covariance), _UNSIGNED_MARGIN * np.sqrt(
        squared_covariance + (critical_value + 1) * _compute_jackknife_se(low_ld_fit.squared_covariance)
    )
