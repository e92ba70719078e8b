"""The summary and progress output of `run`."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from rich.progress import Progress

from gwasprio_dask import open_lake
from gwasprio_dask.cli import terminal
from tests.report.helpers import load_current_report


def test_run_lists_changed_loci_with_cautions_and_prints_no_progress(cli, report_lake, tmp_path):
    # An INFO of 0.5 gives every locus a caution.
    study = report_lake.sql("SELECT chrom, pos, neg_log10_p, 0.5::DOUBLE AS info FROM sumstats WHERE trait = 'signal'")
    inflated = study.set_column(2, "neg_log10_p", pa.array(np.array(study["neg_log10_p"]) * 2))
    for name, table in {"plain": study, "inflated": inflated}.items():
        pq.write_table(table, tmp_path / f"{name}.parquet")
    options = ["--lake", tmp_path / "lake", "--threshold", "1e-4", "--no-report", "--build", "GRCh37"]
    settings = load_current_report(report_lake, "signal").runs[0].settings
    options += ["--gene-sets", *settings.gene_sets, "--scores", settings.scores, "--method", "joint"]
    stderr = cli("run", *tmp_path.glob("*.parquet"), *options, "--fdr", "0.2").stderr

    (run,) = load_current_report(open_lake(tmp_path / "lake"), "inflated").runs
    listed_loci = run.filter_loci("gained")[:12] + run.filter_loci("lost")[:12]
    assert {locus["status"] for locus in listed_loci} == {"gained", "lost"}
    assert any(locus["reasons"] for locus in listed_loci)
    for locus in listed_loci:
        assert f"{locus['status']:6}  {locus['chrom']}:{locus['lead_pos']}" in stderr
        assert locus["cautions"] in stderr
        assert not locus["reasons"] or f"most by {locus['reasons'].partition('; ')[0]}\n" in stderr
    assert all(f"{locus['chrom']}:{locus['lead_pos']}" in stderr for locus in run.filter_loci("lost"))
    assert f"bound on false positives by {run.union_factor}" in stderr
    for status in ("lost", "fdr_only"):
        passing_count = sum(locus["q_value"] is not None for locus in run.filter_loci(status))
        assert re.search(rf"false discovery rate of 20%:.* {passing_count:,} {status}", stderr)
    assert stderr.count("is large") == stderr.count("--related") == 1
    assert " done" not in stderr


@pytest.mark.parametrize(("interval_seconds", "expected_line_count"), [(30, 0), (0, 2)])
def test_progress_logging_is_rate_limited(monkeypatch, capsys, interval_seconds, expected_line_count):
    monkeypatch.setattr(terminal, "_LOG_INTERVAL_SECONDS", interval_seconds)
    with terminal.display_progress() as progress:
        progress("t", "results", 1, 22)
        progress("t", "results", 2, 22)
    assert len(capsys.readouterr().err.splitlines()) == expected_line_count


def test_progress_bars_track_interleaved_jobs_and_step_changes(monkeypatch):
    displays = []
    monkeypatch.setattr(terminal.sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(Progress, "start", lambda display: displays.append(display))
    with terminal.display_progress() as progress:
        progress("a", "fit", 1, 5)
        progress("b", "fit", 2, 5)
        progress("a", "results", 3, 22)
        (display,) = displays
        bars = [(task.description, task.completed, task.total) for task in display.tasks]
        assert bars == [("a: results", 3, 22), ("b: fit", 2, 5)]
        progress("b", "fit", 5, 5)
        assert [task.description for task in display.tasks] == ["a: results"]
