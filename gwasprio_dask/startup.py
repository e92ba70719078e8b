"""Configures a process that gwasprio owns: the command, or a worker that it starts. A caller's process is left alone.

Dask preloads this module in each worker of the command's `LocalCluster`, and calls `dask_setup` and `dask_teardown`.
"""

import atexit
import ctypes
import gc
import os
import platform
import signal
import sys
from typing import NoReturn

# From malloc.h. A freed column is kept for the next one, since fresh pages cost more than most arithmetic on them.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_GLIBC_OPTIONS = {_M_TRIM_THRESHOLD: 256 << 20, _M_MMAP_MAX: 0, _M_ARENA_MAX: 1}


def tune_process() -> None:
    # Tasks are what runs in parallel, so BLAS need not start threads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Dask logs harmless tracebacks while a cluster closes, and a task's failure reaches the user as its result.
    os.environ.setdefault("DASK_LOGGING__DISTRIBUTED", "critical")
    # Imported modules are most of the objects here. Searching them for cycles, and again at exit, costs over a second.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    # Each return from Arrow or NumPy waits this long for the interpreter lock while another thread runs Python.
    sys.setswitchinterval(0.001)
    _use_single_heap()


def _use_single_heap() -> None:
    """Each allocator, and each of glibc's arenas, would keep its own freed columns: a quarter of the memory."""
    if platform.libc_ver()[0] == "glibc":
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        for option, value in _GLIBC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def install_signal_handlers() -> None:
    """Make SIGINT and SIGTERM unwind the stack, which releases the lease, and exit with the shell's code for them.

    By default SIGTERM, as Slurm and Kubernetes send it, skips all clean-up, and is ignored by a container's PID 1.
    """

    def raise_exit(signal_number: int, _frame: object) -> NoReturn:
        raise SystemExit(128 + signal_number)

    signal.signal(signal.SIGTERM, raise_exit)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # a shell ignores it for a background job
        signal.signal(signal.SIGINT, raise_exit)


def dask_setup(worker: object) -> None:
    tune_process()
    # Ctrl-C reaches the whole process group. The driver acts on it: it stops publishing, then closes the workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: dask_teardown(worker))


def dask_teardown(worker: object) -> NoReturn:
    """Exit at once, since a closing worker would wait for its running tasks. Exit handlers remove their scratch."""
    atexit._run_exitfuncs()
    os._exit(0)
