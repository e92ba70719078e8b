"""`--keep-raw` from the command to the methods text, and the bound on false positives that each kind of run states."""

from pathlib import Path

import pytest

import gwasprio_dask as gwasprio

UNION_PHRASES = ("together with", "hits together")


def read_report(lake):
    return Path(lake.store.root, "reports/traits/t.html").read_text()


@pytest.mark.parametrize("method", ["joint", "gknow"])
def test_keep_raw_loses_no_locus_and_states_its_factor(lake_copy, method, cli):
    raw_count = sum(status in ("kept", "lost") for status in lake_copy.loci("t", method)["status"].to_pylist())
    output = cli("run", "--trait", "t", "--lake", lake_copy.store.root, "--method", method, "--keep-raw", 1.25).output
    statuses = lake_copy.loci("t", method)["status"].to_pylist()
    assert (statuses.count("kept"), statuses.count("lost")) == (raw_count, 0)
    assert "gained" in statuses
    weights = lake_copy.results("t", method)["weight"].to_numpy()
    assert weights.min() >= 1
    assert weights.mean() == pytest.approx(1.25, abs=1e-3)

    assert "keeping every raw hit multiplies the bound on false positives by 1.25" in output
    statements = output + str(lake_copy.manifest("t", method))
    assert "multiplies expected false positives by that factor" in statements
    assert [phrase for phrase in UNION_PHRASES if phrase in statements] == []


def test_as_published_states_no_bound(simulated, tmp_path, cli):
    options = ("--method", "gknow", "--as-published", "--penalty", 0.01, "--gene-sets", simulated.gene_sets)
    output = cli("run", simulated.studies[0], "--trait", "t", "--lake", tmp_path, *options).output
    statements = output + read_report(gwasprio.open_lake(tmp_path))
    assert "Weighting gave" in statements
    assert "Weights are not held out" in statements
    assert [phrase for phrase in (*UNION_PHRASES, "that of the unweighted scan") if phrase in statements] == []
