"""Assigns roles to the columns of a file."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats.sumstats import identifiers
from gwasprio_dask.formats.sumstats.columns import gene_tests, layouts
from gwasprio_dask.formats.sumstats.columns.effect_allele import choose_allele_coding, choose_auxiliary_columns
from gwasprio_dask.formats.sumstats.columns.layouts import Header, Layout, find_columns_by_name, format_names
from gwasprio_dask.formats.sumstats.columns.names import (
    CI_BOUNDS,
    COUNT_ROLES,
    EFFECT_ROLES,
    EXACT_NAMES,
    FREQUENCY_ROLES,
    P_ROLES,
    normalise_name,
    parse_name,
)
from gwasprio_dask.formats.sumstats.columns.statistics import choose_fallback_columns, choose_statistics, find_p_columns
from gwasprio_dask.formats.sumstats.files import StudyFile
from gwasprio_dask.formats.text.reader import ColumnTypes

_BUILD_AFFIX = re.compile(r"^(grch|hg|ncbi)\d\d|(grch|hg|ncbi|b|build)?(18|19|36|37|38)$")

_NAMED_NUMERIC_ROLES = (*P_ROLES, "p_exponent", *EFFECT_ROLES, *CI_BOUNDS, *FREQUENCY_ROLES, *COUNT_ROLES, "info")
# The further roles are confirmed by their values, and cannot be named.
NUMERIC_ROLES = (*_NAMED_NUMERIC_ROLES, "statistic", "chi_squared", "sd", "se_of_odds_ratio")
VARIANT_TEST = "the variant"
"""Selects the rows whose test is named after the variant, as RVTESTS names them, and not after a covariate."""

_FLAG_ROLES = ("low_confidence", "converged")
_ROLES = (*EXACT_NAMES, "effect_allele", "other_allele", "ref", "alt", *_NAMED_NUMERIC_ROLES, *_FLAG_ROLES)
# For these roles, `--column` gives a value that selects rows, as VALUE or as COLUMN=VALUE.
SELECTOR_ROLES = ("study", "test")
_ROLE_ALIASES = {
    "chr": "chrom",
    "chromosome": "chrom",
    "position": "pos",
    "variant_id": "id",
    "rsid": "id",
    "or": "odds_ratio",
    "standard_error": "se",
    "effect_allele_frequency": "eaf",
    "minor_allele_frequency": "maf",
    "p_value": "p",
    "sample": "study",
    "trait": "study",
}
_FIRST_VCF_SAMPLE_INDEX = 9

_is_integer = re.compile(r"\d+|\d{1,3}(\D\d{3})+").fullmatch


@dataclass(frozen=True)
class ColumnMapping:
    """The roles of a file's columns, and how their values are interpreted."""

    layout: Layout
    roles: Mapping[str, str]
    """Column names by role. `locus` is an ID that encodes the position."""
    selected: Mapping[str, str] = field(default_factory=dict)
    """For `study` and `test`, the value that rows must have."""
    overrides: frozenset[str] = frozenset()
    """The roles that the user set."""
    effect_allele_known: bool = True
    effect_of_minor_allele: bool = False
    constants: Mapping[str, float] = field(default_factory=dict)
    """Values that the header gives for all rows, by role."""
    unused_p: tuple[str, ...] = ()
    excluded_roles: frozenset[str] = frozenset()
    """The roles that the user excluded."""
    vcf_keys: Mapping[str, str] = field(default_factory=dict)
    """The keys of a GWAS-VCF's sample column, by role."""
    percentage_roles: frozenset[str] = frozenset()
    """The roles whose values are in percent."""
    unsigned_roles: frozenset[str] = frozenset()
    """The roles whose sign is not the direction of the tested effect."""

    def get_types(self, source: StudyFile) -> ColumnTypes:
        """Return the Arrow type to read each column as. Strings preserve p-values that would underflow a float."""
        types = {}
        for role, column in self.roles.items():
            cells = source.sample[column]
            if role == "pos" or (role in COUNT_ROLES and all(map(_is_integer, cells))):
                types[column] = pa.int64()
            elif role in NUMERIC_ROLES and not (role == "p" and source.is_text) and not _has_subfields(cells):
                types[column] = pa.float64()
            else:
                types[column] = pa.string()
        return types

    def drop_roles(self, roles: Collection[str]) -> ColumnMapping:
        def filter_roles(by_role: Mapping[str, str]) -> dict[str, str]:
            return {role: column for role, column in by_role.items() if role not in roles}

        return replace(self, roles=filter_roles(self.roles), vcf_keys=filter_roles(self.vcf_keys))

    def rename_role(self, role: str, new_role: str) -> ColumnMapping:
        return replace(self, roles={new_role if key == role else key: column for key, column in self.roles.items()})

    def describe_roles(self) -> dict[str, str]:
        roles = {role: column for role, column in self.roles.items() if role not in ("format", "sample")}
        roles |= {role: f"{key} of {self.roles['sample']}" for role, key in self.vcf_keys.items()}
        return roles | {role: f"{self.roles[role]} = {value}" for role, value in self.selected.items()}


def choose_columns(source: StudyFile, overrides: Mapping[str, str]) -> ColumnMapping:
    """Assign roles from `overrides`, then from the layout, then from the names and first cells of the columns."""
    gene_tests.check_single_variant_results(source)
    layout = layouts.detect_layout(source.sample)
    requested = {_resolve_role(role): value for role, value in overrides.items()}
    requested, requested_values = _split_selectors(source, requested)
    excluded_roles = frozenset(role for role, value in requested.items() if value.lower() in ("", "none"))
    if layout is layouts.VCF:
        return _choose_vcf_columns(source, requested_values.get("study"), excluded_roles)

    override_columns = {
        role: _resolve_column(source, value) for role, value in requested.items() if role not in excluded_roles
    }
    if "p" in excluded_roles:
        excluded_roles |= set(P_ROLES)
    # `p=` may select a column whose name indicates −log10 p.
    if "p" in override_columns and re.search("neglog|mlog|minuslog", normalise_name(override_columns["p"])):
        override_columns["neg_log10_p"] = override_columns.pop("p")
    sample = {column: cells for column, cells in source.sample.items() if parse_name(column).role not in excluded_roles}
    header = Header(source.name, sample, layout, override_columns)
    if layout is layouts.HARMONISED:
        header = layouts.prefer_harmonised_columns(header)

    statistics, analysis = choose_statistics(header)
    coding = choose_allele_coding(header, statistics, analysis)
    roles = (
        _choose_position_roles(header, excluded_roles)
        | coding.roles
        | statistics
        | choose_auxiliary_columns(header, analysis)
    )
    roles |= choose_fallback_columns(header, statistics, analysis)
    if "se" in excluded_roles:
        roles.pop("sd", None)
    if layout is layouts.HTP:
        roles = layouts.adjust_htp_roles(header, roles)
    roles = {role: column for role, column in roles.items() if role not in excluded_roles}
    unused_p = tuple(name.column for name in find_p_columns(header) if name.column not in roles.values())
    selected = _choose_row_filters(header, roles, requested_values)
    return ColumnMapping(
        layout,
        roles,
        selected,
        overrides=frozenset(override_columns),
        effect_allele_known=coding.is_effect_allele_known,
        effect_of_minor_allele=coding.effect_of_minor_allele,
        constants=layouts.parse_daner_counts(roles),
        unused_p=unused_p,
        excluded_roles=excluded_roles,
    )


def match_exact_names(header: Header) -> dict[str, str]:
    """Return the best unassigned column for each role in `EXACT_NAMES`. `chrom` and `pos` require each other."""
    roles = {role: column for role, column in header.preassigned.items() if role in EXACT_NAMES}
    for role in EXACT_NAMES:
        unassigned = [column for column in header.sample if column not in (*roles.values(), *header.overrides.values())]
        if role not in roles and (matches := _find_columns_for_role(role, header, unassigned)):
            roles[role] = matches[0]
    if ("chrom" in roles) != ("pos" in roles):
        roles = {role: column for role, column in roles.items() if role not in ("chrom", "pos")}

    ids = (
        [header.overrides["id"]] if "id" in header.overrides else find_columns_by_name(header.sample, EXACT_NAMES["id"])
    )
    if "pos" not in roles and "id" not in header.overrides:
        ids += [column for column in header.sample if re.search("chr|pos|locus", normalise_name(column))]
    locus = max(ids, key=lambda column: _count_loci(header, column), default=None)
    if locus and _count_loci(header, locus):
        roles["locus"] = locus
        if "pos" in roles and not header.sample[roles["chrom"]]:  # SNPTEST writes NA unless its input has one
            del roles["chrom"], roles["pos"]
    return roles


def _split_selectors(source: StudyFile, requested: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the column names in `requested`, and the values that select rows, by role."""
    columns, values = dict(requested), {}
    for role in SELECTOR_ROLES:
        if requested.get(role, "none").lower() == "none":
            continue
        column, separator, value = requested[role].partition("=")
        if separator and column in source.sample:
            columns[role], values[role] = column, value
        else:
            values[role] = columns.pop(role)
    return columns, values


def _find_columns_for_role(role: str, header: Header, unassigned: list[str]) -> list[str]:
    """Return the `unassigned` columns that are named for `role`.

    The name of a chromosome or position may include a build, as in hg19chr, or a table, as in pos.exposure.
    """
    known_names = EXACT_NAMES[role]
    if role not in ("chrom", "pos"):
        return find_columns_by_name(unassigned, known_names)
    unassigned = [column for column in unassigned if not _count_loci(header, column)]
    if matches := find_columns_by_name(unassigned, known_names):
        return matches
    matches = [
        column for column in unassigned if _BUILD_AFFIX.sub("", normalise_name(column.partition(".")[0])) in known_names
    ]
    matches = matches or [
        column for column in unassigned if _BUILD_AFFIX.sub("", normalise_name(column)) in known_names
    ]
    if len(matches) > 1:
        raise header.make_ambiguity_error(role, matches)
    return matches


def _count_loci(header: Header, column: str) -> int:
    return sum(map(identifiers.is_locus_id, header.sample[column]))


def _choose_position_roles(header: Header, excluded_roles: Collection[str]) -> dict[str, str]:
    """Return the roles from `match_exact_names` that are used to read a study."""
    dropped_roles = set(excluded_roles)
    if dropped_roles & {"chrom", "pos"}:
        dropped_roles |= {"chrom", "pos"}
    # In a file with a gene column, the strand is the gene's. REF is on the forward strand by definition.
    if "strand" not in header.overrides and any(
        re.match("gene|transcript|ref$", normalise_name(column)) for column in header.sample
    ):
        dropped_roles.add("strand")
    roles = {role: column for role, column in match_exact_names(header).items() if role not in dropped_roles}
    if not roles.keys() & {"pos", "locus", "id"}:
        raise InputError(
            f"{header.file_name} has no chromosome and position columns among {format_names(header.sample)}."
            " Name them with --column chrom=NAME --column pos=NAME."
        )
    if "pos" not in roles:
        return {"id": roles.get("locus", "")} | roles
    if roles.get("locus") == roles.get("id") and not header.layout.alleles_in_id:
        roles.pop("locus", None)
    return roles


def _has_subfields(cells: list[str]) -> bool:
    return any(":" in cell or "=" in cell for cell in cells) or identifiers.are_intervals(cells)


def _choose_row_filters(header: Header, roles: Mapping[str, str], requested_values: dict[str, str]) -> dict[str, str]:
    if missing_roles := requested_values.keys() - roles.keys():
        role = min(missing_roles)
        raise InputError(f"{header.file_name} has no {role} column to select from. Omit --column {role}=.")
    if "test" not in roles or "test" in requested_values:
        return requested_values
    tests = {test.upper(): test for test in header.sample[roles["test"]]}
    if any(map(identifiers.is_locus_id, tests)):
        return requested_values | {"test": VARIANT_TEST}
    main_tests = [tests[test] for test in layouts.MAIN_TESTS if test in tests]
    return requested_values | ({"test": main_tests[0]} if main_tests else {})


def _choose_vcf_columns(source: StudyFile, sample_name: str | None, excluded_roles: frozenset[str]) -> ColumnMapping:
    roles = {role: _resolve_column(source, role) for role in ("chrom", "pos", "id", "ref", "alt", "format")}
    keys = {role: key for role, key in layouts.VCF_KEYS.items() if role not in excluded_roles}
    return ColumnMapping(
        layouts.VCF,
        roles | {"sample": _choose_vcf_sample(source, sample_name)},
        excluded_roles=excluded_roles,
        vcf_keys=keys,
    )


def _choose_vcf_sample(source: StudyFile, sample_name: str | None) -> str:
    samples = list(source.sample)[_FIRST_VCF_SAMPLE_INDEX:]
    if sample_name in samples:
        return sample_name
    if sample_name is None and len(samples) == 1:
        return samples[0]
    raise InputError(f"{source.name} holds the traits {format_names(samples)}. Choose one with --column study=NAME.")


def _resolve_role(role_name: str) -> str:
    role = _ROLE_ALIASES.get(role_name.lower(), role_name.lower())
    if role not in _ROLES:
        raise InputError(f"--column has no role {role_name!r}. The roles are {', '.join(_ROLES)}.")
    return role


def _resolve_column(source: StudyFile, column_name: str) -> str:
    for normalise in (str, str.lower, normalise_name):
        matches = [name for name in source.sample if normalise(name) == normalise(column_name)]
        if len(matches) == 1:
            return matches[0]
    raise InputError(
        f"{source.name} has no column {column_name!r}. Pass --column one of {format_names(source.sample)}."
    )
