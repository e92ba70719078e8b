"""The joint prior's fit on synthetic features: what it must not learn."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from scipy import special, stats

import gwasprio_dask as gwasprio
from gwasprio_dask.features.builtin import LOCAL_LD_FEATURE
from gwasprio_dask.features.gene_features import GENE_SCORE, GeneFeatures
from gwasprio_dask.features.source import Feature, Quantity
from gwasprio_dask.features.variants import Variants
from gwasprio_dask.methods.joint.fit import fit_prior
from gwasprio_dask.methods.joint.gene_score import pool_associations
from gwasprio_dask.methods.joint.ld_guard import Background, apply_ld_guard
from gwasprio_dask.methods.joint.sampling import draw_case_control_sample, pool_samples
from gwasprio_dask.methods.prior import Prior, find_unstable_annotations
from gwasprio_dask.stats.weights import normalise_weights, scale_weights

CHROMOSOMES, POSITIONS = ("1", "4", "9", "13"), np.arange(1, 10_001) * 10_000
SIZE = len(CHROMOSOMES) * len(POSITIONS)
RNG = np.random.default_rng(0)
FUNCTION, QUALITY, NOISE, UNIFORM = (
    RNG.standard_normal(SIZE),
    RNG.random(SIZE),
    RNG.standard_normal(SIZE),
    RNG.random(SIZE),
)
Z = NOISE + 5 * (0.004 * np.exp(FUNCTION) > UNIFORM)
P = 2 * special.ndtr(-np.abs(Z))


def fit_columns(z, **columns):
    """Return the prior on `FUNCTION` and `columns`, each of which is a pair of a feature kind and its values."""
    columns = {"function": ("function", FUNCTION)} | columns
    neg_log10_p = np.split(-np.log10(2 * special.ndtr(-np.abs(z))), len(CHROMOSOMES))
    row_indices = np.split(np.arange(SIZE), len(CHROMOSOMES))
    samples = [
        draw_case_control_sample(Variants(chrom, POSITIONS, values, rows), "GRCh37")
        for chrom, values, rows in zip(CHROMOSOMES, neg_log10_p, row_indices, strict=True)
    ]
    matrix = np.column_stack([values for _, values in columns.values()]).astype(np.float32)
    sampled_rows = np.concatenate([sample.variants.row for sample in samples])
    features = [Feature(name, name, kind, Quantity(name)) for name, (kind, _) in columns.items()]
    return fit_prior(features, matrix[sampled_rows], pool_samples(samples), -5.0)[0]


@pytest.mark.parametrize("causal_rate", [0, 0.01], ids=["null trait", "signal unrelated to the features"])
@pytest.mark.parametrize("seed", range(5))
def test_prior_is_flat_without_predictable_signal(seed, causal_rate):
    rng = np.random.default_rng(seed + 1)
    assert fit_columns(rng.standard_normal(SIZE) + 5 * (rng.random(SIZE) < causal_rate)) == Prior(-5.0)


def test_poor_measurement_and_its_proxy_never_raise_the_prior():
    inflated_z = np.where(QUALITY < 0.1, 2 * Z, Z)
    prior = fit_columns(inflated_z, info=("study", QUALITY), imputed=("supplied", QUALITY < 0.2))
    assert prior.features.keys() == {"function"}
    assert fit_columns(np.where(QUALITY < 0.5, NOISE, Z), info=("study", QUALITY)).features["info"] > 0


def test_random_tracks_change_nothing():
    tracks = {f"random {seed}": ("supplied", np.random.default_rng(seed + 1).random(SIZE)) for seed in range(30)}
    assert fit_columns(Z, **tracks).features == pytest.approx(fit_columns(Z).features, rel=1e-4)


@pytest.mark.parametrize(
    "values",
    [
        P,
        stats.rankdata(Z) / SIZE,
        P < 0.04,
        np.where(P < 0.04, QUALITY, np.nan),
        np.abs(0.7 * Z + 0.7 * FUNCTION[::-1]),
    ],
    ids=["p", "signed z", "flag", "listed only at small p", "overlapping study"],
)
def test_track_that_follows_the_study_is_excluded(values):
    prior = fit_columns(Z, leak=("supplied", values), informative=("supplied", FUNCTION > 1))
    assert prior.leaking_tracks == ["leak"]
    assert "leak" not in prior.features
    assert prior.is_significant["informative"]


def test_gene_score_that_follows_the_study_is_refused():
    indices, neg_log10_p = np.arange(500), -np.log10(P[:500])
    genes = pa.table({"chrom": ["1"] * 500, "first_base": indices * 10_000, "last_base": indices * 10_010 + 100})
    associations = pa.table({"gene": indices, "variant_count": indices % 7 + 1, "neg_log10_p": neg_log10_p})

    def pool_with_score(values):
        columns = pa.table({"name": ["magma_z"], "kind": [GENE_SCORE]})
        features = GeneFeatures(genes, columns, values[None], np.ones((1, 500), bool), None)
        return pool_associations(SimpleNamespace(load_gene_features=lambda: features), [associations])

    assert pool_with_score(FUNCTION[:500]) == associations
    with pytest.raises(gwasprio.GwasprioError, match=r"magma_z.*own gene p-values"):
        pool_with_score(neg_log10_p)


def test_guard_covers_log_odds_from_a_second_stage():
    log_ld, counts = FUNCTION[:5000] / 2, np.ones(5000)
    background = Background(NOISE[:5000] - 2 * log_ld, counts, np.zeros(5000, int), log_ld)
    trained = apply_ld_guard(Prior(0.0), background, exponent=1.6, cap=100)
    weights = normalise_weights(np.exp(1.6 * trained.log_odds), counts, 0.1, 100)
    assert np.average(weights, weights=np.exp(-log_ld)) == pytest.approx(1, abs=0.002)
    assert trained.prior.features[LOCAL_LD_FEATURE] == pytest.approx(2, abs=0.2)


def test_annotation_is_steady_if_significant_in_most_folds():
    priors = [Prior(0, is_significant={"a": fold < 3, "b": fold < 2, "c": False}) for fold in range(5)]
    assert find_unstable_annotations(priors) == {"b", "c"}


@pytest.mark.parametrize("factor", [1, 1.2, 3])
def test_keep_raw_weights_are_at_least_one_and_average_the_factor(factor):
    weights = scale_weights(np.exp(NOISE[:1000]), np.ones(1000), floor=0.1, cap=50, keep_raw=factor)
    assert weights.min() == pytest.approx(1)
    assert weights.min() >= 1
    assert weights.mean() == pytest.approx(factor)
