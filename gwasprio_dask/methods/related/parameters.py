"""The constants of the related-trait stage."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Parameters:
    """Lengths are in bases. The bounds on the error correlation have theirs in `stats.error_correlation`."""

    cache_bytes: int = 2**30

    # With fewer minor alleles a statistic is far from normal, and two traits' null peaks share their few carriers.
    min_case_allele_count: int = 30
    min_allele_count: int = 400
    # Standard errors cannot distinguish few cases from large units, so they never exclude a variant above this.
    max_inferred_frequency_limit: float = 0.1
    max_orienting_frequency: float = 0.4  # an A/T or C/G variant is oriented only if its MAF is below this
    # Of the shorter variant list. Two arrays have more in common, and two builds mistaken for one have less.
    min_matched_fraction: float = 0.02

    # Class boundaries of the strata, in each of which the error correlation is taken to be constant.
    n_class_ratio: float = 1.2
    precision_class_ratio: float = 1.5
    precision_class_count: int = 8
    min_high_info: float = 0.8
    frequency_class_limits: tuple[float, ...] = (0.05, 0.01)

    # Screening fewer traits on sketches would cost about as much as it saves.
    max_unscreened_traits: int = 12
    sketch_min_abs_z: float = 2.5
    sketch_sample_size: int = 10_000

    # Evenly spaced variants of the whole study. Because of LD, denser ones add little to a slope.
    background_sample_size: int = 15_000
    slope_sample_size: int = 250_000
    blocks_per_chromosome: int = 8
    sketch_block_count: int = 20

    # The hit threshold is the |z| that `hit_region_count` training regions reach, clipped to `hit_z_range`.
    region_length: int = 500_000
    hit_z_range: tuple[float, float] = (3.3, 4.5)
    hit_region_count: int = 100
    hit_exponent: int = 12
    min_training_hits: float = 15.0  # with fewer, failure to select a trait says nothing about the trait

    max_traits: int = 8
    min_selection_z: float = 3.0
    min_screening_z: float = 2.0
    selection_error_rate: float = 0.02  # per fold, divided among the candidates
    min_residual_variance_fraction: float = 0.2  # below this a feature is redundant with those selected

    # A variant with `min_support_count` others within `support_distance` is expected to be in LD with one of them.
    support_distance: int = 25_000
    min_support_count: int = 10
    support_noise_level: float = 2.0  # the usual maximum |z| of so many null variants
    min_support_margin: float = 0.25
    support_margin_slope: float = 2.0

    # A variant's neighbourhood is its own tile and the two adjacent ones.
    near_tile_length: int = 10_000
    far_tile_length: int = 100_000
    neighbour_bound_quantile: float = 0.9

    # Knots of each feature's non-decreasing, piecewise linear contribution to the log-odds.
    spline_knots: tuple[tuple[str, tuple[float, ...]], ...] = (
        ("directional", (-2, 0, 1.5, 3, 4.5, 7, 12)),
        ("magnitude", (1.5, 3, 4.5, 7, 12)),
        ("is_signed", (0, 1)),
        ("near", (2, 4, 8)),
        ("far", (2.5, 4.5, 8)),
    )
    alpha: float = 1.0  # the ridge penalty on the splines' slopes
    max_importance_z: float = 5.0  # controls are oversampled by |y| up to this

    # Weights that maximise power rise faster than the odds of a hit. The cap that finds most training loci is used.
    exponent: float = 1.6
    weight_caps: tuple[float, ...] = (40.0, 60.0, 90.0, 135.0, 200.0, 300.0)
    locus_count_smoothing: float = 0.3  # in units of z
    max_added_log_odds: float = 12.0  # weights reach the floor or the cap well before this


PARAMETERS = Parameters()
