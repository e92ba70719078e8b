"""Reads a later study or a look-up table, and aligns its effects to a run's variants in either build."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats.builds import UndeterminedBuildError
from gwasprio_dask.formats.sumstats import IngestSummary, convert_sumstats
from gwasprio_dask.formats.variant_lists import build_inference
from gwasprio_dask.genome import BUILDS, CHROMOSOMES, COMPLEMENT, Build
from gwasprio_dask.lake.sources import fetch_input_file
from gwasprio_dask.lake.store import Json
from gwasprio_dask.stats.arrays import Ints

Location = str | os.PathLike[str]

_MAX_LOOK_UP_BYTES = 1 << 20
_MAX_ORIENTING_MAF = 0.4  # above this, an allele's frequency does not tell A/T from T/A


@dataclass(frozen=True)
class ReadOptions:
    """The options of `convert_sumstats`, for a later study."""

    build: Build | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    variant_map: Location | None = None
    liftover: Location | None = None


class Alignment(NamedTuple):
    """A variant's row in the later study, or the reason that it has none."""

    row: Json | None
    sign: int = 0
    """1 if the row's effect allele is the variant's, -1 if it is the other one, and 0 if that is unknown."""
    reason: str | None = None
    is_complemented: bool = False


@dataclass(frozen=True)
class LaterStudy:
    path: Path
    directory: Path
    summary: IngestSummary
    build: Build

    def read_rows(self, chrom: str, pos: Ints) -> list[Json]:
        """Return the rows at the positions `pos`, which are in `build`."""
        return self._read_matching(chrom, pc.field("pos").isin(pa.array(np.unique(pos), pa.int32())))

    def read_significant_rows(self, chrom: str, cutoff: float) -> list[Json]:
        return self._read_matching(chrom, pc.field("neg_log10_p") > cutoff)

    def find_rows(self, variants: Sequence[Json], build: Build) -> list[list[Json]]:
        """Return the rows at the position of each of `variants`, which have a `chrom` and a `pos` in `build`."""
        indices_by_chrom = defaultdict(list)
        for index, variant in enumerate(variants):
            indices_by_chrom[variant["chrom"]].append(index)
        matches: list[list[Json]] = [[] for _ in variants]
        for chrom, indices in indices_by_chrom.items():
            estimates = estimate_positions(chrom, np.array([variants[i]["pos"] for i in indices]), build, self.build)
            rows = self.read_rows(chrom, estimates.ravel())
            for index, index_rows in zip(indices, group_by_estimates(rows, estimates), strict=True):
                matches[index] = index_rows
        return matches

    def _read_matching(self, chrom: str, condition: pc.Expression) -> list[Json]:
        if chrom not in self.summary.variants:
            return []
        rows: list[Json] = pq.read_table(self.directory / f"{chrom}.parquet", filters=condition).to_pylist()
        return rows


@contextmanager
def open_later_study(
    location: Location, options: ReadOptions, leads: Sequence[Json], run_build: Build
) -> Iterator[LaterStudy]:
    """Convert the study at `location` in a temporary directory.

    A look-up table is too short to show its build, and may have only rsIDs. `leads`, in `run_build`, supply both.
    """
    with fetch_input_file(location) as path, tempfile.TemporaryDirectory(prefix="gwasprio-") as name:
        directory, summary = _convert_study(path, Path(name), options, leads, run_build)
        builds = [summary.build] if options.build else sorted(BUILDS, key=lambda build: build != summary.build)
        studies = [LaterStudy(path, directory, summary, build) for build in builds]
        if len(studies) > 1 and "markers" not in summary.build_source:
            studies.sort(key=lambda study: -sum(map(bool, study.find_rows(leads, run_build))))
        yield studies[0]


def estimate_positions(chrom: str, pos: Ints, source_build: Build, target_build: Build) -> Ints:
    """Return rows of candidate positions in `target_build`. Alleles then confirm a candidate."""
    if source_build == target_build or chrom == "MT":
        return pos[None]
    return build_inference.convert_positions(np.full(len(pos), CHROMOSOMES.index(chrom)), pos, source_build)


def group_by_estimates(rows: Sequence[Json], estimates: Ints) -> list[list[Json]]:
    """Return, for each column of `estimates`, the `rows` at the first of its positions that has any."""
    rows_by_pos = defaultdict(list)
    for row in rows:
        rows_by_pos[row["pos"]].append(row)
    return [next((rows_by_pos[pos] for pos in column if pos in rows_by_pos), []) for column in estimates.T.tolist()]


def align_variants(variants: Sequence[Json], candidate_rows: Sequence[list[Json]]) -> list[Alignment]:
    """Choose each variant's row by its alleles, in either order and on either strand.

    An A/T or C/G variant is taken as written if no other variant is on the opposite strand and the frequencies do not
    contradict that. If some are on the opposite strand, only the frequencies orient it.
    """
    alignments = [_match_alleles(variant, rows) for variant, rows in zip(variants, candidate_rows, strict=True)]
    has_mixed_strands = any(alignment.is_complemented for alignment in alignments)
    for index, (variant, (row, sign, *_)) in enumerate(zip(variants, alignments, strict=True)):
        if not (row and sign and (_is_palindromic(variant) or _is_palindromic(row))):
            continue
        frequency_sign = _compare_frequencies(variant, row)
        if has_mixed_strands and frequency_sign:
            alignments[index] = Alignment(row, frequency_sign)
        elif has_mixed_strands or frequency_sign == -sign:
            alignments[index] = Alignment(None, reason="ambiguous strand")
    return alignments


def get_direction(variant: Json) -> int:
    """Return the sign of the effect of `variant`, or 0 if it has none."""
    return int(np.sign(variant.get("z") or variant.get("beta") or 0))


def _convert_study(
    path: Path, directory: Path, options: ReadOptions, leads: Sequence[Json], run_build: Build
) -> tuple[Path, IngestSummary]:
    """Return the directory of the converted study, and its summary."""
    with _fetch_optional(options.variant_map) as variant_map, _fetch_optional(options.liftover) as liftover:

        def convert(build: Build | None, variant_map: Path | None) -> tuple[Path, IngestSummary]:
            output_directory = Path(tempfile.mkdtemp(dir=directory))
            convert_file = partial(convert_sumstats, [path], output_directory, scratch_directory=directory)
            return output_directory, convert_file(
                build=build, columns=options.columns, variant_map=variant_map, liftover=liftover, threads=pa.cpu_count()
            )

        if not (variant_map or liftover) and path.is_file() and path.stat().st_size <= _MAX_LOOK_UP_BYTES:
            with suppress(InputError):  # the conversion below reports any error that remains without this map
                output_directory, summary = convert(run_build, _write_lead_map(leads, directory))
                if "pos" not in summary.columns and not options.build:
                    return output_directory, summary
        try:
            return convert(options.build, variant_map)
        except UndeterminedBuildError:
            with suppress(InputError):
                return convert(run_build, variant_map)
            return convert(build_inference.get_other_build(run_build), variant_map)


@contextmanager
def _fetch_optional(location: Location | None) -> Iterator[Path | None]:
    if location is None:
        yield None
    else:
        with fetch_input_file(location) as path:
            yield path


def _write_lead_map(leads: Sequence[Json], directory: Path) -> Path:
    rows = [{"id": lead["lead_id"], "chrom": lead["chrom"], "pos": lead["pos"]} for lead in leads]
    csv.write_csv(pa.Table.from_pylist(rows), directory / "leads.csv")
    return directory / "leads.csv"


def _get_alleles(variant: Json) -> tuple[str, str]:
    return (variant.get("effect_allele") or "").upper(), (variant.get("other_allele") or "").upper()


def _complement(allele: str) -> str:
    return allele.translate(COMPLEMENT)[::-1]


def _is_palindromic(variant: Json) -> bool:
    effect_allele, other_allele = _get_alleles(variant)
    return bool(effect_allele) and _complement(effect_allele) == other_allele


def _compare_alleles(first: tuple[str, str], second: tuple[str, str]) -> int:
    """Return 1 for the same pair, -1 for the swapped pair, and otherwise 0. An absent allele matches any other."""
    for sign, oriented in ((1, second), (-1, second[::-1])):
        compared = [left == right for left, right in zip(first, oriented, strict=True) if left and right]
        if compared and all(compared):
            return sign
    return 0


def _match_alleles(variant: Json, rows: list[Json]) -> Alignment:
    if not rows:
        return Alignment(None, reason="absent")
    alleles = _get_alleles(variant)
    if len(rows) == 1 and not (alleles[0] and _get_alleles(rows[0])[0]):
        return Alignment(rows[0])
    for is_complemented in (False, True):
        strand = (_complement(alleles[0]), _complement(alleles[1])) if is_complemented else alleles
        matches = [(row, sign) for row in rows if (sign := _compare_alleles(strand, _get_alleles(row)))]
        if len(matches) == 1:
            return Alignment(*matches[0], is_complemented=is_complemented)
        if matches:
            return Alignment(None, reason="several rows")
    return Alignment(None, reason="other alleles")


def _compare_frequencies(variant: Json, row: Json) -> int:
    """Return 1 if both effect alleles are clearly the minor or the major allele, -1 if they differ, and otherwise 0."""
    offsets = [(source.get("effect_allele_frequency") or 0.5) - 0.5 for source in (variant, row)]
    return int(np.sign(offsets[0] * offsets[1])) if min(map(abs, offsets)) >= 0.5 - _MAX_ORIENTING_MAF else 0
