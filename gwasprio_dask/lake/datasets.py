"""Looks up the manifests, completeness and dependencies of stored datasets, and writes annotation datasets."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from gwasprio_dask.lake.filesystems import map_concurrently
from gwasprio_dask.lake.genotype_access import GENOTYPE_KIND, OWNER_ONLY_MODE
from gwasprio_dask.lake.layout import MANIFESTS_DIRECTORY, SINGLE_FILE_TREES, TREES, Dataset, parse_dataset
from gwasprio_dask.lake.manifests import MANIFEST_TYPES, GenesManifest, Manifest, RunManifest, read_manifest
from gwasprio_dask.lake.parquet import write_parquet
from gwasprio_dask.lake.store import CorruptFileError, Store

_MAX_BUNDLE_BYTES = 2 << 20


def list_dataset_files(store: Store) -> dict[str, int]:
    """Return the size of every data file and manifest, by key. Other files in the lake belong to the user."""
    directories = [MANIFESTS_DIRECTORY, *(tree for trees in TREES.values() for tree in trees)]
    return {key: size for key, size in store.list_sizes_under(directories).items() if parse_dataset(key)}


@dataclass
class DatasetIndex:
    """A lazy view of the stored datasets, shared by planning, status, gc and verify.

    Manifests are read on demand and cached. A dataset that was found complete is not checked again.
    """

    store: Store
    sizes: dict[str, int] | None = None
    """The result of `list_dataset_files`, if the caller has it. No further listing is then requested."""
    _prefetched_sizes: dict[str, int] = field(default_factory=dict)
    _manifests: dict[Dataset, Manifest] = field(default_factory=dict)
    _complete_datasets: set[Dataset] = field(default_factory=set)

    def prefetch_file_sizes(self) -> None:
        """Cache the file sizes under `SINGLE_FILE_TREES` with one list request per tree, instead of one per dataset."""
        self._prefetched_sizes = self.store.list_sizes_under(SINGLE_FILE_TREES)

    def get_manifest(self, dataset: Dataset) -> Manifest:
        if dataset not in self._manifests:
            self._manifests[dataset] = read_manifest(self.store, dataset.manifest_key, MANIFEST_TYPES[dataset.kind])
        return self._manifests[dataset]

    def get_readable_manifest[ManifestT: Manifest](
        self, dataset: Dataset, manifest_type: type[ManifestT]
    ) -> ManifestT | None:
        """Return the manifest of `dataset`, or None if it is missing or corrupt. Data files are not checked."""
        try:
            manifest = self.get_manifest(dataset)
        except CorruptFileError:
            return None
        assert isinstance(manifest, manifest_type)
        return manifest

    def get_complete_manifest[ManifestT: Manifest](
        self, dataset: Dataset, manifest_type: type[ManifestT]
    ) -> ManifestT | None:
        """Return the manifest of `dataset`, or None if the dataset is missing or damaged and must be computed."""
        return None if self.find_file_errors(dataset) else self.get_readable_manifest(dataset, manifest_type)

    def find_file_errors(self, dataset: Dataset, tree: str | None = None) -> list[CorruptFileError]:
        """Return an error for each file of `dataset` that is missing, has the wrong size or is still unreadable.

        With `tree`, only the files under that top-level directory are checked.
        """
        if dataset in self._complete_datasets:
            return []
        try:
            manifest = self.get_manifest(dataset)
        except CorruptFileError as error:
            return [error]
        files = {name: size for name, size in manifest.files.items() if tree in (None, name.partition("/")[0])}
        sizes, errors = self._get_file_sizes(dataset, files), []
        for name, expected_size in files.items():
            key = dataset.resolve_key(name)
            if key not in sizes:
                errors.append(CorruptFileError(self.store, key, "is missing"))
            elif sizes[key] != expected_size:
                errors.append(
                    CorruptFileError(self.store, key, f"has {sizes[key]:,} bytes instead of {expected_size:,}")
                )
            elif name in manifest.damaged and not self.store.is_valid_parquet(key):  # it may have been restored
                errors.append(CorruptFileError(self.store, key, "is unreadable"))
        if errors:
            self._manifests.pop(dataset, None)  # the dataset may be recomputed
        elif tree is None:
            self._complete_datasets.add(dataset)
        return errors

    def _get_file_sizes(self, dataset: Dataset, files: dict[str, int]) -> dict[str, int]:
        if self.sizes is not None:
            return self.sizes
        # The prefetched listing can only confirm a file: one that it lacks may have been written since.
        expected_sizes = {dataset.resolve_key(name): size for name, size in files.items()}
        confirmed_sizes = {key: size for key, size in expected_sizes.items() if self._prefetched_sizes.get(key) == size}
        directories = {
            dataset.get_directory(key.partition("/")[0]) for key in expected_sizes if key not in confirmed_sizes
        }
        return confirmed_sizes | self.store.list_sizes_under(directories)

    def require_complete(self, datasets: Iterable[Dataset], tree: str | None = None) -> None:
        """Raise `CorruptFileError` if any of `datasets` is incomplete."""
        for errors in map_concurrently(lambda dataset: self.find_file_errors(dataset, tree), sorted(datasets)):
            if errors:
                raise errors[0]

    def resolve_dependencies(self, datasets: Iterable[Dataset]) -> set[Dataset]:
        """Return `datasets` and their transitive dependencies, as far as the manifests are readable."""
        visited: set[Dataset] = set()
        frontier = set(datasets)
        while frontier:
            visited |= frontier
            manifests = map_concurrently(lambda dataset: self.get_readable_manifest(dataset, Manifest), frontier)
            dependencies = {dependency for manifest in manifests if manifest for dependency in manifest.depends_on}
            frontier = dependencies - visited
        return visited

    def list_datasets(self, kind: str) -> list[Dataset]:
        """Return the datasets of `kind` that have a manifest."""
        keys = self.store.list_sizes(f"{MANIFESTS_DIRECTORY}/{kind}") if self.sizes is None else self.sizes
        owners = {key: parse_dataset(key) for key in keys}
        return sorted(
            owner for key, owner in owners.items() if owner and (owner.kind, owner.manifest_key) == (kind, key)
        )

    def list_runs(self, traits: Iterable[str] | None = None) -> list[RunManifest]:
        """Return the manifest of every successful run of `traits` (default: all), current or not, oldest first."""
        selected_traits = None if traits is None else set(traits)
        datasets = [
            run for run in self.list_datasets("results") if selected_traits is None or run.trait in selected_traits
        ]
        manifests = map_concurrently(lambda run: self.get_readable_manifest(run, RunManifest), datasets)
        return sorted((run for run in manifests if run and not run.error), key=lambda run: run.created)

    def list_analyses(self, trait: str | None = None) -> list[GenesManifest]:
        """Return the manifest of every gene analysis of `trait` (default: all), current or not, oldest first."""
        datasets = [dataset for dataset in self.list_datasets("genes") if trait in (None, dataset.trait)]
        manifests = map_concurrently(lambda dataset: self.get_readable_manifest(dataset, GenesManifest), datasets)
        return sorted(filter(None, manifests), key=lambda analysis: analysis.created)


@dataclass
class AnnotationWriter:
    """Writes the tables of one annotation. Small tables are bundled, since each file costs a round trip."""

    store: Store
    dataset: Dataset
    scratch_directory: Path
    bundled: dict[str, tuple[str, int, int]] = field(default_factory=dict)
    """See `AnnotationManifest.bundled`."""
    _pending_tables: dict[str, pa.Table] = field(default_factory=dict)
    _pending_bytes: int = 0
    _local_paths: dict[str, Path] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._has_genotypes = self.dataset.labels["kind"] == GENOTYPE_KIND
        if self._has_genotypes:
            self.scratch_directory.chmod(0o700)

    def add_table(self, name: str, table: pa.Table) -> None:
        has_same_schema = all(other.schema == table.schema for other in self._pending_tables.values())
        if not has_same_schema or self._pending_bytes + table.nbytes > _MAX_BUNDLE_BYTES:
            self._write_bundle()
        self._pending_tables[name] = table
        self._pending_bytes += table.nbytes

    def store_files(self) -> list[str]:
        """Put all files into the store, and return their keys."""
        self._write_bundle()
        if self._has_genotypes:
            for path in self._local_paths.values():
                path.chmod(OWNER_ONLY_MODE)
        self.store.put_files(self._local_paths)
        return list(self._local_paths)

    def _write_bundle(self) -> None:
        """Write the pending tables to one local file, whose key is named after the first table."""
        tables, self._pending_tables, self._pending_bytes = self._pending_tables, {}, 0
        if not tables:
            return
        file_name, first_row = next(iter(tables)), 0
        if len(tables) > 1:
            for name, table in tables.items():
                self.bundled[name] = (file_name, first_row, len(table))
                first_row += len(table)
        key, bundle = self.dataset.get_file_key("annotations", file_name), pa.concat_tables(tables.values())
        self._local_paths[key] = self.scratch_directory / f"{len(self._local_paths)}.parquet"
        write_parquet(self._local_paths[key], bundle, use_dictionary=False, write_statistics=False)
