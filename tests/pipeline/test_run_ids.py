"""Whatever can change a result changes its id."""

from dataclasses import fields

import pytest

import gwasprio_dask as gwasprio
from gwasprio_dask.methods.registry import REGISTRY
from gwasprio_dask.pipeline import annotations
from gwasprio_dask.settings import METHODS, Settings
from tests import tiny

OTHER_VALUES = {
    "build": "GRCh38",
    "columns": {"p": "p_value"},
    "as_published": True,
    "threshold": 1e-8,
    "locus_distance": 1000,
    "penalty": 0.1,
    "alpha": 0.5,
    "weighting": "simple",
    "upstream": 1,
    "downstream": 1,
    "bins": 3,
    "score_threshold": 0.5,
    "seed": 2,
    "builtin_features": False,
    "related": "b",
    "fdr": 0.05,
    "keep_raw": 1.2,
}
FILES = (
    *("variant_map", "liftover", "genes", "gene_sets", "gene_scores"),
    *("scores", "tissue_scores", "tracks", "ld_panel"),
)
SHAPE_NO_RESULT = ("methods", "report", "known", "known_traits")


@pytest.fixture
def get_run_ids(tiny_run, tmp_path):
    """Return the ID of each method's run. A study that would be read anew gives none."""
    studies = [tiny.write_study(tmp_path / f"{name}.tsv") for name in "ab"]
    tiny_run(studies, fit=False)
    return lambda **options: [
        m.run for m in tiny_run(studies[0], dry_run=True, methods=METHODS, **options).traits[0].methods
    ]


def test_every_setting_changes_some_id(get_run_ids, tmp_path):
    assert {setting.name for setting in fields(Settings)} == {*OTHER_VALUES, *FILES, *SHAPE_NO_RESULT}
    for suffix in ("", ".bed", ".bim", ".fam"):
        (tmp_path / f"other{suffix}").write_text("other content")
    default_ids, changes = get_run_ids(), OTHER_VALUES | dict.fromkeys(FILES, tmp_path / "other")
    assert all(default_ids)
    assert [name for name, value in changes.items() if get_run_ids(**{name: value}) == default_ids] == []


def test_every_built_in_file_changes_some_id(get_run_ids, monkeypatch):
    default_ids, data = get_run_ids(), annotations._DATA_DIRECTORY
    hashed_as_inputs = {path.name for path in annotations.BUILTIN_FILES.values()}
    files = [path for path in data.rglob("*.*") if path.suffix != ".md" and path.name not in hashed_as_inputs]
    read_bytes, unhashed = type(data).read_bytes, []
    for file in files:
        monkeypatch.setattr(type(data), "read_bytes", lambda path, file=file: read_bytes(path) * (path != file))
        annotations.hash_builtin_data.cache_clear()
        unhashed += [file.name] * (get_run_ids() == default_ids)
    annotations.hash_builtin_data.cache_clear()
    assert "gene_ids.parquet" in {file.name for file in files}
    assert unhashed == []


def test_the_registry_holds_the_methods_that_settings_offer():
    assert tuple(REGISTRY) == METHODS
    assert all(hasattr(gwasprio.Settings(), name) for method in REGISTRY.values() for name in method.settings)
