"""Query and maintain a lake from Python. Slow imports are lazy, so that a query starts quickly."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from itertools import product
from typing import Any, Literal, get_args
from unicodedata import normalize

import pyarrow as pa
lazy import dask.dataframe
lazy from matplotlib.figure import Figure

from gwasprio_dask.errors import InputError, LakeError, StaleResultError, warn_caller
from gwasprio_dask.genome import CHROMOSOMES, Build
from gwasprio_dask.lake import catalog, maintenance, opening
from gwasprio_dask.lake.catalog import TraitSnapshot
from gwasprio_dask.lake.datasets import DatasetIndex
from gwasprio_dask.lake.filesystems import stage_output_file
from gwasprio_dask.lake.format_version import require_lake
from gwasprio_dask.lake.gene_results import GeneResults, read_gene_results
from gwasprio_dask.lake.layout import escape_file_name, make_run_dataset
from gwasprio_dask.lake.manifests import RunManifest, read_run_manifest, read_sumstats_manifest
from gwasprio_dask.lake.opening import create_store
from gwasprio_dask.lake.schemas import ASSUMED_ALLELE_COLUMN, RESULTS
from gwasprio_dask.lake.sql import load_statement
from gwasprio_dask.lake.store import CorruptFileError, Json, Store
from gwasprio_dask.lake.views import Engine, build_table_definitions, connect_to_lake
from gwasprio_dask.loci.known_store import delete_known_loci, move_known_loci
from gwasprio_dask.methods.registry import REGISTRY
lazy from gwasprio_dask.evaluation import Evaluation, evaluate_run
lazy from gwasprio_dask.formats.chromosomes import parse_chromosome
lazy from gwasprio_dask.lake.verification import Fault, verify_lake
lazy from gwasprio_dask.later_study import ReadOptions
lazy from gwasprio_dask.loci.known import read_known_by_trait
lazy from gwasprio_dask.pipeline.diff import Diff, diff_lake, diff_runs
lazy from gwasprio_dask.pipeline.explain import Explanation, explain_variant
lazy from gwasprio_dask.pipeline.outcomes import GENES_STEP
lazy from gwasprio_dask.pipeline.reports import refresh_index, refresh_stale_reports, withdraw_report, write_report
lazy from gwasprio_dask.pipeline.status import Status, get_lake_status
lazy from gwasprio_dask.replication import Replication, replicate_run
lazy from gwasprio_dask.report import create_trait_figures, save_figure
lazy from gwasprio_dask.report.export import export_runs, warn_of_withdrawn_exports


def open_lake(location: str | os.PathLike[str]) -> Lake:
    """Open an existing lake on local disk or S3."""
    store = create_store(location)
    with suppress(CorruptFileError):  # `Lake.verify` needs to open a corrupt lake; every other method raises the error
        require_lake(store)
    return Lake(store)


@dataclass(frozen=True)
class Lake:
    """The traits, results and reports stored at `location`.

    An optional `method` defaults to the first of joint, gknow and genowap for which the trait has results.
    """

    location: Store

    @property
    def store(self) -> Store:
        """The lake's object store, opened for reading."""
        return opening.open_for_reading(self.location)

    def traits(self) -> list[str]:
        """Return the names of all traits in the catalog."""
        return list(catalog.read_catalog(self.store))

    def sql(self, text: str, parameters: Any = None) -> pa.Table:
        """Query the lake's views. Pass values as `parameters`, never by formatting them into `text`."""
        with connect_to_lake(self.store, text) as connection:
            return connection.sql(text, params=parameters).to_arrow_table()

    def results(self, trait: str, method: str | None = None) -> pa.Table:
        """Return one row per variant, in genome order. `.to_pandas()` converts the table to a pandas frame."""
        store = self.store
        run = self._read_current_run(store, trait, method)
        return pa.concat_tables(_read_chromosome(store, run, chrom) for chrom in run.variants)

    def results_dask(self, trait: str, method: str | None = None) -> Any:
        """Return `results` as a lazy Dask frame with one partition per chromosome."""
        store = self.store
        run = self._read_current_run(store, trait, method)
        return dask.dataframe.from_map(
            lambda chrom: _read_chromosome(store, run, chrom).to_pandas(),
            list(run.variants),
            meta=RESULTS.insert(0, pa.field("chrom", pa.string())).empty_table().to_pandas(),
        )

    def loci(self, trait: str, method: str | None = None) -> pa.Table:
        """Return one row per locus, with its status, lead variant, reasons, cautions and likely causal gene."""
        store = self.store
        run = self._read_current_run(store, trait, method)
        loci = store.read_table(run.dataset.get_file_key("loci"))
        is_assumed = read_sumstats_manifest(store, run.study).is_effect_allele_assumed
        loci = loci.append_column(ASSUMED_ALLELE_COLUMN, pa.repeat(is_assumed, len(loci)))
        snapshot = catalog.get_entry(catalog.read_catalog(store), run.trait).current
        return read_gene_results(store, run.trait, snapshot).add_top_genes(loci)

    def genes(self, trait: str) -> pa.Table:
        """Return one row per gene with variants, with its gene-based p-value and its gene score."""
        return self._read_gene_results(trait).genes

    def enrichment_tests(self, trait: str) -> pa.Table:
        """Return one row per tested tissue, cell type, gene set, gene score and track, by kind and then p."""
        return self._read_gene_results(trait).enrichment_tests

    def candidate_genes(self, trait: str, method: str | None = None) -> pa.Table:
        """Return one row per locus and gene near its lead, with the probability that the gene is causal."""
        return self._read_gene_results(trait).select_candidates(self._read_run_table("loci", trait, method))

    def enrichment(self, trait: str, method: str | None = None) -> pa.Table:
        """Return one row per annotation in the prior, with its coefficient and the number of folds that agree."""
        return self._read_run_table("enrichment", trait, method)

    def manifest(self, trait: str, method: str | None = None) -> Json:
        """Return the inputs, settings, versions, fitted parameters and timings of the current run."""
        return self._read_current_run(self.store, trait, method).model_dump(mode="json")

    def explain(self, trait: str, variant: str, method: str | None = None) -> Explanation:
        """Return each annotation's contribution to the weight of `variant`, which is an ID or chrom:pos."""
        store = self.store
        run = self._read_current_run(store, trait, method)
        if not REGISTRY[run.method].is_weighting:
            raise InputError(f"{run.method} has no weights to explain: its prior is θ times the variant's score.")
        rows = self._find_variant_rows(run, variant)
        if not rows:
            raise InputError(f"{trait} has no variant {variant!r}. Give its id, or chrom:pos in {run.build}.")
        return explain_variant(store, run, rows[0])

    def evaluate(
        self,
        trait: str,
        method: str | None = None,
        *,
        later: str | os.PathLike[str] | None = None,
        known: str | os.PathLike[str] | None = None,
        known_traits: str | Sequence[str] = (),
        variants: str | os.PathLike[str] | None = None,
        build: Build | None = None,
        columns: Mapping[str, str] | None = None,
        variant_map: str | os.PathLike[str] | None = None,
        liftover: str | os.PathLike[str] | None = None,
    ) -> Evaluation:
        """Compare a method's ranking and its gained loci with those of the raw p-values.

        Parameters
        ----------
        later
            An independent study, in which the leads are tested as by `replicate`.
        known
            A table of known variants, as an alternative to `later`.
        known_traits
            Names or globs of the traits in `known` that count, if it has several.
        variants
            A table of variants, such as eQTLs, to test for enrichment among the top variants.
        build, columns, variant_map, liftover
            How to read `later`, as for `ingest`.
        """
        store = self.store
        run = self._read_current_run(store, trait, method)
        options = ReadOptions(build, columns or {}, variant_map, liftover)
        return evaluate_run(
            store, run, later=later, known=known, variant_list=variants, known_traits=known_traits, options=options
        )

    def replicate(
        self,
        trait: str,
        later: str | os.PathLike[str],
        method: str | None = None,
        *,
        alpha: float | None = None,
        build: Build | None = None,
        columns: Mapping[str, str] | None = None,
        variant_map: str | os.PathLike[str] | None = None,
        liftover: str | os.PathLike[str] | None = None,
    ) -> Replication:
        """Test the lead of each locus in `later`, an independent study or a look-up table in either build.

        `alpha` is the family-wise error rate, 0.05 by default. The other keywords say how to read `later`.
        """
        store = self.store
        run = self._read_current_run(store, trait, method)
        return replicate_run(store, run, later, ReadOptions(build, columns or {}, variant_map, liftover), alpha)

    def figures(self, trait: str) -> dict[str, Figure]:
        """Return the report's Matplotlib figures, keyed by name."""
        store, trait = self.store, self._normalise_name(trait)
        return create_trait_figures(store, trait, _read_complete_snapshot(store, trait))

    def save_figures(
        self, directory: str | os.PathLike[str], *traits: str, formats: Sequence[str] = ("pdf",)
    ) -> list[str]:
        """Save the figures of `traits` (default: all) in `directory` as PDF, SVG or PNG, and return their paths."""
        suffixes = [formats] if isinstance(formats, str) else formats
        locations = []
        for trait in traits or self._list_fitted_traits():
            for (name, figure), suffix in product(self.figures(trait).items(), suffixes):
                location = f"{os.fspath(directory)}/{escape_file_name(trait)}.{name}.{suffix}"
                with stage_output_file(location) as path:
                    save_figure(figure, path)
                locations.append(location)
        return locations

    def export(
        self,
        out: str | os.PathLike[str],
        *,
        format: Literal["parquet", "tsv", "loci", "genes"] = "parquet",
        trait: str | None = None,
        method: str | None = None,
        known: str | os.PathLike[str] | None = None,
        allow_stale: bool = False,
        known_traits: str | Sequence[str] = (),
    ) -> list[str]:
        """Copy current results to `out` as a Hive tree, GWAS-SSF tables, locus tables or gene tables. Return the paths.

        Unless `allow_stale` is set, nothing is written if a selected trait has failed or its inputs have changed.
        """
        store = self.store
        entries = catalog.read_catalog(store)
        warn_of_withdrawn_exports(entries, os.fspath(out))
        datasets = [
            make_run_dataset(run_method, name, run_id)
            for name in ([self._normalise_name(trait)] if trait else self._list_fitted_traits())
            for run_method, run_id in _get_current_snapshot(entries, name).runs.items()
            if method in (None, run_method)
        ]
        runs = [read_run_manifest(store, dataset) for dataset in datasets]
        DatasetIndex(store).require_complete({*datasets, *(run.study for run in runs if format != "parquet")})
        if not runs:
            raise LakeError(
                f"The lake has no current results to export for trait={trait!r} and method={method!r}."
                " `gwasprio status` lists its results."
            )
        statuses = get_lake_status(store, [self._normalise_name(trait)] if trait else None)
        steps = {None, *([method] if method else REGISTRY), *([GENES_STEP] if format in ("loci", "genes") else [])}
        _check_exportable([row for row in statuses if row.method in steps], allow_stale)
        return export_runs(
            store, entries, runs, os.fspath(out), format, None if known is None else os.fspath(known), known_traits
        )

    def table_definitions(self, engine: Engine = "duckdb") -> str:
        """Return the SQL that defines the lake's tables in DuckDB, Athena or Trino."""
        if engine not in get_args(Engine):
            raise InputError(f"engine cannot be {engine!r}. Choose one of {', '.join(get_args(Engine))}.")
        return build_table_definitions(self.store, engine)

    def report(
        self, *traits: str, known: str | os.PathLike[str] | None = None, known_traits: str | Sequence[str] = ()
    ) -> list[str]:
        """Write the reports of `traits` (default: all) and the index page, and return their paths."""
        store = self._open_for_writing()
        state = catalog.read_state(store)
        names = [self._normalise_name(trait) for trait in traits] or self._list_fitted_traits()
        builds = {
            name: _read_complete_snapshot(store, name).build for name in names
        }  # fails before any page is written
        known_by_trait = read_known_by_trait(known, builds, known_traits) if known else {}
        pages = [write_report(store, state, name, known_by_trait.get(name)) for name in names]
        return [*pages, refresh_index(store, force=True)]

    def status(self) -> list[Status]:
        """Return whether each result is current, stale, failed, pinned, damaged or missing an input, and why."""
        return get_lake_status(self.store)

    def diff(self, trait: str, older: str | None = None, newer: str | None = None, method: str | None = None) -> Diff:
        """Compare the runs with IDs `older` and `newer`.

        `newer` defaults to the latest run. `older` defaults to the run that it replaced or, if `trait` is pinned, to
        the pinned run.
        """
        return diff_runs(self.store, self._normalise_name(trait), older, newer, method)

    def diff_all(
        self, since: str | date | None = None, *, trait: str | None = None, method: str | None = None
    ) -> list[Diff]:
        """Compare every latest run with the one that was latest at `since`, or else with the one that it replaced."""
        return diff_lake(self.store, since, trait and self._normalise_name(trait), method)

    def pin(self, trait: str, run: str | None = None) -> None:
        """Pin `trait` to `run` (default: its current runs). Later runs are stored but do not become current."""
        store, trait = self._open_for_writing(), self._normalise_name(trait)
        maintenance.pin_trait(store, trait, run)
        refresh_stale_reports(store, trait)

    def unpin(self, trait: str) -> None:
        """Make the latest runs of `trait` current again."""
        store, trait = self._open_for_writing(), self._normalise_name(trait)
        maintenance.unpin_trait(store, trait)
        refresh_stale_reports(store, trait)

    def rename(self, old: str, new: str) -> list[str]:
        """Rename a trait, with its runs and its pin. Return the traits that used it as evidence and are now stale."""
        store, old, new = self._open_for_writing(), self._normalise_name(old), self._normalise_name(new)
        stale_traits = maintenance.rename_trait(store, old, new)
        move_known_loci(store, old, new)
        if withdraw_report(store, old) and new in self._list_fitted_traits():
            self.report(new)
        return stale_traits

    def remove(self, trait: str) -> list[str]:
        """Remove `trait` from the catalog; `gc` then deletes its files. Return the traits that used it as evidence."""
        store, trait = self._open_for_writing(), self._normalise_name(trait)
        stale_traits = maintenance.remove_trait(store, trait)
        delete_known_loci(store, trait)
        withdraw_report(store, trait)
        return stale_traits

    def gc(self, *, delete: bool = False, keep_days: float = 0) -> list[maintenance.GarbageGroup]:
        """List, or `delete`, the data that is not current, pinned, in progress or younger than `keep_days`."""
        store = self._open_for_writing() if delete else self.store
        return maintenance.collect_garbage(store, delete=delete, keep_days=keep_days)

    def verify(self, *, repair: bool = False, quick: bool = False) -> list[Fault]:
        """Find missing and corrupt files.

        Parameters
        ----------
        repair
            Restore the catalog and the manifests, and mark corrupt data for recomputation by the next run.
        quick
            Compare file sizes only, without reading the files.
        """
        return verify_lake(self.location, repair=repair, quick=quick)

    def _open_for_writing(self) -> Store:
        require_lake(self.location)
        return opening.open_for_writing(self.location)

    def _list_fitted_traits(self) -> list[str]:
        return [trait for trait, entry in catalog.read_catalog(self.store).items() if entry.current.runs]

    def _normalise_name(self, trait: str) -> str:
        return trait if trait.isascii() else normalise_trait_name(catalog.read_catalog(self.store), trait)

    def _read_current_run(self, store: Store, trait: str, method: str | None) -> RunManifest:
        """Return the current run's manifest. Raises if a file is missing, so that no partial result is returned."""
        trait = self._normalise_name(trait)
        run_ids = _get_current_snapshot(catalog.read_catalog(store), trait).runs
        method = method or next(name for name in REGISTRY if name in run_ids)
        if method not in run_ids:
            raise LakeError(f"{trait} has no current results of {method}. `gwasprio status` shows the reason.")
        dataset = make_run_dataset(method, trait, run_ids[method])
        DatasetIndex(store).require_complete([dataset])
        return read_run_manifest(store, dataset)

    def _read_run_table(self, table_name: str, trait: str, method: str | None) -> pa.Table:
        store = self.store
        return store.read_table(self._read_current_run(store, trait, method).dataset.get_file_key(table_name))

    def _read_gene_results(self, trait: str) -> GeneResults:
        """Return the trait's current gene analysis. Raises LakeError with the reason if it has none."""
        store, trait = self.store, self._normalise_name(trait)
        results = read_gene_results(store, trait, catalog.get_entry(catalog.read_catalog(store), trait).current)
        if results.absence_reason:
            raise LakeError(f"{trait}: {results.absence_reason}")
        return results

    def _find_variant_rows(self, run: RunManifest, variant: str) -> list[dict[str, Any]]:
        """Look `variant` up as chrom:pos and, if that gives no row, as an ID."""
        run_filter = {"method": run.method, "trait": run.trait}
        rows: list[dict[str, Any]] = []
        coordinates = re.fullmatch(r"(\w+):(\d{1,9})", variant.replace(",", ""))
        if coordinates and (chrom_index := parse_chromosome(coordinates[1])) >= 0:
            position_filter = {"chrom": CHROMOSOMES[chrom_index], "pos": int(coordinates[2])}
            rows = self.sql(load_statement("variant_at"), run_filter | position_filter).to_pylist()
        return rows or self.sql(load_statement("variant_named"), run_filter | {"id": variant}).to_pylist()


def normalise_trait_name(existing_names: Collection[str], trait: str) -> str:
    """Return the member of `existing_names` that is Unicode-equivalent to `trait`, or else `trait` in NFC form.

    An accented letter can be one code point or two, as in file names from macOS. Both forms identify the same trait.
    """
    if trait in existing_names:
        return trait
    composed = normalize("NFC", trait)
    return next((name for name in existing_names if normalize("NFC", name) == composed), composed)


def _check_exportable(statuses: Sequence[Status], allow_stale: bool) -> None:
    problems = {
        row: f"{row.trait}, {row.method or 'ingest'}: {row.state} ({row.reason})" for row in statuses if not row.is_ok
    }
    if not allow_stale and (superseded := [message for row, message in problems.items() if row.is_superseded]):
        remedy = "Nothing was exported. Run those traits again, select others with --trait, or pass --allow-stale."
        raise StaleResultError("\n".join([*superseded, remedy]))
    for message in problems.values():
        warn_caller(message)


def _get_current_snapshot(entries: catalog.Catalog, trait: str) -> TraitSnapshot:
    snapshot = catalog.get_entry(entries, trait).current
    if not snapshot.runs:
        raise LakeError(f"{trait} has no current results of any method. `gwasprio status` shows the reason.")
    return snapshot


def _read_complete_snapshot(store: Store, trait: str) -> TraitSnapshot:
    """Return the current snapshot of `trait`, after checking that none of its files is missing."""
    snapshot = _get_current_snapshot(catalog.read_catalog(store), trait)
    DatasetIndex(store).require_complete(snapshot.iter_datasets(trait))
    return snapshot


def _read_chromosome(store: Store, run: RunManifest, chrom: str) -> pa.Table:
    table = store.read_table(run.dataset.get_chromosome_key(chrom))
    return table.add_column(0, "chrom", pa.repeat(chrom, len(table)))
