"""CPU time of the gene analysis for a further trait: the annotations are prepared and loaded already.

Usage: OPENBLAS_NUM_THREADS=1 python benchmarks/genes.py [--variants N]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa

from gwasprio_dask.features.annotations import Annotations, PreparedAnnotation
from gwasprio_dask.features.preparation import PREPARERS
from gwasprio_dask.features.variants import Variants
from gwasprio_dask.formats import reference_data
from gwasprio_dask.genes.analysis import analyse_genes
from gwasprio_dask.genes.association import compute_gene_associations
from gwasprio_dask.genes.causal import rank_candidate_genes
from gwasprio_dask.genome import get_chromosome_length
from gwasprio_dask.lake.layout import Dataset
from gwasprio_dask.lake.opening import create_store
from gwasprio_dask.stats.pvalues import from_two_sided_z

LOCUS_COUNT, TRAIT_COUNT = 500, 4


def main(variant_count: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        genes = prepare_annotation(directory, "genes", [reference_data.get_genes_path("GRCh37")])
        paths = [reference_data.get_gene_values_path(), reference_data.get_gene_collections_path()]
        features, seconds = measure_cpu(lambda: prepare_annotation(directory, "gene_features", paths, genes))
        print(f"preparation, once for a lake: {seconds:.2f} s")
        annotations = Annotations("GRCh37", genes, gene_features=features)
        for seed in range(TRAIT_COUNT):
            steps = measure_trait(annotations, simulate_study(annotations, variant_count, seed))
            breakdown = ", ".join(f"{name} {seconds:.2f}" for name, seconds in steps.items())
            print(f"{'further' if seed else 'first'} trait: {sum(steps.values()):.2f} s ({breakdown})")


def prepare_annotation(directory: str, kind: str, paths: list[Path], *inputs: PreparedAnnotation) -> PreparedAnnotation:
    store, dataset = create_store(directory), Dataset("annotations", (kind, "benchmark"))

    def save_table(name: str, table: pa.Table) -> None:
        store.write_table(dataset.get_file_key("annotations", name), table, use_dictionary=False)

    store.write_json(dataset.manifest_key, PREPARERS[kind](save_table, paths, *inputs))
    return PreparedAnnotation(store, dataset)


def simulate_study(annotations: Annotations, variant_count: int, seed: int) -> list[Variants]:
    """Return a study whose z has a larger variance after genes of the liver, so that there are findings to group."""
    rng, features = np.random.default_rng(seed), annotations.load_gene_features()
    sd_by_gene = 1 + np.maximum(features.values[features.names.index("liver")], 0)
    lengths = {chrom: get_chromosome_length(chrom, "GRCh37") for chrom in reference_data.MAPPED_CHROMOSOMES}
    study = []
    for chrom, length in lengths.items():
        pos = np.sort(rng.integers(1, length, variant_count * length // sum(lengths.values()), dtype=np.int32))
        genes = annotations.get_chromosome_genes(chrom)
        z = rng.normal(0, sd_by_gene[genes.index[genes.first_base.searchsorted(pos) - 1]])
        study.append(Variants(chrom, pos, from_two_sided_z(z), np.arange(len(pos))))
    return study


def measure_trait(annotations: Annotations, study: list[Variants]) -> dict[str, float]:
    associations, test_seconds = measure_cpu(
        lambda: pa.concat_tables(compute_gene_associations(v, annotations.get_chromosome_genes(v.chrom)) for v in study)
    )
    analysis, analysis_seconds = measure_cpu(lambda: analyse_genes(annotations, associations))
    lead_genes = analysis.genes.sort_by([("neg_log10_p", "descending")])[:LOCUS_COUNT]
    loci = pa.table({"chrom": lead_genes["chrom"], "lead_pos": lead_genes["first_base"]})
    _, ranking_seconds = measure_cpu(lambda: rank_candidate_genes(loci, analysis.genes))
    return {"gene tests": test_seconds, "enrichment and scores": analysis_seconds, "candidates": ranking_seconds}


def measure_cpu[Result](function: Callable[[], Result]) -> tuple[Result, float]:
    start = time.process_time()
    return function(), time.process_time() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variants", type=int, default=1_000_000)
    main(parser.parse_args().variants)
