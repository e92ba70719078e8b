"""The guard against short LD, where the same variants make more independent tests and so more false loci."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from gwasprio_dask.features.builtin import LOCAL_LD_FEATURE
from gwasprio_dask.methods.joint.parameters import PARAMETERS
from gwasprio_dask.methods.prior import WEIGHT_FLOOR, Prior, TrainedPrior
from gwasprio_dask.stats.arrays import Floats, Ints
from gwasprio_dask.stats.weights import normalise_weights

_MEAN_WEIGHT_TOLERANCE, _EXPONENT_TOLERANCE = 1e-6, 1e-3


@dataclass(frozen=True)
class Background:
    """Sampled training variants, with their prior log-odds from all evidence."""

    log_odds: Floats
    variant_counts: Floats
    """The number of variants that each row represents. A row with 0 only extends the range of the weight curve."""
    normalisation_group: Ints
    log_ld_scores: Floats
    """NaN where unknown."""


def apply_ld_guard(prior: Prior, background: Background, exponent: float, cap: float) -> TrainedPrior:
    """Raise the coefficient of the local LD score until the weights average at most 1 over independent tests.

    This must be the last step of a fit. Weights are the odds to the power `exponent`, up to `cap`.
    """
    log_odds, counts = background.log_odds, background.variant_counts
    is_known = ~np.isnan(background.log_ld_scores) & (counts > 0)
    if is_known.any() and np.ptp(log_odds) > 0:
        known, name = background.log_ld_scores[is_known], LOCAL_LD_FEATURE
        mean = prior.feature_means.get(name, float(np.average(known, weights=counts[is_known])))
        log_ld = np.nan_to_num(background.log_ld_scores - mean)
        if increment := _find_ld_exponent(background, log_ld, exponent, cap) / exponent:
            log_odds = log_odds + increment * log_ld
            prior = replace(
                prior,
                features=prior.features | {name: prior.features.get(name, 0) + increment},
                feature_means=prior.feature_means | {name: mean},
                feature_sds={name: float(np.sqrt(np.average(log_ld**2, weights=counts)))} | prior.feature_sds,
            )
    return TrainedPrior(prior, log_odds, counts, steepness=exponent, cap=cap)


def _find_ld_exponent(background: Background, log_ld: Floats, exponent: float, cap: float) -> float:
    """Return the smallest sufficient power of the LD score. A variant makes 1 / (its LD score) independent tests."""
    counts, group = background.variant_counts, background.normalisation_group
    groups = [np.flatnonzero((group == index) & (counts > 0)) for index in np.unique(group[counts > 0])]
    test_counts = counts * np.exp(-log_ld)

    def compute_excess(ld_exponent: float) -> float:
        log_weight, total = exponent * background.log_odds + ld_exponent * log_ld, 0.0
        for rows in groups:
            raw_weights = np.exp(log_weight[rows] - log_weight[rows].max(), dtype=float)
            total += float(test_counts[rows] @ normalise_weights(raw_weights, counts[rows], WEIGHT_FLOOR, cap))
        return total / float(test_counts.sum()) - 1 - _MEAN_WEIGHT_TOLERANCE

    if compute_excess(0) <= 0:
        return 0.0
    if compute_excess(PARAMETERS.max_guard_exponent) >= 0:
        return PARAMETERS.max_guard_exponent
    return float(optimize.brentq(compute_excess, 0, PARAMETERS.max_guard_exponent, xtol=_EXPONENT_TOLERANCE))
