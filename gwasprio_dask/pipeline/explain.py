"""Explains stored runs: why a variant has its weight, and what changed between two runs of a trait."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gwasprio_dask.errors import LakeError
from gwasprio_dask.genome import CHROMOSOMES
from gwasprio_dask.lake.catalog import CatalogEntry, get_entry, read_catalog
from gwasprio_dask.lake.datasets import DatasetIndex
from gwasprio_dask.lake.maintenance import find_run
from gwasprio_dask.lake.manifests import RunManifest
from gwasprio_dask.lake.sql import run_query
from gwasprio_dask.lake.store import Json, Store
from gwasprio_dask.methods.registry import REGISTRY
from gwasprio_dask.pipeline.plan import describe_changes
from gwasprio_dask.settings import Settings
lazy from gwasprio_dask.features.annotations import load_run_annotations
lazy from gwasprio_dask.features.source import Reason
lazy from gwasprio_dask.features.variants import Study, Variants
lazy from gwasprio_dask.methods.genowap import Genowap
lazy from gwasprio_dask.methods.joint.model import Joint
lazy from gwasprio_dask.methods.prior import Prior, explain_variants, find_unstable_annotations

_PRIOR_ROUNDING_ERROR, _MAX_PRIOR = 1e-3, 0.999


@dataclass(frozen=True)
class Explanation:
    """`variant` is its row of the results. The reasons are in prior log-odds, the largest first."""

    variant: Json
    nearest_genes: list[str]
    learned_from: list[str]
    reasons: list[Reason]


@dataclass(frozen=True)
class Diff:
    """What changed from one run to another, and the loci that only one of them calls."""

    older: str
    newer: str
    changes: list[str]
    loci: pa.Table


def explain_variant(store: Store, manifest: RunManifest, variant: Json) -> Explanation:
    chrom, pos = variant["chrom"], variant["pos"]
    study, annotations = Study(store, manifest.study), load_run_annotations(store, manifest)
    priors = [Prior(**(model["prior"] | {"cross_validation": {}})) for model in manifest.folds]
    fold = next(model["fold"] for model in manifest.folds if chrom in model["fold"]["chromosomes"])
    variants = study.read_variants(chrom)
    rows = np.flatnonzero(variants.pos == pos)
    row = rows[np.abs(variants.neg_log10_p[rows] - variant["neg_log10_p"]).argmin()]
    prior, selected = priors[fold["number"]], variants[np.array([row])]
    settings = Settings.from_record(manifest.settings)
    if manifest.method == "joint" and annotations.gene_features is None:
        reasons = _explain_superseded_joint(Joint(annotations, settings), prior, selected, variant["prior"])
    else:
        method = REGISTRY[manifest.method].load(study, annotations, settings)
        assert not isinstance(method, Genowap), "only weights are explained"
        (reasons,) = explain_variants(method, prior, selected, find_unstable_annotations(priors))
    return Explanation(
        variant,
        annotations.get_gene_names(annotations.get_chromosome_genes(chrom).find_nearest(pos)),
        fold["training"],
        sorted(reasons, key=lambda reason: -abs(reason.contribution)),
    )


def _explain_superseded_joint(joint: Joint, prior: Prior, variant: Variants, stored_prior: float) -> list[Reason]:
    """Explain a run of joint's versions 1 and 2 by its stored coefficients. The rest of its prior is one reason."""
    (reasons,) = joint.explain(prior, variant)
    stored_log_odds = np.log(stored_prior) - np.log1p(-min(stored_prior, _MAX_PRIOR))
    remainder = float(stored_log_odds - joint.compute_log_odds(prior, variant)[0][0])
    if abs(remainder) > _PRIOR_ROUNDING_ERROR / (1 - min(stored_prior, _MAX_PRIOR)):
        wording = "gene sets, related traits or long-range LD, under an earlier version of joint; rerun for details"
        reasons.append(Reason("other evidence", remainder, wording=wording))
    return reasons


def compare_runs(store: Store, trait: str, older_id: str | None, newer_id: str | None, method: str | None) -> Diff:
    datasets, entry = DatasetIndex(store), get_entry(read_catalog(store), trait)
    older = find_run(datasets, trait, older_id) if older_id else None
    method = method or (older.method if older else None)
    newer = find_run(datasets, trait, newer_id or _get_latest_run_id(entry, trait, method))
    if older is None:
        older, newer = _pair_with_predecessor(datasets, entry, newer)
    if older.build != newer.build:
        raise LakeError(f"The runs are in {older.build} and {newer.build}, so their loci cannot be matched.")
    tables = {
        name: store.read_table(run.dataset.get_file_key("loci")) for name, run in (("older", older), ("newer", newer))
    }
    loci = run_query("loci_diff", tables, distance=newer.settings["locus_distance"], chromosomes=CHROMOSOMES)
    return Diff(older.run, newer.run, describe_changes(older.ingredients, newer.ingredients), loci)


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
