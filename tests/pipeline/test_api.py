import re
import subprocess
import sys
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
import pytest

import gwasprio_dask as gwasprio
from gwasprio_dask.api.config import read_config


@pytest.mark.parametrize("kind", ["pandas", "dask"])
def test_a_frame_gives_the_results_of_its_file(fitted, simulated, annotations, tmp_path, kind):
    frame = pd.read_csv(simulated.studies[0], sep="\t", engine="pyarrow").sample(frac=1, random_state=0)
    frame = dd.from_pandas(frame, npartitions=3) if kind == "dask" else frame
    lake = gwasprio.run(frame, tmp_path, trait="t", build="GRCh37", methods="genowap", **annotations).lake
    assert lake.results("t") == fitted.results("t", "genowap")
    assert lake.store.list_sizes("staging") == {}


def test_results_as_a_dask_frame(fitted):
    frame = fitted.results_dask("t")
    assert frame.npartitions == 22
    assert frame["weight"].mean().compute() == pytest.approx(1)


def test_a_script_needs_no_main_guard(simulated, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"import gwasprio_dask as g\nprint(g.ingest({simulated.studies[0]!r}, 'lake').lake.traits())")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("['study_1']\n", "")


def test_the_manifest_records_how_a_run_was_made(fitted, simulated):
    manifest = fitted.manifest("t", "gknow")
    assert re.fullmatch("[0-9a-f]{64}", manifest["inputs"]["file 0"]["sha256"])
    assert manifest["annotations"]["gene sets"]["inputs"][0]["location"] == simulated.gene_sets
    assert manifest["settings"]["seed"] == 1
    assert sum(manifest["variants"].values()) == len(fitted.results("t", "gknow"))
    assert {"versions", "seconds", "folds"} <= manifest.keys()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gene_set": "x"}, "Did you mean 'gene_sets'"),
        ({"build": "hg19"}, "build cannot be 'hg19'"),
        ({"methods": "genowap"}, "genowap needs --scores"),
        ({"alpha": 2}, "alpha must lie"),
        ({"trait": "a\nb"}, "cannot name a trait"),
        ({"workers": 2, "scheduler": "tcp://127.0.0.1:1"}, "Give one of"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(gwasprio.InputError, match=message):
        gwasprio.run("study.gz", tmp_path / "lake", **options)
    assert not (tmp_path / "lake").exists()


def test_two_files_of_one_name_are_an_error(tmp_path):
    with pytest.raises(gwasprio.InputError, match="2 traits are named 'bmi'"):
        gwasprio.run(["bmi.chr1.gz", "bmi.chr2.gz"], tmp_path)


def test_a_config_names_traits_by_list_or_glob(tmp_path):
    folder = tmp_path / "a[1]"
    folder.mkdir()
    for name in ("x.tsv", "y.tsv", "y.tsv-meta.yaml", "z.chr1", "z.chr2"):
        (folder / name).touch()
    (folder / "c.toml").write_text(
        'lake = "out"\nseed = 3\ntracks = ["t.bed"]\n[[trait]]\nfiles = "*.tsv*"\n'
        '[[trait]]\nname = "z"\nfiles = ["z.chr*"]\nseed = 4\n',
        encoding="utf-8-sig",
    )
    config = read_config(str(folder / "c.toml"), None, {"alpha": 0.5})
    assert config.lake == str(folder / "out")
    assert [(t.name, len(t.files), t.settings.seed) for t in config.traits] == [("x", 1, 3), ("y", 1, 3), ("z", 2, 4)]
    assert {(t.settings.tracks, t.settings.alpha) for t in config.traits} == {((str(folder / "t.bed"),), 0.5)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('lake = "l"\nscroes = "s"\n[[trait]]\nfiles = "a"', "Did you mean 'scores'"),
        ('lake = "l"\n[[trait]]\nfile = "a"', "Did you mean 'files'"),
        ('lake = "l"\n[trait]\nfiles = "a"', r"written \[\[trait\]\]"),
        ('[[trait]]\nfiles = "a"', "names no lake"),
        ("lake = ", "c.toml: Invalid value"),
    ],
)
def test_mistakes_in_a_config_are_named(tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(gwasprio.InputError, match=message):
        gwasprio.run_config(tmp_path / "c.toml")


def test_a_glob_still_covers_ingested_files_that_were_deleted(simulated, tmp_path):
    (tmp_path / "a.tsv.gz").write_bytes(Path(simulated.studies[0]).read_bytes())
    (tmp_path / "c.toml").write_text('lake = "out"\nbuild = "GRCh37"\n[[trait]]\nfiles = "*.gz"')
    gwasprio.run_config(tmp_path / "c.toml", fit=False)
    (tmp_path / "a.tsv.gz").unlink()
    assert [(t.trait, t.state) for t in gwasprio.run_config(tmp_path / "c.toml", fit=False).traits] == [
        ("a", "unchanged")
    ]


def test_an_unknown_engine_is_refused(fitted):
    with pytest.raises(gwasprio.InputError, match="Choose one of duckdb, athena, trino"):
        fitted.table_definitions("spark")
