"""The key layout of a lake. All keys are relative to its root, so a lake can be copied."""

import hashlib
import json
import re
import sys
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from typing import Any
from unicodedata import normalize
from urllib.parse import quote, unquote

from gwasprio_dask.errors import InputError

FORMAT_VERSION = 3
FORMAT_KEY = "lake.json"
CURRENT_KEY = "current/current.parquet"
REPORT_INDEX_KEY = "reports/index.html"
INLINE_INPUT_PREFIX = "inputs/gwasprio-"  # then DIGEST/NAME.parquet: an annotation passed as a Python object
MANIFESTS_DIRECTORY = "manifests"
_BACKUPS_DIRECTORY = f"{MANIFESTS_DIRECTORY}/spares"

# For each kind of dataset: the top-level directories (trees) of its Parquet files, and its partition keys.
TREES = {
    "results": ("results", "loci", "enrichment", "points", "pairs"),
    "sumstats": ("sumstats", "rejected"),
    "annotations": ("annotations",),
    "genes": ("genes", "enrichment_tests", "candidate_genes", "top_genes"),
}
SINGLE_FILE_TREES = ("loci", "enrichment", "points", "pairs", "rejected", *TREES["genes"])
PARTITION_KEYS = {
    "results": ("method", "trait", "run"),
    "sumstats": ("trait", "version"),
    "annotations": ("kind", "id"),
    "genes": ("trait", "analysis"),
}

_MAX_TRAIT_NAME_BYTES = 200
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# Exactly what Hive, Spark and Trino escape. They decode each %XX to one character, so an encoded ö would come back
# as two, and Trino finds a directory only if its name uses the same escaping as Trino.
_HIVE_ESCAPES = {ord(character): f"%{ord(character):02X}" for character in "\"#%'*/:=?\\{[]^"}

_CONTENT_ID_PATTERN = "r[0-9a-f]{15}"
_PART_FILE_PATTERN = r"(chrom=\w+/)?part-0\.parquet"
_DATA_FILE_PATTERNS = dict.fromkeys(TREES, _PART_FILE_PATTERN) | {"annotations": r"[^/]+\.parquet"}


def compute_content_id(content: Any) -> str:
    """Return a short hash of `content`. It starts with a letter, so no engine parses it as a number."""
    return "r" + hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:15]


def escape_partition_value(name: str) -> str:
    """Escape `name` for use as a Hive partition value."""
    return name.translate(_HIVE_ESCAPES)


def escape_file_name(name: str) -> str:
    """Percent-encode `name` for use in the file name of a report, figure or export."""
    return quote(name, safe="")


def check_trait_name(name: str) -> None:
    encoding = sys.getfilesystemencoding()
    if encoding != "utf-8" and not name.isascii():
        raise InputError(
            f"{name!a} cannot name a trait while file names are encoded as {encoding}: a lake's paths are UTF-8."
            " Set PYTHONUTF8=1 or use a UTF-8 locale."
        )
    if not name.strip() or not name.isprintable() or name == _HIVE_NULL:
        raise InputError(f"{name!r} cannot name a trait. Use one or more printable characters.")
    if (byte_count := len(escape_file_name(name))) > _MAX_TRAIT_NAME_BYTES:
        raise InputError(
            f"{name!r} cannot name a trait: it takes {byte_count} bytes in a file name, and the limit is"
            f" {_MAX_TRAIT_NAME_BYTES}. ASCII letters, digits and _.-~ take 1 byte, and other characters 3 to 12."
        )


def fold_case(name: str) -> str:
    return normalize("NFC", name).casefold()


def check_case_collision(name: str, other_names: Collection[str]) -> None:
    """Raise InputError if `name` would share its paths with another trait on a disk that ignores case."""
    for other in other_names:
        if other != name and fold_case(other) == fold_case(name):
            raise InputError(
                f"The trait names {name!r} and {other!r} differ only in case, so their reports and exports collide on"
                f" macOS and Windows. Use {other!r} for the same trait, or choose a distinct name."
            )


@dataclass(frozen=True, order=True)
class Dataset:
    """Identifies a set of immutable Parquet files and their manifest. `values` are its partition values."""

    kind: str
    values: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.kind}/{self.partition}"

    @property
    def labels(self) -> dict[str, str]:
        return dict(zip(PARTITION_KEYS[self.kind], self.values, strict=True))

    @property
    def trait(self) -> str | None:
        return self.labels.get("trait")

    @property
    def partition(self) -> str:
        return "/".join(f"{key}={escape_partition_value(value)}" for key, value in self.labels.items())

    @property
    def manifest_key(self) -> str:
        return f"{MANIFESTS_DIRECTORY}/{self}.json"

    def get_directory(self, tree: str) -> str:
        return f"{tree}/{self.partition}"

    def get_chromosome_key(self, chrom: str) -> str:
        return f"{self.get_directory(self.kind)}/chrom={chrom}/part-0.parquet"

    def get_file_key(self, tree: str, name: str = "part-0") -> str:
        return f"{self.get_directory(tree)}/{name}.parquet"

    def resolve_key(self, name: str) -> str:
        """Return the key of the file that the manifest lists as `name`: the inverse of `get_relative_name`."""
        tree, relative_path = name.split("/", 1)
        return f"{self.get_directory(tree)}/{relative_path}"

    def get_relative_name(self, key: str) -> str:
        """Return `key` without its partition directories, as the manifest lists it."""
        tree, *_, relative_path = key.split("/", len(self.values) + 1)
        return f"{tree}/{relative_path}"

    def is_canonical_key(self, key: str) -> bool:
        """Return whether `key`, a file of this dataset, uses the current format's escaping of partition values."""
        return key in (
            self.manifest_key,
            get_backup_key(self.manifest_key),
            self.resolve_key(self.get_relative_name(key)),
        )

    def replace_labels(self, **labels: str) -> Dataset:
        return Dataset(self.kind, tuple((self.labels | labels).values()))


def make_run_dataset(method: str, trait: str, run: str) -> Dataset:
    return Dataset("results", (method, trait, run))


def make_sumstats_dataset(trait: str, version: str) -> Dataset:
    return Dataset("sumstats", (trait, version))


def make_genes_dataset(trait: str, analysis: str) -> Dataset:
    return Dataset("genes", (trait, analysis))


def get_backup_key(key: str) -> str:
    """Return the key of the backup copy of a manifest or of the catalog."""
    return f"{_BACKUPS_DIRECTORY}/{key.removeprefix(f'{MANIFESTS_DIRECTORY}/')}"


def parse_dataset(key: str) -> Dataset | None:
    """Return the dataset of a data file or manifest, or None if `key` does not follow the layout exactly."""
    for kind in TREES:
        if match := _compile_key_pattern(kind).fullmatch(key):
            return Dataset(kind, tuple(unquote(match[name]) for name in PARTITION_KEYS[kind]))
    return None


def get_report_key(trait: str) -> str:
    return f"reports/traits/{escape_file_name(trait)}.html"


@cache
def _compile_key_pattern(kind: str) -> re.Pattern[str]:
    *leading_keys, id_key = PARTITION_KEYS[kind]
    partition = (
        "".join(f"{key}=(?P<{key}>[^/]+)/" for key in leading_keys) + f"{id_key}=(?P<{id_key}>{_CONTENT_ID_PATTERN})"
    )
    directories = "|".join([f"(?P<manifest>{MANIFESTS_DIRECTORY}|{_BACKUPS_DIRECTORY})/{kind}", *TREES[kind]])
    return re.compile(rf"(?:{directories})/{partition}(?(manifest)\.json|/{_DATA_FILE_PATTERNS[kind]})")
