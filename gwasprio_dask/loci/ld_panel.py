"""LD panels: reading PLINK 1 files (.bed, .bim, .fam), and storing genotypes in the lake for every worker."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched, combinations
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv
lazy from bed_reader import open_bed

from gwasprio_dask.errors import InputError
from gwasprio_dask.features.annotations import PreparedAnnotation
from gwasprio_dask.features.preparation import SaveTable
from gwasprio_dask.formats import builds, chromosomes
from gwasprio_dask.genome import CHROMOSOMES, COMPLEMENT
from gwasprio_dask.lake.sources import MissingInputError, UnreachableInputError, get_file_name
from gwasprio_dask.lake.store import Json
from gwasprio_dask.stats.arrays import Ints

ABSENT_INDEX = -1

_BED_MAGIC = b"\x6c\x1b\x01"
_FIELDS_PER_LINE = 6  # in both the .bim and the .fam

_MIN_SAMPLES = 50  # with 50 samples, 1 in 40 unlinked pairs has r² above 0.1
_MAX_SAMPLES = 5000  # enough to estimate an r² of 0.1 to within 0.01
_GENOTYPES_PER_BLOCK = 2**24  # 4 MB when packed
_MISSING_CALL = 3
_UNKNOWN_ALLELE = "0"  # PLINK's code
_MIN_REPEAT_CONCORDANCE = 0.95  # two assays of one variant differ in a few calls

# The PLINK 2 option that reads each format, by file suffix.
_OTHER_FORMATS = {".pgen": "--pfile", ".vcf.gz": "--vcf", ".vcf": "--vcf", ".bcf": "--bcf", ".bgen": "--bgen"}

Alleles = tuple[str | None, str | None]


@dataclass(frozen=True)
class PlinkFiles:
    bed: Path
    sample_count: int
    founder_indices: Ints
    """The samples without listed parents. PLINK measures LD only in these."""
    variant_count: int
    variants: dict[str, pa.Table]
    """Each chromosome's `pos`, `id`, `allele_1`, `allele_2` and `row` in the .bed, in order of position."""
    notes: tuple[str, ...] = ()

    def read_genotypes(self, sample_indices: Ints, rows: Ints) -> NDArray[np.int8]:
        """Return counts of the first allele, variants by samples. A missing call is negative."""
        with open_bed(self.bed, iid_count=self.sample_count, sid_count=self.variant_count, num_threads=1) as bed:
            return np.asarray(bed.read(np.s_[sample_indices, rows], dtype="int8").T)


def find_panel_files[File](prefix: str, open_file: Callable[[str], File]) -> tuple[File, ...]:
    """Apply `open_file` to the .bed, .bim and .fam of `prefix`. The error for a panel in another format names it."""
    try:
        return tuple(open_file(f"{prefix}.{suffix}") for suffix in ("bed", "bim", "fam"))
    except MissingInputError:
        stem = prefix.removesuffix(".pvar").removesuffix(".psam")
        for suffix, option in _OTHER_FORMATS.items():
            location = stem.removesuffix(suffix) + suffix
            with suppress(UnreachableInputError):
                open_file(location)
                name = get_file_name(location)
                raise InputError(
                    f"{name} is in {suffix} format, but --ld-panel takes PLINK 1's .bed, .bim and .fam. Convert it with"
                    f" plink2 {option} {name.removesuffix('.pgen')} --max-alleles 2 --make-bed --out PREFIX."
                ) from None
        raise


def read_plink(bed: Path, bim: Path, fam: Path) -> PlinkFiles:
    _, _, father, mother, _, _ = _read_fields(fam)
    names, ids, _, positions, allele_1, allele_2 = _read_fields(bim)
    _validate_bed(bed, len(father), len(ids))
    try:
        pos = positions.cast(pa.float64()).cast(pa.int32()).to_numpy()  # R writes 100000 as 1e+05
    except pa.ArrowInvalid:
        raise InputError(f"{bim.name}: its fourth column must contain positions. Write it again with PLINK.") from None
    alleles, notes = _decode_alleles(bim.name, {"allele_1": allele_1, "allele_2": allele_2})
    table = pa.table({"pos": pos, "id": ids, **alleles, "row": np.arange(len(pos))})
    chrom = np.where(pos > 0, chromosomes.parse_chromosomes(names), chromosomes.UNKNOWN)
    chrom_indices = np.unique(chrom[chrom != chromosomes.UNKNOWN])
    if not len(chrom_indices):
        raise InputError(f"{bim.name} has no variant with a human chromosome and a position. Check its columns.")
    variants = {CHROMOSOMES[index]: table.filter(chrom == index).sort_by("pos") for index in chrom_indices}
    founder_indices = np.flatnonzero(pc.and_(pc.equal(father, "0"), pc.equal(mother, "0")).to_numpy())
    return PlinkFiles(bed, len(father), founder_indices, len(pos), variants, notes)


def prepare_ld_panel(save: SaveTable, paths: Sequence[Path]) -> Json:
    """Store the local .bed, .bim and .fam `paths` in blocks, so that a locus reads only those near it."""
    files = read_plink(*paths)
    sample_indices, notes = files.founder_indices, list(files.notes)
    if len(sample_indices) < _MIN_SAMPLES:
        raise InputError(
            f"{paths[2].name} has {len(sample_indices)} samples without listed parents, too few to measure LD."
            f" Give a panel of at least {_MIN_SAMPLES}."
        )
    if len(sample_indices) > _MAX_SAMPLES:
        notes.append(f"{paths[2].name}: LD is measured in {_MAX_SAMPLES:,} of its {len(sample_indices):,} founders")
        sample_indices = sample_indices[np.arange(_MAX_SAMPLES) * len(sample_indices) // _MAX_SAMPLES]

    block_size, evidence = _GENOTYPES_PER_BLOCK // len(sample_indices), builds.BuildEvidence()
    repeat_count = 0
    for chrom, listed_variants in files.variants.items():
        variants = _drop_repeats(files, listed_variants, sample_indices)
        repeat_count += len(listed_variants) - len(variants)
        evidence += builds.collect_evidence(chrom, variants["pos"].to_numpy(), variants["id"])
        save(chrom, variants.select(["pos", "allele_1", "allele_2"]))
        for block, start in enumerate(range(0, len(variants), block_size)):
            rows = variants["row"][start : start + block_size].to_numpy()
            save(f"{chrom}-{block}", _pack_genotypes(files.read_genotypes(sample_indices, rows)))
    if repeat_count:
        notes.append(f"{paths[1].name}: left out {repeat_count:,} rows that repeat a variant and its calls")
    return {
        "builds": builds.find_possible_builds(evidence),
        "chromosomes": list(files.variants),
        "people": len(sample_indices),
        "block_size": block_size,
        "notes": notes,
    }


@dataclass(frozen=True)
class PanelChromosome:
    """One chromosome of a prepared panel. Variants are indexed in order of position."""

    panel: PreparedAnnotation
    chrom: str

    def find_variants(self, pos: Ints, alleles: Sequence[Alleles]) -> Ints:
        """Return the index of each variant, or `ABSENT_INDEX`. Alleles match in either order and on either strand."""
        alleles_by_position: dict[int, dict[int, set[str]]] = defaultdict(dict)
        variants = self.panel.read_chromosome(self.chrom)
        if variants is not None:
            indices = np.flatnonzero(np.isin(variants["pos"].to_numpy(), pos))
            for index, variant in zip(indices.tolist(), variants.take(indices).to_pylist(), strict=True):
                alleles_by_position[variant["pos"]][index] = {variant["allele_1"], variant["allele_2"]}
        matches = [
            _find_unique_match(alleles_by_position[position], pair)
            for position, pair in zip(pos.tolist(), alleles, strict=True)
        ]
        return np.array(matches, dtype=np.intp)

    def read_genotypes(self, indices: Ints) -> NDArray[np.uint8]:
        """Return allele counts, variants by samples. A missing call is 3."""
        metadata = self.panel.read_manifest()
        counts = np.empty((len(indices), metadata["people"]), dtype=np.uint8)
        blocks, offsets = np.divmod(indices, metadata["block_size"])
        for block in np.unique(blocks):
            rows = self.panel.read_table(f"{self.chrom}-{block}")["genotypes"].take(offsets[blocks == block])
            packed = np.frombuffer(b"".join(rows.to_pylist()), np.uint8).reshape(len(rows), 2, -1)
            bits = np.unpackbits(packed, axis=2, count=metadata["people"])
            counts[blocks == block] = bits[:, 0] + 2 * bits[:, 1]
        return counts


def _read_fields(path: Path) -> list[pa.ChunkedArray]:
    """Return the columns of `path`. Fields are separated by any run of whitespace, so lines are split after reading."""
    malformed_error = InputError(
        f"{path.name} must have {_FIELDS_PER_LINE} fields on every line. Write it with plink --make-bed."
    )
    try:
        lines = csv.read_csv(
            path,
            csv.ReadOptions(column_names=["line"]),
            csv.ParseOptions(delimiter="\x1f", quote_char=False),
            csv.ConvertOptions(column_types={"line": pa.string()}, check_utf8=False),
        )["line"]
    except pa.ArrowInvalid:
        raise malformed_error from None
    fields = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
    if not pc.all(pc.equal(pc.list_value_length(fields), _FIELDS_PER_LINE)).as_py():
        raise malformed_error
    return [pc.list_element(fields, index) for index in range(_FIELDS_PER_LINE)]


def _decode_alleles(
    file_name: str, columns: dict[str, pa.ChunkedArray]
) -> tuple[dict[str, pa.ChunkedArray], tuple[str, ...]]:
    """Return the allele `columns` as bases, and notes. The codes 1/2 and A/B identify no base, unlike 1/2/3/4."""
    columns = {name: pc.ascii_upper(column) for name, column in columns.items()}
    codes = {code for column in columns.values() for code in pc.unique(column).to_pylist()} - {_UNKNOWN_ALLELE}
    if codes <= {"1", "2"} or codes <= {"A", "B"}:
        note = f"{file_name}: its alleles are coded {'/'.join(sorted(codes))}, so variants are matched by position"
        return {
            name: pa.chunked_array([pa.repeat(_UNKNOWN_ALLELE, len(column))]) for name, column in columns.items()
        }, (note,)
    if codes.isdisjoint("34"):
        return columns, ()
    decoded = {
        name: pc.coalesce(pc.take(list("ACGT"), pc.index_in(column, pa.array(list("1234")))), column)
        for name, column in columns.items()
    }
    return decoded, (f"{file_name}: its alleles 1, 2, 3 and 4 were read as A, C, G and T",)


def _drop_repeats(files: PlinkFiles, variants: pa.Table, sample_indices: Ints) -> pa.Table:
    """Of the rows that have the same position, alleles and calls, keep the one with the fewest missing calls."""
    same_as_next = np.flatnonzero(np.diff(variants["pos"].to_numpy()) == 0)
    shared = np.union1d(same_as_next, same_as_next + 1)
    groups: dict[tuple[int, frozenset[str]], list[Json]] = defaultdict(list)
    for variant in variants.take(shared).to_pylist():
        groups[variant["pos"], frozenset((variant["allele_1"], variant["allele_2"]))].append(variant)
    pairs = [pair for group in groups.values() for pair in combinations(group, 2)]
    repeated_rows = []
    for batch in batched(pairs, _GENOTYPES_PER_BLOCK // len(sample_indices) // 2, strict=False):
        rows = np.array([[variant["row"] for variant in pair] for pair in batch])
        calls = files.read_genotypes(sample_indices, rows.ravel()).reshape(len(batch), 2, -1)
        is_called = calls >= 0
        is_swapped = np.array([first["allele_1"] != second["allele_1"] for first, second in batch])
        calls[is_swapped, 1] = 2 - calls[is_swapped, 1]
        is_compared = is_called.all(axis=1)
        agreeing_counts = np.sum(is_compared & (calls[:, 0] == calls[:, 1]), axis=1)
        is_repeat = agreeing_counts >= _MIN_REPEAT_CONCORDANCE * is_compared.sum(axis=1)
        is_first_worse = is_called[:, 0].sum(axis=1) < is_called[:, 1].sum(axis=1)
        repeated_rows += np.where(is_first_worse, rows[:, 0], rows[:, 1])[is_repeat].tolist()
    return variants.filter(~np.isin(variants["row"], repeated_rows)) if repeated_rows else variants


def _validate_bed(bed: Path, sample_count: int, variant_count: int) -> None:
    with bed.open("rb") as file:
        if file.read(len(_BED_MAGIC)) != _BED_MAGIC:
            raise InputError(f"{bed.name} is not a file of PLINK 1 genotypes. Write one with plink --make-bed.")
    if bed.stat().st_size != len(_BED_MAGIC) + variant_count * math.ceil(sample_count / 4):
        raise InputError(
            f"{bed.name} does not have the size of {variant_count:,} variants in {sample_count:,} samples. It is"
            " truncated, or does not belong with its .bim and .fam: copy all three again."
        )


def _pack_genotypes(counts: NDArray[np.int8]) -> pa.Table:
    """Pack each genotype in two bits: the low bits of a variant, then its high bits."""
    codes = np.minimum(counts.view(np.uint8), _MISSING_CALL)
    packed = np.hstack([np.packbits(codes & bit, axis=1) for bit in (1, 2)])
    buffer = pa.py_buffer(np.ascontiguousarray(packed))
    return pa.table({"genotypes": pa.Array.from_buffers(pa.binary(packed.shape[1]), len(packed), [None, buffer])})


def _find_unique_match(candidates: dict[int, set[str]], alleles: Alleles) -> int:
    """Return the index of the single candidate that has `alleles`, or `ABSENT_INDEX` if none or several do."""
    known_alleles = {allele.upper() for allele in alleles if allele}
    for strand in (known_alleles, {allele.translate(COMPLEMENT)[::-1] for allele in known_alleles}):
        matches = [index for index, pair in candidates.items() if strand <= pair or pair == {_UNKNOWN_ALLELE}]
        if matches:
            return matches[0] if len(matches) == 1 else ABSENT_INDEX
    return ABSENT_INDEX
