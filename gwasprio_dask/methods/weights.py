"""Scales a fold's weights to average 1 within each normalisation group, and applies them. No p-value takes part."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from gwasprio_dask.features.source import Reason
from gwasprio_dask.features.variants import Variants
from gwasprio_dask.lake.store import Json
from gwasprio_dask.methods.prior import (
    WEIGHT_FLOOR,
    FoldModel,
    PriorMethod,
    Scorer,
    explain_variants,
    find_unstable_annotations,
)
from gwasprio_dask.stats.arrays import Floats, Ints, Mask
from gwasprio_dask.stats.local_fdr import DEFAULT_ALTERNATIVE
from gwasprio_dask.stats.pvalues import LN10, interpolate_z, round_mantissa, to_p
from gwasprio_dask.stats.weights import scale_weights

# Log weights are rounded to levels of this grid, so that a chromosome's weights are exactly a short histogram.
_LEVELS_PER_UNIT = 256
_MIN_LOG_WEIGHT = -200
_HISTOGRAM_BIN_COUNT = 60
_FLAT_WEIGHT_SD = 0.1


@dataclass(frozen=True)
class Prediction:
    """A fold model's output for each variant of a chromosome."""

    log_odds: Floats
    annotated: Mask
    normalisation_group: Ints
    level: Ints

    def __getitem__(self, rows: slice) -> Prediction:
        return Prediction(*(column[rows] for column in vars(self).values()))

    def get_cell_indices(self, min_level: int, level_count: int) -> Ints:
        """Return each variant's flat index in a table with a row for each group and a column for each level."""
        return self.normalisation_group.astype(np.intp) * level_count + (self.level - min_level)


@dataclass(frozen=True)
class LevelCounts:
    """Numbers of variants, with a row for each normalisation group and a column for each level from `min_level` up."""

    min_level: int
    counts: Ints


@dataclass(frozen=True)
class WeightTable:
    """The weight in each cell of `LevelCounts`, and how many variants have it."""

    min_level: int
    weights: Floats
    counts: Floats


@dataclass(frozen=True)
class WeightingModel:
    """The `ChromosomeModel` of a weighting method."""

    method: PriorMethod
    model: FoldModel
    prediction: Prediction
    table: WeightTable
    unstable_annotations: frozenset[str] = frozenset()

    def make_scorer(self, variants: Variants) -> Scorer:
        return lambda rows: self._compute_columns(variants.neg_log10_p[rows], self.prediction[rows])

    def explain(self, variants: Variants) -> list[list[Reason]]:
        return explain_variants(self.method, self.model.prior, variants, self.unstable_annotations)

    def _compute_columns(self, neg_log10_p: Floats, prediction: Prediction) -> dict[str, Any]:
        weights, fdr = self.table.weights, self.model.fdr
        cells = prediction.get_cell_indices(self.table.min_level, weights.shape[1])
        weighted_neg_log10_p = np.maximum(neg_log10_p + (np.log(weights) / LN10).take(cells), 0)
        alternative = fdr.alternative if fdr else DEFAULT_ALTERNATIVE
        log_likelihood_ratio = alternative.compute_log_likelihood_ratio(interpolate_z(neg_log10_p))
        log_odds = np.asarray(prediction.log_odds, dtype=float)
        return {
            "prior": round_mantissa(special.expit(log_odds)),
            "posterior": round_mantissa(special.expit(log_odds + log_likelihood_ratio)),
            "weight": weights.take(cells),
            "weighted_p": to_p(weighted_neg_log10_p),
            "weighted_neg_log10_p": weighted_neg_log10_p,
            "annotated": prediction.annotated,
        }


def predict_chromosome(variants: Variants, method: PriorMethod, model: FoldModel) -> Prediction:
    log_odds, annotated, groups = method.predict(model.prior, variants)
    level = np.rint(model.curve.compute_log_weight(log_odds) * _LEVELS_PER_UNIT).astype(np.int32)
    return Prediction(log_odds, annotated, groups, level)


def count_levels(prediction: Prediction) -> LevelCounts:
    min_level = int(prediction.level.min())
    shape = int(prediction.normalisation_group.max()) + 1, int(prediction.level.max()) - min_level + 1
    counts = np.bincount(prediction.get_cell_indices(min_level, shape[1]), minlength=shape[0] * shape[1])
    return LevelCounts(min_level, counts.reshape(shape))


def build_weight_table(
    chromosomes: Sequence[LevelCounts], method: PriorMethod, model: FoldModel, keep_raw: float | None = None
) -> WeightTable:
    """Make the weights of some chromosomes average 1 within each normalisation group.

    With `keep_raw`, which is at least 1, they are max(1, c · weight) and average `keep_raw`, so no raw hit is lost.
    """
    min_level = min(chromosome.min_level for chromosome in chromosomes)
    level_count = max(chromosome.min_level + chromosome.counts.shape[1] for chromosome in chromosomes) - min_level
    counts = np.zeros((max(len(chromosome.counts) for chromosome in chromosomes), level_count))
    for chromosome in chromosomes:
        start = chromosome.min_level - min_level
        counts[: len(chromosome.counts), start : start + chromosome.counts.shape[1]] += chromosome.counts

    floor, cap = 0.0 if method.as_published else WEIGHT_FLOOR, model.cap or np.inf
    weights = np.ones_like(counts)
    for group in np.flatnonzero(counts.any(axis=1)):
        levels = np.flatnonzero(counts[group])
        raw_weights = np.exp(np.maximum((levels - levels[-1]) / _LEVELS_PER_UNIT, _MIN_LOG_WEIGHT))
        weights[group, levels] = scale_weights(raw_weights, counts[group, levels], floor, cap, keep_raw)
    return WeightTable(min_level, weights, counts)


def find_unstable_annotations_of_folds(models: Sequence[FoldModel]) -> frozenset[str]:
    return find_unstable_annotations([model.prior for model in models])


def summarise_weights(tables: Sequence[WeightTable]) -> Json:
    """Return the range, SD and histogram of a run's weights, for its manifest."""
    weights = np.concatenate([table.weights[table.counts > 0] for table in tables])
    counts = np.concatenate([table.counts[table.counts > 0] for table in tables])
    variant_counts, edges = np.histogram(np.log10(weights), _HISTOGRAM_BIN_COUNT, weights=counts)
    return {
        "min": float(weights.min()),
        "max": float(weights.max()),
        "sd": float(np.sqrt(np.average((weights - np.average(weights, weights=counts)) ** 2, weights=counts))),
        "log10_edges": edges.tolist(),
        "variants": variant_counts.tolist(),
    }


def describe_flat_weights(summary: Json) -> list[str]:
    if summary["sd"] >= _FLAT_WEIGHT_SD:
        return []
    is_constant = summary["max"] - summary["min"] < 1e-9
    value = f"all {summary['max']:g}" if is_constant else "near their mean" if summary["min"] >= 1 else "near 1"
    return [f"weights are {value}: the annotations predict little or no signal"]
