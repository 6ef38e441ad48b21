"""A `systemone serve` process of the self-test's own, on loopback and without keys."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx2
import msgspec
import psutil
import yaml

from systemone.config.atomic import write_file
from systemone.config.loading import PREFIX
from systemone.config.settings import Settings
from systemone.tools.bench.processes import HOST, Launch, free_port, running
from systemone.tools.selftest.requests import Body

# Long enough for a first start that compiles its kernels, or for a slow CPU's longest request.
TIMEOUT_SECONDS = 1800


class EngineDescription(msgspec.Struct, frozen=True):
    backend: str
    device: str
    precision: str


class RequestError(Exception):
    """The server answered with an error, or not at all."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class LocalServer:
    def __init__(self, url: str, pid: int, log: Path, http: httpx2.Client) -> None:
        self.url = url
        self.process = psutil.Process(pid)
        self._http = http
        found = re.search(r" runs on (\w+) \((\w+), ([^)]+)\)", log.read_text(errors="replace"))
        assert found, "a server that is ready has logged its engine"
        self.engine = EngineDescription(*found.groups())

    def ask(self, body: Body) -> Body:
        try:
            reply = self._http.post("/v1/systemone", json=body)
        except httpx2.HTTPError as error:
            raise RequestError(f"no answer: {error}") from error
        if not reply.is_success:
            message = "{code}: {message}".format(**reply.json()["error"])
            raise RequestError(message, reply.status_code)
        return dict(reply.json())

    def ask_together(self, bodies: Sequence[Body]) -> list[Body]:
        with ThreadPoolExecutor(len(bodies)) as pool:
            return list(pool.map(self.ask, bodies))

    def is_ready(self) -> bool:
        try:
            return self._http.get("/readyz").is_success
        except httpx2.HTTPError as error:
            raise RequestError(f"the server has stopped: {error}") from error


@contextmanager
def serving(name: str, settings: Settings, scratch: Path, logs: Path) -> Iterator[LocalServer]:
    """Takes the model and engine from `settings`, but not the address, the keys or the timeouts."""
    port = free_port()
    patience = {"timeout_seconds": TIMEOUT_SECONDS, "max_queued_tokens": 10_000_000}
    tree = {
        "model": settings.model,
        "catalog": settings.catalog and os.path.abspath(settings.catalog),
        "data_dir": str(scratch / "data"),
        "server": {"host": HOST, "port": port},
        "request": {"total_timeout_seconds": TIMEOUT_SECONDS},
        "backend": msgspec.to_builtins(settings.backend) | patience,
        "log": {"format": "text", "requests": False},
    }
    write_file(config := scratch / f"{name}.yaml", yaml.safe_dump(tree).encode())
    command = [sys.executable, "-m", "systemone", "serve", "--config", str(config)]
    # `settings` has these variables' values already.
    environment = {key: value for key, value in os.environ.items() if not key.startswith(PREFIX)}
    launch = Launch(name, command, environment, f"http://{HOST}:{port}", "/readyz")
    with (
        running([launch], logs, TIMEOUT_SECONDS) as (pid,),
        httpx2.Client(base_url=launch.url, timeout=TIMEOUT_SECONDS, trust_env=False) as http,
    ):
        yield LocalServer(launch.url, pid, logs / f"{name}.log", http)
