"""JSON replies, and the envelope of every error."""

import math
from collections.abc import Mapping

import msgspec
from starlette.responses import Response
from starlette.types import Scope

from systemone.protocol.errors import SystemOneError
from systemone.protocol.schema import ErrorBody, ErrorEnvelope
from systemone.server.dialects.openai import replies, schema

ENGINE_FAULTS = {"BACKEND_PROTOCOL_ERROR", "BACKEND_UNAVAILABLE", "BACKEND_TIMEOUT"}


def json_reply(
    content: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")


def error_reply(error: SystemOneError, scope: Scope) -> Response:
    exchange = scope["exchange"]
    exchange.code = error.code
    headers = {
        "X-System-One-Error-Code": error.code,
        "X-System-One-Error-Source": "upstream" if error.code in ENGINE_FAULTS else "platform",
    }
    if error.retry_after is not None:
        headers["Retry-After"] = str(math.ceil(error.retry_after))
    if scope["path"].endswith(schema.PATH):
        envelope = replies.present_error(error, exchange.request_id)
        return json_reply(envelope, error.status, headers)
    body = ErrorBody(error.code, error.message, error.detail, exchange.request_id)
    return json_reply(ErrorEnvelope(body, exchange.request_id), error.status, headers)
