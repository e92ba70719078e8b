"""Small diagnostic plots of the study and of each fit. A function returns None if it has no data to show."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gwasprio_dask.formatting import format_number, format_power_of_ten
from gwasprio_dask.lake.manifests import PValueSummary
from gwasprio_dask.lake.store import Json
from gwasprio_dask.report.data import Run
from gwasprio_dask.report.plots import style
from gwasprio_dask.report.plots.style import SignificanceScale
from gwasprio_dask.settings import Settings
from gwasprio_dask.stats.arrays import Floats
lazy from gwasprio_dask.stats.mixture import Mixture
lazy from gwasprio_dask.stats.pvalues import LN10, to_p

_HEIGHT = 223  # points
_MAX_BARS = 8
_EXAMPLE_SCORE_LINES = {1.0: (style.BLUE, "-"), 0.1: (style.VERMILION, "--"), 0.01: (style.BLACK, ":")}
_MAX_EXAMPLE_NEG_LOG10_P = 12


def plot_qq(p_values: PValueSummary, ax: Axes | None = None) -> Axes:
    ax = _create_small_axes() if ax is None else ax
    expected, observed = p_values.expected, p_values.observed
    scale = SignificanceScale.from_range(max(*observed, *expected), -math.log10(Settings.threshold))
    scale.apply_to(ax)
    ax.set_xlim(0, max(expected) * 1.04)
    style.draw_dots(ax, expected, observed, style.BLUE, label=f"λ = {p_values.inflation:.2f}")
    diagonal = np.linspace(0, max(expected))
    ax.plot(diagonal, diagonal, label="null", **style.DASHED_LINE)
    if scale.is_compressed:
        ax.axhline(scale.knee, label=f"compressed above {scale.knee:g}", **style.DOTTED_LINE)
    return _add_labels_and_legend(ax, "Expected −log₁₀ p", "Observed −log₁₀ p")


def plot_weights(run: Run) -> Axes:
    edges, counts = 10 ** np.array(run.weight_summary["log10_edges"]), np.array(run.weight_summary["variants"])
    ax = _create_small_axes()
    ax.set_xscale("log")
    _draw_histogram(ax, edges, 100 * counts / counts.sum(), style.SKY_BLUE)
    ax.axvline(1, label="weight 1: p unchanged", **style.DASHED_LINE)
    style.set_log_ticks(ax.xaxis, *ax.get_xlim())
    return _add_labels_and_legend(ax, "Weight", "Variants (%)")


def plot_coefficients(run: Run) -> Axes | None:
    """Plot the leading coefficients of features. Those of gene sets would read as a pathway analysis."""
    # An annotation that only one of several folds selected is as likely to be noise.
    replicated = [row for row in run.enrichment if row["kind"] == "feature" and row["folds"] >= min(2, len(run.folds))]
    rows = sorted(replicated[:_MAX_BARS], key=lambda row: -row["coefficient"])
    if not rows:
        return None
    ax = _create_small_axes(height=47 + 23 * len(rows), left=14, right=14, top=4)
    y, coefficients = np.arange(len(rows)), [row["coefficient"] for row in rows]
    colours = [style.BLUE if coefficient > 0 else style.ORANGE for coefficient in coefficients]
    ax.hlines(y, 0, coefficients, colours, linewidth=6)
    ax.set(xlim=ax.get_xlim(), ylim=(len(rows) - 0.6, -0.8), yticks=[], xlabel="Coefficient in the prior log-odds")
    ax.hlines(y, *ax.get_xlim(), style.BACKGROUND_GREY, linewidth=6, zorder=1)
    ax.spines["left"].set_visible(False)
    # Each name is above its bar, where it can use nearly the full width.
    transform, max_label_width = ax.get_yaxis_transform(), style.get_axes_size(ax)[0] - 47
    for label_y, row in zip(y - 0.28, rows, strict=True):
        style.draw_text(ax, 0, label_y, style.truncate_label(row["annotation"], max_label_width), transform=transform)
        if run.is_held_out:
            ax.text(1, label_y, f"{row['folds']}/{len(run.folds)} folds", ha="right", transform=transform)
    return ax


def plot_cross_validation(run: Run, regression: str) -> Axes | None:
    """Plot each fold's gain by penalty for the tuned `regression`, "features" or "gene sets"."""
    all_priors = (fold.get("prior", {}) for fold in run.folds)
    priors = [prior for prior in all_priors if prior.get("cross_validation", {}).get(regression, {}).get("gain")]
    if not priors:
        return None
    ax = _create_small_axes()
    ax.set_xscale("log")
    selected_points = []
    for prior in priors:
        penalties, gains = (prior["cross_validation"][regression][name] for name in ("penalties", "gain"))
        (line,) = ax.plot(penalties, gains, color=style.BLUE, linewidth=1)
        if regression in prior["penalties"]:
            index = np.abs(np.log(penalties) - np.log(prior["penalties"][regression])).argmin()
            selected_points.append((penalties[index], gains[index]))
    line.set_label("a fold" if run.is_held_out else "mean")
    if selected_points:
        ax.plot(*np.transpose(selected_points), label="chosen", **style.DIAMOND)
    ax.axhline(0, label=f"without {regression}", **style.DASHED_LINE)
    style.set_log_ticks(ax.xaxis, *ax.get_xlim())
    ax.invert_xaxis()
    # Gains can be tiny. A common factor in the axis label keeps the tick labels within the margin.
    magnitude = math.floor(math.log10(np.abs(ax.get_ylim()).max()))
    exponent = magnitude if magnitude < -1 else 0
    ax.yaxis.set_major_formatter(lambda gain, _: format_number(round(gain / 10**exponent, 9) + 0))
    y_label = f"Held-out gain (×{format_power_of_ten(exponent)})" if exponent else "Held-out gain"
    return _add_labels_and_legend(ax, f"Penalty on {regression}, strongest first", y_label)


def plot_local_fdr(run: Run) -> Axes | None:
    """Plot the first fold that has a local FDR fit. The folds share most of their training chromosomes."""
    fit = next((fold["fdr"] for fold in run.folds if fold.get("fdr")), None)
    if fit is None:
        return None
    z = np.array(fit["centres"])
    bin_width = z[1] - z[0]
    edges = np.append(z, z[-1] + bin_width) - bin_width / 2
    total_area = sum(fit["counts"]) * bin_width
    observed, fitted, null = (np.array(fit[name]) / total_area for name in ("counts", "fitted", "null"))
    max_density = max(observed.max(), fitted.max(), null.max())

    ax = _create_small_axes(right=40)
    ax.set(xlim=(edges[0], edges[-1]), ylim=(0, max_density * 1.05))
    _draw_histogram(ax, edges, observed, style.LIGHT_GREY, "observed")
    ax.plot(z, fitted, color=style.BLUE, label="fit")
    ax.plot(z, null, label="null", **style.DASHED_LINE)
    ax.plot(z, max_density * np.array(fit["lfdr"]), color=style.VERMILION, label="local FDR")
    fdr_axis = ax.secondary_yaxis("right", functions=(lambda y: y / max_density, lambda y: y * max_density))
    fdr_axis.tick_params(labelcolor=style.VERMILION)
    fdr_axis.set_ticks([0, 0.5, 1], ["0", "0.5", "1"])
    fdr_axis.set_ylabel("Local FDR", color=style.VERMILION)
    return _add_labels_and_legend(ax, "z = Φ⁻¹(1 − p)", "Density")


def plot_mixture(fit: Json) -> Axes:
    null, functional = np.array(fit["null_density"]), np.array(fit["functional_density"])
    edges = np.linspace(0, 1, len(null) + 1)
    # The CDF of Beta(α, 1) is p^α.
    mixture = (1 - fit["theta"]) * null + fit["theta"] * np.diff(edges ** fit["alpha"]) * len(null)
    ax = _create_small_axes()
    ax.set_xlim(0, 1)
    _draw_histogram(ax, edges, functional, style.LIGHT_GREY, "functional")
    ax.plot(*_to_step_vertices(edges, mixture), color=style.BLUE, label="fitted mixture")
    ax.plot(*_to_step_vertices(edges, null), label="null", **style.DASHED_LINE)
    return _add_labels_and_legend(ax, "p", "Density")


def plot_posterior_curves(fit: Json) -> Axes:
    mixture, neg_log10_p = Mixture(**fit), np.linspace(0, _MAX_EXAMPLE_NEG_LOG10_P, 100)
    ax = _create_small_axes()
    ax.set(xlim=(0, _MAX_EXAMPLE_NEG_LOG10_P), ylim=(0, 1.03))
    for score, (colour, linestyle) in _EXAMPLE_SCORE_LINES.items():
        posterior = mixture.posterior(to_p(neg_log10_p), -LN10 * neg_log10_p, np.full_like(neg_log10_p, score))
        ax.plot(neg_log10_p, posterior, color=colour, linestyle=linestyle, label=f"score {score:g}")
    return _add_labels_and_legend(ax, style.NEG_LOG10_P_LABEL, "Posterior")


def _create_small_axes(height: float = _HEIGHT, **margins: float) -> Axes:
    ax = style.create_axes(style.HALF_WIDTH, height, **margins)
    for axis in (ax.xaxis, ax.yaxis):
        # Ticks dominate the drawing time, so there are few.
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3))
        axis.set_major_formatter(lambda value, _: format_number(round(value, 12) + 0))
    return ax


def _add_labels_and_legend(ax: Axes, x_label: str, y_label: str) -> Axes:
    ax.set_xlabel(x_label)
    ax.set_ylabel(y_label)
    style.draw_legend(ax)
    return ax


def _draw_histogram(ax: Axes, edges: Floats, heights: Floats, colour: str, label: str | None = None) -> None:
    """Fill a step outline. `Axes.stairs` is slower, because it computes its limits segment by segment."""
    area = ax.fill_between(*_to_step_vertices(edges, heights), color=colour, linewidth=0, label=label)
    area.sticky_edges.y.append(0)


def _to_step_vertices(edges: Floats, heights: Floats) -> tuple[Floats, Floats]:
    return np.repeat(edges, 2)[1:-1], np.repeat(heights, 2)
