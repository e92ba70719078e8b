"""Determines, from content alone, the run that a method should have and the datasets that it depends on."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from gwasprio_dask.errors import InputError
from gwasprio_dask.genome import Build
from gwasprio_dask.lake.datasets import DatasetIndex
from gwasprio_dask.lake.filesystems import map_concurrently
from gwasprio_dask.lake.genotype_access import GENOTYPE_KIND, check_genotype_destination
from gwasprio_dask.lake.layout import Dataset, compute_content_id, make_run_dataset, make_sumstats_dataset
from gwasprio_dask.lake.manifests import AnnotationManifest, GenesManifest, RunManifest, SumstatsManifest, UsedTrait
from gwasprio_dask.lake.store import Json
from gwasprio_dask.methods.registry import REGISTRY, MethodEntry
from gwasprio_dask.pipeline.annotations import Recipe, build_recipes, get_preparation_version, hash_builtin_data
from gwasprio_dask.pipeline.ingest import IngestedTrait
from gwasprio_dask.pipeline.inputs import RunContext
from gwasprio_dask.pipeline.outcomes import NO_CURRENT_RUN
from gwasprio_dask.settings import Settings

type StudyVersions = Mapping[str, str | None]
"""Each trait's version once this run's ingests are done. None marks one that a dry run would ingest."""

NEW_READER_REASON = "its summary statistics are to be read anew"
NEW_METHOD_REASON = "gwasprio's method or built-in data changed"

_HASHED_SETTINGS = {name for method in REGISTRY.values() for name in method.settings}
_RELATED_PREFIX = "related trait "


@dataclass(frozen=True)
class Plan:
    method: MethodEntry
    settings: Settings
    study: SumstatsManifest
    recipes: dict[str, Recipe]
    related: dict[str, UsedTrait]
    unused_recipes: dict[str, Recipe] = field(default_factory=dict)
    """Tracks that turned out to hold nothing that the method reads."""
    notes: list[str] = field(default_factory=list)

    @cached_property
    def ingredients(self) -> Json:
        """Everything that can change the run's results, under names that tell a user what changed."""
        method, data_patterns = self.method, ["genetic_map*"] if self.method.is_weighting else []
        if "built-in features" in method.reads:
            data_patterns.append("features/*")
        ingredients = {
            "algorithm": [method.name, method.version, get_preparation_version(), hash_builtin_data(*data_patterns)],
            "summary statistics": self.study.version,
            **{role: recipe.input_digests for role, recipe in self.recipes.items() if recipe.sources},
            **{f"{_RELATED_PREFIX}{name}": trait.version for name, trait in self.related.items()},
            **{name: getattr(self.settings, name) for name in method.settings},
        }
        if named_traits := [name for name, trait in self.related.items() if trait.named]:
            ingredients["the naming of related traits"] = named_traits
        return ingredients

    @cached_property
    def dataset(self) -> Dataset:
        return make_run_dataset(self.method.name, self.study.trait, compute_content_id(self.ingredients))

    @property
    def related_studies(self) -> list[Dataset]:
        return [make_sumstats_dataset(name, trait.version) for name, trait in self.related.items()]

    @property
    def dependencies(self) -> list[Dataset]:
        return [self.study.dataset, *(recipe.dataset for recipe in self.recipes.values()), *self.related_studies]


@dataclass(frozen=True)
class PendingPlan:
    """In a dry run, a run that has no ID yet because a study that it depends on would first be ingested."""

    reasons: list[str]


def get_study_versions(context: RunContext, ingests: Iterable[IngestedTrait] = ()) -> StudyVersions:
    """Return the version of each trait that serves as evidence for others. A pinned trait keeps its version."""
    entries = context.state.traits
    versions: dict[str, str | None] = {trait: entry.current.version for trait, entry in entries.items()}
    for ingested in ingests:
        name = ingested.trait.name
        if name not in entries or not entries[name].pinned:
            versions[name] = ingested.manifest.version if ingested.manifest else None
    return versions


def plan_run(
    context: RunContext, ingested: IngestedTrait, method: MethodEntry, versions: StudyVersions
) -> Plan | PendingPlan:
    trait, study = ingested.trait, ingested.manifest
    recipes = build_permitted_recipes(context, method, trait.settings, study.build if study else trait.settings.build)
    matches: dict[str, bool] = {}
    if trait.settings.related and "related traits" in method.reads:
        matches = match_related_traits(trait.settings.related, trait.name, {*versions, trait.name})
    unlisted = [name for name, is_named in matches.items() if not is_named and name in context.unlisted_traits]
    matches = {name: is_named for name, is_named in matches.items() if name not in unlisted}
    if study is None:
        return PendingPlan([explain_ingest(context, ingested)])
    if unread := [name for name in matches if versions[name] is None]:
        return PendingPlan([f"{_RELATED_PREFIX}{name} would be read" for name in unread])

    related = {name: UsedTrait(version=versions[name] or "", named=is_named) for name, is_named in matches.items()}
    damaged = _find_damaged_matches(context.datasets, related)
    related = {name: used for name, used in related.items() if name not in damaged}
    notes = [f"{_RELATED_PREFIX}{name} is left out, because {problem}" for name, problem in damaged.items()]
    notes += [f"{_RELATED_PREFIX}{name} is left out, because its configuration no longer lists it" for name in unlisted]
    unused = _find_tracks_without_flags(context.datasets, recipes) if "flags" in method.reads else {}
    recipes = {role: recipe for role, recipe in recipes.items() if role not in unused}
    return Plan(method, trait.settings, study, recipes, related, unused, notes)


def build_permitted_recipes(
    context: RunContext, method: MethodEntry, settings: Settings, build: Build | None
) -> dict[str, Recipe]:
    """Return the method's recipes. Raise InputError if one would copy restricted genotypes to a shared store."""
    recipes = build_recipes(method, settings, build, context.get_source)
    for recipe in recipes.values():
        if recipe.kind == GENOTYPE_KIND:
            check_genotype_destination(context.store, [source.location for source in recipe.sources])
    return recipes


def _find_damaged_matches(datasets: DatasetIndex, related: Mapping[str, UsedTrait]) -> dict[str, str]:
    """Return the problem of each damaged trait that only a glob selected. A damaged named trait fails the run."""
    studies = {name: make_sumstats_dataset(name, used.version) for name, used in related.items() if not used.named}
    file_errors = zip(studies, map_concurrently(datasets.find_file_errors, studies.values()), strict=True)
    return {name: f"{errors[0].key} {errors[0].problem}" for name, errors in file_errors if errors}


def match_related_traits(patterns: Sequence[str], target: str, traits: Collection[str]) -> dict[str, bool]:
    """Return the traits that the `--related` patterns select, each with whether it was named without a glob.

    A pattern that equals a trait's name means that trait, whatever characters it holds. One that starts with !
    excludes, wherever it stands. An unknown name is refused, and so is an exclusion that matches no trait.
    """
    selected: dict[str, bool] = {}
    excluded = {target}
    for argument in patterns:
        is_exclusion = argument.startswith("!") and argument not in traits
        pattern = argument[1:] if is_exclusion else argument
        is_name = pattern in traits
        matches = [pattern] if is_name else [trait for trait in traits if fnmatchcase(trait, pattern)]
        if not matches and (is_exclusion or not re.search(r"[*?\[]", pattern)):
            others = ", ".join(sorted(set(traits) - {target})) or "none"
            raise InputError(
                f"--related names {pattern!r}, which matches no trait of the lake or this run. Others: {others}."
            )
        if is_exclusion:
            excluded.update(matches)
        else:
            selected |= {trait: is_name or selected.get(trait, False) for trait in matches}
    if patterns and all(pattern.startswith("!") and pattern not in traits for pattern in patterns):
        raise InputError("--related only excludes traits. Add the ones to use, such as --related '*'.")
    return {trait: is_named for trait, is_named in sorted(selected.items()) if trait not in excluded}


def _find_tracks_without_flags(datasets: DatasetIndex, recipes: dict[str, Recipe]) -> dict[str, Recipe]:
    """A method that reads only binary per-variant columns must not depend on other tracks."""
    tracks = {role: recipe for role, recipe in recipes.items() if recipe.kind == "track"}
    manifests = {
        role: datasets.get_readable_manifest(recipe.dataset, AnnotationManifest) for role, recipe in tracks.items()
    }
    return {role: tracks[role] for role, manifest in manifests.items() if manifest and not dict(manifest)["binary"]}


def explain_ingest(context: RunContext, ingested: IngestedTrait) -> str:
    """Say why a trait would be ingested."""
    entry = context.state.traits.get(ingested.trait.name)
    if entry is None:
        return "new trait"
    if sorted(file.sha256 for file in entry.latest.files) != sorted(file.sha256 for file in ingested.files):
        return "summary statistics changed"
    return NEW_READER_REASON


def explain_plan(context: RunContext, plan: Plan) -> list[str]:
    """Say why the trait's latest run of the method does not satisfy `plan`: it differs, or it is damaged."""
    entry, run = context.state.traits.get(plan.study.trait), plan.dataset
    latest_id = entry.latest.runs.get(plan.method.name) if entry else None
    if latest_id is None:
        return [NO_CURRENT_RUN]
    if latest_id == run.labels["run"]:
        errors = [
            error for dataset in (run, *plan.dependencies) for error in context.datasets.find_file_errors(dataset)
        ]
        return [f"{error.key} {error.problem}" for error in errors[:1]]
    latest = context.datasets.get_readable_manifest(run.replace_labels(run=latest_id), RunManifest)
    return explain_changes(latest, plan.ingredients, plan.recipes) if latest else ["its latest run is damaged"]


def explain_changes(latest: RunManifest | GenesManifest, ingredients: Json, recipes: dict[str, Recipe]) -> list[str]:
    """Say how `ingredients` differ from those of `latest`. Built-in annotations change with gwasprio's version."""
    if latest.ingredients.get("algorithm") == ingredients["algorithm"]:
        return describe_changes(latest.ingredients, ingredients)
    locations = [(role, source.location) for role, used in latest.annotations.items() for source in used.inputs]
    locations += [(role, source.location) for role, recipe in recipes.items() for source in recipe.inputs]
    supplied_roles = {role for role, location in locations if not location.startswith("builtin:")}
    builtin_roles = {*latest.annotations, *recipes} - supplied_roles
    # Releases hash an annotation differently, so only its files' digests show whether the user changed it.
    unchanged_roles = {
        role
        for role, used in latest.annotations.items()
        if role in recipes
        and {source.sha256 for source in used.inputs} == {source.digest for source in recipes[role].inputs}
    }
    before, after = (
        {name: value for name, value in values.items() if name not in builtin_roles | unchanged_roles}
        for values in (latest.ingredients, ingredients)
    )
    return describe_changes(before, after)


def describe_changes(before: Json, after: Json) -> list[str]:
    """Say how two runs' ingredients differ."""
    names = [name for name in after | before if before.get(name) != after.get(name)]
    # A setting that only one version of gwasprio has is part of the change of version.
    names = [name for name in names if name not in _HASHED_SETTINGS or (name in before and name in after)]
    return [_describe_change(name, before, after) for name in names]


def _describe_change(name: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> str:
    if name not in before or name not in after:
        return f"{name} {'added' if name in after else 'removed'}"
    if name in _HASHED_SETTINGS:
        return f"{name} changed from {before[name]} to {after[name]}"
    if name == "algorithm":
        return NEW_METHOD_REASON
    return f"{name} has a new release" if name.startswith(_RELATED_PREFIX) else f"{name} changed"
