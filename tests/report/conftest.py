"""One small lake for all tests of the report."""

import shutil
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pytest

import gwasprio_dask
from gwasprio_dask import Lake
from gwasprio_dask.lake.catalog import read_catalog
from gwasprio_dask.lake.layout import REPORT_INDEX_KEY, get_report_key, make_genes_dataset
from gwasprio_dask.lake.schemas import PAIRS
from gwasprio_dask.report import render_index_page, render_trait_page
from tests import tiny
from tests.report.helpers import RELATED_TRAIT, SPECIAL_NAME, load_current_report, replace_table


@pytest.fixture(scope="session")
def report_lake(tmp_path_factory: pytest.TempPathFactory) -> Lake:
    """`signal` has all three methods, `null` has no loci, and the trait SPECIAL_NAME has gknow as published."""
    directory = tmp_path_factory.mktemp("report")
    signal = gwasprio_dask.simulate(directory / "signal", variants=30_000)
    null = gwasprio_dask.simulate(directory / "null", "null", variants=30_000)
    annotations = {"gene_sets": (signal.gene_sets,), "scores": signal.active}
    traits = [
        gwasprio_dask.Trait(
            "signal",
            tuple(signal.studies),
            gwasprio_dask.Settings(methods=("joint", "gknow", "genowap"), threshold=1e-5, **annotations),
        ),
        gwasprio_dask.Trait("null", tuple(null.studies), gwasprio_dask.Settings(gene_sets=())),
        gwasprio_dask.Trait(
            SPECIAL_NAME,
            tuple(signal.studies),
            gwasprio_dask.Settings(
                methods=("gknow",), as_published=True, penalty=0.001, alpha=0.5, weighting="simple", **annotations
            ),
        ),
    ]
    return gwasprio_dask.run_traits(traits, directory / "lake", workers=1).lake


@pytest.fixture
def report_lake_copy(report_lake: Lake, tmp_path: Path) -> Lake:
    return gwasprio_dask.open_lake(shutil.copytree(report_lake.store.root, tmp_path / "lake"))


@pytest.fixture(scope="session")
def stress_lake(report_lake: Lake, tmp_path_factory: pytest.TempPathFactory) -> Lake:
    """`signal` with 3,000 loci, p = 1e-2000, and long gene and annotation names with special characters."""
    lake = gwasprio_dask.open_lake(shutil.copytree(report_lake.store.root, tmp_path_factory.mktemp("crowded") / "lake"))
    store, long_name = lake.store, SPECIAL_NAME + "W" * 150
    run = load_current_report(lake, "signal").runs[0]

    def rewrite_table(key: str, transform: Callable[[list[dict]], list[dict]]) -> None:
        table = store.read_table(key)
        store.write_table(key, pa.Table.from_pylist(transform(table.to_pylist()), table.schema))

    def replicate_loci(loci: list[dict]) -> list[dict]:
        statuses = ["gained"] * 300 + ["lost"] * 100 + ["kept"] * 2600
        rows = []
        for index, status in enumerate(statuses):
            locus = loci[index % len(loci)]
            overrides = {"status": status, "lead_id": f"id{index}x", "lead_pos": locus["lead_pos"] + index}
            rows.append(locus | overrides | {"nearest_genes": long_name, "reasons": SPECIAL_NAME})
        return rows

    dataset = run.manifest.dataset
    rewrite_table(dataset.get_file_key("loci"), replicate_loci)
    rewrite_table(dataset.get_file_key("points"), lambda rows: [rows[0] | {"neg_log10_p": 2000.0}, *rows[1:]])
    rewrite_table(dataset.get_file_key("enrichment"), lambda rows: [row | {"annotation": long_name} for row in rows])
    counts = {"loci": {"gained": 300, "kept": 2600, "lost": 100}}
    store.write_json(dataset.manifest_key, store.read_json(dataset.manifest_key) | counts)
    genes = run.manifest.annotations["genes"].dataset.get_file_key("annotations", "genes")
    rewrite_table(genes, lambda rows: [row | {"name": SPECIAL_NAME} for row in rows])

    def replicate_top_genes(rows: list[dict]) -> list[dict]:
        template = next(row for row in rows if row["top_gene"])
        leads = store.read_table(dataset.get_file_key("loci"), ["chrom", "lead_pos"]).to_pylist()
        return [template | lead | ({} if index % 10 else {"top_gene": long_name}) for index, lead in enumerate(leads)]

    def add_findings(rows: list[dict]) -> list[dict]:
        significant = {"effect": 0.5, "standard_error": 0.01, "neg_log10_p": 400.0, "q_value": 0.0}
        names = {"annotation": long_name, "representative": long_name, "driving_genes": long_name}
        return [
            *rows,
            *(rows[0] | significant | names | {"kind": kind} for kind in ("tissue", "cell type", "gene set")),
        ]

    snapshot = read_catalog(store)["signal"].current
    analysis = make_genes_dataset("signal", snapshot.analysis)
    rewrite_table(analysis.get_file_key("top_genes"), replicate_top_genes)
    rewrite_table(analysis.get_file_key("enrichment_tests"), add_findings)
    rewrite_table(analysis.get_file_key("genes"), lambda rows: [row | {"gene": long_name} for row in rows])
    store.write(get_report_key("signal"), render_trait_page(store, "signal", snapshot).encode())
    return lake


@pytest.fixture(scope="session")
def related_lake(tmp_path_factory: pytest.TempPathFactory) -> Lake:
    """`signal` run with the one related trait RELATED_TRAIT."""
    directory = tmp_path_factory.mktemp("related")
    files = gwasprio_dask.simulate(directory, variants=40_000, related=1, genetic_correlation=0.9, overlap=0.3)
    gwasprio_dask.ingest(files.related[0], directory / "lake", trait=RELATED_TRAIT)
    options = {"gene_sets": (), "builtin_features": False, "threshold": 1e-5}
    return gwasprio_dask.run(files.studies[0], directory / "lake", trait="signal", related=["*"], **options).lake


@pytest.fixture(scope="session")
def many_traits_lake(tmp_path_factory: pytest.TempPathFactory) -> Lake:
    """30 tiny traits. t00 and t01 use t02, leave out t03, and gain their loci on chromosome 1.

    The studies are too small for a related trait to be used, so those outcomes are written into the stored tables.
    """
    directory = tmp_path_factory.mktemp("many")
    files = [tiny.write_study(directory / f"t{seed:02}.tsv", seed) for seed in range(30)]
    options = tiny.write_annotations(directory / "annotations") | {"threshold": 1e-4, "workers": 1}
    gwasprio_dask.run(files[2:], directory / "lake", methods="genowap", **options)
    options |= {"gene_sets": (), "builtin_features": False, "related": ["t0[23]"]}
    lake = gwasprio_dask.run(files[:2], directory / "lake", methods="joint", **options).lake
    store, catalog = lake.store, read_catalog(lake.store)
    bounds = {"error_correlation": 0.3, "error_correlation_low": 0.2, "error_correlation_high": 0.4, "signed": True}
    pairs = [
        {"related": "t02", "matched": 1800, "worth": 1.5, "used": True, "folds": 3} | bounds,
        {"related": "t03", "used": False, "folds": 0, "why_not": "it looks filtered by p-value"},
    ]
    for trait in ("t00", "t01"):
        dataset = load_current_report(lake, trait).runs[0].manifest.dataset
        replace_table(store, dataset, "pairs", pa.Table.from_pylist(pairs, PAIRS))
        loci = store.read_table(dataset.get_file_key("loci"))
        rows = [row | {"status": "gained" if row["chrom"] == "1" else "kept"} for row in loci.to_pylist()]
        replace_table(store, dataset, "loci", pa.Table.from_pylist(rows, loci.schema))
    pages = {"t00": get_report_key("t00")}
    store.write(pages["t00"], render_trait_page(store, "t00", catalog["t00"].current).encode())
    store.write(REPORT_INDEX_KEY, render_index_page(store, catalog, pages).html.encode())
    return lake
