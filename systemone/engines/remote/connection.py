"""JSON over kept-alive connections to the back end. Every failure becomes one of our errors."""

import re
from typing import Any, TypeVar
from urllib.parse import urlsplit

import aiohttp
import msgspec

from systemone.protocol.errors import SetupError, SystemOneError
from systemone.version import VERSION

T = TypeVar("T")

CONNECT_SECONDS = 5
# vLLM and llama.cpp close a connection that has been idle for 5 seconds.
KEEP_ALIVE_SECONDS = 4
MAX_REPLY_BYTES = 16 << 20
MAX_CAUSE_CHARACTERS = 300
# With the first three, a server refuses a prompt, such as one that is too long.
CODES = dict.fromkeys((400, 413, 422), "INVALID_REQUEST") | dict.fromkeys(
    (408, 504), "BACKEND_TIMEOUT"
)


class UnusableRoute(SystemOneError):
    """The server is there, but does not answer this route, or not as its make would."""


class Connection:
    def __init__(self, url: str, api_key: str | None) -> None:
        self.url = _checked_url(url)
        # Where a server has the routes of its own make.
        self.root = self.url.removesuffix("/v1")
        self._key = (api_key or "").strip()
        if not re.fullmatch(r"[!-~]*", self._key):
            raise SetupError("backend.api_key: holds a character that no key has; copy it again")
        headers = {"Content-Type": "application/json", "User-Agent": f"systemone/{VERSION}"}
        # A call through httpx costs several times as much, and there is one for each question.
        self._session = aiohttp.ClientSession(
            # The scheduler limits the calls, and their time.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS),
            timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
            headers=headers | ({"Authorization": f"Bearer {self._key}"} if self._key else {}),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def call(self, url: str, kind: type[T], body: dict[str, Any] | None = None) -> T:
        """A GET, or with `body` a POST."""
        try:
            try:
                reply, content = await self._send(url, body)
            except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
                reply, content = await self._send(url, body)  # it may have closed an idle one
        except aiohttp.ClientError as error:
            # The library's own text has the address, which is not for callers.
            cause = type(getattr(error, "os_error", error)).__name__
            message = f"the back end did not answer ({cause}); retry when /readyz answers 200"
            raise SystemOneError("BACKEND_UNAVAILABLE", message) from None
        if reply.status != 200:
            raise self._error(reply, content)
        try:
            return msgspec.json.decode(content, type=kind)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise malformed(str(error)) from None

    async def close(self) -> None:
        await self._session.close()

    async def _send(
        self, url: str, body: dict[str, Any] | None
    ) -> tuple[aiohttp.ClientResponse, bytearray]:
        method, data = ("GET", None) if body is None else ("POST", msgspec.json.encode(body))
        content = bytearray()
        # A redirect would send the states to a host that no setting names.
        async with self._session.request(method, url, data=data, allow_redirects=False) as reply:
            while chunk := await reply.content.readany():
                content += chunk
                if len(content) > MAX_REPLY_BYTES:
                    raise malformed(f"it has over {MAX_REPLY_BYTES >> 20} MiB")
        return reply, content

    def _error(self, reply: aiohttp.ClientResponse, content: bytearray) -> SystemOneError:
        if reply.status in (401, 403):
            message = f"the back end refused its key ({reply.status}); set backend.api_key"
            return UnusableRoute("BACKEND_UNAVAILABLE", message)
        cause = _message_in(content)
        cause = (cause.replace(self._key, "[key]") if self._key else cause)[:MAX_CAUSE_CHARACTERS]
        message = f"the back end answered {reply.status}: {cause or reply.reason}"
        if reply.status == 429:
            wait = re.fullmatch(r"[0-9]{1,4}", reply.headers.get("Retry-After", ""))
            return SystemOneError("OVERLOADED", message, retry_after=int(wait[0]) if wait else 1)
        kind = UnusableRoute if reply.status < 408 else SystemOneError
        return kind(CODES.get(reply.status, "BACKEND_UNAVAILABLE"), message)


def malformed(problem: str) -> SystemOneError:
    return UnusableRoute("BACKEND_PROTOCOL_ERROR", f"the back end's reply is unusable: {problem}")


def _message_in(content: bytearray) -> str:
    """Of OpenAI's error object and its variants. A proxy's page has none."""
    try:
        found: Any = msgspec.json.decode(content)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return ""
    for key in ("error", "message", "detail"):
        if isinstance(found, dict):
            found = found.get(key, found)
    return " ".join(found.split()) if isinstance(found, str) else ""


def _checked_url(text: str) -> str:
    """The URL that `/models` follows. It is not repeated in an error, as it may hold a password."""
    try:
        url = urlsplit(text.strip())
        is_plain = url.port != 0 and not (url.query or url.fragment or "@" in url.netloc)
    except ValueError:
        is_plain = False
    if not (is_plain and url.scheme in ("http", "https") and url.hostname):
        raise SetupError(
            "backend.url: give it as http://127.0.0.1:8080/v1, and any key as backend.api_key"
        )
    path = re.sub(r"(/chat)?(/completions)?/*$", "", url.path, count=1)
    return url._replace(path=path or "/v1").geturl()
