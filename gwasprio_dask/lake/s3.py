"""A store on S3, or on any S3-compatible server that enforces conditional writes."""

import json
import random
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
lazy from botocore.exceptions import BotoCoreError

from gwasprio_dask.errors import LakeError
from gwasprio_dask.lake.filesystems import get_filesystem, map_concurrently
from gwasprio_dask.lake.store import Store, StoreError, UpdateFunction
lazy from gwasprio_dask.lake.remote import get_error_code

_SMALL_FILE_BYTES = 3 * 2**20
_MAX_WRITE_ATTEMPTS = 100
_MAX_SINGLE_PUT_BYTES = 5 * 2**30
_UPDATE_IDS_FIELD = "gwasprio-updates"
_MAX_UPDATE_IDS = 64  # of 16 characters each; S3 allows 2 kB of user metadata
_CONFLICT_CODES = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


@dataclass(frozen=True)
class _ObjectVersion:
    condition: dict[str, str]
    """Request parameters under which a write succeeds only if the object is still at this version."""
    update_ids: list[str]
    """The IDs of the latest updates that led to this version, newest first."""


class S3Store(Store):
    def read(self, key: str) -> bytes | None:
        with self._connect() as s3, suppress(FileNotFoundError):
            # With max_concurrency > 1, s3fs first makes an extra request for the size.
            return bytes(s3.cat_file(self.get_url(key), max_concurrency=1))
        return None

    def exists(self, key: str) -> bool:
        return self._head_object(key) is not None

    def download(self, key: str, path: Path) -> None:
        with self._connect(), suppress(FileNotFoundError):
            return super().download(key, path)
        raise FileNotFoundError(self.get_url(key))

    def write(self, key: str, content: bytes) -> None:
        with self._connect() as s3:
            s3.pipe_file(self.get_url(key), content)

    def put(self, path: Path, key: str) -> None:
        with self._connect() as s3:
            s3.put_file(str(path), self.get_url(key))

    def copy(self, key: str, new_key: str) -> None:
        with self._connect() as s3, suppress(FileNotFoundError):
            s3.cp_file(self.get_url(key), self.get_url(new_key))
            return
        raise LakeError(
            f"Cannot copy {self.get_url(key)} to {self.get_url(new_key)}: the source no longer"
            " exists. Rerun the command."
        )

    def list_sizes(self, prefix: str = "") -> dict[str, int]:
        with self._connect():
            return super().list_sizes(prefix)

    def list_sizes_under(self, prefixes: Iterable[str]) -> dict[str, int]:
        listings = map_concurrently(self.list_sizes, sorted(prefixes))
        return {key: size for listing in listings for key, size in listing.items()}

    def update(self, key: str, transform: UpdateFunction) -> bool:
        # If the response to a successful write is lost, its retry fails the precondition like a real conflict. The
        # object's metadata tells the two apart. Its content cannot, once another writer has updated it again.
        update_id = uuid.uuid4().hex[-16:]
        for attempt in range(_MAX_WRITE_ATTEMPTS):
            # The ETag is read first, so the content is never older than the ETag that guards the write.
            version = self._read_version(key)
            if update_id in version.update_ids:
                return True
            content = transform(self.read(key))
            if content is None:
                return False
            metadata = {_UPDATE_IDS_FIELD: ",".join([update_id, *version.update_ids][:_MAX_UPDATE_IDS])}
            try:
                if self._write_conditionally(key, content, version.condition | {"Metadata": metadata}):
                    return True
            except StoreError:
                if update_id in self._read_version(key).update_ids:
                    return True
                raise
            time.sleep(random.uniform(0, min(0.02 * 2**attempt, 1)))
        raise LakeError(
            f"{self.get_url(key)} was not updated after {_MAX_WRITE_ATTEMPTS} write conflicts. Rerun the command."
        )

    def check_conditional_writes(self) -> None:
        # The test object is a lease: any writer may delete it, and gc collects it if this process is killed.
        key, content = f"leases/{uuid.uuid4().hex}.json", json.dumps({"renewed": time.time()}).encode()
        self.write(key, content)
        false_conditions = ({"IfNoneMatch": "*"}, {"IfMatch": f'"{"0" * 32}"'})
        try:
            # A concurrent gc may delete the object, so only two successful writes prove that a condition is ignored.
            ignores_conditions = any(
                all(self._write_conditionally(key, content, condition) for _ in range(2))
                for condition in false_conditions
            )
        finally:
            self.delete([key])
        if ignores_conditions:
            raise LakeError(
                f"The store at {self.root} ignores conditional writes, so concurrent runs could lose results."
                " Use Amazon S3, MinIO or a local directory."
            )

    def delete(self, keys: Sequence[str]) -> None:
        # One request per key, because the bulk call of s3fs expands wildcards.
        with self._connect() as s3:
            map_concurrently(s3.rm_file, map(self.get_url, keys))

    def _head_object(self, key: str) -> dict[str, Any] | None:
        """Return the response to a HEAD request for `key`, or None if it does not exist. Other errors are raised."""
        with self._connect() as s3, suppress(FileNotFoundError):
            bucket, object_key, _ = s3.split_path(self.get_url(key))
            return dict(s3.call_s3("head_object", Bucket=bucket, Key=object_key))
        return None

    def _read_version(self, key: str) -> _ObjectVersion:
        response = self._head_object(key)
        if response is None:
            return _ObjectVersion({"IfNoneMatch": "*"}, [])
        metadata = {name.lower(): value for name, value in response["Metadata"].items()}
        update_ids = metadata.get(_UPDATE_IDS_FIELD)
        return _ObjectVersion({"IfMatch": response["ETag"]}, update_ids.split(",") if update_ids else [])

    def _write_conditionally(self, key: str, content: bytes, parameters: Mapping[str, object]) -> bool:
        """Write `content` to `key` and return True, or return False if the condition in `parameters` does not hold."""
        with self._connect() as s3:
            try:
                # s3fs drops the condition from a multipart upload, so `chunksize` forces a single PUT.
                s3.pipe_file(self.get_url(key), content, chunksize=_MAX_SINGLE_PUT_BYTES, **parameters)
            except OSError as error:
                if get_error_code(error.__cause__) in _CONFLICT_CODES:
                    return False
                raise
        return True

    @contextmanager
    def open(self, key: str, read_all: bool) -> Iterator[Any]:
        head = None
        with self._connect() as s3, suppress(FileNotFoundError):
            # Reading selected columns takes at least three requests, so a small file is fetched in one.
            head = s3.cat_file(self.get_url(key), end=None if read_all else _SMALL_FILE_BYTES, max_concurrency=1)
        if head is None:
            raise FileNotFoundError(key)
        if read_all or len(head) < _SMALL_FILE_BYTES:
            yield pa.BufferReader(head)
        else:
            with self._connect() as s3, s3.open(self.get_url(key)) as file:
                yield file

    @contextmanager
    def _connect(self) -> Iterator[Any]:
        """Yield the s3fs file system, and convert its errors to `StoreError`."""
        try:
            yield get_filesystem(self.root)
        except (OSError, BotoCoreError) as error:
            raise StoreError(
                f"{self.root} cannot be used: {str(error).rstrip('.')}."
                " Check the bucket, the AWS credentials and AWS_ENDPOINT_URL, then rerun the command."
            ) from error
