"""Support for lakes of formats 1 and 2.

Format 3 only adds datasets, columns and manifest fields to format 2, so a lake of format 2 is read as it is. The first
writer changes its marker, because an older writer would drop the additions from the catalog.

`format_1` computes the differences from the current format. A reader overlays them on the lake in memory, so it needs
no write permission; the first writer stores them.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from gwasprio_dask.errors import LakeError
from gwasprio_dask.lake import catalog
from gwasprio_dask.lake.datasets import list_dataset_files
from gwasprio_dask.lake.filesystems import map_concurrently
from gwasprio_dask.lake.format_version import require_lake, write_marker
from gwasprio_dask.lake.layout import CURRENT_KEY, FORMAT_VERSION, get_backup_key, parse_dataset
from gwasprio_dask.lake.leases import read_active_leases
from gwasprio_dask.lake.migration import format_1
from gwasprio_dask.lake.store import Store

log = logging.getLogger(__name__)


def create_migrated_view(store: Store) -> Store:
    """Return a read-only store that presents a format-1 lake in the current format."""
    if _has_migrated_catalog(store):
        return store  # a migration was interrupted while it deleted the old files
    plan = format_1.plan_migration(store, persist=False)
    overrides = plan.loci | {dataset.manifest_key: content for dataset, content in plan.manifests.items()}
    if plan.state is not None:
        overrides[CURRENT_KEY] = catalog.encode_state(plan.state)
    return _OverlayStore(store.root, store, overrides, plan.moved_keys, plan.sizes)


def migrate_lake(store: Store) -> None:
    """Migrate the lake in place. Every step is idempotent, and other engines read the same rows after each."""
    while True:
        with store.acquire_lock():
            if not _has_older_writer(store):
                _migrate_unless_current(store)
                return
        # The lock is released meanwhile, since that writer needs it to publish.
        log.info("Waiting for an older gwasprio to finish with the lake")
        time.sleep(2)


def _migrate_unless_current(store: Store) -> None:
    marker = require_lake(store)
    if marker.is_current:
        return
    log.info("Migrating the lake to format %d, which gwasprio 0.2.0 and earlier cannot read", FORMAT_VERSION)
    if marker.may_have_format_1_files:
        write_marker(store, migrating=True)
        if not _has_migrated_catalog(store):
            _convert_unless_migrated(store)
        # A writer without delete permission leaves these files to gc.
        with suppress(OSError):
            store.delete(format_1.list_request_keys(store) + _list_noncanonical_keys(store))
    write_marker(store)


def _has_older_writer(store: Store) -> bool:
    marker = require_lake(store)
    return not marker.migrating and not marker.is_current and bool(read_active_leases(store))


def _has_migrated_catalog(store: Store) -> bool:
    return catalog.is_readable(store, store.read(CURRENT_KEY))


def _convert_unless_migrated(store: Store) -> None:
    """Convert the lake, ignoring errors if another writer has migrated it.

    S3 has no lock, so that writer may finish first and delete the old files while this one reads them.
    """
    try:
        plan = format_1.plan_migration(store, persist=True)
        if not _has_migrated_catalog(store):
            _apply_plan(store, plan)
    except FileNotFoundError, LakeError:
        if not _has_migrated_catalog(store):
            raise


def _apply_plan(store: Store, plan: format_1.MigrationPlan) -> None:
    copies = [(old_key, new_key) for new_key, old_key in plan.moved_keys.items() if new_key not in plan.loci]
    map_concurrently(lambda keys: store.copy(*keys), copies)
    map_concurrently(lambda item: store.write(*item), plan.loci.items())
    manifests = {dataset.manifest_key: content for dataset, content in plan.manifests.items()}
    map_concurrently(lambda key: store.write(get_backup_key(key), manifests[key]), manifests)
    map_concurrently(lambda key: store.write(key, manifests[key]), manifests)
    if plan.state is not None:
        catalog.create_catalog(store, plan.state)


def _list_noncanonical_keys(store: Store) -> list[str]:
    return [
        key for key in list_dataset_files(store) if (owner := parse_dataset(key)) and not owner.is_canonical_key(key)
    ]


@dataclass(frozen=True)
class _OverlayStore(Store):
    """A read-only view of `base`, in which `overrides` replaces objects and `moved_keys` redirects keys."""

    base: Store
    overrides: dict[str, bytes] = field(compare=False, repr=False)
    moved_keys: dict[str, str] = field(compare=False, repr=False)
    listing: dict[str, int] = field(compare=False, repr=False)

    def get_url(self, key: str) -> str:
        return self.base.get_url(self.moved_keys.get(key, key))

    def read(self, key: str) -> bytes | None:
        return self.overrides.get(key) or self.base.read(self.moved_keys.get(key, key))

    def download(self, key: str, path: Path) -> None:
        if key in self.overrides:
            path.write_bytes(self.overrides[key])
        else:
            self.base.download(self.moved_keys.get(key, key), path)

    def list_sizes(self, prefix: str = "") -> dict[str, int]:
        return {key: size for key, size in self.listing.items() if key.startswith(f"{prefix}/".lstrip("/"))}

    @contextmanager
    def open(self, key: str, read_all: bool) -> Iterator[Any]:
        if key in self.overrides:
            yield pa.BufferReader(self.overrides[key])
        else:
            with self.base.open(self.moved_keys.get(key, key), read_all) as file:
                yield file
