"""Sentences for a methods section. They are stored with the run, and name only the inputs that it used."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from gwasprio_dask.features.annotations import WINDOW_AFTER, WINDOW_BEFORE, Annotations, PreparedAnnotation
from gwasprio_dask.features.builtin import SOURCE_CITATIONS, WINDOWS
from gwasprio_dask.features.feature_set import TRACK_SCALES, StudySource, make_track_source
from gwasprio_dask.features.variants import FREQUENCY_CLASSES, RARE_FREQUENCY_THRESHOLD
from gwasprio_dask.formatting import format_bases, format_list
from gwasprio_dask.genome import MHC_CHROM, MHC_END, MHC_START
from gwasprio_dask.lake.sources import get_file_name
from gwasprio_dask.methods.genowap import SCORE_FLOOR, Genowap
from gwasprio_dask.methods.prior import (
    NORMALISATION_GROUP_COUNT,
    WEIGHT_FLOOR,
    FoldModel,
    Prior,
    PriorMethod,
    group_chromosomes_by_coverage,
)
from gwasprio_dask.settings import Settings
from gwasprio_dask.stats.mixture import Mixture
from gwasprio_dask.stats.weights import WeightCurve

BISWAS, EFRON, IGNATIADIS, LU = "Biswas et al., 2020", "Efron, 2004", "Ignatiadis and Huber, 2021", "Lu et al., 2016"
PRICE, WEEKS = "Price et al., 2008", "Weeks et al., 2023"

_MHC_DESCRIPTION = f"the MHC (chr{MHC_CHROM}:{MHC_START / 1e6:g}–{MHC_END / 1e6:g} Mb)"
_MAX_FILES_NAMED = 10
_BUILTIN_CITATIONS = {
    "builtin:genes.GRCh37": "RefSeq protein-coding genes, release 105.20220307; O'Leary et al., 2016",
    "builtin:genes.GRCh38": "RefSeq protein-coding genes, release RS_2023_10; O'Leary et al., 2016",
    "builtin:gene_sets": "Gene Ontology biological processes, release 2022-07-01; Ashburner et al., 2000",
    "builtin:gene_values": "Human Protein Atlas expression, Uhlén et al., 2015; gnomAD 2 constraint",
    "builtin:gene_collections": "Gene Ontology processes, release 2022-07-01; Reactome, June 2022; Mouse Genome"
    " Informatics phenotypes",
}


def describe_sources(annotations: Iterable[PreparedAnnotation | None]) -> str:
    """Return the source file names of `annotations`, without directories, or their count if there are many."""
    locations = [
        source["location"] for prepared in filter(None, annotations) for source in prepared.read_manifest()["inputs"]
    ]
    names = list(dict.fromkeys(_BUILTIN_CITATIONS.get(location) or get_file_name(location) for location in locations))
    return ", ".join(names) if len(names) <= _MAX_FILES_NAMED else f"{len(names):,} files"


def describe_regression(settings: Settings, *, seeded: bool = False) -> str:
    kind = {0.0: "a ridge", 1.0: "a lasso"}.get(settings.alpha, f"an elastic-net (α = {settings.alpha:g})")
    penalty_text = f"fixed at {settings.penalty:g}" if settings.penalty else "chosen by cross-validation"
    seed = f" (seed {settings.seed})" if seeded and not settings.penalty else ""
    return f"{kind} logistic regression, with the penalty {penalty_text}{seed}"


def describe_joint(annotations: Annotations, settings: Settings, priors: Sequence[Prior]) -> list[str]:
    used_features = {name for prior in priors for name in prior.features}
    predictors, sentences = [], []
    if covariates := [feature.group for feature in StudySource.features if feature.name in used_features]:
        predictors.append(f"the study's {format_list(list(dict.fromkeys(covariates)))}")
        sentences.append("The study's columns were constrained so that poorer measurement could not raise the prior.")
    predictors.append(f"the number of genes nearby ({describe_sources([annotations.genes])})")
    if settings.builtin_features:
        predictors.append("built-in features")
        sentences.append(
            f"The built-in features were {format_list(SOURCE_CITATIONS)}, each averaged over"
            f" {format_list([window.name for window in WINDOWS])}."
        )
    if any(prior.gene_scores for prior in priors):
        predictors.append("the scores of nearby genes")
        dependencies = [annotations.gene_features, annotations.gene_sets]
        sentences.append(
            f"A gene's score came from a ridge regression of gene-level association on gene features"
            f" ({describe_sources(dependencies)}), fitted on other chromosomes ({WEEKS})."
        )
    if any("gene set score" in prior.is_significant for prior in priors):
        sentences.append("A second score summed the soft-thresholded enrichment of a gene's supplied gene sets.")
    used_tracks = [
        track
        for name, track in annotations.tracks.items()
        if any(feature.name in used_features for feature in make_track_source(name, track).features)
    ]
    if tracks := describe_sources(track for track in used_tracks if not track.read_manifest()["per_variant"]):
        predictors.append(f"functional tracks ({tracks}; averaged over {format_list(list(TRACK_SCALES))})")
    if tables := describe_sources(track for track in used_tracks if track.read_manifest()["per_variant"]):
        predictors.append(f"per-variant annotations ({tables})")
    if unused := describe_sources(track for track in annotations.tracks.values() if track not in used_tracks):
        sentences.append(f"Other annotations ({unused}) were tested, and entered the prior of no fold.")
    regression = f"a ridge logistic regression of strong association signals on {format_list(predictors)}"
    return [
        f"Each variant's prior odds of association came from {regression}."
        if used_features
        else f"In {regression}, the predictors failed a score test in every fold, so they did not inform the prior.",
        *sentences,
        f"Regions of long-range LD ({PRICE}) were left out of the fit, and their LD did not inform their prior.",
        "The share of associated variants and their effect distribution came from the local false discovery rate"
        f" ({EFRON}).",
    ]


def describe_leaking_tracks(priors: Sequence[Prior]) -> list[str]:
    fold_counts = Counter(name for prior in priors for name in prior.leaking_tracks)
    return [
        f"{name} follows the study's own p-values and would inflate false positives, so it was excluded from"
        f" {count} of {len(priors)} folds; remove it, or give another study as --related"
        for name, count in fold_counts.items()
    ]


def describe_gknow(annotations: Annotations, settings: Settings) -> list[str]:
    predictors, sentences = [], []
    if annotations.gene_sets:
        predictors.append(f"membership of gene sets ({describe_sources([annotations.gene_sets])})")
        sentences.append(
            f"Variants were assigned to genes ({describe_sources([annotations.genes])}) from"
            f" {format_bases(settings.upstream)}"
            f" upstream to {format_bases(settings.downstream)} downstream."
        )
    if tables := describe_sources(track for track in annotations.tracks.values() if track.read_manifest()["binary"]):
        predictors.append(f"binary per-variant annotations ({tables})")
    return [
        *sentences,
        f"Following GKnowMTest ({BISWAS}), one minus the local false discovery rate ({EFRON}) was regressed on"
        f" {format_list(predictors) or 'an intercept alone'} in"
        f" {describe_regression(settings, seeded=settings.as_published)}, giving each variant's prior odds.",
    ]


def describe_weights(method: PriorMethod, models: Sequence[FoldModel], used_groups: Collection[int]) -> list[str]:
    """Describe how the weights were fitted and normalised. `used_groups` are the non-empty normalisation groups."""
    informative_models = [model for model in models if model.curve != WeightCurve()]
    folds_sentence = (
        f"Chromosomes were split into {len(models)} folds, and each fold's weights were learned on the others"
        f" ({IGNATIADIS}) without {_MHC_DESCRIPTION}."
    )
    if not informative_models:
        return [
            *([] if method.as_published else [folds_sentence]),
            "No annotation predicted signal, so every weight was 1.",
        ]
    if method.as_published:
        fitting_sentence = (
            "As published, they were learned from the same p-values that they weight, and scaled to average 1."
            " The unweighted scan's bound on false positives therefore does not hold."
        )
        return [*_describe_weight_curve(informative_models), fitting_sentence]
    cap = max((model.cap for model in informative_models if model.cap), default=None)
    limits = f"between {WEIGHT_FLOOR:g} and {cap:g}" if cap else f"at {WEIGHT_FLOOR:g} or more"
    group_names = _list_normalisation_groups(method, models, used_groups)
    groups_clause = f", separately for {format_list(group_names)}" if group_names else ""
    return [
        folds_sentence,
        *_describe_weight_curve(informative_models),
        f"They were kept {limits} and scaled to average 1 in each fold{groups_clause}.",
    ]


def _describe_weight_curve(models: Sequence[FoldModel]) -> list[str]:
    exponents = sorted(model.steepness for model in models if model.steepness)
    if not exponents:
        return [f"Log weights were the cubic function of the prior log-odds that maximises expected power ({BISWAS})."]
    exponent_range = " to ".join(dict.fromkeys([f"{exponents[0]:.3g}", f"{exponents[-1]:.3g}"]))
    exponent_clause = "" if exponent_range == "1" else f" raised to the power {exponent_range}"
    return [f"Weights were proportional to the prior odds{exponent_clause}."]


def _list_normalisation_groups(
    method: PriorMethod, models: Sequence[FoldModel], used_groups: Collection[int]
) -> list[str]:
    """Return the names of the sets of variants whose weights are normalised separately."""
    names = {
        "common": f"variants of minor allele frequency at least {RARE_FREQUENCY_THRESHOLD:.0%}",
        "rare": f"variants of minor allele frequency below {RARE_FREQUENCY_THRESHOLD:.0%}",
        "unknown frequency": "variants of unknown frequency",
    }
    classes = sorted({group % len(FREQUENCY_CLASSES) for group in used_groups})
    group_names = [names[FREQUENCY_CLASSES[class_index]] for class_index in classes if len(classes) > 1]
    if any(group % NORMALISATION_GROUP_COUNT >= len(FREQUENCY_CLASSES) for group in used_groups):
        group_names.append("the MHC")
    if any(len(group_chromosomes_by_coverage(method, model.fold)) > 1 for model in models):
        group_names.append("chromosomes that lack an annotation")
    return group_names


def describe_genowap(method: Genowap, mixture: Mixture) -> list[str]:
    settings, tissue = method.settings, describe_sources([method.annotations.tissue_scores])
    scores = f"a functional score ({describe_sources([method.scores])})"
    if tissue:
        scores += f" and a tissue-specific score ({tissue})"
    if not all(
        track.read_manifest()["per_variant"]
        for track in filter(None, (method.scores, method.annotations.tissue_scores))
    ):
        scores += f", with intervals averaged over {format_bases(WINDOW_BEFORE + 1 + WINDOW_AFTER)}"
    bins = f"{len(mixture.null_density):,} bin{'s' * (len(mixture.null_density) > 1)}"
    if not settings.bins:
        bins += ", chosen by cross-validation"
    deviations_sentence = (
        f"Unlike in the paper, scores were raised to at least {SCORE_FLOOR:g} and {_MHC_DESCRIPTION} was left out of"
        " the fit."
    )
    return [
        f"Following GenoWAP ({LU}), each variant received {scores}.",
        f"The null density of p was a histogram ({bins}) of variants scoring at most {settings.score_threshold:g}.",
        f"Among variants with a {'tissue-specific ' if tissue else ''}score above that, a mixture of this null and a"
        f" Beta(α, 1) density was fitted by expectation–maximisation (associated share θ = {mixture.theta:.3g},"
        f" α = {mixture.alpha:.3g}), giving each variant a posterior probability of association.",
        *([] if settings.as_published else [deviations_sentence]),
    ]
