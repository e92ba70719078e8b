"""Writes a simulated study, its annotations and its ground truth in the formats of real inputs."""

import os
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv
from xopen import xopen

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats.sumstats import get_sidecar_name
from gwasprio_dask.genome import BUILDS, Build
from gwasprio_dask.lake.filesystems import stage_output_file
from gwasprio_dask.lake.sources import fetch_input_file
from gwasprio_dask.loci.ld_panel import find_panel_files, read_plink
from gwasprio_dask.settings import Connectivity, Design
from gwasprio_dask.simulation.traits import SimulatedTrait, draw_trait
from gwasprio_dask.simulation.variants import (
    CHROMOSOME_STRIDE,
    DEFAULT_BUILD,
    MIN_VARIANTS,
    draw_map_variants,
    read_panel_variants,
)
from gwasprio_dask.stats.arrays import Floats, Ints
from gwasprio_dask.stats.pvalues import from_two_sided_z

_DEFAULT_VARIANT_COUNT = 200_000


@dataclass(frozen=True)
class SimulatedFiles:
    studies: list[str]
    gene_sets: str
    active: str
    decoy: str
    causal: str
    truth: str
    related: list[str] = field(default_factory=list)


def simulate(
    out: str | os.PathLike[str],
    design: Design = "polygenic",
    *,
    variants: int | None = None,
    replicates: int = 1,
    connectivity: Connectivity = "moderate",
    seed: int = 1,
    build: Build | None = None,
    ld_panel: str | os.PathLike[str] | None = None,
    rare: float = 0,
    causal_variants: int | None = None,
    related: int = 0,
    genetic_correlation: float = 0.7,
    overlap: float = 0,
    phenotypic_correlation: float | None = None,
) -> SimulatedFiles:
    """Write GWAS-SSF studies of one trait in independent samples, with its annotations and its ground truth.

    Parameters
    ----------
    out
        A directory or an s3:// prefix.
    design, connectivity
        The kind of trait, and how tightly the gene sets of the paper's designs connect their genes.
    variants
        200,000 by default. A panel is thinned to this many, and is otherwise used in full.
    replicates
        The number of independent samples of the trait.
    seed
        The same seed gives byte-identical files.
    build
        GRCh37 by default. A panel's is inferred.
    ld_panel
        The prefix of PLINK files, whose variants, frequencies and LD replace those of the built-in map.
    rare
        The fraction of variants whose minor allele frequency is from 0.1% to 1%.
    causal_variants
        The causal variant count of a polygenic trait; one for every 2.4 Mb by default.
    related, genetic_correlation
        The number of other traits to write, and the genetic correlation of each with the first.
    overlap, phenotypic_correlation
        The fraction of each related trait's sample that is in the first study, and the correlation of the traits in
        those samples (default: `genetic_correlation`). Their product is the correlation of the studies' errors.
    """
    if phenotypic_correlation is None:
        phenotypic_correlation = genetic_correlation
    for option, value, choices in (
        ("design", design, get_args(Design)),
        ("connectivity", connectivity, get_args(Connectivity)),
        ("build", build or DEFAULT_BUILD, BUILDS),
    ):
        if value not in choices:
            raise InputError(f"{option} cannot be {value!r}. Choose one of {', '.join(choices)}.")
    has_enough_variants = variants is None or variants >= MIN_VARIANTS
    constraints = {
        f"variants must be at least {MIN_VARIANTS:,}, got {variants}": has_enough_variants,
        f"replicates must be at least 1, got {replicates}": replicates >= 1,
        f"related cannot be negative, got {related}": related >= 0,
        f"seed cannot be negative, got {seed}": seed >= 0,
        f"rare must lie in [0, 1], got {rare}": 0 <= rare <= 1,
        f"ld_panel has its own frequencies, so rare must be 0, got {rare}": not (ld_panel and rare),
        f"genetic_correlation must lie in [-1, 1], got {genetic_correlation}": -1 <= genetic_correlation <= 1,
        f"phenotypic_correlation must lie in [-1, 1], got {phenotypic_correlation}": -1 <= phenotypic_correlation <= 1,
        f"overlap must lie in [0, 1], got {overlap}": 0 <= overlap <= 1,
    }
    for message, is_satisfied in constraints.items():
        if not is_satisfied:
            raise InputError(f"{message}.")

    output_directory, rng = os.fspath(out), np.random.default_rng(seed)
    with ExitStack() as stack:
        if ld_panel:
            prefix = os.fspath(ld_panel).removesuffix(".bed")
            local_paths = find_panel_files(prefix, lambda location: stack.enter_context(fetch_input_file(location)))
            sites = read_panel_variants(read_plink(*local_paths), variants, rng, build)
        else:
            sites = draw_map_variants(variants or _DEFAULT_VARIANT_COUNT, rng, rare, build or DEFAULT_BUILD)
        population = draw_trait(sites, design, rng, connectivity, causal_variants)
        files = replace(
            write_annotations(population, output_directory),
            studies=_list_study_locations(output_directory, "study", replicates),
            related=_list_study_locations(output_directory, "related", related),
        )
        _write_studies(population, files, seed, genetic_correlation, overlap * phenotypic_correlation)
    return files


def _write_studies(
    population: SimulatedTrait, files: SimulatedFiles, seed: int, genetic_correlation: float, rho: float
) -> None:
    """Write each study from its own random stream, so that requesting more studies does not change earlier ones."""
    first_study = population.draw_replicate(np.random.default_rng([seed, 0, 1]))
    write_study(population, first_study.z, files.studies[0])
    for index, location in enumerate(files.studies[1:], 1):
        write_study(population, population.draw_replicate(np.random.default_rng([seed, index, 1])).z, location)
    for index, location in enumerate(files.related):
        rng = np.random.default_rng([seed, index, 2])
        related_trait = population.draw_related_trait(genetic_correlation, rng)
        write_study(related_trait, related_trait.draw_replicate(rng, first_study, rho).z, location)


def write_annotations(population: SimulatedTrait, output_directory: str) -> SimulatedFiles:
    files = SimulatedFiles(
        studies=[],
        gene_sets=f"{output_directory}/gene_sets.gmt",
        active=f"{output_directory}/active.bed",
        decoy=f"{output_directory}/decoy.bed",
        causal=f"{output_directory}/causal.tsv",
        truth=f"{output_directory}/truth.parquet",
    )
    symbols = np.array(population.genes["name"].to_pylist())
    lines = (
        "\t".join([f"pathway_{index + 1}", "true" if index in population.true_sets else "null", *symbols[genes]])
        for index, genes in enumerate(population.gene_sets)
    )
    with stage_output_file(files.gene_sets) as path:
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    for name, location in {"active": files.active, "decoy": files.decoy}.items():
        first, last = population.tracks[name].T
        bed = pa.table(
            {
                "chrom": _get_chromosome_names(first),
                "start": first % CHROMOSOME_STRIDE - 1,
                "end": last % CHROMOSOME_STRIDE,
            }
        )
        _write_tsv(bed, location, header=False)

    causal = np.zeros(len(population.coordinates), dtype=bool)
    causal[population.causal] = True
    truth = pa.table(
        {
            "chrom": _get_chromosome_names(population.coordinates),
            "pos": population.coordinates % CHROMOSOME_STRIDE,
            "causal": causal,
            "expected_z": population.expected_z,
            "relative_prior": population.prior / population.prior.mean(),
        }
    )
    _write_tsv(truth.filter(causal).select(["chrom", "pos", "expected_z"]), files.causal)
    with stage_output_file(files.truth) as path:
        pq.write_table(truth, path)
    return files


def build_study_table(population: SimulatedTrait, z: Floats) -> pa.Table:
    """Return the statistics in the columns of GWAS-SSF, rounded as a GWAS program would round them."""
    sites = population.sites
    standard_error = 1 / (np.sqrt(sites.heterozygosity * population.sample_size) * sites.attenuation)
    return pa.table(
        {
            "chromosome": _get_chromosome_names(sites.coordinates),
            "base_pair_location": sites.coordinates % CHROMOSOME_STRIDE,
            "effect_allele": sites.effect_allele,
            "other_allele": sites.other_allele,
            "beta": np.round(z * standard_error, 6),
            "standard_error": np.round(standard_error, 6),
            "effect_allele_frequency": np.round(sites.frequency, 5),
            "neg_log_10_p_value": np.round(from_two_sided_z(z), 6),
            "variant_id": pc.binary_join_element_wise("sim", pa.array(np.arange(len(z)) + 1).cast(pa.string()), ""),
            "info": np.round(sites.info, 3),
            "n": np.round(population.sample_size * sites.sample_fraction).astype(np.int64),
        }
    )


def write_study(population: SimulatedTrait, z: Floats, location: str) -> None:
    _write_tsv(build_study_table(population, z), location)
    output_directory, _, name = location.rpartition("/")
    with stage_output_file(f"{output_directory}/{get_sidecar_name(name)}") as path:
        path.write_text(f"genome_assembly: {population.sites.build}\ncoordinate_system: 1-based\n", encoding="utf-8")


def _list_study_locations(output_directory: str, name: str, count: int) -> list[str]:
    if count == 1:
        return [f"{output_directory}/{name}.tsv.gz"]
    return [f"{output_directory}/{name}_{index + 1}.tsv.gz" for index in range(count)]


def _get_chromosome_names(coordinates: Ints) -> pa.Array:
    return pa.array(coordinates // CHROMOSOME_STRIDE + 1).cast(pa.string())


def _write_tsv(table: pa.Table, location: str, *, header: bool = True) -> None:
    options = csv.WriteOptions(include_header=header, delimiter="\t", quoting_style="none", quoting_header="none")
    with stage_output_file(location) as path, xopen(path, "wb", compresslevel=1, threads=0) as file:
        csv.write_csv(table, file, options)
