"""The SQL views of a lake, and table definitions that let other engines read it without this package."""

import glob
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import compress
from typing import Literal

import pyarrow as pa
lazy import duckdb
lazy from duckdb import DuckDBPyConnection

from gwasprio_dask.errors import InputError
from gwasprio_dask.lake.catalog import Catalog, TraitSnapshot, find_current_name, make_snapshot, read_catalog
from gwasprio_dask.lake.datasets import DatasetIndex
from gwasprio_dask.lake.filesystems import get_filesystem, is_remote, map_concurrently
from gwasprio_dask.lake.gene_results import GeneResults
from gwasprio_dask.lake.layout import CURRENT_KEY, PARTITION_KEYS, TREES, Dataset, make_sumstats_dataset
from gwasprio_dask.lake.manifests import GenesManifest, RunManifest, SumstatsManifest, read_run_manifest
from gwasprio_dask.lake.schemas import ASSUMED_ALLELE_COLUMN, PAIRS, SCHEMAS_BY_TREE, TOP_GENES
from gwasprio_dask.lake.sql import connect, load_statement
from gwasprio_dask.lake.store import Store

Engine = Literal["duckdb", "athena", "trino"]

# Each view in sql/views, with the views and helper tables that it depends on.
_DERIVED_VIEWS = {
    "locus_genes": ("loci", "enrichment", "_annotations", "_genes", "_gene_sets"),
    "shared_loci": ("loci", "trait_pairs", "_annotations"),
    "genes": ("_stored_genes",),
    "candidate_genes": ("loci", "_stored_candidate_genes"),
}
VIEWS = (
    *("sumstats", "rejected", "results", "loci", "enrichment", "enrichment_tests", "trait_pairs"),
    *_DERIVED_VIEWS,
    *("all_results", "all_loci", "all_enrichment", "runs"),
)

_SCANNED_TREES = ("results", "sumstats", "rejected", *TREES["genes"])
_TREES_BY_CHROMOSOME = ("results", "sumstats")
_TEXT = pa.string()
_RUN_KEY_COLUMNS = dict.fromkeys(PARTITION_KEYS["results"], _TEXT)
_RUNS_SCHEMA = pa.schema(_RUN_KEY_COLUMNS | {"created": _TEXT, "current": pa.bool_(), "build": _TEXT})
_ANNOTATIONS_SCHEMA = pa.schema(_RUN_KEY_COLUMNS | {"genes": _TEXT, "gene_sets": _TEXT, "locus_distance": pa.int64()})
_GENES_SCHEMA = pa.schema({"name": _TEXT, "chrom": _TEXT, "first_base": pa.int64(), "last_base": pa.int64()})
_GENE_SETS_SCHEMA = pa.schema({"name": _TEXT, "genes": pa.list_(pa.int64())})
_GENE_SET_KINDS = ("gene_sets", "gene_features")
_DUCKDB_TYPES = {"string": "VARCHAR", "int32": "INTEGER", "int64": "BIGINT", "bool": "BOOLEAN"}
_HIVE_TYPES = {"int32": "int", "int64": "bigint", "bool": "boolean"}
_TRINO_TYPES = {"string": "varchar", "float": "real"}
_RESULT_TREES = [tree for tree in TREES["results"] if tree in SCHEMAS_BY_TREE]


@contextmanager
def connect_to_lake(store: Store, query: str) -> Iterator[DuckDBPyConnection]:
    """Yield a connection with the views that `query` mentions, all from one version of the catalog.

    Other views are not created, since each costs requests to the store.
    """

    with connect() as connection:
        if is_remote(store.root):
            connection.register_filesystem(get_filesystem(store.root))
        builder = _ViewBuilder(connection, store, read_catalog(store))
        try:
            for view in VIEWS:
                if re.search(rf"\b({view}|show|information_schema)\b", query, re.IGNORECASE):
                    builder.create_view(view)
            yield connection
        except duckdb.Error as error:
            if not isinstance(error, duckdb.ProgrammingError) or isinstance(error, duckdb.InvalidInputException):
                DatasetIndex(store).require_complete(builder.scanned_datasets)
            hint = f"\nThe views are: {', '.join(VIEWS)}." if isinstance(error, duckdb.CatalogException) else ""
            raise InputError(f"The query failed. {error}{hint}") from None


def build_table_definitions(store: Store, engine: Engine) -> str:
    """Return the DDL for `engine`.

    Each tree of results or genes has a view of its current rows, and an `all_` table of every stored row.
    """
    if engine == "athena" and not is_remote(store.root):
        raise InputError("Athena reads only S3. Copy the lake there first.")
    define_table = {"duckdb": _define_duckdb_table, "athena": _define_athena_table, "trino": _define_trino_table}[
        engine
    ]
    statements = ["CREATE SCHEMA IF NOT EXISTS gwasprio", "USE gwasprio"] if engine == "trino" else []
    # A lake of an older format has no gene analysis, and DuckDB refuses a view of no files.
    has_genes = any(entry.current.analysis for entry in read_catalog(store).values())
    current_columns = dict.fromkeys([*_RUN_KEY_COLUMNS, *(["analysis"] if has_genes else [])], "string")
    statements += define_table(store, "current_runs", CURRENT_KEY.partition("/")[0], current_columns, ())
    index = DatasetIndex(store)
    athena_manifests: list[RunManifest | GenesManifest] = []
    if engine == "athena":
        athena_manifests = [*index.list_runs(), *index.list_analyses()]
    for tree in (*_RESULT_TREES, *(TREES["genes"] if has_genes else ())):
        columns = {field.name: _HIVE_TYPES.get(str(field.type), str(field.type)) for field in SCHEMAS_BY_TREE[tree]}
        statements += define_table(store, f"all_{tree}", tree, columns, _get_partition_keys(tree))
        statements += [
            _add_athena_partitions(store, tree, manifest)
            for manifest in athena_manifests
            if tree in TREES[manifest.dataset.kind]
        ]
        statements.append(_define_current_view(tree))
    return "\n".join(f"{statement};\n" for statement in statements)


def _define_current_view(tree: str) -> str:
    keys = [key for key in _get_partition_keys(tree) if key != "chrom"]
    current = "current_runs" if tree in _RESULT_TREES else f"(SELECT DISTINCT {', '.join(keys)} FROM current_runs)"
    join_condition = " AND ".join(f"r.{key} = c.{key}" for key in keys)
    row_filter = " WHERE r.variant_count > 0" if tree == "genes" else ""
    query = f"SELECT r.* FROM all_{tree} r JOIN {current} c ON {join_condition}{row_filter}"
    return f"CREATE OR REPLACE VIEW {tree} AS\n{query}"


@dataclass
class _ViewBuilder:
    """Creates views on `connection` on demand, each after its dependencies."""

    connection: DuckDBPyConnection
    store: Store
    catalog: Catalog
    created_views: set[str] = field(default_factory=set)
    scanned_datasets: set[Dataset] = field(default_factory=set)
    """The datasets whose files DuckDB reads directly, bypassing the store."""

    def __post_init__(self) -> None:
        self._index = DatasetIndex(self.store)

    def create_view(self, view: str) -> None:
        if view in self.created_views:
            return
        self.created_views.add(view)
        tree, all_runs = view.removeprefix("all_").removeprefix("_stored_"), view.startswith("all_")
        if view in _DERIVED_VIEWS:
            for dependency in _DERIVED_VIEWS[view]:
                self.create_view(dependency)
            self.connection.execute(f"CREATE VIEW {view} AS {load_statement(f'views/{view}')}")
        elif tree in _SCANNED_TREES:
            self._create_scan_view(view, tree, self._select_datasets(tree, all_runs))
        elif tree in SCHEMAS_BY_TREE:
            datasets = self._select_datasets(tree, all_runs)
            self.connection.register(view, self._concatenate_run_tables(tree, SCHEMAS_BY_TREE[tree], datasets))
        else:
            builders: dict[str, Callable[[], pa.Table]] = {
                "runs": self._build_runs_table,
                "trait_pairs": self._build_trait_pairs_table,
                "_annotations": self._build_annotations_table,
                "_genes": lambda: self._concatenate_annotation_tables(("genes",), _GENES_SCHEMA),
                "_gene_sets": lambda: self._concatenate_annotation_tables(_GENE_SET_KINDS, _GENE_SETS_SCHEMA),
            }
            self.connection.register(view, builders[view]())

    @cached_property
    def _stored_runs(self) -> list[RunManifest]:
        return self._index.list_runs(self.catalog)

    @cached_property
    def _current_runs(self) -> list[RunManifest]:
        return map_concurrently(lambda run: read_run_manifest(self.store, run), self._select_datasets("results"))

    def _select_datasets(self, tree: str, all_runs: bool = False) -> dict[Dataset, TraitSnapshot]:
        if all_runs:
            return {run.dataset: make_snapshot(run) for run in self._stored_runs}
        return {
            dataset: entry.current
            for trait, entry in self.catalog.items()
            for dataset in entry.current.iter_datasets(trait)
            if tree in TREES[dataset.kind]
        }

    def _is_allele_assumed(self, dataset: Dataset, snapshot: TraitSnapshot) -> bool:
        study = make_sumstats_dataset(dataset.labels["trait"], snapshot.version)
        manifest = self._index.get_manifest(study)
        assert isinstance(manifest, SumstatsManifest)
        return manifest.is_effect_allele_assumed

    def _create_scan_view(self, view: str, tree: str, datasets: dict[Dataset, TraitSnapshot]) -> None:
        """Create a view that scans large Parquet files lazily, so that a query reads only what it needs."""
        keys, schema = _get_partition_keys(tree), SCHEMAS_BY_TREE[tree]
        has_alleles = "effect_allele" in schema.names
        if not datasets:
            columns = [*((key, _TEXT) for key in keys), *schema, ("build", _TEXT)]
            columns += [(ASSUMED_ALLELE_COLUMN, pa.bool_())] if has_alleles else []
            self.connection.register(view, pa.schema(columns).empty_table())
            return
        self.scanned_datasets.update(datasets)
        self._index.require_complete(datasets, tree)
        if tree in _TREES_BY_CHROMOSOME:
            files = [
                dataset.get_chromosome_key(chrom)
                for dataset, snapshot in datasets.items()
                for chrom in snapshot.chromosomes
            ]
        else:
            files = [dataset.get_file_key(tree) for dataset in datasets]
        # The build is hashed into the ID, so an ID determines its build.
        grch38_ids = [dataset.values[-1] for dataset, snapshot in datasets.items() if snapshot.build == "GRCh38"]
        self.connection.execute(
            f"SET VARIABLE {view}_files = ?", [[glob.escape(self.store.get_url(key)) for key in files]]
        )
        self.connection.execute(f"SET VARIABLE {view}_grch38 = ?::VARCHAR[]", [grch38_ids])
        id_column = next(key for key in reversed(keys) if key != "chrom")
        assumed_allele_column = ""
        if has_alleles:
            is_assumed = map_concurrently(lambda item: self._is_allele_assumed(*item), datasets.items())
            assumed_ids = [dataset.values[-1] for dataset in compress(datasets, is_assumed)]
            self.connection.execute(f"SET VARIABLE {view}_assumed = ?::VARCHAR[]", [assumed_ids])
            assumed_allele_column = (
                f", list_contains(getvariable('{view}_assumed'), {id_column}) AS {ASSUMED_ALLELE_COLUMN}"
            )
        self.connection.execute(
            f"CREATE VIEW {view} AS SELECT {', '.join(_build_partition_expressions(keys))}, * EXCLUDE (filename),"
            f" if(list_contains(getvariable('{view}_grch38'), {id_column}), 'GRCh38', 'GRCh37') AS build"
            f"{assumed_allele_column}"
            f" FROM read_parquet(getvariable('{view}_files'), filename = true, hive_partitioning = false,"
            f" schema = {_build_duckdb_schema(schema)})"
        )

    def _concatenate_run_tables(self, tree: str, schema: pa.Schema, datasets: dict[Dataset, TraitSnapshot]) -> pa.Table:
        """Read the small file under `tree` of each run into one table, with partition and `build` columns."""
        columns = _RUN_KEY_COLUMNS | dict(zip(schema.names, schema.types, strict=True)) | {"build": _TEXT}
        has_alleles = "effect_allele" in columns
        if tree == "loci":
            columns |= dict(zip(TOP_GENES.names, TOP_GENES.types, strict=True))
            gene_results = {
                trait: GeneResults(self._index, trait, entry.current) for trait, entry in self.catalog.items()
            }
        output_schema = pa.schema(columns | ({ASSUMED_ALLELE_COLUMN: pa.bool_()} if has_alleles else {}))
        self._index.require_complete(datasets, tree)

        def read_run_table(run: Dataset) -> pa.Table:
            table = self.store.read_table(run.get_file_key(tree))
            if tree == "loci" and run.labels["run"] in self.catalog[run.labels["trait"]].current.runs.values():
                table = gene_results[run.labels["trait"]].add_top_genes(table)
            constants = {key: pa.repeat(value, len(table)) for key, value in run.labels.items()}
            constants["build"] = pa.repeat(datasets[run].build, len(table))
            if has_alleles:
                constants[ASSUMED_ALLELE_COLUMN] = pa.repeat(self._is_allele_assumed(run, datasets[run]), len(table))
            # A run of an earlier release lacks the columns that were added since.
            columns = {column.name: pa.nulls(len(table), column.type) for column in output_schema}
            columns |= dict(zip(table.column_names, table.columns, strict=True))
            return pa.table(columns | constants, output_schema)

        return pa.concat_tables([output_schema.empty_table(), *map_concurrently(read_run_table, datasets)])

    def _build_runs_table(self) -> pa.Table:
        current = self._select_datasets("results")
        rows = [vars(run) | {"current": run.dataset in current} for run in self._stored_runs]
        return pa.Table.from_pylist(rows, _RUNS_SCHEMA)

    def _build_trait_pairs_table(self) -> pa.Table:
        with_related = {run.dataset: make_snapshot(run) for run in self._current_runs if run.related}
        pairs = self._concatenate_run_tables("pairs", PAIRS, with_related)
        # A run stores the names that its related traits had then.
        current_names = {
            (run.trait, run.run, name): find_current_name(self.catalog, name, used.version)
            for run in self._current_runs
            for name, used in run.related.items()
        }
        keys = zip(*(pairs[column].to_pylist() for column in ("trait", "run", "related")), strict=True)
        names = pa.array([current_names[key] for key in keys], _TEXT)
        return pairs.set_column(pairs.column_names.index("related"), "related", names)

    def _build_annotations_table(self) -> pa.Table:
        rows = []
        for run in self._current_runs:
            ids = {annotation.kind: annotation.id for annotation in run.annotations.values()}
            # A run that was given no gene sets has the built-in ones among its gene features.
            ids.setdefault("gene_sets", ids.get("gene_features", ""))
            rows.append(run.dataset.labels | ids | {"locus_distance": run.settings["locus_distance"]})
        return pa.Table.from_pylist(rows, _ANNOTATIONS_SCHEMA)

    def _concatenate_annotation_tables(self, kinds: tuple[str, ...], schema: pa.Schema) -> pa.Table:
        """Return the rows of all current annotations of `kinds`, with the annotation's `id` and the row `number`."""
        output_schema = pa.schema([*schema, ("id", _TEXT), ("number", pa.int64())])
        tables = [output_schema.empty_table()]
        for dataset in {annotation.dataset for run in self._current_runs for annotation in run.annotations.values()}:
            if dataset.labels["kind"] in kinds:
                table = self._read_annotation_table(dataset, schema.names)
                labels = [pa.repeat(dataset.labels["id"], len(table)), pa.array(range(len(table)), pa.int64())]
                tables.append(pa.table([*table.cast(schema).columns, *labels], schema=output_schema))
        return pa.concat_tables(tables)

    def _read_annotation_table(self, dataset: Dataset, columns: list[str]) -> pa.Table:
        """Read the table that is named after the annotation's kind or, of gene features, their gene sets."""
        get_key = partial(dataset.get_file_key, "annotations")
        if (kind := dataset.labels["kind"]) != "gene_features":
            return self.store.read_table(get_key(kind), columns)
        members = self.store.read_table(get_key("memberships"), ["genes"])
        names = self.store.read_table(get_key("columns"), ["name"])["name"]
        return members.add_column(0, "name", names[len(names) - len(members) :])  # the numeric columns come first


def _get_partition_keys(tree: str) -> tuple[str, ...]:
    kind = next(kind for kind, trees in TREES.items() if tree in trees)
    return PARTITION_KEYS[kind] + (("chrom",) if tree in _TREES_BY_CHROMOSOME else ())


def _build_partition_expressions(keys: tuple[str, ...]) -> list[str]:
    """Return SQL expressions that parse the partition `keys` from `filename`. Filters on them still skip files.

    Path segments are indexed from the end, because DuckDB's Hive reader would also treat a parent directory of the
    lake, such as `run=2`, as a partition.
    """
    return [
        f"url_decode(split_part(split_part(filename, '/', {index}), '=', 2)) AS {key}"
        for index, key in enumerate(keys, -len(keys) - 1)
    ]


def _build_duckdb_schema(schema: pa.Schema) -> str:
    """Return the `schema` argument of `read_parquet`.

    With it, DuckDB reads a column that a file lacks as null, and opens no file to infer the schema.
    """
    types = {column.name: _DUCKDB_TYPES.get(str(column.type), str(column.type)) for column in schema}
    columns = (
        f"'{name}': {{name: '{name}', type: '{sql_type}', default_value: NULL}}" for name, sql_type in types.items()
    )
    return f"MAP {{{', '.join(columns)}}}"


def _define_duckdb_table(
    store: Store, name: str, directory: str, columns: dict[str, str], keys: tuple[str, ...]
) -> list[str]:
    files = _quote_literal(glob.escape(store.get_url(directory)) + "/*" * len(keys) + "/*.parquet")
    schema_argument = (
        f",\n  schema = {_build_duckdb_schema(SCHEMAS_BY_TREE[directory])}" if directory in SCHEMAS_BY_TREE else ""
    )
    return [
        f"CREATE OR REPLACE VIEW {name} AS\nSELECT {', '.join([*_build_partition_expressions(keys), *columns])}\n"
        f"FROM read_parquet({files}, filename = true, hive_partitioning = false{schema_argument})"
    ]


def _define_athena_table(
    store: Store, name: str, directory: str, columns: dict[str, str], keys: tuple[str, ...]
) -> list[str]:
    column_list = ",\n  ".join(f"`{column}` {sql_type}" for column, sql_type in columns.items())
    partitions = f"PARTITIONED BY ({', '.join(f'`{key}` string' for key in keys)})\n" if keys else ""
    location = _quote_hive_literal(f"{store.get_url(directory)}/")
    table = (
        f"CREATE EXTERNAL TABLE IF NOT EXISTS {name} (\n  {column_list}\n)\n"
        f"{partitions}STORED AS PARQUET\nLOCATION {location}"
    )
    return [table]


def _add_athena_partitions(store: Store, tree: str, run: RunManifest | GenesManifest) -> str:
    """Return a statement that adds the partitions of `run`. MSCK REPAIR TABLE silently fails on a colon in a value."""
    labels, directory = run.dataset.labels, store.get_url(run.dataset.get_directory(tree))
    partitions = {directory: labels}
    if tree in _TREES_BY_CHROMOSOME and isinstance(run, RunManifest):
        partitions = {f"{directory}/chrom={chrom}": labels | {"chrom": chrom} for chrom in run.variants}
    lines = [f"ALTER TABLE all_{tree} ADD IF NOT EXISTS"]
    for location, values in partitions.items():
        assignments = ", ".join(f"`{key}` = {_quote_hive_literal(value)}" for key, value in values.items())
        lines.append(f"  PARTITION ({assignments}) LOCATION {_quote_hive_literal(f'{location}/')}")
    return "\n".join(lines)


def _define_trino_table(
    store: Store, name: str, directory: str, columns: dict[str, str], keys: tuple[str, ...]
) -> list[str]:
    all_columns = columns | dict.fromkeys(keys, "string")
    column_list = ",\n  ".join(
        f'"{column}" {_TRINO_TYPES.get(sql_type, sql_type)}' for column, sql_type in all_columns.items()
    )
    partitions = f", partitioned_by = ARRAY[{', '.join(map(_quote_literal, keys))}]" if keys else ""
    location = _quote_literal(
        store.get_url(directory) if is_remote(store.root) else f"file://{store.get_url(directory)}"
    )
    table = (
        f"CREATE TABLE IF NOT EXISTS {name} (\n  {column_list}\n)\n"
        f"WITH (format = 'PARQUET', external_location = {location}{partitions})"
    )
    return [table, f"CALL system.sync_partition_metadata('gwasprio', '{name}', 'FULL')"] if keys else [table]


def _quote_hive_literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def _quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
