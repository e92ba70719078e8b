"""A related trait's statistics on the target's variants and effect alleles. sql/align_variants.sql has the rules.

Many traits are first aligned on sketches. A study's sketch holds its variants with a large |z|, which show whether it
has signal at another's peaks, and a sample of sites chosen by a hash, which shows how two traits' errors correlate.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwasprio_dask.features.variants import Study
from gwasprio_dask.lake import sql
from gwasprio_dask.lake.schemas import ALLELE_COLUMNS
from gwasprio_dask.methods.related.parameters import PARAMETERS
from gwasprio_dask.methods.related.statistics import (
    EXCLUDED_REGION,
    QUALITY_CLASS_COUNT,
    TOO_FEW_CARRIERS,
    Statistics,
    cache_by,
    compute_rarity,
    load_statistics,
)
from gwasprio_dask.stats.arrays import Floats, Ints, Mask

_STRAND_AMBIGUOUS = 2

# Other ids may hold a position, which is a different base in another build.
_RSID_PATTERN, _SITE_LIMIT = r"^(?i:rs)(?P<number>\d{1,12})(?:\D|$)", 10**12
_GOLDEN_RATIO = (5**0.5 - 1) / 2

# A stratum packs four numbers: the target's quality class, a rarity difference, a frequency class and the related
# trait's quality class.
_RARITY_LIMITS = compute_rarity(np.array(PARAMETERS.frequency_class_limits)).tolist()
_DIFFERENCE_CLASS_WIDTH, _MAX_DIFFERENCE_CLASS = 4, 5
_DIFFERENCE_STRIDE = (len(_RARITY_LIMITS) + 1) * QUALITY_CLASS_COUNT
_TARGET_CLASS_STRIDE = (2 * _MAX_DIFFERENCE_CLASS + 1) * _DIFFERENCE_STRIDE


@dataclass(frozen=True)
class Alignment:
    """Each array has a value for each of some variants of the target."""

    y: Floats
    """The related trait's z; NaN where it lacks the variant."""
    is_signed: Mask
    """Where y and the target's z refer to the same allele. Elsewhere y is an absolute value."""
    is_sign_certain: Mask
    """Where the alleles alone, without frequencies, establish that."""
    stratum: Ints
    """Equal where both traits' N, precision, INFO and frequency are similar; negative for an excluded variant."""

    def __getitem__(self, rows: Ints | Mask | slice) -> Alignment:
        return Alignment(*(values[rows] for values in vars(self).values()))

    @staticmethod
    def create_unmatched(row_count: int) -> Alignment:
        is_signed, stratum = np.zeros(row_count, bool), np.full(row_count, EXCLUDED_REGION, np.int32)
        return Alignment(np.full(row_count, np.nan, np.float32), is_signed, is_signed, stratum)

    @staticmethod
    def concatenate(parts: Sequence[Alignment]) -> Alignment:
        return Alignment(*(np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])))

    @property
    def is_matched(self) -> Mask:
        return ~np.isnan(self.y)

    @property
    def is_eligible(self) -> Mask:
        return self.is_matched & (self.stratum >= 0)


@dataclass(frozen=True)
class SketchAlignment:
    alignment: Alignment
    is_sampled: Mask
    """The rows that the hash selects in both studies. Elsewhere only a large |y| is present."""
    site_count: int
    """The number of the target's variants that the hash could have selected."""


@dataclass(frozen=True)
class _Match:
    related_row: Ints
    """-1 if the related trait lacks the variant."""
    orientation: Ints
    """1 or -1 for the same or swapped alleles, 0 if unknown, or `_STRAND_AMBIGUOUS`."""

    def __getitem__(self, rows: Ints) -> _Match:
        return _Match(self.related_row[rows], self.orientation[rows])

    @property
    def nbytes(self) -> int:
        return self.related_row.nbytes + self.orientation.nbytes

    @cached_property
    def is_identity(self) -> bool:
        return np.array_equal(self.related_row, np.arange(len(self.related_row), dtype=self.related_row.dtype))

    def restrict_to(self, related_rows: Ints) -> _Match:
        """Return the match with the subset of the related trait that has these sorted rows."""
        index = related_rows.searchsorted(self.related_row)
        is_present = related_rows.take(index, mode="clip") == self.related_row
        return _Match(np.where(is_present, index, -1), self.orientation * is_present)


@dataclass(frozen=True)
class _Sketch:
    rows: Ints
    sites: pa.Table
    statistics: Statistics

    @property
    def nbytes(self) -> int:
        return int(self.rows.nbytes + self.sites.nbytes + self.statistics.nbytes)


def align_trait(target: Study, related: Study, chrom: str, rows: Ints | None = None) -> Alignment:
    """Align all the target's variants on `chrom`, or those in `rows` of its file."""
    statistics = load_statistics(target, chrom) if rows is None else load_statistics(target, chrom)[rows]
    if chrom not in related.chromosomes:
        return Alignment.create_unmatched(len(statistics.z))
    match = _match_chromosome(target, related, chrom)
    return _apply_match(statistics, load_statistics(related, chrom), match if rows is None else match[rows])


def statistics_in_window(target: Study, related: Study, chrom: str, first: int, last: int) -> pa.Table:
    """Return `pos`, in the target's build, and the related trait's `z`, for the variants from `first` to `last`."""
    pos = target.read_positions(chrom)
    rows = np.arange(*np.searchsorted(pos, [first, last + 1]))
    alignment = align_trait(target, related, chrom, rows)
    return pa.table({"pos": pos[rows], "z": alignment.y}).filter(alignment.is_matched)


def align_sketches(
    target: Study, related: dict[str, Study], chrom: str, peak_rows: Ints
) -> tuple[Ints, dict[str, SketchAlignment]]:
    """Return the target's rows, which are `peak_rows` and then its sampled ones, and each trait's sketch at them."""
    matches_by_id = {name: study.build != target.build for name, study in related.items()}
    site_tables = {by_id: _read_sites(target, chrom, by_id) for by_id in set(matches_by_id.values())}
    is_sampled = np.any([_hash_sites(sites) < _get_sketch_rate(target) for sites in site_tables.values()], axis=0)
    rows = np.concatenate([peak_rows, np.flatnonzero(is_sampled)])
    alignments: dict[str, SketchAlignment] = {}
    for by_id, sites in site_tables.items():
        studies = {name: study for name, study in related.items() if matches_by_id[name] == by_id}
        hashes = np.where(np.arange(len(rows)) < len(peak_rows), np.inf, _hash_sites(sites)[rows])
        for name, alignment in _iter_sketch_alignments(target, sites, studies, chrom, rows, by_id):
            rate = min(_get_sketch_rate(target), _get_sketch_rate(studies[name]))
            alignments[name] = SketchAlignment(alignment, hashes < rate, len(sites) - sites["site"].null_count)
    return rows, alignments


def get_target_class(stratum: Ints) -> Ints:
    """Return the part of a stratum that is known even where the related trait lacks the variant."""
    return stratum // _TARGET_CLASS_STRIDE


def _get_match_key(target: Study, related: Study, chrom: str) -> Hashable:
    """Traits of one biobank often list the same variants, and then one match serves every pair of them."""
    if target.build != related.build:
        return target, related, chrom
    return load_statistics(target, chrom).variant_digest, load_statistics(related, chrom).variant_digest


@cache_by(_get_match_key)
def _match_chromosome(target: Study, related: Study, chrom: str) -> _Match:
    by_id = target.build != related.build
    return _join_sites(*(_add_row_numbers(_read_sites(study, chrom, by_id)) for study in (target, related)))


def _match_rows(target_sites: pa.Table, rows: Ints, related_sites: Sequence[pa.Table]) -> list[_Match]:
    """Match `rows` to several traits in one query, since a query's start-up costs more than so few rows."""
    selected_sites = target_sites["site"].take(rows).combine_chunks()

    def filter_sites(table: pa.Table) -> pa.Table:
        return _add_row_numbers(table).filter(pc.is_in(table["site"], selected_sites))

    def stack_tables(tables: Sequence[pa.Table], row_stride: int) -> pa.Table:
        parts = []
        for index, table in enumerate(tables):
            keys = {"site": pc.add(table["site"], index * _SITE_LIMIT), "row": pc.add(table["row"], index * row_stride)}
            parts.append(pa.table(keys | {name: table[name] for name in ALLELE_COLUMNS}))
        return pa.concat_tables(parts)

    # Other variants at the same sites are included, since they can make a match ambiguous.
    subset, related_stride = filter_sites(target_sites), max(*map(len, related_sites), 1)
    indices = np.searchsorted(subset["row"].to_numpy(), rows)
    stacked = _join_sites(
        stack_tables([_add_row_numbers(subset.drop_columns("row"))] * len(related_sites), len(subset)),
        stack_tables([filter_sites(table) for table in related_sites], related_stride),
    )
    matches = [stacked[indices + index * len(subset)] for index in range(len(related_sites))]
    return [
        _Match(np.where(match.related_row < 0, -1, match.related_row % related_stride), match.orientation)
        for match in matches
    ]


def _join_sites(target_sites: pa.Table, related_sites: pa.Table) -> _Match:
    pairs = sql.run_query("align_variants", {"target": target_sites, "related": related_sites})
    match = _Match(np.full(len(target_sites), -1, np.int32), np.zeros(len(target_sites), np.int8))
    target_rows = pairs["target_row"].to_numpy()
    match.related_row[target_rows] = pairs["related_row"].to_numpy()
    match.orientation[target_rows] = pairs["orientation"].to_numpy()
    return match


def _read_sites(study: Study, chrom: str, by_id: bool) -> pa.Table:
    """Return the alleles, and as `site` the position or the number of the rsID."""
    table = study.read_table(chrom, ["variant_id" if by_id else "pos", *ALLELE_COLUMNS])
    site = pc.struct_field(pc.extract_regex(table[0], _RSID_PATTERN), "number") if by_id else table[0]
    return table.set_column(0, "site", site.cast(pa.int64()))


def _add_row_numbers(table: pa.Table) -> pa.Table:
    return table.append_column("row", pa.array(np.arange(len(table))))


def _apply_match(target: Statistics, related: Statistics, match: _Match) -> Alignment:
    if not (match.is_identity and len(match.related_row) == len(related.z)):
        related = related[match.related_row.astype(np.intp)]
    is_missing, orientation = match.related_row < 0, match.orientation
    if (is_ambiguous := orientation == _STRAND_AMBIGUOUS).any():
        # Multiplying by masks is several times faster than `np.where`.
        orientation = orientation * ~is_ambiguous + target.minor_allele_sign * related.minor_allele_sign * is_ambiguous
    is_signed = (orientation != 0) & target.is_signed & related.is_signed
    y, unsigned_rows = related.z * orientation, np.flatnonzero(~is_signed)
    y[unsigned_rows] = np.abs(related.z[unsigned_rows])
    y[is_missing] = np.nan
    return Alignment(y, is_signed, is_signed & ~is_ambiguous, _assign_strata(target, related, is_missing))


def _assign_strata(target: Statistics, related: Statistics, is_missing: Mask) -> Ints:
    related_class, related_rarity = related.quality_class, related.rarity
    if is_missing.any():
        related_class, related_rarity = related_class * ~is_missing, related_rarity * ~is_missing - is_missing
    rarity = np.maximum(target.rarity, related_rarity)
    frequency_class = sum((rarity > limit).view(np.int8) for limit in _RARITY_LIMITS)
    stratum = np.multiply(target.quality_class, _TARGET_CLASS_STRIDE, dtype=np.int32)
    stratum += np.multiply(frequency_class, QUALITY_CLASS_COUNT, dtype=np.int16) + related_class
    if target.is_rarity_inferred or related.is_rarity_inferred:
        # The difference between an inferred rarity and the other trait's reflects the N that a file omits.
        difference = related_rarity.astype(np.int32) - target.rarity
        steps = (difference + _DIFFERENCE_CLASS_WIDTH // 2) // _DIFFERENCE_CLASS_WIDTH
        steps *= np.minimum(target.rarity, related_rarity) >= 0
        stratum += (
            steps.clip(-_MAX_DIFFERENCE_CLASS, _MAX_DIFFERENCE_CLASS) + _MAX_DIFFERENCE_CLASS
        ) * _DIFFERENCE_STRIDE

    has_few_carriers = (target.quality_class == TOO_FEW_CARRIERS) | (related_class == TOO_FEW_CARRIERS)
    if min(target.rarity.min(initial=0), related_rarity.min(initial=0)) < 0:
        # A trait without frequencies is checked against the other trait's.
        has_few_carriers |= (target.rarity < 0) & (related_rarity > target.max_rarity)
        has_few_carriers |= (related_rarity < 0) & (target.rarity > related.max_rarity)
    stratum[has_few_carriers] = TOO_FEW_CARRIERS
    stratum[(target.quality_class == EXCLUDED_REGION) | (related_class == EXCLUDED_REGION)] = EXCLUDED_REGION
    return stratum


def _get_sketch_rate(study: Study) -> float:
    return PARAMETERS.sketch_sample_size / study.manifest.kept


def _hash_sites(sites: pa.Table) -> Floats:
    """Return a number in [0, 1) for each site that is the same in every study; NaN for a null site."""
    products = (sites["site"].to_numpy() + 0.5) * _GOLDEN_RATIO
    return np.asarray(products - np.floor(products))


@cache_by(lambda study, chrom, by_id: (study, chrom, by_id))
def _build_sketch(study: Study, chrom: str, by_id: bool) -> _Sketch:
    sites, statistics = _read_sites(study, chrom, by_id), load_statistics(study, chrom)
    is_large = np.abs(statistics.z) > PARAMETERS.sketch_min_abs_z
    rows = np.flatnonzero(is_large | (_hash_sites(sites) < _get_sketch_rate(study)))
    return _Sketch(rows.astype(np.int32), sites.take(rows), statistics[rows])


def _iter_sketch_alignments(
    target: Study, sites: pa.Table, studies: dict[str, Study], chrom: str, rows: Ints, by_id: bool
) -> Iterator[tuple[str, Alignment]]:
    statistics, sketches_to_join = load_statistics(target, chrom)[rows], {}
    for name, study in studies.items():
        sketch = _build_sketch(study, chrom, by_id) if chrom in study.chromosomes else None
        if sketch is None or not len(sketch.rows):
            yield name, Alignment.create_unmatched(len(rows))
        elif not by_id and sketch.statistics.variant_digest == statistics.variant_digest:
            match = _match_chromosome(target, target, chrom)[rows].restrict_to(sketch.rows)
            yield name, _apply_match(statistics, sketch.statistics, match)
        else:
            sketches_to_join[name] = sketch
    if sketches_to_join:
        matches = _match_rows(sites, rows, [sketch.sites for sketch in sketches_to_join.values()])
        for (name, sketch), match in zip(sketches_to_join.items(), matches, strict=True):
            yield name, _apply_match(statistics, sketch.statistics, match)
