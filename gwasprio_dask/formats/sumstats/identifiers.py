"""Parses cells that contain several fields: IDs such as 1:752566:G:A, allele lists, intervals and VCF samples."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gwasprio_dask.formats import chromosomes
from gwasprio_dask.genome import CHROMOSOMES

_Y_OR_MT_PATTERN = r"(?i)^(?:chr)?(?P<chrom>Y|24|MT?)[:_-]\d"
_LOCUS_PATTERN = (
    r"^(?P<chrom>[A-Za-z]*\d{0,2})[:_-](?P<pos>\d{1,10})"
    r"(?:[:_-](?P<ref>[A-Za-z]+)[:_/-](?P<alt>[A-Za-z]+)|[:_\[-]|$)"
)
_BOUND_PATTERN = r"[-−]?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_INTERVAL_PATTERN = rf"^[(\[]?(?P<ci_lower>{_BOUND_PATTERN}) *(?:[-–—,;:]|to) *(?P<ci_upper>{_BOUND_PATTERN})[)\]]?$"


def are_intervals(cells: list[str]) -> bool:
    """Return whether most `cells` hold two bounds, as 0.86,0.93 and (0.86-0.93) do but 0,86 does not."""
    return sum("." in cell and bool(re.match(_INTERVAL_PATTERN, cell)) for cell in cells) * 2 > len(cells)


def split_intervals(cells: pa.Array) -> dict[str, pa.Array]:
    matched = pc.extract_regex(cells.cast(pa.string()), _INTERVAL_PATTERN)
    return {name: pc.struct_field(matched, name) for name in ("ci_lower", "ci_upper")}


def correct_sex_chromosomes(chrom: NDArray[np.int8], codes: pa.Array, ids: pa.Array) -> None:
    """Set `chrom` in place to Y or MT where a numeric code was read as X but the ID names that chromosome.

    REGENIE writes 23 for both X and Y, and 25 is MT in some programs.
    """
    if not len(rows := np.flatnonzero(chrom == CHROMOSOMES.index("X"))):
        return
    rows = rows[np.asarray(pc.match_substring_regex(ids.take(rows), _Y_OR_MT_PATTERN).fill_null(False))]
    rows = rows[np.asarray(pc.match_substring(codes.take(rows), "2"))]
    if len(rows):
        named = pc.struct_field(pc.extract_regex(ids.take(rows), _Y_OR_MT_PATTERN), "chrom")
        chrom[rows] = chromosomes.parse_chromosomes(named)


def is_locus_id(identifier: str) -> bool:
    match = re.match(_LOCUS_PATTERN, identifier)
    return match is not None and chromosomes.parse_chromosome(match["chrom"]) != chromosomes.UNKNOWN


def split_loci(ids: pa.Array, *, alleles: bool) -> dict[str, pa.Array]:
    """Split `ids` into chrom and pos, plus ref and alt if `alleles` is set. Absent fields are null."""
    fields = ("chrom", "pos", "ref", "alt") if alleles else ("chrom", "pos")
    # Splitting is several times faster than the regular expression, and suffices if all IDs have the same form.
    parts = pc.split_pattern(ids, ":" if len(ids) and ":" in str(ids[0]) else "_", max_splits=len(fields))
    split_fields = {name: _take_list_element(parts, index) for index, name in enumerate(fields)}
    if not split_fields["pos"].null_count and pc.all(pc.ascii_is_decimal(split_fields["pos"])).as_py():
        return split_fields
    matched = pc.extract_regex(ids, _LOCUS_PATTERN)
    return {name: pc.struct_field(matched, name) for name in fields}


def split_allele_lists(lists: pa.Array) -> dict[str, pa.Array]:
    """Split cells such as ["A","G"] into ref and alt, with any quoting."""
    matched = pc.extract_regex(lists, r"^\W*(?P<ref>[A-Za-z]+)[^\w*]+(?P<alt>[A-Za-z*]+)\W*$")
    return {name: pc.struct_field(matched, name) for name in ("ref", "alt")}


def extract_field(cells: pa.Array, pattern: str) -> pa.Array:
    """Extract the group `field` of `pattern` from each cell. Numeric arrays are returned unchanged."""
    return pc.struct_field(pc.extract_regex(cells, pattern), "field") if pa.types.is_string(cells.type) else cells


def unpack_vcf(formats: pa.Array, sample: pa.Array, keys_by_role: Mapping[str, str]) -> dict[str, pa.Array]:
    """Extract the fields in `keys_by_role` from `sample`. `formats` gives the field order of each row."""
    encoded = pc.dictionary_encode(formats)
    key_lists = [keys.split(":") for keys in encoded.dictionary.to_pylist()]
    parts = pc.split_pattern(sample, ":")
    unpacked = {}
    for role, key in keys_by_role.items():
        field_indices = np.array([keys.index(key) if key in keys else -1 for keys in key_lists])
        if (field_indices >= 0).any():
            unpacked[role] = _take_list_element(parts, field_indices[encoded.indices.to_numpy()])
    return unpacked


def _take_list_element(lists: pa.Array, index: int | NDArray[np.int64]) -> pa.Array:
    """Return the element at `index` of each list, or null where `index` is out of range."""
    offsets = lists.offsets.to_numpy()
    value_indices = offsets[:-1] + index
    is_absent = (value_indices >= offsets[1:]) | (index < 0)
    return lists.values.take(pa.array(value_indices, mask=is_absent if is_absent.any() else None))
