"""File-level quality checks, and the summary of a conversion with its notes for the user."""

from collections.abc import Mapping
from typing import Any

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats.liftover import Chain
from gwasprio_dask.formats.sumstats import repeats
from gwasprio_dask.formats.sumstats.cells import RejectionReason, RowCounters
from gwasprio_dask.formats.sumstats.columns import gene_tests
from gwasprio_dask.formats.sumstats.columns.layouts import format_names, may_be_mungesumstats
from gwasprio_dask.formats.sumstats.columns.names import parse_name
from gwasprio_dask.formats.sumstats.columns.roles import ColumnMapping
from gwasprio_dask.formats.sumstats.plan import ReadPlan
from gwasprio_dask.formats.sumstats.rows import BlockCleaner
from gwasprio_dask.genome import CHROMOSOMES
from gwasprio_dask.lake.schemas import SUMSTATS

MAX_ROWS = 1_000_000_000
MAX_VARIANTS_ON_CHROMOSOME = 50_000_000
_MAX_UNPARSABLE_ROWS = 1_000_000

_MIN_SUSPECT_FRACTION = 0.01  # under the null, a tenth of -log10 p exceed 1
_MIN_LOG_LIKE_COUNT = 3
_MIN_ROUNDED_COUNT = 5
_MIN_ROWS_FOR_SCALE_CHECK = 1000  # with this many rows, it is implausible that every p-value exceeds 0.1
_MIN_ROWS_IF_NAMED_AS_P = 100
_MIN_KEPT_FRACTION = 0.5
_MIN_KEPT_FRACTION_IF_SPARSE = 0.05

_AUTOSOMES = CHROMOSOMES[:22]
_FLAG_NOTES = {
    "p_recovered": "had p = 0 or a bound, and its value was recovered from a test statistic, or from beta and SE",
    "p_zero": "had p = 0 and nothing to recover it from; they count as the strongest",
    "p_upper_bound": "had only an upper bound for p, such as <1e-8 or 0.000000, which stands in for it",
    "conflicting_duplicate": "repeat a variant with other values; all are kept",
    "not_converged": "come from a fit that did not converge, so their p-values are unreliable",
    "low_confidence": "are marked as low confidence by their source",
    "unaligned_indel": "are indels turned to the other strand, whose shared base now lies to the right",
}
_COLUMN_LABELS = {
    "beta": "beta",
    "standard_error": "SE",
    "z": "signed z",
    "effect_allele_frequency": "effect allele frequency",
    "minor_allele_frequency": "minor allele frequency",
    "n": "N",
    "n_cases": "cases",
    "info": "INFO",
}


def check_progress(name: str, counters: RowCounters, variant_counts: Mapping[str, int]) -> None:
    """Raise `InputError` for the problems that can be detected before the end of a file."""
    if counters.row_count > MAX_ROWS or max(variant_counts.values(), default=0) > MAX_VARIANTS_ON_CHROMOSOME:
        raise InputError(
            f"{name} exceeds the limit of {MAX_ROWS:,} rows, or of {MAX_VARIANTS_ON_CHROMOSOME:,} variants on one"
            " chromosome. Remove the rarest variants."
        )
    if counters.unparsable_row_count > max(_MAX_UNPARSABLE_ROWS, counters.kept_count):
        raise InputError(
            f"{name} has more than {_MAX_UNPARSABLE_ROWS:,} rows with no position and no p-value."
            " Check that it is one table."
        )
    for role, values in counters.unselected_values.items():
        if len(values) > 1:
            raise InputError(
                f"{name} holds more than one {role}: {', '.join(sorted(values)[:20])}."
                f" Choose one with --column {role}=NAME."
            )
    repeats.check_repeat_limit(name, counters.repeated_position_count, counters.kept_count)


def check_source(cleaner: BlockCleaner, counters: RowCounters, *, is_complete: bool = True) -> None:
    """Validate one file, or only its first rows if `is_complete` is False."""
    name = cleaner.source.name
    _check_values(name, cleaner.columns, counters)
    _check_hapmap3_coverage(cleaner, counters)
    if cleaner.chain:
        _check_chain(name, cleaner.chain, counters)
    # One invalid file of a trait would lose an entire chromosome. Parts of a Parquet directory may be empty.
    if cleaner.source.is_text and (is_complete or counters.selected_count):
        check_usable(name, cleaner.columns, counters)


def make_no_rows_error(name: str) -> InputError:
    return InputError(f"{name} has no rows of data. Check that it was written or downloaded in full.")


def check_usable(name: str, columns: ColumnMapping, counters: RowCounters) -> None:
    """Reject a file or study that has no rows, or too small a fraction of usable ones."""
    if not counters.row_count:
        raise make_no_rows_error(name)
    if counters.filtered[gene_tests.FILTER_REASON] == counters.row_count:
        raise gene_tests.make_gene_test_error(name, "every row is a mask, or collapses ultra-rare variants")
    if not counters.selected_count:
        selection = " and ".join(f"{role} {value}" for role, value in columns.selected.items())
        raise InputError(f"{name} has no rows of {selection}. Check --column.")
    rejected = counters.rejected
    testable_count = max(counters.selected_count - rejected[RejectionReason.MONOMORPHIC], 1)
    # A map of common variants, or a variant list shared by many traits, excludes most rows by design.
    expected_rejections = rejected[RejectionReason.NOT_IN_MAP] + rejected[RejectionReason.NOT_IN_HAPMAP]
    expected_rejections += columns.layout.sparse * rejected[RejectionReason.MISSING_P]
    min_kept_count = max(
        _MIN_KEPT_FRACTION * (testable_count - expected_rejections), _MIN_KEPT_FRACTION_IF_SPARSE * testable_count
    )
    if counters.kept_count < min_kept_count:
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in counters.rejected.most_common(3))
        problem = (
            f"mostly unusable rows, {counters.rejected.total():,} of {counters.selected_count:,}"
            if counters.kept_count
            else "no usable rows"
        )
        used_columns = ", ".join(f"{role}={column}" for role, column in columns.describe_roles().items())
        remedy = "Correct"
        if counters.rejected[RejectionReason.NOT_LIFTED]:
            remedy = "Pass the --liftover chain for its build, or correct"
        elif "pos" not in columns.roles:
            remedy = "Pass a --variant-map that contains its ids, or correct"
        raise InputError(
            f"{name} has {problem} ({reasons}). {remedy} the columns used ({used_columns}) with --column ROLE=NAME."
        )


def build_summary_fields(
    plan: ReadPlan, counters: RowCounters, variant_counts: Mapping[str, int], *, is_complete: bool = True
) -> dict[str, Any]:
    """Return the fields of an `IngestSummary` other than the build.

    Missing chromosomes are reported only if `is_complete`.
    """
    mappings = [cleaner.columns for cleaner in plan.cleaners]
    is_known = all(columns.effect_allele_known for columns in mappings)
    notes = [
        _describe_stored_columns(counters.stored_columns),
        *_describe_effect_allele(plan.cleaners[0], counters.stored_columns, is_known=is_known),
    ]
    notes += [*_describe_column_choices(mappings[0]), *plan.notes, *_describe_row_counts(counters)]
    if is_complete and (missing_chromosomes := [chrom for chrom in _AUTOSOMES if chrom not in variant_counts]):
        notes.append(f"No variants on chromosome {', '.join(missing_chromosomes)}: check that the input is complete.")
    return {
        "layout": ", ".join(dict.fromkeys(columns.layout.name for columns in mappings)),
        "columns": mappings[0].describe_roles(),
        "rows_read": counters.row_count,
        "kept": sum(variant_counts.values()),
        "filtered": counters.filtered.total(),
        "rejected": counters.rejected.total(),
        "variants": variant_counts,
        "rejected_reasons": {str(reason): count for reason, count in counters.rejected.most_common()},
        "filtered_reasons": dict(counters.filtered),
        "flagged": dict(counters.flagged),
        "notes": list(dict.fromkeys(notes)),
        "stored": [name for name in SUMSTATS.names if name in counters.stored_columns - {"pos", "neg_log10_p"}],
        "effect_allele": ("known" if is_known else "assumed") if "effect_allele" in counters.stored_columns else None,
    }


def _check_hapmap3_coverage(cleaner: BlockCleaner, counters: RowCounters) -> None:
    """Reject a study that relies on the built-in map but has mostly IDs outside HapMap 3."""
    unmapped_count = counters.rejected[RejectionReason.NOT_IN_HAPMAP]
    if unmapped_count > (1 - _MIN_KEPT_FRACTION) * counters.selected_count:
        source = cleaner.source
        raise InputError(
            f"{source.name} has no chromosome and position columns among {format_names(source.sample)}, and"
            f" {unmapped_count / counters.selected_count:.0%} of its ids are not in the built-in HapMap 3. Map its ids"
            " with --variant-map FILE, or name the columns with --column chrom=NAME --column pos=NAME."
        )


def _check_values(name: str, columns: ColumnMapping, counters: RowCounters) -> None:
    """Reject columns whose values contradict their names."""
    min_count = _MIN_SUSPECT_FRACTION * counters.selected_count
    if counters.log_like_p_count >= max(_MIN_LOG_LIKE_COUNT, min_count):
        column = columns.roles["p"]
        raise InputError(
            f"{name}: {counters.log_like_p_count:,} of {counters.selected_count:,} values in column {column} are not"
            " between 0 and 1, so it looks like a logarithm."
            f" If it is -log10 p, pass --column neg_log10_p={column}."
        )
    if counters.unknown_p_notation:
        raise InputError(
            f"{name}: column {columns.roles['p']} has p-values in an unknown notation, such as"
            f" {counters.unknown_p_notation[:40]!r}. Write them like 5.2e-8."
        )
    if counters.rounded_position_count >= max(_MIN_ROUNDED_COUNT, min_count):
        raise InputError(
            f"{name}: {counters.rounded_position_count:,} positions are rounded in scientific notation (like 1.23E+08),"
            " as a spreadsheet does. Use the original file, or export the positions as integers."
        )
    is_inferred_log = "neg_log10_p" in columns.roles and "neg_log10_p" not in columns.overrides
    if is_inferred_log and counters.kept_count >= _MIN_ROWS_FOR_SCALE_CHECK and 0.99 < counters.max_neg_log10_p <= 1:
        column = columns.roles["neg_log10_p"]
        raise InputError(
            f"{name}: column {column} is named as -log10 p, but all its values lie between 0 and 1."
            f" Specify the scale with --column p={column} or --column neg_log10_p={column}."
        )
    column = columns.roles.get("neg_log10_p", "")
    is_named_as_p = parse_name(column).role == "p"
    if is_named_as_p and counters.kept_count >= _MIN_ROWS_IF_NAMED_AS_P and counters.max_neg_log10_p <= 1:
        raise InputError(
            f"{name}: column {column} was given as -log10 p, but it is named as p and all its values lie between 0"
            f" and 1. Pass --column p={column} instead."
        )


def _check_chain(name: str, chain: Chain, counters: RowCounters) -> None:
    matched = counters.source_build_evidence.matched_builds
    if matched and chain.source not in matched:
        raise InputError(
            f"{name} is in build {matched[0]}, but {chain.name} converts from {chain.source or 'another build'}."
            " Pass the matching chain, or omit --liftover."
        )


def _describe_stored_columns(stored_columns: set[str]) -> str:
    present = [label for name, label in _COLUMN_LABELS.items() if name in stored_columns]
    direction = "" if "z" in stored_columns else " The direction of effects is unknown."
    return f"Stored beside p: {', '.join(present) or 'no other statistic'}.{direction}"


def _describe_effect_allele(cleaner: BlockCleaner, stored_columns: set[str], *, is_known: bool) -> list[str]:
    if "effect_allele" not in stored_columns:
        return []
    roles = cleaner.columns.roles
    column = roles.get("effect_allele") or roles.get("alt") or f"the second in {roles.get('alleles', roles.get('id'))}"
    if is_known:
        return [f"The effect allele is known: {column}."]
    other = roles.get("other_allele", "NAME")
    caveat = "If it is not"
    if column == "A1" and may_be_mungesumstats(cleaner.source.sample):
        caveat = "MungeSumstats writes such a header too, and its effects are those of A2. If it made this file"
    return [f"The effect allele is assumed to be {column}. {caveat}, pass --column effect_allele={other}."]


def _describe_column_choices(columns: ColumnMapping) -> list[str]:
    notes = []
    if columns.unused_p:
        notes.append(f"Other p-values were not used: {format_names(columns.unused_p, max_count=5)}.")
    if "counted_allele" in columns.roles:
        counted = columns.roles["counted_allele"]
        notes.append(f"The frequency is that of {counted}; it was turned where the effect allele is the other one.")
    if "likely_counted_allele" in columns.roles:
        notes.append(
            f"The frequency may be that of {columns.roles['likely_counted_allele']}, so it is left empty where the"
            " effect allele is another. If it is the effect allele's, name it with --column eaf=NAME."
        )
    if columns.effect_of_minor_allele:
        notes.append(
            "The file's effects are those of the minor allele; they were negated where it is the other allele."
        )
    if "strand" in columns.roles:
        notes.append(f"Alleles were complemented where {columns.roles['strand']} gives the reverse strand.")
    return notes


def _describe_row_counts(counters: RowCounters) -> list[str]:
    notes = [f"{count:,} rows {_FLAG_NOTES[flag]} (flag {flag})." for flag, count in counters.flagged.items()]
    if unmapped_count := counters.rejected[RejectionReason.NOT_IN_HAPMAP]:
        notes.append(f"{unmapped_count:,} ids are not in HapMap 3. To keep them, give --variant-map FILE.")
    if counters.invalid_cell_count:
        notes.append(
            f"{counters.invalid_cell_count:,} effects, frequencies or counts are not numbers, or impossible,"
            " and are left empty."
        )
    if counters.has_unterminated_line:
        notes.append("The last line has no line ending: check that the input was not cut short.")
    return notes
