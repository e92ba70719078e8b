"""Decides which features may enter the joint prior, and with which sign."""

import numpy as np
from scipy import special

from gwasprio_dask.methods.joint.parameters import PARAMETERS
from gwasprio_dask.methods.joint.sampling import Design, TrainingRows
from gwasprio_dask.stats.arrays import Floats, Mask
from gwasprio_dask.stats.pvalues import to_p
from gwasprio_dask.stats.score_tests import compute_marginal_z, sum_block_scores


def find_leaking_tracks(design: Design, rows: TrainingRows) -> list[str]:
    """Return the user's annotations whose values follow the study's p-values more closely than biology can."""
    is_control = rows.variant_counts > 0
    p, counts = to_p(rows.neg_log10_p[is_control]), rows.variant_counts[is_control]
    groups = (
        feature.group
        for feature, values in zip(design.features, design.matrix.T, strict=True)
        if feature.kind == "supplied"
        and (
            _correlates_with_null_p_values(values[is_control], p, counts)
            or _indicates_small_p_values(values[is_control], p)
        )
    )
    return list(dict.fromkeys(groups))


def _correlates_with_null_p_values(values: Floats, p: Floats, counts: Floats) -> bool:
    """Return whether `values` or, as for a signed statistic, their magnitudes correlate with p where it is noise."""
    is_in_null_range = p > PARAMETERS.leak_bulk_p
    if np.count_nonzero(is_in_null_range) < PARAMETERS.leak_min_row_count:
        return False
    weights = counts[is_in_null_range] / counts[is_in_null_range].sum()
    covariance = np.cov(
        [p[is_in_null_range], values[is_in_null_range], np.abs(values[is_in_null_range])], aweights=weights
    )
    correlations = covariance[0, 1:] / np.sqrt(covariance[0, 0] * covariance.diagonal()[1:] + 1e-20)
    standard_error = np.sqrt(weights @ weights)
    return bool(np.abs(correlations).max() > max(PARAMETERS.leak_correlation, PARAMETERS.leak_z * standard_error))


def _indicates_small_p_values(values: Floats, p: Floats) -> bool:
    """Return whether `values` differ from their usual one almost only at small p, as in a list of the study's hits."""
    is_small = p < PARAMETERS.leak_tail_p
    if is_small.all():
        return False
    differs_from_median = values != np.quantile(values[~is_small], 0.5, method="lower")
    return bool(
        np.count_nonzero(differs_from_median) >= PARAMETERS.leak_min_row_count
        and is_small[differs_from_median].mean() > PARAMETERS.leak_tail_fraction
    )


def compute_feature_z(design: Design, rows: TrainingRows) -> Floats:
    """Return the z-score of each feature's difference between cases and controls."""
    block_scores = sum_block_scores(design.matrix, rows.residuals, rows.block)
    return compute_marginal_z(block_scores, min_variance=float(rows.case_weights @ rows.case_weights))


def zero_insignificant_z(design: Design, z: Floats) -> Floats:
    """Return `z` with 0 where it is not significant. The user's tracks and the rest are two Bonferroni families."""
    is_supplied = np.array([feature.kind == "supplied" for feature in design.features], dtype=bool)
    family_size = np.where(is_supplied, is_supplied.sum(), (~is_supplied).sum())
    return np.where(2 * special.ndtr(-np.abs(z)) * family_size < PARAMETERS.annotation_error_rate, z, 0)


def find_sign_constraints(design: Design, rows: TrainingRows) -> Floats:
    """Return the sign that each coefficient must have, or 0 if it is free.

    Low frequency, N or INFO can inflate the null, so neither they nor a proxy for them may raise the prior.
    """
    is_covariate: Mask = np.array([feature.kind == "study" for feature in design.features], dtype=bool)
    if not is_covariate.any():
        return np.zeros(len(is_covariate))
    weights = rows.control_weights.astype(np.float32)
    norms = np.sqrt(weights @ np.square(design.matrix))
    correlations = (design.matrix[:, is_covariate].T * weights) @ design.matrix / np.outer(norms[is_covariate], norms)
    strongest_correlations = correlations[np.abs(correlations).argmax(axis=0), np.arange(len(norms))]
    return np.where(
        is_covariate,
        1,
        np.sign(strongest_correlations) * (np.abs(strongest_correlations) >= PARAMETERS.min_proxy_correlation),
    )
