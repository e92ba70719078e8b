"""Fault injection: after any failure, readers see complete results and a rerun finishes the work."""

import errno
import os
import subprocess
import threading
import time

import pytest

import gwasprio_dask as gwasprio
from gwasprio_dask.lake import leases
from tests import servers
from tests.cloud.support import compute_fingerprints


def is_result_upload(request):
    return request.method == "PUT" and "/results/method=" in request.path and "chrom=2" in request.path


def test_run_completes_after_worker_is_killed(inputs, prefix, cluster, client, traffic, expected):
    cluster.add_worker()
    cluster.wait_for_workers()
    worker_process = cluster.workers[-1]
    (address,) = (worker for worker, pid in client.run(os.getpid).items() if pid == worker_process.pid)

    def kill_worker_when_busy(request):
        if "chrom=" in request.path and client.processing().get(address):
            servers.kill_process_group(worker_process)

    traffic.intercept = kill_worker_when_busy
    gwasprio.run_config(inputs.config, prefix, client=client)
    assert worker_process.poll() is not None
    assert compute_fingerprints(prefix) == expected


def test_killed_driver_leaves_previous_results_intact(inputs, populated_lake, traffic, expected, tmp_path, monkeypatch):
    arguments = servers.build_command(
        "gwasprio", "run", "--config", inputs.config, "--lake", populated_lake, "--workers", 1
    )
    with servers.start_process([*arguments, "--method", "genowap", "--bins", "5"], tmp_path / "log") as driver:
        traffic.intercept = lambda request: servers.kill_process_group(driver) if is_result_upload(request) else None
        assert driver.wait() < 0
    assert compute_fingerprints(populated_lake) == expected

    lake = gwasprio.open_lake(populated_lake)
    assert lake.gc() == []
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 0)
    assert {item.name.split("/")[0] for item in lake.gc(delete=True)} == {"results", "leftovers of interrupted runs"}
    assert compute_fingerprints(populated_lake) == expected


def test_short_s3_outage_is_retried(inputs, prefix, client, traffic, expected):
    failure_times = []

    def fail_briefly(request):
        if (time.monotonic() < failure_times[0] + 0.5) if failure_times else is_result_upload(request):
            failure_times.append(time.monotonic())
            return 503
        return None

    traffic.intercept = fail_briefly
    gwasprio.run_config(inputs.config, prefix, client=client)
    assert failure_times
    assert compute_fingerprints(prefix) == expected


def test_long_s3_outage_fails_without_traceback_and_rerun_resumes(inputs, prefix, client, traffic, expected):
    outage_started = threading.Event()

    def fail_permanently(request):
        if is_result_upload(request):
            outage_started.set()
        return 503 if outage_started.is_set() else None

    traffic.intercept = fail_permanently
    arguments = servers.build_command("gwasprio", "run", "--config", inputs.config, "--lake", prefix)
    result = subprocess.run(arguments, env=os.environ | {"AWS_MAX_ATTEMPTS": "1"}, capture_output=True, text=True)
    assert result.returncode == 1
    assert f"{prefix} cannot be used" in result.stderr
    assert "Traceback" not in result.stderr

    traffic.intercept = lambda request: None
    assert compute_fingerprints(prefix) == {}
    rerun = gwasprio.run_config(inputs.config, prefix, client=client)
    assert "unchanged" in {trait.state for trait in rerun.traits}
    assert compute_fingerprints(prefix) == expected


def test_full_disk_raises_and_rerun_resumes(local_inputs, tmp_path, expected, monkeypatch):
    def fsync(_):
        if any(tmp_path.glob("results/*/*/*/chrom=2/*")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(gwasprio.GwasprioError, match="No space left"):
            gwasprio.run_config(local_inputs.config, tmp_path)
    assert compute_fingerprints(tmp_path) == {}

    gwasprio.run_config(local_inputs.config, tmp_path)
    assert compute_fingerprints(tmp_path) == expected


def test_killed_scheduler_fails_run_without_traceback(inputs, prefix, traffic, tmp_path):
    with servers.start_dask_cluster(tmp_path, workers=1) as cluster:
        traffic.intercept = lambda request: (
            servers.kill_process_group(cluster.scheduler) if is_result_upload(request) else None
        )
        arguments = ["run", "--config", inputs.config, "--lake", prefix, "--scheduler", cluster.address]
        short_timeout_env = cluster.env | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "3s"}
        result = subprocess.run(
            servers.build_command("gwasprio", *arguments), env=os.environ | short_timeout_env, capture_output=True
        )
    assert result.returncode == 1
    assert "The Dask scheduler stopped answering" in result.stderr.decode()
    assert "Traceback" not in result.stderr.decode()
