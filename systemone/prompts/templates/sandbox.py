"""Runs untrusted templates in worker processes, which have limits on CPU time and memory."""

import signal
import subprocess
import sys
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import msgspec

MAX_CPU_SECONDS = 5.0
WORKER = Path(__file__).with_name("worker.py")

Process: TypeAlias = "subprocess.Popen[bytes]"


class TemplateError(Exception):
    """Its message completes the sentence "the template ..."."""


class Sandbox:
    """Each thread that calls it at the same time gets a process of its own."""

    def __init__(self, **templates: Any) -> None:
        """Takes the arguments of the worker's `compile`, if there are templates to compile."""
        self._templates = templates
        self._idle: list[Process] = []
        self.close = weakref.finalize(self, _stop_all, self._idle)

    def call(self, method: str, **arguments: Any) -> Any:
        """Blocks until the worker's method of this name has returned."""
        process = self._take()
        try:
            return _exchange(process, method, arguments)
        finally:
            if process.poll() is None:
                self._idle.append(process)

    def _take(self) -> Process:
        with suppress(IndexError):
            while (process := self._idle.pop()).poll() is not None:
                _stop(process)
            return process
        process = subprocess.Popen(
            [sys.executable, "-P", WORKER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # it must outlive Ctrl-C while requests drain
        )
        if self._templates:
            try:
                _exchange(process, "compile", self._templates)
            except BaseException:
                _stop(process)
                raise
        return process


def _exchange(process: Process, method: str, arguments: dict[str, Any]) -> Any:
    assert process.stdin is not None
    assert process.stdout is not None
    line = b""
    try:
        with suppress(BrokenPipeError):
            process.stdin.write(msgspec.json.encode([method, arguments, MAX_CPU_SECONDS]) + b"\n")
            process.stdin.flush()
            line = process.stdout.readline()
    finally:
        if not line.endswith(b"\n"):  # or a later request would get this one's reply
            _stop(process)
    if process.returncode == -signal.SIGPROF:
        raise TemplateError(f"took over {MAX_CPU_SECONDS:g} seconds")
    if process.returncode is not None:
        raise ChildProcessError(f"the template process ended with status {process.returncode}")
    reply = msgspec.json.decode(line)
    if "error" in reply:
        raise TemplateError(reply["error"])
    return reply["result"]


def _stop(process: Process) -> None:
    with suppress(BrokenPipeError), process:  # closes the pipes and waits
        process.kill()


def _stop_all(processes: list[Process]) -> None:
    while processes:
        _stop(processes.pop())
