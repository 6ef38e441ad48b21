"""Authenticates a request by the API key or the server's token in its Authorization header."""

import contextlib
import re
import secrets

from starlette.requests import Request

from systemone.config.settings import ServerSettings, Settings
from systemone.protocol.errors import SystemOneError
from systemone.server.middleware import is_loopback
from systemone.server.state import state_of
from systemone.service.accounts.registry import Caller
from systemone.service.accounts.service import KeyCache
from systemone.service.feedback.labels import GUEST, Access


class Authenticator:
    def __init__(self, key_cache: KeyCache, settings: Settings) -> None:
        self._key_cache = key_cache
        self._feedback = settings.feedback
        # While keys are off, it tells the operator from others. None: there are no others.
        self.token = secrets.token_hex(24) if _reached_from_elsewhere(settings.server) else None

    def keys_on(self) -> bool:
        """Raises while the keys cannot be read, so that a broken database opens nothing."""
        if error := self._key_cache.error:
            raise error.for_client()
        return self._key_cache.keys_on

    async def authenticate(self, request: Request) -> Caller | None:
        """None while keys are off."""
        if not self.keys_on():
            return None
        if (key := bearer_of(request)) is None:
            problem = "is missing or is not a Bearer; send `Authorization: Bearer KEY`"
        elif caller := await self.find(key):
            return caller
        else:
            problem = "the key is wrong or revoked; ask the server's owner for one"
        state_of(request.scope).response_headers["WWW-Authenticate"] = "Bearer"
        raise SystemOneError("UNAUTHORIZED", f"Authorization: {problem}")

    async def recognise(self, request: Request) -> Access | None:
        """For a public route, which refuses nobody. None: the other routes would refuse it."""
        with contextlib.suppress(SystemOneError):
            key = bearer_of(request)
            if not self.keys_on():
                return self.access(None, has_token=self.is_token(key))
            if caller := key and await self.find(key):
                return self.access(caller, has_token=False)
        return None

    async def find(self, key: str) -> Caller | None:
        if caller := self._key_cache.find(key := key.strip()):
            return caller
        await self._key_cache.refresh()  # a script may use a key right after creating it
        return self._key_cache.find(key)

    def is_token(self, text: str | None) -> bool:
        if self.token is None or text is None:
            return False
        return secrets.compare_digest(text.strip().encode(), self.token.encode())

    def access(self, caller: Caller | None, *, has_token: bool) -> Access:
        is_guest = caller is None and self.token is not None and not has_token
        return GUEST if is_guest else Access.of(caller, self._feedback)


def bearer_of(request: Request) -> str | None:
    header = state_of(request.scope).request_headers.get(b"authorization", b"").decode("latin-1")
    scheme, _, credentials = header.partition(" ")
    return credentials if scheme.lower() == "bearer" else None


def _reached_from_elsewhere(server: ServerSettings) -> bool:
    """A server on loopback that allows a public host or origin is behind a proxy."""
    origins = [origin.rpartition("//")[2] for origin in server.allowed_origins]
    names = [re.sub(r"(:\d+)?/?$", "", it) for it in (*server.allowed_hosts, *origins)]
    return not all(map(is_loopback, [server.host, *names]))
