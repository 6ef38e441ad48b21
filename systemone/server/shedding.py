"""Refuses an account's requests unread, while it has as many in flight as filled a queue.

A budget needs a request parsed and tokenised, and even the way through the middleware costs a good
part of a classifier's answer. So a refusal is rendered once, and repeated by the HTTP protocol.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus

import msgspec
from msgspec import Struct
from starlette.types import Scope

from systemone.protocol.errors import SystemOneError
from systemone.server.metering import CREDITS
from systemone.server.metrics import Metrics
from systemone.server.middleware import common_headers, error_response, request_id_of
from systemone.server.state import SCOPE_KEY, RequestState, state_of

# So many of an account's requests are always read, since small or urgent ones may still get in.
MIN_LIMIT = 64
# It finds out when a queue has more room, at the cost of reading one refused request in ten.
RISE_PER_ANSWER = 0.1
# How long a refusal is repeated without a look at the key.
REPEAT_SECONDS = 1.0
# Requests to one path with the same values here are the same account's.
IDENTIFYING_HEADERS = (b"authorization", b"cookie", b"host")
ID_PLACEHOLDER = "REQUEST-ID"


class _Load(Struct):
    in_flight: int = 0
    limit: float = math.inf


class _Refusal(Struct):
    load: _Load
    route: str
    head: bytes
    body: bytes


class LoadShedder:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._accounts: defaultdict[int | None, _Load] = defaultdict(_Load)
        self._refusals: dict[tuple[bytes | None, ...], _Refusal] = {}
        self._expiry = 0.0

    @contextmanager
    def guard(self, scope: Scope, account: int | None) -> Iterator[None]:
        load = self._accounts[account]
        if load.in_flight >= load.limit:
            message = f"the queue is full ({load.in_flight:,} requests); retry shortly"
            error = SystemOneError("OVERLOADED", message, retry_after=1)
            self._keep(error, scope, load, is_account=account is not None)
            raise error
        load.in_flight += 1
        try:
            yield
            load.limit += RISE_PER_ANSWER
        except SystemOneError as error:
            if error.code == "OVERLOADED":
                load.limit = max(MIN_LIMIT, min(load.limit, load.in_flight - 1))
            raise
        finally:
            load.in_flight -= 1
            if not load.in_flight:
                del self._accounts[account]

    def refusal_for(self, target: bytes, fields: list[tuple[bytes, bytes]]) -> bytes | None:
        """The whole HTTP response to a POST, if one like it has just been refused."""
        if not self._refusals:
            return None
        if time.monotonic() > self._expiry:
            self._refusals.clear()
        headers = dict(fields)
        kept = self._refusals.get(_sender(target, headers))
        # A web page needs the CORS headers.
        if kept is None or kept.load.in_flight < kept.load.limit or b"origin" in headers:
            return None
        self._metrics.count_request(kept.route, "OVERLOADED", 0)
        id, placeholder = request_id_of(headers), ID_PLACEHOLDER.encode()
        head = kept.head.replace(placeholder, id.encode())
        body = kept.body.replace(placeholder, msgspec.json.encode(id)[1:-1])
        return b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body)

    def _keep(self, error: SystemOneError, scope: Scope, load: _Load, *, is_account: bool) -> None:
        state = RequestState(ID_PLACEHOLDER, {}, {CREDITS: "0"} if is_account else {})
        response = error_response(error, {**scope, SCOPE_KEY: state})
        lines = [f"HTTP/1.1 {error.status} {HTTPStatus(error.status).phrase}".encode()]
        fields = (*response.raw_headers, *common_headers(state))
        lines += [b"%b: %b" % it for it in fields if it[0] != b"content-length"]
        if not self._refusals:
            self._expiry = time.monotonic() + REPEAT_SECONDS
        sender = _sender(scope["raw_path"], state_of(scope).request_headers)
        head = b"\r\n".join([*lines, b""])
        self._refusals[sender] = _Refusal(load, scope["route"].path, head, bytes(response.body))


def _sender(target: bytes, headers: Mapping[bytes, bytes]) -> tuple[bytes | None, ...]:
    return target.partition(b"?")[0], *map(headers.get, IDENTIFYING_HEADERS)
