"""Penalised logistic regression with glmnet's objective, by coordinate descent."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse, special

from gwasprio_dask.errors import FitError
from gwasprio_dask.stats.arrays import Floats, Ints, Mask
lazy from gwasprio_dask.stats import coordinate_descent

Matrix = Any  # a NumPy array or a scipy.sparse array

COARSE_TOLERANCE = 0.2  # sufficient to compare penalties

# Newton's method overshoots on rare outcomes, so a larger change in any log-odds triggers a line search.
_MAX_UNCHECKED_STEP = 1.5
_MAX_NEWTON_ITERATIONS = 200
_MAX_PATH_LENGTH = 30


@dataclass(frozen=True)
class ElasticNetFit:
    """Coefficients on the features' own scale, and the fitted value of every row."""

    intercept: float
    coefficients: Floats
    log_odds: Floats


class ElasticNet:
    """One regression problem, solved for any penalty with a warm start from the previous solution.

    Minimises the weighted mean negative log-likelihood plus λ(α‖β‖₁ + (1 − α)‖β‖²/2), with β on the scale of
    standardised features. Each Newton step solves a quadratic problem on the few features that can be non-zero.

    Parameters
    ----------
    features
        One row for each observation. A float32 CSC matrix is used without a copy.
    response
        Between 0 and 1.
    weights
        Rows of weight 0 do not affect the fit but get a fitted value, so splits of the data share one matrix.
    alpha
        1 is the lasso, 0 is ridge.

    References
    ----------
    Friedman, Hastie and Tibshirani (2010), Journal of Statistical Software 33(1).
    """

    def __init__(self, features: Matrix, response: Floats, weights: Floats, *, alpha: float = 1.0) -> None:
        self._response, self._weights, self._alpha = response, weights / weights.sum(), alpha
        self._has_weight, self._solver = weights > 0, _CoordinateDescentSolver(features)

        means = self._solver.compute_column_sums(self._weights)
        variances = self._solver.compute_column_sums(self._weights, squared=True) - means**2
        self._has_variance = variances > 1e-12
        self._sds = np.sqrt(np.where(self._has_variance, variances, 1))
        self._coefficients = np.zeros(features.shape[1])
        rate = np.clip(self._weights @ response, 1e-12, 1 - 1e-12)
        self._intercept = float(special.logit(rate))
        self._log_odds: Floats = np.zeros(len(response)) + self._intercept
        self._run_newton(np.zeros(len(self._sds), dtype=bool), 0, 1e-4)

        self.null_fit = self._get_fit()
        # The path starts where a lasso selects no feature. Ridge solutions change slowly, so its steps are larger.
        max_penalty = float(self._gradient.max(initial=0)) / max(alpha, 0.01)
        ratio = 0.8 if alpha >= 0.1 else 0.4
        self.penalties = [max_penalty * ratio**step for step in range(_MAX_PATH_LENGTH) if max_penalty > 1e-12]

    def fit(self, penalty: float, tolerance: float = 0.01) -> ElasticNetFit:
        """Solve for one penalty. The error in a log-odds is about the square of `tolerance`."""
        l1, is_active = penalty * self._alpha, self._coefficients != 0
        while True:
            # Also activating features near the KKT bound usually saves a second iteration.
            is_active |= self._gradient > 0.9 * l1
            self._run_newton(is_active, penalty, tolerance)
            if not (self._gradient[~is_active] > l1).any():
                return self._get_fit()

    def descend_to(self, penalty: float) -> ElasticNetFit:
        """Solve for `penalty` along the path from the null model, which keeps the active set small."""
        for path_penalty in self.penalties:
            if path_penalty > penalty:
                self.fit(path_penalty, COARSE_TOLERANCE)
        return self.fit(penalty)

    def _get_fit(self) -> ElasticNetFit:
        return ElasticNetFit(self._intercept, self._coefficients, self._log_odds)

    def _run_newton(self, is_active: Mask, penalty: float, tolerance: float) -> None:
        """Fit the active features, and store the likelihood gradient of every coefficient in `_gradient`."""
        l1, l2 = penalty * self._alpha * self._sds, penalty * (1 - self._alpha) * self._sds**2
        active_columns, max_change = np.flatnonzero(is_active), np.inf
        for _ in range(_MAX_NEWTON_ITERATIONS):
            fitted = 1 / (1 + np.exp(-np.clip(self._log_odds, -30, 30)))
            residuals = self._weights * (self._response - fitted)
            if max_change < tolerance:
                gradient = self._solver.compute_column_sums(residuals) * self._has_variance / self._sds
                self._gradient: Floats = np.abs(gradient)
                return
            curvature, residual_sum = self._weights * fitted * (1 - fitted), residuals.sum()
            new_coefficients = self._coefficients.copy()
            change = self._solver.solve_step(
                active_columns, curvature, residuals, new_coefficients, l1, l2, tolerance**2 / 10
            )
            intercept_step = (residual_sum - curvature @ change) / curvature.sum()
            change += intercept_step
            max_change = float(np.abs(change * self._has_weight).max())
            step_fraction = self._search_step_fraction(max_change, new_coefficients, change, l1, l2)
            self._coefficients = step_fraction * new_coefficients + (1 - step_fraction) * self._coefficients
            self._intercept += float(step_fraction * intercept_step)
            self._log_odds = self._log_odds + step_fraction * change
        raise FitError(
            f"the regression did not converge in {_MAX_NEWTON_ITERATIONS} iterations at penalty {penalty:g};"
            " use a larger --penalty"
        )

    def _search_step_fraction(
        self, max_change: float, new_coefficients: Floats, change: Floats, l1: Floats, l2: Floats
    ) -> float:
        """Return the fraction of the Newton step to apply, halving a large step while the penalised loss decreases."""

        @cache
        def compute_loss(step_fraction: float) -> float:
            log_odds = self._log_odds + step_fraction * change
            coefficients = step_fraction * new_coefficients + (1 - step_fraction) * self._coefficients
            neg_log_likelihood = self._weights @ (np.logaddexp(0, log_odds) - self._response * log_odds)
            return float(neg_log_likelihood + l1 @ np.abs(coefficients) + l2 @ coefficients**2 / 2)

        fraction = 1.0
        while fraction * max_change > _MAX_UNCHECKED_STEP and compute_loss(fraction / 2) < compute_loss(fraction):
            fraction /= 2
        return fraction


def load_solver() -> None:
    """Load the compiled kernels by solving a 2 × 2 problem."""
    ElasticNet(sparse.eye_array(2, format="csc"), np.array([0.0, 1.0]), np.ones(2))


class _CoordinateDescentSolver:
    """Solves each Newton step by coordinate descent on a CSC matrix."""

    def __init__(self, features: Matrix) -> None:
        matrix = features if getattr(features, "format", None) == "csc" else sparse.csc_array(features)
        # Fixed dtypes need one compilation, and unsigned indices skip Numba's negative-index check.
        rows = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
        self._columns = (matrix.indptr.astype(np.uint32), rows, matrix.data.astype(np.float32, copy=False))

    def compute_column_sums(self, row_weights: Floats, squared: bool = False) -> Floats:
        return coordinate_descent.compute_column_sums(self._columns, row_weights, squared)

    def solve_step(
        self,
        columns: Ints,
        curvature: Floats,
        residuals: Floats,
        new_coefficients: Floats,
        l1: Floats,
        l2: Floats,
        tolerance: float,
    ) -> Floats:
        """Set `new_coefficients` to the minimum of the quadratic, and return the change in the linear predictor."""
        return coordinate_descent.minimise_quadratic(
            self._columns, columns, curvature, residuals, new_coefficients, l1, l2, tolerance
        )
