"""Human genome builds, chromosomes and chromosome lengths."""

from typing import Literal

Build = Literal["GRCh37", "GRCh38"]
BUILDS: tuple[Build, ...] = ("GRCh37", "GRCh38")

# In the order of BUILDS. MT of GRCh37 allows for hg19's chrM, which is two bases longer.
_LENGTHS = {
    "1": (249_250_621, 248_956_422),
    "2": (243_199_373, 242_193_529),
    "3": (198_022_430, 198_295_559),
    "4": (191_154_276, 190_214_555),
    "5": (180_915_260, 181_538_259),
    "6": (171_115_067, 170_805_979),
    "7": (159_138_663, 159_345_973),
    "8": (146_364_022, 145_138_636),
    "9": (141_213_431, 138_394_717),
    "10": (135_534_747, 133_797_422),
    "11": (135_006_516, 135_086_622),
    "12": (133_851_895, 133_275_309),
    "13": (115_169_878, 114_364_328),
    "14": (107_349_540, 107_043_718),
    "15": (102_531_392, 101_991_189),
    "16": (90_354_753, 90_338_345),
    "17": (81_195_210, 83_257_441),
    "18": (78_077_248, 80_373_285),
    "19": (59_128_983, 58_617_616),
    "20": (63_025_520, 64_444_167),
    "21": (48_129_895, 46_709_983),
    "22": (51_304_566, 50_818_468),
    "X": (155_270_560, 156_040_895),
    "Y": (59_373_566, 57_227_415),
    "MT": (16_571, 16_569),
}
CHROMOSOMES = tuple(_LENGTHS)

COMPLEMENT = str.maketrans("ACGT", "TGCA")

MHC_CHROM, MHC_START, MHC_END = "6", 25_000_000, 34_000_000

# Regions of long-range LD (Price et al. 2008), in Mb: the chromosome, then the start and end in each of BUILDS.
# Each GRCh38 boundary is the GRCh37 boundary plus the offset of the nearest build markers.
_LONG_RANGE_LD = (
    ("1", (48.0, 52.0), (47.5, 51.5)),
    ("2", (86.0, 100.5), (85.8, 99.9)),
    ("2", (134.5, 138.0), (133.7, 137.2)),
    ("2", (183.0, 190.0), (182.1, 189.1)),
    ("3", (47.5, 50.0), (47.5, 50.0)),
    ("3", (83.5, 87.0), (83.5, 87.0)),
    ("3", (89.0, 97.5), (89.0, 97.8)),
    ("5", (44.5, 50.5), (44.5, 51.2)),
    ("5", (98.0, 100.5), (98.7, 101.2)),
    ("5", (129.0, 132.0), (129.7, 132.7)),
    ("5", (135.5, 138.5), (136.2, 139.2)),
    ("6", (25.5, 33.5), (25.5, 33.5)),
    ("6", (57.0, 64.0), (57.1, 63.3)),
    ("6", (140.0, 142.5), (139.7, 142.2)),
    ("7", (55.0, 66.0), (54.9, 66.5)),
    ("8", (8.0, 12.0), (8.1, 12.1)),
    ("8", (43.0, 50.0), (43.1, 49.1)),
    ("8", (112.0, 115.0), (111.0, 114.0)),
    ("10", (37.0, 43.0), (36.7, 42.5)),
    ("11", (46.0, 57.0), (46.0, 57.2)),
    ("11", (87.5, 90.5), (87.8, 90.8)),
    ("12", (33.0, 40.0), (32.8, 39.6)),
    ("12", (109.5, 112.0), (109.1, 111.6)),
    ("20", (32.0, 34.5), (33.4, 35.9)),
)


def get_long_range_ld_regions(chrom: str, build: Build) -> list[tuple[int, int]]:
    """Return the first and last base of each region of long-range LD on `chrom`, in order."""
    regions = [by_build[BUILDS.index(build)] for region_chrom, *by_build in _LONG_RANGE_LD if region_chrom == chrom]
    return [(round(start * 1e6), round(end * 1e6)) for start, end in regions]


def get_chromosome_length(chrom: str, build: Build) -> int:
    return _LENGTHS[chrom][BUILDS.index(build)]


def get_max_chromosome_length(chrom: str) -> int:
    """Return the maximum length of `chrom` over both builds."""
    return max(_LENGTHS[chrom])
