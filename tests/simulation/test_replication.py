import json

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import gwasprio_dask as gwasprio
from gwasprio_dask import InputError
from gwasprio_dask.formats.variant_lists import build_inference
from gwasprio_dask.genome import CHROMOSOMES, COMPLEMENT
from gwasprio_dask.later_study import Alignment, align_variants
from gwasprio_dask.replication import compute_outcomes


@pytest.fixture(scope="module")
def leads(fitted):
    return sorted(fitted.loci("t").to_pylist(), key=lambda locus: (int(locus["chrom"]), locus["lead_pos"]))


@pytest.fixture
def write_look_up(leads, tmp_path):
    """Writes the leads with a concordant z of `abs_z`. `edit` changes each row in place."""

    def write_table(abs_z=4.5, edit=lambda row: None, count=None):
        rows = [
            {name: lead[name] for name in ("chrom", "effect_allele", "other_allele", "n")}
            | {"pos": lead["lead_pos"], "rsid": lead["lead_id"], "z": abs_z * np.sign(lead["z"])}
            for lead in leads[:count]
        ]
        for row in rows:
            edit(row)
        duckdb.from_arrow(pa.Table.from_pylist(rows)).write_csv(str(tmp_path / "look_up.tsv"), sep="\t")
        return tmp_path / "look_up.tsv"

    return write_table


def swap_alleles(row):
    row.update(effect_allele=row["other_allele"], other_allele=row["effect_allele"], z=-row["z"])


def convert_to_grch38(row):
    row["pos"] = int(build_inference.convert_positions([CHROMOSOMES.index(row["chrom"])], [row["pos"]], "GRCh37")[0, 0])


def keep_only_ids(row):
    del row["chrom"], row["pos"]


@pytest.mark.parametrize("edit", [swap_alleles, convert_to_grch38, keep_only_ids])
def test_look_up_table_is_aligned_and_absent_leads_are_untested(fitted, leads, write_look_up, edit):
    replication = fitted.replicate("t", write_look_up(edit=edit, count=10))
    assert replication.loci["outcome"].to_pylist() == ["replicated"] * 10 + ["untested"] * (len(leads) - 10)
    assert replication.threshold == pytest.approx(0.05 / 10)
    assert replication.loci["one_sided_p"].to_pylist()[:10] == pytest.approx([stats.norm.sf(4.5)] * 10, rel=1e-4)


def test_opposite_effects_fail_in_both_commands(cli, fitted, write_look_up, tmp_path):
    later = write_look_up(-7, count=-1)
    cli("replicate", fitted.store.root, "t", later, "--out", tmp_path / "out.tsv")
    counts = duckdb.read_csv(tmp_path / "out.tsv").aggregate("count(replicated), count(*), count_if(replicated)")
    tested_count, locus_count, replicated_count = counts.fetchall()[0]
    assert (tested_count, replicated_count) == (locus_count - 1, 0)
    evaluation = fitted.evaluate("t", later=later)
    assert evaluation.locus_ranks["loci"] == evaluation.new_loci["gained"]["confirmed"] == 0
    assert evaluation.new_loci["relaxed"]["tested"] < evaluation.new_loci["relaxed"]["loci"]


def test_evaluate_and_replicate_agree_on_a_whole_study(cli, fitted, simulated):
    counts = json.loads(cli("replicate", fitted.store.root, "t", simulated.studies[1], "--json").stdout)["counts"]
    gained = fitted.evaluate("t", later=simulated.studies[1]).new_loci["gained"]
    assert gained["confirmed"] == counts["gained"]["replicated"] > 0
    assert counts["kept"]["same_direction"] == counts["kept"]["loci"] - counts["kept"]["untested"] > 10


def test_assumed_effect_allele_must_be_named(cli, fitted, write_look_up):
    later = write_look_up(edit=lambda row: row.update(A1=row.pop("effect_allele"), A2=row.pop("other_allele")))
    for command in (["replicate", fitted.store.root, "t"], ["evaluate", fitted.store.root, "t", "--later"]):
        assert "--column effect_allele=NAME" in cli(*command, later, succeeds=False).stderr
        cli(*command, later, "--column", "effect_allele=A1")


def test_evidence_for_the_weights_is_rejected(simulated, tmp_path):
    gwasprio.ingest(simulated.studies[1], tmp_path / "lake", trait="other")
    options = {"related": ["other"], "gene_sets": simulated.gene_sets, "report": False}
    lake = gwasprio.run(simulated.studies[0], tmp_path / "lake", trait="t", **options).lake
    for index, study in enumerate(simulated.studies):
        duckdb.read_csv(study).filter("abs(beta / standard_error) > 2.5").write_csv(
            str(tmp_path / f"extract_{index}.csv")
        )
    for later in (simulated.studies[1], tmp_path / "extract_1.csv"):
        with pytest.raises(InputError, match="as a related trait"):
            lake.replicate("t", later)
        with pytest.raises(InputError, match="as a related trait"):
            lake.evaluate("t", later=later)
    for later in (simulated.studies[0], tmp_path / "extract_0.csv"):
        with pytest.raises(InputError, match="Give an independent sample"):
            lake.replicate("t", later)


def make_variant(alleles, frequency=None):
    return {"effect_allele": alleles[0], "other_allele": alleles[1], "effect_allele_frequency": frequency}


@pytest.mark.parametrize(
    ("other_variant_alleles", "later_frequency", "expected_sign"),
    [("AG", None, 1), ("AG", 0.8, 0), ("TC", None, 0), ("TC", 0.45, 0), ("TC", 0.25, 1), ("TC", 0.8, -1)],
)
def test_palindromic_variant_needs_a_known_strand(other_variant_alleles, later_frequency, expected_sign):
    rows = [[make_variant(other_variant_alleles)], [make_variant("AT", later_frequency)]]
    alignments = align_variants([make_variant("AG"), make_variant("AT", 0.2)], rows)
    assert [alignment.sign for alignment in alignments] == [1, expected_sign]


def test_alleles_choose_among_the_rows_of_a_site():
    rows = [["AC", "GA"], ["AC"], ["AG", "AG"], ["GA".translate(COMPLEMENT)]]
    alignments = align_variants([make_variant("AG")] * 4, [list(map(make_variant, site)) for site in rows])
    expected = [(-1, None), (0, "other alleles"), (0, "several rows"), (-1, None)]
    assert [(alignment.sign, alignment.reason) for alignment in alignments] == expected


@pytest.mark.parametrize(("uses_sample_sizes", "expected_z"), [(True, 2), (False, 1)])
def test_power_uses_the_corrected_z(uses_sample_sizes, expected_z):
    lead = {"z": -6.0, "corrected_z": -4.0, "n": 4000, "standard_error": 0.1}
    later = {"pos": 1, "z": -1.0, "beta": None, "neg_log10_p": 0.5, "n": 1000, "standard_error": 0.4}
    (row,), _ = compute_outcomes([lead], [Alignment(later, 1)], 0.05, uses_sample_sizes=uses_sample_sizes)
    assert row["power"] == pytest.approx(stats.norm.sf(stats.norm.isf(0.05) - expected_z))
