"""sfFDR and MTAG on a pairing: their loci, and their false positives at a level as a multiple of the unweighted."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv
from scipy import special

from benchmarks.measure import PEERS_DIRECTORY, measure_command
from benchmarks.validation.null_peaks import sample_significant_z
from benchmarks.validation.pairings import NO_PEAKS, Pairing
from gwasprio_dask.stats.pvalues import from_two_sided_z

SFFDR_PEAK_COUNT = 40  # sfFDR holds nothing out, so with more it would fit the peaks as signal


def run_sffdr(pairing: Pairing, level: float, directory: Path) -> dict[str, Any]:
    """At a null peak, p divided by the functional p is equivalent to a weight."""
    target = pairing.target
    peaks = target.rng.choice(np.flatnonzero(target.is_null), SFFDR_PEAK_COUNT, replace=False)
    z, related = pairing.compute_statistics(peaks, sample_significant_z(level, target.rng, len(peaks)))
    csv.write_csv(pa.table({"z": z} | {f"y{index}": y for index, y in enumerate(related)}), directory / "z.csv")
    measure_command("Rscript", PEERS_DIRECTORY / "sffdr.R", directory / "z.csv", directory / "p.csv")
    raw, functional = from_two_sided_z(z), -np.log10(np.maximum(np.loadtxt(directory / "p.csv"), 1e-300))
    is_unchanged = np.abs(z - pairing.z) < 0.1
    return target.count_loci(pairing.signal, raw * is_unchanged, functional * is_unchanged) | {
        "errors": 10 ** (functional - raw)[peaks]
    }


def run_mtag(pairing: Pairing, level: float) -> dict[str, Any]:
    """Equation 1 of Turley et al. (Nature Genetics 2018) on the scale of z, given the true covariance of the errors.

    Its false positives need no injected peaks: the statistic is normal, with a known mean.
    """
    statistics = np.vstack(pairing.compute_statistics(*NO_PEAKS))
    loadings = np.array([1] + [pairing.slope] * len(pairing.related_signals))
    error_covariance = np.outer(loadings, loadings) + np.diag(1 - loadings**2)
    genetic_covariance = statistics @ statistics.T / statistics.shape[1] - error_covariance
    regression = genetic_covariance[0] / genetic_covariance[0, 0]
    solved = np.linalg.solve(
        genetic_covariance - np.outer(genetic_covariance[0], regression) + error_covariance, regression
    )
    coefficients = solved / np.sqrt(solved @ regression)

    mean = (coefficients[1:] @ pairing.related_signals)[pairing.target.is_null]
    sd = np.sqrt(coefficients @ error_covariance @ coefficients)
    false_positive_rate = sum(special.ndtr((side * mean + special.ndtri(level / 2)) / sd) for side in (-1, 1))
    loci = pairing.target.count_loci(pairing.signal, *map(from_two_sided_z, (statistics[0], coefficients @ statistics)))
    return loci | {"errors": [false_positive_rate.mean() / level]}
