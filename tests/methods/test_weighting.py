"""What gknow and joint promise about their weights."""

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import gwasprio_dask as gwasprio
from gwasprio_dask.simulation.files import write_annotations
from gwasprio_dask.simulation.traits import is_in_intervals, simulate_trait
from gwasprio_dask.simulation.variants import CHROMOSOME_STRIDE
from tests.frames import get_column, make_even_coordinates, make_sumstats_table

BOTH = ["joint", "gknow"]


@pytest.fixture(scope="module")
def population():
    return simulate_trait("polygenic", 60_000, 1)


@pytest.fixture
def run(tmp_path, annotations):
    def run(place, z, trait="t", methods=BOTH, **options):
        settings = annotations | {"build": "GRCh37"} | options
        return gwasprio.run(make_sumstats_table(place, z), tmp_path, trait=trait, methods=methods, **settings).lake

    return run


@pytest.mark.parametrize("method", BOTH)
def test_weights_average_one_in_each_fold_and_divide_p(fitted, method):
    results = fitted.results("t", method)
    weight, chrom = get_column(results, "weight"), get_column(results, "chrom")
    for fold in fitted.manifest("t", method)["folds"]:
        assert weight[np.isin(chrom, fold["fold"]["chromosomes"])].mean() == pytest.approx(1, abs=1e-9)
    assert weight.min() >= 0.1
    expected = np.minimum(10 ** -get_column(results, "neg_log10_p") / weight, 1)
    np.testing.assert_allclose(get_column(results, "weighted_p"), expected, rtol=1e-9)
    assert get_column(results, "posterior")[get_column(results, "neg_log10_p") < 0.01].max() < 0.5


def test_no_p_value_has_a_say_in_its_own_weight(population, run):
    z, own = population.draw_replicate(np.random.default_rng(0)).z, population.coordinates // CHROMOSOME_STRIDE == 2
    planted = np.where(own & (np.arange(len(z)) % 100 < 5), 6.0, z)
    planted[np.flatnonzero(own)[0]] = 120
    run(population.coordinates, z, "a", penalty=0.003)
    lake = run(population.coordinates, planted, "b", penalty=0.003)
    for method in BOTH:
        before, after = (get_column(lake.results(trait, method), "weight") for trait in "ab")
        np.testing.assert_array_equal(after[own], before[own])
        assert np.abs(after - before)[~own].max() > 0.01


def test_the_mhc_is_in_every_result_and_in_no_fit(population, run):
    z = population.draw_replicate(np.random.default_rng(0)).z
    mhc = is_in_intervals(population.coordinates, 5 * CHROMOSOME_STRIDE + np.array([[25_000_000, 34_000_000]]))
    methods = [*BOTH, "genowap"]
    run(population.coordinates, z, "a", methods, penalty=0.003)
    lake = run(population.coordinates, np.where(mhc, 9, z), "b", methods, penalty=0.003)
    for method in methods:
        np.testing.assert_array_equal(*(get_column(lake.results(trait, method), "prior") for trait in "ab"))
        np.testing.assert_array_equal(get_column(lake.results("b", method), "mhc"), mhc)
    assert (
        lake.sql("SELECT count(*) AS n FROM loci WHERE mhc AND trait = 'b' AND method = 'joint'")["n"][0].as_py() == 1
    )


def test_joint_finds_the_true_annotations(fitted, simulated):
    sizes = {row["annotation"]: row["coefficient"] for row in fitted.enrichment("t", "joint").to_pylist()}
    assert sizes["active (2 kb)"] > 0
    assert not any("decoy" in name for name in sizes)
    causal = get_column(pq.read_table(simulated.truth), "causal")
    assert get_column(fitted.results("t", "joint"), "weight")[causal].mean() > 1.5


def test_a_null_trait_keeps_weights_near_one_and_says_so(population, run):
    lake = run(population.coordinates, np.random.default_rng(5).standard_normal(len(population.coordinates)))
    for method in BOTH:
        assert get_column(lake.results("t", method), "weight").std() < 0.1
        assert "predict little or no signal" in lake.manifest("t", method)["notes"][0]


def test_one_giant_locus_cannot_carry_a_pathway(population, run, tmp_path):
    genes = population.genes.filter(pc.equal(population.genes["chrom"], "19"))
    cluster = [row["name"] for row in genes.to_pylist() if 10e6 < row["first_base"] < 13e6]
    elsewhere = population.genes["name"].to_pylist()[:2000:100]
    (tmp_path / "sets.gmt").write_text("\t".join(["cluster", "na", *cluster, *elsewhere]) + "\n")
    z = np.random.default_rng(1).standard_normal(len(population.coordinates))
    z[is_in_intervals(population.coordinates, 18 * CHROMOSOME_STRIDE + np.array([[10_000_000, 13_000_000]]))] = 110
    lake = run(population.coordinates, z, methods="joint", gene_sets=tmp_path / "sets.gmt")
    assert (get_column(lake.results("t"), "weight") == 1).all()


def test_per_variant_annotations_join_both_priors(run, tmp_path):
    rng, place = np.random.default_rng(2), make_even_coordinates(variants_per_chromosome=4000)
    coding, ld_score = rng.random(len(place)) < 0.05, rng.lognormal(3, 1, len(place))
    z = rng.standard_normal(len(place)) + 4 * (rng.random(len(place)) < 0.002 + 0.2 * coding + 0.03 * (ld_score > 40))
    table = (
        make_sumstats_table(place, z)
        .select(["chrom", "pos"])
        .append_column("coding", [coding * 1])
        .append_column("L2", [ld_score])
    )
    pq.write_table(table, tmp_path / "baseline.parquet")
    lake = run(place, z, tracks=tmp_path / "baseline.parquet", gene_sets=[], scores=None)
    assert lake.enrichment("t", "gknow")["annotation"].to_pylist() == ["baseline: coding"]
    assert set(lake.enrichment("t", "joint")["annotation"].to_pylist()[:2]) == {"baseline: coding", "baseline: L2"}
    for method in BOTH:
        assert get_column(lake.results("t", method), "weight")[coding].mean() > 3


@pytest.mark.parametrize("options", [{"alpha": 0}, {"alpha": 0.5, "weighting": "simple"}, {}])
def test_gknow_as_published_weights_the_true_loci_up(run, tmp_path, options):
    population = simulate_trait("paper", 60_000, 3, "high")
    files, z = (
        write_annotations(population, str(tmp_path / "in")),
        population.draw_replicate(np.random.default_rng(0)).z,
    )
    lake = run(population.coordinates, z, methods="gknow", gene_sets=files.gene_sets, as_published=True, **options)
    results = lake.results("t", "gknow")
    weight, prior = get_column(results, "weight"), get_column(results, "prior")
    assert weight.mean() == pytest.approx(1)
    assert weight[population.causal].mean() > 3
    if options.get("weighting"):
        assert np.ptp(np.log(weight * (1 - prior) / prior)) < 0.005


def test_odd_chromosomes_p_of_one_and_p_past_underflow(population, run):
    extra = [22 * CHROMOSOME_STRIDE + 5_000_000, 23 * CHROMOSOME_STRIDE + 3_000_000, 5 * CHROMOSOME_STRIDE + 30_000_000]
    place = np.sort(np.append(population.coordinates[population.coordinates // CHROMOSOME_STRIDE != 5], extra))
    z = np.random.default_rng(0).standard_normal(len(place)) + 4 * is_in_intervals(
        place, population.tracks["active"][::9]
    )
    z[[0, 1, -1]] = 0, 150, 0
    lake = run(place, z, methods=[*BOTH, "genowap"])
    for method in [*BOTH, "genowap"]:
        posterior = get_column(lake.results("t", method), "posterior")
        assert len(posterior) == len(place)
        assert np.isfinite(posterior).all()
        assert posterior[0] < 0.1 < 0.999 < posterior[1]


@pytest.mark.parametrize(
    ("place", "least_z", "cause"),
    [
        (make_even_coordinates(chromosomes=1), 0, "nothing can be held out"),
        (make_even_coordinates(), 2.6, "looks filtered by p-value"),
        (make_even_coordinates(variants_per_chromosome=20), 0, "too few"),
    ],
)
def test_what_cannot_be_fitted_is_refused_but_stays_ingested(run, tmp_path, place, least_z, cause):
    with pytest.raises(gwasprio.GwasprioError, match=cause):
        run(place, least_z + np.abs(np.random.default_rng(0).standard_normal(len(place))))
    counts = gwasprio.open_lake(tmp_path).sql(
        "SELECT (SELECT count(*) FROM sumstats) a, (SELECT count(*) FROM results) b"
    )
    assert counts.to_pylist() == [{"a": len(place), "b": 0}]


def test_a_lone_locus_in_a_null_trait_has_a_high_posterior(run):
    place = make_even_coordinates()
    z = np.random.default_rng(0).normal(0, 0.97, len(place))
    z[5] = 9.3
    lake = run(place, z)
    assert min(get_column(lake.results("t", method), "posterior")[5] for method in BOTH) > 0.9


def test_a_chromosome_that_an_annotation_lacks_is_not_pushed_down(run, tmp_path):
    rng, place = np.random.default_rng(3), make_even_coordinates(variants_per_chromosome=4000)
    ld_score, listed = rng.lognormal(3, 1, len(place)), place < 7 * CHROMOSOME_STRIDE
    z = rng.standard_normal(len(place)) + 4 * (rng.random(len(place)) < 0.05 * (ld_score > 30))
    pq.write_table(
        make_sumstats_table(place, z).select([0, 1]).append_column("L2", [ld_score]).filter(listed),
        tmp_path / "l.parquet",
    )
    lake = run(place, z, methods="joint", tracks=tmp_path / "l.parquet", gene_sets=[], scores=None)
    weight = get_column(lake.results("t"), "weight")
    assert weight[listed & (ld_score < 5)].mean() < 0.3
    assert weight[~listed].mean() == pytest.approx(1)
    assert "l.parquet has nothing on chromosome 8" in lake.manifest("t")["coverage"]


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_flag_gets_a_calibrated_prior_in_every_fold(run, tmp_path, seed):
    rng, place = np.random.default_rng(seed), make_even_coordinates(variants_per_chromosome=40_000)
    flag = rng.random(len(place)) < 0.0005
    z = rng.standard_normal(len(place)) + 4.5 * (rng.random(len(place)) < 0.002 + 0.3 * flag)
    pq.write_table(
        make_sumstats_table(place, z).select([0, 1]).append_column("eqtl", [flag * 1]), tmp_path / "flags.parquet"
    )
    results = run(place, z, methods="joint", tracks=tmp_path / "flags.parquet", gene_sets=[], scores=None).results("t")
    assert get_column(results, "prior")[flag].max() < 0.8
    assert get_column(results, "weight")[flag].min() > 10


def test_a_table_that_counts_from_zero_is_refused(run, tmp_path):
    place = make_even_coordinates()
    z = np.random.default_rng(0).standard_normal(len(place))
    pq.write_table(make_sumstats_table(place - 1, z), tmp_path / "shifted.parquet")
    with pytest.raises(gwasprio.GwasprioError, match="lists 0 of the 16,000 variants"):
        run(place, z, methods="joint", tracks=tmp_path / "shifted.parquet")


def test_p_values_rounded_to_zero_are_not_loci(tmp_path):
    place = make_even_coordinates()
    p = np.round(np.random.default_rng(0).random(len(place)), 3)
    study = make_sumstats_table(place, p).select([0, 1]).append_column("p", [p])
    lake = gwasprio.run(study, tmp_path, trait="t", build="GRCh37", gene_sets=[], report=False).lake
    assert len(lake.loci("t")) == 0
    assert get_column(lake.results("t"), "neg_log10_p")[p == 0] == pytest.approx(-np.log10(0.0005))
