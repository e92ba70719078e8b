"""Truncated inputs, damaged files, concurrent renames and restricted disks lose no data and serve no wrong result."""

import errno
import os
import shutil
import stat
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gwasprio_dask as gwasprio
from gwasprio_dask.lake import genotype_access
from gwasprio_dask.lake.datasets import AnnotationWriter
from gwasprio_dask.lake.layout import Dataset, check_trait_name
from gwasprio_dask.lake.store import LocalStore, Store
from gwasprio_dask.pipeline import run as driver
from tests import tiny


@pytest.fixture
def study(tmp_path):
    return tiny.write_study(tmp_path / "a.tsv")


@pytest.fixture
def lake(tiny_run, study):
    return tiny_run(study).lake


def find_file(lake, tree, chrom="1", trait="a"):
    return next(
        path for path in Path(lake.store.root, tree).rglob(f"chrom={chrom}/*") if f"trait={trait}" in path.parts
    )


@pytest.mark.parametrize(
    ("rows", "message"),
    [(slice(1200), "no variants on chromosome 3"), (slice(0, None, 2), "900 variants, against 1,800")],
)
def test_input_that_loses_variants_needs_replace(lake, tiny_run, study, rows, message):
    expected = tiny.get_result_checksums(lake)
    header, *lines = study.read_text().splitlines(keepends=True)
    study.write_text("".join([header, *lines[rows]]))
    with pytest.raises(gwasprio.InputError, match=f"{message}.*--replace"):
        tiny_run(study)
    lake.gc(delete=True)
    assert tiny.get_result_checksums(lake) == expected
    assert tiny_run(study, replace=True, fit=False).traits[0].record.kept == len(lines[rows])


def test_input_that_loses_few_variants_is_accepted(lake, tiny_run, study):
    study.write_text("".join(study.read_text().splitlines(keepends=True)[:-50]))
    assert tiny_run(study, fit=False).traits[0].record.kept == 1750


@pytest.mark.parametrize("view", ["results", "sumstats"])
def test_sql_refuses_a_swapped_file(lake, view):
    pq.write_table(pq.ParquetFile(find_file(lake, view, "2")).read()[:100], find_file(lake, view))
    with pytest.raises(gwasprio.LakeError, match=r"chrom=1.*bytes instead of"):
        lake.sql(f"SELECT count(*) FROM {view}")


def test_failed_export_keeps_the_previous_export(lake, tiny_run, study, tmp_path):
    lake.export(tmp_path / "out")
    expected = tiny.read_all_files(tmp_path / "out")
    tiny_run(tiny.write_study(study, seed=1))
    lake.gc(delete=True)
    tiny.corrupt_page(find_file(lake, "results", "3"))
    with pytest.raises(gwasprio.LakeError, match=r"chrom=3.*unreadable"):
        lake.export(tmp_path / "out")
    assert tiny.read_all_files(tmp_path / "out") == expected


@pytest.mark.parametrize("format", ["parquet", "tsv", "loci"])
def test_export_names_withdrawn_results(lake, tmp_path, cli, format):
    (location,) = lake.export(tmp_path / "out", format=format)
    lake.remove("a")
    stderr = cli("export", lake.store.root, tmp_path / "out", succeeds=False).stderr
    assert f"{location} is no current result" in stderr


def test_run_in_progress_does_not_undo_a_rename(lake, tiny_run, study, tmp_path, monkeypatch):
    tiny_run(tiny.write_study(tmp_path / "new.tsv", seed=1))
    expected, publish_trait = tiny.get_result_checksums(lake)["new", "genowap"], driver.publish_trait

    def rename_and_publish(*arguments, **options):
        lake.rename("a", "old")
        lake.rename("new", "a")
        return publish_trait(*arguments, **options)

    monkeypatch.setattr(driver, "publish_trait", rename_and_publish)
    with pytest.raises(gwasprio.LakeError, match="renamed"):
        tiny_run(study, bins=5)
    assert tiny.get_result_checksums(lake)["a", "genowap"] == expected


def test_restored_file_is_no_longer_damaged(lake):
    path = find_file(lake, "sumstats")
    backup = tiny.corrupt_page(path)
    assert lake.verify(repair=True)
    assert [row.state for row in lake.status()] == ["damaged"]
    path.write_bytes(backup)
    assert [row.state for row in lake.status()] == ["current"]
    assert lake.verify(repair=True) == []
    assert '"damaged":[]' in next(Path(lake.store.root, "manifests/sumstats").rglob("*.json")).read_text()


def test_damaged_trait_is_left_out_of_a_glob_and_fails_a_name(tiny_run, study, tmp_path):
    lake = tiny_run([tiny.write_study(tmp_path / f"{name}.tsv", ord(name)) for name in "bc"], fit=False).lake
    find_file(lake, "sumstats", trait="c").unlink()
    (outcome,) = tiny_run(study, methods="joint", related="*").traits
    assert "related trait c is left out" in outcome.notes[0]
    with pytest.raises(gwasprio.LakeError, match="is missing"):
        tiny_run(study, methods="joint", related="c")

    tiny_run(tiny.write_study(tmp_path / "b.tsv", 7), fit=False)
    lake.rename("b", "renamed")
    assert lake.sql("SELECT related FROM trait_pairs")[0].to_pylist() == ["renamed"]


@pytest.mark.parametrize(("is_public", "expected_mode"), [(False, 0o600), (True, 0o644)])
def test_genotype_copy_is_no_more_readable_than_its_source(tmp_path, is_public, expected_mode):
    store, dataset = LocalStore(str(tmp_path / "lake")), Dataset("annotations", ("ld_panel", "r0"))
    panel = tmp_path / "panel.bed"
    panel.touch(0o600)
    with store.create_scratch_directory() as scratch:
        writer = AnnotationWriter(store, dataset, scratch)
        writer.add_table("1-0", pa.table({"genotypes": [b"0"]}))
        (path,) = (Path(store.get_url(key)) for key in writer.store_files())
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    store.write(dataset.manifest_key, b"")
    Path(store.get_url(dataset.manifest_key)).chmod(0o644)
    path.chmod(0o600 if is_public else 0o644)  # earlier releases wrote 0644
    genotype_access.set_genotype_mode(store, dataset, ["https://example.invalid/p.bed" if is_public else str(panel)])
    assert stat.S_IMODE(path.stat().st_mode) == expected_mode


def test_restricted_genotypes_are_not_copied_to_s3(tmp_path):
    store, panel = Store("s3://bucket/lake"), tmp_path / "panel.bed"
    panel.touch(0o600)
    genotype_access.check_genotype_destination(store, ["s3://bucket/lake/panels/p.bed"])
    for location in (str(panel), "s3://bucket/private/p.bed"):
        with pytest.raises(gwasprio.InputError, match="individual genotypes"):
            genotype_access.check_genotype_destination(store, [location])


def test_output_does_not_replace_an_input(lake, study, tmp_path, cli):
    (tmp_path / "link.tsv").symlink_to(study)
    expected = tiny.read_all_files(tmp_path)
    for arguments in (
        ["inspect", study, "--out", study],
        ["inspect", tmp_path / "link.tsv", "--out", study],
        ["genowap", study, "-a", study, "-o", study],
        ["sql", lake.store.root, "SELECT 1", "--out", find_file(lake, "results")],
    ):
        assert "would modify the input" in cli(*arguments, succeeds=False).stderr
    assert tiny.read_all_files(tmp_path) == expected


def test_remove_works_on_a_full_disk(lake, tiny_run, tmp_path, monkeypatch):
    tiny_run(tiny.write_study(tmp_path / "b.tsv", seed=1))
    with tiny.simulate_full_disk(lake, monkeypatch):
        lake.remove("a")
    assert (lake.traits(), lake.verify()) == (["b"], [])


def test_figures_are_saved_from_a_read_only_lake(lake, tmp_path, cli, monkeypatch):
    def raise_read_only(*_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(gwasprio.Lake, "report", lambda *_, **__: raise_read_only())
    monkeypatch.setattr(LocalStore, "create_scratch_directory", raise_read_only)
    assert "read-only" in cli("report", lake.store.root, "--figures", tmp_path / "figures", "--format", "svg").stderr
    assert list((tmp_path / "figures").glob("a.*.svg"))


def test_names_that_differ_only_in_case_are_refused(lake, tiny_run, study, tmp_path):
    tiny_run(shutil.copy(study, tmp_path / "b.tsv"), fit=False)
    for action in (lambda: tiny_run(study, trait="A"), lambda: lake.rename("b", "A")):
        with pytest.raises(gwasprio.InputError, match="differ only in case"):
            action()
    lake.rename("b", "B")
    assert lake.traits() == ["B", "a"]


def test_name_errors_state_the_limit_and_the_locale(monkeypatch):
    with pytest.raises(gwasprio.InputError, match="takes 240 bytes in a file name, and the limit is 200"):
        check_trait_name("ö" * 40)
    monkeypatch.setattr(sys, "getfilesystemencoding", lambda: "ascii")
    with pytest.raises(gwasprio.InputError, match="PYTHONUTF8=1"):
        check_trait_name("Sjögren")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tracks = " + "[" * 5000 + "]" * 5000, "nested too deeply"),
        ("tracks = [[URL]]", "is not a path"),
        ("threshold = URL", "threshold cannot be 'https://host.invalid/a.gz'"),
        ("workers = [URL, URL]", "must be of type int"),
    ],
    ids=["nesting", "path", "setting", "type"],
)
def test_malformed_configuration_has_a_clear_error_without_secrets(tmp_path, line, message):
    line = line.replace("URL", '"https://user:SECRET@host.invalid/a.gz?signature=SECRET"')
    (tmp_path / "c.toml").write_text(f'lake = "lake"\n{line}\n[[trait]]\nfiles = "a.tsv"')
    with pytest.raises(gwasprio.InputError, match=message) as raised:
        gwasprio.run_config(tmp_path / "c.toml")
    assert "SECRET" not in str(raised.value)


def test_assumed_effect_allele_is_marked_in_views_and_exports(lake, tiny_run, study, tmp_path):
    unlabelled = tmp_path / "b.tsv"
    unlabelled.write_text(study.read_text().replace("effect_allele\tother_allele", "A1\tA2"))
    tiny_run(unlabelled)
    for view in ("sumstats", "results", "loci", "all_loci"):
        rows = lake.sql(f"SELECT DISTINCT trait, effect_allele_assumed FROM {view} ORDER BY 1")
        assert rows.to_pydict() == {"trait": ["a", "b"], "effect_allele_assumed": [False, True]}
    assert all(lake.loci("b")["effect_allele_assumed"].to_pylist())
    expected = [{"run": lake.manifest("b")["run"], "effect_allele_assumed": True}]
    assert pq.read_table(*lake.export(tmp_path / "out", trait="b")).select(expected[0])[:1].to_pylist() == expected
    (table,) = lake.export(tmp_path / "out", trait="b", format="loci")
    assert Path(table).read_text().endswith(f"\t{expected[0]['run']}\ttrue\n")
