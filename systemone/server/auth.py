"""Authenticates a request by the API key in its Authorization header."""

from starlette.requests import Request

from systemone.protocol.errors import SystemOneError
from systemone.server.state import state_of
from systemone.service.accounts.key_cache import Caller, KeyCache


class Authenticator:
    def __init__(self, key_cache: KeyCache) -> None:
        self._key_cache = key_cache

    def keys_on(self) -> bool:
        """Raises while the keys cannot be read, so that a broken database opens nothing."""
        if self._key_cache.error is not None:
            raise self._key_cache.error.for_client()
        return self._key_cache.keys_on

    async def authenticate(self, request: Request) -> Caller | None:
        """None while keys are off."""
        if not self.keys_on():
            return None
        state = state_of(request.scope)
        header = state.request_headers.get(b"authorization", b"").decode("latin-1")
        scheme, _, key = header.partition(" ")
        if scheme.lower() != "bearer":
            problem = "is missing or is not a Bearer; send `Authorization: Bearer KEY`"
        elif caller := await self.find(key):
            return caller
        else:
            problem = "the key is wrong or revoked; ask the server's owner for one"
        state.response_headers["WWW-Authenticate"] = "Bearer"
        raise SystemOneError("UNAUTHORIZED", f"Authorization: {problem}")

    async def find(self, key: str) -> Caller | None:
        if caller := self._key_cache.find(key := key.strip()):
            return caller
        await self._key_cache.refresh()  # a script may use a key right after creating it
        return self._key_cache.find(key)
