"""The report's tables of significant genes and of enrichment findings."""

import math
import sys

import pyarrow as pa

from gwasprio_dask.formatting import format_count, format_number, format_p_value
from gwasprio_dask.lake.store import Json
from gwasprio_dask.report.findings import list_findings, list_significant_genes
from gwasprio_dask.report.tables import (
    Cell,
    CellFactories,
    Column,
    Table,
    build_table,
    create_number_cell,
    get_genome_position,
)

MAX_LISTED_GENES = 200  # a polygenic trait has thousands of significant genes, which would double the page's size


def build_genes_table(genes: pa.Table) -> Table:
    def create_position_cell(gene: Json) -> Cell:
        return Cell(f"{gene['chrom']}:{gene['first_base']:,}", get_genome_position(gene, "first_base"))

    factories: CellFactories = {
        Column("Gene"): lambda gene: Cell(gene["gene"] + " (MHC)" * gene["mhc"]),
        Column("Start", numeric=True): create_position_cell,
        Column("p", numeric=True): _create_p_value_cell,
        Column("Variants", numeric=True, minor=True): lambda gene: create_number_cell(
            gene["variant_count"], "{:,}".format
        ),
        Column("Gene score", numeric=True, minor=True): lambda gene: create_number_cell(
            gene["gene_score"], format_number
        ),
        Column("Findings", detail=True): lambda gene: Cell(gene["findings"] or ""),
    }
    return build_table(factories, list_significant_genes(genes, MAX_LISTED_GENES))


def build_findings_table(tests: pa.Table) -> Table:
    def create_effect_cell(finding: Json) -> Cell:
        return Cell(f"{finding['effect']:.3f} ({finding['standard_error']:.3f})", finding["effect"])

    def create_q_value_cell(finding: Json) -> Cell:
        return create_number_cell(max(finding["q_value"], sys.float_info.min), lambda q: format_p_value(-math.log10(q)))

    def create_group_cell(finding: Json) -> Cell:
        count = finding["grouped_count"]
        return Cell(format_count(count, "similar set") if count else "", count)

    factories: CellFactories = {
        Column("Annotation", wide=True): lambda finding: Cell(finding["annotation"]),
        Column("Kind"): lambda finding: Cell(finding["kind"]),
        Column("p", numeric=True): _create_p_value_cell,
        Column("q", numeric=True, minor=True): create_q_value_cell,
        Column("Effect (SE)", numeric=True, minor=True): create_effect_cell,
        Column("Genes", numeric=True, minor=True): lambda finding: create_number_cell(
            finding["gene_count"], "{:,}".format
        ),
        Column("Also represents", numeric=True, minor=True): create_group_cell,
        Column("Driven by", detail=True): lambda finding: Cell(finding["driving_genes"] or ""),
    }
    return build_table(factories, list_findings(tests))


def _create_p_value_cell(row: Json) -> Cell:
    return Cell(format_p_value(row["neg_log10_p"]), -row["neg_log10_p"])
