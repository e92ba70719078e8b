"""Renders the HTML templates. Autoescaping is on, so users' names stay text."""

import gzip
import json
import math
from base64 import b64encode
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from gwasprio_dask import formatting
from gwasprio_dask.genes.association import compute_gene_threshold
from gwasprio_dask.genes.enrichment import FINDING_Q_VALUE
from gwasprio_dask.lake.layout import escape_file_name
from gwasprio_dask.report import findings, gene_tables, tables
from gwasprio_dask.report.checks import format_intercept, run_checks
from gwasprio_dask.report.data import ASSUMED_MARK, ReportData, format_position, get_locus_name, load_regions
from gwasprio_dask.report.export import annotate_loci, format_loci_tsv, get_loci_file_name
from gwasprio_dask.report.methods_text import build_gene_paragraph, build_methods_paragraph, list_cited_references
from gwasprio_dask.report.tables import build_settings_table
lazy from gwasprio_dask.loci.known import KnownVariants
lazy from gwasprio_dask.report.plots import gallery, genome_axis, regional, style  # the index page needs no Matplotlib


def render_report(report: ReportData, index_link: str, failures: dict[str, str], known: KnownVariants | None) -> str:
    loci_tables = {}
    attachments: dict[str, object] = {}
    for run in report.runs:
        loci = annotate_loci(run, known)
        loci_tables[run.method] = tables.build_loci_table(report, run, loci)
        attachments[get_loci_file_name(run)] = format_loci_tsv(run, loci, has_known=known is not None)
        for locus, region in load_regions(run, run.changed_loci):
            attachments[tables.get_region_id(run, locus)] = regional.build_plot_data(run, locus, region)
    figures = gallery.create_page_figures(report)
    paragraphs = [build_methods_paragraph(run) for run in report.runs]
    paragraphs += filter(None, [build_gene_paragraph(report)])
    return render_template(
        "trait.html",
        trait=report.trait,
        file_stem=escape_file_name(report.trait),
        study=report.study,
        runs=report.runs,
        index_link=index_link,
        known=known,
        intercept=report.intercept,
        assumed_mark=ASSUMED_MARK,
        checks=run_checks(report, failures),
        figures={name: Markup(style.render_inline_svg(figure)) for name, figure in figures.items()},
        max_locus_labels=genome_axis.MAX_LABELS,
        loci_tables=loci_tables,
        statuses=list(dict.fromkeys(row["status"] for table in loci_tables.values() for row in table.row_attributes)),
        get_region_id=tables.get_region_id,
        get_loci_file_name=get_loci_file_name,
        build_enrichment_table=tables.build_enrichment_table,
        build_pairs_table=tables.build_pairs_table,
        settings=build_settings_table(report),
        files=tables.build_files_table(report),
        notes=_collect_input_notes(report),
        paragraphs=paragraphs,
        references=list_cited_references(paragraphs),
        attachments=encode_attachments(attachments),
        **_build_gene_context(report),
    )


def _build_gene_context(report: ReportData) -> dict[str, object]:
    """Return the variables of findings.html and genes.html."""
    genes, tests = report.gene_results.genes, report.gene_results.enrichment_tests
    return {
        "gene_results": report.gene_results,
        "top_gene_bars": [bar for run in report.runs[:1] for bar in findings.build_top_gene_bars(run)],
        "tissue_bars": findings.build_finding_bars(tests, findings.TISSUE_KINDS),
        "pathway_bars": findings.build_finding_bars(tests, findings.PATHWAY_KINDS),
        "finding_q_value": FINDING_Q_VALUE,
        "findings_table": gene_tables.build_findings_table(tests),
        "gene_threshold": formatting.format_p_value(-math.log10(compute_gene_threshold(len(genes)))),
        "significant_gene_count": findings.count_significant_genes(genes),
        "genes_table": gene_tables.build_genes_table(genes),
    }


def render_template(name: str, **context: Any) -> str:
    return _get_environment().get_template(name).render(context)


def preload_report_resources() -> None:
    """Compile the templates, and load Matplotlib and its fonts, ahead of the first report."""
    for name in _get_environment().list_templates(["html"]):
        _get_environment().get_template(name)
    style.find_fallback_fonts()


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        format_count=formatting.format_count,
        format_integer="{:,}".format,
        format_intercept=format_intercept,
        format_number=formatting.format_number,
        format_position=format_position,
        format_threshold=formatting.format_threshold,
        get_locus_name=get_locus_name,
    )
    return environment


def _collect_input_notes(report: ReportData) -> list[str]:
    annotation_notes = [note for run in report.runs for note in run.annotation_notes]
    return list(dict.fromkeys([*report.study.notes, *annotation_notes]))


def encode_attachments(attachments: dict[str, object]) -> str:
    """Return `attachments` as base64 of gzipped JSON, which page.js decodes on first use."""
    text = json.dumps(attachments, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    return b64encode(gzip.compress(text.encode(), compresslevel=5, mtime=0)).decode()
