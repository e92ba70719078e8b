"""Commands that read input files and results: inspect, sql, explain, diff, report, export and tables."""

import errno
import sys
from dataclasses import asdict
from typing import Any

import click

import gwasprio_dask as api
from gwasprio_dask.cli.options import column_option, json_option, method_option, variant_map_option
from gwasprio_dask.cli.terminal import format_p_value_cell, print_json, print_line, print_table
from gwasprio_dask.formatting import format_plain_p_value
from gwasprio_dask.genome import BUILDS
from gwasprio_dask.settings import METHODS
lazy from gwasprio_dask.lake.outputs import check_output_outside_lake_data
lazy from gwasprio_dask.lake.sql import stream_query_result, write_query_result
lazy from gwasprio_dask.lake.views import connect_to_lake
lazy from gwasprio_dask.pipeline.diff import Diff

_MAX_PRINTED_REASONS = 12

_known_option = click.option("--known", metavar="FILE", help="Positions of known variants: marks loci known or novel.")
_known_trait_option = click.option(
    "--known-trait", "known_traits", multiple=True, metavar="NAME", help="A trait or glob of --known; repeatable."
)


@click.command()
@click.argument("lake")
@click.argument("query")
@click.option("--out", metavar="FILE", help="Write .parquet, .tsv or .csv instead of printing.")
def sql(lake: str, query: str, out: str | None) -> None:
    """Query the views results, loci, genes, candidate_genes and enrichment_tests.

    There are also locus_genes, enrichment, sumstats, rejected, trait_pairs and shared_loci.
    The view runs lists earlier runs too, and all_results, all_loci and all_enrichment contain their rows.
    A terminal gets a table of up to 100 rows; a pipe or file gets every row as TSV.
    """
    store = api.open_lake(lake).store
    if out:
        check_output_outside_lake_data(out, store.root)
    with connect_to_lake(store, query) as connection:
        result = connection.sql(query)
        if result is None:
            print_line("The statement returns no rows.")
        elif out:
            write_query_result(result, out)
        elif sys.stdout.isatty():
            result.show(max_rows=100)
        else:
            stream_query_result(result, sys.stdout.buffer)


@click.command()
@click.argument("lake")
@click.argument("trait")
@click.argument("variant")
@method_option
@json_option
def explain(lake: str, trait: str, variant: str, method: str | None, as_json: bool) -> None:
    """Show each annotation's contribution to the weight of a VARIANT, given by id or as chrom:pos."""
    explanation = api.open_lake(lake).explain(trait, variant, method)
    if as_json:
        print_json(asdict(explanation))
        return
    row = explanation.variant
    nearest_genes = ", ".join(explanation.nearest_genes) or "no gene"
    raw_p, weighted_p = (format_p_value_cell(row[name]) for name in ("neg_log10_p", "weighted_neg_log10_p"))
    print_line(f"{row['chrom']}:{row['pos']} {row['variant_id'] or ''} near {nearest_genes}", err=False)
    print_line(f"p {raw_p} / weight {row['weight']:.3g} = {weighted_p}", err=False)
    print_line(
        f"{row['method']} learned this prior from chromosomes {', '.join(explanation.learned_from)}\n", err=False
    )
    if not explanation.reasons:
        print_line("No annotation in the model overlaps this variant.", err=False)
        return
    rows = []
    for reason in explanation.reasons[:_MAX_PRINTED_REASONS]:
        caveat = "" if reason.steady else " (selected by too few folds to be reliable)"
        label = (reason.wording or reason.annotation) + caveat
        rows.append((f"{reason.contribution:+.3f}", label, ", ".join(reason.genes)))
    print_table(("log-odds", "reason", "genes"), rows)


@click.command()
@click.argument("lake")
@click.argument("traits", nargs=-1)
@click.option("--figures", metavar="DIRECTORY", help="Also save each figure in this directory.")
@click.option(
    "--format", "formats", multiple=True, type=click.Choice(["pdf", "svg", "png"]), default=["pdf"], show_default=True
)
@_known_option
@_known_trait_option
def report(
    lake: str,
    traits: tuple[str, ...],
    figures: str | None,
    formats: tuple[str, ...],
    known: str | None,
    known_traits: tuple[str, ...],
) -> None:
    """Write the HTML reports of TRAITS, or of all, and the index."""
    opened_lake = api.open_lake(lake)
    locations = []
    try:
        locations += opened_lake.report(*traits, known=known, known_traits=known_traits)
    except OSError as error:
        if not (figures and _is_write_denied(error)):
            raise
        print_line("The lake is read-only, so only the figures are written.")
    if figures:
        locations += opened_lake.save_figures(figures, *traits, formats=formats)
    for location in locations:
        print_line(location, err=False)


def _is_write_denied(error: OSError) -> bool:
    """Return whether a file system, or the S3 request behind a `StoreError`, denied access."""
    is_denied = isinstance(error, PermissionError) or isinstance(error.__cause__, PermissionError)
    return is_denied or error.errno == errno.EROFS


@click.command()
@click.argument("lake")
@click.argument("out")
@click.option("--format", type=click.Choice(["parquet", "tsv", "loci", "genes"]), default="parquet", show_default=True)
@click.option("--trait", metavar="NAME", help="[default: all]")
@click.option("--method", help="[default: all]")
@click.option("--allow-stale", is_flag=True, help="Export even if a trait has failed or its inputs have changed.")
@_known_option
@_known_trait_option
def export(lake: str, out: str, **options: Any) -> None:
    """Copy current results to the directory OUT, as a Hive tree, GWAS-SSF tables, locus tables or gene tables."""
    for location in api.open_lake(lake).export(out, **options):
        print_line(location, err=False)


@click.command()
@click.argument("lake")
@click.option("--engine", type=click.Choice(["duckdb", "athena", "trino"]), default="duckdb", show_default=True)
def tables(lake: str, engine: Any) -> None:
    """Print the table definitions that let another engine read the lake."""
    click.echo(api.open_lake(lake).table_definitions(engine))


@click.command()
@click.argument("file")
@click.option(
    "--as",
    "kind",
    type=click.Choice(["sumstats", "genes", "gene-sets", "track"]),
    help="Type of content.  [default: by its suffix, else sumstats]",
)
@click.option("--out", metavar="FILE", help="Read the entire file, and write its rows as .tsv, .csv or .parquet.")
@click.option("--build", type=click.Choice(BUILDS), help="Genome build to check the file against.")
@column_option
@variant_map_option
@click.option("--liftover", metavar="CHAIN", help="Convert a study or a track to another build.")
@click.option("--genes", metavar="FILE", help="Gene table to match gene sets to.  [default: built-in RefSeq]")
def inspect(file: str, **options: Any) -> None:
    """Show how a FILE would be read: its layout, the checks and its first rows. Needs no lake."""
    inspection = api.inspect(file, **options)
    extent = "" if inspection.is_complete else " (its start only; --out reads all of it)"
    print_line(f"{inspection.name}, read as {inspection.kind}{extent}", err=False)
    for line in (*(f"{name}: {fact}" for name, fact in inspection.facts.items()), *inspection.notes):
        print_line(f"  {line}", err=False)
    print_line(err=False)
    non_empty_columns = [
        name for name in inspection.rows.column_names if inspection.rows[name].null_count < len(inspection.rows)
    ]
    rows = (
        [_format_preview_cell(value) for value in row.values()]
        for row in inspection.rows.select(non_empty_columns).to_pylist()
    )
    print_table(non_empty_columns, rows)


def _format_preview_cell(value: Any) -> Any:
    """Format a float with enough digits to compare it with the input file."""
    return f"{value:.6g}" if isinstance(value, float) else value


_SIDES = ("older", "newer")


@click.command()
@click.argument("lake")
@click.argument("trait", required=False)
@click.argument("older", required=False)
@click.argument("newer", required=False)
@click.option("--since", metavar="DATE", help="Compare with the runs that were latest at this ISO date or time (UTC).")
@click.option("--method", type=click.Choice(METHODS), help="[default: a TRAIT's first; all with --since or no TRAIT]")
@json_option
def diff(
    lake: str,
    trait: str | None,
    older: str | None,
    newer: str | None,
    since: str | None,
    method: str | None,
    as_json: bool,
) -> None:
    """Show the loci added and removed between two runs of a TRAIT, or of every trait, and which inputs changed.

    NEWER defaults to the latest run, and OLDER to the run that it replaced or, on a pinned trait, to the pinned run.
    """
    if since and older:
        raise click.UsageError("Give --since or the run OLDER, not both.")
    opened_lake = api.open_lake(lake)
    is_single = trait is not None and since is None
    if trait is not None and is_single:
        diffs = [opened_lake.diff(trait, older, newer, method)]
    else:
        diffs = opened_lake.diff_all(since, trait=trait, method=method)
    if as_json:
        records = [vars(item) | {"loci": None if item.loci is None else item.loci.to_pylist()} for item in diffs]
        print_json(records[0] if is_single else records)
        return
    for item in diffs:
        _print_diff(item)
    if not diffs:
        print_line(f"No result has changed since {since}." if since else "The lake has no results.")


def _print_diff(diff: Diff) -> None:
    runs = f"{_format_run(diff.older, diff.older_created)} -> {_format_run(diff.newer, diff.newer_created)}"
    print_line(f"{diff.trait}, {diff.method}: {runs}: {'; '.join(diff.changes) or 'nothing changed'}", err=False)
    if diff.loci is None:
        return
    if not len(diff.loci):
        print_line("Both runs call the same loci.", err=False)
        return
    score = "posterior" if diff.method == "genowap" else "weighted_neg_log10_p"
    rows = [
        (
            row["change"],
            f"{row['chrom']}:{row['lead_pos']}",
            *(_format_pair(row, column) for column in ("status", "neg_log10_p", score)),
            row["nearest_genes"],
        )
        for row in diff.loci.to_pylist()
    ]
    print_table(
        ("change", "lead", "status", "p", score if score == "posterior" else "weighted p", "nearest genes"), rows
    )


def _format_run(run: str | None, created: str | None) -> str:
    return f"{run} ({created[:16].replace('T', ' ')} UTC)" if created else run or "none"


def _format_pair(row: dict[str, Any], column: str) -> str:
    return " -> ".join(_format_value(column, row[f"{side}_{column}"]) for side in _SIDES)


def _format_value(column: str, value: Any) -> str:
    if value is None:
        return "none"
    if column.endswith("neg_log10_p"):
        return format_plain_p_value(value, 3)
    return f"{value:.3g}" if isinstance(value, float) else str(value)


COMMANDS = (inspect, sql, explain, report, export, tables, diff)
