"""Fits the joint prior: one ridge logistic regression of small p-values on standardised features."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from gwasprio_dask.features.source import Feature
from gwasprio_dask.features.variants import FREQUENCY_CLASSES
from gwasprio_dask.methods.joint.parameters import PARAMETERS
from gwasprio_dask.methods.joint.sampling import Design, TrainingRows, standardise_features
from gwasprio_dask.methods.joint.screening import (
    compute_feature_z,
    find_leaking_tracks,
    find_sign_constraints,
    zero_insignificant_z,
)
from gwasprio_dask.methods.prior import Prior
from gwasprio_dask.stats.arrays import Floats
from gwasprio_dask.stats.bounded_logistic import fit_bounded_logistic
from gwasprio_dask.stats.score_tests import compute_prediction_z, sum_block_scores


def fit_prior(
    features: Sequence[Feature], matrix: Floats, rows: TrainingRows, flat_log_odds: float
) -> tuple[Prior, Floats]:
    """Return the prior, whose mean odds are those of `flat_log_odds`, and its log-odds for `rows`.

    The prior is flat unless the cases exceed the null expectation and the features predict them. `matrix` is
    overwritten.
    """
    flat_prior, flat_values = Prior(flat_log_odds), np.full(len(matrix), flat_log_odds)
    if not rows.case_weights.any():
        return flat_prior, flat_values
    design = standardise_features(features, matrix, rows.control_weights)
    flat_prior = replace(flat_prior, leaking_tracks=find_leaking_tracks(design, rows))
    design, z = _select_features(design, rows, flat_prior.leaking_tracks)
    if rows.excess_z < PARAMETERS.min_excess_z or not design.features:
        return flat_prior, flat_values
    coefficients = _fit_coefficients(design, rows)
    if not coefficients.any():
        return flat_prior, flat_values

    # The regression gives the shape of the prior, and the local FDR its level.
    log_odds = (design.matrix @ coefficients.astype(np.float32)).astype(float)
    offsets = _compute_class_offsets(log_odds, rows)
    log_odds += offsets[rows.frequency_class]
    intercept = flat_log_odds - float(special.logsumexp(log_odds, b=rows.variant_counts / rows.variant_counts.sum()))
    used = {column: design.features[column] for column in np.flatnonzero(coefficients).tolist()}
    significant_groups = {feature.group for column, feature in used.items() if z[column] * coefficients[column] > 0}
    prior = replace(
        flat_prior,
        intercept=intercept,
        features={feature.name: float(coefficients[i] / design.sds[i]) for i, feature in used.items()},
        feature_means={feature.name: float(design.means[i]) for i, feature in used.items()},
        feature_sds={feature.name: float(design.sds[i]) for i, feature in used.items()},
        offsets={name: float(offset) for name, offset in zip(FREQUENCY_CLASSES, offsets, strict=True) if offset},
        is_significant={feature.group: feature.group in significant_groups for feature in used.values()},
    )
    return prior, intercept + log_odds


def _select_features(design: Design, rows: TrainingRows, leaking_tracks: Sequence[str]) -> tuple[Design, Floats]:
    """Drop the tracks that leak or predict nothing at any scale. Return the rest, and their significant z-scores."""
    z = compute_feature_z(design, rows)
    predictive_columns = np.flatnonzero(np.abs(z) >= PARAMETERS.min_track_z).tolist()
    usable_groups = {design.features[column].group for column in predictive_columns}.difference(leaking_tracks)
    z = zero_insignificant_z(design, z)
    columns = np.flatnonzero([f.kind != "supplied" or f.group in usable_groups for f in design.features])
    return (design, z) if len(columns) == len(z) else (design.select_columns(columns), z[columns])


def _fit_coefficients(design: Design, rows: TrainingRows) -> Floats:
    """Return the log-odds per SD of each feature, which are all 0 unless the features predict other blocks."""
    signs = find_sign_constraints(design, rows)
    scale = (np.sqrt(_get_prior_variances(design, rows)) * np.where(signs, signs, 1)).astype(np.float32)
    scaled = design.matrix * scale
    if _compute_prediction_z(scaled, rows) < PARAMETERS.min_prediction_z:
        return np.zeros(len(scale))
    return (
        scale * fit_bounded_logistic(scaled, rows.case_weights, rows.control_weights, PARAMETERS.alpha, signs != 0)[1]
    )


def _get_prior_variances(design: Design, rows: TrainingRows) -> Floats:
    """Return each feature's prior variance, in units of 1 / `alpha`.

    A track can be far more informative than any built-in feature. Its scales share the square of its marginal effect,
    if that exceeds their default.
    """
    by_kind, group_sizes = dict(PARAMETERS.prior_variances), Counter(feature.group for feature in design.features)
    marginal_effects = rows.case_weights.astype(np.float32) @ design.matrix / rows.case_weights.sum()
    return np.array(
        [
            max(by_kind[f.kind], PARAMETERS.alpha * effect**2 / group_sizes[f.group] if f.kind == "supplied" else 0)
            for f, effect in zip(design.features, marginal_effects, strict=True)
        ]
    )


def _compute_prediction_z(matrix: Floats, rows: TrainingRows) -> float:
    weighted = matrix * np.sqrt(rows.control_weights / PARAMETERS.control_ratio, dtype=np.float32)[:, None]
    hessian = weighted.T @ weighted + PARAMETERS.alpha * np.eye(matrix.shape[1])
    return compute_prediction_z(sum_block_scores(matrix, rows.residuals, rows.block), hessian)


def _compute_class_offsets(log_odds: Floats, rows: TrainingRows) -> Floats:
    """Return each frequency class's log-odds beyond the features', relative to the class with the most cases."""
    observed = np.bincount(rows.frequency_class, rows.case_weights / rows.excess_fraction, len(FREQUENCY_CLASSES))
    expected = np.bincount(rows.frequency_class, rows.variant_counts * np.exp(log_odds), len(FREQUENCY_CLASSES))
    # A pseudocount of 1 shrinks the log ratio of a small class towards 0.
    log_ratio = np.log((observed + 1) / (expected * observed.sum() / expected.sum() + 1))
    return np.asarray((log_ratio - log_ratio[observed.argmax()]) * (expected > 0))
