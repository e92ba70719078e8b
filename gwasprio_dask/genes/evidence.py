"""A trait's table of genes: each gene's test, its score, and the enrichment findings that it belongs to."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwasprio_dask.features.gene_features import CELL_TYPE, GENE_SCORE, GENE_SET, TISSUE, GeneFeatures
from gwasprio_dask.genes.association import compute_gene_threshold, find_mhc_genes
from gwasprio_dask.genes.enrichment import FINDING_Q_VALUE
from gwasprio_dask.lake.schemas import GENES
from gwasprio_dask.stats.arrays import Floats

_MIN_CITED_VALUE = 1.5  # in SDs above the mean of all genes
_BUILTIN_ACCESSION = re.compile(r"^(GO:|MP:|R-HSA-)\d+ (?=\S)")


def build_gene_table(features: GeneFeatures, associations: pa.Table, scores: Floats, tests: pa.Table) -> pa.Table:
    """Return a `GENES` row for every gene. One without variants has a null p, and can still be a candidate."""
    genes, tested = features.genes, associations["gene"].to_numpy()
    variant_counts, neg_log10_p = np.zeros(len(genes), dtype=np.int32), np.full(len(genes), np.nan)
    variant_counts[tested], neg_log10_p[tested] = associations["variant_count"], associations["neg_log10_p"]
    findings = tests.filter(pc.field("q_value") < FINDING_Q_VALUE)
    phrases = zip(
        _cite_gene_sets(features, findings),
        _cite_numeric_columns(features, findings, (TISSUE, CELL_TYPE), "expressed in"),
        _cite_numeric_columns(features, findings, (GENE_SCORE,), "high in"),
        strict=True,
    )
    columns = {name: genes[name] for name in ("entrez", "ensembl", "chrom", "first_base", "last_base")} | {
        "gene": genes["name"],
        "variant_count": variant_counts,
        "neg_log10_p": pa.array(neg_log10_p, from_pandas=True),
        "significant": neg_log10_p > -np.log10(compute_gene_threshold(len(tested))),
        "gene_score": scores,
        "findings": ["; ".join(filter(None, gene_phrases)) or None for gene_phrases in phrases],
        "mhc": find_mhc_genes(genes),
    }
    return pa.table(columns, GENES)


def remove_accession(gene_set: str) -> str:
    """Return the name of a gene set without the accession that built-in sets start with."""
    return _BUILTIN_ACCESSION.sub("", gene_set)


def _cite_gene_sets(features: GeneFeatures, findings: pa.Table) -> list[str]:
    """Name, for each gene, the finding that contains it and has the largest lower bound on its effect."""
    rows = {name: row for row, name in enumerate(features.names[len(features.values) :])}
    gene_sets = findings.filter(pc.field("kind") == GENE_SET).to_pylist()
    phrases = np.full(len(features.genes), "", dtype=object)
    for gene_set in sorted(gene_sets, key=lambda test: test["effect"] - 2 * test["standard_error"]):
        row = rows[gene_set["annotation"]]
        members = features.memberships.indices[slice(*features.memberships.indptr[row : row + 2])]
        phrases[members] = f"in {remove_accession(gene_set['annotation'])}"
    return list(phrases)


def _cite_numeric_columns(features: GeneFeatures, findings: pa.Table, kinds: tuple[str, ...], prefix: str) -> list[str]:
    """Name, for each gene, the finding with the largest product of its effect and the gene's value, if that is high."""
    rows = {
        key: row for row, key in enumerate(zip(features.kinds[: len(features.values)], features.names, strict=False))
    }
    phrases, largest = np.full(len(features.genes), "", dtype=object), np.zeros(len(features.genes))
    for test in findings.filter(pc.field("kind").isin(kinds)).to_pylist():
        values = features.values[rows[test["kind"], test["annotation"]]]
        is_better = (values >= _MIN_CITED_VALUE) & (values * test["effect"] > largest)
        phrases[is_better], largest[is_better] = f"{prefix} {test['annotation']}", values[is_better] * test["effect"]
    return list(phrases)
