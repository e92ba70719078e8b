"""Conversion of prior log-odds to p-value weights (section 2.1.3 of the GKnowMTest paper)."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from gwasprio_dask.stats.arrays import Floats
from gwasprio_dask.stats.local_fdr import Alternative

_LOG_ODDS_BINS = 256


@dataclass(frozen=True)
class WeightCurve:
    """Log weight, up to a constant, as a cubic in the prior log-odds. It is constant outside [`low`, `high`]."""

    low: float = 0.0
    high: float = 0.0
    linear: float = 0.0
    square: float = 0.0
    cube: float = 0.0

    def compute_log_weight(self, log_odds: Floats) -> Floats:
        if self.high == self.low:
            return np.zeros_like(log_odds)
        x = np.clip((2 * log_odds - self.low - self.high) / (self.high - self.low), -1, 1)
        return x * (self.linear + x * (self.square + x * self.cube))


def simple_curve(log_odds: Floats, exponent: float = 1.0) -> WeightCurve:
    """Return the curve whose weights are proportional to the prior odds raised to `exponent`."""
    low, high = float(log_odds.min()), float(log_odds.max())
    return WeightCurve(low, high, exponent * (high - low) / 2) if high - low > 1e-9 else WeightCurve()


def cubic_curve(log_odds: Floats, counts: Floats, alternative: Alternative, level: float) -> WeightCurve:
    """Return the cubic that maximises the expected true positives at significance `level` (equation 6)."""
    linear_curve = simple_curve(log_odds)
    if linear_curve == WeightCurve():
        return linear_curve
    relative_log_odds = (log_odds - linear_curve.low) / (linear_curve.high - linear_curve.low)
    bin_index = (relative_log_odds * _LOG_ODDS_BINS).astype(np.intp)
    variant_counts, log_odds_sums, associated_counts = (
        np.bincount(bin_index, counts * values).astype(float) for values in (1, log_odds, special.expit(log_odds))
    )
    is_occupied = variant_counts > 0
    variant_counts, associated_counts = variant_counts[is_occupied], associated_counts[is_occupied]
    centres = log_odds_sums[is_occupied] / variant_counts

    def compute_loss(coefficients: Floats) -> float:
        log_weight = WeightCurve(linear_curve.low, linear_curve.high, *coefficients).compute_log_weight(centres)
        expected = compute_expected_true_positives(log_weight, variant_counts, associated_counts, alternative, level)
        return -float(np.log(expected))

    initial_coefficients = np.array([linear_curve.linear, 0, 0])
    options = {
        "initial_simplex": np.vstack(
            [initial_coefficients, initial_coefficients + np.eye(3) * linear_curve.linear / 2]
        ),
        "fatol": 1e-10,
    }
    optimum = optimize.minimize(compute_loss, initial_coefficients, method="Nelder-Mead", options=options).x
    return WeightCurve(linear_curve.low, linear_curve.high, *map(float, optimum))


def compute_expected_true_positives(
    log_weight: Floats, variant_counts: Floats, associated_counts: Floats, alternative: Alternative, level: float
) -> float:
    """Evaluate equation 6 for groups of variants, given the total and the associated count of each group."""
    weight = np.exp(log_weight - log_weight.max())
    power = alternative.compute_power(level * weight / np.average(weight, weights=variant_counts))
    return float(associated_counts @ power)


def normalise_weights(weights: Floats, counts: Floats, floor: float = 0.0, cap: float = np.inf) -> Floats:
    """Return `weights` scaled by `normalising_scale` and clipped to [`floor`, `cap`]."""
    if np.count_nonzero(counts) <= 1:
        return np.ones(len(weights))
    return np.asarray(np.clip(normalising_scale(weights, counts, floor, cap) * weights, floor, cap))


def scale_weights(weights: Floats, counts: Floats, floor: float, cap: float, keep_raw: float | None) -> Floats:
    """Return `normalise_weights`; or, with `keep_raw`, weights from 1 to `cap` · `keep_raw` that average `keep_raw`."""
    if keep_raw is None:
        return normalise_weights(weights, counts, floor, cap)
    if keep_raw == 1:
        return np.ones(len(weights))
    return np.asarray(np.maximum(keep_raw * normalise_weights(weights, counts, 1 / keep_raw, cap), 1))


def normalising_scale(weights: Floats, counts: Floats, floor: float = 0.0, cap: float = np.inf) -> float:
    """Return the factor c for which clip(c · weight, floor, cap) averages 1.

    Parameters
    ----------
    weights
        Positive, and known up to a constant.
    counts
        The number of variants with each weight.
    floor, cap
        The minimum and the maximum weight, with floor ≤ 1 ≤ cap.
    """
    used_weights = weights[counts > 0]
    if used_weights.min() == used_weights.max():
        return float(1 / used_weights[0])

    def compute_mean_minus_one(log_factor: float) -> float:
        return float(np.average(np.clip(np.exp(log_factor) * weights, floor, cap), weights=counts)) - 1

    return float(
        np.exp(
            optimize.brentq(
                compute_mean_minus_one, -np.log(used_weights.max()), -np.log(used_weights.min()), xtol=1e-14
            )
        )
    )
