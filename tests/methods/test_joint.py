"""What the joint prior makes of the study's own columns and of the built-in features."""

import numpy as np
import pytest
from scipy import special

import gwasprio_dask as gwasprio
from gwasprio_dask.features.builtin import get_ld_scores
from gwasprio_dask.methods.prior import Prior, find_unstable_annotations
from gwasprio_dask.simulation.variants import CHROMOSOME_STRIDE
from tests.frames import get_column, make_even_coordinates, make_sumstats_table

PLACE = make_even_coordinates(variants_per_chromosome=5000)
LD = np.concatenate([get_ld_scores("GRCh37", str(number), PLACE[:5000]) for number in range(1, 9)])
FREQUENCY = np.random.default_rng(0).choice([0.002, 0.02, 0.3, np.nan], len(PLACE))


def run(lake, rate, **options):
    rng = np.random.default_rng(1)
    z = rng.standard_normal(len(PLACE)) + 5 * (rng.random(len(PLACE)) < rate)
    study = make_sumstats_table(PLACE, z).append_column("maf", [FREQUENCY])
    return gwasprio.run(study, lake, trait="t", build="GRCh37", gene_sets=[], report=False, **options).lake


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    """Signal follows frequency and LD."""
    return run(tmp_path_factory.mktemp("joint"), np.nan_to_num(0.1 * FREQUENCY * LD / 20, nan=0.002))


def test_frequency_and_ld_inform_the_weights(lake):
    weight = get_column(lake.results("t"), "weight")
    assert weight[FREQUENCY == 0.3].mean() > 4 * weight[FREQUENCY == 0.02].mean()
    assert weight[LD > 40].mean() > 3 * weight[LD < 10].mean()


def test_each_class_of_frequency_and_the_mhc_have_their_own_budget(lake):
    weight, mhc = (get_column(lake.results("t"), name) for name in ("weight", "mhc"))
    for members in (FREQUENCY > 0.01, FREQUENCY < 0.01, np.isnan(FREQUENCY)):
        assert [weight[members & mhc].mean(), weight[members & ~mhc].mean()] == pytest.approx([1, 1])


@pytest.mark.parametrize(("frequency", "words"), [(0.02, "lower minor allele"), (0.3, "higher minor allele")])
def test_reasons_add_up_to_the_prior_and_say_which_way(lake, frequency, words):
    why = lake.explain("t", f"1:{PLACE[frequency == FREQUENCY][9] % CHROMOSOME_STRIDE}")
    total = lake.manifest("t")["folds"][0]["prior"]["intercept"] + sum(reason.contribution for reason in why.reasons)
    assert total == pytest.approx(special.logit(why.variant["prior"]), abs=1e-3)
    (reason,) = (reason for reason in why.reasons if reason.annotation == "minor allele frequency")
    assert reason.wording.startswith(words)
    assert f"({frequency}, against" in reason.wording
    assert (reason.contribution > 0) == (frequency == 0.3)


def test_the_description_names_only_what_was_used(lake, tmp_path):
    text = " ".join(lake.manifest("t")["description"])
    assert all(words in text for words in ("the study's minor allele frequency,", "Ensembl 75", "below 1%"))
    assert not any(words in text for words in ("Reactome", "imputation", "tracks"))
    plain = run(tmp_path, np.nan_to_num(0.1 * FREQUENCY), builtin_features=False)
    assert "Ensembl" not in " ".join(plain.manifest("t")["description"])
    assert not any(" over " in name for name in plain.enrichment("t")["annotation"].to_pylist())


def test_the_seed_moves_no_weight(lake, tmp_path):
    other = run(tmp_path, np.nan_to_num(0.1 * FREQUENCY * LD / 20, nan=0.002), seed=7)
    np.testing.assert_array_equal(get_column(other.results("t"), "weight"), get_column(lake.results("t"), "weight"))


def test_signal_in_short_ld_buys_no_more_independent_tests(tmp_path):
    rate = np.nan_to_num(0.02 * (FREQUENCY == 0.3) * (20 / LD) ** 2)
    weight, known = get_column(run(tmp_path, rate).results("t"), "weight"), ~np.isnan(LD)
    assert weight.std() > 0.5
    assert np.average(weight[known], weights=1 / LD[known]) < 1.02


def test_a_gene_set_is_steady_if_most_folds_chose_it():
    priors = [Prior(0, dict.fromkeys(chosen, 1.0)) for chosen in ("abc", "ab", "a", "", "")]
    assert find_unstable_annotations(priors) == {"b", "c"}
    assert not find_unstable_annotations(priors[:1])


def test_long_range_ld_earns_no_weight(lake):
    is_inside = (PLACE > CHROMOSOME_STRIDE + 86_100_000) & (PLACE < CHROMOSOME_STRIDE + 100_000_000)
    index = np.flatnonzero(is_inside & (LD > 30))[0]
    inside, outside = (
        {reason.annotation for reason in lake.explain("t", f"{chrom}:{PLACE[index] % CHROMOSOME_STRIDE}").reasons}
        for chrom in (2, 1)
    )
    assert "LD score" in outside
    assert not inside & {"LD score", "recombination rate"}


def test_manifest_counts_the_loci_from_frequency_alone(lake):
    manifest = lake.manifest("t")
    raw_count = manifest["loci"]["kept"] + manifest["loci"]["lost"]
    assert raw_count < manifest["weights"]["frequency_only_loci"] < 1.5 * raw_count
