"""Reads a trait's results for reports: manifests, small tables, and the variants and genes around loci.

Each small table is read once, on first use. For regions, only the row groups that they cover are read.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gwasprio_dask.features.annotations import Annotations, load_run_annotations
from gwasprio_dask.features.variants import Study
from gwasprio_dask.formatting import format_p_value
from gwasprio_dask.lake.catalog import Catalog, TraitSnapshot, find_current_name
from gwasprio_dask.lake.filesystems import get_filesystem
from gwasprio_dask.lake.gene_results import GeneResults, read_gene_results
from gwasprio_dask.lake.layout import make_run_dataset, make_sumstats_dataset
from gwasprio_dask.lake.manifests import RunManifest, SumstatsManifest, read_run_manifest, read_sumstats_manifest
from gwasprio_dask.lake.schemas import LOCI, TOP_GENES
from gwasprio_dask.lake.store import Json, Store
from gwasprio_dask.methods.registry import REGISTRY
from gwasprio_dask.settings import Settings
from gwasprio_dask.stats.arrays import Floats, Ints
from gwasprio_dask.stats.ld_score_regression import Intercept
lazy from gwasprio_dask.methods.related.alignment import statistics_in_window
lazy from gwasprio_dask.stats.pvalues import from_two_sided_z

REGION_FLANK = 300_000  # bases on each side of the lead variant
ASSUMED_MARK = "†"  # follows a value whose sign depends on an assumed effect allele

_REGION_MARGIN = 100_000  # bases beyond the locus's ends, and beyond the neighbour that a caution names
_SCORE_SAMPLE_COUNT = 100
_LEADING_LOCUS_COUNT = 4
_MIN_WEIGHT_SD = 0.1  # weights with a smaller standard deviation count as uninformative
_MIN_PREDICTION_Z = 3
_MIN_MARKED_PROBABILITY = 0.1  # of a candidate other than the top gene

type Window = tuple[int, int]
type Columns = dict[str, Floats]


@dataclass(frozen=True)
class StatusNames:
    """A method's status names for loci called by the method only, by both, and by the raw p-values only."""

    added: str
    shared: str
    removed: str


@dataclass(frozen=True)
class Run:
    """Read access to the results of one run of one method."""

    store: Store
    manifest: RunManifest
    gene_results: GeneResults | None = None
    """The trait's gene analysis. Without it, no locus has a top gene."""

    @property
    def method(self) -> str:
        return self.manifest.method

    @property
    def study(self) -> Study:
        """The ingest that the run was made from, which need not be the trait's latest."""
        return Study(self.store, self.manifest.study)

    @cached_property
    def settings(self) -> Settings:
        return Settings.from_record(self.manifest.settings)

    @property
    def is_weighting(self) -> bool:
        return REGISTRY[self.method].is_weighting

    @property
    def statuses(self) -> StatusNames:
        if self.is_weighting:
            return StatusNames("gained", "kept", "lost")
        return StatusNames("promoted", "unmoved", "demoted")

    @property
    def score_column(self) -> str:
        return "weighted_neg_log10_p" if self.is_weighting else "posterior"

    @property
    def neg_log10_threshold(self) -> float:
        return -math.log10(self.settings.threshold)

    @property
    def folds(self) -> list[Json]:
        return self.manifest.folds

    @property
    def is_held_out(self) -> bool:
        return all(set(model["fold"]["chromosomes"]).isdisjoint(model["fold"]["training"]) for model in self.folds)

    @property
    def uses_related(self) -> bool:
        """Whether a related trait entered the prior of some fold."""
        return any(pair["used"] for pair in self.pairs)

    @property
    def intercept(self) -> Intercept | None:
        """The LD score intercept of the raw p-values, if the run could estimate it."""
        record = self.manifest.calling.get("ld_score_intercept")
        return Intercept(**record) if record else None

    @cached_property
    def sign_mark(self) -> str:
        """The suffix of each signed effect of the study."""
        return ASSUMED_MARK if self.study.manifest.effect_allele == "assumed" else ""

    @cached_property
    def related_with_assumed_sign(self) -> list[str]:
        """The used related traits whose direction depends on an assumed effect allele, in either study."""
        used = [pair["related"] for pair in self.pairs if pair["used"]]
        datasets = {trait: make_sumstats_dataset(trait, self.manifest.related[trait].version) for trait in used}
        return [
            trait
            for trait, dataset in datasets.items()
            if self.sign_mark or Study(self.store, dataset).manifest.effect_allele == "assumed"
        ]

    def mark_assumed_signs(self, reasons: str) -> str:
        """Append `ASSUMED_MARK` to each of `reasons` that gives the z of one of `related_with_assumed_sign`."""
        for trait in self.related_with_assumed_sign:
            reasons = re.sub(rf"(?:^|; ){re.escape(trait)}, z = [^;]*", rf"\g<0>{ASSUMED_MARK}", reasons)
        return reasons

    def format_p_value(self, neg_log10_p: float) -> str:
        """Format a p-value with enough digits to show on which side of the run's threshold it lies."""
        return format_p_value(neg_log10_p, self.settings.threshold)

    @property
    def weight_summary(self) -> Json:
        """The range and histogram of the weights; empty for a method that only ranks."""
        return self.manifest.weights or {}

    @property
    def has_varying_weights(self) -> bool:
        return self.is_weighting and not math.isclose(self.weight_summary["min"], self.weight_summary["max"])

    @property
    def is_informative(self) -> bool:
        """Whether the weights reflect signal. Their variance alone is no proof: a fit to noise also has some."""
        if not self.is_weighting or self.weight_summary["sd"] < _MIN_WEIGHT_SD:
            return False
        if self.count_loci("gained"):
            return True
        if "prediction_z" in self.manifest.calling:
            return bool(self.manifest.calling["prediction_z"] >= _MIN_PREDICTION_Z)
        return self.raw_locus_count > 0

    @property
    def union_factor(self) -> str:
        """The mean of max(weight, 1). It is estimated from the weight histogram if the run did not record it."""
        if "union_factor" in self.manifest.calling:
            return f"{self.manifest.calling['union_factor']:.2f}"
        edges = np.array(self.weight_summary["log10_edges"])
        bin_centres = 10 ** ((edges[:-1] + edges[1:]) / 2)
        return f"about {np.average(np.maximum(bin_centres, 1), weights=self.weight_summary['variants']):.1f}"

    def count_loci(self, status: str) -> int:
        return self.manifest.loci.get(status, 0)

    @property
    def raw_locus_count(self) -> int:
        """The number of loci that the raw p-values call."""
        return self.count_loci(self.statuses.shared) + self.count_loci(self.statuses.removed)

    @property
    def called_locus_count(self) -> int:
        """The number of loci that the method calls."""
        return self.count_loci(self.statuses.shared) + self.count_loci(self.statuses.added)

    @cached_property
    def loci(self) -> list[Json]:
        """Sorted by descending score. A column that the run did not store is None."""
        table = self.store.read_table(self.manifest.dataset.get_file_key("loci"))
        if self.gene_results:
            table = self.gene_results.add_top_genes(table)
        rows = [dict.fromkeys([*LOCI.names, *TOP_GENES.names]) | row for row in table.to_pylist()]
        return sorted(rows, key=lambda locus: (-locus[self.score_column], -locus["neg_log10_p"]))

    @cached_property
    def points(self) -> pa.Table:
        """The thinned variants of the Miami plot."""
        return self.store.read_table(self.manifest.dataset.get_file_key("points"))

    @cached_property
    def enrichment(self) -> list[Json]:
        return self._read_rows("enrichment")

    @cached_property
    def pairs(self) -> list[Json]:
        """The selection outcome of each candidate related trait."""
        return self._read_rows("pairs") if self.manifest.related else []

    def list_current_pairs(self, catalog: Catalog) -> list[Json]:
        """Return `pairs` with each related trait's name in `catalog`, and the `version` of it that the run read."""
        pairs = []
        for pair in self.pairs:
            offered = self.manifest.related.get(pair["related"])
            name = find_current_name(catalog, pair["related"], offered.version) if offered else pair["related"]
            pairs.append(pair | {"related": name, "version": offered.version if offered else ""})
        return pairs

    @property
    def annotation_notes(self) -> list[str]:
        """Notes on the parsing of the annotations, and on their coverage of the study."""
        parsing_notes = [note for annotation in self.manifest.annotations.values() for note in annotation.notes]
        return parsing_notes + self.manifest.coverage

    @property
    def changed_loci(self) -> list[Json]:
        """The loci that either the method or the raw p-values call, but not both."""
        return self.filter_loci(self.statuses.added) + self.filter_loci(self.statuses.removed)

    @cached_property
    def leading_loci(self) -> list[Json]:
        """The loci whose regional plots are displayed in the page, and saved with the other figures."""
        return self.filter_loci(self.statuses.added)[:_LEADING_LOCUS_COUNT]

    def list_likely_genes(self, locus: Json) -> list[Json]:
        """Return the candidates of `locus` that its regional plot marks, by decreasing probability."""
        return self._likely_genes_by_lead.get((locus["chrom"], locus["lead_pos"]), [])

    @cached_property
    def _likely_genes_by_lead(self) -> dict[tuple[str, int], list[Json]]:
        if not self.gene_results:
            return {}
        candidates = self.gene_results.candidate_genes
        top_genes = pa.array([locus["top_gene"] for locus in self.loci], pa.string())
        candidates = candidates.filter(
            (pc.field("probability") >= _MIN_MARKED_PROBABILITY) | pc.field("gene").isin(top_genes)
        )
        genes_by_lead: dict[tuple[str, int], list[Json]] = defaultdict(list)
        for candidate in candidates.drop_columns("explanation").to_pylist():
            genes = genes_by_lead[candidate["chrom"], candidate["lead_pos"]]
            if not genes or candidate["probability"] >= _MIN_MARKED_PROBABILITY:
                genes.append(candidate)
        return genes_by_lead

    def load_plot_tables(self) -> None:
        """Read and cache the tables of the Miami plot."""
        _ = self.points, self.loci

    def filter_loci(self, status: str) -> list[Json]:
        return [locus for locus in self.loci if locus["status"] == status]

    def _read_rows(self, tree: str) -> list[Json]:
        return list(self.store.read_table(self.manifest.dataset.get_file_key(tree)).to_pylist())


@dataclass(frozen=True)
class ReportData:
    """The content of a trait's report. The summary describes the first of `runs`."""

    trait: str
    study: SumstatsManifest
    runs: list[Run]
    gene_results: GeneResults

    @property
    def intercept(self) -> Intercept | None:
        """The LD score intercept, which is the same in every run that has one."""
        return next((run.intercept for run in self.runs if run.intercept), None)


@dataclass(frozen=True)
class RelatedSignal:
    trait: str
    pos: Ints | Floats
    neg_log10_p: Floats


@dataclass(frozen=True)
class Region:
    """`variants` holds columns of the results. `scores` is (positions, functional scores), if the run has any."""

    start: int
    end: int
    variants: Columns
    genes: list[Json]
    scores: tuple[Floats, Floats] | None
    related: RelatedSignal | None


def load_report_data(store: Store, trait: str, snapshot: TraitSnapshot) -> ReportData:
    datasets = [
        make_run_dataset(method, trait, snapshot.runs[method]) for method in REGISTRY if method in snapshot.runs
    ]
    study = read_sumstats_manifest(store, make_sumstats_dataset(trait, snapshot.version))
    gene_results = read_gene_results(store, trait, snapshot)
    runs = [Run(store, read_run_manifest(store, dataset), gene_results) for dataset in datasets]
    return ReportData(trait, study, runs, gene_results)


def format_position(locus: Json) -> str:
    return f"{locus['chrom']}:{locus['lead_pos']:,}"


def get_locus_name(locus: Json) -> str:
    """Return the likely causal gene of `locus`, else its nearest gene, else its position."""
    return str(locus["top_gene"] or (locus["nearest_genes"] or format_position(locus)).partition(", ")[0])


def list_genes_within(run: Run, loci: list[Json]) -> list[str]:
    """Return, for each of `loci`, the space-separated names of the genes that overlap its span."""
    annotations, names_by_locus = load_run_annotations(run.store, run.manifest), []
    chromosome_genes = {chrom: annotations.get_chromosome_genes(chrom) for chrom in {locus["chrom"] for locus in loci}}
    names = annotations.genes.read_table("genes")["name"].to_numpy() if loci else np.array([])
    for locus in loci:
        genes = chromosome_genes[locus["chrom"]]
        overlaps = (genes.first_base <= locus["last_pos"]) & (genes.last_base >= locus["first_pos"])
        names_by_locus.append(" ".join(names[genes.index[overlaps]]))
    return names_by_locus


def compute_window(locus: Json, genes: Iterable[Json] = ()) -> Window:
    """Return the first and last position of the regional plot of `locus`, which shows a part of each of `genes`."""
    lead = locus["lead_pos"]
    required_positions = [locus["first_pos"], locus["last_pos"], locus["neighbour_pos"] or lead]
    required_positions += [min(max(lead, gene["first_base"]), gene["last_base"]) for gene in genes]
    start = min(lead - REGION_FLANK, min(required_positions) - _REGION_MARGIN)
    end = max(lead + REGION_FLANK, max(required_positions) + _REGION_MARGIN)
    return max(start, 1), end


def load_regions(run: Run, loci: list[Json]) -> Iterator[tuple[Json, Region]]:
    """Yield each of `loci` with its region, in chromosome order. Only one chromosome is in memory at a time."""
    annotations = load_run_annotations(run.store, run.manifest)
    columns = ["pos", "neg_log10_p", run.score_column, *(["weight"] if run.is_weighting else [])]
    for chrom in run.manifest.variants:
        chromosome_loci = [locus for locus in loci if locus["chrom"] == chrom]
        if not chromosome_loci:
            continue
        windows = [compute_window(locus, run.list_likely_genes(locus)) for locus in chromosome_loci]
        variants = _read_windows(run.store, run.manifest.dataset.get_chromosome_key(chrom), columns, windows)
        genes = _read_genes(annotations, chrom, windows)
        signals = _read_related_signals(run, annotations, chrom, chromosome_loci, windows)
        for index, (start, end) in enumerate(windows):
            scores = _sample_scores(annotations, chrom, variants[index]["pos"], (start, end))
            yield chromosome_loci[index], Region(start, end, variants[index], genes[index], scores, signals.get(index))


def _read_genes(annotations: Annotations, chrom: str, windows: list[Window]) -> list[list[Json]]:
    table = annotations.genes.read_table("genes")
    table = table.filter(pc.equal(table["chrom"], chrom)).select(["name", "strand", "first_base", "last_base"])
    starts, ends = table["first_base"].to_numpy(), table["last_base"].to_numpy()
    return [table.filter((starts <= end) & (ends >= start)).to_pylist() for start, end in windows]


def _sample_scores(annotations: Annotations, chrom: str, pos: Floats, window: Window) -> tuple[Floats, Floats] | None:
    track = annotations.tissue_scores or annotations.scores
    if track is None or not len(pos):
        return None
    if track.read_manifest()["per_variant"]:
        sample_positions = pos[:: len(pos) // _SCORE_SAMPLE_COUNT + 1]
    else:
        sample_positions = np.linspace(*window, _SCORE_SAMPLE_COUNT)
    return sample_positions, track.compute_scores(chrom, sample_positions.astype(np.int64), annotations.build)


def _read_related_signals(
    run: Run, annotations: Annotations, chrom: str, loci: list[Json], windows: list[Window]
) -> dict[int, RelatedSignal]:
    """Return, by index in `loci`, the p-values of the first related trait among each locus's reasons."""
    indices_by_trait = defaultdict(list)
    for index, locus in enumerate(loci):
        if trait := _find_first_related_trait(locus, annotations.related):
            indices_by_trait[trait].append(index)
    signals = {}
    for trait, indices in indices_by_trait.items():
        trait_windows = [windows[index] for index in indices]
        window_columns = _read_related_windows(run.study, annotations.related[trait].study, chrom, trait_windows)
        for index, columns in zip(indices, window_columns, strict=True):
            signals[index] = RelatedSignal(trait, columns["pos"], columns["neg_log10_p"])
    return signals


def _find_first_related_trait(locus: Json, traits: Iterable[str]) -> str | None:
    """Search the reasons instead of splitting them, because a trait's name may contain their separator."""
    reasons = f"; {locus['annotations'] or ''}; "
    starts = {trait: reasons.find(f"; {trait}; ") for trait in traits}
    matches = [trait for trait, start in starts.items() if start >= 0]
    return min(matches, key=lambda trait: (starts[trait], -len(trait)), default=None)


def _read_related_windows(target: Study, related: Study, chrom: str, windows: list[Window]) -> list[Columns]:
    """Read `related` in the coordinates of `target`. Variants need matching only if the builds differ."""
    if related.build == target.build and chrom in related.chromosomes:
        return _read_windows(related.store, related.dataset.get_chromosome_key(chrom), ["pos", "neg_log10_p"], windows)

    tables = [statistics_in_window(target, related, chrom, *window) for window in windows]
    return [
        {"pos": table["pos"].to_numpy(), "neg_log10_p": from_two_sided_z(table["z"].to_numpy())} for table in tables
    ]


def _read_windows(store: Store, key: str, columns: list[str], windows: list[Window]) -> list[Columns]:
    # Without a cache, S3 requests cover the selected row groups only, with no read-ahead.
    location = store.get_url(key)
    with get_filesystem(location).open(location, cache_type="none") as source:
        file = pq.ParquetFile(source)
        pos_column = file.schema_arrow.get_field_index("pos")
        groups = []
        for group in range(file.num_row_groups):
            statistics = file.metadata.row_group(group).column(pos_column).statistics
            if any(statistics.min <= end and statistics.max >= start for start, end in windows):
                groups.append(group)
        table = file.read_row_groups(groups, columns, use_threads=False)
    arrays = {name: table[name].to_numpy() for name in columns}
    row_ranges = np.searchsorted(arrays["pos"], np.add(windows, [0, 1]))
    return [{name: values[start:stop] for name, values in arrays.items()} for start, stop in row_ranges]
