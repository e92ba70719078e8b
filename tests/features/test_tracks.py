import numpy as np
import pyarrow as pa
import pytest

from gwasprio_dask.features.annotations import TILE_BASES, PreparedAnnotation
from gwasprio_dask.features.feature_set import TRACK_SCALES, IntervalSource
from gwasprio_dask.features.variants import Variants
from gwasprio_dask.lake.layout import Dataset
from gwasprio_dask.lake.opening import create_store


@pytest.mark.parametrize("stores_empty_tiles", [False, True], ids=["current format", "format 1"])
def test_features_are_roots_of_window_means(tmp_path, stores_empty_tiles):
    rng, store, dataset = np.random.default_rng(0), create_store(tmp_path), Dataset("annotations", ("track", "id"))
    sums = (rng.normal(0, 500, (2, 900)) * (rng.random((2, 900)) < 0.1)).astype(np.float32)
    sums[:, 700:] = 0
    nonzero_tiles = np.flatnonzero(sums.any(axis=0))
    table = pa.table({"0": sums[0], "1": sums[1]})
    table = table if stores_empty_tiles else table.take(nonzero_tiles).append_column("tile", [nonzero_tiles])
    store.write_table(dataset.get_file_key("annotations", "1"), table)
    store.write_json(dataset.manifest_key, {"layers": ["a", "b"], "chromosomes": ["1"]})

    tiles = np.arange(1000)
    variants = Variants("1", tiles * TILE_BASES + 7, np.zeros(1000), tiles)
    actual = list(IntervalSource("t", PreparedAnnotation(store, dataset)).iter_values(variants))
    expected = [
        [layer[max(tile - radius, 0) : tile + radius + 1].sum() / (TILE_BASES * (2 * radius + 1)) for tile in tiles]
        for layer in sums.astype(float)
        for radius in TRACK_SCALES.values()
    ]
    np.testing.assert_allclose(actual * np.abs(actual), expected, atol=1e-7)
