"""Copies the lists of known loci that a run's settings name into the lake."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from gwasprio_dask.genome import Build
from gwasprio_dask.lake.filesystems import redact_location
from gwasprio_dask.lake.sources import MissingInputError
from gwasprio_dask.loci.known_store import read_known_source, write_known_loci
from gwasprio_dask.pipeline.inputs import RunContext
from gwasprio_dask.settings import Trait
lazy from gwasprio_dask.loci.known import read_known_by_trait

MISSING_LIST_NOTE = "its list of known loci is gone, so the copy in the lake is used"


def group_by_known_list(traits: Sequence[Trait]) -> list[list[Trait]]:
    """Group the `traits` that were given one list together. A trait with its own list or `known_traits` is alone."""
    groups = defaultdict(list)
    for trait in traits:
        if trait.settings.known:
            owner = trait.name if trait.has_own_known else None
            groups[trait.settings.known, trait.settings.known_traits, owner].append(trait)
    return list(groups.values())


def update_known_loci(context: RunContext, group: Sequence[Trait], builds: Mapping[str, Build]) -> list[str]:
    """Store the known loci of a `group` of `group_by_known_list`, unless they are current, and return notes.

    `builds` has the build of each published trait. No list is stored for any other.
    """
    store, settings = context.store, group[0].settings
    names = [trait.name for trait in group]
    stored_sources = [read_known_source(store, name) for name in names if name in builds]
    if not (settings.known and stored_sources):
        return []
    request = {"location": redact_location(settings.known), "known_traits": list(settings.known_traits)}
    try:
        source = request | {"sha256": context.get_source(settings.known).digest, "is_shared": len(group) > 1}
    except MissingInputError:
        if any(stored.items() >= request.items() for stored in stored_sources):
            return [MISSING_LIST_NOTE]
        raise
    if all(stored == source for stored in stored_sources):
        return []
    # An unpublished trait still counts, or its failure would give the whole of a shared list to the other trait.
    default_build = next(builds[name] for name in names if name in builds)
    group_builds = {name: builds.get(name, default_build) for name in names}
    for name, known in read_known_by_trait(settings.known, group_builds, settings.known_traits).items():
        if name in builds:
            write_known_loci(store, name, known, source)
    return []
