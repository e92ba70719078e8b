"""Kill or suspend gwasprio at random moments, and check that readers see only whole results and nothing is lost.

A round copies a lake to local disk or MinIO and starts one job on it: a first run, a run on a new input, a run on a
cluster, gc, a rename or a migration. While a job is suspended its lease lapses, and a competing job runs.
Afterwards the job is repeated, and must give what it gives undisturbed.

Run from the top of the repository: python -m benchmarks.faults
"""

import argparse
import multiprocessing
import os
import random
import signal
import sys
import tarfile
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dask

import gwasprio_dask as gwasprio
from gwasprio_dask.lake import leases
from gwasprio_dask.lake.opening import create_store
from tests import servers, tiny

EXPIRY_SECONDS = 3  # in place of five minutes
CRASHED, REFUSED = 1, 2  # exit codes
OLD_LAKE = Path(__file__).parent.parent / "tests/fixtures/format_1/lake.tar.gz"

# Jobs are forked from a process that has imported everything, so that no injected fault is wasted on start-up.
PROCESSES = multiprocessing.get_context("forkserver")
_LIBRARIES = ("cryptography.x509", "distributed", "duckdb", "filelock", "pandas", "pyarrow.dataset", "yaml")
_MODULES = ("api.run", "features.preparation", "formats.sumstats", "lake.s3", "loci.ld_panel", "pipeline.graph")
PROCESSES.set_forkserver_preload(
    [*_LIBRARIES, "tests.servers", "tests.tiny"] + [f"gwasprio_dask.{name}" for name in _MODULES]
)

Checksums = dict[tuple[str, str], tuple[int, int]]


def run_release(lake: str, inputs: Path, release: int, **options: Any) -> None:
    settings = tiny.write_annotations(inputs / f"annotations-{os.getpid()}") | {"replace": True, "gene_sets": []}
    settings |= {"methods": ["gknow", "genowap"]}  # the quickest two: the lake treats all methods alike
    gwasprio.run(sorted(inputs.glob(f"{release}/*.tsv")), lake, **settings, **options)


def run_first_release(lake: str, inputs: Path) -> None:
    run_release(lake, inputs, 1)


def run_second_release(lake: str, inputs: Path) -> None:
    run_release(lake, inputs, 2)


def run_on_cluster(lake: str, inputs: Path) -> None:
    run_release(lake, inputs, 2, scheduler=os.environ["SCHEDULER"])


def collect_garbage(lake: str, inputs: Path) -> None:
    gwasprio.open_lake(lake).gc(delete=True)


def rename_trait(lake: str, inputs: Path) -> None:
    if "a" in gwasprio.open_lake(lake).traits():
        gwasprio.open_lake(lake).rename("a", "Sjögren's")


Action = Callable[[str, Path], None]


@dataclass(frozen=True)
class Scenario:
    name: str
    start: str
    """The lake that it starts from."""
    job: Action
    competitor: Action
    weight: int = 3


SCENARIOS = (
    Scenario("first run", "empty", run_first_release, competitor=collect_garbage),
    Scenario("new input", "one release", run_second_release, competitor=collect_garbage),
    Scenario("worker", "one release", run_on_cluster, competitor=collect_garbage, weight=1),
    Scenario("gc", "two releases", collect_garbage, competitor=run_first_release),  # which needs what gc is deleting
    Scenario("rename", "one release", rename_trait, competitor=collect_garbage),
    Scenario("migration", "format 1", collect_garbage, competitor=collect_garbage),
)


def run_action(action: Action, lake: str, inputs: Path, environment: dict[str, str], started: Any) -> None:
    os.environ.update(environment)
    dask.config.refresh(paths=[environment["DASK_CONFIG"]])
    leases.EXPIRY_SECONDS, leases._MAX_RENEWAL_GAP_SECONDS, leases._RENEWAL_SECONDS = EXPIRY_SECONDS, 2, 0.3
    started.set()
    try:
        action(lake, inputs)
    except gwasprio.GwasprioError as error:
        print(f"  refused: {error}"[:200], file=sys.stderr)
        sys.exit(REFUSED)


def read_checksums(lake: str) -> Checksums:
    """Raises if a current file is missing or cut."""
    if create_store(lake).read("lake.json") is None:
        return {}
    return tiny.get_result_checksums(gwasprio.open_lake(lake))


@dataclass
class Trial:
    directory: Path
    cluster: servers.DaskCluster
    rng: random.Random
    seconds: dict[tuple[str, str], float] = field(default_factory=dict)
    """How long each scenario takes undisturbed, on each store."""
    outcomes: dict[str, Checksums] = field(default_factory=dict)
    injections: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    lake_count: int = 0

    def set_up(self, roots: list[str]) -> None:
        for release in (1, 2):
            for number, trait in enumerate("ab"):
                tiny.write_study(self.directory / f"{release}/{trait}.tsv", seed=10 * release + number)
        with tarfile.open(OLD_LAKE) as archive:
            archive.extractall(self.directory, filter="data")
        (self.directory / "lake").rename(self.directory / "format 1")
        for start, jobs in (
            ("one release", [run_first_release]),
            ("two releases", [run_first_release, run_second_release]),
        ):
            for job in jobs:
                job(str(self.directory / start), self.directory)
        for scenario in SCENARIOS:
            for root in roots:
                lake = self.copy_lake(scenario.start, root)
                job, start_time = self.start_action(scenario.job, lake), time.monotonic()
                job.join()
                assert job.exitcode == 0, f"{scenario.name} fails undisturbed"
                self.seconds[scenario.name, root] = time.monotonic() - start_time
                self.outcomes[scenario.name] = read_checksums(lake)

    def copy_lake(self, start: str, root: str) -> str:
        self.lake_count += 1
        store = create_store(f"{root}/lake-{self.lake_count}")
        for path, content in tiny.read_all_files(self.directory / start).items():
            store.write(path.relative_to(self.directory / start).as_posix(), content)
        return store.root

    def start_action(self, action: Action, lake: str) -> Any:
        environment, started = os.environ | self.cluster.env | {"SCHEDULER": self.cluster.address}, PROCESSES.Event()
        process = PROCESSES.Process(target=run_action, args=(action, lake, self.directory, environment, started))
        process.start()
        started.wait()
        return process

    def run_round(self, scenario: Scenario, root: str) -> None:
        lake = self.copy_lake(scenario.start, root)
        states = [read_checksums(lake), self.outcomes[scenario.name]]
        job = self.start_action(scenario.job, lake)
        job.join(self.rng.uniform(0, self.seconds[scenario.name, root]))
        if not job.is_alive():
            return
        if scenario.name == "worker":
            injection = "killed"
            servers.kill_process_group(
                self.rng.choice([worker for worker in self.cluster.workers if worker.poll() is None])
            )
            self.cluster.add_worker()
        elif self.rng.random() < 0.5:
            injection = "killed"
            job.kill()
        else:
            injection = "suspended"
            try:
                self.suspend_job(job, scenario.competitor, lake)
            except ProcessLookupError:
                return  # it ended just in time
            states.append(self.outcomes["first run"])
        job.join()
        self.injections[f"{scenario.name} {injection}"] += 1
        label = f"{scenario.name} {injection} in {lake}"
        if job.exitcode == CRASHED:
            self.faults.append(f"{label}: it ended in a traceback")
        self.check_lake(label, scenario, lake, states)

    def suspend_job(self, job: Any, competitor_action: Action, lake: str) -> None:
        os.kill(job.pid, signal.SIGSTOP)
        time.sleep(EXPIRY_SECONDS + 0.2)
        os.kill(job.pid, 0)
        competitor = self.start_action(competitor_action, lake)
        competitor.join(8)  # on local disk it may be waiting for the lock that the job holds
        os.kill(job.pid, signal.SIGCONT)
        competitor.join()

    def check_lake(self, label: str, scenario: Scenario, lake: str, states: list[Checksums]) -> None:
        try:
            actual = read_checksums(lake)
            for trait in {trait for state in (actual, *states) for trait, _ in state}:
                trait_states = [
                    {key: rows for key, rows in state.items() if key[0] == trait} for state in (actual, *states)
                ]
                if trait_states[0] not in trait_states[1:]:
                    self.faults.append(f"{label}: {trait} is partial or lost")
            if len(actual) < len(states[0]):
                self.faults.append(f"{label}: a result is lost")
            repeated = run_second_release if scenario.job is run_on_cluster else scenario.job
            repeated(lake, self.directory)
            if read_checksums(lake) != (actual if scenario.name == "gc" else states[1]):
                self.faults.append(f"{label}: repeating the job gives other results")
            collect_garbage(lake, self.directory)
            self.faults += [f"{label}: {fault.file} {fault.problem}" for fault in gwasprio.open_lake(lake).verify()]
        except gwasprio.GwasprioError as error:
            self.faults.append(f"{label}: {error}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mishaps", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    leases.EXPIRY_SECONDS = 0  # whatever this process finds was left by one that has ended
    with (
        tempfile.TemporaryDirectory() as name,
        servers.start_s3_server(Path(name, "s3")),
        servers.start_dask_cluster(Path(name, "cluster"), workers=2) as cluster,
    ):
        trial, roots = Trial(Path(name), cluster, random.Random(options.seed)), [name, f"s3://{servers.BUCKET}"]
        trial.set_up(roots)
        while trial.injections.total() < options.mishaps and not trial.faults:
            trial.run_round(
                trial.rng.choices(SCENARIOS, [scenario.weight for scenario in SCENARIOS])[0], trial.rng.choice(roots)
            )
            print(f"{trial.injections.total()} mishaps", file=sys.stderr)

    counts = ", ".join(f"{name}: {count}" for name, count in sorted(trial.injections.items()))
    print(f"FAILED {'; '.join(trial.faults)} | {counts}" if trial.faults else f"ok | nothing partial or lost; {counts}")
    sys.exit(bool(trial.faults))


if __name__ == "__main__":
    main()
