"""What a run did, or would do, for each trait."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from gwasprio_dask.errors import format_error
from gwasprio_dask.lake.layout import Dataset
from gwasprio_dask.lake.manifests import GenesManifest, RunManifest, SumstatsManifest
from gwasprio_dask.lake.store import Json
lazy from gwasprio_dask.report.checks import check_inflation

State = Literal["computed", "unchanged", "planned", "failed"]
GENES_STEP = "genes"
NO_CURRENT_RUN = "no current run"
ASSUMED_ALLELE_WARNING = (
    "the effect allele is assumed, so signs may be reversed; name it with --column effect_allele=NAME"
)

_STUDY_FIELDS = {"version", "build", "rows_read", "kept", "filtered", "rejected", "effect_allele", "notes"}


@dataclass
class MethodOutcome:
    method: str
    state: State
    run: str | None = None
    reasons: list[str] = field(default_factory=list)
    """How this run differs from the trait's previous one."""
    error: str | None = None
    cause: Exception | None = field(default=None, repr=False)
    record: RunManifest | None = field(default=None, repr=False)
    retained_datasets: list[Dataset] = field(default_factory=list, repr=False)
    """The datasets that gc must keep, so that repeating the request computes nothing."""

    @property
    def manifest(self) -> Json:
        return self.record.model_dump(mode="json") if self.record else {}

    def to_json(self) -> Json:
        loci = self.record.loci if self.record and not self.error else None
        fields = ("method", "state", "run", "reasons", "error")
        return {name: getattr(self, name) for name in fields} | {"loci": loci}

    def record_failure(self, cause: Exception) -> None:
        self.state, self.error, self.cause = "failed", format_error(cause), cause


@dataclass
class GenesOutcome:
    """The outcome of a trait's gene analysis: its genes, enrichment tests and candidate genes."""

    state: State
    reasons: list[str] = field(default_factory=list)
    """How it differs from the trait's previous analysis."""
    error: str | None = None
    cause: Exception | None = field(default=None, repr=False)
    record: GenesManifest | None = field(default=None, repr=False)

    def to_json(self) -> Json:
        fields = {name: getattr(self, name) for name in ("state", "reasons", "error")}
        if self.record is None:
            return fields
        return fields | {"analysis": self.record.analysis, "notes": self.record.notes, **dict(self.record.summary)}

    def record_failure(self, cause: Exception) -> None:
        self.state, self.error, self.cause = "failed", format_error(cause), cause


@dataclass
class TraitOutcome:
    """`state` and `record` describe the ingest. `error` comes from the ingest, the publication or the report."""

    trait: str
    state: State
    error: str | None = None
    cause: Exception | None = field(default=None, repr=False)
    record: SumstatsManifest | None = field(default=None, repr=False)
    methods: list[MethodOutcome] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    pinned: bool = False
    report: str | None = None
    genes: GenesOutcome | None = None
    """None if no method was requested, or if the trait has no results to analyse."""

    @property
    def manifest(self) -> Json:
        return self.record.model_dump(mode="json") if self.record else {}

    @property
    def errors(self) -> list[str]:
        method_errors = [f"{self.trait}, {method.method}: {method.error}" for method in self.methods if method.error]
        if self._has_distinct_genes_error:
            method_errors.append(f"{self.trait}, {GENES_STEP}: {self.genes and self.genes.error}")
        return [f"{self.trait}: {self.error}", *method_errors] if self.error else method_errors

    @property
    def causes(self) -> list[Exception]:
        genes_cause = self.genes.cause if self.genes and self._has_distinct_genes_error else None
        return [cause for cause in (self.cause, *(method.cause for method in self.methods), genes_cause) if cause]

    @property
    def _has_distinct_genes_error(self) -> bool:
        """A bad annotation fails a method and the gene analysis with one error, which is reported once."""
        return self.genes is not None and self.genes.error not in (None, *(method.error for method in self.methods))

    @property
    def warnings(self) -> list[str]:
        """What a user should check about the study, and the notes of this run."""
        return [*(_describe_study_problems(self.record) if self.record else ()), *self.notes]

    def to_json(self) -> Json:
        fields = ("trait", "state", "error", "warnings", "pinned", "report")
        study = self.record.model_dump(include=_STUDY_FIELDS) if self.record else None
        methods = [method.to_json() for method in self.methods]
        genes = self.genes.to_json() if self.genes else None
        return {name: getattr(self, name) for name in fields} | {"study": study, "methods": methods, "genes": genes}

    def record_failure(self, cause: Exception) -> None:
        self.error, self.cause = format_error(cause), cause


def _describe_study_problems(study: SumstatsManifest) -> Iterator[str]:
    if study.rejected:
        reasons = "; ".join(f"{count:,}: {reason}" for reason, count in study.rejected_reasons.items())
        yield f"{study.rejected:,} of {study.rows_read:,} rows were rejected ({reasons})"
    yield from (f"{count:,} variants are flagged: {reason}" for reason, count in study.flagged.items())
    if study.is_effect_allele_assumed:
        yield ASSUMED_ALLELE_WARNING
    if (check := check_inflation(study.p_values.inflation)).severity == "caution":
        yield f"{check.title}. {check.detail}"
