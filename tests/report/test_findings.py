"""Genes, tissues and pathways in the page, the index and the figures."""

import math
import re

import pyarrow as pa
import pytest
from matplotlib.figure import Figure

import gwasprio_dask
from gwasprio_dask.lake.catalog import read_catalog
from gwasprio_dask.lake.layout import make_genes_dataset
from gwasprio_dask.lake.schemas import ENRICHMENT_TESTS
from gwasprio_dask.report import plot_gene_manhattan, plot_region, render_index_page, render_trait_page
from gwasprio_dask.report.data import compute_window
from gwasprio_dask.report.plots import gallery, style
from tests.report.helpers import extract_text, load_current_report, read_page


def make_test_row(kind, annotation, neg_log10_p, q_value, representative=None):
    estimates = {"effect": 0.5, "standard_error": 0.1, "neg_log10_p": neg_log10_p, "q_value": q_value}
    names = {"kind": kind, "annotation": annotation, "representative": representative or annotation}
    return estimates | names | {"gene_count": 50, "driving_genes": "APOB, APOE"}


@pytest.fixture
def findings_lake(report_lake_copy):
    """`signal` has fixed enrichment tests, of which "aorta" and "ammonium transport" are not significant."""
    rows = [
        make_test_row("tissue", "liver", 9, 1e-7),
        make_test_row("tissue", "aorta", 2, 0.2),
        make_test_row("cell type", "Hepatocytes", 4.5, 1e-3),
        make_test_row("gene set", "GO:1 lipid homeostasis", 7, 1e-4),
        make_test_row("gene set", "GO:2 sterol homeostasis", 6, 1e-3, "GO:1 lipid homeostasis"),
        make_test_row("gene set", "GO:3 ammonium transport", 3, 0.06),
        make_test_row("track", "enhancers", 3, 1e-3),
    ]
    store = report_lake_copy.store
    dataset = make_genes_dataset("signal", read_catalog(store)["signal"].current.analysis)
    store.write_table(dataset.get_file_key("enrichment_tests"), pa.Table.from_pylist(rows, ENRICHMENT_TESTS))
    return report_lake_copy


def test_page_shows_only_findings_and_one_row_for_overlapping_sets(findings_lake):
    store = findings_lake.store
    page = render_trait_page(store, "signal", read_catalog(store)["signal"].current)
    summary, enrichment = (
        extract_text(re.search(rf'<section id="{name}">.*?</section>', page, re.S)[0])
        for name in ("summary", "enrichment")
    )
    for phrase in ("liver 1.0×10⁻⁹ APOB, APOE Hepatocytes 3.2×10⁻⁵", "lipid homeostasis 1.0×10⁻⁷"):
        assert phrase in summary
    for phrase in ("4 findings in 7 tests", "1.0×10⁻⁴ 0.500 (0.100) 50 1 similar set", "enhancers track"):
        assert phrase in enrichment
    assert not re.search("aorta|ammonium|sterol", summary + enrichment)


def test_bar_charts_show_only_findings(findings_lake):
    figures = gallery.create_finding_figures(load_current_report(findings_lake, "signal"))
    (tissues,), (pathways,) = figures["tissues"].axes, figures["pathways"].axes
    assert [bar.get_width() for bar in tissues.patches] == [9, 4.5]
    assert [bar.get_width() for bar in pathways.patches] == [7]
    assert pathways.texts[0].get_text() == "lipid homeostasis"


def test_index_compares_traits_by_their_significant_tissues(findings_lake):
    page = render_index_page(findings_lake.store, read_catalog(findings_lake.store), {}).html
    text = extract_text(re.search(r'<section id="tissues">.*?</section>', page, re.S)[0])
    assert "liver (tissue) Hepatocytes (cell type)" in text
    assert "null · · signal 9.0 4.5" in text
    assert "aorta" not in text


def test_loci_table_and_figure_have_the_top_genes_of_the_lake(report_lake):
    text, loci = extract_text(read_page(report_lake, "signal")), report_lake.loci("signal").to_pylist()
    uncertain = [locus for locus in loci if locus["top_gene"] and locus["top_gene_probability"] <= 0.99]
    assert uncertain
    assert all(f"{locus['top_gene']} ({locus['top_gene_probability']:.2f})" in text for locus in uncertain)
    assert all(locus["top_gene_reason"] in text for locus in loci)
    strongest = max((locus for locus in loci if locus["top_gene"]), key=lambda locus: locus["weighted_neg_log10_p"])
    (ax,) = gallery.create_finding_figures(load_current_report(report_lake, "signal"))["joint-top-genes"].axes
    assert ax.texts[0].get_text() == strongest["top_gene"]
    assert ax.patches[0].get_width() == strongest["top_gene_probability"]


def test_regional_plot_marks_the_top_gene(report_lake):
    locus = next(locus for locus in report_lake.loci("signal").to_pylist() if locus["top_gene"])
    gene_ax = plot_region(report_lake, "signal", locus["lead_id"]).figure.axes[-1]
    (label,) = [text.get_text() for text in gene_ax.texts if text.get_color() == style.VERMILION]
    name, probability = label.split()
    assert name.strip("‹›") == locus["top_gene"]
    assert float(probability.lstrip(">")) == pytest.approx(locus["top_gene_probability"], abs=0.01)


def test_region_reaches_a_distant_candidate():
    locus = dict.fromkeys(("lead_pos", "first_pos", "last_pos"), 5_000_000) | {"neighbour_pos": None}
    assert compute_window(locus, [{"first_base": 5_450_000, "last_base": 7_000_000}]) == (4_700_000, 5_550_000)


def test_gene_manhattan_plot_has_every_gene_and_the_threshold(report_lake):
    genes = report_lake.sql("FROM genes WHERE trait = 'signal' ORDER BY neg_log10_p").to_pylist()
    ax = plot_gene_manhattan(report_lake, "signal", ax=Figure().add_subplot())
    dots = [y for line in ax.lines if line.get_marker() == "o" for y in line.get_ydata()]
    assert sorted(dots) == [gene["neg_log10_p"] for gene in genes]
    (threshold,) = [line.get_ydata()[0] for line in ax.lines if line.get_label().startswith("p = ")]
    assert threshold == pytest.approx(-math.log10(0.05 / len(genes)))
    assert genes[-1]["gene"] in [text.get_text() for text in ax.texts]


def test_null_trait_shows_nothing_found(report_lake):
    text = extract_text(read_page(report_lake, "null"))
    for phrase in ("no locus names a gene", "Tissues and cell types Nothing found", "Nothing was found in"):
        assert phrase in text
    assert re.search(r"None of [\d,]+ genes is significant", text)


def test_filtered_file_shows_why_it_has_no_genes(tmp_path):
    rows = [f"{1 + index % 2}\t{1_000_000 + 5_000 * index}\t{(index + 1) * 1e-9}\n" for index in range(2_000)]
    (tmp_path / "hits.tsv").write_text("chrom\tpos\tp\n" + "".join(rows))
    gwasprio_dask.ingest(tmp_path / "hits.tsv", tmp_path / "lake", build="GRCh37")
    lake = gwasprio_dask.open_lake(tmp_path / "lake")
    text = extract_text(render_trait_page(lake.store, "hits", read_catalog(lake.store)["hits"].current))
    assert re.search("Genes, tissues and pathways are not tested, since .* Use the full summary statistics", text)
    assert "Nothing found" not in text
    assert "are not tested, since" in render_index_page(lake.store, read_catalog(lake.store), {}).html
    with pytest.raises(gwasprio_dask.LakeError, match="Use the full summary statistics"):
        plot_gene_manhattan(lake, "hits")


def test_methods_text_describes_the_gene_analysis(report_lake):
    description = load_current_report(report_lake, "signal").gene_results.description
    assert description
    assert " ".join(description) in extract_text(read_page(report_lake, "signal"))
