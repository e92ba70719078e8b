"""Commands that maintain a lake: status, verify, pin, unpin, rename, remove and gc."""

from dataclasses import asdict

import click

import gwasprio_dask as api
from gwasprio_dask.cli.options import json_option
from gwasprio_dask.cli.terminal import NOT_CURRENT_EXIT_CODE, print_json, print_line, print_table
from gwasprio_dask.errors import StaleResultError


@click.command()
@click.argument("lake")
@click.option("--check", is_flag=True, help=f"Exit with {NOT_CURRENT_EXIT_CODE} unless all are current or pinned.")
@json_option
def status(lake: str, check: bool, as_json: bool) -> None:
    """Show which results are current, stale, failed, pinned, damaged or missing an input, and why."""
    rows = api.open_lake(lake).status()
    if as_json:
        print_json([asdict(row) for row in rows])
    else:
        header = ("trait", "method", "state", "run", "why")
        print_table(header, [(row.trait, row.method or "(all)", row.state, row.run, row.reason) for row in rows])
    if check and (traits := sorted({row.trait for row in rows if not row.is_ok})):
        raise StaleResultError(f"Not current: {', '.join(traits)}.")


@click.command()
@click.argument("lake")
@click.argument("trait")
@click.argument("run", required=False)
def pin(lake: str, trait: str, run: str | None) -> None:
    """Pin a TRAIT to a RUN, or to its current runs. Later runs are stored but do not become current."""
    api.open_lake(lake).pin(trait, run)
    print_line(f"{trait} is pinned.")


@click.command()
@click.argument("lake")
@click.argument("trait")
def unpin(lake: str, trait: str) -> None:
    """Make a TRAIT's latest runs current again."""
    api.open_lake(lake).unpin(trait)
    print_line(f"{trait} is unpinned: its latest runs are current.")


@click.command()
@click.argument("lake")
@click.option("--delete", is_flag=True, help="Delete; without this, only list.")
@click.option("--keep-days", default=0.0, help="Also keep runs younger than this.")
def gc(lake: str, delete: bool, keep_days: float) -> None:
    """Remove what no current, pinned or in-progress run needs."""
    garbage = api.open_lake(lake).gc(delete=delete, keep_days=keep_days)
    if not garbage:
        print_line("Nothing to remove.")
        return
    print_table(("what", "files", "MB"), [(item.name, len(item.keys), f"{item.size / 1e6:.1f}") for item in garbage])
    total_size = f"{sum(item.size for item in garbage) / 1e6:,.1f} MB"
    print_line(f"Deleted {total_size}." if delete else f"Nothing was deleted. --delete would free {total_size}.")


@click.command()
@click.argument("lake")
@click.option("--repair", is_flag=True, help="Restore the catalog and manifests; mark other data for recomputation.")
@click.option("--quick", is_flag=True, help="Compare sizes only, without reading every file.")
@json_option
def verify(lake: str, repair: bool, quick: bool, as_json: bool) -> None:
    """List missing and damaged files, and exit non-zero if any remain."""
    file_errors = api.open_lake(lake).verify(repair=repair, quick=quick)
    unrepaired_count = sum(not error.repaired for error in file_errors)
    if as_json:
        print_json([asdict(error) for error in file_errors])
    else:
        for error in file_errors:
            print_line(f"{error.file} {error.problem}: {error.remedy}", err=False)
    if unrepaired_count:
        raise click.ClickException(f"Missing or damaged files: {unrepaired_count}.")
    print_line("The lake is intact again." if file_errors else "The lake is intact.")


@click.command()
@click.argument("lake")
@click.argument("old")
@click.argument("new")
def rename(lake: str, old: str, new: str) -> None:
    """Rename the trait OLD to NEW, with its runs and its pin."""
    stale_traits = api.open_lake(lake).rename(old, new)
    print_line(f"{old} is now {new}. `gwasprio gc --delete` deletes the old name's directories.")
    _print_stale_traits(stale_traits, old)


@click.command()
@click.argument("lake")
@click.argument("trait")
def remove(lake: str, trait: str) -> None:
    """Remove a TRAIT from the lake. Its files remain until gc deletes them."""
    stale_traits = api.open_lake(lake).remove(trait)
    print_line(f"{trait} is removed. `gwasprio gc --delete` frees its space.")
    _print_stale_traits(stale_traits, trait)


def _print_stale_traits(traits: list[str], related_trait: str) -> None:
    if traits:
        print_line(f"Now stale, having been run with {related_trait} as a related trait: {', '.join(traits)}.")


COMMANDS = (status, verify, pin, unpin, rename, remove, gc)
