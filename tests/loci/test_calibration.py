import numpy as np
import pytest

from gwasprio_dask.features.builtin import get_ld_scores
from gwasprio_dask.features.variants import Variants
from gwasprio_dask.loci.calibration import build_intercept_record, compute_calibration_sums
from gwasprio_dask.stats.ld_score_regression import estimate_intercept, sum_by_block
from gwasprio_dask.stats.pvalues import from_two_sided_z
from gwasprio_dask.stats.shrinkage import count_abs_z, shrink_z


def simulate_sums(chrom, intercept, rng, variant_count=50_000):
    pos = np.linspace(1e6, 180e6, variant_count).astype(np.int32)
    variance = intercept + 0.01 * np.nan_to_num(get_ld_scores("GRCh37", chrom, pos))
    neg_log10_p = from_two_sided_z(rng.normal(0, np.sqrt(variance)))
    return compute_calibration_sums(Variants(chrom, pos, neg_log10_p, np.arange(len(pos))), "GRCh37")


@pytest.mark.parametrize("intercept", [1.0, 1.3])
def test_intercept_separates_confounding_from_polygenicity(intercept):
    rng = np.random.default_rng(1)
    record = build_intercept_record([simulate_sums(chrom, intercept, rng) for chrom in "123X"])["ld_score_intercept"]
    assert record["estimate"] == pytest.approx(intercept, abs=0.04)
    assert record["mean_chi_squared"] > intercept + 0.15


@pytest.mark.parametrize(("chromosomes", "variant_count"), [("X", 50_000), ("1", 50_000), ("123", 1000)])
def test_intercept_is_omitted_without_enough_data(chromosomes, variant_count):
    rng = np.random.default_rng(1)
    assert build_intercept_record([simulate_sums(chrom, 1, rng, variant_count) for chrom in chromosomes]) == {}


def test_jackknife_standard_error_allows_for_correlated_variants():
    rng = np.random.default_rng(1)
    pos, ld_scores = np.arange(20_000) * 50_000, np.exp(rng.normal(3, 0.6, 4000)).repeat(5)
    fits = [estimate_intercept(sum_by_block(pos, rng.chisquare(1, 4000).repeat(5), ld_scores)) for _ in range(100)]
    observed_sd = np.std([fit.estimate for fit in fits])
    assert np.mean([fit.standard_error for fit in fits]) == pytest.approx(observed_sd, rel=0.2)


def test_shrinkage_removes_the_bias_of_selected_z():
    rng = np.random.default_rng(1)
    true_z = rng.normal(0, 2, 400_000) * (rng.random(400_000) < 0.1)
    z = true_z + rng.standard_normal(len(true_z))
    selected = np.abs(z) > 5.45
    corrected, direction = shrink_z(z[selected], count_abs_z(np.abs(z))), np.sign(z[selected])
    assert np.mean((z - true_z)[selected] * direction) > 1
    assert np.mean((corrected - true_z[selected]) * direction) == pytest.approx(0, abs=0.15)


def test_shrinkage_keeps_extreme_and_missing_z():
    counts = count_abs_z(np.abs(np.random.default_rng(1).standard_normal(10_000)))
    np.testing.assert_allclose(shrink_z(np.array([-300.0, np.nan]), counts), [-300, np.nan], rtol=1e-3)
