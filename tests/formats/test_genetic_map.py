import numpy as np
import pytest

from gwasprio_dask.formats.reference_data import MAPPED_CHROMOSOMES, interpolate_centimorgans
from gwasprio_dask.genome import BUILDS, get_chromosome_length


@pytest.mark.parametrize("build", BUILDS)
def test_genetic_map_is_monotone_and_spans_the_genome(build):
    lengths = []
    for chrom in MAPPED_CHROMOSOMES:
        genetic_pos = interpolate_centimorgans(build, chrom, np.linspace(1, get_chromosome_length(chrom, build), 5000))
        assert (np.diff(genetic_pos) >= 0).all()
        lengths.append(genetic_pos[-1] - genetic_pos[0])
    assert 3600 < sum(lengths) < 3900


def test_genetic_position_agrees_across_builds():
    rs4988235 = (
        interpolate_centimorgans("GRCh37", "2", 136_608_646),
        interpolate_centimorgans("GRCh38", "2", 135_851_076),
    )
    assert rs4988235[0] == pytest.approx(rs4988235[1], abs=0.002)


def test_genetic_map_extrapolates_and_is_zero_on_y():
    assert np.diff(interpolate_centimorgans("GRCh37", "X", [100_000, 2_100_000])) == pytest.approx(2)
    assert interpolate_centimorgans("GRCh37", "Y", [1, 20_000_000]).tolist() == [0, 0]
