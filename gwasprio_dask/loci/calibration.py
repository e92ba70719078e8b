"""Estimates from a study's genome-wide distribution of z: the LD score intercept, and the winner's curse."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa

from gwasprio_dask.features.builtin import get_ld_scores
from gwasprio_dask.features.variants import Variants, is_in_mhc
from gwasprio_dask.genome import Build
from gwasprio_dask.lake.store import Json
from gwasprio_dask.loci.clumping import NO_REGION, find_region_indices
from gwasprio_dask.loci.rows import set_locus_column
from gwasprio_dask.stats.arrays import Floats, Ints
from gwasprio_dask.stats.ld_score_regression import estimate_intercept, sum_by_block
from gwasprio_dask.stats.pvalues import interpolate_z
from gwasprio_dask.stats.shrinkage import count_abs_z, shrink_z

_MAX_SAMPLE_SIZE = 100_000  # per chromosome; in a denser study, adjacent variants are nearly redundant
_MIN_FREQUENCY = 0.05  # the built-in LD scores are those of common variants
_MIN_INFO = 0.9  # as in LDSC


@dataclass(frozen=True)
class CalibrationSums:
    """Sums over the raw p-values of one chromosome."""

    abs_z_counts: Ints
    ld_score_sums: Floats


def compute_calibration_sums(variants: Variants, build: Build) -> CalibrationSums:
    stride = len(variants.pos) // _MAX_SAMPLE_SIZE + 1
    chrom, pos = variants.chrom, variants.pos[::stride]
    abs_z = np.abs(interpolate_z(variants.neg_log10_p[::stride] + math.log10(2)))
    is_excluded = find_region_indices(build, chrom, pos) != NO_REGION
    for values, minimum in ((variants.minor_allele_frequency, _MIN_FREQUENCY), (variants.info, _MIN_INFO)):
        if values is not None:
            is_excluded |= values[::stride] < minimum
    ld_scores = np.where(is_excluded, np.nan, get_ld_scores(build, chrom, pos))
    return CalibrationSums(stride * count_abs_z(abs_z[~is_in_mhc(chrom, pos)]), sum_by_block(pos, abs_z**2, ld_scores))


def build_intercept_record(parts: Sequence[CalibrationSums]) -> Json:
    """Return the entry of the manifest's `calling` record. It is empty if the intercept cannot be estimated."""
    intercept = estimate_intercept(np.concatenate([part.ld_score_sums for part in parts]))
    return {"ld_score_intercept": asdict(intercept)} if intercept else {}


def add_corrected_z(loci: pa.Table, parts: Sequence[CalibrationSums]) -> pa.Table:
    """Set `corrected_z` for each locus that has a signed `z`."""
    counts = np.sum([part.abs_z_counts for part in parts], axis=0)
    if loci["z"].null_count == len(loci) or not counts.any():
        return loci
    corrected_z = shrink_z(loci["z"].to_numpy(), counts).astype(np.float32)
    return set_locus_column(loci, "corrected_z", np.ma.masked_invalid(corrected_z))
