"""Other engines read a lake on S3 without this package, as docs/cloud.md shows."""

import os

import dask.dataframe as dd
import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import s3fs

import gwasprio_dask as gwasprio

KEYS = ["method", "trait", "run"]
COLUMNS = [*KEYS, "chrom", "pos", "posterior"]


def read_with_pyarrow(lake, s3):
    root = lake.removeprefix("s3://")
    hive = ds.partitioning(pa.schema(dict.fromkeys([*KEYS, "chrom"], pa.string())), flavor="hive")
    results = ds.dataset(f"{root}/results", partitioning=hive, filesystem=s3)
    return results.to_table(COLUMNS).join(
        ds.dataset(f"{root}/current", filesystem=s3).to_table(), KEYS, join_type="inner"
    )


def read_with_dask(lake, s3):
    results = dd.read_parquet(f"{lake}/results", columns=COLUMNS, filesystem=s3)
    results = results.astype(dict.fromkeys([*KEYS, "chrom"], "string"))
    current = dd.read_parquet(f"{lake}/current", filesystem=s3)
    return pa.table(results.merge(current, on=KEYS).compute(scheduler="sync"))


def read_with_polars(lake, s3):
    # Explicit options stop polars from looking up a region or credentials elsewhere.
    names = ("endpoint_url", "access_key_id", "secret_access_key")
    storage = {f"aws_{name}": os.environ[f"AWS_{name.upper()}"] for name in names} | {"aws_region": "us-east-1"}
    options = {"storage_options": storage, "credential_provider": None}
    hive = dict.fromkeys([*KEYS, "chrom"], pl.String)
    results = pl.scan_parquet(f"{lake}/results/", hive_partitioning=True, hive_schema=hive, **options)
    return results.join(pl.scan_parquet(f"{lake}/current/current.parquet", **options), on=KEYS).collect().to_arrow()


def read_with_duckdb(lake, s3):
    with duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    ) as connection:
        connection.register_filesystem(s3fs.S3FileSystem(use_listings_cache=False, default_cache_type="none"))
        connection.execute(gwasprio.open_lake(lake).table_definitions("duckdb"))
        return connection.sql("FROM results").to_arrow_table()


@pytest.fixture(scope="module")
def lake(inputs, s3):
    """A lake with a superseded run, which no reader may return."""
    location = "s3://gwas/for-other-readers"
    options = {"trait": "LDL/HDL 100% β", "scores": f"{inputs.directory}/active.bed", "methods": "genowap"}
    for bins in (5, 6):
        gwasprio.run(inputs.study(1), location, bins=bins, report=False, **options)
    return location


@pytest.mark.parametrize("read_results", [read_with_pyarrow, read_with_dask, read_with_polars, read_with_duckdb])
def test_engine_reads_only_current_results(read_results, lake, s3):
    def get_sorted_rows(table):
        return sorted(zip(*table.select(COLUMNS).to_pydict().values(), strict=True))

    expected_table = gwasprio.open_lake(lake).sql("FROM results")
    assert len(expected_table) > 1000
    assert get_sorted_rows(read_results(lake, s3)) == get_sorted_rows(expected_table)
