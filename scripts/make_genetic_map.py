"""Build gwasprio_dask/data/genetic_map.BUILD.parquet from tables of chrom, pos and cM.

SOURCE_DIRECTORY contains genetic_map.GRCh37.tsv.gz and genetic_map.GRCh38.tsv.gz. A point is dropped if linear
interpolation between the retained points is within TOLERANCE of it.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from gwasprio_dask.formats import reference_data
from gwasprio_dask.genome import BUILDS

TOLERANCE = 2e-4  # centimorgans: 200 bases at the genome's average rate


def select_points(pos: np.ndarray, centimorgans: np.ndarray) -> np.ndarray:
    """Return a mask of the points to keep.

    Start with both ends, and add the worst point of each segment until no error exceeds TOLERANCE.
    """
    keep = np.zeros(len(pos), bool)
    keep[[0, -1]] = True
    while True:
        error = np.abs(np.interp(pos, pos[keep], centimorgans[keep]) - centimorgans)
        if error.max() <= TOLERANCE:
            return keep
        segment_max_error = np.maximum.reduceat(error, np.flatnonzero(keep))
        keep |= (error > TOLERANCE) & (error == segment_max_error[np.cumsum(keep) - 1])


def thin_chromosome(source: pa.Table, chrom: str) -> pa.Table:
    rows = source.filter(pc.equal(source["chrom"], chrom))
    pos, centimorgans = rows["pos"].to_numpy(), rows["cM"].to_numpy()
    if (np.diff(pos) <= 0).any() or (np.diff(centimorgans) < 0).any():
        raise ValueError(f"chromosome {chrom}: pos must increase and cM must not decrease. Sort the source table.")
    keep = select_points(pos, centimorgans)
    steps = np.round(centimorgans[keep] * reference_data.STEPS_PER_CENTIMORGAN)
    return pa.table({"chrom": [chrom] * keep.sum(), "pos": pos[keep].astype(np.int32), "steps": steps.astype(np.int32)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source_directory", type=Path)
    source_directory = parser.parse_args().source_directory
    for build in BUILDS:
        source = pyarrow.csv.read_csv(
            source_directory / f"genetic_map.{build}.tsv.gz",
            parse_options=pyarrow.csv.ParseOptions(delimiter="\t"),
            convert_options=pyarrow.csv.ConvertOptions(column_types={"chrom": pa.string()}),
        )
        tables = [thin_chromosome(source, chrom) for chrom in reference_data.MAPPED_CHROMOSOMES]
        with pq.ParquetWriter(
            reference_data.get_genetic_map_path(build),
            tables[0].schema,
            compression="zstd",
            compression_level=19,
            use_dictionary=["chrom"],
            column_encoding={"pos": "DELTA_BINARY_PACKED", "steps": "DELTA_BINARY_PACKED"},
        ) as writer:
            for table in tables:
                writer.write_table(table)  # one row group per chromosome, so that each can be read alone


if __name__ == "__main__":
    main()
