"""A chromosome is scored and exported a row group at a time. Where the groups end must change nothing."""

import gzip
from pathlib import Path

import pyarrow.parquet as pq

import gwasprio_dask as gwasprio
from gwasprio_dask.lake import parquet
from gwasprio_dask.report import gwas_ssf
from tests import tiny


def everything(study, folder, options):
    lake = gwasprio.run(study, folder, methods=["joint", "gknow", "genowap"], fdr=0.2, **options).lake
    trees = ("results", "loci", "points")
    files = {path.relative_to(folder): path for tree in trees for path in (folder / tree).rglob("*.parquet")}
    exports = [gzip.decompress(Path(path).read_bytes()) for path in lake.export(f"{folder}-out", format="tsv")]
    groups = max(pq.ParquetFile(path).num_row_groups for path in files.values())
    return groups, {name: pq.ParquetFile(path).read() for name, path in files.items()}, exports


def test_results_loci_points_and_exports_are_the_same_in_small_groups(tmp_path, monkeypatch):
    study, options = tiny.write_study(tmp_path / "t.tsv", variants_per_gene=100), tiny.write_annotations(tmp_path)
    monkeypatch.setattr(gwas_ssf, "has_low_cardinality", lambda _: False)
    one, *whole = everything(study, tmp_path / "whole", options)
    monkeypatch.setattr(gwas_ssf, "has_low_cardinality", lambda _: True)
    monkeypatch.setattr(parquet, "ROW_GROUP_SIZE", 97)
    many, *in_groups = everything(study, tmp_path / "groups", options)
    assert (one, many) == (1, 62)
    assert in_groups == whole
    assert all(len(table) for table in whole[0].values())
