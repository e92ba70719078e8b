"""Runs task graphs on one of Dask's schedulers: threads, a `LocalCluster`, or the user's cluster."""

import logging
import os
import queue
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import Any
lazy from multiprocessing.pool import ThreadPool

lazy import dask.config
lazy from dask.callbacks import Callback
lazy from dask.task_spec import GraphNode
lazy from dask.threaded import get as run_threaded
lazy from dask.typing import Key
lazy from distributed import Client, Future, KilledWorker, LocalCluster
lazy from distributed.client import FutureCancelledError
lazy from distributed.comm.core import CommClosedError
lazy from distributed.utils import silence_logging_cmgr

from gwasprio_dask import startup
from gwasprio_dask.errors import GwasprioError, InputError
from gwasprio_dask.lake.filesystems import redact_location
from gwasprio_dask.pipeline.tasks import Failure, TaskGraph, load_blas_controller
lazy from gwasprio_dask.pipeline.tls import EofTolerantSecurity

type Progress = Callable[[str, str, int, int], None]
"""Called with a job's name, a step, and how many of that step's tasks are done out of how many."""

type ResultHandler = Callable[[Any], None]

_TRAITS_PER_PROCESS = 4
_VARIANTS_PER_PROCESS = 4_000_000
_THREADS_PER_PROCESS = 4  # a large trait holds the interpreter lock for about a quarter of its CPU time
_WORKER_TIMEOUT_SECONDS = 3600  # a batch queue can be slow to start a worker
_POLL_SECONDS = 2

_LOCAL_CLUSTER_CONFIG: dict[str, Any] = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    # A suspended laptop is no reason to restart the workers.
    "distributed.scheduler.worker-ttl": None,
    # By default a worker idles for up to a second before it is given a task that is queued at another.
    "distributed.scheduler.work-stealing-interval": "50ms",
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}

log = logging.getLogger(__name__)


def ignore_progress(job: str, step: str, done: int, total: int) -> None:
    """The default `Progress`."""


@dataclass(frozen=True)
class Workload:
    """The number of traits that a run has to read or fit, and roughly how many variants it has to fit."""

    trait_count: int = 1
    variant_count: int = 0

    def count_processes(self, thread_count: int) -> int:
        """Threads share one interpreter lock, but a process takes seconds to start, so only large work gets several."""
        for_traits = min(self.trait_count // _TRAITS_PER_PROCESS, thread_count)
        for_variants = min(self.variant_count // _VARIANTS_PER_PROCESS, thread_count // _THREADS_PER_PROCESS)
        return max(for_traits, for_variants, 1)


class Scheduler(ExitStack):
    """Starts or connects to a cluster only for the first graph, so a run with nothing to compute imports no Dask."""

    def __init__(
        self,
        workers: int | None = None,
        address: str | None = None,
        client: Client | None = None,
        *,
        allow_processes: bool = False,
        progress: Progress = ignore_progress,
    ) -> None:
        super().__init__()
        if sum(choice is not None for choice in (workers, address, client)) > 1:
            raise InputError("Give one of --workers, --scheduler and client, not several.")
        if workers is not None and workers < 1:
            raise InputError(f"--workers must be at least 1, got {workers}.")
        self._local_thread_count = workers or os.process_cpu_count() or 1
        self._address, self._client = address, client
        self._allow_processes, self._progress = allow_processes, progress
        self._is_started = False
        self._error: GwasprioError | None = None
        self.is_local = address is None and client is None
        self.workload = Workload()
        """Decides, when the first graph runs, between threads and a `LocalCluster`."""

    def get_thread_counts(self) -> list[int]:
        """Return the number of threads of each worker."""
        with suppress(GwasprioError):  # `run_graph` reports a cluster that cannot be used
            if client := self._get_client():
                with _translate_disconnection(client):
                    return list(client.nthreads().values()) or [1]
        return [self._local_thread_count]

    def run_graph(self, graph: TaskGraph, handlers: Mapping[Key, ResultHandler]) -> None:
        """Compute the keys of `handlers`, and call each handler in this thread as soon as its result is ready.

        If the cluster cannot be used, each remaining handler gets that `Failure`.
        """
        if not handlers:
            return
        tasks, remaining = graph.get_required_tasks(list(handlers)), dict(handlers)
        total, done = Counter(graph.labels[key] for key in tasks), Counter[tuple[str, str]]()

        def handle_result(key: Key, result: Any, *_: object) -> None:
            label = graph.labels[key]
            done[label] += 1
            self._progress(*label, done[label], total[label])
            if key in remaining:
                remaining.pop(key)(result)

        first_label = next(label for key, label in graph.labels.items() if key in tasks)
        self._progress(*first_label, 0, total[first_label])
        try:
            client = self._get_client()
            with load_blas_controller().limit(limits=1):  # restores the caller's limit, if tasks run in this process
                if client:
                    _run_on_cluster(client, tasks, handlers, handle_result)
                else:
                    _run_on_threads(self._local_thread_count, tasks, handlers, handle_result)
        except GwasprioError as error:
            self._error = error
            for handler in remaining.values():
                handler(Failure(error))

    def _get_client(self) -> Client | None:
        """Return None for the threaded scheduler. A cluster that has failed once is not tried again."""
        if not self._is_started:
            self._is_started = True
            try:
                self._start()
            except GwasprioError as error:
                self._error = error
        if self._error:
            raise self._error
        return self._client

    def _start(self) -> None:
        process_count = self.workload.count_processes(self._local_thread_count)
        if not self.is_local:
            self._client = self._client or self.enter_context(_connect_to_cluster(str(self._address)))
            _check_cluster(self._client)
        elif self._allow_processes and process_count > 1:
            self._client = self.enter_context(start_local_cluster(self._local_thread_count, process_count))


@contextmanager
def start_local_cluster(thread_count: int, process_count: int) -> Iterator[Client]:
    """Share `thread_count` threads among worker processes, or fewer if that would leave threads over."""
    process_count = max(count for count in range(1, process_count + 1) if thread_count % count == 0)
    with (
        dask.config.set(_LOCAL_CLUSTER_CONFIG),
        silence_logging_cmgr(logging.CRITICAL),  # closing logs a traceback for each connection that is still open
        LocalCluster(
            n_workers=process_count,
            threads_per_worker=thread_count // process_count,
            memory_limit=0,
            preload=[startup.__name__],
            silence_logs=logging.CRITICAL,
            # Temporary certificates: without them, any user of this machine could submit tasks.
            security=EofTolerantSecurity.temporary(),
            protocol="tls://",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def _connect_to_cluster(address: str) -> Iterator[Client]:
    """TLS comes from Dask's own configuration."""
    # The client logs a traceback for each attempt to reach a scheduler that has died.
    with silence_logging_cmgr(logging.CRITICAL):
        try:
            client = Client(address, security=EofTolerantSecurity(), set_as_default=False)
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            raise GwasprioError(
                f"The Dask scheduler cannot be used at {redact_location(address)}: {error}. Check --scheduler and TLS."
            ) from None
        with client:
            yield client


def _check_cluster(client: Client) -> None:
    """The scheduler unpickles each graph, so it needs this package as the workers do."""
    with _translate_disconnection(client):
        try:
            client.run_on_scheduler(version, "gwasprio_dask")
        except PackageNotFoundError:
            raise GwasprioError("The Dask scheduler lacks gwasprio_dask. Install it there and restart it.") from None
        _wait_for_worker(client)


def _wait_for_worker(client: Client) -> None:
    if client.nthreads():
        return
    log.warning("The Dask cluster has no worker. Waiting up to %d s for one to join.", _WORKER_TIMEOUT_SECONDS)
    deadline = time.monotonic() + _WORKER_TIMEOUT_SECONDS
    while not client.nthreads():
        if time.monotonic() > deadline:
            raise GwasprioError(
                f"No Dask worker joined within {_WORKER_TIMEOUT_SECONDS} s. Start one, and run again to resume."
            )
        time.sleep(_POLL_SECONDS / 10)


def _run_on_threads(
    thread_count: int, tasks: dict[Key, GraphNode], outputs: Collection[Key], on_finish: Callable[..., None]
) -> None:
    # This pool has daemon threads, so that an interrupt does not wait for the running tasks.
    with ThreadPool(thread_count) as pool:
        run_threaded(tasks, list(outputs), pool=pool, callbacks=[Callback(posttask=on_finish)._callback])


def _run_on_cluster(
    client: Client, tasks: dict[Key, GraphNode], outputs: Collection[Key], on_finish: Callable[[Key, Any], None]
) -> None:
    """Call `on_finish` with each task's key as it finishes, and with its result if it is one of the `outputs`."""
    finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
    with _translate_disconnection(client):
        pending = {future.key: future for future in client.get(tasks, list(tasks), sync=False)}
        try:
            for future in pending.values():
                future.add_done_callback(finished.put)
            while pending:
                try:
                    future = finished.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    _wait_for_worker(client)
                    continue
                result = _fetch_result(future) if future.key in outputs else None
                pending.pop(future.key).release()  # a future pins its value in a worker's memory
                on_finish(future.key, result)
        finally:
            for future in pending.values():
                future.release()


def _fetch_result(future: Future[Any]) -> Any:
    try:
        return future.result()
    except KilledWorker as error:
        cause = f"{error.allowed_failures + 1} Dask workers died while running it, most likely for lack of memory"
        return Failure(GwasprioError(f"{cause}. Give each worker more memory or fewer threads, and run again."))
    except ModuleNotFoundError as error:
        return Failure(GwasprioError(f"A Dask worker lacks {error.name}. Install gwasprio_dask on every worker."))


@contextmanager
def _translate_disconnection(client: Client) -> Iterator[None]:
    """Dask reports a scheduler that has died as whichever of its own errors comes first."""
    try:
        yield
    except GwasprioError:
        raise
    except Exception as error:
        if client.status == "running" and not isinstance(error, CommClosedError | FutureCancelledError | OSError):
            raise
        raise GwasprioError("The Dask scheduler stopped answering. Start it, and run again to resume.") from error
