"""A rerun does what changed content calls for, and no more."""

import shutil
from pathlib import Path

import pytest

import gwasprio_dask as gwasprio
from gwasprio_dask.formats import reference_data
from gwasprio_dask.pipeline import results
from gwasprio_dask.pipeline.tasks import TaskGraph

ALL = ["joint", "gknow", "genowap"]


@pytest.fixture
def inputs(simulated, tmp_path):
    """The fitted lake's inputs, copied so that a test can change them."""
    return Path(shutil.copytree(Path(simulated.active).parent, tmp_path / "inputs"))


@pytest.fixture
def run(lake_copy, inputs):
    def run(study=inputs / "study_1.tsv.gz", **options):
        files = {"gene_sets": "gene_sets.gmt", "scores": "active.bed", "tracks": "decoy.bed"}
        settings = {name: inputs / file for name, file in files.items()} | {"methods": ALL, "report": False} | options
        (outcome,) = gwasprio.run(study, lake_copy.store.root, trait="t", **settings).traits
        return outcome

    return run


def get_states(outcome):
    return {"ingest": outcome.state} | {method.method: method.state for method in outcome.methods}


def get_computed_steps(outcome):
    return {step for step, state in get_states(outcome).items() if state != "unchanged"}


def drop_last_line(path):
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))


def test_the_same_content_elsewhere_is_no_work_and_a_second_rerun_has_no_task(run, monkeypatch):
    assert get_computed_steps(run(build="GRCh37")) == set()
    monkeypatch.setattr(TaskGraph, "add_task", lambda *_, **__: pytest.fail("a task was submitted"))
    assert get_computed_steps(run()) == set()


@pytest.mark.parametrize(
    ("file", "redone", "reason"),
    [
        ("gene_sets.gmt", {"joint", "gknow"}, "gene sets changed"),
        ("decoy.bed", {"joint"}, "track decoy changed"),
        ("active.bed", {"joint", "genowap"}, "scores changed"),
    ],
)
def test_only_what_depends_on_an_annotation_is_redone_even_without_the_text(
    run, inputs, lake_copy, file, redone, reason
):
    run()
    (inputs / "study_1.tsv.gz").unlink()
    drop_last_line(inputs / file)
    assert {row.method for row in lake_copy.status() if row.state == "stale"} >= redone
    before = lake_copy.store.list_sizes()
    assert get_computed_steps(run(dry_run=True)) >= redone
    assert lake_copy.store.list_sizes() == before

    outcome = run()
    assert get_computed_steps(outcome) == redone
    assert reason in outcome.methods[0].reasons
    assert reason in lake_copy.diff("t").changes
    assert {row.state for row in lake_copy.status()} == {"missing"}


def test_new_input_ends_the_old_results_and_earlier_runs_stay_readable(run, inputs, lake_copy):
    old = lake_copy.manifest("t", "gknow")["run"]
    run(inputs / "study_2.tsv.gz", methods="genowap")
    assert lake_copy.sql("SELECT DISTINCT method FROM results").to_pylist() == [{"method": "genowap"}]
    assert lake_copy.sql("SELECT count(*) AS n FROM all_results WHERE run = ?", [old])["n"][0].as_py() > 59_000
    assert {row.method: row.state for row in lake_copy.status()} == {
        "joint": "stale",
        "gknow": "stale",
        "genowap": "current",
    }


def test_a_failing_machine_preserves_the_old_results(run, inputs, lake_copy, monkeypatch):
    before = lake_copy.results("t", "joint")

    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(results, "write_results", raise_disk_full)
    assert get_states(run(inputs / "study_2.tsv.gz", methods="joint", check=False))["joint"] == "failed"
    assert lake_copy.results("t", "joint") == before


def test_a_mistyped_path_is_not_taken_for_a_deleted_file(run, inputs):
    with pytest.raises(gwasprio.GwasprioError, match=r"stduy\.gz was not found"):
        run(inputs / "stduy.gz")


def test_a_bad_trait_fails_alone_and_shows_in_status(simulated, annotations, tmp_path):
    (tmp_path / "cut.tsv.gz").write_bytes(Path(simulated.studies[0]).read_bytes()[:200_000])
    files = [tmp_path / "cut.tsv.gz", simulated.studies[1]]
    outcome = gwasprio.run(files, tmp_path / "lake", methods="genowap", check=False, **annotations)
    assert outcome.lake.traits() == ["study_2"]
    assert {row.trait: row.state for row in outcome.lake.status()} == {"cut": "failed", "study_2": "current"}


def test_annotations_of_another_build_are_refused(run):
    with pytest.raises(gwasprio.GwasprioError, match="is in GRCh38, and the study is in GRCh37"):
        run(genes=reference_data.get_genes_path("GRCh38"), methods="genowap")


def test_a_pin_holds_until_it_is_lifted_and_gc_keeps_it(run, lake_copy):
    first = lake_copy.manifest("t", "genowap")["run"]
    second = run(methods="genowap", bins=20).methods[0].run
    lake_copy.pin("t", first)
    third = run(methods="genowap", bins=30)
    assert third.pinned
    assert lake_copy.manifest("t", "genowap")["run"] == first
    assert {row.state for row in lake_copy.status()} == {"pinned"}

    sizes = lake_copy.store.list_sizes()
    second_analysis, second_run = [item.name for item in lake_copy.gc()]
    assert second_analysis.startswith("genes/trait=t/")
    assert second_run == f"results/method=genowap/trait=t/run={second}"
    assert lake_copy.gc(keep_days=1) == []
    assert lake_copy.store.list_sizes() == sizes
    lake_copy.gc(delete=True)
    assert second not in lake_copy.sql("FROM runs")["run"].to_pylist()
    assert len(lake_copy.results("t", "genowap")) == len(lake_copy.results("t", "joint"))

    lake_copy.unpin("t")
    assert lake_copy.manifest("t", "genowap")["run"] == third.methods[0].run


def test_diff_lists_the_loci_that_one_run_alone_calls(run, lake_copy):
    strict = lake_copy.manifest("t", "joint")
    relaxed = run(methods="joint", threshold=1e-5).methods[0].manifest
    diff = lake_copy.diff("t", strict["run"])
    assert diff.changes == ["threshold changed from 5e-08 to 1e-05"]
    calls = [run["loci"]["gained"] + run["loci"]["kept"] for run in (strict, relaxed)]
    assert diff.loci["change"].to_pylist() == ["added"] * len(diff.loci)
    assert len(diff.loci) == pytest.approx(calls[1] - calls[0], abs=2)


def test_results_do_not_depend_on_the_number_of_workers(fitted, simulated, annotations, tmp_path):
    alone = gwasprio.run(simulated.studies[0], tmp_path, trait="t", methods=ALL, workers=1, **annotations).lake
    assert all(alone.results("t", method) == fitted.results("t", method) for method in ALL)


def test_a_name_that_changes_how_a_track_is_read_is_a_change(run, inputs):
    assert get_computed_steps(run(tracks=(inputs / "decoy.bed").rename(inputs / "decoy.broadPeak"))) == {"joint"}


def test_a_mistyped_annotation_preserves_the_old_results(run, inputs, lake_copy):
    before = lake_copy.results("t", "joint")
    run(inputs / "study_2.tsv.gz", methods="joint", tracks=inputs / "absent.bed", check=False)
    assert lake_copy.results("t", "joint") == before


def test_a_trait_from_the_lake_cannot_be_lifted(run, inputs):
    chain = inputs / "to38.chain"
    chain.write_text("chain 1 chr1 249250621 + 0 100 chr1 248956422 + 0 100 1\n100\n")
    with pytest.raises(gwasprio.InputError, match="Its files are needed"):
        run(None, liftover=chain)
