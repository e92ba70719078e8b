"""Cleans one block of a file into variants, rejected rows and counts.

Alleles are normalised to an effect allele and an other allele, in upper case, on the forward strand.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import builds, chromosomes, text
from gwasprio_dask.formats.chromosomes import UNKNOWN
from gwasprio_dask.formats.liftover import Chain
from gwasprio_dask.formats.sumstats import identifiers, repeats, statistics
from gwasprio_dask.formats.sumstats.cells import (
    Cells,
    Flag,
    Numbers,
    RejectionReason,
    RowCounters,
    extract_cells,
    parse_numbers,
    select_rows,
)
from gwasprio_dask.formats.sumstats.columns.roles import ColumnMapping
from gwasprio_dask.formats.sumstats.files import StudyFile
from gwasprio_dask.formats.sumstats.positions import VariantMap
from gwasprio_dask.formats.sumstats.writer import make_rejected_table
from gwasprio_dask.formats.text.reader import PendingBlock
from gwasprio_dask.genome import CHROMOSOMES, COMPLEMENT
from gwasprio_dask.lake.schemas import SUMSTATS
from gwasprio_dask.stats.arrays import Floats

type Mask = NDArray[np.bool_]

# A dash is a deleted allele. deCODE's ! means all other alleles, so it is treated as missing.
_MISSING_ALLELES = ["!", *(spelling for spelling in text.MISSING_VALUES if spelling != "-")]
_REVERSE_STRAND_CODES = ["-", "−", "-1", "r", "rev", "reverse", "minus"]

_TRUE_CODES = ["true", "t", "1", "1.0", "yes", "y"]
_FALSE_CODES = ["false", "f", "0", "0.0", "no", "n"]

_MAX_POSITION = 2**31 - 1


@dataclass(frozen=True)
class CleanedBlock:
    variants: pa.RecordBatch
    """Every row, with the stored columns that the file provides. `flag` is still an integer."""
    chrom: NDArray[np.int8]
    """`UNKNOWN` for a row that is rejected."""
    rejected: list[pa.Table]
    """Rejected rows, with `row` relative to the start of the block."""
    line_count: int
    counters: RowCounters

    def split_by_chromosome(self) -> dict[str, pa.RecordBatch]:
        """Return one batch per chromosome. Each has its own buffers, so a small batch does not retain the block."""
        order = self.chrom.argsort(kind="stable")
        bounds = self.chrom[order].searchsorted(np.arange(len(CHROMOSOMES) + 1, dtype=np.int8))
        batches = {}
        for name, (start, end) in zip(CHROMOSOMES, pairwise(bounds), strict=True):
            if start < end:
                batches[name] = self.variants if end - start == len(order) else self.variants.take(order[start:end])
        return batches


@dataclass(frozen=True)
class BlockCleaner:
    """Cleans the blocks of one file. It is immutable, so threads can share it."""

    source: StudyFile
    columns: ColumnMapping
    variant_map: VariantMap | None
    chain: Chain | None

    @np.errstate(all="ignore")
    def clean_block(self, pending: PendingBlock) -> CleanedBlock:
        block = pending()
        counters = RowCounters(
            row_count=len(block.table) + len(block.malformed), has_unterminated_line=not block.terminated
        )
        table, line_numbers = select_rows(block, self.columns, counters)
        cells = extract_cells(table, self.columns)
        numbers = {role: np.full(len(table), value) for role, value in self.columns.constants.items()}
        numbers |= statistics.mask_out_of_range(parse_numbers(cells, self.columns, counters), counters)
        neg_log10_p, flag = statistics.compute_neg_log10_p(cells, numbers, len(table))
        counters.unknown_p_notation = statistics.find_unknown_notation(cells, neg_log10_p)
        if self.columns.effect_of_minor_allele:
            numbers |= statistics.orient_minor_allele_effects(numbers)
        chrom, pos, rejection_masks = self._resolve_positions(cells, counters)
        effect, other = _orient_alleles(cells, pos)
        stored = self._derive_statistics(cells, numbers, neg_log10_p, effect, other)
        rejection_masks |= _find_invalid_p(cells, neg_log10_p, stored.get("minor_allele_frequency"))
        has_no_position = rejection_masks[RejectionReason.CHROMOSOME] | rejection_masks[RejectionReason.POSITION]
        counters.unparsable_row_count = int(np.count_nonzero(~np.isfinite(neg_log10_p[has_no_position])))
        if "p" in numbers:
            out_of_range = numbers["p"][neg_log10_p <= -1e-3]  # 1.0001 is only a rounding error
            counters.log_like_p_count = int(np.count_nonzero(out_of_range != np.round(out_of_range)))

        needs_complement = _is_reverse_strand(cells["strand"]) if "strand" in cells else np.zeros(len(table), np.bool_)
        if self.chain:
            counters.source_build_evidence = builds.collect_genome_evidence(chrom, pos)
            stored["original_chrom"] = pa.array(CHROMOSOMES).take(chrom.clip(0))
            stored["original_pos"] = pa.array(pos.astype(np.int32))
            chrom, pos, reversed_strand = self.chain.lift(chrom, pos)
            rejection_masks[RejectionReason.NOT_LIFTED] = chrom == UNKNOWN
            # On the reverse strand, a multi-base substitution starts at the lifted position of its last base.
            pos -= (_get_allele_lengths(effect) - 1) * (reversed_strand & ~_are_indels(effect, other))
            needs_complement = needs_complement ^ reversed_strand
        if needs_complement.any():
            effect, other = _reverse_complement(effect, needs_complement), _reverse_complement(other, needs_complement)
            flag = np.maximum(flag, np.int8(Flag.UNALIGNED_INDEL) * (needs_complement & _are_indels(effect, other)))
        flag = _apply_source_flags(cells, flag)

        is_kept, rejected = self._reject_rows(block, table, line_numbers, rejection_masks, counters)
        counters.max_neg_log10_p = float(neg_log10_p.max(initial=0, where=is_kept & (neg_log10_p < np.inf)))
        counters.zero_p_count = int(np.count_nonzero(is_kept & (neg_log10_p == np.inf)))
        stored |= {
            "pos": pos.astype(np.int32),
            "variant_id": _get_variant_ids(cells, len(table)),
            "neg_log10_p": neg_log10_p,
            "effect_allele": effect,
            "other_allele": other,
            "flag": flag,
        }
        variants = pa.record_batch({name: stored[name] for name in SUMSTATS.names if name in stored})
        kept_chrom = np.where(is_kept, chrom, UNKNOWN)
        counters.repeated_position_count = repeats.count_repeated_positions(kept_chrom, pos)
        return CleanedBlock(variants, kept_chrom, rejected, block.line_count, counters)

    def _derive_statistics(
        self, cells: Cells, numbers: Numbers, neg_log10_p: Floats, effect: pa.Array, other: pa.Array
    ) -> dict[str, pa.Array]:
        """Return the stored numeric columns, other than p, that the file provides."""
        frequency = statistics.derive_frequency(numbers, "eaf")
        maf = statistics.derive_frequency(numbers, "maf") if frequency is None else frequency
        if frequency is not None and "counted_allele" in cells:
            frequency = _orient_frequency(frequency, cells["counted_allele"], effect, other)
        if frequency is not None and "likely_counted_allele" in cells:
            frequency = _orient_frequency(frequency, cells["likely_counted_allele"], effect, effect)
        estimate = statistics.derive_beta_and_se(numbers)
        columns = {
            "beta": estimate.get("beta"),
            "standard_error": estimate.get("se"),
            "effect_allele_frequency": frequency,
            "z": statistics.derive_signed_z(numbers, neg_log10_p, self.columns.unsigned_roles),
            "n": statistics.derive_sample_size(numbers),
            "n_cases": numbers.get("n_cases"),
            "info": numbers.get("info"),
            "minor_allele_frequency": None if maf is None else np.minimum(maf, 1 - maf),
        }
        return {name: _to_finite_array(values, name) for name, values in columns.items() if values is not None}

    def _resolve_positions(
        self, cells: Cells, counters: RowCounters
    ) -> tuple[NDArray[np.int8], NDArray[np.int64], dict[RejectionReason, Mask]]:
        """Return the chromosome index and position of each row, and a mask of invalid rows for each reason."""
        rejection_masks = {}
        if "pos" in cells:
            chrom = chromosomes.parse_chromosomes(cells["chrom"], code_25=self.columns.layout.code_25)
            for role in cells.keys() & {"id", "locus"}:
                identifiers.correct_sex_chromosomes(chrom, cells["chrom"], cells[role])
            pos = text.to_integer(cells["pos"]).fill_null(-1).to_numpy() + self.source.metadata.zero_based
            if "pos" in self.columns.roles and pa.types.is_string(cells["pos"].type):
                counters.rounded_position_count = text.count_rounded_integers(cells["pos"])
        else:
            chrom, pos = np.full(len(cells["id"]), UNKNOWN, np.int8), np.zeros(len(cells["id"]), np.int64)
        if self.variant_map and "pos" not in self.columns.roles:
            mapped_chrom, mapped_pos = self.variant_map.look_up_positions(cells["id"])
            is_mapped = mapped_chrom != UNKNOWN
            chrom, pos = np.where(is_mapped, mapped_chrom, chrom), np.where(is_mapped, mapped_pos, pos)
            reason = RejectionReason.NOT_IN_HAPMAP if self.variant_map.build else RejectionReason.NOT_IN_MAP
            rejection_masks[reason] = chrom == UNKNOWN
        rejection_masks |= {
            RejectionReason.CHROMOSOME: chrom == UNKNOWN,
            RejectionReason.POSITION: (pos < 1) | (pos > _MAX_POSITION),
        }
        return chrom, pos, rejection_masks

    def _reject_rows(
        self,
        block: text.Block,
        table: pa.Table,
        line_numbers: NDArray[np.int64],
        rejection_masks: Mapping[RejectionReason, Mask],
        counters: RowCounters,
    ) -> tuple[Mask, list[pa.Table]]:
        """Reject each invalid row for the first reason that applies. Return the kept mask and the rejected rows."""
        is_kept = np.ones(len(table), np.bool_)
        rejected = []
        if block.malformed:
            counters.rejected[RejectionReason.MALFORMED] = len(block.malformed)
            content = pa.table({"line": [line[:1000] for line in block.malformed.values()]})
            rejected.append(
                make_rejected_table(self.source.name, list(block.malformed), RejectionReason.MALFORMED, content)
            )
        for reason, mask in rejection_masks.items():
            if len(rows := np.flatnonzero(mask & is_kept)):
                is_kept[rows] = False
                counters.rejected[reason] = len(rows)
                invalid_rows = table.take(rows)
                self._check_second_header(invalid_rows)
                rejected.append(make_rejected_table(self.source.name, line_numbers[rows], reason, invalid_rows))
        return is_kept, rejected

    def _check_second_header(self, invalid_rows: pa.Table) -> None:
        """Raise `InputError` for a second header in another column order, which would corrupt the following rows.

        Exact repeats of the header were already skipped by the text reader.
        """
        names = pa.array(list(self.source.sample))
        cells = {name: invalid_rows[name].cast(pa.string()) for name in invalid_rows.column_names}
        is_name = {name: pc.is_in(column, names).to_numpy() for name, column in cells.items()}
        moved_count = sum(
            matches & pc.not_equal(cells[name], name).fill_null(False).to_numpy() for name, matches in is_name.items()
        )
        if np.any((sum(is_name.values()) > len(cells) * 0.75) & (moved_count > 1)):
            raise InputError(
                f"{self.source.name} has a second header with its columns in another order."
                " Split it there into separate files."
            )


def _orient_alleles(cells: Cells, pos: NDArray[np.int64]) -> tuple[pa.Array, pa.Array]:
    """Return the effect allele and the other allele. The effect allele is ALT unless a column such as A1 gives it."""
    alleles = {
        role: _normalise_alleles(cells[role])
        for role in ("effect_allele", "other_allele", "ref", "alt")
        if role in cells
    }
    nulls = pa.nulls(len(pos), pa.string())
    ref, alt = alleles.get("ref", nulls), alleles.get("alt", nulls)
    if "effect_allele" not in alleles:
        return alt, alleles.get("other_allele", ref)
    effect = alleles["effect_allele"]
    if "other_allele" in alleles:
        return effect, _mask_identical_alleles(alleles["other_allele"], effect)
    other = pc.if_else(pc.equal(effect, ref), alt, ref)
    if (data := alt.buffers()[2]) is not None and b"," in data.to_pybytes():
        is_multiallelic = np.asarray(pc.match_substring(alt, ",").fill_null(False))
        refs, alts, tested = (column.filter(is_multiallelic).to_pylist() for column in (ref, alt, effect))
        sites = list(zip(pos[is_multiallelic], refs, alts, strict=True))
        other = pc.replace_with_mask(other, is_multiallelic, _find_baseline_alleles(sites, tested))
    return effect, other


def _mask_identical_alleles(other: pa.Array, effect: pa.Array) -> pa.Array:
    """Set `other` to null where it equals `effect`, which deCODE writes for "all others" at multi-allelic sites."""
    is_same = pc.equal(other, effect)
    return pc.if_else(is_same.fill_null(False), None, other) if is_same.true_count else other


def _find_baseline_alleles(sites: list[tuple[int, str, str]], tested: list[str]) -> pa.Array:
    """Return the baseline allele of each row at multi-allelic `sites`. PLINK 2 tests all other alleles against it."""
    tested_by_site = defaultdict(set)
    for site, allele in zip(sites, tested, strict=True):
        tested_by_site[site].add(allele)
    others: list[str | None] = []
    for site in sites:
        _, ref, alts = site
        untested = [allele for allele in (ref, *alts.split(",")) if allele not in tested_by_site[site]]
        others.append(untested[0] if len(untested) == 1 or ref in untested else None)
    return pa.array(others, pa.string())


def _orient_frequency(frequency: Floats, counted: pa.Array, effect: pa.Array, other: pa.Array) -> Floats:
    """Convert the `frequency` of the `counted` allele to that of the `effect` allele."""
    counted = _normalise_alleles(counted)
    is_effect, is_other = (np.asarray(pc.equal(counted, allele).fill_null(False)) for allele in (effect, other))
    return np.select([is_effect, is_other], [frequency, 1 - frequency], np.nan)


def _is_reverse_strand(strand: pa.Array) -> Mask:
    return np.asarray(pc.is_in(pc.ascii_lower(strand), pa.array(_REVERSE_STRAND_CODES)))


def _reverse_complement(alleles: pa.Array, mask: Mask) -> pa.Array:
    """Reverse-complement the `alleles` selected by `mask`. Codes such as I and D are unchanged."""
    complemented = [
        allele.translate(COMPLEMENT)[::-1] if allele and not allele.strip("ACGTN") else allele
        for allele in alleles.filter(mask).to_pylist()
    ]
    return pc.replace_with_mask(alleles, pa.array(mask), pa.array(complemented, pa.string()))


def _get_allele_lengths(alleles: pa.Array) -> NDArray[np.int32]:
    allele_lengths: NDArray[np.int32] = pc.binary_length(alleles).fill_null(1).to_numpy()
    return allele_lengths


def _mask_missing(cells: pa.Array) -> pa.Array:
    if (pc.min(pc.binary_length(cells)).as_py() or 0) > max(map(len, _MISSING_ALLELES)):
        return cells
    return pc.if_else(pc.is_in(cells, pa.array(_MISSING_ALLELES)), None, cells)


def _normalise_alleles(alleles: pa.Array) -> pa.Array:
    data = alleles.buffers()[2]
    is_acgt = data is not None and not data.to_pybytes().translate(None, b"ACGT")
    if is_acgt and pc.min(pc.binary_length(alleles)).as_py():
        return alleles
    alleles = pc.ascii_upper(_mask_missing(alleles))
    is_true = pc.equal(alleles, "TRUE")  # R reads a column of T as logical
    return pc.if_else(is_true, "T", alleles) if is_true.true_count else alleles


def _apply_source_flags(cells: Cells, flag: NDArray[np.int8]) -> NDArray[np.int8]:
    """Add the flags that the file's own columns give to `flag`."""
    for role, codes, value in (
        ("low_confidence", _TRUE_CODES, Flag.LOW_CONFIDENCE),
        ("converged", _FALSE_CODES, Flag.NOT_CONVERGED),
    ):
        if role in cells:
            flag = np.maximum(flag, np.int8(value) * np.asarray(pc.is_in(pc.ascii_lower(cells[role]), pa.array(codes))))
    if "error_code" in cells:
        flag = np.maximum(flag, np.int8(Flag.NOT_CONVERGED) * np.asarray(_mask_missing(cells["error_code"]).is_valid()))
    return flag


def _find_invalid_p(
    cells: Cells, neg_log10_p: Floats, minor_allele_frequency: pa.Array | None
) -> dict[RejectionReason, Mask]:
    rejection_masks = {RejectionReason.MISSING_P: np.isnan(neg_log10_p), RejectionReason.IMPOSSIBLE_P: neg_log10_p < 0}
    if not (has_no_p := ~(neg_log10_p >= 0)).any():
        return rejection_masks
    is_monomorphic = np.zeros(len(neg_log10_p), np.bool_)
    if minor_allele_frequency is not None:
        is_monomorphic |= minor_allele_frequency.to_numpy(zero_copy_only=False) == 0
    if "error_code" in cells:  # CONST_OMITTED_ALLELE and CONST_ALLELE
        is_monomorphic |= np.asarray(pc.starts_with(cells["error_code"], "CONST_"))
    if "effect_allele" in cells:  # PLINK 1 writes 0 for an allele that it never observed
        is_monomorphic |= np.asarray(pc.equal(cells["effect_allele"], "0"))
    return {RejectionReason.MONOMORPHIC: has_no_p & is_monomorphic} | rejection_masks


def _are_indels(effect: pa.Array, other: pa.Array) -> Mask:
    unequal: Mask = _get_allele_lengths(effect) != _get_allele_lengths(other)
    return unequal


def _get_variant_ids(cells: Cells, row_count: int) -> pa.Array:
    ids = [_mask_missing(cells[role]) for role in ("id", "locus") if role in cells]
    if not ids:
        return pa.nulls(row_count, pa.string())
    return pc.coalesce(*ids) if ids[0].null_count else ids[0]


def _to_finite_array(values: Floats, column_name: str) -> pa.Array:
    numbers = values.astype(np.float32) if SUMSTATS.field(column_name).type == pa.float32() else values
    is_finite = np.isfinite(numbers)
    return pa.array(numbers, mask=None if is_finite.all() else ~is_finite)
