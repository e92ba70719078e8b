"""The errors of `evaluate` and `replicate` advise only options that those commands have."""

import ast
import re
from pathlib import Path

import pytest

import gwasprio_dask
from gwasprio_dask.cli.main import program

SHARED_MODULES = (
    *("replication.py", "later_study.py", "formats/builds.py", "formats/liftover.py"),
    *("formats/sumstats/**/*.py", "formats/text/*.py"),
)
EVALUATE_MODULES = ("evaluation.py", "loci/known.py", "formats/variant_lists/*.py")
OTHER_PROGRAMS_OPTIONS = {"--htp"}  # part of the name of a REGENIE layout


def find_named_options(patterns):
    paths = [path for pattern in patterns for path in Path(gwasprio_dask.__file__).parent.glob(pattern)]
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text("utf-8")))]
    strings = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    return set(re.findall(r"--[a-z][a-z-]*", " ".join(strings))) - OTHER_PROGRAMS_OPTIONS


@pytest.mark.parametrize(
    ("command", "patterns"), [("replicate", SHARED_MODULES), ("evaluate", (*SHARED_MODULES, *EVALUATE_MODULES))]
)
def test_messages_name_only_options_of_the_command(command, patterns):
    named_options = find_named_options(patterns)
    assert "--column" in named_options
    assert named_options <= {flag for parameter in program.commands[command].params for flag in parameter.opts}
