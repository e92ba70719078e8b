"""Opens a study's files, and reads their metadata from a GWAS-SSF sidecar or from comments above the header."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

lazy import yaml

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import builds
from gwasprio_dask.formats.tables import TableFile, open_tables
from gwasprio_dask.genome import Build

_BUILD_COMMENT = re.compile(r"#+ *(contig|reference|genome|assembly|build)", re.IGNORECASE)


@dataclass(frozen=True)
class Metadata:
    build: Build | None = None
    zero_based: bool = False
    unsupported_build: str | None = None


@dataclass(frozen=True)
class StudyFile(TableFile):
    metadata: Metadata = field(kw_only=True)


def open_study_files(path: Path) -> list[StudyFile]:
    tables = open_tables(path)
    if path.is_dir() and tables[0].is_text:  # text files in one directory may be different traits
        raise InputError(f"{path.name} is a directory without Parquet files. List text files individually.")
    return [StudyFile(**vars(table), metadata=read_metadata(table.path, table.preamble)) for table in tables]


def get_sidecar_name(file_name: str) -> str:
    """Return the name of the GWAS-SSF metadata file that belongs to `file_name`."""
    return f"{file_name}-meta.yaml"


def read_metadata(path: Path, preamble: Iterable[str]) -> Metadata:
    sidecar = path.with_name(get_sidecar_name(path.name))
    if not sidecar.is_file():
        return Metadata(builds.parse_build_name(" ".join(filter(_BUILD_COMMENT.match, preamble))))
    fields = _read_sidecar(sidecar)
    _verify_checksum(path, fields.get("data_file_md5sum", "").lower())
    assembly = fields.get("genome_assembly", "")
    return Metadata(
        builds.parse_build_name(assembly),
        zero_based=fields.get("coordinate_system", "").startswith("0"),
        unsupported_build=assembly if re.search("(NCBI|GRCh)3[3-6]|hg1[5-8]", assembly, re.IGNORECASE) else None,
    )


def _read_sidecar(sidecar: Path) -> dict[str, str]:
    try:
        fields = yaml.load(sidecar.read_bytes(), yaml.BaseLoader)
    except yaml.YAMLError:
        fields = None
    if not isinstance(fields, dict):
        raise InputError(f"{sidecar.name} is not GWAS-SSF metadata in YAML. Correct or remove it.")
    return {key: value for key, value in fields.items() if isinstance(value, str)}


def _verify_checksum(path: Path, expected: str) -> None:
    if not re.fullmatch("[0-9a-f]{32}", expected):
        return
    with path.open("rb") as file:
        actual = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    if actual != expected:
        raise InputError(
            f"{path.name} is truncated, corrupt or edited: its MD5 checksum is {actual}, but"
            f" {get_sidecar_name(path.name)} gives {expected}. Download it again, or remove data_file_md5sum if you"
            " edited the file."
        )
