import gzip

import numpy as np
import pytest

import gwasprio_dask as gwasprio
from tests.frames import get_column


@pytest.fixture
def files(reference):
    return {name: reference / f"synthetic.{name}.txt.gz" for name in ("gwas", "scores", "tissue")}


@pytest.mark.parametrize("mode", ["posterior", "tissue_posterior"])
def test_command_and_pipeline_agree_with_genowap_1_2(cli, reference, files, tmp_path, mode):
    expected = np.loadtxt(reference / f"synthetic.{mode}.txt.gz")
    tissue = files["tissue"] if "tissue" in mode else None
    cli("genowap", "-o", tmp_path / "out", "-a", files["scores"], *(["-ts", tissue] if tissue else []), files["gwas"])
    np.testing.assert_allclose(np.loadtxt(tmp_path / "out"), expected, rtol=0, atol=1e-5)

    options = {"scores": files["scores"], "tissue_scores": tissue, "as_published": True, "report": False}
    lake = gwasprio.run(files["gwas"], tmp_path / "lake", build="GRCh37", methods="genowap", **options).lake
    np.testing.assert_allclose(get_column(lake.results("synthetic"), "posterior"), expected[:, 2], rtol=0, atol=1e-5)


def test_command_sorts_and_keeps_the_first_row_at_a_position(cli, reference, files, tmp_path):
    lines = gzip.decompress(files["gwas"].read_bytes()).decode().splitlines()
    (tmp_path / "gwas").write_text("\n".join([*lines[::-1], "1\t1\t1e-30"]))
    cli("genowap", "-o", tmp_path / "out", "-a", files["scores"], tmp_path / "gwas")
    expected = np.loadtxt(reference / "synthetic.posterior.txt.gz")
    np.testing.assert_allclose(np.loadtxt(tmp_path / "out"), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("scores", "message"), [("1\t1\t0.5\n", "no score for 19,997"), ("1\t1\t7\n", "outside [0, 1]")]
)
def test_command_rejects_invalid_scores_and_keeps_the_existing_output(cli, files, tmp_path, scores, message):
    (tmp_path / "scores").write_text(scores)
    (tmp_path / "out").write_text("old")
    result = cli("genowap", "-o", tmp_path / "out", "-a", tmp_path / "scores", files["gwas"], succeeds=False)
    assert message in result.output
    assert (tmp_path / "out").read_text() == "old"


def test_strong_hits_with_a_score_of_zero_keep_a_high_posterior(fitted):
    results = fitted.results("t", "genowap")
    unscored_hits = ~get_column(results, "annotated") & (get_column(results, "neg_log10_p") > 10)
    assert get_column(results, "posterior")[unscored_hits].min() > 0.9
    assert results["weight"].null_count == len(results)


def test_failed_fit_does_not_affect_other_methods(simulated, annotations, tmp_path):
    (tmp_path / "tiny.bed").write_text("chr1\t100\t200\n")
    options = annotations | {"scores": tmp_path / "tiny.bed", "check": False}
    outcome = gwasprio.run(simulated.studies[0], tmp_path / "lake", **options)
    assert "both sides" in outcome.errors[0]
    assert outcome.lake.sql("SELECT DISTINCT method FROM results")["method"].to_pylist() == ["joint"]
