import bz2
import gzip
import lzma
import tarfile

import pyarrow as pa
import pytest

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import chromosomes, text
from gwasprio_dask.formats.text.dialect import MAX_COLUMNS, MAX_LINE_BYTES
from gwasprio_dask.genome import CHROMOSOMES

PLAIN_TSV = b"name\tpos\tscore\nfirst\t10\t0.5\nsecond\t20\t0.25\nthird\t30\t1\n"
EXPECTED_COLUMNS = {"name": ["first", "second", "third"], "pos": ["10", "20", "30"], "score": ["0.5", "0.25", "1"]}
COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress, lambda data: pa.compress(data, "zstd", asbytes=True)]


TABLE_FORMATS = {
    "commas": PLAIN_TSV.replace(b"\t", b","),
    "commas and spaces": PLAIN_TSV.replace(b"\t", b", "),
    "semicolons": b"sep=;\n" + PLAIN_TSV.replace(b"\t", b";"),
    "pipes": PLAIN_TSV.replace(b"\t", b"|"),
    "spaces": PLAIN_TSV.replace(b"\t", b" "),
    "aligned": PLAIN_TSV.replace(b"\t", b"    ").replace(b"\n", b" \n  "),
    "one row with spaces": PLAIN_TSV.replace(b"20\t", b"20 "),
    "crlf and bom": b"\xef\xbb\xbf" + PLAIN_TSV.replace(b"\n", b"\r\n"),
    "cr": PLAIN_TSV.replace(b"\n", b"\r"),
    "blank rows": b"\n" + PLAIN_TSV.replace(b"\n", b"\n\n\t\t\n"),
    "title": b"Results of 2024\t\t\nby M\xfcller\n\n" + PLAIN_TSV,
    "comments": b"## about\n#" + PLAIN_TSV.replace(b"second", b"#gone\t15\t0\nsecond"),
    "quotes": b'"' + PLAIN_TSV.replace(b"\t", b'","').replace(b"\n", b'"\n"')[:-1],
    "trailing delimiters": PLAIN_TSV.replace(b"\n", b"\t\n"),
    "repeated header": PLAIN_TSV.replace(b"third", b"name\tpos\tscore\nthird"),
    "no final newline": PLAIN_TSV.rstrip(),
    "row numbers from R": b'"name" "pos" "score"\n"1" "first" 10 0.5\n"2" "second" 20 0.25\n"3" "third" 30 1\n',
}


@pytest.mark.parametrize("format_name", TABLE_FORMATS)
def test_all_formats_parse_to_the_same_table(save, format_name):
    assert text.read_table(save(TABLE_FORMATS[format_name]), list(EXPECTED_COLUMNS)).to_pydict() == EXPECTED_COLUMNS


@pytest.mark.parametrize("compress", [*COMPRESSORS, bytes])
def test_compression_is_detected_from_content(save, compress):
    assert text.read_table(save(compress(PLAIN_TSV), "table.xz")).to_pydict() == EXPECTED_COLUMNS


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_truncated_stream_is_rejected(save, compress):
    with pytest.raises(InputError, match="truncated or corrupt"):
        text.read_table(save(compress(PLAIN_TSV * 50)[:-9]))


def test_wrong_checksum_is_rejected(save):
    compressed = bytearray(gzip.compress(PLAIN_TSV))
    compressed[-6] ^= 1
    with pytest.raises(InputError, match="truncated or corrupt"):
        text.read_table(save(compressed))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (PLAIN_TSV.decode().encode("utf-16"), "UTF-8"),
        (PLAIN_TSV.replace(b"first", b"f\xfcrst"), "UTF-8"),
        (b"PK\x03\x04", "zip"),
        (PLAIN_TSV + b"fourth\t40\n", "line 5"),
        (PLAIN_TSV + b"x" * (MAX_LINE_BYTES + 1) + b"\n", "longer than the limit"),
        (b"1\t" * (MAX_COLUMNS + 1), "columns"),
        (b"#\n" * 100_002, "no table"),
        (PLAIN_TSV * 50 + b"\n" * 200_000, "no table rows"),
        (PLAIN_TSV * 50 + b"junk\n" * 200_000, "no table rows"),
        (PLAIN_TSV * 50 + (b"\n" * 50_000 + PLAIN_TSV) * 4, "no table rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_file_error_reports_the_cause(save, content, message):
    with pytest.raises(InputError, match=f"study.txt.*{message}"):
        text.read_table(save(content))


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_tar_archive_is_detected(save, tmp_path, mode):
    with tarfile.open(tmp_path / "study", mode) as archive:
        archive.add(save(PLAIN_TSV), "Müller.tsv")
    with pytest.raises(InputError, match="study is a tar archive"):
        text.sniff_dialect(tmp_path / "study")


def test_missing_file_error_includes_the_file_name(tmp_path):
    with pytest.raises(InputError, match=r"absent\.tsv cannot be read"):
        text.sniff_dialect(tmp_path / "absent.tsv")


def test_invalid_utf_8_in_an_unused_column_is_ignored(save):
    assert (
        text.read_table(save(PLAIN_TSV.replace(b"first", b"f\xfcrst")), ["pos"])["pos"].to_pylist()
        == EXPECTED_COLUMNS["pos"]
    )


def test_unclosed_quote_drops_no_rows(save):
    assert text.read_table(save(PLAIN_TSV.replace(b"0.5", b'"0.5')))["pos"].to_pylist() == EXPECTED_COLUMNS["pos"]


@pytest.mark.parametrize("cell", ["#NA", "#N/A", "#DIV/0!", "#####"])
def test_a_missing_first_cell_is_not_a_comment(save, cell):
    assert (
        text.read_table(save(PLAIN_TSV.replace(b"first", cell.encode())))["pos"].to_pylist() == EXPECTED_COLUMNS["pos"]
    )


def test_ragged_rows_are_padded(save):
    table = text.read_table(save(b"a\tb\tnote\n1\t2\n3\t4\tyes\n5\t6\n"))
    assert table["note"].to_pylist() == ["", "yes", ""]


@pytest.mark.parametrize("preamble", [b"", b"track name=peaks x=y\n", b"My peaks\n\n"])
def test_a_headerless_file_keeps_its_first_row(save, preamble):
    table = text.read_table(save(preamble + b"chr1\t5\t9\nchr2\t7\t8\nchr3\t1\t2\n"))
    assert table["column_1"].to_pylist() == ["chr1", "chr2", "chr3"]


def test_read_lines_strips_line_endings(save):
    assert list(text.read_lines(save(b"\xef\xbb\xbfa\tb\r\n\r\nc"))) == ["a\tb", "", "c"]


def test_to_float_parses_all_notations():
    cells = pa.array(["0.5", "0,25", " 1E-3 ", "−2", "NA", "", "nan", "1.2.3", "many"])
    assert text.to_float(cells).to_pylist() == [0.5, 0.25, 0.001, -2, None, None, None, None, None]


INTEGER_NOTATIONS = {"7": 7, "7.0": 7, "1.2e6": 1_200_000, "1000000.000": 1_000_000, "7.5": None, "NA": None}
INTEGER_NOTATIONS |= {"752,000": 752_000, "752 000": 752_000, "1,200,300.00": 1_200_300, "1.200.300": 1_200_300}
INTEGER_NOTATIONS |= {"21.156": None, "752.000": None, "0,500": None, "7,0": 7}


def test_to_integer_parses_each_cell_independently():
    assert text.to_integer(pa.array(list(INTEGER_NOTATIONS))).to_pylist() == list(INTEGER_NOTATIONS.values())
    assert {cell: text.to_integer(pa.array([cell]))[0].as_py() for cell in INTEGER_NOTATIONS} == INTEGER_NOTATIONS


def test_point_is_a_group_separator_with_decimal_commas(save):
    dialect = text.sniff_dialect(save(b"pos;p\n752.000;0,5\n"))
    (pending,) = text.reader.read_blocks(dialect, {"pos": pa.int64()})
    assert text.to_integer(pending().table["pos"]).to_pylist() == [752_000]


def test_chromosome_aliases_are_normalised():
    spellings = {"chr1": "1", "02": "2", "3.0": "3", "1.0E+01": "10", "23": "X", "xy": "X", "PAR1": "X", "25": "X"}
    spellings |= {"24": "Y", "chrM": "MT", "26": "MT", "NC_000020.11": "20", "NC_012920.1": "MT"}
    assert [CHROMOSOMES[i] for i in chromosomes.parse_chromosomes(pa.array(list(spellings)))] == list(
        spellings.values()
    )
    assert set(chromosomes.parse_chromosomes(pa.array(["0", "27", "chr6_GL000250v2_alt", "", None]))) == {
        chromosomes.UNKNOWN
    }
    assert CHROMOSOMES[chromosomes.parse_chromosome("25", code_25="MT")] == "MT"
