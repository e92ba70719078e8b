"""The per-trait gene analysis, which needs no weights and so serves every method, and its summary."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from gwasprio_dask.features.annotations import Annotations
from gwasprio_dask.features.gene_features import CELL_TYPE, GENE_SET, TISSUE
from gwasprio_dask.formatting import format_bases
from gwasprio_dask.genes.association import FAMILY_WISE_LEVEL, GENE_FLANK_BASES
from gwasprio_dask.genes.causal import CANDIDATE_REACH_BASES
from gwasprio_dask.genes.enrichment import BLOCK_BASES, FINDING_Q_VALUE, compute_enrichment_tests, select_findings
from gwasprio_dask.genes.evidence import build_gene_table, remove_accession
from gwasprio_dask.genes.score import fit_held_out_scores
from gwasprio_dask.lake.manifests import GeneSummary


@dataclass(frozen=True)
class GeneAnalysis:
    genes: pa.Table
    """See `lake.schemas.GENES`."""
    enrichment_tests: pa.Table
    """See `lake.schemas.ENRICHMENT_TESTS`."""


def analyse_genes(
    annotations: Annotations, associations: pa.Table, excluded_tracks: Collection[str] = ()
) -> GeneAnalysis:
    """`associations` holds the rows of `compute_gene_associations` for all chromosomes, in any order."""
    features = annotations.load_gene_features()
    tests = compute_enrichment_tests(annotations, associations, excluded_tracks)
    scores = fit_held_out_scores(features, associations)
    return GeneAnalysis(build_gene_table(features, associations, scores, tests), tests)


_MAX_NAME_COUNT = 8


def summarise_gene_analysis(analysis: GeneAnalysis, top_genes: Sequence[str | None]) -> GeneSummary:
    """`top_genes` holds the top gene of each significant locus, strongest first."""
    findings = select_findings(analysis.enrichment_tests).sort_by([("neg_log10_p", "descending")])
    tissues = findings.filter(pc.field("kind").isin([TISSUE, CELL_TYPE]))["annotation"].to_pylist()
    pathways = findings.filter(pc.field("kind") == GENE_SET)["annotation"].to_pylist()
    return GeneSummary(
        tested_gene_count=_count_tested_genes(analysis),
        significant_gene_count=pc.sum(analysis.genes["significant"], min_count=0).as_py(),
        top_genes=list(dict.fromkeys(filter(None, top_genes)))[:_MAX_NAME_COUNT],
        tissue_count=len(tissues),
        tissues=tissues[:_MAX_NAME_COUNT],
        pathway_count=len(pathways),
        pathways=[remove_accession(name) for name in pathways[:_MAX_NAME_COUNT]],
    )


def describe_gene_analysis(analysis: GeneAnalysis, gene_source: str, annotation_sources: str) -> list[str]:
    """Return methods sentences for a paper. The sources name the gene table and the tested annotations."""
    gene_tests = (
        f"Each of {_count_tested_genes(analysis):,} genes ({gene_source}) was tested by the Cauchy combination"
        f" (Liu and Xie, 2020) of the unweighted p-values within {format_bases(GENE_FLANK_BASES)} of it, at a"
        f" Bonferroni-corrected level of {FAMILY_WISE_LEVEL:g}."
    )
    enrichment_tests = (
        f"Each of {len(analysis.enrichment_tests):,} annotations of genes ({annotation_sources}) was tested, one-sided"
        " and without the MHC, in a regression of the genes' rank-normalised statistics that adjusted for gene length,"
        " variant count, LD, gene density and mean expression, with standard errors clustered in"
        f" {format_bases(BLOCK_BASES)} blocks. Findings had a false discovery rate below {FINDING_Q_VALUE:g} within"
        " their kind (Benjamini and Hochberg, 1995), and gene sets that shared their driving genes were grouped."
    )
    causal_genes = (
        f"Outside the MHC, each gene within {format_bases(CANDIDATE_REACH_BASES)} of a lead variant received a"
        " probability of being causal from a conditional logistic model of its distance, its gene-based statistic and"
        " a polygenic gene score (Weeks et al., 2023) that was learned on other chromosomes."
    )
    return [gene_tests, *([enrichment_tests] if len(analysis.enrichment_tests) else []), causal_genes]


def _count_tested_genes(analysis: GeneAnalysis) -> int:
    return len(analysis.genes) - int(analysis.genes["neg_log10_p"].null_count)
