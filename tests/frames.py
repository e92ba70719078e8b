"""Builders of small summary-statistics tables."""

import numpy as np
import pyarrow as pa

from gwasprio_dask.simulation.variants import CHROMOSOME_STRIDE
from gwasprio_dask.stats.pvalues import from_two_sided_z


def make_sumstats_table(coordinates, z):
    return pa.table(
        {
            "chrom": coordinates // CHROMOSOME_STRIDE + 1,
            "pos": coordinates % CHROMOSOME_STRIDE,
            "neg_log10_p": from_two_sided_z(z),
        }
    )


def make_even_coordinates(chromosomes=8, variants_per_chromosome=2000):
    return (
        np.arange(chromosomes)[:, None] * CHROMOSOME_STRIDE
        + np.arange(1, variants_per_chromosome + 1) * (100_000_000 // variants_per_chromosome)
    ).ravel()


def get_column(table, name):
    return table[name].to_numpy()
