"""One prior from the study's frequencies, built-in features, the gene score and the user's tracks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gwasprio_dask.features.annotations import Annotations
from gwasprio_dask.features.builtin import NEARBY_GENES_GROUP, get_local_log_ld_scores
from gwasprio_dask.features.feature_set import FeatureSet, compute_contribution
from gwasprio_dask.features.source import Feature, Reason, make_missing_values
from gwasprio_dask.features.variants import FREQUENCY_CLASSES, Variants
from gwasprio_dask.methods.joint.baseline import fit_frequency_coefficients
from gwasprio_dask.methods.joint.fit import fit_prior
from gwasprio_dask.methods.joint.gene_score import GENE_SCORE_GROUPS, GeneScoreSource
from gwasprio_dask.methods.joint.ld_guard import Background, apply_ld_guard
from gwasprio_dask.methods.joint.parameters import PARAMETERS
from gwasprio_dask.methods.joint.sampling import TrainingSample, draw_training_sample, pool_samples
from gwasprio_dask.methods.methods_text import describe_joint, describe_leaking_tracks
from gwasprio_dask.methods.prior import (
    Effect,
    FitSummary,
    FoldModel,
    Prior,
    TrainedPrior,
    assign_normalisation_groups,
    compute_flat_log_odds,
)
from gwasprio_dask.settings import Settings
from gwasprio_dask.stats.arrays import Floats, Ints, Mask
from gwasprio_dask.stats.local_fdr import LocalFdr


def explain_features(
    annotations: Annotations, feature_set: FeatureSet, prior: Prior, variants: Variants
) -> list[list[Reason]]:
    """Return each annotation's contribution, summed over its scales and relative to the average variant."""
    groups: dict[str, list[tuple[Feature, Floats]]] = {}
    for feature, values in zip(feature_set.features, feature_set.iter_values(variants), strict=True):
        if feature.name in prior.features:
            groups.setdefault(feature.group, []).append((feature, values))

    reasons: list[list[Reason]] = [[] for _ in variants.pos]
    gene_source = GeneScoreSource(annotations, prior.gene_scores)
    for group, scales in groups.items():
        for row, total, wording in _explain_group(prior, scales):
            pos, gene_names = int(variants.pos[row]), []
            if group == NEARBY_GENES_GROUP:
                gene_names = annotations.get_gene_names(
                    annotations.get_chromosome_genes(variants.chrom).find_nearest(pos)
                )
            elif group in GENE_SCORE_GROUPS:
                gene_names = gene_source.find_top_genes(group, variants.chrom, pos, total)
                wording += "".join(f", mostly from {name}" for name in gene_names)
            reasons[row].append(Reason(group, total, tuple(gene_names), wording))
    return reasons


def _explain_group(prior: Prior, scales: Sequence[tuple[Feature, Floats]]) -> Iterator[tuple[int, float, str]]:
    """Yield each variant's row, the annotation's contribution, and a description of the scale that contributed most."""
    parts = np.array([compute_contribution(v, prior.features[f.name], prior.feature_means[f.name]) for f, v in scales])
    totals = parts.sum(axis=0)
    for row in np.flatnonzero(totals).tolist():
        feature, values = scales[int(np.argmax(parts[:, row] * totals[row]))]
        mean, sd = prior.feature_means[feature.name], prior.feature_sds[feature.name]
        yield row, float(totals[row]), feature.describe_value(float(values[row]), mean, sd)


@dataclass(frozen=True)
class Joint:
    annotations: Annotations
    settings: Settings
    fold_gene_scores: Sequence[dict[str, str]] = ()
    """For each fold, gene scores that left out both that fold and each gene's own. Only fitting needs them."""
    as_published = False  # there is no paper to follow, and it is always held out

    @property
    def feature_set(self) -> FeatureSet:
        """The features that do not depend on a fit."""
        return FeatureSet.from_annotations(self.annotations, builtin=self.settings.builtin_features)

    def summarise(self, variants: Variants, fdrs: Sequence[LocalFdr | None]) -> TrainingSample:
        return draw_training_sample(variants, self.annotations, self.feature_set)

    def learn(self, summaries: Sequence[TrainingSample], fold: int, fdr: LocalFdr) -> TrainedPrior:
        return self.apply_guard(*self.fit_first_stage(summaries, fold, fdr))

    def fit_first_stage(
        self, summaries: Sequence[TrainingSample], fold: int, fdr: LocalFdr
    ) -> tuple[Prior, Background]:
        """Return the prior before the guard against short LD, and its background. `apply_guard` must follow."""
        rows = pool_samples([sample.rows for sample in summaries])
        gene_source = GeneScoreSource(self.annotations, self.fold_gene_scores[fold] if self.fold_gene_scores else {})
        features = [*self.feature_set.features, *gene_source.features]
        matrix = np.block([[s.features, FeatureSet([gene_source]).build_matrix(s.rows.variants)] for s in summaries])
        frequency_only = fit_frequency_coefficients(features, matrix, rows)
        prior, log_odds = fit_prior(features, matrix, rows, compute_flat_log_odds(fdr))
        prior = replace(prior, frequency_only=frequency_only)
        if any(feature.name in prior.features for feature in gene_source.features):
            prior = replace(prior, gene_scores=dict(gene_source.encoded_scores))
        log_ld_scores = np.concatenate([self.get_log_ld_scores(sample.rows.variants) for sample in summaries])
        return prior, Background(log_odds, rows.variant_counts, rows.frequency_class, log_ld_scores)

    def apply_guard(
        self,
        prior: Prior,
        background: Background,
        exponent: float = PARAMETERS.exponent,
        cap: float = PARAMETERS.weight_cap,
    ) -> TrainedPrior:
        """Finish a fit with the guard against short LD. A second stage adds its log-odds to `background` first."""
        return apply_ld_guard(prior, background, 1.0 if self.settings.weighting == "simple" else exponent, cap)

    def get_log_ld_scores(self, variants: Variants) -> Floats:
        if not self.settings.builtin_features:
            return make_missing_values(variants)
        return get_local_log_ld_scores(self.annotations.build, variants)

    def compute_log_odds(self, prior: Prior, variants: Variants) -> tuple[Floats, Mask]:
        total, annotated = self._get_fitted_features(prior).compute_weighted_sum(
            variants, prior.features, prior.feature_means
        )
        levels = np.array([prior.intercept + prior.offsets.get(name, 0) for name in FREQUENCY_CLASSES], np.float32)
        return levels.take(variants.frequency_class) + total, annotated

    def get_coverage(self, chrom: str) -> tuple[bool, ...]:
        return tuple(source.covers_chromosome(chrom) for source in self.feature_set.sources)

    def predict(self, prior: Prior, variants: Variants) -> tuple[Floats, Mask, Ints]:
        return *self.compute_log_odds(prior, variants), assign_normalisation_groups(variants)

    def explain(self, prior: Prior, variants: Variants) -> list[list[Reason]]:
        return explain_features(self.annotations, self._get_fitted_features(prior), prior, variants)

    def list_effects(self, prior: Prior) -> list[Effect]:
        """Return the log-odds per SD of the features whose annotation is significant."""
        return [
            Effect(feature.name, "feature", prior.features[feature.name] * prior.feature_sds[feature.name])
            for feature in self._get_fitted_features(prior).features
            if feature.name in prior.features and prior.is_significant.get(feature.group)
        ]

    def summarise_fit(self, models: Sequence[FoldModel]) -> FitSummary:
        priors = [model.prior for model in models]
        return FitSummary(describe_joint(self.annotations, self.settings, priors), describe_leaking_tracks(priors))

    def _get_fitted_features(self, prior: Prior) -> FeatureSet:
        return FeatureSet([*self.feature_set.sources, GeneScoreSource(self.annotations, prior.gene_scores)])
