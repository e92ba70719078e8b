"""Competitive tests of tissues, cell types, gene sets, gene scores and tracks on the genes' raw p-values."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from scipy import sparse

from gwasprio_dask.features.annotations import Annotations
from gwasprio_dask.features.gene_features import CELL_TYPE, GENE_SCORE, GENE_SET, TISSUE
from gwasprio_dask.genes.association import compute_normal_scores, find_mhc_genes, get_chromosome_indices
from gwasprio_dask.genes.covariates import build_covariates, compute_track_values
from gwasprio_dask.genes.regression import ClusteredRegression
from gwasprio_dask.genome import CHROMOSOMES
from gwasprio_dask.lake.schemas import ENRICHMENT_TESTS
from gwasprio_dask.stats.arrays import Floats, Ints

TRACK = "track"
FINDING_Q_VALUE = 0.05
MIN_TESTED_GENES = 100
BLOCK_BASES = 5_000_000


_MAX_DRIVING_GENES, _MAX_P_WITH_DRIVING_GENES = 5, 0.05
_MIN_GROUP_SIMILARITY = 0.35
_MAX_GROUPED_SETS = 3_000  # bounds the matrix of similarities


def compute_enrichment_tests(
    annotations: Annotations, associations: pa.Table, excluded_tracks: Collection[str] = ()
) -> pa.Table:
    """Return an `ENRICHMENT_TESTS` table, sorted by kind and then p. It is empty below `MIN_TESTED_GENES` genes.

    `associations` holds the rows of `compute_gene_associations` for all chromosomes. `excluded_tracks` names
    the layers of tracks that are not to be tested.
    """
    features = annotations.load_gene_features()
    associations = associations.filter(~find_mhc_genes(features.genes)[associations["gene"].to_numpy()]).sort_by("gene")
    if len(associations) < MIN_TESTED_GENES:
        return ENRICHMENT_TESTS.empty_table()
    genes = associations["gene"].to_numpy()
    regression = ClusteredRegression.fit_covariates(
        compute_normal_scores(associations["neg_log10_p"].to_numpy()),
        build_covariates(annotations, associations),
        _assign_blocks(features.genes)[genes],
    )
    gene_names = np.array(annotations.get_gene_names(genes), dtype=object)
    names, tables = np.array(features.names, dtype=object), []
    for kind in (TISSUE, CELL_TYPE, GENE_SCORE):
        rows = np.flatnonzero(features.kinds == kind)
        tables.append(_test_kind(regression, kind, names[rows], features.values[rows][:, genes], gene_names))
    memberships = features.memberships[:, genes]
    tables.append(_test_kind(regression, GENE_SET, names[features.kinds == GENE_SET], memberships, gene_names))
    track_names, track_means = compute_track_values(annotations, features)
    rows = np.flatnonzero([name not in excluded_tracks for name in track_names])
    track_scores = _rank_track_means(track_means[rows][:, genes])
    tables.append(_test_kind(regression, TRACK, np.array(track_names, dtype=object)[rows], track_scores, gene_names))
    return pa.concat_tables(tables)


def select_findings(tests: pa.Table) -> pa.Table:
    """Return the significant rows of an `ENRICHMENT_TESTS` table, with one row for each group of overlapping sets."""
    return tests.filter(
        (pc.field("q_value") < FINDING_Q_VALUE) & (pc.field("annotation") == pc.field("representative"))
    )


def _assign_blocks(genes: pa.Table) -> Ints:
    return np.asarray(genes["first_base"].to_numpy() // BLOCK_BASES * len(CHROMOSOMES) + get_chromosome_indices(genes))


def _rank_track_means(means: Floats) -> Floats:
    """Return normal scores, which do not depend on a track's units or outliers, with 0 for an unknown mean."""
    scores = np.zeros(means.shape)
    for layer_means, layer_scores in zip(means, scores, strict=True):
        is_known = ~np.isnan(layer_means)
        # Rounding to float32 restores the ties that the error of cumulative sums breaks.
        layer_scores[is_known] = compute_normal_scores(layer_means[is_known].astype(np.float32))
    return scores


def _test_kind(
    regression: ClusteredRegression, kind: str, names: np.ndarray, values: Floats | sparse.csr_array, genes: np.ndarray
) -> pa.Table:
    """Test each row of `values` (annotations by `genes`, which holds their names)."""
    estimates = regression.estimate_effects(values)
    order = np.argsort(-estimates.neg_log10_p, kind="stable")
    names, values, p = names[order], values[order], 10 ** -estimates.neg_log10_p[order]
    q_values = np.minimum.accumulate((p * len(p) / np.arange(1, len(p) + 1))[::-1])[::-1]  # Benjamini-Hochberg

    positive_residuals = np.maximum(regression.residuals, 0)
    contributions = sparse.csr_array(values[: np.count_nonzero(p < _MAX_P_WITH_DRIVING_GENES)] * positive_residuals)
    driving_genes = [", ".join(genes[_find_largest(contributions, row)]) for row in range(contributions.shape[0])]
    representatives, gene_counts = names.copy(), np.full(len(names), len(genes))
    if not isinstance(values, np.ndarray):
        gene_counts = np.diff(values.indptr)
        grouped_count = min(int(np.count_nonzero(q_values < FINDING_Q_VALUE)), _MAX_GROUPED_SETS)
        representatives[:grouped_count] = names[_group_overlapping_sets(contributions[:grouped_count])]
    columns = {
        "kind": [kind] * len(names),
        "annotation": names,
        "effect": pa.array(estimates.effect[order], from_pandas=True),
        "standard_error": pa.array(estimates.standard_error[order], from_pandas=True),
        "neg_log10_p": estimates.neg_log10_p[order],
        "q_value": q_values,
        "gene_count": gene_counts,
        "driving_genes": driving_genes + [None] * (len(names) - len(driving_genes)),
        "representative": representatives,
    }
    return pa.table(columns, ENRICHMENT_TESTS)


def _find_largest(contributions: sparse.csr_array, row: int) -> Ints:
    """Return the columns of the largest positive elements of `row`, largest first."""
    elements = slice(*contributions.indptr[row : row + 2])
    values = contributions.data[elements]
    largest = np.argsort(-values, kind="stable")[:_MAX_DRIVING_GENES]
    return np.asarray(contributions.indices[elements][largest[values[largest] > 0]])


def _group_overlapping_sets(contributions: sparse.csr_array) -> Ints:
    """Return the row that represents each set: the first representative with which it shares its driving genes.

    Rows are sorted by p. Similarity is the cosine between the sets' contributions by gene.
    """
    products = (contributions @ contributions.T).toarray()
    norms = np.sqrt(products.diagonal())
    is_similar = products >= _MIN_GROUP_SIMILARITY * np.outer(norms, norms)
    representatives = np.full(len(norms), -1)
    for row in range(len(norms)):
        if representatives[row] < 0:
            representatives[is_similar[row] & (representatives < 0)] = row
    return representatives
