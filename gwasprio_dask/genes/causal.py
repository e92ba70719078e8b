"""The likely causal gene of each locus: a conditional logit over the genes near its lead, as in CALDERA."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwasprio_dask.features.variants import is_in_mhc
from gwasprio_dask.formatting import format_bases
from gwasprio_dask.genome import MHC_CHROM
from gwasprio_dask.lake.schemas import CANDIDATE_GENES, TOP_GENES
from gwasprio_dask.lake.sql import run_query
from gwasprio_dask.stats.arrays import Floats, Ints, Mask
from gwasprio_dask.stats.pvalues import to_two_sided_z

CANDIDATE_REACH_BASES = 500_000
# Fitted by scripts/fit_causal_gene_model.py, in the order of the columns of `build_predictors`.
COEFFICIENTS = {"log10 distance": -0.53, "gene score": 0.87, "relative z": 1.64}


_DISTANCE_OFFSET_BASES = 1_000
_MIN_CITED_SCORE = 1.0
_MHC_REASON = "in the MHC, whose long LD spans too many genes to name one"
_NO_CANDIDATE_REASON = f"no gene within {format_bases(CANDIDATE_REACH_BASES)} of the lead"


@dataclass(frozen=True)
class CausalGenes:
    candidates: pa.Table
    """`CANDIDATE_GENES`, by locus and then by decreasing probability. A locus's probabilities sum to 1."""
    top_genes: pa.Table
    """`TOP_GENES`, with a row for each locus in the given order. A locus without a gene has only a reason."""


def rank_candidate_genes(loci: pa.Table, genes: pa.Table) -> CausalGenes:
    """`loci` has chrom and lead_pos, and `genes` is the trait's `GENES` table."""
    candidates = find_candidates(loci, genes)
    locus = candidates["locus"].to_numpy()
    predictors = build_predictors(candidates)
    probabilities = compute_probabilities(predictors @ list(COEFFICIENTS.values()), locus)
    is_only = np.bincount(locus)[locus] == 1
    explanations = map(_explain_candidate, candidates.to_pylist(), is_only, predictors[:, -1] == 1, strict=True)
    candidates = candidates.append_column("probability", pa.array(probabilities))
    candidates = candidates.append_column("explanation", pa.array(explanations, pa.string()))
    candidates = candidates.take(np.lexsort([-probabilities, locus]))

    top = candidates.take(pc.index_in(pa.array(np.arange(len(loci))), candidates["locus"].combine_chunks()))
    fallback_reasons = pc.if_else(pa.array(_find_mhc_loci(loci)), _MHC_REASON, _NO_CANDIDATE_REASON)
    top_genes = pa.table(
        [top["gene"], top["probability"], pc.coalesce(top["explanation"], fallback_reasons)], schema=TOP_GENES
    )
    return CausalGenes(candidates.select(CANDIDATE_GENES.names).cast(CANDIDATE_GENES), top_genes)


def find_candidates(loci: pa.Table, genes: pa.Table) -> pa.Table:
    """Return the genes near each lead outside the MHC, sorted by `locus`, which is the lead's row in `loci`."""
    leads = loci.select(["chrom", "lead_pos"]).append_column("locus", pa.array(np.arange(len(loci))))
    tables = {"leads": leads.filter(pa.array(~_find_mhc_loci(loci))), "genes": genes}
    return run_query("candidate_genes", tables, reach=CANDIDATE_REACH_BASES)


def build_predictors(candidates: pa.Table) -> Floats:
    """Return candidates by `COEFFICIENTS`. The relative z is the gene's z over the largest of its locus."""
    locus = candidates["locus"].to_numpy()
    z = to_two_sided_z(candidates["neg_log10_p"].fill_null(0).to_numpy())
    largest_z = _compute_locus_maxima(z, locus)
    return np.column_stack(
        [
            np.log10(candidates["distance"].to_numpy() + _DISTANCE_OFFSET_BASES),
            candidates["gene_score"].to_numpy(),
            z / np.where(largest_z > 0, largest_z, 1),
        ]
    )


def compute_probabilities(log_odds: Floats, locus: Ints) -> Floats:
    """Return the softmax of `log_odds` within each `locus`."""
    odds = np.exp(log_odds - _compute_locus_maxima(log_odds, locus))
    return np.asarray(odds / np.bincount(locus, odds)[locus])


def _compute_locus_maxima(values: Floats, locus: Ints) -> Floats:
    maxima = np.full(locus.max(initial=0) + 1, -np.inf)
    np.maximum.at(maxima, locus, values)
    return maxima[locus]


def _find_mhc_loci(loci: pa.Table) -> Mask:
    is_on_chromosome = pc.equal(loci["chrom"], MHC_CHROM).to_numpy()
    return np.asarray(is_on_chromosome & is_in_mhc(MHC_CHROM, loci["lead_pos"].to_numpy()))


def _explain_candidate(candidate: dict[str, Any], is_only: bool, is_strongest: bool) -> str:
    distance = candidate["distance"]
    phrases = [f"{max(distance / 1000, 1):.0f} kb from the lead" if distance else "contains the lead"]
    if is_only:
        phrases.append(f"the only gene within {format_bases(CANDIDATE_REACH_BASES)}")
    elif is_strongest:
        phrases.append("smallest gene p of the locus")
    if candidate["gene_score"] >= _MIN_CITED_SCORE:
        phrases.append(f"gene score {candidate['gene_score']:+.1f}")
    return "; ".join(filter(None, [*phrases, candidate["findings"]]))
