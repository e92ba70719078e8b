"""Computes the differences between a lake of format 1 and the same lake in the current format.

Manifests gain their files, dependencies and methods text; loci gain new columns and genowap's new status values; the
catalog gains the requests. A trait's directories move if Hive escapes its name differently. Variant files are never
rewritten.
"""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq

from gwasprio_dask.errors import LakeError
from gwasprio_dask.lake.catalog import CatalogEntry, LakeState, StepRequest, TraitRequests, TraitSnapshot
from gwasprio_dask.lake.datasets import list_dataset_files
from gwasprio_dask.lake.filesystems import get_filesystem, map_concurrently
from gwasprio_dask.lake.layout import (
    CURRENT_KEY,
    MANIFESTS_DIRECTORY,
    Dataset,
    compute_content_id,
    escape_partition_value,
    make_run_dataset,
    parse_dataset,
)
from gwasprio_dask.lake.manifests import MANIFEST_TYPES, InputRecord, Manifest, RunManifest, SumstatsManifest
from gwasprio_dask.lake.parquet import write_parquet
from gwasprio_dask.lake.schemas import LOCI
from gwasprio_dask.lake.store import CorruptFileError, Json, Store

_BUILTIN_LABELS = {
    "builtin:genes": "RefSeq protein-coding genes",
    "builtin:gene_sets": "Gene Ontology biological processes",
}
_GENOWAP_STATUS_RENAMES = {"gained": "promoted", "kept": "unmoved", "lost": "demoted"}
_MISSING_FILE_SIZE = -1  # matches no real size


@dataclass
class MigrationPlan:
    """The objects that differ in the current format. Dictionary keys use the current layout."""

    moved_keys: dict[str, str] = field(default_factory=dict)
    """The format-1 key of each file that moves."""
    loci: dict[str, bytes] = field(default_factory=dict)
    manifests: dict[Dataset, bytes] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    state: LakeState | None = None
    """None if the catalog is missing or corrupt; `verify --repair` then rebuilds it."""


def plan_migration(store: Store, *, persist: bool) -> MigrationPlan:
    """Compute the migration without writing anything. Set `persist` if the plan will be applied to the store.

    A run that moves then gets a new ID, or other engines would see its rows twice until the old files are deleted.
    """
    files: dict[Dataset, dict[str, int]] = defaultdict(dict)
    for key, size in list_dataset_files(store).items():
        owner = parse_dataset(key)
        assert owner
        old_directory = f"{key.partition('/')[0]}/{_get_old_partition(owner)}/"
        if key == _get_old_manifest_key(owner) or key.startswith(old_directory):
            files[owner][key] = size

    plan, targets = MigrationPlan(), {dataset: _assign_new_id(dataset) if persist else dataset for dataset in files}
    converted = map_concurrently(
        lambda dataset: _convert_dataset(store, dataset, targets[dataset], files[dataset], plan, persist), files
    )
    manifests = {dataset: manifest for dataset, manifest in zip(files, converted, strict=True) if manifest}
    plan.state = _convert_catalog(store, manifests, targets)
    return plan


def list_request_keys(store: Store) -> list[str]:
    return [_get_request_key(request["trait"]) for request in _read_requests(store)]


def _get_request_key(trait: str) -> str:
    return f"requests/{quote(trait, safe='')}.json"


def _get_old_partition(dataset: Dataset) -> str:
    return "/".join(f"{key}={quote(value, safe='')}" for key, value in dataset.labels.items())


def _get_old_manifest_key(dataset: Dataset) -> str:
    return f"{MANIFESTS_DIRECTORY}/{dataset.kind}/{_get_old_partition(dataset)}.json"


def _assign_new_id(dataset: Dataset) -> Dataset:
    if dataset.kind != "results" or quote(dataset.labels["trait"], safe="") == escape_partition_value(
        dataset.labels["trait"]
    ):
        return dataset
    return dataset.replace_labels(run=compute_content_id(["moved", dataset.labels["run"]]))


def _convert_dataset(
    store: Store, old_dataset: Dataset, new_dataset: Dataset, files: dict[str, int], plan: MigrationPlan, persist: bool
) -> Manifest | None:
    """Add one dataset to `plan`, and return its converted manifest, or None if that is missing or unreadable."""
    sizes = {}
    for key, size in files.items():
        is_manifest = key == _get_old_manifest_key(old_dataset)
        new_key = (
            new_dataset.manifest_key if is_manifest else new_dataset.resolve_key(old_dataset.get_relative_name(key))
        )
        plan.sizes[new_key] = size
        if new_key != key:
            plan.moved_keys[new_key] = key
        if new_key != new_dataset.manifest_key:
            sizes[old_dataset.get_relative_name(key)] = size
    try:
        record = store.read_json(_get_old_manifest_key(old_dataset))
        if "files" in record:  # already converted by an interrupted migration
            return MANIFEST_TYPES[old_dataset.kind].model_validate(record)
        expected_files = _list_expected_files(old_dataset, record, list(sizes))
        # On S3 this costs a request per file: too slow for readers, but required before the sizes are stored.
        names_to_check = list(sizes) if persist or store.has_lock else []
        truncated = [name for name in names_to_check if _is_truncated(store, plan, new_dataset.resolve_key(name))]
        if "loci/part-0.parquet" in sizes:
            loci_key = new_dataset.get_file_key("loci")
            with suppress(CorruptFileError):
                content = _convert_loci(store.read_table(plan.moved_keys.get(loci_key, loci_key)), record)
                plan.loci[loci_key] = content
                plan.sizes[loci_key] = sizes["loci/part-0.parquet"] = len(content)
        record |= {
            "files": {name: sizes.get(name, _MISSING_FILE_SIZE) for name in expected_files},
            "damaged": truncated,
        }
        if old_dataset.kind == "results":
            record |= _convert_run_fields(new_dataset, record)
        elif old_dataset.kind == "sumstats":
            record["reader"] = 1
        manifest = MANIFEST_TYPES[old_dataset.kind].model_validate(record)
    except CorruptFileError, KeyError, ValueError:
        return None
    plan.moved_keys.pop(new_dataset.manifest_key, None)
    plan.manifests[new_dataset] = manifest.model_dump_json().encode()
    return manifest


def _list_expected_files(dataset: Dataset, record: Json, existing_files: list[str]) -> list[str]:
    if dataset.kind == "annotations":
        return sorted({*existing_files, *(f"annotations/{chrom}.parquet" for chrom in record.get("chromosomes", ()))})
    if "error" in record:
        return []
    tables = ("rejected",) if dataset.kind == "sumstats" else ("loci", "enrichment", "points")
    chromosome_files = [f"{dataset.kind}/chrom={chrom}/part-0.parquet" for chrom in record["variants"]]
    return chromosome_files + [f"{table}/part-0.parquet" for table in tables]


def _is_truncated(store: Store, plan: MigrationPlan, key: str) -> bool:
    """Return whether the file lacks the trailing Parquet magic bytes."""
    url = store.get_url(plan.moved_keys.get(key, key))
    return plan.sizes[key] < 4 or bytes(get_filesystem(url).cat_file(url, start=plan.sizes[key] - 4)) != b"PAR1"


def _convert_run_fields(run: Dataset, record: Json) -> Json:
    annotations = [
        Dataset("annotations", (annotation["kind"], annotation["id"])) for annotation in record["annotations"].values()
    ]
    study = Dataset("sumstats", (record["trait"], record["sumstats"]))
    fields = {"run": run.labels["run"], "depends_on": [study, *annotations]}
    if "error" in record:
        return fields
    counts = {_convert_status(status, record): count for status, count in record["loci"].items()}
    return fields | {"loci": counts, "description": _describe_method(record)}


def _convert_status(status: str, record: Json) -> str:
    return _GENOWAP_STATUS_RENAMES.get(status, status) if record["method"] == "genowap" else status


def _convert_loci(old_loci: pa.Table, record: Json) -> bytes:
    rows = [
        row | {"status": _convert_status(row["status"], record), "build": record["build"]}
        for row in old_loci.to_pylist()
    ]
    buffer = pa.BufferOutputStream()
    write_parquet(buffer, pa.Table.from_pylist(rows, LOCI))
    return bytes(buffer.getvalue())


def _convert_catalog(
    store: Store, manifests: dict[Dataset, Manifest], targets: dict[Dataset, Dataset]
) -> LakeState | None:
    content = store.read(CURRENT_KEY)
    if content is None and manifests:
        return None
    try:
        footer = {} if content is None else json.loads(pq.read_metadata(pa.BufferReader(content)).metadata[b"gwasprio"])
    except OSError, ValueError, KeyError:
        return None

    def convert_snapshot(trait: str, old_snapshot: Json) -> TraitSnapshot:
        runs = [make_run_dataset(method, trait, run) for method, run in old_snapshot["runs"].items()]
        study = Dataset("sumstats", (trait, old_snapshot["version"]))
        manifest = next((manifests[dataset] for dataset in (study, *runs) if dataset in manifests), None)
        if not isinstance(manifest, SumstatsManifest | RunManifest):
            raise LakeError(
                f"{store.get_url(_get_old_manifest_key(study))} is missing or unreadable, so the lake"
                " cannot be migrated."
                f" Restore it, or delete it and ingest {trait} again with gwasprio 0.1.0."
            )
        run_ids = {run.labels["method"]: targets.get(run, run).labels["run"] for run in runs}
        return TraitSnapshot(
            old_snapshot["version"],
            manifest.build,
            _convert_input_files(old_snapshot["files"], manifest.inputs),
            old_snapshot["chromosomes"],
            run_ids,
        )

    traits = {
        trait: CatalogEntry(
            convert_snapshot(trait, entry["latest"]), entry["pinned"] and convert_snapshot(trait, entry["pinned"])
        )
        for trait, entry in footer.items()
    }
    return LakeState(traits=traits, requests={old["trait"]: _convert_requests(old) for old in _read_requests(store)})


def _convert_input_files(locations: list[str], inputs: dict[str, InputRecord]) -> list[InputRecord]:
    """Combine the catalog's last known `locations` with the digests in the manifest's `inputs`."""
    recorded_inputs = [source for role, source in inputs.items() if role.startswith("file")]
    if len(locations) != len(recorded_inputs) or set(locations) == {source.location for source in recorded_inputs}:
        return recorded_inputs
    return [
        InputRecord(location=location, sha256=source.sha256)
        for location, source in zip(locations, recorded_inputs, strict=True)
    ]


def _read_requests(store: Store) -> list[Json]:
    """Return the format-1 request records, skipping any of the user's files in the same directory."""
    requests = []
    for key in store.list_sizes("requests"):
        with suppress(CorruptFileError, TypeError):
            request = store.read_json(key) if key.endswith(".json") else {}
            has_request_fields = request.keys() == {"trait", "files", "ingest", "methods", "error"}
            if has_request_fields and key == _get_request_key(request["trait"]):
                requests.append(request)
    return requests


def _convert_requests(record: Json) -> TraitRequests:
    methods = {
        method: StepRequest(request["settings"], request["error"]) for method, request in record["methods"].items()
    }
    return TraitRequests(record["files"], StepRequest(record["ingest"], record["error"]), methods)


def _describe_method(run: Json) -> list[str]:
    """Return the methods text of a format-1 run, using the constants of release 0.1.0, which did not store it."""
    settings = run["settings"]
    distance = f"{settings['locus_distance'] / 1000:g} kb"
    if run["method"] == "genowap":
        return [*_describe_genowap(run), f"Peaks at least {distance} apart were ranked by posterior and by p-value."]
    if run["method"] == "gknow" and settings["as_published"]:
        training_text = (
            "As published, they were learned from the same p-values that they weight, and scaled to average 1."
        )
    else:
        training_text = (
            f"Chromosomes were split into {len(run['folds'])} folds, and each fold's weights were learned on the others"
            " (Ignatiadis and Huber, 2021) without the MHC (chr6:25–34 Mb), then scaled to average 1 with a minimum"
            " of 0.1."
        )
    return [
        _describe_joint(run) if run["method"] == "joint" else _describe_gknow(run),
        f"The prior odds became {settings['weighting']} weights (Biswas et al., 2020).",
        training_text,
        f"Each p-value was divided by its weight, and variants below {settings['threshold']:g} before or after"
        f" weighting were joined into loci when at most {distance} apart.",
    ]


def _describe_joint(run: Json) -> str:
    predictors = [f"the number of genes nearby ({_format_input_names(run, 'genes')})"]
    if tracks := _format_input_names(run, "track"):
        predictors.append(f"functional annotations ({tracks}; intervals averaged over 2 kb to 1 Mb)")
    if any(fold["prior"]["gene_sets"] for fold in run["folds"]):
        predictors.append(
            f"scores that nearby genes drew from their gene sets ({_format_input_names(run, 'gene_sets')})"
        )
    return (
        "Each variant's prior odds of association came from a cross-validated ridge logistic regression of strong"
        f" association signals on {'; '.join(predictors)}, and from the local false discovery rate (Efron, 2004)."
    )


def _describe_gknow(run: Json) -> str:
    settings = run["settings"]
    annotation_names = ", ".join(filter(None, (_format_input_names(run, kind) for kind in ("gene_sets", "track"))))
    penalty = f"fixed at {settings['penalty']:g}" if settings["penalty"] else "chosen by cross-validation"
    return (
        "Following GKnowMTest (Biswas et al., 2020), one minus the local false discovery rate (Efron, 2004) was"
        f" regressed on annotations ({annotation_names or 'none'}) in an elastic-net logistic regression"
        f" (α = {settings['alpha']:g}, penalty {penalty}). Genes ({_format_input_names(run, 'genes')}) reached"
        f" {settings['upstream'] / 1000:g} kb upstream and {settings['downstream'] / 1000:g} kb downstream."
    )


def _describe_genowap(run: Json) -> list[str]:
    mixture = run["mixture"]
    model = (
        f"Following GenoWAP (Lu et al., 2016), functional scores ({_format_input_names(run, 'scores')}; intervals"
        f" averaged over 10 kb) above {run['settings']['score_threshold']:g} marked the variants to which a mixture"
        f" of a {len(mixture['null_density'])}-bin null histogram and a Beta(α, 1) density was fitted"
        f" (θ = {mixture['theta']:.3g}, α = {mixture['alpha']:.3g}), giving each variant a posterior probability."
    )
    departures = "Scores were raised to at least 0.01, and the MHC (chr6:25–34 Mb) was left out of the fit."
    return [model] if run["settings"]["as_published"] else [model, departures]


def _format_input_names(run: Json, kind: str) -> str:
    annotations = [annotation for annotation in run["annotations"].values() if annotation["kind"] == kind]
    locations = [source["location"] for annotation in annotations for source in annotation["inputs"]]
    return ", ".join(
        _BUILTIN_LABELS.get(location.partition(".")[0]) or location.rpartition("/")[2] for location in locations
    )
