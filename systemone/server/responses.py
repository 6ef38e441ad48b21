"""JSON responses, and the body and headers of every error."""

import math
from collections.abc import Mapping

import msgspec
from starlette.responses import Response
from starlette.types import Scope

from systemone.protocol.errors import SystemOneError
from systemone.server.dialects.native.dialect import SYSTEM_ONE
from systemone.server.dialects.registry import DIALECTS
from systemone.server.state import state_of

ENGINE_ERRORS = {"BACKEND_PROTOCOL_ERROR", "BACKEND_UNAVAILABLE", "BACKEND_TIMEOUT"}


def json_response(
    content: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")


def error_response(error: SystemOneError, scope: Scope) -> Response:
    state = state_of(scope)
    state.error_code = error.code
    headers = {
        "X-System-One-Error-Code": error.code,
        "X-System-One-Error-Source": "upstream" if error.code in ENGINE_ERRORS else "platform",
    }
    if error.retry_after is not None:
        headers["Retry-After"] = str(math.ceil(error.retry_after))
    # By path, because middleware may refuse a request before it is routed.
    dialect = next((it for it in DIALECTS if scope["path"].endswith(it.path)), SYSTEM_ONE)
    return json_response(dialect.render_error(error, state.request_id), error.status, headers)
