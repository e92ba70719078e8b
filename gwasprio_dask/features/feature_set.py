"""The combined features of a run, and the sources for study covariates and user-supplied tracks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from gwasprio_dask.features.annotations import TILE_BASES, Annotations, PreparedAnnotation
from gwasprio_dask.features.builtin import MAX_ANNOTATED_DISTANCE, BuiltInSource, GeneSource
from gwasprio_dask.features.source import Feature, FeatureSource, Quantity, Transform, make_missing_values
from gwasprio_dask.features.variants import RARE_FREQUENCY_THRESHOLD, Variants
from gwasprio_dask.stats.arrays import Floats, Mask, compute_window_sums, find_occupied_bins

FREQUENCY, SAMPLE_SIZE, IMPUTATION_QUALITY = "minor allele frequency", "sample size", "imputation quality"

# Lower bounds, so that outliers such as an N of 3 cannot dominate a fit. INFO is also capped at 1.
_MIN_FREQUENCY, _MIN_RELATIVE_N, _MIN_INFO = 1e-4, 0.1, 0.3

# Window radii in tiles. Signal spreads through LD, so the wide scales matter as much as the narrow ones.
TRACK_SCALES = {"2 kb": 0, "10 kb": 2, "100 kb": 25, "1 Mb": 250}
_TRACK_RADII = np.array(list(TRACK_SCALES.values()), dtype=np.int32)
_WINDOW_BASES = (TILE_BASES * (2 * _TRACK_RADII[:, None] + 1)).astype(np.float32)


@dataclass(frozen=True)
class FeatureSet:
    sources: Sequence[FeatureSource]

    @classmethod
    def from_annotations(cls, annotations: Annotations, *, builtin: bool) -> Self:
        sources: list[FeatureSource] = [GeneSource(annotations), StudySource()]
        if builtin:
            sources.append(BuiltInSource(annotations.build))
        return cls([*sources, *(make_track_source(name, track) for name, track in annotations.tracks.items())])

    @property
    def features(self) -> list[Feature]:
        return [feature for source in self.sources for feature in source.features]

    def iter_values(self, variants: Variants) -> Iterator[Floats]:
        for source in self.sources:
            yield from source.iter_values(variants)

    def build_matrix(self, variants: Variants) -> Floats:
        """Return a dense matrix of variants by features. Use it only for small samples of `variants`."""
        return np.array(list(self.iter_values(variants)), dtype=np.float32).T

    def compute_weighted_sum(
        self, variants: Variants, coefficients: Mapping[str, float], means: Mapping[str, float]
    ) -> tuple[Floats, Mask]:
        """Return each variant's sum of contributions, and whether it is annotated."""
        total, is_annotated = np.zeros(len(variants), dtype=np.float32), np.zeros(len(variants), dtype=bool)
        for tile_bases in dict.fromkeys(source.tile_bases for source in self.sources):
            sources = [
                source for source in self.sources if source.tile_bases == tile_bases and _is_used(source, coefficients)
            ]
            if sources and tile_bases:
                # A dense study has many variants per tile, so evaluate only the first in each.
                first_rows, variant_counts = find_occupied_bins(variants.pos, tile_bases)
                tile_totals, is_tile_annotated = _sum_contributions(sources, variants[first_rows], coefficients, means)
                total += np.repeat(tile_totals, variant_counts)
                is_annotated |= np.repeat(is_tile_annotated, variant_counts)
            elif sources:
                variant_totals, is_variant_annotated = _sum_contributions(sources, variants, coefficients, means)
                total += variant_totals
                is_annotated |= is_variant_annotated
        return total, is_annotated


def _make_covariate(
    name: str, group: str, transform: Transform, template: str, extent: str = "", unit: str = ""
) -> Feature:
    return Feature(name, group, "study", Quantity(group, transform, template, ("lower", "higher"), unit), extent)


@dataclass(frozen=True)
class StudySource:
    """Covariates of a variant's power: its frequency, sample size and imputation quality.

    Rare and common variants are normalised separately, so each frequency class has its own features.
    """

    tile_bases = 0
    features = (
        _make_covariate("frequency of common variants", FREQUENCY, "none", "{:.2g}", "for a common variant"),
        _make_covariate("log frequency of common variants", FREQUENCY, "log", "{:.2g}", "for a common variant"),
        _make_covariate("log frequency of rare variants", FREQUENCY, "log", "{:.2g}", "for a rare variant"),
        _make_covariate(SAMPLE_SIZE, SAMPLE_SIZE, "log", "{:.0%}", unit="of the full sample"),
        _make_covariate(IMPUTATION_QUALITY, IMPUTATION_QUALITY, "none", "{:.2f}"),
    )

    def covers_chromosome(self, chrom: str) -> bool:
        return True

    def iter_values(self, variants: Variants) -> Iterator[Floats]:
        missing = make_missing_values(variants)
        if variants.minor_allele_frequency is None:
            yield from (missing, missing, missing)
        else:
            frequency = np.maximum(variants.minor_allele_frequency, np.float32(_MIN_FREQUENCY))
            is_rare, log_frequency = frequency < np.float32(RARE_FREQUENCY_THRESHOLD), np.log(frequency)
            yield np.where(is_rare, missing, frequency)
            yield np.where(is_rare, missing, log_frequency)
            yield np.where(is_rare, log_frequency, missing)
        yield missing if variants.relative_n is None else np.log(np.maximum(variants.relative_n, _MIN_RELATIVE_N))
        yield missing if variants.info is None else np.clip(variants.info, _MIN_INFO, 1)


@dataclass(frozen=True)
class IntervalSource:
    """The mean of each layer of an interval track, at each of `TRACK_SCALES`."""

    name: str
    track: PreparedAnnotation
    tile_bases = TILE_BASES

    @cached_property
    def features(self) -> Sequence[Feature]:
        return _make_interval_features(self.name, tuple(self.track.read_manifest()["layers"]))

    def covers_chromosome(self, chrom: str) -> bool:
        return chrom in self.track.read_manifest()["chromosomes"]

    def iter_values(self, variants: Variants) -> Iterator[Floats]:
        if not self.covers_chromosome(variants.chrom):
            yield from (make_missing_values(variants) for _ in self.features)
            return
        variant_tiles = variants.pos // TILE_BASES
        for stored_tiles, sums in self.track.iter_tile_sums(variants.chrom):
            means = compute_window_sums(stored_tiles, sums, variant_tiles, _TRACK_RADII)
            means /= _WINDOW_BASES
            # The square root keeps a few high values from dominating the fit.
            yield from np.copysign(np.sqrt(np.abs(means)), means)


@dataclass(frozen=True)
class TableSource:
    """The columns of a per-variant track."""

    name: str
    track: PreparedAnnotation
    tile_bases = 0

    @cached_property
    def features(self) -> Sequence[Feature]:
        names = [f"{self.name}: {layer}" for layer in self.track.read_manifest()["layers"]]
        extent = "at the variant, on a scale of 0 to 1"
        return [Feature(name, name, "supplied", Quantity(name), extent, marks_annotated=True) for name in names]

    def covers_chromosome(self, chrom: str) -> bool:
        return chrom in self.track.read_manifest()["chromosomes"]

    def iter_values(self, variants: Variants) -> Iterator[Floats]:
        return self.track.iter_columns(variants.chrom, variants.pos, self.track.read_manifest()["layers"])


def make_track_source(name: str, track: PreparedAnnotation) -> FeatureSource:
    return TableSource(name, track) if track.read_manifest()["per_variant"] else IntervalSource(name, track)


def compute_contribution(values: Floats, coefficient: float, mean: float) -> Floats:
    """Return a feature's contribution to the log-odds. A missing value is imputed as `mean`."""
    log_odds = values - mean
    log_odds *= coefficient
    np.copyto(log_odds, 0, where=np.isnan(log_odds))
    return log_odds


@lru_cache(4096)
def _make_interval_features(name: str, layers: tuple[str, ...]) -> list[Feature]:
    features = []
    for layer in layers:
        group = f"{name}: {layer}" if layer else name
        quantity = Quantity(group, "root", "{:.3g}", unit="per base")
        for scale, radius in TRACK_SCALES.items():
            marks_annotated = radius * TILE_BASES <= MAX_ANNOTATED_DISTANCE
            features.append(
                Feature(f"{group} ({scale})", group, "supplied", quantity, f"over {scale}", marks_annotated)
            )
    return features


def _is_used(source: FeatureSource, coefficients: Mapping[str, float]) -> bool:
    return any(feature.marks_annotated or feature.name in coefficients for feature in source.features)


def _sum_contributions(
    sources: Sequence[FeatureSource], variants: Variants, coefficients: Mapping[str, float], means: Mapping[str, float]
) -> tuple[Floats, Mask]:
    total, is_annotated = np.zeros(len(variants), dtype=np.float32), np.zeros(len(variants), dtype=bool)
    for source in sources:
        for feature, values in zip(source.features, source.iter_values(variants), strict=True):
            if feature.name in coefficients:
                total += compute_contribution(values, coefficients[feature.name], means[feature.name])
            if feature.marks_annotated:
                is_annotated |= np.abs(values) > 0
    return total, is_annotated
