"""Fit the coefficients of gwasprio_dask/genes/causal.py, and judge them by leaving out one trait at a time.

Usage: python scripts/fit_causal_gene_model.py LOCI GENES EFFECTORS

LOCI and GENES are Parquet files of a lake's `loci` (of one method) and `genes`, as `gwasprio sql --out` writes them.
EFFECTORS is a tab-separated table of known causal genes, with the columns trait, symbol and ensembl.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv
from scipy import optimize, special

from gwasprio_dask.genes.causal import COEFFICIENTS, build_predictors, find_candidates
from gwasprio_dask.stats.arrays import Floats, Mask

PRIOR_SD = 2.0
CONFIDENT_PROBABILITY = 0.75


@dataclass(frozen=True)
class TruthLocus:
    trait: str
    predictors: Floats
    is_effector: Mask


def main(loci_path: Path, genes_path: Path, effectors_path: Path) -> None:
    tables = pq.read_table(loci_path), pq.read_table(genes_path)
    effectors = csv.read_csv(effectors_path, parse_options=csv.ParseOptions(delimiter="\t"))
    traits = sorted(set(effectors["trait"].to_pylist()) & set(tables[0]["trait"].to_pylist()))
    loci = [
        locus
        for trait in traits
        for locus in find_truth_loci(
            trait, *(table.filter(pc.field("trait") == trait) for table in (*tables, effectors))
        )
    ]
    held_out = {trait: fit_coefficients([locus for locus in loci if locus.trait != trait]) for trait in traits}
    probabilities = [special.softmax(locus.predictors @ held_out[locus.trait]) for locus in loci]
    is_correct = np.array([locus.is_effector[p.argmax()] for locus, p in zip(loci, probabilities, strict=True)])
    top_probability = np.array([p.max() for p in probabilities])
    is_confident = top_probability > CONFIDENT_PROBABILITY
    nearest = [locus.is_effector[locus.predictors[:, 0] == locus.predictors[:, 0].min()].mean() for locus in loci]
    print(
        f"{len(loci)} loci, each trait left out: top gene {is_correct.mean():.0%}, nearest gene {np.mean(nearest):.0%},"
        f" mean probability {top_probability.mean():.2f};"
        f" {is_confident.sum()} confident calls, {is_correct[is_confident].mean():.0%} correct"
    )
    print("COEFFICIENTS =", dict(zip(COEFFICIENTS, fit_coefficients(loci).round(2).tolist(), strict=True)))


def find_truth_loci(trait: str, loci: pa.Table, genes: pa.Table, effectors: pa.Table) -> list[TruthLocus]:
    """Return the loci whose lead is the nearest to some effector gene."""
    by_ensembl = genes.filter(pc.field("ensembl").isin(effectors["ensembl"].to_pylist()))
    symbols = {*by_ensembl["gene"].to_pylist(), *effectors["symbol"].to_pylist()}
    candidates = find_candidates(loci, genes)
    locus, names = candidates["locus"].to_numpy(), candidates["gene"].to_numpy()
    is_effector, predictors = np.isin(names, list(symbols)), build_predictors(candidates)
    marked = {locus[names == name][predictors[names == name, 0].argmin()] for name in names[is_effector]}
    return [TruthLocus(trait, predictors[locus == index], is_effector[locus == index]) for index in sorted(marked)]


def fit_coefficients(loci: list[TruthLocus]) -> Floats:
    """Maximise the probability that each locus's causal gene is one of its effectors, under a weak normal prior."""

    def compute_loss(coefficients: Floats) -> float:
        likelihoods = [special.softmax(locus.predictors @ coefficients)[locus.is_effector].sum() for locus in loci]
        return float(coefficients @ coefficients / (2 * PRIOR_SD**2) - np.log(likelihoods).sum())

    return np.asarray(optimize.minimize(compute_loss, np.zeros(len(COEFFICIENTS))).x)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("loci", "genes", "effectors"):
        parser.add_argument(argument, type=Path)
    main(*vars(parser.parse_args()).values())
