import csv
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import gwasprio_dask as gwasprio
from gwasprio_dask.api import inspect
from gwasprio_dask.formats.text import reader

FIXTURES = Path(__file__).parent.parent / "fixtures"
EFFECTS = FIXTURES / "annotations" / "effects"


def read_sorted_rows(path):
    return sorted(list(csv.reader(path.read_text().splitlines(), delimiter="\t"))[1:])


@pytest.mark.parametrize("case", json.loads((EFFECTS / "annotations.json").read_text()), ids=lambda case: case["file"])
def test_ambiguous_annotations_are_parsed_correctly(case, tmp_path):
    kind = "gene-sets" if case["kind"] == "gene_sets" else "track"
    gwasprio.inspect(EFFECTS / case["file"], kind, out=tmp_path / "rows.tsv")
    actual = [[cell.removesuffix(".0") for cell in row] for row in read_sorted_rows(tmp_path / "rows.tsv")]
    assert actual == read_sorted_rows(EFFECTS / case["expected"])


@pytest.mark.parametrize(
    ("file", "options", "expected_fragments"),
    [
        ("sumstats/saige.txt", ["--build", "GRCh37"], ["read as sumstats", "SAIGE", "24 kept", "21156010"]),
        ("sumstats/saige.txt", ["--build", "GRCh37", "--column", "beta=Tstat"], ["beta = Tstat"]),
        ("annotations/genes.gtf", [], ["read as genes", "GTF", "genes: 12"]),
        ("annotations/sets.gmt", ["--genes", FIXTURES / "annotations/genes.gtf"], ["GMT", "sets: 3", "(100.0%)"]),
        ("annotations/scores.annot", [], ["read as track", "annotations: toy", "do not show which"]),
    ],
)
def test_command_prints_layout_and_first_rows(cli, file, options, expected_fragments):
    result = cli("inspect", FIXTURES / file, *options)
    assert [fragment for fragment in expected_fragments if fragment not in result.stdout] == []


@pytest.mark.parametrize(
    ("header", "name", "row"), [("", "peaks.bed", "1 {0} {0}0\n"), ("CHR BP P\n", "study.txt", "1 {0} 0.5\n")]
)
def test_large_file_is_read_in_full_only_with_out(header, name, row, tmp_path, monkeypatch):
    monkeypatch.setattr(inspect, "_MAX_FULL_READ_BYTES", 1000)
    monkeypatch.setattr(reader, "_CHUNK_BYTES", 1 << 16)
    (tmp_path / name).write_text(header + "".join(map(row.format, range(1, 100_000))) + "1")
    inspection = gwasprio.inspect(tmp_path / name, build="GRCh37")
    assert (inspection.is_complete, inspection.rows["chrom"][0].as_py()) == (False, "1")
    with pytest.raises(gwasprio.InputError, match="truncated"):
        gwasprio.inspect(tmp_path / name, build="GRCh37", out=tmp_path / "rows.tsv")
    assert not (tmp_path / "rows.tsv").exists()


def test_out_contains_all_rows_of_a_study(tmp_path):
    gwasprio.inspect(FIXTURES / "sumstats/saige.txt", build="GRCh37", out=tmp_path / "rows.parquet")
    written = pq.read_table(tmp_path / "rows.parquet", columns=["chrom", "pos"]).to_pylist()
    expected = [row[:2] for row in read_sorted_rows(FIXTURES / "sumstats/expected/saige.tsv")]
    assert sorted([row["chrom"], str(row["pos"])] for row in written) == expected


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("peaks.bed", {"build": "GRCh38"}, "is in GRCh37, not GRCh38"),
        ("peaks.bed", {"columns": {"p": "P"}}, "for summary statistics"),
        ("peaks.bed", {"kind": "peaks"}, "kind cannot be"),
        ("peaks.bed", {"out": "rows.xlsx"}, "must end in"),
        ("absent.txt", {}, "absent.txt cannot be read"),
    ],
)
def test_invalid_arguments_raise_input_error(tmp_path, name, options, message):
    (tmp_path / "peaks.bed").write_text("chr9 140000000 140000100\n")
    with pytest.raises(gwasprio.InputError, match=message):
        gwasprio.inspect(tmp_path / name, **options)
