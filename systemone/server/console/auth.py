"""Authenticates the console's requests: the session cookie, and the CSRF check."""

from starlette.requests import Request
from starlette.responses import Response

from systemone.protocol.errors import SystemOneError
from systemone.server.auth import Authenticator
from systemone.service.accounts.key_cache import Caller
from systemone.service.accounts.service import AccountService
from systemone.service.accounts.sessions import (
    SESSION_SECONDS,
    end_session,
    key_of_session,
    start_session,
)

COOKIE = "systemone_session"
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
        if not self._auth.keys_on() or not (token := request.cookies.get(COOKIE)):
            return None
        key_id = await self._accounts.query(lambda connection: key_of_session(connection, token))
        if key_id is None:
            return None
        await self._accounts.key_cache.refresh()  # the sign-in may have been at another server
        return self._accounts.key_cache.find_by_id(key_id)

    async def authenticate(self, request: Request) -> Caller | None:
        """None while keys are off."""
        return await self.require_caller(request) if self._auth.keys_on() else None

    async def require_caller(self, request: Request) -> Caller:
        if caller := await self.signed_in(request):
            return _check_account(request, caller)
        raise self._unauthorized("sign in with a key")

    async def sign_in(self, request: Request, key: str, response: Response) -> None:
        if (caller := await self._auth.find(key)) is None:
            raise self._unauthorized(
                "this key is wrong or revoked; check that all of it was pasted"
            )
        token = await self._accounts.query(lambda connection: start_session(connection, caller.key))
        _set_cookie(request, response, token, SESSION_SECONDS)

    async def sign_out(self, request: Request, response: Response) -> None:
        if caller := await self.signed_in(request):
            _check_account(request, caller)
        if token := request.cookies.get(COOKIE):
            await self._accounts.query(lambda connection: end_session(connection, token))
        _set_cookie(request, response, "", 0)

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


def _set_cookie(request: Request, response: Response, token: str, seconds: int) -> None:
    # Behind a proxy that terminates TLS, only the page's origin shows it.
    secure = request.headers.get("origin", request.scope["scheme"]).startswith("https")
    # With no path the browser takes this route's folder, under whatever prefix it sees.
    response.set_cookie(
        COOKIE, token, seconds, path=None, secure=secure, httponly=True, samesite="strict"
    )
