"""Build gwasprio_dask/data/build_markers.parquet, the common variants whose positions distinguish the builds.

The source is a table of HapMap 3 variants with their dbSNP positions: rsid, chrom, pos_grch37, pos_grch38.
"""

import argparse
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gwasprio_dask.formats import builds, chromosomes, text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    source = text.read_table(parser.parse_args().source)
    markers = pa.table(
        {
            "chrom": chromosomes.parse_chromosomes(source["chrom"]),
            "rs": pc.utf8_ltrim(source["rsid"], "rs").cast(pa.int32()),
            "GRCh37": source["pos_grch37"].cast(pa.int32()),
            "GRCh38": source["pos_grch38"].cast(pa.int32()),
        }
    )
    markers = markers.filter(pc.not_equal(markers["GRCh37"], markers["GRCh38"]))
    pq.write_table(
        markers.sort_by([("chrom", "ascending"), ("GRCh37", "ascending")]),
        builds.MARKERS_PATH,
        compression="zstd",
        use_dictionary=False,
        column_encoding=dict.fromkeys(markers.column_names, "DELTA_BINARY_PACKED"),
    )


if __name__ == "__main__":
    main()
