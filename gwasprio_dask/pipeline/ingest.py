"""Converts a trait's files into a version of its summary statistics, unless they would replace another study."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import pyarrow.parquet as pq

from gwasprio_dask.errors import InputError
from gwasprio_dask.genome import BUILDS, Build
from gwasprio_dask.lake import sources
from gwasprio_dask.lake.catalog import TraitSnapshot
from gwasprio_dask.lake.datasets import DatasetIndex
from gwasprio_dask.lake.layout import compute_content_id, make_sumstats_dataset
from gwasprio_dask.lake.manifests import InputRecord, PValueSummary, SumstatsManifest, finalise_dataset
from gwasprio_dask.lake.sources import InputSource, get_file_name
from gwasprio_dask.lake.store import Store
from gwasprio_dask.pipeline.annotations import hash_builtin_data
from gwasprio_dask.pipeline.outcomes import State
from gwasprio_dask.settings import Trait
lazy from gwasprio_dask.formats.sumstats import convert_sumstats
lazy from gwasprio_dask.stats.pvalues import summarise_p_values

# Increment it with any change that alters what a file is read as.
INGEST_VERSION = 4

_MAX_LISTED_LOCATIONS = 3
_MAX_LOST_SHARE = 0.1
# A file cut within its last chromosome loses few rows overall. A small chromosome's count is too noisy to judge.
_MAX_LOST_CHROMOSOME_SHARE = 0.5
_MIN_CHROMOSOME_VARIANTS = 100


@dataclass(frozen=True)
class IngestedTrait:
    """A trait after its ingest. Only in a dry run is its state `planned`, and then it has no manifest."""

    trait: Trait
    state: State
    manifest: SumstatsManifest | None
    files: list[InputRecord]
    """Their current locations. The manifest has their locations when they were first read."""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class TraitInputs:
    """Everything that decides what is ingested."""

    trait: Trait
    sources: dict[str, InputSource]
    """By role: "file 0", "metadata 0", "liftover"."""
    previous: TraitSnapshot | None
    """What the files would replace. None for a new trait, and with --replace."""

    @property
    def is_hashed(self) -> bool:
        return all(source.digest for source in self.sources.values())

    @property
    def files(self) -> list[InputRecord]:
        return [source.to_record() for role, source in self.sources.items() if role.startswith("file")]

    def read_digests(self) -> TraitInputs:
        return replace(
            self, sources={role: sources.fetch_and_hash_source(source) for role, source in self.sources.items()}
        )

    def compute_version(self, build: Build) -> str:
        """The version is the same whether `build` was declared or inferred, and in any order of the files."""
        digests = sorted((role.split()[0], source.digest) for role, source in self.sources.items())
        reference_data = hash_builtin_data("build_markers*", "hapmap*")
        return compute_content_id([INGEST_VERSION, reference_data, build, dict(self.trait.settings.columns), digests])

    def find_ingested(self, datasets: DatasetIndex) -> IngestedTrait | None:
        """Return what the lake already holds of these inputs. Raise InputError if they may not replace `previous`."""
        check_replacement(self.trait, self.previous, self.files)
        builds = [self.trait.settings.build] if self.trait.settings.build else BUILDS
        candidates = [make_sumstats_dataset(self.trait.name, self.compute_version(build)) for build in builds]
        stored = [datasets.get_complete_manifest(dataset, SumstatsManifest) for dataset in candidates]
        manifest = max(filter(None, stored), key=lambda manifest: manifest.created, default=None)
        if manifest is None:
            return None
        _check_chromosomes(self, manifest.variants)
        check_variant_loss(datasets, self.trait, self.previous, self.files, manifest.variants)
        return IngestedTrait(self.trait, "unchanged", manifest, self.files)


def ingest_trait(store: Store, inputs: TraitInputs, thread_count: int) -> IngestedTrait:
    """A task. Nothing is written to the lake until the whole input has been accepted."""
    start_time = time.perf_counter()
    with store.create_scratch_directory() as scratch:
        # A file and its metadata share a number, and so a directory.
        paths = {
            role: sources.fetch_source(source, scratch / "inputs" / role.split()[-1])
            for role, source in inputs.sources.items()
        }
        hashed_sources = {role: sources.hash_source(source, paths[role]) for role, source in inputs.sources.items()}
        inputs = replace(inputs, sources=hashed_sources)
        ingested = inputs.find_ingested(DatasetIndex(store))
        if ingested is None:
            manifest = _convert_files(store, inputs, paths, scratch, thread_count, start_time)
            ingested = IngestedTrait(inputs.trait, "computed", manifest, inputs.files)
    for source in inputs.sources.values():
        sources.cache_source_digest(store, source)
    return ingested


def _convert_files(
    store: Store, inputs: TraitInputs, paths: dict[str, Path], scratch: Path, thread_count: int, start_time: float
) -> SumstatsManifest:
    output_directory, trait = scratch / "converted", inputs.trait
    summary = convert_sumstats(
        [path for role, path in paths.items() if role.startswith("file")],
        output_directory,
        scratch_directory=scratch,
        build=trait.settings.build,
        columns=trait.settings.columns,
        variant_map=paths.get("variant_map"),
        liftover=paths.get("liftover"),
        threads=thread_count,
        on_written=store.flush if thread_count > 1 else None,  # other threads go on while one waits for the disk
    )
    for source in inputs.sources.values():
        sources.check_unchanged(source)
    _check_chromosomes(inputs, summary.variants)
    check_variant_loss(DatasetIndex(store), trait, inputs.previous, inputs.files, summary.variants)

    dataset = make_sumstats_dataset(trait.name, inputs.compute_version(summary.build))
    outputs = {dataset.get_chromosome_key(chrom): output_directory / f"{chrom}.parquet" for chrom in summary.variants}
    p_values = summarise_p_values(
        pq.ParquetFile(path).read(["neg_log10_p"], use_threads=False)[0].to_numpy() for path in outputs.values()
    )
    outputs[dataset.get_file_key("rejected")] = output_directory / "rejected.parquet"
    store.put_files(outputs)
    manifest = SumstatsManifest(
        **summary.model_dump(),
        trait=trait.name,
        version=dataset.labels["version"],
        reader=INGEST_VERSION,
        inputs={role: source.to_record() for role, source in inputs.sources.items()},
        column_overrides=dict(trait.settings.columns),
        p_values=PValueSummary(**asdict(p_values)),
        seconds=round(time.perf_counter() - start_time, 3),
    )
    return finalise_dataset(store, dataset, manifest, list(outputs))


def check_replacement(trait: Trait, previous: TraitSnapshot | None, files: Sequence[InputRecord]) -> None:
    """Raise InputError if `files` lack a part of `previous`, or are another study under a name taken from a file.

    A file stays the same one if it is updated in place, or moved unchanged.
    """
    if previous is None:
        return
    kept, removed = _partition_kept_and_removed(previous.files, files)
    if kept and removed and len(_list_parts(files)) < len(kept) + len(removed):
        raise _make_removed_part_error(trait, removed)
    old_locations, new_locations = [file.location for file in previous.files], [file.location for file in files]
    if not kept and set(old_locations).isdisjoint(new_locations) and not trait.has_explicit_name:
        raise InputError(
            f"the lake's trait {trait.name!r} came from {_format_locations(old_locations)}, and"
            f" {_format_locations(new_locations)} is another study. Give it a name of its own with --trait NAME, or"
            " pass --replace to replace that trait."
        )


def check_variant_loss(
    datasets: DatasetIndex,
    trait: Trait,
    previous: TraitSnapshot | None,
    files: Sequence[InputRecord],
    variant_counts: Mapping[str, int],
) -> None:
    """Raise InputError if new content lacks a chromosome of `previous` or many of its variants, as a cut file does."""
    if previous is None or {file.sha256 for file in previous.files} == {file.sha256 for file in files}:
        return
    manifest = datasets.get_readable_manifest(make_sumstats_dataset(trait.name, previous.version), SumstatsManifest)
    old_counts = manifest.variants if manifest else dict.fromkeys(previous.chromosomes, 0)
    if loss := _describe_variant_loss(old_counts, variant_counts):
        raise InputError(
            f"{_format_locations([file.location for file in files])} has {loss} the lake's version of {trait.name!r},"
            " so it may be truncated. Restore it, or pass --replace to publish it on purpose."
        )


def _describe_variant_loss(old_counts: Mapping[str, int], new_counts: Mapping[str, int]) -> str | None:
    if missing := [chrom for chrom in old_counts if chrom not in new_counts]:
        return f"no variants on chromosome {', '.join(missing)}, unlike"
    old_total, new_total = sum(old_counts.values()), sum(new_counts.values())
    if new_total < (1 - _MAX_LOST_SHARE) * old_total:
        return f"{new_total:,} variants, against {old_total:,} in"
    for chrom, old_count in old_counts.items():
        if old_count >= _MIN_CHROMOSOME_VARIANTS and new_counts[chrom] < (1 - _MAX_LOST_CHROMOSOME_SHARE) * old_count:
            return f"{new_counts[chrom]:,} variants on chromosome {chrom}, against {old_count:,} in"
    return None


def _check_chromosomes(inputs: TraitInputs, chromosomes: Collection[str]) -> None:
    """A glob can lose one part as it gains another, and a new release in another directory can lack one."""
    if inputs.previous is None or set(inputs.previous.chromosomes) <= set(chromosomes):
        return
    kept, removed = _partition_kept_and_removed(inputs.previous.files, inputs.files)
    if not kept:
        names = set(map(get_file_name, _list_parts(inputs.files)))
        kept = [part for part in removed if get_file_name(part) in names]
        removed = [part for part in removed if part not in kept]
    if kept and removed:
        raise _make_removed_part_error(inputs.trait, removed)


def _make_removed_part_error(trait: Trait, removed: list[str]) -> InputError:
    return InputError(
        f"{_format_locations(removed)} was part of {trait.name!r}, and is not among its files now. Restore it, or pass"
        " --replace to drop it on purpose."
    )


def _list_parts(files: Sequence[InputRecord]) -> list[str]:
    """Return the location of each file, or of each of its parts if it is a directory."""
    locations: list[str] = []
    for file in files:
        locations += [f"{file.location}/{part}" for part in file.parts] or [file.location]
    return locations


def _partition_kept_and_removed(
    old_files: Sequence[InputRecord], new_files: Sequence[InputRecord]
) -> tuple[list[str], list[str]]:
    """Split the parts of `old_files` by whether `new_files` have them, by location or by content."""
    new_digests = {file.sha256 for file in new_files}
    moved_files = [file for file in old_files if file.sha256 in new_digests]
    present, old_parts = {*_list_parts(new_files), *_list_parts(moved_files)}, _list_parts(old_files)
    return [part for part in old_parts if part in present], [part for part in old_parts if part not in present]


def _format_locations(locations: list[str]) -> str:
    unlisted_count = len(locations) - _MAX_LISTED_LOCATIONS
    return ", ".join(locations[:_MAX_LISTED_LOCATIONS]) + (f" and {unlisted_count} more" if unlisted_count > 0 else "")
