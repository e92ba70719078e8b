from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from scipy import sparse

from gwasprio_dask.genes.analysis import analyse_genes
from gwasprio_dask.genes.association import find_mhc_genes, get_chromosome_indices
from gwasprio_dask.genes.causal import CANDIDATE_GENES, rank_candidate_genes
from gwasprio_dask.genes.enrichment import compute_enrichment_tests, select_findings
from gwasprio_dask.genes.evidence import GENES
from gwasprio_dask.genes.regression import ClusteredRegression
from gwasprio_dask.genes.score import fit_gene_scores

PATHWAY = "GO:0042632 cholesterol homeostasis"


@pytest.fixture(scope="module")
def features(builtin_annotations):
    return builtin_annotations.load_gene_features()


@pytest.fixture(scope="module")
def lipid_associations(features, simulate_associations):
    is_member = features.matrix[:, [features.names.index(PATHWAY)]].toarray().ravel() > 0
    return simulate_associations(0.2 * features.values[features.names.index("liver")] + 3 * is_member)


@pytest.fixture(scope="module")
def lipid_analysis(builtin_annotations, lipid_associations):
    return analyse_genes(builtin_annotations, lipid_associations)


def test_scores_ignore_held_out_chromosomes_the_mhc_and_row_order(features, lipid_associations):
    training = [str(chrom) for chrom in range(1, 12)]
    is_ignored = (get_chromosome_indices(features.genes) >= 11) | find_mhc_genes(features.genes)
    changed = lipid_associations.set_column(
        2, "neg_log10_p", [lipid_associations["neg_log10_p"].to_numpy() + 9 * is_ignored]
    )
    fit = fit_gene_scores(features, lipid_associations, training)
    np.testing.assert_array_equal(fit.scores, fit_gene_scores(features, changed[::-1], training).scores)
    assert (fit.scores[~is_ignored].mean(), fit.scores[~is_ignored].std()) == pytest.approx((0, 1), abs=1e-4)
    ldlr = features.genes["name"].to_pylist().index("LDLR")
    assert fit.scores[ldlr] > 3
    assert PATHWAY in [features.names[column] for column, _ in fit.find_top_columns(features, ldlr, 5)]


def test_too_few_genes_give_no_scores_and_no_tests(builtin_annotations, lipid_associations):
    analysis = analyse_genes(builtin_annotations, lipid_associations[:10])
    assert not analysis.genes["gene_score"].to_numpy().any()
    assert (len(analysis.enrichment_tests), len(analysis.genes["neg_log10_p"].drop_null())) == (0, 10)


def test_planted_tissue_and_pathway_are_found_and_overlapping_sets_are_grouped(lipid_analysis):
    findings = select_findings(lipid_analysis.enrichment_tests)
    assert findings["annotation"][0].as_py() == "liver"
    tests = {row["annotation"]: row for row in lipid_analysis.enrichment_tests.to_pylist()}
    assert tests[PATHWAY]["q_value"] < 1e-10
    assert tests[PATHWAY]["representative"] == tests["GO:0055088 lipid homeostasis"]["representative"]
    assert len(tests[PATHWAY]["driving_genes"].split(", ")) == 5


def test_null_trait_with_ld_has_no_findings_and_no_scores(builtin_annotations, features, simulate_associations):
    megabase = get_chromosome_indices(features.genes) * 300 + features.genes["first_base"].to_numpy() // 1_000_000
    analysis = analyse_genes(
        builtin_annotations, simulate_associations(np.random.default_rng(1).normal(size=8000)[megabase])
    )
    assert len(select_findings(analysis.enrichment_tests)) == 0
    assert np.mean(analysis.enrichment_tests["neg_log10_p"].to_numpy() > 2) < 0.02
    assert analysis.genes["findings"].null_count == len(analysis.genes)
    assert not analysis.genes["gene_score"].to_numpy().any()


def test_only_the_informative_track_is_a_finding(
    builtin_annotations, features, lipid_associations, prepare_annotation, tmp_path
):
    strongest = np.argsort(lipid_associations["neg_log10_p"])[-500:]
    tracks = {}
    for name, genes in {"strong": strongest, "arbitrary": np.arange(0, len(features.genes), 40)}.items():
        rows = features.genes.take(np.sort(genes)).to_pylist()
        (tmp_path / "t.bed").write_text(
            "".join(f"{g['chrom']}\t{g['first_base']}\t{g['first_base'] + 999}\n" for g in rows)
        )
        tracks[name] = prepare_annotation("track", [tmp_path / "t.bed"])
    tests = compute_enrichment_tests(replace(builtin_annotations, tracks=tracks), lipid_associations)
    rows = tests.filter(pc.field("kind") == "track").to_pylist()
    assert [(row["annotation"], row["q_value"] < 0.001) for row in rows] == [("strong", True), ("arbitrary", False)]


def test_effects_match_least_squares_and_a_set_in_one_block_is_not_tested():
    rng = np.random.default_rng(0)
    covariates, response = np.column_stack([np.ones(4000), rng.normal(size=4000)]), rng.normal(size=4000)
    sets = np.array([rng.random(4000) < 0.2, np.arange(4000) < 10, np.zeros(4000), np.ones(4000)], dtype=float)
    response += 0.3 * sets[0] + 9 * sets[1]
    regression = ClusteredRegression.fit_covariates(response, covariates, np.arange(4000) // 10)
    estimates = regression.estimate_effects(sparse.csr_array(sets))
    design = np.column_stack([sets[0], covariates])
    coefficients, (residual_squares,), *_ = np.linalg.lstsq(design, response)
    assert estimates.effect[0] == pytest.approx(coefficients[0])
    expected_error = np.sqrt(residual_squares / 3997 * np.linalg.inv(design.T @ design)[0, 0])
    assert estimates.standard_error[0] == pytest.approx(expected_error, rel=0.15)
    assert np.isnan(estimates.effect[1:]).all()
    assert not estimates.neg_log10_p[1:].any()


def test_call_cites_the_findings_of_its_gene(lipid_analysis):
    calls = rank_candidate_genes(pa.table({"chrom": ["1"], "lead_pos": [55_040_000]}), lipid_analysis.genes)
    (top,) = calls.top_genes.to_pylist()
    assert (top["top_gene"], top["top_gene_probability"] > 0.8) == ("PCSK9", True)
    assert top["top_gene_reason"].startswith("contains the lead; ")
    assert "sterol" in top["top_gene_reason"] or "lipoprotein" in top["top_gene_reason"]


def test_each_locus_gets_a_gene_or_a_reason():
    spans = [("near", "X", 1_000_000), ("far", "X", 1_499_000), ("beyond", "X", 1_499_001), ("HLA", "6", 30_000_000)]
    rows = [{"gene": g, "chrom": c, "first_base": pos, "last_base": pos + 9, "gene_score": 0} for g, c, pos in spans]
    genes = pa.Table.from_pylist(rows, GENES)
    loci = pa.table({"chrom": ["6", "X", "2"], "lead_pos": [30_000_000, 999_000, 999_000]})
    calls = rank_candidate_genes(loci, genes)
    assert calls.top_genes["top_gene"].to_pylist() == [None, "near", None]
    reasons = calls.top_genes["top_gene_reason"].to_pylist()
    assert all(word in reason for word, reason in zip(("MHC", "1 kb from", "no gene"), reasons, strict=True))
    assert calls.candidates["distance"].to_pylist() == [1000, 500_000]
    assert pc.sum(calls.candidates["probability"]).as_py() == pytest.approx(1)
    assert rank_candidate_genes(loci[:0], genes).candidates == CANDIDATE_GENES.empty_table()
