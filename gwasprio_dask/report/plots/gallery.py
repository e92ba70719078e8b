"""The set of figures of a trait, and their names."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gwasprio_dask.report.data import ReportData, Run, load_regions
from gwasprio_dask.report.findings import PATHWAY_KINDS, TISSUE_KINDS, count_significant_genes
from gwasprio_dask.report.plots import diagnostics, genes
from gwasprio_dask.report.plots.miami import plot_miami
from gwasprio_dask.report.plots.regional import plot_region
from gwasprio_dask.report.plots.style import use_report_style

type PlotFunction = Callable[[], Axes | None]


def create_page_figures(report: ReportData) -> dict[str, Figure]:
    """Return the Matplotlib figures of the HTML page, by name. Every run pays for them, so they are few."""
    plots: dict[str, PlotFunction] = {"qq": partial(diagnostics.plot_qq, report.study.p_values)}
    for run in report.runs:
        run.load_plot_tables()  # before the style lock is taken, so that no thread waits for another's I/O
        plots |= {f"{run.method}-{name}": plot for name, plot in _list_run_plots(run)}
    if count_significant_genes(report.gene_results.genes):
        plots["gene-manhattan"] = partial(genes.plot_gene_manhattan, report)
    return _create_figures(plots)


def create_finding_figures(report: ReportData) -> dict[str, Figure]:
    """Return the bar charts that the page draws in HTML, by name. One without a finding is omitted."""
    tests = report.gene_results.enrichment_tests
    plots: dict[str, PlotFunction] = {
        "tissues": partial(genes.plot_findings, tests, TISSUE_KINDS),
        "pathways": partial(genes.plot_findings, tests, PATHWAY_KINDS),
    }
    plots |= {f"{run.method}-top-genes": partial(genes.plot_top_genes, run) for run in report.runs[:1]}
    return _create_figures(plots)


def create_diagnostic_figures(report: ReportData) -> dict[str, Figure]:
    """Return the diagnostics of each fit that are drawn only on request, by name. One without data is omitted."""
    plots: dict[str, PlotFunction] = {}
    for run in report.runs:
        if run.is_informative:
            plots[f"{run.method}-enrichment-features"] = partial(diagnostics.plot_coefficients, run)
            plots[f"{run.method}-local-fdr"] = partial(diagnostics.plot_local_fdr, run)
            for regression in ("features", "gene sets"):
                name = f"{run.method}-cross-validation-{regression.replace(' ', '-')}"
                plots[name] = partial(diagnostics.plot_cross_validation, run, regression)
    return _create_figures(plots)


def create_regional_figures(report: ReportData) -> dict[str, Figure]:
    """Return the regional plots of the first run's leading loci, by name."""
    plots: dict[str, PlotFunction] = {}
    for run in report.runs[:1]:
        for locus, region in load_regions(run, run.leading_loci):
            rank = run.leading_loci.index(locus) + 1
            plots[f"{run.method}-region-{rank}"] = partial(plot_region, run, locus, region)
    return _create_figures(plots)


def _list_run_plots(run: Run) -> Iterator[tuple[str, PlotFunction]]:
    yield "miami", partial(plot_miami, run)
    if run.manifest.mixture:
        yield "mixture", partial(diagnostics.plot_mixture, run.manifest.mixture)
        yield "posterior", partial(diagnostics.plot_posterior_curves, run.manifest.mixture)
    # An axis scaled to weights of 0.98 to 1.02 would make noise look like a finding.
    if run.is_informative:
        yield "weights", partial(diagnostics.plot_weights, run)


def _create_figures(plots: dict[str, PlotFunction]) -> dict[str, Figure]:
    with use_report_style():
        axes = {name: plot() for name, plot in plots.items()}
    return {name: cast(Figure, ax.figure) for name, ax in axes.items() if ax is not None}
