"""The constants of the joint prior. Changing one changes results, so raise the method's version in the registry."""

from dataclasses import dataclass

from gwasprio_dask.features.source import FeatureKind


@dataclass(frozen=True)
class JointParameters:
    # The response.
    response_midpoint: float = 4.5
    """The −log10 p at which a variant is half a case."""
    region_bases: int = 500_000
    strong_locus_midpoint: float = 14.0
    """The −log10 p at which a locus counts half. Weights decide loci near the threshold, not those far beyond it."""

    # The sample.
    bases_per_draw: int = 300_000
    min_draw_count: int = 100
    control_ratio: float = 10.0
    """The total weight of the controls over that of the cases."""
    min_excess_fraction: float = 0.05
    """The minimum weight of a frequency class, whose cases count by the fraction that exceeds the null expectation."""

    # The gene score.
    gene_decay_bases: tuple[int, ...] = (20_000, 100_000)
    gene_decay_lengths: int = 4
    """A gene's score is truncated at this multiple of the decay length."""
    gene_set_z_threshold: float = 2.0
    """The soft threshold on the z-score of each of the user's gene sets."""

    # The regression.
    alpha: float = 100.0
    prior_variances: tuple[tuple[FeatureKind, float], ...] = (
        ("study", 5.0),
        ("score", 5.0),
        ("linkage", 1.0),
        ("function", 0.5),
        ("supplied", 0.5),
    )
    min_covariate_sd: float = 0.02
    """A study's column that is nearly constant on the training chromosomes may vary widely on the others."""
    min_proxy_correlation: float = 0.3
    """A feature that correlates this much with frequency, N or INFO may favour only the better measured variants."""

    # The significance tests.
    block_bases: int = 2_000_000
    min_excess_z: float = 2.0
    min_prediction_z: float = 3.5
    min_track_z: float = 3.0
    """The |z| at which a track enters the prior. It is fixed, so that useless tracks cannot exclude a useful one."""
    annotation_error_rate: float = 0.005
    """The family-wise error rate at which an annotation may be reported as a reason."""

    # Tracks that hold the study's own statistics.
    leak_bulk_p: float = 0.01
    leak_correlation: float = 0.1
    leak_z: float = 5.0
    leak_tail_p: float = 0.05
    leak_tail_fraction: float = 0.9
    leak_min_row_count: int = 20
    leak_gene_correlation: float = 0.5

    # The weights.
    exponent: float = 1.4
    weight_cap: float = 50.0
    max_guard_exponent: float = 8.0


PARAMETERS = JointParameters()
