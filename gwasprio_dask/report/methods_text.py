"""The methods paragraph of a run, and the references that it cites."""

import re

from gwasprio_dask.formatting import format_count, format_list, get_base_name
from gwasprio_dask.lake.manifests import SumstatsManifest
from gwasprio_dask.report.checks import format_intercept
from gwasprio_dask.report.data import ReportData, Run

# Keyed by the in-text citation.
_REFERENCES = {
    "Ashburner et al., 2000": "Ashburner M, et al. (2000). Gene Ontology: tool for the unification of biology. Nature"
    " Genetics 25:25–29. doi:10.1038/75556",
    "Benjamini and Hochberg, 1995": "Benjamini Y, Hochberg Y (1995). Controlling the false discovery rate: a practical"
    " and powerful approach to multiple testing. Journal of the Royal Statistical Society Series B 57:289–300.",
    "Biswas et al., 2020": "Biswas S, Pal S, Majumder PP, Bhattacharjee S (2020). A framework for pathway knowledge"
    " driven prioritization in genome-wide association studies. Genetic Epidemiology 44:841–853."
    " doi:10.1002/gepi.22345",
    "Brzyski et al., 2017": "Brzyski D, et al. (2017). Controlling the rate of GWAS false discoveries. Genetics"
    " 205:61–75. doi:10.1534/genetics.116.193987",
    "Bulik-Sullivan et al., 2015": "Bulik-Sullivan BK, et al. (2015). LD Score regression distinguishes confounding"
    " from polygenicity in genome-wide association studies. Nature Genetics 47:291–295. doi:10.1038/ng.3211",
    "Bulik-Sullivan et al., 2015b": "Bulik-Sullivan B, et al. (2015b). An atlas of genetic correlations across human"
    " diseases and traits. Nature Genetics 47:1236–1241. doi:10.1038/ng.3406",
    "Delaneau et al., 2019": "Delaneau O, et al. (2019). Accurate, scalable and integrative haplotype estimation."
    " Nature Communications 10:5436. doi:10.1038/s41467-019-13225-y",
    "Efron, 2004": "Efron B (2004). Large-scale simultaneous hypothesis testing: the choice of a null hypothesis."
    " Journal of the American Statistical Association 99:96–104. doi:10.1198/016214504000000089",
    "ENCODE Project Consortium, 2020": "ENCODE Project Consortium (2020). Expanded encyclopaedias of DNA elements in"
    " the human and mouse genomes. Nature 583:699–710. doi:10.1038/s41586-020-2493-4",
    "Flicek et al., 2014": "Flicek P, et al. (2014). Ensembl 2014. Nucleic Acids Research 42:D749–D755."
    " doi:10.1093/nar/gkt1196",
    "GTEx Consortium, 2020": "GTEx Consortium (2020). The GTEx Consortium atlas of genetic regulatory effects across"
    " human tissues. Science 369:1318–1330. doi:10.1126/science.aaz1776",
    "Ignatiadis and Huber, 2021": "Ignatiadis N, Huber W (2021). Covariate powered cross-weighted multiple testing."
    " Journal of the Royal Statistical Society Series B 83:720–751. doi:10.1111/rssb.12411",
    "International HapMap 3 Consortium, 2010": "International HapMap 3 Consortium (2010). Integrating common and rare"
    " genetic variation in diverse human populations. Nature 467:52–58. doi:10.1038/nature09298",
    "Karczewski et al., 2020": "Karczewski KJ, et al. (2020). The mutational constraint spectrum quantified from"
    " variation in 141,456 humans. Nature 581:434–443. doi:10.1038/s41586-020-2308-7",
    "Liu and Xie, 2020": "Liu Y, Xie J (2020). Cauchy combination test: a powerful test with analytic p-value"
    " calculation under arbitrary dependency structures. Journal of the American Statistical Association 115:393–402.",
    "Lu et al., 2016": "Lu Q, Yao X, Hu Y, Zhao H (2016). GenoWAP: GWAS signal prioritization through integrated"
    " analysis of genomic functional annotation. Bioinformatics 32:542–548. doi:10.1093/bioinformatics/btv610",
    "O'Leary et al., 2016": "O'Leary NA, et al. (2016). Reference sequence (RefSeq) database at NCBI: current status,"
    " taxonomic expansion, and functional annotation. Nucleic Acids Research 44:D733–D745. doi:10.1093/nar/gkv1189",
    "Price et al., 2008": "Price AL, et al. (2008). Long-range LD can confound genome scans in admixed populations."
    " American Journal of Human Genetics 83:132–135. doi:10.1016/j.ajhg.2008.06.005",
    "Roadmap Epigenomics Consortium, 2015": "Roadmap Epigenomics Consortium (2015). Integrative analysis of 111"
    " reference human epigenomes. Nature 518:317–330. doi:10.1038/nature14248",
    "Stephens, 2017": "Stephens M (2017). False discovery rates: a new deal. Biostatistics 18:275–294."
    " doi:10.1093/biostatistics/kxw041",
    "Uhlén et al., 2015": "Uhlén M, et al. (2015). Tissue-based map of the human proteome. Science 347:1260419.",
    "Weeks et al., 2023": "Weeks EM, et al. (2023). Leveraging polygenic enrichments of gene features to predict genes"
    " underlying complex traits and diseases. Nature Genetics 55:1267–1276.",
}


def build_methods_paragraph(run: Run) -> str:
    """Describe the processing of the input, followed by the sentences that `run` recorded."""
    study = run.study.manifest
    opening = (
        f"Summary statistics of {study.kept:,} variants ({study.build}; genomic inflation λ ="
        f" {study.p_values.inflation:.2f}) were analysed with the {run.method} method of gwasprio"
        f" {run.manifest.versions['gwasprio_dask']}."
    )
    input_sentences = [opening, *_describe_excluded_rows(study), *_describe_positions(study)]
    return " ".join([*input_sentences, *_describe_empty_fit(run), *run.manifest.description, *_describe_estimates(run)])


def build_gene_paragraph(report: ReportData) -> str:
    """Return the sentences that the trait's gene analysis recorded, which are the same for every method."""
    return " ".join(report.gene_results.description)


def list_cited_references(paragraphs: list[str]) -> list[str]:
    text = " ".join(paragraphs)
    return [entry for citation, entry in _REFERENCES.items() if re.search(rf"{re.escape(citation)}\b", text)]


def _describe_empty_fit(run: Run) -> list[str]:
    """State what the fit did not find, since the recorded sentences may describe only the procedure."""
    if run.is_weighting and not run.is_informative:
        return ["The fit described below found no clear evidence that any annotation predicts association."]
    priors = [fold.get("prior", {}) for fold in run.folds]
    tuned_gene_sets = any("gene sets" in prior.get("cross_validation", {}) for prior in priors)
    if tuned_gene_sets and not any(prior.get("gene_sets") for prior in priors):
        return ["Gene sets were offered to the fit, and none was selected."]
    return []


def _describe_estimates(run: Run) -> list[str]:
    sentences = []
    if run.intercept:
        sentences.append(
            f"The LD score regression intercept of the raw p-values was {format_intercept(run.intercept)}, on regional"
            " European LD scores (Bulik-Sullivan et al., 2015)."
        )
    if any(locus["corrected_z"] is not None for locus in run.loci):
        sentences.append(
            "Each lead's z was corrected for the winner's curse by its posterior mean under a scale mixture of normals"
            " fitted to the genome-wide z (Stephens, 2017)."
        )
    if run.sign_mark:
        sentences.append("The input did not identify its effect allele, so the signs of effects are assumed.")
    return sentences


def _describe_excluded_rows(study: SumstatsManifest) -> list[str]:
    reasons_by_outcome = {"rejected": study.rejected_reasons, "filtered out": study.filtered_reasons}
    clauses = []
    for outcome, reasons in reasons_by_outcome.items():
        if reasons:
            total = sum(reasons.values())
            causes = "; ".join(f"{reason}: {count:,}" for reason, count in reasons.items())
            clauses.append(f"{total:,} {'was' if total == 1 else 'were'} {outcome} ({causes})")
    return [f"Of {format_count(study.rows_read, 'row')} read, {format_list(clauses)}."] if clauses else []


def _describe_positions(study: SumstatsManifest) -> list[str]:
    file_names = {role: get_base_name(source.location) for role, source in study.inputs.items()}
    sentences = []
    # With a variant map, ids are also parsed for positions, so only a position column proves that it was unused.
    if "pos" not in study.columns and ("variant_map" in file_names or "locus" not in study.columns):
        source = file_names.get(
            "variant_map", "the dbSNP positions of HapMap 3 (International HapMap 3 Consortium, 2010)"
        )
        sentences.append(f"Variants were placed by their ids, with {source}.")
    # A chain file may have been given for the tracks only.
    if "liftover" in file_names and study.build_source.startswith("lifted"):
        sentences.append(f"Positions were converted to {study.build} with {file_names['liftover']}.")
    return sentences
