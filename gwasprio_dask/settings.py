"""User settings and their defaults, each of which is defined only here."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self, get_args

from gwasprio_dask.errors import InputError
from gwasprio_dask.genome import Build

Method = Literal["joint", "gknow", "genowap"]
METHODS: tuple[Method, ...] = get_args(Method)
Weighting = Literal["cubic", "simple"]
Design = Literal["polygenic", "unrelated", "paper", "connected-null", "null"]
Connectivity = Literal["low", "moderate", "high"]

FILE_SETTINGS = (
    *("variant_map", "liftover", "genes", "gene_sets", "gene_scores"),
    *("scores", "tissue_scores", "tracks", "ld_panel", "known"),
)

_MAX_GENE_WINDOW_BASES = 10_000_000
_MAX_BINS = 100_000


@dataclass(frozen=True)
class Settings:
    """The settings of one trait. Command-line options, configuration keys and keyword arguments share these names."""

    __pydantic_config__ = {"extra": "forbid", "allow_inf_nan": False}  # noqa: RUF012

    build: Build | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    variant_map: str | None = None
    liftover: str | None = None

    genes: str | None = None
    gene_sets: tuple[str, ...] | None = None  # None is the built-in collection, () is no gene sets
    gene_scores: tuple[str, ...] = ()
    scores: str | None = None
    tissue_scores: str | None = None
    tracks: tuple[str, ...] = ()

    methods: tuple[Method, ...] = ()
    as_published: bool = False
    threshold: float = 5e-8
    locus_distance: int = 500_000
    penalty: float | None = None
    alpha: float = 1.0
    weighting: Weighting = "cubic"
    upstream: int = 250_000
    downstream: int = 100_000
    bins: int | None = None
    score_threshold: float = 0.1
    seed: int = 1
    report: bool = True

    builtin_features: bool = True
    related: tuple[str, ...] = ()  # names or globs of other traits; one that starts with ! excludes
    ld_panel: str | None = None  # the prefix of PLINK's .bed, .bim and .fam
    fdr: float | None = None
    keep_raw: float | None = None  # the mean of weights that are all at least 1

    known: str | None = None  # marks loci in reports and exports, and shapes no result
    known_traits: tuple[str, ...] = ()  # names or globs of the traits in `known` that count

    def __post_init__(self) -> None:
        window_range = f"must lie in the interval [0, {_MAX_GENE_WINDOW_BASES:,}]"
        constraints = (
            ("threshold", "must lie in the open interval (0, 1)", 0 < self.threshold < 1),
            ("locus_distance", "must be positive", self.locus_distance > 0),
            ("penalty", "must be positive", self.penalty is None or self.penalty > 0),
            ("alpha", "must lie in the interval from 0 (ridge) to 1 (lasso)", 0 <= self.alpha <= 1),
            ("upstream", window_range, 0 <= self.upstream <= _MAX_GENE_WINDOW_BASES),
            ("downstream", window_range, 0 <= self.downstream <= _MAX_GENE_WINDOW_BASES),
            ("bins", f"must lie in the interval [1, {_MAX_BINS:,}]", self.bins is None or 0 < self.bins <= _MAX_BINS),
            ("score_threshold", "must lie in the open interval (0, 1)", 0 < self.score_threshold < 1),
            ("fdr", "must lie in the open interval (0, 1)", self.fdr is None or 0 < self.fdr < 1),
            ("keep_raw", "must be at least 1", self.keep_raw is None or self.keep_raw >= 1),
            ("seed", "cannot be negative", self.seed >= 0),
        )
        for name, requirement, is_satisfied in constraints:
            if not is_satisfied:
                raise InputError(f"{name} {requirement}, got {getattr(self, name)!r}.")
        if self.scores is None and "genowap" in self.methods:
            raise InputError(f"genowap needs --scores, got methods={list(self.methods)!r} and no scores.")
        if self.scores is None and self.tissue_scores is not None:
            raise InputError(f"--tissue-scores needs --scores too, got only tissue_scores={self.tissue_scores!r}.")
        if self.known is None and self.known_traits:
            raise InputError(f"--known-trait needs --known too, got only known_traits={list(self.known_traits)!r}.")

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Build settings from the JSON `record` stored in a manifest or the catalog."""
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in record.items()
        }
        return cls(**values)

    @property
    def selected_methods(self) -> tuple[Method, ...]:
        default: tuple[Method, ...] = ("joint", "genowap") if self.scores else ("joint",)
        return tuple(dict.fromkeys(self.methods)) or default


@dataclass(frozen=True)
class Trait:
    """A study and its settings. If `files` is empty, the study already ingested under `name` is used."""

    name: str
    files: tuple[str, ...] = ()
    settings: Settings = field(default_factory=Settings)
    has_explicit_name: bool = True
    """False if `name` was derived from a file name. Another study can then take that name only with `replace`."""
    has_own_known: bool = True
    """False if `settings.known` was given for several traits at once. Each then takes only the rows with its name."""
