import shutil
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from bed_reader import to_bed

import gwasprio_dask as gwasprio
from gwasprio_dask import InputError
from gwasprio_dask.formats.builds import MARKERS_PATH
from gwasprio_dask.loci import ld_panel
from gwasprio_dask.loci.clumping import (
    ChromosomeScan,
    ClumpingParameters,
    MapLdSource,
    PanelLdSource,
    find_significant_loci,
)
from gwasprio_dask.loci.ld_panel import ABSENT_INDEX, PanelChromosome, prepare_ld_panel
from gwasprio_dask.stats.arrays import compute_r_squared

PLINK = shutil.which("plink1.9") or shutil.which("plink")
SAMPLE_COUNT = 403


class InMemoryPanel:
    """A prepared panel without a lake."""

    def __init__(self, prefix):
        tables = {}
        metadata = prepare_ld_panel(
            tables.__setitem__, [Path(f"{prefix}.{suffix}") for suffix in ("bed", "bim", "fam")]
        )
        self.read_table, self.read_chromosome, self.read_manifest = tables.get, tables.get, lambda: metadata


def write_panel(prefix, chrom, pos, genotypes, alleles=("A", "G")):
    """`genotypes` is variants by samples."""
    count = len(pos)
    properties = {"chromosome": np.broadcast_to(chrom, count), "bp_position": pos}
    properties |= {"allele_1": np.broadcast_to(alleles[0], count), "allele_2": np.broadcast_to(alleles[1], count)}
    to_bed(f"{prefix}.bed", np.transpose(genotypes).astype(float), properties)
    return prefix


def draw_unlinked_genotypes(count, seed=0):
    return np.random.default_rng(seed).binomial(2, 0.3, (count, SAMPLE_COUNT))


def call_loci_with_panel(prefix, scan, rules):
    alleles = pa.table({"effect": ["G"] * len(scan.pos), "other": ["A"] * len(scan.pos)})
    panel = PanelChromosome(InMemoryPanel(prefix), scan.chrom)
    ld_source = PanelLdSource(panel, MapLdSource(rules.build, scan), alleles, np.ones(len(scan.pos), bool))
    return find_significant_loci(scan, rules, ld_source)


def test_r_squared_equals_that_of_the_haplotypes():
    haplotypes = np.repeat([[1, 1], [1, 0], [0, 1], [0, 0]], [30, 10, 10, 50], axis=0)
    genotypes = (haplotypes[:, None] + haplotypes).reshape(-1, 2).T.astype(np.uint8)  # every pair of haplotypes once
    others = np.stack([genotypes[1], 2 - genotypes[1], genotypes[0], 0 * genotypes[0]])
    expected = (0.3 - 0.4 * 0.4) ** 2 / 0.24**2
    np.testing.assert_allclose(compute_r_squared(genotypes[0], others), [expected, expected, 1, np.nan], atol=1e-5)


def test_genotypes_round_trip_across_blocks_with_missing_calls(tmp_path, monkeypatch):
    monkeypatch.setattr(ld_panel, "_GENOTYPES_PER_BLOCK", 3 * SAMPLE_COUNT)
    genotypes = draw_unlinked_genotypes(10).astype(float)
    genotypes[2, 5] = np.nan
    panel = PanelChromosome(InMemoryPanel(write_panel(tmp_path / "p", "23", np.arange(10, 0, -1), genotypes)), "X")
    indices = np.array([7, 0, 9, 3])
    np.testing.assert_array_equal(panel.read_genotypes(indices), np.nan_to_num(genotypes[::-1][indices], nan=3))


def test_variants_match_by_position_and_alleles(tmp_path):
    prefix = write_panel(
        tmp_path / "p", "1", [10, 20, 20], draw_unlinked_genotypes(3), (["A", "C", "C"], ["G", "T", "CA"])
    )
    bim = Path(f"{prefix}.bim")
    bim.write_bytes(bim.read_bytes().replace(b"\t", b"  ").replace(b"\n", b" \r\n"))
    expected_indices = {(10, "G", "A"): 0, (10, "T", "C"): 0, (10, None, None): 0, (20, "CA", "C"): 2}
    expected_indices |= dict.fromkeys([(10, "A", "C"), (20, None, None), (30, "A", "G")], ABSENT_INDEX)
    pos, alleles = np.array([key[0] for key in expected_indices]), [key[1:] for key in expected_indices]
    assert PanelChromosome(InMemoryPanel(prefix), "1").find_variants(pos, alleles).tolist() == list(
        expected_indices.values()
    )
    assert set(PanelChromosome(InMemoryPanel(prefix), "2").find_variants(pos, alleles)) == {ABSENT_INDEX}


@pytest.mark.parametrize(
    ("in_panel", "gained_leads"),
    [
        ([0, 1, 2], [1]),  # r² separates the variant that the map links, and links the other
        ([0, 2], []),
        ([1, 2], [2]),
    ],
)
def test_r_squared_replaces_the_map_where_the_panel_has_both_variants(tmp_path, in_panel, gained_leads):
    pos = np.array([43_900_000, 44_790_000, 47_000_000])
    scan = ChromosomeScan("17", pos, np.array([9.0, 7, 7]), np.array([9.0, 8, 8]))
    prefix = write_panel(tmp_path / "p", "17", pos[in_panel], draw_unlinked_genotypes(2)[[0, 1, 0]][in_panel])
    loci = call_loci_with_panel(prefix, scan, ClumpingParameters("GRCh37"))
    assert [locus.status for locus in loci] == ["kept"] + ["gained"] * len(gained_leads)
    assert [locus.lead for locus in loci[1:]] == gained_leads


@pytest.mark.skipif(PLINK is None, reason="plink is not on PATH")
def test_gained_leads_are_the_index_variants_of_plink(tmp_path):
    rng = np.random.default_rng(1)
    latent = np.apply_along_axis(
        np.convolve, 0, rng.normal(size=(211, 2 * SAMPLE_COUNT)), np.ones(12) / 12**0.5, "valid"
    )
    genotypes = (latent > rng.uniform(0, 1.5, (200, 1))).reshape(200, SAMPLE_COUNT, 2).sum(axis=2)
    scan = ChromosomeScan("1", 10_000 * np.arange(1, 201), np.ones(200), rng.uniform(8, 20, 200))
    prefix = write_panel(tmp_path / "p", "1", scan.pos, genotypes)
    rows = (f"sid{row + 1} {10**-score}\n" for row, score in enumerate(scan.weighted))
    (tmp_path / "p.txt").write_text("SNP P\n" + "".join(rows))
    options = "--bfile p --clump p.txt --clump-r2 0.1 --clump-kb 10000 --memory 200 --allow-no-sex --out p"
    subprocess.run([PLINK, *options.split()], cwd=tmp_path, check=True, capture_output=True)
    plink_leads = {line.split()[2] for line in (tmp_path / "p.clumped").read_text().splitlines()[1:] if line}
    assert {
        f"sid{locus.lead + 1}" for locus in call_loci_with_panel(prefix, scan, ClumpingParameters("GRCh37", distance=1))
    } == plink_leads


@pytest.mark.parametrize(
    ("suffix", "corrupt", "message"),
    [
        ("bed", lambda content: content[:-1], "p.bed does not have the size"),
        ("bed", lambda content: b"##" + content, "p.bed is not a file of PLINK 1"),
        ("bim", lambda content: content + b"1 x\n", "p.bim must have 6 fields"),
        ("bim", lambda content: b"", "p.bim must have 6 fields"),
        ("bim", lambda content: content.replace(b"\t10\t", b"\tten\t"), "p.bim: its fourth column"),
        ("fam", lambda content: b"f i dad mum 1 1\n" * SAMPLE_COUNT, "p.fam has 0 samples without listed parents"),
    ],
)
def test_invalid_panel_is_rejected_with_the_file_name(tmp_path, suffix, corrupt, message):
    path = Path(f"{write_panel(tmp_path / 'p', '1', [10, 20], draw_unlinked_genotypes(2))}.{suffix}")
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        InMemoryPanel(tmp_path / "p")


def test_run_uses_a_panel_of_its_build_and_rejects_another(lake_copy, annotations, tmp_path):
    markers = pq.read_table(MARKERS_PATH)[:300]
    panels = {
        b: write_panel(tmp_path / b, "1", markers[b].to_numpy(), draw_unlinked_genotypes(300))
        for b in ("GRCh37", "GRCh38")
    }
    options = {"trait": "t", "methods": ["gknow"], "fdr": 0.1, **annotations}
    with pytest.raises(gwasprio.GwasprioError, match="is in GRCh38, and the study is in GRCh37"):
        gwasprio.run([], lake_copy.store.root, ld_panel=panels["GRCh38"], **options)
    gwasprio.run([], lake_copy.store.root, ld_panel=panels["GRCh37"], **options)
    assert "in 403 people of GRCh37.bed" in " ".join(lake_copy.manifest("t", "gknow")["description"])
    fdr_only_loci = [locus for locus in lake_copy.loci("t", "gknow").to_pylist() if locus["status"] == "fdr_only"]
    assert fdr_only_loci
    assert all("not in the LD panel" in locus["cautions"] and locus["q_value"] <= 0.1 for locus in fdr_only_loci)


@pytest.mark.parametrize(("alleles", "mismatch_index"), [(("1", "3"), ABSENT_INDEX), (("1", "2"), 1), (("A", "B"), 1)])
def test_coded_alleles_are_decoded_or_matched_by_position(tmp_path, alleles, mismatch_index):
    panel = InMemoryPanel(write_panel(tmp_path / "p", "1", [10, 20], draw_unlinked_genotypes(2), alleles))
    indices = PanelChromosome(panel, "1").find_variants(np.array([10, 20]), [("G", "A"), ("A", "C")])
    assert indices.tolist() == [0, mismatch_index]
    assert "alleles" in panel.read_manifest()["notes"][0]


def test_repeated_variant_keeps_its_most_complete_row(tmp_path):
    first, second, third = draw_unlinked_genotypes(3).astype(float)
    incomplete = np.where(np.arange(SAMPLE_COUNT) < 9, np.nan, 2 - first)
    alleles = (list("GAAAA"), list("AGGGG"))
    prefix = write_panel(tmp_path / "p", "1", [10, 10, 10, 20, 20], [incomplete, first, first, second, third], alleles)
    panel = PanelChromosome(InMemoryPanel(prefix), "1")
    assert panel.find_variants(np.array([10, 20]), [("A", "G")] * 2).tolist() == [0, ABSENT_INDEX]
    np.testing.assert_array_equal(panel.read_genotypes(np.array([0])), [first])
    assert "left out 2 rows that repeat" in panel.panel.read_manifest()["notes"][0]


@pytest.mark.parametrize("suffix", ["", ".pgen", ".pvar"])
def test_pgen_panel_is_rejected_with_the_conversion_command(tmp_path, suffix):
    (tmp_path / "panel.pgen").write_bytes(b"\x6c\x1b\x02")
    with pytest.raises(InputError, match=r"plink2 --pfile panel .*--make-bed"):
        gwasprio.simulate(tmp_path / "out", ld_panel=tmp_path / f"panel{suffix}")
