"""Related traits through the whole pipeline."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gwasprio_dask as gwasprio
from gwasprio_dask.errors import GwasprioError
from gwasprio_dask.methods.related import selection
from gwasprio_dask.simulation.traits import simulate_trait
from gwasprio_dask.simulation.variants import CHROMOSOME_STRIDE

OPTIONS = {"build": "GRCh37", "report": False}


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    """A target on chromosomes 1 to 3 and X, fitted with every other trait on offer."""
    directory, rng = tmp_path_factory.mktemp("related"), np.random.default_rng(0)
    trait = simulate_trait("polygenic", 200_000, seed=2)
    study = trait.draw_replicate(rng)
    y = 1.5 * trait.expected_z + trait.draw_replicate(rng, study, 0.3).error
    chrom, pos = (
        np.array(["1", "2", "3", "X"]).take(trait.coordinates // CHROMOSOME_STRIDE, mode="clip"),
        trait.coordinates % CHROMOSOME_STRIDE,
    )
    kept = (trait.coordinates < 3 * CHROMOSOME_STRIDE + 50_000_000) & (pos > 1)
    files = {
        "target": (study.z, pos, kept),
        "bipolar": (y, pos, kept & (rng.random(len(y)) < 0.9)),
        "unrelated": (trait.sites.ld_model.draw_noise(rng), pos, kept),
        "copy": (study.z, pos, kept),
        "top_hits": (y, pos, kept & (np.abs(y) > 2)),
        "shifted": (y, pos - 1, kept),
        "chromosome_1": (y, pos, kept & (chrom == "1")),
    }
    for name, (z, positions, rows) in files.items():
        alleles = {"effect_allele": np.full(len(z), "A"), "other_allele": np.full(len(z), "G")}
        table = pa.table({"chrom": chrom, "pos": positions, "z": z, "n": np.full(len(z), 100_000)} | alleles)
        pq.write_table(table.filter(rows), directory / f"{name}.parquet")
    gwasprio.ingest(sorted(directory.glob("*.parquet")), directory / "lake", **OPTIONS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(selection, "MAX_UNSCREENED_TRAITS", 2)
        return gwasprio.run(None, directory / "lake", trait="target", related=["*"], **OPTIONS).lake


def test_the_pairs_say_what_was_used_and_why_not(lake):
    pairs = {row["related"]: row for row in lake.sql("FROM trait_pairs").to_pylist()}
    (matched,) = lake.sql("SELECT count(*) FROM sumstats WHERE trait = 'bipolar'")[0].to_pylist()
    bipolar = pairs.pop("bipolar")
    assert (bipolar["used"], bipolar["folds"], bipolar["matched"], bipolar["why_not"]) == (True, 3, matched, None)
    assert bipolar["error_correlation_low"] < 0.3 < bipolar["error_correlation_high"]
    assert bipolar["worth"] > 1 > pairs["unrelated"]["worth"]
    causes = {"unrelated": "says little", "copy": "nearly repeat", "top_hits": "filtered", "shifted": "has only"}
    causes["chromosome_1"] = "too little training data"
    notes = lake.manifest("target")["notes"]
    for name, cause in causes.items():
        assert not pairs[name]["used"]
        assert cause in pairs[name]["why_not"]
        assert any(name in note and cause in note for note in notes)
    assert "Mendelian" in " ".join(lake.manifest("target")["description"])


def test_gained_loci_name_the_trait_and_its_statistic(lake):
    gained = [locus for locus in lake.loci("target").to_pylist() if locus["status"] == "gained"]
    assert gained
    rows = lake.sql("SELECT chrom, pos, z FROM sumstats WHERE trait = 'bipolar' AND chrom != 'X'").to_pylist()
    related_z = {(row["chrom"], row["pos"]): row["z"] for row in rows}
    matched = [locus for locus in gained if (locus["chrom"], locus["lead_pos"]) in related_z]
    assert matched
    for locus in matched:
        z = related_z[locus["chrom"], locus["lead_pos"]]
        assert f"bipolar, z = {z:.1f}, same direction" in locus["reasons"]
    lead = next(locus for locus in gained if locus["chrom"] != "X")
    assert lake.explain("target", f"{lead['chrom']}:{lead['lead_pos']}").reasons[0].annotation == "bipolar"


def test_variants_without_evidence_keep_their_share_of_weight(lake):
    means = lake.sql(
        "SELECT avg(weight) AS mean, max(weight) AS most FROM results r"
        " LEFT JOIN (FROM sumstats WHERE trait = 'bipolar') b USING (chrom, pos)"
        " GROUP BY chrom = 'X', chrom = 'X' OR b.z IS NULL ORDER BY chrom = 'X', chrom = 'X' OR b.z IS NULL"
    )
    assert means["mean"].to_pylist() == pytest.approx([1, 1, 1], abs=0.01)  # long-range LD has its own group
    assert means["most"][0].as_py() > 20


@pytest.mark.parametrize(("name", "cause"), [("copy", "repeat"), ("top_hits", "filtered"), ("shifted", "has only")])
def test_a_named_trait_that_is_unsafe_is_refused(lake, name, cause):
    before = lake.manifest("target")["run"]
    with pytest.raises(GwasprioError, match=f"related trait {name} cannot be used.*{cause}"):
        gwasprio.run(None, lake.store.root, trait="target", related=["bipolar", name], **OPTIONS)
    assert lake.manifest("target")["run"] == before
