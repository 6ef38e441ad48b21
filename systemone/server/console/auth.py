"""Authenticates the console's requests: the session cookie, and the CSRF check."""

from functools import partial

from sqlalchemy import Connection
from starlette.requests import Request
from starlette.responses import Response

from systemone.protocol.errors import SystemOneError
from systemone.server.auth import Authenticator
from systemone.service.accounts.registry import (
    SESSION_SECONDS,
    Caller,
    end_session,
    hash_secret,
    key_of_session,
    start_session,
)
from systemone.service.accounts.service import AccountService
from systemone.service.feedback.labels import Access

# A browser sends a host's cookies to all its ports, so each sign-in's cookie has a name of its own.
COOKIE_PREFIX = "systemone_session"
CONSOLE_HEADER = "X-System-One-Console"
# The id of the account that the page shows.
ACCOUNT_HEADER = "X-System-One-Account"


def check_same_origin(request: Request) -> None:
    """`server.allowed_origins` opens the API to other pages, but never the console.

    A form or a link cannot add a header, and a script elsewhere cannot hide where it comes from.
    """
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        own = site == "same-origin"
    else:  # browsers send that only over HTTPS or to loopback
        host = headers.get("host", "").lower()
        own = headers.get("origin") in (None, f"http://{host}", f"https://{host}")
    if not own or CONSOLE_HEADER not in headers:
        message = "this route is for the console's own page; programs use /v1/ with a key"
        raise SystemOneError("FORBIDDEN", message)


class SessionAuthenticator:
    def __init__(self, accounts: AccountService, auth: Authenticator) -> None:
        self._accounts = accounts
        self._auth = auth

    async def signed_in(self, request: Request) -> Caller | None:
        if not self._auth.keys_on() or not (sessions := await self._own_sessions(request)):
            return None
        await self._accounts.key_cache.refresh()  # the sign-in may have been at another server
        return self._accounts.key_cache.find_by_id(sessions.popitem()[1])

    def has_token(self, request: Request) -> bool:
        return any(map(self._auth.is_token, _cookies(request).values()))

    async def access(self, request: Request) -> tuple[Caller | None, Access]:
        caller = await self.authenticate(request)
        return caller, self._auth.access(caller, has_token=self.has_token(request))

    async def authenticate(self, request: Request) -> Caller | None:
        """None while keys are off."""
        return await self.require_caller(request) if self._auth.keys_on() else None

    async def require_caller(self, request: Request) -> Caller:
        if caller := await self.signed_in(request):
            return _check_account(request, caller)
        raise self._unauthorized("sign in with a key")

    async def sign_in(self, request: Request, key: str, response: Response) -> None:
        """While keys are off, `key` is the server's token."""
        if self._auth.token and not self._auth.keys_on():
            if not self._auth.is_token(key):
                message = "this is not the token that the server printed when it last started"
                raise SystemOneError("UNAUTHORIZED", message)
            token = self._auth.token
        elif caller := await self._auth.find(key):
            await self._end_sessions(request, response)
            token = await self._accounts.query(lambda it: start_session(it, caller.key))
        else:
            raise self._unauthorized(
                "this key is wrong or revoked; check that all of it was pasted"
            )
        name = f"{COOKIE_PREFIX}_{hash_secret(token).hex()[:8]}"
        _set_cookie(request, response, name, token, SESSION_SECONDS)

    async def sign_out(self, request: Request, response: Response) -> None:
        if caller := await self.signed_in(request):
            _check_account(request, caller)
        await self._end_sessions(request, response)

    async def _own_sessions(self, request: Request) -> dict[str, str]:
        """The key's id, by the name of each cookie that holds a session of this server."""

        def find(connection: Connection) -> dict[str, str]:
            found = {name: key_of_session(connection, token) for name, token in cookies.items()}
            return {name: key for name, key in found.items() if key}

        return await self._accounts.query(find) if (cookies := _cookies(request)) else {}

    async def _end_sessions(self, request: Request, response: Response) -> None:
        sessions = await self._own_sessions(request)
        for name, token in _cookies(request).items():
            if name in sessions:
                await self._accounts.query(partial(end_session, token=token))
            if name in sessions or self._auth.is_token(token):
                _set_cookie(request, response, name, "", 0)

    def _unauthorized(self, message: str) -> SystemOneError:
        if not self._auth.keys_on():
            message = "keys are off; make the first with `systemone keys create --account NAME`"
        return SystemOneError("UNAUTHORIZED", message)


def _check_account(request: Request, caller: Caller) -> Caller:
    """A browser's tabs share one cookie, so a sign-in in one tab changes it for all."""
    if request.headers.get(ACCOUNT_HEADER) not in (None, str(caller.account)):
        message = "another tab has signed in to another account, so nothing was done"
        raise SystemOneError("UNAUTHORIZED", message)
    return caller


def _cookies(request: Request) -> dict[str, str]:
    return {name: it for name, it in request.cookies.items() if name.startswith(COOKIE_PREFIX)}


def _set_cookie(request: Request, response: Response, name: str, token: str, seconds: int) -> None:
    # Behind a proxy that terminates TLS, only the page's origin shows it.
    secure = request.headers.get("origin", request.scope["scheme"]).startswith("https")
    # With no path the browser takes this route's folder, under whatever prefix it sees.
    response.set_cookie(
        name, token, seconds, path=None, secure=secure, httponly=True, samesite="strict"
    )
