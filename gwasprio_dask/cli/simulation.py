"""Commands that test the methods against known truth or later evidence: demo, simulate, evaluate and replicate."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, get_args

import click
lazy import duckdb

import gwasprio_dask as api
from gwasprio_dask.cli.options import column_option, drop_unset_options, json_option, method_option, variant_map_option
from gwasprio_dask.cli.run import execute_job
from gwasprio_dask.cli.terminal import print_json, print_line, print_table
from gwasprio_dask.errors import InputError
from gwasprio_dask.genome import BUILDS
from gwasprio_dask.settings import METHODS, Connectivity, Design
lazy from gwasprio_dask.evaluation import Evaluation
lazy from gwasprio_dask.lake.sql import write_query_result
lazy from gwasprio_dask.replication import Replication


@click.command()
@click.option(
    "--lake", metavar="LAKE", default="demo-lake", show_default=True, help="Output directory or s3:// prefix."
)
def demo(lake: str) -> None:
    """Simulate a study and two related traits, run every method, and check the gained loci against the truth."""
    print_line("Simulating a polygenic trait, enriched in eight pathways and one track, and two traits related to it.")
    print_line("A third of their samples is shared with it.")
    files = api.simulate(f"{lake}/demo-inputs", causal_variants=2000, related=2, overlap=1 / 3)
    related = [trait.trait for trait in api.ingest(files.related, lake).traits]
    run_options = {"gene_sets": files.gene_sets, "scores": files.active, "tracks": files.decoy, "related": related}
    outcome = execute_job(partial(api.run, files.studies, lake, trait="demo", methods=METHODS, **run_options))
    gained = outcome.lake.evaluate("demo", "joint", known=files.causal).new_loci["gained"]
    print_line(
        f"{gained['confirmed']} of the {gained['loci']} loci that joint gained are near a causal variant.", err=False
    )
    print_line(f"Report: {outcome.traits[0].report}", err=False)
    print_line(f'Next: gwasprio sql {lake} "FROM trait_pairs"', err=False)


@click.command()
@click.argument("out")
@click.option("--design", type=click.Choice(get_args(Design)), help="Type of trait.  [default: polygenic]")
@click.option("--variants", type=int, help="Number of variants.  [default: 200,000, or the entire panel]")
@click.option("--replicates", type=click.IntRange(1), help="Number of independent samples of the same trait.")
@click.option(
    "--connectivity", type=click.Choice(get_args(Connectivity)), help="Connectivity of the paper's pathway lists."
)
@click.option("--seed", type=click.IntRange(0), help="Random seed.")
@click.option("--build", type=click.Choice(BUILDS), help="Genome build.  [default: GRCh37, or inferred from the panel]")
@click.option("--ld-panel", metavar="PREFIX", help="PLINK files to take variants, frequencies and LD from.")
@click.option("--rare", type=float, metavar="FRACTION", help="Fraction of variants with a frequency below 1%.")
@click.option("--causal-variants", type=int, help="Causal variants of a polygenic trait.  [default: one per 2.4 Mb]")
@click.option("--related", type=int, metavar="COUNT", help="Number of related traits to simulate.")
@click.option("--genetic-correlation", type=float, help="Between each related trait and the first.  [default: 0.7]")
@click.option("--overlap", type=float, metavar="FRACTION", help="Related traits' sample overlap with the first study.")
@click.option("--phenotypic-correlation", type=float, help="In shared samples.  [default: the genetic correlation]")
def simulate(out: str, **options: Any) -> None:
    """Write a simulated study, its annotations and its truth to the directory OUT."""
    files = asdict(api.simulate(out, **drop_unset_options(options)))
    for location in [*files.pop("studies"), *files.pop("related"), *files.values()]:
        print_line(location, err=False)


def _add_later_study_options[Command: Callable[..., Any]](command: Command) -> Command:
    build_option = click.option(
        "--build", type=click.Choice(BUILDS), help="The later study's build.  [default: inferred]"
    )
    liftover_option = click.option("--liftover", metavar="CHAIN", help="Convert the later study to another build.")
    return build_option(column_option(variant_map_option(liftover_option(command))))


@click.command()
@click.argument("lake")
@click.argument("trait")
@click.argument("file")
@method_option
@click.option("--alpha", type=float, help="Family-wise error rate over the tested leads.  [default: 0.05]")
@click.option("--out", metavar="FILE", help="Write a row for each locus as .tsv, .csv or .parquet.")
@_add_later_study_options
@json_option
def replicate(lake: str, trait: str, file: str, out: str | None, as_json: bool, **options: Any) -> None:
    """Test the lead of each locus in FILE: an independent study, or a look-up table of the leads."""
    if out and Path(out).resolve() == Path(file).resolve():
        raise InputError(f"--out {out} would overwrite the later study. Choose another path.")
    replication = api.open_lake(lake).replicate(trait, file, **drop_unset_options(options))
    for note in replication.notes:
        print_line(note)
    if out:
        with duckdb.connect(config={"threads": 1}) as connection:
            write_query_result(connection.from_arrow(replication.loci), out)
    if as_json:
        print_json(vars(replication) | {"loci": replication.loci.to_pylist()})
    else:
        _print_replication(replication, lists_loci=not out)


def _print_replication(replication: Replication, *, lists_loci: bool) -> None:
    if lists_loci:
        columns = ["chrom", "lead_pos", "status", "z", "later_z", "one_sided_p", "power", "outcome", "untested_reason"]
        print_table(columns, (list(row.values()) for row in replication.loci.select(columns).to_pylist()))
        print_line(err=False)
    print_line(f"A lead replicates at a one-sided p < {replication.threshold:.2g}; nominal is p < 0.05.", err=False)
    rows = [{"status": status} | counts for status, counts in replication.counts.items()]
    print_table([name.replace("_", " ") for name in rows[0]], [list(row.values()) for row in rows])


@click.command()
@click.argument("lake")
@click.argument("trait")
@method_option
@click.option("--later", metavar="SUMSTATS", help="An independent study, in which the leads are replicated.")
@click.option("--known", metavar="FILE", help="A list of known loci: positions, ranges or rsIDs.")
@click.option(
    "--known-trait", "known_traits", multiple=True, metavar="NAME", help="A trait or glob of --known; repeatable."
)
@click.option("--variants", metavar="FILE", help="Variants such as eQTLs, to test for enrichment at the top.")
@_add_later_study_options
@json_option
def evaluate(lake: str, trait: str, method: str | None, as_json: bool, **evidence: Any) -> None:
    """Compare a method with the raw p-values, given later evidence."""
    evaluation = api.open_lake(lake).evaluate(trait, method, **drop_unset_options(evidence))
    for note in evaluation.notes:
        print_line(note)
    if as_json:
        print_json(asdict(evaluation))
    else:
        _print_evaluation(evaluation)


def _print_evaluation(evaluation: Evaluation) -> None:
    print_output, method = partial(print_line, err=False), evaluation.method
    if ranks := evaluation.locus_ranks:
        print_output(
            f"Of {ranks['loci']} confirmed loci, {method} ranks {ranks['improved']} higher than p does,"
            f" {ranks['equal']} the same and {ranks['worse']} lower (sign test p = {ranks['sign_test_p']:.2g})."
        )
    if new_loci := evaluation.new_loci:
        counts = {
            group: f"{new_loci[group]['confirmed']} of {new_loci[group]['tested']}"
            for group in ("gained", "lost", "relaxed")
        }
        print_output(f"Confirmed: {counts['gained']} gained loci and {counts['lost']} lost ones.")
        print_output(
            f"Relaxing the threshold to {new_loci['relaxed_threshold']:.2g} instead: {counts['relaxed']} added loci."
        )
        untested = {group: new_loci[group]["loci"] - new_loci[group]["tested"] for group in counts}
        if any(untested.values()):
            print_output(
                "Untested, and not counted: {gained} gained, {lost} lost and {relaxed} added.".format_map(untested)
            )

    print_output("\nTop loci (* confirmed)")
    loci_by_ranking: dict[str, list[str]] = {"p": [], "method": []}
    for row in evaluation.top_loci:
        loci_by_ranking[row["ranking"]].append(f"{row['chrom']}:{row['pos']}{' *' if row.get('confirmed') else ''}")
    print_table(("rank", "by p", f"by {method}"), zip(count(1), loci_by_ranking["p"], loci_by_ranking["method"]))

    print_output("\nTop variants")
    rows = sorted(evaluation.top_variants, key=lambda row: row["variants"])
    ranking_names = {"p": "p", "method": method}
    labelled_rows = [row | {"ranking": ranking_names[row["ranking"]]} for row in rows]
    print_table([name.replace("_", " ") for name in labelled_rows[0]], [list(row.values()) for row in labelled_rows])


COMMANDS = (demo, simulate, evaluate, replicate)
