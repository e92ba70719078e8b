import json

import numpy as np
import pytest
from scipy import stats

from gwasprio_dask import InputError
from tests.frames import get_column


def test_ranks_and_enrichment_agree_with_brute_force(fitted, tmp_path):
    results = fitted.results("t")
    raw, weighted, pos, chrom = (
        get_column(results, name) for name in ("neg_log10_p", "weighted_neg_log10_p", "pos", "chrom")
    )
    rows = np.arange(100, len(raw), 300)
    (tmp_path / "known.tsv").write_text("chr\tpos\n" + "".join(f"{chrom[i]}\t{pos[i]}\n" for i in rows))
    evaluation = fitted.evaluate("t", known=tmp_path / "known.tsv", variants=tmp_path / "known.tsv")

    loci = [(chrom == chrom[i]) & (np.abs(pos - pos[i]) <= 250_000) for i in rows]
    change = np.array([(raw > raw[locus].max()).sum() - (weighted > weighted[locus].max()).sum() for locus in loci])
    improved, worse = int((change > 0).sum()), int((change < 0).sum())
    assert (evaluation.locus_ranks["improved"], evaluation.locus_ranks["worse"]) == (improved, worse)
    assert evaluation.locus_ranks["sign_test_p"] == pytest.approx(
        stats.binomtest(improved, improved + worse, alternative="greater").pvalue
    )

    top = next(row for row in evaluation.top_variants if (row["ranking"], row["variants"]) == ("method", 5000))
    listed_count = np.isin(np.argsort(-weighted)[:5000], rows).sum()
    table = [
        [listed_count, 5000 - listed_count],
        [len(rows) - listed_count, len(raw) - 5000 - len(rows) + listed_count],
    ]
    assert top["listed"] == listed_count
    assert top["enrichment_p"] == pytest.approx(stats.fisher_exact(table, alternative="greater").pvalue)
    assert evaluation.top_loci[0]["pos"] == pos[raw.argmax()]


def test_variant_list_without_matches_is_rejected(fitted, tmp_path):
    (tmp_path / "eqtls.tsv").write_text("chr\tpos\n1\t752566\n")
    with pytest.raises(InputError, match=r"No variant of eqtls\.tsv is in t"):
        fitted.evaluate("t", variants=tmp_path / "eqtls.tsv")


def test_gained_loci_are_true_and_compared_with_a_relaxed_threshold(cli, fitted, simulated):
    new_loci = json.loads(cli("evaluate", fitted.store.root, "t", "--known", simulated.causal, "--json").stdout)[
        "new_loci"
    ]
    assert new_loci["gained"]["confirmed"] == new_loci["gained"]["loci"] == new_loci["relaxed"]["loci"] > 0
    assert new_loci["relaxed_threshold"] > 5e-8


@pytest.mark.parametrize("method", ["joint", "genowap"])
def test_later_study_confirms_the_top_loci(cli, fitted, simulated, method):
    output = cli("evaluate", fitted.store.root, "t", "--method", method, "--later", simulated.studies[1]).stdout
    assert "sign test" in output
    assert output.count(" *") > 10
