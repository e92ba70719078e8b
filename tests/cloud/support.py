"""Small simulated studies, and fingerprints of the results in a lake."""

import gzip
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gwasprio_dask as gwasprio

_CHROMOSOMES = ("1", "2", "3")

_FINGERPRINT_QUERY = """
SELECT method, trait, any_value(run) AS run, count(*) AS variants, bit_xor(hash(results)) AS results,
    (SELECT bit_xor(hash(loci)) FROM loci WHERE method = results.method AND trait = results.trait) AS loci
FROM results GROUP BY method, trait
"""

Fingerprints = dict[tuple[str, str], dict[str, Any]]


def compute_fingerprints(lake: str | Path) -> Fingerprints:
    """Return the ID, row count and hashes of each current run, by method and trait. A corrupt file raises."""
    rows = gwasprio.open_lake(lake).sql(_FINGERPRINT_QUERY).to_pylist()
    return {(row["method"], row["trait"]): row for row in rows}


@dataclass(frozen=True)
class Inputs:
    """A directory with the traits `study_1` and `study_2`, their annotations, and a configuration file."""

    directory: str

    @property
    def config(self) -> str:
        return f"{self.directory}/traits.toml"

    def get_study_location(self, number: int) -> str:
        return f"{self.directory}/study_{number}.tsv.gz"


def write_inputs(directory: Path) -> Inputs:
    """Simulate two studies on three chromosomes only, since the task count dominates a small run's time."""
    for study in gwasprio.simulate(directory, variants=40_000, replicates=2).studies:
        header, *rows = gzip.decompress(Path(study).read_bytes()).decode().splitlines(keepends=True)
        selected_rows = [row for row in rows if row.startswith(tuple(f"{chrom}\t" for chrom in _CHROMOSOMES))]
        Path(study).write_bytes(gzip.compress("".join([header, *selected_rows]).encode()))
    inputs = Inputs(str(directory))
    Path(inputs.config).write_text(
        'gene_sets = "gene_sets.gmt"\nscores = "active.bed"\nreport = false\n[[trait]]\nfiles = "study_*.tsv.gz"\n'
    )
    return inputs
