"""An ingested study, and the columns of its chromosomes that every method sees."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from cachetools import LRUCache, cached

from gwasprio_dask.genome import MHC_CHROM, MHC_END, MHC_START, Build, get_long_range_ld_regions
from gwasprio_dask.lake.layout import Dataset
from gwasprio_dask.lake.manifests import SumstatsManifest, read_sumstats_manifest
from gwasprio_dask.lake.schemas import SUMSTATS
from gwasprio_dask.lake.store import Store
from gwasprio_dask.stats.arrays import Floats, Ints, Mask

# Never the standard error: SAIGE and REGENIE derive it from the p-value.
COLUMNS = ("pos", "neg_log10_p", "minor_allele_frequency", "effect_allele_frequency", "info", "n")

RARE_FREQUENCY_THRESHOLD = 0.01
FREQUENCY_CLASSES = ("common", "rare", "unknown frequency")

# Two-stage studies enlarge the sample for variants that looked promising, so an unusually large N leaks its p-value.
_FULL_SAMPLE_QUANTILE = 0.75
_USUAL_SAMPLE_QUANTILE = 0.9
_QUANTILE_SAMPLE_SIZE = 10_000


@dataclass(frozen=True)
class Variants:
    """Variants of one chromosome, sorted by position. An optional column is NaN where unknown, or None throughout."""

    chrom: str
    pos: Ints
    neg_log10_p: Floats
    row: Ints
    """Each variant's row index in the study's file of this chromosome."""
    minor_allele_frequency: Floats | None = None
    info: Floats | None = None
    relative_n: Floats | None = None
    """The sample size as a fraction, at most 1, of the chromosome's upper quartile."""
    usual_n: float = np.nan
    """By chromosome, since X is often tested in fewer people."""

    @classmethod
    def from_table(cls, chrom: str, table: pa.Table) -> Self:
        """`table` holds all of a stored chromosome's rows, and at least `COLUMNS`."""
        return cls(
            chrom,
            table["pos"].to_numpy(),
            table["neg_log10_p"].to_numpy(),
            np.arange(len(table), dtype=np.int32),
            get_minor_allele_frequency(table),
            _to_optional_array(table["info"]),
            *_compute_sample_sizes(table["n"]),
        )

    def __len__(self) -> int:
        return len(self.pos)

    def __getitem__(self, rows: Ints | Mask | slice) -> Variants:
        return replace(self, **{name: column[rows] for name, column in self._columns.items()})

    @property
    def _columns(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    @property
    def frequency_class(self) -> Ints:
        """Each variant's index in `FREQUENCY_CLASSES`."""
        unknown = np.uint8(FREQUENCY_CLASSES.index("unknown frequency"))
        if self.minor_allele_frequency is None:
            return np.full(len(self), unknown)
        rare = self.minor_allele_frequency < np.float32(RARE_FREQUENCY_THRESHOLD)
        return np.asarray(rare + unknown * np.isnan(self.minor_allele_frequency))

    @property
    def in_mhc(self) -> Mask:
        return is_in_mhc(self.chrom, self.pos)

    def select_training_variants(self, as_published: bool) -> Variants:
        """Drop the MHC unless `as_published`: its long LD and dense genes would dominate any fit."""
        return self if as_published or self.chrom != MHC_CHROM else self[~self.in_mhc]


def is_in_mhc(chrom: str, pos: Ints) -> Mask:
    if chrom != MHC_CHROM:
        return np.zeros(len(pos), dtype=bool)
    return (pos >= MHC_START) & (pos <= MHC_END)


def is_in_long_range_ld(chrom: str, pos: Ints, build: Build) -> Mask:
    is_inside = np.zeros(len(pos), dtype=bool)
    for first_base, last_base in get_long_range_ld_regions(chrom, build):
        is_inside |= (pos >= first_base) & (pos <= last_base)
    return is_inside


def _to_optional_array(column: pa.ChunkedArray) -> Floats | None:
    return None if column.null_count == len(column) else np.asarray(column.to_numpy(), dtype=np.float32)


def get_minor_allele_frequency(table: pa.Table) -> Floats | None:
    """Return the stored minor allele frequency, or derive it if the study has only the effect allele's."""
    stored = _to_optional_array(table["minor_allele_frequency"])
    of_effect_allele = table["effect_allele_frequency"]
    if stored is not None or of_effect_allele.null_count == len(table):
        return stored
    frequency = of_effect_allele.to_numpy()
    return np.asarray(np.minimum(frequency, 1 - frequency), dtype=np.float32)


def _compute_sample_sizes(column: pa.ChunkedArray) -> tuple[Floats | None, float]:
    """Return each variant's sample size as a fraction of the full sample, and the usual sample size."""
    n = _to_optional_array(column)
    if n is None or not (n > 0).any():
        return None, np.nan
    known = n[n > 0]
    sample = known[:: len(known) // _QUANTILE_SAMPLE_SIZE + 1]
    full, usual = np.quantile(sample, [_FULL_SAMPLE_QUANTILE, _USUAL_SAMPLE_QUANTILE])
    return np.asarray(np.minimum(n / np.float32(full), 1)), float(usual)


@dataclass(frozen=True)
class Study:
    """A reference to an ingested study, through which any worker can read its chromosomes."""

    store: Store
    dataset: Dataset

    @property
    @cached(LRUCache(1024), lock=threading.Lock())
    def manifest(self) -> SumstatsManifest:
        return read_sumstats_manifest(self.store, self.dataset)

    @property
    def trait(self) -> str:
        return self.dataset.values[0]

    @property
    def build(self) -> Build:
        return self.manifest.build

    @property
    def chromosomes(self) -> tuple[str, ...]:
        return tuple(self.manifest.variants)

    def read_table(self, chrom: str, columns: Sequence[str], encoded: Sequence[str] = ()) -> pa.Table:
        """Read columns of a chromosome, in stored order. One that the file lacks is null."""
        return _add_null_columns(
            self.store.read_table(self.dataset.get_chromosome_key(chrom), columns, encoded), columns
        )

    def iter_row_groups(self, chrom: str, columns: Sequence[str], encoded: Sequence[str] = ()) -> Iterator[pa.Table]:
        """Yield what `read_table` returns, a row group at a time."""
        for row_group in self.store.iter_row_groups(self.dataset.get_chromosome_key(chrom), columns, encoded):
            yield _add_null_columns(row_group, columns)

    def read_positions(self, chrom: str) -> Ints:
        return np.asarray(self.read_table(chrom, ["pos"])["pos"].to_numpy())

    def read_variants(self, chrom: str) -> Variants:
        # The effect allele's frequency only stands in for the minor allele's.
        unneeded = "effect_allele_frequency" if "minor_allele_frequency" in self.manifest.stored else None
        stored = self.store.read_table(
            self.dataset.get_chromosome_key(chrom), [name for name in COLUMNS if name != unneeded]
        )
        return Variants.from_table(chrom, _add_null_columns(stored, COLUMNS))


def _add_null_columns(stored: pa.Table, columns: Sequence[str]) -> pa.Table:
    for name in set(columns).difference(stored.column_names):
        stored = stored.append_column(name, pa.nulls(len(stored), SUMSTATS.field(name).type))
    return stored.select(list(columns))


@dataclass(frozen=True)
class RelatedTrait:
    """Another trait, offered as evidence. If it is unsafe, one that the user `named` is refused, not left out."""

    study: Study
    named: bool
