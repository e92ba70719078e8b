"""Figures of the gene analysis: the gene Manhattan plot, and bar charts of top genes, tissues and pathways."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gwasprio_dask.features.gene_features import CELL_TYPE
from gwasprio_dask.formatting import format_p_value
from gwasprio_dask.genes.association import compute_gene_threshold
from gwasprio_dask.genome import CHROMOSOMES
from gwasprio_dask.report.data import ReportData, Run
from gwasprio_dask.report.findings import Bar, build_finding_bars, build_top_gene_bars
from gwasprio_dask.report.plots import genome_axis, style
from gwasprio_dask.report.plots.style import SignificanceScale
from gwasprio_dask.stats.arrays import Ints

_MANHATTAN_HEIGHT = 210  # points
_MIN_LABEL_DISTANCE = 5_000_000  # bases; the genes of one peak get one label
_MAX_BARS = 15
_BAR_PITCH, _MAX_BAR_LABEL_WIDTH, _MAX_NOTE_WIDTH, _BARS_WIDTH = 14, 300, 210, 170  # points
_NOTE_FONT_SIZE = 7
_CATEGORY_COLOURS = {"gained": style.VERMILION, "promoted": style.VERMILION, CELL_TYPE: style.GREEN}


def plot_gene_manhattan(report: ReportData, ax: Axes | None = None) -> Axes:
    """Plot the p of each gene at its centre, and label the strongest gene of each leading peak."""
    genes = report.gene_results.genes
    present = set(genes["chrom"].unique().to_pylist())
    chromosomes = [chrom for chrom in CHROMOSOMES if chrom in present]
    offsets = genome_axis.compute_chromosome_offsets(chromosomes, report.study.build)
    chromosome_index = pc.index_in(genes["chrom"], pa.array(chromosomes)).to_numpy()
    x = offsets[chromosome_index] + (genes["first_base"].to_numpy() + genes["last_base"].to_numpy()) // 2
    neg_log10_p, is_significant = genes["neg_log10_p"].to_numpy(), genes["significant"].to_numpy()

    labelled = _select_peak_genes(x, [row for row in np.argsort(-neg_log10_p, kind="stable") if is_significant[row]])
    labels = [style.truncate_label(genes["gene"][row].as_py(), genome_axis.MAX_LABEL_WIDTH) for row in labelled]
    ax = genome_axis.create_genome_axes(_MANHATTAN_HEIGHT, labels) if ax is None else ax
    threshold = -math.log10(compute_gene_threshold(len(genes)))
    scale = SignificanceScale.from_range(neg_log10_p.max(), threshold)
    scale.apply_to(ax)
    genome_axis.set_chromosome_axis(ax, chromosomes, offsets)
    ax.set_ylabel("Gene-based −log₁₀ p")

    for parity, colour in enumerate((style.GREY, style.LIGHT_GREY)):
        is_drawn = ~is_significant & (chromosome_index % 2 == parity)
        if is_drawn.any():
            style.draw_dots(ax, x[is_drawn], neg_log10_p[is_drawn], colour, 2.5)
    if labelled:
        label = f"significant ({is_significant.sum():,} of {len(genes):,} genes)"
        style.draw_dots(ax, x[is_significant], neg_log10_p[is_significant], style.BLUE, label=label)
        genome_axis.draw_labels(ax, labels, x[labelled], neg_log10_p[labelled], style.GREY)
    ax.axhline(threshold, label=f"p = {format_p_value(threshold)}", **style.DASHED_LINE)
    if scale.is_compressed:
        ax.axhline(scale.knee, label=f"axis compressed beyond {scale.knee:g}", **style.DOTTED_LINE)
    genome_axis.draw_legend_below(ax)
    return ax


def plot_top_genes(run: Run) -> Axes | None:
    """Plot the probability of the top gene of each of the strongest loci of `run`, if it has any."""
    ax = _plot_bars(build_top_gene_bars(run), "Probability of being causal", "Lead variant")
    if ax is not None:
        ax.set(xlim=(0, 1), xticks=[0, 0.5, 1])
    return ax


def plot_findings(tests: pa.Table, kinds: tuple[str, ...]) -> Axes | None:
    """Plot the strongest findings of `kinds` among the enrichment `tests`, if there are any."""
    return _plot_bars(build_finding_bars(tests, kinds), "Enrichment −log₁₀ p", "Driving genes")


def _select_peak_genes(x: Ints, ranked_rows: list[int]) -> list[int]:
    selected: list[int] = []
    for row in ranked_rows:
        if len(selected) == genome_axis.MAX_LABELS:
            break
        if (np.abs(x[selected] - x[row]) >= _MIN_LABEL_DISTANCE).all():
            selected.append(row)
    return selected


def _plot_bars(bars: list[Bar], x_label: str, note_heading: str) -> Axes | None:
    """Draw the first `bars` with their labels on the left and their notes on the right, in a figure that fits both."""
    bars = bars[:_MAX_BARS]
    if not bars:
        return None
    labels = [style.truncate_label(bar.label, _MAX_BAR_LABEL_WIDTH) for bar in bars]
    notes = [style.truncate_label(bar.note, _MAX_NOTE_WIDTH, _NOTE_FONT_SIZE) for bar in bars]
    left = max(*map(style.estimate_text_width, labels), 10) + 12
    right = max(style.estimate_text_width(text, _NOTE_FONT_SIZE) for text in [*notes, note_heading]) + 14
    ax = style.create_axes(left + _BARS_WIDTH + right, 59 + _BAR_PITCH * len(bars), left=left, right=right)

    for category in dict.fromkeys(bar.category for bar in bars):
        rows = [row for row, bar in enumerate(bars) if bar.category == category]
        colour = _CATEGORY_COLOURS.get(category, style.BLUE)
        ax.barh(rows, [bars[row].value for row in rows], 0.7, color=colour, label=category)
    ax.set(ylim=(len(bars) - 0.5, -0.5), yticks=[], xlabel=x_label)
    ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter("{x:g}")
    if len(ax.containers) > 1:
        style.draw_legend(ax)

    margin = 6 / _BARS_WIDTH
    placement: style.Properties = {"transform": ax.get_yaxis_transform(), "va": "center_baseline"}
    for row, (label, note) in enumerate(zip(labels, notes, strict=True)):
        style.draw_text(ax, -margin, row, label, ha="right", **placement)
        style.draw_text(ax, 1 + margin, row, note, size=_NOTE_FONT_SIZE, **placement)
    ax.text(1 + margin, -1.1, note_heading, size=_NOTE_FONT_SIZE, color=style.GREY, **placement)
    return ax
