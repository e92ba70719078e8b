import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats.variant_lists import describe_rejections, read_variant_list
from gwasprio_dask.genome import CHROMOSOMES

# The rsID, the chromosome, and the position in GRCh37 and GRCh38.
VARIANTS = [
    ("rs17782313", "18", 57851097, 60183864),
    ("rs7903146", "10", 114758349, 112998590),
    ("rs143384", "20", 34025756, 35437976),
    ("rs1042725", "12", 66358347, 65964567),
]
POINTS = [("1", 1234567, 1234567), ("X", 7654321, 7654321)]
RANGES = [("1", 1200000, 1300000), ("X", 7000000, 7500000)]


@pytest.fixture
def read_list(tmp_path):
    def write_and_read(content, build="GRCh37"):
        (tmp_path / "list.txt").write_text(content, encoding="utf-8")
        return read_variant_list(tmp_path / "list.txt", build)

    return write_and_read


def list_sites(variant_list):
    return [(CHROMOSOMES[site.chrom], *site[1:]) for entry in variant_list.entries for site in entry.sites]


@pytest.mark.parametrize(
    "content",
    [
        "chr1:1,234,567\nchrX:7,654,321\n",
        "locus,gene\nchr1:1,234,567,ABC\nchrX: 7 654 321,DEF\n",
        "1 1234567\n23 7654321",
        "1\tv1\t0\t1234567\tA\tG\nX\tv2\t0\t7654321\tA\tG\n",
        "variant\n1_1234567_A_G\nX-7654321-C-T\n",
        "chr1\t1234566\t1234567\nchrX\t7654320\t7654321\n",
        "#bin\tchrom\tchromStart\tchromEnd\n603\tchr1\t1234566\t1234567\n603\tchrX\t7654320\t7654321\n",
        'Table 2. Lead SNP position\n\nChrᵃ,"Position\n(bp)b"\n1*,"1,234,567†"\nXa,7654321²\n',
        "Chr;Lead SNP position\n1p36.3;1.234.567 a,b\nX;7654321[c]\n",
        "CHR_ID\tCHR_POS\n1;X\t1234567;7654321\n",
        "CHR_ID\tCHR_POS\n1 x X\t1234567 x 7654321\n",
        "CHR\tPOS_GRCh38\tPOS_GRCh37\n1\t5000000\t1234567\nX\t6000000\t7654321\n",
        "SNPS\tCHR_ID\tCHR_POS\nkgp1\t1\t1234567\nchrX:7654321\t\t\n",
        '"chr" "pos"\n"1" 1 1234567\n"2" 23 7654321\n',
    ],
)
def test_notations_of_positions(read_list, content):
    variant_list = read_list(content)
    assert list_sites(variant_list) == POINTS
    assert not describe_rejections(variant_list.entries)


@pytest.mark.parametrize(
    "content",
    [
        "locus\nchr1:1200000-1300000\nchrX:7000000..7500000\n",
        "chr1:1,200,000 – 1,300,000\nchrX:7,000,000-7,500,000\n",
        "chr\tstart\tend\n1\t1200000\t1300000\nX\t7000000\t7500000\n",
        "chr\tposition\n1\t1200000-1300000\nX\t7,000,000–7,500,000\n",
    ],
)
def test_ranges_are_read_whole(read_list, content):
    assert list_sites(read_list(content)) == RANGES


@pytest.mark.parametrize(
    "content",
    [
        "chr\tPosition (Mb)\n1\t12.35\n",
        "chr;pos_mb\n1;12,35\n",
        "chr\tpos\n1\t12.35\n",
        "chr1:12.35 Mb\n",
        "chr\tRegion (Mb)\n1\t12.35\n",
        "chr\tpos\n1\t1.235E+07\n",
    ],
)
def test_rounded_position_covers_its_rounding_interval(read_list, content):
    assert list_sites(read_list(content)) == [("1", 12_345_000, 12_355_000)]


def test_merged_cells_take_the_value_above(read_list):
    variant_list = read_list("Trait\tChr\tPos\nheight\t1\t1000\n\t\t2000\nBMI\t2\t3000\n\t3\t4000\n")
    assert [site[0] for site in list_sites(variant_list)] == ["1", "1", "2", "3"]
    assert [entry.traits for entry in variant_list.entries] == [("height",)] * 2 + [("BMI",)] * 2
    assert "1 empty cells of Chr" in variant_list.notes[0]


@pytest.mark.parametrize("build", ["GRCh37", "GRCh38"])
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "{0}"),
        ("SNP", "{0}-A*"),
        ("chr pos", "{1} {2}"),
        ("chr pos", "{1} {3}"),
        ("SNP chr pos_hg19", "{0} {1} {3}"),
        ("SNP chr pos", "{0} {1} 1{1}000"),
    ],
)
def test_sites_are_converted_to_the_study_build(read_list, build, header, row):
    variant_list = read_list("\n".join([header, *(row.format(*variant) for variant in VARIANTS)]), build)
    expected = [(chrom, *[positions[build == "GRCh38"]] * 2) for _, chrom, *positions in VARIANTS]
    assert list_sites(variant_list) == expected


@pytest.mark.parametrize("content", ["# hg38\nchr pos\n19 44908684\n", "chr pos build\n19 44908684 38\n"])
def test_declared_build_is_converted_between_hapmap3_variants(read_list, content):
    variant_list = read_list(content)
    assert list_sites(variant_list) == [("19", 45411941, 45411941)]  # rs429358
    assert "from GRCh38 to GRCh37" in variant_list.notes[0]


def test_chromosome_x_is_converted_by_the_genetic_map(read_list):
    ((_, pos, _),) = list_sites(read_list("chr pos_hg38\nX 154531390\n"))
    assert pos == pytest.approx(153_759_605, abs=50_000)  # the first base of G6PD in the built-in gene tables


def test_every_unused_row_is_reported_with_its_line(read_list):
    rows = ["a,1,10", "b,1,20", "c,1,30", "d,1,40", "rs4000000000,,", "e,1,999999999", "f,2,1,234", "* novel locus"]
    reasons = describe_rejections(read_list("\n".join(["SNP,chr,pos", *rows])).entries)
    expected = ["not in HapMap 3 (line 6)", "outside its chromosome (line 7)", "header (line 8)", "position (line 9)"]
    assert all(reason.endswith(ending) for reason, ending in zip(reasons, expected, strict=True))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no positions"),
        ("gene\nAPOE\n", "no positions"),
        ("chr pos\n", "no rows"),
        ("chr pos\n1 1.23E+08\n", "exact position"),
        ("chr pos_hg18\n1 1234567\n", "neither GRCh37 nor GRCh38"),
        ("".join(f"{chrom}:{pos}\n" for _, chrom, *positions in VARIANTS for pos in positions), "mixes genome builds"),
    ],
)
def test_unusable_list_is_rejected(read_list, content, message):
    with pytest.raises(InputError, match=message):
        read_list(content)


def test_parquet_list(tmp_path):
    pq.write_table(pa.table({"chrom": ["1", "X"], "pos": [1234567, 7654321]}), tmp_path / "list.parquet")
    assert list_sites(read_variant_list(tmp_path / "list.parquet", "GRCh37")) == POINTS
