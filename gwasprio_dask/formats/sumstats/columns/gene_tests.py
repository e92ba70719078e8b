"""Detects gene-based tests, whose rows describe sets of variants and must not be stored as variants."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats.sumstats.columns.names import normalise_name, parse_name
from gwasprio_dask.formats.sumstats.files import StudyFile

FILTER_REASON = "gene-based test or collapsed variants"
# REGENIE writes "ref" as the other allele of a mask. SAIGE writes "UR" for collapsed ultra-rare variants.
_PLACEHOLDERS = ("ref", "UR")
_is_set_column = re.compile(
    r"(n|no|nb|num|number|numberof)(all|pass|poly|rare)?(snps?|snvs?|vars?|variants|sites?|markers)|numberrare"
    r"|.*(burden|skat|acat[ov]|staaro).*"
).fullmatch
_is_variant_id = re.compile(r"rs\d+|\w+[:_]\d+[:_][ACGT]+[:_/][ACGT]+(_.*)?").fullmatch
_is_mask_id = re.compile(r"[^.:]+\.[^:]+\.(singleton|all|0\.\d+|\de-\d+)").fullmatch


def make_gene_test_error(file_name: str, evidence: str) -> InputError:
    return InputError(
        f"{file_name} holds gene tests, whose rows are sets of variants ({evidence})."
        " Give the single-variant results instead."
    )


def check_single_variant_results(source: StudyFile) -> None:
    """Raise `InputError` if the preamble, or a file without alleles and variant IDs, shows gene-based tests."""
    if any(line.startswith("##MASKS=") for line in source.preamble):
        raise make_gene_test_error(source.name, "it has REGENIE's ##MASKS line")
    if len({name.allele for name in map(parse_name, source.sample) if name.allele and not name.role}) > 1:
        return
    if any(cells and _is_variant_id(cells[0]) for cells in source.sample.values()):
        return
    for column, cells in source.sample.items():
        if cells and _is_set_column(normalise_name(column)) and set(cells) != {"1"}:
            raise make_gene_test_error(source.name, f"it has the column {column}")
        if cells and all(map(_is_mask_id, cells)):
            raise make_gene_test_error(source.name, f"column {column} names masks")


def find_single_variant_rows(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Return the mask of the allele or chromosome `cells` that are not placeholders, or None if none can be one."""
    data = b"".join(chunk.buffers()[2] or b"" for chunk in cells.chunks)
    # Searching the bytes for one letter is much faster than comparing each cell.
    if b"f" not in data and b"U" not in data:
        return None
    return pc.invert(pc.is_in(cells, pa.array(_PLACEHOLDERS)))
