"""Checks the columns of a file against their names and each other, on a sample of its first block."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import filterfalse

import numpy as np
import pyarrow as pa

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import text
from gwasprio_dask.formats.sumstats import statistics, weighted_p
from gwasprio_dask.formats.sumstats.cells import Cells, Numbers, RowCounters, extract_cells, parse_numbers, select_rows
from gwasprio_dask.formats.sumstats.columns.names import (
    CI_BOUNDS,
    FREQUENCY_ROLES,
    P_ROLES,
    is_weighted_p,
    tokenise_name,
)
from gwasprio_dask.formats.sumstats.columns.roles import ColumnMapping
from gwasprio_dask.formats.sumstats.columns.statistics import make_unused_p_error
from gwasprio_dask.formats.sumstats.files import StudyFile
from gwasprio_dask.stats.arrays import Floats

_MIN_ROWS = 10
_MAX_DISCORDANT_FRACTION = 0.3  # unrelated columns are discordant in half of the rows
_MIN_ZERO_FRACTION = 0.02
_MAX_MEDIAN_RATIO = 1.5  # genomic control by a λ of 2.25

_MAX_RELATIVE_ERROR = 0.05  # of a statistic that gave p

_SAMPLE_ROWS = 2000
_MIN_ROWS_FOR_SIGN_CHECK = 30
_MIN_SUSPECT_FRACTION = 0.05
_RARE_FREQUENCY = 0.001


@dataclass
class ConsistencyReport:
    columns: ColumnMapping
    """The column mapping, updated from the sampled values."""
    notes: list[str] = field(default_factory=list)
    """Warnings for the user."""
    passed_checks: list[str] = field(default_factory=list)
    """The checks that passed."""


@np.errstate(all="ignore")
def check_consistency(source: StudyFile, columns: ColumnMapping, block: text.Block) -> ConsistencyReport:
    """Reject columns that contradict their names or each other, and resolve the roles that depend on values."""
    table, _ = select_rows(block, columns, RowCounters())
    sample = table.take(np.arange(0, len(table), len(table) // _SAMPLE_ROWS + 1))
    cells = extract_cells(sample, columns)
    numbers = parse_numbers(cells, columns, RowCounters())
    if _has_effect_without_p(cells, numbers) and not columns.overrides & set(P_ROLES):
        columns = columns.drop_roles(P_ROLES)
        numbers = _drop_roles(numbers, P_ROLES)
    abs_z_by_role = {
        role: _to_abs_z(neg_log10_p) for role, neg_log10_p in statistics.convert_p_columns(numbers).items()
    }
    if not abs_z_by_role and "z" in numbers:
        abs_z_by_role["z"] = np.abs(numbers["z"])
    abs_z = next(iter(abs_z_by_role.values()), np.full(len(sample), np.nan))
    columns = _confirm_fallback_columns(columns, numbers, abs_z)
    columns = _choose_standard_error(columns, _extract_numbers(sample, columns), abs_z)
    numbers = _extract_numbers(sample, columns)
    report = ConsistencyReport(columns)
    _check_unweighted(source, columns, numbers)
    _check_effect_scale(source.name, columns, numbers, abs_z)
    if not _is_p_log_scaled(numbers):  # `quality` reports that case with a more specific error
        _check_agreement_with_p(source.name, report, numbers, abs_z_by_role)
    if not statistics.convert_p_columns(numbers):
        _check_unassigned_p(source, columns)
    _check_signs(source.name, report, numbers)
    _detect_percentages(report, numbers)
    return report


@dataclass(frozen=True)
class _Comparison:
    """The agreement of two estimates of |z|.

    Firth's test, the saddlepoint approximation and genomic control cause small differences.
    """

    row_count: int
    discordant_fraction: float
    """The fraction of rows that differ by more than 0.3 + |z| / 4."""
    median_ratio: float
    """The median ratio of the two estimates."""

    @property
    def contradicts(self) -> bool:
        has_same_scale = 1 / _MAX_MEDIAN_RATIO < self.median_ratio < _MAX_MEDIAN_RATIO
        is_discordant = self.discordant_fraction > _MAX_DISCORDANT_FRACTION
        return self.row_count >= _MIN_ROWS and (is_discordant or not has_same_scale)

    @property
    def confirms(self) -> bool:
        return self.row_count >= _MIN_ROWS and not self.contradicts


def _compare_abs_z(reference: Floats, lower: Floats, upper: Floats | None = None) -> _Comparison:
    """Compare `reference` with another estimate of |z|: `lower`, or the rounding interval from `lower` to `upper`."""
    nearest = lower if upper is None else np.clip(reference, lower, upper)
    is_finite = np.isfinite(reference) & np.isfinite(nearest)
    reference, nearest = reference[is_finite], nearest[is_finite]
    is_discordant = np.abs(nearest - reference) > 0.3 + reference / 4
    ratios = (nearest / reference)[reference > 0.5]
    median_ratio = float(np.median(ratios)) if len(ratios) >= _MIN_ROWS // 2 else 1.0
    return _Comparison(len(is_discordant), float(is_discordant.mean()) if len(is_discordant) else 0.0, median_ratio)


def _to_abs_z(neg_log10_p: Floats) -> Floats:
    return statistics.approximate_abs_z(np.where(neg_log10_p < 300, neg_log10_p, np.nan)).clip(0).astype(np.float64)


def _keep_finite(values: Floats) -> Floats:
    return values[np.isfinite(values)]


def _compute_wald_bounds(numbers: Numbers) -> tuple[Floats, Floats] | None:
    """Return the minimum and maximum |beta / SE| that the printed digits allow."""
    effect = statistics.derive_beta_and_se(numbers)
    if len(effect) < 2:
        return None
    beta, se = np.abs(effect["beta"]), np.where(effect["se"] > 0, effect["se"], np.nan)
    printed = _keep_finite(numbers.get("beta", np.empty(0)))
    printed = printed if len(printed) else _keep_finite(numbers.get("odds_ratio", printed))
    beta_error, se_error = (_estimate_rounding_error(values) for values in (printed, _keep_finite(se)))
    # The logarithm of a rounded odds ratio does not look rounded.
    if np.count_nonzero(beta == 0) > _MIN_ZERO_FRACTION * len(beta):
        beta_error = max(beta_error, beta.min(initial=0.01, where=beta > 0) / 2)
    return (beta - beta_error).clip(0) / (se + se_error), (beta + beta_error) / (se - se_error).clip(0)


def _estimate_rounding_error(values: Floats) -> float:
    return 0.5 * 10.0 ** -max(statistics.count_decimals(values), 2)


def _compute_wald_error(abs_z: Floats, numbers: Numbers) -> float:
    """Return the median relative difference between `abs_z` and |beta / SE|, or infinity if there are too few rows."""
    score = statistics.compute_z_scores(numbers).get("beta", np.nan)
    relative_errors = _keep_finite(np.abs(np.abs(score) / abs_z - 1)[abs_z > 0.5])
    return float(np.median(relative_errors)) if len(relative_errors) >= _MIN_ROWS // 2 else np.inf


def _has_effect_without_p(cells: Cells, numbers: Numbers) -> bool:
    """Return whether the sample has a usable effect but its p-value columns are empty."""
    row_count = len(next(iter(cells.values())))
    neg_log10_p, _ = statistics.compute_neg_log10_p(cells, numbers, row_count)
    has_p = np.isfinite(neg_log10_p).any()
    return not has_p and any(np.isfinite(score).any() for score in statistics.compute_z_scores(numbers).values())


def _drop_roles(numbers: Numbers, roles: Collection[str]) -> dict[str, Floats]:
    return {role: values for role, values in numbers.items() if role not in roles}


def _extract_numbers(sample: pa.Table, columns: ColumnMapping) -> dict[str, Floats]:
    return parse_numbers(extract_cells(sample, columns), columns, RowCounters())


def _confirm_fallback_columns(columns: ColumnMapping, numbers: Numbers, abs_z: Floats) -> ColumnMapping:
    """Keep a test statistic, and a standard deviation as the standard error, only if it gives `abs_z`."""

    def gives_p(score: Floats) -> bool:
        relative_errors = _keep_finite(np.abs(np.abs(score) / abs_z - 1)[abs_z > 0.5])
        return bool(len(relative_errors) and np.median(relative_errors) < _MAX_RELATIVE_ERROR)

    if "statistic" in numbers and not _is_signed_like_z(numbers["statistic"], abs_z):
        is_chi_squared = not (numbers["statistic"] < 0).any() and gives_p(np.sqrt(numbers["statistic"]))
        columns = (
            columns.rename_role("statistic", "chi_squared") if is_chi_squared else columns.drop_roles(["statistic"])
        )
    if "sd" in numbers and gives_p(statistics.derive_beta_and_se(numbers).get("beta", np.nan) / numbers["sd"]):
        return columns.rename_role("sd", "se")
    return columns.drop_roles(["sd"])


def _check_unweighted(source: StudyFile, columns: ColumnMapping, numbers: Numbers) -> None:
    weighted_p.check_against_weights(source, columns)
    z_bounds = (np.abs(numbers["z"]),) * 2 if "z" in numbers else _compute_wald_bounds(numbers)
    for role, neg_log10_p in list(statistics.convert_p_columns(numbers).items())[:1]:
        if z_bounds:
            common_p = _mask_rare_variants(neg_log10_p, numbers)
            weighted_p.check_against_effects(source.name, columns.describe_roles()[role], common_p, *z_bounds)


def _choose_standard_error(columns: ColumnMapping, numbers: Numbers, abs_z: Floats) -> ColumnMapping:
    """Choose the source of the standard error that best matches `abs_z`.

    With an odds ratio, SE may be on the scale of the ratio, as in GWAMA. The column's name is overridden only by an
    alternative with less than a third of its error.
    """
    named_se_error = _compute_wald_error(abs_z, numbers) if "se" in numbers else np.inf
    numbers_without_se = _drop_roles(numbers, ["se"])

    def improves_fit(alternative: Numbers) -> bool:
        return 3 * _compute_wald_error(abs_z, alternative) < named_se_error

    if columns.roles.keys() & CI_BOUNDS.keys():
        wald_bounds = _compute_wald_bounds(numbers_without_se)
        is_interval_preassigned = columns.overrides & CI_BOUNDS.keys() or "ci_lower" in columns.layout.names
        if "se" not in numbers and is_interval_preassigned:
            return columns.drop_roles(["se"])
        if wald_bounds and improves_fit(numbers_without_se) and _compare_abs_z(abs_z, *wald_bounds).confirms:
            return columns.drop_roles(["se"])
        columns = columns.drop_roles(CI_BOUNDS)
    may_be_odds_ratio_se = "odds_ratio" in numbers and "se" in numbers and "se" not in columns.overrides
    if may_be_odds_ratio_se and improves_fit(numbers_without_se | {"se_of_odds_ratio": numbers["se"]}):
        return columns.rename_role("se", "se_of_odds_ratio")
    return columns


def _is_signed_like_z(statistic: Floats, abs_z: Floats) -> bool:
    """Return whether `statistic` is a signed z, unlike a chi-squared statistic or an unstandardised score."""
    return bool((statistic < 0).any()) and _compare_abs_z(abs_z, np.abs(statistic)).confirms


def _is_p_log_scaled(numbers: Numbers) -> bool:
    p = _keep_finite(numbers.get("p", np.empty(0)))
    return bool(np.count_nonzero(((p > 1.001) | (p < 0)) & (p != p.round())) >= max(3, len(p) / 100))


def _check_effect_scale(file_name: str, columns: ColumnMapping, numbers: Numbers, abs_z: Floats) -> None:
    """Reject mislabelled effects. Odds ratios are positive and centred on 1, and log odds are centred on 0."""

    def is_confirmed(role: str, values: Floats) -> bool:
        wald_bounds = _compute_wald_bounds({role: values, "se": numbers["se"]}) if "se" in numbers else None
        return wald_bounds is not None and _compare_abs_z(abs_z, *wald_bounds).confirms

    names = columns.describe_roles()
    beta = _keep_finite(numbers.get("beta", np.empty(0)))
    if len(beta) >= _MIN_ROWS and beta.min() >= 0 and not is_confirmed("beta", numbers["beta"]):
        lower, upper = np.quantile(beta, [0.25, 0.75])
        is_centred_on_1 = 0.5 < lower < 1.25 and 0.8 < upper < 2 and "beta" not in columns.overrides
        if is_centred_on_1 or is_confirmed("odds_ratio", numbers["beta"]):
            raise InputError(
                f"{file_name}: column {names['beta']} is named as a beta, but holds odds ratios: none is negative, and"
                f" their median is {np.median(beta):.2f}. Pass --column odds_ratio={names['beta']}; or, if all"
                f" effects are that large and positive, --column beta={names['beta']}."
            )
    odds = _keep_finite(numbers.get("odds_ratio", np.empty(0)))
    negative_count = np.count_nonzero((odds < 0) & (odds != odds.round()))
    is_often_negative = negative_count > _MIN_SUSPECT_FRACTION * len(odds)
    if len(odds) >= _MIN_ROWS and (is_often_negative or 0 < np.quantile(odds, 0.75) < 0.3):
        raise InputError(
            f"{file_name}: column {names['odds_ratio']} is named as an odds ratio, but its values are negative or"
            f" near 0, so it holds log odds. Pass --column beta={names['odds_ratio']}."
        )


def _check_agreement_with_p(
    file_name: str, report: ConsistencyReport, numbers: Numbers, abs_z_by_role: dict[str, Floats]
) -> None:
    """Compare the column that provides p with every other column that implies a |z|."""
    if not abs_z_by_role:
        return
    names = report.columns.describe_roles()
    (p_role, reference), *others = abs_z_by_role.items()
    comparisons = {role: _compare_abs_z(reference, abs_z) for role, abs_z in others}
    if "z" in numbers and p_role != "z":
        comparisons["z"] = _compare_abs_z(reference, np.abs(numbers["z"]))
    if wald_bounds := _compute_wald_bounds(numbers):
        effect_role = "beta" if "beta" in numbers else "odds_ratio"
        comparisons[effect_role] = _compare_abs_z(_mask_rare_variants(reference, numbers), *wald_bounds)
    for role, comparison in comparisons.items():
        is_effect = role in ("beta", "odds_ratio")
        se_name = names.get("se") or names.get("se_of_odds_ratio") or "its interval"
        other_name = f"{names[role]} over {se_name}" if is_effect else names[role]
        extent = f"{comparison.discordant_fraction:.0%} of {comparison.row_count:,} rows checked"
        if comparison.contradicts and not report.columns.overrides & {p_role, role}:
            evidence = f"they differ in {extent}"
            if comparison.discordant_fraction <= _MAX_DISCORDANT_FRACTION:
                evidence = f"its z is {comparison.median_ratio:.2f} times as large"
            raise InputError(
                f"{file_name}: column {other_name} does not agree with {names[p_role]}: {evidence}."
                f" Name the right columns with --column, exclude one with --column {role}=none,"
                f" or confirm --column {p_role}={names[p_role]}."
            )
        if comparison.contradicts:
            unsigned_roles = report.columns.unsigned_roles | {"beta" if is_effect else role}
            report.columns = replace(report.columns, unsigned_roles=unsigned_roles)
            report.notes.append(f"{other_name} does not agree with {names[p_role]}, so z is not taken from it.")
        elif comparison.confirms and comparison.discordant_fraction > _MIN_SUSPECT_FRACTION:
            report.notes.append(f"{other_name} is far from {names[p_role]} in {extent}; {names[p_role]} is used.")
        elif comparison.confirms:
            report.passed_checks.append(f"{other_name} agrees with {names[p_role]} on {comparison.row_count:,} rows.")


def _mask_rare_variants(abs_z: Floats, numbers: Numbers) -> Floats:
    """Set `abs_z` to NaN for rare variants, where beta / SE differs from an exact, Firth or saddlepoint test."""
    frequency = next((numbers[role] for role in FREQUENCY_ROLES if role in numbers), np.nan)
    return np.where(np.minimum(frequency, np.abs(1 - frequency)) < _RARE_FREQUENCY, np.nan, abs_z)


def _check_unassigned_p(source: StudyFile, columns: ColumnMapping) -> None:
    """Reject a file in which an unassigned column matches the p-value that would be computed from the effect.

    Such a column was probably corrected, so it is preferable.
    """
    if "z" in columns.overrides or "p" in columns.excluded_roles or columns.vcf_keys:
        return
    head = {column: text.to_float(source.head[column]).to_numpy() for column in source.head.column_names}
    scores = statistics.compute_z_scores({role: head[column] for role, column in columns.roles.items()})
    for column in filterfalse(is_weighted_p, head.keys() - columns.roles.values()):
        for score in scores.values():
            comparison = _compare_abs_z(np.abs(score), _to_abs_z(-np.log10(head[column])))
            if comparison.confirms and _are_rank_correlated(score, -head[column]):
                raise make_unused_p_error(source.name, column)


def _are_rank_correlated(score: Floats, values: Floats) -> bool:
    is_finite = np.isfinite(score) & np.isfinite(values)
    ranks = [series[is_finite].argsort().argsort() for series in (np.abs(score), values)]
    return bool(np.min(np.corrcoef(ranks)) > 0.7)


def _check_signs(file_name: str, report: ConsistencyReport, numbers: Numbers) -> None:
    if "z" not in numbers or "z" in report.columns.unsigned_roles:
        return
    names, z = report.columns.describe_roles(), numbers["z"]
    beta = statistics.derive_beta_and_se(numbers).get("beta", np.full(len(z), np.nan))
    products = _keep_finite(z * beta)
    opposite_count = np.count_nonzero(products < 0)
    has_opposite_signs = len(products) >= _MIN_ROWS and opposite_count > 0.2 * len(products)
    has_only_z = len(_keep_finite(z)) >= _MIN_ROWS_FOR_SIGN_CHECK and not len(products)
    if (has_opposite_signs or has_only_z) and _keep_finite(z).min() >= 0:
        report.columns = replace(report.columns, unsigned_roles=report.columns.unsigned_roles | {"z"})
        report.notes.append(f"{names['z']} is never negative, so it does not tell the direction of an effect.")
    elif has_opposite_signs:
        role = "beta" if "beta" in numbers else "odds_ratio"
        raise InputError(
            f"{file_name}: columns {names['z']} and {names[role]} have opposite signs in {opposite_count:,} of"
            f" {len(products):,} rows checked. Exclude the one that is not the effect allele's,"
            f" with --column z=none or {role}=none."
        )


def _detect_percentages(report: ConsistencyReport, numbers: Numbers) -> None:
    names, percentage_roles = report.columns.describe_roles(), set()
    for role in numbers.keys() & {*FREQUENCY_ROLES, "info"}:
        values = _keep_finite(numbers[role])
        out_of_range_count = np.count_nonzero(values > (2 if role == "info" else 1.01))
        has_percent_range = out_of_range_count > _MIN_SUSPECT_FRACTION * len(values) and values.max() <= 100
        if "percent" in tokenise_name(names[role]) or has_percent_range:
            percentage_roles.add(role)
    report.columns = replace(report.columns, percentage_roles=frozenset(percentage_roles))
    report.notes += [f"{names[role]} is read as a percentage." for role in sorted(percentage_roles)]
