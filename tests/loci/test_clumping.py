import numpy as np
import pyarrow as pa
import pytest

from gwasprio_dask.features.source import Reason
from gwasprio_dask.features.variants import Variants
from gwasprio_dask.formats.reference_data import interpolate_centimorgans
from gwasprio_dask.loci.call import LocusCaller, call_weighted_loci, find_weighted_candidates, select_weighted_shortlist
from gwasprio_dask.loci.clumping import (
    ChromosomeScan,
    ClumpingParameters,
    MapLdSource,
    find_region_indices,
    find_significant_loci,
)
from gwasprio_dask.loci.fdr import compute_q_values
from gwasprio_dask.loci.ranking import find_peaks
from gwasprio_dask.loci.rows import select_top_reasons
from gwasprio_dask.loci.summary import compute_weight_diagnostics, compute_weight_sums

RULES = ClumpingParameters("GRCh37")


def make_scan(chrom, *variants):
    return ChromosomeScan(chrom, *map(np.array, zip(*variants, strict=True)))


def call_loci(scan, rules=RULES):
    loci = find_significant_loci(scan, rules, MapLdSource(rules.build, scan))
    return [(locus.status, locus.lead, locus.members.tolist()) for locus in loci]


def call_fdr_loci(pos, raw, weighted):
    """Return the loci of chromosome 1 that `--fdr 0.05` calls."""
    variants, caller = Variants("1", pos, raw, np.arange(len(pos))), LocusCaller(RULES, len(pos), 0.05)
    columns = {"row": variants.row, "pos": pos, "neg_log10_p": raw, "weighted_neg_log10_p": weighted}
    columns |= dict.fromkeys(["variant_id", "flag", "info", "n", "mhc"], pa.nulls(len(pos)))
    shortlist = select_weighted_shortlist(pa.table(columns | {"weight": 10 ** (weighted - raw)}), caller)
    candidates = find_weighted_candidates(variants, shortlist, caller, lambda leads: [[]] * len(leads))
    loci = call_weighted_loci([candidates], caller)
    return loci.filter(loci["q_value"].is_valid())


def test_locus_is_kept_gained_or_lost():
    scan = make_scan("1", (2e6, 7.5, 7), (2.4e6, 7, 7.6), (5e6, 7, 8), (8e6, 7.4, 7), (8.001e6, 7, 7.2))
    assert call_loci(scan) == [("kept", 1, [0, 1]), ("gained", 2, [2]), ("lost", 3, [3])]


def test_weighted_hit_does_not_join_two_raw_loci():
    scan = make_scan("1", (5e6, 9, 9), (5.3e6, 7, 8), (5.8e6, 9, 9))
    assert [status for status, *_ in call_loci(scan)] == ["kept", "kept"]


def test_weighted_hit_in_the_17q21_inversion_joins_the_raw_locus():
    scan = make_scan("17", (43_900_000, 12, 12), (44_790_000, 7, 8), (47_000_000, 7, 8))
    assert call_loci(scan) == [("kept", 0, [0, 1]), ("gained", 2, [2])]


def test_two_weighted_hits_near_lct_are_one_locus():
    assert call_loci(make_scan("2", (135_800_000, 7, 8), (136_600_000, 7, 9))) == [("gained", 1, [0, 1])]


@pytest.mark.parametrize("seed", range(5))
def test_loci_partition_the_hits_and_gained_loci_are_independent_for_any_weights(seed):
    rng = np.random.default_rng(seed)
    pos = np.sort(rng.integers(1, 240_000_000, 3000))
    raw = rng.uniform(0, 7.45, len(pos))
    scan = ChromosomeScan("2", pos, raw, raw + rng.normal(0, 0.7, len(pos)))
    loci, hits = call_loci(scan), pos[raw > RULES.cutoff]
    assert sum(status != "gained" for status, *_ in loci) == 1 + (np.diff(hits) > 500_000).sum()
    significant = np.flatnonzero(np.maximum(raw, scan.weighted) > RULES.cutoff)
    assert [row for *_, members in loci for row in members] == significant.tolist()
    gained = [members for status, _, members in loci if status == "gained"]
    assert len(gained) > 10
    for members in gained:
        member_pos, other_pos = pos[members][:, None], pos[np.setdiff1d(significant, members)]
        assert np.abs(member_pos - other_pos).min() > 500_000
        assert (
            np.abs(
                interpolate_centimorgans("GRCh37", "2", member_pos) - interpolate_centimorgans("GRCh37", "2", other_pos)
            ).min()
            >= 0.5
        )


def test_q_values_use_the_count_of_all_variants():
    p = np.array([3e-6, 1e-9, 2.9e-6, 1e-3])
    assert compute_q_values(-np.log10(p), 10_000) == pytest.approx([0.01, 1e-5, 0.01, 2.5])


def test_q_value_does_not_underflow():
    assert compute_q_values(np.array([2000.0]), 10_000).tolist() == [1e-300]


def test_ranked_peaks_of_one_long_range_ld_region_are_merged():
    pos = np.array([5_000_000, 8_100_000, 9_500_000, 11_900_000, 12_700_000])
    raw, posterior = np.array([6.0, 9, 7, 8, 6]), np.array([0.5, 0.6, 0.7, 0.9, 0.5])
    peaks = find_peaks(pos, raw, posterior, find_region_indices("GRCh37", "8", pos), 500_000)
    assert (peaks.raw_leads.tolist(), peaks.leads.tolist()) == ([0, 1, 4], [0, 3, 4])


def test_fdr_procedure_calls_one_locus_per_peak():
    pos = np.arange(1, 20_001) * 10_000
    raw = np.zeros(len(pos))
    raw[1000:1200] = np.linspace(9, 5.5, 200)  # a slope of 2 Mb
    raw[[5000, 5001, 9000, 13_000]] = 6, 5.9, 5.2, 4.9  # the third needs 3 × 0.05 / 20,000, and the fourth 1e-5
    loci = call_fdr_loci(pos, raw, raw)
    assert loci["lead_pos"].to_pylist() == pos[[1000, 5000, 9000]].tolist()
    assert loci["status"].to_pylist() == ["kept", "fdr_only", "fdr_only"]
    weighted = raw + (np.arange(len(pos)) == 13_000)
    assert pos[13_000] in call_fdr_loci(pos, raw, weighted)["lead_pos"].to_pylist()
    assert len(call_fdr_loci(pos, raw * 0, raw * 0)) == 0


def test_top_reasons_match_the_direction_of_the_weight_and_are_stable():
    reasons = [Reason("up", 0.5), Reason("down", -0.4), Reason("far up", 2), Reason("one fold", 9, steady=False)]
    assert [reason.annotation for reason in select_top_reasons([*reasons, Reason("slight", 0.1)], 3)] == [
        "far up",
        "up",
    ]
    assert [reason.annotation for reason in select_top_reasons(reasons, 0.5)] == ["down"]
    assert select_top_reasons(reasons, 1) == []


def test_weight_diagnostics_detect_correlation_with_signal():
    rng = np.random.default_rng(1)
    pos, weight = np.arange(50_000) * 20_000, np.tile([0.5, 1.5], 25_000)
    noise = rng.exponential(0.43, len(pos))
    uncorrelated, correlated = (
        compute_weight_diagnostics([compute_weight_sums(pos, signal, weight)])
        for signal in (noise, noise * weight**0.2)
    )
    assert uncorrelated["union_factor"] == 1.25
    assert abs(uncorrelated["prediction_z"]) < 3 < correlated["prediction_z"]
    assert compute_weight_diagnostics([compute_weight_sums(pos, noise, np.ones(len(pos)))]) == {
        "union_factor": 1,
        "prediction_z": 0,
    }
