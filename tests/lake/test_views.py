"""The views that join loci to genes, and to each other."""

import gwasprio_dask as gwasprio
from gwasprio_dask.features.annotations import load_run_annotations
from gwasprio_dask.lake.layout import make_run_dataset
from gwasprio_dask.lake.manifests import read_run_manifest
from gwasprio_dask.lake.views import VIEWS
from tests import tiny


def test_every_view_has_build_column_even_in_empty_lake(tiny_run, tmp_path):
    empty_lake = tiny_run(tmp_path / "absent.tsv", check=False).lake
    assert [view for view in VIEWS if "build" not in empty_lake.sql(f"FROM {view}").column_names] == []
    for name, build in (("a", "GRCh37"), ("b", "GRCh38")):
        lake = tiny_run(tiny.write_study(tmp_path / f"{name}.tsv"), build=build).lake
    for view in ("sumstats", "results", "loci", "locus_genes", "all_results", "all_loci", "runs"):
        actual = lake.sql(f"SELECT DISTINCT trait, build FROM {view} ORDER BY 1")
        assert actual.to_pydict() == {"trait": ["a", "b"], "build": ["GRCh37", "GRCh38"]}


def test_locus_genes_joins_loci_to_genes_and_gene_sets(tiny_run, tmp_path):
    lake = tiny_run(tiny.write_study(tmp_path / "a.tsv"), methods="gknow").lake
    coefficients = {row["annotation"]: row["coefficient"] for row in lake.enrichment("a").to_pylist()}
    expected = []
    for locus in lake.loci("a").to_pylist():
        gene_index, offset_in_gene = divmod(locus["lead_pos"] - tiny.FIRST_GENE, tiny.GENE_SPACING)
        gene, gene_set, distance = (
            f"G{locus['chrom']}X{gene_index}",
            f"set {gene_index % 6}",
            max(offset_in_gene - 20_000, 0),
        )
        expected.append((locus["lead_pos"], gene, distance, gene_set, coefficients.get(gene_set)))
    actual = lake.sql("SELECT lead_pos, gene, distance, gene_set, coefficient FROM locus_genes").to_pylist()
    assert len(expected) > 5
    assert coefficients["set 0"] > 0
    assert sorted(tuple(row.values()) for row in actual) == sorted(expected)


def test_locus_genes_of_joint_lists_the_builtin_gene_sets(simulated, tmp_path):
    lake = gwasprio.run(simulated.studies[0], tmp_path / "lake", report=False).lake
    (row,) = lake.sql("SELECT gene, gene_set FROM locus_genes WHERE gene_set IS NOT NULL LIMIT 1").to_pylist()
    run = read_run_manifest(lake.store, make_run_dataset("joint", "study_1", lake.manifest("study_1")["run"]))
    features = load_run_annotations(lake.store, run).load_gene_features()
    members = features.memberships[[features.names[len(features.values) :].index(row["gene_set"])]].indices
    assert row["gene"] in features.genes["name"].take(members).to_pylist()


def test_shared_loci_are_paired_only_within_a_build(tiny_run, tmp_path):
    for name, seed, build in (("a", 0, "GRCh37"), ("b", 1, "GRCh37"), ("c", 0, "GRCh38")):
        lake = tiny_run(tiny.write_study(tmp_path / f"{name}.tsv", seed), methods="gknow", build=build).lake
    called = {
        trait: [(row["chrom"], row["lead_pos"]) for row in lake.loci(trait).to_pylist() if row["status"] != "lost"]
        for trait in "ab"
    }
    nearby_pairs = [(a, b) for a in called["a"] for b in called["b"] if a[0] == b[0] and abs(a[1] - b[1]) <= 500_000]
    shared = lake.sql("SELECT trait, other_trait, count(*) AS n, bool_or(borrowed) AS b FROM shared_loci GROUP BY ALL")
    assert nearby_pairs
    assert sorted(tuple(row.values()) for row in shared.to_pylist()) == [
        ("a", "b", len(nearby_pairs), False),
        ("b", "a", len(nearby_pairs), False),
    ]
