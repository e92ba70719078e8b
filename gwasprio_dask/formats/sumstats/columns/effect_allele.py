"""Chooses the allele, frequency and sample-size columns, and determines which allele each statistic refers to."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from gwasprio_dask.formats.sumstats.columns.layouts import PLINK_META, Header
from gwasprio_dask.formats.sumstats.columns.names import (
    COUNT_ROLES,
    EAF_ROLES,
    FREQUENCY_ROLES,
    INTERVAL_QUALIFIERS,
    POOLED_QUALIFIERS,
    SAMPLE_QUALIFIERS,
    SUBGROUP_QUALIFIERS,
    ParsedName,
    normalise_name,
    parse_name,
)
from gwasprio_dask.formats.sumstats.columns.statistics import Qualifier, find_analysis_columns
from gwasprio_dask.formats.text.numbers import is_number

_ALLELE_PAIRS = (
    ("ref", "alt"),
    ("a2", "a1"),
    ("a0", "a1"),
    ("major", "minor"),
)  # the second is the default effect allele
_is_allele = re.compile(r"[ACGTDIRN*,]+|TRUE|<.+>", re.IGNORECASE).fullmatch
# An N column with no larger value counts cohorts, not individuals.
_MAX_COHORTS = 30
_MAX_COHORTS_IF_META = 300
_is_meta_analysis_column = re.compile(
    r"q|i2?|isq|q(p|stat).*|het(p|i|q|chi|df).*|p(het|random).*|.*meta(p|beta|se).*"
).fullmatch
_is_convergence_column = re.compile(r"(?!.*(non|not|un)converge).*converge(d|nce)?").fullmatch
_MIN_MEDIAN_INFO = 0.5  # an R2 that is the variance explained by one variant is far smaller


@dataclass(frozen=True)
class AlleleCoding:
    roles: dict[str, str]
    """`alleles` is Hail's list of both alleles. `counted_allele` is the frequency's allele, if not the effect's.

    An unqualified AF in a file with both ALT and an effect allele could refer to either, so ALT then has the role
    `likely_counted_allele`.
    """
    is_effect_allele_known: bool
    """False if the effect allele is only assumed."""
    effect_of_minor_allele: bool
    """Whether the effect must be negated where the frequency of the effect allele's column exceeds 0.5."""


def choose_allele_coding(header: Header, statistics: Mapping[str, str], analysis: Qualifier) -> AlleleCoding:
    """Choose the allele and frequency columns."""
    columns = _find_allele_columns(header)
    frequencies = _choose_frequencies(header, analysis)
    effect_kind = parse_name(statistics.get("beta", "")).allele or parse_name(statistics.get("odds_ratio", "")).allele
    counted = parse_name(_get_frequency_column(frequencies)).allele

    default_column, is_known = _infer_effect_allele(header, columns, effect_kind, counted)
    roles = _assign_allele_roles(header, columns, default_column)
    if "effect_allele" not in roles:
        roles |= _find_allele_list_column(header)
        is_known = ("alleles" in roles and header.layout.fixes_effect_allele) or header.layout.alleles_in_id

    if "eaf" not in frequencies and "maf" in frequencies and "minor" in columns:
        frequencies["eaf"], counted = frequencies.pop("maf"), "minor"
    frequency = _get_frequency_column(frequencies)
    if frequency and not header.overrides.keys() & EAF_ROLES:
        column = _find_counted_allele(header, columns, counted, default_column, frequency)
        if column and column != roles.get("effect_allele"):
            is_assumed = counted is None and column == columns.get("alt") and default_column != column
            roles["likely_counted_allele" if is_assumed else "counted_allele"] = column
    is_overridden = bool(header.overrides.keys() & {"effect_allele", "other_allele"})
    is_minor = header.layout.effect_of_minor_allele or (effect_kind == "minor" and "minor" not in columns)
    if is_minor and not is_overridden:
        # Only the frequency of the effect allele's column tells in which rows it holds the minor allele.
        is_known = "eaf" in frequencies and counted in columns and columns[counted] == roles.get("effect_allele")
    return AlleleCoding(roles | frequencies, is_known or is_overridden, is_minor and is_known and not is_overridden)


def choose_auxiliary_columns(header: Header, analysis: Qualifier) -> dict[str, str]:
    """Choose the sample-size, imputation-quality, low-confidence and convergence columns."""
    chosen = {role: _choose_column(header, role, analysis) for role in (*COUNT_ROLES, "info", "low_confidence")}
    names = {normalise_name(column): column for column in header.sample}
    if not chosen["info"] and "r2" in names and _is_imputation_quality(header.sample[names["r2"]]):
        chosen["info"] = names["r2"]
    chosen["error_code"] = names.get("errcode")
    convergence_columns = [column for name, column in names.items() if _is_convergence_column(name)]
    analysis_columns = [column for column in convergence_columns if analysis <= parse_name(column).qualifier]
    chosen["converged"] = header.overrides.get("converged") or next(iter(analysis_columns or convergence_columns), None)
    return {role: column for role, column in chosen.items() if column}


def _is_imputation_quality(cells: list[str]) -> bool:
    values = sorted(float(cell.replace(",", ".")) for cell in cells if is_number(cell))
    return bool(values) and values[len(values) // 2] > _MIN_MEDIAN_INFO and values[-1] <= 2


def _find_allele_list_column(header: Header) -> dict[str, str]:
    for column, cells in header.sample.items():
        if normalise_name(column) == "alleles" and cells and "," in cells[0]:
            return {"alleles": column}
    return {}


def _find_allele_columns(header: Header) -> dict[str, str]:
    """Return the column of each allele kind. A qualified name counts only if its cells are alleles."""
    columns: dict[str, str] = {}
    for name in sorted(map(parse_name, header.sample), key=lambda name: len(name.qualifier)):
        cells = header.sample[name.column]
        has_alleles = bool(cells) and all(map(_is_allele, cells))
        if name.role == "beta" and name.allele and has_alleles:  # as in A1_effect
            columns.setdefault("effect_allele", name.column)
        is_unqualified = not name.role and not name.qualifier
        refers_to_column = bool({"EA", "OA"}.intersection(cells))  # as GWAS-SSF's ref_allele does
        if name.allele and (has_alleles or (is_unqualified and not refers_to_column)):
            columns.setdefault(name.allele, name.column)
        elif has_alleles and (number := re.fullmatch(r"(?:a|nuc|base)[a-z]*([012])", normalise_name(name.column))):
            columns.setdefault(f"a{number[1]}", name.column)
    return columns | {kind: header.overrides[kind] for kind in ("ref", "alt") if kind in header.overrides}


def _infer_effect_allele(
    header: Header, columns: Mapping[str, str], effect_kind: str | None, counted: str | None
) -> tuple[str | None, bool]:
    """Return the effect allele's column in the absence of overrides, and whether it is known or only assumed."""
    layout_column = Header(header.file_name, header.sample, header.layout, {}).preassigned.get("effect_allele")
    if "effect_allele" in columns:
        return columns["effect_allele"], True
    if effect_kind and effect_kind in columns:
        return columns[effect_kind], True
    if layout_column:
        return layout_column, header.layout.fixes_effect_allele
    if header.layout.alleles_in_id and "alt" not in columns:
        return None, True
    kinds = ["a1", "alt"]
    if counted == "a2":
        kinds.insert(0, "a2")
    if "other_allele" in columns:
        kinds.append("ref")
    if "major" in columns:
        kinds.append("minor")
    column = next((columns[kind] for kind in kinds if kind in columns), None)
    return column, header.layout.fixes_effect_allele or "other_allele" in columns


def _assign_allele_roles(header: Header, columns: Mapping[str, str], default_column: str | None) -> dict[str, str]:
    """Return the roles of the effect allele and of the other allele's source: one column, or a REF and ALT pair."""
    pairs = [(columns[first], columns[second]) for first, second in _ALLELE_PAIRS if {first, second} <= columns.keys()]
    if default_column and "other_allele" in columns:
        pairs.insert(0, (columns["other_allele"], default_column))
    elif default_column and not pairs:
        pairs = [
            (columns[kind], default_column)
            for kind in ("a2", "a0", "ref")
            if columns.get(kind, default_column) != default_column
        ]
    partner = {column: other for pair in reversed(pairs) for column, other in (pair, pair[::-1])}

    effect, other = header.overrides.get("effect_allele", default_column), header.overrides.get("other_allele")
    if other and other == effect:
        effect = partner.get(other)
    if effect is None:
        other_column = other or columns.get("other_allele") or columns.get("ref")
        return {"other_allele": other_column} if other_column else {}
    if not other and not pairs:
        other = columns.get("other_allele")
    if other := other or partner.get(effect):
        return {"effect_allele": effect, "other_allele": other}
    if pairs:
        ref, alt = pairs[0]
        return {"effect_allele": effect, "ref": ref, "alt": alt}
    return {"effect_allele": effect}


def _find_counted_allele(
    header: Header, columns: Mapping[str, str], counted_kind: str | None, default_column: str | None, frequency: str
) -> str | None:
    """Return the column of the allele that `frequency` refers to, or None for the effect allele."""
    if counted_kind and counted_kind in columns:
        return columns[counted_kind]
    is_plain_af = counted_kind is None and normalise_name(frequency).startswith("af")
    if is_plain_af and "alt" in columns and "eaf" not in header.layout.names:
        return columns["alt"]  # as in a VCF
    if counted_kind in ("other_allele", "ref"):
        return _assign_allele_roles(header, columns, default_column).get("other_allele")
    return default_column if header.layout.fixes_effect_allele else None


def _get_frequency_column(frequencies: Mapping[str, str]) -> str:
    return next((frequencies[role] for role in ("eaf", "eaf_controls") if role in frequencies), "")


def _choose_frequencies(header: Header, analysis: Qualifier) -> dict[str, str]:
    """Return the pooled frequency column, or else those of cases and controls.

    The frequency in cases is never used alone, because it would leak the p-values.
    """
    chosen = {role: header.overrides[role] for role in FREQUENCY_ROLES if role in header.overrides}
    chosen = chosen or {role: column for role in FREQUENCY_ROLES if (column := _choose_column(header, role, analysis))}
    chosen = {role: column for role, column in chosen.items() if header.sample[column]} or chosen
    for kind in ("eaf", "maf"):
        if kind in chosen:
            return {kind: chosen[kind]}
        if f"{kind}_controls" in chosen:
            return {role: column for role, column in chosen.items() if role.startswith(kind)}
    return {}


def _choose_column(header: Header, role: str, analysis: Qualifier) -> str | None:
    """Return the column for `role` from `analysis`, or else from the pooled sample, or else from a reference panel."""
    if role in header.preassigned:
        return header.preassigned[role]
    if role == "low_confidence":
        names = [name for name in map(parse_name, header.sample) if name.role == role]
    else:
        names = [name for name in header.find_numeric_columns(role) if not _is_cohort_count(header, name)]
    names.sort(key=lambda name: name.allele not in ("effect_allele", "a1"))
    if role in COUNT_ROLES:
        names = [name for name in names if not name.allele]  # N_ALT counts genotypes
    analysis_names = find_analysis_columns(names, analysis) if analysis else []
    pooled_names = [
        name for name in names if all(map(_is_count, name.qualifier - POOLED_QUALIFIERS - SAMPLE_QUALIFIERS))
    ]
    fallback_names = [name for name in names if len(names) == 1 and _is_valid_fallback(name)]
    return next((name.column for name in (*analysis_names, *pooled_names, *fallback_names)), None)


def _is_count(token: str) -> bool:
    """Return whether `token` is a sample count, as in daner's FRQ_A_8210."""
    return token.isdigit() and len(token) > 1


def _is_valid_fallback(name: ParsedName) -> bool:
    """Return whether a qualified column can replace a missing one.

    Examples are a reference panel's frequency with an explicit allele, and the median INFO of several cohorts.
    """
    is_unambiguous = name.role in ("maf", "info") or (name.role == "eaf" and name.allele is not None)
    return is_unambiguous and not name.qualifier & (
        INTERVAL_QUALIFIERS | (SUBGROUP_QUALIFIERS - {"eur", "eas", "afr", "amr", "sas"})
    )


def _is_cohort_count(header: Header, name: ParsedName) -> bool:
    cells = header.sample[name.column]
    if name.role != "n" or not cells:
        return False
    if header.layout is PLINK_META and name.column.upper() == "N":
        return True
    is_meta = "meta" in name.qualifier or any(
        _is_meta_analysis_column(normalise_name(column))
        or (normalise_name(column) in ("direction", "effects") and any(len(cell) > _MAX_COHORTS for cell in values))
        for column, values in header.sample.items()
    )
    max_cohorts = _MAX_COHORTS_IF_META if is_meta else _MAX_COHORTS
    return all(re.fullmatch(r"\d+(\.0*)?", cell) and float(cell) <= max_cohorts for cell in cells)
