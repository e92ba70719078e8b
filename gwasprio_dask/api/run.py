"""Run the pipeline from Python."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

lazy from distributed import Client

from gwasprio_dask.api.config import (
    make_settings,
    make_traits,
    merge_recorded_settings,
    read_config,
    validate_trait_names,
)
from gwasprio_dask.api.dataframes import InputStagingArea, ensure_list
from gwasprio_dask.api.lake import Lake, normalise_trait_name
from gwasprio_dask.errors import FitError, GwasprioError, InputError, LakeError, warn_caller
from gwasprio_dask.lake.filesystems import redact_location, resolve_location
from gwasprio_dask.lake.opening import create_store, read_state_or_empty
from gwasprio_dask.lake.store import Json, Store
from gwasprio_dask.pipeline.inputs import RunContext
from gwasprio_dask.pipeline.outcomes import TraitOutcome
from gwasprio_dask.pipeline.run import run_pipeline
from gwasprio_dask.pipeline.scheduler import Progress, Scheduler, ignore_progress
from gwasprio_dask.pipeline.status import preview_run
from gwasprio_dask.settings import Trait

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Outcome:
    """What happened to each trait, and the lake that holds the results."""

    lake: Lake
    traits: list[TraitOutcome]

    @property
    def errors(self) -> list[str]:
        return [error for trait in self.traits for error in trait.errors]

    def to_json(self) -> Json:
        """Return what `run --json` prints."""
        traits = [trait.to_json() for trait in self.traits]
        return {"lake": self.lake.location.root, "errors": self.errors, "traits": traits}


def run_traits(
    traits: Sequence[Trait],
    lake: Location,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    client: Client | None = None,
    processes: bool = False,
    dry_run: bool = False,
    fit: bool = True,
    replace: bool = False,
    check: bool = True,
    progress: Progress = ignore_progress,
    config_location: str | None = None,
) -> Outcome:
    """Run traits that each have their own settings. The other entry points call this one.

    Parameters
    ----------
    workers, scheduler, client
        The number of threads on this machine, the address of a Dask scheduler, or your own Dask client.
    processes
        Let large work start worker processes, as the command does. A script then needs a `__main__` guard.
    dry_run
        Say what would be computed and why, and write nothing.
    fit
        False only ingests.
    replace
        Let another study take a name that came from a file's, and let a trait drop files, chromosomes or many rows.
    check
        If a trait or method failed, raise its kind of error after publishing the rest. Otherwise look at
        `Outcome.errors`.
    progress
        Called with a job, its step, and how many of the step's tasks are done out of how many.
    config_location
        The file that lists `traits`. A trait that it listed before, and no longer does, matches no `related` glob.
    """
    store = create_store(lake)
    traits = _normalise_trait_names(traits, store)
    validate_trait_names(traits)
    with Scheduler(workers, scheduler, client, allow_processes=processes, progress=progress) as task_scheduler:
        if dry_run:
            names = [trait.name for trait in traits]
            context = RunContext(*read_state_or_empty(store), requested_traits=names, config=config_location)
            outcomes = preview_run(context, traits, fit=fit, may_replace=replace)
        else:
            outcomes = run_pipeline(store, traits, task_scheduler, fit=fit, may_replace=replace, config=config_location)
    outcome = Outcome(Lake(store), outcomes)
    for trait in outcomes:
        for message in trait.warnings:
            warn_caller(f"{trait.trait}: {message}")
    if check and outcome.errors:
        _raise_failures(outcome)
    return outcome


def _normalise_trait_names(traits: Sequence[Trait], store: Store) -> Sequence[Trait]:
    if all(trait.name.isascii() for trait in traits):
        return traits
    names = read_state_or_empty(store)[1].traits
    return [dataclasses.replace(trait, name=normalise_trait_name(names, trait.name)) for trait in traits]


def _raise_failures(outcome: Outcome) -> NoReturn:
    """Raise one error for all failures, of the most specific public type that they share."""
    causes = [cause for trait in outcome.traits for cause in trait.causes]
    error_types = (InputError, FitError, LakeError)
    shared_types = [error_type for error_type in error_types if all(isinstance(cause, error_type) for cause in causes)]
    error_type = shared_types[0] if shared_types else GwasprioError
    cause = causes[0] if len(causes) == 1 else ExceptionGroup("failures", causes)
    raise error_type("\n".join(outcome.errors)) from cause


def run(sumstats: Any, lake: Location, *, trait: str | None = None, **options: Any) -> Outcome:
    """Ingest, annotate, fit and publish.

    Parameters
    ----------
    sumstats
        A path or a list of paths; a pandas, Arrow or Dask frame; or None to reprocess `trait` from the lake.
    trait
        Reads all the files as one trait of this name. Without it each file is a trait, named up to its first dot.
    reset_settings
        Reprocess `trait` from the defaults. Otherwise it keeps the settings of its last run that `options` omits.
    options
        Any field of `Settings`, and the keywords of `run_traits`.
    """
    execution, reset_settings = _pop_execution_options(options), options.pop("reset_settings", False)
    with InputStagingArea(lambda: lake, execution.get("dry_run", False)) as staging:
        values = staging.stage_annotations(options)
        if sumstats is None or isinstance(sumstats, str | os.PathLike | list | tuple):
            files = [resolve_location(os.fspath(path)) for path in ensure_list(sumstats or [])]
        elif trait is None:
            raise InputError("A frame has no file name to take the trait's from. Pass trait=.")
        else:
            files = [staging.stage_study(sumstats, trait)]
        if trait is not None and not files and not reset_settings:
            values = merge_recorded_settings(create_store(lake), trait, values)
        return run_traits(make_traits(files, trait, make_settings(values)), lake, **execution)


def ingest(sumstats: Any, lake: Location, *, trait: str | None = None, **options: Any) -> Outcome:
    """Only read summary statistics into the lake. Takes the arguments of `run`."""
    return run(sumstats, lake, trait=trait, fit=False, **options)


def run_config(config: Location, lake: Location | None = None, **options: Any) -> Outcome:
    """Run the traits of a TOML file. Options given here override the file's."""
    execution = _pop_execution_options(options)
    location, given_lake = os.fspath(config), None if lake is None else os.fspath(lake)
    with InputStagingArea(
        lambda: given_lake or read_config(location, None, {}).lake, execution.get("dry_run", False)
    ) as staging:
        parsed = read_config(location, given_lake, staging.stage_annotations(options))
        if not any(execution.get(choice) for choice in ("workers", "scheduler", "client")):
            execution |= {"workers": parsed.workers, "scheduler": parsed.scheduler}
        execution["config_location"] = redact_location(resolve_location(location))
        return run_traits(parsed.traits, parsed.lake, **execution)


def _pop_execution_options(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the keywords of `run_traits` from `options`, which leaves the settings, and return them."""
    return {name: options.pop(name) for name in run_traits.__kwdefaults__ or () if name in options}
