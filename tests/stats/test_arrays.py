import numpy as np
import pytest

from gwasprio_dask.stats.arrays import (
    compute_window_maxima,
    compute_window_sums,
    find_bin_maxima,
    find_peak_indices,
    group_by_distance,
)


@pytest.fixture(params=range(5))
def track(request):
    rng = np.random.default_rng(request.param)
    return np.sort(rng.integers(1, 200_000, 400)), rng.random(400)


def test_grouping_splits_only_at_gaps_above_the_distance():
    loci = group_by_distance(np.array([1, 11, 15, 22, 40]), np.array([True, True, False, True, True]), 10)
    assert [locus.tolist() for locus in loci] == [[0, 1], [3], [4]]
    assert group_by_distance(np.array([1]), np.array([False]), 10) == []


@pytest.mark.parametrize("width", [3000, 90_000])
def test_bin_maxima_match_brute_force(track, width):
    pos, score = track
    expected = [np.argmax(score * (pos // width == bin_index)) for bin_index in np.unique(pos // width)]
    assert find_bin_maxima(pos, score, width).tolist() == expected


def test_peaks_are_the_local_maxima(track):
    pos, score = track

    def find_local_maxima(distance):
        return {i for i in range(len(pos)) if score[i] == score[np.abs(pos - pos[i]) <= distance].max()}

    assert find_local_maxima(5500) <= set(find_peak_indices(pos, score, 5000)) <= find_local_maxima(5000)


def test_window_maxima_match_brute_force(track):
    pos, score = track
    first = np.array([0, pos[5], 50_000, 60_000, 300_000])
    last = np.array([0, pos[5], 90_000, 250_000, 300_001])
    inside = (first[:, None] <= pos) & (pos <= last[:, None])
    maxima, counts = compute_window_maxima(pos, score, first, last)
    np.testing.assert_array_equal(maxima, (inside * score).max(axis=1))
    np.testing.assert_array_equal(counts, inside.sum(axis=1))


@pytest.mark.parametrize("count", [3, 2000], ids=["binary search", "linear scan"])
def test_window_sums_match_those_of_the_dense_sequence(count):
    rng, radii = np.random.default_rng(0), np.array([0, 2, 250])
    sequence = rng.normal(size=3000) * (rng.random(3000) < 0.2) * (np.arange(3000) < 2500)
    indices, centres = np.flatnonzero(sequence), np.sort([0, 2999, *rng.integers(0, 3000, count)])
    expected = [
        [sequence[max(centre - radius, 0) : centre + radius + 1].sum() for centre in centres] for radius in radii
    ]
    np.testing.assert_allclose(compute_window_sums(indices, sequence[indices], centres, radii), expected, atol=1e-5)
