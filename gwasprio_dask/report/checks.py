"""Quality checks of a study and of its first run, for the report's summary."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from gwasprio_dask.formatting import format_count, format_number
from gwasprio_dask.lake.manifests import SumstatsManifest
from gwasprio_dask.report.data import ASSUMED_MARK, ReportData, Run
from gwasprio_dask.stats.ld_score_regression import Intercept

# Thresholds of the genomic inflation factor λ.
_MIN_NORMAL_INFLATION, _MAX_NORMAL_INFLATION, _LARGE_INFLATION = 0.9, 1.1, 1.5
_MAX_NORMAL_INTERCEPT = 1.05
# The fraction of the inflation that a well-controlled biobank study leaves in its intercept is up to about this.
_MAX_NORMAL_ATTENUATION = 0.2
_MAX_REJECTED_FRACTION = 0.01


@dataclass(frozen=True)
class Check:
    severity: Literal["good", "note", "caution"]
    title: str
    detail: str


def run_checks(report: ReportData, failures: dict[str, str]) -> list[Check]:
    """Return all checks in display order. `failures` maps each failed method to its error message."""
    failure_checks = [
        Check("caution", f"{method} failed", _format_sentence(error)) for method, error in failures.items()
    ]
    first_run_checks = [check for run in report.runs[:1] for check in _check_run(run)]
    return [
        *failure_checks,
        *first_run_checks,
        check_inflation(report.study.p_values.inflation, report.intercept),
        *_check_effect_allele(report),
        *_check_rejected_rows(report.study),
    ]


def format_intercept(intercept: Intercept) -> str:
    return f"{intercept.estimate:.2f} (SE {intercept.standard_error:.2f})"


def check_inflation(inflation: float, intercept: Intercept | None = None) -> Check:
    """Judge confounding by the LD score `intercept`, and by λ (`inflation`) where that is absent or imprecise."""
    title = f"λ = {inflation:.2f}"
    suffix = f"; LD score intercept {format_intercept(intercept)}" if intercept else ""
    risk = "Weighting does not correct confounding, and can amplify it."
    if inflation < _MIN_NORMAL_INFLATION:
        detail = "The p-values are deflated, which hides signal from the fit."
        return Check("caution", f"{title} is low{suffix}", detail)
    if intercept:
        excess, margin = intercept.estimate - 1, 2 * intercept.standard_error
        # Polygenicity alone raises the intercept of a large study, by a fraction of its mean χ² − 1.
        tolerance = max(_MAX_NORMAL_INTERCEPT - 1, _MAX_NORMAL_ATTENUATION * (intercept.mean_chi_squared - 1))
        if excess - margin > tolerance:
            detail = f"Much of the inflation does not follow European LD, as under stratification. {risk}"
            return Check("caution", f"{title}{suffix} is large", detail)
        if excess - margin > _MAX_NORMAL_INTERCEPT - 1:
            attenuation = excess / (intercept.mean_chi_squared - 1)
            detail = f"The intercept is above 1. It holds {attenuation:.0%} of the inflation; the rest is polygenic."
            return Check("note", title + suffix, f"{detail} {risk}")
        if inflation > _MAX_NORMAL_INFLATION and excess + margin < (intercept.mean_chi_squared - 1) / 2:
            return Check("good", title + suffix, "Most of the inflation follows LD, as polygenic signal does.")
    if inflation <= _MAX_NORMAL_INFLATION:
        return Check("good", title + suffix, "The bulk of the raw p-values follows the null.")
    cause = "the intercept is too imprecise" if intercept else "there is no LD score intercept"
    detail = f"Polygenicity and confounding both raise λ, and {cause} to separate them. {risk}"
    if inflation >= _LARGE_INFLATION:
        return Check("caution", f"{title} is large{suffix}", detail)
    return Check("note", title + suffix, detail)


def _check_effect_allele(report: ReportData) -> Iterator[Check]:
    if report.study.effect_allele == "assumed":
        detail = (
            f"The input does not say which allele its effects are of. A sign marked {ASSUMED_MARK} may be reversed."
        )
        yield Check("caution", "The effect allele is assumed", detail)


def _check_run(run: Run) -> Iterator[Check]:
    # Migration converts a run's files but does not call its loci again, so a current lake can hold such a run.
    if not run.manifest.calling and run.is_weighting:
        yield Check(
            "caution",
            "An earlier version called these loci",
            "It did not check that gained loci are independent, and recorded no cautions. Run the trait again.",
        )
    if not run.is_weighting:
        yield Check("note", "A ranking, not a test", "GenoWAP reorders loci and controls no error rate.")
        return
    yield _check_held_out(run)
    yield _check_informativeness(run)
    gained = run.filter_loci("gained")
    if gained:
        largest_p = run.format_p_value(min(locus["neg_log10_p"] for locus in gained))
        detail = f"They are new to this scan, not necessarily to the literature. The weakest had p = {largest_p}."
        caution_count = sum(bool(locus["cautions"]) for locus in gained)
        if caution_count:
            detail += f" There is a caution on {caution_count:,} of them."
        yield Check("note", "Gained loci need replication", detail)
    if gained and run.is_held_out and not run.settings.keep_raw:  # with keep_raw, every raw hit is a weighted hit
        yield Check(
            "note",
            f"Raw and gained hits together: {run.union_factor} times the bound",
            "The bound on false positives holds for the loci that are significant after weighting. Reporting every raw"
            " hit as well multiplies it by this factor.",
        )


def _check_held_out(run: Run) -> Check:
    factor = run.settings.keep_raw or 1
    multiple = "" if factor == 1 else f"{factor:g} times "
    title = f"Weights are held out, and average {factor:g}" if multiple else "Weights are held out"
    if run.is_held_out and run.uses_related:
        return Check(
            "note" if multiple else "good",
            title,
            "Each chromosome's prior was learned on other chromosomes. Shared samples carry a peak of chance into the"
            " related traits too, so the most that it can have added to them was subtracted. The bound on false"
            f" positives is {multiple}that of the unweighted scan if the p-values are valid, and if the error"
            " correlation from sample overlap lies within its estimated bounds.",
        )
    if run.is_held_out:
        return Check(
            "note" if multiple else "good",
            title,
            "Each chromosome's weights were learned on other chromosomes, so no peak can lift itself. If the p-values"
            f" are valid, the bound on false positives is {multiple}that of the unweighted scan.",
        )
    return Check(
        "caution",
        "Weights are not held out",
        "As in the published method, they were learned from the p-values that they weight. A peak, true or not, can"
        " lift its own weight, so gained loci may be false and no error rate is controlled.",
    )


def _check_informativeness(run: Run) -> Check:
    min_weight, max_weight = (format_number(run.weight_summary[name]) for name in ("min", "max"))
    range_sentence = f"Weights run from {min_weight} to {max_weight}."
    if not run.is_informative:
        detail = range_sentence if run.has_varying_weights else f"Every weight is {max_weight}."
        return Check(
            "note", "Nothing was learned", f"There is no clear sign that the annotations predict association. {detail}"
        )
    if len(run.folds) == 1:
        return Check("note", "The annotations shape the weights", range_sentence)
    terms = ("features", "gene_sets", "related")
    informative_fold_count = sum(any(model["prior"].get(term) for term in terms) for model in run.folds)
    detail = f"Annotations entered the prior in {informative_fold_count} of {len(run.folds)} folds. {range_sentence}"
    if informative_fold_count < len(run.folds):
        return Check("note", "The folds disagree", detail)
    return Check("good", "Every fold uses the annotations", detail)


def _check_rejected_rows(study: SumstatsManifest) -> Iterator[Check]:
    rejected_fraction = study.rejected / study.rows_read
    if rejected_fraction > _MAX_REJECTED_FRACTION:
        detail = f"That is {rejected_fraction:.1%} of the input. The reasons are under Input."
        yield Check("caution", f"{format_count(study.rejected, 'row')} rejected", detail)


def _format_sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."
