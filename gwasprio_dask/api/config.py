"""Convert keyword arguments and TOML configuration files into validated settings and traits."""

import difflib
import fnmatch
import glob
import os
import re
import tomllib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any
from unicodedata import normalize

from pydantic import TypeAdapter, ValidationError

from gwasprio_dask.api.dataframes import ensure_list
from gwasprio_dask.api.lake import normalise_trait_name
from gwasprio_dask.errors import InputError
from gwasprio_dask.lake.catalog import TraitRequests
from gwasprio_dask.lake.filesystems import call_with_input_filesystem, is_http, is_remote, resolve_location
from gwasprio_dask.lake.layout import check_trait_name
from gwasprio_dask.lake.opening import create_store, read_state_or_empty
from gwasprio_dask.lake.sources import fetch_input_file, get_file_name
from gwasprio_dask.lake.store import Store
from gwasprio_dask.pipeline.publish import SIGNED_SUFFIX
from gwasprio_dask.settings import FILE_SETTINGS, Settings, Trait

_SETTING_NAMES = [setting.name for setting in fields(Settings)]
_LIST_SETTINGS = ("gene_sets", "gene_scores", "tracks", "methods", "related", "known_traits")


@dataclass(frozen=True)
class Config:
    """A parsed configuration file."""

    lake: str
    traits: list[Trait]
    workers: int | None
    scheduler: str | None


def read_config(location: str, lake: str | None, overrides: Mapping[str, Any]) -> Config:
    """Parse the TOML file at `location`. `lake` and `overrides` take precedence over its values.

    Top-level settings are defaults for every `[[trait]]`. Relative paths are resolved against the file's directory.
    """
    base_directory = resolve_location(location).rpartition("/")[0] or "/"
    with fetch_input_file(location) as path:
        try:
            document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            return _parse_config(document, lake, overrides, base_directory)
        except (InputError, tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{path.name}: {_redact_urls(str(error))}") from None
        except RecursionError:
            raise InputError(f"{path.name}: arrays or tables are nested too deeply. No setting nests them.") from None


def make_settings(values: Mapping[str, Any], base_directory: str | None = None) -> Settings:
    """Validate the names and types in `values`, and resolve their paths against `base_directory`."""
    _reject_unknown_keys(values, _SETTING_NAMES)
    try:
        return TypeAdapter(Settings).validate_python(_normalise_values(values, base_directory))
    except ValidationError as error:
        first_error = error.errors()[0]
        value = _redact_urls(repr(first_error["input"]))
        raise InputError(f"{first_error['loc'][0]} cannot be {value}. {first_error['msg']}.") from None


def make_traits(files: Sequence[str], name: str | None, settings: Settings) -> list[Trait]:
    """Return one trait called `name` with all `files` or, if `name` is None, one trait per file."""
    if name is not None:
        return [Trait(name, tuple(files), settings)]
    return [
        Trait(_derive_trait_name(file), (file,), settings, has_explicit_name=False, has_own_known=len(files) == 1)
        for file in files
    ]


def validate_trait_names(traits: Sequence[Trait]) -> None:
    """Raise `InputError` if `traits` is empty, or has an invalid or duplicate name."""
    if not traits:
        raise InputError("No trait was given. Pass summary-statistics files, or --trait for a trait in the lake.")
    for name, count in Counter(trait.name for trait in traits).items():
        check_trait_name(name)
        if count > 1:
            raise InputError(f"{count} traits are named {name!r}. Rename them, or join the files with --trait NAME.")


def _redact_urls(message: str) -> str:
    """Remove the credentials and the query string of every URL that `message` quotes."""
    without_credentials = re.sub(r"(?<=://)\S*@", "", message)
    return re.sub(r"(://[^\s?#]*)[?#]\S*?(?=['\"][]},.]*(\s|$)|\s|$)", r"\1", without_credentials)


def _parse_config(
    document: dict[str, Any], lake: str | None, overrides: Mapping[str, Any], base_directory: str
) -> Config:
    _reject_unknown_keys(document, [*_SETTING_NAMES, "lake", "workers", "scheduler", "trait"])
    configured_lake = _pop_typed_value(document, "lake", str)
    entries = _pop_typed_value(document, "trait", list)
    workers = _pop_typed_value(document, "workers", int)
    scheduler = _pop_typed_value(document, "scheduler", str)
    if configured_lake and not lake:
        lake = resolve_location(configured_lake, base_directory)
    if not lake:
        raise InputError('the file names no lake. Add lake = "..." or pass --lake.')
    if not entries or not all(isinstance(entry, dict) for entry in entries):
        raise InputError("the file lists no traits. Add a [[trait]] table with files = [...].")

    # Paths in `overrides` come from the command line, so they are relative to the working directory.
    overrides = _normalise_values(overrides, None)
    parsed = [trait for entry in entries for trait in _parse_trait_entry(entry, base_directory, lake)]
    traits = [
        replace(
            entry.trait,
            settings=make_settings({**document, **entry.values, **overrides}, base_directory),
            has_own_known=entry.trait.has_own_known and _selects_known_loci(entry.values, overrides),
        )
        for entry in _merge_glob_overrides(parsed)
    ]
    return Config(lake, traits, workers, scheduler)


def _selects_known_loci(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> bool:
    """Return whether a `[[trait]]` table's `values` choose its known loci, and no override replaces that choice."""
    return any(name in values and name not in overrides for name in ("known", "known_traits"))


@dataclass(frozen=True)
class _TraitEntry:
    """A trait without its settings, and the `values` of its `[[trait]]` table."""

    trait: Trait
    values: Mapping[str, Any]
    is_glob_match: bool


def _parse_trait_entry(entry: dict[str, Any], base_directory: str, lake: str) -> list[_TraitEntry]:
    _reject_unknown_keys(entry, [*_SETTING_NAMES, "name", "files"])
    name, patterns = _pop_typed_value(entry, "name", str), ensure_list(entry.pop("files", []))
    if name is None and not patterns:
        raise InputError("each [[trait]] needs files, or the name of a trait in the lake.")
    files = [file for pattern in patterns for file in _expand_pattern(pattern, base_directory, lake, name)]
    has_glob = name is None and any(_is_glob(pattern) for pattern in patterns)
    return [_TraitEntry(trait, entry, has_glob) for trait in make_traits(files, name, Settings())]


def _merge_glob_overrides(entries: list[_TraitEntry]) -> list[_TraitEntry]:
    """Merge each table for one trait into the glob's match of that name, if it gives the same files or none."""
    merged = [entry for entry in entries if entry.is_glob_match]
    glob_indices = {normalize("NFC", entry.trait.name): index for index, entry in enumerate(merged)}
    for entry in (entry for entry in entries if not entry.is_glob_match):
        index = glob_indices.pop(normalize("NFC", entry.trait.name), None)
        if index is not None and entry.trait.files in ((), merged[index].trait.files):
            match = merged[index]
            has_own_known = match.trait.has_own_known or _selects_known_loci(entry.values, {})
            trait = replace(match.trait, has_own_known=has_own_known)
            merged[index] = replace(match, trait=trait, values={**match.values, **entry.values})
        else:
            merged.append(entry)
    names = [entry.trait.name for entry in entries]
    return sorted(merged, key=lambda entry: names.index(entry.trait.name))


def _is_glob(pattern: str) -> bool:
    return not is_http(pattern) and re.search(r"[*?\[]", pattern) is not None


def _expand_pattern(pattern: str, base_directory: str, lake: str, trait_name: str | None) -> list[str]:
    """Return the files that match `pattern`.

    The recorded files of a trait whose files have all been deleted also match, so that it is still reprocessed.
    """
    location = _resolve_path(pattern, base_directory)
    if is_http(location) or not _is_glob(pattern):
        return [location]
    absolute_pattern = resolve_location(pattern, glob.escape(base_directory))
    scheme = "s3://" if is_remote(absolute_pattern) else ""
    matches = call_with_input_filesystem(absolute_pattern, lambda filesystem: filesystem.glob(absolute_pattern))
    existing_files = [scheme + path for path in matches if not path.endswith("-meta.yaml")]
    deleted_files = [
        file
        for file in _list_files_of_unmatched_traits(lake, trait_name, existing_files)
        if fnmatch.fnmatchcase(file, absolute_pattern) and file.count("/") == absolute_pattern.count("/")
    ]
    # A pattern without a match becomes a trait of its own, whose failure does not stop the others.
    return sorted({*existing_files, *deleted_files}) or [absolute_pattern]


def _list_files_of_unmatched_traits(lake: str, trait_name: str | None, existing_files: Sequence[str]) -> list[str]:
    """Return the input files that `lake` records for the traits that have no file in `existing_files`."""
    entries = read_state_or_empty(create_store(lake))[1].traits
    if trait_name is not None:
        if existing_files or trait_name not in entries:
            return []
        return [file.location for file in entries[trait_name].latest.files]
    matched_names = set(map(_derive_trait_name, existing_files))
    return [
        file.location
        for name, entry in entries.items()
        if name not in matched_names
        for file in entry.latest.files
        if _derive_trait_name(file.location) == name
    ]


def _derive_trait_name(file: str) -> str:
    return get_file_name(file).partition(".")[0]


def _normalise_values(values: Mapping[str, Any], base_directory: str | None) -> dict[str, Any]:
    """Drop None values, wrap a single value of a list setting in a list, and make paths absolute."""
    normalised = {name: value for name, value in values.items() if value is not None}
    for name, value in normalised.items():
        if name in _LIST_SETTINGS and name in FILE_SETTINGS:
            normalised[name] = [_resolve_path(item, base_directory) for item in ensure_list(value)]
        elif name in _LIST_SETTINGS:
            normalised[name] = ensure_list(value)
        elif name in FILE_SETTINGS:
            normalised[name] = _resolve_path(value, base_directory)
    return normalised


def _reject_unknown_keys(values: Mapping[str, Any], valid_keys: Sequence[str]) -> None:
    for key in values:
        if key not in valid_keys:
            suggestions = difflib.get_close_matches(key, valid_keys, 1)
            hint = f"Did you mean {suggestions[0]!r}?" if suggestions else f"The settings are: {', '.join(valid_keys)}."
            raise InputError(f"unknown setting {key!r}. {hint}")


def _pop_typed_value(table: dict[str, Any], key: str, expected_type: type) -> Any:
    """Remove `key` from `table`, and return its value or None."""
    value = table.pop(key, None)
    if not isinstance(value, expected_type | None):
        requirement = "written [[trait]]" if expected_type is list else f"of type {expected_type.__name__}"
        raise InputError(f"{key} must be {requirement}, got {value!r}.")
    return value


def _resolve_path(value: Any, base_directory: str | None) -> str:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{_redact_urls(repr(value))} is not a path.")
    return resolve_location(os.fspath(value), base_directory)


# The stored study already reflects the first three. `report` concerns one command, and changes no result.
# The lake keeps the known loci that were given last, which may have been to `report`.
_UNINHERITED_SETTINGS = ("build", "columns", "variant_map", "report", "known", "known_traits")


def merge_recorded_settings(store: Store, trait: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of the trait's latest request, preferably for the requested methods, with `overrides`."""
    state = read_state_or_empty(store)[1]
    requests = state.requests.get(normalise_trait_name(state.traits, trait), TraitRequests()).methods
    overrides = {name: value for name, value in overrides.items() if value is not None}
    same_method = [requests[method] for method in ensure_list(overrides.get("methods", [])) if method in requests]
    latest = max(same_method or requests.values(), key=lambda request: request.asked, default=None)
    recorded = latest.settings if latest else {}
    names = {setting.name for setting in fields(Settings)}.difference(_UNINHERITED_SETTINGS, overrides)
    inherited = {name: value for name, value in recorded.items() if name in names and value is not None}
    for name in FILE_SETTINGS:
        if any(location.endswith(SIGNED_SUFFIX) for location in ensure_list(inherited.get(name, []))):
            raise InputError(
                f"{trait} was last run with a signed URL for {name}, and the lake stores no signature."
                " Pass that setting again, or pass --reset-settings."
            )
    return inherited | overrides
