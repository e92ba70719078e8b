"""Related traits: false positives in every kind of pairing, and true loci compared with sfFDR's and MTAG's."""

from functools import partial
from typing import Any

import numpy as np
from scipy import special

from benchmarks.validation import pairings, related_peers
from benchmarks.validation.carriers import CarrierPairing, simulate_few_carriers
from benchmarks.validation.harness import (
    GENOME_WIDE_LEVEL,
    Workspace,
    format_gain,
    format_level,
    format_markdown_table,
    format_ratio,
    group_rows,
    make_seeds,
)
from benchmarks.validation.null_peaks import (
    WINDOW_BASES,
    NullGenome,
    compute_tail_probability,
    sample_peak_per_window,
    sample_significant_z,
)
from benchmarks.validation.pairings import NO_PEAKS, Pairing, TargetTrait
from gwasprio_dask.stats.arrays import Floats, Ints
from gwasprio_dask.stats.pvalues import from_two_sided_z

TRAIT_COUNT, SFFDR_TRAIT_COUNT = 4, 2
LEVELS, PEER_LEVEL = np.array([1e-4, GENOME_WIDE_LEVEL]), 1e-7
UNWEIGHTED_PEAK_COUNT = 1500

CORRELATIONS = {1: (-0.5, 0, 0.3, 0.6, 0.9), 5: (0, 0.6)}
GRID = {
    f"{count} related, ρ = {rho}".replace("-", "−"): partial(pairings.simulate_pairing, count=count, rho=rho)
    for count, rhos in CORRELATIONS.items()
    for rho in rhos
}
SFFDR_SCENARIOS = ("1 related, ρ = 0", "1 related, ρ = 0.3", "1 related, ρ = 0.6")
NO_RELATED_TRAIT = "No related trait"
CASES = {
    "Overlap varies with N": partial(pairings.simulate_varying_overlap, has_sample_sizes=True),
    "Overlap varies, no N or SE": partial(pairings.simulate_varying_overlap, has_sample_sizes=False),
    "Meta-analysis that includes the target": pairings.simulate_meta_analysis,
    "Opposed background": pairings.simulate_opposed_background,
    "Few carriers": simulate_few_carriers,
    "p only, ρ = 0.3": pairings.simulate_both_p_only,
    "Short LD": pairings.simulate_short_ld,
    "Stratification, 1.05 and 1.05": partial(pairings.simulate_stratification, variances=(0.05, 0.05)),
    "Stratification, 1.05 and 1.2": partial(pairings.simulate_stratification, variances=(0.05, 0.2)),
}
SCENARIOS = {NO_RELATED_TRAIT: partial(pairings.simulate_pairing, count=1, rho=0)} | GRID | CASES


def list_jobs(scale: float) -> list[tuple[Any, ...]]:
    return [
        (name, seed, program)
        for seed in make_seeds(TRAIT_COUNT, scale)
        for program, names in (("joint", SCENARIOS), ("MTAG", GRID))
        for name in names
    ]


def list_peer_jobs(scale: float) -> list[tuple[Any, ...]]:
    return [(name, seed, "sfFDR") for seed in make_seeds(SFFDR_TRAIT_COUNT, scale) for name in SFFDR_SCENARIOS]


def run_job(workspace: Workspace, scenario: str, seed: int, program: str) -> dict[str, Any]:
    """Scenarios of one seed have the same target, and programs see the same studies."""
    pairing = SCENARIOS[scenario](TargetTrait.simulate_on_map(np.random.default_rng([seed, 14])))
    if program == "joint":
        result = _run_joint(workspace, pairing, use_related=scenario != NO_RELATED_TRAIT)
    elif program == "sfFDR":
        result = related_peers.run_sffdr(pairing, PEER_LEVEL, workspace.directory)
    else:
        result = related_peers.run_mtag(pairing, PEER_LEVEL)
    return {"scenario": scenario, "program": program} | result


def _run_joint(workspace: Workspace, pairing: Pairing | CarrierPairing, use_related: bool) -> dict[str, Any]:
    """Run the studies as drawn, and again with null peaks injected on the null chromosomes.

    A weight can depend on its variant's z, so the false positive rate follows from the weights of the peaks.
    """

    def fit_weights(z: Floats, related: Floats) -> Floats:
        target_study, related_studies = pairing.make_studies(z, related)
        return workspace.read_weights(workspace.run_study(target_study, related_studies if use_related else []))

    target, (z, related) = pairing.target, pairing.compute_statistics(*NO_PEAKS)
    weight, raw = fit_weights(z, related), from_two_sided_z(z)
    window = target.genome_position // WINDOW_BASES
    level_index = window // 2 % len(LEVELS)
    signed_bias = np.sign(z) * pairing.bias  # a peak keeps the sign of its variant's z

    def compute_pass_probability(level: Floats, variant_weight: Floats | float) -> Floats:
        """Return each variant's probability of being a false positive, conditional on the sign of its z."""
        return compute_tail_probability(level * variant_weight, signed_bias) / special.ndtr(signed_bias)

    # Mixing in a weight of 1 bounds the importance ratio of a variant whose weight rises with its peak.
    level, proposal_weight = LEVELS[level_index], (weight + 1) / 2
    proposal = compute_pass_probability(level, proposal_weight)
    peaks, window_totals = sample_peak_per_window(target.genome_position, pairing.is_eligible, proposal, target.rng)
    peak_abs_z = sample_significant_z((level * proposal_weight)[peaks], target.rng, len(peaks), signed_bias[peaks])
    weight_with_peaks = fit_weights(*pairing.compute_statistics(peaks, peak_abs_z))

    # Many peaks change the normalisation more than a single one would. The windows between them give the factor.
    is_above_floor = weight >= np.quantile(weight[pairing.is_eligible], 0.75)
    is_between_peaks = pairing.is_eligible & is_above_floor & (window % 2 == 1)
    weight_with_peaks = weight_with_peaks * np.median(weight[is_between_peaks] / weight_with_peaks[is_between_peaks])

    window_rates = window_totals * (compute_pass_probability(level, weight_with_peaks) / proposal)[peaks]
    locus_fractions = _compute_relative_locus_fractions(pairing, peaks, level_index[peaks], weight_with_peaks)
    variant_rates, locus_rates = [], []
    for index, threshold in enumerate(LEVELS):
        is_at_level = level_index[peaks] == index
        proposal_total, unweighted_total = (
            compute_pass_probability(threshold, item) @ pairing.is_eligible for item in (proposal_weight, 1)
        )
        peak_rates = window_rates[is_at_level] * proposal_total / window_totals[is_at_level].sum()
        variant_rates.append([peak_rates.sum(), unweighted_total])
        locus_rates.append([peak_rates @ locus_fractions[is_at_level], unweighted_total])
    loci = target.count_loci(pairing.signal, raw, raw + np.log10(weight))
    # Locus fractions assume an unbiased null.
    return loci | {"false_positives": variant_rates + ([] if np.any(pairing.bias) else locus_rates)}


def _compute_relative_locus_fractions(
    pairing: Pairing | CarrierPairing, peaks: Ints, level_indices: Ints, weight: Floats
) -> Floats:
    """Return each peak's fraction of a false locus, divided by the mean fraction of an unweighted false positive."""
    if isinstance(pairing, CarrierPairing):
        return np.ones(len(peaks))  # its uncommon variants have no LD
    target = pairing.target
    genome = NullGenome(target.genome_position, target.linkage, target.sample_noise())
    unweighted = genome.estimate_false_loci(
        target.is_null, np.ones((1, len(weight))), LEVELS, UNWEIGHTED_PEAK_COUNT, target.rng
    )
    unweighted_fraction = unweighted / target.is_null.sum()
    fractions = genome.compute_locus_fractions(peaks, weight[None], LEVELS, target.rng) / unweighted_fraction
    return fractions[np.arange(len(peaks)), level_indices, 0]


def format_tables(results: list[dict[str, Any]]) -> dict[str, str]:
    """Each program has its own table, so a run without `--peers` keeps that of sfFDR."""
    rate_labels = [f"{unit}, {format_level(level)}" for unit in ("Variants", "Loci") for level in LEVELS]
    tables = {}
    for program, program_results in group_rows(results, "program").items():
        scenarios = group_rows(program_results, "scenario").items()
        if program == "joint":
            header = ["Pairing", "True loci", *rate_labels]
            rows = [_format_joint_row(name, traits, len(header)) for name, traits in scenarios]
        else:
            header = [program, "True loci", f"Variants, {format_level(PEER_LEVEL)}", "False loci, counted"]
            rows = [_format_peer_row(name, traits) for name, traits in scenarios]
        tables[f"related traits with {program}"] = format_markdown_table(header, rows)
    return tables


def _format_joint_row(name: str, traits: list[dict[str, Any]], column_count: int) -> list[str]:
    weighted, unweighted = np.transpose([trait["false_positives"] for trait in traits])
    gain = format_gain([trait["true loci"] for trait in traits])
    row = [name, gain, *map(format_ratio, weighted, unweighted, strict=True)]
    return row + [""] * (column_count - len(row))


def _format_peer_row(name: str, traits: list[dict[str, Any]]) -> list[object]:
    raw_count, gained_count, lost_count = np.sum([trait["true loci"] for trait in traits], axis=0)
    gain = f"{(gained_count - lost_count) / raw_count:+.0%}".replace("-", "−")
    multiple = np.mean([trait["errors"] for trait in traits])
    return [name, gain, f"{float(f'{multiple:.2g}'):,g}", sum(trait["false loci"] for trait in traits)]
