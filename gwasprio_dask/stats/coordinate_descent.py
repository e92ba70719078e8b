"""The elastic net's compiled inner loops over a CSC matrix. A separate module, so that Numba is imported lazily.

Cross-validation solves hundreds of small problems, on which scikit-learn's solver spends several times longer building
Gram matrices and validating inputs than these loops take in total.
"""

from collections.abc import Callable

import numpy as np
from numba import njit

from gwasprio_dask.stats.arrays import Floats, Ints

_MAX_SWEEPS = 1000

# The `indptr`, `indices` and `data` arrays of SciPy's CSC format.
CscArrays = tuple[Ints, Ints, Floats]


def _compile_kernel[**P, R](kernel: Callable[P, R]) -> Callable[P, R]:
    try:
        return njit(cache=True, nogil=True, fastmath=True)(kernel)
    except RuntimeError:  # no writable cache directory, as in a read-only container
        return njit(nogil=True, fastmath=True)(kernel)


@_compile_kernel
def compute_column_sums(columns: CscArrays, row_weights: Floats, squared: bool) -> Floats:
    """Return the dot product of each column, or of its square if `squared`, with `row_weights`."""
    starts, rows, values = columns
    sums = np.empty(len(starts) - 1)
    for column in range(len(sums)):
        total = 0.0
        for entry in range(starts[column], starts[column + 1]):
            total += row_weights[rows[entry]] * (values[entry] * values[entry] if squared else values[entry])
        sums[column] = total
    return sums


@_compile_kernel
def minimise_quadratic(
    columns: CscArrays,
    active_columns: Ints,
    curvature: Floats,
    residuals: Floats,
    coefficients: Floats,
    l1: Floats,
    l2: Floats,
    tolerance: float,
) -> Floats:
    """Minimise a penalised quadratic over `active_columns`, with the intercept profiled out.

    Updates `coefficients` and `residuals` in place, and returns the change of each row's linear predictor.
    """
    starts, rows, values = columns
    total_curvature, total_residual = 0.0, 0.0
    for row in range(len(curvature)):
        total_curvature += curvature[row]
        total_residual += residuals[row]
    weighted_sums, hessian_diagonal, steps = (
        np.zeros(len(active_columns)),
        np.zeros(len(active_columns)),
        np.zeros(len(active_columns)),
    )
    for active_index, column in enumerate(active_columns):
        weighted_sum, sum_of_squares = 0.0, 0.0
        for entry in range(starts[column], starts[column + 1]):
            weighted_sum += curvature[rows[entry]] * values[entry]
            sum_of_squares += curvature[rows[entry]] * values[entry] * values[entry]
        weighted_sums[active_index], hessian_diagonal[active_index] = (
            weighted_sum,
            sum_of_squares - weighted_sum * weighted_sum / total_curvature,
        )

    for _ in range(_MAX_SWEEPS):
        max_step = 0.0
        for active_index, column in enumerate(active_columns):
            linear_term = (
                hessian_diagonal[active_index] * coefficients[column]
                - weighted_sums[active_index] * total_residual / total_curvature
            )
            for entry in range(starts[column], starts[column + 1]):
                linear_term += residuals[rows[entry]] * values[entry]
            soft_thresholded = max(linear_term - l1[column], 0.0) + min(linear_term + l1[column], 0.0)
            step = soft_thresholded / (hessian_diagonal[active_index] + l2[column] + 1e-300) - coefficients[column]
            if step != 0:
                coefficients[column] += step
                steps[active_index] += step
                total_residual -= step * weighted_sums[active_index]
                for entry in range(starts[column], starts[column + 1]):
                    residuals[rows[entry]] -= step * curvature[rows[entry]] * values[entry]
                max_step = max(max_step, abs(step))
        if max_step < tolerance:
            break

    change = np.zeros(len(curvature))
    for active_index, column in enumerate(active_columns):
        if steps[active_index] != 0:
            for entry in range(starts[column], starts[column + 1]):
                change[rows[entry]] += steps[active_index] * values[entry]
    return change
