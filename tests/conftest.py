import shutil
import tarfile
from pathlib import Path

import pytest
from click.testing import CliRunner

import gwasprio_dask as gwasprio
from gwasprio_dask.cli.main import program
from tests import tiny


def pytest_configure(config):
    # Many fixtures have rejected rows or assumed alleles on purpose. `pytest.warns` still sees these warnings.
    config.addinivalue_line("filterwarnings", "ignore::gwasprio_dask.errors.GwasprioWarning")


@pytest.fixture(scope="session")
def reference():
    return Path(__file__).parent / "fixtures" / "reference"


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """Two samples of a polygenic trait, with its annotations."""
    return gwasprio.simulate(tmp_path_factory.mktemp("simulated"), variants=60_000, replicates=2)


@pytest.fixture(scope="session")
def annotations(simulated):
    return {"gene_sets": simulated.gene_sets, "scores": simulated.active, "tracks": simulated.decoy, "report": False}


@pytest.fixture(scope="session")
def fitted(simulated, annotations, tmp_path_factory):
    """A lake in which the trait `t` has all three methods. Tests only read it."""
    lake, methods = tmp_path_factory.mktemp("fitted"), ["joint", "gknow", "genowap"]
    return gwasprio.run(simulated.studies[0], lake, trait="t", methods=methods, **annotations).lake


@pytest.fixture
def lake_copy(fitted, tmp_path):
    return gwasprio.open_lake(shutil.copytree(fitted.store.root, tmp_path / "copy"))


@pytest.fixture
def tiny_run(tmp_path):
    """Runs `tiny` studies into tmp_path/lake, with genowap by default."""
    settings = tiny.write_annotations(tmp_path / "annotations") | {"methods": "genowap"}
    return lambda files, lake=tmp_path / "lake", **options: gwasprio.run(files, lake, **(settings | options))


def extract_frozen_lake(format_version, directory):
    """Return the lake, which lies beside its `inputs` and what its release answered for its `views`."""
    with tarfile.open(Path(__file__).parent / f"fixtures/format_{format_version}/lake.tar.gz") as archive:
        archive.extractall(directory, filter="data")
    return directory / "lake"


@pytest.fixture
def old_lake(tmp_path):
    """A lake of release 0.1.0."""
    return extract_frozen_lake(1, tmp_path / "old")


@pytest.fixture
def format_2_lake(tmp_path):
    """A lake of release 0.2.0."""
    return extract_frozen_lake(2, tmp_path / "format_2")


@pytest.fixture
def cli():
    def invoke(*arguments, succeeds=True):
        result = CliRunner().invoke(program, list(map(str, arguments)), catch_exceptions=False)
        assert (result.exit_code == 0) == succeeds, result.output
        assert "Traceback" not in result.output
        return result

    return invoke
