"""Infers a variant list's genome build from the built-in HapMap 3 variants, which also place its rsIDs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import ArrayLike, NDArray
from scipy import special

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats.build_names import OLD_BUILD
from gwasprio_dask.formats.sumstats.positions import HAPMAP3_PATH, load_hapmap3
from gwasprio_dask.formats.variant_lists.cells import Site
from gwasprio_dask.genome import BUILDS, CHROMOSOMES, Build, get_chromosome_length

_CHROM_SHIFT = 32  # packs chromosome and position into one sortable key


def get_other_build(build: Build) -> Build:
    return "GRCh38" if build == "GRCh37" else "GRCh37"


def locate_rsids(rs_numbers: Sequence[int], build: Build) -> dict[int, Site]:
    """Return the site in `build` of each of `rs_numbers` that is in HapMap 3."""
    if not rs_numbers:
        return {}
    variant_map, numbers = load_hapmap3(build), np.unique(rs_numbers)
    indices = variant_map.keys.searchsorted(numbers).clip(max=len(variant_map.keys) - 1)
    indices = indices[variant_map.keys[indices] == numbers]
    columns = (column[indices].tolist() for column in (variant_map.keys, variant_map.chrom, variant_map.pos))
    return {number: Site(chrom, pos, pos) for number, chrom, pos in zip(*columns, strict=True)}


def is_hapmap3_position(chrom: ArrayLike, pos: ArrayLike, build: Build) -> NDArray[np.bool_]:
    keys, queries = _load_shifts(build)[0], _pack_positions(chrom, pos)
    return np.asarray(keys.take(keys.searchsorted(queries), mode="clip") == queries)


def convert_positions(chrom: ArrayLike, pos: ArrayLike, source_build: Build) -> NDArray[np.int64]:
    """Return two estimates of each position in the other build, in two rows.

    They are shifted as the HapMap 3 variant on each side is, the nearer one first. The estimates are 0 on a chromosome
    that has no such variant.
    """
    keys, shifts = _load_shifts(source_build)
    queries = _pack_positions(chrom, pos)
    flanks = (keys.searchsorted(queries) + np.array([[-1], [0]])).clip(0, len(keys) - 1)
    distances = np.abs(keys[flanks] - queries)
    flanks = np.take_along_axis(flanks, distances.argsort(axis=0), axis=0)
    is_on_chromosome = keys[flanks] >> _CHROM_SHIFT == queries >> _CHROM_SHIFT
    return np.where(is_on_chromosome, np.maximum(np.asarray(pos) + shifts[flanks], 1), 0)


def _pack_positions(chrom: ArrayLike, pos: ArrayLike) -> NDArray[np.int64]:
    keys: NDArray[np.int64] = (np.asarray(chrom, np.int64) << _CHROM_SHIFT) + np.asarray(pos, np.int64)
    return keys


@cache
def _load_shifts(build: Build) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """Return the sorted position keys in `build`, and what each variant's position gains in the other build."""
    table = pq.ParquetFile(HAPMAP3_PATH).read(["chrom", "GRCh37", "shift"], use_threads=False).drop_null()
    chrom, pos, shifts = (column.to_numpy() for column in table.columns)
    if build == "GRCh38":
        pos, shifts = pos + shifts, -shifts
    keys = _pack_positions(chrom, pos)
    order = keys.argsort(kind="stable")
    return keys[order], shifts[order]


_CHANCE_MATCH_RATE = 0.001  # HapMap 3 has a variant every 2.5 kb on average, and more near genes
_MAX_CHANCE_PROBABILITY = 1e-4
_MIN_OLD_BUILD_COUNT = 3
_MAX_MINORITY_FRACTION = 0.1

type RsidSites = Mapping[Build, Mapping[int, Site]]


def contains_variant(site: Site, variant: Site | None) -> bool:
    """Return whether `variant` is in `site`, with a tolerance of one base for 0-based positions."""
    if variant is None or site.chrom != variant.chrom:
        return False
    return site.first_pos - 1 <= variant.first_pos <= site.last_pos + 1


def infer_build_by_rsids(named_sites: Sequence[tuple[Site, int]], rsid_sites: RsidSites) -> str | None:
    """Return the build in which most sites are at the position of their rs number, or None without evidence."""
    votes: Counter[str] = Counter()
    for site, rs_number in named_sites:
        variant = rsid_sites["GRCh37"].get(rs_number)
        if variant and variant.chrom == site.chrom:
            matches = [build for build in BUILDS if contains_variant(site, rsid_sites[build].get(rs_number))]
            if len(matches) < len(BUILDS):
                votes[matches[0] if matches else OLD_BUILD] += 1
    # Synthetic ids such as rs1 and rs2 are on their real chromosome only by chance.
    hapmap3_count = sum(rs_number in rsid_sites["GRCh37"] for _, rs_number in named_sites)
    if votes[OLD_BUILD] < max(_MIN_OLD_BUILD_COUNT, hapmap3_count / 2):
        del votes[OLD_BUILD]
    return votes.most_common(1)[0][0] if votes else None


def infer_build_by_positions(file_name: str, sites: Sequence[Site]) -> Build | None:
    """Return the build in which more of `sites` are HapMap 3 variants than by chance, or None."""
    single_base_sites = {site[:2] for site in sites if site.first_pos == site.last_pos}
    if len(single_base_sites) < 2:
        return None
    chrom, pos = np.array(list(single_base_sites)).T
    is_match = np.array([is_hapmap3_position(chrom, pos, build) for build in BUILDS])
    match_counts = np.sum(is_match & ~is_match.all(axis=0), axis=1)
    matched_builds = [
        build
        for build, count in zip(BUILDS, match_counts, strict=True)
        if count > _MAX_MINORITY_FRACTION * match_counts.sum()
        and special.pdtrc(count - 1, _CHANCE_MATCH_RATE * len(single_base_sites)) < _MAX_CHANCE_PROBABILITY
    ]
    if len(matched_builds) > 1:
        raise InputError(
            f"{file_name} mixes genome builds: {match_counts[0]:,} positions are common variants in GRCh37, and"
            f" {match_counts[1]:,} in GRCh38. Add a column named build, or convert its rows to one build."
        )
    return next(iter(matched_builds), None)


def infer_build_by_length(sites: Sequence[Site]) -> Build | None:
    """Return the only build whose chromosomes are long enough for all of `sites`, or None."""
    compatible_builds = [build for build in BUILDS if all(is_on_chromosome(site, build) for site in sites)]
    return compatible_builds[0] if len(compatible_builds) == 1 else None


def is_on_chromosome(site: Site, build: Build) -> bool:
    return 0 < site.first_pos <= get_chromosome_length(CHROMOSOMES[site.chrom], build)
