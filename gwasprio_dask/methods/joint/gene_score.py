"""The gene score as a feature of variants: its nested held-out fits, and its decay with distance from each gene."""

import base64
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from cachetools import LRUCache, cached
from cachetools.keys import hashkey
from scipy import sparse

from gwasprio_dask.errors import InputError
from gwasprio_dask.features.annotations import Annotations
from gwasprio_dask.features.builtin import BUILTIN_TILE_BASES
from gwasprio_dask.features.gene_features import GENE_SCORE
from gwasprio_dask.features.source import Feature, FeatureKind, Quantity, make_missing_values
from gwasprio_dask.features.variants import Variants
from gwasprio_dask.formatting import format_bases
from gwasprio_dask.genes.association import compute_gene_associations
from gwasprio_dask.genes.score import MIN_TRAINING_GENES, compute_response, fit_gene_scores
from gwasprio_dask.genome import CHROMOSOMES
from gwasprio_dask.methods.joint.parameters import PARAMETERS
from gwasprio_dask.methods.prior import Fold
from gwasprio_dask.stats.arrays import Floats, Ints

GENE_SCORE_GROUPS = ("gene score", "gene set score")

_STEPS_PER_SD = 16  # a score is stored in one byte


def _make_features(group: str, kind: FeatureKind, subject: str) -> tuple[Feature, ...]:
    quantity = Quantity(subject, "none", "{:.1f}", ("lower", "higher"))
    extents = [f"over {format_bases(bases)}" for bases in PARAMETERS.gene_decay_bases]
    return tuple(Feature(f"{group} {extent}", group, kind, quantity, extent) for extent in extents)


_SCORE_FEATURES = _make_features(GENE_SCORE_GROUPS[0], "score", "score of nearby genes")
_SET_SCORE_FEATURES = _make_features(GENE_SCORE_GROUPS[1], "supplied", "gene set score of nearby genes")


@dataclass(frozen=True)
class GeneScoreSource:
    """Σ k · score / √(1 + Σ k) over genes, with k = exp(−distance / decay length)."""

    annotations: Annotations
    encoded_scores: Mapping[str, str]
    """By chromosome, as `encode_fold_scores` returns them."""
    tile_bases = BUILTIN_TILE_BASES

    @property
    def features(self) -> Sequence[Feature]:
        return _SCORE_FEATURES + _SET_SCORE_FEATURES if self.annotations.gene_sets else _SCORE_FEATURES

    def covers_chromosome(self, chrom: str) -> bool:
        return bool(self.encoded_scores.get(chrom))

    def iter_values(self, variants: Variants) -> Iterator[Floats]:
        if not self.covers_chromosome(variants.chrom):
            yield from (make_missing_values(variants) for _ in self.features)
            return
        tiles = variants.pos // self.tile_bases
        for scores in self._decode_scores(variants.chrom):
            for kernel in _build_kernels(self.annotations, variants.chrom):
                yield (kernel @ scores).take(tiles, mode="clip")

    def find_top_genes(self, group: str, chrom: str, pos: int, direction: float) -> list[str]:
        """Return the name of the gene that moves `group` at `pos` furthest in `direction`, if there is one."""
        if not self.covers_chromosome(chrom):
            return []
        kernels = _build_kernels(self.annotations, chrom)
        tile = min(pos // self.tile_bases, kernels[0].shape[0] - 1)
        gene_weights = np.sum([kernel[tile : tile + 1].toarray()[0] for kernel in kernels], axis=0)
        contributions = direction * gene_weights * self._decode_scores(chrom)[GENE_SCORE_GROUPS.index(group)]
        if contributions.max() <= 0:
            return []
        genes = self.annotations.get_chromosome_genes(chrom)
        return self.annotations.get_gene_names(genes.index[[contributions.argmax()]])

    def _decode_scores(self, chrom: str) -> Floats:
        steps = np.frombuffer(base64.b64decode(self.encoded_scores[chrom]), np.int8)
        return steps.reshape(-1, len(self.annotations.get_chromosome_genes(chrom).index)) / np.float32(_STEPS_PER_SD)


def compute_associations(variants: Variants, annotations: Annotations) -> pa.Table:
    return compute_gene_associations(variants, annotations.get_chromosome_genes(variants.chrom))


def pool_associations(annotations: Annotations, chromosome_tables: Sequence[pa.Table]) -> pa.Table:
    """Concatenate the tables. Raise InputError if one of the user's gene scores holds the study's own statistics."""
    associations, features = pa.concat_tables(chromosome_tables).combine_chunks(), annotations.load_gene_features()
    if not len(supplied_columns := np.flatnonzero(features.kinds == GENE_SCORE)):
        return associations
    genes, response = compute_response(features.genes, associations, CHROMOSOMES)
    for column in supplied_columns.tolist():
        is_known = features.is_known[column, genes]
        values, known_response = features.values[column, genes[is_known]], response[is_known]
        if len(values) < MIN_TRAINING_GENES or not np.ptp(values) or not np.ptp(known_response):
            continue
        correlation = np.corrcoef(values, known_response)[0, 1]
        if abs(correlation) > max(PARAMETERS.leak_gene_correlation, PARAMETERS.leak_z / np.sqrt(len(values))):
            raise InputError(
                f"The gene score {features.names[column]!r} follows the study's own gene p-values"
                f" (r = {correlation:.2f}), so it would inflate false positives. Remove it from --gene-scores."
            )
    return associations


def fit_scores_without(annotations: Annotations, associations: pa.Table, first: Fold, second: Fold) -> Floats:
    """Return a row of all genes' scores for each group, fitted on neither fold's chromosomes. They may be one fold."""
    training = set(first.training).intersection(second.training)
    features = annotations.load_gene_features()
    scores = [fit_gene_scores(features, associations, training).scores]
    if annotations.gene_sets:
        genes, response = compute_response(features.genes, associations, training)
        scores.append(_fit_set_scores(annotations.build_membership_matrix(), genes, response))
    return np.array(scores)


def _fit_set_scores(memberships: sparse.csr_array, genes: Ints, response: Floats) -> Floats:
    """Return each gene's sum of the soft-thresholded mean `response` of its sets, scaled to an SD of 1.

    The ridge regression spreads its coefficients over thousands of columns, which dilutes a few strongly enriched sets.
    """
    if not response.any():
        return np.zeros(memberships.shape[1])
    training_memberships = memberships[:, genes]
    root_sizes = np.sqrt(np.maximum(training_memberships.sum(axis=1), 1))
    z = training_memberships @ response / (root_sizes * response.std())
    scores = (np.maximum(z - PARAMETERS.gene_set_z_threshold, 0) / root_sizes) @ memberships
    return np.asarray(scores / (scores.std() or 1))


def encode_fold_scores(annotations: Annotations, folds: Sequence[Fold], scores: Sequence[Floats]) -> dict[str, str]:
    """Return each chromosome's scores from the fit that left out its fold, as base64 of a signed byte for each."""
    encoded = {}
    for fold, fold_scores in zip(folds, scores, strict=True):
        for chrom in fold.chromosomes:
            steps = np.rint(fold_scores[:, annotations.get_chromosome_genes(chrom).index] * _STEPS_PER_SD)
            encoded[chrom] = base64.b64encode(steps.clip(-127, 127).astype(np.int8).tobytes()).decode()
    return encoded


@cached(
    LRUCache(2 * len(CHROMOSOMES)),
    key=lambda annotations, chrom: hashkey(annotations.genes, chrom),
    condition=threading.Condition(),
)
def _build_kernels(annotations: Annotations, chrom: str) -> list[sparse.csc_array]:
    """Return a matrix of tiles by genes for each decay length. The last tile is beyond the range of every gene."""
    genes, kernels = annotations.get_chromosome_genes(chrom), []
    first_base, last_base = genes.first_base.astype(np.int64), genes.last_base.astype(np.int64)
    max_radius = PARAMETERS.gene_decay_lengths * max(PARAMETERS.gene_decay_bases)
    tile_count = (last_base.max() + max_radius) // BUILTIN_TILE_BASES + 2
    for decay_bases in PARAMETERS.gene_decay_bases:
        radius = PARAMETERS.gene_decay_lengths * decay_bases
        first_tile = np.maximum(first_base - radius, 0) // BUILTIN_TILE_BASES
        sizes = (last_base + radius) // BUILTIN_TILE_BASES + 1 - first_tile
        offsets = np.append(0, np.cumsum(sizes))
        tiles = np.arange(offsets[-1]) + np.repeat(first_tile - offsets[:-1], sizes)
        centres = (tiles + 0.5) * BUILTIN_TILE_BASES
        distances = np.maximum(np.repeat(first_base, sizes) - centres, centres - np.repeat(last_base, sizes))
        decay = np.exp(np.maximum(distances, 0) / -decay_bases)
        decay /= np.sqrt(1 + np.bincount(tiles, decay))[tiles]
        storage = (decay.astype(np.float32), tiles.astype(np.int32), offsets.astype(np.int32))
        kernels.append(sparse.csc_array(storage, (tile_count, len(sizes))))
    return kernels
