from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from gwasprio_dask.api.dataframes import write_annotation_files
from gwasprio_dask.errors import InputError
from gwasprio_dask.features.annotations import Annotations
from gwasprio_dask.formats import reference_data
from gwasprio_dask.formats.genes.gene_scores import read_gene_scores
from gwasprio_dask.genes.analysis import analyse_genes
from gwasprio_dask.lake.sources import InputSource
from gwasprio_dask.methods.registry import REGISTRY
from gwasprio_dask.pipeline.annotations import build_recipes
from gwasprio_dask.settings import Settings
from tests import tiny

GENES = pa.table(
    {
        "gene": [0, 1, 2],
        "name": ["TP53", "APOE", "LDLR"],
        "entrez": ["7157", "348", "3949"],
        "ensembl": pa.nulls(3, pa.string()),
    }
)


def read_scores(tmp_path, content):
    (tmp_path / "scores.txt").write_text(content)
    return read_gene_scores(tmp_path / "scores.txt", GENES)


@pytest.mark.parametrize(
    "content",
    [
        "gene\ta\tb\nTP53\t1\t4\nAPOE\t2\tNA\nLDLR\t3\t6\n",
        '"","a","b"\n"TP53",1,4\n"APOE",2,NA\n"LDLR",3,6\n',
        "a\tb\nTP53\t1\t4\nAPOE\t2\tNA\nLDLR\t3\t6\n",
        "GENE chr start a b\n7157 17 5 1 4\n348 19 6 2 NA\n3949 19 7 3 6\n",
        "#1.2\n3\t2\nName\tDescription\ta\tb\nENSG00000141510.18\tTP53\t1\t4\n348\tAPOE\t2\t\nldlr\tLDLR\t3\t6\n",
    ],
    ids=["symbols", "write.csv", "write.table", "Entrez ids and positions", "GCT"],
)
def test_layouts_give_the_same_scores(tmp_path, content):
    scores = read_scores(tmp_path, content)
    assert scores.names == ["a", "b"]
    np.testing.assert_array_equal(scores.values, [[1, 2, 3], [4, np.nan, 6]])


def test_numbered_clusters_are_column_names(tmp_path):
    scores = read_scores(tmp_path, ",0,1\nTP53,1,4\nAPOE,2,5\nLDLR,3,6\n")
    assert (scores.names, scores.values.tolist()) == (["0", "1"], [[1, 2, 3], [4, 5, 6]])


def test_unmatched_repeated_and_constant_entries_are_reported(tmp_path):
    scores = read_scores(tmp_path, "gene,a,flat\nTP53,1,0\n7157,2,0\nAPOE,5,0\nNOTAGENE,9,0\n")
    np.testing.assert_array_equal(scores.values, [[1.5, 5, np.nan]])
    assert scores.unmatched == ["NOTAGENE"]
    assert all(word in note for word, note in zip(("NOTAGENE", "averaged", "flat"), scores.notes, strict=True))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("cell\tTP53\tAPOE\nliver cell\t1\t2\nskin cell\t2\t3\n", "transpose"),
        ("TP53\t1\nAPOE\t2\nLDLR\t3\n", "header"),
        ("gene\tkind\nTP53\tx\nAPOE\ty\n", "no numeric column"),
        ("gene\ta\nTP53\t1\nAPOE\t1\n", "no score that differs"),
        ("gene\ta\nNA\t1\nNA\t2\n", "names no gene"),
        ("gene\ta\nTP53\t1\nAPOE\tinf\nLDLR\t2\n", "no finite number in a"),
    ],
)
def test_unusable_scores_are_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_scores(tmp_path, content)


def test_pandas_index_names_the_genes(tmp_path):
    frame = pd.DataFrame({"a": [3, 1]}, index=["LDLR", "TP53"])
    (path,) = write_annotation_files({"gene_scores": frame}, tmp_path)["gene_scores"]
    np.testing.assert_array_equal(read_gene_scores(path, GENES).values, [[1, np.nan, 3]])


def test_builtin_features_describe_known_genes(builtin_annotations):
    features = builtin_annotations.load_gene_features()
    genes, tissues = features.genes["name"].to_pylist(), np.flatnonzero(features.kinds == "tissue")
    assert (len(tissues), np.sum(features.kinds == "cell type")) == (54, 81)
    assert features.names[tissues[features.values[tissues, genes.index("ALB")].argmax()]] == "liver"
    column = features.names.index("GO:0042632 cholesterol homeostasis")
    members = features.matrix[:, [column]].toarray().ravel()
    assert members[genes.index("LDLR")] == pytest.approx((np.count_nonzero(members) / 50) ** -0.25)


@pytest.mark.parametrize("has_supplied_columns", [True, False])
def test_gene_table_without_known_genes_has_only_the_supplied_columns(
    tmp_path, prepare_annotation, simulate_associations, has_supplied_columns
):
    files = tiny.write_annotations(tmp_path)
    (tmp_path / "scores.csv").write_text("gene,mine\n" + "".join(f"G1X{n},{n}\n" for n in range(60)))
    genes = prepare_annotation("genes", [files["genes"]])
    inputs = {"gene_sets": files["gene_sets"], "gene_scores": tmp_path / "scores.csv"} if has_supplied_columns else {}
    supplied = [prepare_annotation(kind, [path], genes) for kind, path in inputs.items()]
    paths = [reference_data.get_gene_values_path(), reference_data.get_gene_collections_path()]
    annotations = Annotations(
        "GRCh37", genes, gene_features=prepare_annotation("gene_features", paths, genes, *supplied)
    )
    expected = ["mine", *(f"set {n}" for n in range(6))] if has_supplied_columns else []
    assert annotations.load_gene_features().names == expected
    analysis = analyse_genes(annotations, simulate_associations(np.zeros(180)))
    assert (sorted(analysis.enrichment_tests["annotation"].to_pylist()), len(analysis.genes)) == (expected, 180)


def test_each_choice_of_sets_and_scores_has_its_own_dataset():
    method = replace(REGISTRY["joint"], reads=("gene features",))

    def get_dataset(**options):
        recipes = build_recipes(method, Settings(**options), "GRCh37", lambda name: InputSource(name, "", digest=name))
        return recipes["gene features"].dataset

    choices = [{}, {"gene_sets": ()}, {"gene_sets": ("a",)}, {"gene_scores": ("a",)}, {"gene_scores": ("a", "b")}]
    assert len({get_dataset(**options) for options in choices}) == len(choices)
    assert get_dataset(gene_scores=("b", "a", "b")) == get_dataset(gene_scores=("a", "b"))
