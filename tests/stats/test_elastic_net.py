import numpy as np
import pytest
from scipy import sparse, special

from gwasprio_dask.stats.cross_validation import assign_chromosomes_to_folds, make_half_splits
from gwasprio_dask.stats.elastic_net import ElasticNet


@pytest.fixture
def problem(reference):
    data = np.loadtxt(reference / "glmnet_data.tsv.gz", skiprows=1)
    return data[:, 2:], data[:, 0], data[:, 1]


@pytest.mark.parametrize("matrix_type", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("case", range(6))
def test_agrees_with_glmnet(reference, problem, matrix_type, case):
    alpha, penalty, intercept, *expected = np.loadtxt(reference / "glmnet_coefficients.tsv.gz", skiprows=1)[case]
    features, response, weights = problem
    fit = ElasticNet(matrix_type(features), response, weights, alpha=alpha).descend_to(penalty)
    np.testing.assert_allclose([fit.intercept, *fit.coefficients], [intercept, *expected], atol=2e-4)
    np.testing.assert_array_equal(fit.coefficients == 0, np.array(expected) == 0)
    np.testing.assert_allclose(fit.log_odds, fit.intercept + features @ fit.coefficients, atol=1e-9)


def test_first_penalty_selects_no_feature_and_second_selects_some(problem):
    model = ElasticNet(*problem)
    assert np.abs(model.fit(model.penalties[0]).coefficients).max() < 1e-9
    assert model.fit(model.penalties[1]).coefficients.any()


def test_zero_weight_rows_do_not_affect_the_fit(problem):
    features, response, weights = problem
    is_included = np.arange(len(response)) % 3 > 0
    masked = ElasticNet(features, response, weights * is_included).descend_to(0.005)
    dropped = ElasticNet(features[is_included], response[is_included], weights[is_included]).descend_to(0.005)
    np.testing.assert_allclose(masked.coefficients, dropped.coefficients, atol=1e-6)


@pytest.mark.parametrize("alpha", [0, 1])
def test_constant_feature_has_no_coefficient(problem, alpha):
    features, response, weights = problem
    features = np.column_stack([features, np.ones(len(response))])
    fit = ElasticNet(features, response, weights, alpha=alpha).descend_to(0.002)
    assert fit.coefficients[-1] == 0
    assert weights @ special.expit(fit.log_odds) == pytest.approx(weights @ response, rel=1e-4)


@pytest.mark.parametrize("matrix_type", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("rate", [1e-2, 1e-6])
def test_rare_outcome_converges_despite_newton_overshoot(matrix_type, rate):
    in_set, response, weights = np.array([[0.0], [1.0]]), np.array([rate, 0.5]), np.array([1, rate])
    fit = ElasticNet(matrix_type(in_set), response, weights, alpha=0).fit(1e-15, tolerance=1e-3)
    np.testing.assert_allclose(special.expit(fit.log_odds), response, rtol=1e-4)


def test_deterministic_half_splits_preserve_blocks_and_overlap_by_half():
    block = np.repeat(np.arange(0, 96, 3), 5)
    halves = np.array(make_half_splits(block, 10), dtype=int)
    np.testing.assert_array_equal(halves @ halves.T, 40 + 40 * np.eye(10))
    assert not np.ptp(halves.reshape(10, -1, 5), axis=2).any()


def test_folds_depend_only_on_the_set_of_chromosomes():
    autosomes = [str(number) for number in range(1, 23)]
    assert assign_chromosomes_to_folds(autosomes[::-1])[0] == ("1", "10", "11", "20", "21")
    assert assign_chromosomes_to_folds(["X", "1"]) == [("1",), ("X",)]
