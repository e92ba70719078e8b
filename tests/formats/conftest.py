import dataclasses
import json
import math
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from gwasprio_dask.formats.sumstats import convert_sumstats
from gwasprio_dask.lake.schemas import SUMSTATS


@dataclasses.dataclass
class IngestResult:
    summary: object
    rows: list
    rejected: list

    def get_column(self, name):
        return [row[name] for row in self.rows]


@pytest.fixture
def save(tmp_path):
    def write_file(content, name="study.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_file


@pytest.fixture
def ingest(tmp_path, save):
    """Return a function that converts paths or text and asserts the invariants of every conversion."""

    def convert_and_check(*files, build="GRCh37", **options):
        output_directory = Path(tempfile.mkdtemp(dir=tmp_path))
        paths = [file if isinstance(file, Path) else save(file, f"part{index}.txt") for index, file in enumerate(files)]
        summary = convert_sumstats(
            paths, output_directory, scratch_directory=tmp_path / "scratch", build=build, **options
        )
        tables = {chrom: pq.ParquetFile(output_directory / f"{chrom}.parquet").read() for chrom in summary.variants}
        rejected = pq.ParquetFile(output_directory / "rejected.parquet").read().to_pylist()
        assert summary.rows_read == summary.kept + summary.filtered + summary.rejected
        assert summary.variants == {chrom: len(table) for chrom, table in tables.items()}
        assert summary.rejected == len(rejected)
        assert json.loads(json.dumps(summary.model_dump())) == summary.model_dump()
        assert not any((tmp_path / "scratch").iterdir())
        for table in tables.values():
            assert table.schema == SUMSTATS
            assert (np.diff(table["pos"]) >= 0).all()
            assert all(0 <= value < math.inf for value in table["neg_log10_p"].to_pylist())
        return IngestResult(summary, [{"chrom": c, **row} for c in tables for row in tables[c].to_pylist()], rejected)

    return convert_and_check
