"""File schemas, portability and export of a lake."""

import shutil

import duckdb
import pyarrow.parquet as pq
import pytest

import gwasprio_dask as gwasprio
from gwasprio_dask.lake.schemas import SCHEMAS_BY_TREE


def test_files_match_documented_schemas(fitted):
    for tree, schema in SCHEMAS_BY_TREE.items():
        files = fitted.store.sizes(tree)
        assert files
        assert all(pq.read_schema(fitted.store.url(key)).equals(schema) for key in files)


def test_hive_scan_joined_to_catalog_matches_view(fitted):
    root = fitted.store.root
    hive_scan = duckdb.sql(
        f"SELECT count(*) FROM read_parquet('{root}/results/*/*/*/*/*.parquet', hive_partitioning = true)"
        f" JOIN '{root}/current/current.parquet' USING (method, trait, run)"
    )
    assert hive_scan.fetchall() == [(3 * len(fitted.results("t")),)]


@pytest.mark.parametrize("directory", ["run=7/pos=1", "a[1] it's 100%"])
def test_copied_lake_gives_same_results_at_any_path(fitted, tmp_path, directory):
    copy = gwasprio.open_lake(shutil.copytree(fitted.store.root, tmp_path / directory))
    query = "SELECT run, chrom, sum(pos) AS total FROM results GROUP BY ALL ORDER BY ALL"
    assert copy.sql(query) == fitted.sql(query)


@pytest.mark.parametrize("name", ["null", "007", "../x", "a=b/c%41 'q' *", "身長"])
def test_trait_name_round_trips(simulated, tmp_path, name):
    lake = gwasprio.ingest(simulated.studies[0], tmp_path / "lake", trait=name).lake
    assert lake.sql("SELECT DISTINCT trait FROM sumstats WHERE trait = ?", [name]).to_pylist() == [{"trait": name}]
    assert [path.name for path in tmp_path.iterdir()] == ["lake"]


def test_newer_format_and_missing_lake_are_rejected(lake_copy, tmp_path):
    lake_copy.store.write_json("lake.json", {"format": 99})
    with pytest.raises(gwasprio.LakeError, match="Upgrade gwasprio"):
        gwasprio.ingest("study.gz", lake_copy.store.root)
    with pytest.raises(gwasprio.LakeError, match="no lake at"):
        gwasprio.open_lake(tmp_path / "nowhere")


def test_rejected_input_leaves_lake_unchanged(lake_copy, tmp_path):
    (tmp_path / "t.tsv").write_text("CHR\tBP\tP\n" + "".join(f"1\t{i}001\t{i}.5\n" for i in range(1, 50)))
    before = lake_copy.store.sizes()
    with pytest.raises(gwasprio.GwasprioError, match="log"):
        gwasprio.ingest(tmp_path / "t.tsv", lake_copy.store.root, trait="t", build="GRCh37")
    assert lake_copy.store.sizes() == before


def test_parquet_export_contains_current_results(fitted, tmp_path):
    fitted.export(tmp_path / "out", method="joint")
    exported = pq.read_table(tmp_path / "out")
    assert set(exported["method"].to_pylist()) == {"joint"}
    assert exported.sort_by("variant_id")["weight"] == fitted.results("t").sort_by("variant_id")["weight"]
    with pytest.raises(gwasprio.InputError, match="folder of its own"):
        fitted.export(fitted.store.url("results"))


def test_tsv_export_round_trips_through_ingest(fitted, tmp_path):
    (file,) = fitted.export(tmp_path, format="tsv", method="joint")
    reingested = gwasprio.ingest(file, tmp_path / "lake", build="GRCh37").lake
    query = "SELECT * EXCLUDE (version) FROM sumstats ORDER BY chrom, pos"
    assert reingested.sql(query) == fitted.sql(query)
    weights = duckdb.sql(f"SELECT weight FROM read_csv('{file}')").fetchnumpy()["weight"]
    assert weights.tolist() == pytest.approx(fitted.results("t")["weight"].to_pylist(), rel=1e-6)
