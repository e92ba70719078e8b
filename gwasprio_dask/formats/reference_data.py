"""Paths of the packaged reference data, and interpolation of the genetic map.

`data/README.md` and `data/genetic_map.md` credit the sources.
"""

from functools import cache
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import ArrayLike, NDArray

from gwasprio_dask.genome import CHROMOSOMES, Build

_DATA_DIRECTORY = Path(__file__).parent.parent / "data"

MAPPED_CHROMOSOMES = CHROMOSOMES[:23]  # 1 to 22 and X, in the order of the row groups of the map and tile files
STEPS_PER_CENTIMORGAN = 10_000  # integers compress to a third of the size of floats
STEPS_PER_DOUBLING = 8  # expression is stored as an integer multiple of log2(1 + nTPM) / 8
_CENTIMORGANS_PER_BASE = 1e-6  # about the genome's average


def get_genes_path(build: Build) -> Path:
    """Return the path of RefSeq's protein-coding genes, a file for `read_genes`."""
    return _DATA_DIRECTORY / f"refseq_genes.{build}.parquet"


def get_gene_sets_path() -> Path:
    """Return the path of the Gene Ontology's biological processes, a file for `read_gene_sets`."""
    return _DATA_DIRECTORY / "go_biological_process.parquet"


def get_gene_collections_path() -> Path:
    """Return the path of the Entrez ids of each GO process, Reactome pathway and mouse phenotype."""
    return _DATA_DIRECTORY / "gene_features" / "collections.parquet"


def get_gene_values_path() -> Path:
    """Return the path of each Entrez id's constraint, and its expression by tissue and cell type."""
    return _DATA_DIRECTORY / "gene_features" / "values.parquet"


def get_gene_ids_path() -> Path:
    """Return the path of the table that maps each unambiguous upper-case symbol and Ensembl id to an Entrez id."""
    return _DATA_DIRECTORY / "gene_ids.parquet"


def get_genetic_map_path(build: Build) -> Path:
    return _DATA_DIRECTORY / f"genetic_map.{build}.parquet"


def interpolate_centimorgans(build: Build, chrom: str, pos: ArrayLike) -> NDArray[np.float64]:
    """Return the genetic position of each of `pos`, interpolated linearly between the points of the map.

    Beyond either end of the map the rate is 1 cM per Mb, so the result can be negative: only differences are
    meaningful. Y and MT do not recombine, and map to 0.

    Parameters
    ----------
    build
        The build of `pos`.
    chrom
        1 to 22, X, Y or MT.
    pos
        1-based positions, in any order and shape.
    """
    bases = np.asarray(pos, dtype=np.float64)
    if chrom not in MAPPED_CHROMOSOMES:
        return np.zeros(bases.shape)
    map_bases, map_centimorgans = _read_genetic_map(build, chrom)
    bases_beyond_map = bases - np.clip(bases, map_bases[0], map_bases[-1])
    return np.asarray(np.interp(bases, map_bases, map_centimorgans) + bases_beyond_map * _CENTIMORGANS_PER_BASE)


@cache
def _read_genetic_map(build: Build, chrom: str) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    with pq.ParquetFile(get_genetic_map_path(build)) as file:
        table = file.read_row_group(MAPPED_CHROMOSOMES.index(chrom), columns=["pos", "steps"], use_threads=False)
    return table["pos"].to_numpy().astype(np.float64), table["steps"].to_numpy() / STEPS_PER_CENTIMORGAN
