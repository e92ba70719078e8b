"""The metadata of each dataset. A manifest is written last, and marks its dataset as complete."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from platform import python_version
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from gwasprio_dask.errors import LakeError
from gwasprio_dask.genome import Build
from gwasprio_dask.lake.layout import (
    Dataset,
    compute_content_id,
    get_backup_key,
    make_genes_dataset,
    make_run_dataset,
    make_sumstats_dataset,
)
from gwasprio_dask.lake.store import CorruptFileError, Json, Store

_PACKAGES = ("gwasprio_dask", "distributed", "duckdb", "numba", "numpy", "pyarrow", "scipy")


def get_timestamp() -> str:
    """Return the current UTC time in ISO 8601 format."""
    return datetime.now(UTC).isoformat(timespec="microseconds")


@cache
def _get_package_versions() -> dict[str, str]:
    return {"python": python_version()} | {package: version(package) for package in _PACKAGES}


class Record(BaseModel, frozen=True, defer_build=True, ser_json_inf_nan="constants"):
    """Base class of stored records. Validators are built on first use, to save start-up time."""


class InputRecord(Record, frozen=True):
    """An input file or directory as it was read. `location` contains no password or signature."""

    location: str
    sha256: str
    parts: list[str] = []
    """The relative paths of the files in a directory."""


class Manifest(Record, frozen=True):
    created: str = Field(default_factory=get_timestamp)
    versions: dict[str, str] = Field(default_factory=_get_package_versions)
    files: dict[str, int] = {}
    """The size of each file, by the name that `Dataset.resolve_key` takes."""
    depends_on: list[Dataset] = []
    damaged: list[str] = []
    """Files of the right size that `verify --repair` found unreadable."""


class IngestSummary(BaseModel, frozen=True):
    """Row counts and parsing decisions of an ingest; rows_read == kept + filtered + rejected."""

    build: Build
    build_source: str
    layout: str
    columns: dict[str, str]
    rows_read: int
    kept: int
    filtered: int
    rejected: int
    variants: dict[str, int]
    rejected_reasons: dict[str, int]
    filtered_reasons: dict[str, int]
    flagged: dict[str, int]
    notes: list[str]
    stored: list[str] = []
    """The columns, besides `pos` and `neg_log10_p`, that hold any value."""
    effect_allele: Literal["known", "assumed"] | None = None
    """"known" if the layout or column names identify the effect allele. None for a study without alleles."""

    @property
    def is_effect_allele_assumed(self) -> bool:
        return self.effect_allele == "assumed"


class PValueSummary(Record, frozen=True, extra="allow"):
    """The stored summary of a p-value distribution."""

    inflation: float
    share_above_0_9: float
    expected: list[float]
    observed: list[float]
    thinned_above: float | None = None


class SumstatsManifest(Manifest, IngestSummary, frozen=True):
    trait: str
    version: str
    reader: int
    """The version of the code that read the files."""
    inputs: dict[str, InputRecord]
    """By role: file 0, metadata 0, variant_map, liftover."""
    column_overrides: dict[str, str]
    p_values: PValueSummary
    seconds: float

    @property
    def dataset(self) -> Dataset:
        return make_sumstats_dataset(self.trait, self.version)


class AnnotationManifest(Manifest, frozen=True, extra="allow"):
    """Extra fields hold metadata specific to the kind of annotation."""

    inputs: list[InputRecord]
    notes: list[str] = []
    builds: list[Build] | None = None
    """The genome builds consistent with its positions; None if it has no positions."""
    bundled: dict[str, tuple[str, int, int]] = {}
    """(file name, first row, row count) for each table that shares a file."""


class UsedAnnotation(Record, frozen=True):
    kind: str
    id: str
    inputs: list[InputRecord]
    notes: list[str]

    @property
    def dataset(self) -> Dataset:
        return Dataset("annotations", (self.kind, self.id))


class UsedTrait(Record, frozen=True):
    version: str
    named: bool
    """Whether the user named it, as opposed to a glob matching it."""


class RunManifest(Manifest, frozen=True):
    method: str
    trait: str
    run: str
    sumstats: str
    build: Build
    variants: dict[str, int]
    inputs: dict[str, InputRecord]
    annotations: dict[str, UsedAnnotation]
    related: dict[str, UsedTrait] = {}
    settings: Json
    ingredients: Json
    """The values that are hashed into the run ID."""
    seconds: dict[str, float] = {}
    error: str | None = None
    """Why the method cannot be fitted. Such a run has no files."""

    coverage: list[str] = []
    notes: list[str] = []
    description: list[str] = []
    """Methods text for a paper, generated at run time so that it states the constants that the run used."""
    folds: list[Json] = []
    weights: Json | None = None
    mixture: Json | None = None
    loci: dict[str, int] = {}
    """The number of loci with each status."""
    calling: dict[str, Any] = {}

    @property
    def dataset(self) -> Dataset:
        return make_run_dataset(self.method, self.trait, self.run)

    @property
    def study(self) -> Dataset:
        return make_sumstats_dataset(self.trait, self.sumstats)


class GeneSummary(Record, frozen=True):
    """The counts and the leading names of a gene analysis, strongest first."""

    tested_gene_count: int = 0
    significant_gene_count: int = 0
    top_genes: list[str] = []
    """The likely causal genes of the strongest significant loci."""
    tissue_count: int = 0
    tissues: list[str] = []
    """Significant tissues and cell types."""
    pathway_count: int = 0
    pathways: list[str] = []
    """Significant gene sets, one for each group of overlapping sets."""


class GenesManifest(Manifest, frozen=True):
    """A trait's gene tests and enrichment tests, and the candidate genes of the loci of `runs`."""

    trait: str
    sumstats: str
    annotations: dict[str, UsedAnnotation]
    ingredients: Json
    """The values that determine the gene tests and the enrichment tests."""
    runs: dict[str, str] = {}
    """The run ID of each method."""
    notes: list[str] = []
    description: list[str] = []
    """Methods text for a paper."""
    summary: GeneSummary = Field(default_factory=GeneSummary)

    @property
    def analysis(self) -> str:
        return compute_analysis_id(self.ingredients, self.runs)

    @property
    def dataset(self) -> Dataset:
        return make_genes_dataset(self.trait, self.analysis)


def compute_analysis_id(ingredients: Json, runs: dict[str, str]) -> str:
    return compute_content_id([ingredients, runs])


MANIFEST_TYPES: dict[str, type[Manifest]] = {
    "results": RunManifest,
    "sumstats": SumstatsManifest,
    "annotations": AnnotationManifest,
    "genes": GenesManifest,
}


def read_run_manifest(store: Store, dataset: Dataset) -> RunManifest:
    return read_manifest(store, dataset.manifest_key, RunManifest)


def read_sumstats_manifest(store: Store, dataset: Dataset) -> SumstatsManifest:
    return read_manifest(store, dataset.manifest_key, SumstatsManifest)


def read_manifest[ManifestT: Manifest](store: Store, key: str, manifest_type: type[ManifestT]) -> ManifestT:
    content = store.read(key)
    if content is None:
        raise CorruptFileError(store, key, "is missing")
    try:
        return manifest_type.model_validate_json(content)
    except ValidationError as error:
        raise CorruptFileError(store, key, "is not a readable manifest") from error


def write_manifest(store: Store, dataset: Dataset, manifest: Manifest) -> None:
    """Write `manifest` and a backup copy, since it cannot be reconstructed once the inputs are deleted."""
    content = manifest.model_dump_json().encode()
    store.write(dataset.manifest_key, content)
    store.write(get_backup_key(dataset.manifest_key), content)


def finalise_dataset[ManifestT: Manifest](
    store: Store, dataset: Dataset, manifest: ManifestT, keys: Sequence[str]
) -> ManifestT:
    """Write and return `manifest` with the file sizes of `keys`, which marks `dataset` as complete."""
    sizes = store.list_sizes_under({dataset.get_directory(key.partition("/")[0]) for key in keys})
    for key in keys:
        if key not in sizes:
            raise LakeError(
                f"{store.get_url(key)} was written but is missing. Check that all workers share the"
                " lake and that gc did"
                " not run, then rerun the command."
            )
    final_manifest = manifest.model_copy(update={"files": {dataset.get_relative_name(key): sizes[key] for key in keys}})
    write_manifest(store, dataset, final_manifest)
    return final_manifest
