"""The catalog: one small, atomically replaced Parquet file that records the current datasets of each trait."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field

from gwasprio_dask.errors import LakeError
from gwasprio_dask.genome import Build
from gwasprio_dask.lake.layout import (
    CURRENT_KEY,
    Dataset,
    get_backup_key,
    make_genes_dataset,
    make_run_dataset,
    make_sumstats_dataset,
)
from gwasprio_dask.lake.manifests import InputRecord, Record, RunManifest, SumstatsManifest, get_timestamp
from gwasprio_dask.lake.parquet import open_parquet_writer
from gwasprio_dask.lake.store import CorruptFileError, Json, Store

# Other engines join on the rows. The full state is in the footer, so that one write changes both.
_FOOTER_KEY = b"gwasprio.catalog"
_ROW_SCHEMA = pa.schema(dict.fromkeys(("method", "trait", "run", "analysis"), pa.string()))

BACKUP_KEY = get_backup_key("catalog.json")


@dataclass(frozen=True)
class TraitSnapshot:
    """One ingested version of a trait, the last known locations of its files, and a run ID per method."""

    version: str
    build: Build
    files: list[InputRecord]
    chromosomes: list[str]
    runs: dict[str, str] = field(default_factory=dict)
    analysis: str | None = None
    """The ID of its gene analysis, if it has one."""

    def iter_datasets(self, trait: str) -> Iterator[Dataset]:
        yield make_sumstats_dataset(trait, self.version)
        yield from (make_run_dataset(method, trait, run) for method, run in self.runs.items())
        if self.analysis:
            yield make_genes_dataset(trait, self.analysis)

    def merge_newer(self, newer: TraitSnapshot) -> TraitSnapshot:
        """Return `newer`, completed by this snapshot's results if both have the same `version`."""
        return newer.inherit_results(self) if newer.version == self.version else newer

    def inherit_results(self, older: TraitSnapshot) -> TraitSnapshot:
        """Return a copy that takes the runs and the gene analysis that it lacks from `older`."""
        return replace(self, runs=older.runs | self.runs, analysis=self.analysis or older.analysis)


def make_snapshot(manifest: SumstatsManifest | RunManifest) -> TraitSnapshot:
    """Return the snapshot of an ingested study, or of a single run and its study."""
    files = [source for role, source in manifest.inputs.items() if role.startswith("file")]
    if isinstance(manifest, SumstatsManifest):
        return TraitSnapshot(manifest.version, manifest.build, files, list(manifest.variants))
    return TraitSnapshot(
        manifest.sumstats, manifest.build, files, list(manifest.variants), {manifest.method: manifest.run}
    )


@dataclass(frozen=True)
class RunChange:
    """At `time`, the latest run of `method` stopped being `previous_run`, which is None if there was none."""

    time: str = field(compare=False)
    method: str
    previous_run: str | None


@dataclass(frozen=True)
class CatalogEntry:
    """A trait's latest snapshot, and the snapshot that it is pinned to, if any."""

    latest: TraitSnapshot
    pinned: TraitSnapshot | None = None
    replaced: dict[str, str] = field(default_factory=dict)
    """For each method, the ID of the run that its latest run replaced."""
    earlier_versions: list[str] = field(default_factory=list)
    """The versions that `latest` superseded. They identify the trait in other traits' runs after a rename."""
    history: list[RunChange] = field(default_factory=list)
    """In order of time."""

    @property
    def current(self) -> TraitSnapshot:
        return self.pinned or self.latest

    def has_version(self, version: str) -> bool:
        return version in (self.latest.version, self.current.version, *self.earlier_versions)


Catalog = dict[str, CatalogEntry]


@dataclass(frozen=True)
class StepRequest:
    """The last request for one step (the ingest or a method) and its outcome. `status` replays it."""

    settings: Json = field(default_factory=dict)
    """Only the settings that differ from their defaults."""
    error: str | None = None
    keeps: list[Dataset] = field(default_factory=list)
    """Datasets besides the published run that the step read or wrote. gc keeps them, so that a rerun does no work."""
    asked: str = field(default="", compare=False)
    """The time of the request, in ISO 8601 format."""


@dataclass(frozen=True)
class TraitRequests:
    """The last requests for all steps of one trait."""

    files: list[str] = field(default_factory=list)
    ingest: StepRequest = field(default_factory=StepRequest)
    methods: dict[str, StepRequest] = field(default_factory=dict)
    config: str | None = None
    """The location of the configuration file that last ran the trait."""
    is_unlisted: bool = False
    """Whether that file has stopped listing it. No `related` glob then matches it."""
    genes: StepRequest | None = None
    """The request for the gene analysis, which accompanies every request for a method."""


class LakeState(Record, frozen=True):
    """The content of the catalog. A trait whose first ingest failed is in `requests` but not in `traits`."""

    traits: Catalog = Field(default_factory=dict)
    requests: dict[str, TraitRequests] = Field(default_factory=dict)
    generation: int = 0
    written: str = ""

    def get_published_datasets(self) -> set[Dataset]:
        """Return the datasets of every current snapshot, and of every latest snapshot that a pin hides."""
        return {
            dataset
            for trait, entry in self.traits.items()
            for snapshot in (entry.latest, entry.current)
            for dataset in snapshot.iter_datasets(trait)
        }

    def mark_unlisted_traits(self, config: str | None, listed_traits: Collection[str]) -> LakeState:
        """Return a copy in which the traits of `config` are unlisted unless they are in `listed_traits`."""
        changed = {
            trait: replace(requests, is_unlisted=trait not in listed_traits)
            for trait, requests in self.requests.items()
            if config and requests.config == config
        }
        return self.model_copy(update={"requests": self.requests | changed})

    def replace_trait(self, trait: str, entry: CatalogEntry | None, requests: TraitRequests | None) -> LakeState:
        """Return a copy with the `entry` and `requests` of `trait` replaced. None removes the item."""
        traits = {name: value for name, value in (self.traits | {trait: entry}).items() if value}
        all_requests = {name: value for name, value in (self.requests | {trait: requests}).items() if value}
        return self.model_copy(
            update={"traits": dict(sorted(traits.items())), "requests": dict(sorted(all_requests.items()))}
        )


def read_state(store: Store) -> LakeState:
    return decode_state(store, store.read(CURRENT_KEY))


def read_catalog(store: Store) -> Catalog:
    return read_state(store).traits


def get_entry(catalog: Catalog, trait: str) -> CatalogEntry:
    if trait not in catalog:
        raise LakeError(f"The lake has no trait {trait!r}. Available traits: {', '.join(catalog) or 'none'}.")
    return catalog[trait]


def find_current_name(catalog: Catalog, name: str, version: str) -> str:
    """Return the present name of the trait that was called `name` at `version`, or `name` if it has been removed."""
    owners = [trait for trait, entry in catalog.items() if entry.has_version(version)]
    return owners[0] if owners and name not in owners else name


def update_catalog(store: Store, transform: Callable[[LakeState], LakeState]) -> LakeState:
    """Apply `transform` atomically and return the new state. `transform` is called again after a write conflict."""
    state = LakeState()

    def transform_content(content: bytes | None) -> bytes | None:
        nonlocal state
        previous_state = decode_state(store, content)
        state = transform(previous_state)
        if state == previous_state:
            state = previous_state  # equality ignores `StepRequest.asked`
            return None
        state = state.model_copy(update={"generation": previous_state.generation + 1, "written": get_timestamp()})
        return encode_state(state)

    if store.update(CURRENT_KEY, transform_content):
        write_backup(store, state)
    return state


def create_catalog(store: Store, state: LakeState) -> None:
    """Write `state` as the catalog, unless a readable catalog exists."""
    if store.update(CURRENT_KEY, lambda content: None if is_readable(store, content) else encode_state(state)):
        store.write(BACKUP_KEY, state.model_dump_json().encode())


def write_backup(store: Store, state: LakeState) -> None:
    """Write `state` as the backup catalog, unless the backup has the same or a later generation."""

    def replace_unless_newer(content: bytes | None) -> bytes | None:
        backup = decode_backup(content)
        return None if backup and backup.generation >= state.generation else state.model_dump_json().encode()

    store.update(BACKUP_KEY, replace_unless_newer)


def encode_state(state: LakeState) -> bytes:
    rows = [
        {"method": method, "trait": trait, "run": run, "analysis": entry.current.analysis}
        for trait, entry in state.traits.items()
        for method, run in sorted(entry.current.runs.items())
    ]
    buffer = pa.BufferOutputStream()
    with open_parquet_writer(buffer, _ROW_SCHEMA) as writer:
        writer.write_table(pa.Table.from_pylist(rows, _ROW_SCHEMA))
        writer.add_key_value_metadata({_FOOTER_KEY: state.model_dump_json()})
    return bytes(buffer.getvalue())


def decode_state(store: Store, content: bytes | None) -> LakeState:
    """Parse the catalog file. Every lake is created with one, so `content=None` is an error, not an empty lake."""
    if content is None:
        raise CorruptFileError(store, CURRENT_KEY, "is missing")
    try:
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        file.read(use_threads=False)
        return _parse_footer((file.metadata.metadata or {})[_FOOTER_KEY])
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise CorruptFileError(store, CURRENT_KEY, "is not a readable catalog") from error


def is_readable(store: Store, content: bytes | None) -> bool:
    try:
        decode_state(store, content)
    except CorruptFileError:
        return False
    return True


def decode_backup(content: bytes | None) -> LakeState | None:
    try:
        return LakeState.model_validate_json(content or b"")
    except ValueError:
        return None


@lru_cache(1)
def _parse_footer(footer: bytes) -> LakeState:
    """Parse the JSON in the Parquet footer. Cached, because a rerun reads the same catalog once per trait."""
    return LakeState.model_validate_json(footer)
