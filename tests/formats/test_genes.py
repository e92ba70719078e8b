import csv
import gzip
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import reference_data
from gwasprio_dask.formats.genes import gene_table
from gwasprio_dask.formats.genes.gene_table import read_genes
from gwasprio_dask.genome import BUILDS

FIXTURES = Path(__file__).parent.parent / "fixtures" / "annotations"
CASES = [case for case in json.loads((FIXTURES / "annotations.json").read_text()) if case["kind"] == "genes"]


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(content, name="genes.txt"):
        (tmp_path / name).write_text(content)
        return read_genes(tmp_path / name)

    return write_and_read


def get_rows(genes, *columns):
    columns = columns or ("name", "chrom", "first_base", "last_base")
    return [tuple(row.values()) for row in genes.table.select(columns).to_pylist()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
@pytest.mark.parametrize("reencoded", [False, True])
def test_every_layout_gives_the_same_genes(case, reencoded, tmp_path):
    path = FIXTURES / case["file"]
    if reencoded:
        content = b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n")
        (path := tmp_path / "unnamed").write_bytes(gzip.compress(content))
    _, *expected = csv.reader((FIXTURES / case["expected"]).read_text().splitlines(), delimiter="\t")
    genes = read_genes(path)
    assert get_rows(genes) == [(name, chrom, int(first), int(last)) for name, chrom, first, last in expected]
    assert genes.table["strand"].to_pylist() == (["+"] * 12 if "glist" in case["file"] else ["+", "-"] * 6)
    assert genes.builds == BUILDS


def test_table_is_typed_and_numbered_along_the_genome(read_text):
    genes = read_text("3 X 5 9 + C\n2 10 5 9 - B\n1 2 50 90 + A\n4 GL000220.1 5 9 + D\n")
    assert get_rows(genes, "gene", "name", "entrez") == [(0, "A", "1"), (1, "B", "2"), (2, "C", "3")]
    assert genes.table.schema.types == [pa.int32(), *[pa.string()] * 2, *[pa.int32()] * 2, *[pa.string()] * 3]
    assert "1 rows on scaffolds" in genes.notes[0]


@pytest.mark.parametrize(
    ("name", "content", "gene"),
    [
        ("a.txt", "7 1 100 200\n", ("7", 100, "+", "7", None)),
        ("a.txt", "7 1 100 200 A\n", ("A", 100, "+", "7", None)),
        ("a.bed", "1\t99\t200\tA\n", ("A", 100, "+", None, None)),
        ("a.txt", "# my own list here\nchr1\t99\t200\t7\n", ("7", 100, "+", "7", None)),
        ("a.txt", "chr1\t99\t200\tA\t-\n", ("A", 100, "-", None, None)),
        ("a.txt", "#chrom\ttxStart\ttxEnd\tname\tname2\nchr1\t99\t200\tNM_1\tA\n", ("A", 100, "+", None, None)),
        ("a.csv", "id,symbol,chr,start,end\n1,A,1,100,200\n", ("A", 100, "+", None, None)),
        (
            "mart_export.txt",
            "Gene stable ID,Gene name,Chromosome/scaffold name,Gene start (bp),Gene end (bp),Strand\n"
            "ENSG99000000001.2,,1,100,200,-1\n",
            ("ENSG99000000001", 100, "-", None, "ENSG99000000001"),
        ),
        (
            "ensembl.gff3",
            "1\te\tgene\t100\t200\t.\t-\t.\tID=gene:ENSG99000000001;Name=A;biotype=protein_coding\n###\n"
            "1\te\tncRNA_gene\t300\t400\t.\t-\t.\tID=gene:ENSG99000000002;Name=B;biotype=lncRNA\n",
            ("A", 100, "-", None, "ENSG99000000001"),
        ),
        (
            "one_row.gff3",
            "##gff-version 3\nchr1\tx\tgene\t100\t200\t.\t+\t.\tID=g;Name=A\n##FASTA\n>chr1\nACGT\nACGT\n",
            ("A", 100, "+", None, None),
        ),
        ("plain.gff3", "X\tx\tgene\t100\t200\t.\t+\t.\tID=A\n", ("A", 100, "+", None, None)),
        (
            "refseq.gff",
            "NC_000001.11\tr\tgene\t100\t200\t.\t+\t.\tID=gene-A;Dbxref=GeneID:7,HGNC:HGNC:5;Name=A\n"
            "NC_000001.11\tr\texon\t100\t150\t.\t+\t.\tID=exon-A-1;Dbxref=GeneID:7;gene=A\n",
            ("A", 100, "+", "7", None),
        ),
    ],
)
def test_other_layouts(read_text, name, content, gene):
    assert get_rows(read_text(content, name), "name", "first_base", "strand", "entrez", "ensembl") == [gene]


def test_overlapping_transcripts_are_one_gene_and_distant_copies_are_not(read_text):
    spans = [(100, 900), (200, 300), (800, 1000), (5000, 6000)]
    gtf = "".join(f'chr1\tucsc\ttranscript\t{first}\t{last}\t.\t+\t.\tgene_id "A";\n' for first, last in spans)
    assert get_rows(read_text(gtf)) == [("A", "1", 100, 1000), ("A", "1", 5000, 6000)]


def test_biotypes_select_coding_genes_unless_there_are_none(read_text):
    header, coding, other = "chr start end gene biotype\n", "1 1 9 A protein_coding\n", "1 11 19 B lincRNA\n"
    mixed = read_text(header + coding + other)
    assert get_rows(mixed, "name") == [("A",)]
    assert "left out 1 of other biotypes" in mixed.notes[0]
    assert get_rows(read_text(header + other), "name") == [("B",)]


def test_hive_directory_matches_the_text_file(tmp_path):
    expected = read_genes(FIXTURES / "genes.gtf").table
    pq.write_to_dataset(expected, tmp_path / "genes", partition_cols=["chrom"])
    assert read_genes(tmp_path / "genes").table == expected


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize(("shift", "window", "is_consistent"), [(0, 0, True), (0, 50_000, True), (-700_000, 0, False)])
def test_build_follows_from_gene_positions(read_text, build, shift, window, is_consistent):
    sample = pq.read_table(reference_data.get_genes_path(build)).take(list(range(100, 18_000, 300))).to_pylist()
    glist = "".join(
        f"{gene['chrom']} {gene['first_base'] + shift - window} {gene['last_base'] + shift + window} {gene['name']}\n"
        for gene in sample
        if gene["first_base"] > 1_000_000
    )
    assert read_text(glist).builds == ((build,) if is_consistent else ())


def test_header_determines_the_build_only_when_positions_do_not(read_text):
    assert read_text("#!genome-build GRCh38.p14\n1 100 200 TOY1\n").builds == ("GRCh38",)
    assert read_text("#!genome-build GRCh38.p14\n17 7571720 7590868 TP53\n").builds == ("GRCh37",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 100 200 A\n1 300 400 B\n1 5x0 600 C\n", "5x0.*no valid position"),
        ("1 100 200 A\n1 400 300 B\n", "400 300 B.*ends before"),
        ("1 100 200 A\n1 300 400 B\n1 500 600\n", "line 3"),
        ("chr,start,end,gene,strand\n1,1,9,A,up\n", "no strand"),
        ("chr,start,end,gene\n1,1,9,A\n1,11,19,\n", "no gene name"),
        ("chr,start,end,gene\n", "no rows|not a gene table"),
        ("scaffold_1 100 200 A\n", "no row on a human chromosome"),
        ("chr1\t100\t200\n", "not a gene table"),
        ('chr1\tx\texon\t1\t9\t.\t+\t.\tgene_id "A";\n', "no gene or transcript lines"),
    ],
)
def test_invalid_input_raises_a_specific_error(read_text, content, message):
    with pytest.raises(InputError, match=rf"^genes\.txt.*({message})"):
        read_text(content)


def test_rows_above_the_limit_are_rejected(monkeypatch):
    monkeypatch.setattr(gene_table, "MAX_GENE_ROWS", 10)
    with pytest.raises(InputError, match="limit of 10 rows"):
        read_genes(FIXTURES / "genes.bed")


@pytest.mark.parametrize(
    "cell", ["990,001", "990.001", "990 001", "9.90001E+05", "9.90001e5", "990001.0", "９９０００１"]
)
def test_entrez_id_accepts_any_integer_notation(read_text, cell):
    table = read_text(f"{cell}\t1\t100\t200\t+\tA\n990002\t1\t300\t400\t+\tB\n").table
    assert table["entrez"].to_pylist() == ["990001", "990002"]


def test_rounded_entrez_ids_are_rejected(read_text):
    with pytest.raises(InputError, match="gene ids are rounded"):
        read_text("9.90E+05\t1\t100\t200\t+\tA\n9.90E+05\t1\t300\t400\t+\tB\n")


def test_invalid_ids_are_reported_in_notes(read_text):
    genes = read_text("chrom start end symbol entrez\n1 100 200 A 11;12\n1 300 400 B 13\n1 500 600 C NA\n")
    assert genes.table["entrez"].to_pylist() == [None, "13", None]
    assert "ignored 1 cells that hold no single Entrez id, such as '11;12'" in genes.notes
