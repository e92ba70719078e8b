"""The GenoWAP paper's evaluation, for any method: whether confirmed variants rank higher than by p-value."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import stats

from gwasprio_dask import replication
from gwasprio_dask.errors import InputError
from gwasprio_dask.formats.variant_lists import read_variant_list
from gwasprio_dask.genome import CHROMOSOMES
from gwasprio_dask.lake.manifests import RunManifest, SumstatsManifest, read_sumstats_manifest
from gwasprio_dask.lake.sources import fetch_input_file
from gwasprio_dask.lake.store import Json, Store
from gwasprio_dask.later_study import (
    LaterStudy,
    Location,
    ReadOptions,
    align_variants,
    estimate_positions,
    get_direction,
    group_by_estimates,
    open_later_study,
)
from gwasprio_dask.loci.clumping import ChromosomeScan, ClumpingParameters, MapLdSource, find_significant_loci
from gwasprio_dask.loci.fdr import find_fdr_candidates
from gwasprio_dask.loci.known import KnownVariants, collect_known_variants, select_trait_rows
from gwasprio_dask.loci.ranking import compute_ranking_score
from gwasprio_dask.methods.registry import REGISTRY
from gwasprio_dask.stats.arrays import Floats, Ints, Mask, compute_window_maxima, find_peak_indices, group_by_distance

Positions = dict[str, Ints]

TOP_LOCUS_COUNT = 20
TOP_VARIANT_COUNTS = (100, 500, 1000, 2000, 5000)
RANKINGS = ("p", "method")

_MAX_RELAXATION = 3.0  # of the p-value threshold, in orders of magnitude


@dataclass(frozen=True)
class Evaluation:
    """Comparisons of the ranking by p-value with that by `method`. A field is empty if its evidence was not given."""

    trait: str
    method: str
    locus_ranks: Json
    """Counts of confirmed loci whose best variant ranks higher, equal or lower, and the sign test."""
    top_loci: list[Json]
    top_variants: list[Json]
    """For the top N variants: the fraction confirmed, and the enrichment in the list of variants."""
    new_loci: Json
    """The tested and confirmed counts of the gained and lost loci, and of those that a relaxed threshold would gain."""
    notes: list[str]


@dataclass(frozen=True)
class _Evidence:
    confirmed: Positions
    confirm_leads: Callable[[list[Json]], list[bool | None]]
    """Returns whether each lead is confirmed, or None if it cannot be tested."""
    notes: list[str]


@dataclass(frozen=True)
class _ChromosomeScores:
    chrom: str
    pos: Ints
    scores: dict[str, Floats]


class _Peak(NamedTuple):
    neg_log10_p: float
    chrom: str
    pos: int


def evaluate_run(
    store: Store,
    run: RunManifest,
    *,
    later: Location | None,
    known: Location | None,
    variant_list: Location | None,
    known_traits: Sequence[str] = (),
    options: ReadOptions | None = None,
) -> Evaluation:
    """Evaluate `run` against a `later` study, which is read with `options`, or the `known` loci of `known_traits`.

    `variant_list` is a list of variants to test for enrichment among the top ranks.
    """
    if (later and known) or not (later or known or variant_list):
        raise InputError("Give a later study or a list of known loci, a list of variants, or one of each.")
    if (known_traits and not known) or (options not in (None, ReadOptions()) and not later):
        raise InputError("--known-trait needs --known; --build, --column, --variant-map and --liftover need --later.")
    rules = ClumpingParameters(run.build, run.settings["threshold"], run.settings["locus_distance"])
    listed = None
    if variant_list:
        with fetch_input_file(variant_list) as path:
            replication.check_unused_file(store, run, path)
            entries = read_variant_list(path, run.build)
        listed = collect_known_variants(entries, entries.entries)
    if later:
        with _open_later_evidence(store, run, later, options or ReadOptions(), rules) as evidence:
            return _compare_rankings(store, run, rules, evidence, listed, confirms_variants=True)
    known_evidence = _read_known_evidence(store, run, known, known_traits, rules) if known else None
    return _compare_rankings(store, run, rules, known_evidence, listed, confirms_variants=False)


def _compare_rankings(
    store: Store,
    run: RunManifest,
    rules: ClumpingParameters,
    evidence: _Evidence | None,
    listed: KnownVariants | None,
    *,
    confirms_variants: bool,
) -> Evaluation:
    """A later study `confirms_variants` by their own p-values, while known loci can only confirm a region."""
    confirmed = evidence.confirmed if evidence else _create_empty_positions()

    def is_listed(chrom: str, pos: Ints) -> Mask:
        return listed.contains_positions(chrom, pos) if listed else np.zeros(len(pos), bool)

    def annotate_rows(chromosome: _ChromosomeScores, ranking: str, rows: Ints) -> pa.Table:
        pos = chromosome.pos[rows]
        is_near_confirmed = _is_within_distance(confirmed[chromosome.chrom], pos, rules.distance)
        columns = {
            "chrom": pa.repeat(chromosome.chrom, len(rows)),
            "pos": pos,
            "score": chromosome.scores[ranking][rows],
        }
        marks = {
            "confirmed_locus": is_near_confirmed,
            "confirmed": np.isin(pos, confirmed[chromosome.chrom]) if confirms_variants else is_near_confirmed,
            "listed": is_listed(chromosome.chrom, pos),
        }
        return pa.table(columns | marks)

    locus_maxima: dict[str, list[Floats]] = defaultdict(list)
    peak_tables: dict[str, list[pa.Table]] = defaultdict(list)
    variant_tables: dict[str, list[pa.Table]] = defaultdict(list)
    subthreshold_peaks, listed_total = [], 0
    for chromosome in _iter_chromosome_scores(store, run):
        listed_total += int(is_listed(chromosome.chrom, chromosome.pos).sum())
        subthreshold_peaks += _find_subthreshold_peaks(chromosome, rules)
        for ranking, score in chromosome.scores.items():
            pos, confirmed_pos = chromosome.pos, confirmed[chromosome.chrom]
            locus_maxima[ranking].append(_compute_locus_maxima(pos, score, confirmed_pos, rules.distance))
            peak_rows = find_peak_indices(pos, score, rules.distance)
            peak_tables[ranking].append(annotate_rows(chromosome, ranking, peak_rows))
            top_rows = _find_top_rows(score, max(TOP_VARIANT_COUNTS))
            variant_tables[ranking].append(annotate_rows(chromosome, ranking, top_rows))
    if listed and not listed_total:
        raise InputError(f"No variant of {listed.name} is in {run.trait}. Give exact positions in {run.build}.")

    has_evidence, variant_count = evidence is not None, sum(run.variants.values())
    top_loci: list[Json] = []
    top_variants: list[Json] = []
    for ranking in RANKINGS:
        top_loci += _iter_top_loci(ranking, peak_tables[ranking], has_evidence)
        top_variants += _iter_top_variants(ranking, variant_tables[ranking], has_evidence, listed_total, variant_count)
    locus_ranks, new_loci = {}, {}
    if has_evidence:
        locus_ranks = _compare_ranks(locus_maxima, _iter_chromosome_scores(store, run))
    if evidence and REGISTRY[run.method].is_weighting:
        new_loci = _evaluate_new_loci(store, run, subthreshold_peaks, evidence, rules)
    notes = [*(evidence.notes if evidence else ()), *([listed.describe_rows()] if listed else ())]
    return Evaluation(run.trait, run.method, locus_ranks, top_loci, top_variants, new_loci, notes)


def _iter_chromosome_scores(store: Store, run: RunManifest) -> Iterator[_ChromosomeScores]:
    """Yield the scores of each chromosome: weighted −log10 p for a weighting method, otherwise the posterior."""
    for chrom in run.variants:
        columns = ["pos", "neg_log10_p", "weighted_neg_log10_p", "posterior"]
        table = store.read_table(run.dataset.get_chromosome_key(chrom), columns)
        pos, raw, weighted, posterior = (column.to_numpy() for column in table.columns)
        score = weighted if REGISTRY[run.method].is_weighting else compute_ranking_score(posterior, raw)
        yield _ChromosomeScores(chrom, pos, {"p": raw, "method": score})


def _create_empty_positions() -> Positions:
    return {chrom: np.empty(0, dtype=np.int32) for chrom in CHROMOSOMES}


def _read_known_evidence(
    store: Store, run: RunManifest, location: Location, known_traits: Sequence[str], rules: ClumpingParameters
) -> _Evidence:
    with fetch_input_file(location) as path:
        replication.check_unused_file(store, run, path)
        known = select_trait_rows(read_variant_list(path, run.build), run.trait, known_traits)

    def confirm_leads(leads: list[Json]) -> list[bool | None]:
        return [
            bool(_is_within_distance(known.positions[lead["chrom"]], np.array(lead["pos"]), rules.distance))
            for lead in leads
        ]

    return _Evidence(known.positions, confirm_leads, [known.describe_rows()])


@contextmanager
def _open_later_evidence(
    store: Store, run: RunManifest, location: Location, options: ReadOptions, rules: ClumpingParameters
) -> Iterator[_Evidence]:
    study, run_leads = read_sumstats_manifest(store, run.study), replication.read_leads(store, run)
    with open_later_study(location, options, run_leads, run.build) as later:
        replication.check_unused_file(store, run, later.path)
        unsigned_study = replication.find_unsigned_study(study, later)
        alignments = align_variants(run_leads, later.find_rows(run_leads, run.build))
        replication.check_unused_values(store, run, later, run_leads, alignments)
        notes = replication.describe_later_study(later, run)
        if unsigned_study:
            notes.append(f"{unsigned_study}, so the tests are two-sided, and an opposite effect counts as confirmed.")
        if replication.has_same_values(run_leads, alignments):
            notes.append(f"{later.path.name} repeats the p-values of {run.trait}, so it is not independent evidence.")
        compute_outcomes = partial(replication.compute_outcomes, is_signed=not unsigned_study)
        _, threshold = compute_outcomes(run_leads, alignments, replication.REPLICATION_ALPHA)

        def confirm_leads(leads: list[Json]) -> list[bool | None]:
            """Test `leads` at the threshold of the run's own leads, so that every group has the same one."""
            aligned = align_variants([*run_leads, *leads], later.find_rows([*run_leads, *leads], run.build))
            rows, _ = compute_outcomes(leads, aligned[len(run_leads) :], replication.REPLICATION_ALPHA)
            return [None if row["replicated"] is None else row["one_sided_p"] < threshold for row in rows]

        confirmed = _find_confirmed_positions(store, study, later, rules, is_signed=not unsigned_study)
        yield _Evidence(confirmed, confirm_leads, notes)


def _find_confirmed_positions(
    store: Store, study: SumstatsManifest, later: LaterStudy, rules: ClumpingParameters, *, is_signed: bool
) -> Positions:
    """Return the positions of the variants that are significant in `later`, in the direction of `study`."""
    variants, candidate_rows = [], []
    positions = _create_empty_positions()
    for chrom in later.summary.variants:
        rows = later.read_significant_rows(chrom, rules.cutoff)
        estimates = estimate_positions(chrom, np.array([row["pos"] for row in rows], int), later.build, rules.build)
        if not is_signed:
            positions[chrom] = np.unique(estimates[0])
            continue
        study_rows = replication.read_study_rows(store, study, chrom, estimates.ravel())
        variants += rows
        candidate_rows += group_by_estimates(study_rows, estimates)
    concordant = defaultdict(list)
    for variant, (row, sign, *_) in zip(variants, align_variants(variants, candidate_rows), strict=True):
        if row and sign * get_direction(row) * get_direction(variant) > 0:
            concordant[row["chrom"]].append(row["pos"])
    return positions | {chrom: np.unique(pos) for chrom, pos in concordant.items()}


def _find_top_rows(score: Floats, max_count: int) -> Ints:
    """Return the sorted rows of the `max_count` highest scores."""
    count = min(max_count, len(score))
    return np.sort(np.argpartition(-score, count - 1)[:count])


def _is_within_distance(targets: Ints, pos: Ints, distance: int) -> Mask:
    """Return whether each `pos` is within `distance` of any of the sorted `targets`."""
    return np.asarray(np.searchsorted(targets, pos + distance, side="right") > np.searchsorted(targets, pos - distance))


def _compute_locus_maxima(pos: Ints, score: Floats, confirmed: Ints, distance: int) -> Floats:
    """Return the maximum `score` in each confirmed locus that has variants, padded by `distance` / 2."""
    loci = group_by_distance(confirmed, np.ones(len(confirmed), dtype=bool), distance)
    ends = [confirmed[locus[[0, -1]]] for locus in loci]
    first, last = np.reshape(ends, (-1, 2)).T
    maxima, variant_counts = compute_window_maxima(pos, score, first - distance // 2, last + distance // 2)
    return maxima[variant_counts > 0]


def _compare_ranks(locus_maxima: dict[str, list[Floats]], chromosomes: Iterator[_ChromosomeScores]) -> Json:
    """Compare the genome-wide ranks of `locus_maxima`, which holds each locus's score by ranking and chromosome."""
    maxima = {ranking: np.concatenate(locus_maxima[ranking]) for ranking in RANKINGS}
    ranks = {ranking: np.zeros(len(best), dtype=np.int64) for ranking, best in maxima.items()}
    for chromosome in chromosomes:
        for ranking, score in chromosome.scores.items():
            ranks[ranking] += len(score) - np.searchsorted(np.sort(score), maxima[ranking], side="right")
    change = ranks["p"] - ranks["method"]
    improved, worse = int((change > 0).sum()), int((change < 0).sum())
    return {
        "loci": len(change),
        "improved": improved,
        "equal": len(change) - improved - worse,
        "worse": worse,
        "sign_test_p": float(stats.binom.sf(improved - 1, improved + worse, 0.5)),
    }


def _sort_by_score(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables).sort_by([("score", "descending")])


def _iter_top_loci(ranking: str, tables: list[pa.Table], has_evidence: bool) -> Iterator[Json]:
    for rank, peak in enumerate(_sort_by_score(tables)[:TOP_LOCUS_COUNT].to_pylist(), 1):
        row = {"ranking": ranking, "rank": rank, "chrom": peak["chrom"], "pos": peak["pos"]}
        if has_evidence:
            row["confirmed"] = peak["confirmed_locus"]
        yield row


def _iter_top_variants(
    ranking: str, tables: list[pa.Table], has_evidence: bool, listed_total: int, variant_count: int
) -> Iterator[Json]:
    ranked = _sort_by_score(tables)
    for top_count in (top_count for top_count in TOP_VARIANT_COUNTS if top_count <= variant_count):
        row: Json = {"ranking": ranking, "variants": top_count}
        if has_evidence:
            row["confirmed_share"] = pc.sum(ranked["confirmed"][:top_count]).as_py() / top_count
        if listed_total:
            listed_count = pc.sum(ranked["listed"][:top_count]).as_py()
            enrichment_p = float(stats.hypergeom.sf(listed_count - 1, variant_count, listed_total, top_count))
            row |= {
                "listed": listed_count,
                "fold_enrichment": listed_count * variant_count / (top_count * listed_total),
                "enrichment_p": enrichment_p,
            }
        yield row


def _find_subthreshold_peaks(chromosome: _ChromosomeScores, rules: ClumpingParameters) -> list[_Peak]:
    """Return the peaks that a relaxed threshold could add, by the rules for a new locus."""
    scan = ChromosomeScan(chromosome.chrom, chromosome.pos, chromosome.scores["p"], chromosome.scores["p"])
    ld_source, min_cutoff = MapLdSource(rules.build, scan), rules.cutoff - _MAX_RELAXATION
    candidates = find_fdr_candidates(scan, find_significant_loci(scan, rules, ld_source), rules, ld_source, min_cutoff)
    return [_Peak(float(scan.raw[locus.lead]), chromosome.chrom, int(scan.pos[locus.lead])) for locus in candidates]


def _evaluate_new_loci(
    store: Store, run: RunManifest, subthreshold_peaks: list[_Peak], evidence: _Evidence, rules: ClumpingParameters
) -> Json:
    """Relax the threshold, one locus at a time, until it adds as many loci as weighting gained."""
    leads = [lead for lead in replication.read_leads(store, run) if lead["status"] in ("gained", "lost")]
    added_peaks = sorted(subthreshold_peaks, reverse=True)[: sum(lead["status"] == "gained" for lead in leads)]
    study, sites = read_sumstats_manifest(store, run.study), [(peak.chrom, peak.pos) for peak in added_peaks]
    leads += [row | {"status": "relaxed"} for row in replication.read_study_variants(store, study, sites) if row]

    outcomes = list(zip(leads, evidence.confirm_leads(leads), strict=True))
    summary: Json = {}
    for group in ("gained", "lost", "relaxed"):
        results = [is_confirmed for lead, is_confirmed in outcomes if lead["status"] == group]
        summary[group] = {
            "loci": len(results),
            "tested": len(results) - results.count(None),
            "confirmed": results.count(True),
        }
    relaxed_cutoff = added_peaks[-1].neg_log10_p if added_peaks else rules.cutoff
    return summary | {"relaxed_threshold": float(10**-relaxed_cutoff)}
