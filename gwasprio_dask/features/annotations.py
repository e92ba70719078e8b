"""Read access to the prepared annotations in a lake."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from cachetools import LRUCache, cached
lazy from scipy import sparse

from gwasprio_dask.features.gene_features import GeneFeatures
from gwasprio_dask.features.variants import RelatedTrait, Study
from gwasprio_dask.genome import Build, get_chromosome_length
from gwasprio_dask.lake.layout import Dataset, make_sumstats_dataset
from gwasprio_dask.lake.manifests import RunManifest
from gwasprio_dask.lake.store import Json, Store
from gwasprio_dask.stats.arrays import Floats, Ints

TILE_BASES = 2000  # the resolution of track features
WINDOW_BEFORE, WINDOW_AFTER = 4999, 5000  # GenoWAP's 10 kb window around a variant, in bases
_EMPTY_GENE_LISTS = pa.chunked_array([], pa.list_(pa.int32()))


@dataclass(frozen=True)
class PreparedAnnotation:
    """One annotation dataset. It is content-addressed, so reads from it can be cached."""

    store: Store
    dataset: Dataset

    def read_table(self, name: str) -> pa.Table:
        """Read the table `name`, which may be a range of rows in a bundled file."""
        file_name, first_row, row_count = self.read_manifest().get("bundled", {}).get(name, (name, 0, None))
        return self.store.read_cached_table(self.dataset.get_file_key("annotations", file_name)).slice(
            first_row, row_count
        )

    @cached(LRUCache(1024), lock=threading.Lock())
    def read_manifest(self) -> Json:
        return self.store.read_json(self.dataset.manifest_key)

    def read_chromosome(self, chrom: str) -> pa.Table | None:
        return self.read_table(chrom) if chrom in self.read_manifest()["chromosomes"] else None

    def iter_tile_sums(self, chrom: str) -> Iterator[tuple[Ints, Floats]]:
        """Yield the tile indices and per-tile sums of each layer of an interval track. Omitted tiles sum to 0."""
        table = self.read_table(chrom)
        # A track prepared in lake format 1 has a row for every tile, and no "tile" column.
        tiles = table["tile"].to_numpy() if "tile" in table.column_names else np.arange(len(table))
        return ((tiles, table[str(layer)].to_numpy()) for layer in range(len(self.read_manifest()["layers"])))

    def _iter_layers(self, chrom: str, pos: Ints, layers: list[int]) -> Iterator[Floats]:
        """Yield the `layers` of a per-variant table at `pos`, with NaN where the table has no row."""
        table = self.read_chromosome(chrom)
        if table is None:
            yield from (np.full(len(pos), np.nan, dtype=np.float32) for _ in layers)
            return
        table_pos = table["pos"].to_numpy()
        rows = np.minimum(np.searchsorted(table_pos, pos), len(table_pos) - 1)
        is_present = table_pos[rows] == pos
        yield from (np.where(is_present, table[str(layer)].to_numpy()[rows], np.nan) for layer in layers)

    def iter_columns(self, chrom: str, pos: Ints, names: list[str]) -> Iterator[Floats]:
        """Yield the columns `names` of a per-variant table at `pos`. A missing value is NaN, or 0 if binary."""
        manifest = self.read_manifest()
        columns = self._iter_layers(chrom, pos, [manifest["layers"].index(name) for name in names])
        for name, values in zip(names, columns, strict=True):
            missing_is_zero = name in manifest["binary"] and chrom in manifest["chromosomes"]
            yield np.nan_to_num(values) if missing_is_zero else values

    def compute_scores(self, chrom: str, pos: Ints, build: Build) -> Floats:
        """Return GenoWAP's score at each of `pos`. Windows are clipped at the ends of the chromosome."""
        if self.read_manifest()["per_variant"]:
            return np.asarray(np.nan_to_num(next(self._iter_layers(chrom, pos, [0]))), dtype=float)
        if (sums := self.read_chromosome(chrom)) is None:
            return np.zeros(len(pos))
        window_last = np.minimum(pos + WINDOW_AFTER, get_chromosome_length(chrom, build))
        width = window_last - np.maximum(pos - WINDOW_BEFORE, 1) + 1
        means = np.interp(pos, sums["pos"].to_numpy(), sums["total"].to_numpy())
        means /= np.maximum(width, 1)
        # Rounding removes the error of the cumulative sums, so that a gap scores exactly 0.
        return np.asarray(means.round(8, out=means).clip(0, 1, out=means))


@dataclass(frozen=True)
class ChromosomeGenes:
    """The genes of one chromosome, sorted by `first_base`. `index` is each gene's row in the full gene table."""

    index: Ints
    first_base: Ints
    last_base: Ints

    def compute_distances(self, pos: int) -> Ints:
        return np.asarray(np.maximum(np.maximum(self.first_base - pos, pos - self.last_base), 0))

    def find_nearest(self, pos: int, max_count: int = 3, max_distance: int = 1_000_000) -> Ints:
        """Return the indices of up to `max_count` genes within `max_distance` bases of `pos`, nearest first."""
        distances = self.compute_distances(pos)
        candidates = np.flatnonzero(distances <= max_distance)
        return self.index[candidates[np.argsort(distances[candidates], kind="stable")[:max_count]]]


@dataclass(frozen=True)
class Annotations:
    """The annotations that one method needs for one trait. It holds only addresses, so it is cheap to serialise."""

    build: Build
    genes: PreparedAnnotation
    gene_sets: PreparedAnnotation | None = None
    classes: PreparedAnnotation | None = None
    scores: PreparedAnnotation | None = None
    tissue_scores: PreparedAnnotation | None = None
    tracks: dict[str, PreparedAnnotation] = field(default_factory=dict)
    related: dict[str, RelatedTrait] = field(default_factory=dict)
    ld_panel: PreparedAnnotation | None = None
    gene_features: PreparedAnnotation | None = None

    def load_gene_features(self) -> GeneFeatures:
        """Return the gene design matrix, which all tasks of a process share. The method must read "gene features"."""
        assert self.gene_features is not None
        return _load_gene_features(self.genes, self.gene_features)

    def get_chromosome_genes(self, chrom: str) -> ChromosomeGenes:
        return _read_chromosome_genes(self.genes, chrom)

    def get_coverage(self, chrom: str) -> tuple[bool, ...]:
        """Return whether the gene table, and then each track, has data on `chrom`."""
        track_coverage = (chrom in track.read_manifest()["chromosomes"] for track in self.tracks.values())
        return (len(self.get_chromosome_genes(chrom).index) > 0, *track_coverage)

    def get_gene_names(self, indices: Ints) -> list[str]:
        return list(self.genes.read_table("genes")["name"].take(indices).to_pylist())

    def get_gene_set_names(self) -> pa.Array:
        return self.gene_sets.read_table("gene_sets")["name"].chunk(0) if self.gene_sets else pa.array([], pa.string())

    def find_gene_set_indices(self, names: list[str]) -> Ints:
        return np.asarray(pc.index_in(pa.array(names, pa.string()), self.get_gene_set_names()))

    def build_membership_matrix(self, names: list[str] | None = None) -> sparse.csr_array:
        """Return a sparse matrix of gene sets by genes, for the sets in `names` or, by default, all sets."""
        gene_lists = self.gene_sets.read_table("gene_sets")["genes"] if self.gene_sets else _EMPTY_GENE_LISTS
        rows = None if names is None else self.find_gene_set_indices(names)
        return build_indicator_matrix(gene_lists, len(self.genes.read_table("genes")), rows)

    def iter_variant_columns(self, chrom: str, pos: Ints, *, binary_only: bool = False) -> Iterator[tuple[str, Floats]]:
        """Yield the name and the values at `pos` of each column of the per-variant tracks."""
        for name, track in self.tracks.items():
            if track.read_manifest()["per_variant"]:
                layers = track.read_manifest()["binary" if binary_only else "layers"]
                for layer, values in zip(layers, track.iter_columns(chrom, pos, layers), strict=True):
                    yield f"{name}: {layer}", values


def load_run_annotations(store: Store, manifest: RunManifest) -> Annotations:
    """Return the annotations and related traits that the run in `manifest` was fitted with."""
    prepared = {role: PreparedAnnotation(store, reference.dataset) for role, reference in manifest.annotations.items()}
    tracks = {role.removeprefix("track "): track for role, track in prepared.items() if role.startswith("track ")}
    related = {
        trait: RelatedTrait(Study(store, make_sumstats_dataset(trait, reference.version)), reference.named)
        for trait, reference in manifest.related.items()
    }
    return Annotations(
        build=manifest.build,
        genes=prepared["genes"],
        gene_sets=prepared.get("gene sets"),
        classes=prepared.get("classes"),
        scores=prepared.get("scores"),
        tissue_scores=prepared.get("tissue scores"),
        tracks=tracks,
        related=related,
        ld_panel=prepared.get("LD panel"),
        gene_features=prepared.get("gene features"),
    )


def build_indicator_matrix(lists: pa.ChunkedArray, column_count: int, rows: Ints | None = None) -> sparse.csr_array:
    """Convert `lists` of sorted column indices to a sparse matrix of ones, optionally only for `rows`."""
    selected = (lists if rows is None else lists.take(rows)).combine_chunks()
    ones = np.ones(len(selected.values), dtype=np.float32)
    return sparse.csr_array(
        (ones, selected.values.to_numpy(), selected.offsets.to_numpy()), (len(selected), column_count)
    )


@cached(LRUCache(2), condition=threading.Condition())
def _load_gene_features(genes: PreparedAnnotation, features: PreparedAnnotation) -> GeneFeatures:
    gene_table = genes.read_table("genes")
    values = features.read_table("values")["value"].to_numpy().reshape(-1, len(gene_table))
    is_known = ~np.isnan(values)
    memberships = build_indicator_matrix(features.read_table("memberships")["genes"], len(gene_table))
    return GeneFeatures(
        gene_table, features.read_table("columns"), np.where(is_known, values, 0), is_known, memberships
    )


@lru_cache(256)
def _read_chromosome_genes(genes: PreparedAnnotation, chrom: str) -> ChromosomeGenes:
    table = genes.read_table("genes")
    indices = np.flatnonzero(pc.equal(table["chrom"], chrom).to_numpy())
    return ChromosomeGenes(indices, table["first_base"].to_numpy()[indices], table["last_base"].to_numpy()[indices])
