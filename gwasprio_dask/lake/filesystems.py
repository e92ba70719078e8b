"""Access to local, S3 and HTTP(S) locations through fsspec."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import fsspec
lazy from aiohttp import ClientTimeout
lazy from botocore.exceptions import NoCredentialsError

from gwasprio_dask.errors import InputError
lazy from gwasprio_dask.lake.remote import HttpClient, S3Client

READ_TIMEOUT_SECONDS = 300
MAX_ATTEMPTS = 6
HTTP_RETRY_DELAY_SECONDS = 0.25  # doubled after each attempt
_MAX_CONCURRENT_REQUESTS = 8


def map_concurrently[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Apply an I/O-bound `function` to `items` on a thread pool, and return the results in order."""
    with ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS) as pool:
        return list(pool.map(function, items))


def is_remote(location: str) -> bool:
    return re.match(r"[a-z0-9]+://", location) is not None


def is_http(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def resolve_location(location: str, base: str | None = None) -> str:
    """Resolve `location` against `base`, so that workers and later runs do not depend on the working directory."""
    if re.match(r"s3://[^/]*[:@]", location) and not location.startswith("s3://arn:"):
        raise InputError("An s3:// URL takes no credentials or port. Set the AWS_* environment variables instead.")
    if is_remote(location):
        return location.rstrip("/")
    if base and is_remote(base) and not location.startswith(("/", "~")):
        return f"{base}/{location}"
    return Path(base or "", Path(location).expanduser()).absolute().as_posix()


def redact_location(location: str) -> str:
    """Return `location` without credentials or an HTTP query string, so that it is safe to print and store."""
    without_credentials = re.sub(r"^([a-z0-9]+://)[^/?#]*@", r"\1", location)
    return re.split(r"[?#]", without_credentials)[0] if is_http(location) else without_credentials


def is_signed(location: str) -> bool:
    """Return whether `location` contains credentials or a query string, which may hold a signature."""
    return redact_location(location) != location


def get_filesystem(location: str, *, anonymous: bool = False) -> Any:
    """Return the fsspec file system for `location`.

    S3 credentials and the endpoint come from the calling process's standard AWS configuration chain.
    """
    if not is_remote(location):
        return fsspec.filesystem("file")
    if location.startswith("s3://"):
        # Cached listings hide other writers' changes, and read-ahead fetches many times the bytes Parquet needs.
        options = {"use_listings_cache": False, "default_cache_type": "none", "config_kwargs": _get_retry_config()}
        return S3Client(**options, **({"anon": True} if anonymous else {}))
    if is_http(location):
        # Large downloads need an unlimited total time, so only connecting and each read have a timeout.
        timeout = ClientTimeout(total=None, sock_connect=60, sock_read=READ_TIMEOUT_SECONDS)
        return HttpClient(
            encoded=True,
            retries=MAX_ATTEMPTS - 1,
            retry_wait=HTTP_RETRY_DELAY_SECONDS,
            client_kwargs={"trust_env": True, "timeout": timeout},
        )
    raise InputError(f"{location.partition(':')[0]}:// is not supported. Use a local path, s3:// or https://.")


def call_with_input_filesystem[Result](location: str, action: Callable[[Any], Result]) -> Result:
    """Return `action(fs)` for the file system of `location`.

    If S3 credentials are missing or rejected, the call is retried anonymously, since the bucket may be public.
    """
    if not location.startswith("s3://"):
        return action(get_filesystem(location))

    try:
        return action(get_filesystem(location))
    except (PermissionError, NoCredentialsError) as signed_error:
        try:
            return action(get_filesystem(location, anonymous=True))
        except PermissionError:
            raise signed_error from None


def list_files(fs: Any, location: str) -> dict[str, dict[str, Any]]:
    """Return the fsspec details of every file under `location`, keyed by relative path."""
    root = fs._strip_protocol(location).rstrip("/")
    return {path[len(root) + 1 :]: info for path, info in fs.find(root, detail=True).items() if path != root}


@contextmanager
def stage_output_file(location: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a local path to write, which replaces `location` only if the block exits without an exception."""
    target = resolve_location(os.fspath(location))
    local_path = Path(target)
    if is_remote(target):
        with _create_temporary_path(target.rpartition("/")[2]) as path:
            yield path
            get_filesystem(target).put_file(str(path), target)
    elif local_path.is_dir():
        raise InputError(f"{target} is a directory. Specify the path of an output file.")
    elif local_path.exists() and not local_path.is_file():
        yield local_path  # a pipe or device is written to, never replaced
    else:
        _make_directory(local_path.parent)
        with _create_temporary_path(local_path.name, local_path.parent) as path:
            yield path
            path.replace(local_path)


def _get_retry_config() -> dict[str, Any]:
    """Return botocore options that retry for about 15 s (its default is under 1 s), unless the user set retries."""
    user_settings = {"AWS_MAX_ATTEMPTS", "AWS_RETRY_MODE"} & os.environ.keys()
    return {} if user_settings else {"retries": {"mode": "legacy", "total_max_attempts": MAX_ATTEMPTS}}


@contextmanager
def _create_temporary_path(name: str, parent: Path | None = None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=".gwasprio-", dir=parent) as directory:
        yield Path(directory, name)


def _make_directory(directory: Path) -> None:
    for ancestor in (directory, *directory.parents):
        if ancestor.is_file():
            raise InputError(f"{ancestor} is a file, not a directory. Specify another output directory.")
    directory.mkdir(parents=True, exist_ok=True)
