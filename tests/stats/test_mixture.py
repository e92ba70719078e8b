import numpy as np
import pytest

from gwasprio_dask import FitError
from gwasprio_dask.stats import mixture


def fit_model(p, score, bins=None):
    return mixture.fit_mixture(mixture.statistics(p, np.log(p), score, None, 0.1, bins), bins)


def test_parameters_agree_with_genowap(reference):
    p, score = (np.loadtxt(reference / f"synthetic.{name}.txt.gz", usecols=2) for name in ("gwas", "scores"))
    model = fit_model(p, score)
    assert len(model.null_density) == 9
    assert (model.theta, model.alpha) == pytest.approx((0.132613, 0.293994), abs=2e-6)


@pytest.mark.parametrize("bins", [7, 50, 100, 250])
def test_rounded_p_values_fall_in_the_bins_of_the_formula(bins):
    rng = np.random.default_rng(bins)
    null, signal = rng.integers(1, 101, 50_000) / 100, rng.beta(0.2, 1, 1000)
    p, score = np.concatenate([null, null, signal]), np.repeat([0.0, 1, 1], [50_000, 50_000, 1000])
    expected = np.bincount(np.ceil(null * bins).astype(int) - 1, minlength=bins) * bins / len(null)
    np.testing.assert_allclose(fit_model(p, score, bins).null_density, np.where(expected > 0, expected, 1))


def test_statistics_are_additive():
    rng = np.random.default_rng(0)
    p, score = np.append(rng.random(20_000), rng.beta(0.2, 1, 800)), np.append(rng.random(20_000), np.ones(800))
    first, second = (mixture.statistics(p[k::2], np.log(p[k::2]), score[k::2], None, 0.1) for k in (0, 1))
    assert mixture.fit_mixture(first + second).theta == pytest.approx(fit_model(p, score).theta, rel=1e-8)


def test_empty_bin_does_not_give_a_null_variant_a_high_posterior():
    rng = np.random.default_rng(1)
    p = np.concatenate([rng.random(20_000), rng.beta(0.2, 1, 800)])
    score = np.append(rng.random(20_000) < 0.5, np.ones(800))
    score[(p > 0.5) & (p <= 0.6)] = 1
    model = fit_model(p, score, bins=10)
    assert model.posterior(np.array([0.55]), np.log([0.55]), np.ones(1))[0] < 0.1


@pytest.mark.parametrize(("score", "side"), [(0.0, "above"), (1.0, "at or below")])
def test_fit_requires_variants_on_both_sides_of_the_threshold(score, side):
    with pytest.raises(FitError, match=f"0 variants score {side}"):
        fit_model(np.linspace(0.001, 1, 1000), np.full(1000, score))


def test_weak_signal_raises_fit_error():
    rng = np.random.default_rng(2)
    with pytest.raises(FitError, match="weak"):
        fit_model(np.append(rng.random(5000), rng.beta(1.5, 1, 5000)), np.repeat([0.0, 1], 5000))
