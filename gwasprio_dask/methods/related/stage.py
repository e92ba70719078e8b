"""The second stage of the prior: non-decreasing splines from each selected trait's evidence to log-odds."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

import numpy as np
from pydantic import Field
from scipy import special

from gwasprio_dask.features.variants import Study, Variants
from gwasprio_dask.lake.manifests import Record
from gwasprio_dask.methods.joint.sampling import CaseControlSample, draw_case_control_sample, pool_samples
from gwasprio_dask.methods.related.alignment import Alignment, align_trait
from gwasprio_dask.methods.related.evidence import (
    TILE_LENGTHS,
    Bounds,
    Evidence,
    clip_unsupported_peaks,
    compute_neighbourhood_maxima,
)
from gwasprio_dask.methods.related.parameters import PARAMETERS
from gwasprio_dask.methods.related.statistics import load_statistics
from gwasprio_dask.stats.arrays import Floats, Ints
from gwasprio_dask.stats.bounded_logistic import fit_bounded_logistic

_LOOKUP_TABLE_STEPS = 4096

type Features = dict[str, Floats]


class EvidenceSource(IntEnum):
    """Where a variant's related evidence comes from. Each source is a separate normalisation group."""

    NONE = 0
    NEIGHBOURS = 1
    VARIANT = 2


class Spline(Record, frozen=True):
    """Piecewise linear, and constant outside the knots."""

    knots: tuple[float, ...]
    heights: tuple[float, ...]

    def evaluate(self, values: Floats) -> Floats:
        """Return 0, the mean over controls, for NaN. A lookup table is several times faster than interpolation."""
        first, last = self.knots[0], self.knots[-1]
        index = values - first
        index *= _LOOKUP_TABLE_STEPS / (last - first)
        index += 0.5
        index = np.fmin(index.clip(0, _LOOKUP_TABLE_STEPS, out=index), _LOOKUP_TABLE_STEPS + 1, out=index)
        return np.asarray(_build_lookup_table(self.knots, self.heights).take(index.astype(np.intp)))


class TraitModel(Record, frozen=True):
    """One fold's model of one related trait. Splines are by feature name."""

    bounds: Bounds
    direction: int
    splines: dict[str, Spline] = Field(default_factory=dict)
    """For variants that any selected trait has."""
    neighbour_splines: dict[str, Spline] = Field(default_factory=dict)
    """For variants that all lack."""


class Stage(Record, frozen=True):
    """One fold's second stage, as a run's manifest stores it."""

    traits: dict[str, TraitModel] = Field(default_factory=dict)
    offsets: tuple[float, float, float] = (0, 0, 0)
    """For each `EvidenceSource`, the log-odds to add so that the prior odds keep their mean."""
    first_stage_scale: float = 1.0
    """The factor on the first stage's coefficients. It is below 1 where related traits repeat the annotations."""


@dataclass(frozen=True)
class StageSample:
    """A chromosome's case-control sample, with the target's z and each related trait's statistics at its rows."""

    rows: CaseControlSample
    z: Floats
    alignments: dict[str, Alignment]
    neighbourhood_maxima: dict[tuple[str, str], Floats]
    """By trait and neighbourhood."""


@dataclass(frozen=True)
class StagePrediction:
    contributions: dict[str, Floats]
    """What each trait adds to the log-odds."""
    source: Ints


def draw_stage_sample(variants: Variants, target: Study, related: dict[str, Study]) -> StageSample:
    """Oversample controls with a large |y|, since those few variants take most of the weight."""
    alignments = {name: align_trait(target, study, variants.chrom) for name, study in related.items()}
    max_abs_y = np.max([np.fmax(np.abs(alignment.y), 0) for alignment in alignments.values()], axis=0)
    importance = 1 + np.minimum(max_abs_y, PARAMETERS.max_importance_z) ** 4 / PARAMETERS.max_importance_z
    sample = draw_case_control_sample(variants, target.build, importance)
    rows = sample.variants.row
    maxima = {
        (name, key): compute_neighbourhood_maxima(variants.pos, alignment.y, alignment.is_eligible, length)[rows]
        for name, alignment in alignments.items()
        for key, length in TILE_LENGTHS.items()
    }
    z = load_statistics(target, variants.chrom).z[rows]
    return StageSample(sample, z, {name: alignment[rows] for name, alignment in alignments.items()}, maxima)


def fit_stage(plan: Stage, samples: Sequence[StageSample], first_stage: Floats) -> tuple[Stage, StagePrediction]:
    """Fit the splines of the traits in `plan`, given the samples' log-odds from annotations, and predict the samples.

    The stage omits a trait whose splines are all flat.
    """
    rows, z = pool_samples([sample.rows for sample in samples]), np.concatenate([sample.z for sample in samples])
    evidence, neighbour_features, variant_features = {}, {}, {}
    for name, model in plan.traits.items():
        evidence[name] = Evidence(z, Alignment.concatenate([s.alignments[name] for s in samples]), model.bounds)
        maxima = {key: np.concatenate([s.neighbourhood_maxima[name, key] for s in samples]) for key in TILE_LENGTHS}
        neighbour_features[name] = {key: evidence[name].compute_neighbour_feature(maxima[key]) for key in maxima}
        # Given the variant's own statistic, "near" adds nothing.
        variant_features[name] = evidence[name].get_variant_features(model.direction)
        variant_features[name]["far"] = neighbour_features[name]["far"]
    source = _classify_sources(evidence.values())

    is_direct, has_evidence = source == EvidenceSource.VARIANT, source != EvidenceSource.NONE
    cases, controls = rows.case_weights, rows.control_weights
    if not (cases[is_direct].any() and controls[is_direct].any()):
        return Stage(), StagePrediction({}, source)
    splines, offset, scale = _fit_splines(variant_features, first_stage, cases * is_direct, controls * is_direct)
    # All variants train the model for those that every trait lacks, since these may be few.
    neighbour_splines, neighbour_offset, _ = _fit_splines(
        neighbour_features, first_stage, cases * has_evidence, controls * has_evidence
    )
    traits = {
        name: model.model_copy(update={"splines": splines[name], "neighbour_splines": neighbour_splines[name]})
        for name, model in plan.traits.items()
        if splines[name]
    }
    source = _classify_sources([evidence[name] for name in traits or plan.traits])
    contributions = {
        name: _predict_trait(model, variant_features[name] | neighbour_features[name], source)
        for name, model in traits.items()
    }
    # One factor serves all variants, and those without the traits' own statistics need the first stage whole.
    mean_scale = float(np.average(np.where(is_direct, min(scale, 1), 1), weights=controls))
    stage = Stage(traits=traits, offsets=(0, neighbour_offset, offset), first_stage_scale=mean_scale)
    return stage, StagePrediction(contributions, source)


def apply_stage(
    stage: Stage, target: Study, related: dict[str, Study], chrom: str, rows: Ints | None = None
) -> StagePrediction:
    """Predict a chromosome's variants, or its sorted `rows`, which then have only each other as neighbours."""
    index = slice(None) if rows is None else rows
    z, pos = load_statistics(target, chrom).z[index], target.read_positions(chrom)[index]
    evidence = {}
    for name, model in stage.traits.items():
        alignment = clip_unsupported_peaks(pos, z, align_trait(target, related[name], chrom, rows), model.bounds)
        evidence[name] = Evidence(z, alignment, model.bounds)
    source = _classify_sources(evidence.values())
    has_indirect = bool((source == EvidenceSource.NEIGHBOURS).any())
    contributions = {}
    for name, model in stage.traits.items():
        trait, features = evidence[name], evidence[name].get_variant_features(model.direction)
        for key in TILE_LENGTHS.keys() & {*model.splines, *(model.neighbour_splines if has_indirect else ())}:
            maxima = compute_neighbourhood_maxima(pos, trait.alignment.y, trait.is_neighbour, TILE_LENGTHS[key])
            features[key] = trait.compute_neighbour_feature(maxima)
        contributions[name] = _predict_trait(model, features, source)
    return StagePrediction(contributions, source)


def _classify_sources(evidence: Collection[Evidence]) -> Ints:
    direct = np.any([trait.is_direct for trait in evidence], axis=0) * np.uint8(EvidenceSource.VARIANT)
    indirect = np.any([trait.is_indirect for trait in evidence], axis=0) * np.uint8(EvidenceSource.NEIGHBOURS)
    return np.asarray(np.maximum(direct, indirect))


def _predict_trait(model: TraitModel, features: Features, source: Ints) -> Floats:
    log_odds = np.zeros(len(source), dtype=np.float32)
    for key, spline in model.splines.items():
        log_odds += spline.evaluate(features[key])
    if len(rows := np.flatnonzero(source == EvidenceSource.NEIGHBOURS)):
        log_odds[rows] = sum(spline.evaluate(features[key][rows]) for key, spline in model.neighbour_splines.items())
    return log_odds


def _fit_splines(
    features: dict[str, Features], first_stage: Floats, cases: Floats, controls: Floats
) -> tuple[dict[str, dict[str, Spline]], float, float]:
    """Return each trait's non-flat splines, the offset that makes their mean odds 1, and `first_stage`'s slope.

    A spline is a sum of ramps, one for each interval between knots, with non-negative coefficients.
    """
    keys, knots = [(name, key) for name in features for key in features[name]], dict(PARAMETERS.spline_knots)
    ramps, ramp_means = [], []
    for name, key in keys:
        values, lower, upper = features[name][key][:, None], np.array(knots[key][:-1]), np.array(knots[key][1:])
        ramp, known_controls = np.clip(values, lower, upper) - lower, controls * ~np.isnan(values[:, 0])
        ramp_means.append(known_controls @ np.nan_to_num(ramp) / max(float(known_controls.sum()), 1e-30))
        ramps.append(np.nan_to_num(ramp - ramp_means[-1]))
    design = np.column_stack([*ramps, first_stage - np.average(first_stage, weights=controls)])
    _, coefficients = fit_bounded_logistic(design, cases, controls, PARAMETERS.alpha, np.ones(design.shape[1], bool))

    splines: dict[str, dict[str, Spline]] = {name: {} for name in features}
    slope_groups = np.split(coefficients[:-1], np.cumsum([len(means) for means in ramp_means])[:-1])
    for (name, key), slopes, means in zip(keys, slope_groups, ramp_means, strict=True):
        heights = (np.append(0, np.cumsum(slopes * np.diff(knots[key]))) - slopes @ means).round(4)
        if heights[-1] > heights[0]:
            splines[name][key] = Spline(knots=knots[key], heights=heights.tolist())
    offset = -float(special.logsumexp(design[:, :-1] @ coefficients[:-1], b=controls / controls.sum()))
    return splines, offset, float(coefficients[-1])


@lru_cache(512)
def _build_lookup_table(knots: tuple[float, ...], heights: tuple[float, ...]) -> Floats:
    """The last entry is for NaN."""
    grid = np.linspace(knots[0], knots[-1], _LOOKUP_TABLE_STEPS + 1)
    return np.append(np.interp(grid, knots, heights), 0).astype(np.float32)
