"""Finds missing and corrupt files in a lake, and repairs those that need no recomputation."""

from dataclasses import dataclass, replace

from gwasprio_dask.lake import catalog
from gwasprio_dask.lake.catalog import BACKUP_KEY, CatalogEntry, LakeState, make_snapshot
from gwasprio_dask.lake.datasets import DatasetIndex, list_dataset_files
from gwasprio_dask.lake.filesystems import map_concurrently
from gwasprio_dask.lake.format_version import require_lake, write_marker
from gwasprio_dask.lake.genotype_access import GENOTYPE_KIND
from gwasprio_dask.lake.layout import (
    CURRENT_KEY,
    FORMAT_KEY,
    MANIFESTS_DIRECTORY,
    TREES,
    Dataset,
    get_backup_key,
    parse_dataset,
)
from gwasprio_dask.lake.leases import hold_cleanup_lease
from gwasprio_dask.lake.manifests import MANIFEST_TYPES, Manifest, SumstatsManifest, read_manifest, write_manifest
from gwasprio_dask.lake.opening import open_for_reading, open_for_writing
from gwasprio_dask.lake.store import CorruptFileError, Store

_REPAIR_REMEDY = "`verify --repair` restores it"
_REMEDIES = {
    "results": "the next run with its settings recomputes it",
    "sumstats": "the next run reads the trait's files again",
    "annotations": "the next run that needs it prepares it again",
    "genes": "the trait's next run recomputes it",
}


@dataclass(frozen=True)
class Fault:
    """A problem with `file`, a key in the lake. `remedy` is the action taken if `repaired`, else the one needed."""

    file: str
    problem: str
    trait: str | None
    remedy: str
    repaired: bool = False


def verify_lake(store: Store, *, repair: bool, quick: bool) -> list[Fault]:
    """Compare every dataset with its manifest. Unless `quick` is set, also validate the checksums of every file."""
    faults = _check_marker(store, repair)
    if not faults or repair:
        store = open_for_writing(store) if repair else open_for_reading(store)
    faults += _check_manifests(store, repair) + _check_catalog(store, repair)
    index = DatasetIndex(store, list_dataset_files(store))
    try:
        state = catalog.read_state(store)
    except CorruptFileError:
        state = _rebuild_state(index)
    required = index.resolve_dependencies(state.get_published_datasets())
    datasets = sorted(required.union(*map(index.list_datasets, TREES)))
    reported_keys = {fault.file for fault in faults if not fault.repaired}
    for dataset in datasets:
        # A run may have finished since the listing, so errors are confirmed with a new index.
        errors = DatasetIndex(store).find_file_errors(dataset) if index.find_file_errors(dataset) else []
        unreadable = [] if quick else _find_unreadable_files(index, dataset, {error.key for error in errors})
        errors = [error for error in errors + unreadable if error.key not in reported_keys]
        if repair:
            _update_damage_marks(index, dataset, [error.key for error in errors], [error.key for error in unreadable])
        if not errors:
            continue
        remedy, repaired = _REMEDIES[dataset.kind], False
        if dataset not in required and repair:
            remedy, repaired = "nothing current needs it, so its manifest was deleted", _delete_manifest(store, dataset)
        elif dataset not in required:
            remedy = "nothing current needs it; `verify --repair` or `gc --delete` discards it"
        faults += [Fault(error.key, error.problem, dataset.trait, remedy, repaired) for error in errors]
    return faults


def _check_marker(store: Store, repair: bool) -> list[Fault]:
    try:
        require_lake(store)
    except CorruptFileError as error:
        if repair:
            # The format is unknown. Migration detects it, and is a no-op on a lake in the current format.
            write_marker(store, migrating=not catalog.is_readable(store, store.read(CURRENT_KEY)))
        return [Fault(FORMAT_KEY, error.problem, None, "rewritten" if repair else _REPAIR_REMEDY, repair)]
    return []


def _check_manifests(store: Store, repair: bool) -> list[Fault]:
    """Report damaged manifests that have a valid backup. Others are reported with their datasets."""

    def try_read_manifest(key: str, dataset: Dataset) -> Manifest | CorruptFileError:
        try:
            return read_manifest(store, key, MANIFEST_TYPES[dataset.kind])
        except CorruptFileError as error:
            return error

    def check_manifest(dataset: Dataset) -> Fault | None:
        manifest, backup = (
            try_read_manifest(dataset.manifest_key, dataset),
            try_read_manifest(get_backup_key(dataset.manifest_key), dataset),
        )
        if isinstance(manifest, CorruptFileError) and isinstance(backup, Manifest):
            if repair:
                write_manifest(store, dataset, backup)
            remedy = "restored from its backup" if repair else _REPAIR_REMEDY
            return Fault(dataset.manifest_key, manifest.problem, dataset.trait, remedy, repair)
        if repair and isinstance(manifest, Manifest) and isinstance(backup, CorruptFileError):
            write_manifest(store, dataset, manifest)
        return None

    owners = {owner for key in store.list_sizes(MANIFESTS_DIRECTORY) if (owner := parse_dataset(key))}
    return [fault for fault in map_concurrently(check_manifest, sorted(owners)) if fault]


def _check_catalog(store: Store, repair: bool) -> list[Fault]:
    try:
        state = catalog.read_state(store)
    except CorruptFileError as error:
        if not repair:
            return [Fault(CURRENT_KEY, error.problem, None, _REPAIR_REMEDY)]
        remedy = "restored from its backup"
        if catalog.decode_backup(store.read(BACKUP_KEY)) is None:
            remedy = "rebuilt from the manifests: each trait's newest runs are current, and no trait is pinned"
        catalog.create_catalog(store, _rebuild_state(DatasetIndex(store)))
        return [Fault(CURRENT_KEY, error.problem, None, remedy, repaired=True)]
    if repair:
        catalog.write_backup(store, state)
    return []


def _rebuild_state(index: DatasetIndex) -> LakeState:
    """Return the backup catalog, if any, updated with the datasets completed after it was written."""
    state = catalog.decode_backup(index.store.read(BACKUP_KEY)) or LakeState()
    traits = dict(state.traits)
    studies = filter(
        None, (index.get_readable_manifest(dataset, SumstatsManifest) for dataset in index.list_datasets("sumstats"))
    )
    for study in sorted(studies, key=lambda study: study.created):
        if study.created > state.written and study.trait not in state.traits:
            traits[study.trait] = CatalogEntry(make_snapshot(study))
    for run in index.list_runs():
        if run.created > state.written and run.trait in traits:
            entry = traits[run.trait]
            traits[run.trait] = replace(entry, latest=entry.latest.merge_newer(make_snapshot(run)))
    for analysis in index.list_analyses():
        if analysis.created > state.written and analysis.trait in traits:
            entry = traits[analysis.trait]
            if analysis.sumstats == entry.latest.version:
                traits[analysis.trait] = replace(entry, latest=replace(entry.latest, analysis=analysis.analysis))
    return state.model_copy(update={"traits": dict(sorted(traits.items()))})


def _find_unreadable_files(index: DatasetIndex, dataset: Dataset, skipped_keys: set[str]) -> list[CorruptFileError]:
    def validate_file(key: str) -> CorruptFileError | None:
        try:
            index.store.validate_parquet(key)
        except CorruptFileError as error:
            return error
        except PermissionError:
            if dataset.labels.get("kind") != GENOTYPE_KIND:  # another user's restricted panel is checked by size only
                raise
        return None

    manifest = index.get_readable_manifest(dataset, Manifest)
    keys = [dataset.resolve_key(name) for name in manifest.files] if manifest else []
    return [
        error for error in map_concurrently(validate_file, [key for key in keys if key not in skipped_keys]) if error
    ]


def _update_damage_marks(index: DatasetIndex, dataset: Dataset, failed_keys: list[str], unreadable: list[str]) -> None:
    """Mark the `unreadable` keys in the manifest, since planning checks only sizes, and unmark restored files."""
    if manifest := index.get_readable_manifest(dataset, Manifest):
        still_damaged = {name for name in manifest.damaged if dataset.resolve_key(name) in failed_keys}
        damaged = sorted(still_damaged.union(map(dataset.get_relative_name, unreadable)))
        if damaged != manifest.damaged:
            write_manifest(index.store, dataset, manifest.model_copy(update={"damaged": damaged}))


def _delete_manifest(store: Store, dataset: Dataset) -> bool:
    """Delete the manifest of `dataset` unless it has been published since, and return whether it was deleted.

    Views and runs ignore a dataset without a manifest, and gc collects its files.
    """
    with hold_cleanup_lease(store) as authorise_deletion:
        if dataset in DatasetIndex(store).resolve_dependencies(catalog.read_state(store).get_published_datasets()):
            return False
        authorise_deletion(frozenset([dataset]))
        store.delete([get_backup_key(dataset.manifest_key)])
        store.delete([dataset.manifest_key])
    return True
