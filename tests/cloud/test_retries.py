"""Retries, lost responses and error messages of single S3 requests."""

import itertools

import pytest

from gwasprio_dask.errors import GwasprioError
from gwasprio_dask.lake.filesystems import MAX_ATTEMPTS, get_filesystem
from gwasprio_dask.lake.opening import create_store
from gwasprio_dask.lake.sources import look_up_source
from gwasprio_dask.lake.store import StoreError
from tests.servers import ResponseFault, S3Error

OPERATIONS = {
    "read": lambda store, path: store.read("key"),
    "exists": lambda store, path: store.exists("key"),
    "download": lambda store, path: store.download("key", path),
    "write": lambda store, path: store.write("key", b"new"),
    "list": lambda store, path: store.list_sizes(),
    "update": lambda store, path: store.update("key", append_byte),
    "input": lambda store, path: look_up_source(store, store.get_url("key")),
}


def append_byte(content):
    return (content or b"") + b"+"


@pytest.fixture
def store(prefix, traffic, monkeypatch):
    """A store that holds `key`. botocore retries without a delay."""
    monkeypatch.setattr("botocore.retryhandler.random.random", lambda: 0.0)
    s3_store = create_store(prefix)
    s3_store.write("key", b"old")
    traffic.requests.clear()
    return s3_store


def inject_faults(traffic, faults):
    """Apply `faults` to successive conditional writes. A callable is called, and its result is the fault."""
    remaining = iter(faults)

    def intercept(request):
        fault = next(remaining, None) if request.conditions else None
        return fault() if callable(fault) else fault

    traffic.intercept = intercept


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("fault", [S3Error(503, "SlowDown"), 500])
def test_failing_request_is_attempted_six_times_and_raises(store, traffic, tmp_path, operation, fault):
    traffic.intercept = lambda request: fault
    with pytest.raises(GwasprioError):
        OPERATIONS[operation](store, tmp_path / "file")
    assert len(traffic.requests) == MAX_ATTEMPTS


def test_retries_of_dropped_connections_do_not_multiply(store, traffic):
    traffic.intercept = lambda request: ResponseFault.LOST
    with pytest.raises(StoreError):
        store.read("key")
    assert MAX_ATTEMPTS <= len(traffic.requests) <= 2 * MAX_ATTEMPTS  # aiohttp reconnects once in each attempt


def test_truncated_body_is_read_again(store, traffic):
    faults = iter([ResponseFault.TRUNCATED])
    traffic.intercept = lambda request: next(faults, None)
    assert store.read("key") == b"old"
    assert len(traffic.requests) == 2


@pytest.mark.parametrize("operation", OPERATIONS)
def test_expired_token_is_named(store, traffic, tmp_path, operation):
    traffic.intercept = lambda request: S3Error(400, "ExpiredToken") if "Authorization" in request.headers else 403
    with pytest.raises(GwasprioError, match=r"session token has expired \(ExpiredToken\). Renew"):
        OPERATIONS[operation](store, tmp_path / "file")


def test_exists_is_false_only_for_missing_object(store, traffic):
    assert (store.exists("key"), store.exists("absent")) == (True, False)
    traffic.intercept = lambda request: 403
    with pytest.raises(StoreError, match="Forbidden"):
        store.exists("key")


@pytest.mark.parametrize("pattern", ["*", "k*", "*/*.tsv"])
def test_failed_listing_is_not_an_empty_glob(store, traffic, pattern):
    traffic.intercept = lambda request: 403
    with pytest.raises(PermissionError):
        get_filesystem(store.root).glob(store.get_url(pattern))


@pytest.mark.parametrize(("key", "expected_content"), [("key", b"old+"), ("absent", b"+")])
@pytest.mark.parametrize("retry_fault", [None, 503])
def test_update_with_lost_response_is_applied_once(store, traffic, key, expected_content, retry_fault):
    inject_faults(traffic, itertools.chain([ResponseFault.LOST], itertools.repeat(retry_fault)))
    assert store.update(key, append_byte)
    assert store.read(key) == expected_content


def test_update_with_lost_response_is_recognised_after_a_later_update(store, traffic):
    def update_concurrently():
        store.update("key", lambda content: content + b" later")

    inject_faults(traffic, [ResponseFault.LOST, update_concurrently])
    assert store.update("key", append_byte)
    assert store.read("key") == b"old+ later"


def test_identical_concurrent_update_is_a_conflict(store, traffic):
    def update_concurrently():
        store.update("key", append_byte)

    inject_faults(traffic, [update_concurrently])
    assert store.update("key", append_byte)
    assert store.read("key") == b"old++"


def test_update_of_100_mib_keeps_its_condition(store, traffic):
    inject_faults(traffic, [S3Error(412, "PreconditionFailed")])
    contents = iter([bytes(100 * 2**20), None])
    assert not store.update("key", lambda _: next(contents))
    assert [request.conditions for request in traffic.requests if request.method == "PUT"] == [("If-Match",)]
    assert store.read("key") == b"old"
