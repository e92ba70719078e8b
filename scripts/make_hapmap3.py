"""Make gwasprio_dask/data/hapmap3.parquet, the positions of HapMap 3 variants in both builds."""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gwasprio_dask.formats import builds, chromosomes, text
from gwasprio_dask.formats.liftover import read_chain
from gwasprio_dask.formats.sumstats.positions import HAPMAP3_PATH


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", type=Path, help="a table of rsid, CHROM and POS in GRCh37")
    parser.add_argument("chain", type=Path, help="from GRCh37 to GRCh38")
    arguments = parser.parse_args()
    source = text.read_table(arguments.variants)
    rs, _ = builds.parse_rsids(source["rsid"])
    chrom, pos = chromosomes.parse_chromosomes(source["CHROM"]), text.to_integer(source["POS"]).to_numpy()
    lifted_chrom, lifted_pos, _ = read_chain(arguments.chain).lift(chrom, pos)
    is_mapped = lifted_chrom == chrom

    # Where dbSNP's GRCh38 position is available, it validates and replaces the lifted position.
    markers = pq.read_table(builds.MARKERS_PATH)
    _, rows, marker_rows = np.intersect1d(rs, markers["rs"], return_indices=True)
    dbsnp_pos = markers["GRCh38"].to_numpy()[marker_rows]
    print(f"{np.count_nonzero(lifted_pos[rows] == dbsnp_pos):,} of {len(rows):,} lifted positions are dbSNP's")
    lifted_pos[rows], is_mapped[rows] = dbsnp_pos, True

    numbers, counts = np.unique(rs, return_counts=True)
    is_usable = (rs > 0) & (chrom != chromosomes.UNKNOWN) & ~np.isin(rs, numbers[counts > 1])
    columns = {"chrom": chrom, "rs": rs.astype(np.int32), "GRCh37": pos.astype(np.int32)}
    # The shift to GRCh38 is constant over long regions, so it compresses well.
    table = pa.table(columns | {"shift": pa.array((lifted_pos - pos).astype(np.int32), mask=~is_mapped)}).filter(
        is_usable
    )
    print(f"{len(table):,} variants, {table['shift'].null_count:,} of them without a position in GRCh38")
    pq.write_table(
        table.sort_by([("chrom", "ascending"), ("GRCh37", "ascending")]),
        HAPMAP3_PATH,
        row_group_size=len(table),
        compression="zstd",
        compression_level=19,
        use_dictionary=False,
        column_encoding={"rs": "BYTE_STREAM_SPLIT", "GRCh37": "DELTA_BINARY_PACKED"},
    )


if __name__ == "__main__":
    main()
