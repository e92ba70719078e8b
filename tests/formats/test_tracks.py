import csv
import json
import pickle
from pathlib import Path

import figwig
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import builds
from gwasprio_dask.formats.tracks import bigwig, reader
from gwasprio_dask.formats.tracks.intervals import merge_intervals
from gwasprio_dask.formats.tracks.reader import read_track
from gwasprio_dask.genome import BUILDS, CHROMOSOMES, get_chromosome_length

FIXTURES = Path(__file__).parent.parent / "fixtures" / "annotations"
CASES = [case for case in json.loads((FIXTURES / "annotations.json").read_text()) if case["kind"] == "scores"]


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(content, name="track"):
        (tmp_path / name).write_text(content.replace(" ", "\t"))
        return read_track(tmp_path / name)

    return write_and_read


def list_intervals(track, layer_name=""):
    by_chrom = {chrom: track.layers[layer_name](chrom) for chrom in CHROMOSOMES}
    return [
        (chrom, *row)
        for chrom, layer in by_chrom.items()
        for row in zip(layer.first_base, layer.last_base, layer.value, strict=True)
    ]


def read_expected_scores():
    _, *rows = csv.reader((FIXTURES / "expected/scores.tsv").read_text().splitlines(), delimiter="\t")
    return [(chrom, int(first), int(last), float(score)) for chrom, first, last, score in rows]


def write_bigwig(directory, lengths, records):
    chroms, starts, ends, values = map(list, zip(*records, strict=True))
    with figwig.BigWigWriter(directory / "signal", lengths, zooms=0) as writer:
        writer.write(chroms, starts, values, ends, missing=float("nan"))
    return directory / "signal"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_every_layout_gives_the_same_scores(case):
    track = read_track(FIXTURES / case["file"])
    assert list_intervals(track) == read_expected_scores()
    assert track.builds == BUILDS


@pytest.mark.parametrize("seed", range(40))
def test_merge_intervals_matches_per_base_maximum(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 60)
    first = rng.integers(1, 300, count)
    last = first + rng.integers(0, rng.choice([1, 5, 200]), count)
    value = rng.choice([-1.0, 0.0, 0.5, 2.0], count)

    def compute_base_maxima(*columns):
        bases = np.full(600, -np.inf)
        for start, end, interval_value in zip(*columns, strict=True):
            bases[start : end + 1] = np.maximum(bases[start : end + 1], interval_value)
        return bases.tolist()

    merged = merge_intervals(first, last, value)
    assert compute_base_maxima(merged.first_base, merged.last_base, merged.value) == compute_base_maxima(
        first, last, value
    )
    assert (merged.first_base[1:] > merged.last_base[:-1]).all()
    assert np.isfinite(merged.value).all()


@pytest.mark.parametrize(
    ("content", "value"),
    [
        ("chr1 99 200\n", 1),
        ("1 99 150\n1 120 200\n", 1),
        ("chr1 99 200 peak\n", 1),
        ("chr1 99 200 peak . +\n", 1),
        ("chr1 99 200 peak 0 +\n", 1),
        ("chr1 99 200 peak 640 + 99 200 0\n", 640),
        ("chr1 99 200 peak 640 . 5.2 9.1 7.7 50\n", 1),
        ("chr1 99 200 peak 640 . 5.2 -1 -1\n", 1),
        ("chr1 99 200 0\n", 0),
        ("chr1 99 200 0.5\nchr1 120 130 0.25\n", 0.5),
        ("chr1;99;200;0,5\r\n", 0.5),
        ("#chrom chromStart chromEnd\nchr1 99 200\n", 1),
        ("phylop,end,start,chr\n-2,200,99,1\n", -2),
        ("chrom first_base last_base score\n1 100 200 0.5\n", 0.5),
        ("chr1 99 200 0.5 \n", 0.5),
        ("chr1 99 200 0.5 +\n", 0.5),
        ("chr1 99 200 peak 150\n" * 5, 1),
        ("585 chr1 99 200 lod=20 300\n", 300),
        ("#bin chrom chromStart chromEnd\n585 chr1 99 200\n", 1),
        ("chr start end length\n1 100 200 101\n", 1),
        ("seqnames start end width\n1 99 200 101\n", 1),
        ("end,start,seqnames,\n200,100,1,7\n", 1),
        ("seqnames start end\n1 100 200\n", 1),
        ("chr1 99 150 chr1 140 200 loop 7\n", 7),
        ("chrom1 start1 end1 chrom2 start2 end2\n1 99 150 1 140 200\n", 1),
        ("1 x chromosome 1 9000 . . . ID=1\n1 x enhancer 100 200 . . . ID=e\n##FASTA\n>1\nACGT\n", 1),
        ("##gff-version 3\n1 x enhancer 100 200 0.5 . . ID=e;Name=f\n", 0.5),
    ],
)
def test_value_of_each_layout(read_text, content, value):
    assert list_intervals(read_text(content)) == [("1", 100, 200, value)]


def test_dropped_rows_are_counted(read_text):
    track = read_text("chr1 0 10 0.5\nchr1 10 20 NA\nchrUn_gl000220 0 10 0.5\n")
    assert list_intervals(track) == [("1", 1, 10, 0.5)]
    assert "1 rows on scaffolds" in track.notes[0]
    assert "1 intervals whose score" in track.notes[1]


def test_segmentation_has_a_layer_for_each_state(read_text):
    track = read_text("chr1 0 200 15_Quies\nchr1 200 400 2_TssFlnk\nchr1 400 600 15_Quies\nchr2 0 200 2_TssFlnk\n")
    assert list(track.layers) == ["2_TssFlnk", "15_Quies"]
    assert list_intervals(track, "2_TssFlnk") == [("1", 201, 400, 1), ("2", 1, 200, 1)]


def test_subset_of_a_segmentation_is_one_layer(read_text):
    assert list(read_text("chr1 0 200 6_EnhG\nchr1 200 400 7_Enh\nchr1 900 1000 7_Enh\n").layers) == [""]


@pytest.mark.parametrize(
    ("content", "expected_builds"),
    [
        ("chr9 140000000 140000100\n", ("GRCh37",)),
        ("chr18 80000000 80000100\n", ("GRCh38",)),
        ("chr3 199000000 199000100\n", ()),
        ("chr9 138394600 138394800\nchrM 16569 16571\n", BUILDS),
        ("#assembly=hg38\nchr1 100 200\n", ("GRCh38",)),
        ("#assembly=hg38\nchr9 140000000 140000100\n", ("GRCh37",)),
    ],
)
def test_build_of_intervals(read_text, content, expected_builds):
    assert read_text(content).builds == expected_builds


@pytest.mark.parametrize(
    ("length", "expected_builds"),
    [
        (get_chromosome_length("21", "GRCh37"), ("GRCh37",)),
        (get_chromosome_length("21", "GRCh38"), ("GRCh38",)),
        (99, BUILDS),
    ],
)
def test_bigwig_is_picklable_and_lengths_determine_its_build(tmp_path, length, expected_builds):
    track = read_track(write_bigwig(tmp_path, {"chr21": length}, [("chr21", 0, 10, 0.5), ("chr21", 20, 30, 2.0)]))
    assert list_intervals(pickle.loads(pickle.dumps(track))) == [("21", 1, 10, 0.5), ("21", 21, 30, 2.0)]
    assert track.builds == expected_builds


def test_bigwig_from_an_independent_writer():
    _, *rows = csv.reader((FIXTURES / "expected/peaks_bw.tsv").read_text().splitlines(), delimiter="\t")
    expected = [(chrom, int(first), int(last), float(score)) for chrom, first, last, score in rows]
    assert list_intervals(read_track(FIXTURES / "peaks.bw")) == expected


def test_bigwig_intervals_span_windows_and_zero_differs_from_a_gap(tmp_path):
    records = [
        ("chr1", 999_990, 2_000_000, 0.5),
        ("chr1", 2_000_000, 2_000_005, 0.0),
        ("chr1", 2_999_999, 3_000_000, 1),
    ]
    track = read_track(write_bigwig(tmp_path, {"chr1": 3_000_000}, records))
    assert list_intervals(track) == [("1", start + 1, end, value) for _, start, end, value in records]


def test_big_endian_bigwig_is_rejected(tmp_path):
    (tmp_path / "signal.bw").write_bytes(bytes.fromhex("888ffc26") + bytes(100))
    with pytest.raises(InputError, match=r"big-endian.*bigWigToBedGraph"):
        read_track(tmp_path / "signal.bw")


def test_dense_bigwig_is_averaged_into_bins(tmp_path, monkeypatch):
    monkeypatch.setattr(bigwig, "MAX_EXACT_INTERVALS", 10)
    records = [("chr1", base, base + 1, base % 2.0) for base in [*range(150), *range(300, 320)]]
    track = read_track(write_bigwig(tmp_path, {"chr1": 320}, records))
    assert list_intervals(track) == [("1", 1, 100, 0.5), ("1", 101, 200, 0.25), ("1", 301, 320, 0.5)]


def test_truncated_bigwig_is_rejected(tmp_path):
    path = write_bigwig(tmp_path, {"chr1": 100}, [("chr1", 0, 10, 0.5)])
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="signal is truncated"):
        read_track(path)


def test_corrupt_bigwig_block_is_rejected(tmp_path):
    path = write_bigwig(tmp_path, {"chr1": 9000}, [("chr1", base, base + 1, base / 7) for base in range(9000)])
    content = path.read_bytes()
    path.write_bytes(content[:3000] + bytes(2000) + content[5000:])
    with pytest.raises(InputError, match="signal is truncated, corrupt"):
        list_intervals(read_track(path))


def test_ldsc_metadata_columns_are_dropped():
    table = read_track(FIXTURES / "scores.annot").table
    assert table.schema == pa.schema({"chrom": pa.string(), "pos": pa.int32(), "toy": pa.float64()})
    assert [tuple(row.values()) for row in table.to_pylist()] == [
        (c, pos, s) for c, pos, _, s in read_expected_scores()
    ]


def test_maf_is_dropped_only_from_ld_score_files(read_text):
    assert read_text("CHR SNP BP CM MAF L2\n1 rs1 5 0 0.2 7.5\n").table.column_names == ["chrom", "pos", "L2"]
    assert read_text("CHR BP MAF\n1 5 0.2\n").table.column_names == ["chrom", "pos", "MAF"]


@pytest.mark.parametrize("scores", [(0.25, 0.5), (0, 1), (1, 1)])
def test_genowap_scores_are_not_parsed_as_intervals(read_text, scores):
    table = read_text("23 500 {}\n2 100 {}\n".format(*scores)).table
    assert table.to_pydict() == {"chrom": ["2", "X"], "pos": [100, 500], "score": list(scores[::-1])}


def test_duplicate_positions_take_the_maximum(read_text):
    track = read_text(
        "chr pos alt cadd coding effect\n1 9 A 3 NA up\n1 5 A NA FALSE up\n1 9 C 7 TRUE up\nUn 1 A 1 1 up\n"
    )
    assert track.table.to_pydict() == {"chrom": ["1", "1"], "pos": [5, 9], "cadd": [None, 7], "coding": [0, 1]}
    assert "effect" in track.notes[0]


def test_directory_is_read_as_one_table(tmp_path):
    expected = pa.table({"chrom": ["2", "X"], "pos": pa.array([7, 5], pa.int32()), "L2": [1.5, 2.5]})
    pq.write_to_dataset(expected, tmp_path / "hive", partition_cols=["chrom"])
    (directory := tmp_path / "ld").mkdir()
    for row in expected.to_pylist():
        (directory / f"{row['chrom']}.l2.ldscore").write_text("CHR SNP BP L2\n{chrom} rs1 {pos} {L2}\n".format(**row))
    (directory / "2.l2.M").write_text("1\n")
    assert read_track(tmp_path / "hive").table == read_track(directory).table == expected

    (directory / "other.annot").write_text("CHR BP coding\n1 5 0\n")
    with pytest.raises(InputError, match="different columns"):
        read_track(directory)


@pytest.mark.parametrize("build", BUILDS)
def test_build_of_variants_follows_from_markers(read_text, build):
    positions = pq.read_table(builds.MARKERS_PATH)[build].to_pylist()[:200]
    assert read_text("".join(f"1 {pos} 0.5\n" for pos in positions)).builds == (build,)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("chr1 0 10\nchr1 20 30\nchr1 50 40\n", "50 40.*ends before"),
        ("chr1 0 10\nchr1 20 30\nchr1 -5 40\n", "-5 40.*no valid position"),
        ("chr1 x y\nchr1 20 30\nchr1 50 60\n", "x y"),
        ("chr1 0 10\nchr1 20 30\nchr1 50\n", "line 3"),
        ("chr1 0 10 1\nchr1 20 30 inf\n", "inf.*no finite number"),
        ("chr1 0 10 1\nchr1 20 30 2\nchr1 40 50 high\n", "high.*no finite number"),
        ("chr start end a b\n1 0 10 1 2\n", "several columns"),
        ("chr1 0 10 0.5 0.25\n", "several columns"),
        ("chr1 0 10 a 640\nchr1 20 30 b 1,000\n", "thousands or decimals"),
        ("79501 1 69091 70008 + OR4F5\n2 12 9220304 9268558 - A2M\n148398 1 859993 879961 + SAMD11\n", "no chromosome"),
        ("ANNOT\n0\n1\n", "thin"),
        ("base coding conserved\n1 1 0\n1 0 1\n", "thin"),
        ("CHR BP SNP base\n1 5 rs1 1\n", "no annotation"),
        ("fixedStep chrom=chr1 start=1 step=1\n0.5\n0.6\n", "wigToBigWig"),
    ],
)
def test_invalid_input_raises_a_specific_error(read_text, content, message):
    with pytest.raises(InputError, match=f"^track.*{message}"):
        read_text(content)


def test_intervals_above_the_limit_are_rejected(monkeypatch):
    monkeypatch.setattr(reader, "MAX_INTERVALS", 10)
    with pytest.raises(InputError, match="limit of 10 rows"):
        read_track(FIXTURES / "scores.bed")


@pytest.mark.parametrize("header", ["chr hg19_pos grch38_pos", "chr pos_b37 pos_b38", "chr hg19 hg38", "chr BP37 BP38"])
def test_positions_in_two_builds_are_not_an_interval(read_text, header):
    with pytest.raises(InputError, match=f"several genome builds: {header.split()[1]} and"):
        read_text(f"{header} REVEL\n1 1000 65000 0.5\n1 2000 66000 0.25\n")


@pytest.mark.parametrize(
    ("content", "expected_builds"),
    [
        ("chr grch38_pos REVEL\n1 1000 0.5\n", ("GRCh38",)),
        ("chr pos(1-based) hg19_chr hg19_pos(1-based) REVEL\n1 1000 1 900 0.5\n", BUILDS),
        ("#CHROM POS genome REVEL\n1 1000 hg38 0.5\n", ("GRCh38",)),
        ("chr pos Build REVEL\n1 1000 37 0.5\n", ("GRCh37",)),
        ("chr pos version REVEL\n1 1000 hg18 0.5\n", ()),
    ],
)
def test_build_is_read_from_column_names_and_cells(read_text, content, expected_builds):
    track = read_text(content)
    assert track.table.to_pylist() == [{"chrom": "1", "pos": 1000, "REVEL": 0.5}]
    assert track.builds == expected_builds


def test_build_column_with_two_builds_is_rejected(read_text):
    with pytest.raises(InputError, match="mixes genome builds"):
        read_text("chr start end assembly\n1 10 20 hg19\n1 30 40 hg38\n")


@pytest.mark.parametrize(
    "content",
    [
        "Chr Start End Ref Alt REVEL\n2 100 100 A G 0.5\n2 200 202 ACT - 0.25\n",
        "2 100 100 A G 0.5\n2 200 202 ACT - 0.25\n",
        "chrom start end ref alt score\n2 99 100 A G 0.5\n2 199 202 ACT - 0.25\n",
    ],
)
def test_reference_alleles_determine_the_first_base(read_text, content):
    assert list_intervals(read_text(content)) == [("2", 100, 100, 0.5), ("2", 200, 202, 0.25)]


def test_dots_group_thousands_among_decimal_commas(read_text):
    track = read_text("chr;pos;depth\n1;10;0,25\n1;20;1.200\n1;30;12,5\n1;40;2.300,75\n")
    assert track.table["depth"].to_pylist() == [0.25, 1200, 12.5, 2300.75]
    with pytest.raises(InputError, match="may mark thousands or decimals"):
        read_text("chr;pos;depth\n1;10;0,25\n1;20;1.200\n1;30;12.5\n")


def test_column_of_codes_is_not_an_annotation(read_text):
    ranks = ["5", "7", "1f", "6", "2b", "4"]
    track = read_text(
        "chr pos CADD RDB\n" + "".join(f"3 {index + 10} 0.5 {rank}\n" for index, rank in enumerate(ranks))
    )
    assert track.table.column_names == ["chrom", "pos", "CADD"]
    assert "RDB" in track.notes[0]


def test_interval_list_with_a_long_sequence_dictionary(read_text):
    header = "@HD VN:1.6\n" + "".join(f"@SQ SN:contig{index} LN:1000 M5:0a UR:file\n" for index in range(300))
    assert list_intervals(read_text(f"{header}chr1 100 200 + target_1\n")) == [("1", 100, 200, 1)]
