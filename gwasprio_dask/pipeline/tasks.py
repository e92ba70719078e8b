"""Builds Dask task graphs in which a failure is a value.

Dask's local schedulers abort a graph at its first exception, but a trait or method must fail alone. So a task that
raises returns a `Failure`, and the tasks that depend on it pass it on.
"""

import pickle
import traceback
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import version
from typing import Any

lazy from dask.optimization import cull
lazy from dask.task_spec import GraphNode, List, Task, TaskRef
lazy from dask.typing import Key
lazy from threadpoolctl import OpenBLASController, ThreadpoolController

from gwasprio_dask.errors import GwasprioError, format_error


@dataclass(frozen=True)
class Failure:
    """The result of a task that raised `error`, or that depends on one that did."""

    error: Exception

    def __reduce__(self) -> tuple[type[Failure], tuple[Exception]]:
        # Pickling drops the traceback, and some libraries' exceptions do not survive it at all.
        try:
            error = pickle.loads(pickle.dumps(self.error))
        except Exception:
            error = RuntimeError(format_error(self.error))
        if self.error.__traceback__:
            error.add_note("".join(traceback.format_exception(self.error)))
        return Failure, (error,)


def unwrap_result(result: Any) -> Any:
    """Return a task's result, or raise the error of its `Failure`."""
    if isinstance(result, Failure):
        raise result.error
    return result


class TaskGraph:
    """Dask tasks, each labelled with the job and step under which its progress is reported."""

    def __init__(self) -> None:
        self.tasks: dict[Key, GraphNode] = {}
        self.labels: dict[Key, tuple[str, str]] = {}
        self._token = uuid.uuid4().hex  # keeps the runs of a shared cluster apart

    def add_task(
        self, job: str, step: str, function: Callable[..., Any], *arguments: Any, accept_failures: bool = False
    ) -> TaskRef:
        """Add a call of `function`, and return a reference to its result.

        References among the `arguments`, also inside a list, arrive as their results. If one of those is a `Failure`,
        it is this task's result too, unless `accept_failures` is set.
        """
        key = (f"{step}-{self._token}", len(self.labels))
        self.tasks[key] = _make_task(key, function, arguments, accept_failures)
        self.labels[key] = (job, step)
        return TaskRef(key)

    def fuse_tasks(self, output: TaskRef) -> None:
        """Replace `output` and all that it depends on by one task, which costs the scheduler one dispatch."""
        subgraph, _ = cull(self.tasks, [output.key])
        for key in subgraph:
            del self.tasks[key]
        self.tasks[output.key] = Task.fuse(*subgraph.values(), key=output.key)

    def get_required_tasks(self, outputs: Sequence[Key]) -> dict[Key, GraphNode]:
        return dict(cull(self.tasks, list(outputs))[0])


def make_inline_call(function: Callable[..., Any], *arguments: Any) -> Task:
    """Return an argument that each task that takes it computes anew, so that its value is never held in between."""
    return _make_task(None, function, arguments, accept_failures=False)


def _make_task(key: Key | None, function: Callable[..., Any], arguments: Sequence[Any], accept_failures: bool) -> Task:
    resolvable = [List(*argument) if isinstance(argument, list) and argument else argument for argument in arguments]
    return Task(key, _run_task, get_package_version(), accept_failures, function, *resolvable)


def _run_task(driver_version: str, accept_failures: bool, function: Callable[..., Any], *arguments: Any) -> Any:
    values = [value for argument in arguments for value in (argument if isinstance(argument, list) else [argument])]
    failures = [value for value in values if isinstance(value, Failure)]
    if failures and not accept_failures:
        return failures[0]
    try:
        _check_version(driver_version)
        _limit_blas_threads()
        return function(*arguments)
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # their locals would hold a chromosome until the run ends
        return Failure(error)


@cache
def get_package_version() -> str:
    return version("gwasprio_dask")


def _check_version(driver_version: str) -> None:
    """The driver computes each run's ID, so a worker with other code would store wrong results under that ID."""
    if get_package_version() != driver_version:
        raise GwasprioError(
            f"A worker has gwasprio {get_package_version()}, not {driver_version}. Install one version everywhere."
        )


def _limit_blas_threads() -> None:
    """Use one BLAS thread, since the rounding of a parallel sum depends on the thread count.

    The limit is global to the process, and other tasks may be running, so a task never restores it.
    """
    for library in load_blas_controller().lib_controllers:
        if library.num_threads != 1:
            OpenBLASController.clear_controlling_thread(force=True)  # or only the first thread to ask could set it
            library.set_num_threads(1)
            OpenBLASController.clear_controlling_thread()


@cache
def load_blas_controller() -> ThreadpoolController:
    import_module("scipy.linalg")  # SciPy has its own BLAS, and the controller sees only loaded libraries
    return ThreadpoolController().select(user_api="blas")
