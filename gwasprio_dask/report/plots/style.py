"""Colours, scales, text layout and output formats that all figures share. Lengths are in points."""

import io
import math
import re
import threading
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, LogLocator, MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from gwasprio_dask.errors import InputError
from gwasprio_dask.formatting import format_power_of_ten
from gwasprio_dask.stats.arrays import Floats

type Properties = dict[str, Any]

# From the Okabe–Ito palette. Gained and lost loci also differ in marker shape. regional.js has the same colours.
BLUE, SKY_BLUE, VERMILION, ORANGE, GREEN = "#0072b2", "#56b4e9", "#d55e00", "#e69f00", "#009e73"
BLACK, GREY, LIGHT_GREY, BACKGROUND_GREY = "#1c2530", "#7b8794", "#c3cad3", "#eef1f5"

FONT_SIZE = 8.5
HALF_WIDTH, FULL_WIDTH = 338, 691  # two half-width figures fill the page
POINTS_PER_INCH = 72
Y_LABEL_OFFSET = -33  # from the left edge of the axes
NEG_LOG10_P_LABEL = "−log₁₀ p"

DASHED_LINE: Properties = {"color": BLACK, "linewidth": 0.75, "linestyle": (0, (4, 2.7))}
DOTTED_LINE: Properties = {"color": GREY, "linewidth": 0.75, "linestyle": (0, (1.3, 2))}
DIAMOND: Properties = {"color": VERMILION, "marker": "D", "markersize": 5, "mec": "white", "mew": 0.5, "ls": ""}
TRIANGLE: Properties = DIAMOND | {"color": BLACK, "marker": "v", "markersize": 7}

_DPI = 300
_MAX_VECTOR_POINTS = 500  # in a saved figure, more points are smaller and faster as an image
_UNDATED_METADATA: dict[str, dict[str, None]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}
# The last font has a placeholder glyph for every character, so no name triggers a missing-glyph warning.
_FALLBACK_FONTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Last Resort High-Efficiency")
_RC_PARAMS_LOCK = threading.RLock()

_LINEAR_FRACTION = 0.62  # of the length of a compressed axis; regional.js has the same value
_MIN_TICK_SPACING = 0.09  # as a fraction of the axis length

_MAX_LABEL_CHARACTERS = 120
# Upper bounds for DejaVu Sans, in em. Exact font metrics would be too slow for hundreds of regions.
_GLYPH_WIDTHS = {" ,.:;'|IJijl/\\": 0.34, "!()-[]frt‹›⁻⁰¹²³⁴⁵⁶⁷⁸⁹₀₁": 0.42, "#+<=>×−MNOQw&": 0.87, "%@Wm…": 1.0}

_INLINE_GRID = 0.5  # the dots of an inline SVG that fall in one cell of this size are drawn once
_INLINE_ROOT = (
    '<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" viewBox="0 0 {:g} {:g}"'
    ' font-family="DejaVu Sans,Verdana,Arial,sans-serif" stroke-linejoin="round">'
)
# Each pattern needs a "<", which is escaped in text, so none can match inside a user's name.
_INLINE_SUBSTITUTIONS = (
    (re.compile(r"<style.*?</style>"), ""),  # its "*" selector would apply to the whole page
    (re.compile(r'<g id="[^"]*"'), "<g"),  # the ids would repeat in every figure
    (re.compile(r'(<text style="[^">]*?)font-family: [^;"]*;? ?'), r"\1"),  # the root element has it
    (re.compile(r"^ +(?=<)", re.MULTILINE), ""),
)
_PATH_DATA = re.compile(r'<path d="[^"]*"')
_REDUNDANT_PATH_CHARACTERS = re.compile(r"(?<=\.\d)\d+| ?\n|(?<=[ML]) ")
_VERTICAL_SEGMENT = re.compile(r"M([\d.]+) ([\d.]+)L\1 ")


@dataclass(frozen=True)
class SignificanceScale:
    """Maps −log10 p in [0, `maximum`] to [0, 1]: linearly up to `knee`, and logarithmically beyond it."""

    knee: float
    maximum: float

    @classmethod
    def from_range(cls, max_neg_log10_p: float, neg_log10_threshold: float) -> Self:
        """Return a scale that covers both values, with its knee a little past the threshold."""
        knee, maximum = 2 * math.ceil(neg_log10_threshold * 2 / 3), float(max(max_neg_log10_p, neg_log10_threshold + 1))
        return cls(knee if maximum > knee / _LINEAR_FRACTION else maximum, maximum)

    @property
    def is_compressed(self) -> bool:
        return self.maximum > self.knee

    def to_fraction(self, neg_log10_p: ArrayLike) -> Floats:
        ratio = np.asarray(neg_log10_p, dtype=float) / self.knee
        if not self.is_compressed:
            return np.asarray(ratio)
        log_part = np.log(np.maximum(ratio, 1)) / math.log(self.maximum / self.knee)
        return np.asarray(_LINEAR_FRACTION * np.minimum(ratio, 1) + (1 - _LINEAR_FRACTION) * log_part)

    def from_fraction(self, fraction: ArrayLike) -> Floats:
        fraction = np.asarray(fraction, dtype=float)
        if not self.is_compressed:
            return np.asarray(fraction * self.knee)
        log_part = np.maximum(fraction - _LINEAR_FRACTION, 0) / (1 - _LINEAR_FRACTION)
        linear_part = np.minimum(fraction / _LINEAR_FRACTION, 1)
        return np.asarray(self.knee * linear_part * (self.maximum / self.knee) ** log_part)

    def compute_ticks(self) -> list[float]:
        if not self.is_compressed:
            return compute_linear_ticks(0, self.maximum, 5)
        decades = [10**exponent for exponent in range(math.floor(math.log10(self.maximum)) + 1)]
        candidates = [step * decade for decade in decades for step in (1, 2, 5) if step * decade <= self.maximum]
        # The maximum, rounded down to one significant digit, makes the highest points readable.
        candidates.append(self.maximum // decades[-1] * decades[-1])
        ticks = [0, self.knee / 2, self.knee]
        for candidate in candidates:
            if self.to_fraction(candidate) - self.to_fraction(ticks[-1]) >= _MIN_TICK_SPACING:
                ticks.append(candidate)
        return ticks

    def apply_to(self, ax: Axes, bottom_margin: float = 0) -> None:
        """Set the scale, limits and ticks of the y axis of `ax`. `bottom_margin` is a fraction of its length."""
        if self.is_compressed:
            ax.set_yscale("function", functions=(self.to_fraction, self.from_fraction))
            ax.yaxis.set_major_locator(FixedLocator(self.compute_ticks()))
        else:
            ax.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.set_ylim(*self.from_fraction([-bottom_margin, 1.05]))


def compute_linear_ticks(low: float, high: float, max_intervals: int) -> list[float]:
    """Return the multiples of 1, 2 or 5 times a power of ten that lie in [`low`, `high`]."""
    ticks = MaxNLocator(max_intervals, steps=[1, 2, 5, 10]).tick_values(low, high)
    return [round(float(tick), 12) for tick in ticks if low <= tick <= high]


def set_log_ticks(axis: Axis, low: float, high: float) -> None:
    """Give a log-scaled `axis` that covers [`low`, `high`] a few major ticks with plain-text labels."""
    if high / low < 5:  # such a range may contain fewer than two of 1, 2 and 5 times a power of ten
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    else:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low <= 100 else (1,), numticks=6))
    axis.set_major_formatter(lambda value, _: _format_log_tick(value))
    axis.set_minor_locator(NullLocator())


@contextmanager
def use_report_style() -> Iterator[None]:
    """Apply the report's rcParams. They are global to the process, so a lock serialises the threads."""
    with _RC_PARAMS_LOCK:
        # rc_context validates every value that it is given, which is slow for the 300 defaults.
        changed = {name: value for name, value in _get_report_rc_params().items() if mpl.rcParams[name] != value}
        with mpl.rc_context(changed):
            yield


def create_axes(
    width: float, height: float, *, left: float = 48, right: float = 12, top: float = 23, bottom: float = 36
) -> Axes:
    """Return the axes of a new figure. Fixed margins avoid the additional draw of a layout engine.

    Call it, and draw into the result, inside `use_report_style`.
    """
    figure = Figure((width / POINTS_PER_INCH, height / POINTS_PER_INCH))
    ax = figure.add_axes((left / width, bottom / height, 1 - (left + right) / width, 1 - (top + bottom) / height))
    # Ticks are created lazily, possibly after the style's rcParams have been restored.
    ax.tick_params(color=GREY, labelcolor=BLACK, labelsize=FONT_SIZE, length=3, width=0.75, pad=3)
    # Automatic label positions would measure every tick label a second time.
    ax.xaxis.set_label_coords(0.5, -21 / (height - top - bottom))
    ax.yaxis.set_label_coords(Y_LABEL_OFFSET / (width - left - right), 0.5)
    return ax


def get_axes_size(ax: Axes) -> tuple[float, float]:
    """Return the width and height of `ax` in points."""
    points_per_pixel = POINTS_PER_INCH / ax.figure.dpi
    return ax.bbox.width * points_per_pixel, ax.bbox.height * points_per_pixel


def draw_dots(ax: Axes, x: ArrayLike, y: ArrayLike, colour: str, size: float = 3, label: str | None = None) -> None:
    is_dense = np.size(x) > _MAX_VECTOR_POINTS
    ax.plot(x, y, "o", color=colour, markersize=size, markeredgewidth=0, label=label, rasterized=is_dense)


def draw_text(ax: Axes, x: float, y: float, text: str, **properties: Any) -> None:
    """Draw a user's `text` literally, without mathtext or TeX, and with fallback fonts for any character."""
    families = list(dict.fromkeys([*mpl.rcParams["font.family"], *find_fallback_fonts()]))
    ax.text(x, y, text, parse_math=False, usetex=False, fontfamily=families, **properties)


def draw_legend(ax: Axes, **properties: Any) -> None:
    """Draw the legend in one row outside `ax`, where it covers no data. By default it is above."""
    defaults = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": 8, "frameon": False, "borderaxespad": 0}
    spacing = {"handlelength": 1.2, "handletextpad": 0.4, "columnspacing": 1.1}
    ax.legend(**defaults | spacing | properties)


def estimate_text_width(text: str, font_size: float = FONT_SIZE) -> float:
    return font_size * sum(map(_estimate_glyph_width, text))


def truncate_label(name: str, max_width: float, font_size: float = FONT_SIZE) -> str:
    """Return `name` as one line within `max_width`. The middle is elided, as names often differ only at their ends."""
    if not name.isprintable():
        name = "".join(character if character.isprintable() else " " for character in name)
    length = min(len(name), _MAX_LABEL_CHARACTERS)
    while True:
        suffix_length = length // 3
        label = name if length == len(name) else f"{name[: length - suffix_length]}…{name[len(name) - suffix_length :]}"
        width = estimate_text_width(label, font_size)
        if width <= max_width or length == 0:
            return label
        length = max(min(length - 1, int(length * max_width / width)), 0)


@cache
def find_fallback_fonts() -> list[str]:
    installed = get_font_names()
    return [name for name in _FALLBACK_FONTS if name in installed]


def write_figure(figure: Figure, path: Path) -> None:
    file_format = path.suffix.lower().removeprefix(".")
    if file_format not in _UNDATED_METADATA:
        raise InputError(
            f"Cannot save a figure as {path.name!r}. Use one of the suffixes {', '.join(_UNDATED_METADATA)}."
        )
    with use_report_style():
        figure.savefig(path, format=file_format, dpi=_DPI, metadata=_UNDATED_METADATA[file_format])


def render_inline_svg(figure: Figure) -> str:
    """Return `figure` as a compact, all-vector `<svg>` element for an HTML page. This modifies `figure`."""
    figure.set_dpi(POINTS_PER_INCH)
    width, height = figure.bbox.size
    # Matplotlib writes an element for each marker, which is ten times larger and slower than one path for all.
    dot_paths: dict[str, str] = {}
    for line in (line for ax in figure.axes for line in ax.lines):
        line.set_rasterized(False)
        if line.get_marker() == "o":
            group_id = f"dots_{len(dot_paths)}"
            dot_paths[f'<g id="{group_id}"/>'] = _format_dots_path(line, height)
            line.set(gid=group_id, marker="")  # it is now written as an empty group, at its z-order
    document = io.StringIO()
    with use_report_style():
        no_metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        FigureCanvasSVG(figure).print_svg(document, metadata=no_metadata)  # type: ignore[no-untyped-call]
    content = document.getvalue().partition("<svg")[2].partition(">")[2]
    content = _PATH_DATA.sub(lambda match: _minify_path_data(match[0]), content)
    for empty_group, path in dot_paths.items():
        content = content.replace(empty_group, path)
    for pattern, replacement in _INLINE_SUBSTITUTIONS:
        content = pattern.sub(replacement, content)
    return _INLINE_ROOT.format(width, height) + content


def _format_dots_path(dots: Line2D, figure_height: float) -> str:
    """Return `dots` as one SVG path of zero-length segments with round caps, in relative steps on a grid."""
    x, y = dots.get_transform().transform(dots.get_xydata()).T
    cells = np.unique(np.rint(x / _INLINE_GRID) + 1j * np.rint((figure_height - y) / _INLINE_GRID))
    steps = np.diff(cells, prepend=0).view(float).astype(int).tolist()  # dx, dy, dx, dy, ...
    stroke = f'stroke="{dots.get_color()}" stroke-width="{dots.get_markersize() / _INLINE_GRID:g}"'
    path_data = "m%d %dh0" * len(cells) % tuple(steps)
    return f'<path transform="scale({_INLINE_GRID})" {stroke} stroke-linecap="round" d="{path_data}"/>'


def _minify_path_data(path_data: str) -> str:
    return _VERTICAL_SEGMENT.sub(r"M\1 \2V", _REDUNDANT_PATH_CHARACTERS.sub("", path_data))


@cache
def _get_report_rc_params() -> dict[Any, Any]:
    defaults = {name: value for name, value in mpl.rcParamsDefault.items() if name not in ("backend", "interactive")}
    return defaults | {
        "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
        "font.size": FONT_SIZE,
        "text.color": BLACK,
        "axes.labelcolor": BLACK,
        "axes.edgecolor": GREY,
        "axes.linewidth": 0.75,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "xtick.color": GREY,
        "ytick.color": GREY,
        "xtick.labelcolor": BLACK,
        "ytick.labelcolor": BLACK,
        "lines.linewidth": 1.25,
        "svg.fonttype": "none",  # text stays editable
        "svg.hashsalt": "gwasprio",  # element ids are reproducible
        "pdf.fonttype": 42,
    }


@cache
def _estimate_glyph_width(character: str) -> float:
    for characters, width in _GLYPH_WIDTHS.items():
        if character in characters:
            return width
    if unicodedata.east_asian_width(character) in "WF":
        return 1.15
    return 0.73 if character.isupper() else 0.64


def _format_log_tick(value: float) -> str:
    if 1e-3 <= value <= 1e3:
        return f"{value:g}"
    mantissa, exponent = f"{value:e}".split("e")
    return f"{float(mantissa):g}×{format_power_of_ten(int(exponent))}".removeprefix("1×")
