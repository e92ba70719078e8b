"""Convert annotation files to the tables that the methods read. The tables are shared by all traits."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwasprio_dask.errors import InputError
from gwasprio_dask.features.annotations import TILE_BASES, WINDOW_AFTER, WINDOW_BEFORE, PreparedAnnotation
from gwasprio_dask.features.gene_preparation import prepare_gene_features, prepare_gene_scores
from gwasprio_dask.formats import reference_data
from gwasprio_dask.formats.genes.gene_sets import read_gene_sets
from gwasprio_dask.formats.genes.gene_table import read_genes
from gwasprio_dask.formats.genes.identifiers import match_genes
from gwasprio_dask.formats.tracks.intervals import Intervals, sum_by_tile
from gwasprio_dask.formats.tracks.liftover import lift_to_build
from gwasprio_dask.formats.tracks.reader import Track, VariantTable, read_track
from gwasprio_dask.genome import CHROMOSOMES, Build, get_max_chromosome_length
from gwasprio_dask.lake.sql import run_query
from gwasprio_dask.lake.store import Json
from gwasprio_dask.stats.arrays import Floats

# A preparer passes each table to `save` as soon as it is built, and returns the fields of the manifest.
SaveTable = Callable[[str, pa.Table], None]

_EXPECTED_GO_MATCH_RATE = 0.85  # the rest are mostly RNA genes, which protein-coding gene tables omit


def prepare_genes(save: SaveTable, paths: Sequence[Path]) -> Json:
    genes = read_genes(paths[0])
    save("genes", genes.table)
    return {"builds": genes.builds, "notes": _prefix_notes(paths[0], genes.notes), "genes": len(genes.table)}


def prepare_gene_sets(save: SaveTable, paths: Sequence[Path], genes: PreparedAnnotation) -> Json:
    """Match the collections in `paths` to `genes`, and merge them into one table."""
    members, notes, unmatched = [], [], {}
    for index, path in enumerate(paths):
        collection = read_gene_sets(path)
        match = match_genes(collection.table, genes.read_table("genes"), path.name)
        members.append(match.table.append_column("collection", pa.repeat(index, len(match.table))))
        unmatched[path.name] = match.unmatched
        if (
            path != reference_data.get_gene_sets_path()
            or match.matched_count < _EXPECTED_GO_MATCH_RATE * match.name_count
        ):
            notes += _prefix_notes(path, [*collection.notes, *match.notes])
    gene_sets = run_query("gene_sets", {"members": pa.concat_tables(members)})
    save("gene_sets", gene_sets)
    return {"notes": notes, "gene_sets": len(gene_sets), "unmatched": unmatched}


def prepare_classes(
    save: SaveTable,
    _: Sequence[Path],
    genes: PreparedAnnotation,
    gene_sets: PreparedAnnotation,
    *,
    upstream: int,
    downstream: int,
) -> Json:
    """Partition the genome into segments, and group those with the same gene sets into equivalence classes."""
    members = gene_sets.read_table("gene_sets")["genes"]
    memberships = pa.table(
        {"gene_set": pc.list_parent_indices(members).cast(pa.int32()), "gene": pc.list_flatten(members)}
    )
    tables = {"genes": genes.read_table("genes"), "memberships": memberships}
    classes = run_query("segment_classes", tables, upstream=upstream, downstream=downstream, chromosomes=CHROMOSOMES)
    segments = pa.Table.from_struct_array(pc.list_flatten(classes["segments"]))
    segments = segments.append_column("class", pc.list_parent_indices(classes["segments"]))
    save("classes", classes.select(["gene_sets"]))
    save("segments", segments.sort_by("first_base"))
    return {"classes": len(classes), "segments": len(segments)}


def prepare_track(
    save: SaveTable, paths: Sequence[Path], *, chain: Path | None = None, build: Build | None = None
) -> Json:
    """Save features for the priors: per-tile sums of intervals, or per-variant values scaled to [0, 1]."""
    track = _read_lifted_track(paths[0], chain, build)
    fields: Json = {"builds": track.builds, "notes": _prefix_notes(paths[0], track.notes)}
    if isinstance(track, VariantTable):
        names = track.table.column_names[2:]
        columns = [_scale_to_unit_interval(track.table[name]) for name in names]
        binary_names = [name for name, column in zip(names, columns, strict=True) if _is_binary(column)]
        return fields | {"layers": names, "binary": binary_names} | _save_variant_columns(save, track.table, columns)
    chromosomes = []
    for chrom in CHROMOSOMES:
        tile_count = get_max_chromosome_length(chrom) // TILE_BASES + 1
        sums = [sum_by_tile(layer(chrom), TILE_BASES, tile_count) for layer in track.layers.values()]
        nonzero_tiles = np.flatnonzero(np.any(sums, axis=0)).astype(np.int32)
        if len(nonzero_tiles):
            layer_columns = {str(index): layer_sums[nonzero_tiles] for index, layer_sums in enumerate(sums)}
            save(chrom, pa.table({"tile": nonzero_tiles} | layer_columns))
            chromosomes.append(chrom)
    return fields | {"layers": list(track.layers), "binary": [], "per_variant": False, "chromosomes": chromosomes}


def prepare_scores(
    save: SaveTable, paths: Sequence[Path], *, chain: Path | None = None, build: Build | None = None
) -> Json:
    """Save GenoWAP's scores: window sums of intervals, or the values of a per-variant table."""
    file_name, track = paths[0].name, _read_lifted_track(paths[0], chain, build)
    fields: Json = {"builds": track.builds, "notes": _prefix_notes(paths[0], track.notes)}
    layers = track.table.column_names[2:] if isinstance(track, VariantTable) else list(track.layers)
    if len(layers) != 1:
        raise InputError(
            f"{file_name} holds {len(layers)} annotations, but a scores file must have exactly one."
            " Pass it as --track instead."
        )
    if isinstance(track, VariantTable):
        scores = track.table[layers[0]].fill_null(0).to_numpy()
        _check_scores(file_name, scores)
        return fields | _save_variant_columns(save, track.table, [scores])
    chromosomes = []
    for chrom in CHROMOSOMES:
        intervals = track.layers[layers[0]](chrom)
        if len(intervals.value):
            _check_scores(f"{file_name}, chromosome {chrom}", intervals.value)
            save(chrom, _compute_window_sums(intervals))
            chromosomes.append(chrom)
    return fields | {"per_variant": False, "chromosomes": chromosomes}


def _compute_window_sums(intervals: Intervals) -> pa.Table:
    """Return the window sum at each breakpoint. It is linear in between, so interpolation is exact at any variant."""
    breakpoints = run_query(
        "window_slope_changes", {"intervals": pa.table(vars(intervals))}, before=WINDOW_BEFORE, after=WINDOW_AFTER
    )
    slope, lengths = np.cumsum(breakpoints["slope_change"].to_numpy()), np.diff(breakpoints["pos"].to_numpy())
    return pa.table({"pos": breakpoints["pos"], "total": np.append(0, np.cumsum(slope[:-1] * lengths))})


def _read_lifted_track(path: Path, chain: Path | None, build: Build | None) -> Track | VariantTable:
    track = read_track(path)
    return lift_to_build(track, path.name, chain, build) if chain else track


def _check_scores(source_name: str, scores: Floats) -> None:
    if scores.min() < 0 or scores.max() > 1:
        raise InputError(
            f"{source_name}: scores run from {scores.min():g} to {scores.max():g}, outside [0, 1]. Rescale them"
            " (UCSC's run to 1000), or pass the file as --track."
        )


def _prefix_notes(path: Path, notes: Sequence[str]) -> list[str]:
    return [f"{path.name}: {note}" for note in notes]


def _scale_to_unit_interval(column: pa.ChunkedArray) -> Floats:
    """Return values in [0, 1] unchanged. Otherwise return their quantiles, so that no outlier dominates a fit."""
    values = column.to_numpy()
    observed = values[~np.isnan(values)]
    if len(observed) and (observed.min() < 0 or observed.max() > 1):
        levels = np.linspace(0, 1, 257)
        knots, first_indices = np.unique(np.quantile(observed, levels), return_index=True)
        values = np.interp(values, knots, levels[first_indices])
    return np.asarray(values, dtype=np.float32)


def _is_binary(column: Floats) -> bool:
    return bool(((column == 0) | (column == 1) | np.isnan(column)).all())


def _save_variant_columns(save: SaveTable, variants: pa.Table, columns: list[Floats]) -> Json:
    table = pa.table([variants["pos"], *columns], ["pos", *map(str, range(len(columns)))])
    chromosomes = pc.unique(variants["chrom"]).to_pylist()
    for chrom in chromosomes:
        save(chrom, table.filter(pc.equal(variants["chrom"], chrom)))
    return {"per_variant": True, "chromosomes": chromosomes, "rows": len(table)}


PREPARERS: dict[str, Callable[..., Json]] = {
    "genes": prepare_genes,
    "gene_sets": prepare_gene_sets,
    "gene_scores": prepare_gene_scores,
    "gene_features": prepare_gene_features,
    "classes": prepare_classes,
    "track": prepare_track,
    "scores": prepare_scores,
}
