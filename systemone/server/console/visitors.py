"""Who is at the console: its cookie, and the guard against other sites' pages."""

from starlette.requests import Request
from starlette.responses import Response

from systemone.accounts.keyring import Caller
from systemone.accounts.office import AccountService
from systemone.accounts.sessions import (
    SESSION_SECONDS,
    end_session,
    key_of_session,
    start_session,
)
from systemone.protocol.errors import SystemOneError
from systemone.server.gate import Gate

COOKIE = "systemone_session"
OWN_HEADER = "X-System-One-Console"


def refuse_other_sites(request: Request) -> None:
    """`server.allowed_origins` opens the API to other pages, but never the console.

    A form or a link cannot add a header, and a script elsewhere cannot hide where it comes from.
    """
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        own = site == "same-origin"
    else:  # browsers send that only over HTTPS or to loopback
        host = headers.get("host", "").lower()
        own = headers.get("origin") in (None, f"http://{host}", f"https://{host}")
    if not own or OWN_HEADER not in headers:
        message = "this route is for the console's own page; programs use /v1/ with a key"
        raise SystemOneError("FORBIDDEN", message)


class Visitors:
    def __init__(self, office: AccountService, gate: Gate) -> None:
        self._office = office
        self._gate = gate

    async def signed_in(self, request: Request) -> Caller | None:
        if not self._gate.keys_on() or not (token := request.cookies.get(COOKIE)):
            return None
        key_id = await self._office.query(lambda connection: key_of_session(connection, token))
        if key_id is None:
            return None
        await self._office.keyring.refresh()  # the sign-in may have been at another server
        return self._office.keyring.find_by_id(key_id)

    async def identify(self, request: Request) -> Caller | None:
        """None while keys are off, when everybody is welcome."""
        return await self.account_holder(request) if self._gate.keys_on() else None

    async def account_holder(self, request: Request) -> Caller:
        if caller := await self.signed_in(request):
            return caller
        raise self._unknown("sign in with a key")

    async def sign_in(self, request: Request, key: str, reply: Response) -> None:
        if (caller := await self._gate.find(key)) is None:
            raise self._unknown("this key is wrong or revoked; check that all of it was pasted")
        token = await self._office.query(lambda connection: start_session(connection, caller.key))
        _set_cookie(request, reply, token, SESSION_SECONDS)

    async def sign_out(self, request: Request, reply: Response) -> None:
        if token := request.cookies.get(COOKIE):
            await self._office.query(lambda connection: end_session(connection, token))
        _set_cookie(request, reply, "", 0)

    def _unknown(self, message: str) -> SystemOneError:
        if not self._gate.keys_on():
            message = "keys are off; make the first with `systemone keys create --account NAME`"
        return SystemOneError("UNAUTHORIZED", message)


def _set_cookie(request: Request, reply: Response, token: str, seconds: int) -> None:
    # Behind a proxy that ends TLS, only the page's origin shows it.
    secure = request.headers.get("origin", request.scope["scheme"]).startswith("https")
    # With no path the browser takes this route's folder, under whatever prefix it sees.
    reply.set_cookie(
        COOKIE, token, seconds, path=None, secure=secure, httponly=True, samesite="strict"
    )
