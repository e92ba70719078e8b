"""The manual's examples run, and its reference is complete."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

import gwasprio_dask as gwasprio
from gwasprio_dask.cli.main import program

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_examples_run(cli, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(gwasprio.simulate(".", variants=30_000).studies[0]).rename("my_gwas.gz")
    Path("study.tsv.gz-meta.yaml").rename("my_gwas.gz-meta.yaml")
    command_count = 0
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
        if language == "python":
            Path("example.py").write_text(code)
            runpy.run_path("example.py")
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("gwasprio "):  # a `console` block needs real data, and its commands start with $
                cli(*shlex.split(line, comments=True)[1:])
                command_count += 1
    assert command_count >= 2


def test_demo_runs_every_method(cli, tmp_path):
    assert "are near a causal variant" in cli("demo", "--lake", tmp_path).stdout
    lake = gwasprio.open_lake(tmp_path)
    assert {row.method for row in lake.status() if row.trait == "demo"} == {"joint", "gknow", "genowap"}
    assert lake.sql("SELECT used FROM trait_pairs")["used"].to_pylist() == [True, True]


@pytest.mark.parametrize("command", program.commands)
def test_reference_lists_every_option(command):
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    rows = [row for row in reference.splitlines() if re.match(rf"\| [^|]*`{command}\b", row)]
    assert rows
    documented = re.findall(r"-+\w[\w-]*", reference if command == "run" else " ".join(rows))
    options = [option for option in program.commands[command].params if option.param_type_name == "option"]
    assert [option.name for option in options if {*option.opts, *option.secondary_opts}.isdisjoint(documented)] == []


def test_reference_lists_every_method_of_a_lake():
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    methods = [name for name, value in vars(gwasprio.Lake).items() if callable(value) and not name.startswith("_")]
    assert [name for name in methods if not re.search(rf"`(Lake)?\.{name}\b", reference)] == []


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_link_targets_exist(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
