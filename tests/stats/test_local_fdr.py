import numpy as np
import pytest

from gwasprio_dask import FitError
from gwasprio_dask.stats.local_fdr import Z_GRID, Alternative, count_on_grid, local_fdr
from gwasprio_dask.stats.pvalues import from_two_sided_z, to_z


def test_agrees_with_locfdr(reference):
    z, lfdr, p0 = np.loadtxt(reference / "locfdr.tsv.gz", skiprows=1, unpack=True)
    model = local_fdr(z)
    np.testing.assert_allclose(1 - model.psi(z), lfdr, atol=1e-6)
    assert model.null_share == pytest.approx(p0[0], abs=1e-6)


def test_summed_grid_counts_give_the_same_fit(reference):
    z = np.loadtxt(reference / "locfdr.tsv.gz", skiprows=1, usecols=0)
    counts = count_on_grid(z[:1000]) + count_on_grid(np.append(z[1000:], -np.inf))
    assert counts.sum() == len(z)
    np.testing.assert_allclose(local_fdr(Z_GRID, counts).psi(z), local_fdr(z).psi(z), atol=2e-3)


@pytest.mark.parametrize("inflation", [1.0, 2.0])
def test_extreme_statistics_do_not_affect_the_central_fit(inflation):
    rng = np.random.default_rng(0)
    z = to_z(from_two_sided_z(rng.normal(0, inflation**0.5, 200_000)))
    baseline, with_outliers = local_fdr(z), local_fdr(np.append(z, np.linspace(20, 150, 300)))
    test_z = np.array([0.0, 1, 2, 3])
    np.testing.assert_allclose(with_outliers.psi(test_z), baseline.psi(test_z), atol=0.02)
    assert with_outliers.psi(np.array([20.0, 150])).tolist() == [1, 1]


def test_spike_near_p_of_one_is_not_signal_in_right_tail_mode():
    rng = np.random.default_rng(1)
    z = np.append(rng.standard_normal(20_000), rng.normal(-3.2, 0.3, 1000))
    assert local_fdr(z).psi(np.array([-3.2]))[0] > 0.5
    assert local_fdr(z, right_tail=True).psi(np.array([-3.2]))[0] == 0


@pytest.mark.parametrize(("z", "message"), [(np.arange(10.0), "needs 500"), (np.zeros(1000), "equal")])
def test_degenerate_input_raises_fit_error(z, message):
    with pytest.raises(FitError, match=message):
        local_fdr(z)


def test_likelihood_ratio_is_non_decreasing():
    ratio = Alternative(1.5, 3.0).compute_log_likelihood_ratio(np.array([-np.inf, *np.linspace(-8, 60, 500)]))
    assert np.isfinite(ratio).all()
    assert (np.diff(ratio) >= 0).all()
