"""GKnowMTest: a penalised logistic regression of ψ on membership of gene sets.

References
----------
Biswas, Pal, Majumder and Bhattacharjee (2020), Genetic Epidemiology 44:841.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from gwasprio_dask.features.annotations import Annotations, build_indicator_matrix
from gwasprio_dask.features.source import Reason
from gwasprio_dask.features.variants import Variants
from gwasprio_dask.formatting import format_bases, format_list
from gwasprio_dask.lake.sql import run_query
from gwasprio_dask.methods.methods_text import describe_gknow
from gwasprio_dask.methods.prior import (
    Effect,
    FitSummary,
    FoldModel,
    Prior,
    TrainedPrior,
    assign_normalisation_groups,
    get_significance_level,
)
from gwasprio_dask.settings import Settings
from gwasprio_dask.stats.arrays import Floats, Ints, Mask
from gwasprio_dask.stats.cross_validation import ValidationCurve, get_block_indices, make_half_splits, search_penalties
from gwasprio_dask.stats.elastic_net import ElasticNet, ElasticNetFit
from gwasprio_dask.stats.local_fdr import LocalFdr
from gwasprio_dask.stats.pvalues import to_z
from gwasprio_dask.stats.weights import compute_expected_true_positives

HALF_SPLIT_COUNT = 10


@dataclass(frozen=True)
class ClassSums:
    """The result of `class_sums.sql`, with the binary annotations of each row in `flags`."""

    table: pa.Table
    flags: sparse.csr_array
    flag_names: list[str]


@dataclass(frozen=True)
class Gknow:
    annotations: Annotations
    settings: Settings

    @property
    def as_published(self) -> bool:
        return self.settings.as_published

    def summarise(self, variants: Variants, fdrs: Sequence[LocalFdr | None]) -> ClassSums:
        variants = variants.select_training_variants(self.as_published)
        variants = variants[variants.neg_log10_p > 0]  # p = 1 has no finite z
        z, flags = to_z(variants.neg_log10_p), self._read_flags(variants)
        patterns, pattern_indices = _find_flag_patterns(list(flags.values()), len(variants))
        columns = {
            "pos": variants.pos,
            "pattern": pattern_indices,
            "block": get_block_indices(variants.chrom, variants.pos),
        }
        psi = {f"psi_{fold}": fdr.psi(z) for fold, fdr in enumerate(fdrs) if fdr}
        tables = {"variants": pa.table(columns | psi), "segments": self._read_segments(variants.chrom)}
        sums = run_query("class_sums", tables)
        return ClassSums(sums, patterns[sums["pattern"].to_numpy()], list(flags))

    def learn(self, summaries: Sequence[ClassSums], fold: int, fdr: LocalFdr) -> TrainedPrior:
        rows = pa.concat_tables(summary.table for summary in summaries)
        counts = rows["variants"].to_numpy().astype(float)
        psi = rows[f"psi_{fold}"].to_numpy() / counts
        features = self._build_membership_matrix(rows["class"].to_numpy()).tocsc()
        if flag_names := summaries[0].flag_names:
            features = sparse.hstack([features, sparse.vstack([s.flags for s in summaries]).tocsc()], format="csc")

        model = ElasticNet(features, psi, counts, alpha=self.settings.alpha)
        penalty, curves = self.settings.penalty, {}
        if penalty is None:
            block = rows["block"].to_numpy()
            curves["gene sets"] = self._cross_validate(features, psi, counts, block, model.penalties, fdr)
            penalty = self._select_penalty(curves["gene sets"])
        fit = model.null_fit if penalty is None else model.descend_to(penalty)

        set_names = self.annotations.get_gene_set_names()
        set_coefficients, flag_coefficients = np.split(fit.coefficients, [len(set_names)])
        selected = np.flatnonzero(set_coefficients)
        prior = Prior(
            fit.intercept,
            gene_sets=dict(zip(set_names.take(selected).to_pylist(), set_coefficients[selected].tolist(), strict=True)),
            features={name: value for name, value in zip(flag_names, flag_coefficients.tolist(), strict=True) if value},
            penalties={} if penalty is None else {"gene sets": penalty},
            cross_validation=curves,
        )
        return TrainedPrior(prior, fit.log_odds, counts)

    def compute_log_odds(self, prior: Prior, variants: Variants) -> tuple[Floats, Mask]:
        segments = self._read_segments(variants.chrom)
        membership = self._build_membership_matrix(segments["class"].to_numpy())
        segment = _find_segment_indices(segments, variants.pos)
        coefficients = np.zeros(membership.shape[1])
        coefficients[self.annotations.find_gene_set_indices(list(prior.gene_sets))] = list(prior.gene_sets.values())
        log_odds = (prior.intercept + membership @ coefficients)[segment]
        annotated = (np.diff(membership.indptr) > 0)[segment]
        for name, flag in self._read_flags(variants).items():
            log_odds += prior.features.get(name, 0) * flag
            annotated |= flag
        return log_odds, annotated

    def get_coverage(self, chrom: str) -> tuple[bool, ...]:
        return self.annotations.get_coverage(chrom)

    def predict(self, prior: Prior, variants: Variants) -> tuple[Floats, Mask, Ints]:
        groups = np.zeros(len(variants), dtype=np.uint8) if self.as_published else assign_normalisation_groups(variants)
        return *self.compute_log_odds(prior, variants), groups

    def summarise_fit(self, models: Sequence[FoldModel]) -> FitSummary:
        return FitSummary(describe_gknow(self.annotations, self.settings))

    def explain(self, prior: Prior, variants: Variants) -> list[list[Reason]]:
        flags, reasons = self._read_flags(variants), []
        genes = self.annotations.get_chromosome_genes(variants.chrom)
        is_reverse_strand = pc.equal(self.annotations.genes.read_table("genes")["strand"], "-").to_numpy()[genes.index]
        window_start = genes.first_base - np.where(is_reverse_strand, self.settings.downstream, self.settings.upstream)
        window_end = genes.last_base + np.where(is_reverse_strand, self.settings.upstream, self.settings.downstream)
        set_names, members = (
            list(prior.gene_sets),
            self.annotations.build_membership_matrix(list(prior.gene_sets)).tocsc(),
        )
        for row, pos in enumerate(variants.pos):
            nearby_genes = genes.index[(window_start <= pos) & (pos <= window_end)]
            genes_by_set: dict[str, list[str]] = {}
            for gene, gene_name in zip(nearby_genes, self.annotations.get_gene_names(nearby_genes), strict=True):
                for gene_set in members.indices[members.indptr[gene] : members.indptr[gene + 1]]:
                    genes_by_set.setdefault(set_names[gene_set], []).append(gene_name)
            set_reasons = [
                self._build_gene_set_reason(prior, name, gene_names) for name, gene_names in genes_by_set.items()
            ]
            marked_features = [name for name in prior.features if flags[name][row]]
            flag_reasons = [Reason(name, prior.features[name], (), f"being marked {name}") for name in marked_features]
            reasons.append(set_reasons + flag_reasons)
        return reasons

    def list_effects(self, prior: Prior) -> list[Effect]:
        set_effects = [Effect(name, "gene set", value) for name, value in prior.gene_sets.items()]
        return set_effects + [Effect(name, "feature", value) for name, value in prior.features.items()]

    def _cross_validate(
        self,
        features: sparse.csc_array,
        psi: Floats,
        counts: Floats,
        block: Ints,
        penalties: list[float],
        fdr: LocalFdr,
    ) -> ValidationCurve:
        """Score each penalty by the test half's gain in Σ ψ · power, under the training half's simple weights."""
        test_masks = make_half_splits(block, HALF_SPLIT_COUNT, self.settings.seed if self.as_published else None)
        test_masks = [test_mask for test_mask in test_masks if psi[test_mask].any() and psi[~test_mask].any()]
        if len(test_masks) < 2:
            return ValidationCurve([], [], [])
        level = get_significance_level(self, float(counts.sum()))
        unweighted_power = float(fdr.alternative.compute_power(np.array(level)))

        def compute_relative_power(split_index: int, fit: ElasticNetFit) -> float:
            test_mask = test_masks[split_index]
            associated = counts[test_mask] * psi[test_mask]
            true_positives = compute_expected_true_positives(
                fit.log_odds[test_mask], counts[test_mask], associated, fdr.alternative, level
            )
            return float(true_positives / (unweighted_power * associated.sum()))

        splits = [ElasticNet(features, psi, counts * ~test_mask, alpha=self.settings.alpha) for test_mask in test_masks]
        return search_penalties(splits, penalties, compute_relative_power)[0]

    def _select_penalty(self, curve: ValidationCurve) -> float | None:
        best_index = curve.best_index
        # The halves overlap, so the standard error of the mean gain is their SD. A smaller gain may be noise.
        if best_index is None or (not self.as_published and curve.gain[best_index] < curve.sd[best_index]):
            return None
        return curve.penalties[best_index]

    def _build_gene_set_reason(self, prior: Prior, name: str, genes: list[str]) -> Reason:
        max_distance = format_bases(max(self.settings.upstream, self.settings.downstream))
        wording = f"{format_list(genes)}, within {max_distance} and in {name}"
        return Reason(name, prior.gene_sets[name], tuple(genes), wording)

    def _read_flags(self, variants: Variants) -> dict[str, Mask]:
        columns = self.annotations.iter_variant_columns(variants.chrom, variants.pos, binary_only=True)
        return {name: values > 0 for name, values in columns}

    def _read_segments(self, chrom: str) -> pa.Table:
        if self.annotations.classes is None:
            return pa.table({"first_base": [1], "class": [0]})
        segments = self.annotations.classes.read_table("segments")
        return segments.filter(pc.equal(segments["chrom"], chrom))

    def _build_membership_matrix(self, classes: Ints) -> sparse.csr_array:
        if self.annotations.classes is None:
            return sparse.csr_array((len(classes), 0), dtype=np.float32)
        gene_sets = self.annotations.classes.read_table("classes")["gene_sets"]
        return build_indicator_matrix(gene_sets, len(self.annotations.get_gene_set_names()), classes)


def _find_segment_indices(segments: pa.Table, pos: Ints) -> Ints:
    return np.searchsorted(segments["first_base"].to_numpy(), pos, side="right") - 1


def _find_flag_patterns(flags: list[Mask], variant_count: int) -> tuple[sparse.csr_array, Ints]:
    """Return the distinct combinations of `flags`, and the index of each variant's combination."""
    if not flags:
        return sparse.csr_array((1, 0)), np.zeros(variant_count, dtype=np.intp)
    packed = np.ascontiguousarray(np.packbits(flags, axis=0).T)
    row_keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, pattern_indices = np.unique(row_keys, return_index=True, return_inverse=True)
    return sparse.csr_array(np.column_stack([flag[first] for flag in flags]), dtype=np.float32), pattern_indices
