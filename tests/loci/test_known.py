import pytest

from gwasprio_dask import InputError
from gwasprio_dask.loci.known import read_known_by_trait, read_known_variants

CATALOG = """PUBMEDID\tDISEASE/TRAIT\tCHR_ID\tCHR_POS\tSNPS\tMAPPED_TRAIT
11\tHeight\t1\t20000000\trs4000000001\tbody height
12\tStanding height\t2\t20000000\trs4000000002\tbody height
13\tHeight\t\t\tkgp7\tbody height
14\tAsthma\t3\t20000000\trs4000000003\tasthma
"""


@pytest.fixture
def catalog(tmp_path):
    (tmp_path / "catalog.tsv").write_text(CATALOG)
    return tmp_path / "catalog.tsv"


def make_locus(chrom, pos):
    return {"chrom": chrom, "lead_pos": pos, "first_pos": pos, "last_pos": pos}


@pytest.mark.parametrize(("trait", "known_traits"), [("height", []), ("t", ["Body Height"]), ("t", ["*height"])])
def test_only_rows_of_the_trait_mark_loci_as_known(catalog, trait, known_traits):
    with pytest.warns(UserWarning, match=r"used 2 of 4 rows.*left out 1 of 3 rows.*line 4.*1 of other traits"):
        known = read_known_variants(catalog, "GRCh37", trait, known_traits)
    assert (known.rows_read, known.kept, known.filtered, known.rejected) == (4, 2, 1, 1)
    assert known.describe_novelty(make_locus("2", 20_001_000), 500_000) == {
        "novelty": "known",
        "nearest_known_pos": 20_000_000,
        "known_variant": "rs4000000002",
        "known_distance": 1000,
        "known_trait": "body height",
        "known_reference": "12",
    }
    assert known.find_match(make_locus("3", 20_000_000), 500_000) is None


@pytest.mark.parametrize("known_traits", [[], ["weight"]])
def test_list_of_other_traits_asks_for_the_trait(catalog, known_traits):
    with pytest.raises(InputError, match=r"'body height' \(3\), 'asthma' \(1\)") as error:
        read_known_variants(catalog, "GRCh37", "bmi", known_traits)
    assert "--known-trait" in str(error.value)


def test_list_of_one_trait_is_not_applied_to_several(catalog, tmp_path):
    builds = {"asthma": "GRCh37", "bmi": "GRCh37"}
    with pytest.warns(UserWarning, match="no rows of bmi|of other traits"):
        assert list(read_known_by_trait(catalog, builds)) == ["asthma"]
    (tmp_path / "plain.txt").write_text("1:20000000\n")
    with pytest.raises(InputError, match="Repeat the command for one trait"):
        read_known_by_trait(tmp_path / "plain.txt", builds)


def test_region_matches_over_its_whole_length(tmp_path):
    (tmp_path / "regions.txt").write_text("chr1:20,000,000-26,000,000\n")
    known = read_known_variants(tmp_path / "regions.txt", "GRCh37")
    assert known.find_match(make_locus("1", 23_000_001), 1) == 23_000_001
    assert known.find_match(make_locus("1", 29_000_000), 500_000) is None
    assert known.contains_positions("1", [19_999_999, 20_000_000, 26_000_000]).tolist() == [False, True, True]
