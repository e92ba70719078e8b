import re
import shutil

import pytest

import gwasprio_dask
from gwasprio_dask.lake.layout import REPORT_INDEX_KEY, get_report_key
from gwasprio_dask.report.checks import run_checks
from gwasprio_dask.report.data import load_regions
from gwasprio_dask.report.overlap import describe_overlap, format_bounds
from gwasprio_dask.report.plots.regional import plot_region
from gwasprio_dask.report.tables import build_loci_table
from tests.report.helpers import RELATED_TRAIT, load_current_report


def test_regional_plot_shows_the_related_trait_named_in_the_reasons(related_lake):
    (run,) = load_current_report(related_lake, "signal").runs
    informed_locus = next(locus for locus in run.filter_loci("gained") if RELATED_TRAIT in locus["annotations"])
    ((_, region), (_, region_without_related)) = load_regions(
        run, [informed_locus, informed_locus | {"annotations": "helper"}]
    )
    query = "SELECT neg_log10_p FROM sumstats WHERE trait = ? AND chrom = ? AND pos BETWEEN ? AND ? ORDER BY pos"
    expected = related_lake.sql(query, [RELATED_TRAIT, informed_locus["chrom"], region.start, region.end])[
        0
    ].to_pylist()
    assert region.related.neg_log10_p.tolist() == expected
    assert RELATED_TRAIT in [
        text.get_text() for ax in plot_region(run, informed_locus, region).figure.axes for text in ax.texts
    ]
    assert region_without_related.related is None


def test_held_out_check_mentions_overlap_only_with_related_traits(related_lake, report_lake):
    def get_held_out_detail(lake, trait):
        return {check.title: check.detail for check in run_checks(load_current_report(lake, trait), {})}[
            "Weights are held out"
        ]

    assert "sample overlap lies within its estimated bounds" in get_held_out_detail(related_lake, "signal")
    assert "overlap" not in get_held_out_detail(report_lake, "signal")


def test_index_has_heat_maps_of_trait_pairs(related_lake):
    (row,) = related_lake.sql("FROM trait_pairs").to_pylist()
    page = related_lake.store.read(REPORT_INDEX_KEY).decode()
    cells = re.findall(r'title="&lt;b&gt;; helper: ([\d,]+) variants matched">([^<]+)', page)
    assert cells == [(f"{row['matched']:,}", text) for text in (f"{row['worth']:.2f}", format_bounds(row))]


@pytest.mark.parametrize(
    ("low", "high", "signed", "bounds", "verdict"),
    [
        (0.2, 0.4, True, "0.20 to 0.40", "exclude 0"),
        (-0.16, 0.15, True, "−0.16 to 0.15", "include 0"),
        (0.001, 0.3, True, "0.00 to 0.30", "include 0"),
        (None, 0.3, False, "−0.30 to 0.30", "include 0"),
    ],
)
def test_overlap_sentence_follows_the_displayed_bounds(low, high, signed, bounds, verdict):
    pair = {"error_correlation_low": low, "error_correlation_high": high, "signed": signed}
    assert format_bounds(pair) == bounds
    assert verdict in describe_overlap(pair)


def test_signed_effects_are_marked_if_the_effect_allele_is_assumed(related_lake, tmp_path):
    lake = gwasprio_dask.open_lake(shutil.copytree(related_lake.store.root, tmp_path / "lake"))
    key = load_current_report(lake, "signal").study.dataset.manifest_key
    lake.store.write_json(key, lake.store.read_json(key) | {"effect_allele": "assumed"})
    report = load_current_report(lake, "signal")
    table = build_loci_table(report, report.runs[0], report.runs[0].loci)
    cells = {column.title: [row[index].text for row in table.rows] for index, column in enumerate(table.columns)}
    assert all(text.endswith("†") for title in ("z", "Corrected z", "Lead variant") for text in cells[title])
    signed_reasons = [reason for text in cells["Reasons"] for reason in text.split("; ") if ", z = " in reason]
    assert signed_reasons
    assert all(reason.endswith("†") for reason in signed_reasons)
    assert "The effect allele is assumed" in [check.title for check in run_checks(report, {})]
    assert "†" not in related_lake.store.read(get_report_key("signal")).decode()
