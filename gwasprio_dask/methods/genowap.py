"""GenoWAP: posteriors from functional scores, for a study in a lake or for GenoWAP 1.2's three-column files."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from gwasprio_dask.errors import InputError
from gwasprio_dask.features.annotations import Annotations, PreparedAnnotation
from gwasprio_dask.features.source import Reason
from gwasprio_dask.features.variants import Variants
from gwasprio_dask.formats.sumstats import read_genowap_table
from gwasprio_dask.genome import CHROMOSOMES
from gwasprio_dask.methods.prior import Scorer
from gwasprio_dask.settings import Settings
from gwasprio_dask.stats import mixture
from gwasprio_dask.stats.arrays import Floats, Ints
from gwasprio_dask.stats.pvalues import LN10, to_p

# A score of 0 would give a posterior of 0 to even the strongest association.
SCORE_FLOOR = 0.01

_POSITION_BITS = 32
_ROWS_PER_BLOCK = 250_000


@dataclass(frozen=True)
class Genowap:
    annotations: Annotations
    settings: Settings

    @property
    def scores(self) -> PreparedAnnotation:
        assert self.annotations.scores, "Settings requires scores for the method genowap"
        return self.annotations.scores

    def summarise(self, variants: Variants) -> mixture.Statistics:
        variants, tissue = variants.select_training_variants(self.settings.as_published), self.annotations.tissue_scores
        return mixture.statistics(
            *_compute_p_and_log_p(variants),
            self._read_scores(self.scores, variants),
            self._read_scores(tissue, variants) if tissue else None,
            self.settings.score_threshold,
            self.settings.bins,
        )

    def compute_results(self, variants: Variants, model: mixture.Mixture) -> dict[str, Any]:
        """Return the `prior`, `posterior` and `annotated` result columns."""
        score = self._read_scores(self.annotations.tissue_scores or self.scores, variants)
        floored_score = np.maximum(score, 0 if self.settings.as_published else SCORE_FLOOR)
        posterior = model.posterior(*_compute_p_and_log_p(variants), floored_score)
        return {"prior": model.theta * floored_score, "posterior": posterior, "annotated": score > 0}

    def _read_scores(self, scores: PreparedAnnotation, variants: Variants) -> Floats:
        return scores.compute_scores(variants.chrom, variants.pos, self.annotations.build)


@dataclass(frozen=True)
class GenowapModel:
    """A fitted GenoWAP model, applicable to any chromosome."""

    method: Genowap
    model: mixture.Mixture

    def make_scorer(self, variants: Variants) -> Scorer:
        return lambda rows: self.method.compute_results(variants[rows], self.model)

    def explain(self, variants: Variants) -> list[list[Reason]]:
        return [[] for _ in variants.pos]


def prioritise_files(
    gwas: Path, scores: Path, tissue: Path | None, output_path: Path, settings: Settings
) -> mixture.Mixture:
    """Write the posterior of each variant in `gwas` to `output_path`, and return the fitted model."""
    with ThreadPoolExecutor(3) as pool:
        (keys, p), *annotations = pool.map(_read_keyed_values, [gwas, scores, tissue] if tissue else [gwas, scores])
        score = _align_scores(scores, *annotations[0], keys)
        tissue_score = _align_scores(tissue, *annotations[1], keys) if tissue else None
        log_p = np.log(np.maximum(p, np.finfo(float).smallest_subnormal))
        summary = mixture.statistics(p, log_p, score, tissue_score, settings.score_threshold, settings.bins)
        model = mixture.fit_mixture(summary, settings.bins)
        prior_score = score if tissue_score is None else tissue_score

        def format_block(start: int) -> pa.Buffer:
            rows, stream = slice(start, start + _ROWS_PER_BLOCK), pa.BufferOutputStream()
            chrom, pos = np.divmod(keys[rows], 1 << _POSITION_BITS)
            posterior = model.posterior(p[rows], log_p[rows], prior_score[rows])
            table = pa.table({"chrom": chrom + 1, "pos": pos, "posterior": posterior})
            csv.write_csv(table, stream, csv.WriteOptions(include_header=False, delimiter="\t"))
            return stream.getvalue()

        with output_path.open("wb") as file:
            file.writelines(pool.map(format_block, range(0, len(p), _ROWS_PER_BLOCK)))
    return model


def _compute_p_and_log_p(variants: Variants) -> tuple[Floats, Floats]:
    """Return p and ln p. Rounding restores the exact input value of a p on a bin edge, such as 0.05."""
    p = to_p(variants.neg_log10_p)
    rounded, small_rows = np.round(p, 13), np.flatnonzero(p <= 1e-4)
    rounded[small_rows] = p[small_rows]
    return rounded, -LN10 * variants.neg_log10_p


def _read_keyed_values(path: Path) -> tuple[Ints, Floats]:
    """Return the sorted (chromosome, position) keys and their values. As in GenoWAP 1.2, the first duplicate wins."""
    chrom, pos, value = read_genowap_table(path)
    if value.min() < 0 or value.max() > 1:
        raise InputError(f"{path.name}: values run from {value.min():g} to {value.max():g}, outside [0, 1].")
    keys = chrom.astype(np.int64) << _POSITION_BITS | pos
    if (keys[1:] > keys[:-1]).all():
        return keys, value
    keys, first_rows = np.unique(keys, return_index=True)
    return keys, value[first_rows]


def _align_scores(path: Path, score_keys: Ints, values: Floats, query_keys: Ints) -> Floats:
    """Return the `values` of the score file `path` at `query_keys`, or raise InputError if any is missing."""
    if np.array_equal(score_keys, query_keys):
        return values
    row = np.minimum(np.searchsorted(score_keys, query_keys), len(score_keys) - 1)
    if len(missing := query_keys[score_keys[row] != query_keys]):
        chrom, pos = divmod(int(missing[0]), 1 << _POSITION_BITS)
        raise InputError(
            f"{path.name} has no score for {len(missing):,} variants, the first at {CHROMOSOMES[chrom]}:{pos}."
            " Give a score for every variant, or use `gwasprio run --scores`, which reads tracks."
        )
    return values[row]
