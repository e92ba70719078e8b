"""Selects what a report presents as biology. The page's bar charts and the saved figures draw the same rows."""

from collections import Counter
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from gwasprio_dask.features.gene_features import CELL_TYPE, GENE_SET, TISSUE
from gwasprio_dask.formatting import format_p_value
from gwasprio_dask.genes.enrichment import FINDING_Q_VALUE, select_findings
from gwasprio_dask.genes.evidence import remove_accession
from gwasprio_dask.lake.store import Json
from gwasprio_dask.report.data import Run, format_position

TISSUE_KINDS = (TISSUE, CELL_TYPE)
PATHWAY_KINDS = (GENE_SET,)


@dataclass(frozen=True)
class Bar:
    """One row of a horizontal bar chart. `text` is `value` formatted, and `category` selects the colour."""

    label: str
    value: float
    text: str
    category: str
    note: str


def list_findings(tests: pa.Table, kinds: tuple[str, ...] | None = None) -> list[Json]:
    """Return the findings among `tests` that are of `kinds` (by default, any), by increasing p.

    Each has `grouped_count`, the number of other significant annotations that it represents.
    """
    tests = tests if kinds is None else tests.filter(pc.field("kind").isin(kinds))
    significant = tests.filter(pc.field("q_value") < FINDING_Q_VALUE)
    group_sizes = Counter(zip(significant["kind"].to_pylist(), significant["representative"].to_pylist(), strict=True))
    findings = select_findings(significant).sort_by([("neg_log10_p", "descending")]).to_pylist()
    return [row | {"grouped_count": group_sizes[row["kind"], row["annotation"]] - 1} for row in findings]


def list_significant_genes(genes: pa.Table, limit: int) -> list[Json]:
    """Return at most `limit` significant rows of `genes`, by increasing p."""
    significant = genes.filter(genes["significant"]).sort_by([("neg_log10_p", "descending")])
    return list(significant.slice(0, limit).to_pylist())


def count_significant_genes(genes: pa.Table) -> int:
    return len(genes.filter(genes["significant"]))


def build_finding_bars(tests: pa.Table, kinds: tuple[str, ...]) -> list[Bar]:
    """Return a bar of −log10 p for each finding of `kinds`."""
    return [
        Bar(
            label=remove_accession(row["annotation"]),
            value=row["neg_log10_p"],
            text=format_p_value(row["neg_log10_p"]),
            category=row["kind"],
            note=row["driving_genes"] or "",
        )
        for row in list_findings(tests, kinds)
    ]


def build_top_gene_bars(run: Run) -> list[Bar]:
    """Return a bar of the probability of each top gene of the loci that `run` calls, strongest locus first.

    A gene that several loci name has the bar of the strongest.
    """
    bars: dict[str, Bar] = {}
    for locus in run.loci:
        gene, probability = locus["top_gene"], locus["top_gene_probability"]
        if gene and gene not in bars and locus["status"] in (run.statuses.added, run.statuses.shared):
            note = f"{format_position(locus)}, p = {run.format_p_value(locus['neg_log10_p'])}"
            bars[gene] = Bar(gene, probability, format_gene_probability(probability), locus["status"], note)
    return list(bars.values())


def format_gene_probability(probability: float) -> str:
    return ">0.99" if probability > 0.99 else f"{probability:.2f}"
