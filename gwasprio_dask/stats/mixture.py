"""GenoWAP's model: a histogram for null p-values, a beta density for associated ones, mixed by EM.

References
----------
Lu, Yao, Hu and Zhao (2016), GenoWAP, Bioinformatics 32:542.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from gwasprio_dask.errors import FitError
from gwasprio_dask.stats.arrays import Floats, Ints, Mask

MAX_BINS = 100
_MIN_VARIANTS = 10
_MAX_ITERATIONS = 20_000
_EM_TOLERANCE = 1e-10
_STRONG_SIGNAL_ALPHA = 0.7  # a smaller α is far from the uniform density's α = 1


def get_bin_indices(p: Floats, bins: int) -> Ints:
    """Return the index of the right-closed histogram bin of each `p`."""
    return np.maximum(np.ceil(p * bins).astype(np.intp) - 1, 0)


@cache
def _compute_cell_edges(bins: int | None) -> Floats:
    """Return the upper edges of cells that each lie within one bin of any histogram, with ln p nearly constant."""
    candidates = [bins] if bins else range(1, MAX_BINS + 1)
    fractions = [(edge, bin_count) for bin_count in candidates for edge in range(1, bin_count + 1)]
    edge, bin_count = np.array(fractions, dtype=float).T
    # Rounded p-values fall on bin edges, so each edge is the largest float64 that `get_bin_indices` puts below it.
    upper_edges = np.nextafter(np.nextafter(edge / bin_count, 2), 2)
    for _ in range(4):
        upper_edges = np.where(upper_edges * bin_count > edge, np.nextafter(upper_edges, 0), upper_edges)
    neg_log_p = np.concatenate([np.arange(0, 10, 0.01), np.geomspace(10, 700, 1000)])
    return np.unique(np.concatenate([upper_edges, np.exp(-neg_log_p)]))


@dataclass(frozen=True)
class CellStatistics:
    """Sufficient statistics of a group of p-values. They are additive across chromosomes."""

    counts: Ints
    log_p_sums: Floats

    def __add__(self, other: CellStatistics) -> CellStatistics:
        return CellStatistics(self.counts + other.counts, self.log_p_sums + other.log_p_sums)


@dataclass(frozen=True)
class Statistics:
    """Cells of the variants that estimate f0, of those in the EM and, in tissue mode, of those that estimate g0."""

    nonfunctional: CellStatistics
    functional: CellStatistics
    outside_tissue: CellStatistics | None

    def __add__(self, other: Statistics) -> Statistics:
        outside_tissue = self.outside_tissue and other.outside_tissue and self.outside_tissue + other.outside_tissue
        return Statistics(self.nonfunctional + other.nonfunctional, self.functional + other.functional, outside_tissue)


def statistics(
    p: Floats, log_p: Floats, score: Floats, tissue: Floats | None, threshold: float, bins: int | None = None
) -> Statistics:
    """Return the sufficient statistics of variants. `log_p` is separate because `p` may have underflowed to 0."""

    def summarise_group(group: Mask) -> CellStatistics:
        ends = np.searchsorted(np.sort(p.compress(group)), _compute_cell_edges(bins), side="right")
        prefix_sums = np.zeros(np.count_nonzero(group) + 1)
        np.cumsum(np.sort(log_p.compress(group)), out=prefix_sums[1:])
        return CellStatistics(np.diff(ends, prepend=0), np.diff(prefix_sums[ends], prepend=0))

    if tissue is None:
        return Statistics(summarise_group(score <= threshold), summarise_group(score > threshold), None)
    return Statistics(
        summarise_group(score <= threshold), summarise_group(tissue > threshold), summarise_group(tissue <= threshold)
    )


@dataclass(frozen=True)
class Mixture:
    """A fitted model: θ of the functional variants are associated, with density α·p^(α−1)."""

    theta: float
    alpha: float
    iterations: int
    null_density: list[float]
    functional_density: list[float]
    outside_tissue_density: list[float] | None

    def posterior(self, p: Floats, log_p: Floats, score: Floats) -> Floats:
        """Return the probability of association. `score` is the tissue score in tissue mode, else the general score."""
        index = get_bin_indices(p, len(self.null_density))
        f0 = np.take(self.null_density, index)
        if self.outside_tissue_density is None:
            null = (1 - self.theta * score) * f0
        else:
            null = (1 - self.theta) * score * f0 + (1 - score) * np.take(self.outside_tissue_density, index)
        # Both are divided by p^(α−1), which could overflow.
        associated = self.theta * self.alpha * score
        total = associated + null * np.exp((1 - self.alpha) * log_p)
        return np.asarray(associated / np.maximum(total, np.finfo(float).tiny))


def fit_mixture(summary: Statistics, bins: int | None = None) -> Mixture:
    """Choose the histogram by cross-validation unless `bins` is given, then run the EM."""
    groups = {"at or below": summary.nonfunctional, "above": summary.functional}
    for comparison, cells in [*groups.items(), ("at or below", summary.outside_tissue)]:
        if cells and cells.counts.sum() < _MIN_VARIANTS:
            raise FitError(
                f"{cells.counts.sum()} variants score {comparison} the threshold, and GenoWAP needs"
                " variants on both sides;"
                " check the scores or move the threshold"
            )
    edges = _compute_cell_edges(bins)
    bin_count = bins or _select_bin_count(summary.nonfunctional, edges)

    def compute_density(cells: CellStatistics) -> Floats:
        return _compute_histogram(cells, edges, bin_count) * (bin_count / int(cells.counts.sum()))

    def compute_null_density(cells: CellStatistics) -> list[float]:
        # An empty bin would make any p-value in it certainly associated, so it gets the uniform density.
        return [height or 1.0 for height in compute_density(cells).tolist()]

    f0, is_occupied = compute_null_density(summary.nonfunctional), summary.functional.counts > 0
    counts = summary.functional.counts[is_occupied]
    mean_log_p = summary.functional.log_p_sums[is_occupied] / counts
    fit = _run_em(counts, mean_log_p, np.take(f0, get_bin_indices(edges[is_occupied], bin_count)))
    g0 = compute_null_density(summary.outside_tissue) if summary.outside_tissue else None
    return Mixture(*fit, f0, compute_density(summary.functional).tolist(), g0)


def _compute_histogram(cells: CellStatistics, edges: Floats, bin_count: int) -> Floats:
    return np.bincount(get_bin_indices(edges, bin_count), cells.counts, bin_count).astype(float)


def _select_bin_count(cells: CellStatistics, edges: Floats) -> int:
    """Return the bin count that minimises the leave-one-out risk; the largest on a tie."""
    n = float(cells.counts.sum())

    def compute_risk(bin_count: int) -> float:
        heights = _compute_histogram(cells, edges, bin_count)
        return float(bin_count * (heights @ heights / n**2 - 2 * heights @ (heights - 1) / (n * (n - 1))))

    return min(range(MAX_BINS, 0, -1), key=compute_risk)


def _run_em(counts: Ints, log_p: Floats, f0: Floats) -> tuple[float, float, int]:
    """Return θ, α and the iteration count, or raise FitError if the model does not fit."""
    theta, alpha, proportions = 0.01, 0.5, counts / counts.sum()
    for iteration in range(1, _MAX_ITERATIONS + 1):
        associated = proportions / (1 + (1 - theta) / (theta * alpha) * f0 * np.exp((1 - alpha) * log_p))
        previous = theta, alpha
        theta = float(associated.sum())
        alpha = theta / max(-float(associated @ log_p), 1e-300)
        if max(abs(theta - previous[0]), abs(alpha - previous[1])) < _EM_TOLERANCE:
            if theta > 0.5 and alpha < _STRONG_SIGNAL_ALPHA:
                raise FitError(
                    f"most functional variants look associated (θ = {theta:.3g}), more than GenoWAP's model allows."
                    " The trait is too polygenic for these scores; use the method joint"
                )
            if theta > 0.5 or alpha >= 1:
                raise FitError(
                    f"the signal is too weak for GenoWAP (θ = {theta:.3g}, α = {alpha:.3g}): the p-values of"
                    " functional variants do not differ from the others"
                )
            return theta, alpha, iteration
    raise FitError(f"GenoWAP's EM did not converge in {_MAX_ITERATIONS:,} iterations, which indicates a weak signal")
