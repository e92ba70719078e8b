import numpy as np
import pyarrow as pa
import pytest

from gwasprio_dask.features.source import Feature, Quantity
from gwasprio_dask.features.variants import COLUMNS, FREQUENCY_CLASSES, Variants


def make_variants(**overrides):
    row_count = len(next(iter(overrides.values())))
    columns = dict.fromkeys(COLUMNS, pa.nulls(row_count, pa.float32())) | {"pos": range(1, row_count + 1)}
    return Variants.from_table("1", pa.table(columns | overrides))


@pytest.mark.parametrize(
    "frequency_column",
    [
        {"minor_allele_frequency": pa.array([0.01, 0.01, 0.009, None], pa.float32())},
        {"effect_allele_frequency": [0.01, 0.99, 0.991, None]},
    ],
)
def test_either_frequency_column_determines_frequency_class(frequency_column):
    classes = [FREQUENCY_CLASSES[index] for index in make_variants(**frequency_column).frequency_class]
    assert classes == ["common", "common", "rare", "unknown frequency"]


def test_relative_n_is_capped_for_follow_up_variants():
    relative_n = make_variants(n=[50.0, *[100.0] * 17, 400.0, None]).relative_n
    np.testing.assert_array_equal(relative_n[[0, 1, 18, 19]], [0.5, 1, 1, np.nan])


@pytest.mark.parametrize(
    ("coverage", "expected"),
    [
        (0.0, "less neuron than usual over 1 Mb (0, against 0.05 on average)"),
        (0.02, "neuron near the average over 1 Mb (0.02, against 0.05 on average)"),
        (0.5, "more neuron than usual over 1 Mb (0.5, against 0.05 on average)"),
    ],
)
def test_description_gives_direction_scale_and_value(coverage, expected):
    feature = Feature("neuron (1 Mb)", "neuron", "supplied", Quantity("neuron", "root"), "over 1 Mb")
    assert feature.describe_value(coverage**0.5, mean=0.1, sd=0.2) == expected
