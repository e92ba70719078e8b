"""Reports, figures and exports. Imports are lazy, so that a command loads Matplotlib only if it draws a figure."""

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Protocol
from unicodedata import normalize

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from gwasprio_dask.errors import InputError, LakeError
from gwasprio_dask.lake.catalog import Catalog, TraitSnapshot, get_entry, read_catalog
from gwasprio_dask.lake.datasets import DatasetIndex
from gwasprio_dask.lake.store import Json, Store
lazy from gwasprio_dask.loci.known import KnownVariants
lazy from gwasprio_dask.report.data import ReportData, Run, load_regions, load_report_data
lazy from gwasprio_dask.report.index import IndexPage, render_index
lazy from gwasprio_dask.report.pages import render_report
lazy from gwasprio_dask.report.plots import diagnostics, gallery, genes, miami, regional, style

__all__ = [
    "create_trait_figures",
    "plot_gene_manhattan",
    "plot_miami",
    "plot_qq",
    "plot_region",
    "render_index_page",
    "render_trait_page",
    "save_figure",
]


class LakeLike(Protocol):
    """The part of `Lake` that plots need. This layer must not import the API layer."""

    @property
    def store(self) -> Store: ...


def plot_miami(lake: LakeLike, trait: str, *, method: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the Miami plot of `trait`, and return its axes.

    Parameters
    ----------
    method
        By default, the first of joint, gknow and genowap that has results.
    ax
        The axes to draw into. By default, a new figure is created in the report's style.
    """
    run = _load_current_run(lake, trait, method)
    run.load_plot_tables()
    with _select_style(ax):
        return miami.plot_miami(run, ax)


def plot_qq(lake: LakeLike, trait: str, *, ax: Axes | None = None) -> Axes:
    """Draw the QQ plot of the raw p-values of `trait` into `ax`, or into a new figure, and return the axes."""
    p_values = _load_current_results(lake, trait).study.p_values
    with _select_style(ax):
        return diagnostics.plot_qq(p_values, ax)


def plot_gene_manhattan(lake: LakeLike, trait: str, *, ax: Axes | None = None) -> Axes:
    """Draw the gene-based p-values of `trait` into `ax`, or into a new figure, and return the axes."""
    report = _load_current_results(lake, trait)
    if not len(report.gene_results.genes):
        raise LakeError(f"{trait}: {report.gene_results.absence_reason or 'No gene has variants.'}")
    with _select_style(ax):
        return genes.plot_gene_manhattan(report, ax)


def plot_region(lake: LakeLike, trait: str, lead: str, *, method: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the regional plot of one locus of `trait`, and return the axes of its p-values.

    Parameters
    ----------
    lead
        The locus's lead variant, as its id or as "chrom:pos".
    method
        By default, the first of joint, gknow and genowap that has results.
    ax
        The axes to draw into. They shrink to make space for the other tracks, which are added to the same figure.
        By default, a new figure is created in the report's style.
    """
    run = _load_current_run(lake, trait, method)
    ((locus, region),) = load_regions(run, [_find_locus(run, lead)])
    with _select_style(ax):
        return regional.plot_region(run, locus, region, ax)


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write PDF, SVG or PNG, by the suffix of `path`. In PDF and SVG, text is editable and dense points are raster."""
    style.write_figure(figure, Path(path))


def create_trait_figures(store: Store, trait: str, snapshot: TraitSnapshot) -> dict[str, Figure]:
    """Return the report's figures and the fits' diagnostics that have data, by names that are safe in file names."""
    report = load_report_data(store, trait, snapshot)
    return (
        gallery.create_page_figures(report)
        | gallery.create_finding_figures(report)
        | gallery.create_diagnostic_figures(report)
        | gallery.create_regional_figures(report)
    )


def render_trait_page(
    store: Store,
    trait: str,
    snapshot: TraitSnapshot,
    *,
    index_link: str = "../index.html",
    failures: dict[str, str] | None = None,
    known: KnownVariants | None = None,
) -> str:
    """Return the report of `trait` as self-contained HTML. Thread-safe.

    Parameters
    ----------
    snapshot
        The ingest and runs to show.
    index_link
        The URL of the index, relative to this page.
    failures
        The error message of each method whose last run failed.
    known
        The trait's known variants, to mark loci as known or novel.
    """
    report = load_report_data(store, trait, snapshot)
    return render_report(report, index_link, failures or {}, known)


def render_index_page(store: Store, catalog: Catalog, pages: dict[str, str]) -> IndexPage:
    """Render the page that compares all traits. `pages` maps each trait that has a report to the report's key."""
    return render_index(store, catalog, pages)


def _select_style(ax: Axes | None) -> AbstractContextManager[None]:
    """A caller's `ax` keeps the caller's rcParams."""
    return style.use_report_style() if ax is None else nullcontext()


def _load_current_results(lake: LakeLike, trait: str) -> ReportData:
    store = lake.store
    catalog = read_catalog(store)
    if trait not in catalog:  # it may be stored in another Unicode normal form
        trait = next((name for name in catalog if normalize("NFC", name) == normalize("NFC", trait)), trait)
    snapshot = get_entry(catalog, trait).current
    DatasetIndex(store).require_complete(snapshot.iter_datasets(trait))
    return load_report_data(store, trait, snapshot)


def _load_current_run(lake: LakeLike, trait: str, method: str | None) -> Run:
    for run in _load_current_results(lake, trait).runs:
        if method in (None, run.method):
            return run
    raise LakeError(
        f"{trait} has no current results of {method or 'any method'}. Run `gwasprio status` for the reason."
    )


def _find_locus(run: Run, lead: str) -> Json:
    position = lead.removeprefix("chr").replace(",", "")
    for locus in run.loci:
        if lead == locus["lead_id"] or position == f"{locus['chrom']}:{locus['lead_pos']}":
            return locus
    raise InputError(
        f"lead={lead!r} is not the lead variant of a {run.method} locus of {run.manifest.trait}."
        " Pass a lead_id, or chrom:lead_pos, from Lake.loci."
    )
