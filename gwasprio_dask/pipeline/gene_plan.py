"""Determines, from content alone, the gene analysis that a trait should have.

It is a dataset of its own, so that a change of gene sets leaves the runs that do not read them alone. Its ID covers the
trait's runs, whose loci it annotates; when only those change, its gene tests and enrichment tests are copied.
"""

from dataclasses import dataclass
from functools import cached_property

from gwasprio_dask.lake.layout import Dataset, make_genes_dataset, make_run_dataset
from gwasprio_dask.lake.manifests import GenesManifest, RunManifest, SumstatsManifest, compute_analysis_id
from gwasprio_dask.lake.store import Json
from gwasprio_dask.pipeline.annotations import (
    AnnotationPreparer,
    Recipe,
    build_analysis_recipes,
    get_preparation_version,
    hash_builtin_data,
)
from gwasprio_dask.pipeline.inputs import RunContext
from gwasprio_dask.pipeline.plan import explain_changes
from gwasprio_dask.pipeline.publish import is_same_input
from gwasprio_dask.settings import Settings

# Increment it with any change that alters the genes, the enrichment tests or the candidates of a trait.
GENE_ANALYSIS_VERSION = 1


@dataclass(frozen=True)
class GenePlan:
    study: SumstatsManifest
    recipes: dict[str, Recipe]

    @cached_property
    def ingredients(self) -> Json:
        # The covariates of the enrichment tests come from the built-in features, even under --no-builtin-features.
        builtin_data = hash_builtin_data("genetic_map*", "features/*")
        return {
            "algorithm": [GENE_ANALYSIS_VERSION, get_preparation_version(), builtin_data],
            "summary statistics": self.study.version,
            **{role: recipe.input_digests for role, recipe in self.recipes.items()},
        }

    @property
    def dependencies(self) -> list[Dataset]:
        return [self.study.dataset, *(recipe.dataset for recipe in self.recipes.values())]

    def get_dataset(self, run_ids: dict[str, str]) -> Dataset:
        return make_genes_dataset(self.study.trait, compute_analysis_id(self.ingredients, run_ids))

    def make_manifest(self, annotations: AnnotationPreparer) -> GenesManifest:
        """Return the manifest without runs or results. Raise InputError if an annotation is in another build."""
        study = self.study
        return GenesManifest(
            trait=study.trait,
            sumstats=study.version,
            annotations={
                role: annotations.describe_annotation(recipe, study.build) for role, recipe in self.recipes.items()
            },
            ingredients=self.ingredients,
            depends_on=self.dependencies,
        )


@dataclass(frozen=True)
class PendingAnalysis:
    manifest: GenesManifest
    stored_runs: dict[str, RunManifest]
    """By method, the complete runs that stay current unless a new run replaces them."""
    reusable: GenesManifest | None
    """A complete analysis with the same ingredients."""


def plan_genes(context: RunContext, settings: Settings, study: SumstatsManifest) -> GenePlan:
    return GenePlan(study, build_analysis_recipes(settings, study.build, context.get_source))


def list_retained_runs(context: RunContext, study: SumstatsManifest) -> dict[str, RunManifest]:
    """Return, by method, the trait's latest runs that remain when `study` is published and whose loci are intact."""
    entry, index = context.state.traits.get(study.trait), context.datasets
    if entry is None or not (entry.latest.version == study.version or is_same_input(context, entry.latest, study)):
        return {}
    runs = [make_run_dataset(method, study.trait, run) for method, run in entry.latest.runs.items()]
    manifests = [
        index.get_readable_manifest(run, RunManifest) for run in runs if not index.find_file_errors(run, "loci")
    ]
    return {manifest.method: manifest for manifest in manifests if manifest}


def find_reusable_analysis(context: RunContext, plan: GenePlan) -> GenesManifest | None:
    dataset = _get_latest_dataset(context, plan.study.trait)
    latest = context.datasets.get_complete_manifest(dataset, GenesManifest) if dataset else None
    return latest if latest and latest.ingredients == plan.ingredients else None


def explain_gene_plan(context: RunContext, plan: GenePlan, run_ids: dict[str, str]) -> list[str]:
    """Say why the trait's latest gene analysis does not satisfy `plan` for the runs `run_ids`."""
    dataset = _get_latest_dataset(context, plan.study.trait)
    if dataset is None:
        return ["no current analysis"]
    latest = context.datasets.get_readable_manifest(dataset, GenesManifest)
    if latest is None or context.datasets.find_file_errors(dataset):
        return ["its latest analysis is damaged"]
    if changes := explain_changes(latest, plan.ingredients, plan.recipes):
        return changes
    return [] if latest.runs.items() >= run_ids.items() else ["the loci changed"]


def _get_latest_dataset(context: RunContext, trait: str) -> Dataset | None:
    entry = context.state.traits.get(trait)
    return make_genes_dataset(trait, entry.latest.analysis) if entry and entry.latest.analysis else None
