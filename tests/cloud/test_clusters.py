"""Separate scheduler and worker processes."""

import os
import subprocess

import dask
import pytest
from distributed import get_task_stream

import gwasprio_dask as gwasprio
from gwasprio_dask.pipeline import tasks as task_graphs
from tests import servers
from tests.cloud.support import compute_fingerprints


def test_workers_that_share_only_s3_give_the_local_results(inputs, prefix, cluster, client, expected):
    arguments = servers.build_command("gwasprio", "run", "--config", inputs.config, "--lake", prefix)
    with get_task_stream(client) as tasks:
        subprocess.run([*arguments, "--scheduler", cluster.address], env=os.environ | cluster.env, check=True)
    assert len({task["worker"] for task in tasks.data}) == 2
    assert compute_fingerprints(prefix) == expected


def test_results_do_not_depend_on_the_number_of_threads(local_inputs, tmp_path, expected):
    gwasprio.run_config(local_inputs.config, tmp_path, workers=5)
    assert compute_fingerprints(tmp_path) == expected


@pytest.mark.parametrize("scheme", ["tcp", "tls"])
def test_a_driver_without_the_certificate_is_told_so(scheme, inputs, prefix, cluster):
    address = cluster.address.replace("tls", scheme)
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "0.5s"}),
        pytest.raises(gwasprio.GwasprioError, match=r"scheduler cannot be used.*TLS"),
    ):
        gwasprio.run_config(inputs.config, prefix, scheduler=address)


def test_a_worker_of_another_version_does_no_work(inputs, prefix, client, monkeypatch):
    monkeypatch.setattr(task_graphs, "get_package_version", lambda: "0.0.1")
    with pytest.raises(gwasprio.GwasprioError, match=r"A worker has gwasprio .*, not 0\.0\.1"):
        gwasprio.ingest(inputs.study(1), prefix, client=client)
