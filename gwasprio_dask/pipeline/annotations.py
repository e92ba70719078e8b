"""Recipes that say how each annotation is prepared, and the tasks that prepare each once for all traits.

A recipe's ID is a hash of content, so it is known before any work is done.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path

lazy from dask.task_spec import TaskRef
lazy from dask.typing import Key

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import reference_data
from gwasprio_dask.genome import Build
from gwasprio_dask.lake import sources
from gwasprio_dask.lake.datasets import AnnotationWriter, DatasetIndex
from gwasprio_dask.lake.filesystems import map_concurrently
from gwasprio_dask.lake.layout import Dataset, compute_content_id
from gwasprio_dask.lake.manifests import AnnotationManifest, UsedAnnotation, finalise_dataset
from gwasprio_dask.lake.sources import InputSource
from gwasprio_dask.lake.store import Store
from gwasprio_dask.methods.registry import MethodEntry
from gwasprio_dask.pipeline.scheduler import ResultHandler
from gwasprio_dask.pipeline.tasks import Failure, TaskGraph, unwrap_result
from gwasprio_dask.settings import Settings
lazy from gwasprio_dask.features.annotations import PreparedAnnotation
lazy from gwasprio_dask.features.preparation import PREPARERS
lazy from gwasprio_dask.loci.ld_panel import find_panel_files, prepare_ld_panel

# Increment it with any change that alters a prepared annotation; lakes then recompute whatever depends on one.
PREPARATION_VERSION = 5

# Each worker has its own copy of these files, so recipes refer to them by name.
BUILTIN_FILES = {
    "builtin:genes.GRCh37": reference_data.get_genes_path("GRCh37"),
    "builtin:genes.GRCh38": reference_data.get_genes_path("GRCh38"),
    "builtin:gene_sets": reference_data.get_gene_sets_path(),
    "builtin:gene_values": reference_data.get_gene_values_path(),
    "builtin:gene_collections": reference_data.get_gene_collections_path(),
}

_DATA_DIRECTORY = Path(__file__).parent.parent / "data"
_FORMAT_HINTS = re.compile(r"(?:narrow|broad|gapped)peak|\.bed(?:pe)?|\.gm[tx]|\.g[tf]f|glist")
_SUFFIXES = re.compile(
    r"(\.(gz|bgz|zst|bz2|xz|bed|bedpe|bedgraph|bg|bw|bigwig|narrowpeak|broadpeak|gff3?|gtf|tsv|csv|txt|parquet|annot))+$",
    re.IGNORECASE,
)

type SourceLookup = Callable[[str], InputSource]


@cache
def hash_builtin_data(*patterns: str) -> str:
    """Hash the built-in files that match, without their credits. They shape results as a user's files do."""
    digest = hashlib.sha256()
    paths = [path for pattern in patterns for path in _DATA_DIRECTORY.glob(pattern) if path.suffix != ".md"]
    for path in sorted(paths):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def get_preparation_version() -> list[object]:
    """Return what shapes a prepared annotation beside its own files."""
    return [PREPARATION_VERSION, hash_builtin_data("gene_ids*", "build_markers*")]


@dataclass(frozen=True)
class Recipe:
    kind: str
    sources: tuple[InputSource, ...] = ()
    dependencies: tuple[Recipe, ...] = ()
    options: dict[str, int] = field(default_factory=dict)
    chain: InputSource | None = None

    @cached_property
    def dataset(self) -> Dataset:
        dependency_ids = [dependency.dataset.values for dependency in self.dependencies]
        recipe_id = compute_content_id([get_preparation_version(), self.input_digests, dependency_ids, self.options])
        return Dataset("annotations", (self.kind, recipe_id))

    @property
    def inputs(self) -> tuple[InputSource, ...]:
        return (*self.sources, self.chain) if self.chain else self.sources

    @property
    def input_digests(self) -> list[list[str]]:
        """Each input's digest, with the parts of its name that decide how it is read."""
        return sorted([source.digest or "", *_FORMAT_HINTS.findall(source.name.lower())] for source in self.inputs)


def build_recipes(
    method: MethodEntry, settings: Settings, build: Build | None, get_source: SourceLookup
) -> dict[str, Recipe]:
    """Return the annotations of a method by role. If `build` is None, those that depend on it are left out."""
    recipes = _build_gene_recipes(method, settings, build, get_source) if settings.genes or build else {}

    scores = {"scores": settings.scores, "tissue scores": settings.tissue_scores} if "scores" in method.reads else {}
    recipes |= {
        role: _build_track_recipe("scores", file, settings, get_source) for role, file in scores.items() if file
    }
    if "tracks" in method.reads or "flags" in method.reads:
        # Scores are a feature like any track, once they have passed the checks of scores.
        recipes |= _build_track_recipes([*settings.tracks, *filter(None, scores.values())], settings, get_source)
    if settings.ld_panel and method.is_weighting:
        recipes["LD panel"] = Recipe("ld_panel", find_panel_files(settings.ld_panel, get_source))
    return recipes


def build_analysis_recipes(settings: Settings, build: Build, get_source: SourceLookup) -> dict[str, Recipe]:
    """Return the annotations of the gene analysis by role. It shares them with joint."""
    genes = _build_gene_table_recipe(settings, build, get_source)
    tracks = [*settings.tracks, *filter(None, (settings.scores, settings.tissue_scores))]
    features = build_gene_feature_recipes(genes, settings, get_source)
    return {"genes": genes} | features | _build_track_recipes(tracks, settings, get_source)


def _build_track_recipes(files: list[str], settings: Settings, get_source: SourceLookup) -> dict[str, Recipe]:
    tracks = _name_tracks(files, get_source)
    return {f"track {name}": _build_track_recipe("track", file, settings, get_source) for name, file in tracks.items()}


def _build_track_recipe(kind: str, file: str, settings: Settings, get_source: SourceLookup) -> Recipe:
    return Recipe(kind, (get_source(file),), chain=get_source(settings.liftover) if settings.liftover else None)


def _build_gene_table_recipe(settings: Settings, build: Build | None, get_source: SourceLookup) -> Recipe:
    return Recipe("genes", (get_source(settings.genes or f"builtin:genes.{build}"),))


def _build_gene_recipes(
    method: MethodEntry, settings: Settings, build: Build | None, get_source: SourceLookup
) -> dict[str, Recipe]:
    genes = _build_gene_table_recipe(settings, build, get_source)
    recipes = {"genes": genes}
    collections = ("builtin:gene_sets",) if settings.gene_sets is None else settings.gene_sets
    if collections and "gene sets" in method.reads:
        recipes["gene sets"] = Recipe("gene_sets", tuple(map(get_source, collections)), (genes,))
        if "classes" in method.reads:
            windows = {"upstream": settings.upstream, "downstream": settings.downstream}
            recipes["classes"] = Recipe("classes", (), (genes, recipes["gene sets"]), windows)
    if "gene features" in method.reads:
        recipes |= build_gene_feature_recipes(genes, settings, get_source)
    return recipes


def build_gene_feature_recipes(genes: Recipe, settings: Settings, get_source: SourceLookup) -> dict[str, Recipe]:
    """Return the recipe of the gene design matrix, after those of the user's gene sets and gene scores."""
    supplied = {}
    if settings.gene_sets:
        supplied["gene sets"] = Recipe("gene_sets", tuple(map(get_source, settings.gene_sets)), (genes,))
    if settings.gene_scores:
        # A recipe's ID ignores the order of its files, so the order of the columns must too.
        by_digest = {source.digest or "": source for source in map(get_source, settings.gene_scores)}
        supplied["gene scores"] = Recipe("gene_scores", tuple(by_digest[key] for key in sorted(by_digest)), (genes,))
    builtin = ["builtin:gene_values"] + ([] if settings.gene_sets == () else ["builtin:gene_collections"])
    features = Recipe("gene_features", tuple(map(get_source, builtin)), (genes, *supplied.values()))
    return supplied | {"gene features": features}


def _name_tracks(files: list[str], get_source: SourceLookup) -> dict[str, str]:
    """Name each track after its file. Different tracks of one name also get a prefix of their digest."""
    distinct = {(_SUFFIXES.sub("", get_source(file).name), get_source(file).digest or ""): file for file in files}
    name_counts = Counter(name for name, _ in distinct)
    return {
        name if name_counts[name] == 1 else f"{name} {digest[:6]}": file
        for (name, digest), file in sorted(distinct.items())
    }


@dataclass
class AnnotationPreparer:
    """Adds a task for each annotation that the lake lacks, and remembers failures for the methods that need them."""

    datasets: DatasetIndex
    _results: dict[Dataset, Failure | None] = field(default_factory=dict)

    def add_tasks(self, graph: TaskGraph, recipes: Iterable[Recipe]) -> dict[Key, ResultHandler]:
        untried = {recipe.dataset: recipe for recipe in recipes if recipe.dataset not in self._results}
        file_errors = map_concurrently(self.datasets.find_file_errors, untried)
        missing = {dataset for dataset, errors in zip(untried, file_errors, strict=True) if errors}
        tasks: dict[Dataset, TaskRef] = {}
        for dataset, recipe in untried.items():  # `build_recipes` lists a recipe after its dependencies
            if dataset in missing:
                dependencies = [dependency.dataset for dependency in recipe.dependencies]
                prerequisites = [tasks.get(dependency, self._results.get(dependency)) for dependency in dependencies]
                store = self.datasets.store
                tasks[dataset] = graph.add_task(
                    "annotations", "prepare", _prepare_annotation, store, recipe, prerequisites
                )
        return {task.key: partial(self._results.__setitem__, dataset) for dataset, task in tasks.items()}

    def require_prepared(self, recipes: Iterable[Recipe]) -> None:
        for recipe in recipes:
            unwrap_result(self._results.get(recipe.dataset))

    def describe_annotation(self, recipe: Recipe, build: Build) -> UsedAnnotation:
        """Return a prepared annotation's entry in a run's manifest. Raise InputError if it is not in `build`."""
        manifest = self.datasets.get_manifest(recipe.dataset)
        assert isinstance(manifest, AnnotationManifest)
        if manifest.builds is not None and build not in manifest.builds:
            remedy = f", or pass --liftover with a chain to {build}" if recipe.kind in ("track", "scores") else ""
            raise InputError(
                f"{recipe.sources[0].name} is in {' or '.join(manifest.builds) or 'another build'}, and the study is"
                f" in {build}. Use the file's {build} version{remedy}."
            )
        inputs = [source.to_record() for source in recipe.sources]
        return UsedAnnotation(**recipe.dataset.labels, inputs=inputs, notes=manifest.notes)


def _prepare_annotation(store: Store, recipe: Recipe, _prerequisites: list[None]) -> None:
    with store.create_scratch_directory() as scratch:
        files = AnnotationWriter(store, recipe.dataset, scratch)
        paths = [
            BUILTIN_FILES.get(source.location) or sources.fetch_source(source, scratch / str(index))
            for index, source in enumerate(recipe.sources)
        ]
        liftover = {"chain": sources.fetch_source(recipe.chain, scratch / "chain")} if recipe.chain else {}
        dependencies = [PreparedAnnotation(store, dependency.dataset) for dependency in recipe.dependencies]
        prepare = prepare_ld_panel if recipe.kind == "ld_panel" else PREPARERS[recipe.kind]
        metadata = prepare(files.add_table, paths, *dependencies, **recipe.options, **liftover)
        keys = files.store_files()
    for source in recipe.inputs:
        if source.location not in BUILTIN_FILES:
            sources.check_unchanged(source)
    manifest = AnnotationManifest(
        inputs=[source.to_record() for source in recipe.inputs],
        depends_on=[dependency.dataset for dependency in recipe.dependencies],
        bundled=files.bundled,
        **metadata,
    )
    finalise_dataset(store, recipe.dataset, manifest, keys)
