"""The regional plot of one locus: p-values, weights or posteriors, a related trait, the functional score and genes.

`build_plot_data` selects what is shown. `plot_region` draws that with Matplotlib, and templates/regional.js draws the
same data in the browser, because a report can have hundreds of regions.
"""

import math
from typing import NamedTuple, TypedDict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator
lazy from mpl_toolkits.axes_grid1 import make_axes_locatable  # type: ignore[import-untyped]

from gwasprio_dask.lake.store import Json
from gwasprio_dask.report.data import Region, RelatedSignal, Run, format_position
from gwasprio_dask.report.findings import format_gene_probability
from gwasprio_dask.report.plots import style
from gwasprio_dask.report.plots.style import SignificanceScale
from gwasprio_dask.stats.arrays import Floats, Ints, find_bin_maxima

# In points. regional.js has the same layout.
_P_VALUE_HEIGHT, _TRACK_SPACING = 130, 9
_TRACK_HEIGHTS = {"method": 38, "related": 52, "score": 14, "genes": 50}
_TOP_MARGIN, _TITLE_HEIGHT, _BOTTOM_MARGIN = 23, 14, 36
_AXES_WIDTH = style.HALF_WIDTH - 48 - 12
_GENE_FONT_SIZE, _MAX_GENE_LABEL_WIDTH = 7, 72

_MAX_GENES, _GENE_ROW_COUNT = 20, 3
_BIN_COUNT = 70
_MIN_UNTHINNED_NEG_LOG10_P = 3  # below it, only the most significant variant of each bin is shown


class Series(NamedTuple):
    """The y values of a track's variants, and that of the lead variant if the track has it."""

    values: list[float]
    lead: float | None


class GeneLabel(NamedTuple):
    """A bar from `start` to `end` in `row`, above `text` centred on `text_pos`. Positions are in bases."""

    text: str
    text_pos: int
    start: int
    end: int
    colour: str
    row: int


class RelatedTrack(TypedDict):
    trait: str
    pos: list[int]
    neg_log10_p: Series
    maximum: float


class RegionPlotData(TypedDict):
    """Serialisable as JSON, in which the named tuples are arrays."""

    title: str
    x_label: str
    window: tuple[int, int]
    lead_pos: int
    pos: list[int]
    neg_log10_p: Series
    weighted_neg_log10_p: Series | None
    """None for a method that only ranks."""
    neighbour: tuple[int, float] | None
    threshold: float
    scale: tuple[float, float]
    """The knee and maximum of the `SignificanceScale`."""
    p_value_ticks: list[float]
    method_values: Series
    """Weights, or the posteriors of a method that only ranks."""
    method_limits: tuple[float, float]
    method_ticks: list[float]
    related: RelatedTrack | None
    scores: tuple[list[int], list[float]] | None
    genes: list[GeneLabel]


def build_plot_data(run: Run, locus: Json, region: Region, axes_width: float = _AXES_WIDTH) -> RegionPlotData:
    """Thin the variants of `region`, choose the axis ranges, and lay out the genes for `axes_width` points."""
    indices = _thin_variants(region, region.variants["pos"], region.variants["neg_log10_p"])
    variants = {name: column[indices] for name, column in region.variants.items()}

    def build_series(column: str, decimals: int) -> Series:
        return Series(_round_values(variants[column], decimals), locus[column])

    p_value_columns = ["neg_log10_p", "weighted_neg_log10_p"] if run.is_weighting else ["neg_log10_p"]
    max_neg_log10_p = max(float(variants[column].max(initial=0)) for column in p_value_columns)
    scale = SignificanceScale.from_range(max_neg_log10_p, run.neg_log10_threshold)
    at_neighbour = variants["neg_log10_p"][variants["pos"] == locus["neighbour_pos"]]
    if run.is_weighting:
        limits, ticks = _compute_weight_axis(variants["weight"], locus["weight"])
        # The axis is logarithmic, so small weights need more decimals.
        method_values = build_series("weight", 2 - math.floor(math.log10(limits[0])))
    else:
        limits, ticks = (-0.12, 1.12), [0, 1]
        method_values = build_series("posterior", 3)
    return {
        "title": _format_title(run, locus),
        "x_label": f"Chromosome {locus['chrom']} (Mb, {run.manifest.build})",
        "window": (region.start, region.end),
        "lead_pos": locus["lead_pos"],
        "pos": variants["pos"].tolist(),
        "neg_log10_p": build_series("neg_log10_p", 2),
        "weighted_neg_log10_p": build_series("weighted_neg_log10_p", 2) if run.is_weighting else None,
        "neighbour": (locus["neighbour_pos"], float(at_neighbour.max())) if len(at_neighbour) else None,
        "threshold": run.neg_log10_threshold,
        "scale": (scale.knee, scale.maximum),
        "p_value_ticks": scale.compute_ticks(),
        "method_values": method_values,
        "method_limits": limits,
        "method_ticks": ticks,
        "related": _build_related_track(locus, region, region.related) if region.related else None,
        "scores": (region.scores[0].astype(int).tolist(), _round_values(region.scores[1], 2))
        if region.scores
        else None,
        "genes": _lay_out_genes(region, locus["lead_pos"], run.list_likely_genes(locus), axes_width),
    }


def plot_region(run: Run, locus: Json, region: Region, ax: Axes | None = None) -> Axes:
    """Draw the p-values into `ax`, and each further track into new axes that take their space from `ax`."""
    is_absent = {"related": region.related is None, "score": region.scores is None}
    heights = {name: height for name, height in _TRACK_HEIGHTS.items() if not is_absent.get(name)}
    if ax is None:
        tracks_height = sum(heights.values()) + _TRACK_SPACING * len(heights)
        top = _TOP_MARGIN + _TITLE_HEIGHT
        height = top + _P_VALUE_HEIGHT + tracks_height + _BOTTOM_MARGIN
        ax = style.create_axes(style.HALF_WIDTH, height, top=top, bottom=_BOTTOM_MARGIN)
        title = _format_title(run, locus)
        style.draw_text(ax, 0.5, 1 - 4 / height, title, ha="center", va="top", transform=ax.figure.transFigure)
    axes_width, _ = style.get_axes_size(ax)
    data = build_plot_data(run, locus, region, axes_width)

    ax.set_xlim(data["window"])
    divider, padding = make_axes_locatable(ax), f"{_TRACK_SPACING / _P_VALUE_HEIGHT:%}"
    tracks: dict[str, Axes] = {
        name: divider.append_axes("bottom", f"{height / _P_VALUE_HEIGHT:%}", padding, sharex=ax)
        for name, height in heights.items()
    }
    _draw_p_values(ax, data)
    _draw_method_values(tracks["method"], data)
    if data["related"]:
        _draw_related_trait(tracks["related"], data["related"], data["lead_pos"])
    if data["scores"]:
        tracks["score"].fill_between(*data["scores"], color=style.ORANGE, linewidth=0)
        _label_unscaled_track(tracks["score"], "Score")
    _draw_genes(tracks["genes"], data)

    *upper_axes, bottom_ax = [ax, *tracks.values()]
    for upper_ax in upper_axes:
        upper_ax.tick_params(bottom=False, labelbottom=False)
        upper_ax.spines["bottom"].set_visible(False)
        if upper_ax is not tracks.get("score"):  # whose label is horizontal, and next to the axis
            upper_ax.yaxis.set_label_coords(style.Y_LABEL_OFFSET / axes_width, 0.5)
    for track_ax in (ax, *tracks.values()):
        track_ax.spines[["top", "right"]].set_visible(False)
    bottom_ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    bottom_ax.xaxis.set_major_formatter(lambda pos, _: f"{pos / 1e6:.1f}")
    bottom_ax.set_xlabel(data["x_label"])
    return ax


def assign_rows(intervals: list[tuple[float, float]], row_count: int) -> list[int | None]:
    """Return, for each interval, the first row in which it overlaps no earlier one, or None if there is none."""
    rows: list[list[tuple[float, float]]] = [[] for _ in range(row_count)]
    row_indices: list[int | None] = []
    for start, end in intervals:
        for index, row in enumerate(rows):
            if all(end <= other_start or start >= other_end for other_start, other_end in row):
                row.append((start, end))
                row_indices.append(index)
                break
        else:
            row_indices.append(None)
    return row_indices


def _format_title(run: Run, locus: Json) -> str:
    lead_id = style.truncate_label(locus["lead_id"] or "", _AXES_WIDTH / 3)
    lead = f"{lead_id} at {format_position(locus)}" if lead_id else format_position(locus)
    return f"{style.truncate_label(run.manifest.trait, _AXES_WIDTH + 40 - style.estimate_text_width(lead))}: {lead}"


def _thin_variants(region: Region, pos: Ints | Floats, neg_log10_p: Floats) -> Ints:
    """Return the indices of the variants to draw."""
    is_shown = neg_log10_p >= _MIN_UNTHINNED_NEG_LOG10_P
    is_shown[find_bin_maxima(pos.astype(np.int64), neg_log10_p, (region.end - region.start) // _BIN_COUNT)] = True
    return np.flatnonzero(is_shown)


def _round_values(values: Floats, decimals: int) -> list[float]:
    rounded: list[float] = values.astype(float).round(decimals).tolist()
    return rounded


def _compute_weight_axis(weights: Floats, lead_weight: float) -> tuple[tuple[float, float], list[float]]:
    """Return the limits and ticks of the log axis. It is short, so it has 1 and at most one tick on either side."""
    low, high = float(weights.min(initial=min(lead_weight, 1))), float(weights.max(initial=max(lead_weight, 2)))
    decades = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)
    round_weights = [float(f"{step}e{decade}") for decade in decades for step in (1, 2, 5)]
    in_range = [weight for weight in round_weights if low <= weight <= high]
    min_log_distance, margin = 0.35 * math.log(high / low), (high / low) ** 0.12
    outer_ticks = [weight for weight in (in_range[0], in_range[-1]) if abs(math.log(weight)) > min_log_distance]
    return (low / margin, high * margin), sorted([1, *outer_ticks])


def _build_related_track(locus: Json, region: Region, related: RelatedSignal) -> RelatedTrack:
    indices = _thin_variants(region, related.pos, related.neg_log10_p)
    at_lead = related.neg_log10_p[related.pos == locus["lead_pos"]]
    lead_value = float(at_lead.max()) if len(at_lead) else None
    return {
        "trait": style.truncate_label(related.trait, _AXES_WIDTH - 10),
        "pos": related.pos[indices].tolist(),
        "neg_log10_p": Series(_round_values(related.neg_log10_p[indices], 2), lead_value),
        "maximum": float(related.neg_log10_p.max(initial=2)),
    }


def _lay_out_genes(region: Region, lead_pos: int, candidates: list[Json], axes_width: float) -> list[GeneLabel]:
    """Assign genes to rows. `candidates` have priority and show their probability; then come those nearest the lead."""
    probabilities = {(gene["gene"], gene["first_base"]): gene["probability"] for gene in candidates}

    def get_probability(gene: Json) -> float:
        return float(probabilities.get((gene["name"], gene["first_base"]), 0))

    def get_priority(gene: Json) -> tuple[float, int]:
        return -get_probability(gene), max(gene["first_base"] - lead_pos, lead_pos - gene["last_base"])

    bases_per_point = (region.end - region.start) / axes_width
    genes, extents = [], []
    for rank, gene in enumerate(sorted(region.genes, key=get_priority)[:_MAX_GENES]):
        start, end = max(gene["first_base"], region.start), min(gene["last_base"], region.end)
        name = style.truncate_label(gene["name"], _MAX_GENE_LABEL_WIDTH, _GENE_FONT_SIZE)
        text = {"+": f"{name}›", "-": f"‹{name}"}.get(gene["strand"], name)
        colour = style.GREY
        if probability := get_probability(gene):
            text, colour = f"{text} {format_gene_probability(probability)}", style.BLUE if rank else style.VERMILION
        half_width = (style.estimate_text_width(text, _GENE_FONT_SIZE) / 2 + 2) * bases_per_point
        text_pos = round(min(max((start + end) / 2, region.start + half_width), region.end - half_width))
        genes.append((text, text_pos, start, end, colour))
        extents.append((min(start, text_pos - half_width) - 1.5 * bases_per_point, max(end, text_pos + half_width)))
    rows = assign_rows(extents, _GENE_ROW_COUNT)
    return [GeneLabel(*gene, row) for gene, row in zip(genes, rows, strict=True) if row is not None]


def _draw_p_values(ax: Axes, data: RegionPlotData) -> None:
    SignificanceScale(*data["scale"]).apply_to(ax, bottom_margin=0.02)
    raw, weighted = data["neg_log10_p"], data["weighted_neg_log10_p"]
    if weighted:
        style.draw_dots(ax, data["pos"], raw.values, style.LIGHT_GREY, label="raw")
        style.draw_dots(ax, data["pos"], weighted.values, style.BLUE, label="weighted")
        lead_shift = np.array([raw.lead, weighted.lead])
        ax.plot([data["lead_pos"]] * 2, lead_shift, "o-", color=style.VERMILION, linewidth=0.75, markersize=2.5)
    else:
        style.draw_dots(ax, data["pos"], raw.values, style.BLUE, label="variants")
    ax.axhline(data["threshold"], **style.DASHED_LINE)
    _draw_lead(ax, data["lead_pos"], weighted or raw, "lead")
    if data["neighbour"]:
        ax.plot(*data["neighbour"], label="neighbour", **style.TRIANGLE)
    ax.set_ylabel(style.NEG_LOG10_P_LABEL)
    style.draw_legend(ax)


def _draw_method_values(ax: Axes, data: RegionPlotData) -> None:
    if data["weighted_neg_log10_p"]:
        ax.set(yscale="log", ylabel="Weight")
        ax.yaxis.set_minor_locator(NullLocator())
        ax.axhline(1, color=style.LIGHT_GREY, linewidth=0.75)
    else:
        ax.set_ylabel("Posterior")
    ax.set(ylim=data["method_limits"], yticks=data["method_ticks"])
    ax.yaxis.set_major_formatter("{x:g}")
    style.draw_dots(ax, data["pos"], data["method_values"].values, style.BLUE, 2)
    _draw_lead(ax, data["lead_pos"], data["method_values"])


def _draw_related_trait(ax: Axes, related: RelatedTrack, lead_pos: int) -> None:
    # The upper limit leaves space for the trait's name above the points.
    ticks = style.compute_linear_ticks(0, related["maximum"], 3)
    ax.set(ylim=(-0.05 * related["maximum"], 1.3 * related["maximum"]), yticks=ticks, ylabel=style.NEG_LOG10_P_LABEL)
    style.draw_dots(ax, related["pos"], related["neg_log10_p"].values, style.GREEN, 2.5)
    _draw_lead(ax, lead_pos, related["neg_log10_p"])
    style.draw_text(ax, 0.02, 1, related["trait"], color=style.GREEN, va="top", transform=ax.transAxes)


def _draw_lead(ax: Axes, lead_pos: int, series: Series, label: str | None = None) -> None:
    if series.lead is not None:
        ax.plot(lead_pos, series.lead, label=label, clip_on=False, **style.DIAMOND)


def _draw_genes(ax: Axes, data: RegionPlotData) -> None:
    _label_unscaled_track(ax, "Genes")
    ax.spines["left"].set_visible(False)
    if not data["genes"]:
        ax.text(0.5, 0.5, "none in this region", color=style.GREY, ha="center", va="center", transform=ax.transAxes)
        return
    ax.axvline(data["lead_pos"], color=style.LIGHT_GREY, linewidth=0.75, zorder=1)
    for gene in data["genes"]:
        bar_y = 0.96 - gene.row / _GENE_ROW_COUNT
        ax.plot([gene.start, gene.end], [bar_y, bar_y], color=gene.colour, linewidth=2)
        text_colour = style.BLACK if gene.colour == style.GREY else gene.colour
        style.draw_text(
            ax, gene.text_pos, bar_y - 0.06, gene.text, color=text_colour, size=_GENE_FONT_SIZE, ha="center", va="top"
        )


def _label_unscaled_track(ax: Axes, label: str) -> None:
    ax.set(ylim=(0, 1), yticks=[])
    ax.set_ylabel(label, rotation=0, ha="right", va="center")
