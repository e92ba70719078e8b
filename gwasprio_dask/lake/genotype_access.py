"""Keeps the lake's copy of an LD panel, which holds individual genotypes, no more accessible than the panel itself."""

import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gwasprio_dask.errors import InputError
from gwasprio_dask.lake.filesystems import is_http, is_remote, is_signed, redact_location
from gwasprio_dask.lake.layout import Dataset
from gwasprio_dask.lake.store import Store

GENOTYPE_KIND = "ld_panel"
OWNER_ONLY_MODE = 0o600


def check_genotype_destination(store: Store, locations: Sequence[str]) -> None:
    """Raise InputError if restricted genotypes would be copied to S3, where an object has no mode of its own."""
    if not is_remote(store.root):
        return
    for location in locations:
        if not _is_public(location) and not location.startswith(store.get_url("")):
            raise InputError(
                f"--ld-panel copies individual genotypes into the lake, and readers of {store.root} may not be allowed"
                f" to read {redact_location(location)}. Use a public panel or a local lake or, if they are allowed,"
                f" upload the panel under {store.get_url('panels/')} and pass that prefix."
            )


def set_genotype_mode(store: Store, dataset: Dataset, locations: Sequence[str]) -> None:
    """Give a public panel's copy the mode of other lake files, and make a world-readable restricted one owner-only."""
    if is_remote(store.root):
        return
    is_public = all(map(_is_public, locations))
    default_mode = stat.S_IMODE(Path(store.get_url(dataset.manifest_key)).stat().st_mode)
    for path in Path(store.get_url(dataset.get_directory("annotations"))).iterdir():
        with suppress(PermissionError):  # only the user who prepared the copy can change its mode
            if is_public:
                path.chmod(default_mode)
            elif path.stat().st_mode & stat.S_IROTH:
                path.chmod(OWNER_ONLY_MODE)


def _is_public(location: str) -> bool:
    """Return whether `location` is an unsigned HTTP URL, or a file that every local user can reach and read."""
    if is_remote(location):
        return is_http(location) and not is_signed(location)
    path = Path(location).resolve()
    is_reachable = all(directory.stat().st_mode & stat.S_IXOTH for directory in path.parents)
    return is_reachable and bool(path.stat().st_mode & stat.S_IROTH)
