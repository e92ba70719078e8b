"""Corruption is detected, reported and repaired, and never returned as data. The user's files are not modified."""

import errno
import shutil

import pytest

import gwasprio_dask as gwasprio
from gwasprio_dask.lake import verification
from gwasprio_dask.lake.datasets import list_dataset_files
from gwasprio_dask.lake.store import LocalStore
from tests import tiny


@pytest.fixture
def study(tmp_path):
    return tiny.write_study(tmp_path / "a.tsv")


@pytest.fixture
def lake(tiny_run, study):
    return tiny_run(study).lake


def find_first_path(tmp_path, pattern):
    return sorted((tmp_path / "lake").glob(pattern))[0]


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def empty_file(path):
    path.write_bytes(b"")


def delete_file(path):
    path.unlink()


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)


def test_user_files_inside_lake_are_not_modified(tiny_run, tmp_path):
    study = tiny.write_study(tmp_path / "lake/staging/a.tsv")
    user_keys = [
        "reports/index.html",
        "reports/traits/a.html",
        "staging/gwasprio-notes/x",
        "leases/office.json",
        "requests/a.json",
        "inputs/a.json",
        "manifests/results/shipping.json",
        "results/method=joint/trait=a/run=1/chrom=1/part-0.parquet",
        "sumstats/trait=a/version=final/part-0.parquet",
        "update.lock",
    ]
    for name in user_keys:
        (tmp_path / "lake" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "lake" / name).write_text("mine")
    before = tiny.read_all_files(tmp_path / "lake")
    outcome = tiny_run(study, report=True)
    assert outcome.traits[0].report.endswith("a+gwasprio.html")
    assert "a%2Bgwasprio.html" in (tmp_path / "lake/reports/index+gwasprio.html").read_text()

    user_file_in_run = find_first_path(tmp_path, "loci/*/*/*") / "notes.txt"
    user_file_in_run.write_text("mine")
    assert outcome.lake.verify(repair=True) == []
    outcome.lake.remove("a")
    assert outcome.lake.gc(delete=True)
    assert before.items() <= tiny.read_all_files(tmp_path / "lake").items()
    assert user_file_in_run.exists()


@pytest.mark.parametrize("name", ["lake.json", "current/current.parquet"])
def test_lake_creation_does_not_overwrite_user_file(tiny_run, study, tmp_path, name):
    (tmp_path / "lake/current").mkdir(parents=True)
    (tmp_path / "lake" / name).write_text('{"mine": 1}')
    with pytest.raises(gwasprio.LakeError, match=f"{name} is not gwasprio's"):
        tiny_run(study)
    assert list(tiny.read_all_files(tmp_path / "lake").values()) == [b'{"mine": 1}']


@pytest.mark.parametrize("corrupt_file", [delete_file, truncate_file, empty_file])
@pytest.mark.parametrize("name", ["lake.json", "current/current.parquet", "manifests/results/*/*/*.json"])
def test_corrupt_metadata_blocks_gc_and_is_reported_and_restored(lake, tmp_path, name, corrupt_file):
    lake.pin("a")
    before, path = tiny.get_result_checksums(lake), find_first_path(tmp_path, name)
    corrupt_file(path)
    files = tiny.read_all_files(tmp_path / "lake")
    for action in (lambda: lake.gc(delete=True), lambda: lake.results("a")):
        with pytest.raises(gwasprio.LakeError, match=f"{path.name} is .*verify --repair"):
            action()
    assert [fault.file for fault in lake.verify()] == [str(path.relative_to(tmp_path / "lake"))]
    assert tiny.read_all_files(tmp_path / "lake") == files

    assert [fault.repaired for fault in lake.verify(repair=True)] == [True]
    assert lake.verify() == []
    assert tiny.get_result_checksums(lake) == before
    assert [row.state for row in lake.status()] == ["pinned"]


def test_catalog_without_backup_is_rebuilt_from_newest_runs(lake, tiny_run, study, tmp_path):
    tiny_run(study, bins=5)
    tiny_run(tiny.write_study(tmp_path / "b.tsv", 1), fit=False)
    before = tiny.get_result_checksums(lake)
    shutil.rmtree(tmp_path / "lake/current")
    shutil.rmtree(tmp_path / "lake/manifests/spares")
    with pytest.raises(gwasprio.LakeError, match=r"current\.parquet is missing"):
        tiny_run(study)
    (fault,) = lake.verify(repair=True)
    assert "no trait is pinned" in fault.remedy
    assert (lake.traits(), tiny.get_result_checksums(lake)) == (["a", "b"], before)


@pytest.mark.parametrize("corrupt_file", [delete_file, truncate_file])
@pytest.mark.parametrize("tree", ["results/*/*/*/*", "loci/*/*/*", "sumstats/*/*/*", "annotations/*/*"])
def test_corrupt_file_appears_in_status_and_is_recomputed(lake, tiny_run, study, tmp_path, tree, corrupt_file):
    before, path = tiny.get_result_checksums(lake), find_first_path(tmp_path, f"{tree}/*.parquet")
    corrupt_file(path)
    key = str(path.relative_to(tmp_path / "lake"))
    assert [(row.state, key in row.reason) for row in lake.status() if not row.is_ok] == [("damaged", True)]
    assert [fault.file for fault in lake.verify()] == [key]
    (planned,) = tiny_run(study, dry_run=True).traits
    assert "planned" in (planned.state, planned.methods[0].state, planned.genes.state)
    tiny_run(study)
    assert lake.verify() == []
    assert tiny.get_result_checksums(lake) == before


@pytest.mark.parametrize("corrupt_file", [delete_file, truncate_file])
def test_partial_result_is_never_returned(lake, tmp_path, corrupt_file):
    corrupt_file(find_first_path(tmp_path, "results/*/*/*/chrom=2/*"))
    readers = [
        lambda: lake.results("a"),
        lambda: lake.sql("SELECT sum(pos) FROM results"),
        lambda: lake.export(tmp_path / "out"),
        lambda: lake.export(tmp_path / "out", format="tsv"),
        lake.report,
    ]
    for read in readers:
        with pytest.raises(gwasprio.LakeError, match=r"chrom=2/part-0\.parquet"):
            read()
    assert not (tmp_path / "out").exists()


def test_flipped_bit_is_detected_and_marked_for_recomputation(lake, tiny_run, study, tmp_path, cli):
    before = tiny.get_result_checksums(lake)
    flip_bit(find_first_path(tmp_path, "results/*/*/*/*/*.parquet"))
    assert lake.verify(quick=True) == []
    assert "is unreadable" in cli("verify", tmp_path / "lake", "--repair", succeeds=False).stdout
    assert tiny_run(study).traits[0].methods[0].state == "computed"
    assert "The lake is intact." in cli("verify", tmp_path / "lake").stderr
    assert tiny.get_result_checksums(lake) == before


def test_error_names_corrupt_study_whose_input_is_deleted(lake, tiny_run, study, tmp_path):
    truncate_file(find_first_path(tmp_path, "sumstats/*/*/*/*.parquet"))
    study.unlink()
    with pytest.raises(gwasprio.InputError, match=r"part-0\.parquet has .* Give the trait's files"):
        tiny_run(study, bins=5)


def test_repair_discards_corrupt_unreferenced_run(lake, tiny_run, study, tmp_path):
    superseded = find_first_path(tmp_path, "results/*/*/*/*/*.parquet")
    tiny_run(study, bins=5)
    superseded.unlink()
    assert [fault.repaired for fault in lake.verify(repair=True)] == [True]
    assert lake.verify() == []
    assert len(lake.sql("FROM all_results")) == 1800


def test_gc_deletes_unpublished_study_once_it_is_corrupt(lake, tiny_run, study, tmp_path):
    published = find_first_path(tmp_path, "sumstats/*/*")
    tiny_run(tiny.write_study(study, 1), scores=tmp_path / "absent.bed", check=False)
    assert lake.gc() == []
    (unpublished,) = set(published.parent.iterdir()) - {published}
    (unpublished / "chrom=1/part-0.parquet").unlink()
    assert len(lake.gc(delete=True)) == 1
    assert lake.verify() == []


def test_gc_works_on_full_disk(lake, tiny_run, study, monkeypatch):
    tiny_run(study, bins=5)

    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(LocalStore, "stage_file", raise_disk_full)
    assert [group.name.partition("/")[0] for group in lake.gc(delete=True)] == ["genes", "results"]
    assert lake.gc() == []


def test_gc_does_not_make_gknow_with_bed_track_stale(tiny_run, study, tmp_path):
    track = tmp_path / "peaks.bed"
    for end in (2_100_000, 2_200_000):
        track.write_text(f"1\t2000000\t{end}\n")
        outcome = tiny_run(study, methods="gknow", tracks=track)
        outcome.lake.gc(delete=True)
        assert [row.state for row in outcome.lake.status()] == ["current"]
    assert outcome.traits[0].methods[0].state == "unchanged"


def test_corrupt_trait_does_not_block_other_traits(lake, tiny_run, tmp_path):
    empty_file(find_first_path(tmp_path, "manifests/results/*/*/*.json"))
    other_study, index = tiny.write_study(tmp_path / "b.tsv", 1), tmp_path / "lake/reports/index.html"
    assert tiny_run(other_study, report=True).traits[0].report
    assert "damaged" in index.read_text()
    lake.verify(repair=True)
    tiny_run(other_study, report=True)
    assert "damaged" not in index.read_text()


@pytest.mark.parametrize("corrupt_file", [delete_file, truncate_file])
def test_multi_trait_run_detects_corruption_from_prefetched_listing(tiny_run, tmp_path, corrupt_file):
    studies = [tiny.write_study(tmp_path / f"{name}.tsv", seed) for seed, name in enumerate("abcde")]
    tiny_run(studies)
    corrupt_file(find_first_path(tmp_path, "loci/*/trait=c/*/*.parquet"))
    rerun = tiny_run(studies)
    assert [trait.trait for trait in rerun.traits if trait.methods[0].state == "computed"] == ["c"]
    assert rerun.lake.verify() == []


def test_verify_does_not_report_concurrently_finished_run(lake, tiny_run, study, monkeypatch):
    def list_then_run(store):
        listing = list_dataset_files(store)
        tiny_run(study, bins=5)
        return listing

    monkeypatch.setattr(verification, "list_dataset_files", list_then_run)
    assert lake.verify(quick=True) == []


def test_gc_keeps_trait_whose_directories_differ_in_case(lake, tmp_path):
    """Symlinks simulate a case-insensitive file system on which a removed trait `A` created the directories."""
    before, root = tiny.get_result_checksums(lake), tmp_path / "lake"
    if not (root / "LAKE.JSON").exists():
        (root / "LAKE.JSON").symlink_to("lake.json")
    for directory in list(root.rglob("trait=a")):
        directory.rename(directory.with_name("trait=A"))
        if not directory.exists():
            directory.symlink_to("trait=A")
    lake.gc(delete=True)
    assert tiny.get_result_checksums(lake) == before


def test_gc_accepts_only_non_negative_keep_days(lake, tiny_run, study):
    tiny_run(study, bins=5)
    assert lake.gc(keep_days=float("inf")) == [] != lake.gc()
    with pytest.raises(gwasprio.InputError, match="--keep-days cannot be -7"):
        lake.gc(keep_days=-7, delete=True)
