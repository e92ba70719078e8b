"""Derives -log10 p, effects, sample sizes and frequencies from the columns that a file has.

NaN means unknown, and an infinite -log10 p means p = 0.
"""

import math
from collections.abc import Collection, Iterable
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gwasprio_dask.formats import text
from gwasprio_dask.formats.sumstats.cells import Cells, Flag, Numbers, RowCounters
from gwasprio_dask.stats.arrays import Floats
lazy from gwasprio_dask.stats.pvalues import from_two_sided_z, to_two_sided_z

_CI_95_WIDTH_IN_SE = 2 * 1.959964
_MAX_VALUES = {"eaf": 1, "maf": 1, "info": 2, "n": math.inf}  # PLINK's INFO may exceed 1

_MIN_PRECISE_P = 1e-300  # floats lose precision slightly below this
_UNDERFLOW_NEG_LOG10_P = -math.log10(math.ulp(0.0))
_MAX_FIXED_DECIMALS = 12
_POWER_OF_TEN_PATTERN = r"^[<≤= ]*\d[.,·]?\d*[^\d:.,]+10[^\d:.,]+\d+"
_NEG_LOG10_FACTORS = {"neg_log10_p": 1.0, "log10_p": -1.0, "neg_ln_p": 1 / math.log(10), "ln_p": -1 / math.log(10)}


def compute_neg_log10_p(cells: Cells, numbers: Numbers, row_count: int) -> tuple[Floats, NDArray[np.int8]]:
    """Return -log10 p and a `Flag` for each row. An out-of-range p-value gives a negative result."""
    flag = np.zeros(row_count, np.int8)
    candidates = convert_p_columns(numbers)
    if not candidates:
        neg_log10_p = _derive_p_from_effect(numbers, np.arange(row_count))
        flag[neg_log10_p == np.inf] = Flag.P_ZERO
        return neg_log10_p, flag

    is_bound = np.zeros(row_count, np.bool_)
    if "p" in candidates and pa.types.is_string(cells["p"].type):
        is_bound = _reparse_extreme_p(cells["p"], numbers["p"], candidates["p"])
    # A log column has priority, because programs write one where p itself underflows.
    neg_log10_p, *others = candidates.values()
    for other in others:
        is_known = np.isfinite(neg_log10_p)
        neg_log10_p = np.where(is_known | np.isnan(other), neg_log10_p, other)
        is_bound &= ~is_known if other is candidates.get("p") else True

    if len(censored_rows := np.flatnonzero(is_bound | (neg_log10_p == np.inf))):
        flag[censored_rows] = np.where(is_bound[censored_rows], Flag.P_UPPER_BOUND, Flag.P_ZERO)
        derived = _derive_p_from_effect(numbers, censored_rows)
        is_recovered = np.isfinite(derived) & (~is_bound[censored_rows] | (derived >= neg_log10_p[censored_rows]))
        neg_log10_p[censored_rows[is_recovered]], flag[censored_rows[is_recovered]] = (
            derived[is_recovered],
            Flag.P_RECOVERED,
        )
    return neg_log10_p, flag


def find_unknown_notation(cells: Cells, neg_log10_p: Floats) -> str:
    """Return an unparsed p-value that seems to hold a power of ten, or "". Such rows are the significant ones."""
    if "p" not in cells or not pa.types.is_string(cells["p"].type) or not (is_unparsed := np.isnan(neg_log10_p)).any():
        return ""
    unparsed = cells["p"].filter(is_unparsed)
    return "".join(unparsed.filter(pc.match_substring_regex(unparsed, _POWER_OF_TEN_PATTERN))[:1].to_pylist())


def orient_minor_allele_effects(numbers: Numbers) -> dict[str, Floats]:
    """Convert effects of the minor allele to those of the allele that `eaf` counts. They are NaN without `eaf`."""
    sign = np.select([numbers["eaf"] <= 0.5, numbers["eaf"] > 0.5], [1.0, -1.0], np.nan)
    oriented = {role: numbers[role] * sign for role in ("beta", "z", "statistic") if role in numbers}
    if "odds_ratio" in numbers:
        oriented["odds_ratio"] = numbers["odds_ratio"] ** sign
    return oriented


def convert_p_columns(numbers: Numbers) -> dict[str, Floats]:
    """Return -log10 p from each p-value column, by role. Adding 0.0 turns the -0.0 of p = 1 into 0.0."""
    by_role = {role: numbers[role] * factor + 0.0 for role, factor in _NEG_LOG10_FACTORS.items() if role in numbers}
    if "p_mantissa" in numbers:
        by_role["p_mantissa"] = _to_neg_log10(numbers["p_mantissa"]) - numbers["p_exponent"]
    if "p" in numbers:
        by_role["p"] = _to_neg_log10(numbers["p"])
    return by_role


def infer_zero_replacement(chromosomes: Iterable[Floats], max_neg_log10_p: float) -> tuple[float, Flag]:
    """Return the -log10 p and the flag to store for a p-value of 0.

    `chromosomes` yields the study's other -log10 p values. The 0 was rounded if large and small p-values have the same
    number of decimals, and it underflowed if small ones have more.
    """
    all_decimals = large_p_decimals = 0
    for neg_log10_p in chromosomes:
        p = 10 ** -neg_log10_p[np.isfinite(neg_log10_p)]
        all_decimals = max(all_decimals, count_decimals(p))
        large_p_decimals = max(large_p_decimals, count_decimals(p[p >= p.max(initial=0) / 10]))
        if all_decimals > _MAX_FIXED_DECIMALS:
            break
    if 1 < all_decimals == large_p_decimals <= _MAX_FIXED_DECIMALS:
        return all_decimals + math.log10(2), Flag.P_UPPER_BOUND
    return max(max_neg_log10_p, _UNDERFLOW_NEG_LOG10_P), Flag.P_ZERO


def derive_beta_and_se(numbers: Numbers) -> dict[str, Floats]:
    """Return `beta` and `se` where they are given or derivable from an odds ratio or a confidence interval."""
    effect = {role: numbers[role] for role in ("beta", "se") if role in numbers}
    if "odds_ratio" in numbers:
        log_odds = np.log(numbers["odds_ratio"])
        effect["beta"] = np.where(np.isnan(effect["beta"]), log_odds, effect["beta"]) if "beta" in effect else log_odds
    if "se_of_odds_ratio" in numbers:
        effect["se"] = numbers["se_of_odds_ratio"] / numbers["odds_ratio"]
    if "se" not in effect and "ci_lower" in numbers and "ci_upper" in numbers:
        effect["se"] = _compute_interval_width(numbers) / _CI_95_WIDTH_IN_SE
    return effect


def compute_z_scores(numbers: Numbers) -> dict[str, Floats]:
    """Return the file's Z under the key `z`, and beta / SE under the key `beta`, where available."""
    scores = {"z": numbers["z"]} if "z" in numbers else {}
    effect = derive_beta_and_se(numbers)
    if len(effect) == 2:
        scores["beta"] = effect["beta"] / effect["se"]
        scores["beta"][effect["se"] <= 0] = np.nan
    return scores


def approximate_abs_z(neg_log10_p: Floats) -> NDArray[np.float32]:
    """Approximate |z| of a two-sided -log10 p to within 0.01 (Abramowitz & Stegun 26.2.22).

    This is ten times faster than the exact quantile.
    """
    t = np.sqrt(neg_log10_p.astype(np.float32) * (2 * math.log(10)) + 2 * math.log(2))
    return np.asarray(t - (2.30753 + 0.27061 * t) / (1 + t * (0.99229 + 0.04481 * t)), np.float32)


def derive_signed_z(numbers: Numbers, neg_log10_p: Floats, unsigned_roles: Collection[str]) -> Floats | None:
    """Return the file's Z, or else beta / SE.

    Where those are missing or too coarsely rounded to match p, return the |z| of p with the sign of beta.
    """
    reported_z = None if "z" in unsigned_roles else numbers.get("z")
    if reported_z is not None and not np.isnan(reported_z).any():
        return reported_z
    beta = derive_beta_and_se(numbers).get("beta")
    if "statistic" in numbers:
        beta = numbers["statistic"] if beta is None else np.where(np.isnan(beta), numbers["statistic"], beta)
    if beta is None or "beta" in unsigned_roles:
        return reported_z
    z = compute_z_scores(numbers).get("beta", np.full(len(beta), np.nan))
    abs_z = approximate_abs_z(neg_log10_p)
    matches_p = np.abs(np.abs(z, dtype=np.float32) - abs_z) < 0.05 + 0.02 * abs_z
    if len(rows := np.flatnonzero(~matches_p & np.isfinite(beta))):
        z[rows] = np.where(beta[rows] == 0, np.nan, np.sign(beta[rows]) * to_two_sided_z(neg_log10_p[rows]))
    return z if reported_z is None else np.where(np.isnan(reported_z), z, reported_z)


def mask_out_of_range(numbers: Numbers, counters: RowCounters) -> dict[str, Floats]:
    """Replace out-of-range frequencies, counts and INFO, such as the missing-value code -9, with NaN."""
    masked = dict(numbers)
    for role, values in numbers.items():
        max_value = _MAX_VALUES.get(role.partition("_")[0])
        if max_value and (is_invalid := (values < 0) | (values > max_value)).any():
            counters.invalid_cell_count += int(np.count_nonzero(is_invalid))
            masked[role] = np.where(is_invalid, np.nan, values)
    return masked


def derive_sample_size(numbers: Numbers) -> Floats | None:
    """Return the total N, or else the sum of cases and controls."""
    if "n_cases" not in numbers or "n_controls" not in numbers:
        return numbers.get("n")
    total = numbers["n_cases"] + numbers["n_controls"]
    return np.where(np.isnan(numbers["n"]), total, numbers["n"]) if "n" in numbers else total


def derive_frequency(numbers: Numbers, kind: str) -> Floats | None:
    """Return the pooled frequency for `kind` ("eaf" or "maf"), or that of controls if group sizes are unknown."""
    control_frequency = numbers.get(f"{kind}_controls")
    if kind in numbers or control_frequency is None:
        return numbers.get(kind)
    total = derive_sample_size({role: values for role, values in numbers.items() if role != "n"})
    total = numbers.get("n") if total is None else total
    if total is None or not {f"{kind}_cases", "n_cases"} <= numbers.keys():
        return control_frequency
    pooled = control_frequency + (numbers[f"{kind}_cases"] - control_frequency) * numbers["n_cases"] / total
    return np.where(np.isnan(pooled), control_frequency, pooled)


def count_decimals(values: Floats) -> int:
    """Return the fewest decimals that represent all `values`, or `_MAX_FIXED_DECIMALS + 1` if none suffice."""
    for decimal_count in range(_MAX_FIXED_DECIMALS + 1):
        if np.allclose(values.round(decimal_count), values, rtol=1e-14 if decimal_count > 8 else 1e-12, atol=0):
            return decimal_count
    return _MAX_FIXED_DECIMALS + 1


def _compute_interval_width(numbers: Numbers) -> Floats:
    """Return the interval's width on the scale of beta. The interval belongs to whichever effect it encloses."""
    lower, upper = numbers["ci_lower"], numbers["ci_upper"]
    odds, beta = numbers.get("odds_ratio", np.nan), numbers.get("beta", np.nan)
    encloses = [(lower < upper) & (lower <= effect) & (effect <= upper) for effect in (odds, beta)]
    return np.select(encloses, [np.log(upper / lower), upper - lower], np.nan)


def _derive_p_from_effect(numbers: Numbers, rows: NDArray[np.intp]) -> Floats:
    """Return the two-sided -log10 p of Z, else of beta / SE, else of a test statistic, for `rows`."""
    subset = {role: values[rows] for role, values in numbers.items()}
    z = np.full(len(rows), np.nan)
    for score in (*compute_z_scores(subset).values(), subset.get("statistic"), np.sqrt(subset.get("chi_squared", z))):
        z = z if score is None else np.where(np.isnan(z), score, z)
    return z if np.isnan(z).all() else from_two_sided_z(z) + 0.0


def _to_neg_log10(p: Floats) -> Floats:
    neg_log10_p: Floats = 0.0 - np.log10(p)
    neg_log10_p[p < 0] = -np.inf
    return neg_log10_p


def _reparse_extreme_p(cells: pa.Array, p: Floats, neg_log10_p: Floats) -> NDArray[np.bool_]:
    """Correct `neg_log10_p` in place where a float cannot represent a cell. Return the mask of upper bounds."""
    is_bound = np.zeros(len(p), np.bool_)
    unparsed_rows = np.flatnonzero(np.isnan(p))
    if len(bound_rows := unparsed_rows[_are_bounds(cells.take(unparsed_rows))]):
        bounds = pc.utf8_ltrim(cells.take(bound_rows), "<≤= \u00a0\u2009")
        is_valid = np.asarray(text.to_float(bounds).is_valid())
        is_bound[bound_rows[is_valid]] = True
        neg_log10_p[bound_rows[is_valid]] = [_parse_neg_log10(cell)[0] for cell in bounds.filter(is_valid).to_pylist()]
    underflow_rows = np.flatnonzero(np.abs(p) < _MIN_PRECISE_P)
    for row, cell in zip(underflow_rows, cells.take(underflow_rows).to_pylist(), strict=True):
        neg_log10_p[row], is_bound[row] = _parse_neg_log10(cell)
    return is_bound


def _are_bounds(cells: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(pc.or_(pc.starts_with(cells, "<"), pc.starts_with(cells, "≤")))


def _parse_neg_log10(cell: str) -> tuple[float, bool]:
    """Return -log10 of `cell`, and whether it is an upper bound.

    This is exact for 3.9e-2134, which underflows a float. 0.000000 is a bound, because it means only p < 5e-7.
    """
    mantissa, _, exponent = (text.normalise_notation(cell) or cell).partition("e")
    digits = Decimal(mantissa)
    if digits == 0:
        decimal_count = len(mantissa.partition(".")[2])
        return (decimal_count + math.log10(2), True) if decimal_count > 2 and not exponent else (math.inf, False)
    if digits < 0:
        return -math.inf, False
    return -(math.log10(digits.scaleb(-digits.adjusted())) + (digits.adjusted() + float(exponent or 0))), False
