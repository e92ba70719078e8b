"""Print tables and progress. All output is plain text, so that no name is interpreted as markup."""

import json
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import click
lazy from rich import console, progress

from gwasprio_dask.formatting import format_plain_p_value

_LOG_INTERVAL_SECONDS = 30

NOT_CURRENT_EXIT_CODE = 3
"""The command worked, and found a result that is not current. Click uses 1 for failure and 2 for usage."""


def print_line(line: str = "", *, err: bool = True) -> None:
    """Print `line` to standard error or, if `err` is false, to standard output.

    Control characters are replaced, because names from input files could contain terminal escape sequences.
    """
    click.echo(re.sub(r"[\x00-\x08\x0b-\x1f\x7f]", "?", line), err=err)


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, ensure_ascii=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    for line in format_table(header, rows):
        print_line(line, err=False)


def format_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[str]:
    """Return `header` and `rows` as lines with left-aligned columns."""
    cells = [list(header), *([_format_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]


def format_p_value_cell(neg_log10_p: float | None) -> str:
    return "" if neg_log10_p is None else format_plain_p_value(neg_log10_p)


@contextmanager
def display_progress() -> Iterator[Callable[[str, str, int, int], None]]:
    """Yield a progress callback that draws one bar per running job on a terminal, and otherwise logs periodically.

    The callback is not thread-safe. Calls for different jobs may interleave, and any call may change a job's step.
    """
    if not sys.stderr.isatty():
        yield _ProgressLogger()
        return

    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bars:
        bar_ids: dict[str, progress.TaskID] = {}

        def update_bar(job: str, step: str, done: int, total: int) -> None:
            description = f"{job}: {step}"
            if job not in bar_ids:
                bar_ids[job] = bars.add_task(description, total=total)
            bars.update(bar_ids[job], description=description, completed=done, total=total)
            if done == total:
                bars.remove_task(bar_ids.pop(job))

        yield update_bar


@dataclass
class _ProgressLogger:
    """Prints at most one line per `_LOG_INTERVAL_SECONDS`, so that the log of a long run shows activity."""

    last_log_time: float = field(default_factory=time.monotonic)

    def __call__(self, job: str, step: str, done: int, total: int) -> None:
        if total and time.monotonic() - self.last_log_time >= _LOG_INTERVAL_SECONDS:
            self.last_log_time = time.monotonic()
            print_line(f"{job}: {step}, {done} of {total}")


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3g}"
    return "" if value is None else str(value)
