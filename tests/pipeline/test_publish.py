"""Ordinary mistakes with files and names, and writers that overlap, cost no published result."""

import gzip

import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import gwasprio_dask as gwasprio
from gwasprio_dask.lake import leases
from gwasprio_dask.pipeline import run as driver
from tests import tiny


@pytest.fixture
def parts(tmp_path):
    return [tiny.write_study(tmp_path / f"h.chr{chrom}.tsv", chromosomes=[chrom]) for chrom in tiny.CHROMOSOMES]


@pytest.fixture
def run_before_publish(monkeypatch):
    """Register a function to run just before the next run publishes."""

    def register(function):
        def delayed_publish(*arguments, **options):
            monkeypatch.undo()
            function()
            return driver.publish_trait(*arguments, **options)

        monkeypatch.setattr(driver, "publish_trait", delayed_publish)

    return register


@pytest.mark.parametrize("fit", [True, False])
def test_another_study_takes_a_name_only_on_request(tiny_run, tmp_path, fit):
    lake = tiny_run(tiny.write_study(tmp_path / "meta.SCZ.tsv")).lake
    before, other = tiny.get_result_checksums(lake), tiny.write_study(tmp_path / "meta.CAD.tsv", 1)
    for dry_run in (True, False):
        with pytest.raises(gwasprio.InputError, match=r"meta\.SCZ\.tsv.*meta\.CAD\.tsv.*--trait NAME.*--replace"):
            tiny_run(other, fit=fit, dry_run=dry_run)
    assert tiny.get_result_checksums(lake) == before
    tiny_run(other, fit=fit, replace=True)
    assert tiny.get_result_checksums(lake) != before
    tiny_run(tmp_path / "meta.SCZ.tsv", trait="meta")
    assert tiny.get_result_checksums(lake) == before


def test_a_file_that_moves_and_is_then_updated_is_the_same_trait(tiny_run, tmp_path):
    tiny_run(tiny.write_study(tmp_path / "new/a.tsv"))
    moved = (tmp_path / "new").rename(tmp_path / "archive") / "a.tsv"
    assert tiny_run(moved).traits[0].state == "unchanged"
    assert tiny_run(tiny.write_study(moved, 1)).traits[0].state == "computed"


def test_an_accent_written_as_two_characters_names_the_same_trait(tiny_run, tmp_path):
    study = tiny.write_study(tmp_path / "Sjo\u0308gren.tsv")
    tiny_run(study, fit=False)
    assert tiny_run(study, trait="Sj\u00f6gren", fit=False).lake.traits() == ["Sj\u00f6gren"]


def test_one_missing_file_is_an_error_and_all_missing_is_not(tiny_run, parts):
    lake = tiny_run(parts, trait="h").lake
    before = tiny.get_result_checksums(lake)
    parts[1].unlink()
    for seed in (0, 1):
        tiny.write_study(parts[0], seed, ["1"])
        with pytest.raises(gwasprio.InputError, match=r"h\.chr2\.tsv was not found"):
            tiny_run(parts, trait="h")
    assert tiny.get_result_checksums(lake) == before
    parts[0].unlink()
    parts[2].unlink()
    (outcome,) = tiny_run(parts, trait="h", bins=5).traits
    assert (outcome.methods[0].state, outcome.notes) == (
        "computed",
        ["its files are gone, so the copy in the lake is used"],
    )


def test_a_pattern_drops_a_part_only_on_request(parts, tmp_path):
    config = tmp_path / "traits.toml"
    config.write_text('lake = "lake"\nbuild = "GRCh37"\n[[trait]]\nname = "h"\nfiles = "h.*.tsv"\n')

    def chromosomes(**options):
        return list(gwasprio.run_config(config, fit=False, **options).traits[0].record.variants)

    assert chromosomes() == ["1", "2", "3"]
    parts[1].unlink()
    with pytest.raises(gwasprio.InputError, match=r"h\.chr2\.tsv was part of 'h'.*--replace"):
        chromosomes()
    (tmp_path / "h.chrX.tsv").write_text(parts[0].read_text().replace("\n1\t", "\nX\t"))
    with pytest.raises(gwasprio.InputError, match=r"h\.chr2\.tsv was part of 'h'"):
        chromosomes()
    assert chromosomes(replace=True) == ["1", "3", "X"]


def test_a_directory_that_lost_a_part_is_refused(tiny_run, parts, tmp_path):
    (tmp_path / "h").mkdir()
    for part in parts:
        table = pyarrow.csv.read_csv(part, parse_options=pyarrow.csv.ParseOptions(delimiter="\t"))
        pq.write_table(table, tmp_path / "h" / f"{part.stem}.parquet")
    tiny_run(tmp_path / "h", fit=False)
    (tmp_path / "h/h.chr3.parquet").unlink()
    with pytest.raises(gwasprio.InputError, match=r"h\.chr3\.parquet was part of 'h'"):
        tiny_run(tmp_path / "h", fit=False)


def test_a_bad_track_beside_a_new_input_keeps_all_the_old_results(tiny_run, tmp_path):
    methods, track = ["joint", "genowap"], tmp_path / "cut.bed.gz"
    lake = tiny_run(tiny.write_study(tmp_path / "a.tsv"), methods=methods).lake
    before = tiny.get_result_checksums(lake)
    track.write_bytes(gzip.compress(b"".join(b"1\t%d\t%d\n" % (n, n + 9) for n in range(1, 9**6, 99)))[:-99])
    outcome = tiny_run(tiny.write_study(tmp_path / "a.tsv", 1), methods=methods, tracks=track, check=False)
    assert [method.state for method in outcome.traits[0].methods] == ["failed", "computed"]
    lake.gc(delete=True)
    assert tiny.get_result_checksums(lake) == before
    resumed = tiny_run(tmp_path / "a.tsv", methods=methods).traits[0]
    assert [resumed.state, *(method.state for method in resumed.methods)] == ["unchanged", "computed", "unchanged"]


def test_a_slow_run_does_not_roll_back_a_newer_ingest(tiny_run, tmp_path, run_before_publish):
    lake = tiny_run(tiny.write_study(tmp_path / "a.tsv")).lake
    newer = []
    run_before_publish(
        lambda: newer.append(tiny.get_result_checksums(tiny_run(tiny.write_study(tmp_path / "a.tsv", 2)).lake))
    )
    with pytest.raises(gwasprio.LakeError, match="a newer input was ingested"):
        tiny_run(tiny.write_study(tmp_path / "a.tsv", 1))
    assert [tiny.get_result_checksums(lake)] == newer
    assert [row.state for row in lake.status()] == ["current"]


def test_of_two_runs_with_other_settings_the_one_that_began_later_is_current(tiny_run, tmp_path, run_before_publish):
    study = tiny.write_study(tmp_path / "a.tsv")
    run_before_publish(lambda: tiny_run(study, bins=6))
    outcome = tiny_run(study, bins=5, methods=["genowap", "gknow"])
    assert "genowap: a run that began later is current; this one is stored" in outcome.traits[0].notes
    assert outcome.lake.manifest("a", "genowap")["settings"]["bins"] == 6
    assert {row.method: row.state for row in outcome.lake.status()} == {"genowap": "current", "gknow": "current"}
    assert outcome.lake.sql("FROM loci")["top_gene_reason"].null_count == 0


def test_a_run_does_not_bring_back_a_trait_that_was_removed_run_before_publish(tiny_run, tmp_path, run_before_publish):
    lake = tiny_run(tiny.write_study(tmp_path / "a.tsv")).lake
    run_before_publish(lambda: lake.remove("a"))
    with pytest.raises(gwasprio.LakeError, match="removed or renamed"):
        tiny_run(tmp_path / "a.tsv", bins=5)
    assert lake.traits() == []


def test_a_run_whose_lease_lapsed_does_not_publish_what_gc_took(tiny_run, tmp_path, run_before_publish):
    lake = tiny_run(tiny.write_study(tmp_path / "a.tsv")).lake
    before = tiny.get_result_checksums(lake)

    def collect_after_five_minutes():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(leases, "EXPIRY_SECONDS", 0)
            assert lake.gc(delete=True)

    run_before_publish(collect_after_five_minutes)
    with pytest.raises(gwasprio.LakeError, match="Nothing was published"):
        tiny_run(tmp_path / "a.tsv", bins=5)
    assert (tiny.get_result_checksums(lake), lake.verify()) == (before, [])
    assert tiny_run(tmp_path / "a.tsv", bins=5).traits[0].methods[0].state == "computed"


def test_errors_are_of_their_own_kind_and_carry_their_cause(tiny_run, tmp_path):
    with pytest.raises(gwasprio.InputError) as missing:
        tiny_run(tmp_path / "absent.tsv")
    assert isinstance(missing.value.__cause__.__cause__, FileNotFoundError)
    few = tiny.write_study(tmp_path / "few.tsv", chromosomes=["1"])
    for _ in ("computed", "stored"):
        with pytest.raises(gwasprio.FitError, match="too few"):
            tiny_run(few)
    with pytest.raises(gwasprio.GwasprioError) as both:
        tiny_run([few, tmp_path / "absent.tsv"])
    assert len(both.value.__cause__.exceptions) == 2


def test_a_dry_run_on_python_values_creates_nothing(tiny_run, tmp_path):
    study = tiny.write_study(tmp_path / "a.tsv")
    frame = pyarrow.csv.read_csv(study, parse_options=pyarrow.csv.ParseOptions(delimiter="\t"))
    options = {"trait": "a", "gene_sets": {"mine": ["G1X0", "G2X4", "G3X8"]}, "methods": "gknow"}
    assert tiny_run(frame, dry_run=True, **options).traits[0].state == "planned"
    assert not (tmp_path / "lake").exists()

    lake = tiny_run(frame, **options).lake
    assert lake.gc(delete=True) == []
    assert [row.state for row in lake.status()] == ["current"]
    assert tiny_run(frame, dry_run=True, **options).traits[0].methods[0].state == "unchanged"
    lake.remove("a")
    lake.gc(delete=True)
    assert not list((tmp_path / "lake/inputs").glob("*/*.parquet"))


def test_a_rerun_of_the_old_input_meanwhile_does_not_leave_the_new_one_without_results(
    tiny_run, tmp_path, run_before_publish
):
    lake = tiny_run(tiny.write_study(tmp_path / "a.tsv")).lake
    run_before_publish(lambda: tiny_run(None, trait="a", bins=6))
    (method,) = tiny_run(tiny.write_study(tmp_path / "a.tsv", 1)).traits[0].methods
    assert [(row.state, row.run) for row in lake.status()] == [("current", method.run)]


@pytest.mark.parametrize("mistake", ["input", "setting"])
def test_going_back_to_what_is_current_outranks_a_slower_run(tiny_run, tmp_path, run_before_publish, mistake):
    study = tiny.write_study(tmp_path / "a.tsv")
    lake = tiny_run(study).lake
    before = tiny.get_result_checksums(lake)
    run_before_publish(lambda: tiny_run(study))
    if mistake == "input":
        with pytest.raises(gwasprio.LakeError, match="a newer input was ingested"):
            tiny_run(tiny.write_study(tmp_path / "wrong.tsv", 1), trait="a")
    else:
        assert "began later" in tiny_run(study, bins=5).traits[0].notes[0]
    assert tiny.get_result_checksums(lake) == before


def test_a_release_in_another_directory_may_not_lack_a_part(tiny_run, parts, tmp_path):
    tiny_run(parts, trait="h", fit=False)
    release = [tiny.write_study(tmp_path / f"v2/h.chr{chrom}.tsv", 1, [chrom]) for chrom in tiny.CHROMOSOMES]
    with pytest.raises(gwasprio.InputError, match=r"h\.chr3\.tsv was part of 'h'"):
        tiny_run(release[:2], trait="h", fit=False)
    assert tiny_run(release, trait="h", fit=False).traits[0].state == "computed"


def test_a_new_input_says_which_results_and_chromosomes_it_takes_away(tiny_run, tmp_path):
    tiny_run(tiny.write_study(tmp_path / "a.tsv"))
    notes = tiny_run(tiny.write_study(tmp_path / "a.tsv", 1, ["1", "2"]), fit=False, replace=True).traits[0].notes
    assert notes == [
        "the earlier input had variants on chromosome 3, and this one has none",
        "no longer current, being of the earlier input: the results of genowap",
    ]
