"""Reads a server's replies into our types. Other servers say less, or say it otherwise."""

import contextlib
import math
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import httpx2
import msgspec

from systemone.protocol.errors import STATUS_OF_CODE, SystemOneError, shorten
from systemone.protocol.fields import ExtractDiagnostics, Extraction, ExtractUsage
from systemone.protocol.schema import Diagnostics, ModelCard, Response, Usage

T = TypeVar("T")

# For an error that has none of our codes. The first code with a status is its most general.
CODE_OF_STATUS = {status: code for code, status in reversed(STATUS_OF_CODE.items())} | {
    408: "REQUEST_TIMEOUT",
    502: "BACKEND_UNAVAILABLE",
    529: "OVERLOADED",
}
WRONG_URL = "check that the URL is that of a System One server, with its path prefix if it has one"

_responses = msgspec.json.Decoder(Response)


def response(reply: httpx2.Response, server: str) -> Response:
    with contextlib.suppress(msgspec.MsgspecError, UnicodeDecodeError):
        return _responses.decode(reply.content)
    body = _object(reply)
    body["usage"] = _counts(body.get("usage"), Usage)
    if _fitting(body.get("diagnostics"), Diagnostics) is None:
        body["diagnostics"] = None
    return _convert(body, Response, server)


def extraction(reply: httpx2.Response, server: str) -> Extraction:
    body = _object(reply)
    body["usage"] = _counts(body.get("usage"), ExtractUsage)
    if _fitting(body.get("diagnostics"), ExtractDiagnostics) is None:
        body["diagnostics"] = None
    return _convert(body, Extraction, server)


def decoded(reply: httpx2.Response, kind: type[T], server: str) -> T:
    with contextlib.suppress(msgspec.MsgspecError, UnicodeDecodeError):
        return msgspec.json.decode(reply.content, type=kind)
    return _convert(_object(reply), kind, server)


def models(reply: httpx2.Response, server: str) -> list[ModelCard]:
    body = _object(reply)
    listed = _convert(body.get("models", body.get("data")), list[dict[str, Any]], server)
    return [_fitting(entry, ModelCard) or _bare_card(entry, server) for entry in listed]


def error(reply: httpx2.Response, server: str) -> SystemOneError:
    status, body = reply.status_code, _object(reply)
    fault = inner if isinstance(inner := body.get("error"), dict) else {}
    usual = "INVALID_REQUEST" if 400 <= status < 500 else "INTERNAL_ERROR"
    code = fault.get("code")
    if not (isinstance(code, str) and code in STATUS_OF_CODE):
        code = "NOT_FOUND" if status < 400 else CODE_OF_STATUS.get(status, usual)
    answered = f"{server} answered {status} {reply.reason_phrase}".rstrip()
    if "location" in reply.headers and status < 400:
        # Not followed: that could take the key and the state to another host.
        message = f"{answered}, to {shorten(reply.headers['location'], 200)}; give that URL"
    elif status in (404, 405) and not fault.get("detail"):
        said = _message(body) if fault else None  # a server may mean a model by it
        message = f"{answered}{f' ({said})' if said else ''}; {WRONG_URL}"
    else:
        plain = reply.headers.get("content-type", "").startswith("text/plain")
        text = shorten(" ".join(reply.text[:1000].split()), 200) if plain else ""
        message = _message(body) or (f"{answered}: {text}" if text else answered)
    return SystemOneError(
        code,
        message,
        detail=detail if isinstance(detail := fault.get("detail"), dict) else None,
        # A 402 may come with it too, and waiting does not cure that.
        retry_after=_retry_after(reply.headers) if status in (429, 503, 529) else None,
        status=status,
        request_id=reply.headers.get("x-request-id") or reply.headers.get("x-typesafe-request-id"),
    )


def check_answers(specs: Mapping[str, msgspec.Struct], reply: Response | Extraction) -> None:
    """A third-party server may leave a question out, or answer with another type."""
    for name, spec in specs.items():
        answer = reply.answers.get(name)
        if answer is None or answer.__struct_config__.tag != spec.__struct_config__.tag:
            message = f"{name}: the server gave no answer of this type"
            raise SystemOneError("BACKEND_PROTOCOL_ERROR", message)


def _message(node: Any) -> str | None:
    """Under `error`, `message` or `detail` at any depth, or in FastAPI's list of faults."""
    if isinstance(node, list):
        return "; ".join(filter(None, map(_message, node))) or None
    if not isinstance(node, dict):
        return node if isinstance(node, str) else None
    if isinstance(node.get("msg"), str) and isinstance(node.get("loc"), list):
        return f"{'.'.join(map(str, node['loc'])).removeprefix('body.')}: {node['msg']}"
    found = (_message(node.get(key)) for key in ("error", "message", "detail"))
    return next(filter(None, found), None)


def _retry_after(headers: httpx2.Headers) -> float | None:
    """The header has seconds or a date."""
    text = headers.get("retry-after", "")
    with contextlib.suppress(ValueError):
        return max(0.0, float(text)) if math.isfinite(float(text)) else None
    with contextlib.suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(text).timestamp() - time.time())
    return None


def _bare_card(entry: dict[str, Any], server: str) -> ModelCard:
    name = _convert(entry.get("name", entry.get("id")), str, server)
    return ModelCard(
        name=name,
        display_name=name,
        description=_fitting(entry.get("description"), str) or "",
        release_date=_fitting(entry.get("release_date"), str) or "",
    )


def _counts(usage: Any, kind: type[msgspec.Struct]) -> dict[str, Any]:
    """A count that a server does not report is 0."""
    given = usage if isinstance(usage, dict) else {}
    return {name: given.get(name) or 0 for name in kind.__struct_fields__}


def _object(reply: httpx2.Response) -> dict[str, Any]:
    try:
        return msgspec.json.decode(reply.content, type=dict[str, Any])
    except (msgspec.MsgspecError, UnicodeDecodeError):
        return {}


def _fitting(value: Any, kind: type[T]) -> T | None:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        return None


def _convert(value: Any, kind: type[T], server: str) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as fault:
        message = f"{server} sent a reply that is not System One's ({fault}); {WRONG_URL}"
        raise SystemOneError("BACKEND_PROTOCOL_ERROR", message) from fault
