"""Selects, for each fold, the related traits that are safe and informative on its training chromosomes.

Many candidates are first screened on sketches. Only the best are aligned in full and given bounds by stratum.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from gwasprio_dask.errors import InputError
from gwasprio_dask.features.builtin import get_ld_scores
from gwasprio_dask.features.variants import RelatedTrait, Study, Variants
from gwasprio_dask.methods.prior import Fold
from gwasprio_dask.methods.related.alignment import Alignment, align_sketches, align_trait
from gwasprio_dask.methods.related.evidence import Bounds, Evidence
from gwasprio_dask.methods.related.pairs import Pair, get_mismatch_remedy
from gwasprio_dask.methods.related.parameters import PARAMETERS
from gwasprio_dask.methods.related.statistics import TOO_FEW_CARRIERS, load_statistics
from gwasprio_dask.stats.arrays import Floats, Ints, find_bin_maxima
from gwasprio_dask.stats.error_correlation import (
    DUPLICATE_SLOPE,
    BlockSums,
    SlopeBounds,
    compute_block_sums,
    estimate_slopes,
)
from gwasprio_dask.stats.pvalues import detect_p_value_filtering

MAX_UNSCREENED_TRAITS = PARAMETERS.max_unscreened_traits


@dataclass(frozen=True)
class PairSummary:
    sample: Alignment
    block_sums: BlockSums
    matched_count: int
    few_carriers_count: int = 0
    has_sample_sizes: bool = True
    """Whether both traits have N or standard errors."""


@dataclass(frozen=True)
class ChromosomeSummary:
    """The target's z at its regional peaks and then at a background sample, and each related trait at those rows."""

    chrom: str
    z: Floats
    peak_count: int
    pairs: dict[str, PairSummary]


@dataclass(frozen=True)
class PairEstimate:
    """What a fold's training chromosomes show of one related trait."""

    slopes: SlopeBounds
    bounds: Bounds | None = None
    """None if the trait is a duplicate or confounded, or no stratum's ρ can be estimated."""
    hit_count: float = 0.0
    """The sum of the soft hit indicator over the target's peaks at which the trait gives evidence."""
    evidence_excess: float | None = None
    """The mean evidence at the target's peaks minus that at other variants, in units of z."""
    direction: int = 1
    is_selected: bool = False


@dataclass(frozen=True)
class FoldSelection:
    estimates: dict[str, PairEstimate]
    training: frozenset[str]

    @property
    def selected(self) -> list[str]:
        return [name for name, estimate in self.estimates.items() if estimate.is_selected]


@dataclass(frozen=True)
class SelectionRound:
    pairs: dict[str, Pair]
    folds: list[FoldSelection]


def find_filtered_traits(related: dict[str, RelatedTrait]) -> dict[str, Pair]:
    """Return the traits that were filtered by p-value, in which a variant's presence reveals its error."""
    manifests = {name: trait.study.manifest for name, trait in related.items()}
    causes = {name: detect_p_value_filtering(manifest.p_values, manifest.kept) for name, manifest in manifests.items()}
    remedy = "Ingest its full summary statistics, or leave it out of --related."
    return {name: Pair(name, unsafe_reason=cause, remedy=remedy) for name, cause in causes.items() if cause}


def refuse_if_named(pairs: dict[str, Pair], related: dict[str, RelatedTrait]) -> None:
    for name, pair in pairs.items():
        if pair.unsafe_reason and related[name].named:
            raise InputError(f"The related trait {name} cannot be used: {pair.unsafe_reason}. {pair.remedy}")


def summarise_shortlists(
    variants: Variants,
    target: Study,
    related: dict[str, RelatedTrait],
    shortlists: Sequence[Collection[str]],
    is_screening: bool,
) -> ChromosomeSummary:
    """Summarise a chromosome for every trait that is on some fold's shortlist."""
    studies = {name: related[name].study for shortlist in shortlists for name in shortlist}
    return (summarise_sketches if is_screening else summarise_alignments)(variants, target, studies)


def select_for_fold(
    training: Sequence[ChromosomeSummary],
    fold: Fold,
    related: dict[str, RelatedTrait],
    shortlists: Sequence[Collection[str]],
    is_screening: bool,
) -> FoldSelection:
    return select_traits(training, shortlists[fold.number], len(related), is_screening)


def summarise_round(
    target: Study, related: dict[str, RelatedTrait], summaries: Sequence[ChromosomeSummary], folds: list[FoldSelection]
) -> SelectionRound:
    pairs = {name: _summarise_pair(name, target, related[name].study, summaries, folds) for name in summaries[0].pairs}
    return SelectionRound(pairs, folds)


def get_shortlists(screening: SelectionRound, related: dict[str, RelatedTrait]) -> list[list[str]]:
    """Return, for each fold, the traits that its screening selected and those that the user named."""
    named = [name for name in screening.pairs if related[name].named]
    return [sorted({*named, *fold.selected}) for fold in screening.folds]


def _compute_soft_hits(abs_z: Floats, hit_z: float) -> Floats:
    """Return a smooth indicator of `abs_z` > `hit_z`."""
    odds = np.minimum(abs_z / hit_z, 10) ** PARAMETERS.hit_exponent
    return np.asarray(odds / (1 + odds))


def summarise_alignments(variants: Variants, target: Study, candidates: dict[str, Study]) -> ChromosomeSummary:
    variant_count, chrom = target.manifest.kept, variants.chrom
    statistics, peak_rows = load_statistics(target, chrom), _find_peak_rows(variants, target)
    background_rows = np.arange(0, len(variants), variant_count // PARAMETERS.background_sample_size + 1)
    rows = np.concatenate([peak_rows, background_rows])
    slope_rows = slice(None, None, variant_count // PARAMETERS.slope_sample_size + 1)
    slope_z, ld_score = statistics.z[slope_rows], get_ld_scores(target.build, chrom, variants.pos[slope_rows])
    pairs = {}
    for name, related in candidates.items():
        alignment = align_trait(target, related, chrom)
        is_matched = alignment.is_matched
        related_has_sample_sizes = chrom not in related.chromosomes or load_statistics(related, chrom).has_sample_sizes
        pairs[name] = PairSummary(
            sample=alignment[rows],
            block_sums=_sum_blocks(slope_z, alignment[slope_rows], ld_score, PARAMETERS.blocks_per_chromosome),
            matched_count=int(is_matched.sum()),
            few_carriers_count=int((is_matched & (alignment.stratum == TOO_FEW_CARRIERS)).sum()),
            has_sample_sizes=statistics.has_sample_sizes and related_has_sample_sizes,
        )
    return ChromosomeSummary(chrom, statistics.z[rows], len(peak_rows), pairs)


def summarise_sketches(variants: Variants, target: Study, candidates: dict[str, Study]) -> ChromosomeSummary:
    """Approximate `summarise_alignments` from the studies' sketches, with one stratum and estimated counts."""
    chrom, peak_rows = variants.chrom, _find_peak_rows(variants, target)
    rows, sketches = align_sketches(target, candidates, chrom, peak_rows)
    z, ld_score = load_statistics(target, chrom).z[rows], get_ld_scores(target.build, chrom, variants.pos[rows])
    pairs, block_count = {}, PARAMETERS.sketch_block_count // len(target.chromosomes) + 1
    for name, sketch in sketches.items():
        alignment = replace(sketch.alignment, stratum=np.minimum(sketch.alignment.stratum, 0))
        sampled = alignment[sketch.is_sampled]
        matched_count = round(sketch.site_count * np.count_nonzero(sampled.is_matched) / max(len(sampled.y), 1))
        block_sums = _sum_blocks(z[sketch.is_sampled], sampled, ld_score[sketch.is_sampled], block_count)
        pairs[name] = PairSummary(alignment, block_sums, matched_count)
    return ChromosomeSummary(chrom, z, len(peak_rows), pairs)


def select_traits(
    training: Sequence[ChromosomeSummary], names: Collection[str], candidate_count: int, is_screening: bool
) -> FoldSelection:
    """Estimate each named trait's bounds, and select traits at a significance level divided by `candidate_count`."""
    z = np.concatenate([summary.z for summary in training])
    is_peak = np.concatenate([np.arange(len(summary.z)) < summary.peak_count for summary in training])
    rank = PARAMETERS.hit_region_count
    hit_z = float(np.clip(np.sort(np.append(np.abs(z[is_peak]), np.zeros(rank)))[-rank], *PARAMETERS.hit_z_range))
    hits = _compute_soft_hits(np.abs(z), hit_z) * is_peak

    estimates, features = {}, {}
    for name in names:
        pairs = [summary.pairs[name] for summary in training]
        estimates[name] = estimate = _estimate_bounds(pairs, is_screening)
        if estimate.bounds and is_peak.any():
            evidence = Evidence(z, Alignment.concatenate([pair.sample for pair in pairs]), estimate.bounds)
            estimates[name] = replace(estimate, hit_count=float(hits @ (evidence.is_direct | evidence.is_indirect)))
            features[name] = _build_selection_features(evidence, is_screening)

    if features:
        corrected_z = max(PARAMETERS.min_selection_z, -special.ndtri(PARAMETERS.selection_error_rate / candidate_count))
        min_z = PARAMETERS.min_screening_z if is_screening else corrected_z
        selected, excesses = _select_forward(np.array(list(features.values())), hits, 1.0 * ~is_peak, min_z)
        for index, (name, excess) in enumerate(zip(features, excesses, strict=True)):
            concordant, discordant, _ = excess
            estimates[name] = replace(
                estimates[name],
                evidence_excess=max(float(excess.max()), 0),
                direction=1 if concordant >= discordant else -1,
                is_selected=index in selected,
            )
    return FoldSelection(estimates, frozenset(summary.chrom for summary in training))


def _summarise_pair(
    name: str, target: Study, related: Study, summaries: Sequence[ChromosomeSummary], folds: Sequence[FoldSelection]
) -> Pair:
    matched = sum(summary.pairs[name].matched_count for summary in summaries)
    if matched < PARAMETERS.min_matched_fraction * min(target.manifest.kept, related.manifest.kept):
        reason = f"it has only {matched:,} of this trait's {target.manifest.kept:,} variants"
        return Pair(name, matched, unsafe_reason=reason, remedy=get_mismatch_remedy(target, related))

    estimates = {index: fold.estimates[name] for index, fold in enumerate(folds) if name in fold.estimates}
    # A fold can change weights only if the chromosomes that it holds out have variants in a stratum with bounds.
    chromosome_strata = {summary.chrom: summary.pairs[name].block_sums.strata.tolist() for summary in summaries}
    held_out_strata = [
        {stratum for chrom, strata in chromosome_strata.items() if chrom not in fold.training for stratum in strata}
        for fold in folds
    ]
    applicable = {
        index: estimate
        for index, estimate in estimates.items()
        if estimate.bounds and not held_out_strata[index].isdisjoint(estimate.bounds.strata)
    }
    # One fold that cannot estimate ρ only omits the trait, but a duplicate in one fold is a duplicate in all.
    unsafe_reason = None
    if any(estimate.slopes.is_mostly_duplicate for estimate in estimates.values()):
        unsafe_reason = f"its statistics nearly repeat this trait's (they correlate beyond ±{DUPLICATE_SLOPE})"
    elif not any(estimate.slopes.is_usable.any() for estimate in estimates.values()):
        unsafe_reason = "too few common autosomal variants match to estimate how its errors correlate with this trait's"
    excesses = [estimate.evidence_excess for estimate in estimates.values() if estimate.evidence_excess is not None]
    pair = Pair(
        name,
        matched,
        evidence_excess=round(float(np.mean(excesses)), 3) if excesses else None,
        selecting_folds=() if unsafe_reason else tuple(index for index in applicable if applicable[index].is_selected),
        unsafe_reason=unsafe_reason,
        is_confounded=any(estimate.slopes.is_confounded for estimate in estimates.values()),
        training_hit_count=max((estimate.hit_count for estimate in applicable.values()), default=0),
        few_carriers_count=sum(summary.pairs[name].few_carriers_count for summary in summaries),
    )
    return pair.with_mean_slopes([estimate.slopes for estimate in estimates.values()])


def _find_peak_rows(variants: Variants, target: Study) -> Ints:
    statistics = load_statistics(target, variants.chrom)
    abs_z = np.abs(statistics.z) * (statistics.quality_class >= 0)
    rows = find_bin_maxima(variants.pos, abs_z, PARAMETERS.region_length)
    return rows[abs_z[rows] > PARAMETERS.hit_z_range[0] - 0.5]


def _sum_blocks(z: Floats, alignment: Alignment, ld_score: Floats, block_count: int) -> BlockSums:
    rows = np.flatnonzero(alignment.is_eligible)
    eligible = alignment[rows]
    return compute_block_sums(z[rows], eligible.y, eligible.is_signed, eligible.stratum, ld_score[rows], block_count)


def _estimate_bounds(pairs: Sequence[PairSummary], is_screening: bool) -> PairEstimate:
    slopes = estimate_slopes([pair.block_sums for pair in pairs], all(pair.has_sample_sizes for pair in pairs))
    if slopes.is_mostly_duplicate or slopes.is_confounded or not slopes.is_usable.any():
        return PairEstimate(slopes)
    # A sketch's wide bounds would hide a useful trait, and no weight depends on the bounds used in screening.
    point_bounds = replace(slopes, low=slopes.estimate, high=slopes.estimate)
    return PairEstimate(slopes, Bounds.from_slopes(point_bounds if is_screening else slopes))


def _build_selection_features(evidence: Evidence, is_screening: bool) -> list[Floats]:
    """Return the clipped concordant, discordant and magnitude features. A sketch has them only where they are large."""
    if is_screening:
        features = (evidence.concordant, evidence.discordant, evidence.magnitude)
        return [np.where(values > PARAMETERS.sketch_min_abs_z, np.minimum(values, 5), 0) for values in features]
    return [evidence.concordant.clip(-1, 5), evidence.discordant.clip(-1, 5), evidence.magnitude.clip(1.5, 6)]


def _select_forward(features: Floats, hits: Floats, background: Floats, min_z: float) -> tuple[list[int], Floats]:
    """Select, one at a time, the trait with the feature that is most elevated at hits given the traits selected before.

    Parameters
    ----------
    features
        Traits by features by rows. NaN is replaced by the background mean.
    hits, background
        Weights of the rows. Rows with a weight in `hits` are independent.
    min_z
        Selection stops when no feature's z-score reaches this.

    Returns
    -------
    The indices of the selected traits, and each feature's mean at hits minus its background mean.
    """
    trait_count, feature_count, _ = features.shape
    values = features.reshape(trait_count * feature_count, -1)
    is_known, weights = ~np.isnan(values), (background / background.sum()).astype(np.float32)
    means = np.where(is_known, values, 0) @ weights / np.maximum(is_known @ weights, 1e-9)
    centred = np.where(is_known, values - means[:, None], 0)
    excess = marginal_excess = centred @ (hits / hits.sum()).astype(np.float32)
    scaled = centred * np.sqrt(weights)
    covariance = (scaled @ scaled.T).astype(float) + 1e-3 * np.eye(len(values))
    min_variance = PARAMETERS.min_residual_variance_fraction * covariance.diagonal()
    standard_error = np.sqrt(hits @ hits / hits.sum() ** 2 + weights @ weights)

    selected: list[int] = []
    while len(selected) < min(PARAMETERS.max_traits, trait_count):
        variance = np.where(covariance.diagonal() > min_variance, covariance.diagonal(), np.inf)
        scores = (excess / np.sqrt(variance) / standard_error).reshape(trait_count, feature_count)
        scores[selected] = -np.inf
        if scores.max() < min_z:
            break
        selected.append(int(scores.argmax()) // feature_count)
        block = slice(selected[-1] * feature_count, (selected[-1] + 1) * feature_count)
        regression = np.linalg.solve(covariance[block, block], covariance[block]).T
        excess, covariance = excess - regression @ excess[block], covariance - regression @ covariance[block]
    return selected, marginal_excess.reshape(trait_count, feature_count)
