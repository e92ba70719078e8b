"""A method's output may change only with its version, since lakes reuse every run of the same version.

After raising a version in `methods/registry.py`, freeze its results with `python -m tests.methods.test_frozen`.
"""

import math
import random
import tempfile
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gwasprio_dask as gwasprio
from gwasprio_dask.formats import reference_data
from gwasprio_dask.methods.registry import REGISTRY

FROZEN_DIRECTORY = Path(__file__).parent.parent / "fixtures" / "frozen"
CASES = {"joint": ("alone", "joint"), "gknow": ("alone", "gknow"), "joint with a related trait": ("informed", "joint")}
COLUMNS = ("prior", "posterior", "weight")
SAMPLING_STRIDE = 40


def simulate_two_traits():
    """Return two traits that share causal variants, enriched in one gene set, and the gene sets.

    Uses `random.Random`, whose stream is stable across Python versions.
    """
    rng, normal = random.Random(1), NormalDist()
    genes = [
        gene
        for gene in pq.read_table(reference_data.get_genes_path("GRCh37")).to_pylist()[::2]
        if gene["chrom"].isdigit()
    ]
    traits = ([], [])
    for index, gene in enumerate(genes):
        for offset in (0, 300_000):
            frequency, effect = 0.01 + 0.49 * rng.random(), 4 * normal.inv_cdf(rng.random())
            is_causal = rng.random() < frequency * (1 if index % 10 == 0 else 0.1) * (0.1 if offset else 1)
            for rows in traits:
                z = is_causal * effect + normal.inv_cdf(rng.random())
                variant = {
                    "chrom": gene["chrom"],
                    "pos": max(gene["first_base"] - offset, 1),
                    "eaf": round(frequency, 3),
                }
                statistics = {"z": round(z, 4), "p": math.erfc(abs(round(z, 4)) / math.sqrt(2)), "n": 100_000}
                rows.append(variant | {"effect_allele": "A", "other_allele": "G"} | statistics)
    gene_sets = {f"set {remainder}": [gene["name"] for gene in genes[remainder::10]] for remainder in range(10)}
    return *map(pa.Table.from_pylist, traits), gene_sets


def run_cases(lake_directory):
    target, other, gene_sets = simulate_two_traits()
    options = {"build": "GRCh37", "gene_sets": gene_sets, "report": False}
    gwasprio.ingest(other, lake_directory, trait="other", build="GRCh37")
    gwasprio.run(target, lake_directory, trait="alone", methods=["joint", "gknow"], **options)
    lake = gwasprio.run(target, lake_directory, trait="informed", related="other", **options).lake
    results_by_case = {}
    for case, (trait, method) in CASES.items():
        results, statuses = lake.results(trait, method), lake.loci(trait, method)["status"].to_pylist()
        sample = results.select(COLUMNS).take(np.arange(0, len(results), SAMPLING_STRIDE))
        results_by_case[case] = sample.replace_schema_metadata(
            {s: str(statuses.count(s)) for s in ("gained", "kept", "lost")}
        )
    return results_by_case


def get_frozen_path(case):
    return FROZEN_DIRECTORY / f"{case.replace(' ', '_')}.v{REGISTRY[CASES[case][1]].version}.parquet"


@pytest.fixture(scope="module")
def lake_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("frozen")


@pytest.fixture(scope="module")
def current_results(lake_directory):
    return run_cases(lake_directory)


@pytest.mark.usefixtures("current_results")
def test_enriched_gene_set_informs_joint_through_the_gene_score(lake_directory):
    lake = gwasprio.open_lake(lake_directory)
    effects = {row["annotation"]: row["coefficient"] for row in lake.enrichment("alone", "joint").to_pylist()}
    assert effects["gene set score over 20 kb"] > 0.1
    reasons = " ".join(filter(None, lake.loci("alone", "joint")["reasons"].to_pylist()))
    assert "higher gene set score of nearby genes" in reasons


@pytest.mark.parametrize("case", CASES)
def test_results_match_the_frozen_fixture_of_the_method_version(current_results, case):
    expected = pq.read_table(get_frozen_path(case))
    assert np.ptp(np.log(expected["weight"].to_numpy())) > 1
    assert current_results[case].schema.metadata == expected.schema.metadata
    for column in COLUMNS:
        # Rounding on another CPU can move a weight by one step of its grid.
        assert current_results[case][column].to_numpy() == pytest.approx(expected[column].to_numpy(), rel=0.01)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name, table in run_cases(temporary_directory).items():
            if not get_frozen_path(name).exists():
                pq.write_table(table, get_frozen_path(name))
