"""Locates, downloads and hashes the user's input files. Digests are cached, so unchanged inputs are not reread."""

import hashlib
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from gwasprio_dask.errors import InputError
from gwasprio_dask.lake.filesystems import (
    call_with_input_filesystem,
    is_http,
    is_remote,
    is_signed,
    list_files,
    redact_location,
    resolve_location,
)
from gwasprio_dask.lake.layout import compute_content_id
from gwasprio_dask.lake.manifests import InputRecord
from gwasprio_dask.lake.store import CorruptFileError, Store

_UNVERSIONED_STAMP_PREFIX = "unknown-"


class UnreachableInputError(InputError, OSError):
    """An input could not be fetched. Its content may still be valid."""


class MissingInputError(UnreachableInputError):
    """An input does not exist at the given location."""


class RefusedInputError(UnreachableInputError):
    """The server denied the request, so it is unknown whether the input exists."""


@dataclass(frozen=True)
class InputSource:
    """An input file or directory.

    `stamp` is cheap to compute and changes whenever the content may have changed. `digest` is the content's SHA-256.
    """

    location: str = field(repr=False)  # a signed URL must not reach a worker's log
    stamp: str
    parts: tuple[str, ...] | None = None
    """The relative paths of the files in a directory; None for a file."""
    is_web_page: bool = False
    digest: str | None = None
    size: int = 0

    @property
    def name(self) -> str:
        return get_file_name(self.location)

    def to_record(self) -> InputRecord:
        assert self.digest, "a source must be hashed before it is recorded"
        return InputRecord(location=redact_location(self.location), sha256=self.digest, parts=list(self.parts or ()))


def get_file_name(location: str) -> str:
    name = redact_location(location).rpartition("/")[2]
    return unquote(name).replace("/", "_") if is_http(location) else name


def look_up_source(store: Store, location: str) -> InputSource:
    """Describe the input at `location` without reading it. `digest` is set if it is cached for the current stamp."""
    source = _stat_source(location)
    with suppress(CorruptFileError, KeyError):
        cached = store.read_json(_get_digest_cache_key(location))
        if cached["stamp"] == source.stamp:
            return replace(source, digest=cached["sha256"])
    return source


def find_sidecar_file(store: Store, source: InputSource, make_sidecar_name: Callable[[str], str]) -> InputSource | None:
    """Return an optional file in the directory of `source`, or None if it is absent.

    Servers report an absent file in several ways, including a denied request or an HTML page.
    """
    if is_signed(source.location):
        return None
    directory, _, name = source.location.rpartition("/")
    with suppress(MissingInputError, RefusedInputError):
        sidecar = look_up_source(store, f"{directory}/{make_sidecar_name(name)}")
        return None if sidecar.is_web_page else sidecar
    return None


def cache_source_digest(store: Store, source: InputSource) -> None:
    store.write_json(_get_digest_cache_key(source.location), {"stamp": source.stamp, "sha256": source.digest})


def fetch_source(source: InputSource, directory: Path) -> Path:
    """Return the path of `source` if it is local, otherwise download it into `directory` under the same name."""
    if not is_remote(source.location):
        return Path(source.location)
    with _translate_errors(source.location):
        for part in [""] if source.parts is None else source.parts:
            _download_file(f"{source.location}/{part}".rstrip("/"), directory / source.name / part)
    return directory / source.name


@contextmanager
def fetch_input_file(location: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a local path to the input at `location`, without recording it in a lake."""
    with tempfile.TemporaryDirectory(prefix="gwasprio-") as directory:
        yield fetch_source(_stat_source(resolve_location(os.fspath(location))), Path(directory))


def hash_source(source: InputSource, local_path: Path) -> InputSource:
    """Return `source` with its digest, computed from `local_path` unless it is already set."""
    if source.digest:
        return source
    with _translate_errors(source.location):
        if source.parts is None:
            return replace(source, digest=_compute_sha256(local_path))
        listing = "".join(f"{_compute_sha256(local_path / part)}  {part}\n" for part in source.parts)
    return replace(source, digest=hashlib.sha256(listing.encode()).hexdigest())


def fetch_and_hash_source(source: InputSource) -> InputSource:
    """Return `source` with its digest, downloading the input if necessary."""
    if source.digest:
        return source
    with fetch_input_file(source.location) as local_path:
        return hash_source(source, local_path)


def check_unchanged(source: InputSource) -> None:
    """Raise `InputError` if the stamp of `source` changed. Call after reading, to confirm that the digest applies."""
    if not source.stamp.startswith(_UNVERSIONED_STAMP_PREFIX) and _stat_source(source.location).stamp != source.stamp:
        raise InputError(f"{source.name} changed while it was being read. Rerun the command once the file is complete.")


def list_directory_files(directory: str) -> dict[str, dict[str, Any]]:
    """Return the details of the files in `directory`, excluding empty, hidden and marker files such as _SUCCESS."""
    return {
        part: info
        for part, info in call_with_input_filesystem(directory, lambda fs: list_files(fs, directory)).items()
        if info["size"] and not any(name.startswith((".", "_")) for name in part.split("/"))
    }


def _download_file(location: str, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    options = {}
    if is_http(location) and target.suffix.lower() in (".gz", ".bgz"):
        # Servers often label such a file `Content-Encoding: gzip`, but it is the file itself that is compressed.
        options = {"auto_decompress": False, "headers": {"Accept-Encoding": "identity"}}
    call_with_input_filesystem(location, lambda fs: fs.get_file(location, str(target), **options))


def _stat_source(location: str) -> InputSource:
    with _translate_errors(location):
        info = call_with_input_filesystem(location, lambda fs: fs.info(location))
        if info["type"] != "directory":
            is_web_page = info.get("mimetype") == "text/html"
            return InputSource(location, _make_stamp(location, info), is_web_page=is_web_page, size=info["size"] or 0)
        members = list_directory_files(location)
        stamps = {part: _make_stamp(f"{location}/{part}", details) for part, details in members.items()}
        size = sum(details["size"] for details in members.values())
        return InputSource(location, compute_content_id(stamps), tuple(sorted(stamps)), size=size)


def _make_stamp(location: str, info: dict[str, Any]) -> str:
    if not is_remote(location):
        if not Path(location).is_file():
            raise InputError(f"{location} is not a regular file. Save the data to a file and pass that.")
        # Unlike mtime, ctime cannot be reset.
        stat_result = Path(location).stat()
        return f"{stat_result.st_size}-{stat_result.st_mtime_ns}-{stat_result.st_ctime_ns}"
    version = info.get("ETag") or info.get("Last-Modified")
    return f"{info['size']}-{version}" if version else f"{_UNVERSIONED_STAMP_PREFIX}{uuid.uuid4().hex}"


def _compute_sha256(path: Path) -> str:
    """Hash `path` in far larger chunks than `hashlib.file_digest` uses, since each chunk reacquires the GIL."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(8 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def _get_digest_cache_key(location: str) -> str:
    return f"inputs/{compute_content_id(location)}.json"


@contextmanager
def _translate_errors(location: str) -> Iterator[None]:
    """Convert I/O errors to `InputError`. The cause of an HTTP error is dropped, since it may quote a signed URL."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if is_http(location):
            raise _make_http_error(redact_location(location), error) from None
        if isinstance(error, FileNotFoundError):
            raise MissingInputError(f"{location} was not found. Check the path.") from error
        if isinstance(error, PermissionError) and is_remote(location):
            raise RefusedInputError(
                f"{location} cannot be read: {str(error).rstrip('.')}. Check the credentials. If its bucket bills"
                " the requester, accept that with FSSPEC_S3_REQUESTER_PAYS=true."
            ) from error
        raise UnreachableInputError(f"{location} cannot be read: {error}") from error


def _make_http_error(url: str, error: Exception) -> InputError:
    """Classify `error` by HTTP status. fsspec reports even a bad signature or an outage as "not found"."""
    cause = error.__cause__ or error
    status = getattr(cause, "status", None)
    if status in (404, 410):
        return MissingInputError(f"{url} was not found (HTTP {status}). Check the URL.")
    if status in (400, 401, 403, 405):
        return RefusedInputError(f"{url} was refused (HTTP {status}). Check the URL and its signature.")
    return UnreachableInputError(f"{url} cannot be read: {f'HTTP {status}' if status else type(cause).__name__}.")
