import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gwasprio_dask.api.dataframes import write_annotation_files
from gwasprio_dask.errors import InputError
from gwasprio_dask.formats.genes.gene_sets import read_gene_sets
from gwasprio_dask.formats.tracks.reader import read_track

PEAKS = {"chrom": ["chr1", "chr2"], "start": [99, 5], "end": [200, 9], "score": [0.5, 1.0]}


def test_gene_set_file_path_depends_only_on_content(tmp_path):
    def write_gene_sets(gene_sets):
        unchanged_path, path = write_annotation_files({"gene_sets": ["other.gmt", gene_sets]}, tmp_path)["gene_sets"]
        assert unchanged_path == "other.gmt"
        return path

    path = write_gene_sets({"#1 lipids": {"LDLR", "APOE"}, "cycle": [7157]})
    assert read_gene_sets(path).table.to_pydict() == {
        "gene_set": ["#1 lipids", "#1 lipids", "cycle"],
        "member": ["APOE", "LDLR", "7157"],
    }
    assert (
        write_gene_sets({"cycle": ("7157",), "#1 lipids": ["APOE", "LDLR"]})
        == path
        != write_gene_sets({"cycle": [7157]})
    )


def test_equal_frames_from_different_libraries_give_the_same_file(tmp_path):
    frames = [pa.table(PEAKS), pl.DataFrame(PEAKS), pd.DataFrame(PEAKS, index=[7, 3]).astype({"chrom": "category"})]
    (path,) = {write_annotation_files({"tracks": {"../liver": frame}}, tmp_path)["tracks"][0] for frame in frames}
    assert (path.name, path.parent.parent) == ("-.-liver.parquet", tmp_path)
    intervals = read_track(path).layers[""]("1")
    assert (intervals.first_base.tolist(), intervals.last_base.tolist(), intervals.value.tolist()) == (
        [100],
        [200],
        [0.5],
    )
    assert write_annotation_files({"scores": frames[0]}, tmp_path)["scores"].name == "scores.parquet"


def test_paths_and_other_options_pass_through(tmp_path):
    options = {"gene_sets": [], "tracks": ["a.bed"], "scores": "s.bed", "seed": 3, "genes": None}
    assert write_annotation_files(options, tmp_path / "unused") == options
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gene_sets": {"lipids": "APOE"}}, "not a list of genes"),
        ({"gene_sets": {}}, "no genes"),
        ({"tracks": PEAKS}, "not a pandas"),
        ({"scores": pd.DataFrame({"chrom": [1, "X"]})}, "single scalar type"),
    ],
)
def test_invalid_values_raise_input_error(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        write_annotation_files(options, tmp_path)
