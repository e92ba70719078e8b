"""Mutual exclusion between cleanup (gc and repair) and writers.

A writer's lease tells cleanup to keep its work in progress. A lease can expire, so publication does not rely on it: the
catalog changes only while no cleanup is running, and only after a final check of the files.

On local disk the catalog's lock enforces that, and cleanup writes nothing, so it works on a full disk. S3 has no locks.
There cleanup takes a lease and then rewrites the catalog: a writer either sees the lease or fails its conditional
write. A delete request can outlive the lease of a suspended process, so the lease also lists the datasets being
deleted, and those cannot be published while the lease file exists.
"""

import logging
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from gwasprio_dask.errors import LakeError
from gwasprio_dask.lake import catalog
from gwasprio_dask.lake.catalog import LakeState
from gwasprio_dask.lake.datasets import DatasetIndex
from gwasprio_dask.lake.layout import Dataset
from gwasprio_dask.lake.manifests import Record, get_timestamp
from gwasprio_dask.lake.store import CorruptFileError, Store

_LEASES_DIRECTORY = "leases"
EXPIRY_SECONDS = 300
_RENEWAL_SECONDS = 30
_MAX_RENEWAL_GAP_SECONDS = 200  # a holder aborts well before other processes consider its lease expired

# Called with the affected datasets before each deletion. Raises `LakeError` if deleting is no longer safe.
DeletionGuard = Callable[[frozenset[Dataset]], None]

log = logging.getLogger(__name__)


class Lease(Record, frozen=True):
    """The content of a lease file. `renewed` is a Unix time; `cleaning` and `deleting` are set by cleanup."""

    renewed: float
    traits: tuple[str, ...] = ()
    cleaning: bool = False
    deleting: frozenset[Dataset] = frozenset()

    @property
    def is_active(self) -> bool:
        return time.time() - self.renewed < EXPIRY_SECONDS


def list_lease_files(store: Store) -> dict[str, int]:
    return {
        key: size
        for key, size in store.list_sizes(_LEASES_DIRECTORY).items()
        if re.fullmatch(r"\w+/[0-9a-f]{32}\.json", key)
    }


def read_active_leases(store: Store) -> dict[str, Lease]:
    return {key: lease for key, lease in _read_leases(store).items() if lease.is_active}


def count_writers(store: Store, trait: str) -> int:
    """Return the number of leases on `trait`. Expired leases count, since the holder may only be suspended."""
    return sum(trait in lease.traits for lease in _read_leases(store).values())


@contextmanager
def hold_writer_lease(store: Store, traits: Sequence[str]) -> Iterator[None]:
    """Hold a lease that protects the unpublished datasets of `traits`, after waiting for any running cleanup."""
    with _HeldLease(store, traits=traits):
        _wait_for_cleanup(store)
        yield


@contextmanager
def hold_cleanup_lease(store: Store) -> Iterator[DeletionGuard]:
    """Block all publication, and yield the guard to call before each deletion."""
    if store.has_lock:
        with store.acquire_lock():
            yield lambda _: None
        return
    with _HeldLease(store, cleaning=True) as lease:
        catalog.update_catalog(store, lambda state: state.model_copy(update={"written": get_timestamp()}))
        yield lease.authorise_deletion


def commit_catalog(store: Store, transform: Callable[[LakeState], LakeState]) -> LakeState:
    """Apply `transform` to the catalog, provided that every newly referenced dataset is complete at that moment."""

    def transform_and_check(old_state: LakeState) -> LakeState:
        new_state = transform(old_state)
        if new_datasets := new_state.get_published_datasets() - old_state.get_published_datasets():
            _check_publishable(store, new_datasets, old_state.get_published_datasets())
        return new_state

    return catalog.update_catalog(store, transform_and_check)


def _read_leases(store: Store) -> dict[str, Lease]:
    leases = {}
    for key in list_lease_files(store):
        with suppress(ValueError):
            leases[key] = Lease.model_validate_json(store.read(key) or b"")
    return leases


def _check_publishable(store: Store, new_datasets: set[Dataset], published: set[Dataset]) -> None:
    pending_deletions, index = _wait_for_cleanup(store), DatasetIndex(store)
    required = index.resolve_dependencies(new_datasets) - published
    if conflicts := required & pending_deletions:
        raise LakeError(
            f"Nothing was published, because a cleanup stopped while it was deleting {min(conflicts)}."
            " Once that process has exited, run `gwasprio gc --delete`, then rerun the command."
        )
    try:
        index.require_complete(required)
    except CorruptFileError as error:
        cause = f"{store.get_url(error.key)} {error.problem}"
        raise LakeError(f"Nothing was published, because {cause}. Rerun the command to recompute it.") from error


def _wait_for_cleanup(store: Store) -> set[Dataset]:
    """Wait until no cleanup lease is active, and return the datasets that expired ones were deleting."""
    with store.acquire_lock():
        while True:
            cleanup_leases = [lease for lease in _read_leases(store).values() if lease.cleaning]
            if not any(lease.is_active for lease in cleanup_leases):
                return {dataset for lease in cleanup_leases for dataset in lease.deleting}
            log.info("Waiting for a cleanup of the lake to finish")
            time.sleep(2)


class _HeldLease:
    """A lease that a background thread renews until the block exits."""

    def __init__(self, store: Store, *, traits: Sequence[str] = (), cleaning: bool = False) -> None:
        self._store, self._key = store, f"{_LEASES_DIRECTORY}/{uuid.uuid4().hex}.json"
        self._lease = Lease(renewed=time.time(), traits=tuple(traits), cleaning=cleaning)
        self._has_expired, self._released, self._renewal_lock = False, threading.Event(), threading.Lock()
        self._renewal_thread = threading.Thread(target=self._renew_until_released, daemon=True)

    def __enter__(self) -> _HeldLease:
        self._renew()
        self._renewal_thread.start()
        return self

    def __exit__(self, _error_type: object, error: BaseException | None, _traceback: object) -> None:
        self._released.set()
        self._renewal_thread.join()
        with suppress(Exception):
            self._store.delete([self._key])
        if isinstance(error, FileNotFoundError):  # a cleanup may have deleted the work in progress
            self._check_still_held()

    def authorise_deletion(self, deleting: frozenset[Dataset]) -> None:
        if deleting != self._lease.deleting:
            self._renew(deleting=deleting)
        self._check_still_held()

    def _check_still_held(self) -> None:
        if self._has_expired or self._is_overdue():
            raise LakeError(
                f"Lease {self._key} was not renewed within {_MAX_RENEWAL_GAP_SECONDS} s, so another"
                " process may have modified"
                f" {self._store.root}. Rerun the command."
            )

    def _is_overdue(self) -> bool:
        return time.time() - self._lease.renewed > _MAX_RENEWAL_GAP_SECONDS

    def _renew(self, **changes: object) -> None:
        with self._renewal_lock:
            renewed = self._lease.model_copy(update={"renewed": time.time(), **changes})
            self._store.write(self._key, renewed.model_dump_json().encode())
            self._has_expired |= self._is_overdue()
            self._lease = renewed

    def _renew_until_released(self) -> None:
        while not self._released.wait(_RENEWAL_SECONDS):
            # A store outage raises in the main work anyway, and the lease survives several missed renewals.
            with suppress(Exception):
                self._renew()
