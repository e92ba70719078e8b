"""Opens a lake of any released format, or creates one. Opening for reading never writes."""

import os

from gwasprio_dask.errors import LakeError
from gwasprio_dask.lake import catalog
from gwasprio_dask.lake.catalog import LakeState
from gwasprio_dask.lake.filesystems import is_remote, redact_location, resolve_location
from gwasprio_dask.lake.format_version import read_marker, require_lake, write_marker
from gwasprio_dask.lake.layout import CURRENT_KEY
from gwasprio_dask.lake.store import LocalStore, Store
lazy from gwasprio_dask.lake.migration import create_migrated_view, migrate_lake
lazy from gwasprio_dask.lake.s3 import S3Store


def create_store(location: str | os.PathLike[str]) -> Store:
    """Return the store for a local directory or an s3:// prefix, without accessing it."""
    root = resolve_location(os.fspath(location))
    if root.startswith("s3://"):
        return S3Store(root)
    if is_remote(root):
        raise LakeError(f"A lake must be a local directory or an s3:// prefix, got {redact_location(root)}.")
    return LocalStore(root)


def open_for_reading(store: Store) -> Store:
    """Return `store`, or a read-only view in the current format if the lake has format 1."""
    return create_migrated_view(store) if require_lake(store).may_have_format_1_files else store


def read_state_or_empty(store: Store) -> tuple[Store, LakeState]:
    """Return a readable store and its catalog state, which is empty if the lake does not exist yet."""
    if read_marker(store) is None:
        return store, LakeState()
    readable_store = open_for_reading(store)
    return readable_store, catalog.read_state(readable_store)


def open_for_writing(store: Store) -> Store:
    """Return `store`, after creating the lake if it does not exist or migrating it if its format is older."""
    marker = read_marker(store)
    store.check_conditional_writes()
    if marker is None:
        # The catalog is written before the marker, so a marked lake without a catalog is known to be damaged.
        content = store.read(CURRENT_KEY)
        if content is not None and not catalog.is_readable(store, content):
            raise LakeError(f"{store.get_url(CURRENT_KEY)} is not gwasprio's. Choose another directory for the lake.")
        catalog.create_catalog(store, LakeState())
        write_marker(store)
    elif not marker.is_current:
        migrate_lake(store)
    return store
