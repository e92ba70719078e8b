"""Consistency checks between columns, and between positions and rsIDs."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy.special import ndtr

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import builds, text
from gwasprio_dask.formats.sumstats import preview_sumstats
from gwasprio_dask.genome import CHROMOSOMES

EFFECT_FIXTURES = Path(__file__).parent.parent / "fixtures" / "sumstats" / "effects"
RNG = np.random.default_rng(1)
Z, OTHER_Z = RNG.standard_normal((2, 300))
SE = RNG.uniform(0.02, 0.05, 300)
BETA, P, OTHER_P = Z * SE, 2 * ndtr(-abs(Z)), 2 * ndtr(-abs(OTHER_Z))


def make_tsv(**columns):
    row_count = len(next(iter(columns.values())))
    columns = columns if "SNP" in columns else {"CHR": [1] * row_count, "BP": range(1, row_count + 1)} | columns
    return "".join("\t".join(map(str, row)) + "\n" for row in [columns, *zip(*columns.values(), strict=True)])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"P": OTHER_P, "Z": Z}, "Z does not agree with P"),
        ({"P": OTHER_P, "BETA": BETA, "SE": SE}, "BETA over SE does not agree with P"),
        ({"P": ndtr(-Z), "Z": Z}, "Z does not agree with P"),
        ({"P": P, "BETA": BETA, "SE": SE**2}, "does not agree"),
        ({"P": P, "BETA": BETA, "SE": 1.96 * SE}, "0.51 times as large"),
        ({"LOGP": -np.log(P), "BETA": BETA, "SE": SE}, "does not agree with LOGP"),
        ({"P": P, "MLOG10P": -np.log10(OTHER_P)}, "P does not agree with MLOG10P"),
        ({"Z": OTHER_Z, "BETA": BETA, "SE": SE}, "does not agree with Z"),
        ({"Z": -Z, "BETA": BETA, "SE": SE}, "opposite signs"),
        ({"P": P, "BETA": np.exp(BETA)}, "holds odds ratios"),
        ({"P": P, "EFFECT": np.exp(50 * BETA), "SE": 50 * SE}, "holds odds ratios"),
        ({"P": P, "OR": BETA}, "holds log odds"),
        ({"P": P, "OR": abs(BETA)}, "holds log odds"),
        ({"BETA": BETA, "SE": SE, "signif": P}, "signif seems to hold p-values"),
        ({"Z": Z, "P_adj": 2 * ndtr(-abs(Z) / 1.1)}, "P_adj seems to hold p-values"),
        ({"Z": Z, "P_FDR": np.minimum(50 * P, 1)}, "P_FDR seems to hold p-values"),
        ({"P": P, "P_GC": P}, "could be p: P, P_GC"),
        ({"P_FIXED": P, "P_RANDOM": P}, "could be p: P_FIXED, P_RANDOM"),
        ({"p": P, "b": BETA, "bC": BETA, "bC_se": SE, "bC_pval": P}, "could be p: p, bC_pval"),
        ({"Z": OTHER_Z, "mtag_z": Z}, "could be z: Z, mtag_z"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else "",
)
def test_inconsistent_or_ambiguous_columns_are_rejected(ingest, columns, message):
    with pytest.raises(InputError, match=message):
        ingest(make_tsv(**columns))


@pytest.mark.parametrize(
    ("columns", "overrides", "z"),
    [
        ({"P": P, "BETA": BETA, "SE": SE}, {}, Z),
        ({"P": P, "BETA": BETA}, {}, Z),
        ({"P": P, "BETA": abs(BETA), "SE": SE}, {}, abs(Z)),
        ({"P": P, "BETA": 30 * abs(BETA), "SE": 30 * SE}, {}, abs(Z)),
        ({"P": P, "Z": abs(Z), "BETA": BETA, "SE": SE}, {}, Z),
        ({"P": P, "Z": OTHER_Z, "BETA": BETA, "SE": SE}, {"z": "none"}, Z),
        ({"P": P, "BETA": np.exp(BETA), "SE": SE}, {"odds_ratio": "BETA"}, Z),
        ({"P": P, "OR": BETA, "SE": SE}, {"beta": "OR"}, Z),
        ({"BETA": BETA, "SE": SE, "P_HWE": OTHER_P, "FRQ": OTHER_P}, {}, Z),
        ({"BETA": BETA, "SE": SE, "signif": P}, {"p": "none"}, Z),
        ({"p": OTHER_P, "b": OTHER_Z, "se": [1] * 300, "bC": BETA, "bC_se": SE, "pC": P}, {"p": "pC"}, Z),
        ({"P": P, "Z": abs(Z)}, {}, [None] * 300),
        ({"P": P, "Z": OTHER_Z}, {"p": "P"}, [None] * 300),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else "",
)
def test_z_has_the_sign_of_the_tested_effect_or_is_null(ingest, columns, overrides, z):
    result = ingest(make_tsv(**columns), columns=overrides)
    assert result.get_column("z") == pytest.approx(list(z), abs=1e-5)
    assert result.get_column("neg_log10_p") == pytest.approx(-np.log10(P))


def test_z_magnitude_comes_from_p_after_rounding_or_genomic_control(ingest):
    beta = BETA.round(2)
    z = np.array(ingest(make_tsv(P=P, BETA=beta, SE=SE.round(2))).get_column("z"), float)
    assert z[beta != 0] == pytest.approx(Z[beta != 0], abs=0.12)
    assert np.isnan(z[(beta == 0) & (abs(Z) > 0.06)]).all()
    corrected = ingest(make_tsv(P=2 * ndtr(-abs(Z) / 1.3), BETA=BETA, SE=SE))
    assert corrected.get_column("z") == pytest.approx(Z / 1.3, abs=0.06)


@pytest.mark.parametrize(
    ("zero", "others", "neg_log10_p", "flag"),
    [
        ("0.000000", [f"{p:.6f}" for p in P], 6.30103, "p_upper_bound"),
        ("0,0000", ["1e-30"] * 300, 4.30103, "p_upper_bound"),
        ("0", P.round(6), 6.30103, "p_upper_bound"),
        ("0.0", P.round(4).clip(1e-4), 4.30103, "p_upper_bound"),
        ("0", [f"{p:.3g}" for p in P], 323.306, "p_zero"),
        ("0.0", P, 323.306, "p_zero"),
        ("0.000E+00", [f"{p:.3E}" for p in P], 323.306, "p_zero"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_rounded_zero_is_a_bound_and_an_underflow_is_not(ingest, zero, others, neg_log10_p, flag):
    result = ingest(make_tsv(P=[zero, *others]))
    assert (result.rows[0]["neg_log10_p"], result.rows[0]["flag"]) == (pytest.approx(neg_log10_p, abs=1e-3), flag)
    assert result.summary.flagged == {flag: 1}


def test_p_is_recovered_from_an_effect_within_the_bound(ingest):
    result = ingest(make_tsv(P=["0.000000", "0.000000", "<1e-8"], Z=[10, 4.9, -10]))
    assert result.get_column("neg_log10_p") == pytest.approx([22.817, 6.301, 22.817], abs=1e-3)
    assert result.get_column("flag") == ["p_recovered", "p_upper_bound", "p_recovered"]


def test_p_is_computed_only_if_its_column_is_empty_throughout_the_first_block(ingest):
    assert ingest(make_tsv(P=["NA"] * 300, Z=Z)).get_column("neg_log10_p") == pytest.approx(-np.log10(P))
    assert ingest(make_tsv(P=["NA"] * 120 + [*P[120:]], Z=Z)).summary.rejected_reasons == {"missing p-value": 120}


@pytest.mark.parametrize(("n", "p"), [("48,210", "0.5"), ("48 210", "0.5"), ("48.210", "0,5"), ("4.821e4", "0.5")])
def test_sample_size_accepts_group_separators(ingest, n, p):
    assert ingest(make_tsv(N=[n, "900"], P=[p, p])).get_column("n") == [48210, 900]


def test_monomorphic_sites_do_not_fail_the_file(ingest):
    result = ingest(make_tsv(AF=[0.2] + [0, 1] * 50, P=[0.5] + ["NA", -1] * 50))
    assert result.summary.rejected_reasons == {"monomorphic, with no p-value": 100}


def test_liftover_to_the_reverse_strand_complements_alleles(ingest, save):
    study = save((EFFECT_FIXTURES / "reversed_indel.tsv").read_text() + "1\t20000600\tAC\tGG\t0.1\t0.05\t0.045\n")
    rows = ingest(study, build=None, liftover=EFFECT_FIXTURES / "reversed.chain").rows
    lifted_offset = 248_956_422 - 100_000_000 + 20_000_001
    names = ("original_chrom", "original_pos", "pos", "effect_allele", "other_allele", "flag")
    assert [tuple(row[name] for name in names) for row in (rows[0], rows[3], rows[5])] == [
        ("1", 20000600, lifted_offset - 20000601, "GT", "CC", None),
        ("1", 20000300, lifted_offset - 20000300, "TAAC", "C", "unaligned_indel"),
        ("1", 20000100, lifted_offset - 20000100, "T", "C", None),
    ]


@pytest.fixture(scope="module")
def markers():
    rows = pq.read_table(builds.MARKERS_PATH).take(np.arange(0, 99_600, 25))
    columns = {name: rows[name].to_numpy() for name in rows.column_names}
    return columns | {"chrom": np.array(CHROMOSOMES)[columns["chrom"]], "rs": np.char.mod("rs%d", columns["rs"])}


def make_marker_tsv(markers, ids=None, shift=0):
    ids = markers["rs"] if ids is None else ids
    return make_tsv(SNP=ids, CHR=markers["chrom"], BP=markers["GRCh37"] - shift, P=[0.5] * len(ids))


def test_many_rsid_position_mismatches_are_rejected(ingest, markers):
    row = np.arange(len(markers["rs"]))
    for shift in (1000 * (row % 10 == 0), 1000 * (markers["chrom"] == "21"), markers["GRCh37"] // 2):
        with pytest.raises(InputError, match="known rsIDs lie at other positions"):
            ingest(make_marker_tsv(markers, shift=shift))
    shuffled = make_marker_tsv(markers, ids=np.random.default_rng(1).permutation(markers["rs"]))
    with pytest.raises(InputError, match="ids on the wrong rows"):
        ingest(shuffled)
    assert ingest(shuffled, columns={"id": "none"}).summary.kept == len(row)


def test_rare_mismatches_and_synthetic_rsids_are_accepted(ingest, markers):
    row = np.arange(len(markers["rs"]))
    assert ingest(make_marker_tsv(markers, shift=1000 * (row % 100 == 0))).summary.kept == len(row)
    assert ingest(make_marker_tsv(markers, ids=np.char.mod("rs%d", row))).summary.kept == len(row)


def test_rsids_are_checked_after_liftover(ingest, save, markers):
    chain = save("chain 1 chr1 249250621 + 0 248000000 chr1 248956422 + 77 248000077 1\n248000000\n", "wrong.chain")
    chr1_markers = {name: values[markers["chrom"] == "1"] for name, values in markers.items()}
    with pytest.raises(InputError, match=r"was lifted, but then \d+ of \d+ known rsIDs"):
        ingest(make_marker_tsv(chr1_markers), build=None, liftover=chain)


@pytest.mark.parametrize(("declared_build", "build"), [(None, "GRCh37"), ("GRCh38", "GRCh38")])
def test_an_ldsc_file_needs_no_map(ingest, markers, declared_build, build):
    ids = markers["rs"][::20]
    content = make_tsv(SNP=[*ids, "rs1999999999"], A1="A" * 201, A2="G" * 201, Z=Z[:201], N=[5000] * 201)
    result = ingest(content + f"{markers['rs'][1]}\t\t\t\t\n", build=declared_build)
    assert (result.summary.layout, result.summary.build) == ("LDSC", build)
    positions = zip(markers["chrom"][::20], markers[build][::20], strict=True)
    assert {row["variant_id"]: (row["chrom"], row["pos"]) for row in result.rows} == dict(
        zip(ids, positions, strict=True)
    )
    assert result.summary.rejected_reasons == {"id not in HapMap 3": 1, "missing p-value": 1}


def test_study_mostly_outside_hapmap_3_requires_a_variant_map(ingest, markers):
    with pytest.raises(InputError, match=r"67% of its ids are not in the built-in HapMap 3.*--variant-map"):
        ingest(make_tsv(SNP=[markers["rs"][0], "rs1999999998", "rs1999999999"], P=P[:3]))


def test_preview_matches_the_first_converted_rows(ingest, save, monkeypatch):
    study = save(make_tsv(P=P, BETA=BETA, SE=SE).rstrip())
    head, converted = preview_sumstats(study, build="GRCh37"), ingest(study)
    assert head.is_complete
    assert head.rows.to_pylist() == converted.rows
    assert head.summary.model_dump() == converted.summary.model_dump()
    assert head.checks == ["BETA over SE agrees with P on 299 rows."]

    monkeypatch.setattr(text.reader, "_CHUNK_BYTES", 2000)
    head = preview_sumstats(study)
    assert (head.is_complete, head.summary.build) == (False, None)
    assert head.rows.to_pylist() == converted.rows[: head.summary.kept] != converted.rows


@pytest.mark.parametrize(
    "columns",
    [
        {"BETA": np.log(np.exp(BETA / 12).round(2)), "SE": SE / 12},
        {"BETA": (BETA / 12).round(2).astype(np.float32).astype(float), "SE": SE / 12},
        {"BETA": np.full(300, -2.8), "SE": 50 * SE, "MAF": np.full(300, 1e-5)},
    ],
    ids=["logarithm of a rounded odds ratio", "rounded, then 32-bit", "Firth's estimate for singletons"],
)
def test_imprecise_effects_are_accepted(ingest, columns):
    assert ingest(make_tsv(P=P, **columns)).get_column("neg_log10_p") == pytest.approx(-np.log10(P))


@pytest.mark.parametrize("missing_cells", ["\t\t\t\t", "\tNA\tNA\tNA\tNA"])
def test_an_ldsc_file_may_start_with_variants_that_the_study_lacks(ingest, missing_cells):
    ids = pq.read_table(builds.MARKERS_PATH)["rs"][:450].to_pylist()
    rows = [f"rs{number}{missing_cells}\n" for number in ids[:150]]
    rows += [f"rs{number}\tA\tG\t{z}\t5000.000\n" for number, z in zip(ids[150:], Z, strict=True)]
    study = ingest("SNP\tA1\tA2\tZ\tN\n" + "".join(rows))
    assert sorted(study.get_column("z")) == pytest.approx(sorted(Z), abs=1e-6)
