"""The gene analysis is a dataset like any other: planned, published, recomputed and maintained with its trait."""

import csv
import json
import random
from pathlib import Path

import duckdb
import pytest

import gwasprio_dask as gwasprio
from gwasprio_dask.lake.manifests import GenesManifest, InputRecord, UsedAnnotation
from gwasprio_dask.lake.sources import InputSource
from gwasprio_dask.pipeline import gene_graph
from gwasprio_dask.pipeline.annotations import Recipe
from gwasprio_dask.pipeline.plan import NEW_METHOD_REASON, explain_changes
from tests import tiny


@pytest.fixture
def study(tmp_path):
    return tiny.write_study(tmp_path / "t.tsv")


def get_analysis_id(lake):
    (analysis,) = lake.sql("SELECT DISTINCT analysis FROM genes")["analysis"].to_pylist()
    return analysis


def get_states(lake):
    return {row.method: row.state for row in lake.status()}


def rewrite_p_values(study, transform):
    """Keep the position and p of each row, with `transform` applied to p. A result of None drops the row."""
    rows = [(row[0], row[1], transform(float(row[6]))) for row in map(str.split, study.read_text().splitlines()[1:])]
    study.write_text("chrom\tpos\tp\n" + "".join(f"{chrom}\t{pos}\t{p}\n" for chrom, pos, p in rows if p is not None))


def test_every_method_gets_the_planted_genes_and_gene_set(study, tiny_run, tmp_path):
    outcome = tiny_run(study, methods=["joint", "gknow", "genowap"])
    lake, summary = outcome.lake, outcome.to_json()["traits"][0]["genes"]
    assert summary["pathways"] == ["set 0"]
    assert {int(gene.partition("X")[2]) % 6 for gene in summary["top_genes"]} == {0}
    assert len(lake.genes("t")) == len(lake.sql("FROM genes")) == summary["tested_gene_count"] == 180
    assert len(lake.enrichment_tests("t")) == len(lake.sql("FROM enrichment_tests"))
    for method in ("joint", "gknow", "genowap"):
        loci = lake.sql("FROM loci WHERE method = ?", [method])
        assert loci["top_gene"].to_pylist() == lake.loci("t", method)["top_gene"].to_pylist()
        candidates = lake.sql("FROM candidate_genes WHERE method = ?", [method])
        assert len(candidates) == len(lake.candidate_genes("t", method))
        called_count = len(loci) - loci["top_gene"].null_count
        assert sum(candidates["probability"].to_pylist()) == pytest.approx(called_count)
        assert called_count > 0

    connection = duckdb.connect().execute(lake.table_definitions())
    assert connection.sql("SELECT count(*) FROM genes").fetchall() == [(180,)]
    paths = lake.export(tmp_path / "out", format="genes", method="joint") + lake.export(
        tmp_path / "out", format="loci", method="joint"
    )
    tables = {
        Path(path).name: list(csv.DictReader(Path(path).read_text().splitlines(), delimiter="\t")) for path in paths
    }
    assert len(tables["t.genes.tsv"]) == 180
    assert len(tables["t.joint.candidate_genes.tsv"]) == len(lake.candidate_genes("t", "joint"))
    assert "set 0" in {row["annotation"] for row in tables["t.enrichment_tests.tsv"] if float(row["q_value"]) < 0.05}
    assert {row["top_gene"] or None for row in tables["t.joint.loci.tsv"]} == set(
        lake.loci("t")["top_gene"].to_pylist()
    )


def test_changed_gene_sets_recompute_only_the_analysis(study, tiny_run, tmp_path):
    lake = tiny_run(study).lake
    first_id, sets = get_analysis_id(lake), tmp_path / "annotations" / "sets.gmt"
    sets.write_text(sets.read_text().replace("set 0", "renamed"))
    assert [(row.method, row.reason) for row in lake.status() if not row.is_ok] == [("genes", "gene sets changed")]
    assert lake.export(tmp_path / "out")
    with pytest.raises(gwasprio.GwasprioError, match="gene sets changed"):
        lake.export(tmp_path / "out", format="genes")

    (trait,) = tiny_run(study).traits
    assert (trait.methods[0].state, trait.genes.state) == ("unchanged", "computed")
    assert trait.genes.record.summary.pathways == ["renamed"]
    assert f"genes/trait=t/analysis={first_id}" in [group.name for group in lake.gc(delete=True)]
    assert tiny_run(study).traits[0].genes.state == "unchanged"


def test_new_loci_reuse_the_tests_and_a_pin_restores_its_analysis(study, tiny_run, monkeypatch):
    lake = tiny_run(study).lake
    first_id, first_run, first_loci = get_analysis_id(lake), lake.manifest("t")["run"], lake.loci("t")
    monkeypatch.setattr(gene_graph, "analyse_genes", lambda *_: pytest.fail("the tests were recomputed"))
    tiny_run(study, locus_distance=50_000)
    assert get_analysis_id(lake) != first_id
    lake.pin("t", first_run)
    lake.rename("t", "u")
    lake.gc(delete=True)
    assert (get_analysis_id(lake), lake.loci("u"), lake.verify()) == (first_id, first_loci, [])


def test_a_failing_analysis_leaves_the_methods_published(study, tiny_run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(gene_graph, "analyse_genes", lambda *_: 1 / 0)
        outcome = tiny_run(study, check=False)
    assert [error.partition(":")[0] for error in outcome.errors] == ["t, genes"]
    assert get_states(outcome.lake) == {"genowap": "current", "genes": "failed"}
    assert get_states(tiny_run(study).lake) == {"genowap": "current"}


def test_a_damaged_analysis_is_reported_and_recomputed(study, tiny_run, tmp_path):
    lake = tiny_run(study).lake
    expected = lake.genes("t")
    tiny.corrupt_page(next((tmp_path / "lake" / "genes").rglob("*.parquet")))
    assert [fault.file.partition("/")[0] for fault in lake.verify(repair=True)] == ["genes"]
    assert get_states(lake) == {"genowap": "current", "genes": "damaged"}
    assert tiny_run(study).lake.genes("t") == expected


def test_a_filtered_file_gets_a_reason(study, tiny_run):
    rewrite_p_values(study, lambda p: p / 1000)
    outcome = tiny_run(study, check=False)
    assert any("pathways are not tested, since it looks filtered" in note for note in outcome.traits[0].notes)
    with pytest.raises(gwasprio.LakeError, match="looks filtered by p-value"):
        outcome.lake.genes("t")


def test_a_track_that_copies_the_p_values_is_not_tested(study, tiny_run, tmp_path):
    rows = [line.split() for line in study.read_text().splitlines()[1:]]
    track = tmp_path / "copy.tsv"
    track.write_text("chrom\tpos\tscore\n" + "".join(f"{row[0]}\t{row[1]}\t{1 - float(row[6])}\n" for row in rows))
    outcome = tiny_run(study, tracks=track)
    assert outcome.lake.sql("SELECT annotation FROM enrichment_tests WHERE kind = 'track'").to_pylist() == [
        {"annotation": "active"}
    ]
    assert outcome.traits[0].genes.record.notes == [
        "copy: score follows the study's own p-values, so its enrichment is not tested"
    ]


def test_the_terminal_shows_nothing_found_for_a_null_trait(study, cli, tmp_path):
    generator = random.Random(0)
    rewrite_p_values(study, lambda _: generator.random())
    files = tiny.write_annotations(tmp_path / "annotations")
    options = [
        "--genes",
        files["genes"],
        "--gene-sets",
        files["gene_sets"],
        "--scores",
        files["scores"],
        "--build",
        "GRCh37",
    ]
    result = cli("run", study, "--lake", tmp_path / "lake", *options, "--no-report", "--json")
    assert all(f"  {subject}: none found" in result.stderr for subject in ("top genes", "tissues", "pathways"))
    assert json.loads(result.stdout)["traits"][0]["genes"]["significant_gene_count"] == 0


@pytest.mark.parametrize(
    ("location", "expected"),
    [("builtin:gene_sets", [NEW_METHOD_REASON]), ("/sets.gmt", [NEW_METHOD_REASON, "gene sets removed"])],
)
def test_builtin_annotations_change_with_an_upgrade(location, expected):
    used = UsedAnnotation(kind="gene_sets", id="old", inputs=[InputRecord(location=location, sha256="a")], notes=[])
    latest = GenesManifest(
        trait="t", sumstats="v", annotations={"gene sets": used}, ingredients={"algorithm": 1, "gene sets": "a"}
    )
    recipes = {"gene features": Recipe("gene_features", (InputSource("builtin:gene_values", "", digest="b"),))}
    assert explain_changes(latest, {"algorithm": 2, "gene features": "b"}, recipes) == expected
