"""Gene-based tests: the Cauchy combination (Liu and Xie, 2020) of the raw p-values in and around each gene."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from scipy import special

from gwasprio_dask.features.annotations import ChromosomeGenes
from gwasprio_dask.features.variants import Variants
from gwasprio_dask.genome import MHC_CHROM, MHC_END, MHC_START
from gwasprio_dask.lake.sql import run_query
from gwasprio_dask.stats.arrays import Floats, Mask

GENE_FLANK_BASES = 10_000
FAMILY_WISE_LEVEL = 0.05

_MAX_P = 0.99  # the term of p = 1 is minus infinity, which would cancel any signal beside it
_MAX_TERM_NEG_LOG10_P = 290  # keeps the sum of terms finite


def compute_gene_associations(variants: Variants, genes: ChromosomeGenes) -> pa.Table:
    """Return gene (its index), variant_count and neg_log10_p for each gene of one chromosome that has variants."""
    neg_log10_p = np.asarray(variants.neg_log10_p, dtype=float)
    p = np.exp(-np.log(10) * np.clip(neg_log10_p, -np.log10(_MAX_P), _MAX_TERM_NEG_LOG10_P))
    tables = {
        "variants": pa.table({"pos": variants.pos, "neg_log10_p": neg_log10_p, "cauchy_term": 1 / np.tan(np.pi * p)}),
        "genes": pa.table({"gene": genes.index, "first_base": genes.first_base, "last_base": genes.last_base}),
    }
    sums = run_query("gene_associations", tables, flank=GENE_FLANK_BASES)
    combined = -np.log10(np.arctan2(1, sums["cauchy_mean"].to_numpy()) / np.pi)
    # Beyond the cap the smallest p dominates the sum, and the combination tends to Bonferroni's.
    strongest = sums["max_neg_log10_p"].to_numpy()
    combined += np.maximum(strongest - _MAX_TERM_NEG_LOG10_P, 0)
    return sums.select(["gene", "variant_count"]).append_column("neg_log10_p", pa.array(combined))


def compute_gene_threshold(gene_count: int) -> float:
    """Return Bonferroni's threshold on p for `gene_count` tested genes."""
    return FAMILY_WISE_LEVEL / max(gene_count, 1)


def find_mhc_genes(genes: pa.Table) -> Mask:
    """Return whether each row of a gene table overlaps the MHC."""
    is_in_range = (genes["last_base"].to_numpy() >= MHC_START) & (genes["first_base"].to_numpy() <= MHC_END)
    return np.asarray(is_in_range & pc.equal(genes["chrom"], MHC_CHROM).to_numpy())


def compute_normal_scores(values: Floats) -> Floats:
    """Return the normal quantile of each value's rank. Ties share their mean rank."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(special.ndtri((np.cumsum(counts) - counts / 2) / len(values))[inverse])
