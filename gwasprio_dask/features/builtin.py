"""Features that need no input from the user: counts of nearby genes, and the packaged LD and functional tiles.

The tiles are averaged over windows that follow the genetic map. `data/features/README.md` gives the source and licence
of each layer.
"""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from cachetools import cached

from gwasprio_dask.features.annotations import TILE_BASES, Annotations, ChromosomeGenes
from gwasprio_dask.features.source import Feature, FeatureKind, Quantity, Transform, make_missing_values
from gwasprio_dask.features.variants import Variants, is_in_long_range_ld, is_in_mhc
from gwasprio_dask.formats.reference_data import MAPPED_CHROMOSOMES, interpolate_centimorgans
from gwasprio_dask.formatting import format_bases
from gwasprio_dask.genome import Build
from gwasprio_dask.stats.arrays import Floats, Ints

BUILTIN_TILE_BASES = 10_000

SOURCE_CITATIONS = (
    "recombination rate (SHAPEIT 4.2.2's map; Delaneau et al., 2019)",
    "regional LD score, allele frequency and density of HapMap 3 variants (1000 Genomes Europeans;"
    " Bulik-Sullivan et al., 2015)",
    "coding exons (Ensembl 75; Flicek et al., 2014)",
    "gene constraint (gnomAD 2; Karczewski et al., 2020)",
    "fine-mapped eQTLs of 49 tissues (GTEx Consortium, 2020)",
    "five classes of candidate regulatory element (ENCODE Project Consortium, 2020)",
    "chromatin states (Roadmap Epigenomics Consortium, 2015)",
)

NEARBY_GENES_GROUP = "genes nearby"
GENE_WINDOW_RADII = {"inside a gene": 0} | {f"genes within {kb} kb": kb * 1000 for kb in (20, 100, 500)}
MAX_ANNOTATED_DISTANCE = 100_000

_GENE_COUNT = Quantity("genes", "log1p", "{:.3g}", ("fewer", "more"))

_MIN_RECOMBINATION_RATE = 0.02  # cM per Mb; the map has regions with a rate of 0


@dataclass(frozen=True)
class Layer:
    """A quantity that is stored for each tile, as an integer multiple of `step`."""

    column: str
    name: str
    kind: FeatureKind
    step: float
    quantity: Quantity


@dataclass(frozen=True)
class Window:
    """A region around a tile. Each side ends after `max_tiles` or `max_centimorgans`, whichever comes first."""

    name: str
    max_tiles: int
    max_centimorgans: float = np.inf


def _make_linkage_layer(
    column: str, name: str, step: float, transform: Transform, template: str, unit: str = ""
) -> Layer:
    return Layer(column, name, "linkage", step, Quantity(name, transform, template, ("lower", "higher"), unit))


def _make_coverage_layer(column: str, name: str, subject: str, step: float = 0.01) -> Layer:
    return Layer(column, name, "function", step, Quantity(subject, "root", "{:.1%}", unit="of bases"))


# The recombination rate is not stored: it is computed from the genetic map.
RECOMBINATION = _make_linkage_layer("recombination", "recombination rate", 0.001, "log", "{:.2g}", "cM/Mb")
LD_SCORE = _make_linkage_layer("log_ld_score", "LD score", 0.05, "log", "{:.1f}")

LAYERS = (
    RECOMBINATION,
    LD_SCORE,
    _make_linkage_layer("frequency", "regional allele frequency", 0.01, "none", "{:.2f}"),
    _make_linkage_layer("hapmap", "density of common variants", 1, "root", "{:.1f}", "in 10 kb"),
    _make_coverage_layer("genes", "gene bodies", "sequence in genes"),
    _make_coverage_layer("exons", "coding exons", "coding sequence", 0.005),
    _make_coverage_layer("intolerant_genes", "loss-intolerant genes", "sequence in loss-intolerant genes"),
    _make_coverage_layer(
        "intolerant_exons", "loss-intolerant exons", "coding sequence of loss-intolerant genes", 0.005
    ),
    _make_coverage_layer("missense_genes", "missense-constrained genes", "sequence in missense-constrained genes"),
    Layer("eqtls", "eQTLs", "function", 0.1, Quantity("eQTLs", "root", "{:.2f}", ("fewer", "more"), "in 10 kb")),
    _make_coverage_layer("prom", "promoters", "promoter-like sequence"),
    _make_coverage_layer("enhP", "proximal enhancers", "proximal enhancer sequence"),
    _make_coverage_layer("enhD", "distal enhancers", "distal enhancer sequence"),
    _make_coverage_layer("CTCF", "CTCF sites", "CTCF-bound sequence"),
    _make_coverage_layer("K4m3", "H3K4me3 sites", "open H3K4me3 sequence"),
    _make_coverage_layer("aorta", "aorta chromatin", "active chromatin in aorta", 0.02),
    _make_coverage_layer("b_cell", "B-cell chromatin", "active chromatin in B cells", 0.02),
    _make_coverage_layer("t_cell", "T-cell chromatin", "active chromatin in T cells", 0.02),
    _make_coverage_layer("blood_stem_cell", "blood stem-cell chromatin", "active chromatin in blood stem cells", 0.02),
    _make_coverage_layer("transcribed", "transcribed chromatin", "transcribed chromatin", 0.02),
)


# An association extends as far as LD does, and LD decays with genetic distance.
WINDOWS = (Window("10 kb", 0), Window("0.06 cM", 100, 0.03), Window("0.3 cM", 100, 0.15), Window("1 Mb", 50))


def format_feature_name(layer: Layer, window: Window) -> str:
    return f"{layer.name} over {window.name}"


LOCAL_LD_FEATURE = format_feature_name(LD_SCORE, WINDOWS[0])


@dataclass(frozen=True)
class GeneSource:
    """The number of genes within each of `GENE_WINDOW_RADII` of a variant's tile."""

    annotations: Annotations
    tile_bases = TILE_BASES
    features = tuple(
        Feature(
            name,
            NEARBY_GENES_GROUP,
            "function",
            _GENE_COUNT,
            extent=f"within {format_bases(radius)}" if radius else "at the variant",
            marks_annotated=radius <= MAX_ANNOTATED_DISTANCE,
        )
        for name, radius in GENE_WINDOW_RADII.items()
    )

    def covers_chromosome(self, chrom: str) -> bool:
        return len(self.annotations.get_chromosome_genes(chrom).index) > 0

    def iter_values(self, variants: Variants) -> Iterator[Floats]:
        genes, centres = self.annotations.get_chromosome_genes(variants.chrom), compute_tile_centres(variants.pos)
        for radius in GENE_WINDOW_RADII.values():
            if len(genes.index):
                yield np.log1p(count_genes(genes, centres, radius).astype(np.float32))
            else:
                yield make_missing_values(variants)


@dataclass(frozen=True)
class BuiltInSource:
    """The mean of each of `LAYERS` over each of `WINDOWS`.

    Linkage features are missing in regions of long-range LD, which are prone to stratification.
    """

    build: Build
    tile_bases = BUILTIN_TILE_BASES
    features = tuple(
        Feature(format_feature_name(layer, window), layer.name, layer.kind, layer.quantity, f"over {window.name}")
        for window in WINDOWS
        for layer in LAYERS
    )

    def covers_chromosome(self, chrom: str) -> bool:
        """Return whether `chrom` is an autosome: X has no LD scores or eQTLs."""
        return chrom.isdigit()

    def iter_values(self, variants: Variants) -> Iterator[Floats]:
        if variants.chrom not in MAPPED_CHROMOSOMES:
            yield from (make_missing_values(variants) for _ in self.features)
            return
        tiles = variants.pos // BUILTIN_TILE_BASES
        yield from _compute_tile_features(self.build, variants.chrom).take(tiles, axis=1, mode="clip")


def compute_tile_centres(pos: Ints) -> Ints:
    return pos // TILE_BASES * TILE_BASES + TILE_BASES // 2


def count_genes(genes: ChromosomeGenes, pos: Ints, radius: int) -> Ints:
    """Return the number of genes within `radius` bases of each of the sorted positions `pos`."""
    entry_counts = np.bincount(np.searchsorted(pos, genes.first_base - radius), minlength=len(pos) + 1)
    exit_counts = np.bincount(np.searchsorted(pos, genes.last_base + radius, side="right"), minlength=len(pos) + 1)
    return np.cumsum(entry_counts - exit_counts)[:-1]


def get_features_path(build: Build) -> Path:
    """Return the path of the tile file for `build`.

    It has a row group for each of chromosomes 1 to 22 and X, a row for each tile and a column for each layer.
    """
    return Path(__file__).parent.parent / "data" / "features" / f"tiles.{build}.parquet"


def get_local_log_ld_scores(build: Build, variants: Variants) -> Floats:
    """Return the values of the feature `LOCAL_LD_FEATURE`."""
    if variants.chrom not in MAPPED_CHROMOSOMES:
        return make_missing_values(variants)
    values = _compute_tile_features(build, variants.chrom)[LAYERS.index(LD_SCORE)]
    return np.asarray(values.take(variants.pos // BUILTIN_TILE_BASES, mode="clip"))


def get_ld_scores(build: Build, chrom: str, pos: Ints) -> Floats:
    """Return the typical European LD score of common variants over 30 kb; NaN in the MHC and off the autosomes."""
    if not chrom.isdigit():
        return np.full(len(pos), np.nan)
    steps = np.diff(_read_cumulative_sums(build, chrom)[LD_SCORE.column]).take(pos // BUILTIN_TILE_BASES, mode="clip")
    return np.where(is_in_mhc(chrom, pos), np.nan, np.exp(steps * LD_SCORE.step))


@cached({}, condition=threading.Condition())
def _compute_tile_features(build: Build, chrom: str) -> Floats:
    """Return a matrix of features by tiles. All traits share the cached result, which is 100 MB for a genome."""
    cumulative_sums = _read_cumulative_sums(build, chrom)
    tile_count = len(cumulative_sums[RECOMBINATION.column]) - 1
    features = np.full((len(WINDOWS), len(LAYERS), tile_count), np.nan, dtype=np.float32)
    centres = interpolate_centimorgans(build, chrom, (np.arange(tile_count) + 0.5) * BUILTIN_TILE_BASES)
    is_long_range = is_in_long_range_ld(chrom, np.arange(tile_count) * BUILTIN_TILE_BASES, build)
    for window, window_features in zip(WINDOWS, features, strict=True):
        start, stop = _find_window_bounds(centres, window)
        inverse_width = 1 / (stop - start).astype(np.float32)
        for layer, values in zip(LAYERS, window_features, strict=True):
            if (sums := cumulative_sums.get(layer.column)) is not None:
                mean_steps = (sums.take(stop) - sums.take(start)).astype(np.float32) * inverse_width
                values[:] = _transform_layer(layer, mean_steps)
            if layer.kind == "linkage":
                values[is_long_range] = np.nan
    return features.reshape(-1, tile_count)


def _transform_layer(layer: Layer, mean_steps: Floats) -> Floats:
    mean = mean_steps * np.float32(layer.step)
    if layer is RECOMBINATION:
        return np.asarray(np.log(np.maximum(mean, np.float32(_MIN_RECOMBINATION_RATE))))
    return np.sqrt(mean) if layer.quantity.transform == "root" else mean


@cache
def _read_cumulative_sums(build: Build, chrom: str) -> dict[str, Ints]:
    """Return, for each layer with data on `chrom`, its cumulative sum at each tile edge."""
    with pq.ParquetFile(get_features_path(build)) as file:
        table = file.read_row_group(MAPPED_CHROMOSOMES.index(chrom), use_threads=False)
    sums: dict[str, Ints] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.null_count == 0:
            sums[name] = np.zeros(len(table) + 1, dtype=np.int32)
            np.cumsum(column.to_numpy(), dtype=np.int32, out=sums[name][1:])
    edge_centimorgans = interpolate_centimorgans(build, chrom, np.arange(len(table) + 1) * BUILTIN_TILE_BASES)
    steps_per_centimorgan = 1e6 / BUILTIN_TILE_BASES / RECOMBINATION.step
    sums[RECOMBINATION.column] = np.rint(edge_centimorgans * steps_per_centimorgan).astype(np.int32)
    return sums


def _find_window_bounds(centres: Floats, window: Window) -> tuple[Ints, Ints]:
    """Return the half-open tile range [start, stop) of each tile's `window`. `centres` are in centimorgans."""
    tiles = np.arange(len(centres))
    start, stop = np.maximum(tiles - window.max_tiles, 0), np.minimum(tiles + window.max_tiles + 1, len(tiles))
    if np.isfinite(window.max_centimorgans):
        start = np.maximum(start, np.searchsorted(centres, centres - window.max_centimorgans))
        stop = np.minimum(stop, np.searchsorted(centres, centres + window.max_centimorgans, side="right"))
    return start, stop
