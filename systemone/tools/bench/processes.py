"""Start servers side by side, wait until they are ready, and leave none of them behind."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import httpx2
import msgspec

from systemone.protocol.errors import SetupError

HOST = "127.0.0.1"
GRACE_SECONDS = 15
LOG_TAIL_LINES = 40


class Launch(msgspec.Struct, frozen=True):
    name: str
    command: list[str]
    environment: dict[str, str]
    url: str
    ready_route: str


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def unwind_on_signals() -> Iterator[None]:
    """Treats SIGTERM and SIGHUP as Ctrl-C, so that the servers are stopped."""
    signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = {number: signal.signal(number, signal.default_int_handler) for number in signals}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def running(launches: Sequence[Launch], logs: Path, timeout: float) -> Iterator[list[int]]:
    """Runs the servers for the length of the block. Yields their process ids once all are ready."""
    try:
        logs.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(f"{logs}: cannot hold the logs: {error.strerror}") from error
    deadline = time.monotonic() + timeout
    with contextlib.ExitStack() as stack:
        started = []
        for launch in launches:
            log = logs / f"{launch.name}.log"
            process = _start(launch, log)
            stack.callback(_stop, process)
            started.append((launch, process, log))

        def check_alive() -> None:
            for launch, process, log in started:
                if process.poll() is not None:
                    raise _failure(f"{launch.name} exited with status {process.returncode}", log)

        for launch, _, log in started:
            while not _is_ready(launch):
                check_alive()
                if time.monotonic() > deadline:
                    raise _failure(f"{launch.name} was not ready within {timeout:g} seconds", log)
                time.sleep(0.5)
            click.echo(f"{launch.name} is ready at {launch.url}", err=True)
        yield [process.pid for _, process, _ in started]
        check_alive()


def _start(launch: Launch, log: Path) -> subprocess.Popen[bytes]:
    click.echo(f"Starting {launch.name}; its log is {log}", err=True)
    with log.open("wb") as output:
        return subprocess.Popen(
            launch.command,
            env=launch.environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )


def _stop(process: subprocess.Popen[bytes]) -> None:
    try:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
    finally:
        # The whole group, because vLLM's engine core can outlive its parent and keep the GPU.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _is_ready(launch: Launch) -> bool:
    try:
        return httpx2.get(launch.url + launch.ready_route, trust_env=False).is_success
    except httpx2.HTTPError:
        return False


def _failure(what: str, log: Path) -> SetupError:
    tail = log.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:]
    return SetupError("\n".join([f"{what}. Its log ends (--logs keeps all of it):", *tail]))
