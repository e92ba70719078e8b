"""Compares runs: which inputs changed, and the loci that only one run calls, with both runs' values."""

from dataclasses import dataclass
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.compute as pc

from gwasprio_dask.errors import InputError, LakeError
from gwasprio_dask.genome import CHROMOSOMES
from gwasprio_dask.lake.catalog import CatalogEntry, get_entry, read_catalog
from gwasprio_dask.lake.datasets import DatasetIndex
from gwasprio_dask.lake.layout import make_run_dataset
from gwasprio_dask.lake.maintenance import find_run
from gwasprio_dask.lake.manifests import RunManifest, read_run_manifest
from gwasprio_dask.lake.schemas import LOCI, RESULTS
from gwasprio_dask.lake.sql import run_query
from gwasprio_dask.lake.store import Store
from gwasprio_dask.methods.registry import REGISTRY
from gwasprio_dask.pipeline.plan import describe_changes

_VALUE_COLUMNS = ["pos", "variant_id", "neg_log10_p", "weighted_neg_log10_p", "weight", "posterior"]
_EMPTY_VALUES = pa.schema([("chrom", pa.string()), *map(RESULTS.field, _VALUE_COLUMNS)]).empty_table()


@dataclass(frozen=True)
class Diff:
    """What changed from the run `older` to the run `newer`. The times are those of their computation, in ISO 8601."""

    trait: str
    method: str
    older: str | None
    """None if the trait had no results of `method` before."""
    newer: str | None
    """None if its results of `method` have been withdrawn."""
    older_created: str | None
    newer_created: str | None
    changes: list[str]
    loci: pa.Table | None
    """The loci that only one run calls. None if the runs cannot be compared, and `changes` then says why."""


def diff_runs(store: Store, trait: str, older_id: str | None, newer_id: str | None, method: str | None) -> Diff:
    datasets, entry = DatasetIndex(store), get_entry(read_catalog(store), trait)
    older = find_run(datasets, trait, older_id) if older_id else None
    method = method or (older.method if older else None)
    newer = find_run(datasets, trait, newer_id or _get_latest_run_id(entry, trait, method))
    if older is None:
        older, newer = _pair_with_predecessor(datasets, entry, newer)
    if older.build != newer.build:
        raise LakeError(f"The runs are in {older.build} and {newer.build}, so their loci cannot be matched.")
    return _compare_runs(datasets, older, newer)


def diff_lake(store: Store, since: str | date | None, trait: str | None, method: str | None) -> list[Diff]:
    """Compare each latest run with the one that was latest at `since` or, by default, with the one that it replaced."""
    cutoff, catalog, datasets = _parse_cutoff(since), read_catalog(store), DatasetIndex(store)
    entries = {trait: get_entry(catalog, trait)} if trait else catalog
    stored = {run.dataset: run for run in datasets.list_runs(entries)}
    diffs = []
    for name, entry in entries.items():
        for method_name in [method] if method else REGISTRY:
            runs = [run for run in stored.values() if (run.trait, run.method) == (name, method_name)]
            older_id = _find_run_at(entry, method_name, runs, cutoff) if cutoff else entry.replaced.get(method_name)
            newer_id = entry.latest.runs.get(method_name)
            if older_id == newer_id:
                continue
            older = stored.get(make_run_dataset(method_name, name, older_id)) if older_id else None
            newer = read_run_manifest(store, make_run_dataset(method_name, name, newer_id)) if newer_id else None
            if older_id and older is None:
                reason = "gc has deleted the older run; `gc --keep-days` keeps recent ones"
                created = newer.created if newer else None
                diffs.append(Diff(name, method_name, older_id, newer_id, None, created, [reason], None))
            else:
                diffs.append(_compare_runs(datasets, older, newer))
    return diffs


def _parse_cutoff(since: str | date | None) -> str | None:
    """Return `since` in the form of the lake's timestamps. A time without an offset is in UTC."""
    if since is None:
        return None
    try:
        cutoff = datetime.fromisoformat(str(since))
    except ValueError:
        raise InputError(f"--since must be an ISO 8601 date or time, such as 2027-01-31, got {since!r}.") from None
    return cutoff.replace(tzinfo=cutoff.tzinfo or UTC).astimezone(UTC).isoformat(timespec="microseconds")


def _find_run_at(entry: CatalogEntry, method: str, runs: list[RunManifest], cutoff: str) -> str | None:
    """Return the ID of the method's latest run at `cutoff`. Before the recorded history, creation times decide."""
    history = [change for change in entry.history if change.method == method]
    run_id = next((change.previous_run for change in history if change.time >= cutoff), entry.latest.runs.get(method))
    was_created_later = any(run.run == run_id and run.created >= cutoff for run in runs)
    return next((run.run for run in reversed(runs) if run.created < cutoff), None) if was_created_later else run_id


def _compare_runs(datasets: DatasetIndex, older: RunManifest | None, newer: RunManifest | None) -> Diff:
    reference = newer or older
    assert reference, "at least one run exists"
    if older and newer and older.build != newer.build:
        changes, loci = [f"the build changed from {older.build} to {newer.build}, so loci cannot be matched"], None
    else:
        changes = ["first results" if newer else "results withdrawn"]
        if older and newer:
            changes = describe_changes(older.ingredients, newer.ingredients)
        loci = _find_changed_loci(datasets, {"older": older, "newer": newer}, reference.settings["locus_distance"])
    older_id, older_created = (older.run, older.created) if older else (None, None)
    newer_id, newer_created = (newer.run, newer.created) if newer else (None, None)
    return Diff(reference.trait, reference.method, older_id, newer_id, older_created, newer_created, changes, loci)


def _find_changed_loci(datasets: DatasetIndex, runs: dict[str, RunManifest | None], distance: int) -> pa.Table:
    store = datasets.store
    datasets.require_complete(run.dataset for run in runs.values() if run)
    tables = {
        side: store.read_table(run.dataset.get_file_key("loci")) if run else LOCI.empty_table()
        for side, run in runs.items()
    }
    tables["changed"] = run_query("loci_diff", tables, distance=distance)
    tables |= {f"{side}_values": _read_lead_values(store, run, tables["changed"]) for side, run in runs.items()}
    return run_query("loci_diff_values", tables, distance=distance, chromosomes=CHROMOSOMES)


def _read_lead_values(store: Store, run: RunManifest | None, loci: pa.Table) -> pa.Table:
    """Return the results of `run` at the lead positions of `loci`."""
    tables = [_EMPTY_VALUES]
    for chrom in loci["chrom"].unique().to_pylist():
        if run and chrom in run.variants:
            is_lead = pc.field("pos").isin(loci.filter(pc.field("chrom") == chrom)["lead_pos"])
            for rows in store.iter_row_groups(run.dataset.get_chromosome_key(chrom), _VALUE_COLUMNS):
                leads = rows.filter(is_lead)
                tables.append(leads.add_column(0, "chrom", pa.repeat(chrom, len(leads))))
    return pa.concat_tables(tables, promote_options="permissive")


def _get_latest_run_id(entry: CatalogEntry, trait: str, method: str | None) -> str:
    """On a pinned trait this is the run that is not yet current. `method` defaults to the first that has such a run."""
    runs = entry.current.runs | entry.latest.runs
    methods = [name for name in REGISTRY if name in runs]
    pending_methods = [name for name in methods if runs[name] != entry.current.runs.get(name, runs[name])]
    method = method or next(iter(pending_methods or methods), "any method")
    if method not in runs:
        raise LakeError(f"{trait} has no current results of {method}. `gwasprio status` says why.")
    return runs[method]


def _pair_with_predecessor(
    datasets: DatasetIndex, entry: CatalogEntry, run: RunManifest
) -> tuple[RunManifest, RunManifest]:
    """Pair `run` with the run that is, or last was, current in its place; or else with its neighbour in time."""
    others = {other.run: other for other in datasets.list_runs([run.trait]) if other.method == run.method}
    others.pop(run.run, None)
    if not others:
        raise LakeError(f"{run.trait} has only one run of {run.method}, so there is nothing to compare.")
    if run.run == entry.latest.runs.get(run.method):
        for candidate in (entry.current.runs.get(run.method), entry.replaced.get(run.method)):
            if candidate in others:
                return others[candidate], run
    earlier = [other for other in others.values() if other.created < run.created]
    return (earlier[-1], run) if earlier else (run, next(iter(others.values())))
