"""Parse chromosome names in every common spelling."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gwasprio_dask.genome import CHROMOSOMES

UNKNOWN = -1

_ALIASES = {"23": "X", "24": "Y", "26": "MT", "M": "MT", "XY": "X", "PAR": "X", "PAR1": "X", "PAR2": "X"}
_ACCESSIONS = dict(enumerate(CHROMOSOMES[:24], 1)) | {12920: "MT", 1807: "MT"}
_NAME_PATTERN = re.compile(r"(?:CHROMOSOME|CHROM|CHR)?[ _]?0*(\w+)(?:[.,]0+)?")


def parse_chromosome(name: str, *, code_25: str = "X") -> int:
    """Return the index of `name` in `CHROMOSOMES`, or `UNKNOWN`.

    `code_25` is the chromosome that 25 denotes: X (its pseudo-autosomal region) in PLINK, and MT in GWAS-SSF.
    """
    name = name.strip().upper()
    if accession := re.fullmatch(r"NC_(\d{6})(\.\d+)?", name):
        name = _ACCESSIONS.get(int(accession[1]), "")
    elif re.fullmatch(r"\d[.,]?\d*E\+?0[01]", name):
        return parse_chromosome(f"{float(name.replace(',', '.')):g}", code_25=code_25)
    elif match := _NAME_PATTERN.fullmatch(name):
        name = code_25 if match[1] == "25" else _ALIASES.get(match[1], match[1])
    return CHROMOSOMES.index(name) if name in CHROMOSOMES else UNKNOWN


def parse_chromosomes(names: pa.Array | pa.ChunkedArray, *, code_25: str = "X") -> NDArray[np.int8]:
    """Apply `parse_chromosome` to a column of strings or numbers."""
    if _is_constant(names):
        return np.full(len(names), parse_chromosome(names[0].as_py(), code_25=code_25), np.int8)
    encoded = pc.dictionary_encode(names)
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    indices = [parse_chromosome(str(name), code_25=code_25) for name in encoded.dictionary.to_pylist()]
    codes: NDArray[np.int32] = encoded.indices.fill_null(len(indices)).to_numpy()
    return np.array([*indices, UNKNOWN], np.int8).take(codes)


def _is_constant(names: pa.Array | pa.ChunkedArray) -> bool:
    """Return whether all `names` are equal, as in most blocks of a sorted file.

    Comparing the bytes is much faster than hashing each name.
    """
    if not isinstance(names, pa.StringArray) or not len(names) or names.null_count:
        return False
    _, offsets, data = names.buffers()
    bounds = np.frombuffer(offsets, np.int32)[names.offset :][: len(names) + 1]
    first_name = names[0].as_py().encode()
    has_equal_lengths = bool(first_name) and bool((np.diff(bounds) == len(first_name)).all())
    return has_equal_lengths and data.to_pybytes()[bounds[0] : bounds[-1]] == first_name * len(names)
