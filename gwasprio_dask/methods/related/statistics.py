"""One chromosome of a study as a pair of traits needs it: signed z, and the classes that its errors depend on."""

import hashlib
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from cachetools import LRUCache, cached

from gwasprio_dask.features.variants import (
    RARE_FREQUENCY_THRESHOLD,
    Study,
    get_minor_allele_frequency,
    is_in_long_range_ld,
    is_in_mhc,
)
from gwasprio_dask.lake.schemas import ALLELE_COLUMNS
from gwasprio_dask.methods.related.parameters import PARAMETERS
from gwasprio_dask.stats.arrays import Floats, Ints, Mask
from gwasprio_dask.stats.pvalues import interpolate_z

# Values of `quality_class`, and of a stratum, that mark variants which take no related evidence.
TOO_FEW_CARRIERS, EXCLUDED_REGION = -1, -2
QUALITY_CLASS_COUNT = 2048

_RARITY_RATIO, _MAX_ABS_Z, _QUANTILE_SAMPLE_SIZE = 1.1, 1000, 2000
_KEY_COLUMNS = ("pos", *ALLELE_COLUMNS)
_NUMERIC_COLUMNS = ("z", "beta", "standard_error", "n", "n_cases", "info", "effect_allele_frequency")

_CACHE: LRUCache[Hashable, Any] = LRUCache(PARAMETERS.cache_bytes, lambda value: value.nbytes)
_CACHE_CONDITION = threading.Condition()


def cache_by[**P, T](get_key: Callable[..., Hashable]) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Cache a function's results, which need `nbytes`, in the one size-bounded cache that the package has."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        return cached(_CACHE, lambda *args: (function.__name__, get_key(*args)), condition=_CACHE_CONDITION)(function)

    return decorate


@dataclass(frozen=True)
class Statistics:
    """Arrays are in stored order. Their types are narrow, because a worker caches dozens of studies."""

    variant_digest: bytes
    """A hash of the positions and alleles."""
    z: Floats
    """The magnitude comes from the p-value. It is positive where `is_signed` is false."""
    is_signed: Mask
    minor_allele_sign: Ints
    """1 if the effect allele is clearly the minor one, -1 if it is clearly the major one, otherwise 0."""
    rarity: Ints
    """See `compute_rarity`."""
    is_rarity_inferred: bool
    """Whether `rarity` comes from the standard errors, in which case a low N raises it."""
    quality_class: Ints
    """Equal for variants of similar N, precision and INFO; or `TOO_FEW_CARRIERS` or `EXCLUDED_REGION`."""
    max_rarity: int
    """Above it, a variant of median N has too few carriers."""
    has_sample_sizes: bool
    """Whether N or the standard errors show where the sample differs between variants."""

    def __getitem__(self, rows: Ints) -> Statistics:
        return replace(self, **{name: values[rows] for name, values in self._arrays.items()})

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values in self._arrays.values())

    @property
    def _arrays(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}


@cache_by(lambda study, chrom: (study, chrom))
@np.errstate(all="ignore")  # missing and invalid values become NaN or infinity, which every step handles
def load_statistics(study: Study, chrom: str) -> Statistics:
    table = study.read_table(chrom, [*_KEY_COLUMNS, "neg_log10_p", "minor_allele_frequency", *_NUMERIC_COLUMNS])
    z, beta, standard_error, n, n_cases, info, frequency = (_to_floats(table[name]) for name in _NUMERIC_COLUMNS)
    effect = np.where(np.isnan(z), beta, z)
    is_signed = np.abs(effect) > 0
    abs_z = np.minimum(interpolate_z(table["neg_log10_p"].to_numpy() + np.log10(2)), _MAX_ABS_Z)

    standard_error, n = np.where(standard_error > 0, standard_error, np.nan), np.where(n > 0, n, np.nan)
    has_standard_errors = not np.isnan(standard_error).all()
    stored_maf = get_minor_allele_frequency(table)
    maf = _infer_frequency(standard_error, n) if stored_maf is None else stored_maf
    # Under a constant trait variance this is the same for all variants, or proportional to N where N is missing.
    precision = 1 / (standard_error**2 * np.maximum(2 * maf * (1 - maf), 1e-6) * np.nan_to_num(n, nan=1))
    min_maf = _compute_min_frequency(n, n_cases, _estimate_quantile(precision, 0.5))
    quality_class = np.where(maf < min_maf, TOO_FEW_CARRIERS, _classify_quality(n, precision, info)).astype(np.int16)
    quality_class[_is_in_excluded_region(study, chrom, table["pos"].to_numpy())] = EXCLUDED_REGION
    frequency_limit = PARAMETERS.max_orienting_frequency
    return Statistics(
        variant_digest=_hash_variants(table),
        z=np.copysign(abs_z, np.where(is_signed, effect, 1), dtype=np.float32),
        is_signed=is_signed,
        minor_allele_sign=(frequency < frequency_limit).astype(np.int8) - (frequency > 1 - frequency_limit),
        rarity=compute_rarity(maf),
        is_rarity_inferred=stored_maf is None and has_standard_errors,
        quality_class=quality_class,
        max_rarity=int(compute_rarity(_estimate_quantile(min_maf, 0.5))),
        has_sample_sizes=has_standard_errors or not np.isnan(n).all(),
    )


def compute_rarity(minor_allele_frequency: Floats | float) -> Ints:
    """Return the number of 10% steps by which the heterozygosity is below its maximum; -1 for NaN."""
    frequency = np.clip(minor_allele_frequency, 1e-5, 0.5)
    steps = -np.log(4 * frequency * (1 - frequency)) / np.log(_RARITY_RATIO)
    return np.asarray(np.nan_to_num(steps, nan=-1), dtype=np.int8)


def _is_in_excluded_region(study: Study, chrom: str, pos: Ints) -> Mask:
    """No training chromosome can estimate ρ off the autosomes, and long-range LD follows ancestry in both traits."""
    return is_in_mhc(chrom, pos) | is_in_long_range_ld(chrom, pos, study.build) | (not chrom.isdigit())


def _to_floats(column: pa.ChunkedArray) -> Floats:
    if column.null_count == len(column):
        return np.full(len(column), np.nan, dtype=np.float32)
    return np.asarray(column.to_numpy(), dtype=np.float32)


def _hash_variants(table: pa.Table) -> bytes:
    digest = hashlib.sha256()
    for name in _KEY_COLUMNS:
        for buffer in table[name].combine_chunks().buffers():
            digest.update(b"none" if buffer is None else buffer)
    return digest.digest()


def _estimate_quantile(values: Floats, probability: float) -> float:
    """Return a quantile of a sample of the finite `values`; NaN if there are none."""
    sample = values[:: len(values) // _QUANTILE_SAMPLE_SIZE + 1]
    finite = np.sort(sample[np.isfinite(sample)])
    return float(finite[int(probability * len(finite))]) if len(finite) else np.nan


def _infer_frequency(standard_error: Floats, n: Floats) -> Floats:
    """The variance of an effect is proportional to 1 / 2f(1 − f)N, and the most precise variants have f near 0.5."""
    variance = standard_error**2 * np.nan_to_num(n, nan=1)
    relative_heterozygosity = np.minimum(_estimate_quantile(variance, 0.05) / variance, 1)
    return np.asarray((1 - np.sqrt(1 - relative_heterozygosity)) / 2)


def _compute_min_frequency(n: Floats, n_cases: Floats, precision: float) -> Floats:
    """Return the minor allele frequency at which each variant would have enough carriers."""
    in_cases, in_all = PARAMETERS.min_case_allele_count, PARAMETERS.min_allele_count
    # With a fraction K of cases, `precision` is about K for log odds ratios, and 1 / K for a linear model.
    case_fraction = np.minimum(precision, 1 / precision)
    from_precision = np.where(np.isnan(n), in_all / (2 * precision), in_cases / (2 * n * case_fraction))
    from_counts = in_cases / (2 * np.maximum(np.fmin(n_cases, n - n_cases), 1))
    from_cases = np.where(
        np.isnan(n_cases), np.minimum(from_precision, PARAMETERS.max_inferred_frequency_limit), from_counts
    )
    return np.asarray(np.nan_to_num(np.fmax(from_cases, in_all / (2 * n)), nan=RARE_FREQUENCY_THRESHOLD))


def _classify_quality(n: Floats, precision: Floats, info: Floats) -> Ints:
    """Errors correlate by the fraction of samples that two traits share, which changes with N."""
    class_count = PARAMETERS.precision_class_count
    n_steps = np.log(n) / np.log(PARAMETERS.n_class_ratio)
    n_class = np.clip(np.nan_to_num(n_steps), 0, QUALITY_CLASS_COUNT // (2 * class_count) - 1).astype(np.int16)
    precision_steps = np.log(_estimate_quantile(precision, 0.9) / precision) / np.log(PARAMETERS.precision_class_ratio)
    precision_class = np.clip(np.nan_to_num(precision_steps), 0, class_count - 1).astype(np.int16)
    return np.asarray((n_class * class_count + precision_class) * 2 + (info < PARAMETERS.min_high_info))
