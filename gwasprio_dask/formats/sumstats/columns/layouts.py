"""Known layouts of summary statistics, their layout-specific rules, and the header from which roles are chosen."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats.sumstats.columns.names import EAF_ROLES, EXACT_NAMES, ParsedName, normalise_name, parse_name
from gwasprio_dask.genome import Build

# Values of a TEST column that mean the genotype's main effect, in order of preference.
MAIN_TESTS = ("ADD", "ADD-CONDTL", "TREND", "ALLELIC", "DOM", "REC", "HET")
# Keys of GWAS-VCF's FORMAT column.
VCF_KEYS = {
    "neg_log10_p": "LP",
    "beta": "ES",
    "se": "SE",
    "eaf": "AF",
    "z": "EZ",
    "n": "SS",
    "n_cases": "NC",
    "info": "SI",
}


@dataclass(frozen=True)
class Layout:
    name: str
    signature: str
    """Space-separated patterns. Each must match a column name, or must match none if it starts with '!'."""
    names: Mapping[str, str] = field(default_factory=dict)
    """Normalised column names in order of preference, for the roles that `parse_name` would miss or misassign."""
    fixes_effect_allele: bool = True
    """Whether every file with this signature has its effect allele in the same column."""
    code_25: str = "X"
    default_build: Build | None = None
    alleles_in_id: bool = False
    """Whether IDs contain the other allele followed by the effect allele."""
    negative_p: str | None = None
    """The actual role of a p or log column that contains negative numbers."""
    sparse: bool = False
    """Whether most rows may lack a p-value, because the variant list is shared between traits."""
    effect_of_minor_allele: bool = False
    """Whether the effect is that of the minor allele, whichever column holds it."""


_SECOND_ALLELE_IS_EFFECT = {"effect_allele": "allele2 a2", "other_allele": "allele1 a1"}

VCF = Layout("GWAS-VCF", "chrom pos ref alt info format")
HARMONISED = Layout("GWAS Catalog harmonised", "hmcode", code_25="MT", default_build="GRCh38")
HTP = Layout(
    "REGENIE --htp",
    "model effect lcieffect ucieffect",
    {"ci_lower": "lcieffect", "ci_upper": "ucieffect", "test": "model", "info": "info"},
)
RVTESTS = Layout("RVTESTS", "chrom pos ref alt ninformative", {"eaf": "af allaf", "n": "ninformative"}, sparse=True)
LDAK = Layout("LDAK", "predictor basepair a1 a2 waldp|spap|scorep|a1mean", {"eaf": "a1mean"})
PLINK_META = Layout("PLINK meta-analysis", r"snp n p p\(r\)")
GENOWAP = Layout("GenoWAP", "", {"chrom": "column1", "pos": "column2", "p": "column3"})
TABLE = Layout("table", "", fixes_effect_allele=False)

# The first matching layout is used.
LAYOUTS = (
    VCF,
    HARMONISED,
    Layout("GWAS-SSF", "chromosome basepairlocation", fixes_effect_allele=False, code_25="MT"),
    Layout("Open Targets", "pvaluemantissa pvalueexponent", default_build="GRCh38", alleles_in_id=True),
    Layout("BOLT-LMM", "pboltlmm.*", {"p": "pboltlmm pboltlmminf"}),
    Layout("REGENIE", "genpos allele0 log10p.*"),
    HTP,
    Layout("All of Us", "alleles|markerid pvaluelog10 !allele2", default_build="GRCh38", alleles_in_id=True),
    Layout("Hail", "locus alleles"),
    Layout("SAIGE", "allele2 a[cf]allele2|pvaluena|isspa.*|vart.*", _SECOND_ALLELE_IS_EFFECT | {"p": "pvalue"}),
    Layout("METAL", "markername allele1 allele2 direction|stderr|zscore", {"n": "totalsamplesize n weight"},
           negative_p="log10_p"),
    Layout("SAIGE, trimmed", r"allele1 allele2 p\.value|markerid|tstat|imputationinfo"
           " !markername|direction|stderr|(af|fre?q)(a|allele)?1.*|(a|allele)1(af|fre?q).*",
           _SECOND_ALLELE_IS_EFFECT, fixes_effect_allele=False),
    Layout("MungeSumstats", "snp chr bp a1 a2 flipped|imputation(snp|chr|bp|a1|a2|beta|se|zscore.*|n.*)",
           _SECOND_ALLELE_IS_EFFECT),
    # Other tables have one of these columns too, so only two of them identify the program.
    Layout("MungeSumstats", "snp chr bp a1 a2 end|lp lp|filter end|filter", _SECOND_ALLELE_IS_EFFECT),
    Layout("MungeSumstats", "snp chr bp a1 a2 end|lp|filter", _SECOND_ALLELE_IS_EFFECT, fixes_effect_allele=False),
    Layout("GMMAT", "snp pos a1|ref a2|alt af pval var|converged", _SECOND_ALLELE_IS_EFFECT),
    Layout("GMMAT, trimmed", "snp cm pos a1 a2 af pval", _SECOND_ALLELE_IS_EFFECT, fixes_effect_allele=False),
    Layout("STAARpipeline", "ref alt altaf pvalue.* scorese|estse !score(stat|pval)", effect_of_minor_allele=True),
    LDAK,
    PLINK_META,
    Layout("Million Veteran Program", "snpid ref alt ea af numsamples", {"eaf": "af", "info": "r2"}),
    Layout("GEMMA", "ps allele1 p(wald|lrt|score)", {"p": "pwald plrt pscore"}),
    Layout("PLINK 2", "chrom id a1 obsct"),
    Layout("fastGWA", "chr snp pos a1 a2 af1"),
    Layout("PGC daner", r"chr snp bp frqa\d+ frqu\d+"),
    Layout("PGC", "chrom id pos fcas fcon"),
    Layout("PLINK 1.9", "chr snp bp nmiss|fa", {"n": "nmiss"}),
    Layout("SNPTEST", "allelea alleleb frequentist.*|allmaf", {"info": "info", "p": "frequentistaddlrtpvalue"},
           sparse=True),
    Layout("BGENIE", "a0 a1 af info .+beta"),
    Layout("GENESIS", "variantid (score|wald|spa)pval"),
    Layout("RAREMETAL", "pooledaltaf", sparse=True),
    RVTESTS,
    Layout("EPACTS", "markerid beg|begin ns", alleles_in_id=True, sparse=True),
    Layout("GWAMA", "rsnumber referenceallele otherallele", {"effect_allele": "referenceallele"}),
    Layout("deCODE", "chrom pos effectallele otherallele impmaf", default_build="GRCh38"),
    Layout("MTAG", "mtagpval", {"p": "mtagpval"}),
    Layout("GCTA-COJO", "refa freq b", {"effect_allele": "refa"}),
    Layout("GCTA-mtCOJO", "bc bcse bcpval"),
    Layout("biobank meta-analysis", "ref alt (all)?invvarmetabeta"),
    # Up to release 5, FinnGen's "maf" is the frequency of ALT.
    Layout("FinnGen", "chrom pos ref alt sebeta nearestgenes", {"eaf": "afalt maf"}, default_build="GRCh38"),
    Layout("Neale lab", "variant minorallele minoraf", default_build="GRCh37", alleles_in_id=True),
    Layout("Pan-UKB", "chr pos ref alt lowconfidence.+", default_build="GRCh37", negative_p="ln_p", sparse=True),
    Layout("LDSC", "snp a1 a2 z n !bp|pos|position", sparse=True),
)  # fmt: skip

_starts_with_number = re.compile(r"[<≤= ]*[-−–+]?[.,]?\d").match


@dataclass(frozen=True)
class Header:
    """The columns of a file that are available for role assignment."""

    file_name: str
    sample: Mapping[str, list[str]]
    """The non-missing first cells of each candidate column."""
    layout: Layout
    overrides: Mapping[str, str]
    """The columns that the user named, by role."""

    @cached_property
    def preassigned(self) -> dict[str, str]:
        """The columns that the user or the layout assigns, by role."""
        unassigned = [column for column in self.sample if column not in self.overrides.values()]
        layout_columns = {
            role: find_columns_by_name(unassigned, names.split()) for role, names in self.layout.names.items()
        }
        return {role: matches[0] for role, matches in layout_columns.items() if matches} | dict(self.overrides)

    @cached_property
    def _unassigned_names(self) -> list[ParsedName]:
        return [parse_name(column) for column in self.sample if column not in self.preassigned.values()]

    def find_numeric_columns(self, *roles: str) -> list[ParsedName]:
        """Return the unassigned columns that are named for one of `roles`, except those with non-numeric cells."""
        return [name for name in self._unassigned_names if name.role in roles and not self._is_non_numeric(name.column)]

    def _is_non_numeric(self, column: str) -> bool:
        cells = self.sample[column]
        return bool(cells) and not any(map(_starts_with_number, cells))

    def make_ambiguity_error(self, role: str, candidates: Iterable[str]) -> InputError:
        return InputError(
            f"{self.file_name} has several columns that could be {role}: {format_names(candidates)}."
            f" Choose one with --column {role}=NAME."
        )


def detect_layout(sample: Mapping[str, list[str]]) -> Layout:
    """Return the layout that matches the column names and first cells in `sample`."""
    normalised_names = [normalise_name(name) for name in sample]
    if normalised_names[:3] == ["column1", "column2", "column3"] and not any(list(sample.values())[3:]):
        return GENOWAP
    names = {*normalised_names, *map(str.lower, sample)}
    return next((layout for layout in LAYOUTS if _matches_signature(layout.signature, names)), TABLE)


def may_be_mungesumstats(columns: Collection[str]) -> bool:
    """Return whether MungeSumstats could have written `columns`. Files with A1 as effect allele match too."""
    return list(columns)[:5] == ["SNP", "CHR", "BP", "A1", "A2"]


def find_columns_by_name(columns: Iterable[str], known_names: list[str]) -> list[str]:
    """Return the `columns` whose normalised names are in `known_names`, in the order of `known_names`."""
    matches = [column for column in columns if normalise_name(column) in known_names]
    return sorted(matches, key=lambda column: known_names.index(normalise_name(column)))


def format_names(names: Iterable[str], max_count: int = 30) -> str:
    truncated = [name[:40] for name in names]
    return ", ".join(truncated[:max_count]) + (", ..." if len(truncated) > max_count else "")


def prefer_harmonised_columns(header: Header) -> Header:
    """Assign roles to the hm_ columns of an older GWAS Catalog file.

    Those columns are aligned to the reference, so the author's signed columns do not match them and are dropped.
    """
    columns = {normalise_name(column): column for column, cells in header.sample.items() if cells}
    harmonised_names = {"id": "hmrsid"}
    # If the author's positions were converted too, they also cover the rows that could not be harmonised.
    harmonised, original = (header.sample.get(columns.get(name, ""), []) for name in ("hmpos", "basepairlocation"))
    if not {*harmonised} <= {*original}:
        harmonised_names |= {"chrom": "hmchrom", "pos": "hmpos"}
    if "hmeffectallele" in columns and columns.keys() & {"hmbeta", "hmoddsratio"}:
        harmonised_names |= {"effect_allele": "hmeffectallele", "other_allele": "hmotherallele", "beta": "hmbeta"}
        harmonised_names |= {"odds_ratio": "hmoddsratio", "eaf": "hmeffectallelefrequency"}
        harmonised_names |= {"ci_lower": "hmcilower", "ci_upper": "hmciupper"}
    chosen = {role: columns[name] for role, name in harmonised_names.items() if name in columns}
    if header.overrides.keys() & {"effect_allele", "other_allele", "beta", "odds_ratio", "z", "eaf"}:
        chosen = {role: column for role, column in chosen.items() if role in EXACT_NAMES}
    overrides = chosen | dict(header.overrides)
    sample = {}
    for column, cells in header.sample.items():
        name = parse_name(column)
        is_signed = name.allele or name.role in ("beta", "odds_ratio", "z", *EAF_ROLES)
        is_superseded = is_signed and "effect_allele" in chosen
        if column in overrides.values() or not (is_superseded or "hm" in name.qualifier):
            sample[column] = cells
    return Header(header.file_name, sample, header.layout, overrides)


def adjust_htp_roles(header: Header, roles: dict[str, str]) -> dict[str, str]:
    """Adjust `roles` for REGENIE --htp.

    Effect is an odds ratio unless the trait is quantitative, in which case Num_Cases is the total sample size.
    """
    has_controls = bool(header.sample.get(roles.get("n_controls", "")))
    is_ratio = has_controls or "REGENIE_BETA" in "".join(header.sample.get(roles.get("info", ""), []))
    renamed = {} if has_controls else {"n_cases": "n"}
    if is_ratio and "beta" not in header.overrides:
        renamed["beta"] = "odds_ratio"
    return {renamed.get(role, role): column for role, column in roles.items()}


def parse_daner_counts(roles: Mapping[str, str]) -> dict[str, float]:
    """Return the case and control counts in daner's frequency column names, such as FRQ_A_8210 and FRQ_U_40000."""
    matches = {group: re.search(r"\d\d+$", roles.get(f"eaf_{group}", "")) for group in ("cases", "controls")}
    return {f"n_{group}": float(match[0]) for group, match in matches.items() if match}


def _matches_signature(signature: str, names: Collection[str]) -> bool:
    for pattern in signature.split():
        has_match = any(map(re.compile(pattern.removeprefix("!")).fullmatch, names))
        if has_match == pattern.startswith("!"):
            return False
    return True
