"""The interface between feature sources and the joint prior, and the types that explain a variant's prior."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from gwasprio_dask.features.variants import Variants
from gwasprio_dask.stats.arrays import Floats

FeatureKind = Literal["study", "linkage", "function", "supplied", "score"]
Transform = Literal["none", "root", "log", "log1p"]


@dataclass(frozen=True)
class Quantity:
    """The quantity that a feature measures, and how to format it for users."""

    subject: str
    transform: Transform = "none"
    """The function that maps the quantity to the feature's value."""
    template: str = "{:.2g}"
    comparatives: tuple[str, str] = ("less", "more")
    unit: str = ""

    def invert_transform(self, value: float) -> float:
        match self.transform:
            case "root":
                return value * abs(value)
            case "log":
                return float(np.exp(value))
            case "log1p":
                return float(np.expm1(value))
        return value


@dataclass(frozen=True)
class Feature:
    name: str
    """Stored priors identify a feature by `name` alone, so the definition behind a name must never change."""
    group: str
    """The annotation that the feature belongs to. A group has a feature for each scale."""
    kind: FeatureKind
    quantity: Quantity
    extent: str = ""
    """The region that the feature describes, such as "over 10 kb"."""
    marks_annotated: bool = False
    """Whether a non-zero value marks the variant as annotated."""

    def describe_value(self, value: float, mean: float, sd: float) -> str:
        """Return a phrase that compares `value` with the feature's `mean` and `sd` over the study's variants."""
        quantity = self.quantity
        raw_value, raw_mean = quantity.invert_transform(value), quantity.invert_transform(mean)
        if quantity.transform == "root" and mean >= 0:
            raw_mean += sd**2  # the mean of the squares
        value_text, mean_text = quantity.template.format(raw_value), quantity.template.format(raw_mean)
        comparison = f"{quantity.comparatives[value > mean]} {quantity.subject} than usual"
        if (raw_value > raw_mean) != (value > mean) or value_text == mean_text:
            comparison = f"{quantity.subject} near the average"
        is_logarithmic = quantity.transform in ("log", "log1p")
        reference = f"a typical {mean_text}" if is_logarithmic else f"{mean_text} on average"
        phrase = f"{comparison} {self.extent}".rstrip()
        measurement = f"{value_text} {quantity.unit}".rstrip()
        return f"{phrase} ({measurement}, against {reference})"


class FeatureSource(Protocol):
    """A provider of features that are independent of the study's p-values."""

    @property
    def features(self) -> Sequence[Feature]: ...

    @property
    def tile_bases(self) -> int:
        """The width of the tiles within which values are constant, or 0 if values are per variant."""

    def covers_chromosome(self, chrom: str) -> bool:
        """Return False if the source has less data on `chrom` than on other chromosomes."""

    def iter_values(self, variants: Variants) -> Iterator[Floats]:
        """Yield one feature at a time, to avoid a matrix of variants by features. NaN marks a missing value."""


@dataclass(frozen=True)
class Reason:
    """One annotation's contribution to a variant's prior log-odds."""

    annotation: str
    contribution: float
    genes: tuple[str, ...] = ()
    wording: str = ""
    """A description of the annotation at this variant: direction, scale, and value against the genome's average."""
    steady: bool = True
    """False unless most folds selected the annotation or found it significant. Only steady reasons are reported."""


def make_missing_values(variants: Variants) -> Floats:
    return np.full(len(variants), np.nan, dtype=np.float32)
