"""True loci of polygenic traits at 5e-8 and at a false discovery rate, compared with IHW."""

from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks.measure import PEERS_DIRECTORY, measure_command
from benchmarks.validation.error_rates import load_panel
from benchmarks.validation.harness import (
    LOCUS_RULES,
    Workspace,
    count_changed_loci,
    estimate_ratio,
    format_gain,
    format_markdown_table,
    group_rows,
    iter_chromosome_scans,
    make_seeds,
)
from benchmarks.validation.null_peaks import MAX_NULL_Z
from gwasprio_dask.features.variants import Variants
from gwasprio_dask.genome import CHROMOSOMES
from gwasprio_dask.loci.call import LocusCaller, call_weighted_loci, find_weighted_candidates, select_weighted_shortlist
from gwasprio_dask.simulation.files import build_study_table, write_annotations
from gwasprio_dask.simulation.traits import SimulatedTrait, draw_trait
from gwasprio_dask.simulation.variants import CHROMOSOME_STRIDE, draw_map_variants
from gwasprio_dask.stats.arrays import Floats, Ints
from gwasprio_dask.stats.pvalues import from_two_sided_z, to_p

VARIANT_COUNT, RARE_FRACTION, FDR = 300_000, 0.3, 0.1
TRAIT_COUNTS = {"Map": 5, "Map, useless annotations": 4, "Genotypes": 10}
IHW_SCENARIOS = ("Map", "Genotypes")
MAP_CAUSAL_COUNT, GENOTYPES_CAUSAL_COUNT = 2000, 250


def list_jobs(scale: float) -> list[tuple[Any, ...]]:
    return [(name, seed, "gwasprio") for name, count in TRAIT_COUNTS.items() for seed in make_seeds(count, scale)]


def list_peer_jobs(scale: float) -> list[tuple[Any, ...]]:
    return [(name, seed, "IHW") for name, seed, _ in list_jobs(scale) if name in IHW_SCENARIOS]


def run_job(workspace: Workspace, scenario: str, seed: int, program: str) -> dict[str, Any]:
    rng = np.random.default_rng([seed, *scenario.encode()])
    design = "unrelated" if "useless" in scenario else "polygenic"
    if scenario == "Genotypes":
        population = draw_trait(
            load_panel(workspace.data_directory, "eur_chr17-22"), design, rng, causal_variants=GENOTYPES_CAUSAL_COUNT
        )
    else:
        population = draw_trait(
            draw_map_variants(VARIANT_COUNT, rng, RARE_FRACTION), design, rng, causal_variants=MAP_CAUSAL_COUNT
        )
    z, genome_position = population.draw_replicate(rng).z, population.coordinates
    raw, is_associated = from_two_sided_z(z), np.abs(population.expected_z) > MAX_NULL_Z

    def call_fdr_loci(weight: Floats) -> pa.Table:
        return _call_fdr_loci(genome_position, raw, weight)

    def count_true_and_false(leads: pa.Table) -> list[int]:
        rows = np.searchsorted(genome_position, _get_lead_positions(leads))
        return [is_associated[rows].sum(), (~is_associated[rows]).sum()]

    if program == "IHW":
        threshold_weights, fdr_weights = _run_ihw(workspace, population, raw)
        weights, leads = {"IHW": threshold_weights}, {"IHW": call_fdr_loci(fdr_weights)}
    else:
        weights, leads = _run_gwasprio(workspace, population, z)
    unweighted = count_true_and_false(call_fdr_loci(np.ones(len(z))))
    return {
        "scenario": scenario,
        "program": program,
        "loci": {
            label: count_changed_loci(genome_position, raw, raw + np.log10(weight), is_associated)
            for label, weight in weights.items()
        },
        "fdr": {label: count_true_and_false(lead_table) for label, lead_table in leads.items()},
        "unweighted": unweighted,
    }


def _run_gwasprio(
    workspace: Workspace, population: SimulatedTrait, z: Floats
) -> tuple[dict[str, Floats], dict[str, pa.Table]]:
    """Return each run's weights, and the loci that `--fdr` calls."""
    study, files = build_study_table(population, z), write_annotations(population, str(workspace.directory))
    annotations = {"gene_sets": files.gene_sets, "tracks": [files.active, files.decoy]}
    weights, leads = {}, {}
    for label, options in {"`joint`, no options": {}, "`joint`, with the annotations": annotations}.items():
        trait = workspace.run_study(study, fdr=FDR, **options)
        loci = workspace.lake.loci(trait)
        weights[label], leads[label] = workspace.read_weights(trait), loci.filter(loci["q_value"].is_valid())
    gknow = workspace.run_study(study, gene_sets=files.gene_sets, methods=["gknow"])
    return weights | {"`gknow`, with the gene sets": workspace.read_weights(gknow)}, leads


def _call_fdr_loci(coordinates: Ints, raw: Floats, weight: Floats) -> pa.Table:
    """Return the loci that `--fdr` calls with the given weights."""
    caller, candidates = LocusCaller(LOCUS_RULES, len(coordinates), FDR), []
    for start, scan in iter_chromosome_scans(coordinates, raw, raw + np.log10(weight)):
        rows = np.arange(len(scan.pos))
        columns = {"row": rows, "pos": scan.pos, "neg_log10_p": scan.raw, "weighted_neg_log10_p": scan.weighted}
        columns |= dict.fromkeys(["variant_id", "flag", "info", "n", "mhc"], pa.nulls(len(rows)))
        shortlist = select_weighted_shortlist(pa.table(columns | {"weight": weight[start + rows]}), caller)
        variants = Variants(scan.chrom, scan.pos, scan.raw, rows)
        candidates.append(find_weighted_candidates(variants, shortlist, caller, lambda leads: [[]] * len(leads)))
    loci = call_weighted_loci(candidates, caller)
    return loci.filter(loci["q_value"].is_valid())


def _get_lead_positions(leads: pa.Table) -> Ints:
    chrom = np.array([CHROMOSOMES.index(name) for name in leads["chrom"].to_pylist()], dtype=np.int64)
    return chrom * CHROMOSOME_STRIDE + leads["lead_pos"].to_numpy()


def _run_ihw(workspace: Workspace, population: SimulatedTrait, raw: Floats) -> Floats:
    """IHW takes one covariate. It gets the allele frequency, on which every simulated effect depends."""
    study = {
        "chrom": population.coordinates // CHROMOSOME_STRIDE + 1,
        "p": to_p(raw),
        "covariate": population.sites.heterozygosity,
    }
    csv.write_csv(pa.table(study), workspace.directory / "p.csv")
    measure_command(
        "Rscript", PEERS_DIRECTORY / "ihw.R", workspace.directory / "p.csv", workspace.directory / "weights.csv", FDR
    )
    return np.maximum(np.loadtxt(workspace.directory / "weights.csv", delimiter=",").T, 1e-300)


def format_tables(results: list[dict[str, Any]]) -> dict[str, str]:
    """Each program has its own table, so a run without `--peers` keeps that of IHW."""
    header = ["Traits", "Weights", "True loci at 5e-8", f"True loci at `--fdr {FDR}`", "False discovery rate"]
    tables = {}
    for program, program_results in group_rows(results, "program").items():
        rows = []
        for scenario, traits in group_rows(program_results, "scenario").items():
            if program == "gwasprio":
                rows.append(_format_unweighted_row(scenario, traits))
            rows += [_format_weighted_row(scenario, label, traits) for label in traits[0]["loci"]]
        tables[f"gain of {program}"] = format_markdown_table(header, rows)
    return tables


def _format_unweighted_row(scenario: str, traits: list[dict[str, Any]]) -> list[str]:
    raw_counts = [next(iter(trait["loci"].values()))[0] for trait in traits]
    true_counts, false_counts = np.transpose([trait["unweighted"] for trait in traits])
    means = [f"{np.mean(counts):.0f} per trait" for counts in (raw_counts, true_counts)]
    return [scenario, "None", *means, _format_false_fraction(true_counts, false_counts)]


def _format_weighted_row(scenario: str, label: str, traits: list[dict[str, Any]]) -> list[str]:
    row = [scenario, label, format_gain([trait["loci"][label] for trait in traits])]
    if label not in traits[0]["fdr"]:
        return [*row, "", ""]
    raw_counts = [trait["unweighted"][0] for trait in traits]
    true_counts, false_counts = np.transpose([trait["fdr"][label] for trait in traits])
    gain = format_gain(np.transpose([raw_counts, true_counts, raw_counts]))
    return [*row, gain, _format_false_fraction(true_counts, false_counts)]


def _format_false_fraction(true_counts: Ints, false_counts: Ints) -> str:
    return "{:.1f} ± {:.1f}%".format(*estimate_ratio(100 * false_counts / np.maximum(true_counts + false_counts, 1)))
