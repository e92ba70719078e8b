import numpy as np
import pyarrow as pa

from gwasprio_dask.features.annotations import PreparedAnnotation
from gwasprio_dask.lake.datasets import AnnotationWriter
from gwasprio_dask.lake.layout import Dataset
from gwasprio_dask.lake.opening import create_store


def test_small_tables_with_same_schema_are_bundled_and_read_separately(tmp_path):
    store, dataset = create_store(tmp_path / "lake"), Dataset("annotations", ("track", "id"))
    row_counts = {"1": 5, "2": 0, "3": 7, "large": 400_000, "4": 2, "5": 3}
    tables = {name: pa.table({"pos": np.arange(row_count) + row_count}) for name, row_count in row_counts.items()}
    tables["other"] = pa.table({"name": ["a"]})
    writer = AnnotationWriter(store, dataset, tmp_path)
    for name, table in tables.items():
        writer.add_table(name, table)
    assert writer.store_files() == [dataset.get_file_key("annotations", name) for name in ("1", "large", "4", "other")]
    store.write_json(dataset.manifest_key, {"bundled": writer.bundled})

    # Keys are relative, so the tables must also be readable after the lake moves.
    moved_store = create_store((tmp_path / "lake").rename(tmp_path / "moved"))
    assert {name: PreparedAnnotation(moved_store, dataset).read_table(name) for name in tables} == tables
