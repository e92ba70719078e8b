"""Construction of the `loci` table, and of the `points` table that genome-wide plots read."""

from typing import Any

import numpy as np
import pyarrow as pa

from gwasprio_dask.features.annotations import Annotations
from gwasprio_dask.features.source import Reason
from gwasprio_dask.genome import Build
from gwasprio_dask.lake.schemas import LOCI, POINTS
from gwasprio_dask.stats.arrays import Floats, Ints, find_bin_maxima

_MAX_REASONS, _MIN_RELATIVE_CONTRIBUTION = 3, 0.1

_BIN_WIDTH, _FINE_BIN_WIDTH, _FINE_BIN_NEG_LOG10_P = 200_000, 20_000, 5


def build_loci_table(chrom: str, build: Build, leads: pa.Table, **columns: Any) -> pa.Table:
    """Return a `LOCI` table from `columns` and the matching columns of `leads`. Other columns are null."""
    columns |= {name: leads[name] for name in LOCI.names if name in leads.column_names}
    columns |= {"chrom": [chrom] * len(leads), "build": [build] * len(leads)}
    columns |= {"lead_pos": leads["pos"], "lead_id": leads["variant_id"]}
    return pa.table({name: columns.get(name, [None] * len(leads)) for name in LOCI.names}, LOCI)


def set_locus_column(loci: pa.Table, name: str, values: Any) -> pa.Table:
    return loci.set_column(LOCI.get_field_index(name), name, pa.array(values, LOCI.field(name).type))


def add_nearest_genes(loci: pa.Table, annotations: Annotations) -> pa.Table:
    chromosomes, leads = loci["chrom"].to_pylist(), loci["lead_pos"].to_pylist()
    genes = {chrom: annotations.get_chromosome_genes(chrom) for chrom in set(chromosomes)}
    nearest = (
        annotations.get_gene_names(genes[c].find_nearest(pos)) for c, pos in zip(chromosomes, leads, strict=True)
    )
    return set_locus_column(loci, "nearest_genes", [", ".join(names) or None for names in nearest])


def select_top_reasons(reasons: list[Reason], weight: float) -> list[Reason]:
    """Return the largest contributions in the direction of `weight` from 1, of those stable across folds."""
    direction = np.sign(weight - 1)
    concordant = [reason for reason in reasons if reason.steady and reason.contribution * direction > 0]
    concordant.sort(key=lambda reason: -abs(reason.contribution))
    top = concordant[:_MAX_REASONS]
    return [reason for reason in top if reason.contribution / top[0].contribution >= _MIN_RELATIVE_CONTRIBUTION]


def join_phrases(phrases: list[str]) -> str | None:
    return "; ".join(phrases) or None


def get_scored_positions(results: pa.Table, score_column: str) -> tuple[Ints, Floats, Floats]:
    """Return the positions, the raw −log10 p and the `score_column` of `results`."""
    return results["pos"].to_numpy(), results["neg_log10_p"].to_numpy(), results[score_column].to_numpy()


def select_plot_rows(pos: Ints, raw: Floats, score: Floats) -> Ints:
    """Return the rows of the per-bin maxima of `raw` and `score`. Their count does not grow with the study."""
    strong_rows = np.flatnonzero(raw > _FINE_BIN_NEG_LOG10_P)
    bin_maxima = [find_bin_maxima(pos, raw, _BIN_WIDTH), find_bin_maxima(pos, score, _BIN_WIDTH)]
    return np.unique(
        np.concatenate([*bin_maxima, strong_rows[find_bin_maxima(pos[strong_rows], raw[strong_rows], _FINE_BIN_WIDTH)]])
    )


def build_points_table(chrom: str, results: pa.Table, score_column: str) -> pa.Table:
    rows = select_plot_rows(*get_scored_positions(results, score_column))
    return results.select(POINTS.names[1:]).take(rows).add_column(0, "chrom", pa.repeat(chrom, len(rows)))
