"""Parquet writer settings for the lake. Every page has a checksum, so that readers detect corruption."""

import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gwasprio_dask.lake.schemas import ALLELE_COLUMNS

DICTIONARY_COLUMNS = (*ALLELE_COLUMNS, "flag")
ROW_GROUP_SIZE = 250_000
"""The approximate number of variants per row group, which is also the batch size for scoring."""

_CHECKSUM_OPTIONS = {"write_page_checksum": True}
_MAX_SAMPLE_SIZE = 2048
# Keyed by byte width. A smaller saving does not justify the encoding time.
_MAX_DICTIONARY_BYTES_PER_VALUE = {8: 4.0, 4: 1.5}


def open_parquet_writer(target: Path | BinaryIO, schema: pa.Schema, **options: Any) -> pq.ParquetWriter:
    return pq.ParquetWriter(target, schema, **options, **_CHECKSUM_OPTIONS)


def write_parquet(target: Path | BinaryIO, table: pa.Table, **options: Any) -> None:
    pq.write_table(table, target, **options, **_CHECKSUM_OPTIONS)


class VariantWriter(ExitStack):
    """Writes a chromosome's variants, sorted by position, in batches. The first batch determines the encoding."""

    def __init__(self, path: Path, id_codec: str) -> None:
        super().__init__()
        self._path, self._id_codec = path, id_codec
        self._writer: pq.ParquetWriter | None = None

    def write(self, variants: pa.Table) -> None:
        if self._writer is None:
            self._writer = self.enter_context(
                open_parquet_writer(self._path, variants.schema, **self._choose_encoding(variants))
            )
        group_count = max(round(len(variants) / ROW_GROUP_SIZE), 1)
        self._writer.write_table(variants, math.ceil(len(variants) / group_count))

    def _choose_encoding(self, variants: pa.Table) -> dict[str, Any]:
        float_columns = [field.name for field in variants.schema if pa.types.is_floating(field.type)]
        # Values that the input file rounded take a quarter of the space when dictionary-encoded.
        low_cardinality_columns = [name for name in float_columns if has_low_cardinality(variants[name])]
        return {
            "use_dictionary": [*DICTIONARY_COLUMNS, "weight", "original_chrom", "run", *low_cardinality_columns],
            "column_encoding": dict.fromkeys(("pos", "original_pos"), "DELTA_BINARY_PACKED"),
            # Full-precision floats hardly compress.
            "compression": dict.fromkeys(variants.column_names, "none") | {"variant_id": self._id_codec},
            # Arrow would otherwise read a column back as the dictionary that it was written from.
            "store_schema": False,
            # These let a query skip row groups.
            "write_statistics": ["pos", "neg_log10_p", "weighted_neg_log10_p", "posterior"],
            "sorting_columns": [pq.SortingColumn(0)],
            "write_batch_size": 1 << 14,
        }


def has_low_cardinality(column: pa.Array | pa.ChunkedArray) -> bool:
    """Return whether dictionary encoding saves enough space on the float `column`.

    The number of distinct values is estimated from the number of equal pairs in a sample.
    """
    if column.null_count == len(column):
        return False
    row_count, byte_width = min(len(column), ROW_GROUP_SIZE), column.type.byte_width
    sample = column[:row_count].to_numpy(zero_copy_only=False)[:: row_count // _MAX_SAMPLE_SIZE + 1]
    sorted_values = np.sort(sample[~np.isnan(sample)])
    equal_pair_count = (np.arange(len(sorted_values)) - sorted_values.searchsorted(sorted_values)).sum()
    distinct_count = len(sorted_values) ** 2 / (2 * equal_pair_count + 1)
    bytes_per_value = (
        np.log2(distinct_count + 1) / 8 + byte_width * distinct_count / row_count
    )  # index plus share of the dictionary
    return bool(bytes_per_value <= _MAX_DICTIONARY_BYTES_PER_VALUE[byte_width])
