"""Finds a trait's input files, or decides that the lake's copy may be used in their place."""

import threading
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from cachetools import cached

from gwasprio_dask.errors import InputError
from gwasprio_dask.lake import sources
from gwasprio_dask.lake.catalog import LakeState, TraitRequests, TraitSnapshot
from gwasprio_dask.lake.datasets import DatasetIndex
from gwasprio_dask.lake.filesystems import is_signed, redact_location
from gwasprio_dask.lake.layout import check_case_collision, make_sumstats_dataset
from gwasprio_dask.lake.manifests import SumstatsManifest, get_timestamp
from gwasprio_dask.lake.sources import InputSource, MissingInputError
from gwasprio_dask.lake.store import Store
from gwasprio_dask.pipeline.annotations import BUILTIN_FILES
from gwasprio_dask.pipeline.ingest import INGEST_VERSION, IngestedTrait, TraitInputs
from gwasprio_dask.settings import Settings, Trait
lazy from gwasprio_dask.formats.liftover import read_chain
lazy from gwasprio_dask.formats.sumstats import get_sidecar_name

MISSING_INPUT_NOTE = "its files are gone, so the copy in the lake is used"


@dataclass
class RunContext:
    """The catalog and the input files as a run finds them at its start, which every plan of that run assumes."""

    store: Store
    state: LakeState
    is_writable: bool = False
    """False in a dry run and in `status`."""
    requested_traits: Collection[str] = ()
    config: str | None = None
    """The location, without secrets, of the configuration file that lists `requested_traits`."""
    start_time: str = field(default_factory=get_timestamp)
    trusted_sources: dict[str, InputSource] = field(default_factory=dict)
    """Annotations whose digest is assumed and not checked, by location."""

    def __post_init__(self) -> None:
        self.datasets = DatasetIndex(self.store)
        # The condition makes a second trait wait for the first instead of hashing the same annotation again.
        self.get_source = cached({}, condition=threading.Condition())(self._hash_source)

    @cached_property
    def unlisted_traits(self) -> set[str]:
        """The traits that their configuration file no longer lists, and that this run does not request."""
        requests = self.state.mark_unlisted_traits(self.config, self.requested_traits).requests
        return {trait for trait in requests if requests[trait].is_unlisted}.difference(self.requested_traits)

    def _hash_source(self, location: str) -> InputSource:
        if location in self.trusted_sources:
            return self.trusted_sources[location]
        if location in BUILTIN_FILES:
            return sources.hash_source(InputSource(location, ""), BUILTIN_FILES[location])
        source = sources.look_up_source(self.store, location)
        if source.digest is None:
            source = sources.fetch_and_hash_source(source)
            if self.is_writable:
                sources.cache_source_digest(self.store, source)
        return source


def locate_inputs(context: RunContext, trait: Trait, *, may_replace: bool) -> TraitInputs | IngestedTrait:
    """Return the inputs that have to be read, or at least hashed; or the trait as the lake holds it."""
    entry = context.state.traits.get(trait.name)
    previous = entry.latest if entry else None
    if entry is None:
        check_case_collision(trait.name, {*context.state.traits, *context.requested_traits})
    if not trait.files:
        if previous is None:
            raise MissingInputError(f"The lake has no trait {trait.name!r}, and no file was given for it.")
        return _use_stored_study(context, trait, previous)

    files, errors = _look_up_files(context.store, trait.files)
    if not errors:
        inputs = _collect_inputs(context.store, trait, files, None if may_replace else previous)
        return (inputs.find_ingested(context.datasets) if inputs.is_hashed else None) or inputs
    locations = sorted(map(redact_location, trait.files))
    are_same_files = previous and locations == sorted(file.location for file in previous.files)
    # Some servers answer a bad signature with "not found".
    if files or not previous or not are_same_files or any(map(is_signed, trait.files)):
        raise errors[0]
    stored = _use_stored_study(context, trait, previous)
    assert isinstance(stored, IngestedTrait), "there are no files to read"
    return replace(stored, notes=[MISSING_INPUT_NOTE])


def _look_up_files(store: Store, locations: tuple[str, ...]) -> tuple[list[InputSource], list[MissingInputError]]:
    files, errors = [], []
    for location in locations:
        try:
            files.append(sources.look_up_source(store, location))
        except MissingInputError as error:
            errors.append(error)
    return files, errors


def _collect_inputs(
    store: Store, trait: Trait, files: list[InputSource], previous: TraitSnapshot | None
) -> TraitInputs:
    by_role = {f"file {index}": file for index, file in enumerate(files)}
    for index, file in enumerate(files):
        if sidecar := sources.find_sidecar_file(store, file, get_sidecar_name):
            by_role[f"metadata {index}"] = sidecar
    auxiliary_files = {"variant_map": trait.settings.variant_map, "liftover": trait.settings.liftover}
    by_role |= {role: sources.look_up_source(store, location) for role, location in auxiliary_files.items() if location}
    return TraitInputs(trait, by_role, previous)


def _use_stored_study(context: RunContext, trait: Trait, snapshot: TraitSnapshot) -> TraitInputs | IngestedTrait:
    """A stored study that is damaged, or from an older reader, is ingested again if its files still exist."""
    dataset = make_sumstats_dataset(trait.name, snapshot.version)
    if readable_manifest := context.datasets.get_readable_manifest(dataset, SumstatsManifest):
        _check_same_ingest_settings(context, trait, readable_manifest)
    manifest = context.datasets.get_complete_manifest(dataset, SumstatsManifest)
    if manifest is None or manifest.reader < INGEST_VERSION:
        with suppress(InputError):
            if inputs := _find_original_inputs(context, trait, snapshot):
                return inputs.find_ingested(context.datasets) or inputs
    if manifest is None:
        error = context.datasets.find_file_errors(dataset)[0]
        raise InputError(
            f"{context.store.get_url(error.key)} {error.problem}. Give the trait's files, to read them again."
        )
    return IngestedTrait(trait, "unchanged", manifest, snapshot.files)


def _find_original_inputs(context: RunContext, trait: Trait, snapshot: TraitSnapshot) -> TraitInputs | None:
    """Return None if the files have changed: only the user may bring in a new release."""
    files = [
        sources.fetch_and_hash_source(sources.look_up_source(context.store, file.location)) for file in snapshot.files
    ]
    if [file.digest for file in files] != [file.sha256 for file in snapshot.files]:
        return None
    requested = Settings.from_record(context.state.requests.get(trait.name, TraitRequests()).ingest.settings)
    settings = replace(
        trait.settings,
        build=snapshot.build,
        columns=requested.columns,
        variant_map=requested.variant_map,
        liftover=requested.liftover or trait.settings.liftover,
    )
    return _collect_inputs(context.store, replace(trait, settings=settings), files, None).read_digests()


def _check_same_ingest_settings(context: RunContext, trait: Trait, manifest: SumstatsManifest) -> None:
    settings, digests = trait.settings, {role: source.sha256 for role, source in manifest.inputs.items()}
    is_same = settings.build in (None, manifest.build) and settings.columns in ({}, manifest.column_overrides)
    if settings.variant_map:
        is_same &= context.get_source(settings.variant_map).digest == digests.get("variant_map")
    if settings.liftover and context.get_source(settings.liftover).digest != digests.get("liftover"):
        # A chain to the study's own build is meant for the tracks.
        with sources.fetch_input_file(settings.liftover) as chain:
            is_same &= read_chain(chain).target == manifest.build
    if not is_same:
        raise InputError(
            f"{trait.name} was ingested as {manifest.build} with columns {manifest.columns}. Its files are needed to"
            " read it with other settings."
        )
