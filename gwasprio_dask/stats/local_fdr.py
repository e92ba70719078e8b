"""Efron's local false discovery rate under the theoretical null, as R's ``locfdr(z, nulltype = 0)``."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from gwasprio_dask.errors import FitError
from gwasprio_dask.stats.arrays import Floats, Ints

BIN_COUNT = 119
SPLINE_DF = 7
MIN_VARIANTS = 500

# A variant with a larger z is certainly associated, and including it would only add empty bins.
Z_LIMIT = 15.0

# Chromosomes report counts on a fine fixed grid, so that any set of them can be binned without a second pass.
_GRID_POINTS_PER_UNIT = 1000
_MIN_Z = -6.0
Z_GRID = np.arange(_MIN_Z * _GRID_POINTS_PER_UNIT, Z_LIMIT * _GRID_POINTS_PER_UNIT + 2) / _GRID_POINTS_PER_UNIT


@dataclass(frozen=True)
class Alternative:
    """The normal distribution of z among associated variants."""

    mean: float
    sd: float

    def compute_power(self, level: Floats) -> Floats:
        """Return the probability that an associated variant has p below `level`."""
        probability: Floats = special.ndtr((self.mean + special.ndtri(np.minimum(level, 1))) / self.sd)
        return probability

    def compute_log_likelihood_ratio(self, z: Floats) -> Floats:
        """Return the log ratio to N(0, 1), made non-decreasing so that a wide alternative cannot favour p near 1."""
        turning_point = -self.mean / (self.sd**2 - 1) if self.sd > 1 else -np.inf
        z = np.maximum(z, max(turning_point, _MIN_Z))
        ratio: Floats = (z**2 - ((z - self.mean) / self.sd) ** 2) / 2 - np.log(self.sd)
        return ratio


DEFAULT_ALTERNATIVE = Alternative(2.0, 1.5)  # used when no variant appears associated


@dataclass(frozen=True)
class LocalFdr:
    """A fitted two-group model; the lists hold one value for each bin."""

    centres: list[float]
    counts: list[float]
    fitted: list[float]
    null: list[float]
    lfdr: list[float]
    limit: float
    null_share: float
    associated_share: float = 0.0
    alternative: Alternative = DEFAULT_ALTERNATIVE

    def psi(self, z: Floats) -> Floats:
        """Return ψ = 1 − lfdr, the probability of association without regard to annotations."""
        lfdr = np.interp(z, [*self.centres, self.limit], [*self.lfdr, self.lfdr[-1]], right=0.0)
        return 1 - lfdr


def count_on_grid(z: Floats) -> Ints:
    """Return the counts of the finite `z` on `Z_GRID`. They are additive across chromosomes."""
    grid_index = (np.clip(z[np.isfinite(z)], Z_GRID[0], Z_GRID[-1]) - _MIN_Z) * _GRID_POINTS_PER_UNIT + 0.5
    return np.bincount(grid_index.astype(np.intp), minlength=len(Z_GRID))


def local_fdr(z: Floats, counts: Ints | None = None, *, limit: float = Z_LIMIT, right_tail: bool = False) -> LocalFdr:
    """Fit the two-group model.

    Parameters
    ----------
    z
        Finite statistics, standard normal under the null.
    counts
        The number of variants with each value of `z`; 1 by default.
    limit
        Variants with a larger z are excluded from the histogram and have a local FDR of 0.
    right_tail
        Treat only small p-values as associations, and an excess near p = 1 as an artefact.

    References
    ----------
    Efron (2004), Large-scale simultaneous hypothesis testing, JASA 99:96.
    """
    counts = np.ones(len(z), dtype=np.int64) if counts is None else counts
    order = np.argsort(z)
    z, counts = z[order][counts[order] > 0], counts[order][counts[order] > 0]
    within_limit = z <= limit
    if (variant_count := counts[within_limit].sum()) < MIN_VARIANTS:
        raise FitError(f"the local FDR needs {MIN_VARIANTS} variants with p below 1 and got {variant_count}")

    edges = np.linspace(z[0], z[within_limit][-1], BIN_COUNT + 1)
    centres = (edges[1:] + edges[:-1]) / 2
    observed = np.bincount(np.searchsorted(edges[1:-1], z[within_limit]), counts[within_limit], BIN_COUNT).astype(float)
    lower_quartile, upper_quartile = z[np.searchsorted(np.cumsum(counts), counts.sum() * np.array([0.25, 0.75]))]
    is_central = (lower_quartile < centres) & (centres < upper_quartile)
    if not is_central.any():
        raise FitError("most p-values are equal, so their distribution cannot be estimated; supply more digits")

    fitted = _fit_poisson_spline(observed)
    null = np.exp(-(centres**2) / 2)
    null *= fitted[is_central].sum() / null[is_central].sum()
    lfdr = np.minimum(null / fitted, 1)
    mode = int(fitted.argmax())
    null_bins = np.append(np.flatnonzero(lfdr == 1), mode)
    lfdr[0 if right_tail else null_bins.min() : null_bins.max() + 1] = 1

    null_share = float(null.sum() / counts.sum())
    model = LocalFdr(
        centres.tolist(), observed.tolist(), fitted.tolist(), null.tolist(), lfdr.tolist(), limit, null_share
    )
    return _fit_alternative(model, z, counts)


def _fit_alternative(model: LocalFdr, z: Floats, counts: Ints) -> LocalFdr:
    """Return `model` with the ψ-weighted mean and SD of `z` as its alternative, and the mean ψ as its share."""
    associated_counts = counts * model.psi(z)
    if associated_counts.sum() < 1:
        return model
    z = np.minimum(z, model.limit)
    mean = np.average(z, weights=associated_counts)
    # The paper's alternative is N(μ, 1 + τ²), never narrower than the null.
    sd = max(np.sqrt(np.average((z - mean) ** 2, weights=associated_counts)), 1.0)
    alternative = Alternative(max(float(mean), 0.0), float(sd))
    return replace(model, associated_share=float(associated_counts.sum() / counts.sum()), alternative=alternative)


def _fit_poisson_spline(counts: Floats) -> Floats:
    """Return the fitted `counts` of a Poisson regression on a natural cubic spline of the bin index."""
    x, knots = np.linspace(0, 1, len(counts))[:, None], np.linspace(0, 1, SPLINE_DF + 1)
    cubes = np.maximum(x - knots[:-1], 0) ** 3 / (1 - knots[:-1])
    basis = np.linalg.qr(np.hstack([np.ones_like(x), x, cubes[:, :-1] - cubes[:, -1:]]))[0]
    fitted, deviance = counts + 0.1, np.inf
    for _ in range(100):
        sqrt_weights = np.sqrt(fitted)
        working_response = np.log(fitted) + (counts - fitted) / fitted
        coefficients = np.linalg.lstsq(basis * sqrt_weights[:, None], working_response * sqrt_weights)[0]
        # Without clipping, runs of empty bins make the linear predictor diverge to −∞.
        fitted = np.exp(np.clip(basis @ coefficients, -30, np.log(counts.sum()) + 1))
        previous_deviance, deviance = deviance, special.kl_div(counts, fitted).sum()
        if abs(previous_deviance - deviance) < 1e-9 * (deviance + 0.1):
            break
    return fitted
