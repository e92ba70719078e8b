import csv
import gzip
import hashlib
import shutil
import subprocess
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import yaml

import gwasprio_dask as gwasprio
from gwasprio_dask import InputError
from gwasprio_dask.simulation.files import build_study_table
from gwasprio_dask.simulation.traits import simulate_trait

VALIDATOR = shutil.which("gwas-ssf")
SPECIAL_IDS = ["=cmd|x", "1:123:A:G", 'a"b', "rs7"]


def read_tsv_rows(path):
    with (gzip.open if str(path).endswith(".gz") else open)(path, "rt", encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))


@pytest.fixture(scope="module")
def edge_case_lake(tmp_path_factory):
    """A trait named like a formula, whose first variants have SPECIAL_IDS and p-values of 1e-400 to 1."""
    population = simulate_trait("polygenic", 20_000, 1)
    study = build_study_table(population, population.draw_replicate(np.random.default_rng(1)).z).to_pydict()
    study["variant_id"][:4], study["info"][0] = SPECIAL_IDS, 1.02
    study["neg_log_10_p_value"][:4] = 400.3, 0.0, 7.99999999, 2.5
    lake = tmp_path_factory.mktemp("edge_case_lake")
    return gwasprio.run(pa.table(study), lake, trait="=sum", build="GRCh37", gene_sets=(), report=False).lake


def test_tsv_p_values_do_not_underflow(edge_case_lake, tmp_path):
    rows, results = read_tsv_rows(*edge_case_lake.export(tmp_path, format="tsv")), edge_case_lake.results("=sum")
    assert [row["p_value"] for row in rows[:3]] == ["5.011872e-401", "1.000000e-0", "1.000000e-8"]
    assert rows[1]["neg_log_10_p_value"] == "0"
    assert [float(row["neg_log_10_p_value"]) for row in rows] == results["neg_log10_p"].to_pylist()
    for column, stored in {"p_value": "neg_log10_p", "weighted_p": "weighted_neg_log10_p"}.items():
        np.testing.assert_allclose([-float(Decimal(row[column]).log10()) for row in rows], results[stored], atol=1e-6)
    np.testing.assert_allclose([float(row["weight"]) for row in rows], results["weight"], rtol=1e-6)
    assert list(rows[0]) == [
        *("chromosome", "base_pair_location", "effect_allele", "other_allele", "beta", "standard_error"),
        *("effect_allele_frequency", "p_value", "variant_id", "prior", "posterior", "weight"),
        *("weighted_p", "weighted_neg_log10_p", "neg_log_10_p_value", "z", "n", "info", "input_id"),
    ]


def test_ids_follow_the_standard_and_are_never_formulas(edge_case_lake, tmp_path):
    rows = read_tsv_rows(*edge_case_lake.export(tmp_path, format="tsv"))[:4]
    assert [row["variant_id"] for row in rows] == ["_cmd_x", "1_123_A_G", "a_b", "rs7"]
    assert [row["input_id"] for row in rows] == ["'=cmd|x", "1:123:A:G", "a_b", "rs7"]
    first = read_tsv_rows(*edge_case_lake.export(tmp_path, format="loci"))[0]
    assert (first["trait"], first["lead_id"], first["p"]) == ("'=sum", "'=cmd|x", "5.01187e-401")


def test_tsv_has_metadata_and_round_trips_through_ingest(edge_case_lake, tmp_path):
    (path,) = map(Path, edge_case_lake.export(tmp_path, format="tsv"))
    metadata = yaml.safe_load(Path(f"{path}-meta.yaml").read_text())
    assert metadata["data_file_md5sum"] == hashlib.md5(path.read_bytes()).hexdigest()
    assert (metadata["genome_assembly"], metadata["file_type"]) == ("GRCh37", "GWAS-SSF v1.0")
    reingested = gwasprio.ingest(path, tmp_path / "lake", trait="again").lake
    query = "SELECT neg_log10_p FROM sumstats ORDER BY chrom, pos, neg_log10_p"
    np.testing.assert_allclose(reingested.sql(query)[0], edge_case_lake.sql(query)[0], atol=1e-5)


@pytest.mark.skipif(VALIDATOR is None, reason="gwas-ssf is not on PATH")
def test_gwas_catalog_validator_accepts_the_tsv(edge_case_lake, tmp_path):
    command = [VALIDATOR, "validate", "--min-rows", "100", *edge_case_lake.export(tmp_path, format="tsv")]
    assert "Data table is valid" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


def export_study(directory, renamed_columns):
    """Export a simulated study whose columns are renamed, or dropped if the new name is None."""
    population = simulate_trait("polygenic", 20_000, 1)
    z = population.draw_replicate(np.random.default_rng(1)).z
    columns = build_study_table(population, z).to_pydict() | {"z": z}
    study = pa.table({new: values for name, values in columns.items() if (new := renamed_columns.get(name, name))})
    options = {"trait": "t", "build": "GRCh37", "gene_sets": (), "report": False}
    (path,) = gwasprio.run(study, directory / "lake", **options).lake.export(directory, format="tsv")
    if VALIDATOR:
        validation = subprocess.run([VALIDATOR, "validate", "--min-rows", "100", path], capture_output=True, text=True)
        assert "Data table is valid" in validation.stdout
    reingested = gwasprio.ingest(path, directory / "reingested", trait="t").lake
    np.testing.assert_allclose(sorted(reingested.sql("SELECT z FROM sumstats")[0].to_pylist()), sorted(z), atol=1e-2)
    return read_tsv_rows(path), yaml.safe_load(Path(f"{path}-meta.yaml").read_text())


def test_study_without_effect_sizes_is_exported_with_z_score_column(tmp_path):
    rows, metadata = export_study(tmp_path, {"beta": None, "standard_error": None})
    assert list(rows[0])[4:6] == ["z-score", "standard_error"]
    assert all(row["z-score"] == row["z"] != row["standard_error"] == "#NA" for row in rows)
    assert metadata["file_type"] == "GWAS-SSF v1.1"
    assert "assumed" not in metadata["author_notes"]


def test_assumed_effect_allele_is_marked_in_table_and_metadata(tmp_path):
    rows, metadata = export_study(tmp_path, {"effect_allele": "A1", "other_allele": "A2"})
    assert {row["effect_allele_assumed"] for row in rows} == {"true"}
    assert "The effect allele is assumed" in metadata["author_notes"]


def test_loci_table_has_lead_statistics_and_novelty(report_lake, cli, tmp_path):
    loci = report_lake.loci("signal").to_pylist()
    known_row = f"{loci[0]['chrom']}\t{loci[0]['last_pos'] + 400_000}\n"
    (tmp_path / "known.tsv").write_text(f"chrom\tpos\n{known_row}")
    options = ["--format", "loci", "--trait", "signal", "--method", "joint", "--known", tmp_path / "known.tsv"]
    cli("export", report_lake.store.root, tmp_path, *options)
    rows = read_tsv_rows(tmp_path / "signal.joint.loci.tsv")
    assert [row["novelty"] for row in rows] == ["known"] + ["novel"] * (len(loci) - 1)
    study = report_lake.sql("SELECT * FROM sumstats WHERE trait = 'signal'").to_pylist()
    by_id = {variant["variant_id"]: variant for variant in study}
    for row, locus in zip(rows, loci, strict=True):
        lead = by_id[row["lead_id"]]
        assert (row["effect_allele"], row["build"], row["status"]) == (lead["effect_allele"], "GRCh37", locus["status"])
        for name in ("beta", "standard_error", "effect_allele_frequency", "z", "n"):
            assert float(row[name]) == pytest.approx(lead[name], rel=1e-4)
        assert float(row["weighted_p"]) == pytest.approx(float(row["p"]) / float(row["weight"]), rel=1e-4)


def test_report_marks_known_loci(report_lake_copy, cli, tmp_path):
    locus = report_lake_copy.loci("signal").to_pylist()[0]
    (tmp_path / "mine.tsv").write_text(f"chrom\tpos\n{locus['chrom']}\t{locus['lead_pos']}\n")
    page = Path(
        cli("report", report_lake_copy.store.root, "signal", "--known", tmp_path / "mine.tsv").stdout.split()[0]
    )
    phrases = (">known<", ">novel<", "a variant of mine.tsv", ", at the lead")
    assert all(phrase in page.read_text() for phrase in phrases)


def test_known_option_requires_loci_format(report_lake, tmp_path):
    with pytest.raises(InputError, match="needs --format loci"):
        report_lake.export(tmp_path, format="tsv", known="known.tsv")
