"""A lake of an older format is read in place, and migrated by the first writer."""

import json
import re
import shutil
from dataclasses import replace

import duckdb
import pyarrow.parquet as pq
import pytest
from scipy.special import logit

import gwasprio_dask as gwasprio
from gwasprio_dask.lake import catalog
from gwasprio_dask.lake.opening import create_store, open_for_writing
from gwasprio_dask.lake.store import LocalStore
from gwasprio_dask.methods.registry import REGISTRY
from gwasprio_dask.pipeline import annotations
from tests import tiny

SPECIAL_TRAIT_NAME = "Sjögren's (all) [1]"
GENOWAP_STATUS_RENAMES = {"gained": "promoted", "kept": "unmoved", "lost": "demoted"}
MIGRATED_MARKER = {"format": 3, "migrating": False}
MIGRATION_WRITE_COUNT = 64  # the last few switch the catalog and the format


def assert_views_match_release(lake, expected_directory):
    for file in expected_directory.iterdir():
        expected = pq.read_table(file)
        names = [name for name in expected.column_names if name != "run"]
        rows = expected.select(names).to_pylist()
        if file.stem == "loci":
            rows = [
                row | {"status": GENOWAP_STATUS_RENAMES.get(row["status"], row["status"])}
                if row["method"] == "genowap"
                else row
                for row in rows
            ]
        actual = gwasprio.open_lake(lake).sql(f"FROM {file.stem}")
        assert sorted(map(str, actual.select(names).to_pylist())) == sorted(map(str, rows))
        assert set(actual["build"].to_pylist()) <= {"GRCh37"}


def compute_hive_scan_checksums(lake):
    scan = f"read_parquet('{lake}/results/*/*/*/*/*.parquet', hive_partitioning = true)"
    joined = f"{scan} JOIN '{lake}/current/current.parquet' USING (method, trait, run)"
    return duckdb.sql(
        f"SELECT method, trait, count(*), bit_xor(hash(pos, posterior)) FROM {joined} GROUP BY ALL ORDER BY ALL"
    ).fetchall()


def test_reading_format_1_lake_writes_nothing(old_lake, tmp_path):
    before, lake = tiny.read_all_files(old_lake), gwasprio.open_lake(old_lake)
    assert_views_match_release(old_lake, old_lake.parent / "views")
    assert lake.sql("SELECT count(z) AS known, count(*) AS n FROM sumstats").to_pylist() == [{"known": 0, "n": 3600}]
    # The annotations are no longer at the paths that the fixture recorded.
    assert {(row.trait, row.state) for row in lake.status()} == {("plain", "missing"), (SPECIAL_TRAIT_NAME, "pinned")}
    assert lake.verify() == []
    assert lake.gc() == []
    assert lake.diff(SPECIAL_TRAIT_NAME).changes == ["bins changed from None to 5"]
    assert len(lake.export(tmp_path / "out")) == 6
    assert all(lake.export(tmp_path / "out", format=format, trait=SPECIAL_TRAIT_NAME) for format in ("tsv", "loci"))
    (preview,) = gwasprio.run(None, old_lake, trait="plain", dry_run=True, reset_settings=True).traits
    assert preview.methods[0].state == "planned"
    assert tiny.read_all_files(old_lake) == before


def test_migration_preserves_rows_and_uses_hive_escaping(old_lake):
    before, lake = compute_hive_scan_checksums(old_lake), gwasprio.open_lake(old_lake)
    assert len(lake.report()) == 3
    assert json.loads((old_lake / "lake.json").read_text()) == MIGRATED_MARKER
    assert {path.name for path in (old_lake / "results/method=joint").iterdir()} == {
        "trait=plain",
        "trait=Sjögren%27s (all) %5B1%5D",
    }
    assert lake.gc(delete=True) == []
    assert lake.verify() == []
    assert compute_hive_scan_checksums(old_lake) == before
    assert_views_match_release(old_lake, old_lake.parent / "views")
    lake.unpin(SPECIAL_TRAIT_NAME)
    assert lake.manifest(SPECIAL_TRAIT_NAME, "genowap")["settings"]["bins"] == 5


@pytest.mark.parametrize("method", ["joint", "gknow"])
def test_format_1_run_is_explained_with_its_own_model_and_constants(old_lake, method):
    lake = gwasprio.open_lake(old_lake)
    explanation, manifest = (
        lake.explain(SPECIAL_TRAIT_NAME, "1:2001000", method),
        lake.manifest(SPECIAL_TRAIT_NAME, method),
    )
    (fold,) = (fold for fold in manifest["folds"] if "1" in fold["fold"]["chromosomes"])
    explained = fold["prior"]["intercept"] + sum(reason.contribution for reason in explanation.reasons)
    assert explanation.reasons
    assert explained == pytest.approx(logit(explanation.variant["prior"]), abs=0.02)
    assert "with a minimum of 0.1" in " ".join(manifest["description"])


@pytest.mark.parametrize(
    "write_count", [0, 1, 12, 25, 40, *range(MIGRATION_WRITE_COUNT - 5, MIGRATION_WRITE_COUNT + 1)]
)
def test_interrupted_migration_loses_no_data_and_resumes(old_lake, write_count, monkeypatch):
    before, checksums = compute_hive_scan_checksums(old_lake), tiny.get_result_checksums(gwasprio.open_lake(old_lake))
    with tiny.fail_after_writes(write_count, monkeypatch):
        open_for_writing(create_store(old_lake))
    finished = json.loads((old_lake / "lake.json").read_text()) == MIGRATED_MARKER
    assert finished == (write_count == MIGRATION_WRITE_COUNT)
    assert compute_hive_scan_checksums(old_lake) == before
    lake = gwasprio.open_lake(old_lake)
    assert tiny.get_result_checksums(lake) == checksums
    assert len(lake.sql("FROM runs")) == 7

    assert lake.gc(delete=True) == []
    assert lake.verify() == []
    assert compute_hive_scan_checksums(old_lake) == before


def test_format_1_trait_is_reingested_only_if_input_exists(old_lake, tiny_run):
    lake, study = gwasprio.open_lake(old_lake), old_lake.parent / "inputs/plain.tsv"
    old_gknow = lake.results("plain", "gknow")

    def count_signed_variants():
        return lake.sql("SELECT count(z) AS n FROM sumstats WHERE trait = 'plain'")["n"][0].as_py()

    tiny_run(None, old_lake, trait="plain", methods="joint")
    assert count_signed_variants() == 0

    def set_input_location(state):
        entry = state.traits["plain"]
        files = [entry.latest.files[0].model_copy(update={"location": str(study)})]
        requests = replace(state.requests["plain"], files=[str(study)])
        return state.replace_trait("plain", replace(entry, latest=replace(entry.latest, files=files)), requests)

    catalog.update_catalog(LocalStore(str(old_lake)), set_input_location)
    tiny_run(None, old_lake, trait="plain", methods="joint")
    assert count_signed_variants() == 1800
    lake.gc(delete=True)
    assert lake.results("plain", "gknow") == old_gknow
    assert {row.method: row.state for row in lake.status() if row.trait == "plain"} == {
        "joint": "current",
        "gknow": "missing",
        "genowap": "missing",
    }


def test_migration_does_not_record_corrupt_files_as_valid(old_lake):
    missing, truncated, *_ = sorted((old_lake / "results").rglob("*.parquet"))
    missing.unlink()
    truncated.write_bytes(truncated.read_bytes()[:500])
    (old_lake / "current/current.parquet").unlink()
    (old_lake / "requests/mine.json").write_text("[]")
    shutil.copy(old_lake / "requests/mine.json", old_lake / "requests/notes.txt")
    lake = gwasprio.open_lake(old_lake)
    with pytest.raises(gwasprio.LakeError, match=r"current\.parquet is missing"):
        lake.gc(delete=True)
    faults = lake.verify(repair=True, quick=True)
    assert faults[0].file == "current/current.parquet"
    assert sorted(fault.problem for fault in faults[1:]) == ["is missing", "is unreadable"]
    assert sorted(lake.traits()) == [SPECIAL_TRAIT_NAME, "plain"]
    assert sorted(path.name for path in (old_lake / "requests").iterdir()) == ["mine.json", "notes.txt"]


def test_table_definitions_read_unmigrated_lake(old_lake):
    lake = gwasprio.open_lake(old_lake)
    with duckdb.connect() as connection:
        connection.execute(lake.table_definitions("duckdb"))
        for view, column in {"results": "pos", "loci": "lead_pos", "enrichment": "folds"}.items():
            query = f"SELECT trait, method, sum({column}) FROM {view} GROUP BY ALL ORDER BY ALL"
            assert connection.sql(query).to_arrow_table() == lake.sql(query)


def test_reading_format_2_lake_writes_nothing(format_2_lake, tmp_path):
    before, lake = tiny.read_all_files(format_2_lake), gwasprio.open_lake(format_2_lake)
    assert_views_match_release(format_2_lake, format_2_lake.parent / "views")
    assert set(lake.loci("plain")["top_gene"].to_pylist()) == {None}
    assert [len(lake.sql(f"FROM {view}")) for view in ("genes", "enrichment_tests", "candidate_genes")] == [0, 0, 0]
    with pytest.raises(gwasprio.LakeError, match="have not been computed"):
        lake.genes("plain")
    assert (lake.verify(), lake.gc()) == ([], [])
    assert all(len(lake.export(tmp_path / "out", format=format)) == 3 for format in ("parquet", "loci"))
    duckdb.connect().execute(lake.table_definitions())
    assert tiny.read_all_files(format_2_lake) == before


def test_migration_from_format_2_changes_only_the_marker(format_2_lake):
    before = tiny.read_all_files(format_2_lake)
    open_for_writing(create_store(format_2_lake))
    changed = {path.name for path, content in tiny.read_all_files(format_2_lake).items() - before.items()}
    assert changed == {"lake.json"}
    assert json.loads((format_2_lake / "lake.json").read_text()) == MIGRATED_MARKER


def test_one_new_run_gives_top_genes_to_the_runs_of_format_2(format_2_lake, tiny_run):
    old_joint_run = gwasprio.open_lake(format_2_lake).manifest("plain", "joint")["run"]
    lake = tiny_run(format_2_lake.parent / "inputs" / "plain.tsv", format_2_lake).lake
    assert lake.manifest("plain", "joint")["run"] == old_joint_run
    assert lake.loci("plain", "joint")["top_gene_reason"].null_count == 0
    lake.gc(delete=True)
    assert lake.verify() == []


def test_export_accepts_runs_of_an_older_release_whose_study_is_deleted(tiny_run, tmp_path, monkeypatch):
    study = tiny.write_study(tmp_path / "a.tsv")
    lake = tiny_run(study).lake
    study.unlink()
    monkeypatch.setitem(REGISTRY, "genowap", replace(REGISTRY["genowap"], version=REGISTRY["genowap"].version + 1))
    assert [row.state for row in lake.status()] == ["stale"]
    assert len(lake.export(tmp_path / "out")) == 1


def test_export_tells_a_rehashed_annotation_from_a_changed_one(tiny_run, tmp_path, monkeypatch):
    lake = tiny_run(tiny.write_study(tmp_path / "a.tsv")).lake
    monkeypatch.setitem(REGISTRY, "genowap", replace(REGISTRY["genowap"], version=REGISTRY["genowap"].version + 1))
    monkeypatch.setattr(annotations, "PREPARATION_VERSION", annotations.PREPARATION_VERSION + 1)
    monkeypatch.setattr(annotations, "_FORMAT_HINTS", re.compile("no hint"))
    assert len(lake.export(tmp_path / "out")) == 1
    (tmp_path / "annotations/active.bed").write_text("1\t1\t1000\n")
    with pytest.raises(gwasprio.GwasprioError, match="scores changed"):
        lake.export(tmp_path / "out")


def test_damaged_catalog_of_format_2_is_restored_from_its_backup(format_2_lake):
    (format_2_lake / "current/current.parquet").unlink()
    assert [fault.repaired for fault in gwasprio.open_lake(format_2_lake).verify(repair=True)] == [True]
    assert_views_match_release(format_2_lake, format_2_lake.parent / "views")
