import csv
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats.genes import gene_sets
from gwasprio_dask.formats.genes.gene_sets import read_gene_sets
from gwasprio_dask.formats.genes.gene_table import read_genes
from gwasprio_dask.formats.genes.identifiers import match_genes

FIXTURES = Path(__file__).parent.parent / "fixtures" / "annotations"
CASES = [case for case in json.loads((FIXTURES / "annotations.json").read_text()) if case["kind"] == "gene_sets"]


def get_row_tuples(table):
    return [tuple(row.values()) for row in table.to_pylist()]


def match_members(members, *genes):
    """Match one set of `members` to `genes`, which are given as (name, entrez, ensembl)."""
    ids = [pa.array(column, pa.string()) for column in zip(*genes, strict=True)]
    table = pa.table([pa.array(range(len(genes)), pa.int32()), *ids], ["gene", "name", "entrez", "ensembl"])
    return match_genes(pa.table({"gene_set": ["S"] * len(members), "member": members}), table, "sets.gmt")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_every_layout_gives_the_same_sets(case):
    genes = read_genes(FIXTURES / "genes.gtf").table
    matched = match_genes(read_gene_sets(FIXTURES / case["file"]).table, genes, case["file"])
    _, *expected = csv.reader((FIXTURES / case["expected"]).read_text().splitlines(), delimiter="\t")
    assert sorted([name, genes["name"][gene].as_py()] for name, gene in get_row_tuples(matched.table)) == sorted(
        expected
    )
    assert matched.unmatched == (["1-Mar", "2-Sep"] if "dates" in case["file"] else [])
    assert any("spreadsheet" in note for note in matched.notes) == ("dates" in case["file"])


@pytest.mark.parametrize(
    "content",
    [
        "A\t\tTP53\tEGFR\nB\thttp://b\tMYC\n",
        "My sets\n\nA,na,TP53,EGFR\r\nB,na,MYC,\r\n",
        '"A";"first, best";"TP53";"EGFR"\n"B";"";"MYC"\n',
        "A\t17\tTP53\tEGFR\nB\t18\tMYC\n",
        "A TP53 EGFR\nB MYC\n",
        "A\tTP53\nA\tEGFR\nB\tMYC\n",
        "TP53\tA\nEGFR\tA\nMYC\tB\n",
        "Gene Symbol,source,gs_name\nTP53,x,A\nEGFR,x,A\nMYC,x,B\n",
        "A\tB\nna\tna\nTP53\tMYC\nEGFR\n",
        "My sets,\nA,B\nTP53,MYC\nEGFR,\n",
        "A\tTP53\t1\nA\tEGFR\t17\nB\tMYC\t1\n",
        "A\tfirst\tTP53\nA\tfirst\tEGFR\nB\tsecond\tMYC\n",
        "TP53\tA\tTAS\nEGFR\tA\tIEA\nMYC\tB\tTAS\n",
        "1,A,TP53\n2,A,EGFR\n3,B,MYC\n",
        "H\tA\tTP53\nH\tA\tEGFR\nH\tB\tMYC\n",
        "A\t\tTP53:0.5\tEGFR:1.0\nB\t\tMYC:0.25\n",
        "A\tTP53, EGFR\nB\tMYC\n",
        "A\t\tTP53,1.0\tEGFR,-2\t\nB\t\tMYC,1e-3\t\n",
        "Term\tOverlap\tGenes\nA\t2/9\tTP53;EGFR\nB\t1/9\tMYC\n",
        "pathway\tdescription\tgenes\nA\tna\tTP53\tEGFR\nB\tna\tMYC\n",
        "lineage,symbol\nA,TP53\nA\u00a0,EGFR\u200b\nB,MYC\n,KRAS\n",
        "entrez,symbol,Qualifier,KEGG pathway\n,TP53,,A\n,EGFR,,A\n,KRAS,NOT enables,A\n,MYC,,B\n",
    ],
)
def test_layout_variants_are_parsed(tmp_path, content):
    (tmp_path / "sets").write_text(content)
    assert get_row_tuples(read_gene_sets(tmp_path / "sets").table) == [("A", "TP53"), ("A", "EGFR"), ("B", "MYC")]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            "MYC\tna\tTP53\tEGFR\nJUN\tna\tFOS\tKRAS\nSP1\tna\tINS\tGCK\n",
            "MYC TP53,MYC EGFR,JUN FOS,JUN KRAS,SP1 INS,SP1 GCK",
        ),
        ("MYC TP53 EGFR\nJUN FOS KRAS\nSP1 INS GCK\n", "MYC TP53,MYC EGFR,JUN FOS,JUN KRAS,SP1 INS,SP1 GCK"),
        ("MYC\tJUN\nna\tna\nTP53\tFOS\nEGFR\tKRAS\n", "MYC TP53,MYC EGFR,JUN FOS,JUN KRAS"),
        ("TP53\tGO:0001,GO:0002\nEGFR\tGO:0001\n", "GO:0001 TP53,GO:0002 TP53,GO:0001 EGFR"),
        ("Cluster 1 up,TP53\nCluster 1 up,MYC\n", "Cluster 1 up TP53,Cluster 1 up MYC"),
        ("A\t1\tTP53\t15\nA\t2\tEGFR\t16\nA\t3\tMYC\t18\nA\t4\tJUN\t19\n", "A TP53,A EGFR,A MYC,A JUN"),
        ("A\t7157\t1\nA\t1956\t2\nB\t4609\t1\n", "A 7157,A 1956,B 4609"),
        ("A\tna\t7157/1956\nB\tna\t1/3/2024\t4609\n", "A 7157,A 1956,B 1/3/2024,B 4609"),
    ],
)
def test_set_names_are_distinguished_from_genes(tmp_path, content, expected):
    (tmp_path / "sets").write_text(content)
    assert ",".join(map(" ".join, get_row_tuples(read_gene_sets(tmp_path / "sets").table))) == expected


@pytest.mark.parametrize("name", ["sets.gmt", "sets.txt"])
@pytest.mark.parametrize("description", ["-", "", "NA", "about set {}", "genes", "{}"])
@pytest.mark.parametrize("genes", [["TP53", "EGFR", "MYC", "KRAS", "7157", "1956"] * 3, [f"G1X{n}" for n in range(18)]])
def test_gmt_is_detected_for_any_names_and_descriptions(tmp_path, name, description, genes):
    if name == "sets.txt" and description == "genes" and "TP53" not in genes:
        description = "custom"  # with no known gene and no suffix, that line is a header
    sets = {f"set {number}": genes[number : number + 6] for number in range(6)}
    lines = ("\t".join([key, description.format(key[-1]), *members]) + "\n" for key, members in sets.items())
    (tmp_path / name).write_text("".join(lines))
    assert get_row_tuples(read_gene_sets(tmp_path / name).table) == [(key, gene) for key in sets for gene in sets[key]]


@pytest.mark.parametrize("content", [b"Sj\xf6gren\tna\tTP53\tMYC\n", b"set\tgene\nSj\xf6gren\tTP53\n"])
def test_invalid_utf_8_is_rejected_in_any_layout(tmp_path, content):
    (tmp_path / "sets").write_bytes(content)
    with pytest.raises(InputError, match=r"sets is not UTF-8 text: see 'Sj.gren'"):
        read_gene_sets(tmp_path / "sets")


@pytest.mark.parametrize(("second_cell", "members"), [("7157", ["7157", "1956", "4609"]), ("2", ["1956", "4609"])])
def test_second_cell_is_a_gene_in_magma_files_but_not_when_it_is_the_size(tmp_path, second_cell, members):
    (tmp_path / "sets").write_text(f"A\t{second_cell}\t1956\t4609\n")
    assert read_gene_sets(tmp_path / "sets").table["member"].to_pylist() == members


def test_parquet_accepts_integer_ids(tmp_path):
    pq.write_table(pa.table({"entrez": [7157, 1956], "pathway": ["A", "B"]}), tmp_path / "sets.parquet")
    assert get_row_tuples(read_gene_sets(tmp_path / "sets.parquet").table) == [("A", "7157"), ("B", "1956")]


@pytest.mark.parametrize("gene", [("TP53", None, None), ("7157", "7157", None), ("x", None, "ENSG00000141510")])
def test_identifiers_match_across_kinds(gene):
    matched = match_members(["TP53", "tp53", "7157", "ENSG00000141510.5", "EGFR"], ("TOY1", None, None), gene)
    assert get_row_tuples(matched.table) == [("S", 1)]
    assert (matched.name_count, matched.matched_count, matched.unmatched) == (5, 4, ["EGFR"])


def test_old_symbols_match_current_ones_through_entrez():
    assert get_row_tuples(match_members(["KMT2D"], ("MLL2", "8085", None)).table) == [("S", 0)]


def test_entrez_ids_take_precedence_over_symbols():
    assert get_row_tuples(match_members(["7157"], ("TP53", "1", None), ("OTHER", "7157", None)).table) == [("S", 1)]


def test_every_copy_of_a_gene_is_a_member():
    assert get_row_tuples(match_members(["SHOX"], ("SHOX", "6473", None), ("SHOX", "6473", None)).table) == [
        ("S", 0),
        ("S", 1),
    ]


def test_low_match_rate_is_accepted_only_if_the_gene_table_is_covered():
    members = [f"TOY{number}" for number in range(100)]
    unrelated_genes = [(f"OTHER{number}", None, None) for number in range(100)]
    assert match_members(members, ("TOY1", None, None)).matched_count == 1
    with pytest.raises(InputError, match=r"sets\.gmt: matched 1 of 100 .*TOY0.*OTHER0"):
        match_members(members, ("TOY1", None, None), *unrelated_genes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no gene sets"),
        ("TP53\nEGFR\n", "no gene sets"),
        ("set\tgene\nA\t\nB\t\n", "no gene sets"),
        ("A\tna\tTP53\t1\tEGFR\t1\nB\tna\tMYC\t0.5\n", "weights"),
        ('{"A": ["TP53", "EGFR", "MYC", "KRAS"]}', "no gene sets"),
        ("A TP53,EGFR,KRAS\nB MYC,JUN,FOS\n", "a set's name and a gene"),
        ("gene,A_PATHWAY,B\nTP53,1,0\nEGFR,1,0\nMYC,0,1\n", "matrix"),
        ("TP53\t0.53\nEGFR\t-1.2\nMYC\t2.5\n", "list or table of genes"),
        ("gene\tA\tB\nTP53\t1\t0\nEGFR\t1\t0\nMYC\t0\t1\n", "matrix"),
        ("\tA\tB\nTP53\t1\t0\nEGFR\t1\t0\nMYC\t0\t1\n", "matrix"),
        ("7157 17 7571720 7590868 - TP53\n1956 7 55086725 55275031 + EGFR\n", "no columns named set and gene"),
        ("A\tx\tTP53\tMYC\n\tx\tEGFR\tMYC\n", "does not start with a set's name"),
    ],
)
def test_invalid_input_raises_a_specific_error(tmp_path, content, message):
    (tmp_path / "sets").write_text(content)
    with pytest.raises(InputError, match=f"^sets.*{message}"):
        read_gene_sets(tmp_path / "sets")


@pytest.mark.parametrize("limit", ["MAX_GENE_SETS", "MAX_MEMBERSHIPS"])
@pytest.mark.parametrize("name", ["sets.gmt", "sets.tsv"])
def test_input_above_a_limit_is_rejected(monkeypatch, limit, name):
    monkeypatch.setattr(gene_sets, limit, 2)
    with pytest.raises(InputError, match="limit"):
        read_gene_sets(FIXTURES / name)


@pytest.mark.parametrize("description", ["na", "", "genes", "set", "{name}", "2", "about {name}", "http://x/{name}"])
@pytest.mark.parametrize("names", [["TP53", "MYC", "EGFR", "APOE"], ["1", "2", "3", "4"], ["A", "A", "B", "B"]])
def test_gmt_is_detected_without_a_suffix(tmp_path, names, description):
    sets = [(name, [str(990001 + 2 * row), str(990002 + 2 * row)]) for row, name in enumerate(names)]
    lines = ["\t".join([name, description.format(name=name), *genes]) + "\n" for name, genes in sets]
    (tmp_path / "sets.txt").write_text("".join(lines))
    expected = [(name, gene) for name, genes in sets for gene in genes]
    assert get_row_tuples(read_gene_sets(tmp_path / "sets.txt").table) == expected


@pytest.mark.parametrize("row", ["{set}\tabout {set}\t{gene}\t1", "{gene}\t{set}\t{entrez}"])
def test_membership_table_accepts_extra_columns(tmp_path, row):
    members = [("LIPID", "APOE", 348), ("LIPID", "LDLR", 3949), ("IMMUNE", "IL6", 3569), ("IMMUNE", "TNF", 7124)]
    lines = [row.format(set=name, gene=gene, entrez=entrez) + "\n" for name, gene, entrez in members]
    (tmp_path / "sets.txt").write_text("".join(lines))
    assert get_row_tuples(read_gene_sets(tmp_path / "sets.txt").table) == [member[:2] for member in members]


TRANSCRIPTION_FACTORS = ["TP53", "MYC", "JUN", "FOS", "SP1", "EGFR", "KRAS", "INS", "GCK", "APOE", "APOB", "LDLR"]


@pytest.mark.parametrize(
    ("name", "description", "members"),
    [
        ("sets.txt", "{}", ["G1X{}", "G2X{}"]),
        ("sets.txt", "http://sets/{}", ["BRCA1"]),
        ("sets.gmt", "targets {}", ["BRCA1"]),
    ],
)
def test_gmt_whose_sets_are_named_after_genes_and_equal_in_size(tmp_path, name, description, members):
    lines = [
        "\t".join([factor, description, *members]).replace("{}", str(n))
        for n, factor in enumerate(TRANSCRIPTION_FACTORS, 1)
    ]
    (tmp_path / name).write_text("\n".join(lines))
    expected = [(factor, member.format(n)) for n, factor in enumerate(TRANSCRIPTION_FACTORS, 1) for member in members]
    assert get_row_tuples(read_gene_sets(tmp_path / name).table) == expected


def test_numeric_description_is_not_parsed_as_an_entrez_id(tmp_path):
    (tmp_path / "sets.gmt").write_text("A\t1\t7157\t1956\nB\t2\t4609\t348\nC\t3\t338\n")
    assert read_gene_sets(tmp_path / "sets.gmt").table["member"].to_pylist() == ["7157", "1956", "4609", "348", "338"]


@pytest.mark.parametrize("header", ["id\tname\tsymbol\n", "ID\tName\tGene\n", "accession\ttitle\tsymbol\n", ""])
@pytest.mark.parametrize("ids", [("R-HSA-174824", "R-HSA-73894"), ("hsa04979", "hsa03440")])
def test_table_of_set_id_name_and_symbol(tmp_path, header, ids):
    sets = {"lipid transport": ["APOE", "APOB", "LDLR"], "DNA repair": ["BRCA1", "BRCA2", "TP53"]}
    rows = [f"{id_}\t{name}\t{gene}\n" for id_, name in zip(ids, sets, strict=True) for gene in sets[name]]
    (tmp_path / "sets.tsv").write_text(header + "".join(rows))
    table = read_gene_sets(tmp_path / "sets.tsv").table
    assert table["member"].to_pylist() == [*sets["lipid transport"], *sets["DNA repair"]]
    assert table["gene_set"].to_pylist() in ([name for name in names for _ in range(3)] for names in (sets, ids))
