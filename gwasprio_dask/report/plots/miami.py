"""The genome-wide Miami plot: the method's score upward, the raw p-values downward, and gained loci labelled by gene.

x is the position in bases along the concatenated chromosomes. y is the score above zero, and log10 p below it.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from gwasprio_dask.formatting import format_threshold
from gwasprio_dask.lake.store import Json
from gwasprio_dask.report.data import Run, get_locus_name
from gwasprio_dask.report.plots import genome_axis, style
from gwasprio_dask.report.plots.style import SignificanceScale
from gwasprio_dask.stats.arrays import Floats, Ints, find_bin_maxima

_HEIGHT = 278  # points
_BAR_COUNT = 900
_MAX_BAR_HEIGHT = 3  # −log10 p
_MAX_FULL_SIZE_MARKERS = 200
_POSTERIOR_SCALE = SignificanceScale(knee=1, maximum=1)  # the identity


def plot_miami(run: Run, ax: Axes | None = None) -> Axes:
    labelled_loci = run.filter_loci(run.statuses.added)[: genome_axis.MAX_LABELS]
    labels = [style.truncate_label(get_locus_name(locus), genome_axis.MAX_LABEL_WIDTH) for locus in labelled_loci]
    ax = genome_axis.create_genome_axes(_HEIGHT, labels) if ax is None else ax

    chromosomes = list(run.manifest.variants)
    offsets = genome_axis.compute_chromosome_offsets(chromosomes, run.manifest.build)
    chromosome_index = pc.index_in(run.points["chrom"], pa.array(chromosomes)).to_numpy()
    x = offsets[chromosome_index] + run.points["pos"].to_numpy()
    scores, neg_log10_p = run.points[run.score_column].to_numpy(), run.points["neg_log10_p"].to_numpy()
    scale = SignificanceScale.from_range(max(scores.max(), neg_log10_p.max()), run.neg_log10_threshold)

    def get_lead_values(loci: list[Json]) -> Floats:
        """Return the rows x, score and −log10 p, with a column for each locus."""
        starts = [offsets[chromosomes.index(locus["chrom"])] for locus in loci]
        values = [(locus["lead_pos"], locus[run.score_column], locus["neg_log10_p"]) for locus in loci]
        return np.array([(start + pos, *heights) for start, (pos, *heights) in zip(starts, values, strict=True)]).T

    genome_axis.set_chromosome_axis(ax, chromosomes, offsets)
    _set_mirrored_axis(ax, run, scale)
    _draw_variants(ax, x, chromosome_index, scores, +1, (style.BLUE, style.SKY_BLUE))
    _draw_variants(ax, x, chromosome_index, neg_log10_p, -1, (style.GREY, style.LIGHT_GREY))
    ax.axhline(0, color="white", linewidth=1.5)

    markers = {run.statuses.removed: style.TRIANGLE, run.statuses.added: style.DIAMOND}
    marker_scale = 1 if sum(map(run.count_loci, markers)) <= _MAX_FULL_SIZE_MARKERS else 0.65
    for status, marker in markers.items():
        if loci := run.filter_loci(status):
            lead_x, lead_scores, lead_neg_log10_p = get_lead_values(loci)
            properties = marker | {"markersize": marker["markersize"] * marker_scale}
            ax.plot(
                np.tile(lead_x, 2),
                np.concatenate([lead_scores, -lead_neg_log10_p]),
                label=status,
                zorder=3,
                **properties,
            )
    if labelled_loci:
        lead_x, lead_scores, _ = get_lead_values(labelled_loci)
        genome_axis.draw_labels(ax, labels, lead_x, lead_scores, style.VERMILION)

    _draw_level(ax, run, run.neg_log10_threshold, f"p = {format_threshold(run.settings.threshold)}", style.DASHED_LINE)
    if scale.is_compressed:
        _draw_level(ax, run, scale.knee, f"axis compressed beyond {scale.knee:g}", style.DOTTED_LINE)
    genome_axis.draw_legend_below(ax)
    return ax


def _set_mirrored_axis(ax: Axes, run: Run, lower_scale: SignificanceScale) -> None:
    upper_scale = lower_scale if run.is_weighting else _POSTERIOR_SCALE

    def to_fraction(y: ArrayLike) -> Floats:
        return np.where(np.less(y, 0), -lower_scale.to_fraction(np.abs(y)), upper_scale.to_fraction(y))

    def from_fraction(fraction: ArrayLike) -> Floats:
        lower = -lower_scale.from_fraction(np.abs(fraction))
        return np.where(np.less(fraction, 0), lower, upper_scale.from_fraction(fraction))

    ax.set_yscale("function", functions=(to_fraction, from_fraction))
    ax.set_ylim(*from_fraction([-1.05, 1.05]))
    lower_ticks = lower_scale.compute_ticks()[1:]
    ax.set_yticks([*(-tick for tick in reversed(lower_ticks)), 0, *(lower_ticks if run.is_weighting else [0.5, 1])])
    ax.yaxis.set_major_formatter(lambda y, _: f"{abs(y):g}")
    label_x = -39 / style.get_axes_size(ax)[0]
    for label_y, label in (
        (0.75, "−log₁₀ weighted p" if run.is_weighting else "Posterior"),
        (0.25, style.NEG_LOG10_P_LABEL),
    ):
        ax.text(label_x, label_y, label, transform=ax.transAxes, rotation=90, ha="center", va="center")


def _draw_variants(
    ax: Axes, x: Ints, chromosome_index: Ints, values: Floats, sign: int, colours: tuple[str, str]
) -> None:
    """Draw one half of the plot. Each stored point is the maximum of a bin, so solid bars stand for those below."""
    bar_limit = min(float(np.median(values)), _MAX_BAR_HEIGHT)
    bar_spacing = int(ax.get_xlim()[1] / _BAR_COUNT) + 1
    for parity, colour in enumerate(colours):
        has_parity = chromosome_index % 2 == parity
        if not has_parity.any():
            continue
        group_x, group_values = x[has_parity], values[has_parity]
        maxima = find_bin_maxima(group_x, group_values, bar_spacing)
        heights = sign * np.minimum(group_values[maxima], bar_limit)
        genome_axis.draw_segments(
            ax, group_x[maxima], 0, group_x[maxima], heights, color=colour, linewidth=1.5, zorder=1
        )
        is_above_bars = group_values >= bar_limit
        style.draw_dots(ax, group_x[is_above_bars], sign * group_values[is_above_bars], colour, 2.5)


def _draw_level(ax: Axes, run: Run, neg_log10_p: float, label: str, properties: style.Properties) -> None:
    """Draw a horizontal line in each half that shows p-values."""
    ax.axhline(-neg_log10_p, label=label, **properties)
    if run.is_weighting:
        ax.axhline(neg_log10_p, **properties)
