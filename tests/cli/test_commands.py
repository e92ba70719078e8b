import json
import subprocess
import sys

import pytest

from gwasprio_dask.cli.terminal import format_p_value_cell


def test_run_needs_only_a_file_and_a_lake(cli, simulated, tmp_path):
    assert "would compute" in cli("run", simulated.studies[0], "--lake", tmp_path / "lake", "--dry-run").stdout
    assert not (tmp_path / "lake").exists()
    result = cli("run", simulated.studies[0], "--lake", tmp_path / "lake")
    assert result.stdout == ""
    assert "neg_log10_p = neg_log_10_p_value" in result.stderr
    assert "loci by p" in result.stderr
    assert (tmp_path / "lake/reports/traits/study_1.html").exists()
    (status,) = json.loads(cli("status", tmp_path / "lake", "--json").stdout)
    assert (status["trait"], status["method"], status["state"]) == ("study_1", "joint", "current")


def test_trait_is_reprocessed_without_its_input_file(cli, lake_copy, simulated):
    root = lake_copy.store.root
    cli("run", "--trait", "t", "--lake", root, "--no-gene-sets", "--track", simulated.active, "--no-report")
    assert "gene sets removed" in cli("diff", root, "t").stdout
    assert "--delete would free" in cli("gc", root).stderr
    cli("pin", root, "t")
    assert "pinned" in cli("status", root).stdout
    cli("unpin", root, "t")
    assert "Deleted" in cli("gc", root, "--delete").stderr


def test_sql_prints_rows_and_escapes_formulas_in_csv(cli, fitted, tmp_path):
    assert "genowap" in cli("sql", fitted.store.root, "SELECT DISTINCT method FROM loci").stdout
    query = """SELECT '=1+1' AS "a""b", '-' AS strand, -2 AS n, '@x' AS c """
    cli("sql", fitted.store.root, query, "--out", tmp_path / "result.csv")
    assert (tmp_path / "result.csv").read_text() == '"a""b",strand,n,c\n\'=1+1,-,-2,\'@x\n'


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sql", "LAKE", "FROM result"], "The views are"),
        (["sql", "LAKE", "SELECT 1", "--out", "a.xlsx"], "must end in"),
        (["explain", "LAKE", "other", "1:1"], "no trait 'other'"),
        (["pin", "LAKE", "t", "r0"], "has no run 'r0'"),
        (["diff", "LAKE", "t"], "only one run"),
        (["evaluate", "LAKE", "t"], "Give a later study"),
        (["run", "absent.gz", "--lake", "LAKE"], "absent.gz was not found"),
        (["run", "a.gz", "--lake", "LAKE", "--column", "P"], "ROLE=NAME"),
        (
            ["run", "a.gz", "--lake", "LAKE", "--threshold", "2"],
            "threshold must lie in the open interval (0, 1), got 2.0",
        ),
        (
            ["run", "a.gz", "--lake", "LAKE", "--downstream", "-1"],
            "downstream must lie in the interval [0, 10,000,000], got -1",
        ),
        (["run", "a.gz"], "--lake"),
    ],
)
def test_invalid_arguments_print_an_error_message(cli, lake_copy, arguments, message):
    arguments = [lake_copy.store.root if argument == "LAKE" else argument for argument in arguments]
    assert message in cli(*arguments, succeeds=False).stderr


def test_explain_lists_annotations_and_genes(cli, fitted):
    locus = fitted.loci("t").sort_by("weight").to_pylist()[-1]
    stdout = cli("explain", fitted.store.root, "t", f"{locus['chrom']}:{locus['lead_pos']}").stdout
    assert locus["annotations"].split("; ")[0] in stdout
    assert locus["nearest_genes"] in stdout


@pytest.mark.parametrize(
    ("neg_log10_p", "expected"), [(0, "1"), (1.30103, "0.05"), (7.30103, "5.0e-08"), (400, "1.0e-400")]
)
def test_p_values_are_formatted_below_float_underflow(neg_log10_p, expected):
    assert format_p_value_cell(neg_log10_p) == expected


def test_help_loads_no_heavy_library():
    code = "import sys, gwasprio_dask.cli.main; print({'numpy', 'pyarrow', 'duckdb', 'dask'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
