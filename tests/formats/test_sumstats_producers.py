"""One study with known values, written in the formats of many programs and consortia."""

import numpy as np
import pytest
from scipy import stats

ROW_COUNT = 300
RNG = np.random.default_rng(7)
Z = RNG.standard_normal(ROW_COUNT) * 1.2
SE = RNG.uniform(0.02, 0.2, ROW_COUNT)
BETA, P = Z * SE, 2 * stats.norm.sf(abs(Z))
EAF = RNG.uniform(0.05, 0.95, ROW_COUNT)
OTHER_Z = RNG.standard_normal(ROW_COUNT)
POS = 1000 + 137 * np.arange(ROW_COUNT)
EA, OA = np.array([RNG.permutation(list("ACGT"))[:2] for _ in POS]).T
SWAP = RNG.random(ROW_COUNT) < 0.3
VALUES = {
    "pos": POS, "ea": EA, "oa": OA, "b": BETA, "se": SE, "z": Z, "p": P, "lp": -np.log10(P), "logp": np.log10(P),
    "odds": np.exp(BETA), "lo": np.exp(BETA - 1.96 * SE), "hi": np.exp(BETA + 1.96 * SE), "chi": Z**2,
    "or_se": (np.exp(BETA) - np.exp(BETA - 1.96 * SE)) / 1.96, "delta": np.exp(BETA) * SE,
    "f": EAF, "of": 1 - EAF, "maf": np.minimum(EAF, 1 - EAF), "ac": 10000 * EAF, "score": Z / SE, "sse": 1 / SE,
    "aa": 5000 * (1 - EAF) ** 2, "ab": 10000 * EAF * (1 - EAF), "bb": 5000 * EAF**2,
    "xz": OTHER_Z, "xb": OTHER_Z * SE, "xp": 2 * stats.norm.sf(abs(OTHER_Z)), "xf": EAF[::-1],
    "ref": np.where(SWAP, EA, OA), "alt": np.where(SWAP, OA, EA), "altf": np.where(SWAP, 1 - EAF, EAF),
    "altb": np.where(SWAP, -BETA, BETA), "altodds": np.exp(np.where(SWAP, -BETA, BETA)),
    "minor": np.where(EAF < 0.5, EA, OA), "gc": 2 * stats.norm.sf(abs(Z) / 1.2),
    "dosage": 2 * EAF, "minorb": np.where(EAF > 0.5, -BETA, BETA), "blo": BETA - 1.96 * SE, "bhi": BETA + 1.96 * SE,
}  # fmt: skip
EXPECTED_COLUMNS = {
    "A": {"effect_allele": EA, "other_allele": OA},
    "E": {"effect_allele": EA},
    "B": {"beta": BETA},
    "S": {"standard_error": SE},
    "Z": {"z": Z},
    "F": {"effect_allele_frequency": EAF},
    "M": {"minor_allele_frequency": VALUES["maf"]},
    "N": {"n": np.full(ROW_COUNT, 5000)},
    "C": {"n_cases": np.full(ROW_COUNT, 1000)},
    "I": {"info": np.full(ROW_COUNT, 0.9)},
}
# Each entry has the codes of the expected columns (keys of EXPECTED_COLUMNS), then name=cell for each input column.
PRODUCER_FORMATS = dict(
    block.split(":", 1)
    for block in """
deCODE: ABSZMN Chrom=chr1 Pos={pos} Name=chr1:{pos}:{ea}:{oa} rsids=NA effectAllele={ea} otherAllele={oa} Beta={b}
 Pval={p} min_log10_pval={lp} SE={se} N=5000 ImpMAF={maf}

deCODE by A0: ABZI Chr=chr1 PosB38={pos} rsID=. A0={oa} A1={ea} Effect={b} P={p} Info=0.9

deCODE, OR of A1: ABZ CHR=1 POS={pos} ID=v{pos} A0={oa} A1={ea} OR-A1={odds} P={p}

deCODE by Amin: ABZ Chrom=chr1 Pos={pos} Marker=chr1:{pos} Amin={ea} Amaj={oa} Effect={b} pval={p}

GWAMA, binary: ABSZFN rs_number=1:{pos} reference_allele={ea} other_allele={oa} eaf={f} OR={odds} OR_se={or_se}
 OR_95L={lo} OR_95U={hi} z={z} p-value={p} _-log10_p-value={lp} q_statistic=1.1 q_p-value={xp} i2=0 n_studies=3
 n_samples=5000 effects=++-

GWAMA by sex: ABSZFN chromosome=1 position={pos} rs_number=v{pos} reference_allele={ea} other_allele={oa} eaf={f}
 beta={b} se={se} beta_95L=-1 beta_95U=1 z={z} p-value={p} _-log10_p-value={lp} q_p-value={xp} n_studies=3
 n_samples=5000 male_eaf={xf} male_beta={xb} male_se={se} male_z={xz} male_p-value={xp} male_n_samples=2000
 gender_differentiated_p-value={xp} gender_heterogeneity_p-value={xp}

SE of the odds ratio itself: ABSZ CHR=1 BP={pos} EA={ea} NEA={oa} OR={odds} OR_SE={delta} P={p}

MR-MEGA: AFN MarkerName=v{pos} Chromosome=1 Position={pos} EA={ea} NEA={oa} EAF={f} Nsample=5000 Ncohort=5
 Effects=++-+- beta_0={xb} se_0={se} beta_1={xb} se_1={se} chisq_association={chi} ndf_association=2
 P-value_association={p} chisq_ancestry_het=1 P-value_ancestry_het={xp} P-value_residual_het={xp} lnBF=0.2

MTAG, early: ABSZFN snpid=v{pos} chr=1 bpos={pos} a1={ea} a2={oa} z={xz} n=5000 freq={f} mtag_beta={b} mtag_se={se}
 mtag_z={z} mtag_pval={p}

MTAG with its input's p: ABSZFN SNP=v{pos} CHR=1 BP={pos} A1={ea} A2={oa} Z={xz} P={xp} N=5000 FRQ={f} mtag_beta={b}
 mtag_se={se} mtag_z={z} mtag_pval={p}

COJO p=pC: EBSZFN Chr=1 SNP=v{pos} bp={pos} refA={ea} freq={f} b={xb} se={se} p={xp} n=5000 freq_geno={xf} bC={b}
 bC_se={se} pC={p}

COJO p=pJ: EBSZFN Chr=1 SNP=v{pos} bp={pos} refA={ea} freq={f} b={xb} se={se} p={xp} n=5000 freq_geno={xf} bJ={b}
 bJ_se={se} pJ={p} LD_r=0

mtCOJO p=bC_pval: ABSZFN SNP=1:{pos} A1={ea} A2={oa} freq={f} b={xb} se={se} p={xp} N=5000 bC={b} bC_se={se}
 bC_pval={p}

METAL: ABSZFN MarkerName=1:{pos} Allele1={ea} Allele2={oa} Freq1={f} FreqSE=0.01 MinFreq=0.01 MaxFreq=0.99 Effect={b}
 StdErr={se} P-value={p} Direction=+-+ HetISq=0 HetChiSq=1.2 HetDf=2 HetPVal={xp} TotalSampleSize=5000

METAL, logarithms: AZN Chromosome=1 Position={pos} MarkerName=v{pos} Allele1={ea} Allele2={oa} Weight=5000.00
 Zscore={z} log(P)={logp} Direction=+- HetISq=0 logHetP=-0.3

METAL with overlap: AZN MarkerName=1:{pos} Allele1={ea} Allele2={oa} Weight=5200.00 Zscore={z} N=5000.00 P-value={p}
 Direction=+-

METAL, renamed: ABSZ SNP=v{pos} CHR=1 BP={pos} Allele1={ea} Allele2={oa} Beta={b} StdErr={se} P.value={p} Direction=++

Allele1 and 2 of METAL: ABSZF CHR=1 BP={pos} Allele1={ea} Allele2={oa} Freq.Allele1.HapMapCEU={f} beta={b} SE={se}
 p.value={p}

EPACTS, Wald: ABSZFNC #CHROM=1 BEGIN={pos} END={pos} MARKER_ID=1:{pos}_{oa}/{ea}_v NS=5000 AC={ac} CALLRATE=1
 MAF={maf} PVALUE={p} BETA={b} SEBETA={se} ZSTAT={z} NS.CASE=1000 NS.CTRL=4000 AF.CASE={f} AF.CTRL={f}

EPACTS, EMMAX: ABSZMN #CHROM=1 BEG={pos} END={pos} MARKER_ID=1:{pos}_{oa}/{ea} NS=5000 AC={ac} CALLRATE=1
 GENOCNT=1/2/3 MAF={maf} STAT={z} PVALUE={p} BETA={b} SEBETA={se} R2=0.0001

EPACTS, score: AZMN #CHROM=1 BEGIN={pos} END={pos} MARKER_ID=1:{pos}_{oa}/{ea} NS=5000 AC={ac} CALLRATE=1 MAF={maf}
 PVALUE={p} SCORE={z}

Hail, linear: ABSZN locus=chr1:{pos} alleles=["{oa}","{ea}"] n=5000 sum_x={ac} y_transpose_x=3.1 beta={b}
 standard_error={se} t_stat={z} p_value={p}

Hail, Firth: ABZ locus=1:{pos} alleles=["{oa}","{ea}"] beta={b} chi_sq_stat={chi} p_value={p} fit.n_iterations=4
 fit.converged=true fit.exploded=false

Hail, flattened: ABSZ locus.contig=1 locus.position={pos} alleles=['{oa}','{ea}'] beta={b} standard_error={se}
 z_stat={z} p_value={p}

Neale: ABSZFN variant=1:{pos}:{oa}:{ea} minor_allele={minor} minor_AF={maf} low_confidence_variant=false
 n_complete_samples=5000 AC={ac} ytx=3 beta={b} se={se} tstat={z} pval={p}

SAIGE 1: ABSZFNCI CHR=1 POS={pos} MarkerID=v{pos} Allele1={oa} Allele2={ea} AC_Allele2={ac} AF_Allele2={f}
 imputationInfo=0.9 BETA={b} SE={se} Tstat={score} var=2 p.value={p} p.value.NA={gc} Is.SPA=true AF_case={xf}
 AF_ctrl={xf} N_case=1000 N_ctrl=4000 N_case_hom=40 N_case_het=300 N_ctrl_hom=50 N_ctrl_het=900

SAIGE 0.4: ABSZFNCI CHR=1 POS={pos} rsid=v{pos} SNPID=v{pos} Allele1={oa} Allele2={ea} AC_Allele2={ac} AF_Allele2={f}
 imputationInfo=0.9 N=5000 BETA={b} SE={se} Tstat={score} p.value={p} p.value.NA={gc} Is.SPA.converge=1 varT=1
 varTstar=1 AF.Cases={xf} AF.Controls={xf} N.Cases=1000 N.Controls=4000 homN_Allele2_cases=40 hetN_Allele2_cases=300

SAIGE, trimmed: ABSZ CHR=1 POS={pos} SNPID=v{pos} Allele1={oa} Allele2={ea} BETA={b} SE={se} p.value={p}

SAIGE, frequency renamed: ABSZF CHR=1 POS={pos} Allele1={oa} Allele2={ea} Freq2={f} BETA={b} SE={se} P={p}

SAIGE at Michigan: ABSZFNC #CHROM=1 POS={pos} ID=v{pos} REF={oa} ALT={ea} ac={ac} af={f} num_cases=1000
 num_controls=4000 beta={b} sebeta={se} Tstat={score} pval={p} pval_SAIGE_NoSPA={gc} Is_Converged=1 varT=1 varTstar=1

BBJ: ABSZFNI CHR=1 POS={pos} SNPID=v{pos} Allele1={oa} Allele2={ea} AC_Allele2={ac} AF_Allele2={f} N=5000 BETA={b}
 SE={se} Tstat={score} p.value={p} p.value.NA={gc} AF.Cases={xf} AF.Controls={xf} Rsq=0.9 MAC=300

REGENIE: ABSZFNCI CHROM=1 GENPOS={pos} ID=v{pos} ALLELE0={oa} ALLELE1={ea} A1FREQ={f} A1FREQ_CASES={xf}
 A1FREQ_CONTROLS={xf} INFO=0.9 N=5000 N_CASES=1000 N_CONTROLS=4000 TEST=ADD BETA={b} SE={se} CHISQ={chi} LOG10P={lp}
 EXTRA=NA

REGENIE, two traits neg_log10_p=LOG10P.Y2: ABSZFNI CHROM=1 GENPOS={pos} ID=v{pos} ALLELE0={oa} ALLELE1={ea} A1FREQ={f}
 INFO=0.9 N=5000 TEST=ADD BETA.Y1={xb} SE.Y1={se} LOG10P.Y1={xp} BETA.Y2={b} SE.Y2={se} LOG10P.Y2={lp}

PLINK 2: ABSZFNI #CHROM=1 POS={pos} ID=v{pos} REF={ref} ALT={alt} PROVISIONAL_REF?=Y A1={ea} OMITTED={oa} A1_FREQ={f}
 MACH_R2=0.9 FIRTH?=N TEST=ADD OBS_CT=5000 OR={odds} LOG(OR)_SE={se} L95={lo} U95={hi} Z_STAT={z} P={p} ERRCODE=.

PLINK 2 with AX: ABSZFN #CHROM=1 POS={pos} ID=v{pos} REF={ref} ALT1={alt} A1={ea} AX={oa} A1_CT={ac} ALLELE_CT=10000
 A1_FREQ={f} TEST=ADD OBS_CT=5000 BETA={b} SE={se} T_STAT={z} P={p}

PLINK 2 with ALT_FREQS: ABSZFN #CHROM=1 POS={pos} ID=v{pos} REF={ref} ALT={alt} A1={ea} ALT_FREQS={altf} OBS_CT=5000
 BETA={b} SE={se} P={p}

PLINK meta-analysis: ABZ CHR=1 BP={pos} SNP=v{pos} A1={ea} A2={oa} N=4 P={p} P(R)={gc} OR={odds} OR(R)=1.0 Q={xp} I=0

BOLT-LMM: ABSZFI SNP=v{pos} CHR=1 BP={pos} GENPOS=0.01 ALLELE1={ea} ALLELE0={oa} A1FREQ={f} INFO=0.9 CHISQ_LINREG=1
 P_LINREG={gc} BETA={b} SE={se} CHISQ_BOLT_LMM_INF={chi} P_BOLT_LMM_INF={p}

SNPTEST: ABSZMNCI alternate_ids=--- rsid=v{pos} chromosome=01 position={pos} alleleA={oa} alleleB={ea} index=1
 average_maximum_posterior_call=0.99 info=0.9 cohort_1_AA={aa} cohort_1_AB={ab} cohort_1_BB={bb} cohort_1_NULL=0
 all_AA={aa} all_AB={ab} all_BB={bb} all_NULL=0 all_total=5000 cases_AA=1 cases_total=1000 controls_total=4000
 all_maf={maf} cases_maf=0.1 controls_maf=0.1 missing_data_proportion=0 cohort_1_hwe={xp} het_OR=1.1 het_OR_lower=1
 hom_OR=1.2 all_OR=1.1 all_OR_lower=1 all_OR_upper=1.2 frequentist_add_pvalue={p} frequentist_add_info=0.8
 frequentist_add_beta_1={b} frequentist_add_se_1={se} comment=NA

SNPTEST, newml: ABSZMNI rsid=v{pos} chromosome=1 position={pos} alleleA={oa} alleleB={ea} all_total=5000 all_maf={maf}
 all_info=0.9 frequentist_add_beta_1:add/y=1={b} frequentist_add_se_1={se} frequentist_add_degrees_of_freedom=1
 frequentist_add_lrt_pvalue={p} frequentist_add_wald_pvalue_1={gc} comment=NA

SNPTEST without chromosomes: ABSZ alternate_ids=1 rsid=1:{pos}:{oa}:{ea} chromosome=NA position={pos} alleleA={oa}
 alleleB={ea} frequentist_add_pvalue={p} frequentist_add_beta_1={b} frequentist_add_se_1={se}

BGENIE: ABSZFI chr=1 rsid=v{pos} pos={pos} a_0={oa} a_1={ea} af={f} info=0.9 height_beta={b} height_se={se}
 height_t={z} height-log10p={lp}

BGENIE, a trait of known words: ABSZFI chr=1 rsid=v{pos} pos={pos} a_0={oa} a_1={ea} af={f} info=0.9
 log_n_cases_beta={b} log_n_cases_se={se} log_n_cases_t={z} log_n_cases-log10p={lp}

BGENIE, a further column: ABSZFI chr=1 rsid=v{pos} pos={pos} a_0={oa} a_1={ea} af={f} info=0.9 pheno1_beta={b}
 pheno1_se={se} pheno1_t={z} pheno1-log10p={lp} pheno2_x=1

GENESIS, SPA: ABSZFN variant.id=1 chr=1 pos={pos} allele.index=1 n.obs=5000 freq={f} MAC=40 Score={score}
 Score.SE={sse} Score.Stat={z} SPA.pval={p} Est={b} Est.SE={se} PVE=0.001 SPA.converged=TRUE ref={oa} alt={ea}

GENESIS, early: ZFN variant.id=1 chr=1 pos={pos} allele.index=1 n.obs=5000 freq={f} Score={score} Score.SE={sse}
 Score.Stat={z} Score.pval={p}

GENESIS, Wald: BSZFN variant.id=1 chr=1 pos={pos} n.obs=5000 freq={f} Est={b} Est.SE={se} Wald.Stat={z} Wald.pval={p}

RAREMETALWORKER: ABZFN #CHROM=1 POS={pos} REF={oa} ALT={ea} N_INFORMATIVE=5000 FOUNDER_AF={xf} ALL_AF={f}
 INFORMATIVE_ALT_AC={ac} CALL_RATE=1 HWE_PVALUE={xp} N_REF=100 N_HET=100 N_ALT=100 U_STAT={score} SQRT_V_STAT={sse}
 ALT_EFFSIZE={b} PVALUE={p}

RVTESTS, binary: ABZFN CHROM=1 POS={pos} REF={oa} ALT={ea} N_INFORMATIVE=5000:1000:4000 AF={f}:{xf}:{xf}
 INFORMATIVE_ALT_AC=9:4:5 CALL_RATE=1:1:1 HWE_PVALUE=1:1:1 N_REF=9:4:5 U_STAT={score} SQRT_V_STAT={sse} ALT_EFFSIZE={b}
 PVALUE={p}

RVTESTS, score: ABSZFN CHROM=1 POS={pos} REF={oa} ALT={ea} N_INFORMATIVE=5000 AF={f} U={score} V=3 STAT={chi}
 DIRECTION=+ EFFECT={b} SE={se} PVALUE={p}

MungeSumstats: ABSZN SNP=v{pos} CHR=1 BP={pos} A1={oa} A2={ea} BETA={b} SE={se} P={p} N=5000 IMPUTATION_z_score=TRUE
 Z={z}

All of Us: ABSZF locus=chr1:{pos} alleles=["{oa}","{ea}"] CHR=chr1 POS={pos} MarkerID=chr1:{pos}_{oa}/{ea}
 AC_Allele2={ac} AF_Allele2={f} MissingRate=0 BETA={b} SE={se} var=2 p.value.NA={gc} Is.SPA=false AF_case={xf}
 AF_ctrl={xf} Pvalue={p} Pvalue_log10={lp} rank=3 Pvalue_expected={xp} Pvalue_expected_log10={xp}

All of Us, meta: ABSZFN locus=chr1:{pos} alleles=["{oa}","{ea}"] BETA={b} SE={se} Pvalue={p} Het_Q={xp} N=5000
 AF_Allele2={f} AF_Cases={xf} AF_Controls={xf} Pvalue_log10={lp}

GBMI: ABSZFNC #CHR=1 POS={pos} REF={oa} ALT={ea} rsid=NA all_meta_AF={f} inv_var_meta_beta={b}
 inv_var_meta_sebeta={se} inv_var_meta_p={p} inv_var_het_p={xp} direction=++ N_case=1000 N_ctrl=4000 n_dataset=9
 n_bbk=7 is_strand_flip=no is_diff_AF_gnomAD=no

COVID-19 HGI: ABSZFNC #CHR=1 POS={pos} REF={oa} ALT={ea} SNP=1:{pos}:{oa}:{ea} all_meta_N=42 all_inv_var_meta_beta={b}
 all_inv_var_meta_sebeta={se} all_inv_var_meta_p={p} all_inv_var_meta_cases=1000 all_inv_var_meta_controls=4000
 all_inv_var_meta_effective=3200 all_inv_var_het_p={xp} lmso_inv_var_beta={xb} lmso_inv_var_se={se}
 lmso_inv_var_pval={xp} all_meta_AF={f} rsid=NA

COVID-19 HGI, early: ABSZFN #CHR=1 POS={pos} REF={oa} ALT={ea} all_meta_N=12 all_inv_var_meta_beta={b}
 all_inv_var_meta_sebeta={se} all_inv_var_meta_p={p} all_inv_var_het_p={xp} all_meta_sample_N=5000 all_meta_AF={f}

FinnGen with UKB: ABSZ #CHR=1 POS={pos} REF={oa} ALT={ea} FINNGEN_beta={xb} FINNGEN_sebeta={se} FINNGEN_pval={xp}
 FINNGEN_af_alt={xf} UKBB_beta={xb} UKBB_sebeta={se} UKBB_pval={xp} UKBB_af_alt={xf} all_meta_N=2
 all_inv_var_meta_beta={b} all_inv_var_meta_sebeta={se} all_inv_var_meta_p={p} all_inv_var_meta_mlogp={lp}
 all_inv_var_het_p={xp} leave_FINNGEN_N=1 leave_FINNGEN_inv_var_meta_beta={xb} leave_FINNGEN_inv_var_meta_p={xp}

MVP: ABSZFNCI SNP_ID=v{pos} chrom=1 pos={pos} ref={ref} alt={alt} ea={ea} af={f} num_samples=5000 case_af={xf}
 num_cases=1000 control_af={xf} num_controls=4000 or={odds} ci={lo},{hi} pval={p} r2=0.9 q_pval={xp} i2=0 direction=++

Catalog, older: ABSZF hm_variant_id=1_{pos}_{oa}_{ea} hm_rsid=v{pos} hm_chrom=1 hm_pos={pos} hm_other_allele={oa}
 hm_effect_allele={ea} hm_beta={b} hm_odds_ratio=NA hm_ci_lower=NA hm_ci_upper=NA hm_effect_allele_frequency={f}
 hm_code=10 variant_id=v{pos} chromosome=1 base_pair_location={pos} effect_allele={alt} other_allele={ref} beta={altb}
 standard_error={se} effect_allele_frequency={altf} p_value={p} odds_ratio=NA ci_lower=NA ci_upper=NA

Catalog, older odds: ABSZ hm_rsid=v{pos} hm_chrom=1 hm_pos={pos} hm_other_allele={oa} hm_effect_allele={ea} hm_beta=NA
 hm_odds_ratio={odds} hm_ci_lower={lo} hm_ci_upper={hi} hm_effect_allele_frequency=NA hm_code=10 chromosome=1
 base_pair_location={pos} effect_allele={alt} other_allele={ref} beta=NA standard_error=NA p_value={p}
 odds_ratio={altodds} ci_lower=0.5 ci_upper=2

Catalog, older with no effect: AF hm_rsid=v{pos} hm_chrom=1 hm_pos={pos} hm_other_allele={oa} hm_effect_allele={ea}
 hm_beta=NA hm_odds_ratio=NA hm_effect_allele_frequency={f} hm_code=10 chromosome=1 base_pair_location={pos}
 effect_allele={ea} other_allele={oa} effect_allele_frequency={f} p_value={p}

GSCAN: ABSZFN CHROM=1 POS={pos} RSID=v{pos} REF={oa} ALT={ea} AF={f} STAT={chi} PVALUE={p} BETA={b} SE={se} N=5000
 EFFECTIVE_N=4100 Number_of_Studies=20 ANNO=Intergenic

GLGC: ABSZFN rsID=v{pos} CHROM=1 POS_b37={pos} REF={oa} ALT={ea} N=5000 N_studies=80 POOLED_ALT_AF={f} EFFECT_SIZE={b}
 SE={se} pvalue_neg_log10={lp} pvalue={p}

GIANT: ABSZFNI CHR=1 POS={pos} SNP=v{pos} Tested_Allele={ea} Other_Allele={oa} Freq_Tested_Allele_in_HRS={f} BETA={b}
 SE={se} P={p} N=5000 INFO=0.9

CARDIoGRAM: ABSZFI markername=v{pos} chr=1 bp_hg19={pos} effect_allele={ea} noneffect_allele={oa}
 effect_allele_freq={f} median_info=0.9 model=FIXED beta={b} se_dgc={se} p_dgc={p} het_pvalue={xp} n_studies=40

DIAGRAM: ABSZNC SNP=v{pos} CHROMOSOME=1 POSITION={pos} RISK_ALLELE={ea} OTHER_ALLELE={oa} P_VALUE={p} OR={odds}
 OR_95L={lo} OR_95U={hi} N_CASES=1000 N_CONTROLS=4000

DIAMANTE: ABSZF chromosome(b37)=1 position(b37)={pos} chrposID=chr1:{pos} rsID=v{pos} effect_allele={ea}
 other_allele={oa} effect_allele_frequency={f} Fixed-effects_beta={b} Fixed-effects_SE={se} Fixed-effects_p-value={p}

PGC 3: ABSZFNCI CHROM=1 ID=v{pos} POS={pos} A1={ea} A2={oa} FCAS={f} FCON={f} IMPINFO=0.9 BETA={b} SE={se} PVAL={p}
 NCAS=1000 NCON=4000 NEFF=3200

ProbABEL: ABSZFNI name=v{pos} chrom=1 position={pos} A1={ea} A2={oa} Freq1={f} MAF={maf} Quality=0.95 Rsq=0.9 n=5000
 Mean_predictor_allele={f} beta_SNP_add={b} sebeta_SNP_add={se} chi2_SNP={chi}

LDAK: ABSZF Chromosome=1 Predictor=v{pos} Basepair={pos} A1={ea} A2={oa} Wald_Stat={z} Wald_P={p} Effect={b} SD={se}
 Effect_Liability=NA SD_Liability=NA A1_Mean={dosage}

an SD of the trait: ABZ CHR=1 BP={pos} EA={ea} NEA={oa} BETA={b} SD=4.2 P={p}

GMMAT, Wald: ABSZFN CHR=1 SNP=v{pos} cM=0 POS={pos} A1={oa} A2={ea} N=5000 AF={f} BETA={b} SE={se} PVAL={p}
 converged=TRUE

GMMAT, score on BGEN: AFN SNP=v{pos} RSID=v{pos} CHR=1 POS={pos} A1={oa} A2={ea} N=5000 AF={f} SCORE={score} VAR=3
 PVAL={p}

STAARpipeline: ABSZFN CHR=1 POS={pos} REF={oa} ALT={ea} ALT_AF={f} MAF={maf} N=5000 pvalue={p} pvalue_log10={lp}
 Score=1 Score_se={sse} Est={minorb} Est_se={se}

an effect named for the minor allele: ABSZF CHR=1 POS={pos} REF={oa} ALT={ea} ALT_FREQ={f} beta_minor={minorb} SE={se}
 P={p}

CKDGen: ABSZFN Chr=1 Pos_b37={pos} RSID=v{pos} Allele1={ea} Allele2={oa} Freq1={f} Effect={b} StdErr={se} P-value={p}
 n_total_sum=5000

AL1 and AL2: ABSZF CHR=1 POS={pos} AL1={ea} AL2={oa} FREQ1={f} BETA={b} SE={se} P={p}

numbered alleles: ABSZ CHR=1 POS={pos} Allel_1={ea} Allel_2={oa} BETA={b} SE={se} P={p}

an interval in brackets: ABSZ CHR=1 POS={pos} EA={ea} OA={oa} BETA={b} 95%CI=({blo}-{bhi}) P={p}

PLINK meta-analysis of many: ABZ CHR=1 BP={pos} SNP=v{pos} A1={ea} A2={oa} N=400 P={p} P(R)={gc} OR={odds} OR(R)=1.0

a count of many studies: ABSZ CHR=1 BP={pos} EA={ea} OA={oa} N=45 BETA={b} SE={se} P={p} HetISq=3

GEM p=P_Value_Marginal: ABSZFN SNPID=v{pos} CHR=1 POS={pos} Non_Effect_Allele={oa} Effect_Allele={ea} N_Samples=5000
 AF={f} Beta_Marginal={b} SE_Beta_Marginal={se} Beta_G-sex={xb} SE_Beta_G-sex={se} P_Value_Marginal={p}
 P_Value_Interaction={xp} P_Value_Joint={gc}

chi-squared and no beta: A CHR=1 BP={pos} EA={ea} NEA={oa} STAT={chi} P={p}

an interval of something else: ABZ CHR=1 BP={pos} EA={ea} NEA={oa} BETA={b} lower=-9 upper=9 P={p}

SAIGE, trimmed and with odds: ABSZ CHR=1 POS={pos} Allele1={oa} Allele2={ea} OR={odds} SE={se} p.value={p}

glued words: ABSZF Chr=1 Pos={pos} EffectAllele={ea} OtherAllele={oa} EffectAlleleFrequency={f} BetaMeta={b}
 SeMeta={se} PMeta={p}

heart rate: ABSZ CHR=1 BP={pos} EA={ea} NEA={oa} beta_HR={b} se_HR={se} p_HR={p}

an effect that is an odds ratio: ABSZ CHR=1 BP={pos} EA={ea} NEA={oa} Effect_OR={odds} SE={se} P={p}

R's summary: ABSZ CHR=1 BP={pos} EA={ea} NEA={oa} Estimate={b} Std.Error={se} Pr(>|z|)={p}

t and no beta: AZ CHR=1 BP={pos} EA={ea} NEA={oa} T_STAT={z} P={p}

reference and effect allele: ABSZF CHR=1 BP={pos} REF={ref} ALT={alt} effect_allele={ea} REF_FREQ_x=NA EAF={f} BETA={b}
 SE={se} P={p}

the other allele's frequency: ABSZF CHR=1 BP={pos} EA={ea} NEA={oa} non_effect_allele_freq={of} BETA={b} SE={se} P={p}

TwoSampleMR: ABSZFN SNP=v{pos} chr.exposure=1 pos.exposure={pos} effect_allele.exposure={ea}
 other_allele.exposure={oa} eaf.exposure={f} beta.exposure={b} se.exposure={se} pval.exposure={p}
 samplesize.exposure=5000 pval_origin.exposure=reported
""".strip().split("\n\n")
)


def make_tsv(columns):
    names, cells = zip(*(column.rsplit("=", 1) for column in columns), strict=True)
    formatted = {key: [f"{v:.7g}" if isinstance(v, float) else v for v in values] for key, values in VALUES.items()}
    rows = ("\t".join(cells).format_map({key: formatted[key][row] for key in formatted}) for row in range(ROW_COUNT))
    return "\n".join(["\t".join(names), *rows, ""])


@pytest.mark.parametrize("producer", PRODUCER_FORMATS)
def test_exactly_the_producer_columns_are_stored(ingest, producer):
    column_codes, *columns = PRODUCER_FORMATS[producer].split()
    result = ingest(make_tsv(columns), columns=dict(word.split("=") for word in producer.split() if "=" in word))
    expected = {"pos": POS, "neg_log10_p": VALUES["lp"]}
    for code in column_codes.replace("F", "FM"):
        expected |= EXPECTED_COLUMNS[code]
    mismatched_columns = set(result.summary.stored) - {"variant_id"} - expected.keys()
    for name, expected_values in expected.items():
        is_text = expected_values.dtype.kind == "U"
        if result.get_column(name) != (
            list(expected_values) if is_text else pytest.approx(expected_values, rel=1e-3, abs=1e-5)
        ):
            mismatched_columns.add(name)
    assert not mismatched_columns, f"{mismatched_columns} from {result.summary.columns}"


def test_ambiguous_frequency_is_kept_only_where_alt_is_the_effect_allele(ingest):
    result = ingest(make_tsv(["chr=1", "pos={pos}", "ref={ref}", "alt={alt}", "ea={ea}", "af={f}", "p={p}"]))
    assert result.get_column("effect_allele_frequency") == pytest.approx(list(np.where(SWAP, None, EAF)))
    assert result.get_column("minor_allele_frequency") == pytest.approx(VALUES["maf"], abs=1e-6)


def test_decode_defaults_to_grch38_and_has_null_other_allele_at_multi_allelic_sites(ingest):
    rows = [f"chr1 {pos} v{pos} NA A {other} 0.1 0.3173 0.4985 0.1 5000 0.2" for pos, other in enumerate("G!A", 9)]
    header = "Chrom Pos Name rsids effectAllele otherAllele Beta Pval minus_log10_pval SE N ImpMAF"
    result = ingest("\n".join([header, *rows, ""]), build=None)
    assert (result.summary.layout, result.summary.build) == ("deCODE", "GRCh38")
    assert result.get_column("effect_allele") == ["A", "A", "A"]
    assert result.get_column("other_allele") == ["G", None, None]


@pytest.mark.parametrize(
    ("first_columns", "columns", "expects_note"),
    [("SNP CHR BP", {}, True), ("CHR SNP BP", {}, False), ("SNP CHR BP", {"effect_allele": "A2"}, False)],
)
def test_possible_mungesumstats_header_adds_a_note(ingest, first_columns, columns, expects_note):
    result = ingest(f"{first_columns} A1 A2 FRQ BETA SE P N\n1 1 9 G A 0.2 0.1 0.1 0.3173 5000\n", columns=columns)
    assert any("MungeSumstats" in note and "effect_allele=A2" in note for note in result.summary.notes) == expects_note
