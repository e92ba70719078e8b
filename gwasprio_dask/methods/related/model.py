"""The joint prior with other traits as further evidence: a second stage, fitted after the first in each fold."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from gwasprio_dask.features.annotations import Annotations
from gwasprio_dask.features.source import Reason
from gwasprio_dask.features.variants import Study, Variants
from gwasprio_dask.methods.joint.ld_guard import Background
from gwasprio_dask.methods.joint.model import Joint
from gwasprio_dask.methods.joint.sampling import TrainingSample
from gwasprio_dask.methods.prior import (
    NORMALISATION_GROUP_COUNT,
    WEIGHT_FLOOR,
    Effect,
    FitSummary,
    FoldModel,
    Prior,
    TrainedPrior,
    assign_normalisation_groups,
)
from gwasprio_dask.methods.related.alignment import align_trait
from gwasprio_dask.methods.related.evidence import compute_neighbourhood_maxima, find_context_rows
from gwasprio_dask.methods.related.pairs import Pair, describe_statistic, summarise_pairs
from gwasprio_dask.methods.related.parameters import PARAMETERS
from gwasprio_dask.methods.related.selection import SelectionRound, refuse_if_named
from gwasprio_dask.methods.related.stage import (
    EvidenceSource,
    Stage,
    StagePrediction,
    StageSample,
    TraitModel,
    apply_stage,
    draw_stage_sample,
    fit_stage,
)
from gwasprio_dask.methods.related.statistics import load_statistics
from gwasprio_dask.settings import Settings
from gwasprio_dask.stats.arrays import Floats, Ints, Mask, find_occupied_bins
from gwasprio_dask.stats.local_fdr import LocalFdr
from gwasprio_dask.stats.weights import normalise_weights

type Summary = tuple[TrainingSample, dict[tuple[str, ...], StageSample]]


@dataclass(frozen=True)
class JointWithRelated:
    """`plans` hold each fold's selected traits. Only fitting needs them and `pairs`."""

    joint: Joint
    study: Study
    plans: tuple[Stage, ...] = ()
    pairs: tuple[Pair, ...] = ()
    as_published = False

    @property
    def annotations(self) -> Annotations:
        return self.joint.annotations

    @property
    def settings(self) -> Settings:
        return self.joint.settings

    def get_coverage(self, chrom: str) -> tuple[bool, ...]:
        return self.joint.get_coverage(chrom)

    def summarise(self, variants: Variants, fdrs: Sequence[LocalFdr | None]) -> Summary:
        """Each set of traits has its own sample, so that no fold's fit depends on what another fold selected."""
        trait_sets = {tuple(plan.traits) for plan in self.plans if plan.traits}
        samples = {names: draw_stage_sample(variants, self.study, self._get_studies(names)) for names in trait_sets}
        return self.joint.summarise(variants, fdrs), samples

    def learn(self, summaries: Sequence[Summary], fold: int, fdr: LocalFdr) -> TrainedPrior:
        prior, first_background = self.joint.fit_first_stage([summary for summary, _ in summaries], fold, fdr)
        if not (names := tuple(self.plans[fold].traits)):
            return self.joint.apply_guard(prior, first_background)
        samples = [by_traits[names] for _, by_traits in summaries if len(by_traits[names].z)]
        variants = [sample.rows.variants for sample in samples]
        stage, prediction = fit_stage(self.plans[fold], samples, self._compute_first_stage(prior, variants))
        if not stage.traits:
            return self.joint.apply_guard(prior, first_background)

        coefficients = {name: value * stage.first_stage_scale for name, value in prior.features.items()}
        prior = replace(prior, features=coefficients, related=stage.model_dump(mode="json"))
        first_stage = self._compute_first_stage(prior, variants)
        groups = np.concatenate([assign_normalisation_groups(part) for part in variants])
        background = Background(
            log_odds=first_stage + _sum_log_odds(stage, prediction),
            variant_counts=np.concatenate([sample.rows.variant_counts for sample in samples]),
            normalisation_group=groups + NORMALISATION_GROUP_COUNT * prediction.source,
            log_ld_scores=np.concatenate([self.joint.get_log_ld_scores(part) for part in variants]),
        )
        cap = max(
            PARAMETERS.weight_caps, key=lambda cap: _count_loci(samples, background, cap, self.settings.threshold)
        )
        trained = self.joint.apply_guard(prior, background, PARAMETERS.exponent, cap)
        # The weight curve is constant outside this range, which held-out evidence must not exceed.
        ends = first_stage.min() - PARAMETERS.max_added_log_odds, first_stage.max() + PARAMETERS.max_added_log_odds
        return replace(trained, log_odds=np.array(ends), counts=np.ones(2))

    def predict(self, prior: Prior, variants: Variants) -> tuple[Floats, Mask, Ints]:
        log_odds, annotated, groups = self.joint.predict(prior, variants)
        if not prior.related:
            return log_odds, annotated, groups
        stage = Stage.model_validate(prior.related)
        prediction = apply_stage(stage, self.study, self._get_studies(stage.traits), variants.chrom)
        source = prediction.source[variants.row]
        # A variant that the related traits lack must not lose weight to those that they have.
        return (
            log_odds + _sum_log_odds(stage, prediction)[variants.row],
            annotated | (source != EvidenceSource.NONE),
            groups + NORMALISATION_GROUP_COUNT * source,
        )

    def explain(self, prior: Prior, variants: Variants) -> list[list[Reason]]:
        reasons, stage = self.joint.explain(prior, variants), Stage.model_validate(prior.related)
        if not stage.traits or not len(variants):
            return reasons
        studies, chrom = self._get_studies(stage.traits), variants.chrom
        pos, z = self.study.read_positions(chrom), load_statistics(self.study, chrom).z
        rows = find_context_rows(pos, variants.row)
        for name, contributions in apply_stage(stage, self.study, studies, chrom, rows).contributions.items():
            alignment = align_trait(self.study, studies[name], chrom, rows)
            maxima = compute_neighbourhood_maxima(
                pos[rows], alignment.y, alignment.is_eligible, PARAMETERS.far_tile_length
            )
            for variant_reasons, index in zip(reasons, np.searchsorted(rows, variants.row), strict=True):
                if contribution := float(contributions[index]):
                    y, is_signed = alignment.y[index], alignment.is_signed[index]
                    text = describe_statistic(z[rows[index]], y, is_signed, maxima[index])
                    variant_reasons.append(Reason(name, contribution, wording=f"{name}, {text}"))
        return reasons

    def list_effects(self, prior: Prior) -> list[Effect]:
        """A trait's effect is the summed range of its splines."""
        ranges = {
            name: sum(spline.heights[-1] - spline.heights[0] for spline in model.splines.values())
            for name, model in Stage.model_validate(prior.related).traits.items()
        }
        return self.joint.list_effects(prior) + [Effect(name, "related trait", size) for name, size in ranges.items()]

    def summarise_fit(self, models: Sequence[FoldModel]) -> FitSummary:
        fitted = [name for model in models for name in Stage.model_validate(model.prior.related).traits]
        pairs = [replace(pair, fitted_fold_count=fitted.count(pair.related)) for pair in self.pairs]
        first, second = self.joint.summarise_fit(models), summarise_pairs(pairs, self.study, self.annotations.related)
        return FitSummary(
            first.description, first.notes + second.notes, first.tables | second.tables, second.description
        )

    def _compute_first_stage(self, prior: Prior, chromosomes: Sequence[Variants]) -> Floats:
        return np.concatenate([self.joint.compute_log_odds(prior, variants)[0] for variants in chromosomes])

    def _get_studies(self, names: Collection[str]) -> dict[str, Study]:
        return {name: self.annotations.related[name].study for name in names}


def apply_selection(
    method: JointWithRelated, filtered: dict[str, Pair], rounds: Sequence[SelectionRound]
) -> JointWithRelated:
    """Return the method with each fold's plan. Raise InputError if a trait that the user named is unsafe."""
    pairs = dict(filtered)
    for selection_round in rounds:
        pairs |= selection_round.pairs
    refuse_if_named(pairs, method.annotations.related)
    plans = []
    for index, fold in enumerate(rounds[-1].folds):
        traits = {
            name: TraitModel(bounds=estimate.bounds, direction=estimate.direction)
            for name, estimate in fold.estimates.items()
            if estimate.bounds and index in pairs[name].selecting_folds
        }
        plans.append(Stage(traits=traits))
    return replace(method, plans=tuple(plans), pairs=tuple(pairs[name] for name in sorted(pairs)))


def _sum_log_odds(stage: Stage, prediction: StagePrediction) -> Floats:
    offsets = np.array(stage.offsets, dtype=np.float32)[prediction.source]
    return np.asarray(sum(prediction.contributions.values(), offsets))


def _count_loci(samples: Sequence[StageSample], background: Background, cap: float, threshold: float) -> float:
    """Return a smoothed count of the training regions that would be significant with weights up to `cap`."""
    weights = np.ones(len(background.log_odds))
    for group in np.unique(background.normalisation_group):
        rows = background.normalisation_group == group
        levels, level_index = np.unique(background.log_odds[rows].round(2), return_inverse=True)
        raw_weights = np.exp(PARAMETERS.exponent * (levels - levels[-1]), dtype=float)
        counts = np.bincount(level_index, background.variant_counts[rows]).astype(float)
        weights[rows] = normalise_weights(raw_weights, counts, WEIGHT_FLOOR, cap)[level_index]
    critical_z = -special.ndtri(np.minimum(threshold * weights, 1) / 2)
    sample_starts = np.cumsum([len(sample.z) for sample in samples])[:-1]
    locus_count = 0.0
    for sample, limits in zip(samples, np.split(critical_z, sample_starts), strict=True):
        region_starts, _ = find_occupied_bins(sample.rows.variants.pos, PARAMETERS.region_length)
        margins = np.maximum.reduceat(np.abs(sample.z) - limits, region_starts)
        locus_count += float(special.ndtr(margins / PARAMETERS.locus_count_smoothing).sum())
    return locus_count
