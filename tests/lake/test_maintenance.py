"""Pinning, renaming and removing traits, and their effect on `diff`, reports and exports."""

from pathlib import Path

import pytest

import gwasprio_dask as gwasprio
from gwasprio_dask.lake.layout import escape_partition_value
from tests import tiny


@pytest.fixture
def run_method(tiny_run, tmp_path):
    study = tiny.write_study(tmp_path / "a.tsv")
    return lambda **options: tiny_run(study, **options).traits[0].methods[0]


@pytest.fixture
def lake(run_method, tmp_path):
    run_method(bins=4)
    return gwasprio.open_lake(tmp_path / "lake")


def test_diff_compares_pinned_run_with_latest_run(lake, run_method):
    first_run = lake.manifest("a")["run"]
    run_method(bins=5)
    lake.pin("a", first_run)
    assert lake.diff("a").changes == ["bins changed from 4 to 5"]
    run_method(bins=6)
    assert lake.diff("a").changes == ["bins changed from 4 to 6"]
    lake.unpin("a")
    assert lake.diff("a").changes == ["bins changed from 5 to 6"]


def test_switching_to_stored_run_reports_changed_settings(lake, run_method, cli, tmp_path):
    run_method(bins=5)
    run_method(bins=6)
    files = [
        f"--{name}={tmp_path}/annotations/{file}" for name, file in (("genes", "genes.bed"), ("scores", "active.bed"))
    ]
    result = cli(
        "run", "--trait", "a", "--lake", tmp_path / "lake", "--method", "genowap", "--bins", 5, "--no-report", *files
    )
    assert "bins changed from 6 to 5" in result.stderr
    assert lake.diff("a").changes == ["bins changed from 6 to 5"]


def test_renamed_trait_keeps_runs_pin_and_report(lake, run_method, tiny_run, tmp_path, cli):
    lake.pin("a")
    run_method(bins=5, report=True)
    before, new_name = tiny.get_result_checksums(lake)["a", "genowap"], "Sjögren's [b]"
    cli("rename", tmp_path / "lake", "a", new_name)
    lake.gc(delete=True)
    assert tiny.get_result_checksums(lake) == {(new_name, "genowap"): before}
    assert lake.manifest(new_name)["trait"] == new_name
    assert [path.name for path in (tmp_path / "lake/reports/traits").iterdir()] == ["Sj%C3%B6gren%27s%20%5Bb%5D.html"]
    assert not list((tmp_path / "lake").rglob("trait=a"))
    assert lake.verify() == []
    lake.unpin(new_name)
    assert [(row.trait, row.state) for row in lake.status()] == [(new_name, "current")]
    assert tiny_run(tmp_path / "a.tsv", trait=new_name, bins=5).traits[0].methods[0].state == "unchanged"


def test_rename_to_existing_trait_and_removal_of_pinned_trait_are_rejected(lake, tiny_run, tmp_path):
    tiny_run(tiny.write_study(tmp_path / "b.tsv", 1), fit=False)
    with pytest.raises(gwasprio.InputError, match="already has a trait 'b'"):
        lake.rename("a", "b")
    lake.pin("a")
    with pytest.raises(gwasprio.LakeError, match="a is pinned"):
        lake.remove("a")
    assert lake.traits() == ["a", "b"]


def test_removed_traits_are_collected_and_absent_from_status(lake, tiny_run, tmp_path, cli):
    tiny_run(tmp_path / "typo.tsv", check=False)
    for trait in ("a", "typo"):
        cli("remove", tmp_path / "lake", trait)
    assert (lake.status(), len(lake.sql("FROM all_results"))) == ([], 0)
    lake.gc(delete=True)
    assert [path.name for path in (tmp_path / "lake").rglob("*.parquet")] == ["current.parquet"]


@pytest.mark.parametrize(
    ("name", "directory"),
    [
        ("Sjögren's", "Sjögren%27s"),
        ("BMI (adj.) + age, sex", "BMI (adj.) + age, sex"),
        ("a[1]={2}/%", "a%5B1%5D%3D%7B2}%2F%25"),
    ],
)
def test_partition_values_are_escaped_like_hive_spark_and_trino(name, directory):
    assert escape_partition_value(name) == directory


def test_report_follows_current_results_or_is_flagged_stale(lake, run_method, tiny_run, tmp_path):
    page, first_run = tmp_path / "lake/reports/traits/a.html", lake.manifest("a")["run"]
    second_run = run_method(bins=5, report=True).run
    lake.pin("a", first_run)
    assert f"run {first_run}" in page.read_text()
    assert "pinned" in (tmp_path / "lake/reports/index.html").read_text()
    lake.unpin("a")
    assert f"run {second_run}" in page.read_text()
    assert "report still shows earlier results" in tiny_run(tmp_path / "a.tsv", bins=6).traits[0].notes[0]
    tiny_run(tiny.write_study(tmp_path / "a.tsv", 1), fit=False, report=True)
    assert "No method has results" in page.read_text()


def test_export_warns_about_stale_files_of_previous_export(lake, cli, tmp_path):
    assert "no current result" not in cli("export", tmp_path / "lake", tmp_path / "tree").stderr
    lake.rename("a", "b")
    assert "trait=a is no current result" in cli("export", tmp_path / "lake", tmp_path / "tree").stderr


@pytest.mark.parametrize("format", ["parquet", "tsv", "loci"])
def test_export_to_existing_file_is_rejected(lake, tmp_path, format):
    with pytest.raises(gwasprio.InputError, match=r"a\.tsv is a file"):
        lake.export(tmp_path / "a.tsv", format=format)


def test_trait_is_found_in_either_unicode_normal_form(lake, tmp_path):
    decomposed, composed = "Sjo\u0308gren", "Sj\u00f6gren"
    lake.rename("a", decomposed)
    lake.pin(decomposed)
    assert lake.traits() == [composed]
    assert lake.results(decomposed) == lake.results(composed)
    assert lake.export(tmp_path / "tree", trait=decomposed)


def test_export_replaces_previous_export_with_different_escaping(lake, tmp_path):
    lake.rename("a", "a b")
    (directory,) = map(Path, lake.export(tmp_path / "tree"))
    expected = tiny.read_all_files(tmp_path / "tree")
    (directory / "chrom=3").rename(directory / "chrom=4")
    directory.rename(directory.with_name("trait=a%20b"))
    lake.export(tmp_path / "tree")
    assert tiny.read_all_files(tmp_path / "tree") == expected


def test_error_in_report_omits_directory_names(lake, tiny_run, tmp_path):
    absent = tmp_path / "my data/absent.bed"
    page = Path(tiny_run(tmp_path / "a.tsv", scores=absent, report=True, check=False).traits[0].report).read_text()
    assert "absent.bed was not found" in page.lower()
    assert "my data" not in page
