"""Replication of a run's loci: an allele-aligned, one-sided test of each lead variant in an independent study."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import special

from gwasprio_dask.errors import InputError
from gwasprio_dask.genome import CHROMOSOMES
from gwasprio_dask.lake.layout import make_sumstats_dataset
from gwasprio_dask.lake.manifests import InputRecord, RunManifest, SumstatsManifest, read_sumstats_manifest
from gwasprio_dask.lake.store import Json, Store
from gwasprio_dask.later_study import (
    Alignment,
    LaterStudy,
    Location,
    ReadOptions,
    align_variants,
    get_direction,
    open_later_study,
)
from gwasprio_dask.stats.arrays import Ints
from gwasprio_dask.stats.pvalues import to_two_sided_z

REPLICATION_ALPHA = 0.05
REPLICATION = pa.schema(
    {
        "chrom": pa.string(),
        "lead_pos": pa.int32(),
        "lead_id": pa.string(),
        "status": pa.string(),
        "effect_allele": pa.string(),
        "other_allele": pa.string(),
        "z": pa.float64(),
        "later_pos": pa.int32(),
        "later_beta": pa.float64(),
        "later_standard_error": pa.float64(),
        "later_z": pa.float64(),
        "same_direction": pa.bool_(),
        "one_sided_p": pa.float64(),
        "one_sided_neg_log10_p": pa.float64(),
        "power": pa.float64(),
        "replicated": pa.bool_(),
        "outcome": pa.string(),
        "untested_reason": pa.string(),
    }
)

_STUDY_COLUMNS = ("effect_allele", "other_allele", "z", "beta", "standard_error", "effect_allele_frequency", "n")
_MIN_COMPARED_LEADS = 5
_MAX_COPY_DIFFERENCE = 0.05  # in |z|: above the rounding of a printed p-value, and far below sampling error
_MIN_COPY_FRACTION = 0.8


@dataclass(frozen=True)
class Replication:
    trait: str
    method: str
    loci: pa.Table
    """A row of `REPLICATION` for each locus. Later effects are those of the lead's effect allele."""
    threshold: float
    """The one-sided p-value below which a lead replicates: `alpha` divided by the number of tested leads."""
    counts: dict[str, Json]
    """The result of `count_outcomes`, by the status of the loci."""
    notes: list[str]


def replicate_run(
    store: Store, run: RunManifest, location: Location, options: ReadOptions, alpha: float | None = None
) -> Replication:
    """Test each lead of `run` in the study or look-up table at `location`, at the family-wise error rate `alpha`."""
    alpha = REPLICATION_ALPHA if alpha is None else alpha
    if not 0 < alpha < 1:
        raise InputError(f"alpha must be in the open interval (0, 1), got {alpha!r}.")
    leads = read_leads(store, run)
    if not leads:
        raise InputError(f"{run.trait} has no loci by {run.method}, so there is nothing to replicate.")
    study = read_sumstats_manifest(store, run.study)
    with open_later_study(location, options, leads, run.build) as later:
        check_unused_file(store, run, later.path)
        if unsigned_reason := find_unsigned_study(study, later):
            raise InputError(
                f"{unsigned_reason}, so directions cannot be compared. Give an effect allele and a beta, OR or z."
            )
        alignments = align_variants(leads, later.find_rows(leads, run.build))
    check_unused_values(store, run, later, leads, alignments)
    if has_same_values(leads, alignments):
        raise InputError(f"{later.path.name} repeats the statistics of {run.trait}. Give an independent sample.")
    rows, threshold = compute_outcomes(leads, alignments, alpha, uses_sample_sizes=_have_comparable_sizes(study, later))
    if all(row["replicated"] is None for row in rows):
        raise InputError(
            f"None of the {len(rows):,} leads of {run.trait} can be tested in {later.path.name}"
            f" ({_describe_untested(rows)}). Check its positions and alleles, and its build with --build."
        )
    statuses = dict.fromkeys(sorted(row["status"] for row in rows))
    counts = {status: count_outcomes([row for row in rows if row["status"] == status]) for status in statuses}
    notes = describe_later_study(later, run) + _describe_outcomes(rows, leads)
    return Replication(run.trait, run.method, pa.Table.from_pylist(rows, REPLICATION), threshold, counts, notes)


def read_leads(store: Store, run: RunManifest) -> list[Json]:
    """Return the loci of `run` in genome order, with the lead's position as `pos`."""
    loci = store.read_table(run.dataset.get_file_key("loci")).to_pylist()
    leads = [locus | {"pos": locus["lead_pos"]} for locus in loci]
    return sorted(leads, key=lambda lead: (CHROMOSOMES.index(lead["chrom"]), lead["pos"]))


def read_study_rows(store: Store, study: SumstatsManifest, chrom: str, pos: Ints) -> list[Json]:
    """Return the statistics that `study` has at the positions `pos`."""
    if chrom not in study.variants or not len(pos):
        return []
    columns = ["pos", "neg_log10_p", *(name for name in _STUDY_COLUMNS if name in study.stored)]
    table = store.read_table(study.dataset.get_chromosome_key(chrom), columns)
    return [row | {"chrom": chrom} for row in table.filter(np.isin(table["pos"], pos)).to_pylist()]


def read_study_variants(store: Store, study: SumstatsManifest, sites: Sequence[tuple[str, int]]) -> list[Json | None]:
    """Return the most significant variant of `study` at each chromosome and position of `sites`."""
    positions = defaultdict(list)
    for chrom, pos in sites:
        positions[chrom].append(pos)
    rows = [row for chrom, pos in positions.items() for row in read_study_rows(store, study, chrom, np.array(pos))]
    by_site = {(row["chrom"], row["pos"]): row for row in sorted(rows, key=lambda row: row["neg_log10_p"])}
    return [by_site.get(site) for site in sites]


def find_unsigned_study(study: SumstatsManifest, later: LaterStudy) -> str | None:
    """Return which study has no signed effects, if one does. Raise `InputError` if an effect allele is only assumed."""
    studies = ((study.trait, study, "Run it again with"), (later.path.name, later.summary, "Pass"))
    for name, summary, _ in studies:
        if not summary.effect_allele or {"z", "beta"}.isdisjoint(summary.stored):
            return f"{name} has no signed effect of an allele"
    for name, summary, remedy in studies:
        if summary.effect_allele == "assumed":
            column = summary.columns.get("effect_allele") or summary.columns.get("alt", "NAME")
            raise InputError(
                f"The effect allele of {name} is only assumed to be {column}, and replication depends on the sign."
                f" {remedy} --column effect_allele=NAME."
            )
    return None


def check_unused_file(store: Store, run: RunManifest, path: Path) -> None:
    """Raise `InputError` if `path` equals an input of `run`: its study, an annotation or a related trait."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()

    def has_digest(records: Sequence[InputRecord]) -> bool:
        return any(record.sha256 == digest for record in records)

    if has_digest(list(run.inputs.values())):
        raise InputError(f"{path.name} is the study of {run.trait} itself. Give an independent sample.")
    for role, annotation in run.annotations.items():
        if has_digest(annotation.inputs):
            raise InputError(
                f"{path.name} informed the weights of {run.trait} as its {role}, so it is not independent evidence."
                f" Run {run.trait} again without it."
            )
    for related in _read_related_studies(store, run):
        if has_digest(list(related.inputs.values())):
            raise _make_related_error(path.name, run, related.trait)


def check_unused_values(
    store: Store, run: RunManifest, later: LaterStudy, leads: Sequence[Json], alignments: Sequence[Alignment]
) -> None:
    """Raise `InputError` if `later` is a copy or an extract of a related trait of `run`, in any layout."""
    sites = [(lead["chrom"], lead["pos"]) for lead in leads]
    for related in _read_related_studies(store, run):
        if has_same_values(read_study_variants(store, related, sites), alignments):
            raise _make_related_error(later.path.name, run, related.trait)


def has_same_values(variants: Sequence[Json | None], alignments: Sequence[Alignment]) -> bool:
    """Return whether the aligned rows have the p-values of `variants`, which no independent sample would."""
    pairs = [
        (variant["neg_log10_p"], alignment.row["neg_log10_p"])
        for variant, alignment in zip(variants, alignments, strict=True)
        if variant and alignment.row
    ]
    if len(pairs) < _MIN_COMPARED_LEADS:
        return False
    differences = np.ptp(to_two_sided_z(np.array(pairs)), axis=1)
    return bool(np.mean(differences < _MAX_COPY_DIFFERENCE) >= _MIN_COPY_FRACTION)


def compute_outcomes(
    leads: Sequence[Json],
    alignments: Sequence[Alignment],
    alpha: float,
    *,
    uses_sample_sizes: bool = False,
    is_signed: bool = True,
) -> tuple[list[Json], float]:
    """Return a row of `REPLICATION` for each lead, and the Bonferroni threshold over the tested ones.

    Unless `is_signed`, the test is two-sided. `uses_sample_sizes` is passed to `_compute_expected_z`.
    """
    rows = [_compare_lead(lead, alignment, is_signed) for lead, alignment in zip(leads, alignments, strict=True)]
    threshold = alpha / max(sum(not row["untested_reason"] for row in rows), 1)
    for row, lead, alignment in zip(rows, leads, alignments, strict=True):
        if row["untested_reason"] or not alignment.row:
            row |= {"replicated": None, "outcome": "untested"}
            continue
        is_replicated = bool(row["one_sided_p"] < threshold)
        row |= {"replicated": is_replicated, "outcome": "replicated" if is_replicated else "failed"}
        if (expected_z := _compute_expected_z(lead, alignment.row, uses_sample_sizes)) is not None:
            row["power"] = float(special.ndtr(expected_z + special.ndtri(threshold)))
    return rows, threshold


def count_outcomes(rows: Sequence[Json]) -> Json:
    """Count `rows` by outcome. `expected` is the sum of the powers, or None unless every tested lead has one."""
    tested = [row for row in rows if row["replicated"] is not None]
    powers = [row["power"] for row in tested if "power" in row]
    replicated_count = sum(row["replicated"] for row in tested)
    return {
        "loci": len(rows),
        "untested": len(rows) - len(tested),
        "failed": len(tested) - replicated_count,
        "replicated": replicated_count,
        "expected": float(sum(powers)) if len(powers) == len(tested) else None,
        "same_direction": sum(bool(row.get("same_direction")) for row in tested),
        "nominal": sum(row["one_sided_p"] < REPLICATION_ALPHA for row in tested),
    }


def describe_later_study(later: LaterStudy, run: RunManifest) -> list[str]:
    name, summary = later.path.name, later.summary
    notes = []
    if later.build != run.build:
        notes.append(f"{name} is in {later.build}: the positions of {run.trait} were converted from {run.build}.")
        if {"X", "Y"} & run.variants.keys() & summary.variants.keys():
            notes.append(f"Leads on X and Y are tested only with a --liftover chain to {run.build}.")
    if summary.rejected:
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in summary.rejected_reasons.items())
        notes.append(f"{name}: left out {summary.rejected:,} of {summary.rows_read:,} rows ({reasons}).")
    return notes


def _read_related_studies(store: Store, run: RunManifest) -> list[SumstatsManifest]:
    datasets = (make_sumstats_dataset(name, used.version) for name, used in run.related.items())
    return [read_sumstats_manifest(store, dataset) for dataset in datasets]


def _make_related_error(file_name: str, run: RunManifest, related_trait: str) -> InputError:
    return InputError(
        f"{file_name} has the statistics of {related_trait}, which informed the weights of {run.trait} as a related"
        f" trait, so it is not independent evidence. Run {run.trait} again without that related trait."
    )


def _compare_lead(lead: Json, alignment: Alignment, is_signed: bool) -> Json:
    row = {name: lead.get(name) for name in REPLICATION.names[: REPLICATION.names.index("later_pos")]}
    later = alignment.row
    if later is None:
        return row | {"untested_reason": alignment.reason}
    row |= {"later_pos": later["pos"], "untested_reason": None}
    if not is_signed:
        return row | {"one_sided_p": 10 ** -later["neg_log10_p"]}
    if not (alignment.sign and get_direction(lead)) or (later["z"] is None and later["beta"] is None):
        return row | {"untested_reason": "no signed effect"}
    # |z| is derived from p, which may be better calibrated than beta / SE, as after a saddlepoint correction.
    later_z = alignment.sign * get_direction(later) * float(to_two_sided_z(np.array(later["neg_log10_p"])))
    concordant_z = get_direction(lead) * later_z
    return row | {
        "later_beta": None if later["beta"] is None else alignment.sign * later["beta"],
        "later_standard_error": later["standard_error"],
        "later_z": later_z,
        "same_direction": concordant_z > 0,
        "one_sided_p": float(special.ndtr(-concordant_z)),
        "one_sided_neg_log10_p": float(-special.log_ndtr(-concordant_z) / np.log(10)),
    }


def _have_comparable_sizes(study: SumstatsManifest, later: LaterStudy) -> bool:
    """Return whether N measures the precision of both studies. With cases and controls, it depends on their ratio."""
    return "n_cases" not in (*study.stored, *later.summary.stored)


def _compute_expected_z(lead: Json, later: Json, uses_sample_sizes: bool) -> float | None:
    """Return the |z| that the lead's effect would have in the later study, or None if its precision is unknown.

    With `uses_sample_sizes`, N is preferred to the standard error, because it does not depend on the trait's unit.
    """
    size_ratio = (later["n"] / lead["n"]) ** 0.5 if later["n"] and lead.get("n") else None
    has_errors = later["standard_error"] and lead.get("standard_error")
    error_ratio = lead["standard_error"] / later["standard_error"] if has_errors else None
    ratio = (size_ratio or error_ratio) if uses_sample_sizes else (error_ratio or size_ratio)
    z = lead.get("z") if lead.get("corrected_z") is None else lead["corrected_z"]
    return float(abs(z) * ratio) if ratio and z is not None else None


def _describe_untested(rows: Sequence[Json]) -> str:
    reasons = [row["untested_reason"] for row in rows if row["untested_reason"]]
    return ", ".join(f"{reason}: {reasons.count(reason):,}" for reason in dict.fromkeys(reasons))


def _describe_outcomes(rows: Sequence[Json], leads: Sequence[Json]) -> list[str]:
    notes = [f"Untested leads: {untested}."] if (untested := _describe_untested(rows)) else []
    if all(row.get("power") is None for row in rows):
        notes.append("The power is unknown: it needs N, or standard errors, in both studies.")
    elif all(lead.get("corrected_z") is None for lead in leads):
        notes.append("This run has no corrected_z, so the winner's curse inflates the power. Run the trait again.")
    return notes
