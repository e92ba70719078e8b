"""Chooses the p-value and effect columns. The columns of one analysis share a qualifier, such as mtag or EUR."""

from collections.abc import Collection, Iterable, Mapping

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats.sumstats import identifiers
from gwasprio_dask.formats.sumstats.columns import layouts
from gwasprio_dask.formats.sumstats.columns.layouts import Header, find_columns_by_name, format_names
from gwasprio_dask.formats.sumstats.columns.names import (
    ADJUSTMENT_QUALIFIERS,
    CHI_SQUARED_NAMES,
    CI_BOUNDS,
    DERIVED_QUALIFIERS,
    EFFECT_ROLES,
    INTERACTION_QUALIFIERS,
    INTERVAL_QUALIFIERS,
    OTHER_TEST_QUALIFIERS,
    P_ROLES,
    POOLED_QUALIFIERS,
    STANDARD_DEVIATION_NAMES,
    SUBGROUP_QUALIFIERS,
    TEST_STATISTIC_NAMES,
    ParsedName,
    is_weighted_p,
    normalise_name,
    parse_name,
    tokenise_name,
)

type Qualifier = frozenset[str]
_NO_QUALIFIER: Qualifier = frozenset()
_SIGNED_ROLES = ("z", "beta", "odds_ratio")
_MISSING_VALUE_CODES = ("-1", "-9", "-99", "-999")


def choose_statistics(header: Header) -> tuple[dict[str, str], Qualifier]:
    """Return the p-value and effect columns by role, and the qualifier of their analysis."""
    roles = _choose_p_columns(header)
    fallback_p_columns = [] if "z" in header.overrides else header.sample
    for column in filter(is_weighted_p, roles.values() or fallback_p_columns):
        raise make_weighted_p_error(header.file_name, column, "by its name")
    analysis = parse_name(next(iter(roles.values()))).qualifier if roles else _choose_analysis_from_effects(header)
    effects = _choose_effects(header, analysis)
    for role in roles.keys() & {"p", "neg_log10_p", "ln_p"}:
        if role == "p" or role not in header.overrides:
            column = roles.pop(role)
            roles[_detect_p_scale(header, role, column)] = column

    if ("p_mantissa" in roles) != ("p_exponent" in roles):
        roles = {role: column for role, column in roles.items() if role not in ("p_mantissa", "p_exponent")}
    if not roles and not _can_compute_p(effects):
        raise InputError(
            f"{header.file_name} has no p-value column, nor Z, nor beta and SE, among {format_names(header.sample)}."
            " Check its header, or name the column with --column p=NAME (or neg_log10_p=NAME, z=NAME)."
        )
    if not roles and "z" not in header.overrides:
        for name in header.find_numeric_columns(*P_ROLES):
            if header.sample[name.column] and not name.qualifier & OTHER_TEST_QUALIFIERS:
                raise make_unused_p_error(header.file_name, name.column)
    return effects | roles, analysis


def make_unused_p_error(file_name: str, column: str) -> InputError:
    return InputError(
        f"{file_name}: column {column} seems to hold p-values. Pass --column p={column} to use it, or"
        " --column p=none to compute p from the effect."
    )


def make_weighted_p_error(file_name: str, column: str, evidence: str) -> InputError:
    return InputError(
        f"{file_name}: column {column} holds weighted p-values ({evidence}). As input, they would count the evidence"
        " behind their weights twice, which adds false positives. Give the study's own, unweighted p-values."
    )


def find_p_columns(header: Header) -> list[ParsedName]:
    """Return the unassigned columns that may contain the p-value of an association."""
    effect_qualifiers = {
        name.qualifier for name in header.find_numeric_columns("beta")
    }  # a trait may be called whr_adj_bmi
    names = [name for name in header.find_numeric_columns(*P_ROLES, "p_exponent") if not is_weighted_p(name.column)]
    return [
        name
        for name in names
        if name.qualifier in effect_qualifiers or not name.qualifier & (OTHER_TEST_QUALIFIERS | ADJUSTMENT_QUALIFIERS)
    ]


def choose_fallback_columns(header: Header, statistics: Mapping[str, str], analysis: Qualifier) -> dict[str, str]:
    """Return columns that may provide a missing standard error, direction or p. `consistency` validates them."""
    non_empty_roles = {role for role, column in statistics.items() if header.sample[column]}
    fallbacks = {}
    has_direction = bool(non_empty_roles.intersection(_SIGNED_ROLES))
    cannot_recover_p = non_empty_roles.intersection(P_ROLES) == {"p"} and not _can_compute_p(non_empty_roles)
    statistic_names = TEST_STATISTIC_NAMES if cannot_recover_p or not has_direction else []
    if matches := find_columns_by_name(header.sample, statistic_names + CHI_SQUARED_NAMES * cannot_recover_p):
        fallbacks["statistic"] = matches[0]
    deviation_columns = find_columns_by_name(header.sample, STANDARD_DEVIATION_NAMES)
    if has_direction and deviation_columns and "se" not in statistics:
        fallbacks["sd"] = deviation_columns[0]
    if has_direction and ("se" not in non_empty_roles or "odds_ratio" in tokenise_name(statistics["se"])):
        for role, bound_tokens in CI_BOUNDS.items():
            for name in map(parse_name, header.sample):
                cells = header.sample[name.column]
                has_both_bounds = name.qualifier & {"ci", "95", "ci95", "95ci"} and identifiers.are_intervals(cells)
                is_of_analysis = name.qualifier - INTERVAL_QUALIFIERS <= analysis
                if cells and is_of_analysis and (name.qualifier & bound_tokens or has_both_bounds):
                    fallbacks.setdefault(role, name.column)
    return fallbacks | {role: header.preassigned[role] for role in CI_BOUNDS if role in header.preassigned}


def find_analysis_columns(names: Iterable[ParsedName], analysis: Qualifier) -> list[ParsedName]:
    """Return the `names` whose qualifier is a subset or superset of `analysis`, most similar first."""
    related = [name for name in names if _is_same_analysis(name.qualifier, analysis)]
    return sorted(related, key=lambda name: len(name.qualifier ^ analysis))


def _can_compute_p(roles: Collection[str]) -> bool:
    """Return whether `roles` suffice to compute p."""
    return "z" in roles or ("se" in roles and ("beta" in roles or "odds_ratio" in roles))


def _choose_p_columns(header: Header) -> dict[str, str]:
    roles = (*P_ROLES, "p_exponent")
    if header.overrides.keys() & {*P_ROLES, "z"}:
        return {role: header.overrides[role] for role in roles if role in header.overrides}
    names = find_p_columns(header)
    if "p" in header.preassigned:
        analysis = parse_name(header.preassigned["p"]).qualifier
    elif names:
        analysis = _choose_primary_analysis(header, names)
    else:
        return {}
    analysis_names = [name for name in names if name.qualifier == analysis]
    candidates = [name.column for name in analysis_names if name.role == "p"]
    if len(candidates) > 1:
        raise header.make_ambiguity_error("p", candidates)
    return _index_by_role(analysis_names) | {
        role: header.preassigned[role] for role in roles if role in header.preassigned
    }


def _choose_primary_analysis(header: Header, names: list[ParsedName]) -> Qualifier:
    """Return the qualifier of the primary analysis among `names`, or raise `InputError` if it is ambiguous."""
    analyses = {name.qualifier for name in names}
    if _NO_QUALIFIER in analyses:
        analyses = {qualifier for qualifier in analyses if not qualifier & SUBGROUP_QUALIFIERS}
        if header.layout is not layouts.TABLE:  # the producer defines the unqualified column
            analyses = {qualifier for qualifier in analyses if not qualifier or qualifier & DERIVED_QUALIFIERS}
    elif len(analyses) > 1 and not any(qualifier & INTERACTION_QUALIFIERS for qualifier in analyses):
        pooled = {
            qualifier for qualifier in analyses if qualifier & POOLED_QUALIFIERS and not qualifier & SUBGROUP_QUALIFIERS
        }
        derived = {qualifier for qualifier in analyses if qualifier & (DERIVED_QUALIFIERS - POOLED_QUALIFIERS)}
        if len(pooled) == 1 or derived:
            analyses = pooled | derived
    if len(analyses) > 1:
        raise _make_analysis_error(header, [name for name in names if name.qualifier in analyses])
    return analyses.pop()


def _make_analysis_error(header: Header, candidates: list[ParsedName]) -> InputError:
    """List each candidate under its own role, because another role would read it on the wrong scale."""
    columns_by_role: dict[str, list[str]] = {}
    for name in sorted(candidates, key=lambda name: name.role != "p"):
        role = "log10_p" if name.role == "neg_log10_p" and _is_negative(header, name.column) else str(name.role)
        columns_by_role.setdefault(role, []).append(name.column)
    if len(columns_by_role) == 1:
        return header.make_ambiguity_error(*columns_by_role.popitem())
    names = format_names(name.column for name in candidates)
    choices = (f"--column {role}=NAME for {format_names(columns)}" for role, columns in columns_by_role.items())
    return InputError(
        f"{header.file_name} has several columns that could give p: {names}. Choose one with {'; or '.join(choices)}."
    )


def _find_effect_columns(header: Header) -> list[ParsedName]:
    return [name for name in header.find_numeric_columns(*EFFECT_ROLES) if not name.qualifier & INTERVAL_QUALIFIERS]


def _choose_analysis_from_effects(header: Header) -> Qualifier:
    for role in _SIGNED_ROLES:
        if role in header.overrides:
            return parse_name(header.overrides[role]).qualifier
    names = _find_effect_columns(header)

    def is_testable(analysis: Qualifier) -> bool:
        return _can_compute_p(_index_by_role(name for name in names if name.qualifier == analysis))

    signed = [name for name in names if name.role in _SIGNED_ROLES and is_testable(name.qualifier)]
    return _choose_primary_analysis(header, signed) if signed else _NO_QUALIFIER


def _choose_effects(header: Header, analysis: Qualifier) -> dict[str, str]:
    """Return the effect columns of `analysis`, or else the unqualified ones, or else the only ones.

    Effect columns of different analyses are never combined.
    """
    names = _find_effect_columns(header)
    overrides = {role: header.overrides[role] for role in EFFECT_ROLES if role in header.overrides}
    analysis_names, unqualified_names = (
        find_analysis_columns(names, analysis),
        [name for name in names if not name.qualifier],
    )
    candidate_groups = [analysis_names, unqualified_names]
    if len({name.qualifier for name in names}) == 1 and _is_same_model(names[0].qualifier, analysis):
        candidate_groups.append(names)
    for group in candidate_groups:
        roles = _index_by_role(group) | overrides
        if roles.keys() & _SIGNED_ROLES:
            if analysis_se := _index_by_role(analysis_names).get("se"):  # as with beta, se_gc and p_gc
                roles.setdefault("se", analysis_se)
            return roles
    return _index_by_role(unqualified_names) | overrides


def _is_same_model(effect_qualifier: Qualifier, analysis: Qualifier) -> bool:
    """Return whether the qualifiers describe the same model, as those of add_beta_1 and add_lrt_pvalue do."""
    if not analysis:
        return not effect_qualifier & SUBGROUP_QUALIFIERS
    return bool(effect_qualifier & analysis) and not (effect_qualifier ^ analysis) & (
        SUBGROUP_QUALIFIERS | DERIVED_QUALIFIERS
    )


def _is_same_analysis(qualifier: Qualifier, analysis: Qualifier) -> bool:
    if _NO_QUALIFIER in (qualifier, analysis):
        return qualifier == analysis
    is_nested = qualifier <= analysis or analysis <= qualifier
    return is_nested and not (qualifier ^ analysis) & SUBGROUP_QUALIFIERS


def _index_by_role(names: Iterable[ParsedName]) -> dict[str, str]:
    roles: dict[str, str] = {}
    for name in names:
        roles.setdefault(str(name.role), name.column)
    return roles


def _is_negative(header: Header, column: str) -> bool:
    cells = [cell for cell in header.sample[column] if cell not in _MISSING_VALUE_CODES]
    return sum(cell.startswith(("-", "−")) for cell in cells) * 2 > len(cells)


def _detect_p_scale(header: Header, role: str, column: str) -> str:
    """Return the role of `column` according to the sign of its values, because programs disagree on "log p"."""
    is_negative = _is_negative(header, column)
    if role == "ln_p":
        return role if is_negative or set(header.sample[column]) <= set(_MISSING_VALUE_CODES) else "neg_ln_p"
    if not is_negative:
        return role
    actual_role = "log10_p" if "log10" in normalise_name(column) else header.layout.negative_p
    if actual_role is None or (role == "p" and actual_role != "ln_p"):
        raise InputError(
            f"{header.file_name}: column {column} is negative, so it holds a logarithm of p, of unstated base."
            f" Pass --column log10_p={column} or --column ln_p={column}."
        )
    return actual_role
