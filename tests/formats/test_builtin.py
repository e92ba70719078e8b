import pyarrow as pa
import pyarrow.compute as pc
import pytest

from gwasprio_dask.formats import reference_data
from gwasprio_dask.formats.genes import identifiers
from gwasprio_dask.formats.genes.gene_sets import read_gene_sets
from gwasprio_dask.formats.genes.gene_table import read_genes
from gwasprio_dask.formats.genes.identifiers import match_genes


@pytest.mark.parametrize(("build", "inside_tp53"), [("GRCh37", 7_579_472), ("GRCh38", 7_676_154)])  # rs1042522
def test_builtin_genes_match_their_build(build, inside_tp53):
    genes = read_genes(reference_data.get_genes_path(build))
    (tp53,) = genes.table.filter(pc.field("name") == "TP53").to_pylist()
    assert (genes.builds, genes.notes) == ((build,), ())
    assert 19_000 < len(genes.table) < 21_000
    assert (tp53["chrom"], tp53["strand"], tp53["entrez"], tp53["ensembl"]) == ("17", "-", "7157", "ENSG00000141510")
    assert tp53["first_base"] < inside_tp53 < tp53["last_base"]


def test_go_has_readable_names_and_matches_the_genes():
    members = read_gene_sets(reference_data.get_gene_sets_path()).table
    matched = match_genes(members, read_genes(reference_data.get_genes_path("GRCh38")).table, "GO")
    assert members["gene_set"][0].as_py() == "GO:0000002 mitochondrial genome maintenance"
    assert len(pc.unique(members["gene_set"])) == 6_849
    assert matched.matched_count > 0.9 * matched.name_count


def test_every_identifier_kind_maps_to_entrez():
    names = pa.array(["TP53", "tp53", "7157", "ENSG00000141510.18", "7157.0", "TOY1", "NA"])
    assert identifiers.map_to_entrez(identifiers.normalise_names(names)).to_pylist() == ["7157"] * 5 + [None] * 2


def test_packaged_data_keeps_the_wheel_under_30_mb():
    assert sum(path.stat().st_size for path in reference_data.get_gene_sets_path().parent.rglob("*")) < 29_000_000
