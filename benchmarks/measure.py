"""Wall time and peak memory of a command and all its children."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

PEERS_DIRECTORY = Path(__file__).parent / "peers"


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_gigabytes: float
    output: str = ""
    cpu_seconds: float = 0.0

    def __str__(self) -> str:
        return f"{self.seconds:.{2 if self.seconds < 1 else 1}f} s, {self.peak_gigabytes:.1f} GB"


def measure_command(*arguments: object) -> Measurement:
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start, initial_cpu_seconds, peak_bytes = time.perf_counter(), _get_child_cpu_seconds(), 0
        process = psutil.Popen(
            [str(argument) for argument in arguments], stdout=stdout, stderr=stderr, stdin=subprocess.DEVNULL
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                process_tree = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in process_tree))
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.1)
        seconds = time.perf_counter() - start
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(map(str, arguments[:3]))} failed:\n{stderr.read()[-2000:]}")
        return Measurement(seconds, peak_bytes / 1e9, stdout.read(), _get_child_cpu_seconds() - initial_cpu_seconds)


def _get_child_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def measure_gwasprio(*arguments: object) -> Measurement:
    return measure_command(sys.executable, "-m", "gwasprio_dask", *arguments)


def measure_gwasprio_checkout(checkout: Path, *arguments: object) -> Measurement:
    """Measure the `gwasprio` command of the source tree at `checkout`."""
    return measure_command("env", f"PYTHONPATH={checkout}", sys.executable, "-P", "-m", "gwasprio_dask", *arguments)


def has_r_packages(*packages: str) -> bool:
    script = "; ".join(f"library({package})" for package in packages)
    return (
        bool(shutil.which("Rscript")) and not subprocess.run(["Rscript", "-e", script], capture_output=True).returncode
    )
