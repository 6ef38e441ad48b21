"""The contract of a dialect, which maps one API's requests and responses to a task's."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from systemone.protocol.limits import Limits
from systemone.protocol.schema import ErrorEnvelope
from systemone.tasks.base import Decoded


class RawRequest(Struct):
    """A received and inflated body, with the rules to parse it by."""

    body: bytes
    content_type: bytes
    limits: Limits
    refuse_unknown_keys: bool


class ParsedRequest(Struct):
    decoded: Decoded[Any]
    # Converts the task's response to the dialect's, which is then encoded as JSON.
    render: Callable[[Any], object] = lambda response: response
    # See `RequestContext.question_names`.
    question_names: tuple[str, ...] | None = None


class Dialect(Struct, frozen=True, kw_only=True):
    """One POST route. Keys, credits, limits and scheduling are the same for all of them."""

    path: str
    # Runs in a worker thread when the body is large. Raises `SystemOneError` for a bad request.
    parse: Callable[[RawRequest], ParsedRequest]
    # Takes an error's body in System One's format and its status, and gives the dialect's body.
    render_error: Callable[[ErrorEnvelope, int], object] = lambda envelope, status: envelope

    # The rest is for `/openapi.json`. A body is one of the structs that are listed for it.
    id: str
    summary: str
    requests: tuple[type, ...]
    responses: tuple[type, ...]
    error: type = ErrorEnvelope
    # Whether the request may also come as `multipart/form-data`, with its images as parts.
    multipart: bool = False
    # The structs whose unknown keys are refused. None: every struct in the request.
    strict_structs: tuple[type, ...] | None = None
