"""The lake's copy of each trait's known loci, which every later report and locus table uses.

The list that was given last replaces the copy. It is no input of a run, so it is not a dataset.
"""

import hashlib
import json
from contextlib import suppress

from pydantic import TypeAdapter

from gwasprio_dask.errors import LakeError
from gwasprio_dask.genome import Build
from gwasprio_dask.lake.layout import MANIFESTS_DIRECTORY, escape_file_name
from gwasprio_dask.lake.store import Json, Store
lazy from gwasprio_dask.loci.known import KnownVariants


def write_known_loci(store: Store, trait: str, known: KnownVariants, source: Json | None = None) -> None:
    """Store `known` for `trait`. `source` identifies the input of the `run` that read it, if one did."""
    record = {"source": source or {}, "known": TypeAdapter(KnownVariants).dump_python(known, mode="json")}
    store.write_json(_get_key(trait), record)


def read_known_loci(store: Store, trait: str, build: Build) -> KnownVariants | None:
    """Return the stored known loci of `trait` in `build`, or None if it has none."""
    if (content := store.read(_get_key(trait))) is None:
        return None
    try:
        known = TypeAdapter(KnownVariants).validate_python(json.loads(content)["known"])
    except (ValueError, LookupError, TypeError) as error:
        raise LakeError(
            f"{store.get_url(_get_key(trait))} is unreadable. Pass the known loci of {trait} to `gwasprio report"
            " --known` again, or delete that file."
        ) from error
    return known.convert_to_build(build)


def read_known_source(store: Store, trait: str) -> Json:
    """Return the `source` that was stored with the known loci of `trait`, or {} if there is no readable copy."""
    with suppress(ValueError, LookupError, TypeError):
        return dict(json.loads(store.read(_get_key(trait)) or b"")["source"])
    return {}


def hash_known_loci(store: Store, trait: str) -> str | None:
    content = store.read(_get_key(trait))
    return None if content is None else hashlib.sha256(content).hexdigest()


def move_known_loci(store: Store, old_trait: str, new_trait: str) -> None:
    if (content := store.read(_get_key(old_trait))) is not None:
        # Deleting first keeps the copy if the keys differ only in case and the file system ignores case.
        delete_known_loci(store, old_trait)
        store.write(_get_key(new_trait), content)


def delete_known_loci(store: Store, trait: str) -> None:
    store.delete([_get_key(trait)])


def _get_key(trait: str) -> str:
    return f"{MANIFESTS_DIRECTORY}/known/{escape_file_name(trait)}.json"
