"""The SQL mapping and the features against brute force, on random annotations."""

import numpy as np
import pytest

from gwasprio_dask import InputError, Settings
from gwasprio_dask.features.annotations import TILE_BASES, Annotations, PreparedAnnotation
from gwasprio_dask.features.builtin import GENE_WINDOW_RADII, compute_tile_centres
from gwasprio_dask.features.feature_set import TRACK_SCALES, FeatureSet
from gwasprio_dask.features.preparation import PREPARERS
from gwasprio_dask.features.variants import Variants
from gwasprio_dask.genome import get_chromosome_length
from gwasprio_dask.lake.layout import Dataset
from gwasprio_dask.lake.opening import create_store
from gwasprio_dask.methods.gknow import Gknow
from gwasprio_dask.methods.prior import Prior
from gwasprio_dask.stats.local_fdr import local_fdr
from gwasprio_dask.stats.pvalues import to_z

REGION_LENGTH = 300_000
UPSTREAM, DOWNSTREAM = 9000, 2000


@pytest.fixture(params=range(8))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.fixture
def prepare(tmp_path):
    store = create_store(tmp_path / "lake")

    def prepare_annotation(kind, rows=(), *dependencies, **options):
        dataset, path = Dataset("annotations", (kind, "r1")), tmp_path / f"{kind}.txt"
        path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))

        def save_table(name, table):
            store.write_table(dataset.get_file_key("annotations", name), table)

        store.write_json(dataset.manifest_key, PREPARERS[kind](save_table, [path], *dependencies, **options))
        return PreparedAnnotation(store, dataset)

    return prepare_annotation


@pytest.fixture
def genes(rng):
    first = rng.integers(1, REGION_LENGTH, 40)
    chroms, strands = rng.choice(["1", "2"], 40), rng.choice(["+", "-"], 40)
    return [
        (990_000 + i, chroms[i], first[i], first[i] + rng.integers(0, 8000), strands[i], f"TOY{i}") for i in range(40)
    ]


@pytest.fixture
def intervals(rng):
    starts = np.sort(rng.integers(0, REGION_LENGTH, 60))
    return [("chr1", start, start + rng.integers(1, 9000), ".", round(rng.random(), 3)) for start in starts]


def expand_to_bases(intervals):
    values = np.zeros(REGION_LENGTH + 2_000_000)
    for _, start, end, _, value in intervals:
        values[start + 1 : end + 1] = np.maximum(values[start + 1 : end + 1], value)
    return values


def test_membership_classes_and_their_sums_match_brute_force(rng, genes, prepare):
    sets = {f"set{k}": rng.choice(40, rng.integers(2, 12), replace=False) for k in range(12)}
    prepared_genes = prepare("genes", genes)
    prepared_sets = prepare(
        "gene_sets", [(name, "na", *(f"TOY{g}" for g in sets[name])) for name in sets], prepared_genes
    )
    classes = prepare("classes", (), prepared_genes, prepared_sets, upstream=UPSTREAM, downstream=DOWNSTREAM)

    windows = np.array(
        [(g[2] - UPSTREAM, g[3] + DOWNSTREAM) if g[4] == "+" else (g[2] - DOWNSTREAM, g[3] + UPSTREAM) for g in genes]
    )
    pos = np.unique(
        np.maximum(np.append(windows.ravel() + np.array([[-1], [0], [1]]), rng.integers(1, REGION_LENGTH, 600)), 1)
    )
    inside = (windows[:, 0] <= pos[:, None]) & (pos[:, None] <= windows[:, 1]) & [g[1] == "1" for g in genes]
    member = np.column_stack([inside[:, members].any(axis=1) for members in sets.values()])
    flags = rng.random((len(pos), 2)) < 0.3
    track = prepare("track", [("CHR", "BP", "a", "b"), *((1, p, *row) for p, row in zip(pos, flags * 1, strict=True))])

    annotations = Annotations("GRCh37", prepared_genes, prepared_sets, classes, tracks={"t": track})
    method = Gknow(annotations, Settings(upstream=UPSTREAM, downstream=DOWNSTREAM))
    variants = Variants("1", pos, rng.exponential(0.8, len(pos)), np.arange(len(pos)))
    # With powers of two as coefficients, the log-odds encode a variant's memberships as bits.
    powers = 2.0 ** np.arange(14)
    prior = Prior(0, dict(zip(sets, powers, strict=False)), {"t: a": powers[12], "t: b": powers[13]})
    expected_log_odds = np.hstack([member, flags]) @ powers
    log_odds, annotated = method.compute_log_odds(prior, variants)
    np.testing.assert_array_equal(log_odds, expected_log_odds)
    np.testing.assert_array_equal(annotated, expected_log_odds > 0)
    assert [
        sum(reason.contribution for reason in row) for row in method.explain(prior, variants)
    ] == expected_log_odds.tolist()

    fdr = local_fdr(to_z(variants.neg_log10_p))
    sums, group = method.summarise(variants, [fdr]).table, np.unique(expected_log_odds, return_inverse=True)[1]
    assert sorted(sums["variants"].to_pylist()) == sorted(np.bincount(group))
    expected = np.bincount(group, fdr.psi(to_z(variants.neg_log10_p)))
    np.testing.assert_allclose(np.sort(sums["psi_0"]), np.sort(expected), atol=1e-12)


def test_window_means_match_brute_force(rng, intervals, prepare):
    values, pos = (
        expand_to_bases(intervals),
        np.sort(np.append(rng.integers(1, REGION_LENGTH + 30_000, 300), [1, 4999, 5000])),
    )
    expected = np.array([values[max(p - 4999, 1) : p + 5001].mean() for p in pos])
    scores = prepare("scores", intervals)
    np.testing.assert_allclose(scores.scores("1", pos, "GRCh37"), expected, atol=1e-8)
    assert not scores.scores("1", pos, "GRCh37")[expected == 0].any()
    assert not scores.scores("2", pos, "GRCh37").any()


def test_window_is_clipped_at_the_end_of_its_chromosome(prepare):
    end = get_chromosome_length("21", "GRCh37")
    scores = prepare("scores", [("chr21", end - 20_000, end)])
    assert scores.scores("21", np.array([end - 10]), "GRCh37").tolist() == [1]


def test_scores_outside_the_unit_interval_are_rejected(prepare):
    with pytest.raises(InputError, match=r"run from 12 to 870, outside \[0, 1\]"):
        prepare("scores", [("chr1", 100, 200, ".", 12), ("chr1", 300, 400, ".", 870)])


def test_regional_features_match_brute_force(rng, genes, intervals, prepare):
    annotations = Annotations("GRCh37", prepare("genes", genes), tracks={"t": prepare("track", intervals)})
    pos, values = np.sort(rng.integers(1, 2 * REGION_LENGTH, 50)), expand_to_bases(intervals)
    features, centres = FeatureSet.from_annotations(annotations, builtin=False), compute_tile_centres(pos)
    columns = features.iter_values(Variants("1", pos, np.zeros(50), np.arange(50)))
    values_by_name = {feature.name: column for feature, column in zip(features.features, columns, strict=True)}
    for name, distance in GENE_WINDOW_RADII.items():
        counts = [sum(g[1] == "1" and g[2] - distance <= c <= g[3] + distance for g in genes) for c in centres]
        np.testing.assert_allclose(np.expm1(values_by_name[name]), counts, rtol=1e-5)
    for scale, tiles in TRACK_SCALES.items():
        half = TILE_BASES * tiles + TILE_BASES // 2
        means = [values[max(c - half, 0) : c + half].sum() / (2 * half) for c in centres]
        np.testing.assert_allclose(values_by_name[f"t ({scale})"] ** 2, means, atol=1e-6)
