import numpy as np
import pytest
from scipy import optimize

from gwasprio_dask.stats.arrays import draw_systematic_sample
from gwasprio_dask.stats.bounded_logistic import fit_bounded_logistic


@pytest.mark.parametrize("constrained_count", [0, 4, 8])
@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_a_general_bounded_optimiser(seed, constrained_count):
    rng, alpha = np.random.default_rng(seed), 3.0
    features = rng.standard_normal((400, 8)) + rng.standard_normal((400, 1))
    case_weights, control_weights = np.exp(features @ rng.normal(0, 0.3, 8)) * rng.random(400), rng.random(400)
    is_non_negative = rng.permutation(8) < constrained_count

    def compute_loss(values):
        log_odds = values[0] + features @ values[1:]
        log_loss = case_weights @ np.logaddexp(0, -log_odds) + control_weights @ np.logaddexp(0, log_odds)
        return log_loss + alpha * values[1:] @ values[1:] / 2

    bounds = [(0 if is_bounded else None, None) for is_bounded in [False, *is_non_negative]]
    expected = optimize.minimize(compute_loss, np.zeros(9), bounds=bounds, tol=1e-12).x
    intercept, coefficients = fit_bounded_logistic(features, case_weights, control_weights, alpha, is_non_negative)
    np.testing.assert_allclose([intercept, *coefficients], expected, atol=2e-3)
    assert (coefficients[is_non_negative] >= 0).all()


def test_systematic_sample_preserves_mass_and_includes_heavy_rows():
    mass = np.random.default_rng(0).random(10_000) * (np.arange(10_000) % 2)
    mass[7] = 500
    indices, sampled_mass = draw_systematic_sample(mass, 100)
    assert len(indices) <= 100
    assert mass[indices].all()
    assert sampled_mass.sum() == pytest.approx(mass.sum())
    assert sampled_mass[indices == 7] == pytest.approx(500, abs=mass.sum() / 100)
