"""Plans how a trait's files are read: their column roles, the source of their positions, and their genome build."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import builds
from gwasprio_dask.formats.liftover import Chain, read_chain
from gwasprio_dask.formats.sumstats import identifiers
from gwasprio_dask.formats.sumstats.columns.roles import ColumnMapping, choose_columns
from gwasprio_dask.formats.sumstats.consistency import check_consistency
from gwasprio_dask.formats.sumstats.files import StudyFile, open_study_files
from gwasprio_dask.formats.sumstats.positions import VariantMap, load_hapmap3, read_variant_map
from gwasprio_dask.formats.sumstats.rows import BlockCleaner
from gwasprio_dask.formats.text.reader import PendingBlock
from gwasprio_dask.genome import Build


@dataclass
class ReadPlan:
    """The cleaner of each file of a trait, and the messages collected while reading."""

    name: str
    cleaners: list[BlockCleaner]
    declared_build: Build | None
    notes: list[str] = field(default_factory=list)
    passed_checks: list[str] = field(default_factory=list)

    def open_blocks(self, cleaner: BlockCleaner) -> tuple[BlockCleaner, Iterator[PendingBlock]]:
        """Check the columns on a file's first block, and return the updated cleaner and all of the file's blocks."""
        source = cleaner.source
        blocks = source.read(cleaner.columns.get_types(source))
        pending = next(blocks, None)
        if pending is None:
            return cleaner, blocks
        first_block = pending()
        report = check_consistency(source, cleaner.columns, first_block)
        self.notes += report.notes
        self.passed_checks += report.passed_checks
        return replace(cleaner, columns=report.columns), itertools.chain([lambda: first_block], blocks)

    def choose_build(self, evidence: Mapping[str, builds.BuildEvidence]) -> tuple[Build, str]:
        """Return the build of the stored positions, and a description of how it was determined."""
        first_cleaner = self.cleaners[0]
        if first_cleaner.chain:
            build = builds.resolve_build(
                self.name, evidence, self.declared_build, first_cleaner.chain.target, lifted=True
            )[0]
            return build, f"lifted with {first_cleaner.chain.name}"
        if first_cleaner.variant_map and first_cleaner.variant_map.build:
            build = builds.resolve_build(self.name, evidence, self.declared_build, first_cleaner.variant_map.build)[0]
            return build, "positions of the rsIDs in HapMap 3"
        metadata = [cleaner.source.metadata for cleaner in self.cleaners]
        if unsupported := next((part.unsupported_build for part in metadata if part.unsupported_build), None):
            raise InputError(
                f"{self.name} is in build {unsupported} by its own metadata. Convert it with --liftover CHAIN."
            )
        metadata_builds = {part.build for part in metadata if part.build}
        if len(metadata_builds) > 1:
            raise InputError(f"{self.name} mixes genome builds by its own metadata. Convert its parts to one build.")
        layout_build = first_cleaner.columns.layout.default_build
        return builds.resolve_build(
            self.name, evidence, self.declared_build, next(iter(metadata_builds), None), layout_build
        )


def build_read_plan(
    files: Sequence[Path],
    build: Build | None,
    overrides: Mapping[str, str],
    variant_map: Path | None,
    liftover: Path | None,
) -> ReadPlan:
    name = files[0].name + (f" (with {len(files) - 1} more)" if len(files) > 1 else "")
    mapped_files = [(source, choose_columns(source, overrides)) for path in files for source in open_study_files(path)]
    chain = read_chain(liftover) if liftover else None
    if chain and build and chain.target and build != chain.target:
        raise InputError(
            f"{chain.name} converts to {chain.target}, not {build}."
            " With --liftover, --build is the build of the result: correct or omit it."
        )

    plan = ReadPlan(name, [], build)
    positions = None
    if variant_map and any("pos" not in columns.roles for _, columns in mapped_files):
        positions = read_variant_map(variant_map)
    elif variant_map:
        plan.notes.append(f"{variant_map.name} was not needed: the positions are the file's own.")
    elif all(_has_only_rsids(source, columns) for source, columns in mapped_files):
        target_build = build or (chain.target if chain else None)
        positions = load_hapmap3(target_build or "GRCh37")
        chain = None  # the built-in positions are in that build already
    for source, columns in mapped_files:
        plan.cleaners.append(BlockCleaner(source, _assign_locus_role(source, columns, positions), positions, chain))

    if chain and _is_in_target_build(plan.cleaners, chain):
        plan.notes.append(f"The study is in {chain.target} already, so {chain.name} was not applied to it.")
        plan.cleaners = [replace(cleaner, chain=None) for cleaner in plan.cleaners]
    return plan


def _has_only_rsids(source: StudyFile, columns: ColumnMapping) -> bool:
    if "pos" in columns.roles:
        return False
    locus_ids = source.sample.get(columns.roles.get("locus", ""), [])
    return sum(map(identifiers.is_locus_id, locus_ids)) * 2 <= len(source.head)


def _assign_locus_role(source: StudyFile, columns: ColumnMapping, positions: VariantMap | None) -> ColumnMapping:
    """Add the `locus` role to a file without positions, because IDs beyond the sample may encode them.

    The role is removed when the built-in map is used, because the build of such IDs would be unknown.
    """
    if "pos" in columns.roles:
        return columns
    roles = {"locus": columns.roles["id"]} | dict(columns.roles)
    if positions and positions.build:
        del roles["locus"]
    return replace(columns, roles=roles)


def _is_in_target_build(cleaners: Sequence[BlockCleaner], chain: Chain) -> bool:
    """Return whether the study is already in the target build of `chain`.

    Build markers in the first block decide, then the metadata. Without either, the result is False.
    """
    evidence = builds.BuildEvidence()
    for cleaner in cleaners:
        if first_block := next(cleaner.source.read(cleaner.columns.get_types(cleaner.source)), None):
            evidence += cleaner.clean_block(first_block).counters.source_build_evidence
        if evidence.matched_builds:
            return evidence.matched_builds == (chain.target,)
    return chain.target is not None and all(cleaner.source.metadata.build == chain.target for cleaner in cleaners)
