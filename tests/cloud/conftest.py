import uuid

import pytest
import s3fs
from distributed import Client, Security

import gwasprio_dask as gwasprio
from tests import servers
from tests.cloud.support import Inputs, compute_fingerprints, write_inputs


@pytest.fixture(scope="session")
def proxy(tmp_path_factory):
    with servers.start_s3_server(tmp_path_factory.mktemp("s3")) as port, servers.start_s3_proxy(port) as traffic:
        yield traffic


@pytest.fixture
def traffic(proxy, monkeypatch):
    """The S3 requests of this test. The interceptor is reset afterwards."""
    monkeypatch.setattr(proxy, "requests", [])
    monkeypatch.setattr(proxy, "intercept", proxy.intercept)
    return proxy


@pytest.fixture(scope="session")
def s3(proxy):
    return s3fs.S3FileSystem(use_listings_cache=False)


@pytest.fixture
def prefix(proxy):
    """An empty S3 prefix."""
    return f"s3://{servers.BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture(params=["local", "s3"])
def lake_location(request, tmp_path, prefix):
    return prefix if request.param == "s3" else str(tmp_path / "lake")


@pytest.fixture(scope="session")
def local_inputs(tmp_path_factory):
    return write_inputs(tmp_path_factory.mktemp("inputs"))


@pytest.fixture(scope="session")
def inputs(local_inputs, s3):
    s3.put(f"{local_inputs.directory}/", f"{servers.BUCKET}/inputs/", recursive=True)
    return Inputs(f"s3://{servers.BUCKET}/inputs")


@pytest.fixture(scope="session")
def local_lake(local_inputs, tmp_path_factory):
    """A lake computed on local disk by one thread."""
    lake = tmp_path_factory.mktemp("lake")
    gwasprio.run_config(local_inputs.config, lake, workers=1)
    return lake


@pytest.fixture(scope="session")
def expected(local_lake):
    local_fingerprints = compute_fingerprints(local_lake)
    assert len(local_fingerprints) == 4
    return local_fingerprints


@pytest.fixture
def populated_lake(local_lake, prefix, s3):
    """A copy of `local_lake` on S3."""
    s3.put(f"{local_lake}/", f"{prefix}/", recursive=True)
    return prefix


@pytest.fixture(scope="session")
def cluster(proxy, tmp_path_factory):
    with servers.start_dask_cluster(tmp_path_factory.mktemp("cluster"), workers=2) as dask_cluster:
        yield dask_cluster


@pytest.fixture
def client(cluster):
    tls_directory = cluster.directory / "tls"
    files = {"tls_ca_file": "ca.pem", "tls_client_cert": "dask.pem", "tls_client_key": "dask.key"}
    security = Security(require_encryption=True, **{name: str(tls_directory / file) for name, file in files.items()})
    with Client(cluster.address, security=security, set_as_default=False) as dask_client:
        yield dask_client
