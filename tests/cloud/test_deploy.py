"""The Kubernetes manifests, the Slurm script, and the manual's fine-mapping query."""

import os
import re
import runpy
import signal
from contextlib import suppress

import dask
import duckdb
import pytest
import yaml

from gwasprio_dask.genome import MHC_END, MHC_START
from tests import servers

SBATCH_MOCK = '#!/bin/sh\nsetsid sh -c "$(cat "$1")" >>jobs.log 2>&1 &\necho $! | tee -a job_ids\n'


def test_new_image_replaces_all_kubernetes_pods():
    paths = servers.DEPLOY_DIRECTORY.glob("kubernetes/*.yaml")
    resources = [resource for path in paths for resource in yaml.safe_load_all(path.read_text())]
    specs = [resource["spec"] for resource in resources if resource["kind"] == "Deployment"]
    by_kind = {resource["kind"]: resource.get("spec") for resource in resources}
    assert [spec["strategy"]["type"] for spec in specs] == ["Recreate", "Recreate"]
    pods = [spec["template"] for spec in (*specs, by_kind["CronJob"]["jobTemplate"]["spec"])]
    assert len({container["image"] for pod in pods for container in pod["spec"]["containers"]}) == 1

    def count_selected_pods(selector):
        return sum(selector.items() <= pod["metadata"]["labels"].items() for pod in pods)

    assert count_selected_pods(by_kind["Service"]["selector"]) == 1
    assert count_selected_pods(by_kind["NetworkPolicy"]["podSelector"]["matchLabels"]) == 2


def test_slurm_job_that_ends_is_replaced(tmp_path, monkeypatch):
    pytest.importorskip("dask_jobqueue")
    for name, script in {"sbatch": SBATCH_MOCK, "scancel": "#!/bin/sh\n"}.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)

    def read_job_ids():
        return [int(line) for line in (tmp_path / "job_ids").read_text().split()]

    def outlive_first_job(config, client, check):
        os.killpg(read_job_ids()[0], signal.SIGKILL)
        servers.wait_until(lambda: len(read_job_ids()) == 2, "a second job", timeout=30)
        client.wait_for_workers(1, timeout=60)
        raise SystemExit(sum(client.nthreads().values()))

    monkeypatch.setattr("gwasprio_dask.run_config", outlive_first_job)
    main = runpy.run_path(str(servers.DEPLOY_DIRECTORY / "slurm.py"))["main"]
    try:
        with dask.config.set({"distributed.deploy.lost-worker-timeout": "0s"}), pytest.raises(SystemExit, match=r"^4$"):
            main(["traits.toml", "--jobs=1", "--cores=4", "--interface=lo"])
    finally:
        for job_id in read_job_ids():
            with suppress(ProcessLookupError):
                os.killpg(job_id, signal.SIGKILL)


def test_fine_mapping_query_takes_whole_locus_outside_mhc():
    manual = (servers.DEPLOY_DIRECTORY.parent / "docs/hand-offs.md").read_text()
    (query,) = re.findall(r'"([^"]+)" --out locus.tsv', manual)
    with duckdb.connect() as connection:
        connection.execute(
            "CREATE TABLE loci AS SELECT 'height' AS trait, 'joint' AS method, '6' AS chrom, *"
            " FROM (VALUES ($1 - 9, $1, 300), ($2, $2 + 9, 200), (1000000, 3000000, 100))"
            " AS _(first_pos, last_pos, neg_log10_p)",
            [MHC_START, MHC_END],
        )
        connection.execute(
            "CREATE TABLE sumstats AS SELECT 'height' AS trait, '6' AS chrom, pos, pos AS variant_id,"
            " 'A' AS effect_allele, 1 AS z FROM range(0, 40000000, 100000) AS _(pos)"
        )
        assert sorted(row[0] for row in connection.sql(query).fetchall()) == list(range(900_000, 3_100_001, 100_000))
