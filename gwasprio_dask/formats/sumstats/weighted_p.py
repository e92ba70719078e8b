"""Detects, by its values, a weighted p-value of this program that was given the name of a plain one.

A weighted p is min(1, p / weight). As input, it would count the evidence behind its weights twice.
"""

from collections.abc import Iterator

import numpy as np

from gwasprio_dask.formats import text
from gwasprio_dask.formats.sumstats import statistics
from gwasprio_dask.formats.sumstats.columns.names import is_weighted_p, parse_name
from gwasprio_dask.formats.sumstats.columns.roles import NUMERIC_ROLES, ColumnMapping
from gwasprio_dask.formats.sumstats.columns.statistics import make_weighted_p_error
from gwasprio_dask.formats.sumstats.files import StudyFile
from gwasprio_dask.stats.arrays import Floats
lazy from gwasprio_dask.stats.pvalues import from_two_sided_z

_MIN_ROWS = 5
_MIN_FRACTION = 0.01
_MIN_LOG10_WEIGHT = 0.02
_MIN_LOG10_BOOST = 0.1
_ROUNDING_TOLERANCE = 1e-3
_MIN_CLIPPED_Z, _MAX_NULL_Z = 0.07, 2.0


def check_against_weights(source: StudyFile, columns: ColumnMapping) -> None:
    """Raise `InputError` if a weight column of the file shows that the chosen p is weighted."""
    unassigned = [column for column in source.sample if column not in columns.roles.values()]
    weight_columns = [
        column for column in unassigned if parse_name(column).qualifier & {"weight", "weights"} or column.lower() == "w"
    ]
    if not weight_columns:
        return
    head = {column: text.to_float(source.head[column]).to_numpy() for column in source.sample}
    numbers = {role: head[column] for role, column in columns.roles.items() if role in NUMERIC_ROLES}
    for role, neg_log10_p in list(statistics.convert_p_columns(numbers).items())[:1]:
        for weight_column in weight_columns:
            log_weight = np.log10(head[weight_column])
            raw_estimates = _iter_raw_estimates(head, numbers, log_weight)
            if _is_clipped_by(neg_log10_p, log_weight) or any(
                _is_shifted_by(neg_log10_p, raw, log_weight) for raw in raw_estimates
            ):
                raise make_weighted_p_error(source.name, columns.roles[role], f"it is p / {weight_column}")


def check_against_effects(file_name: str, column: str, neg_log10_p: Floats, min_z: Floats, max_z: Floats) -> None:
    """Raise `InputError` if p departs in both directions from null effects with |z| between `min_z` and `max_z`.

    Weights below 1 clip many p-values to 1, and weights above 1 lower others. An exact test does only the former, and
    genomic control and the saddlepoint approximation do neither.
    """
    min_count = max(_MIN_ROWS, _MIN_FRACTION * len(neg_log10_p))
    if np.count_nonzero((neg_log10_p == 0) & (min_z > _MIN_CLIPPED_Z)) < min_count:
        return
    is_lowered = (max_z < _MAX_NULL_Z) & (neg_log10_p > from_two_sided_z(max_z) + _MIN_LOG10_BOOST)
    if np.count_nonzero(is_lowered) >= min_count:
        raise make_weighted_p_error(file_name, column, "it is clipped at 1, and both above and below the effect's p")


def _iter_raw_estimates(head: dict[str, Floats], numbers: dict[str, Floats], log_weight: Floats) -> Iterator[Floats]:
    """Yield the unweighted -log10 p that each p-value column and the effect imply."""
    for column, values in head.items():
        role = parse_name(column).role
        if role in ("p", "neg_log10_p"):
            neg_log10_p = statistics.convert_p_columns({role: values})[role]
            yield neg_log10_p - log_weight if is_weighted_p(column) else neg_log10_p
    yield from map(from_two_sided_z, statistics.compute_z_scores(numbers).values())


def _is_shifted_by(neg_log10_p: Floats, raw: Floats, log_weight: Floats) -> bool:
    residual = neg_log10_p - raw - log_weight
    rows = np.isfinite(residual) & (np.abs(log_weight) > _MIN_LOG10_WEIGHT) & (neg_log10_p > 0)
    return bool(rows.sum() >= _MIN_ROWS and np.quantile(np.abs(residual[rows] / log_weight[rows]), 0.75) < 0.25)


def _is_clipped_by(neg_log10_p: Floats, log_weight: Floats) -> bool:
    """Return whether p is often 1 under a weight below 1, and never exceeds 1 / weight under the larger weights."""
    is_clipped = (neg_log10_p == 0) & (log_weight < 0)
    is_informative = np.nansum(log_weight.clip(0)) > 2  # an unweighted p then passes by chance once in 100 times
    is_impossible = neg_log10_p < log_weight - _ROUNDING_TOLERANCE
    return bool(is_clipped.sum() >= _MIN_ROWS and is_informative and not is_impossible.any())
