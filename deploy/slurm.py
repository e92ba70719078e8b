"""Run a configuration file with Slurm jobs as workers. Needs `gwasprio_dask[slurm]`."""

from pathlib import Path
from typing import Any

import click
from dask_jobqueue.slurm import SLURMCluster
from distributed import Client
from tornado.ioloop import PeriodicCallback

import gwasprio_dask
from gwasprio_dask.pipeline.tls import EofTolerantSecurity

LOOPBACK_DASHBOARD_ADDRESS = "127.0.0.1:0"  # Dask opens this port even without a dashboard
JOB_CHECK_INTERVAL_MS = 1000


def maintain_job_count(cluster: SLURMCluster, job_count: int) -> None:
    """Submit `job_count` jobs, and replace each one that ends, as it does at its walltime.

    Dask drops the job of a lost worker, but submits another only at the next call of `scale`.
    """
    callback = PeriodicCallback(lambda: cluster.scale(jobs=job_count), JOB_CHECK_INTERVAL_MS)
    cluster.periodic_callbacks["maintain-job-count"] = callback  # stopped when the cluster closes
    cluster.loop.add_callback(callback.start)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("config")
@click.option("--jobs", default=4, help="Slurm jobs to submit.")
@click.option("--cores", default=4, help="Cores of each job.")
@click.option("--memory", default="16GiB", help="Memory of each job.")
@click.option("--walltime", default="02:00:00", help="Time limit of each job.")
@click.option("--queue", help="Slurm partition.")
@click.option("--account", help="Slurm account.")
@click.option("--interface", help="The network interface that the nodes share, such as ib0.")
def main(config: str, jobs: int, **resources: Any) -> None:
    with (
        SLURMCluster(
            job_name="gwasprio",
            processes=1,  # Dask matches a lost worker to its job by name, which fails for a job of several workers
            security=EofTolerantSecurity.temporary(),
            shared_temp_directory=Path.cwd(),  # jobs read the temporary TLS keys from here
            scheduler_options={"dashboard": False, "dashboard_address": LOOPBACK_DASHBOARD_ADDRESS},
            worker_extra_args=["--no-dashboard", "--dashboard-address", LOOPBACK_DASHBOARD_ADDRESS],
            **resources,
        ) as cluster,
        Client(cluster) as client,
    ):
        maintain_job_count(cluster, jobs)
        client.wait_for_workers(1)
        outcome = gwasprio_dask.run_config(config, client=client, check=False)
    for trait in outcome.traits:
        for method in trait.methods:
            click.echo(f"{trait.trait}, {method.method}: {method.state}", err=True)
    if outcome.errors:
        raise click.ClickException("\n".join(outcome.errors))


if __name__ == "__main__":
    main()
