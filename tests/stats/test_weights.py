import numpy as np
import pytest
from scipy import optimize, special

from gwasprio_dask.stats.local_fdr import Alternative
from gwasprio_dask.stats.weights import (
    compute_expected_true_positives,
    cubic_curve,
    normalise_weights,
    normalising_scale,
    simple_curve,
)

LOG_ODDS = np.linspace(-5, -2, 12)
COUNTS = np.geomspace(50_000, 200, 12)
ALTERNATIVE = Alternative(2.2, 1.3)


def count_true_positives(log_weight):
    return compute_expected_true_positives(log_weight, COUNTS, COUNTS * special.expit(LOG_ODDS), ALTERNATIVE, 5e-8)


def test_simple_weights_are_proportional_to_the_odds():
    assert np.ptp(simple_curve(LOG_ODDS).compute_log_weight(LOG_ODDS) - LOG_ODDS) < 1e-12


def test_cubic_weights_reach_the_unconstrained_optimum():
    optimum = -optimize.minimize(lambda log_weight: -1e3 * count_true_positives(log_weight), LOG_ODDS).fun / 1e3
    cubic = count_true_positives(cubic_curve(LOG_ODDS, COUNTS, ALTERNATIVE, 5e-8).compute_log_weight(LOG_ODDS))
    assert (
        count_true_positives(np.zeros(12)) < count_true_positives(LOG_ODDS) < cubic == pytest.approx(optimum, rel=1e-4)
    )


def test_curve_is_constant_outside_its_fitted_range():
    curve = cubic_curve(LOG_ODDS, COUNTS, ALTERNATIVE, 5e-8)
    np.testing.assert_allclose(
        curve.compute_log_weight(np.array([-50.0, 9])), curve.compute_log_weight(LOG_ODDS[[0, -1]])
    )


def test_flat_prior_gives_equal_weights():
    assert not cubic_curve(np.full(12, -3.0), COUNTS, ALTERNATIVE, 5e-8).compute_log_weight(LOG_ODDS).any()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("cap", [1.5, 20, np.inf])
def test_floored_and_capped_weights_average_one(seed, cap):
    raw = np.random.default_rng(seed).lognormal(0, 4, 12)
    weights = normalise_weights(raw, COUNTS, 0.1, cap)
    assert 0.1 <= weights.min() <= weights.max() <= cap
    assert (np.diff(weights[np.argsort(raw)]) >= 0).all()
    assert np.average(weights, weights=COUNTS) == pytest.approx(1)


@pytest.mark.parametrize(("weights", "floor", "scale"), [([1, 3], 0, 0.5), ([1, 99], 0.1, 1.9 / 99), ([4, 4], 0, 0.25)])
def test_normalising_scale_matches_the_closed_form(weights, floor, scale):
    assert normalising_scale(np.array(weights, float), np.ones(2), floor) == pytest.approx(scale)
