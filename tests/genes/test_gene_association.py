import numpy as np
import pytest
from scipy import stats

from gwasprio_dask.features.annotations import ChromosomeGenes
from gwasprio_dask.features.variants import Variants
from gwasprio_dask.genes.association import compute_gene_associations


def combine_p_values(pos, neg_log10_p, first_base, last_base):
    variants = Variants("X", np.int32(pos), np.array(neg_log10_p, float), np.arange(len(pos)))
    genes = ChromosomeGenes(np.arange(len(first_base)), np.int32(first_base), np.int32(last_base))
    return compute_gene_associations(variants, genes).to_pydict()


def test_gene_p_matches_the_cauchy_formula_over_each_window():
    rng = np.random.default_rng(0)
    pos, p = np.sort(rng.integers(1, 1_000_000, 500)), rng.random(500)
    first, last = np.array([1, 60_000, 65_000, 5_000_000]), np.array([900, 400_000, 66_000, 5_000_100])
    actual = combine_p_values(pos, -np.log10(p), first, last)
    windows = [p[(pos >= first[gene] - 10_000) & (pos <= last[gene] + 10_000)] for gene in range(3)]
    expected = [stats.cauchy.sf(stats.cauchy.isf(np.minimum(window, 0.99)).mean()) for window in windows]
    assert (actual["gene"], actual["variant_count"]) == ([0, 1, 2], list(map(len, windows)))
    assert actual["neg_log10_p"] == pytest.approx(-np.log10(expected))


@pytest.mark.parametrize("strongest", [15, 289, 450, 5000])
def test_tiny_p_neither_underflows_nor_is_cancelled_by_p_of_1(strongest):
    actual = combine_p_values([10, 20], [strongest, 0], [1], [30])
    assert actual["neg_log10_p"] == pytest.approx([strongest - np.log10(2)])


def test_chromosome_without_genes_or_variants_gives_no_rows():
    assert combine_p_values([10], [1], [], [])["gene"] == combine_p_values([], [], [1], [5])["gene"] == []
