"""Features from a related trait's y that a null peak in the target's z cannot raise.

At a null variant, y = r + ρz with r independent of z. A neighbour's y is likewise r + cz with |c| ≤ |ρ|, for any LD.
Each feature subtracts the most that z can have added, so given every r and the sign of z, it never rises with |z|.
"""

from dataclasses import replace
from typing import Self

import numpy as np

from gwasprio_dask.lake.manifests import Record
from gwasprio_dask.methods.related.alignment import Alignment, get_target_class
from gwasprio_dask.methods.related.parameters import PARAMETERS
from gwasprio_dask.stats.arrays import Floats, Ints, Mask, compute_window_maxima
from gwasprio_dask.stats.error_correlation import SlopeBounds

TILE_LENGTHS = {"near": PARAMETERS.near_tile_length, "far": PARAMETERS.far_tile_length}


class Bounds(Record, frozen=True):
    """The lower and upper bound on ρ in each stratum where it is known. `strata` is sorted."""

    strata: list[int]
    low: list[float]
    high: list[float]
    neighbour_limit: float
    """Only variants whose |ρ| is at most this count as neighbours, so that one loose bound does not weaken them all."""

    @classmethod
    def from_slopes(cls, slopes: SlopeBounds) -> Self:
        usable = slopes.is_usable
        low, high, counts = slopes.low[usable], slopes.high[usable], slopes.variant_counts[usable]
        limit = np.quantile(
            np.maximum(-low, high), PARAMETERS.neighbour_bound_quantile, weights=counts, method="inverted_cdf"
        )
        return cls(strata=slopes.strata[usable].tolist(), low=low.tolist(), high=high.tolist(), neighbour_limit=limit)

    def get_variant_bounds(self, alignment: Alignment) -> tuple[Floats, Floats]:
        """Return each variant's bounds: NaN in a stratum without any, and symmetric where its sign may be wrong."""
        strata = np.array([*self.strata, 0], dtype=alignment.stratum.dtype)
        index = np.searchsorted(strata[:-1], alignment.stratum)
        index[strata.take(index) != alignment.stratum] = len(self.strata)
        index += len(strata) * alignment.is_sign_certain
        low, high = np.array([[*self.low, np.nan], [*self.high, np.nan]], dtype=np.float32)
        max_abs = np.maximum(-low, high)
        return np.append(-max_abs, low).take(index), np.append(max_abs, high).take(index)

    def has_neighbour_bounds(self, stratum: Ints) -> Mask:
        """For variants that the related trait lacks: whether others of their class in the target are neighbours."""
        max_abs = np.maximum(np.negative(self.low), self.high, dtype=np.float32)
        neighbour_strata = np.array(self.strata)[max_abs <= np.float32(self.neighbour_limit)]
        return np.isin(get_target_class(stratum), get_target_class(neighbour_strata))


class Evidence:
    """One related trait's features at some variants of the target. They are NaN where it gives no evidence.

    Attributes
    ----------
    concordant, discordant
        y in z's direction, and in the opposite one. Both equal `magnitude` where y has no sign.
    magnitude
        |y|. It holds for any slope between −ρ and ρ, so an undetected wrong sign does not inflate it.
    is_direct
        Where the trait has the variant, in a stratum with bounds.
    is_indirect
        Where it lacks the variant, and only neighbours give evidence.
    is_neighbour
        Where the variant counts towards the features of its neighbourhood.
    """

    def __init__(self, z: Floats, alignment: Alignment, bounds: Bounds) -> None:
        self.alignment, self._abs_z, self._neighbour_limit = alignment, np.abs(z), np.float32(bounds.neighbour_limit)
        low, high = bounds.get_variant_bounds(alignment)
        self._max_abs_slope = np.maximum(-low, high)
        projected_y = np.copysign(np.float32(1), z) * alignment.y
        self.concordant, self.discordant = projected_y - high * self._abs_z, low * self._abs_z - projected_y
        self.magnitude = np.abs(alignment.y) - self._max_abs_slope * self._abs_z
        unsigned_rows = np.flatnonzero(~alignment.is_signed)
        self.concordant[unsigned_rows] = self.discordant[unsigned_rows] = self.magnitude[unsigned_rows]
        self.is_direct, self.is_indirect = ~np.isnan(self.magnitude), ~alignment.is_matched
        if self.is_indirect.any():
            self.is_indirect[self.is_indirect] = bounds.has_neighbour_bounds(alignment.stratum[self.is_indirect])
        self.is_neighbour = self.is_direct & (self._max_abs_slope <= self._neighbour_limit)

    def get_variant_features(self, direction: int) -> dict[str, Floats]:
        """`direction` is 1 if y − ρz mostly has the sign of z at the target's peaks, and -1 otherwise."""
        return {
            "directional": self.concordant if direction > 0 else self.discordant,
            "magnitude": self.magnitude,
            "is_signed": np.where(self.is_direct, self.alignment.is_signed, np.float32(np.nan)),
        }

    def compute_neighbour_feature(self, neighbourhood_maxima: Floats) -> Floats:
        feature = neighbourhood_maxima - np.fmax(self._max_abs_slope, self._neighbour_limit) * self._abs_z
        feature[~(self.is_direct | self.is_indirect)] = np.nan
        return np.asarray(feature)


def clip_unsupported_peaks(pos: Ints, z: Floats, alignment: Alignment, bounds: Bounds) -> Alignment:
    """Limit each residual y − ρz to what the residuals of the variants around it support.

    True signal spreads to neighbours through LD, and a genotyping error that both studies share does not. A variant
    with few neighbours may have none in LD, so it is not limited.
    """
    low, high = bounds.get_variant_bounds(alignment)
    residual = alignment.y - (low + high) / 2 * z
    known_rows = np.flatnonzero(~np.isnan(residual))
    known_pos, abs_residual = pos[known_rows], np.abs(residual[known_rows])
    rows = known_rows[abs_residual > PARAMETERS.support_noise_level]
    centres, distance = pos[rows], PARAMETERS.support_distance
    left_maxima, left_counts = compute_window_maxima(known_pos, abs_residual, centres - distance, centres - 1)
    right_maxima, right_counts = compute_window_maxima(known_pos, abs_residual, centres + 1, centres + distance)
    support = np.maximum(left_maxima, right_maxima)
    margin = PARAMETERS.support_margin_slope * (support - PARAMETERS.support_noise_level)
    limit = np.maximum(support + np.maximum(margin, PARAMETERS.min_support_margin), PARAMETERS.support_noise_level)
    limit[left_counts + right_counts < PARAMETERS.min_support_count] = np.inf
    y = alignment.y.copy()
    y[rows] += np.clip(residual[rows], -limit, limit) - residual[rows]
    return replace(alignment, y=y)


def compute_neighbourhood_maxima(pos: Ints, y: Floats, is_included: Mask, tile_length: int) -> Floats:
    """Return the largest included |y| in each variant's tile and the two adjacent ones. `pos` is sorted."""
    tile = (pos // tile_length).astype(np.intp)
    tile_maxima = np.zeros(tile[-1] + 3, dtype=np.float32)
    np.maximum.at(tile_maxima[1:], tile, np.fmax(np.abs(y) * is_included, 0))
    return np.asarray(np.maximum(np.maximum(tile_maxima[:-2], tile_maxima[1:-1]), tile_maxima[2:]).take(tile))


def find_context_rows(pos: Ints, rows: Ints) -> Ints:
    """Return the sorted rows that the features of `rows` depend on: their neighbours, and those that support them."""
    tile = pos // PARAMETERS.far_tile_length
    return np.flatnonzero(np.isin(tile, tile[rows, None] + np.arange(-2, 3)))
