"""The record of each pair of traits, and its wording in reasons, notes and a paper's methods."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from gwasprio_dask.features.variants import RelatedTrait, Study
from gwasprio_dask.formatting import format_bases, format_list
from gwasprio_dask.lake.schemas import PAIRS
from gwasprio_dask.methods.prior import FitSummary
from gwasprio_dask.methods.related.parameters import PARAMETERS
from gwasprio_dask.stats.error_correlation import DUPLICATE_SLOPE, SlopeBounds

# Thresholds that affect only the wording.
_MIN_DIRECTIONAL_Z, _NOTABLE_Z, _NOTABLE_Z_DIFFERENCE, _NOTABLE_FRACTION = 0.5, 3.0, 1.5, 0.005

# Stored columns, and the roles by which an input's columns are listed.
_FREQUENCY_COLUMNS, _ERROR_COLUMNS = {"minor_allele_frequency", "eaf"}, {"standard_error", "se"}


@dataclass(frozen=True)
class Pair:
    """Estimates are means over folds and strata, and None where there are none."""

    related: str
    matched: int | None = None
    error_correlation: float | None = None
    error_correlation_low: float | None = None
    error_correlation_high: float | None = None
    is_signed: bool | None = None
    evidence_excess: float | None = None
    selecting_folds: tuple[int, ...] = ()
    """The folds that selected the trait and hold out variants to which it applies."""
    fitted_fold_count: int = 0
    """The number of those in whose fitted model it changes weights."""
    unsafe_reason: str | None = None
    remedy: str = "Leave it out of --related."
    is_confounded: bool = False
    training_hit_count: float = 0.0
    """The largest `PairEstimate.hit_count` of a fold that holds out variants to which the trait applies."""
    few_carriers_count: int = 0
    unbounded_fraction: float = 0.0

    def with_mean_slopes(self, folds: Sequence[SlopeBounds]) -> Pair:
        counts = np.concatenate([slopes.variant_counts[slopes.is_precise] for slopes in folds])
        if not len(counts):
            return self
        values = np.hstack([np.array([s.estimate, s.low, s.high, s.is_signed])[:, s.is_precise] for s in folds])
        estimate, low, high, signed_fraction = np.average(values, axis=1, weights=counts).clip(-1, 1).round(3).tolist()
        usable_count = sum(int(slopes.variant_counts[slopes.is_usable].sum()) for slopes in folds)
        return replace(
            self,
            error_correlation=estimate,
            error_correlation_low=low,
            error_correlation_high=high,
            is_signed=signed_fraction > 0.5,
            unbounded_fraction=1 - usable_count / sum(int(slopes.variant_counts.sum()) for slopes in folds),
        )

    def get_unused_reason(self) -> str | None:
        if self.fitted_fold_count or self.unsafe_reason:
            return self.unsafe_reason
        if self.is_confounded:
            return "both traits are inflated beyond what LD scores explain, as by shared stratification"
        if self.selecting_folds:
            return "this trait's training chromosomes have too little signal to fit weights to it"
        if self.training_hit_count < PARAMETERS.min_training_hits:
            return "there is too little training data: the other chromosomes have too few peaks among its variants"
        return "it says little about this trait's peaks beyond chance and the traits selected"


def get_mismatch_remedy(target: Study, related: Study) -> str:
    if target.build == related.build:
        return f"Check that both traits are in {target.build}, or leave it out of --related."
    return (
        f"It is in {related.build} and this trait in {target.build}, so only rsIDs can match."
        " Ingest one with --liftover, or leave it out of --related."
    )


def describe_statistic(z: float, y: float, is_signed: bool, neighbourhood_maximum: float) -> str:
    """Return text such as "z = 4.8, same direction" for a related trait's `y`, which is of the target's allele."""
    nearby = f"|z| = {neighbourhood_maximum:.1f} within {format_bases(2 * PARAMETERS.far_tile_length)}"
    if np.isnan(y):
        return f"which lacks the variant, {nearby}"
    direction = "same direction" if z * y > 0 else "opposite direction"
    text = f"z = {y:.1f}, {direction}" if is_signed and abs(y) >= _MIN_DIRECTIONAL_Z else f"|z| = {abs(y):.1f}"
    has_stronger_neighbour = neighbourhood_maximum > max(abs(y) + _NOTABLE_Z_DIFFERENCE, _NOTABLE_Z)
    return f"{text}, and {nearby}" if abs(y) < _NOTABLE_Z and has_stronger_neighbour else text


def summarise_pairs(pairs: Sequence[Pair], target: Study, related: dict[str, RelatedTrait]) -> FitSummary:
    used = [pair for pair in pairs if pair.fitted_fold_count]
    notes = [_describe_use(pair, target, related[pair.related].study) for pair in used]
    names_by_reason: dict[str, list[str]] = {}
    for pair in pairs:
        if reason := pair.get_unused_reason():
            names_by_reason.setdefault(reason, []).append(pair.related)
    for reason, names in names_by_reason.items():
        subject = f"related trait {names[0]}" if len(names) == 1 else f"each of {format_list(names)}"
        notes.append(f"{subject} is left out: {reason}")
    if used and (others := [chrom for chrom in target.chromosomes if not chrom.isdigit()]):
        notes.append(
            f"related traits are not used on chromosome {format_list(others)},"
            " whose error correlation the autosomes cannot estimate"
        )
    table = pa.Table.from_pylist([_to_row(pair) for pair in pairs], PAIRS)
    return FitSummary(_describe_method(used, len(pairs)), notes, {"pairs": table})


def _to_row(pair: Pair) -> dict[str, object]:
    return vars(pair) | {
        "signed": pair.is_signed,
        "worth": pair.evidence_excess,
        "used": pair.fitted_fold_count > 0,
        "folds": pair.fitted_fold_count,
        "why_not": pair.get_unused_reason(),
    }


def _describe_use(pair: Pair, target: Study, related: Study) -> str:
    matched = pair.matched or 0
    note = f"related trait {pair.related} has {matched:,} of the {target.manifest.kept:,} variants"
    note += f"; {_describe_overlap(pair)}"
    if pair.few_carriers_count >= _NOTABLE_FRACTION * matched:
        note += f"; {pair.few_carriers_count:,} with too few carriers are left out"
    if pair.unbounded_fraction >= _NOTABLE_FRACTION:
        note += f"; {pair.unbounded_fraction:.1%} are left out, whose error correlation is unknown or too high"
    columns = {name for study in (target, related) for name in (*study.manifest.stored, *study.manifest.columns)}
    if columns.isdisjoint(_FREQUENCY_COLUMNS | _ERROR_COLUMNS):
        note += "; neither trait has frequencies or standard errors, so all variants are taken to be common"
    return note


def _describe_overlap(pair: Pair) -> str:
    if pair.is_signed:
        bounds = f"{pair.error_correlation_low:.2f} to {pair.error_correlation_high:.2f}"
        return f"error correlation {pair.error_correlation:.2f} ({bounds})"
    return f"used without signs, with an error correlation within ±{pair.error_correlation_high:.2f}"


def _describe_method(used: Sequence[Pair], candidate_count: int) -> list[str]:
    candidates = f"{candidate_count} other trait{' was' if candidate_count == 1 else 's were'} offered as evidence"
    if not used:
        return [f"{candidates}, and none was used."]
    traits = [f"{pair.related} ({pair.matched:,} variants matched; {_describe_overlap(pair)})" for pair in used]
    return [
        f"{candidates}. Each fold chose up to {PARAMETERS.max_traits} on its training chromosomes; those used were"
        f" {format_list(traits)}.",
        "The correlation that shared samples cause between two traits' errors was bounded on the training chromosomes"
        " by extrapolation to an LD score of zero (Bulik-Sullivan et al., 2015b), in strata of sample size, imputation"
        " quality and allele frequency. A trait was left out if it shared with this one an inflation that LD scores"
        " did not explain.",
        "From a related trait's z at each variant, and its largest |z| nearby, the most that this trait's own error"
        " could have contributed was subtracted, and the prior log-odds were a non-decreasing function of what"
        " remained. Where variants were dense, a z was limited to what its neighbours supported. Variants that the"
        " related traits lacked were normalised separately.",
        "Related traits were not used outside the autosomes, in the MHC or other regions of long-range LD, where errors"
        f" correlated beyond ±{DUPLICATE_SLOPE}, or at variants expected to have fewer than"
        f" {PARAMETERS.min_case_allele_count} minor alleles in the cases or {PARAMETERS.min_allele_count} in all.",
        "A locus gained in this way is associated with this trait, but it was chosen partly for its signal in the"
        " related traits: their overlap there is not evidence of pleiotropy, and it should not serve as an"
        " instrument for Mendelian randomisation between them.",
    ]
