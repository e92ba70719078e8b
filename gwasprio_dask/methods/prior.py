"""What `gknow` and `joint` share: a prior learned on other chromosomes becomes weights and posteriors."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from scipy import special

from gwasprio_dask.errors import FitError
from gwasprio_dask.features.annotations import Annotations
from gwasprio_dask.features.source import Reason
from gwasprio_dask.features.variants import FREQUENCY_CLASSES, Variants
from gwasprio_dask.settings import Settings
from gwasprio_dask.stats import local_fdr as efron
from gwasprio_dask.stats.arrays import Floats, Ints, Mask
from gwasprio_dask.stats.cross_validation import ValidationCurve, assign_chromosomes_to_folds
from gwasprio_dask.stats.local_fdr import LocalFdr
from gwasprio_dask.stats.pvalues import interpolate_z
from gwasprio_dask.stats.weights import WeightCurve, cubic_curve, simple_curve

WEIGHT_FLOOR = 0.1

# ψ is 1 long before this, and bins spent on a biobank's far tail leave too few for the centre.
_HELD_OUT_Z_LIMIT = 8.0

# Other chromosomes may look wholly null, which must not rule out a locus on this one.
_MIN_PRIOR = 1e-4

NORMALISATION_GROUP_COUNT = 2 * len(FREQUENCY_CLASSES)


@dataclass(frozen=True)
class Prior:
    """A fitted model of the log-odds of association. Coefficients are by annotation name."""

    intercept: float
    gene_sets: dict[str, float] = field(default_factory=dict)
    features: dict[str, float] = field(default_factory=dict)
    feature_means: dict[str, float] = field(default_factory=dict)
    feature_sds: dict[str, float] = field(default_factory=dict)
    penalties: dict[str, float] = field(default_factory=dict)
    cross_validation: dict[str, ValidationCurve] = field(default_factory=dict)
    offsets: dict[str, float] = field(default_factory=dict)
    """Added to the intercept for a frequency class. Each class is normalised by itself, so no weight changes."""
    related: dict[str, Any] = field(default_factory=dict)
    is_significant: dict[str, bool] = field(default_factory=dict)
    """For each annotation in `features`, whether it differs between cases and controls in its fitted direction."""
    leaking_tracks: list[str] = field(default_factory=list)
    """The annotations that were excluded because they follow the study's own p-values."""
    gene_scores: dict[str, str] = field(default_factory=dict)
    """By chromosome, the encoded scores of its genes. A manifest has only those of the fold's own chromosomes."""
    frequency_only: dict[str, float] = field(default_factory=dict)
    """The coefficients of a separate fit on allele frequency alone. They take no part in the weights."""


@dataclass(frozen=True)
class TrainedPrior:
    """A prior, with the log-odds that it gives to its own training variants and how many have each."""

    prior: Prior
    log_odds: Floats
    counts: Floats
    steepness: float | None = None
    """The power of the prior odds that weights follow. With neither this nor a `curve`, they follow the best cubic."""
    curve: WeightCurve | None = None
    cap: float | None = None


@dataclass(frozen=True)
class FitSummary:
    """A method's description of its fit: sentences for a methods section, notes for the user, and tables to store."""

    description: list[str]
    notes: list[str] = field(default_factory=list)
    tables: dict[str, pa.Table] = field(default_factory=dict)
    closing_description: list[str] = field(default_factory=list)
    """Sentences that follow those on the weights."""


@dataclass(frozen=True)
class Effect:
    annotation: str
    kind: str
    coefficient: float


class PriorMethod(Protocol):
    """A way to learn a prior from summaries of chromosomes."""

    @property
    def annotations(self) -> Annotations: ...

    @property
    def settings(self) -> Settings: ...

    @property
    def as_published(self) -> bool: ...

    def summarise(self, variants: Variants, fdrs: Sequence[LocalFdr | None]) -> Any:
        """Reduce a chromosome to what `learn` needs, given each fold's local FDR."""

    def learn(self, summaries: Sequence[Any], fold: int, fdr: LocalFdr) -> TrainedPrior: ...

    def predict(self, prior: Prior, variants: Variants) -> tuple[Floats, Mask, Ints]:
        """Return each variant's prior log-odds, whether it has any annotation, and its normalisation group.

        A group is a small number. Weights average 1 among the variants that share it.
        """

    def get_coverage(self, chrom: str) -> tuple[bool, ...]:
        """Return whether each annotation has any data on `chrom`."""

    def explain(self, prior: Prior, variants: Variants) -> list[list[Reason]]: ...

    def list_effects(self, prior: Prior) -> list[Effect]: ...

    def summarise_fit(self, models: Sequence[FoldModel]) -> FitSummary: ...


@dataclass(frozen=True)
class Fold:
    """Chromosomes that get their weights from a fit on others."""

    number: int
    chromosomes: tuple[str, ...]
    training: tuple[str, ...]


@dataclass(frozen=True)
class FoldModel:
    """`fdr` is None when the training chromosomes were too few to learn anything from."""

    fold: Fold
    fdr: LocalFdr | None
    prior: Prior
    curve: WeightCurve
    steepness: float | None = None
    cap: float | None = None


def _drop_training_gene_scores(model: FoldModel) -> FoldModel:
    """Return `model` with the gene scores of its held-out chromosomes only, which are all that prediction needs."""
    scores = {chrom: text for chrom, text in model.prior.gene_scores.items() if chrom in model.fold.chromosomes}
    return replace(model, prior=replace(model.prior, gene_scores=scores))


def plan_folds(chromosomes: Sequence[str], as_published: bool) -> list[Fold]:
    if as_published:
        return [Fold(0, tuple(chromosomes), tuple(chromosomes))]
    if len(chromosomes) < 2:
        raise FitError(
            f"the study has only chromosome {chromosomes[0]}, so nothing can be held out. Give the whole genome"
            " (--trait joins files), or use --method gknow --as-published, whose weights learn from their own p-values"
        )
    return [
        Fold(number, held_out, tuple(chrom for chrom in chromosomes if chrom not in held_out))
        for number, held_out in enumerate(assign_chromosomes_to_folds(chromosomes))
    ]


def group_chromosomes_by_coverage(method: PriorMethod, fold: Fold) -> list[list[str]]:
    """Return the sets of chromosomes that are normalised together, so that none loses weight for lacking a track."""
    groups: dict[tuple[bool, ...], list[str]] = {}
    for chrom in fold.chromosomes:
        groups.setdefault(() if method.as_published else method.get_coverage(chrom), []).append(chrom)
    return list(groups.values())


def assign_normalisation_groups(variants: Variants) -> Ints:
    """Group by frequency class and MHC: rare variants must not give weight to common ones, nor the MHC take any."""
    return variants.frequency_class + np.uint8(len(FREQUENCY_CLASSES)) * variants.in_mhc


def count_z_scores(variants: Variants, as_published: bool) -> Ints:
    neg_log10_p = variants.select_training_variants(as_published).neg_log10_p
    return efron.count_on_grid(interpolate_z(neg_log10_p[neg_log10_p > 0]))


def summarise_chromosome(variants: Variants, method: PriorMethod, fdrs: Sequence[LocalFdr | None]) -> Any:
    return method.summarise(variants, fdrs)


def fit_local_fdrs(
    chromosomes: Sequence[str], histograms: Sequence[Ints], folds: Sequence[Fold], as_published: bool
) -> list[LocalFdr | None]:
    """Fit each fold's local FDR on its training chromosomes. It is None where they are too few."""
    counts = dict(zip(chromosomes, histograms, strict=True))
    fdrs: list[LocalFdr | None] = []
    for fold in folds:
        training = np.sum([counts[chrom] for chrom in fold.training], axis=0)
        limit = efron.Z_LIMIT if as_published else _HELD_OUT_Z_LIMIT
        try:
            fdrs.append(efron.local_fdr(efron.Z_GRID, training, limit=limit, right_tail=not as_published))
        except FitError:
            if fold is folds[-1] and not any(fdrs):
                raise
            fdrs.append(None)
    return fdrs


def compute_flat_log_odds(fdr: LocalFdr | None) -> float:
    """Return the prior log-odds without any annotation."""
    return float(special.logit(np.clip(fdr.associated_share if fdr else 0, _MIN_PRIOR, 1 - _MIN_PRIOR)))


def fit_fold(method: PriorMethod, fold: Fold, fdrs: Sequence[LocalFdr | None], summaries: Sequence[Any]) -> FoldModel:
    fdr = fdrs[fold.number]
    if fdr is None or fdr.associated_share == 0:
        return FoldModel(fold, fdr, Prior(compute_flat_log_odds(fdr)), WeightCurve())
    trained = method.learn(summaries, fold.number, fdr)
    steepness = 1.0 if method.settings.weighting == "simple" else trained.steepness
    if trained.curve is not None:
        curve = trained.curve
    elif steepness is not None:
        curve = simple_curve(trained.log_odds, steepness)
    else:
        level = get_significance_level(method, float(trained.counts.sum()))
        curve = cubic_curve(trained.log_odds, trained.counts, fdr.alternative, level)
    return _drop_training_gene_scores(FoldModel(fold, fdr, trained.prior, curve, steepness, trained.cap))


def get_significance_level(method: PriorMethod, variants: float) -> float:
    return 0.05 / variants if method.as_published else method.settings.threshold


def find_unstable_annotations(priors: Sequence[Prior]) -> frozenset[str]:
    """Return the gene sets that most folds did not select, and the annotations that most did not find significant."""
    fold_counts: Counter[str] = Counter()
    for prior in priors:
        fold_counts.update(dict.fromkeys(prior.gene_sets, 1) | {k: int(v) for k, v in prior.is_significant.items()})
    return frozenset(name for name, count in fold_counts.items() if count <= len(priors) / 2)


def explain_variants(
    method: PriorMethod, prior: Prior, variants: Variants, unstable_annotations: frozenset[str]
) -> list[list[Reason]]:
    return [
        [replace(reason, steady=False) if reason.annotation in unstable_annotations else reason for reason in reasons]
        for reasons in method.explain(prior, variants)
    ]


def summarise_effects(method: PriorMethod, models: Sequence[FoldModel]) -> list[dict[str, Any]]:
    """Return each annotation's mean coefficient over the folds, and the number of folds that agree in sign."""
    by_annotation: dict[tuple[str, str], list[float]] = {}
    for effect in (effect for model in models for effect in method.list_effects(model.prior) if effect.coefficient):
        by_annotation.setdefault((effect.annotation, effect.kind), []).append(effect.coefficient)
    rows: list[dict[str, Any]] = [
        {
            "annotation": annotation,
            "kind": kind,
            "coefficient": sum(values) / len(models),
            "folds": sum(value * sum(values) > 0 for value in values),
        }
        for (annotation, kind), values in by_annotation.items()
    ]
    return sorted(rows, key=lambda row: (-row["folds"], -abs(row["coefficient"]), row["annotation"]))


Scorer = Callable[[slice], dict[str, Any]]


class ChromosomeModel(Protocol):
    def make_scorer(self, variants: Variants) -> Scorer:
        """Return a function from a slice of the chromosome's rows to their result columns."""

    def explain(self, variants: Variants) -> list[list[Reason]]:
        """Return the contributions to the prior of each of a few variants."""
