"""The loci that weights from allele frequency alone would give, which show what the other features add."""

from collections.abc import Sequence

import numpy as np

from gwasprio_dask.features.feature_set import FREQUENCY, FeatureSet, StudySource
from gwasprio_dask.features.source import Feature
from gwasprio_dask.features.variants import Variants
from gwasprio_dask.loci.clumping import ChromosomeScan, ClumpingParameters, MapLdSource, find_significant_loci
from gwasprio_dask.methods.joint.fit import fit_prior
from gwasprio_dask.methods.joint.parameters import PARAMETERS
from gwasprio_dask.methods.joint.sampling import TrainingRows
from gwasprio_dask.methods.prior import WEIGHT_FLOOR, FoldModel, assign_normalisation_groups
from gwasprio_dask.stats.arrays import Floats
from gwasprio_dask.stats.weights import normalise_weights

_NORMALISATION_SAMPLE_SIZE = 5000


def fit_frequency_coefficients(features: Sequence[Feature], matrix: Floats, rows: TrainingRows) -> dict[str, float]:
    """Return the coefficients of the joint prior when it has only the frequency features."""
    columns = [column for column, feature in enumerate(features) if feature.group == FREQUENCY]
    if np.isnan(matrix[:, columns]).all():
        return {}
    return fit_prior([features[column] for column in columns], matrix[:, columns], rows, 0.0)[0].features


def count_frequency_only_loci(variants: Variants, model: FoldModel, rules: ClumpingParameters) -> int:
    """Count a chromosome's significant loci. Weights are normalised on a subsample of it, and the map judges LD."""
    coefficients, stride = model.prior.frequency_only, len(variants) // _NORMALISATION_SAMPLE_SIZE + 1
    candidates = np.flatnonzero(variants.neg_log10_p > rules.cutoff - np.log10(PARAMETERS.weight_cap))
    rows = np.union1d(candidates, np.arange(0, len(variants), stride))
    sample, counts = variants[rows], (rows % stride == 0).astype(float)
    # Each feature belongs to one frequency class, so its mean cancels in the normalisation.
    means = dict.fromkeys(coefficients, 0.0)
    log_odds = FeatureSet([StudySource()]).compute_weighted_sum(sample, coefficients, means)[0]
    raw_weights = np.exp((model.steepness or 1.0) * log_odds, dtype=float)
    weights, groups = np.ones(len(rows)), assign_normalisation_groups(sample)
    for is_member in np.unique(groups)[:, None] == groups:
        weights[is_member] = normalise_weights(
            raw_weights[is_member], counts[is_member], WEIGHT_FLOOR, PARAMETERS.weight_cap
        )
    scan = ChromosomeScan(sample.chrom, sample.pos, sample.neg_log10_p, sample.neg_log10_p + np.log10(weights))
    return sum(locus.status != "lost" for locus in find_significant_loci(scan, rules, MapLdSource(rules.build, scan)))
