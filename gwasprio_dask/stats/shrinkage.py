"""Posterior means of z under a scale mixture of normals that is fitted to all variants, as in ashr (Stephens, 2017).

A posterior mean conditions on the observed z, so selecting variants by z does not bias it.
"""

import numpy as np

from gwasprio_dask.stats.arrays import Floats, Ints

_BIN_WIDTH, _BIN_COUNT = 0.05, 1000
# A point mass at 0, and standard deviations of the true z from 0.25 to 64 in steps of √2.
_EFFECT_VARIANCES = np.append(0, 2.0 ** np.arange(-4, 13))
_EM_ITERATIONS = 3000  # adjacent components are alike, so convergence is slow; 300 leave a quarter of the bias


def count_abs_z(abs_z: Floats) -> Ints:
    """Return the histogram of `abs_z` on fixed bins. The last bin has no upper limit."""
    return np.bincount(np.minimum(abs_z / _BIN_WIDTH, _BIN_COUNT - 1).astype(np.intp), minlength=_BIN_COUNT)


def shrink_z(z: Floats, abs_z_counts: Ints) -> Floats:
    """Return the posterior mean of each true z, given the study's `count_abs_z` histogram. NaN stays NaN."""
    joint = _compute_relative_likelihoods(z) * _fit_proportions(abs_z_counts)
    return np.asarray(z * (joint @ (_EFFECT_VARIANCES / (1 + _EFFECT_VARIANCES))) / joint.sum(axis=1))


def _fit_proportions(counts: Ints) -> Floats:
    """Return the mixture proportions by expectation-maximisation."""
    bins = np.flatnonzero(counts)
    likelihoods, frequencies = _compute_relative_likelihoods((bins + 0.5) * _BIN_WIDTH), counts[bins] / counts.sum()
    proportions = np.full(len(_EFFECT_VARIANCES), 1 / len(_EFFECT_VARIANCES))
    for _ in range(_EM_ITERATIONS):
        proportions *= (frequencies / (likelihoods @ proportions)) @ likelihoods
    # A pseudocount of one variant, spread over the components, covers a z beyond the range of the histogram.
    return np.asarray(proportions + 1 / (len(proportions) * counts.sum()))


def _compute_relative_likelihoods(z: Floats) -> Floats:
    """Return a matrix of `z` by components. Each row is scaled to a maximum of 1, so it cannot underflow."""
    variances = 1 + _EFFECT_VARIANCES
    log_likelihoods = -(np.square(z, dtype=float)[:, None] / variances + np.log(variances)) / 2
    return np.asarray(np.exp(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True)))
