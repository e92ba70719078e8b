"""Converts summary statistics of any common layout to sorted Parquet.

`columns` assigns a role to each column, `consistency` checks them against each other, and `plan` decides how
each file is read. `rows` then cleans one block at a time, `quality` rejects invalid files, and `writer` groups the
variants by chromosome, sorts them and writes them. `conversion` runs these steps on a study or on its first rows.
"""

from gwasprio_dask.formats.sumstats.conversion import Preview, convert_sumstats, preview_sumstats
from gwasprio_dask.formats.sumstats.files import get_sidecar_name
from gwasprio_dask.formats.sumstats.positions import read_genowap_table
from gwasprio_dask.lake.manifests import IngestSummary

__all__ = [
    "IngestSummary",
    "Preview",
    "convert_sumstats",
    "get_sidecar_name",
    "preview_sumstats",
    "read_genowap_table",
]
