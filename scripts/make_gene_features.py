"""Rebuild gwasprio_dask/data/gene_features, whose README describes the sources.

Usage: python scripts/make_gene_features.py SOURCE_DIRECTORY
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gwasprio_dask.formats import reference_data, text
from gwasprio_dask.formats.genes.identifiers import map_to_entrez, normalise_names
from gwasprio_dask.formats.text.dialect import sniff_dialect

EXPRESSION_FILES = {"tissue": "gene_scores/hpa_tissues.tsv.gz", "cell type": "gene_scores/hpa_cell_types.tsv.gz"}
CONSTRAINT_COLUMNS = {"pLI": "pLI", "loeuf": "LOEUF", "mis_z": "missense z"}
MIN_SET_SIZE = 5


def main(source_directory: Path) -> None:
    write_table(
        build_gene_sets(source_directory),
        reference_data.get_gene_collections_path(),
        use_dictionary=False,
        column_encoding={"entrez.list.element": "DELTA_BINARY_PACKED"},
    )
    write_table(build_gene_values(source_directory), reference_data.get_gene_values_path())


def build_gene_sets(source_directory: Path) -> pa.Table:
    """Return a row for each set, with the sorted Entrez ids of its genes."""
    go = pq.read_table(reference_data.get_gene_sets_path())
    reactome = read_source(source_directory / "gene_sets/reactome_2022.tsv.gz")
    mouse = read_source(source_directory / "gene_sets/mouse_phenotypes.tsv.gz")
    collections = (
        (go["gene_set"], go["member"]),
        (pc.binary_join_element_wise(reactome["id"], reactome["name"], " "), reactome["symbol"]),
        (pc.binary_join_element_wise(mouse["mp"], "mouse", mouse["name"], " "), mouse["entrez"]),
    )
    members = defaultdict(set)
    for names, genes in collections:
        for name, entrez in zip(names.to_pylist(), map_to_entrez(normalise_names(genes)).to_pylist(), strict=True):
            if entrez:
                members[name.strip()].add(int(entrez))
    names = sorted(name for name, genes in members.items() if len(genes) >= MIN_SET_SIZE)
    return pa.table(
        {"name": names, "entrez": pa.array([sorted(members[name]) for name in names], pa.list_(pa.int32()))}
    )


def build_gene_values(source_directory: Path) -> pa.Table:
    """Return a row for each Entrez id, and a column named "KIND: NAME" for each measurement."""
    tables = []
    for kind, file in EXPRESSION_FILES.items():
        rows = read_by_entrez(source_directory / file)
        columns = {"entrez": rows["entrez"]}
        for name in rows.drop_columns(["entrez", "ensembl", "symbol"]).column_names:
            steps = np.log2(1 + np.asarray(text.to_float(rows[name]))) * reference_data.STEPS_PER_DOUBLING
            columns[f"{kind}: {name}"] = pa.array(np.rint(steps), from_pandas=True).cast(pa.uint8())
        tables.append(pa.table(columns))
    rows = read_by_entrez(source_directory / "genes/gnomad_constraint.tsv.gz")
    constraint = {
        f"constraint: {name}": pc.round(text.to_float(rows[column]), 2).cast(pa.float32())
        for column, name in CONSTRAINT_COLUMNS.items()
    }
    values = pa.table({"entrez": rows["entrez"]} | constraint)
    for table in tables:
        values = values.join(table, "entrez", join_type="full outer")
    return values.sort_by("entrez")


def read_by_entrez(path: Path) -> pa.Table:
    """Read a table with the columns ensembl and symbol, and keep the first row of each Entrez id."""
    rows = read_source(path)
    entrez = pc.coalesce(map_to_entrez(rows["ensembl"]), map_to_entrez(rows["symbol"])).cast(pa.int32())
    rows = rows.append_column("entrez", entrez).filter(entrez.is_valid())
    return rows.take(np.unique(rows["entrez"], return_index=True)[1])


def read_source(path: Path) -> pa.Table:
    return text.read_table(sniff_dialect(path, header=True))


def write_table(table: pa.Table, path: Path, **options: object) -> None:
    pq.write_table(table, path, compression="zstd", compression_level=15, store_schema=False, **options)
    print(f"{path.name}: {len(table):,} rows, {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the directory that contains genes/, gene_sets/ and gene_scores/")
    main(parser.parse_args().source)
