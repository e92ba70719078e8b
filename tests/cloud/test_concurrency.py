"""Concurrent writers and garbage collection on one lake."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import gwasprio_dask as gwasprio
from gwasprio_dask.lake import catalog, leases
from gwasprio_dask.lake.migration import format_1
from gwasprio_dask.lake.opening import create_store, open_for_writing
from gwasprio_dask.lake.s3 import S3Store
from gwasprio_dask.lake.store import LocalStore
from tests import servers, tiny
from tests.cloud.support import compute_fingerprints


def test_concurrent_runs_publish_all_results(lake_location, inputs, expected):
    """Both compute study_1, each with another method, and one computes study_2 as well."""
    options = ["--lake", lake_location, "--scores", f"{inputs.directory}/active.bed", "--no-report", "--workers", 1]
    runs = [
        [inputs.get_study_location(1), "--method", "joint", "--gene-sets", f"{inputs.directory}/gene_sets.gmt"],
        [inputs.get_study_location(1), inputs.get_study_location(2), "--method", "genowap"],
    ]
    with ExitStack() as stack:
        drivers = [
            stack.enter_context(subprocess.Popen(servers.build_command("gwasprio", "run", *arguments, *options)))
            for arguments in runs
        ]
    assert [driver.returncode for driver in drivers] == [0, 0]
    recorded = {(row.method, row.trait) for row in gwasprio.open_lake(lake_location).status() if row.state == "current"}
    assert recorded == expected.keys() - {("joint", "study_2")}
    assert compute_fingerprints(lake_location) == {
        key: run for key, run in expected.items() if key != ("joint", "study_2")
    }


def test_concurrent_catalog_updates_are_not_lost(lake_location):
    store, traits = open_for_writing(create_store(lake_location)), [f"trait {index}" for index in range(8)]
    barrier = threading.Barrier(len(traits))

    def publish_concurrently(trait):
        barrier.wait()
        entry = catalog.CatalogEntry(catalog.TraitSnapshot("version", "GRCh37", [], [], {"joint": "run"}))
        catalog.update_catalog(store, lambda state: state.replace_trait(trait, entry, None))

    with ThreadPoolExecutor(len(traits)) as pool:
        list(pool.map(publish_concurrently, traits))
    assert list(catalog.read_catalog(store)) == traits
    assert catalog.decode_backup(store.read(catalog.BACKUP_KEY)) == catalog.read_state(store)


@pytest.mark.parametrize("condition", ["If-None-Match", "If-Match"])
def test_store_without_conditional_writes_is_rejected(condition, inputs, prefix, s3, traffic):
    traffic.intercept = lambda request: 200 if condition in request.conditions else None
    with pytest.raises(gwasprio.LakeError, match="ignores conditional writes"):
        gwasprio.run_config(inputs.config, prefix)
    assert not s3.exists(f"{prefix}/current")


def test_gc_keeps_run_in_progress_and_deletes_it_once_superseded(inputs, populated_lake, traffic, expected):
    lake, collected = gwasprio.open_lake(populated_lake), []

    def run_gc_before_manifest(request):
        if request.method == "PUT" and "/manifests/results/" in request.path:
            collected.append(lake.gc(delete=True))

    traffic.intercept = run_gc_before_manifest
    gwasprio.run_config(inputs.config, populated_lake, methods="genowap", bins=5)
    assert collected == [[], []]
    assert compute_fingerprints(populated_lake).keys() == expected.keys()

    gwasprio.run_config(inputs.config, populated_lake)
    garbage = lake.gc()
    assert len(garbage) == 4  # each trait has a run and a gene analysis
    assert lake.gc(delete=True) == garbage
    assert lake.gc() == []
    assert compute_fingerprints(populated_lake) == expected


def test_run_waits_for_cleanup(inputs, prefix, caplog):
    caplog.set_level("INFO", "gwasprio_dask")
    with ThreadPoolExecutor() as pool:
        with leases.hold_cleanup_lease(open_for_writing(create_store(prefix))):
            run = pool.submit(gwasprio.ingest, inputs.get_study_location(1), prefix)
            servers.wait_until(lambda: "Waiting for a cleanup" in caplog.text, "the run to wait")
            assert not create_store(prefix).list_sizes("sumstats")
        assert run.result().lake.traits() == ["study_1"]


def test_delayed_commit_does_not_publish_datasets_deleted_by_gc(inputs, populated_lake, traffic, expected, monkeypatch):
    lake = gwasprio.open_lake(populated_lake)
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 0)

    def run_gc_before_catalog(request):
        if request.method == "PUT" and request.path.endswith("current.parquet"):
            traffic.intercept = lambda request: None
            lake.gc(delete=True)

    traffic.intercept = run_gc_before_catalog
    with pytest.raises(gwasprio.LakeError, match="Nothing was published"):
        gwasprio.run(
            None, populated_lake, trait="study_1", methods="genowap", bins=5, scores=f"{inputs.directory}/active.bed"
        )
    assert compute_fingerprints(populated_lake) == expected


def test_datasets_pending_deletion_by_suspended_gc_cannot_be_published(inputs, populated_lake, traffic, monkeypatch):
    lake, error_messages = gwasprio.open_lake(populated_lake), []
    superseded_run = lake.manifest("study_1", "genowap")["run"]
    gwasprio.run_config(inputs.config, populated_lake, methods="genowap", bins=5)
    before = compute_fingerprints(populated_lake)
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 0)

    def pin_during_delete(request):
        if request.method == "DELETE" and superseded_run in request.path:
            traffic.intercept = lambda request: None
            try:
                lake.pin("study_1", superseded_run)
            except gwasprio.LakeError as error:
                error_messages.append(str(error))
            monkeypatch.setattr(leases, "_MAX_RENEWAL_GAP_SECONDS", 0)

    traffic.intercept = pin_during_delete
    with pytest.raises(gwasprio.LakeError, match="was not renewed within"):
        lake.gc(delete=True)
    assert "a cleanup stopped while it was deleting" in error_messages[0]
    assert compute_fingerprints(populated_lake) == before


def test_rename_reports_expired_lease_when_gc_deletes_its_copies(inputs, tmp_path, monkeypatch):
    lake = gwasprio.ingest(inputs.get_study_location(1), tmp_path / "lake").lake
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 0)
    monkeypatch.setattr(leases, "_MAX_RENEWAL_GAP_SECONDS", 0)
    put = LocalStore.put

    def put_after_gc(store, path, key):
        if key.startswith("sumstats/"):
            lake.gc(delete=True)
        put(store, path, key)

    monkeypatch.setattr(LocalStore, "put", put_after_gc)
    with pytest.raises(gwasprio.LakeError, match="was not renewed within"):
        lake.rename("study_1", "height")
    assert lake.traits() == ["study_1"]
    assert lake.verify() == []


@pytest.mark.parametrize(
    ("owner", "step"),
    [(format_1, "list_dataset_files"), (format_1, "map_concurrently"), (S3Store, "copy")],
    ids=["before listing", "before reading", "before copying"],
)
def test_migration_succeeds_when_concurrent_migration_finishes_first(
    owner, step, old_lake, prefix, s3, traffic, monkeypatch
):
    """The concurrent migration has deleted the old data files, but not yet the manifests that list them."""
    s3.put(f"{old_lake}/", f"{prefix}/", recursive=True)
    checksums = tiny.get_result_checksums(gwasprio.open_lake(old_lake))
    traffic.intercept = lambda request: 204 if request.method == "DELETE" and "/manifests/" in request.path else None
    original_step, other_migration_started = getattr(owner, step), threading.Lock()

    def run_after_other_migration(*arguments):
        if other_migration_started.acquire(blocking=False):
            open_for_writing(create_store(prefix))
        return original_step(*arguments)

    monkeypatch.setattr(owner, step, run_after_other_migration)
    open_for_writing(create_store(prefix))
    assert other_migration_started.locked()
    assert gwasprio.open_lake(prefix).verify() == []
    assert tiny.get_result_checksums(gwasprio.open_lake(prefix)) == checksums
