"""Find the genome build in a column name, such as hg19_pos, or in the cells of a column, such as `genome`."""

import re
from collections.abc import Iterable

BUILD_COLUMNS = ("build", "genome", "assembly", "genomebuild", "genomeassembly", "ncbibuild", "referencegenome")
OLD_BUILD = "NCBI36"
"""Stands for every build before GRCh37."""

_BUILD_NAME = re.compile(
    r"(?:grch|ncbi|hg|build|(?<![a-z])b|(?<=pos)b?|(?<=bp)|(?<=chr))[ _.]?(?P<version>1[6-9]|3[4-8])(?!\d)(?:\.p\d+)?",
    re.IGNORECASE,
)
_BUILDS_BY_VERSION = {"19": "GRCh37", "37": "GRCh37", "38": "GRCh38"}


def split_build_name(name: str) -> tuple[str, str | None]:
    """Return `name` without its builds, and the build if it names exactly one: GRCh37, GRCh38 or `OLD_BUILD`."""
    matches = [match for match in _BUILD_NAME.finditer(name) if _is_build(match)]
    builds = {_BUILDS_BY_VERSION.get(match["version"], OLD_BUILD) for match in matches}
    remainder = _BUILD_NAME.sub(lambda match: "" if _is_build(match) else match[0], name)
    return remainder, builds.pop() if len(builds) == 1 else None


def parse_build_cell(cell: str) -> str | None:
    """Return the build of a cell in one of `BUILD_COLUMNS`, which may be a bare version such as 38."""
    return split_build_name(f"hg{cell}" if cell.isdigit() else cell)[1]


def are_build_names(cells: Iterable[str]) -> bool:
    """Return whether there are `cells`, and each one is only the name of a build."""
    parts = [split_build_name(cell) for cell in set(cells)]
    return bool(parts) and all(build and not remainder.strip("/() ") for remainder, build in parts)


def _is_build(match: re.Match[str]) -> bool:
    """Versions 16 to 19 are UCSC's, so chr19 and B19 name no build."""
    return match["version"] >= "34" or match[0].lower().startswith("hg")
