import re
from itertools import combinations
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pyarrow.parquet as pq
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from gwasprio_dask import GwasprioError, InputError, LakeError
from gwasprio_dask.lake.catalog import read_catalog
from gwasprio_dask.report import create_trait_figures, plot_miami, plot_qq, plot_region, save_figure
from gwasprio_dask.report.data import REGION_FLANK, compute_window, get_locus_name, load_regions
from gwasprio_dask.report.plots import style
from gwasprio_dask.report.plots.genome_axis import spread_positions
from gwasprio_dask.report.plots.regional import assign_rows
from tests.report.helpers import load_current_report


@pytest.fixture(scope="module")
def figures(report_lake):
    return report_lake.figures("signal")


@pytest.fixture(scope="module")
def stress_figures(stress_lake):
    return create_trait_figures(stress_lake.store, "signal", read_catalog(stress_lake.store)["signal"].current)


def test_diagnostics_are_drawn_on_request_and_not_for_the_page(report_lake, figures):
    page = report_lake.store.read("reports/traits/signal.html").decode()
    page_figures = set(re.findall(r'<figure id="([a-z0-9-]+)"', page))
    assert {"qq", "joint-miami", "joint-region-1", "joint-weights", "genowap-mixture"} <= page_figures <= set(figures)
    assert {"joint-enrichment-features", "gknow-local-fdr"} <= set(figures) - page_figures
    assert not [name for name in figures if name.endswith("enrichment-gene-sets")]


def test_saved_regional_figure_names_its_trait_and_lead(report_lake, figures):
    locus = load_current_report(report_lake, "signal").runs[0].leading_loci[0]
    texts = [text.get_text() for text in figures["joint-region-1"].axes[0].texts]
    assert f"signal: {locus['lead_id']} at {locus['chrom']}:{locus['lead_pos']:,}" in texts


def test_svg_has_gene_names_as_text_and_points_as_an_image(report_lake, figures, tmp_path):
    save_figure(figures["joint-miami"], tmp_path / "miami.svg")
    root = ElementTree.parse(tmp_path / "miami.svg")
    gained = load_current_report(report_lake, "signal").runs[0].filter_loci("gained")
    assert get_locus_name(gained[0]) in {text.text for text in root.iterfind(".//{*}text")}
    assert 1 <= len(root.findall(".//{*}image")) <= 2


@pytest.mark.parametrize(
    ("suffix", "expected_bytes"), [("pdf", b"/FontFile2"), ("PNG", b"\x89PNG"), ("svg", b"_&lt;script")]
)
def test_special_characters_are_saved_in_every_format(stress_figures, tmp_path, suffix, expected_bytes):
    save_figure(stress_figures["joint-enrichment-features"], path := tmp_path / f"figure.{suffix}")
    assert expected_bytes in path.read_bytes()


def test_unsupported_format_is_rejected(figures, tmp_path):
    with pytest.raises(InputError, match="pdf, svg, png"):
        save_figure(figures["qq"], tmp_path / "qq.jpg")


@pytest.mark.parametrize("fixture_name", ["figures", "stress_figures"])
def test_labels_are_inside_the_figure_and_do_not_overlap(request, fixture_name, monkeypatch):
    for name, figure in request.getfixturevalue(fixture_name).items():
        renderer, texts = FigureCanvasAgg(figure).get_renderer(), []
        # Axes keep tick labels that are out of range and never drawn, so the draw calls are recorded.
        with monkeypatch.context() as patch:
            patch.setattr(Text, "draw", lambda text, _, drawn=texts: drawn.append(text))
            figure.draw(renderer)
        texts = [text for text in texts if text.get_visible() and text.get_text()]
        boxes = {text: text.get_window_extent(renderer).padded(-0.5) for text in texts}
        assert [text for text, box in boxes.items() if figure.bbox.count_contains(box.corners()) < 4] == [], name
        # The boxes of slanted labels overlap although their letters do not.
        upright = [text for text in texts if text.get_rotation() % 90 == 0]
        assert [(a, b) for a, b in combinations(upright, 2) if boxes[a].overlaps(boxes[b])] == [], name


def test_region_reads_only_its_row_groups(report_lake_copy, monkeypatch):
    run = load_current_report(report_lake_copy, "signal").runs[0]
    locus, read_groups, read = run.loci[0] | {"neighbour_pos": None}, [], pq.ParquetFile.read_row_groups
    results = report_lake_copy.store.read_table(key := run.manifest.dataset.get_chromosome_key(locus["chrom"]))
    report_lake_copy.store.write_table(key, results, row_group_size=20)
    monkeypatch.setattr(
        pq.ParquetFile,
        "read_row_groups",
        lambda file, groups, *a, **k: read_groups.extend(groups) or read(file, groups, *a, **k),
    )
    pos = results["pos"].to_numpy()
    ((_, region),) = load_regions(run, [locus])
    inside = np.flatnonzero((pos >= region.start) & (pos <= region.end))
    assert region.variants["pos"].tolist() == pos[inside].tolist()
    assert read_groups == np.unique(inside // 20).tolist()


def test_region_includes_the_neighbour_named_in_a_caution():
    locus = dict.fromkeys(("lead_pos", "first_pos", "last_pos"), 5_000_000)
    assert compute_window(locus | {"neighbour_pos": None}) == (5_000_000 - REGION_FLANK, 5_000_000 + REGION_FLANK)
    assert compute_window(locus | {"neighbour_pos": 3_800_000}) == (3_700_000, 5_000_000 + REGION_FLANK)


@pytest.mark.parametrize("max_neg_log10_p", [0.5, 9, 17, 300, 2000, 1e5])
def test_significance_scale_keeps_the_threshold_readable(max_neg_log10_p):
    scale = style.SignificanceScale.from_range(max_neg_log10_p, 7.3)
    assert 0.4 < scale.to_fraction(7.3) < 0.9
    assert scale.to_fraction(max_neg_log10_p) <= 1 + 1e-12
    assert np.diff(scale.to_fraction(scale.compute_ticks())).min() >= 0.09
    values = np.linspace(0, max_neg_log10_p)
    np.testing.assert_allclose(scale.from_fraction(scale.to_fraction(values)), values)


def test_spread_positions_separates_only_clusters():
    assert spread_positions(np.array([0.0, 0, 20, 50, 50, 50, 100]), 2, 0, 95).tolist() == [0, 2, 20, 48, 50, 52, 95]


def test_assign_rows_omits_intervals_that_fit_no_row():
    assert assign_rows([(0, 5), (4, 8), (6, 9), (3, 7)], 2) == [0, 1, 0, None]


def test_formats_accepts_a_single_string(report_lake, tmp_path):
    report_lake.save_figures(tmp_path, "null", formats="svg")
    assert {file.name for file in tmp_path.iterdir()} == {"null.qq.svg", "null.joint-miami.svg"}


@pytest.mark.parametrize(("low", "high"), [(0.998, 1.002), (0.8, 1.6), (0.1, 25), (6e-5, 8e3), (5e-8, 1.6e-7)])
def test_log_axis_has_a_few_distinct_ticks(low, high):
    ax = Figure().add_subplot(xscale="log", xlim=(low, high))
    style.set_log_ticks(ax.xaxis, low, high)
    labels = [label.get_text() for label in ax.get_xticklabels() if low <= label.get_position()[0] <= high]
    assert 2 <= len(set(labels)) == len(labels) <= 7


def get_line_data(ax, label):
    (line,) = [line for line in ax.lines if line.get_label() == label]
    return line.get_xydata()


@pytest.mark.parametrize(
    ("method", "status", "score_column"),
    [(None, "gained", "weighted_neg_log10_p"), ("genowap", "promoted", "posterior")],
)
def test_miami_plot_is_drawn_into_the_given_axes_in_data_units(report_lake, method, status, score_column):
    ax, other_ax = Figure().subplots(2)
    assert plot_miami(report_lake, "signal", method=method, ax=ax) is ax
    loci = [locus for locus in report_lake.loci("signal", method).to_pylist() if locus["status"] == status]
    expected = [locus[score_column] for locus in loci] + [-locus["neg_log10_p"] for locus in loci]
    np.testing.assert_allclose(sorted(get_line_data(ax, status)[:, 1]), sorted(expected))
    assert not other_ax.has_data()


def test_qq_plot_uses_the_callers_style_and_leaves_rc_params_unchanged(report_lake):
    p_values = load_current_report(report_lake, "signal").study.p_values
    with mpl.rc_context({"font.size": 15}):
        rc_params = mpl.rcParams.copy()
        default_ax, ax = plot_qq(report_lake, "signal"), plot_qq(report_lake, "signal", ax=Figure().add_subplot())
        assert [name for name in rc_params if name != "backend" and mpl.rcParams[name] != rc_params[name]] == []
    assert (default_ax.xaxis.label.get_size(), ax.xaxis.label.get_size()) == (style.FONT_SIZE, 15)
    assert ax.lines[0].get_xydata().T.tolist() == [list(p_values.expected), list(p_values.observed)]


def test_regional_plot_accepts_an_id_or_a_position_and_stays_within_the_given_axes(report_lake):
    locus = report_lake.loci("signal").to_pylist()[0]
    for lead in (locus["lead_id"], f"chr{locus['chrom']}:{locus['lead_pos']:,}"):
        ax = Figure().add_subplot(121)
        bounds = ax.bbox.frozen().padded(0.01)
        assert plot_region(report_lake, "signal", lead, ax=ax) is ax
        assert get_line_data(ax, "lead").tolist() == [[locus["lead_pos"], locus["weighted_neg_log10_p"]]]
        ax.figure.draw_without_rendering()
        assert len(ax.figure.axes) >= 3
        assert all(bounds.count_contains(track.bbox.corners()) == 4 for track in ax.figure.axes)


def test_plot_functions_reject_an_unknown_lead_method_or_trait(report_lake):
    with pytest.raises(InputError, match="lead='rs0' is not the lead variant"):
        plot_region(report_lake, "signal", "rs0")
    with pytest.raises(LakeError, match="no current results of gknow"):
        plot_miami(report_lake, "null", method="gknow")
    with pytest.raises(GwasprioError, match="absent"):
        plot_qq(report_lake, "absent")


def test_dollar_signs_are_not_parsed_as_mathtext(tmp_path):
    name, ax = r"$\frac{$ and $x$", Figure().add_subplot()
    style.draw_text(ax, 0, 0, name)
    ax.figure.savefig(tmp_path / "figure.png")  # with Matplotlib's own rcParams
    assert name in style.render_inline_svg(ax.figure)


def test_inline_svg_has_one_path_for_all_dots():
    ax = style.create_axes(100, 100, left=0, right=0, top=0, bottom=0)
    ax.set(xlim=(0, 100), ylim=(0, 100))
    style.draw_dots(ax, [10, 10.01, 30], [20, 20, 25], style.BLUE)
    root = ElementTree.fromstring(style.render_inline_svg(ax.figure))
    assert [path.get("d") for path in root.iterfind(".//{*}path[@stroke-linecap]")] == ["m20 160h0m40 -10h0"]


def test_figures_can_be_restyled(report_lake, tmp_path):
    figure = report_lake.figures("null")["qq"]
    figure.axes[0].set(xlabel="Restyled", ylim=(0, 3))
    save_figure(figure, str(tmp_path / "qq.svg"))
    assert "Restyled" in (tmp_path / "qq.svg").read_text()
