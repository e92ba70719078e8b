"""A trait's known loci are given once, and stay in its reports and locus tables."""

import csv
from pathlib import Path

import pytest

import gwasprio_dask as gwasprio
from gwasprio_dask import InputError, LakeError
from gwasprio_dask.loci.known_store import read_known_loci
from gwasprio_dask.pipeline.known import MISSING_LIST_NOTE
from tests import tiny


@pytest.fixture
def studies(tmp_path):
    return [tiny.write_study(tmp_path / f"{name}.tsv", seed) for seed, name in enumerate("ab")]


def write_list(path, **chrom_by_trait):
    """Write a range over all the variants of one chromosome for each trait."""
    rows = [f"{chrom}\t1000000\t70000000\t{trait}\n" for trait, chrom in chrom_by_trait.items()]
    path.write_text("chrom\tstart\tend\ttrait\n" + "".join(rows))
    return path


def get_known_chromosomes(lake, trait, output_directory):
    [path] = lake.export(output_directory / "tables", format="loci", trait=trait, allow_stale=True)
    rows = csv.DictReader(Path(path).read_text().splitlines(), delimiter="\t")
    return {row["chrom"] for row in rows if row.get("novelty") == "known"}


def read_report(lake, trait):
    return Path(lake.store.root, f"reports/traits/{trait}.html").read_text()


def test_list_changes_no_run_and_outlives_its_file(tiny_run, studies, tmp_path):
    run_id = tiny_run(studies[0], report=True).traits[0].methods[0].run
    known = write_list(tmp_path / "published.tsv", height="2")
    outcome = tiny_run(studies[0], known=known, report=True)
    assert (outcome.traits[0].methods[0].run, outcome.traits[0].methods[0].state) == (run_id, "unchanged")
    assert "published.tsv: used 1 of 1 rows" in read_report(outcome.lake, "a")

    write_list(known, height="3")
    assert get_known_chromosomes(tiny_run(studies[0], known=known, report=False).lake, "a", tmp_path) == {"3"}

    known.unlink()
    outcome = tiny_run(studies[0], known=known, report=False)
    assert MISSING_LIST_NOTE in outcome.traits[0].notes
    assert get_known_chromosomes(outcome.lake, "a", tmp_path) == {"3"}
    assert [row.state for row in outcome.lake.status()] == ["current"]
    with pytest.raises(InputError, match=r"misspelt\.tsv"):
        tiny_run(studies[0], known=tmp_path / "misspelt.tsv", report=False)


def test_list_of_a_report_survives_maintenance(tiny_run, studies, tmp_path):
    lake = tiny_run(studies[0], known=write_list(tmp_path / "older.tsv", height="1"), report=False).lake
    known = write_list(tmp_path / "published.tsv", height="2")
    lake.report("a", known=known)
    known.unlink()
    steps = {
        "run": lambda: gwasprio.run(None, lake.store.root, trait="a", bins=4),
        "pin": lambda: lake.pin("a"),
        "gc": lambda: lake.gc(delete=True),
        "report": lake.report,
    }
    for name, run_step in steps.items():
        run_step()
        assert "published.tsv" in read_report(lake, "a"), name
    lake.rename("a", "c")
    assert "published.tsv" in read_report(lake, "c")
    assert get_known_chromosomes(lake, "c", tmp_path) == {"2"}
    assert lake.verify() == []

    lake.unpin("c")
    lake.remove("c")
    assert [read_known_loci(lake.store, trait, "GRCh37") for trait in "ac"] == [None, None]


def test_configuration_selects_rows_for_each_trait(tiny_run, studies, tmp_path, cli):
    lake = tiny_run(studies, report=False).lake
    write_list(tmp_path / "catalog.tsv", a="1", height="2", weight="3")
    scores = tiny.write_annotations(tmp_path / "annotations")["scores"]
    (tmp_path / "traits.toml").write_text(
        f'lake = "lake"\nknown = "catalog.tsv"\nmethods = "genowap"\nscores = "{scores}"\nreport = false\n'
        '[[trait]]\nfiles = "?.tsv"\n[[trait]]\nname = "b"\nknown_traits = "*eight"\n'
    )
    cli("run", "--config", tmp_path / "traits.toml")
    assert [get_known_chromosomes(lake, trait, tmp_path) for trait in "ab"] == [{"1"}, {"2", "3"}]

    cli(
        "run",
        "--trait",
        "a",
        "--lake",
        tmp_path / "lake",
        "--no-report",
        "--known",
        tmp_path / "catalog.tsv",
        "--known-trait",
        "weight",
    )
    assert get_known_chromosomes(lake, "a", tmp_path) == {"3"}


def test_list_of_one_trait_does_not_mark_several(tiny_run, studies, tmp_path):
    outcome = tiny_run(studies, known=write_list(tmp_path / "published.tsv", height="2"), report=False, check=False)
    assert ["Known loci belong to one trait" in error for error in outcome.errors] == [True, True]
    assert [get_known_chromosomes(outcome.lake, trait, tmp_path) for trait in "ab"] == [set(), set()]
    with pytest.raises(InputError, match="--known-trait needs --known"):
        tiny_run(studies, known_traits="height")


def test_stored_list_follows_the_build_and_reports_damage(tiny_run, studies, tmp_path):
    (tmp_path / "published.tsv").write_text("rsid\nrs3131972\n")
    lake = tiny_run(studies[0], known=tmp_path / "published.tsv", report=False).lake
    sites = [read_known_loci(lake.store, "a", build).sites["1"] for build in ("GRCh37", "GRCh38")]
    assert [site.first_pos for [site] in sites] == [752_721, 817_341]

    lake.store.write("manifests/known/a.json", b"{")
    with pytest.raises(LakeError, match="--known` again"):
        lake.report()
    tiny_run(studies[0], known=tmp_path / "published.tsv", report=False)
    assert read_known_loci(lake.store, "a", "GRCh37").kept == 1
