"""With LD and shared samples, a null peak must not raise its own weight."""

from dataclasses import replace

import numpy as np
import pytest

from gwasprio_dask.features.variants import is_in_long_range_ld
from gwasprio_dask.methods.related.alignment import Alignment
from gwasprio_dask.methods.related.evidence import Bounds, clip_unsupported_peaks
from gwasprio_dask.methods.related.stage import EvidenceSource, apply_stage
from gwasprio_dask.simulation.variants import CHROMOSOME_STRIDE
from tests.related.studies import (
    HELD_OUT,
    compute_log_weights,
    fit_on_training,
    get_simulated_trait,
    make_study,
    select_on_training,
)

COORDINATES = get_simulated_trait().coordinates
SIZE, ON_HELD_OUT = len(COORDINATES), np.flatnonzero(COORDINATES < CHROMOSOME_STRIDE)
IN_LONG_RANGE_LD = is_in_long_range_ld(HELD_OUT, COORDINATES[ON_HELD_OUT], "GRCh37")
ONE_COHORT = COORDINATES // 100_000 % 5 == 0


def draw_pair(rho, genetic_correlation=0.8, background=0.0, seed=0):
    """Both traits' z. `background` is the related trait's slope on a polygenic signal beside the target's loci."""
    rng, trait = np.random.default_rng(seed), get_simulated_trait()
    trait = replace(trait, effects=1.5 * trait.effects)
    study = trait.draw_replicate(rng)
    polygenic = trait.sites.ld_model.compute_marginal_effects(rng.standard_normal(SIZE))
    polygenic *= 0.5 * bool(background) / polygenic.std()
    y = trait.draw_related_trait(genetic_correlation, rng).draw_replicate(rng, study, rho).z
    return study.z + polygenic, y + background * polygenic


def draw_signs(fraction):
    return np.where(np.random.default_rng(1).random(SIZE) < fraction, -1, 1)


ERRORS = {"standard_error": 0.01, "minor_allele_frequency": 0.3}
CASES = {
    "no overlap": (0, {}, {}),
    "all shared": (0.8, {}, {"n": 1e5}),
    "negative": (-0.5, {}, {"n": 1e5}),
    "opposite effects": (0.4, {"genetic_correlation": -0.8}, {}),
    "p-values only": (0.5, {}, {"signed": False, "n": 1e5}),
    "N varies": (np.where(ONE_COHORT, 0.8, 0.2), {}, {"n": np.where(ONE_COHORT, 5e4, 8e5)}),
    "N varies and is missing": (np.where(ONE_COHORT, 0.7, 0.2), {}, {}),
    "only errors tell N": (np.where(ONE_COHORT, 0.8, 0.2), {}, {"standard_error": np.where(ONE_COHORT, 0.02, 0.01)}),
}


@pytest.mark.parametrize(("rho", "design", "columns"), CASES.values(), ids=CASES)
def test_a_null_peak_does_not_raise_its_own_weight(rho, design, columns):
    z, y = draw_pair(rho, **design)
    plain = make_study(z, **ERRORS), {"r": make_study(y, **columns)}
    stage = fit_on_training(*plain)
    peaks = ON_HELD_OUT[::40]
    heights = np.bincount(peaks, 5 * np.sign(z[peaks]), SIZE)
    lift = get_simulated_trait().sites.ld_model.compute_marginal_effects(heights)
    lifted = make_study(z + lift, **ERRORS), {"r": make_study(y + rho * lift, **columns)}
    before, after = (compute_log_weights(stage, *studies)[peaks] for studies in (plain, lifted))
    assert np.ptp(before) > 3
    assert (after - before).max() < 0.05


def test_the_bounds_cover_a_file_with_random_signs():
    z, y = draw_pair(0.6)
    bounds = select_on_training(make_study(z), {"r": make_study(y * draw_signs(0.5))}).estimates["r"].bounds
    assert bounds.low[0] < -0.57
    assert bounds.high[0] > 0.6


@pytest.mark.parametrize("rho", [-0.3, 0, 0.3])
def test_the_interval_holds_the_truth_and_not_the_plain_slope(rho):
    z, y = draw_pair(rho, background=1)
    slopes = select_on_training(make_study(z, n=1e5), {"r": make_study(y, n=1e5)}).estimates["r"].slopes
    assert slopes.low[0] < rho < slopes.high[0] < z @ y / (z @ z)


def test_duplicates_and_unrelated_traits_are_not_selected_and_screening_agrees():
    z, y = draw_pair(0.3)
    rounding = 1 + 0.03 * np.random.default_rng(2).standard_normal(SIZE)
    related = {
        "copy": make_study(z * rounding),
        "copy after genomic control": make_study(0.8 * z),
        "copy of the p-values": make_study(z, signed=False),
        "unrelated": make_study(np.roll(y, SIZE // 3)),
        "useful": make_study(y),
        "useful again": make_study(y),
        "few": make_study(y, slice(None, None, 500)),
    }
    for is_screening in (False, True):
        selection = select_on_training(make_study(z), related, is_screening)
        assert len({"useful", "useful again"}.intersection(selection.selected)) == 1
        assert is_screening or len(selection.selected) == 1
        unusable = {name: e.slopes.is_mostly_duplicate for name, e in selection.estimates.items() if not e.bounds}
        assert unusable == dict.fromkeys(list(related)[:3], True) | {"few": False}


def test_where_a_meta_analysis_has_only_the_target_it_gives_no_evidence():
    z, y = draw_pair(0.3)
    related = {"r": make_study(np.where(ONE_COHORT, z, y), n=np.where(ONE_COHORT, 5e4, 5e5))}
    prediction = apply_stage(fit_on_training(make_study(z), related), make_study(z), related, HELD_OUT)
    assert np.array_equal(prediction.source == EvidenceSource.NONE, ONE_COHORT[ON_HELD_OUT] | IN_LONG_RANGE_LD)
    assert not prediction.contributions["r"][ONE_COHORT[ON_HELD_OUT]].any()


def test_neighbours_give_evidence_for_a_variant_that_the_trait_lacks():
    z, y = draw_pair(0)
    related = {"r": make_study(y, slice(None, None, 2))}
    prediction = apply_stage(fit_on_training(make_study(z), related), make_study(z), related, HELD_OUT)
    lacking, beside = prediction.contributions["r"][1::2], np.abs(y[ON_HELD_OUT][:-1:2])
    assert set(prediction.source[1::2][~IN_LONG_RANGE_LD[1::2]]) == {EvidenceSource.NEIGHBOURS}
    assert lacking[beside > 4].mean() > lacking[beside < 2].mean() + 1


def test_reversing_every_effect_allele_changes_nothing():
    z, y = draw_pair(0.3)
    weights = [
        compute_log_weights(fit_on_training(make_study(z), r), make_study(z), r)
        for r in ({"r": make_study(s * y)} for s in (1, -1))
    ]
    assert np.allclose(*weights, atol=1e-3)


def test_screening_finds_a_trait_of_another_build_that_lacks_variants():
    z, y = draw_pair(0.3)
    ids, kept = np.char.add("rs", (7 * np.arange(SIZE)).astype(str)), np.arange(SIZE) % 3 > 0
    related = {
        "other build": make_study(y, kept, build="GRCh38", variant_id=ids[kept]),
        "no ids": make_study(y, build="GRCh38"),
        "one chromosome": make_study(np.roll(y, SIZE // 2), COORDINATES // CHROMOSOME_STRIDE == 2),
    }
    selection = select_on_training(make_study(z, variant_id=ids), related, is_screening=True)
    assert "other build" in selection.selected
    assert selection.estimates["other build"].slopes.estimate == pytest.approx([0.3], abs=0.08)
    assert selection.estimates["no ids"].bounds is None


def test_an_opposed_background_that_ld_does_not_trace_widens_the_bounds():
    z, y = draw_pair(0.3)
    background = 0.7 * get_simulated_trait().sites.ld_model.draw_noise(np.random.default_rng(3))
    slopes = select_on_training(make_study(z + background), {"r": make_study(y - background)}).estimates["r"].slopes
    assert slopes.estimate[0] < 0.1 < 0.3 < slopes.high[0]


def test_a_normalisation_group_with_constant_log_odds_can_be_fitted():
    z, y = draw_pair(0)
    few_carriers = np.where(ONE_COHORT, 0.001, 0.3)
    assert fit_on_training(make_study(z, minor_allele_frequency=few_carriers), {"r": make_study(y)}).traits["r"].splines


def test_the_bounds_exclude_zero_only_if_both_traits_have_sample_sizes():
    z, y = draw_pair(-0.4)
    with_n, without_n = (
        select_on_training(make_study(z, n=1e5), {"r": make_study(y, **columns)}).estimates["r"].bounds
        for columns in ({"n": 1e5}, {})
    )
    assert with_n.low[0] < -0.4 < with_n.high[0] < -0.2
    assert without_n.high[0] == 0


def test_the_bounds_are_symmetric_where_the_sign_is_uncertain():
    bounds = Bounds(strata=[0], low=[-0.5], high=[-0.3], neighbour_limit=0.5)
    alignment = Alignment(np.ones(2), np.ones(2, bool), np.array([True, False]), np.zeros(2, np.int32))
    np.testing.assert_allclose(bounds.get_variant_bounds(alignment), [[-0.5, -0.5], [-0.3, 0.5]])


@pytest.mark.parametrize(("spacing", "neighbour_y", "expected"), [(1000, 1, 2), (1000, 5, 7), (20_000, 1, 7)])
def test_a_peak_is_clipped_only_if_dense_neighbours_do_not_support_it(spacing, neighbour_y, expected):
    y, is_signed = np.full(41, neighbour_y, np.float32), np.ones(41, bool)
    y[20] = 7
    alignment = Alignment(y, is_signed, is_signed, np.zeros(41, np.int32))
    bounds = Bounds(strata=[0], low=[-0.1], high=[0.1], neighbour_limit=0.1)
    assert clip_unsupported_peaks(spacing * np.arange(41), y, alignment, bounds).y[20] == expected


def test_shared_stratification_excludes_the_trait():
    rng = np.random.default_rng(4)
    z, y, confounder = rng.standard_normal((3, SIZE))
    target, related = make_study(z + 0.3 * confounder, n=1e5), {"r": make_study(y + 0.45 * confounder, n=1e5)}
    estimate = select_on_training(target, related).estimates["r"]
    assert estimate.slopes.is_confounded
    assert estimate.bounds is None
