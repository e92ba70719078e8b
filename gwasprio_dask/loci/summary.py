"""The manifest's summary of a run's loci: counts, diagnostics of the weights, and methods text."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from gwasprio_dask.formatting import format_bases, format_count, format_threshold, get_base_name
from gwasprio_dask.lake.store import Json
from gwasprio_dask.loci.call import LocusCaller
from gwasprio_dask.loci.clumping import LINKED_CENTIMORGANS, LINKED_R_SQUARED, MAX_PANEL_DISTANCE
from gwasprio_dask.loci.fdr import FDR_ONLY
from gwasprio_dask.stats.arrays import Floats, Ints

_BLOCK_LENGTH = 20_000_000  # longer than LD extends
_MAX_NEG_LOG10_P = 8  # stronger signals are clipped, so that no single locus dominates


@dataclass(frozen=True)
class WeightSums:
    """Sums over the weights of one chromosome."""

    variant_count: int
    union_weight_sum: float
    """The sum of max(weight, 1)."""
    cross_products: Floats
    """For each block, the sum of weight times −log10 p, both centred on the chromosome's mean."""


def compute_weight_sums(pos: Ints, neg_log10_p: Floats, weight: Floats) -> WeightSums:
    products = np.minimum(neg_log10_p, _MAX_NEG_LOG10_P)
    products -= products.mean()
    products *= weight - weight.mean()
    starts = np.unique(np.searchsorted(pos, np.arange(0, pos[-1] + 1, _BLOCK_LENGTH, dtype=pos.dtype)))
    return WeightSums(len(pos), float(np.maximum(weight, 1).sum(dtype=float)), np.add.reduceat(products, starts))


def compute_weight_diagnostics(parts: Sequence[WeightSums]) -> Json:
    """Return two diagnostics of the weights, against p-values that they were not fitted on.

    `union_factor` is the mean of max(weight, 1): the factor by which raw and gained hits together exceed the bound on
    false positives. `prediction_z` tests whether stronger signals have higher weights, and is near 0 under the null.
    """
    cross_products = np.concatenate([part.cross_products for part in parts])
    standard_error = float(np.sqrt((cross_products**2).sum()))
    return {
        "union_factor": sum(part.union_weight_sum for part in parts) / sum(part.variant_count for part in parts),
        "prediction_z": float(cross_products.sum()) / standard_error if standard_error else 0.0,
    }


@dataclass(frozen=True)
class LociSummary:
    counts: dict[str, int]
    description: list[str]
    record: Json = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def summarise_weighted_loci(
    loci: pa.Table, caller: LocusCaller, weight_diagnostics: Json, *, has_unweighted_bound: bool
) -> LociSummary:
    """Summarise the kept, gained and lost `loci` of a weighting method.

    `has_unweighted_bound` is false unless the weights are held out and average 1, which the union factor assumes.
    """
    counts = _count_statuses(loci, "gained", "kept", "lost", *([FDR_ONLY] if caller.fdr else []))
    raw_count, weighted_count = counts["kept"] + counts["lost"], counts["kept"] + counts["gained"]
    record = dict(weight_diagnostics)
    description = [
        f"Variants with an unweighted p below {format_threshold(caller.rules.threshold)} were joined"
        " into loci when at most"
        f" {format_bases(caller.rules.distance)} apart.",
        f"A variant that passed this threshold only after division by its weight gave a new locus if it lay further"
        f" than that from every significant variant and other new locus, and {_describe_independence_rule(caller)}.",
        "A region of long-range LD (Price et al., 2008) gave at most one new locus, and none if it had a significant"
        " variant.",
    ]
    if raw_count or weighted_count:
        description.append(
            f"Weighting gave {format_count(weighted_count, 'locus', 'loci')}, against {raw_count:,} without weights"
            f" ({counts['gained']:,} gained, {counts['lost']:,} lost)."
        )
        if has_unweighted_bound:
            description.append(
                "Reporting the unweighted hits together with the gained ones multiplies the bound on false positives by"
                f" {record['union_factor']:.2f}, the mean of max(weight, 1)."
            )
    else:
        description.append("No variant reached the threshold, with or without weights.")
    if caller.fdr:
        record["fdr_loci"] = len(loci) - loci["q_value"].null_count
        rate = "false discovery rate" if has_unweighted_bound else "nominal false discovery rate"
        description.append(
            f"A step-up procedure on the weighted p-values of lead variants, with the thresholds of all"
            f" {caller.variant_count:,} variants (Brzyski et al., 2017), called"
            f" {format_count(record['fdr_loci'], 'locus', 'loci')} at a {rate} of {100 * caller.fdr:g}%."
        )
    missing_lead_count = loci["missing_from_panel"].to_pylist().count(True)
    notes = [
        "the LD panel lacks the leads of"
        f" {format_count(missing_lead_count, 'new locus', 'new loci')}; the map judged those"
    ]
    return LociSummary(counts, description, record, notes if missing_lead_count else [])


def summarise_ranked_loci(loci: pa.Table, caller: LocusCaller) -> LociSummary:
    """Summarise the promoted, unmoved and demoted `loci` of a ranking method."""
    counts = _count_statuses(loci, "promoted", "unmoved", "demoted")
    sentence = (
        f"Peaks at least {format_bases(caller.rules.distance)} apart, and at most one in each region of long-range LD"
        " (Price et al., 2008), were ranked by posterior and by p-value; the two lists"
        f" of the top {counts['unmoved'] + counts['promoted']:,} shared {counts['unmoved']:,}."
    )
    return LociSummary(counts, [sentence])


def _count_statuses(loci: pa.Table, *statuses: str) -> dict[str, int]:
    locus_statuses = loci["status"].to_pylist()
    return {status: locus_statuses.count(status) for status in statuses}


def _describe_independence_rule(caller: LocusCaller) -> str:
    min_genetic_distance = f"at least {LINKED_CENTIMORGANS:g} cM"
    map_citation = "the genetic map of SHAPEIT 4.2.2 (Delaneau et al., 2019)"
    if caller.panel is None:
        return f"{min_genetic_distance} from them on {map_citation}"
    metadata = caller.panel.read_manifest()
    panel_name = get_base_name(metadata["inputs"][0]["location"])
    return (
        f"its lead had r² < {LINKED_R_SQUARED:g} with every unweighted hit and stronger new lead within"
        f" {format_bases(MAX_PANEL_DISTANCE)}, in {metadata['people']:,} people of {panel_name};"
        f" a pair that this panel lacked had to be {min_genetic_distance} apart on {map_citation}"
    )
