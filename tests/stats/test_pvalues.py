import numpy as np
import pytest
from scipy import signal

from gwasprio_dask.stats.pvalues import (
    detect_p_value_filtering,
    from_two_sided_z,
    interpolate_z,
    round_mantissa,
    summarise_p_values,
    to_z,
)


def test_interpolated_z_is_accurate_to_six_digits_and_increasing():
    neg_log10_p = np.geomspace(1e-9, 1e7, 300_000)
    z = interpolate_z(neg_log10_p)
    np.testing.assert_allclose(z, to_z(neg_log10_p), rtol=1e-6, atol=1e-6)
    assert (np.diff(z) > 0).all()


def test_interpolated_z_is_finite_and_monotone_outside_its_table():
    z = interpolate_z(np.array([-0.0, 0, 1e-300, 1e-9, 1e7, 1e8, 1e30]))
    assert np.isfinite(z).all()
    assert (np.diff(z) >= 0).all()
    assert -6.5 < z[0] < -6


def test_z_is_accurate_when_p_underflows():
    assert to_z(np.array([400.0]))[0] == pytest.approx(42.81, abs=0.01)


def test_rounding_is_accurate_monotone_and_exact_for_high_probabilities():
    probability = np.sort(np.concatenate([[0, 1], np.geomspace(1e-12, 1, 200_000), 1 - np.geomspace(1e-15, 0.4, 99)]))
    rounded = round_mantissa(probability)
    assert np.allclose(rounded, probability, rtol=2.5e-4, atol=0)
    assert (np.diff(rounded) >= 0).all()
    assert np.array_equal(rounded[probability >= 0.5], probability[probability >= 0.5])
    assert len(np.unique(rounded)) < len(probability) / 2


def simulate_z(seed, size=60_000):
    """Return z with LD and dense signal, as on a targeted array."""
    rng = np.random.default_rng(seed)
    noise = signal.lfilter([0.6], [1, -0.8], rng.standard_normal(size))
    return noise + np.repeat(rng.normal(0, rng.choice([0, 1, 3], size // 10, p=[0.6, 0.35, 0.05])), 10)


def detect_filtering(neg_log10_p, chromosome_count=22):
    return detect_p_value_filtering(summarise_p_values(np.array_split(neg_log10_p, chromosome_count)), len(neg_log10_p))


@pytest.mark.parametrize("chromosome_count", [1, 22])
@pytest.mark.parametrize(
    ("threshold", "retained_fraction"), [(0.01, 0.1), (0.01, 0.4), (0.05, 0.5), (0.1, 0.3), (1e-3, 0.1)]
)
def test_thinned_study_is_detected(threshold, retained_fraction, chromosome_count):
    neg_log10_p = from_two_sided_z(simulate_z(1))
    is_retained = (neg_log10_p > -np.log10(threshold)) | (
        np.random.default_rng(2).random(len(neg_log10_p)) < retained_fraction
    )
    assert f"above about {threshold:.1g}," in detect_filtering(neg_log10_p[is_retained], chromosome_count)


def test_truncated_study_is_detected():
    neg_log10_p = from_two_sided_z(simulate_z(1))
    assert "0.0% of its p-values exceed 0.9" in detect_filtering(neg_log10_p[neg_log10_p > 1])


@pytest.mark.parametrize("seed", range(3))
def test_signal_rounding_clipping_and_long_ld_are_not_detected_as_thinning(seed):
    z = simulate_z(seed)
    p = 10 ** -from_two_sided_z(z)
    for reported_p in (p, p.round(2).clip(0.005), p.clip(1e-5), np.char.mod("%.0e", p).astype(float)):
        assert detect_filtering(-np.log10(reported_p)) is None
    z[1000:4000] = np.random.default_rng(seed).uniform(3.5, 4.5, 3000)  # an inversion
    assert detect_filtering(from_two_sided_z(z)) is None


@pytest.mark.parametrize("tied_value", [2.0, 3.5, 6.0, 7.295])
def test_tied_p_values_are_not_detected_as_thinning(tied_value):
    neg_log10_p = from_two_sided_z(simulate_z(4))
    neg_log10_p[::50] = tied_value
    assert detect_filtering(neg_log10_p) is None


def test_distribution_measures_inflation():
    neg_log10_p = from_two_sided_z(np.random.default_rng(2).normal(0, 1.5**0.5, 400_000))
    summary = summarise_p_values(np.array_split(neg_log10_p, 3))
    assert summary.inflation == pytest.approx(1.5, abs=0.02)
    assert summary.observed[0] == pytest.approx(neg_log10_p.max(), abs=0.01)
