"""Rebuild the tiles in gwasprio_dask/data/features, whose README describes the sources.

Usage: python scripts/make_builtin_features.py SOURCE_DIRECTORY
"""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import ndimage

from gwasprio_dask.features.builtin import BUILTIN_TILE_BASES, LAYERS, RECOMBINATION, get_features_path
from gwasprio_dask.formats.liftover import read_chain
from gwasprio_dask.formats.reference_data import MAPPED_CHROMOSOMES, get_genes_path
from gwasprio_dask.genome import BUILDS, Build, get_chromosome_length
from gwasprio_dask.stats.arrays import Floats, Ints

CHAIN_BY_TARGET_BUILD = {"GRCh37": "hg38ToHg19.over.chain.gz", "GRCh38": "hg19ToHg38.over.chain.gz"}
ROADMAP_LAYERS = ("aorta", "b_cell", "t_cell", "blood_stem_cell", "transcribed")
CCRE_CLASSES = ("prom", "enhP", "enhD", "CTCF", "K4m3")
AUTOSOMAL_LAYERS = ("log_ld_score", "frequency", "hapmap", "eqtls")

MAX_PIECE_BASES = 200  # intervals are split into pieces that can be lifted and counted as points
MIN_COMMON_FREQUENCY = 0.05
MISSENSE_Z_OF_FULL_CONSTRAINT = 4


@dataclass(frozen=True)
class TiledGenome:
    """The tiles of one build, with the chromosomes concatenated."""

    source_directory: Path
    build: Build

    @property
    def chromosome_offsets(self) -> Ints:
        return np.cumsum(
            [0, *(get_chromosome_length(chrom, self.build) // BUILTIN_TILE_BASES + 1 for chrom in MAPPED_CHROMOSOMES)]
        )

    def sum_by_tile(self, build: Build, chrom: Ints, pos: Ints, values: Floats | float = 1.0) -> Floats:
        """Sum `values` by tile, for positions in `build`. Positions lifted to another chromosome are dropped."""
        weights = np.broadcast_to(values, pos.shape)
        if build != self.build:
            chain = read_chain(self.source_directory / "genome" / CHAIN_BY_TARGET_BUILD[self.build])
            lifted_chrom, pos, _ = chain.lift(chrom.astype(np.int8), pos.astype(np.int64))
            chrom, pos, weights = (column[lifted_chrom == chrom] for column in (chrom, pos, weights))
        return np.bincount(
            self.chromosome_offsets[chrom] + pos // BUILTIN_TILE_BASES, weights, self.chromosome_offsets[-1]
        ).astype(float)

    def compute_coverage(
        self, build: Build, chrom: Ints, start: Ints, end: Ints, values: Floats | float = 1.0
    ) -> Floats:
        """Return the fraction of each tile that BED intervals cover, weighted by `values`."""
        piece_counts = (end - start) // MAX_PIECE_BASES + 1
        interval_index = np.repeat(np.arange(len(piece_counts)), piece_counts)
        piece_index = np.arange(len(interval_index)) - (np.cumsum(piece_counts) - piece_counts)[interval_index]
        piece_length = (end - start) / piece_counts
        midpoints = (start[interval_index] + (piece_index + 0.5) * piece_length[interval_index]).astype(np.int64) + 1
        return np.minimum(
            self.sum_by_tile(build, chrom[interval_index], midpoints, (piece_length * values)[interval_index])
            / BUILTIN_TILE_BASES,
            1,
        )

    def compute_regional_mean(self, build: Build, chrom: Ints, pos: Ints, values: Floats) -> Floats:
        """Return the mean of `values` over three tiles, shrunk towards the mean over 1 Mb."""
        totals, counts = self.sum_by_tile(build, chrom, pos, values), self.sum_by_tile(build, chrom, pos)
        mean = np.full(len(totals), values.mean())
        for tile_count in (101, 3):
            window = np.ones(tile_count)
            mean = (ndimage.convolve1d(totals, window) + mean) / (ndimage.convolve1d(counts, window) + 1)
        return mean


def query_columns(chrom_column: str, select_clause: str, *parameters: object) -> list[Any]:
    """Return the chromosome index and the columns of `select_clause`, for rows on chromosomes 1 to 22 and X."""
    chrom_index = f"list_position({list(MAPPED_CHROMOSOMES)}, replace({chrom_column}::VARCHAR, 'chr', '')) - 1"
    query = f"FROM (SELECT {chrom_index} AS chrom_index, {select_clause}) WHERE chrom_index IS NOT NULL"
    return [np.asarray(column) for column in duckdb.execute(query, list(map(str, parameters))).fetchnumpy().values()]


def read_intervals(path: Path, label: str = "") -> list[Any]:
    select_clause = "column1, column2 FROM read_csv(?, header = false)"
    if label:
        return query_columns("column0", f"{select_clause} WHERE column3 = ?", path, label)
    return query_columns("column0", select_clause, path)


def compute_linkage_layers(genome: TiledGenome) -> dict[str, Floats]:
    directory = genome.source_directory / "genome"
    chrom, pos, frequency, score = query_columns(
        "CHR", "BP, MAF, L2 FROM read_csv(?)", directory / "ldscores_EUR.GRCh37.tsv.gz"
    )
    is_common = frequency > MIN_COMMON_FREQUENCY
    hapmap = query_columns('"#CHROM"', "POS FROM read_csv(?)", directory / "hapmap3_snps.GRCh37.tsv.gz")
    return {
        "log_ld_score": genome.compute_regional_mean(
            "GRCh37", chrom[is_common], pos[is_common], np.log(score[is_common].clip(1))
        ),
        "frequency": genome.compute_regional_mean("GRCh37", chrom, pos, frequency),
        "hapmap": genome.sum_by_tile("GRCh37", *hapmap),
    }


def compute_gene_layers(genome: TiledGenome) -> dict[str, Floats]:
    chrom, start, end, intolerance, missense_z = query_columns(
        "chrom",
        "first_base - 1, last_base, coalesce(max(try_cast(pLI AS DOUBLE)), 0),"
        " coalesce(max(try_cast(mis_z AS DOUBLE)), 0)"
        " FROM read_parquet(?) g LEFT JOIN read_csv(?) c ON c.symbol = g.name OR c.ensembl = g.ensembl"
        " GROUP BY chrom, first_base, last_base ORDER BY chrom, first_base, last_base",
        get_genes_path(genome.build),
        genome.source_directory / "genes/gnomad_constraint.tsv.gz",
    )
    missense = np.clip(missense_z / MISSENSE_Z_OF_FULL_CONSTRAINT, 0, 1)
    layers = {
        name: genome.compute_coverage(genome.build, chrom, start, end, values)
        for name, values in {"genes": 1.0, "intolerant_genes": intolerance, "missense_genes": missense}.items()
    }
    exons = genome.compute_coverage(
        "GRCh37", *read_intervals(genome.source_directory / "tracks/coding_exons.GRCh37.bed.gz")
    )
    intolerant_fraction = layers["intolerant_genes"] / np.maximum(layers["genes"], 1e-9)
    return layers | {"exons": exons, "intolerant_exons": exons * intolerant_fraction}


def compute_regulatory_layers(genome: TiledGenome) -> dict[str, Floats]:
    directory = genome.source_directory / "tracks"
    eqtls = query_columns("chrom", "pos, probability FROM read_csv(?)", directory / "gtex_eqtl.GRCh38.tsv.gz")
    layers = {"eqtls": genome.sum_by_tile("GRCh38", *eqtls)}
    for name in CCRE_CLASSES:
        layers[name] = genome.compute_coverage("GRCh38", *read_intervals(directory / "encode_ccre.GRCh38.bed.gz", name))
    for name in ROADMAP_LAYERS:
        layers[name] = genome.compute_coverage("GRCh37", *read_intervals(directory / f"{name}.GRCh37.bed.gz"))
    return layers


def write_tiles(genome: TiledGenome) -> None:
    values, path = (
        compute_linkage_layers(genome) | compute_gene_layers(genome) | compute_regulatory_layers(genome),
        get_features_path(genome.build),
    )
    steps = {
        layer.column: np.rint(values[layer.column] / layer.step).clip(0, 255).astype(np.uint8)
        for layer in LAYERS
        if layer is not RECOMBINATION
    }
    schema = pa.schema(dict.fromkeys(steps, pa.uint8()))
    with pq.ParquetWriter(path, schema, compression="zstd", compression_level=19, write_statistics=False) as writer:
        for chrom, start, stop in zip(
            MAPPED_CHROMOSOMES, genome.chromosome_offsets, genome.chromosome_offsets[1:], strict=False
        ):
            columns: dict[str, Any] = {name: column[start:stop] for name, column in steps.items()}
            if chrom == "X":
                columns |= dict.fromkeys(AUTOSOMAL_LAYERS, pa.nulls(stop - start, pa.uint8()))
            writer.write_table(pa.table(columns, schema))
    print(f"{path.name}: {genome.chromosome_offsets[-1]:,} tiles, {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the directory that contains genes/, genome/ and tracks/")
    for build in BUILDS:
        write_tiles(TiledGenome(parser.parse_args().source, build))
