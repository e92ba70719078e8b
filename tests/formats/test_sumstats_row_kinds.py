"""Rows that are not plain single-variant results of one trait are filtered, flagged, corrected or refused."""

import math
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from scipy import stats

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import builds, text
from gwasprio_dask.formats.sumstats import repeats
from gwasprio_dask.genome import CHROMOSOMES

ROW_COUNT = 200
RNG = np.random.default_rng(3)
Z = RNG.standard_normal(ROW_COUNT)
P = 2 * stats.norm.sf(abs(Z))
POS = 1000 + 10 * np.arange(ROW_COUNT)
WEIGHT = RNG.choice([0.7, 0.8, 3.0], ROW_COUNT)
WEIGHTED_P = np.minimum(P / WEIGHT, 1)


def make_tsv(**columns):
    columns = {"CHR": 1, "BP": POS} | columns
    rows = zip(*np.broadcast_arrays(*columns.values()), strict=True)
    return "".join("\t".join(map(str, row)) + "\n" for row in (columns, *rows))


@pytest.mark.parametrize(
    "cell",
    ["5.2 × 10−8", "5.2x10-8", "5·2 × 10⁻⁸", "5.2*10^-8", "5,2·10–8", "5.2 X 10^(-8)", "5.2D-08", "5.2E–08", "5.2e-8*"],
)
def test_typeset_numbers_are_parsed(cell):
    assert text.to_float(pa.array([cell, "0.5", "x"])).to_pylist() == [5.2e-8, 0.5, None]


@pytest.mark.parametrize("cell", ["10-20-3", "1 2", "5x108", "3x4", "1d", "100-200"])
def test_other_text_is_not_a_typeset_number(cell):
    assert text.to_float(pa.chunked_array([[cell]])).to_pylist() == [None]


def test_typeset_p_keeps_its_magnitude_and_bound(ingest):
    result = ingest(make_tsv(BP=[1, 2, 3, 4], P=["2 × 10−400", "< 1 × 10−300", "≤10^-8", "0.1"]))
    assert result.get_column("neg_log10_p") == pytest.approx([400 - math.log10(2), 300, 8, 1])
    assert result.get_column("flag") == [None, "p_upper_bound", "p_upper_bound", None]


@pytest.mark.parametrize(("name", "values"), [("CHISQ", Z**2), ("STAT", Z**2), ("STAT", Z)])
def test_zero_p_is_recovered_from_a_test_statistic(ingest, name, values):
    extreme = 50 if values is Z else 2500
    row = ingest(make_tsv(OR=np.exp(Z / 9), P=[0, *P[1:]], **{name: [extreme, *values[1:]]})).rows[0]
    assert (row["neg_log10_p"], row["flag"]) == (pytest.approx(544.665, abs=1e-3), "p_recovered")


def test_zero_p_is_not_recovered_from_two_degrees_of_freedom(ingest):
    assert ingest(make_tsv(P=[0, *P[1:]], CHISQ=[2500, *stats.chi2.isf(P[1:], 2)])).rows[0]["flag"] == "p_zero"


@pytest.mark.parametrize(
    "column", [{"ERRCODE": [".", "UNFINISHED"]}, {"converged": ["TRUE", "FALSE"]}, {"Is.SPA.converge": ["NA", 0]}]
)
def test_non_converged_fits_are_flagged(ingest, column):
    assert ingest(make_tsv(BP=[1, 2], P=0.5, **column)).get_column("flag") == [None, "not_converged"]


def test_monomorphic_plink_rows_do_not_count_towards_refusal(ingest):
    result = ingest(make_tsv(BP=[1, 2, 3], P=[0.5, "NA", "NA"], ERRCODE=[".", "CONST_OMITTED_ALLELE", "CONST_ALLELE"]))
    assert result.summary.rejected_reasons == {"monomorphic, with no p-value": 2}


def test_id_distinguishes_y_from_x_under_code_23(ingest):
    result = ingest(make_tsv(CHR=[23, 23, "X"], BP=[5, 6, 7], ID=["X:5:A:C", "chrY_6_A_C", "Y:7"], P=0.5))
    assert [(row["chrom"], row["pos"]) for row in result.rows] == [("X", 5), ("X", 7), ("Y", 6)]


def test_symbolic_alleles_are_identified_by_id(ingest):
    result = ingest(make_tsv(BP=5, ID=["a", "b", "b"], REF="N", ALT="<DEL>", P=[0.1, 0.2, 0.3]))
    assert result.get_column("flag") == [None, "conflicting_duplicate", "conflicting_duplicate"]


def test_masks_and_collapsed_rows_are_filtered(ingest):
    result = ingest(make_tsv(CHR=[1, 1, "UR"], BP=[1, 2, "UR"], REF=["A", "ref", "UR"], ALT=["C", "M1.all", "UR"], P=1))
    assert (result.get_column("pos"), result.summary.filtered, result.rejected) == ([1], 2, [])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"ALLELE0": "ref", "ALLELE1": "LoF.0.01"}, "gene tests"),
        ({"ID": "PCSK9.LoF.singleton"}, "gene tests"),
        ({"GENE": "PCSK9", "NSNPS": 12}, "gene tests"),
        ({"phenotype_id": np.where(POS < 2000, "a", "b")}, "more than one study"),
        ({"P": ["5.2 ? 10?8", *P[1:]]}, "unknown notation"),
        ({"P": WEIGHTED_P, "weight": WEIGHT}, "weighted p-values"),
        ({"P": WEIGHTED_P, "Z": Z}, "weighted p-values"),
        ({"P": WEIGHTED_P, "BETA": Z / 10, "SE": 0.1}, "weighted p-values"),
        ({"P": P / 2, "weight": 2, "Z": Z}, "weighted p-values"),
        ({"P": P / 2, "weight": 2, "weighted_p": P / 2}, "weighted p-values"),
    ],
)
def test_file_is_refused(ingest, columns, message):
    with pytest.raises(InputError, match=message):
        ingest(make_tsv(**{"P": P} | columns))


def test_locus_table_with_a_variant_count_is_read(ingest):
    assert ingest(make_tsv(rsID="rs999999999", nSNPs=12, P=P)).summary.kept == ROW_COUNT


def test_exported_result_is_read_by_its_unweighted_p(ingest):
    table = make_tsv(neg_log10_p=-np.log10(P), z=Z, weight=WEIGHT, weighted_p=WEIGHTED_P)
    assert ingest(table).get_column("neg_log10_p") == pytest.approx(-np.log10(P))
    for content, columns in ((table, {"p": "weighted_p"}), (make_tsv(weighted_neg_log10_p=P), {})):
        with pytest.raises(InputError, match=r"weighted p-values \(by its name\)"):
            ingest(content, columns=columns)


def test_exact_test_with_many_p_of_one_is_read(ingest):
    assert ingest(make_tsv(P=np.minimum(1.25 * P, 1), Z=Z)).summary.kept == ROW_COUNT


def test_advice_selects_one_trait_by_an_unknown_column(ingest, monkeypatch):
    monkeypatch.setattr(text.reader, "_CHUNK_BYTES", 2048)
    tissue = np.repeat(["liver", "lung"], ROW_COUNT)
    table = make_tsv(BP=np.tile(POS, 2), gene="g", row=np.arange(2 * ROW_COUNT), tissue=tissue, P=[*P, *P[::-1]])
    with pytest.raises(InputError, match=r"\(liver, lung\). Choose one with --column study=tissue=VALUE"):
        ingest(table)
    assert ingest(table, columns={"study": "tissue=liver"}).get_column("neg_log10_p") == pytest.approx(-np.log10(P))


def test_interaction_model_needs_a_choice(ingest):
    with pytest.raises(InputError, match="P_Marginal, P_Interaction, P_Joint"):
        ingest(make_tsv(P_Marginal=P, P_Interaction=P, P_Joint=P))


def test_each_advised_column_gives_the_right_scale(ingest):
    table = make_tsv(mlogp=-np.log10(P), p=P, mlogp_GC=-np.log10(P), p_GC=P, log10p_meta=np.log10(P))
    with pytest.raises(InputError) as refusal:
        ingest(table)
    choices = re.findall(r"--column (\w+)=NAME for ([\w, ]+)", str(refusal.value))
    assert len(choices) == 3
    for role, names in choices:
        for name in names.split(", "):
            assert ingest(table, columns={role: name}).get_column("neg_log10_p") == pytest.approx(-np.log10(P))
    with pytest.raises(InputError, match="Pass --column p=p_GC"):
        ingest(table, columns={"neg_log10_p": "p_GC"})


@pytest.mark.parametrize("chunk_bytes", [1024, 1 << 20])
@pytest.mark.parametrize("period", [1, 7, ROW_COUNT])
def test_repeated_rows_exceed_the_limit(ingest, monkeypatch, period, chunk_bytes):
    monkeypatch.setattr(repeats, "MAX_REPEATED_ROWS", 500)
    monkeypatch.setattr(text.reader, "_CHUNK_BYTES", chunk_bytes)
    with pytest.raises(InputError, match="repeat the position of another row"):
        ingest(make_tsv(BP=np.resize(POS[:period], 1000), P=0.5))


@pytest.mark.parametrize(
    ("build", "shift", "message"), [("GRCh37", -3700, "known rsIDs"), ("GRCh38", 0, "not in build GRCh37")]
)
def test_wrong_build_is_found_in_a_dense_region(ingest, build, shift, message):
    markers = pq.read_table(builds.MARKERS_PATH)
    markers = markers.filter(pc.equal(markers["chrom"], CHROMOSOMES.index("6")))[1000:1015]
    marker_pos = markers[build].to_numpy() + shift
    other_pos = np.arange(marker_pos.min(), marker_pos.max(), 11)[:40_000]
    ids = [*(f"rs{rs}" for rs in markers["rs"].to_pylist()), *["."] * len(other_pos)]
    with pytest.raises(InputError, match=message):
        ingest(make_tsv(CHR=6, BP=[*marker_pos, *other_pos], SNP=ids, P=0.5))


def test_sam_header_lines_are_preamble(save):
    dialect = text.sniff_dialect(save("@HD\tVN:1.6\n" + "@SQ\tSN:chr1\tLN:9\n" * 300 + "chr1\t5\t9\t+\tx\n"))
    assert (len(dialect.preamble), dialect.sample) == (301, (["chr1", "5", "9", "+", "x"],))
