"""Reduces each chromosome to a deterministic case-control sample of bounded size, and pools a fold's samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gwasprio_dask.features.annotations import Annotations
from gwasprio_dask.features.feature_set import FeatureSet
from gwasprio_dask.features.source import Feature
from gwasprio_dask.features.variants import FREQUENCY_CLASSES, Variants, is_in_long_range_ld
from gwasprio_dask.genome import CHROMOSOMES, Build, get_max_chromosome_length
from gwasprio_dask.methods.joint.parameters import PARAMETERS
from gwasprio_dask.stats.arrays import Floats, Ints, Mask, draw_systematic_sample, find_occupied_bins
from gwasprio_dask.stats.pvalues import LN10
from gwasprio_dask.stats.score_tests import compute_marginal_z, sum_block_scores


@dataclass(frozen=True)
class CaseControlSample:
    """Variants of one chromosome. Each may be a case, a control or both."""

    variants: Variants
    case_weights: Floats
    """The sum of the discounted responses that each row represents."""
    variant_counts: Floats
    """The number of the study's variants that each row represents as a control. It is independent of the p-values."""
    null_case_weights: Floats
    """The expectation of `case_weights` under the null, as estimated from the controls."""


@dataclass(frozen=True)
class TrainingSample:
    rows: CaseControlSample
    features: Floats


def compute_response(neg_log10_p: Floats) -> Floats:
    """Return o / (1 + o) with o = (−log10 p / midpoint)⁸, a smooth indicator of a small p-value."""
    odds = np.square(np.square(np.square(np.minimum(neg_log10_p / PARAMETERS.response_midpoint, 100))))
    return np.asarray(odds / (1 + odds))


# Under the null, −ln p is exponential.
_NODES, _NODE_WEIGHTS = np.polynomial.laguerre.laggauss(50)
_NULL_RESPONSE = float(compute_response(_NODES / LN10) @ _NODE_WEIGHTS)


def draw_case_control_sample(
    variants: Variants, build: Build, importance: Floats | None = None, is_eligible: Mask | None = None
) -> CaseControlSample:
    """Sample each frequency class separately, outside the MHC and the regions of long-range LD.

    Parameters
    ----------
    importance
        Positive. Controls are drawn in proportion to it, and `variant_counts` corrects for that.
    is_eligible
        Restricts the sample further.
    """
    neg_log10_p = variants.neg_log10_p * ~variants.in_mhc  # the MHC must not discount its neighbours either
    response = compute_response(neg_log10_p)
    discount = _compute_region_discount(variants.pos, neg_log10_p, response)
    is_included = ~(variants.in_mhc | is_in_long_range_ld(variants.chrom, variants.pos, build))
    if is_eligible is not None:
        is_included &= is_eligible
    draw_count = max(get_max_chromosome_length(variants.chrom) // PARAMETERS.bases_per_draw, PARAMETERS.min_draw_count)

    case_weights, variant_counts = np.zeros((2, len(variants)))
    frequency_class = variants.frequency_class
    for class_index in range(len(FREQUENCY_CLASSES)):
        members = np.flatnonzero(is_included & (frequency_class == class_index))
        drawn, mass = draw_systematic_sample(response[members] * discount[members], draw_count)
        case_weights[members[drawn]] = mass
        control_mass = np.ones(len(members)) if importance is None else importance[members]
        drawn, mass = draw_systematic_sample(control_mass, draw_count)
        variant_counts[members[drawn]] = mass / control_mass[drawn]
    rows: Ints = np.flatnonzero(case_weights + variant_counts)
    null_case_weights = _NULL_RESPONSE * discount[rows] * variant_counts[rows]
    return CaseControlSample(variants[rows], case_weights[rows], variant_counts[rows], null_case_weights)


def draw_training_sample(variants: Variants, annotations: Annotations, feature_set: FeatureSet) -> TrainingSample:
    rows = draw_case_control_sample(variants, annotations.build, _compute_importance(variants, annotations))
    return TrainingSample(rows, feature_set.build_matrix(rows.variants))


def _compute_region_discount(pos: Ints, neg_log10_p: Floats, response: Floats) -> Floats:
    """Return each variant's factor: a region counts by the root of its summed response, and less near a strong peak."""
    first_rows, sizes = find_occupied_bins(pos, PARAMETERS.region_bases)
    region = pos[first_rows] // PARAMETERS.region_bases + 1
    peaks = np.zeros(region[-1] + 2)
    peaks[region] = np.maximum.reduceat(neg_log10_p, first_rows)
    nearby_peak = np.max([peaks[region - 1], peaks[region], peaks[region + 1]], axis=0)
    strength = 1 + (nearby_peak / PARAMETERS.strong_locus_midpoint) ** 4
    return np.repeat(1 / (np.sqrt(1 + np.add.reduceat(response, first_rows)) * strength), sizes)


def _compute_importance(variants: Variants, annotations: Annotations) -> Floats | None:
    """Give half of the controls to the per-variant annotations, so that a rare one does not occur in cases alone."""
    total, column_count = np.zeros(len(variants)), 0
    for _, values in annotations.iter_variant_columns(variants.chrom, variants.pos):
        if (known := np.nan_to_num(values)).any():
            total += known / known.mean()
            column_count += 1
    return 1 + total / column_count if column_count else None


_TINY = 1e-30


@dataclass(frozen=True)
class TrainingRows:
    """In each frequency class `control_weights` sum to `control_ratio` times `case_weights`, so one intercept fits."""

    case_weights: Floats
    control_weights: Floats
    variant_counts: Floats
    frequency_class: Ints
    block: Ints
    neg_log10_p: Floats
    excess_fraction: Floats
    """The factor that each row's case weight has been multiplied by."""
    excess_z: float
    """The largest z-score, over the frequency classes, of the cases' excess over the null expectation."""

    @property
    def residuals(self) -> Floats:
        """The residuals of the intercept-only model, up to a constant factor."""
        return self.case_weights - self.control_weights / PARAMETERS.control_ratio


@dataclass(frozen=True)
class Design:
    """The columns of `matrix` are `features`, less `means` and over `sds`. A missing value is 0."""

    features: Sequence[Feature]
    matrix: Floats
    means: Floats
    sds: Floats

    def select_columns(self, columns: Ints) -> Design:
        features = [self.features[column] for column in columns.tolist()]
        return Design(features, self.matrix[:, columns], self.means[columns], self.sds[columns])


def pool_samples(samples: Sequence[CaseControlSample]) -> TrainingRows:
    frequency_class = np.concatenate([sample.variants.frequency_class for sample in samples])
    observed = np.concatenate([sample.case_weights for sample in samples])
    expected = np.concatenate([sample.null_case_weights for sample in samples])
    variant_counts = np.concatenate([sample.variant_counts for sample in samples])
    block = np.concatenate([_get_block_indices(sample) for sample in samples])

    def sum_by_class(values: Floats) -> Floats:
        return np.asarray(np.maximum(np.bincount(frequency_class, values), _TINY)[frequency_class])

    # A class of many null variants has many cases by chance, which would dilute the others.
    excess_fraction = np.maximum(1 - sum_by_class(expected) / sum_by_class(observed), PARAMETERS.min_excess_fraction)
    case_weights = observed * excess_fraction
    class_indicators = np.eye(len(FREQUENCY_CLASSES))[frequency_class]
    return TrainingRows(
        case_weights=case_weights,
        control_weights=PARAMETERS.control_ratio
        * sum_by_class(case_weights)
        * (variant_counts / sum_by_class(variant_counts)),
        variant_counts=variant_counts,
        frequency_class=frequency_class,
        block=block,
        neg_log10_p=np.concatenate([sample.variants.neg_log10_p for sample in samples]),
        excess_fraction=excess_fraction,
        excess_z=float(compute_marginal_z(sum_block_scores(class_indicators, observed - expected, block)).max()),
    )


def standardise_features(features: Sequence[Feature], matrix: Floats, weights: Floats) -> Design:
    """Return the columns of `matrix` that vary, standardised over their known values. `matrix` is overwritten."""
    row_weights, is_missing = (weights / weights.sum()).astype(np.float32), np.isnan(matrix)
    known_weight = np.maximum(row_weights @ ~is_missing, np.float32(_TINY))
    # Relative to one of its own values, a constant column is exactly 0.
    origin_rows = (is_missing | (row_weights == 0)[:, None]).argmin(axis=0)
    origin = np.nan_to_num(matrix[origin_rows, np.arange(matrix.shape[1])])
    matrix -= origin
    matrix[is_missing] = 0
    shift = row_weights @ matrix / known_weight
    matrix -= shift
    matrix[is_missing] = 0
    sds = np.sqrt(row_weights @ np.square(matrix) / known_weight)
    varying_columns = np.flatnonzero(sds)
    is_covariate = np.array([feature.kind == "study" for feature in features])
    sds = np.maximum(sds, np.where(is_covariate, PARAMETERS.min_covariate_sd, _TINY), dtype=np.float32)
    np.divide(matrix, sds, out=matrix, where=sds > _TINY)
    return Design(features, matrix, origin + shift, sds).select_columns(varying_columns)


def _get_block_indices(sample: CaseControlSample) -> Ints:
    return sample.variants.pos // PARAMETERS.block_bases * len(CHROMOSOMES) + CHROMOSOMES.index(sample.variants.chrom)
