"""Reads and writes `lake.json`, which marks a location as a lake and records its format version."""

from gwasprio_dask.errors import LakeError
from gwasprio_dask.lake.layout import FORMAT_KEY, FORMAT_VERSION, MANIFESTS_DIRECTORY, parse_dataset
from gwasprio_dask.lake.manifests import Record
from gwasprio_dask.lake.store import CorruptFileError, Store


class FormatMarker(Record, frozen=True):
    """The content of `lake.json`."""

    format: int
    migrating: bool = False

    @property
    def is_current(self) -> bool:
        return self.format == FORMAT_VERSION and not self.migrating

    @property
    def may_have_format_1_files(self) -> bool:
        """Only a migration from format 1 takes several steps, and so sets `migrating`."""
        return self.format == 1 or self.migrating


def read_marker(store: Store) -> FormatMarker | None:
    """Return the format marker, or None if `store` holds no lake."""
    content = store.read(FORMAT_KEY)
    try:
        marker = FormatMarker.model_validate_json(content or b"")
    except ValueError:
        if any(map(parse_dataset, store.list_sizes(MANIFESTS_DIRECTORY))):
            # Another process may have created the lake since the first read.
            if store.read(FORMAT_KEY) != content:
                return read_marker(store)
            raise CorruptFileError(store, FORMAT_KEY, "is missing" if content is None else "is unreadable") from None
        if content is None:
            return None
        raise LakeError(
            f"{store.get_url(FORMAT_KEY)} is not gwasprio's. Choose another directory for the lake."
        ) from None
    if marker.format > FORMAT_VERSION:
        raise LakeError(
            f"The lake at {store.root} has format {marker.format}, and this gwasprio reads up to"
            f" {FORMAT_VERSION}. Upgrade gwasprio."
        )
    return marker


def write_marker(store: Store, *, migrating: bool = False) -> None:
    store.write(FORMAT_KEY, FormatMarker(format=FORMAT_VERSION, migrating=migrating).model_dump_json().encode())


def require_lake(store: Store) -> FormatMarker:
    marker = read_marker(store)
    if marker is None:
        raise LakeError(f"There is no lake at {store.root}. `gwasprio run --lake` creates one.")
    return marker
