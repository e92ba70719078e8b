from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from bed_reader import to_bed
from pyarrow import csv

import gwasprio_dask as gwasprio
from gwasprio_dask.formats.reference_data import interpolate_centimorgans
from gwasprio_dask.loci.ld_panel import read_plink
from gwasprio_dask.simulation.traits import draw_trait, simulate_trait
from gwasprio_dask.simulation.variants import CHROMOSOME_STRIDE, draw_map_variants, read_panel_variants

SAMPLE_COUNT, PANEL_VARIANT_COUNT = 60, 12_000


@pytest.fixture(scope="module")
def genotypes():
    """Each variant copies the previous one, with 10% of the samples redrawn. The first is monomorphic."""
    rng = np.random.default_rng(0)
    values = rng.binomial(2, 0.3, (SAMPLE_COUNT, PANEL_VARIANT_COUNT)).astype(np.float32)
    for variant in range(1, PANEL_VARIANT_COUNT):
        copied = rng.random(SAMPLE_COUNT) < 0.9
        values[copied, variant] = values[copied, variant - 1]
    values[:, 0] = 2
    values[0, 5] = np.nan
    return values


@pytest.fixture(scope="module")
def panel(genotypes, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("panel") / "people.v1"
    half = PANEL_VARIANT_COUNT // 2
    variants = {
        "chromosome": np.repeat(["1", "chr2"], half),
        "bp_position": np.tile(5_000_000 + 500 * np.arange(half), 2),
        "allele_1": ["A"] * PANEL_VARIANT_COUNT,
        "allele_2": ["G"] * PANEL_VARIANT_COUNT,
    }
    to_bed(f"{prefix}.bed", genotypes, properties=variants)
    return str(prefix)


def load_panel(panel, max_count=None):
    files = read_plink(*(Path(f"{panel}.{suffix}") for suffix in ("bed", "bim", "fam")))
    return read_panel_variants(files, max_count, np.random.default_rng(0), "GRCh37")


def read_study(path):
    table = csv.read_csv(path, parse_options=csv.ParseOptions(delimiter="\t"))
    return {name: table[name].to_numpy() for name in table.column_names}


def read_z(path):
    study = read_study(path)
    return study["beta"] / study["standard_error"]


@pytest.mark.parametrize("source", ["map", "panel"])
def test_noise_and_effects_have_the_same_correlation_matrix(source, panel):
    rng = np.random.default_rng(1)
    sites = draw_map_variants(300_000, rng) if source == "map" else load_panel(panel)
    for variant in (0, 1997, 2001, 5998, len(sites) - 1):
        window = slice(max(variant - 4000, 0), variant + 4000)
        marginal_effects = sites.ld_model.compute_marginal_effects(np.eye(1, len(sites), variant)[0])
        np.testing.assert_allclose(
            marginal_effects[window], sites.ld_model.compute_correlations(variant, window), atol=1e-5
        )
        assert marginal_effects[variant] == pytest.approx(1, abs=1e-5)
        assert not marginal_effects[
            sites.coordinates // CHROMOSOME_STRIDE != sites.coordinates[variant] // CHROMOSOME_STRIDE
        ].any()

    draws = np.array([sites.ld_model.draw_noise(rng) for _ in range(10)])
    assert (draws.mean(), draws.std()) == pytest.approx((0, 1), abs=0.05)
    rows = np.arange(0, len(sites) - 1, len(sites) // 600)
    r = np.array([sites.ld_model.compute_correlations(first, slice(first + 1, first + 2))[0] for first in rows])
    products = (draws[:, rows] * draws[:, rows + 1]).mean(axis=0)
    assert r.max() > 0.9
    assert products @ r / (r @ r) == pytest.approx(1, abs=0.15)


def test_ld_is_long_where_the_map_has_little_recombination_and_short_for_rare_variants():
    sites = draw_map_variants(400_000, np.random.default_rng(2), rare=0.3)
    rows = np.arange(100, 30_000, 10)
    score = np.array(
        [np.sum(sites.ld_model.compute_correlations(row, slice(row - 100, row + 100)) ** 2) - 1 for row in rows]
    )
    rate = np.diff(interpolate_centimorgans("GRCh37", "1", sites.coordinates[rows, None] + [-100_000, 100_000]))[:, 0]
    rare = sites.heterozygosity[rows] < 2 * 0.01 * 0.99
    assert rare.mean() == pytest.approx(0.3, abs=0.03)
    assert score[rate < 0.05].mean() > 4 * score[rate > 0.4].mean()
    assert score[~rare].mean() > 4 * score[rare].mean()
    assert sites.info[rows][rare].mean() < sites.info[rows][~rare].mean() - 0.1


def test_panel_determines_variants_frequencies_and_correlations(panel, genotypes, tmp_path):
    study = read_study(gwasprio.simulate(tmp_path, ld_panel=panel, build="GRCh37").studies[0])
    np.testing.assert_allclose(study["effect_allele_frequency"], np.nanmean(genotypes[:, 1:], axis=0) / 2, atol=1e-5)
    assert (study["base_pair_location"][0], set(study["effect_allele"])) == (5_000_500, {"A"})

    linkage = load_panel(panel).linkage
    np.testing.assert_allclose(
        linkage.correlations(99, slice(99, 120)), np.corrcoef(genotypes[:, 100:121].T)[0], atol=1e-3
    )
    assert len(load_panel(panel, 10_000)) == 10_000


def test_rarer_alleles_have_larger_effects_and_smaller_statistics():
    rng = np.random.default_rng(3)
    population = draw_trait(draw_map_variants(40_000, rng, rare=0.3), "unrelated", rng, causal_variants=20_000)
    heterozygosity = population.sites.heterozygosity[population.causal]
    per_allele_variance = population.effects**2 / heterozygosity
    assert np.polyfit(np.log(heterozygosity), np.log(per_allele_variance), 1)[0] == pytest.approx(-0.25, abs=0.04)


@pytest.mark.parametrize("correlation", [-0.5, 0, 0.7, 1])
def test_related_trait_has_the_genetic_correlation_and_private_loci(correlation):
    rng = np.random.default_rng(4)
    population = draw_trait(draw_map_variants(100_000, rng), "unrelated", rng, causal_variants=8000)
    other = population.draw_related_trait(correlation, rng)
    target_effects, related_effects = (
        np.bincount(trait.causal, trait.effects, len(trait.coordinates)) for trait in (population, other)
    )
    assert np.corrcoef(target_effects, related_effects)[0, 1] == pytest.approx(correlation, abs=0.04)
    assert related_effects.std() == pytest.approx(target_effects.std(), rel=0.05)
    assert np.isin(other.causal, population.causal).all() == (correlation == 1)


def test_sample_overlap_correlates_errors_only_with_the_first_study(cli, tmp_path):
    options = "--design null --variants 20000 --replicates 2 --related 2 --overlap 0.5 --phenotypic-correlation -0.8"
    first, second, *related = map(read_z, cli("simulate", tmp_path, *options.split()).stdout.split()[:4])
    for other in related:
        assert np.corrcoef(other, [first, second])[0, 1:] == pytest.approx([-0.4, 0], abs=0.03)


@pytest.mark.parametrize(("connectivity", "pathway_count", "genes_per_pathway"), [("low", 40, 5), ("high", 30, 10)])
def test_paper_design_has_the_published_parameters(connectivity, pathway_count, genes_per_pathway):
    population = simulate_trait("paper", 50_000, 2, connectivity)
    assert (len(population.causal), len(population.true_sets)) == (25, pathway_count)
    assert 2 < population.effects.min() < population.effects.max() < 8
    assert (
        np.bincount(np.concatenate(population.gene_sets[:pathway_count])).max()
        >= pathway_count * genes_per_pathway / 25
    )


def test_grch38_study_is_ingested_in_full_and_matches_the_truth_file(tmp_path):
    files = gwasprio.simulate(tmp_path, variants=10_000, build="GRCh38", rare=0.2)
    lake = gwasprio.ingest(files.studies[0], tmp_path / "lake").lake
    assert lake.sql("SELECT pos FROM sumstats ORDER BY chrom::INTEGER, pos")["pos"].to_pylist() == (
        pq.read_table(files.truth)["pos"].to_pylist()
    )
    assert "GRCh38" in Path(f"{files.studies[0]}-meta.yaml").read_text()


def test_seed_gives_identical_bytes_regardless_of_other_outputs(tmp_path):
    options_by_name = {"a": {"seed": 1}, "b": {"seed": 1, "related": 1, "replicates": 2}, "c": {"seed": 2}}
    files = [
        gwasprio.simulate(tmp_path / name, variants=10_000, **options) for name, options in options_by_name.items()
    ]
    first, repeated, other = (Path(outputs.studies[0]).read_bytes() for outputs in files)
    assert first == repeated != other


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--variants 0", "at least 10,000"),
        ("--overlap 1.5", "overlap must lie"),
        ("--genetic-correlation nan", "genetic_correlation must lie"),
        ("--variants 10000 --causal-variants 20000", "causal_variants must lie"),
        ("--ld-panel absent", "absent"),
        ("--ld-panel absent --rare 0.1", "its own frequencies"),
    ],
)
def test_invalid_options_are_rejected_before_any_output(cli, tmp_path, options, message):
    assert message in cli("simulate", tmp_path / "out", *options.split(), succeeds=False).output
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("arguments", [{"design": "polygenc"}, {"connectivity": "hi"}, {"build": "hg19"}, {"seed": -1}])
def test_invalid_arguments_are_rejected_before_any_output(tmp_path, arguments):
    with pytest.raises(gwasprio.InputError, match=f"{next(iter(arguments))} cannot be"):
        gwasprio.simulate(tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()
