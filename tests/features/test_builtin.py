"""Check the built-in features against brute force, across builds, and against known biology."""

import numpy as np
import pyarrow.parquet as pq
import pytest

from gwasprio_dask.features.builtin import BuiltInSource, get_features_path, get_ld_scores
from gwasprio_dask.features.variants import Variants
from gwasprio_dask.formats.reference_data import interpolate_centimorgans
from gwasprio_dask.genome import BUILDS, get_chromosome_length


def compute_features(build, chrom, pos):
    source, pos = BuiltInSource(build), np.asarray(pos)
    columns = source.iter_values(Variants(chrom, pos, np.zeros(len(pos)), np.arange(len(pos))))
    return {feature.name: column for feature, column in zip(source.features, columns, strict=True)}


def test_windows_follow_the_genetic_map():
    stored = pq.ParquetFile(get_features_path("GRCh37")).read_row_group(21)["enhD"].to_numpy() / 100
    tiles = np.arange(len(stored))
    tile_centimorgans = interpolate_centimorgans("GRCh37", "22", tiles * 10_000 + 5000)
    pos = np.sort(np.append(np.random.default_rng(0).integers(16e6, 51e6, 60), get_chromosome_length("22", "GRCh37")))
    actual = compute_features("GRCh37", "22", pos)
    for row, variant_tile in enumerate(pos // 10_000):
        tile_distance, genetic_distance = (
            np.abs(tiles - variant_tile),
            np.abs(tile_centimorgans - tile_centimorgans[variant_tile]),
        )
        windows = {
            "10 kb": tile_distance == 0,
            "0.3 cM": (genetic_distance <= 0.15) & (tile_distance <= 100),
            "1 Mb": tile_distance <= 50,
        }
        for name, in_window in windows.items():
            assert actual[f"distal enhancers over {name}"][row] ** 2 == pytest.approx(
                stored[in_window].mean(), abs=1e-6
            )
        rate = (
            100
            * np.diff(interpolate_centimorgans("GRCh37", "22", [variant_tile * 10_000, (variant_tile + 1) * 10_000]))[0]
        )
        assert np.exp(actual["recombination rate over 10 kb"][row]) == pytest.approx(max(rate, 0.02), abs=0.002)


def test_features_correlate_across_builds():
    markers = pq.read_table(
        get_features_path("GRCh37").parent.parent / "build_markers.parquet", filters=[("chrom", "=", 6)]
    )
    grch37, grch38 = (compute_features(build, "7", markers[build].to_numpy()) for build in BUILDS)
    for name in grch37:
        is_known = ~np.isnan(grch37[name] + grch38[name])  # linkage is missing in regions of long-range LD
        correlation = np.corrcoef(grch37[name][is_known], grch38[name][is_known])[0, 1]
        assert correlation > (0.95 if name.endswith("1 Mb") else 0.5), name


@pytest.mark.parametrize(
    ("build", "lactase", "nipbl"), [("GRCh37", 136_570_000, 36_970_000), ("GRCh38", 135_812_000, 36_970_000)]
)
def test_lactase_has_high_ld_and_nipbl_is_loss_intolerant(build, lactase, nipbl):
    assert get_ld_scores(build, "2", np.array([lactase]))[0] > 3 * np.median(
        get_ld_scores(build, "2", np.arange(1, 240) * 10**6)
    )
    assert compute_features(build, "5", [nipbl])["loss-intolerant genes over 10 kb"][0] == pytest.approx(1)


@pytest.mark.parametrize("build", BUILDS)
def test_unavailable_layers_are_nan(build):
    x_features = compute_features(build, "X", np.arange(1, 150) * 10**6)
    assert np.isnan(x_features["LD score over 1 Mb"]).all()
    assert x_features["distal enhancers over 1 Mb"].mean() > 0.05
    assert np.isnan(list(compute_features(build, "MT", [100]).values())).all()
    assert np.isnan(get_ld_scores(build, "6", np.array([10_000_000, 30_000_000]))).tolist() == [False, True]
