"""The gene score: a ridge regression of gene-level association on gene features, as in PoPS (Weeks et al., 2023)."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from sklearn.linear_model import Ridge

from gwasprio_dask.features.gene_features import GeneFeatures
from gwasprio_dask.genes.association import compute_normal_scores, find_mhc_genes, get_chromosome_indices
from gwasprio_dask.genome import CHROMOSOMES
from gwasprio_dask.stats.arrays import Floats, Ints

RIDGE_PENALTY = 300.0
MIN_TRAINING_GENES = 30

_SOLVER_TOLERANCE = 0.03  # the scores then correlate with the exact solution by more than 0.999


@dataclass(frozen=True)
class GeneScores:
    scores: Floats
    """For every gene of the gene table. The training genes have a mean of 0 and an SD of 1; all are 0 without a fit."""
    coefficients: Floats
    """For each column of `GeneFeatures.matrix`: `scores` is their product, plus a constant."""
    training_gene_count: int

    def find_top_columns(self, features: GeneFeatures, gene: int, max_count: int = 3) -> list[tuple[int, float]]:
        """Return the index and contribution of the columns that raise the score of `gene` most, largest first."""
        row = slice(*features.matrix.indptr[gene : gene + 2])
        columns = features.matrix.indices[row]
        contributions = features.matrix.data[row] * self.coefficients[columns]
        order = np.argsort(-contributions, kind="stable")[:max_count]
        return [(int(columns[index]), float(contributions[index])) for index in order if contributions[index] > 0]


def fit_gene_scores(
    features: GeneFeatures, associations: pa.Table, training_chromosomes: Collection[str]
) -> GeneScores:
    """Fit on the genes of `training_chromosomes` outside the MHC, and score all genes.

    `associations` holds rows of `compute_gene_associations`. Those of other chromosomes have no effect on the result.
    """
    return fit_ridge(features, *compute_response(features.genes, associations, training_chromosomes))


def fit_ridge(features: GeneFeatures, training_genes: Ints, response: Floats) -> GeneScores:
    gene_count, column_count = features.matrix.shape
    if column_count and response.any():
        model = Ridge(alpha=RIDGE_PENALTY, solver="sparse_cg", tol=_SOLVER_TOLERANCE, copy_X=False)
        model.fit(features.matrix[training_genes], response.astype(np.float32))
        predictions = features.matrix @ model.coef_
        if sd := predictions[training_genes].std():
            scores = (predictions - predictions[training_genes].mean()) / sd
            return GeneScores(scores, model.coef_ / sd, len(training_genes))
    return GeneScores(np.zeros(gene_count, np.float32), np.zeros(column_count, np.float32), len(training_genes))


def compute_response(genes: pa.Table, associations: pa.Table, chromosomes: Collection[str]) -> tuple[Ints, Floats]:
    """Return the tested genes of `chromosomes` outside the MHC, and their association given length and variant count.

    The response is 0 if there are fewer than `MIN_TRAINING_GENES` genes, or if all have the same p-value.
    """
    is_selected = pc.is_in(genes["chrom"], pa.array(list(chromosomes), pa.string())).to_numpy() & ~find_mhc_genes(genes)
    rows = associations.filter(is_selected[associations["gene"].to_numpy()]).sort_by("gene")
    indices = rows["gene"].to_numpy()
    if len(rows) < MIN_TRAINING_GENES:
        return indices, np.zeros(len(rows))
    log_length = compute_log_lengths(genes)[indices]
    covariates = np.column_stack([np.ones(len(rows)), log_length, log_length**2, np.log(rows["variant_count"])])
    normal_scores = compute_normal_scores(rows["neg_log10_p"].to_numpy())
    return indices, normal_scores - covariates @ np.linalg.lstsq(covariates, normal_scores)[0]


def compute_log_lengths(genes: pa.Table) -> Floats:
    return np.asarray(np.log(genes["last_base"].to_numpy() - genes["first_base"].to_numpy() + 1.0))


FOLD_COUNT = 5

_NEIGHBOUR_COUNT, _NEIGHBOUR_REACH_BASES, _NEIGHBOUR_COEFFICIENT = 20, 200_000, 0.7
_MIN_PREDICTIVE_Z = 2


def fit_held_out_scores(features: GeneFeatures, associations: pa.Table) -> Floats:
    """Return a standardised score for every gene, shrunk to 0 unless the scores predict held-out associations."""
    folds = get_chromosome_indices(features.genes) % FOLD_COUNT
    scores = np.zeros(len(folds), dtype=np.float32)
    for fold in np.unique(folds):
        training_chromosomes = set(CHROMOSOMES) - set(CHROMOSOMES[fold::FOLD_COUNT])
        fit = fit_ridge(features, *_compute_local_response(features.genes, associations, training_chromosomes))
        scores[folds == fold] = fit.scores[folds == fold]
    genes, response = _compute_local_response(features.genes, associations, set(CHROMOSOMES))
    return scores * _estimate_reliability(scores[genes], response)


def _compute_local_response(genes: pa.Table, associations: pa.Table, chromosomes: set[str]) -> tuple[Ints, Floats]:
    """Return `compute_response` less the part that a gene shares with its neighbours, which is mostly LD."""
    indices, response = compute_response(genes, associations, chromosomes)
    centres = (genes["first_base"].to_numpy()[indices] + genes["last_base"].to_numpy()[indices]) / 2
    chromosome_indices = get_chromosome_indices(genes)[indices]
    # The initial weight of 1 shrinks the mean of distant neighbours towards 0.
    sums, weights = np.zeros(len(indices)), np.ones(len(indices))
    for offset in range(1, _NEIGHBOUR_COUNT + 1):
        left, right = slice(None, -offset), slice(offset, None)
        kernel = np.exp(-np.abs(centres[right] - centres[left]) / _NEIGHBOUR_REACH_BASES)
        kernel *= chromosome_indices[right] == chromosome_indices[left]
        for own, other in ((left, right), (right, left)):
            sums[own] += kernel * response[other]
            weights[own] += kernel
    return indices, response - _NEIGHBOUR_COEFFICIENT * sums / weights


def _estimate_reliability(scores: Floats, response: Floats) -> float:
    """Return a James-Stein factor in [0, 1), from the z statistic of the correlation of `scores` and `response`."""
    products = scores * response
    z = float(products.sum() / np.sqrt(products @ products)) if products.any() else 0
    return 1 - (_MIN_PREDICTIVE_Z / max(z, _MIN_PREDICTIVE_Z)) ** 2
