"""Rebuild the genes, gene ids and gene sets in gwasprio_dask/data, whose README describes the sources.

Usage: python scripts/make_builtin_annotations.py SOURCE_DIRECTORY
"""

import argparse
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gwasprio_dask.formats import reference_data, text
from gwasprio_dask.formats.annotation_table import open_annotation_table
from gwasprio_dask.formats.genes.gene_table import parse_gene_table
from gwasprio_dask.genome import BUILDS


def main(source_directory: Path) -> None:
    ids = text.read_table(source_directory / "genes/entrez_symbol_ensembl.tsv.gz").to_pylist()
    refseq = {
        build: parse_gene_table(open_annotation_table(source_directory / f"genes/refseq_genes.{build}.gtf.gz"))[0]
        for build in BUILDS
    }

    ensembl_by_entrez = build_unambiguous_map((row["entrez"], row["ensembl"]) for row in ids)
    for build, genes in refseq.items():
        ensembl = pa.array(map(ensembl_by_entrez.get, genes["entrez"].to_pylist()), pa.string())
        write_table(
            genes.drop_columns(["gene", "ensembl"]).append_column("ensembl", ensembl),
            reference_data.get_genes_path(build),
        )

    coding_pairs = [(gene["name"].upper(), gene["entrez"]) for genes in refseq.values() for gene in genes.to_pylist()]
    coding_ids = {entrez for _, entrez in coding_pairs}
    all_pairs = [(row[key].upper(), row["entrez"]) for row in ids for key in ("symbol", "ensembl")] + coding_pairs
    # A name that a protein-coding gene shares with a read-through or a pseudogene maps to the coding gene.
    entrez_by_name = build_unambiguous_map(all_pairs) | build_unambiguous_map(
        pair for pair in all_pairs if pair[1] in coding_ids
    )
    identifiers = sorted(entrez_by_name)
    write_table(
        pa.table({"identifier": identifiers, "entrez": [entrez_by_name[key] for key in identifiers]}),
        reference_data.get_gene_ids_path(),
    )

    write_table(
        read_go_sets(source_directory / "gene_sets/go_bp.entrez.gmt.gz"),
        reference_data.get_gene_sets_path(),
        use_dictionary=True,
    )


def build_unambiguous_map(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return a dictionary of the keys in `pairs` that have exactly one value."""
    values = defaultdict(set)
    for key, value in pairs:
        if key not in text.MISSING_VALUES and value not in text.MISSING_VALUES:
            values[key].add(value)
    return {key: candidates.pop() for key, candidates in values.items() if len(candidates) == 1}


def read_go_sets(path: Path) -> pa.Table:
    terms = (line.split("\t") for line in text.read_lines(path))
    return pa.Table.from_pylist(
        [{"gene_set": f"{term} {name}", "member": gene} for term, name, *genes in terms for gene in genes]
    )


def write_table(table: pa.Table, path: Path, *, use_dictionary: bool = False) -> None:
    pq.write_table(
        table, path, compression="zstd", compression_level=19, use_dictionary=use_dictionary, store_schema=False
    )
    print(f"{path.name}: {len(table):,} rows, {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the directory that contains genes/ and gene_sets/")
    main(parser.parse_args().source)
