"""The commands that compute (run, ingest and genowap), and the summary that they print."""

import textwrap
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import click

import gwasprio_dask as api
from gwasprio_dask.cli.options import DEFAULTS, drop_unset_options, fit_options, ingest_options, json_option
from gwasprio_dask.cli.terminal import display_progress, format_table, print_json, print_line, print_table
from gwasprio_dask.errors import GwasprioWarning
from gwasprio_dask.formatting import format_count, format_plain_p_value
lazy from gwasprio_dask.api.run import Outcome
lazy from gwasprio_dask.lake.filesystems import stage_output_file
lazy from gwasprio_dask.lake.manifests import GeneSummary, SumstatsManifest
lazy from gwasprio_dask.lake.outputs import check_output_path
lazy from gwasprio_dask.lake.sources import fetch_input_file
lazy from gwasprio_dask.lake.store import Json
lazy from gwasprio_dask.methods.genowap import prioritise_files
lazy from gwasprio_dask.pipeline.outcomes import ASSUMED_ALLELE_WARNING, GENES_STEP, NO_CURRENT_RUN, MethodOutcome
lazy from gwasprio_dask.report.checks import check_inflation, format_intercept
lazy from gwasprio_dask.report.data import Run
lazy from gwasprio_dask.stats.ld_score_regression import Intercept

_MAX_LISTED_LOCI = 12  # of each status
_MAX_LISTED_FINDINGS = 3
_LINE_WIDTH = 110


def print_plan(outcome: Outcome) -> None:
    actions = {"planned": "would compute", "unchanged": "up to date", "failed": "would fail"}
    rows = []
    for trait in outcome.traits:
        rows.append((trait.trait, "ingest", actions[trait.state], trait.error))
        for method in trait.methods:
            action = "would restore" if method.state == "unchanged" and method.reasons else actions[method.state]
            rows.append((trait.trait, method.method, action, method.error or "; ".join(method.reasons)))
        if genes := trait.genes:
            action = "would restore" if genes.state == "unchanged" and genes.reasons else actions[genes.state]
            rows.append((trait.trait, GENES_STEP, action, genes.error or "; ".join(genes.reasons)))
    print_table(("trait", "step", "action", "why"), rows)


def print_summary(outcome: Outcome) -> None:
    printed_notes: set[str] = set()  # traits share annotations, and a note on one is printed once
    store = outcome.lake.store
    for trait in outcome.traits:
        if trait.record:
            runs = [Run(store, method.record) for method in trait.methods if method.record]
            intercept = next((run.intercept for run in runs if run.intercept), None)
            _print_ingest(trait.record, intercept, is_new=trait.state != "unchanged")
        for note in trait.notes:
            print_line(f"  {note}")
        for method in trait.methods:
            if method.error or method.record is None:
                continue
            run = Run(store, method.record)
            if method.state == "computed":
                for note in run.annotation_notes:
                    if note not in printed_notes:
                        printed_notes.add(note)
                        print_line(f"  {note}")
            _print_method(method, run)
        if trait.genes and trait.genes.record:
            for line in (*_describe_genes(trait.genes.record.summary), *trait.genes.record.notes):
                print_line(f"  {line}")
        if trait.pinned:
            print_line("  pinned: new results are stored, but become current only after `gwasprio unpin`")
        if trait.report:
            print_line(f"  report: {trait.report}")
    if any(trait.record for trait in outcome.traits):
        print_line(f"\nLake: {store.root}")
    if _could_use_related(outcome):
        print_line("Related traits are evidence for each other: add --related '*' to let joint use them.")


def _print_ingest(study: SumstatsManifest, intercept: Intercept | None, *, is_new: bool) -> None:
    inflation, age = study.p_values.inflation, "" if is_new else ", ingested before"
    intercept_text = f", LD score intercept {format_intercept(intercept)}" if intercept else ""
    print_line(f"\n{study.trait}: {study.kept:,} variants, {study.build}, λ = {inflation:.2f}{intercept_text}{age}")
    check = check_inflation(inflation, intercept)
    if check.severity == "caution":
        print_line(f"  {check.title}. {check.detail}")
    if not is_new:
        if study.is_effect_allele_assumed:
            print_line(f"  {ASSUMED_ALLELE_WARNING}")
        return
    print_line(f"  layout: {study.layout}; " + ", ".join(f"{role} = {name}" for role, name in study.columns.items()))
    print_line(f"  build: {study.build_source}")
    print_line("  per chromosome: " + ", ".join(f"{chrom}: {count:,}" for chrom, count in study.variants.items()))
    print_line(
        f"  {study.rows_read:,} rows = {study.kept:,} kept + {study.filtered:,} filtered + {study.rejected:,} rejected"
    )
    counts_by_outcome = {
        "filtered": study.filtered_reasons,
        "rejected": study.rejected_reasons,
        "flagged": study.flagged,
    }
    for row_outcome, counts in counts_by_outcome.items():
        for reason, count in counts.items():
            print_line(f"  {row_outcome} {count:,}: {reason}")
    for note in study.notes:
        print_line(f"  {note}")


def _print_method(method: MethodOutcome, run: Run) -> None:
    changes = [] if method.reasons == [NO_CURRENT_RUN] else method.reasons
    state = ""
    if method.state == "unchanged":
        state = ", computed before" if changes else ", unchanged"
    print_line(f"  {method.method}: {_format_headline(run)} (run {method.run}{state})")
    if changes:
        print_line(f"    differs from the previous run: {'; '.join(changes)}")
    for note in run.manifest.notes:
        print_line(f"    {note}")
    if run.is_weighting:
        for line in _describe_counts(run):
            print_line(f"    {line}")
    if run.is_weighting and (method.state == "computed" or changes):
        for line in _describe_changed_loci(run):
            print_line(f"    {line}")


def _format_headline(run: Run) -> str:
    counts = run.manifest.loci
    if not run.is_weighting:
        return f"{counts['promoted']} of the top {run.called_locus_count} loci by posterior are not among the top by p"
    changes = ", ".join(f"{counts[status]:,} {status}" for status in ("gained", "kept", "lost"))
    raw_loci = format_count(run.raw_locus_count, "locus", "loci")
    return f"{raw_loci} by p, {run.called_locus_count:,} after weighting: {changes}"


def _describe_counts(run: Run) -> Iterator[str]:
    if (locus_count := (run.manifest.weights or {}).get("frequency_only_loci")) is not None:
        yield f"weights from allele frequency alone give {format_count(locus_count, 'locus', 'loci')}"
    if run.is_held_out and run.settings.keep_raw:
        yield f"keeping every raw hit multiplies the bound on false positives by {run.settings.keep_raw:g}"
    elif run.is_held_out and run.has_varying_weights and run.raw_locus_count + run.called_locus_count:
        factor = run.union_factor
        yield f"reporting raw hits together with gained ones multiplies the bound on false positives by {factor}"
    if run.settings.fdr:
        passing = Counter(locus["status"] for locus in run.loci if locus["q_value"] is not None)
        is_controlled = run.is_held_out and not run.settings.keep_raw
        rate = "false discovery rate" if is_controlled else "nominal false discovery rate"
        line = f"{format_count(passing.total(), 'locus', 'loci')} at a {rate} of {100 * run.settings.fdr:g}%"
        by_status = ", ".join(f"{count:,} {status}" for status, count in sorted(passing.items()))
        yield f"{line}: {by_status}" if passing else line


def _describe_changed_loci(run: Run) -> Iterator[str]:
    """The gained and lost loci, each with its leading reason and cautions beneath it."""
    groups = {status: run.filter_loci(status) for status in ("gained", "lost")}
    listed = [locus for loci in groups.values() for locus in loci[:_MAX_LISTED_LOCI]]
    if listed:
        header, *rows = format_table(
            ("locus", "lead", "p", "weighted p", "weight", "nearest genes"), map(_format_locus_row, listed)
        )
        yield header
        for locus, row in zip(listed, rows, strict=True):
            yield row
            if locus["reasons"]:
                leading = locus["reasons"].partition("; ")[0]
                yield f"  {'raised' if locus['status'] == 'gained' else 'lowered'} most by {leading}"
            if locus["cautions"]:
                yield f"  caution: {locus['cautions']}"
    if unlisted := groups["gained"][_MAX_LISTED_LOCI:]:
        yield f"the view `loci` has {format_count(len(unlisted), 'more gained locus', 'more gained loci')}"
    # A reader expects every raw locus in the results, so those that are missing are all named.
    also_lost = ", ".join(f"{locus['chrom']}:{locus['lead_pos']}" for locus in groups["lost"][_MAX_LISTED_LOCI:])
    if also_lost:
        yield from textwrap.wrap(f"also lost: {also_lost}", _LINE_WIDTH, subsequent_indent="  ")
    cautioned_count = sum(bool(locus["cautions"]) for locus in run.filter_loci("kept"))
    if cautioned_count:
        yield f"the view `loci` has cautions on {format_count(cautioned_count, 'kept locus', 'kept loci')}"


def _format_locus_row(locus: Json) -> tuple[object, ...]:
    # With two digits, loci on both sides of the threshold would read 5.0e-08.
    p_values = (format_plain_p_value(locus[name], 3) for name in ("neg_log10_p", "weighted_neg_log10_p"))
    return locus["status"], f"{locus['chrom']}:{locus['lead_pos']}", *p_values, locus["weight"], locus["nearest_genes"]


def _describe_genes(summary: GeneSummary) -> Iterator[str]:
    gene_counts = f"{summary.significant_gene_count:,} of {summary.tested_gene_count:,} genes are significant"
    yield f"top genes: {', '.join(summary.top_genes) or 'none found'} ({gene_counts})"
    yield f"tissues: {_format_findings(summary.tissues, summary.tissue_count)}"
    yield f"pathways: {_format_findings(summary.pathways, summary.pathway_count)}"


def _format_findings(names: list[str], finding_count: int) -> str:
    listed = names[:_MAX_LISTED_FINDINGS]
    remainder = f" (and {finding_count - len(listed):,} more)" if finding_count > len(listed) else ""
    return "; ".join(listed) + remainder if listed else "none found"


def _could_use_related(outcome: Outcome) -> bool:
    methods = [method for trait in outcome.traits for method in trait.methods]
    runs = [method.record for method in methods if method.method == "joint" and method.record]
    return len(runs) > 1 and not any(run.settings.get("related") for run in runs)


def execute_job(job: Callable[..., Outcome], *, dry_run: bool = False, as_json: bool = False) -> Outcome:
    """Run with a progress display, print the summary, and exit non-zero if any part failed."""
    # The summary has everything that Python callers get as warnings.
    with display_progress() as progress, warnings.catch_warnings(action="ignore", category=GwasprioWarning):
        outcome = job(check=False, processes=True, dry_run=dry_run, progress=progress)
    if as_json:
        print_json(outcome.to_json())
    elif dry_run:
        print_plan(outcome)
    if not dry_run:
        print_summary(outcome)
    for error in outcome.errors:
        print_line(f"Error: {error}")
    if outcome.errors:
        raise click.exceptions.Exit(1)
    return outcome


@click.command()
@click.argument("sumstats", nargs=-1)
@click.option("--lake", metavar="LAKE", help="A directory or s3:// prefix for the results.")
@click.option("--config", metavar="FILE", help="A TOML file of traits and settings. Options given here override it.")
@click.option("--dry-run", is_flag=True, help="Say what would be computed and why.")
@click.option("--reset-settings", is_flag=True, default=None, help="Reprocess --trait from the default settings.")
@json_option
@ingest_options
@fit_options
def run(
    sumstats: tuple[str, ...],
    lake: str | None,
    config: str | None,
    dry_run: bool,
    as_json: bool,
    no_gene_sets: bool,
    **options: Any,
) -> None:
    """Ingest, annotate, fit and publish. Only what the lake lacks is computed.

    Each SUMSTATS file is a trait, named up to its first dot. With --trait and no file, it is taken from the lake,
    and keeps the settings of its last run unless they are given again.
    """
    if no_gene_sets and options["gene_sets"]:
        raise click.UsageError("Give --gene-sets or --no-gene-sets, not both.")
    arguments = drop_unset_options(options)
    if no_gene_sets:
        arguments["gene_sets"] = ()
    if config:
        if sumstats or arguments.keys() & {"trait", "reset_settings"}:
            raise click.UsageError(
                "With --config the traits come from the file. Leave out SUMSTATS, --trait and --reset-settings."
            )
        execute_job(partial(api.run_config, config, lake, **arguments), dry_run=dry_run, as_json=as_json)
    elif lake:
        execute_job(partial(api.run, sumstats, lake, **arguments), dry_run=dry_run, as_json=as_json)
    else:
        raise click.UsageError("Say where the results go with --lake, or give --config.")


@click.command()
@click.argument("sumstats", nargs=-1, required=True)
@click.option("--lake", metavar="LAKE", required=True, help="A directory or s3:// prefix.")
@json_option
@ingest_options
def ingest(sumstats: tuple[str, ...], lake: str, as_json: bool, **options: Any) -> None:
    """Only read summary statistics into the lake."""
    execute_job(partial(api.ingest, sumstats, lake, **drop_unset_options(options)), as_json=as_json)


@click.command(context_settings={"show_default": True})
@click.argument("gwas")
@click.option("-o", "out", metavar="OUT", default="result.data", help="Output file.")
@click.option("-b", "bins", type=int, help="Histogram bins, in place of cross-validation.")
@click.option("-t", "threshold", default=DEFAULTS.score_threshold, help="A higher score is functional.")
@click.option("-a", "scores", metavar="SCORES", required=True, help="Functional score of each variant.")
@click.option("-ts", "tissue", metavar="TISSUE", help="Tissue-specific score of each variant.")
def genowap(gwas: str, out: str, bins: int | None, threshold: float, scores: str, tissue: str | None) -> None:
    """Stand in for GenoWAP 1.2. Every file has three columns, chromosome, position and value, and no header."""

    check_output_path(out, (gwas, scores, tissue))
    settings = api.Settings(bins=bins, score_threshold=threshold)
    with ExitStack() as stack:
        gwas_path, scores_path = (stack.enter_context(fetch_input_file(file)) for file in (gwas, scores))
        tissue_path = stack.enter_context(fetch_input_file(tissue)) if tissue else None
        model = prioritise_files(
            gwas_path, scores_path, tissue_path, stack.enter_context(stage_output_file(out)), settings
        )
    print_line(f"{len(model.null_density)} bins, θ = {model.theta:.6g}, α = {model.alpha:.6g}. Posteriors are in {out}")


COMMANDS = (run, ingest, genowap)
