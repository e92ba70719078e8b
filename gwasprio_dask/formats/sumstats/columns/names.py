"""Parses column names. Programs add prefixes and suffixes, so a name is interpreted token by token.

`all_inv_var_meta_mlogp` has the role `neg_log10_p` and the qualifier {all, inv, var, meta}. `AF_Allele2` has the role
`eaf` and refers to the allele `a2`. Letter case and separators are ignored.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

P_ROLES = ("neg_log10_p", "log10_p", "neg_ln_p", "ln_p", "p", "p_mantissa")
EFFECT_ROLES = ("beta", "odds_ratio", "se", "z")
EAF_ROLES = ("eaf", "eaf_cases", "eaf_controls")
FREQUENCY_ROLES = (*EAF_ROLES, "maf", "maf_cases", "maf_controls")
COUNT_ROLES = ("n", "n_cases", "n_controls")

# Roles that are matched on the entire normalised name, with their names in order of preference.
EXACT_NAMES: Mapping[str, list[str]] = {
    role: names.split()
    for role, names in {
        "chrom": "chromosome chrom chr chromosomename chrname chrid chrnum chromosom chrc hmchrom contig locuscontig",
        "pos": "basepairlocation pos bp position basepair basepairposition bppos bpos chrpos chrposition"
        " chromosomeposition physpos positionbp posbp ps hmpos locusposition beg begin genpos",
        "id": "rsid rsids snp rs rsnumber snpid id markername markerid marker variantid variant varid snpname name"
        " hmrsid hmvariantid chrpos chrposid cptid uniqid locus predictor",
        "strand": "strand",
        "test": "test",
        "study": "studyid trait phenotype phenocode phenotypeid phenotypename pheno phenoid phenoname traitid traitname"
        " moleculartraitid",
    }.items()
}

# Canonical tokens, or sequences of them, with their spellings.
_SPELLINGS = {
    "p": "p pval pvals pvalue pvalues prz prt prchi",
    "log": "log log10",
    "ln": "ln",
    "neg": "neg negative minus",
    "neg log": "mlog mlog10 nlog nlog10 minlog minlog10",
    "neg log p": "lp",
    "mantissa": "mantissa",
    "exponent": "exponent",
    "beta": "beta b effect effectsize effsize es est estimate logor lnor logodds logoddsratio loghr slope"
    " lnodds lnoddsratio lnhr loghazardratio",
    "odds_ratio": "or oddsratio hr hazardratio",
    "se": "se stderr stderror standarderror effectsizesd effsizesd",
    "z": "z zscore zstat zvalue zstatistic",
    "eaf": "af freq frq freqs frequency allelefreq allelefrequency",
    "eaf effect_allele": "eaf caf effectfreq effectaf effectallelefrequency",
    "eaf other_allele": "neaf oaf",
    "eaf alt": "aaf",
    "eaf a1": "af1 freq1 frq1",
    "eaf a2": "af2 freq2 frq2",
    "eaf cases": "fa fcas frqa",
    "eaf controls": "fu fcon frqu",
    "maf": "maf impmaf",
    "n": "n ns num nsum ntot samplen samplesize nsample nsamples numsamples nobs obsct ncompletesamples"
    " ninformative nanalyzed",
    "n cases": "nca ncas casestotal",
    "n controls": "nco ncon controlstotal",
    "n all": "alltotal",
    "info": "info infoscore impinfo imputationinfo imputationquality impquality rsq impr2 imputationr2 machr2",
    "low_confidence": "lowconfidence lowconfidencevariant",
    "cases": "case cases",
    "controls": "control controls ctrl ctrls",
    "effect_allele": "effectallele ea effallele testedallele testallele codedallele coded incallele riskallele",
    "other_allele": "otherallele nea oa noneffectallele noneffallele noncodedallele nontestedallele omitted"
    " decallele nonriskallele",
    "a0": "a0 al0 allele0 allelea",
    "a1": "a1 al1 allele1 alleleb",
    "a2": "a2 al2 allele2",
    "ref": "ref refallele reference referenceallele",
    "alt": "alt alt1 altallele alternate alternateallele alternativeallele",
    "minor": "minor minorallele amin",
    "major": "major majorallele amaj",
    "percent": "percent pct",
    "p c": "pc",  # GCTA-COJO's conditional and joint results
    "p j": "pj",
    "beta c": "bc",
    "beta j": "bj",
    "": "value fromsource of in",
}
ALLELE_KINDS = ("effect_allele", "other_allele", "a0", "a1", "a2", "ref", "alt", "minor", "major")
_STATISTIC_TOKENS = ("p", "se", "z", "odds_ratio", "beta", "maf", "eaf", "n", "info", "low_confidence")


def _make_token_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Qualifiers of a p-value that tests something other than the association.
OTHER_TEST_QUALIFIERS = _make_token_set("het heterogeneity hetero q hwe hardy miss missing expected li")
# Qualifiers of a p-value that is adjusted for multiple testing, or lacks the correction for rare cases.
ADJUSTMENT_QUALIFIERS = _make_token_set("fdr bonf bonferroni bh adj adjusted na nospa")
# Qualifiers of a subgroup or of an alternative model. An unqualified column takes precedence over these.
SUBGROUP_QUALIFIERS = _make_token_set(
    "male males female females men women gender sex discovery replication stage stage1 stage2 leave cases controls"
    " afr amr csa eas eur mid sas r re re2 random"
)
# Qualifiers of a result that was derived from the unqualified columns, which are then only its input.
DERIVED_QUALIFIERS = _make_token_set("mtag c j cond conditional joint meta gc corrected")
POOLED_QUALIFIERS = _make_token_set("all total overall pooled combined meta")
# Qualifiers of the tests of an interaction model. None of them summarises the others.
INTERACTION_QUALIFIERS = _make_token_set("marginal main interaction inter int gxe gei 2df")
# Qualifiers that leave a sample size that of the entire sample, as in n_total_sum.
SAMPLE_QUALIFIERS = _make_token_set("sum tot samples individuals subjects participants analysed analyzed used")
CI_BOUNDS = {"ci_lower": _make_token_set("lci lower low l95 95l"), "ci_upper": _make_token_set("uci upper up u95 95u")}
INTERVAL_QUALIFIERS = _make_token_set("ci 95 ci95 95ci percent min max").union(*CI_BOUNDS.values())
# Test statistics that may be signed like z. `consistency` checks their values.
TEST_STATISTIC_NAMES = ["tstat", "tstatistic", "tvalue", "t", "scorestat", "waldstat", "stat", "statistic", "score"]
CHI_SQUARED_NAMES = ["chisq", "chi2", "chisqr", "chisquare", "chisquared", "chisqstat", "chi2stat", "x2", "lrt"]
# A standard deviation is that of the effect in LDAK, and that of the trait elsewhere. `consistency` checks its values.
STANDARD_DEVIATION_NAMES = ["sd", "stddev", "stdev", "effectsd", "sdeffect", "betasd", "sdbeta"]

_TOKENS_BY_SPELLING = {
    token: (token,)
    for token in OTHER_TEST_QUALIFIERS
    | ADJUSTMENT_QUALIFIERS
    | SUBGROUP_QUALIFIERS
    | DERIVED_QUALIFIERS
    | POOLED_QUALIFIERS
    | {"fixed"}
} | {
    spelling: tuple(canonical.split()) for canonical, spellings in _SPELLINGS.items() for spelling in spellings.split()
}


@dataclass(frozen=True)
class ParsedName:
    column: str
    role: str | None
    """None for an allele column and for an unrecognised name."""
    allele: str | None
    """The member of `ALLELE_KINDS` that the column contains or refers to."""
    qualifier: frozenset[str]
    """The remaining tokens, which distinguish analyses, populations or traits."""


@cache
def normalise_name(name: str) -> str:
    """Keep only lower-case letters and digits, writing a leading minus as 'neg': '-log10(P)' becomes 'neglog10p'."""
    return re.sub("[^a-z0-9]", "", re.sub("^[-−]", "neg", name.lower()))


@cache
def parse_name(column: str) -> ParsedName:
    tokens = tokenise_name(re.sub(r":\w+/.+=.*", "", column))  # SNPTEST appends a parameter, as in beta_1:add/y=1
    allele = next((allele for allele in ALLELE_KINDS if allele in tokens), None)
    statistics = [token for token in _STATISTIC_TOKENS if token in tokens]
    group = next((group for group in ("cases", "controls") if group in tokens), None)
    if group and not statistics:
        statistics = ["n"]
    if not statistics:
        return ParsedName(column, None, allele, frozenset(tokens) - {*ALLELE_KINDS})
    role, used_tokens = statistics[0], {statistics[0], *ALLELE_KINDS}
    if role in ("p", "se", "z", "odds_ratio"):
        used_tokens |= {"beta", "odds_ratio"}  # SE_BETA is a standard error, and Effect_OR an odds ratio
    if role == "odds_ratio" and "beta" in column.lower():
        role = "beta"
    if role == "p":
        role, scale = _parse_p_scale(tokens)
        used_tokens |= scale
    if role == "maf" or (role == "eaf" and allele == "minor"):
        role, used_tokens = "maf", used_tokens | {"eaf"}
    if role in ("eaf", "maf", "n") and group:
        role, used_tokens = f"{role}_{group}", used_tokens | {group}
    return ParsedName(column, role, allele, frozenset(tokens) - used_tokens - {"percent"})


def is_weighted_p(column: str) -> bool:
    """Return whether `column` is named like the weighted p-values that this program writes."""
    name = parse_name(column)
    return name.role in P_ROLES and name.qualifier - {"gwasprio"} == {"weighted"}


def _parse_p_scale(tokens: list[str]) -> tuple[str, set[str]]:
    """Return the role of a p-value column and the tokens that determined it.

    Only tokens adjacent to "p" count, so log_bmi_p is not a logarithm of p.
    """
    p_index = tokens.index("p")
    adjacent_tokens = tokens[max(p_index - 1, 0) : p_index + 2]
    if "neg" in tokens[p_index + 1 : p_index + 2]:
        adjacent_tokens = tokens[p_index : p_index + 3]
    for token, role in (("mantissa", "p_mantissa"), ("exponent", "p_exponent"), ("ln", "ln_p"), ("log", "neg_log10_p")):
        if token in adjacent_tokens:
            return role, {token, "neg"}
    return "p", set()


def tokenise_name(column: str) -> list[str]:
    """Split `column` into canonical tokens. Unrecognised tokens are unchanged."""
    expanded = re.sub(r"[-−] ?(?=log|ln)", " neg ", column.lower()).replace("%", " percent ")
    parts = re.findall(r"[^\W_]+", expanded)
    tokens: list[str] = []
    while parts:
        length = next((n for n in range(min(len(parts), 4), 1, -1) if "".join(parts[:n]) in _TOKENS_BY_SPELLING), 1)
        for spelling in _split_concatenated("".join(parts[:length])):
            tokens += _TOKENS_BY_SPELLING.get(spelling, (spelling,))
        parts = parts[length:]
    return tokens


def _split_concatenated(part: str) -> list[str]:
    """Split concatenated tokens, as in 'effectallelefreq'.

    Single letters could form any name, so a short token is accepted only together with long ones.
    """
    if part in _TOKENS_BY_SPELLING:
        return [part]
    pieces = _segment_tokens(part[:60])
    lengths = sorted(map(len, pieces))
    if pieces and (lengths[1] > 2 or (lengths[0] > 1 and any(map(str.isdigit, part)))):
        return pieces
    return [piece for piece in re.split("(pval(?:ue)?s?)", part) if piece]


@cache
def _segment_tokens(part: str) -> list[str]:
    """Segment all of `part` into known tokens, preferring long ones. Return [] if that is impossible."""
    if part in _TOKENS_BY_SPELLING:
        return [part]
    starts = [end for end in range(1, len(part)) if part[:end] in _TOKENS_BY_SPELLING and _segment_tokens(part[end:])]
    segmentations = [[part[:end], *_segment_tokens(part[end:])] for end in starts]
    return max(segmentations, key=lambda tokens: sum(len(token) ** 2 for token in tokens), default=[])
