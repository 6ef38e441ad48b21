"""The contract of a dialect, which maps one API's requests and responses to a task's."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from msgspec import Struct

from systemone.protocol.errors import SystemOneError
from systemone.protocol.limits import Limits
from systemone.tasks.base import Decoded

Json: TypeAlias = dict[str, Any]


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


class JsonBody(Struct, frozen=True):
    """A body that is one of these structs."""

    structs: tuple[type, ...]
    examples: Mapping[str, object] = {}


class Operation(Struct, frozen=True, kw_only=True):
    """A route's entry in `/openapi.json`."""

    id: str
    summary: str
    request: JsonBody
    response: JsonBody
    error: JsonBody
    # Whether the request may also come as `multipart/form-data`, with its images as parts.
    multipart: bool = False
    # The structs whose unknown keys are refused. None: every struct in the request.
    strict_structs: tuple[type, ...] | None = None
    # Corrects the generated schemas, by name, where the parser differs from the structs.
    adjust_schemas: Callable[[Json], None] = lambda schemas: None


def without_images(request: type) -> Callable[[Json], None]:
    """For `adjust_schemas`, where a request takes none of the images that its base class has."""

    def adjust(schemas: Json) -> None:
        for name in ("images", "assets"):
            schemas[request.__name__]["properties"].pop(name, None)

    return adjust


class Dialect(Struct, frozen=True, kw_only=True):
    """One POST route. Keys, credits, limits and scheduling are the same for all of them."""

    path: str
    # Runs in a worker thread when the body is large. Raises `SystemOneError` for a bad request.
    parse: Callable[[RawRequest], ParsedRequest]
    # Takes the error and the request's id, and gives the body.
    render_error: Callable[[SystemOneError, str], object]
    operation: Operation
