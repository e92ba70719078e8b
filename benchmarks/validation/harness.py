"""Helpers shared by the parts of the validation study. Every gwasprio weight comes from `gwasprio.run`."""

import json
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import special

import gwasprio_dask as gwasprio
from gwasprio_dask.genome import CHROMOSOMES
from gwasprio_dask.loci.clumping import ChromosomeScan, ClumpingParameters, MapLdSource, find_significant_loci
from gwasprio_dask.simulation.variants import CHROMOSOME_STRIDE, DEFAULT_BUILD
from gwasprio_dask.stats.arrays import Floats, Ints, Mask
from gwasprio_dask.stats.pvalues import from_two_sided_z

LOCUS_RULES = ClumpingParameters(DEFAULT_BUILD)
GENOME_WIDE_LEVEL = 5e-8


@dataclass(frozen=True)
class Workspace:
    """A scratch directory that contains a lake, and the directory of real data."""

    directory: Path
    data_directory: Path
    _trait_indices: Iterator[int] = field(default_factory=count)

    @property
    def lake(self) -> gwasprio.Lake:
        return gwasprio.open_lake(self.directory / "lake")

    def run_study(self, study: pa.Table | Path, related: Sequence[pa.Table | Path] = (), **options: Any) -> str:
        """Run a study as a new trait, and return its name."""
        trait = f"t{next(self._trait_indices)}"
        if isinstance(study, pa.Table):
            study, options = self._write_study(study, trait), {"build": DEFAULT_BUILD} | options
        for index, other in enumerate(related):
            name = f"{trait}_related_{index}"
            path = self._write_study(other, name) if isinstance(other, pa.Table) else other
            gwasprio.ingest(path, self.directory / "lake", trait=name, build=options["build"], workers=1)
            options["related"] = [f"{trait}_related_*"]
        gwasprio.run(study, self.directory / "lake", trait=trait, report=False, workers=1, **options)
        return trait

    def read_weights(self, trait: str) -> Floats:
        """Return the weights of `trait` in genome order, which is the row order of a simulated study."""
        return self.lake.results(trait)["weight"].to_numpy()

    def _write_study(self, study: pa.Table, name: str) -> Path:
        path = self.directory / f"{name}.parquet"
        pq.write_table(study, path, compression="none", use_dictionary=False)
        return path


def run_and_save_job(run_job: Callable[..., Any], job: tuple[Any, ...], data_directory: Path, result_path: Path) -> str:
    """Write the result of `run_job` to `result_path` as JSON, and return a log line."""
    start = time.process_time()
    with tempfile.TemporaryDirectory() as directory:
        result = run_job(Workspace(Path(directory), data_directory.absolute()), *job)
    result_path.parent.mkdir(parents=True, exist_ok=True)
    result_path.write_text(json.dumps(result, default=lambda array: array.tolist()))
    return f"{result_path.parent.name} {result_path.stem}: {time.process_time() - start:.0f} s of CPU"


def replace_statistics(study: pa.Table, z: Floats) -> pa.Table:
    """Return the simulated `study` with its beta and p-value computed from `z`."""
    columns = {"beta": z * study["standard_error"].to_numpy(), "neg_log_10_p_value": from_two_sided_z(z)}
    return pa.table({name: columns.get(name, study[name]) for name in study.column_names})


def iter_chromosome_scans(genome_position: Ints, raw: Floats, weighted: Floats) -> Iterator[tuple[int, ChromosomeScan]]:
    """Yield the index of the first row, and the scan, of each chromosome of a simulated study."""
    chrom_indices, starts = np.unique(genome_position // CHROMOSOME_STRIDE, return_index=True)
    for index, start, stop in zip(chrom_indices, starts, [*starts[1:], len(genome_position)], strict=True):
        yield (
            start,
            ChromosomeScan(
                CHROMOSOMES[index],
                genome_position[start:stop] % CHROMOSOME_STRIDE,
                raw[start:stop],
                weighted[start:stop],
            ),
        )


def count_changed_loci(genome_position: Ints, raw: Floats, weighted: Floats, is_counted: Mask) -> list[int]:
    """Count the raw, gained and lost loci, as gwasprio calls them, that contain a variant in `is_counted`."""
    statuses = [
        locus.status
        for start, scan in iter_chromosome_scans(genome_position, raw, weighted)
        for locus in find_significant_loci(scan, LOCUS_RULES, MapLdSource(DEFAULT_BUILD, scan))
        if is_counted[start + locus.members].any()
    ]
    return count_statuses(statuses)


def count_statuses(statuses: list[str]) -> list[int]:
    """Return the numbers of raw, gained and lost loci."""
    return [statuses.count("kept") + statuses.count("lost"), statuses.count("gained"), statuses.count("lost")]


def make_seeds(replicates: int, scale: float) -> range:
    return range(max(round(replicates * scale), 1))


def group_rows(rows: Iterable[dict[str, Any]], key: str) -> dict[Any, list[dict[str, Any]]]:
    groups: dict[Any, list[dict[str, Any]]] = {}
    for row in rows:
        groups.setdefault(row[key], []).append(row)
    return groups


def estimate_ratio(numerators: Any, denominators: Any = None) -> tuple[float, float]:
    """Return a ratio of sums over independent replicates, or a mean, and the half-width of its 95% interval."""
    numerators = np.asarray(numerators, dtype=float)
    denominators = np.ones(len(numerators)) if denominators is None else np.asarray(denominators, dtype=float)
    if not denominators.sum():
        return np.nan, np.nan
    value = numerators.sum() / denominators.sum()
    if len(numerators) == 1:
        return float(value), np.nan
    standard_error = np.std(numerators - value * denominators, ddof=1) * np.sqrt(len(numerators)) / denominators.sum()
    return float(value), float(special.stdtrit(len(numerators) - 1, 0.975) * standard_error)


def format_level(level: float) -> str:
    return np.format_float_scientific(level, trim="-", exp_digits=1)


def format_ratio(numerators: Any, denominators: Any = None) -> str:
    return "{:.2f} ± {:.2f}".format(*estimate_ratio(numerators, denominators))


def format_gain(counts: Any) -> str:
    """Format the net gain in loci, given rows from `count_changed_loci`."""
    if not len(counts):
        return ""
    before, gained, lost = np.transpose(counts)
    return "{:+.1f} ± {:.1f}%".format(*estimate_ratio(100 * (gained - lost), before)).replace("-", "−")


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))
