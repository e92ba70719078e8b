"""The page that compares all traits of a lake. It reads manifests, and the tables of loci, genes and related traits."""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc

from gwasprio_dask.formatting import format_p_value
from gwasprio_dask.genes.enrichment import FINDING_Q_VALUE
from gwasprio_dask.lake.catalog import Catalog
from gwasprio_dask.lake.filesystems import map_concurrently
from gwasprio_dask.lake.gene_results import find_analysis_obstacle
from gwasprio_dask.lake.layout import REPORT_INDEX_KEY
from gwasprio_dask.lake.store import CorruptFileError, Json, Store
from gwasprio_dask.report.checks import check_inflation, format_intercept
from gwasprio_dask.report.data import ReportData, Run, list_genes_within, load_report_data
from gwasprio_dask.report.findings import TISSUE_KINDS, list_findings
from gwasprio_dask.report.overlap import describe_overlap, format_bounds, get_established_correlation
from gwasprio_dask.report.pages import encode_attachments, render_template
from gwasprio_dask.report.tables import Cell, Column, Table, create_number_cell, get_genome_position, get_region_id

_DAMAGED_NOTE = "damaged: run gwasprio verify"
_SATURATING_WORTH = 2
_SATURATING_NEG_LOG10_P = 10
_MAX_TISSUES_PER_TRAIT = 5  # columns that one trait adds to the heat map
_COLUMNS = [
    Column("Trait", wide=True),
    Column("Method", minor=True),
    *(Column(title, numeric=True) for title in ("Before", "Gained", "Lost", "After")),
    *(Column(title, numeric=True, minor=True) for title in ("Net gain", "Variants", "λ")),
    Column("LD score intercept", numeric=True, wide=True, minor=True),
    Column("Build", minor=True),
    Column("Notes", detail=True),
]
# index.js fills these two tables, and reads the fields of each locus.
_SEARCH_COLUMNS = [
    Column("Trait", wide=True),
    Column("Status"),
    Column("Position", numeric=True, wide=True),
    Column("p", numeric=True),
    Column("Build", minor=True),
    Column("Nearest genes", wide=True, minor=True),
    Column("Likely gene", minor=True),
    Column("Cautions", detail=True),
]
_SHARED_COLUMNS = [
    Column("First trait", numeric=True, wide=True),
    Column("Status"),
    Column("Second trait", numeric=True, wide=True),
    Column("Status"),
    Column("Note"),
    Column("Nearest genes", wide=True, minor=True),
]
_LOCUS_FIELDS = (
    *("chrom", "lead", "first", "last", "status", "negLog10P"),
    *("id", "nearest", "topGene", "cautions", "genes", "p", "order", "region"),
)


@dataclass(frozen=True)
class IndexPage:
    """`has_damaged_traits` is true if the page has an error note in place of some trait's results."""

    html: str
    has_damaged_traits: bool


@dataclass(frozen=True)
class HeatMapCell:
    """`intensity` is in [−1, 1], and its sign selects the colour."""

    text: str
    intensity: float
    tooltip: str


@dataclass(frozen=True)
class HeatMap:
    """`rows` has the cells of each trait, by their heading in `columns`. A row may lack a column."""

    columns: list[str]
    rows: dict[str, dict[str, HeatMapCell]]


@dataclass(frozen=True)
class _TraitData:
    report: ReportData
    pairs: list[Json]
    search_record: Json
    tissue_tests: pa.Table


def render_index(store: Store, catalog: Catalog, pages: dict[str, str]) -> IndexPage:
    # The file name can contain percent signs, which a browser would decode.
    links = {trait: quote(posixpath.relpath(key, posixpath.dirname(REPORT_INDEX_KEY))) for trait, key in pages.items()}

    def load_trait(trait: str) -> _TraitData | None:
        """Return None for a damaged trait, which must not block the others."""
        try:
            report = load_report_data(store, trait, catalog[trait].current)
            pairs = next((run.list_current_pairs(catalog) for run in reversed(report.runs) if run.manifest.related), [])
            tissue_tests = report.gene_results.enrichment_tests.filter(pc.field("kind").isin(TISSUE_KINDS))
            return _TraitData(report, pairs, _build_search_record(report, pairs, links.get(trait)), tissue_tests)
        except CorruptFileError:
            return None

    traits = sorted(catalog)
    loaded = dict(zip(traits, map_concurrently(load_trait, traits), strict=True))
    rows = []
    for trait, data in loaded.items():
        if data is None:
            rows.append([Cell(trait), *(Cell("") for _ in _COLUMNS[2:]), Cell(_DAMAGED_NOTE)])
            continue
        notes = ["pinned"] if catalog[trait].pinned else []
        runs: list[Run | None] = [*data.report.runs] or [None]
        rows += [_build_row(data.report, run, links.get(trait), notes) for run in runs]
    pairs = {trait: data.pairs for trait, data in loaded.items() if data and data.pairs}
    search_records = [data.search_record for data in loaded.values() if data]
    html = render_template(
        "index.html",
        trait_count=len(traits),
        table=Table(_COLUMNS, rows),
        links=links,
        search_records=search_records,
        search_table=Table(_SEARCH_COLUMNS, []),
        shared_table=Table(_SHARED_COLUMNS, []),
        tissues=_build_tissue_heat_map({trait: data.tissue_tests for trait, data in loaded.items() if data}),
        finding_q_value=FINDING_Q_VALUE,
        max_tissues_per_trait=_MAX_TISSUES_PER_TRAIT,
        worth=_build_heat_map(pairs, _format_worth),
        overlap=_build_heat_map(pairs, lambda pair: (format_bounds(pair), get_established_correlation(pair))),
        attachments=encode_attachments({"fields": _LOCUS_FIELDS, "traits": search_records}),
    )
    return IndexPage(html, has_damaged_traits=None in loaded.values())


def _build_search_record(report: ReportData, pairs: list[Json], link: str | None) -> Json:
    """Return what index.js needs of a trait. The loci are those of its first run."""
    run = next(iter(report.runs), None)
    return {
        "name": report.trait,
        "link": link,
        "build": report.study.build,
        "isWeighting": bool(run and run.is_weighting),
        "locusDistance": run.settings.locus_distance if run else None,
        "used": [pair["related"] for pair in pairs if pair["used"]],
        "evidence": [(pair["related"], _describe_evidence(pair), pair["version"]) for pair in pairs],
        "loci": _list_locus_values(run) if run else [],
    }


def _list_locus_values(run: Run) -> list[list[object]]:
    """Return the values of `_LOCUS_FIELDS` for each locus."""
    plotted_statuses = (run.statuses.added, run.statuses.removed)
    return [
        [
            *(locus[name] for name in ("chrom", "lead_pos", "first_pos", "last_pos", "status", "neg_log10_p")),
            *(locus[name] or "" for name in ("lead_id", "nearest_genes", "top_gene", "cautions")),
            genes,
            run.format_p_value(locus["neg_log10_p"]),
            get_genome_position(locus),
            get_region_id(run, locus) if locus["status"] in plotted_statuses else "loci",
        ]
        for locus, genes in zip(run.loci, list_genes_within(run, run.loci), strict=True)
    ]


def _describe_evidence(pair: Json) -> str:
    outcome = "used." if pair["used"] else f"left out ({pair['why_not']})."
    bounds = format_bounds(pair)
    return f"{outcome} Error correlation {bounds}. {describe_overlap(pair)}" if bounds else outcome


def _build_row(report: ReportData, run: Run | None, link: str | None, notes: list[str]) -> list[Cell]:
    counts: list[int | None] = [None] * 4
    if run and run.is_weighting:
        counts = [run.raw_locus_count, run.count_loci("gained"), run.count_loci("lost"), run.called_locus_count]
    gain = (
        run.called_locus_count / run.raw_locus_count - 1 if run and run.is_weighting and run.raw_locus_count else None
    )
    intercept, inflation = report.intercept, check_inflation(report.study.p_values.inflation, report.intercept)
    cautions = [inflation.title] if inflation.severity == "caution" else []
    # A filtered file usually has no results and so no report, which leaves only the index to give the reason.
    gene_notes = filter(None, [find_analysis_obstacle(report.study)])
    return [
        Cell(report.trait, link=link),
        Cell(run.method if run else ""),
        *(create_number_cell(count, "{:,}".format) for count in counts),
        create_number_cell(gain, lambda fraction: f"{fraction:+.1%}".replace("-", "−")),
        create_number_cell(report.study.kept, "{:,}".format),
        create_number_cell(report.study.p_values.inflation, "{:.2f}".format),
        Cell(format_intercept(intercept), intercept.estimate) if intercept else Cell(""),
        Cell(report.study.build),
        Cell("; ".join([*notes, *_list_run_notes(run), *cautions, *gene_notes])),
    ]


def _list_run_notes(run: Run | None) -> list[str]:
    if run is None:
        return ["no results"]
    if not run.is_weighting:
        return [f"a ranking, not a test: {run.count_loci('promoted'):,} of the top {run.called_locus_count:,} promoted"]
    notes = []
    if not run.is_held_out:
        notes.append("not held out")
    if not run.is_informative:
        notes.append("nothing was learned")
    return notes


def _build_tissue_heat_map(tests_by_trait: dict[str, pa.Table]) -> HeatMap:
    """Return −log10 p by trait and tissue, for each trait's leading findings. Only a finding has a value."""
    findings = {trait: list_findings(tests) for trait, tests in tests_by_trait.items() if len(tests)}
    leading = [finding for trait_findings in findings.values() for finding in trait_findings[:_MAX_TISSUES_PER_TRAIT]]
    columns = list(dict.fromkeys(map(_get_tissue_heading, leading)))
    rows = {}
    for trait, trait_findings in findings.items():
        rows[trait] = {heading: HeatMapCell("·", 0, f"{heading}: not significant") for heading in columns}
        for finding in trait_findings:
            heading, neg_log10_p = _get_tissue_heading(finding), finding["neg_log10_p"]
            tooltip = f"{heading}: p = {format_p_value(neg_log10_p)}; driven by {finding['driving_genes']}"
            intensity = min(neg_log10_p / _SATURATING_NEG_LOG10_P, 1)
            rows[trait][heading] = HeatMapCell(f"{neg_log10_p:.1f}", intensity, tooltip)
    return HeatMap(columns, rows)


def _get_tissue_heading(finding: Json) -> str:
    """A tissue and a cell type can have the same name."""
    return f"{finding['annotation']} ({finding['kind']})"


def _format_worth(pair: Json) -> tuple[str, float]:
    worth = pair.get("worth")
    return ("", 0) if worth is None else (f"{worth:.2f}".replace("-", "−"), worth / _SATURATING_WORTH)


def _build_heat_map(pairs: dict[str, list[Json]], format_pair: Callable[[Json], tuple[str, float]]) -> HeatMap:
    """`format_pair` returns a cell's text, which is empty if nothing was measured, and its unclipped intensity."""

    def create_cell(pair: Json) -> HeatMapCell:
        text, intensity = format_pair(pair)
        tooltip = f"{pair['related']}: {pair['matched'] or 0:,} variants matched"
        if pair["why_not"]:
            tooltip += f"; left out: {pair['why_not']}"
        return HeatMapCell(text or "·", max(min(intensity, 1), -1), tooltip)

    rows = {
        trait: {pair["related"]: create_cell(pair) for pair in trait_pairs}
        for trait, trait_pairs in sorted(pairs.items())
    }
    return HeatMap(sorted({related for row in rows.values() for related in row}), rows)
