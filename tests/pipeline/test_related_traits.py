"""A run rests on the ingested versions of its related traits."""

import pytest

import gwasprio_dask as gwasprio
from gwasprio_dask.pipeline.plan import match_related_traits
from tests import tiny

TRAITS = ("own", "bmi", "bmi [adj]", "!odd", "waist")


@pytest.mark.parametrize(
    ("patterns", "chosen"),
    [
        (["*"], {"!odd": False, "bmi": False, "bmi [adj]": False, "waist": False}),
        (["!bmi*", "*", "waist"], {"!odd": False, "waist": True}),
        (["bmi [adj]", "!odd"], {"!odd": True, "bmi [adj]": True}),
        (["own", "x*"], {}),
    ],
)
def test_patterns_choose_and_exclude(patterns, chosen):
    assert match_related_traits(patterns, "own", TRAITS) == chosen


@pytest.mark.parametrize(
    ("patterns", "cause"),
    [(["bim"], "'bim'"), (["*", "!bim"], "'bim'"), (["!bmi"], "only excludes"), (["*", "!BMI*"], "matches no trait")],
)
def test_a_slip_in_a_pattern_is_refused(patterns, cause):
    with pytest.raises(gwasprio.InputError, match=cause):
        match_related_traits(patterns, "own", TRAITS)


def test_a_related_trait_is_kept_watched_and_missed(tiny_run, tmp_path, cli):
    studies = [tiny.write_study(tmp_path / f"{name}.tsv", seed) for seed, name in enumerate("ab")]
    options = {"methods": "joint", "related": "*"}

    def states(**more):
        return [trait.methods[0].state for trait in tiny_run(studies, **options, **more).traits]

    def status_of_a():
        return [(row.state, row.reason) for row in lake.status() if row.trait == "a"]

    assert (states(), states()) == (["computed"] * 2, ["unchanged"] * 2)
    lake = gwasprio.open_lake(tmp_path / "lake")
    assert lake.sql("SELECT trait, related, matched FROM trait_pairs ORDER BY 1").to_pylist() == [
        {"trait": "a", "related": "b", "matched": 1800},
        {"trait": "b", "related": "a", "matched": 1800},
    ]

    tiny.write_study(studies[1], 5)
    assert states(dry_run=True) == ["planned"] * 2
    tiny_run(studies[1], fit=False)
    assert status_of_a() == [("stale", "related trait b has a new release")]
    assert "as a related trait: a." in cli("remove", tmp_path / "lake", "b").stderr
    assert status_of_a() == [("stale", "related trait b removed")]

    lake.gc(delete=True)
    assert len(list((tmp_path / "lake/sumstats/trait=b").iterdir())) == 1
    assert lake.verify() == []
    assert lake.explain("a", "1:2001000").reasons
    tiny_run(studies[0], **options)
    lake.gc(delete=True)
    assert not (tmp_path / "lake/sumstats/trait=b").exists()
