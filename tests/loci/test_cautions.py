import numpy as np
import pyarrow as pa
import pytest

from gwasprio_dask.features.variants import Variants
from gwasprio_dask.lake.schemas import RESULTS, SUMSTATS
from gwasprio_dask.loci.call import LocusCaller, call_weighted_loci, find_weighted_candidates, select_weighted_shortlist
from gwasprio_dask.loci.clumping import ClumpingParameters

LEAD_ROW, VARIANT_COUNT = 1000, 4000


def call_loci(overrides, *, chrom="1", start=5_000_000, spacing=500, fdr=None):
    """Call loci on null variants and one supported variant that is significant only after weighting.

    `overrides` maps a column name to values by row.
    """
    defaults = {"neg_log10_p": 0.3, "weight": 1.0, "effect_allele_frequency": 0.3, "n": 1e4, "info": 1.0, "mhc": False}
    columns = {field.name: [defaults.get(field.name)] * VARIANT_COUNT for field in (*SUMSTATS, *RESULTS)}
    columns["pos"] = start + spacing * np.arange(VARIANT_COUNT)
    for edits in ({"neg_log10_p": {LEAD_ROW: 7, LEAD_ROW + 1: 5}, "weight": {LEAD_ROW: 4}}, overrides):
        for name, values in edits.items():
            for row, value in values.items():
                columns[name][row] = value
    columns["weighted_neg_log10_p"] = columns["neg_log10_p"] + np.log10(columns["weight"])
    table = pa.table(columns, pa.unify_schemas([SUMSTATS, RESULTS]))
    caller = LocusCaller(ClumpingParameters("GRCh37"), VARIANT_COUNT, fdr)
    table = table.append_column("row", [np.arange(VARIANT_COUNT)])
    row_groups = (table[: LEAD_ROW + 1], table[LEAD_ROW + 1 :])
    shortlist = pa.concat_tables(select_weighted_shortlist(row_group, caller) for row_group in row_groups)
    variants = Variants.from_table(chrom, table)
    candidates = find_weighted_candidates(variants, shortlist, caller, lambda leads: [[]] * len(leads))
    return call_weighted_loci([candidates], caller).to_pylist()


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, None),
        ({"flag": {LEAD_ROW: "low_confidence"}}, "flagged in the input: low confidence"),
        ({"effect_allele_frequency": {LEAD_ROW: 0.996}}, "rare (minor allele frequency 0.4%)"),
        ({"minor_allele_frequency": {LEAD_ROW: 0.002}}, "rare (minor allele frequency 0.2%)"),
        ({"info": {LEAD_ROW: 0.55}}, "low INFO (0.55)"),
        ({"n": {LEAD_ROW: 3000}}, "low N (3,000 against a usual 10,000)"),
        ({"mhc": {LEAD_ROW: True}}, "in the MHC"),
        ({"weight": {LEAD_ROW: 40}}, "rests on a large weight (40)"),
        ({"weight": {LEAD_ROW: 40}, "neg_log10_p": {LEAD_ROW: 9}}, None),
        (
            {"neg_log10_p": {LEAD_ROW + 1: 1}},
            "lone variant: LD predicts support from its neighbours, and there is none",
        ),
    ],
)
def test_lead_properties_give_the_expected_caution(overrides, expected):
    (locus,) = call_loci(overrides)
    assert locus["cautions"] == expected


def test_unsupported_variant_of_a_sparse_study_has_no_caution():
    (locus,) = call_loci({"neg_log10_p": {LEAD_ROW + 1: 1}}, spacing=50_000)
    assert locus["cautions"] is None


def test_gained_locus_names_its_significant_neighbour():
    gained, kept = call_loci({"neg_log10_p": {2600: 9, 2601: 8}})
    assert (gained["status"], gained["neighbour_pos"], gained["raw_lead_pos"]) == ("gained", 6_300_000, None)
    assert gained["cautions"] == "800 kb from the significant locus at 1:6300000"
    assert (kept["cautions"], kept["raw_lead_pos"]) == (None, 6_300_000)


def test_raw_locus_names_the_stronger_linked_locus():
    strong, weak = call_loci({"neg_log10_p": {LEAD_ROW: 20, 2600: 9, 2601: 8}}, chrom="2", start=135_300_000)
    assert strong["cautions"] == "in a region of long-range LD (chr2:134.5–138 Mb)"
    assert weak["cautions"].startswith("may share the signal of the stronger locus at 2:135800000 (0.06 cM); in a")


def test_neighbour_distance_is_to_the_position_shown():
    gained, _ = call_loci({"neg_log10_p": {2600: 8, 3300: 9, 3301: 8}})
    assert gained["cautions"] == "1,150 kb from the significant locus at 1:6650000"


@pytest.mark.parametrize(
    ("last_row", "expected"), [(1100, None), (1104, "spans 5.2 Mb, so it may chain several signals")]
)
def test_locus_chained_over_5_mb_has_a_caution(last_row, expected):
    (locus,) = call_loci({"neg_log10_p": dict.fromkeys(range(LEAD_ROW, last_row + 1), 9)}, spacing=50_000)
    assert locus["cautions"] == expected


@pytest.mark.parametrize("fdr", [None, 0.05])
@pytest.mark.parametrize(("neg_log10_p", "status"), [(7, "gained"), (9, "kept")])
def test_inversion_at_8p23_is_one_locus(fdr, neg_log10_p, status):
    overrides = {"neg_log10_p": {LEAD_ROW: neg_log10_p, 2500: 6, 3900: 6.9}, "weight": {3900: 4}}
    (locus,) = call_loci(overrides, chrom="8", start=7_500_000, spacing=1000, fdr=fdr)
    assert (locus["status"], locus["last_pos"]) == (status, 11_400_000)
    assert locus["cautions"] == "in a region of long-range LD (chr8:8–12 Mb)"


def test_fdr_only_locus_is_not_gained_and_spans_the_passing_variants():
    overrides = {"neg_log10_p": {3500: 6, 3502: 6, 3510: 3}}
    gained, fdr_only = call_loci(overrides, fdr=0.05)
    assert (gained["status"], fdr_only["status"]) == ("gained", "fdr_only")
    assert (fdr_only["first_pos"], fdr_only["last_pos"]) == (6_750_000, 6_751_000)
    assert fdr_only["q_value"] == pytest.approx(VARIANT_COUNT * 1e-6 / 2)
    assert [(locus["status"], locus["q_value"]) for locus in call_loci(overrides, fdr=1e-6)] == [("gained", None)]
