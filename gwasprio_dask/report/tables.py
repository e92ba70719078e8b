"""The sortable tables of a report. A cell has a numeric sort key, so that 9×10⁻⁹ sorts before 1×10⁻⁸."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import urlencode

import numpy as np
from markupsafe import Markup, escape

from gwasprio_dask.formatting import format_count, format_number, format_p_value, format_threshold, get_base_name
from gwasprio_dask.genome import CHROMOSOMES
from gwasprio_dask.lake.catalog import read_catalog
from gwasprio_dask.lake.store import Json
from gwasprio_dask.loci.fdr import MIN_Q_VALUE
from gwasprio_dask.methods.registry import REGISTRY
from gwasprio_dask.report.data import ReportData, Run, format_position, list_genes_within
from gwasprio_dask.report.findings import format_gene_probability
from gwasprio_dask.report.overlap import describe_overlap, format_bounds, get_bounds

_CHROMOSOME_STRIDE = 10**9  # exceeds the length of every chromosome
_DIGEST_PREFIX_LENGTH = 12

type CellFactory = Callable[[Json], Cell]
type CellFactories = dict[Column, CellFactory]


@dataclass(frozen=True)
class Column:
    """Each flag is a CSS class.

    A `wide` column has twice the width of others. A `detail` is on a line of its own below the rest of its row, and a
    `minor` column moves to such a line on narrow screens.
    """

    title: str
    numeric: bool = False
    wide: bool = False
    detail: bool = False
    minor: bool = False

    @property
    def classes(self) -> str:
        return " ".join(name for name in ("numeric", "wide", "detail", "minor") if getattr(self, name))


class Cell(NamedTuple):
    text: str
    sort_key: float | None = None
    link: str | None = None


@dataclass(frozen=True)
class Table:
    """`row_attributes` is empty, or has each row's `data-*` attributes for the page's script."""

    columns: list[Column]
    rows: list[list[Cell]]
    row_attributes: list[dict[str, str]] = field(default_factory=list)

    def render_body(self) -> Markup:
        """Return the rows as HTML without the cells' end tags. A template is ten times slower on thousands of loci."""
        start_tags = [f'<td class="{column.classes}"' if column.classes else "<td" for column in self.columns]
        parts = []
        for row, attributes in zip(self.rows, self.row_attributes or [{}] * len(self.rows), strict=True):
            attribute_text = "".join(f' data-{name}="{escape(value)}"' for name, value in attributes.items())
            parts.append(f"\n<tr{attribute_text}>")
            for start_tag, cell in zip(start_tags, row, strict=True):
                sort_attribute = "" if cell.sort_key is None else f' data-sort-key="{cell.sort_key:.12g}"'
                text = escape(cell.text)
                content = f'<a href="{escape(cell.link)}">{text}</a>' if cell.link else text
                parts.append(f"{start_tag}{sort_attribute}>{content}")
            parts.append("</tr>")  # otherwise the next newline would be the content of an empty last cell
        return Markup("".join(parts))


def build_table[Record](
    factories: dict[Column, Callable[[Record], Cell]],
    records: Sequence[Record],
    row_attributes: list[dict[str, str]] | None = None,
) -> Table:
    """Return a table with a row for each of `records`. A column whose cells are all empty is omitted."""
    cells = {column: [create_cell(record) for record in records] for column, create_cell in factories.items()}
    non_empty = {
        column: column_cells for column, column_cells in cells.items() if any(cell.text for cell in column_cells)
    }
    return Table(list(non_empty), [list(row) for row in zip(*non_empty.values(), strict=True)], row_attributes or [])


def create_number_cell(value: float | None, formatter: Callable[[float], str]) -> Cell:
    return Cell("") if value is None else Cell(formatter(value), float(f"{value:.7g}"))


def get_region_id(run: Run, locus: Json) -> str:
    return f"{run.method}-chr{locus['chrom']}-{locus['lead_pos']}"


def build_loci_table(report: ReportData, run: Run, loci: list[Json]) -> Table:
    """Return a table of `loci`, with those whose status the method changed first."""
    changed = (run.statuses.added, run.statuses.removed)
    status_ranks = {status: rank for rank, status in enumerate((*changed, run.statuses.shared))}
    loci = sorted(loci, key=lambda locus: status_ranks.get(locus["status"], len(status_ranks)))

    def create_position_cell(locus: Json) -> Cell:
        link = f"#{get_region_id(run, locus)}" if locus["status"] in changed else None
        return Cell(format_position(locus), get_genome_position(locus), link)

    def create_lead_cell(locus: Json) -> Cell:
        alleles = "/".join(filter(None, (locus["effect_allele"], locus["other_allele"])))
        return Cell(" ".join(filter(None, (locus["lead_id"], alleles and alleles + run.sign_mark))))

    def format_z(z: float) -> str:
        return format_number(z) + run.sign_mark

    factories: CellFactories = {
        Column("Status"): _make_text_factory("status"),
        Column("Position", numeric=True, wide=True): create_position_cell,
        Column("Likely gene", wide=True, minor=True): _create_top_gene_cell,
        Column("Nearest genes", wide=True, minor=True): _make_text_factory("nearest_genes"),
        Column("Lead variant", wide=True, minor=True): create_lead_cell,
        Column("p", numeric=True): _make_p_value_factory(run, "neg_log10_p"),
    }
    if run.is_weighting:
        factories[Column("Weighted p", numeric=True)] = _make_p_value_factory(run, "weighted_neg_log10_p")
        factories[Column("Weight", numeric=True, minor=True)] = _make_number_factory("weight")
        factories[Column("q", numeric=True, minor=True)] = _make_number_factory("q_value", _format_q_value)
    else:
        factories[Column("Posterior", numeric=True)] = _make_number_factory("posterior", _format_probability)
        for title, name in {"Rank by p": "rank_by_p", "Rank by posterior": "rank_by_posterior"}.items():
            factories[Column(title, numeric=True, minor=True)] = _make_number_factory(name, "{:,}".format)
    factories |= {
        Column("z", numeric=True, minor=True): _make_number_factory("z", format_z),
        Column("Corrected z", numeric=True, minor=True): _make_number_factory("corrected_z", format_z),
        Column("Novelty", minor=True): _make_text_factory("novelty"),
        Column("Also found by", minor=True): _make_corroboration_factory(report, run),
        Column("Known variant", detail=True): _create_known_variant_cell,
        Column("Gene evidence", detail=True): _make_text_factory("top_gene_reason"),
        Column("Cautions", detail=True): _make_text_factory("cautions"),
        Column("Reasons", detail=True): lambda locus: _create_reasons_cell(run, locus),
    }
    spans = ["{chrom} {first_pos} {last_pos} {lead_pos}".format_map(locus) for locus in loci]
    row_attributes = [
        {"status": locus["status"], "span": span, "genes": genes}
        for locus, span, genes in zip(loci, spans, list_genes_within(run, loci), strict=True)
    ]
    return build_table(factories, loci, row_attributes)


def build_enrichment_table(run: Run) -> Table:
    factories: CellFactories = {
        Column("Annotation", wide=True): _make_text_factory("annotation"),
        Column("Kind"): _make_text_factory("kind"),
        Column("Coefficient", numeric=True): _make_number_factory("coefficient"),
        Column("Folds that agree", numeric=True): _make_number_factory(
            "folds", lambda count: f"{count} of {len(run.folds)}"
        ),
    }
    return build_table(factories, run.enrichment)


def build_pairs_table(run: Run, index_link: str) -> Table:
    """Each trait links to its pair in the index, which exists even if the trait has no report.

    The link has the trait's version too, so that it survives a later `rename` of that trait.
    """

    def create_trait_cell(pair: Json) -> Cell:
        fragment = urlencode({"trait": run.manifest.trait, "other": pair["related"], "version": pair["version"]})
        return Cell(pair["related"], link=f"{index_link}#{fragment}")

    def create_bounds_cell(pair: Json) -> Cell:
        bounds = get_bounds(pair)
        return Cell(format_bounds(pair), sum(bounds) / 2 if bounds else None)

    factories: CellFactories = {
        Column("Trait", wide=True): create_trait_cell,
        Column("Worth", numeric=True): _make_number_factory("worth"),
        Column("Error correlation", numeric=True, wide=True): create_bounds_cell,
        Column("Variants matched", numeric=True, minor=True): _make_number_factory("matched", "{:,}".format),
        Column("Folds that use it", numeric=True, minor=True): _make_number_factory(
            "folds", lambda count: f"{count} of {len(run.folds)}"
        ),
        Column("Samples", detail=True): lambda pair: Cell(describe_overlap(pair)),
        Column("Left out because", detail=True): _make_text_factory("why_not"),
    }
    return build_table(factories, run.list_current_pairs(read_catalog(run.store)))


def build_files_table(report: ReportData) -> Table:
    sources = [(_describe_role(role), source) for role, source in report.study.inputs.items()]
    for run in report.runs:
        for role, annotation in run.manifest.annotations.items():
            sources += [("track" if annotation.kind == "track" else role, source) for source in annotation.inputs]
    rows = dict.fromkeys(
        (get_base_name(source.location), role, source.sha256[:_DIGEST_PREFIX_LENGTH]) for role, source in sources
    )
    columns = [Column("File", wide=True), Column("Used as"), Column("SHA-256")]
    return Table(columns, [[Cell(text) for text in row] for row in rows])


def _describe_role(role: str) -> str:
    """A study's files and their metadata have numbered roles, such as "file 2". Other roles are setting names."""
    kind = role.partition(" ")[0]
    return "summary statistics" if kind == "file" else kind.replace("_", " ")


def _make_corroboration_factory(report: ReportData, run: Run) -> CellFactory:
    """Return a factory of cells that name the other methods that call a locus which `run` added."""
    spans = {}
    for other in report.runs:
        called = other.filter_loci(other.statuses.added) + other.filter_loci(other.statuses.shared)
        if other is not run and called:
            spans[other.method] = np.array([_get_genome_span(locus) for locus in called]).T

    def create_cell(locus: Json) -> Cell:
        if locus["status"] != run.statuses.added:
            return Cell("")
        start, end = np.add(_get_genome_span(locus), [-run.settings.locus_distance, run.settings.locus_distance])
        methods = [method for method, (starts, ends) in spans.items() if ((starts <= end) & (ends >= start)).any()]
        return Cell(", ".join(methods))

    return create_cell


def get_genome_position(locus: Json, column: str = "lead_pos") -> int:
    return int(CHROMOSOMES.index(locus["chrom"]) * _CHROMOSOME_STRIDE + locus[column])


def _get_genome_span(locus: Json) -> tuple[int, int]:
    return get_genome_position(locus, "first_pos"), get_genome_position(locus, "last_pos")


def _create_top_gene_cell(locus: Json) -> Cell:
    if not locus["top_gene"]:
        return Cell("")
    return Cell(f"{locus['top_gene']} ({format_gene_probability(locus['top_gene_probability'])})")


def _create_known_variant_cell(locus: Json) -> Cell:
    if not locus.get("known_variant"):
        return Cell("")
    distance = locus["known_distance"]
    location = f"{format_count(distance, 'base')} from the lead" if distance else "at the lead"
    source = "; ".join(filter(None, (locus["known_trait"], locus["known_reference"])))
    return Cell(f"{locus['known_variant']}, {location}" + (f" ({source})" if source else ""))


def _create_reasons_cell(run: Run, locus: Json) -> Cell:
    if not locus["reasons"]:
        return Cell("")
    # Kept loci can number thousands, and do not depend on their weights. The TSV download has all their reasons.
    reasons = locus["reasons"].partition("; ")[0] if locus["status"] == "kept" else locus["reasons"]
    return Cell(f"{'Raised' if locus['weight'] > 1 else 'Lowered'} by {run.mark_assumed_signs(reasons)}")


def _format_q_value(q: float) -> str:
    return format_p_value(-np.log10(q)) if q > MIN_Q_VALUE else f"<{format_threshold(MIN_Q_VALUE)}"


def _format_probability(value: float) -> str:
    return ">0.9999" if value > 0.9999 else f"{value:.4f}"


def _make_text_factory(name: str) -> CellFactory:
    return lambda record: Cell(record.get(name) or "")


def _make_number_factory(name: str, formatter: Callable[[float], str] = format_number) -> CellFactory:
    return lambda record: create_number_cell(record.get(name), formatter)


def _make_p_value_factory(run: Run, name: str) -> CellFactory:
    return lambda locus: Cell(run.format_p_value(locus[name]), -locus[name])


_MEANINGS = {
    "threshold": "A smaller p is significant",
    "locus_distance": "Significant variants at most this many bases apart share a locus",
    "fdr": "Loci are also called at this false discovery rate",
    "keep_raw": "No weight is below 1 and they average this factor, which multiplies the expected false positives",
    "penalty": "The penalty of gknow's regression on gene sets",
    "alpha": "The mix of that penalty, from 0 (ridge) to 1 (lasso)",
    "weighting": "How the prior becomes a weight",
    "builtin_features": "Whether the built-in LD and functional features are used",
    "related": "Other traits offered as evidence",
    "as_published": "Whether the paper is followed without this program's safeguards",
    "seed": "The seed of the random splits, which only as_published makes",
    "upstream": "Bases before a gene that belong to it",
    "downstream": "Bases after a gene that belong to it",
    "bins": "Bins of the null histogram",
    "score_threshold": "A higher score is functional",
}
_TUNED_SETTINGS = ("penalty", "bins")


def build_settings_table(report: ReportData) -> Table:
    """Return the recorded settings that affect each run. `build_files_table` lists the files, without directories."""
    values = [{name: _format_setting(run, name) for name in _list_relevant_settings(run)} for run in report.runs]
    names = dict.fromkeys(name for run_values in values for name in run_values)
    rows = [[name, *(run_values.get(name, "") for run_values in values), _MEANINGS.get(name, "")] for name in names]
    columns = [Column("Setting"), *(Column(run.method) for run in report.runs), Column("Meaning", detail=True)]
    return Table(columns, [list(map(Cell, row)) for row in rows])


def _list_relevant_settings(run: Run) -> list[str]:
    relevant = {*REGISTRY[run.method].settings, *(["related"] if run.manifest.related else [])}
    return [name for name in run.manifest.settings if name in relevant]


def _format_setting(run: Run, name: str) -> str:
    value = run.manifest.settings[name]
    if name == "weighting":
        return f"{_describe_weighting(run)} (given as {value})"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(value)
    if value is None:
        return "left to cross-validation" if name in _TUNED_SETTINGS else "not set"
    return str(value)


def _describe_weighting(run: Run) -> str:
    if not run.has_varying_weights:
        return "not applied, as the prior is constant"
    if run.settings.weighting == "simple":
        return "proportional to the prior odds"
    exponents = sorted(fold["steepness"] for fold in run.folds if fold.get("steepness"))
    if not exponents:
        return "a cubic in the prior log-odds"
    exponent_range = " to ".join(dict.fromkeys(map(format_number, (exponents[0], exponents[-1]))))
    return f"the prior odds to the power {exponent_range}"
