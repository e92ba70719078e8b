import numpy as np
import pytest
from scipy import special

from gwasprio_dask import InputError
from tests.frames import get_column


def test_every_significant_variant_lies_in_one_locus(fitted):
    counts = fitted.sql(
        "SELECT count(status) AS n FROM results r LEFT JOIN loci l ON (l.method, l.chrom) = (r.method, r.chrom)"
        " AND pos BETWEEN first_pos AND last_pos WHERE r.method = 'joint'"
        " AND greatest(r.neg_log10_p, r.weighted_neg_log10_p) > -log10(5e-8) GROUP BY r.chrom, pos"
    )
    assert set(counts["n"].to_pylist()) == {1}


def test_genowap_lists_the_top_loci_of_both_rankings(fitted):
    loci = fitted.loci("t", "genowap").sort_by("rank_by_posterior")
    top_count = int((get_column(loci, "status") != "demoted").sum())
    assert get_column(loci, "rank_by_posterior")[:top_count].tolist() == list(range(1, top_count + 1))
    assert loci["posterior"][0].as_py() == get_column(fitted.results("t", "genowap"), "posterior").max()
    np.testing.assert_array_equal(get_column(loci, "status") == "promoted", get_column(loci, "rank_by_p") > top_count)


@pytest.mark.parametrize("method", ["joint", "gknow"])
def test_reason_contributions_sum_to_the_prior_log_odds(fitted, method):
    manifest = fitted.manifest("t", method)
    for row in fitted.results("t", method).sort_by("weight").take([0, 30_000, 59_000, 59_900]).to_pylist():
        explanation = fitted.explain("t", f"chr{row['chrom']}:{row['pos']}", method)
        prior = next(fold["prior"] for fold in manifest["folds"] if row["chrom"] in fold["fold"]["chromosomes"])
        # Gene-set contributions are relative to 0, and those of other features to their mean.
        gene_set_features = [name for name in prior["features"] if name.startswith("gene sets")]
        baseline = prior["intercept"] - sum(
            prior["features"][name] * prior["feature_means"][name] for name in gene_set_features
        )
        total = baseline + sum(reason.contribution for reason in explanation.reasons)
        assert total == pytest.approx(special.logit(row["prior"]), abs=5e-4)  # a prior is stored to 0.025%
        assert row["chrom"] not in explanation.learned_from


def test_explain_finds_a_variant_by_id(fitted):
    assert fitted.explain("t", "sim7").variant["variant_id"] == "sim7"
    with pytest.raises(InputError, match="no variant"):
        fitted.explain("t", "rs'; --")
