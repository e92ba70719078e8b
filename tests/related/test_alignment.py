import numpy as np
import pytest

from gwasprio_dask.methods.related.alignment import align_sketches, align_trait, statistics_in_window
from gwasprio_dask.methods.related.statistics import EXCLUDED_REGION, TOO_FEW_CARRIERS
from tests.related.studies import MemoryStudy

UNSIGNED, UNMATCHED = "unsigned", "unmatched"


def parse_study(rows, z=-2.0, **columns):
    """Rows are written as "position effect_allele other_allele"."""
    pos, effect, other = zip(*(row.split() for row in rows), strict=True)
    z = np.broadcast_to(z, len(rows))
    return MemoryStudy(np.array(pos, dtype=int), z, effect_allele=effect, other_allele=other, **columns)


def get_outcomes(target, related, rows=None):
    aligned = align_trait(target, related, "1", rows)
    return [
        UNMATCHED if np.isnan(y) else round(float(y)) if signed else UNSIGNED
        for y, signed in zip(aligned.y, aligned.is_signed, strict=True)
    ]


@pytest.mark.parametrize(
    ("target_rows", "related_rows", "expected"),
    [
        (["5 A G"], ["5 A G"], [-2]),
        (["5 A G"], ["5 G A"], [2]),
        (["5 A G"], ["5 T C"], [-2]),
        (["5 A G"], ["5 C T"], [2]),
        (["5 A G"], ["6 A G"], [UNMATCHED]),
        (["5 A G"], ["5 A C"], [UNMATCHED]),
        (["5 A T"], ["5 A T"], [UNSIGNED]),
        (["5 C G"], ["5 G C"], [UNSIGNED]),
        (["5 A G", "5 A C"], ["5 C A", "5 A G"], [-3, 2]),
        (["5 A AT"], ["5 AT A"], [2]),
        (["5 A AT"], ["5 T TA"], [UNMATCHED]),
        (["5 A AT", "5 AT A"], ["5 AT A"], [UNMATCHED, -2]),
        (["5 A AT", "5 AT A"], ["5 AT A", "5 A AT"], [-3, -2]),
        (["5 A G"], ["5 A G", "5 A G"], [UNMATCHED]),
    ],
)
def test_alleles_decide_the_match_and_the_sign(target_rows, related_rows, expected):
    assert (
        get_outcomes(parse_study(target_rows), parse_study(related_rows, z=[-2, -3][: len(related_rows)])) == expected
    )


@pytest.mark.parametrize("alleles", ["A T", "T A"])
def test_frequency_orients_an_ambiguous_variant_whatever_its_letters(alleles):
    target = parse_study([f"{pos} A T" for pos in (1, 2, 3, 4)], effect_allele_frequency=[0.2, 0.2, 0.2, 0.45])
    related = parse_study([f"{pos} {alleles}" for pos in (1, 2, 3, 4)], effect_allele_frequency=[0.25, 0.8, 0.5, 0.3])
    assert get_outcomes(target, related) == [-2, 2, UNSIGNED, UNSIGNED]


def test_without_alleles_only_a_lone_variant_at_a_position_matches():
    related = MemoryStudy([5, 7, 7], [-2, 3, 4])
    target = parse_study(["5 A G", "7 A G"])
    assert get_outcomes(target, related) == [UNSIGNED, UNMATCHED]
    assert align_trait(target, related, "1").y[0] == pytest.approx(2)


def test_an_effect_gives_the_sign_where_there_is_no_z():
    assert get_outcomes(parse_study(["5 A G"]), parse_study(["5 G A"], signed=False, beta=-0.1)) == [2]
    assert get_outcomes(parse_study(["5 A G"]), parse_study(["5 G A"], signed=False)) == [UNSIGNED]


def test_across_builds_rsids_match_and_positions_do_not():
    target = parse_study(["5 A G", "6 A G", "7 A G"], variant_id=["rs1", "rs2", "1:7"])
    related = parse_study(["5 A G", "7 A G", "90 G A"], build="GRCh38", variant_id=["rs9", "1:7", "RS2"])
    assert get_outcomes(target, related) == [UNMATCHED, 2, UNMATCHED]
    window = statistics_in_window(target, related, "1", 6, 7).to_pydict()
    assert window == {"pos": [6], "z": [pytest.approx(2)]}


def test_a_sample_of_rows_is_aligned_as_the_whole_is():
    target, related = parse_study(["1 A G", "5 A AT", "5 AT A", "9 C T"]), parse_study(["5 AT A", "9 T C"])
    assert get_outcomes(target, related, np.array([3, 1])) == [get_outcomes(target, related)[row] for row in (3, 1)]


def compute_standard_errors(frequency, variance):
    return np.sqrt(variance / (2 * frequency * (1 - frequency) * 100_000))


FREQUENCY = np.array([0.001, 0.005, 0.02, 0.2, 0.3, 0.5])


@pytest.mark.parametrize(
    ("columns", "excluded_count"),
    [
        ({"n": 100_000}, 1),
        ({}, 2),
        ({"n": 100_000, "n_cases": 500}, 3),
        ({"n": 100_000, "standard_error": compute_standard_errors(FREQUENCY, 1)}, 1),
        ({"n": 100_000, "standard_error": compute_standard_errors(FREQUENCY, 200)}, 3),  # log odds ratios, 500 cases
        (
            {"n": 100_000, "standard_error": compute_standard_errors(FREQUENCY, 1 / 200)},
            3,
        ),  # a linear model of the same
    ],
)
@pytest.mark.parametrize("frequency_from", ["target", "related"])
def test_variants_with_few_carriers_are_marked(columns, excluded_count, frequency_from):
    pos, known = np.arange(1, 7), {"minor_allele_frequency": FREQUENCY}
    target = MemoryStudy(pos, np.ones(6), n=1e6, **(known if frequency_from == "target" else {}))
    related = MemoryStudy(pos, np.ones(6), **columns, **(known if frequency_from == "related" else {}))
    assert (align_trait(target, related, "1").stratum == TOO_FEW_CARRIERS).tolist() == [True] * excluded_count + [
        False
    ] * (6 - excluded_count)


def test_the_mhc_long_range_ld_and_x_are_excluded():
    both = MemoryStudy([24_000_000, 30_000_000, 60_000_000, 5], [1, 1, 1, 1], ["6", "6", "6", "X"])
    assert (align_trait(both, both, "6").stratum == EXCLUDED_REGION).tolist() == [False, True, True]
    assert align_trait(both, both, "X").stratum.tolist() == [EXCLUDED_REGION]


def test_sketches_of_one_list_of_variants_align_as_the_join_would():
    rng = np.random.default_rng(0)
    pos, z = 1000 * np.arange(1, 30_001), rng.normal(0, 1.5, 30_001)
    alleles = {"effect_allele": rng.choice(["A", "C"], 30_001), "other_allele": rng.choice(["G", "T"], 30_001)}
    shared = {name: column[:-1] for name, column in alleles.items()}
    target = MemoryStudy(pos, rng.normal(size=30_000), effect_allele_frequency=0.2, **shared)
    related = {
        "same list": MemoryStudy(pos, z[:-1], effect_allele_frequency=0.2, **shared),
        "one more": MemoryStudy(np.append(pos, 40_000_000), z, effect_allele_frequency=0.2, **alleles),
    }
    related["one more"].manifest.kept = len(pos)
    _, sketches = align_sketches(target, related, "1", np.arange(0, 30_000, 7))
    direct, joined = (sketches[name].alignment for name in related)
    assert 0.1 < direct.is_matched.mean() < 0.9
    np.testing.assert_equal(vars(direct), vars(joined))
