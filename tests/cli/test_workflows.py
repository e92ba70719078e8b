"""What a scheduled workflow relies on: exit codes, JSON, complete output and safe defaults."""

import json

import duckdb
import pytest

import gwasprio_dask as gwasprio
from gwasprio_dask.api.config import read_config
from gwasprio_dask.errors import GwasprioWarning
from gwasprio_dask.lake.manifests import get_timestamp
from gwasprio_dask.lake.sql import load_statement
from tests import tiny


@pytest.fixture
def study(tmp_path):
    return tiny.write_study(tmp_path / "a.tsv")


@pytest.fixture
def lake(tiny_run, study):
    return tiny_run(study, bins=4).lake


def test_run_prints_json_with_each_failure(cli, lake, study, tmp_path):
    options = ["--lake", lake.store.root, "--json", "--no-report", "--no-gene-sets", "--build", "GRCh37"]
    result = cli("run", study, tmp_path / "absent.tsv", *options, succeeds=False)
    succeeded, failed = json.loads(result.stdout)["traits"]
    assert (result.exit_code, failed["state"], succeeded["study"]["kept"]) == (1, "failed", 1800)
    assert succeeded["methods"][0]["loci"] == lake.manifest("a", "joint")["loci"]


def test_stale_result_fails_the_check_and_the_export(cli, lake, study, tmp_path):
    root = lake.store.root
    cli("status", root, "--check")
    tiny.write_study(study, seed=1)
    assert cli("status", root, "--check", succeeds=False).exit_code == 3
    assert cli("export", root, tmp_path / "out", succeeds=False).exit_code == 3
    assert not (tmp_path / "out").exists()
    assert "Warning: a, genowap: stale" in cli("export", root, tmp_path / "out", "--allow-stale").stderr
    lake.pin("a")
    cli("status", root, "--check")


def test_deleted_input_fails_the_check_and_can_be_exported(cli, lake, study, tmp_path):
    study.unlink()
    assert "its files are gone" in cli("status", lake.store.root, "--check", succeeds=False).stdout
    with pytest.warns(GwasprioWarning, match="missing"):
        assert lake.export(tmp_path / "out")


def test_sql_writes_every_row_to_a_pipe(cli, lake):
    lines = cli("sql", lake.store.root, "SELECT range AS n, 'x' AS c FROM range(20000)").stdout.splitlines()
    assert (lines[0], lines[-1], len(lines)) == ("n\tc", "19999\tx", 20_001)


def test_diff_has_the_values_of_both_runs(cli, tiny_run, study):
    results = {}
    for seed, side in enumerate(("older", "newer")):
        lake = tiny_run(tiny.write_study(study, seed), methods="joint").lake
        results[side] = {(row["chrom"], row["pos"]): row for row in lake.results("a").to_pylist()}
    loci = lake.diff("a").loci.to_pylist()
    assert {locus["change"] for locus in loci} == {"added", "removed"}
    for locus in loci:
        assert (locus["newer_status"] in ("gained", "kept")) == (locus["change"] == "added")
        assert (locus["older_status"] in ("gained", "kept")) == (locus["change"] == "removed")
        for side, rows in results.items():
            for column in ("neg_log10_p", "weighted_neg_log10_p"):
                assert locus[f"{side}_{column}"] == pytest.approx(rows[locus["chrom"], locus["lead_pos"]][column])
    assert f"({lake.manifest('a')['created'][:10]} " in cli("diff", lake.store.root).stdout


def test_diff_since_a_date_lists_only_later_changes(cli, lake, tiny_run, study, tmp_path):
    tiny_run(study, bins=5)
    since = get_timestamp()
    assert lake.diff_all(since) == []
    tiny_run([study, tiny.write_study(tmp_path / "b.tsv", seed=1)], bins=4)  # restores a run from before `since`
    diffs = json.loads(cli("diff", lake.store.root, "--since", since, "--json").stdout)
    assert {diff["trait"]: diff["changes"] for diff in diffs} == {
        "a": ["bins changed from 5 to 4"],
        "b": ["first results"],
    }
    lake.gc(delete=True)
    assert "gc has deleted" in lake.diff_all(since, trait="a")[0].changes[0]
    with pytest.raises(gwasprio.InputError, match="ISO 8601"):
        lake.diff_all("last month")


def test_python_warns_of_rejected_rows_and_assumed_alleles(tiny_run, study):
    text = study.read_text().replace("effect_allele\tother_allele", "A1\tA2")
    study.write_text(text + "1\t5\tA\tG\tNA\tNA\tNA\tv\n")
    with pytest.warns(GwasprioWarning) as caught:
        tiny_run(study, fit=False)
    messages = " ".join(str(warning.message) for warning in caught)
    assert "1 of 1,801 rows were rejected" in messages
    assert "effect allele is assumed" in messages


def test_reprocessed_trait_keeps_its_settings(lake):
    (method,) = gwasprio.run(None, lake.store.root, trait="a", score_threshold=0.2, report=False).traits[0].methods
    assert (method.method, method.reasons) == ("genowap", ["score_threshold changed from 0.1 to 0.2"])
    outcome = gwasprio.run(None, lake.store.root, trait="a", reset_settings=True, dry_run=True)
    assert [method.method for method in outcome.traits[0].methods] == ["joint"]


def test_trait_removed_from_the_configuration_matches_no_glob(tiny_run, tmp_path):
    for seed, name in enumerate(("a", "b", "ingested")):
        tiny.write_study(tmp_path / f"{name}.tsv", seed)
    lake, config = tiny_run(tmp_path / "ingested.tsv", fit=False).lake, tmp_path / "traits.toml"
    header = 'lake = "lake"\nbuild = "GRCh37"\ngene_sets = []\nreport = false\nrelated = "*"\n[[trait]]\n'
    for files, expected in ((["a.tsv", "b.tsv"], ["b", "ingested"]), (["a.tsv"], ["ingested"])):
        config.write_text(f"{header}files = {files}")
        gwasprio.run_config(config)
        assert list(lake.manifest("a")["related"]) == expected
        assert {row.state for row in lake.status()} == {"current"}


@pytest.mark.parametrize("selector", ['name = "b"', 'files = "b.tsv"'])
def test_one_trait_of_a_glob_overrides_its_settings(tmp_path, selector):
    for name in "ab":
        (tmp_path / f"{name}.tsv").touch()
    text = f'lake = "lake"\n[[trait]]\nfiles = "*.tsv"\nbins = 4\n[[trait]]\n{selector}\nfdr = 0.05'
    (tmp_path / "c.toml").write_text(text)
    traits = read_config(str(tmp_path / "c.toml"), None, {}).traits
    assert [(len(trait.files), trait.settings.bins, trait.settings.fdr) for trait in traits] == [
        (1, 4, None),
        (1, 4, 0.05),
    ]


@pytest.fixture
def view_inputs():
    """A connection with one locus of 5 Mb in each of the traits a (gained) and b (kept)."""
    with duckdb.connect() as connection:
        connection.execute("""
            CREATE TABLE loci AS SELECT
                'joint' AS method, trait, 'r' AS run, 'GRCh37' AS build, '1' AS chrom, status, 1000 AS lead_pos,
                1000 AS first_pos, 5_000_000 AS last_pos, 6 AS z, 'A' AS effect_allele,
                false AS effect_allele_assumed, '' AS nearest_genes
            FROM (VALUES ('a', 'gained'), ('b', 'kept')) AS rows(trait, status);
            CREATE TABLE _annotations AS
                SELECT method, trait, run, 'g' AS genes, 's' AS gene_sets, 500_000 AS locus_distance FROM loci;
            CREATE TABLE trait_pairs (method TEXT, trait TEXT, related TEXT, used BOOL);
            CREATE TABLE enrichment (
                method TEXT, trait TEXT, run TEXT, annotation TEXT, kind TEXT, coefficient DOUBLE, folds INT);
            CREATE TABLE _gene_sets (id TEXT, name TEXT, genes BIGINT[]);
            CREATE TABLE _genes AS
            SELECT 'g' AS id, '1' AS chrom, name, base AS first_base, base AS last_base, 0 AS number
            FROM (VALUES ('near', 10), ('inside', 4_000_000), ('outside', 6_000_000)) AS rows(name, base)
        """)
        yield connection


@pytest.mark.parametrize(
    ("pairs", "is_borrowed"), [(["ab"], True), (["ac", "bc"], True), (["ac", "bd"], False), (["ba"], False)]
)
def test_shared_loci_marks_common_evidence(view_inputs, pairs, is_borrowed):
    view_inputs.executemany("INSERT INTO trait_pairs VALUES ('joint', ?, ?, true)", [list(pair) for pair in pairs])
    assert view_inputs.sql(load_statement("views/shared_loci")).select("borrowed").fetchall() == [(is_borrowed,)] * 2


def test_locus_genes_covers_the_whole_locus(view_inputs):
    rows = view_inputs.sql(load_statement("views/locus_genes")).select("gene, in_locus").fetchall()
    assert dict(rows) == {"near": False, "inside": True}
