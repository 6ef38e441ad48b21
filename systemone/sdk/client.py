"""A System One server at a URL, behind the same calls as `local.Local`."""

import asyncio
import contextlib
import hashlib
import ipaddress
import logging
import random
import re
import secrets
from collections.abc import AsyncGenerator, Iterator
from itertools import repeat

import httpx2
import msgspec

from systemone.protocol import strict_json
from systemone.protocol.batch import BatchResponse
from systemone.protocol.drift import DriftReport
from systemone.protocol.errors import SetupError, SystemOneError
from systemone.protocol.feedback import Feedback, ReviewQueue
from systemone.protocol.fields import Extraction
from systemone.protocol.rerank import Ranking
from systemone.protocol.schema import ModelCard, Response
from systemone.sdk import replies
from systemone.version import VERSION

log = logging.getLogger(__name__)

# The server has its own, shorter limit. This one also covers waiting for a model to load.
DEFAULT_TIMEOUT_SECONDS = 600
# Further calls queue, and their timeout starts when they leave the queue.
MAX_IN_FLIGHT = 64
# The delays before the retries of a failure that came with no Retry-After.
BACKOFF_SECONDS = (0.1, 0.75)
# A server that is down is tried this often: until the timeout if it has answered before, as it is
# then probably restarting, and otherwise only briefly, as the URL is then probably wrong.
RECONNECT_SECONDS = 0.5
FIRST_CONTACT_SECONDS = 4
JITTER_SECONDS = (0.05, 0.3)
RETRIED_STATUSES = {408, 429, 502, 503, 529}
CONNECT_SECONDS = 10


class Connections:
    """A client's HTTP connections on one event loop."""

    def __init__(self, base: httpx2.URL, headers: dict[str, str], max_in_flight: int) -> None:
        limits = httpx2.Limits(max_connections=None, keepalive_expiry=30)
        direct = None
        # With a transport of its own, it ignores HTTP_PROXY: a proxy cannot reach our loopback.
        if _is_local(base.host):
            # Loading the certificates takes 50 ms, and plain HTTP has no use for them.
            direct = httpx2.AsyncHTTPTransport(limits=limits, verify=base.scheme == "https")
        self.http = httpx2.AsyncClient(
            base_url=base,
            headers=headers,
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            limits=limits,
            transport=direct,
        )
        self.in_flight = asyncio.Semaphore(max_in_flight)
        self._lifetime = self._close_when_finalised()

    async def open(self) -> None:
        await anext(self._lifetime)

    async def close(self) -> None:
        await self._lifetime.aclose()

    async def _close_when_finalised(self) -> AsyncGenerator[None, None]:
        """`asyncio.run` finalises async generators while its loop can still close their sockets."""
        try:
            yield
        finally:
            await self.http.aclose()


def _is_local(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


class Client:
    """`model` is for the requests that name none. `timeout` bounds a call with its retries."""

    def __init__(
        self,
        url: str,
        *,
        model: str | None = None,
        api_key: str | None = None,
        timeout: float | None = None,
    ) -> None:
        if timeout is not None and not timeout > 0:
            raise SetupError("timeout: give a number of seconds above 0")
        base = _base_url(url)
        self._name = str(base.copy_with(userinfo=b"")).rstrip("/")
        self._model = model
        self.timeout = timeout
        self._has_key = bool(api_key)
        self._has_answered = False
        self._logged_codes: set[str] = set()
        self._base = base
        self._headers = {"User-Agent": f"systemone/{VERSION}", **_authorization(api_key)}
        self._by_loop: dict[asyncio.AbstractEventLoop, Connections] = {}

    async def open(self) -> None:
        """There is nothing to load."""

    async def answer(self, body: bytes, *, call_id: str | None = None) -> Response | Extraction:
        reply, keys = await self._post("v1/systemone", body, call_id)
        read = replies.extraction if "fields" in keys else replies.response
        return read(reply, self._name)

    async def answer_many(self, body: bytes, *, call_id: str | None = None) -> BatchResponse:
        reply, _ = await self._post("v1/systemone/batch", body, call_id)
        return replies.decoded(reply, BatchResponse, self._name)

    async def rerank(self, body: bytes, *, call_id: str | None = None) -> Ranking:
        reply, _ = await self._post("v1/rerank", body, call_id)
        return replies.decoded(reply, Ranking, self._name)

    async def feedback(self, body: bytes) -> Feedback:
        reply = await self._call("POST", "v1/feedback", body, {"Content-Type": "application/json"})
        return replies.decoded(reply, Feedback, self._name)

    async def audits(self, limit: int) -> ReviewQueue:
        reply = await self._call("GET", f"v1/audits?limit={limit:d}", None, {})
        return replies.decoded(reply, ReviewQueue, self._name)

    async def drift(self) -> DriftReport:
        reply = await self._call("GET", "v1/drift", None, {})
        return replies.decoded(reply, DriftReport, self._name)

    async def _post(
        self, path: str, body: bytes, call_id: str | None
    ) -> tuple[httpx2.Response, set[str]]:
        """The reply, and the keys of the body."""
        body = body.removeprefix(strict_json.BOM)
        keys: set[str] = set()
        with contextlib.suppress(SystemOneError):  # the server says more exactly what is wrong
            keys = set(strict_json.members(body))
        if self._model and keys and "model" not in keys:
            body = body.replace(b"{", b'{"model":%b,' % msgspec.json.encode(self._model), 1)
        headers = {"Content-Type": "application/json"}
        # It keeps a retry from being charged twice. Where nothing is charged it would only have
        # the server store every answer, and finish the work of a caller who has gone.
        if self._has_key:
            call_id = call_id or secrets.token_hex(16)
            headers["Idempotency-Key"] = hashlib.sha256(call_id.encode() + body).hexdigest()
        return await self._call("POST", path, body, headers), keys

    async def models(self) -> list[ModelCard]:
        return replies.models(await self._call("GET", "v1/models", None, {}), self._name)

    async def close(self) -> None:
        if connections := self._by_loop.pop(asyncio.get_running_loop(), None):
            await connections.close()

    async def _connections(self) -> Connections:
        """Connections belong to one event loop, and a script may call `asyncio.run` many times."""
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            for closed in filter(lambda it: it.is_closed(), list(self._by_loop)):
                self._by_loop.pop(closed, None)
            self._by_loop[loop] = Connections(self._base, self._headers, MAX_IN_FLIGHT)
            await self._by_loop[loop].open()
        return self._by_loop[loop]

    async def _call(
        self, method: str, path: str, body: bytes | None, headers: dict[str, str]
    ) -> httpx2.Response:
        now, backoff = asyncio.get_running_loop().time, iter(BACKOFF_SECONDS)
        connections = await self._connections()
        async with connections.in_flight:
            started = now()
            deadline = started + (self.timeout or DEFAULT_TIMEOUT_SECONDS)
            while True:
                request = connections.http.build_request(
                    method, path, content=body, headers=headers
                )
                reply = await self._attempt(connections, request, deadline - now())
                if isinstance(reply, SystemOneError):
                    error, is_down = reply, True
                elif reply.is_success:
                    self._has_answered = True
                    return reply
                else:
                    error, is_down = replies.error(reply, self._name), _is_from_proxy(reply)
                    self._has_answered |= error.code == "BACKEND_NOT_READY" and not is_down
                delay = _retry_delay(error, repeat(RECONNECT_SECONDS) if is_down else backoff)
                end = self._reconnect_until(started, deadline) if is_down else deadline
                if delay is None or now() + delay >= end:
                    self._has_answered &= not is_down  # the calls in the queue wait no longer
                    raise error
                if is_down or error.retry_after is not None:
                    self._log_wait(error)
                await asyncio.sleep(delay)

    def _reconnect_until(self, started: float, deadline: float) -> float:
        # The last attempt must not be cut short, which would look like a slow answer.
        end = deadline - min(CONNECT_SECONDS, (deadline - started) / 2)
        return end if self._has_answered else min(end, started + FIRST_CONTACT_SECONDS)

    def _log_wait(self, error: SystemOneError) -> None:
        if error.code not in self._logged_codes:
            self._logged_codes.add(error.code)
            cause = error.message.removeprefix(f"{self._name} ")
            log.warning("Waiting for %s: %s", self._name, cause)

    async def _attempt(
        self, connections: Connections, request: httpx2.Request, seconds: float
    ) -> httpx2.Response | SystemOneError:
        """Gives an error if the server could not be reached, and raises one if time ran out."""
        if self.timeout:
            request.headers["X-Timeout-Ms"] = f"{max(seconds * 1000, 1):.0f}"
        try:
            async with asyncio.timeout(seconds):
                return await connections.http.send(request)
        except TimeoutError as error:
            limit = self.timeout or DEFAULT_TIMEOUT_SECONDS
            message = f"{self._name} did not answer within {limit:g} seconds; raise the timeout"
            raise SystemOneError("REQUEST_TIMEOUT", message) from error
        except httpx2.HTTPError as error:
            cause = str(error).rstrip(".") or type(error).__name__
            remedy = "check the URL and that the server runs"
            if not _is_local(self._base.host):
                remedy += ", and any HTTP_PROXY, HTTPS_PROXY or NO_PROXY"
            message = f"{self._name} did not answer: {cause}; {remedy}"
            return SystemOneError("BACKEND_UNAVAILABLE", message)


def _is_from_proxy(reply: httpx2.Response) -> bool:
    """A proxy's own page for a server that it cannot reach. A server's errors are JSON."""
    return reply.status_code in (502, 503) and not reply.content.lstrip().startswith(b"{")


def _retry_delay(error: SystemOneError, backoff: Iterator[float]) -> float | None:
    """The seconds until a retry, or None where there is to be none."""
    seconds = error.retry_after
    if seconds is None and error.status in RETRIED_STATUSES:
        seconds = next(backoff, None)
    if seconds is None:
        return None
    # Jitter keeps clients that were refused together from retrying together.
    return seconds + random.uniform(*JITTER_SECONDS)


def _base_url(text: str) -> httpx2.URL:
    """The server's root, also from the URL of its `/v1` or of its route."""
    with contextlib.suppress(httpx2.InvalidURL, UnicodeError):
        url = httpx2.URL(text.strip())
        plain = not url.query and not url.fragment and 0 <= (url.port or 0) <= 65_535
        if url.scheme in ("http", "https") and url.host and plain:
            path = re.sub(rb"(/v1(/systemone)?)?/*$", b"", url.raw_path, count=1)
            return url.copy_with(raw_path=path + b"/")
    # It is not repeated here, because it may hold a password.
    raise SetupError("url: give the server's address with its scheme, as http://127.0.0.1:8000")


def _authorization(api_key: str | None) -> dict[str, str]:
    if not api_key:
        return {}
    if not re.fullmatch(r"[!-~]+", api_key.strip()):
        raise SetupError("the API key holds a space or a character that no key has; copy it again")
    return {"Authorization": f"Bearer {api_key.strip()}"}
