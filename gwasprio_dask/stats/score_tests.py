"""Score tests of cases against controls, with variances that allow for correlation within blocks of rows."""

import numpy as np
from scipy import linalg, sparse

from gwasprio_dask.stats.arrays import Floats, Ints


def sum_block_scores(features: Floats, residuals: Floats, block: Ints) -> Floats:
    """Return the sum of `residuals` times `features` in each block, as a matrix of blocks by features."""
    block_index = np.unique(block, return_inverse=True)[1]
    return np.asarray(sparse.csr_array((residuals, (block_index, np.arange(len(block))))) @ features, dtype=float)


def compute_marginal_z(block_scores: Floats, min_variance: Floats | float = 0.0) -> Floats:
    """Return each column's z-score. `min_variance` covers a rare feature, whose empirical variance can be near 0."""
    variance = np.maximum(np.square(block_scores).sum(axis=0), min_variance)
    return np.asarray(block_scores.sum(axis=0) / np.sqrt(variance + 1e-300))


def compute_prediction_z(block_scores: Floats, hessian: Floats) -> float:
    """Return the z-score of whether a one-step fit on all other blocks predicts each block.

    The statistic is the sum of u' · inverse(`hessian`) · v over the scores u and v of distinct blocks. Its mean is 0
    under the null for any number of features, and it needs no refit.
    """
    whitened = linalg.solve_triangular(linalg.cholesky(hessian, lower=True), block_scores.T, lower=True)
    squared_norms = np.square(whitened).sum(axis=0)
    statistic = np.square(whitened.sum(axis=1)).sum() - squared_norms.sum()
    variance = 2 * (np.square(whitened @ whitened.T).sum() - np.square(squared_norms).sum())
    return float(statistic / np.sqrt(variance)) if variance > 0 else 0.0
