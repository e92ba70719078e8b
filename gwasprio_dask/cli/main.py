"""The `gwasprio` command: its entry point, logging and error handling."""

import io
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from gwasprio_dask.cli import maintenance, query, run, simulation
from gwasprio_dask.cli.terminal import NOT_CURRENT_EXIT_CODE, print_line
from gwasprio_dask.errors import GwasprioWarning, StaleResultError, format_error
from gwasprio_dask.startup import install_signal_handlers, tune_process


class _StaleResultException(click.ClickException):
    exit_code = NOT_CURRENT_EXIT_CODE


@contextmanager
def _print_warnings() -> Iterator[None]:
    """Print each warning as one line, without its source location."""
    with warnings.catch_warnings(action="always", category=GwasprioWarning):
        warnings.showwarning = lambda message, *_, **__: print_line(f"Warning: {message}")
        yield


class _Program(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _print_warnings():
                return super().invoke(ctx)
        except click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError:
            raise
        except Exception as error:
            failure = _StaleResultException if isinstance(error, StaleResultError) else click.ClickException
            raise failure(format_error(error)) from None


@click.group(cls=_Program, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="gwasprio_dask")
@click.option("--debug", is_flag=True, help="Print the traceback of each failure.")
def program(debug: bool) -> None:
    """Recover and rank GWAS loci with pathway and functional priors.

    Start with: gwasprio run my_gwas.gz --lake out
    """
    log = logging.getLogger("gwasprio_dask")
    log.setLevel(logging.DEBUG if debug else logging.INFO)
    # Dask's event loop sometimes reports its own cancelled timers as it shuts down.
    logging.getLogger("asyncio").setLevel(logging.ERROR if debug else logging.CRITICAL)
    log.handlers = [logging.StreamHandler(sys.stderr)]


for module in (run, query, maintenance, simulation):
    for command in module.COMMANDS:
        program.add_command(command)


def main() -> None:
    tune_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may be unable to encode a trait's name
    install_signal_handlers()
    program(prog_name="gwasprio")
