"""Reads tables of positions: variant maps, variant lists and GenoWAP's tables. A malformed line is an error."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import chromosomes, text
from gwasprio_dask.formats.builds import parse_rsids
from gwasprio_dask.formats.chromosomes import UNKNOWN
from gwasprio_dask.formats.sumstats.columns import layouts
from gwasprio_dask.formats.sumstats.columns.layouts import Header
from gwasprio_dask.formats.sumstats.columns.roles import match_exact_names
from gwasprio_dask.formats.sumstats.files import StudyFile, open_study_files
from gwasprio_dask.formats.text.reader import iter_validated_tables
from gwasprio_dask.genome import Build

HAPMAP3_PATH = Path(__file__).parents[2] / "data" / "hapmap3.parquet"
# Roles by column count. PLINK's .bim and .map have no header, and the header of a .pvar is optional.
_HEADERLESS_ROLES = {
    6: {"chrom": "column_1", "id": "column_2", "pos": "column_4"},
    5: {"chrom": "column_1", "id": "column_2", "pos": "column_3"},
    4: {"chrom": "column_1", "id": "column_2", "pos": "column_4"},
}


@dataclass(frozen=True)
class VariantMap:
    """Positions by variant ID. The keys are unique and sorted, so lookups need no hash table of the entire map."""

    keys: NDArray[np.int64]
    chrom: NDArray[np.int8]
    """`UNKNOWN` for an ID that has several positions."""
    pos: NDArray[np.int32]
    other_ids: dict[str, int]
    """Negative keys for IDs that are not rs numbers."""
    build: Build | None = None
    """Known only for the built-in map."""

    def look_up_positions(self, ids: pa.Array) -> tuple[NDArray[np.int8], NDArray[np.int64]]:
        """Return the chromosome index and position of each of `ids`. The index is `UNKNOWN` for an unmapped ID."""
        keys, is_other_id = parse_rsids(ids)
        keys[is_other_id] = [self.other_ids.get(name, 0) for name in ids.filter(is_other_id).to_pylist()]
        order = keys.argsort()  # sorted queries cause fewer cache misses
        indices = np.empty_like(order)
        indices[order] = self.keys.searchsorted(keys[order]).clip(max=len(self.keys) - 1)
        return np.where(self.keys[indices] == keys, self.chrom[indices], UNKNOWN).astype(np.int8), self.pos[
            indices
        ].astype(np.int64)


def load_hapmap3(build: Build) -> VariantMap:
    """Load the built-in positions of HapMap 3 variants. `data/hapmap3.md` credits their source."""
    table = pq.ParquetFile(HAPMAP3_PATH).read(use_threads=False)
    pos = table["GRCh37"]
    if build == "GRCh38":
        table = table.drop_null()
        pos = pc.add(table["GRCh37"], table["shift"])
    # Sorting rs numbers with the row index in their low bits is several times faster than argsort.
    sort_keys = np.sort(table["rs"].to_numpy().astype(np.int64) << 32 | np.arange(len(table)))
    order = sort_keys & 0xFFFFFFFF
    return VariantMap(sort_keys >> 32, table["chrom"].to_numpy()[order], pos.to_numpy()[order], {}, build)


def read_variant_map(path: Path) -> VariantMap:
    other_ids: dict[str, int] = {}
    parts = []
    for source in open_study_files(path):
        roles = _choose_map_roles(source)
        for cells in _iter_cells(source, {role: roles[role] for role in ("id", "chrom", "pos")}):
            ids, chrom = cells["id"], chromosomes.parse_chromosomes(cells["chrom"])
            pos = text.to_integer(cells["pos"]).fill_null(0).to_numpy()
            is_valid = (
                (chrom != UNKNOWN)
                & (pos > 0)
                & (pos < 2**31)
                & ~np.asarray(pc.is_in(ids, pa.array(text.MISSING_VALUES)))
            )
            keys, is_other_id = parse_rsids(ids)
            keys[is_other_id] = [
                other_ids.setdefault(name, -1 - len(other_ids)) for name in ids.filter(is_other_id).to_pylist()
            ]
            parts.append((keys[is_valid], chrom[is_valid], pos[is_valid].astype(np.int32)))
    if not any(len(keys) for keys, _, _ in parts):
        raise InputError(f"{path.name} has no rows with an id, a chromosome and a position. Check --variant-map.")
    keys, chrom, pos = map(np.concatenate, zip(*parts, strict=True))
    unique_keys, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    unique_chrom = chrom[first_indices]
    unique_chrom[inverse[(chrom != unique_chrom[inverse]) | (pos != pos[first_indices][inverse])]] = UNKNOWN
    return VariantMap(unique_keys, unique_chrom, pos[first_indices], other_ids)


def read_genowap_table(path: Path) -> tuple[NDArray[np.int8], NDArray[np.int64], NDArray[np.float64]]:
    """Return the index into `CHROMOSOMES`, the position and the value of each row of a GenoWAP table."""
    dialect = text.sniff_dialect(path)
    if len(dialect.names) < 3 or not dialect.sample or any(any(row[3:]) for row in dialect.sample):
        raise InputError(f"{path.name} must have rows of three columns: chromosome, position and value.")
    table = text.read_table(dialect)
    chrom = chromosomes.parse_chromosomes(table[0])
    pos = text.to_integer(table[1]).fill_null(-1).to_numpy()
    value = text.to_float(table[2]).to_numpy()
    is_invalid = (chrom == UNKNOWN) | (pos < 0) | ~np.isfinite(value)
    if is_invalid.any():
        row = int(is_invalid.argmax())
        cells = " ".join(column[row].as_py() for column in table.columns)
        raise InputError(
            f"{path.name}: row {row + 1} is not a chromosome, a position and a number: {cells[:80]!r}."
            " Correct or remove it."
        )
    return chrom, pos, value


def _match_position_columns(source: StudyFile) -> dict[str, str]:
    """Return the chromosome, position and ID columns of a generic table, by role."""
    return match_exact_names(Header(source.name, source.sample, layouts.TABLE, {}))


def _iter_cells(source: StudyFile, roles: Mapping[str, str]) -> Iterator[dict[str, pa.Array]]:
    """Yield the cells of each block as strings, by role."""
    blocks = source.read(dict.fromkeys(roles.values(), pa.string()))
    for table in iter_validated_tables(source.name, blocks, len(source.preamble)):
        yield {role: table[name].combine_chunks() for role, name in roles.items()}


def _choose_map_roles(source: StudyFile) -> dict[str, str]:
    if all(re.fullmatch(r"column_\d+", name) for name in source.sample):
        roles = _HEADERLESS_ROLES.get(len(source.sample), {})
    else:
        roles = _match_position_columns(source)
    if not {"id", "chrom", "pos"} <= roles.keys():
        raise InputError(
            f"{source.name} is not a variant map. Give a .bim, a .pvar, or a table with columns rsid, chrom and pos."
        )
    return roles
