"""What the enrichment tests read at each gene beside the design matrix: confounders, and the user's tracks."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import pyarrow as pa

from gwasprio_dask.features.annotations import TILE_BASES, Annotations, PreparedAnnotation
from gwasprio_dask.features.builtin import BuiltInSource
from gwasprio_dask.features.gene_features import EXPRESSION_SUMMARY, GeneFeatures
from gwasprio_dask.features.variants import Variants
from gwasprio_dask.genes.association import GENE_FLANK_BASES
from gwasprio_dask.genes.score import compute_log_lengths
from gwasprio_dask.genome import CHROMOSOMES, Build
from gwasprio_dask.stats.arrays import Floats, Ints

_KNOT_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
# Chromatin states are left out: they are specific to tissues, so they would absorb the effects under test.
_CONFOUNDING_LAYERS = (
    *("recombination rate", "LD score", "regional allele frequency", "density of common variants"),
    *("gene bodies", "coding exons"),
)
_CONFOUNDING_EXTENTS = ("over 0.06 cM", "over 1 Mb")


def build_covariates(annotations: Annotations, associations: pa.Table) -> Floats:
    """Return a row of covariates for each row of `associations`. The columns may be collinear."""
    features, genes = annotations.load_gene_features(), associations["gene"].to_numpy()
    summary_rows = np.flatnonzero(features.kinds == EXPRESSION_SUMMARY)
    expression_rows = [row for row in summary_rows if features.names[row].startswith("mean")]
    regional = _compute_regional_covariates(annotations.genes, annotations.build)[genes]
    return np.column_stack(
        [
            np.ones(len(genes)),
            _build_linear_spline(compute_log_lengths(features.genes)[genes]),
            _build_linear_spline(np.log(associations["variant_count"].to_numpy())),
            np.nan_to_num(regional),
            np.isnan(regional),  # such as on X, which has no LD scores
            features.values[expression_rows][:, genes].T,
            features.is_known[expression_rows][:, genes].T,
        ]
    )


def compute_track_values(annotations: Annotations, features: GeneFeatures) -> tuple[list[str], Floats]:
    """Return the name of each layer of the user's tracks, and its mean over each gene's window (layers by genes).

    The mean is NaN on a chromosome that the track does not cover.
    """
    names, blocks = [], [np.empty((0, len(features.genes)))]
    for name, track in annotations.tracks.items():
        manifest = track.read_manifest()
        names += [f"{name}: {layer}" if layer else name for layer in manifest["layers"]]
        block = np.full((len(manifest["layers"]), len(features.genes)), np.nan)
        for chrom in manifest["chromosomes"]:
            genes = annotations.get_chromosome_genes(chrom)
            first, last = np.maximum(genes.first_base - GENE_FLANK_BASES, 0), genes.last_base + GENE_FLANK_BASES
            block[:, genes.index] = list(_iter_window_means(track, chrom, first, last))
        blocks.append(block)
    return names, np.concatenate(blocks)


def _iter_window_means(track: PreparedAnnotation, chrom: str, first: Ints, last: Ints) -> Iterator[Floats]:
    manifest = track.read_manifest()
    if manifest["per_variant"]:
        pos = track.read_table(chrom)["pos"].to_numpy()
        for values in track.iter_columns(chrom, pos, manifest["layers"]):
            counts = _sum_in_windows(pos, np.isfinite(values).astype(float), first, last)
            yield _sum_in_windows(pos, np.nan_to_num(values), first, last) / np.where(counts, counts, np.nan)
    else:
        first_tile, last_tile = first // TILE_BASES, last // TILE_BASES
        for tiles, sums in track.iter_tile_sums(chrom):
            yield _sum_in_windows(tiles, sums, first_tile, last_tile) / ((last_tile - first_tile + 1) * TILE_BASES)


def _sum_in_windows(pos: Ints, values: Floats, first: Ints, last: Ints) -> Floats:
    prefix_sums = np.append(0, np.cumsum(values, dtype=float))
    return np.asarray(prefix_sums[pos.searchsorted(last, side="right")] - prefix_sums[pos.searchsorted(first)])


def _build_linear_spline(values: Floats) -> Floats:
    return np.column_stack([values, np.maximum(values[:, None] - np.quantile(values, _KNOT_QUANTILES), 0)])


@lru_cache(2)
def _compute_regional_covariates(genes: PreparedAnnotation, build: Build) -> Floats:
    """Return the built-in measures of LD and gene density at the centre of each gene (genes by measures)."""
    source, annotations = BuiltInSource(build), Annotations(build, genes)
    is_used = [
        feature.group in _CONFOUNDING_LAYERS and feature.extent in _CONFOUNDING_EXTENTS for feature in source.features
    ]
    covariates = np.empty((len(genes.read_table("genes")), sum(is_used)))
    for chrom in CHROMOSOMES:
        located = annotations.get_chromosome_genes(chrom)
        if len(located.index):
            centres = (located.first_base + located.last_base) // 2
            points = Variants(chrom, centres, np.zeros(len(centres)), located.index)
            covariates[located.index] = np.array(list(source.iter_values(points)))[is_used].T
    return covariates
