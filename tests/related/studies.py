"""Studies held in memory, and the second stage fitted to them without a lake or a cluster."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pyarrow as pa

from gwasprio_dask.features.variants import COLUMNS, Variants
from gwasprio_dask.lake.schemas import SUMSTATS
from gwasprio_dask.methods.related.parameters import PARAMETERS
from gwasprio_dask.methods.related.selection import select_traits, summarise_alignments, summarise_sketches
from gwasprio_dask.methods.related.stage import Stage, TraitModel, apply_stage, draw_stage_sample, fit_stage
from gwasprio_dask.simulation.traits import simulate_trait
from gwasprio_dask.simulation.variants import CHROMOSOME_STRIDE
from gwasprio_dask.stats.pvalues import from_two_sided_z

HELD_OUT = "1"


class MemoryStudy:
    """A stub of `Study`. A column may be one value for all variants."""

    def __init__(self, pos, z, chrom=1, build="GRCh37", signed=True, **columns):
        z, chrom = np.asarray(z, dtype=float), np.broadcast_to(chrom, len(pos))
        columns |= {"pos": pos, "neg_log10_p": from_two_sided_z(z)} | ({"z": z} if signed else {})
        columns = {name: np.broadcast_to(values, len(pos)) for name, values in columns.items()}
        self.build, self.manifest = build, SimpleNamespace(kept=len(pos))
        self.columns = {str(c): {name: v[chrom == c] for name, v in columns.items()} for c in np.unique(chrom)}
        self.chromosomes = tuple(self.columns)

    def read_table(self, chrom, names):
        columns = self.columns[chrom]
        arrays = {name: pa.array(columns[name]) if name in columns else pa.nulls(len(columns["pos"])) for name in names}
        return pa.table({name: array.cast(SUMSTATS.field(name).type, safe=False) for name, array in arrays.items()})

    def read_positions(self, chrom):
        return self.read_variants(chrom).pos

    def read_variants(self, chrom):
        return Variants.from_table(chrom, self.read_table(chrom, COLUMNS))


@cache
def get_simulated_trait():
    return simulate_trait("polygenic", 120_000, seed=1)


def make_study(z, rows=slice(None), **columns):
    """A study of the simulated variants."""
    coordinates = get_simulated_trait().coordinates[rows]
    columns = {"effect_allele": "A", "other_allele": "G"} | columns
    return MemoryStudy(coordinates % CHROMOSOME_STRIDE, z[rows], coordinates // CHROMOSOME_STRIDE + 1, **columns)


def select_on_training(target, related, is_screening=False):
    summarise = summarise_sketches if is_screening else summarise_alignments
    summaries = [summarise(target.read_variants(c), target, related) for c in target.chromosomes if c != HELD_OUT]
    return select_traits(summaries, list(related), len(related), is_screening)


def fit_on_training(target, related):
    traits = {
        name: TraitModel(bounds=estimate.bounds, direction=estimate.direction)
        for name, estimate in select_on_training(target, related).estimates.items()
        if estimate.is_selected
    }
    if not traits:
        return Stage()
    samples = [draw_stage_sample(target.read_variants(c), target, related) for c in target.chromosomes if c != HELD_OUT]
    return fit_stage(Stage(traits=traits), samples, np.zeros(sum(len(sample.z) for sample in samples)))[0]


def compute_log_weights(stage, target, related):
    """Return the held-out chromosome's log weights, before normalisation."""
    return PARAMETERS.exponent * sum(apply_stage(stage, target, related, HELD_OUT).contributions.values())
