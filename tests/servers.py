"""Loopback-only servers for tests and benchmarks: S3, a recording S3 proxy, and a Dask cluster."""

import http.client
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import unquote

import s3fs

from gwasprio_dask.lake.remote import S3Client

LOOPBACK = "127.0.0.1"
BUCKET = "gwas"
ACCESS_KEY, SECRET_KEY = "made-up-access-key", "made-up-secret-key"
DEPLOY_DIRECTORY = Path(__file__).parent.parent / "deploy"

_NO_DASHBOARD = ("--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0")


def build_command(program: str, *arguments: object) -> list[str]:
    """Return the command line for `program` in this Python environment."""
    return [str(Path(sys.executable).with_name(program)), *map(str, arguments)]


def wait_until(condition: Callable[[], object], description: str, timeout: float = 120) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Timed out after {timeout} s waiting for {description}")
        time.sleep(0.02)


@contextmanager
def start_process(
    arguments: list[str], log_path: Path, env: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a process in the directory of `log_path`, and kill its process group when the block exits."""
    log_path.parent.mkdir(parents=True, exist_ok=True)
    environment = {**os.environ, "TMPDIR": str(log_path.parent), **(env or {})}
    with log_path.open("ab") as log_file:
        child = subprocess.Popen(
            arguments, stdout=log_file, stderr=log_file, cwd=log_path.parent, env=environment, start_new_session=True
        )
    try:
        yield child
    finally:
        kill_process_group(child)


def kill_process_group(child: subprocess.Popen[bytes]) -> None:
    if child.poll() is None:
        os.killpg(child.pid, signal.SIGKILL)
        child.wait()


@contextmanager
def start_s3_server(directory: Path) -> Iterator[int]:
    """Start MinIO (or moto, if MinIO is not on PATH) with an empty bucket, point AWS at it, and yield its port."""
    port = _find_free_port()
    if minio := shutil.which("minio"):
        arguments = [minio, "server", str(directory / "data"), "--quiet", "--address", f"{LOOPBACK}:{port}"]
    else:
        arguments = build_command("moto_server", "-H", LOOPBACK, "-p", port)
    offline_settings = dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    settings = offline_settings | {"MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY}
    with _patch_aws_environment(port), start_process(arguments, directory / "s3.log", settings):
        wait_until(lambda: _is_listening(port), "the S3 server")
        s3fs.S3FileSystem().mkdir(BUCKET)
        yield port


@contextmanager
def start_web_server(handler: Callable[..., BaseHTTPRequestHandler]) -> Iterator[int]:
    """Serve `handler` on a background thread, and yield the port."""
    with _QuietServer((LOOPBACK, 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


class _QuietServer(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_: Any) -> None:
        """Ignore errors, because tests deliberately kill clients during requests."""


@dataclass(frozen=True)
class HttpRequest:
    method: str
    path: str
    conditions: tuple[str, ...]
    headers: dict[str, str]


@dataclass(frozen=True)
class S3Error:
    """An error response with an XML body, except to a HEAD request."""

    status: int
    code: str


class ResponseFault(Enum):
    """A fault that occurs after S3 has executed the request."""

    LOST = auto()
    TRUNCATED = auto()


Interceptor = Callable[[HttpRequest], int | S3Error | ResponseFault | None]


class ProxyTraffic:
    """The requests and body sizes recorded by `start_s3_proxy`."""

    def __init__(self) -> None:
        self.requests: list[HttpRequest] = []
        self.uploads: list[int] = []
        self.downloads: list[int] = []
        self.intercept: Interceptor = lambda request: None
        """Called before each request, and may block. A status or `S3Error` is sent without contacting S3."""


@contextmanager
def start_s3_proxy(s3_port: int) -> Iterator[ProxyTraffic]:
    """Put a proxy between the S3 server and every client that starts inside the block."""
    traffic = ProxyTraffic()

    class ProxyHandler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def forward_request(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            conditions = tuple(name for name in ("If-Match", "If-None-Match") if name in self.headers)
            request = HttpRequest(self.command, unquote(self.path), conditions, dict(self.headers))
            traffic.requests.append(request)
            fault = traffic.intercept(request)
            if isinstance(fault, int):
                return self.send_reply(fault, {"Content-Length": "0"}, b"")
            if isinstance(fault, S3Error):
                xml = f"<Error><Code>{fault.code}</Code><Message>Injected.</Message></Error>"
                content = b"" if self.command == "HEAD" else xml.encode()
                return self.send_reply(fault.status, {"Content-Length": str(len(content))}, content)
            upstream = http.client.HTTPConnection(LOOPBACK, s3_port)
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            content = response.read()
            upstream.close()
            traffic.uploads.append(len(body))
            traffic.downloads.append(len(content))
            length = {} if self.command == "HEAD" else {"Content-Length": str(len(content))}
            if fault:
                self.close_connection = True
                if fault is ResponseFault.LOST:
                    return None
                content = content[: len(content) // 2]
            return self.send_reply(response.status, dict(response.headers) | length, content)

        def send_reply(self, status: int, headers: dict[str, str], content: bytes) -> None:
            self.send_response_only(status)
            for name, value in headers.items():
                if name.lower() not in ("connection", "transfer-encoding"):
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward_request

    with start_web_server(ProxyHandler) as port, _patch_aws_environment(port):
        yield traffic


class DaskCluster(ExitStack):
    """`dask scheduler` and `dask worker` processes in separate directories, with the TLS settings of deploy/."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.directory = directory
        self.port = _find_free_port()
        self.address = f"tls://{LOOPBACK}:{self.port}"
        self.config = directory / "dask.yaml"
        self.env = {"DASK_CONFIG": str(self.config), "OPENBLAS_NUM_THREADS": "1"}
        """The environment variables that a process needs to connect."""
        self.workers: list[subprocess.Popen[bytes]] = []

    def start_scheduler(self) -> None:
        certificates = self.directory / "tls"
        subprocess.run(["sh", DEPLOY_DIRECTORY / "make-certificates.sh", certificates], check=True, capture_output=True)
        self.config.write_text((DEPLOY_DIRECTORY / "dask.yaml").read_text().replace("/etc/dask/tls", str(certificates)))
        self.scheduler = self._start_process("scheduler", "scheduler", "--protocol", "tls", "--port", self.port)

    def add_worker(self, threads: int = 1) -> None:
        """Start a worker without a nanny, so that it is not restarted when killed."""
        name = f"worker-{len(self.workers)}"
        self.workers.append(self._start_process(name, "worker", self.address, "--nthreads", threads, "--no-nanny"))

    def wait_for_workers(self) -> None:
        log_paths = [self.directory / f"worker-{index}" / "log" for index in range(len(self.workers))]
        wait_until(
            lambda: all("Registered to" in log_path.read_text() for log_path in log_paths),
            f"the workers in {self.directory}",
        )

    def read_logs(self) -> str:
        return "".join(log_path.read_text() for log_path in self.directory.glob("*/log"))

    def _start_process(self, name: str, *arguments: object) -> subprocess.Popen[bytes]:
        arguments = (*arguments, "--host", LOOPBACK, *_NO_DASHBOARD)
        return self.enter_context(
            start_process(build_command("dask", *arguments), self.directory / name / "log", self.env)
        )


@contextmanager
def start_dask_cluster(directory: Path, workers: int) -> Iterator[DaskCluster]:
    with DaskCluster(directory) as cluster:
        cluster.start_scheduler()
        for _ in range(workers):
            cluster.add_worker()
        cluster.wait_for_workers()
        yield cluster


@contextmanager
def _patch_aws_environment(port: int) -> Iterator[None]:
    """Replace all AWS settings with fake ones for `port`, so that no request can reach a real account."""
    non_aws_variables = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "FSSPEC_"))}
    fake_aws_variables = {
        "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{port}",
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": LOOPBACK,
    }
    with mock.patch.dict(os.environ, non_aws_variables | fake_aws_variables, clear=True), ExitStack() as stack:
        # A cached file system keeps the endpoint that it was made with.
        for filesystem_class in (s3fs.S3FileSystem, S3Client):
            filesystem_class.clear_instance_cache()
            stack.callback(filesystem_class.clear_instance_cache)
        yield


def _find_free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


def _is_listening(port: int) -> bool:
    with suppress(OSError), socket.create_connection((LOOPBACK, port)):
        return True
    return False
