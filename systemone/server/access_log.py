"""The log line of each request.

`logging` would take a tenth of the server's time, so these lines are formatted here and written
together, once in each iteration of the event loop.
"""

import asyncio
import contextlib
import logging
import sys
import time

import msgspec

from systemone.config.logs import is_text
from systemone.config.settings import LogSettings

log = logging.getLogger(__name__)


class AccessLog:
    def __init__(self, settings: LogSettings) -> None:
        self.enabled = settings.requests and log.isEnabledFor(logging.INFO)
        self._text = is_text(settings)
        self._lines: list[str] = []

    def add(
        self, request_id: str, method: str, route: str, status: int, code: str, seconds: float
    ) -> None:
        ms = int(seconds * 10_000 + 0.5) / 10
        line = f"{method} {route} {status} {code} {ms} ms {request_id}"
        if not self._text:
            record = _Record(time.time(), "INFO", line, request_id, method, route, status, code, ms)
            line = msgspec.json.encode(record).decode()
        if not self._lines:
            asyncio.get_running_loop().call_soon(self._flush)
        self._lines.append(line)

    def _flush(self) -> None:
        lines, self._lines = self._lines, []
        with contextlib.suppress(OSError):  # a full disk or a closed pipe must not stop requests
            sys.stderr.write("\n".join([*lines, ""]))
            sys.stderr.flush()


class _Record(msgspec.Struct):
    time: float
    level: str
    message: str
    request_id: str
    method: str
    route: str
    status: int
    code: str
    ms: float
