"""Task graphs on the threaded scheduler and on a LocalCluster, and the command's response to signals."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc

import psutil
import pytest
import threadpoolctl
from distributed import Client, get_task_stream

import gwasprio_dask as gwasprio
from gwasprio_dask.pipeline import graph as fit_graph
from gwasprio_dask.pipeline import scheduler as scheduling
from gwasprio_dask.pipeline.scheduler import Scheduler, Workload, start_local_cluster
from gwasprio_dask.pipeline.tasks import Failure, TaskGraph, load_blas_controller, make_inline_call
from tests import servers, tiny

ALL_METHODS = ["joint", "gknow", "genowap"]


@pytest.fixture(scope="module")
def client():
    with start_local_cluster(thread_count=2, process_count=2) as client:
        yield client


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    with Scheduler(client=request.getfixturevalue("client")) if request.param == "cluster" else Scheduler(2) as started:
        yield started


def compute(scheduler, graph, *tasks):
    results = {}
    scheduler.run_graph(graph, {task.key: lambda result, key=task.key: results.update({key: result}) for task in tasks})
    return [results[task.key] for task in tasks]


@pytest.mark.parametrize("is_fused", [False, True])
def test_a_failure_reaches_only_its_dependents(scheduler, is_fused):
    graph = TaskGraph()
    two, failed = graph.add_task("job", "parse", int, "2"), graph.add_task("job", "parse", int, "x")
    total = graph.add_task("job", "add", sum, [two, make_inline_call(abs, -3)])
    dependent = graph.add_task("job", "add", sum, [two, failed])
    both = graph.add_task("job", "collect", list, [total, dependent], accept_failures=True)
    if is_fused:
        graph.fuse_tasks(both)
    ((value, failure),) = compute(scheduler, graph, both)
    assert value == 5
    assert isinstance(failure.error, ValueError)


def test_a_result_is_handled_while_other_tasks_still_run():
    graph, is_handled = TaskGraph(), threading.Event()
    slow, quick = graph.add_task("a", "wait", is_handled.wait, 60), graph.add_task("b", "parse", int)
    results = []
    Scheduler(2).run_graph(graph, {slow.key: results.append, quick.key: lambda _: is_handled.set()})
    assert results == [True]


def test_a_failure_with_an_unpicklable_error_keeps_its_message():
    error = OSError("disk full")
    error.lock = threading.Lock()
    assert "disk full" in str(pickle.loads(pickle.dumps(Failure(error))).error)


def test_tasks_use_one_blas_thread_and_the_callers_limit_is_restored():
    graph = TaskGraph()
    task = graph.add_task("job", "inspect", threadpoolctl.threadpool_info)
    compute(Scheduler(1), graph, task)  # loads SciPy's BLAS
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = threadpoolctl.threadpool_info()
        (libraries,) = compute(Scheduler(1), graph, task)
        assert {library["num_threads"] for library in libraries if library["user_api"] == "blas"} == {1}
        assert threadpoolctl.threadpool_info() == before


def test_a_worker_with_threaded_blas_runs_tasks_with_one_thread(client):
    client.run(lambda: load_blas_controller().limit(limits=2) and None)
    graph = TaskGraph()
    (libraries,) = compute(
        Scheduler(client=client), graph, graph.add_task("job", "inspect", threadpoolctl.threadpool_info)
    )
    assert {library["num_threads"] for library in libraries if library["user_api"] == "blas"} == {1}


def test_progress_reaches_the_total_of_every_step(tiny_run, tmp_path):
    last_counts = {}
    study = tiny.write_study(tmp_path / "t.tsv")
    tiny_run(study, progress=lambda job, step, done, total: last_counts.update({(job, step): (done, total)}))
    assert last_counts["t", "ingest"] == (1, 1)
    assert last_counts["t, genowap", "results"] == (3, 3)
    assert all(done == total for done, total in last_counts.values())


def test_results_are_the_same_on_threads_on_processes_fused_and_recomputed(tiny_run, tmp_path, client, monkeypatch):
    studies = [tiny.write_study(tmp_path / f"t{seed}.tsv", seed % 2) for seed in range(4)]
    expected = tiny.get_result_checksums(tiny_run(studies[1], tmp_path / "threads", methods=ALL_METHODS).lake)
    assert (
        tiny.get_result_checksums(tiny_run(studies[1], tmp_path / "split", methods=ALL_METHODS, client=client).lake)
        == expected
    )

    with get_task_stream(client) as tasks:
        fused = tiny.get_result_checksums(
            tiny_run(studies, tmp_path / "fused", methods=ALL_METHODS, client=client).lake
        )
    assert len({task["worker"] for task in tasks.data}) == 2
    assert {key: fused[key] for key in expected} == expected

    monkeypatch.setattr(fit_graph, "MAX_RESIDENT_VARIANTS", 0)
    assert (
        tiny.get_result_checksums(tiny_run(studies[1], tmp_path / "recomputed", methods=ALL_METHODS).lake) == expected
    )


def test_peak_memory_does_not_grow_with_the_number_of_traits(tiny_run, tmp_path):
    study = tiny.write_study(tmp_path / "study.tsv", variants_per_gene=500)
    names = [f"t{index}" for index in range(12)]
    for name in names:
        tiny_run(study, trait=name, fit=False)
    settings = gwasprio.Settings(scores=str(tmp_path / "annotations/active.bed"), methods=("genowap",), report=False)

    def measure_peak_bytes(selected):
        tracemalloc.start()
        try:
            gwasprio.run_traits([gwasprio.Trait(name, (), settings) for name in selected], tmp_path / "lake", workers=1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    measure_peak_bytes(names[:1])  # loads the modules and annotations
    assert measure_peak_bytes(names[3:]) < 1.3 * measure_peak_bytes(names[1:3])


@pytest.mark.parametrize(
    ("trait_count", "variant_count", "thread_count", "expected"),
    [(1, 10**7, 2, 1), (1, 10**7, 32, 2), (1, 10**8, 32, 8), (3, 3 * 10**6, 32, 1), (48, 10**6, 64, 12)],
)
def test_processes_are_for_many_traits_or_a_large_one_on_many_cores(trait_count, variant_count, thread_count, expected):
    assert Workload(trait_count, variant_count).count_processes(thread_count) == expected


def test_a_script_needs_no_main_guard(tmp_path):
    studies = [str(tiny.write_study(tmp_path / f"t{index}.tsv")) for index in range(16)]
    script = tmp_path / "script.py"
    script.write_text(
        f"import gwasprio_dask\nprint(len(gwasprio_dask.ingest({studies}, 'lake', build='GRCh37').traits))"
    )
    assert subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True) == "16\n"


def test_the_local_cluster_listens_on_loopback_only_and_admits_no_other_client(client):
    processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
    connections = [connection for process in processes for connection in process.net_connections()]
    assert {socket.laddr.ip for socket in connections if socket.status == psutil.CONN_LISTEN} == {servers.LOOPBACK}
    with pytest.raises(OSError, match=r"Timed out|reset|closed"):
        Client(client.scheduler.address.replace("tls", "tcp"), timeout=0.5, set_as_default=False)


def test_a_scheduler_without_the_package_is_named(client, monkeypatch):
    run_on_scheduler = client.run_on_scheduler
    monkeypatch.setattr(client, "run_on_scheduler", lambda function, _: run_on_scheduler(function, "absent_package"))
    graph = TaskGraph()
    (failure,) = compute(Scheduler(client=client), graph, graph.add_task("job", "parse", int))
    assert "scheduler lacks gwasprio_dask" in str(failure.error)


def test_a_task_that_kills_its_workers_fails_alone(client):
    graph = TaskGraph()
    fatal, other = graph.add_task("a", "exit", os._exit, 1), graph.add_task("b", "parse", int, "7")
    scheduler = Scheduler(client=client)
    client.run_on_scheduler(lambda dask_scheduler: setattr(dask_scheduler, "allowed_failures", 0))
    assert "lack of memory" in str(compute(scheduler, graph, fatal)[0].error)
    assert compute(scheduler, graph, other) == [7]


def test_a_run_whose_last_worker_died_says_so_and_times_out(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(scheduling, "_WORKER_TIMEOUT_SECONDS", 1)
    graph = TaskGraph()
    with start_local_cluster(thread_count=1, process_count=1) as client:
        client.cluster.workers[0].status = client.cluster.workers[0].status.closing_gracefully  # prevents a restart
        (failure,) = compute(Scheduler(client=client), graph, graph.add_task("job", "exit", os._exit, 1))
    assert "has no worker" in caplog.text
    assert "No Dask worker joined within 1 s" in str(failure.error)


BLOCKING_COMMAND = """
import sys, time
from gwasprio_dask.cli.main import main
from gwasprio_dask.pipeline import run, scheduler

def block(store, *_):
    with store.create_scratch_directory() as directory:
        (directory / "draft").touch()
        time.sleep(600)

run.ingest_trait = block
if __name__ == "__main__":
    process_count = int(sys.argv.pop(1))
    scheduler.Workload.count_processes = lambda *_: process_count
    main()
"""


@pytest.mark.parametrize(
    ("signal_number", "process_count", "send_signal"),
    [
        (signal.SIGINT, 1, os.killpg),
        (signal.SIGTERM, 1, os.kill),
        (signal.SIGINT, 2, os.killpg),
        (signal.SIGTERM, 2, os.kill),
        (signal.SIGTERM, 2, os.killpg),
    ],
)
def test_a_signal_ends_a_run_without_lease_scratch_or_workers(tmp_path, signal_number, process_count, send_signal):
    (tmp_path / "command.py").write_text(BLOCKING_COMMAND)
    study, lake = tiny.write_study(tmp_path / "t.tsv"), tmp_path / "lake"
    arguments = [sys.executable, tmp_path / "command.py", str(process_count), "ingest", study, "--lake", lake]
    with subprocess.Popen(
        [*arguments, "--workers", "2"],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            servers.wait_until(lambda: list(lake.glob("staging/*/draft")), "the task to start")
            children = psutil.Process(process.pid).children(recursive=True)
            send_signal(process.pid, signal_number)
            _, stderr = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, stderr) == (128 + signal_number, "")
    assert [*lake.glob("staging/*"), *lake.glob("leases/*")] == []
    _, alive = psutil.wait_procs(children, timeout=5)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
