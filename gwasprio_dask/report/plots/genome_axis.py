"""The x axis of genome-wide plots, in bases along the concatenated chromosomes, and the labels above it."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from gwasprio_dask.genome import Build, get_chromosome_length
from gwasprio_dask.report.plots import style
from gwasprio_dask.stats.arrays import Floats, Ints

MAX_LABELS = 35
MAX_LABEL_WIDTH = 68  # points

_LABEL_SPACING, _LABEL_OFFSET = 14.5, 11  # points
_LABEL_ANGLE = 50  # degrees
_CHROMOSOME_FONT_SIZE = 7


def create_genome_axes(height: float, labels: list[str]) -> Axes:
    """Return the axes of a new full-width figure that is `height` points tall below the margin for `labels`."""
    label_width = max(map(style.estimate_text_width, labels), default=0)
    top = 22 + math.ceil(label_width * math.sin(math.radians(_LABEL_ANGLE))) if labels else 9
    return style.create_axes(style.FULL_WIDTH, height + top, top=top, bottom=38)


def compute_chromosome_offsets(chromosomes: list[str], build: Build) -> Ints:
    """Return the x of the start of each of `chromosomes`, followed by that of the end of the last."""
    return np.cumsum([0, *(get_chromosome_length(chrom, build) for chrom in chromosomes)])


def draw_legend_below(ax: Axes) -> None:
    style.draw_legend(ax, loc="upper left", bbox_to_anchor=(0, -16 / style.get_axes_size(ax)[1]))


def spread_positions(targets: Floats | Ints, min_spacing: float, low: float, high: float) -> Floats:
    """Return positions in [`low`, `high`] that are near the sorted `targets` and at least `min_spacing` apart."""
    offsets = min_spacing * np.arange(len(targets))
    # After subtracting the offsets, the positions only have to be non-decreasing. The mean of the running maximum and
    # the reverse running minimum achieves that, and centres each cluster.
    residuals = targets - offsets
    monotone = (np.maximum.accumulate(residuals) + np.minimum.accumulate(residuals[::-1])[::-1]) / 2
    return np.asarray(np.clip(monotone, low, high - offsets.max(initial=0)) + offsets)


def set_chromosome_axis(ax: Axes, chromosomes: list[str], offsets: Ints) -> None:
    """Label the centre of each chromosome, omitting a label that would overlap the previous one."""
    ax.set_xlim(-0.005 * offsets[-1], 1.005 * offsets[-1])
    bases_per_point = 1.01 * offsets[-1] / style.get_axes_size(ax)[0]
    ticks, previous_end = {}, -np.inf
    for chrom, centre in zip(chromosomes, (offsets[:-1] + offsets[1:]) / 2, strict=True):
        half_width = (style.estimate_text_width(chrom, _CHROMOSOME_FONT_SIZE) / 2 + 0.6) * bases_per_point
        if centre - half_width >= previous_end:
            ticks[centre] = chrom
            previous_end = centre + half_width
    ax.tick_params("x", bottom=False, labelsize=_CHROMOSOME_FONT_SIZE)
    ax.set_xticks(list(ticks), list(ticks.values()))


def draw_labels(ax: Axes, labels: list[str], x: Floats | Ints, y: Floats, leader_colour: str) -> None:
    """Draw `labels` in a row above `ax`, where they cover no point, each with a leader line to its point.

    If `ax` is too narrow for all labels, the first ones are kept.
    """
    (width, height), (x_min, x_max) = style.get_axes_size(ax), ax.get_xlim()
    usable_width = width - max(map(style.estimate_text_width, labels)) * math.cos(math.radians(_LABEL_ANGLE))
    order = np.argsort(x[: max(int(usable_width / _LABEL_SPACING) + 1, 0)])
    x, y, bases_per_point = x[order], y[order], (x_max - x_min) / width
    label_x = spread_positions(x, _LABEL_SPACING * bases_per_point, x_min, x_min + usable_width * bases_per_point)

    transform = ax.get_xaxis_transform()  # x in bases, and y as a fraction of the axes' height
    leader: style.Properties = {"color": leader_colour, "linewidth": 0.5}
    draw_segments(ax, x, y, x, ax.get_ylim()[1], **leader)
    draw_segments(ax, x, 1, label_x, 1 + _LABEL_OFFSET / height, transform=transform, clip_on=False, **leader)
    rotated: style.Properties = {"rotation": _LABEL_ANGLE, "rotation_mode": "anchor", "va": "center_baseline"}
    for index, position in zip(order, label_x, strict=True):
        label_y = 1 + (_LABEL_OFFSET + 3) / height
        style.draw_text(ax, position, label_y, labels[index], transform=transform, size=style.FONT_SIZE, **rotated)


def draw_segments(ax: Axes, x0: ArrayLike, y0: ArrayLike, x1: ArrayLike, y1: ArrayLike, **properties: Any) -> None:
    """Draw separate segments as one line with NaN gaps. A LineCollection would write an SVG element for each."""
    x0, y0, x1, y1, gap = np.broadcast_arrays(x0, y0, x1, y1, np.nan)
    x, y = np.column_stack([x0, x1, gap]).ravel(), np.column_stack([y0, y1, gap]).ravel()
    ax.plot(x, y, solid_capstyle="butt", **properties)
