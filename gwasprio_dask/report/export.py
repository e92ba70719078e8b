"""Exports results from the lake: as a Hive tree of Parquet files, as GWAS-SSF, or as tables of loci or genes."""

import csv
import io
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from gwasprio_dask.errors import InputError, LakeError
from gwasprio_dask.formatting import format_plain_p_value
from gwasprio_dask.genome import CHROMOSOMES
from gwasprio_dask.lake.catalog import Catalog
from gwasprio_dask.lake.filesystems import get_filesystem, stage_output_file
from gwasprio_dask.lake.gene_results import GeneResults, read_gene_results
from gwasprio_dask.lake.layout import escape_file_name
from gwasprio_dask.lake.manifests import RunManifest
from gwasprio_dask.lake.opening import create_store
from gwasprio_dask.lake.schemas import ASSUMED_ALLELE_COLUMN, TOP_GENES, TOP_GENES_BY_LEAD
from gwasprio_dask.lake.sql import FORMULA_PATTERN, FORMULA_REPLACEMENT
from gwasprio_dask.lake.store import Json, Store
from gwasprio_dask.loci.known_store import read_known_loci
from gwasprio_dask.methods.registry import REGISTRY
from gwasprio_dask.report.data import Run
from gwasprio_dask.report.hive_export import export_hive_tree, list_exported_keys
lazy from gwasprio_dask.loci.known import NOVELTY_COLUMNS, KnownVariants, read_known_by_trait
lazy from gwasprio_dask.report.gwas_ssf import write_gwas_ssf

_FORMATS = ("parquet", "tsv", "loci", "genes")
_COMMON_COLUMNS = (
    *("trait", "method", "status", "build", "chrom", "lead_pos", "lead_id", "first_pos", "last_pos", "nearest_genes"),
    *("effect_allele", "other_allele", "beta", "standard_error", "z", "corrected_z"),
    *("effect_allele_frequency", "minor_allele_frequency", "n", "info", "p"),
)
_WEIGHTING_COLUMNS = ("weighted_p", "weight", "raw_lead_pos", "raw_lead_p", "reasons")
_RANKING_COLUMNS = ("posterior", "rank_by_p", "rank_by_posterior")
_P_VALUE_SOURCES = {"p": "neg_log10_p", "weighted_p": "weighted_neg_log10_p", "raw_lead_p": "raw_lead_neg_log10_p"}
_SIGNIFICANT_DIGITS = 6
_TABLE_NAME_PATTERN = re.compile(
    rf"(?P<trait>.+)\.(?P<method>{'|'.join(REGISTRY)})\.(tsv\.gz|(loci|candidate_genes)\.tsv)"
)

log = logging.getLogger(__name__)


def export_runs(
    store: Store,
    catalog: Catalog,
    runs: Sequence[RunManifest],
    output_directory: str,
    format: str,
    known: str | None,
    known_traits: Sequence[str] = (),
) -> list[str]:
    """Write `runs` to `output_directory` in `format`, and return the location of each."""
    if format not in _FORMATS:
        raise InputError(f"format must be one of {', '.join(_FORMATS)}, got {format!r}.")
    if known and format != "loci":
        raise InputError("--known marks loci as known or novel, so it needs --format loci.")
    target = create_store(output_directory)
    gene_results = {run.trait: read_gene_results(store, run.trait, catalog[run.trait].current) for run in runs}
    if format == "loci":
        return _export_loci(store, runs, gene_results, target, known, known_traits)
    if format == "genes":
        return _export_genes(store, runs, gene_results, target)
    if format == "tsv":
        return [_export_tsv(store, run, target) for run in runs]
    previous_keys = list_exported_keys(target)
    return [export_hive_tree(store, run, target, previous_keys) for run in runs]


def warn_of_withdrawn_exports(catalog: Catalog, output_directory: str) -> None:
    """Name each export, in any format, of a result that is not current. It may be another lake's, so it is kept."""
    target = create_store(output_directory)
    exports = {keys[0].rsplit("/", 2)[0]: result for result, keys in list_exported_keys(target).items()}
    with suppress(FileNotFoundError, NotADirectoryError):
        for path in get_filesystem(target.root).ls(target.root, detail=False):
            if match := _TABLE_NAME_PATTERN.fullmatch(path.rpartition("/")[2]):
                exports[match[0]] = match["method"], unquote(match["trait"])
    for key, (method, trait) in sorted(exports.items()):
        if trait not in catalog or method not in catalog[trait].current.runs:
            log.warning(
                "%s is no current result of this lake. Delete it if it should not be read.", target.get_url(key)
            )


def get_loci_file_name(run: Run) -> str:
    return f"{escape_file_name(run.manifest.trait)}.{run.method}.loci.tsv"


def annotate_loci(run: Run, known: KnownVariants | None, gene_results: GeneResults | None = None) -> list[Json]:
    """Return the loci of `run` with their build and reasons, their novelty in `known`, and their top genes."""
    leads = pa.Table.from_pylist(run.loci, TOP_GENES_BY_LEAD)
    top_genes = gene_results.add_top_genes(leads.drop_columns(TOP_GENES.names)) if gene_results else leads
    loci = []
    for locus, top_gene in zip(run.loci, top_genes.to_pylist(), strict=True):
        # If the run stored no reasons text, the annotation names stand in for it.
        extra_columns = {"build": run.manifest.build, "reasons": locus["reasons"] or locus["annotations"]}
        if known:
            extra_columns |= known.describe_novelty(locus, run.settings.locus_distance)
        loci.append(locus | top_gene | extra_columns)
    return loci


def format_loci_tsv(run: Run, loci: list[Json], *, has_known: bool) -> str:
    """Return `loci` as TSV in genome order. P-values that would underflow a float keep their exponent."""
    columns = [*_COMMON_COLUMNS, *(_WEIGHTING_COLUMNS if run.is_weighting else _RANKING_COLUMNS), "cautions"]
    if run.is_weighting and run.settings.fdr:
        columns.append("q_value")
    if has_known:
        columns += NOVELTY_COLUMNS
    constants = {
        "run": run.manifest.run,
        ASSUMED_ALLELE_COLUMN: str(run.study.manifest.is_effect_allele_assumed).lower(),
    }
    columns += [*TOP_GENES.names, *constants]
    constants |= {"trait": run.manifest.trait, "method": run.method}
    sorted_loci = sorted(loci, key=lambda locus: (CHROMOSOMES.index(locus["chrom"]), locus["lead_pos"]))
    return _format_tsv(columns, [locus | constants for locus in sorted_loci])


def _format_tsv(columns: Sequence[str], rows: Sequence[Json]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerow(columns)
    for row in rows:
        writer.writerow([_format_cell(name, row[_P_VALUE_SOURCES.get(name, name)]) for name in columns])
    return text.getvalue()


def _format_cell(column: str, value: Any) -> Any:
    if isinstance(value, str):
        return re.sub(FORMULA_PATTERN, FORMULA_REPLACEMENT, value)
    if not isinstance(value, float):
        return value
    if column in _P_VALUE_SOURCES:
        return format_plain_p_value(value, _SIGNIFICANT_DIGITS)
    return round(value) if column == "n" else f"{value:.{_SIGNIFICANT_DIGITS}g}"


def _export_tsv(store: Store, manifest: RunManifest, target: Store) -> str:
    location = target.get_url(f"{escape_file_name(manifest.trait)}.{manifest.method}.tsv.gz")
    write_gwas_ssf(store, manifest, location)
    return location


def _export_loci(
    store: Store,
    runs: Sequence[RunManifest],
    gene_results: dict[str, GeneResults],
    target: Store,
    known: str | None,
    known_traits: Sequence[str],
) -> list[str]:
    builds = {manifest.trait: manifest.build for manifest in runs}
    known_by_trait = read_known_by_trait(known, builds, known_traits) if known else {}
    written = []
    for run in (Run(store, manifest) for manifest in runs):
        written.append(target.get_url(get_loci_file_name(run)))
        trait = run.manifest.trait
        variants = known_by_trait.get(trait) or read_known_loci(store, trait, builds[trait])
        loci = annotate_loci(run, variants, gene_results[trait])
        with stage_output_file(written[-1]) as path:
            path.write_bytes(format_loci_tsv(run, loci, has_known=bool(variants)).encode())
    return written


def _export_genes(
    store: Store, runs: Sequence[RunManifest], gene_results: dict[str, GeneResults], target: Store
) -> list[str]:
    """Write each trait's genes and enrichment tests, and each run's candidate genes."""
    if reasons := [f"{trait}: {results.absence_reason}" for trait, results in gene_results.items() if not results.id]:
        raise LakeError("\n".join([*reasons, "Nothing was exported. Select other traits with --trait."]))
    written = []
    for trait, results in gene_results.items():
        labels = {"trait": trait, "build": results.snapshot.build, "analysis": results.id}
        tables = {"genes": results.genes, "enrichment_tests": results.enrichment_tests}
        for run in (run for run in runs if run.trait == trait):
            loci = store.read_table(run.dataset.get_file_key("loci"))
            tables[f"{run.method}.candidate_genes"] = results.select_candidates(loci)
        for name, table in tables.items():
            columns = [*labels, *("p" if column == "neg_log10_p" else column for column in table.column_names)]
            written.append(target.get_url(f"{escape_file_name(trait)}.{name}.tsv"))
            with stage_output_file(written[-1]) as path:
                path.write_bytes(_format_tsv(columns, [row | labels for row in table.to_pylist()]).encode())
    return written
