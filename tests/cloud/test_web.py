"""HTTP inputs, and redaction of URL and S3 secrets."""

import base64
import gzip
import logging
import shutil
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler
from types import SimpleNamespace

import pytest

import gwasprio_dask as gwasprio
from gwasprio_dask.lake import filesystems
from gwasprio_dask.lake.sources import fetch_input_file
from tests import servers

PASSWORD, SIGNATURE = "made-up-password", "made-up-signature"


@pytest.fixture
def site(local_inputs, tmp_path, proxy, monkeypatch):
    monkeypatch.setattr(filesystems, "HTTP_RETRY_DELAY_SECONDS", 0)
    state = SimpleNamespace(
        directory=shutil.copytree(local_inputs.directory, tmp_path / "site"), downloads=[], status=None
    )
    state.not_found_status, state.headers, state.chunk_delay = 404, {}, 0
    state.download_faults = []  # for each of the next GET requests: an HTTP status, or "truncated"

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            self.fault = state.download_faults.pop(0) if state.download_faults and self.command == "GET" else None
            status = self.fault if isinstance(self.fault, int) else state.status
            return self.send_error(status) if status else super().send_head()

        def send_error(self, code, *_):
            if code != 404 or state.not_found_status != 200:
                return super().send_error(state.not_found_status if code == 404 else code)
            self.path = "/not-found.html"
            (state.directory / "not-found.html").write_text("<html>Sorry: [try again")
            with super().send_head() as page:
                return self.copyfile(page, self.wfile) if self.command == "GET" else None

        def end_headers(self):
            for name, value in state.headers.items() if self.path.endswith(".gz") else ():
                self.send_header(name, value)
            super().end_headers()

        def copyfile(self, source, target):
            if self.fault == "truncated":
                target.write(source.read(100))
                return
            while chunk := source.read(50_000):
                target.write(chunk)
                time.sleep(state.chunk_delay)

        def log_request(self, code, size=None):
            if (self.command, code) == ("GET", 200):
                state.downloads.append(self.path)

        def log_message(self, *_):
            pass

    with servers.start_web_server(partial(Handler, directory=state.directory)) as port:
        state.host = f"{servers.LOOPBACK}:{port}"
        yield state


def test_http_input_and_metadata_are_downloaded_once(site, tmp_path):
    outcomes = [gwasprio.ingest(f"http://{site.host}/study_1.tsv.gz", tmp_path / "lake") for _ in range(2)]
    assert [outcome.traits[0].state for outcome in outcomes] == ["computed", "unchanged"]
    assert site.downloads == ["/study_1.tsv.gz", "/study_1.tsv.gz-meta.yaml"]


def test_failed_and_truncated_downloads_are_retried(site):
    site.download_faults = [503, "truncated", 429]
    with fetch_input_file(f"http://{site.host}/study_1.tsv.gz") as path:
        assert path.read_bytes() == (site.directory / "study_1.tsv.gz").read_bytes()
    assert site.download_faults == []


@pytest.mark.parametrize(("status", "attempt_count"), [(503, filesystems.MAX_ATTEMPTS), (403, 1)])
def test_download_attempts_are_bounded(site, status, attempt_count):
    site.download_faults = [status] * 20
    with pytest.raises(gwasprio.InputError, match=f"HTTP {status}"), fetch_input_file(f"http://{site.host}/active.bed"):
        pass
    assert len(site.download_faults) == 20 - attempt_count


def test_server_error_is_not_treated_as_deleted_file(site, tmp_path):
    ingest = partial(gwasprio.ingest, f"http://{site.host}/study_1.tsv.gz", tmp_path / "lake")
    ingest()
    site.status = 503
    with pytest.raises(gwasprio.GwasprioError, match="cannot be read: HTTP 503"):
        ingest()
    site.status = 404
    assert ingest().traits[0].state == "unchanged"


@pytest.mark.parametrize("not_found_status", [400, 403, 200])
def test_study_is_ingested_for_any_response_to_missing_metadata(site, tmp_path, not_found_status):
    (site.directory / "study_1.tsv.gz-meta.yaml").unlink()
    site.not_found_status = not_found_status
    outcome = gwasprio.ingest(f"http://{site.host}/study_1.tsv.gz", tmp_path / "lake", build="GRCh37")
    assert list(outcome.traits[0].record.inputs) == ["file 0"]


def test_gz_file_with_content_encoding_is_not_decompressed(site, tmp_path):
    study = site.directory / "study_1.tsv.gz"
    text = gzip.decompress(study.read_bytes())
    study.write_bytes(gzip.compress(text[:9999]) + gzip.compress(text[9999:]))
    site.headers = {"Content-Encoding": "gzip"}
    gwasprio.ingest(study, tmp_path / "lake")
    assert gwasprio.ingest(f"http://{site.host}/{study.name}", tmp_path / "lake").traits[0].state == "unchanged"


def test_download_has_read_timeout_but_no_total_timeout(site, tmp_path, monkeypatch):
    timeout = filesystems.get_filesystem("https://").client_kwargs["timeout"]
    assert (timeout.total, timeout.sock_read) == (None, filesystems.READ_TIMEOUT_SECONDS)
    monkeypatch.setattr(filesystems, "READ_TIMEOUT_SECONDS", 0.2)
    site.chunk_delay = 2
    with pytest.raises(gwasprio.InputError, match=r"cannot be read: .*Timeout"):
        gwasprio.ingest(f"http://{site.host}/study_1.tsv.gz", tmp_path / "lake", dry_run=True)


@pytest.mark.parametrize("status", [403, 404])
def test_bad_signature_raises_and_status_does_not_request_url(site, tmp_path, status):
    study, scores = (f"http://{site.host}/{name}?Signature={SIGNATURE}" for name in ("study_1.tsv.gz", "active.bed"))
    options = {"methods": "genowap", "build": "GRCh37", "report": False}
    lake = gwasprio.run(study, tmp_path / "lake", scores=scores, **options).lake
    site.status = status
    assert [row.state for row in lake.status()] == ["current"]
    with pytest.raises(gwasprio.InputError, match=f"HTTP {status}"):
        gwasprio.run(study, tmp_path / "lake", scores=site.directory / "active.bed", **options)


@pytest.fixture
def debug_logging(client, caplog):
    """Enable DEBUG records of every library, on the driver, the scheduler and the workers."""

    def set_log_levels(root_level, dask_level):
        logging.basicConfig()
        logging.root.setLevel(root_level)
        logging.getLogger("distributed").setLevel(dask_level)

    for name in (None, "gwasprio_dask", "distributed"):
        caplog.set_level(logging.DEBUG, name)
    for run in (client.run, client.run_on_scheduler):
        run(set_log_levels, logging.DEBUG, logging.DEBUG)
    yield
    for run in (client.run, client.run_on_scheduler):
        run(set_log_levels, logging.WARNING, logging.INFO)


@pytest.mark.usefixtures("debug_logging")
def test_secrets_are_absent_from_logs_task_names_and_lake(site, prefix, s3, cluster, client, caplog):
    def make_signed_url(name):
        return f"http://someone:{PASSWORD}@{site.host}/{name}?Signature={SIGNATURE}"

    (site.directory / "broken.tsv").write_text("chrom\tpos\n1\t2\n")
    site.download_faults = [None, 503] * 4  # so that the driver and the workers both retry
    studies = [make_signed_url(name) for name in ("study_1.tsv.gz", "broken.tsv", "absent.tsv")]
    options = {"scores": make_signed_url("active.bed"), "methods": "genowap", "build": "GRCh37"}
    outcome = gwasprio.run(studies, prefix, client=client, check=False, **options)

    assert [bool(trait.errors) for trait in outcome.traits] == [False, True, True], outcome.errors
    assert s3.exists(outcome.traits[0].report)
    outputs = {
        "errors": str(outcome.errors),
        "driver log": caplog.text,
        "cluster logs": cluster.read_logs(),
        "task names": client.run_on_scheduler(lambda dask_scheduler: str(list(dask_scheduler.transition_log))),
        "lake": str({key: s3.cat_file(key) for key in s3.find(prefix)}),
    }
    assert "ingest-" in outputs["task names"]
    assert "broken.tsv" in outputs["driver log"]
    assert "Registered to" in outputs["cluster logs"]
    assert "DEBUG" in outputs["cluster logs"]
    basic_credentials = base64.b64encode(f"someone:{PASSWORD}".encode()).decode()
    secrets = (PASSWORD, SIGNATURE, basic_credentials, servers.ACCESS_KEY, servers.SECRET_KEY)
    assert [(name, secret) for name, text in outputs.items() for secret in secrets if secret in text] == []
