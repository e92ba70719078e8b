import numpy as np
import pytest

from gwasprio_dask.errors import InputError
from gwasprio_dask.features.annotations import TILE_BASES, PreparedAnnotation
from gwasprio_dask.features.preparation import prepare_gene_sets, prepare_scores, prepare_track
from gwasprio_dask.formats import chromosomes, reference_data
from gwasprio_dask.formats.genes.gene_table import read_genes
from gwasprio_dask.formats.liftover import read_chain
from gwasprio_dask.formats.tracks.liftover import lift_to_build
from gwasprio_dask.formats.tracks.reader import read_track
from gwasprio_dask.genome import CHROMOSOMES
from gwasprio_dask.lake.layout import Dataset
from gwasprio_dask.lake.opening import create_store
from tests.tiny import CHAIN


def run_preparer(preparer, path, **options):
    tables = {}
    return preparer(tables.__setitem__, [path], **options), tables


def get_base_values(track):
    layers = {chrom: track.layers[""](chrom) for chrom in CHROMOSOMES}
    spans = (
        (chrom, *row)
        for chrom, intervals in layers.items()
        for row in zip(intervals.first_base, intervals.last_base, intervals.value, strict=True)
    )
    return {(chrom, base): value for chrom, first, last, value in spans for base in range(first, last + 1)}


def test_track_liftover_matches_per_base_liftover(save):
    chain = save(CHAIN, "toy.chain")
    track = read_track(save("#assembly=hg19\nchr1 90 390 0.5\nchr2 10 30 0.25\nchr2 30 60 1\n", "track.bed"))
    expected = {}
    for (chrom, base), value in get_base_values(track).items():
        (index,), (pos,), _ = read_chain(chain).lift(np.int8([chromosomes.parse_chromosome(chrom)]), np.array([base]))
        if index != chromosomes.UNKNOWN:
            expected[CHROMOSOMES[index], pos] = value
    lifted = lift_to_build(track, "track.bed", chain, "GRCh38")
    assert get_base_values(lifted) == expected
    assert (len(expected), lifted.builds) == (230, ("GRCh38",))
    assert "65.7%" in lifted.notes[0]


@pytest.mark.parametrize(
    ("first_line", "pos", "builds", "note"),
    [
        ("#assembly=hg19\n", [1001, 1002], ("GRCh38",), "converted to GRCh38"),
        ("#assembly=hg38\n", [101, 102, 250], ("GRCh38",), ""),
        ("", [101, 102, 250], ("GRCh37", "GRCh38"), "not converted"),
        ("#assembly=hg18\n", [101, 102, 250], (), ""),
    ],
)
def test_only_inputs_in_the_source_build_are_converted(save, first_line, pos, builds, note):
    scores = save(first_line + "1 101 0.5\n1 102 0.25\n1 250 1\n", "track.bed")
    fields, tables = run_preparer(prepare_scores, scores, chain=save(CHAIN, "toy.chain"), build="GRCh38")
    assert (tables["1"]["pos"].to_pylist(), fields["builds"]) == (pos, builds)
    assert tables["1"]["0"].to_pylist()[:2] == [0.5, 0.25]
    assert [note in actual_note for actual_note in fields["notes"]] == ([True] if note else [])


@pytest.mark.parametrize("start", [0, 50_000_000], ids=["in the source build", "in the target build"])
def test_track_build_is_inferred_from_chain_gaps(save, start):
    chain = save("chain 1 chr1 249250621 + 0 9000000 chr1 248956422 + 50000000 59000000 1\n9000000\n", "toy.chain")
    track = read_track(
        save("".join(f"1 {pos} {pos + 9}\n" for pos in range(start, start + 9_000_000, 500_000)), "track.bed")
    )
    lifted = lift_to_build(track, "track.bed", chain, "GRCh38")
    assert lifted.layers[""]("1").first_base[0] == 50_000_001
    assert not any("not converted" in note for note in lifted.notes)


def test_chain_with_low_mapped_fraction_is_rejected(save):
    with pytest.raises(InputError, match=r"track\.bed: toy\.chain places only 0%"):
        run_preparer(
            prepare_track, save("#hg19\nchr5 0 100\n", "track.bed"), chain=save(CHAIN, "toy.chain"), build="GRCh38"
        )


def test_tile_sums_match_per_base_sums(save):
    path = save("chr21 0 1999 1\nchr21 1999 2000 8\nchr21 3500 10500 0.5\nchr21 10600 10700 -2\n", "track.bed")
    expected = np.zeros(10)
    for (_, base), value in get_base_values(read_track(path)).items():
        expected[base // TILE_BASES] += value
    sums = run_preparer(prepare_track, path)[1]["21"].to_pydict()
    assert sums == {"tile": np.flatnonzero(expected).tolist(), "0": expected[expected != 0].tolist()}


@pytest.mark.parametrize(("gene_rows", "note_count"), [(slice(None), 0), (slice(5000), 1)])
def test_builtin_gene_sets_add_a_note_only_for_a_low_match_rate(tmp_path, gene_rows, note_count):
    store, dataset = create_store(tmp_path), Dataset("annotations", ("genes", "id"))
    genes = read_genes(reference_data.get_genes_path("GRCh37")).table[gene_rows]
    store.write_table(dataset.get_file_key("annotations", "genes"), genes)
    store.write_json(dataset.manifest_key, {})
    fields, _ = run_preparer(
        prepare_gene_sets, reference_data.get_gene_sets_path(), genes=PreparedAnnotation(store, dataset)
    )
    assert len(fields["notes"]) == note_count
