"""One regression for each of many annotations, given shared covariates, with variances clustered in blocks."""

from dataclasses import dataclass
from typing import Self

import numpy as np
lazy from scipy import sparse, special

from gwasprio_dask.stats.arrays import Floats, Ints

MIN_DEGREES_OF_FREEDOM = 2

_RANK_TOLERANCE = 1e-10
_MIN_RESIDUAL_FRACTION = 1e-3  # of an annotation's sum of squares; below it the covariates determine the annotation
_BATCH_ROWS = 2_000


@dataclass(frozen=True)
class Estimates:
    """An annotation that cannot be tested has NaN for its effect and standard error, and a p of 1."""

    effect: Floats
    standard_error: Floats
    neg_log10_p: Floats
    """One-sided, for a positive effect."""


@dataclass(frozen=True)
class ClusteredRegression:
    basis: Floats
    """Observations by orthonormal columns that span the covariates."""
    residuals: Floats
    block_indicators: sparse.csr_array
    """Observations by blocks."""

    @classmethod
    def fit_covariates(cls, response: Floats, covariates: Floats, blocks: Ints) -> Self:
        eigenvalues, eigenvectors = np.linalg.eigh(covariates.T @ covariates)
        is_kept = eigenvalues > _RANK_TOLERANCE * eigenvalues[-1]
        basis = covariates @ (eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept]))
        block_indices = np.unique(blocks, return_inverse=True)[1]
        indicators = sparse.csr_array((np.ones(len(blocks)), (np.arange(len(blocks)), block_indices)))
        return cls(basis, response - basis @ (basis.T @ response), indicators)

    def estimate_effects(self, annotations: Floats | sparse.csr_array) -> Estimates:
        """Add each row of `annotations` to the covariates in turn. Batches bound the memory of rows by blocks."""
        starts = range(0, max(annotations.shape[0], 1), _BATCH_ROWS)
        return Estimates(*np.hstack([self._estimate_batch(annotations[i : i + _BATCH_ROWS]) for i in starts]))

    def _estimate_batch(self, annotations: Floats | sparse.csr_array) -> Floats:
        projections = annotations @ self.basis
        block_squares = _to_dense((annotations * annotations) @ self.block_indicators)
        total_squares = block_squares.sum(axis=1)
        information = total_squares - np.sum(projections**2, axis=1)
        weighted_indicators = self.block_indicators * self.residuals[:, None]
        block_scores = _to_dense(annotations @ weighted_indicators) - projections @ (self.basis.T @ weighted_indicators)
        scores = block_scores.sum(axis=1)

        # An annotation confined to few blocks has few degrees of freedom, as in Bell and McCaffrey (2002).
        with np.errstate(divide="ignore", invalid="ignore"):
            leverages = block_squares / total_squares[:, None]
            degrees_of_freedom = 1 / np.sum(leverages**2, axis=1) - 1
            clustered = np.sum((block_scores - leverages * scores[:, None]) ** 2 / (1 - leverages), axis=1)
        is_testable = (degrees_of_freedom >= MIN_DEGREES_OF_FREEDOM) & (
            information > _MIN_RESIDUAL_FRACTION * total_squares
        )
        information = np.where(is_testable, information, np.nan)
        # LD only adds variance, so a clustered estimate below that of independent genes is sampling error.
        residual_variance = self.residuals @ self.residuals / max(len(self.residuals) - self.basis.shape[1], 1)
        score_sd = np.sqrt(np.maximum(clustered, residual_variance * information))
        p = np.nan_to_num(special.stdtr(degrees_of_freedom, -scores / score_sd), nan=1)
        return np.array([scores / information, score_sd / information, np.log10(1 / p.clip(np.finfo(float).tiny))])


def _to_dense(matrix: Floats | sparse.csr_array) -> Floats:
    return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray())
