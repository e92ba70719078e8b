"""The object store interface and its local implementation. Writes are atomic: readers never see a partial object."""

import json
import os
import re
import shutil
import tempfile
import threading
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.parquet as pq
from cachetools import LRUCache, cached
lazy from filelock import FileLock

from gwasprio_dask.errors import LakeError
from gwasprio_dask.lake.filesystems import get_filesystem, list_files, map_concurrently
from gwasprio_dask.lake.parquet import write_parquet

Json = dict[str, Any]
UpdateFunction = Callable[[bytes | None], bytes | None]

_STAGING_DIRECTORY = "staging"
_TABLE_CACHE: LRUCache[Any, pa.Table] = LRUCache(384 * 2**20, lambda table: table.nbytes)
_TABLE_CACHE_LOCK = threading.Lock()
_SCRATCH_KEY_PATTERN = re.compile(f"{_STAGING_DIRECTORY}/gwasprio-[0-9a-f]{{32}}/")
_LOCK_KEY = "gwasprio.lock"
_LOCKED_ROOTS: ContextVar[frozenset[str]] = ContextVar("locked_roots", default=frozenset())  # makes the lock reentrant


class StoreError(LakeError, OSError):
    """The object store failed or refused a request."""


class CorruptFileError(LakeError):
    """A lake file is missing, or differs from what was written."""

    def __init__(self, store: Store, key: str, problem: str) -> None:
        super().__init__(store, key, problem)
        self.store, self.key, self.problem = store, key, problem

    def __str__(self) -> str:
        return f"{self.store.get_url(self.key)} {self.problem}. Run `gwasprio verify --repair` to repair the lake."


@dataclass(frozen=True)
class Store:
    """Objects under one root. Only `root` is pickled, so no credentials are sent to workers."""

    root: str
    has_lock: ClassVar[bool] = False

    def get_url(self, key: str) -> str:
        return f"{self.root}/{key}"

    def read(self, key: str) -> bytes | None:
        """Return the content of `key`, or None if it does not exist."""
        try:
            return bytes(get_filesystem(self.root).cat_file(self.get_url(key)))
        except FileNotFoundError, NotADirectoryError:
            return None

    def exists(self, key: str) -> bool:
        """Return whether `key` is an object. Any error other than its absence is raised."""
        try:
            return bool(get_filesystem(self.root).info(self.get_url(key))["type"] == "file")
        except FileNotFoundError, NotADirectoryError:
            return False

    def download(self, key: str, path: Path) -> None:
        get_filesystem(self.root).get_file(self.get_url(key), str(path))

    def read_json(self, key: str) -> Json:
        """Return the JSON object at `key`. Raise `CorruptFileError` if it is missing or invalid."""
        content = self.read(key)
        try:
            return dict(json.loads(content or b""))
        except ValueError:
            raise CorruptFileError(self, key, "is missing" if content is None else "is unreadable") from None

    def write_json(self, key: str, value: Json) -> None:
        self.write(key, json.dumps(value, ensure_ascii=False).encode())

    def write(self, key: str, content: bytes) -> None:
        with self.stage_file(key) as path:
            path.write_bytes(content)

    @contextmanager
    def stage_file(self, key: str) -> Iterator[Path]:
        """Yield a local path to write, which is stored as `key` only if the block exits without an exception."""
        with self.create_scratch_directory() as directory:
            yield directory / "object"
            self.put(directory / "object", key)

    def read_table(
        self, key: str, columns: Sequence[str] | None = None, dictionary_columns: Sequence[str] = ()
    ) -> pa.Table:
        """Read a Parquet file. `dictionary_columns` stay dictionary-encoded, which is faster for copying."""
        with self._open_parquet(key, read_all=columns is None, dictionary_columns=dictionary_columns) as file:
            return file.read(columns, use_threads=False)

    def iter_row_groups(
        self, key: str, columns: Sequence[str] | None, dictionary_columns: Sequence[str] = ()
    ) -> Iterator[pa.Table]:
        """Yield each row group of a Parquet file. The parameters are those of `read_table`."""
        with self._open_parquet(key, read_all=columns is None, dictionary_columns=dictionary_columns) as file:
            for group_index in range(file.num_row_groups):
                yield file.read_row_group(group_index, columns, use_threads=False)

    def validate_parquet(self, key: str) -> None:
        """Decode and discard every row group of `key`. Raise `CorruptFileError` if that fails."""
        for _ in self.iter_row_groups(key, None):
            pass

    def is_valid_parquet(self, key: str) -> bool:
        try:
            self.validate_parquet(key)
        except CorruptFileError:
            return False
        return True

    @contextmanager
    def _open_parquet(
        self, key: str, read_all: bool, dictionary_columns: Sequence[str] = ()
    ) -> Iterator[pq.ParquetFile]:
        try:
            with self.open(key, read_all) as source:
                yield pq.ParquetFile(
                    source, pre_buffer=True, page_checksum_verification=True, read_dictionary=dictionary_columns
                )
        except FileNotFoundError as error:
            raise CorruptFileError(self, key, "is missing") from error
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if isinstance(error, StoreError | MemoryError) or getattr(error, "errno", None):
                raise  # a system or network error does not imply a corrupt file
            raise CorruptFileError(self, key, "is unreadable") from error

    @cached(_TABLE_CACHE, lock=_TABLE_CACHE_LOCK)
    def read_cached_table(self, key: str) -> pa.Table:
        """Read a table through a bounded LRU cache. `key` must be content-addressed, and therefore immutable."""
        return self.read_table(key).combine_chunks()

    def write_table(self, key: str, table: pa.Table, **options: Any) -> None:
        with self.stage_file(key) as path:
            write_parquet(path, table, **options)

    def list_sizes(self, prefix: str = "") -> dict[str, int]:
        """Return the size in bytes of every object under `prefix`, by key."""
        files = list_files(get_filesystem(self.root), self.get_url(prefix))
        return {f"{prefix}/{key}".lstrip("/"): info["size"] for key, info in files.items()}

    def list_sizes_under(self, prefixes: Iterable[str]) -> dict[str, int]:
        return {key: size for prefix in sorted(prefixes) for key, size in self.list_sizes(prefix).items()}

    @contextmanager
    def create_scratch_directory(self) -> Iterator[Path]:
        """Yield a temporary local directory whose files can be passed to `put`."""
        with tempfile.TemporaryDirectory(prefix="gwasprio-") as directory:
            yield Path(directory)

    def list_scratch_files(self) -> dict[str, int]:
        """Return the size of every object under a prefix made by `make_scratch_key`, by key."""
        return {
            key: size for key, size in self.list_sizes(_STAGING_DIRECTORY).items() if _SCRATCH_KEY_PATTERN.match(key)
        }

    def flush(self, path: Path) -> None:
        """Sync `path` to disk ahead of `put`, if the backend needs that. The file is not moved."""

    def put(self, path: Path, key: str) -> None:
        """Store the complete file at `path`, in a scratch directory, as `key`. The file may be moved."""
        raise NotImplementedError

    def put_files(self, paths: Mapping[str, Path]) -> None:
        """Store several files concurrently. `paths` maps each key to its local file."""
        map_concurrently(lambda key: self.put(paths[key], key), paths)

    def copy(self, key: str, new_key: str) -> None:
        raise NotImplementedError

    def update(self, key: str, transform: UpdateFunction) -> bool:
        """Atomically replace `key` with `transform(old_content)`, and return whether it was replaced.

        The object is left unchanged if `transform` returns None. No concurrent update is lost.
        """
        raise NotImplementedError

    def delete(self, keys: Sequence[str]) -> None:
        raise NotImplementedError

    def acquire_lock(self) -> AbstractContextManager[object]:
        """Block `update` in all other threads and processes. This is a no-op unless `has_lock` is true."""
        return nullcontext()

    def check_conditional_writes(self) -> None:
        """Raise `LakeError` if the backend cannot make `update` atomic."""

    def open(self, key: str, read_all: bool) -> Any:
        """Return a context manager for a file that Arrow can read. Set `read_all` if every column will be read."""
        raise NotImplementedError


class LocalStore(Store):
    """A store on a local or shared file system. A rename publishes a file, and a file lock guards updates."""

    has_lock = True

    @contextmanager
    def create_scratch_directory(self) -> Iterator[Path]:
        # The directory is on the lake's file system, so that `put` is an atomic rename.
        directory = Path(self.get_url(make_scratch_key()))
        directory.mkdir(parents=True)
        # A finalizer also runs at exit, which covers a thread that is still running after an interrupt.
        finalizer = weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        try:
            yield directory
        finally:
            finalizer()

    def flush(self, path: Path) -> None:
        with path.open("rb+") as file:
            os.fsync(file.fileno())

    def put(self, path: Path, key: str) -> None:
        self.flush(path)
        target = Path(self.get_url(key))
        target.parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)

    def copy(self, key: str, new_key: str) -> None:
        with self.stage_file(new_key) as path:
            try:
                path.hardlink_to(self.get_url(key))
            except OSError:  # not every file system supports hard links
                shutil.copyfile(self.get_url(key), path)

    def update(self, key: str, transform: UpdateFunction) -> bool:
        with self.acquire_lock():
            content = transform(self.read(key))
            if content is not None:
                self.write(key, content)
        return content is not None

    @contextmanager
    def acquire_lock(self) -> Iterator[object]:
        if self.root in _LOCKED_ROOTS.get():
            yield None
            return
        with FileLock(self.get_url(_LOCK_KEY)):
            token = _LOCKED_ROOTS.set(_LOCKED_ROOTS.get() | {self.root})
            try:
                yield None
            finally:
                _LOCKED_ROOTS.reset(token)

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            Path(self.get_url(key)).unlink(missing_ok=True)
            # Top-level directories are kept, because other processes write into them.
            with suppress(OSError):
                for directory in Path(key).parents[:-2]:
                    Path(self.root, directory).rmdir()

    def open(self, key: str, read_all: bool) -> Any:
        return pa.OSFile(self.get_url(key))


def is_scratch_location(location: str) -> bool:
    """Return whether `location` lies under a prefix from `make_scratch_key`, in any lake."""
    return re.search(rf"/{_STAGING_DIRECTORY}/gwasprio-[0-9a-f]{{32}}/", location) is not None


def make_scratch_key() -> str:
    """Return a unique prefix for temporary files, distinguishable from the user's own files in `staging`."""
    return f"{_STAGING_DIRECTORY}/gwasprio-{uuid.uuid4().hex}"
