"""Each layout yields the expected alleles, effects, frequencies and sample sizes, and nulls for absent columns."""

import csv
import json
import math
from pathlib import Path

import pytest

from gwasprio_dask.errors import InputError

FIXTURES = Path(__file__).parent.parent / "fixtures" / "sumstats"
CASES = json.loads((FIXTURES / "effects" / "cases.json").read_text())

# Every fixture file and every row of HEADERS describes this variant. The keys are column codes.
EXPECTED_VARIANT = {
    "a": ("effect_allele", "A"),
    "o": ("other_allele", "G"),
    "b": ("beta", -0.01159021),
    "s": ("standard_error", 0.0281),
    "z": ("z", -0.412463),
    "f": ("effect_allele_frequency", 0.244),
    "m": ("minor_allele_frequency", 0.244),
    "n": ("n", 48210),
    "c": ("n_cases", 8210),
    "i": ("info", 0.98),
}
CELLS = {
    "b": -0.01159021,
    "s": 0.0281,
    "z": -0.412463,
    "p": 0.68,
    "lp": 0.167491,
    "or": math.exp(-0.01159021),
    "n": 48210,
    "lo": -0.01159021 - 1.959964 * 0.0281,
    "hi": -0.01159021 + 1.959964 * 0.0281,
}


def assert_expected_variant(row, column_codes):
    expected = {name: value if code in column_codes else None for code, (name, value) in EXPECTED_VARIANT.items()}
    assert {name: row[name] for name in expected} == pytest.approx(expected, abs=2e-5)
    assert row["neg_log10_p"] == pytest.approx(0.167491, abs=1e-5)


@pytest.mark.parametrize(
    ("file", "column_codes", "effect_allele"),
    [
        ("beta_se_only.tsv", "aobszfmn", "known"),
        ("bolt.stats", "aobszfm", "known"),
        ("daner.gz", "aobszfmnci", "known"),
        ("fastgwa_glmm.fastGWA", "aobszfmn", "known"),
        ("finngen.gz", "aobszfm", "known"),
        ("genowap.txt", "", None),
        ("gwas_vcf.vcf.gz", "aobszfm", "known"),
        ("harmonised.h.tsv.gz", "aobszfm", "known"),
        ("harmonised_old.h.tsv.gz", "aobszfm", "known"),
        ("metal.tbl", "aobsz", "known"),
        ("metal_log.tbl", "aobsz", "known"),
        ("neale.tsv.bgz", "aobszfmn", "known"),
        ("pan_ukb.tsv.bgz", "aobszfm", "known"),
        ("pgc.vcf.tsv", "aobszfmnci", "known"),
        ("plink1.assoc", "aobzfm", "known"),
        ("plink1_covariates.assoc.logistic", "abzn", "known"),
        ("plink2.glm.logistic.hybrid", "aobszfmn", "known"),
        ("plink2_log10.glm.linear", "aobszn", "known"),
        ("regenie.regenie", "aobszfmni", "known"),
        ("saige.txt", "aobszfm", "known"),
        ("spreadsheet.csv", "ao", "assumed"),
        ("ssf.tsv", "aobszfm", "known"),
        ("z_only.tsv", "z", None),
    ],
)
def test_exactly_the_available_columns_are_stored(ingest, file, column_codes, effect_allele):
    result = ingest(FIXTURES / file)
    assert_expected_variant(result.rows[0], column_codes)
    assert result.summary.effect_allele == effect_allele


# Layout | header | row | codes of the expected columns, with "?" if the effect allele is only assumed.
HEADERS = """
BGENIE | chr rsid pos a_0 a_1 af info whr_adj_bmi_beta whr_adj_bmi_se whr_adj_bmi_t whr_adj_bmi-log10p | 1 x 9 G A .244 .98 {b} {s} {z} {lp} | aobszfmi
All of Us | locus alleles CHR POS MarkerID BETA SE Pvalue Pvalue_log10 Het_Q AF_Allele2 Pvalue_expected | chr1:9 ["G","A"] chr1 9 chr1:9_G/A {b} {s} {p} {lp} 3 .244 .1 | aobszfm
biobank meta-analysis | #CHR POS REF ALT fg_beta fg_sebeta fg_pval fg_af_alt uk_beta uk_sebeta uk_pval uk_af_alt all_meta_N all_inv_var_meta_beta all_inv_var_meta_sebeta all_inv_var_meta_p all_inv_var_meta_mlogp all_inv_var_het_p leave_fg_inv_var_meta_beta leave_fg_inv_var_meta_p | 1 9 G A 1 1 .3 .1 2 1 .04 .2 2 {b} {s} {p} {lp} .5 2 .04 | aobsz
biobank meta-analysis | #CHR POS REF ALT all_meta_AF inv_var_meta_beta inv_var_meta_sebeta inv_var_meta_p inv_var_het_p N_case N_ctrl n_dataset n_bbk | 1 9 G A .244 {b} {s} {p} .5 8210 40000 9 7 | aobszfmnc
SNPTEST | rsid chromosome position alleleA alleleB info all_total cases_total controls_total all_maf cases_maf het_OR all_OR all_OR_lower frequentist_add_wald_pvalue_1 frequentist_add_info frequentist_add_beta_1:add/y=1 frequentist_add_se_1 | x 01 9 G A .98 {n} 8210 40000 .244 .3 2 3 1 {p} .5 {b} {s} | aobszmnci
RVTESTS | CHROM POS REF ALT N_INFORMATIVE AF INFORMATIVE_ALT_AC HWE_PVALUE N_REF N_HET N_ALT U_STAT SQRT_V_STAT ALT_EFFSIZE PVALUE | 1 9 G A 48210:8210:40000 .244:.3:.2 5:2:3 1:1:1 100 200 300 1 2 {b} {p} | aobzfmn
GENESIS | variant.id chr pos n.obs freq MAC Score Score.SE Score.Stat SPA.pval Est Est.SE effect.allele other.allele | 1 1 9 {n} .244 400 3 20 {z} {p} {b} {s} A G | aobszfmn
REGENIE --htp | Name Chr Pos Ref Alt Model Effect LCI_Effect UCI_Effect Pval AAF Num_Cases Cases_Ref Num_Controls Info | x 1 9 G A ADD-WGR-LR {b} {lo} {hi} {p} .244 {n} 500 NA REGENIE_SE=0.0281;INFO=0.98 | aobszfmni
SAIGE | CHR POS Allele1 Allele2 AF_Allele2 imputationInfo BETA SE p.value p.value.NA BETA_c SE_c p.value_c AF_case AF_ctrl N_case N_ctrl | 1 9 G A .244 .98 {b} {s} {p} .1 1 1 .3 .5 .5 8210 40000 | aobszfmnci
SAIGE | CHR POS Allele1 Allele2 AC_Allele2 BETA SE p.value | 1 9 G A 900 {b} {s} {p} | aobsz
SAIGE, trimmed | CHR POS Allele1 Allele2 BETA SE p.value | 1 9 G A {b} {s} {p} | aobsz?
MungeSumstats | SNP CHR BP A1 A2 FRQ BETA SE P IMPUTATION_SE | x 1 9 G A .244 {b} {s} {p} TRUE | aobszfm
METAL | MarkerName Allele1 Allele2 Freq1 FreqSE MinFreq MaxFreq Weight Zscore P-value Direction HetPVal | 1:9 a g .244 .01 .1 .3 {n} {z} {p} +- .1 | aozfmn
GWAMA | rs_number reference_allele other_allele eaf OR OR_95L z p-value q_p-value n_studies n_samples male_p-value male_OR | 1:9 A G .244 {or} .5 {z} {p} .1 3 {n} .1 2 | aobzfmn
GWAS-VCF | #CHROM POS ID REF ALT QUAL FILTER INFO FORMAT t | 1 9 . G A . . . ES:SE:LP:AF:SS:NC:SI {b}:{s}:{lp}:.244:{n}:8210:.98 | aobszfmnci
GWAS Catalog harmonised | hm_chrom hm_pos hm_other_allele hm_effect_allele hm_beta hm_effect_allele_frequency hm_code chromosome base_pair_location effect_allele other_allele beta z effect_allele_frequency standard_error p_value | 1 9 G A {b} .244 11 1 77 G A .01159 .4125 .756 {s} {p} | aobszfm
PGC daner | CHR SNP BP A1 A2 FRQ_A_8210 FRQ_U_40000 OR SE P Neff_half | 1 x 9 A G .284 .23579 {or} {s} {p} 13624 | aobszfmnc
PLINK 1.9 | CHR SNP BP A1 F_A F_U A2 P OR | 1 x 9 A .5 .244 G {p} {or} | aobzfm
FinnGen | #chrom pos ref alt nearest_genes pval beta sebeta maf maf_cases | 1 9 G A X {p} {b} {s} .244 .5 | aobszfm
Neale lab | variant minor_allele minor_AF beta se pval | 1:9:G:A G .756 {b} {s} {p} | aobszfm
table | chr pos ref alt A1 ALT_FREQ beta p | 1 9 A G A .756 {b} {p} | aobzfm?
table | chr pos A1 A2 coded_allele Freq_A1 beta p | 1 9 G A A .756 {b} {p} | aobzfm
table | chr pos A1 A2 BETA_A2 SE_A2 FREQ_A1 P | 1 9 G A {b} {s} .756 {p} | aobszfm
table | chr pos A1_effect A2_other beta p | 1 9 A G {b} {p} | aobz
table | chr pos ea oa MAF af_cases z Neff | 1 9 A G .756 .5 {z} 27248 | aozm
table | chr pos ea oa af_cases N_cases z | 1 9 A G .5 8210 {z} | aozc
table | chr pos ea oa eaf_pct Z N INFO | 1 9 A G 24.4 {z} 48,210 0.98 | aozfmni
table | chr pos ea oa eaf Z N INFO | 1 9 A G -9 {z} -9 PASS | aoz
table | hg18chr bp_hg18 strand ea oa Pmeta BETAmeta SEmeta | 1 9 - T C {p} {b} {s} | aobsz
table | chr pos gene strand ea oa log_bmi_p | 1 9 X - A G {p} | ao
table | chr pos ea oa P P(R) OR OR(R) P_female N | 1 9 A G {p} .1 {or} 2 .2 12 | aobz
table | chr pos ea oa p_value beta_fixed se_fixed | 1 9 A G {p} {b} {s} | aobsz
All of Us | CHR POS MarkerID BETA SE Pvalue_log10 AF_Allele2 | chr1 9 chr1:9_G/A {b} {s} {lp} .244 | aobszfm
biobank meta-analysis | #CHR POS REF ALT all_meta_N all_inv_var_meta_beta all_inv_var_meta_p all_inv_var_meta_cases all_inv_var_meta_controls lmso_inv_var_pval | 1 9 G A 35 {b} {p} 8210 40000 .1 | aobznc
table | SNP chr_pos_(b37) risk_allele other_allele beta se_dgc p_dgc nCases nControls | x chr1:9 A G {b} {s} {p} 8210 40000 | aobsznc
table | chr.outcome pos.outcome effect_allele.outcome other_allele.outcome z.outcome samplesize.outcome | 1 9 A G {z} {n} | aozn
MungeSumstats | SNP CHR BP A1 A2 END BETA SE P | x 1 9 G A 9 {b} {s} {p} | aobsz?
GMMAT | SNP CHR POS REF ALT N AF BETA SE PVAL converged | x 1 9 G A {n} .244 {b} {s} {p} TRUE | aobszfmn
GMMAT, trimmed | CHR SNP cM POS A1 A2 AF BETA SE PVAL | 1 x 0 9 G A .244 {b} {s} {p} | aobszfm?
PLINK meta-analysis | CHR BP SNP A1 A2 N P P(R) OR | 1 9 x A G 36 {p} .1 {or} | aobz
table | chr pos AL1 AL2 beta p | 1 9 A G {b} {p} | aobz?
table | chr pos alleles beta p | 1 9 ["G","A"] {b} {p} | aobz?
table | chr pos ea oa minus_ln_p | 1 9 A G .385662 | ao
"""  # noqa: E501


@pytest.mark.parametrize("case", [str.lower, str.upper, str])
@pytest.mark.parametrize("line", HEADERS.strip().splitlines(), ids=lambda line: line[:60])
def test_headers_are_parsed_case_insensitively(ingest, line, case):
    layout, header, row, column_codes = line.split(" | ")
    result = ingest(f"{case(header)}\n{row.format_map(CELLS)}\n".replace(" ", "\t"))
    assert_expected_variant(result.rows[0], column_codes)
    assert (result.summary.layout, result.rows[0]["pos"]) == (layout, 9)
    assert result.summary.effect_allele == ("assumed" if "?" in column_codes else "known")


@pytest.mark.parametrize(
    ("header", "row", "columns"),
    [
        ("A1 A2 A1FREQ", "G A .756", {"effect_allele": "A2"}),
        ("A1 A2 FRQ", "G A .244", {"effect_allele": "A2"}),
        ("A1 A2 Freq1", "G A .756", {"other_allele": "A1"}),
        ("REF ALT ALT_FREQ", "A G .756", {"effect_allele": "REF"}),
        ("REF ALT AF", "A G .756", {"effect_allele": "REF"}),
        ("effect_allele other_allele EAF", "G A .756", {"effect_allele": "other_allele"}),
        ("Allele1 Allele2 AF_Allele2", "A G .756", {"effect_allele": "Allele1"}),
        ("x y w", "A G .244", {"effect_allele": "x", "other_allele": "y", "eaf": "w"}),
        ("A1 A2 x ALT_FREQ", "G A A .244", {"effect_allele": "x", "eaf": "ALT_FREQ"}),
    ],
)
def test_effect_allele_override_reorients_other_allele_and_frequency(ingest, header, row, columns):
    result = ingest(f"CHR BP P BETA {header}\n1 9 {{p}} {{b}} {row}\n".format_map(CELLS), columns=columns)
    assert_expected_variant(result.rows[0], "aobzfm")
    assert result.summary.effect_allele == "known"


@pytest.mark.parametrize("case", [case for case in CASES if case["expect"] == "reads"], ids=lambda case: case["file"])
def test_edge_case_files_are_parsed_correctly(ingest, case):
    result = ingest(FIXTURES / "effects" / case["file"])
    with (FIXTURES / "effects" / case["expected"]).open() as file:
        expected = {(row.pop("chrom"), int(row.pop("pos"))): row for row in csv.DictReader(file, delimiter="\t")}
    assert (len(result.rows), result.summary.rejected) == (len(expected), case["rejected_rows"])
    for row in result.rows:
        cells = expected[row["chrom"], row["pos"]]
        expected_row = {name: cell if name.endswith("allele") else float(cell) for name, cell in cells.items()}
        assert {name: row[name] for name in expected_row} == pytest.approx(expected_row, abs=1e-4)


@pytest.mark.parametrize("case", [case for case in CASES if case["expect"] != "reads"], ids=lambda case: case["file"])
def test_misleading_files_are_rejected(ingest, case):
    with pytest.raises(InputError) as error:
        ingest(FIXTURES / "effects" / case["file"])
    assert any(word in str(error.value).replace(case["file"], "").lower() for word in case["must_mention"])


def test_plink_2_other_allele_is_the_untested_allele(ingest):
    rows = ["5 G A,T A", "5 G A,T T", "7 G A,T G", "7 G A,T T", "9 G A,T G"]
    result = ingest("#CHROM ID OBS_CT P POS REF ALT A1\n" + "".join(f"1 . 99 0.5 {row}\n" for row in rows))
    assert result.get_column("effect_allele") == ["A", "T", "G", "T", "G"]
    assert result.get_column("other_allele") == ["G", "G", "A", "A", None]


def test_files_of_one_trait_may_differ_in_their_columns(ingest):
    result = ingest("CHR BP P\n1 5 0.5\n", "CHR BP Z N\n1 3 -2 100\n")
    assert (result.get_column("z"), result.get_column("n")) == ([-2, None], [100, None])
    assert result.summary.stored == ["z", "n"]
