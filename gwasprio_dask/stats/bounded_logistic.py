"""Ridge logistic regression with sign constraints, as an active-set method around scikit-learn's solver."""

import numpy as np
from scipy import linalg, optimize, special
lazy from sklearn.linear_model import LogisticRegression

from gwasprio_dask.stats.arrays import Floats, Mask

_MAX_ACTIVE_SET_ITERATIONS = 10
_GRADIENT_TOLERANCE = 1e-4


def fit_bounded_logistic(
    features: Floats, case_weights: Floats, control_weights: Floats, alpha: float, is_non_negative: Mask
) -> tuple[float, Floats]:
    """Return the intercept and coefficients that minimise the weighted log loss + `alpha` · |coefficients|² / 2.

    Parameters
    ----------
    features
        Rows by columns, without NaN. Scaling a column by s multiplies its coefficient's prior variance by s².
    case_weights, control_weights
        The weight of each row as a case and as a control. Each must have a positive sum.
    alpha
        Positive. The intercept is not penalised.
    is_non_negative
        Whether each column's coefficient is constrained to be at least 0.
    """
    cases, controls = np.flatnonzero(case_weights), np.flatnonzero(control_weights)
    design = features[np.concatenate([cases, controls])].astype(float)
    weights = np.concatenate([case_weights[cases], control_weights[controls]]).astype(float)
    is_case = np.arange(len(design)) < len(cases)

    intercept, coefficients = float(np.log(case_weights.sum() / control_weights.sum())), np.zeros(design.shape[1])
    is_free: Mask | None = None
    for _ in range(_MAX_ACTIVE_SET_ITERATIONS):
        previous = is_free
        is_free = _find_free_columns(design, is_case, weights, alpha, is_non_negative, intercept, coefficients)
        if (previous is not None and np.array_equal(is_free, previous)) or not is_free.any():
            break
        model = LogisticRegression(alpha=alpha, solver="newton-cholesky", tol=_GRADIENT_TOLERANCE, warm_start=True)
        model.coef_, model.intercept_ = coefficients[None, is_free], np.array([intercept])
        model.fit(design[:, is_free], is_case, sample_weight=weights)
        intercept, coefficients = float(model.intercept_[0]), np.zeros(design.shape[1])
        coefficients[is_free] = model.coef_[0]
    # The constraints must hold exactly, also within the solver's tolerance and at the iteration limit.
    return intercept, np.where(is_non_negative, np.maximum(coefficients, 0), coefficients)


def _find_free_columns(
    design: Floats,
    is_case: Mask,
    weights: Floats,
    alpha: float,
    is_non_negative: Mask,
    intercept: float,
    coefficients: Floats,
) -> Mask:
    """Return the columns that are off their bound at the minimum of the loss's quadratic model at `coefficients`."""
    if not is_non_negative.any():
        return ~is_non_negative
    probability = special.expit(intercept + design @ coefficients)
    curvature = weights * probability * (1 - probability)
    centred = design - curvature @ design / curvature.sum()  # eliminates the intercept
    descent = (weights * (is_case - probability)) @ centred - alpha * coefficients
    centred *= np.sqrt(curvature)[:, None]
    hessian = centred.T @ centred + alpha * np.eye(len(coefficients))

    # With the constrained columns last, the trailing block of the Cholesky factor is a separate least-squares problem.
    order, first = np.argsort(is_non_negative, kind="stable"), np.count_nonzero(~is_non_negative)
    factor = linalg.cholesky(hessian[np.ix_(order, order)])
    target = linalg.solve_triangular(factor, (descent + hessian @ coefficients)[order], trans="T")
    is_free = ~is_non_negative
    is_free[is_non_negative] = optimize.nnls(factor[first:, first:], target[first:], maxiter=30 * len(order))[0] > 0
    return is_free
