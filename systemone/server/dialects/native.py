"""System One's own routes, whose bodies are the tasks' requests and responses.

A request is JSON, or `multipart/form-data` with the JSON in a part named `request` and a part for
each asset.
"""

from typing import Any

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from systemone.protocol.batch import BatchRequest, BatchResponse
from systemone.protocol.errors import invalid, shorten
from systemone.protocol.fields import Extraction, ExtractRequest
from systemone.protocol.limits import Limits
from systemone.protocol.schema import Request, Response
from systemone.server.dialects.base import Dialect, ParsedRequest, RawRequest
from systemone.tasks.base import Decoded
from systemone.tasks.decide.many_states import decode_many
from systemone.tasks.extract.task import EXTRACT
from systemone.tasks.registry import decode


def parse(raw: RawRequest) -> ParsedRequest:
    body, limits, refuse = raw.body, raw.limits, raw.refuse_unknown_keys
    if raw.content_type.lower().startswith(b"multipart/form-data"):
        return ParsedRequest(decode_multipart(raw.content_type, body, limits, refuse))
    return ParsedRequest(decode(body, limits, refuse_unknown_keys=refuse))


def parse_extraction(raw: RawRequest) -> ParsedRequest:
    parsed = parse(raw)
    if parsed.decoded.task is not EXTRACT:
        raise invalid("questions", "this route takes `fields`; post these to /v1/systemone")
    return parsed


def parse_batch(raw: RawRequest) -> ParsedRequest:
    refuse = raw.refuse_unknown_keys
    return ParsedRequest(decode_many(raw.body, raw.limits, refuse_unknown_keys=refuse))


def decode_multipart(
    content_type: bytes, body: bytes, limits: Limits, refuse_unknown_keys: bool
) -> Decoded[Any]:
    if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
        problem = "has no boundary; let the HTTP library write this header along with the body"
        raise invalid("Content-Type", problem)
    parts = _PartCollector(limits.images).split(body, boundary)
    if (request := parts.pop("request", None)) is None:
        raise invalid("body", "has no part named `request`; send the JSON in one")
    decoded = decode(request, limits, refuse_unknown_keys=refuse_unknown_keys, parts=parts)
    decoded.body_bytes = len(body)
    return decoded


class _PartCollector:
    """Collects the parser's events, and stops it as soon as there are too many parts."""

    def __init__(self, max_images: int) -> None:
        self._max_images = max_images
        self._parts: dict[str, bytearray] = {}
        self._header, self._value, self._content = bytearray(), bytearray(), bytearray()
        self._name: bytes | None = None
        self._ended = False

    def split(self, body: bytes, boundary: bytes) -> dict[str, bytes]:
        try:
            parser = MultipartParser(
                boundary,
                {
                    "on_header_field": lambda data, a, b: self._header.extend(data[a:b]),
                    "on_header_value": lambda data, a, b: self._value.extend(data[a:b]),
                    "on_header_end": self._end_header,
                    "on_headers_finished": self._begin_content,
                    "on_part_data": lambda data, a, b: self._content.extend(data[a:b]),
                    "on_end": self._end,
                },
            )
            parser.write(body)
            parser.finalize()
        except FormParserError as error:
            problem = f"is not valid multipart ({error}); check it against its Content-Type"
            raise invalid("body", problem) from error
        if not self._ended:
            raise invalid("body", "is cut off before its closing boundary; send the whole of it")
        return {name: bytes(content) for name, content in self._parts.items()}

    def _end_header(self) -> None:
        if self._header.lower() == b"content-disposition":
            self._name = parse_options_header(bytes(self._value))[1].get(b"name")
        self._header.clear()
        self._value.clear()

    def _begin_content(self) -> None:
        if self._name is None:
            raise invalid("body", "a part has no name; give it one in Content-Disposition")
        name, self._name = self._name.decode(errors="replace"), None
        if name in self._parts:
            raise invalid("body", f"two parts are named `{shorten(name)}`; give each its own name")
        if len(self._parts) > self._max_images:
            problem = f"has too many parts; send `request` and at most {self._max_images} images"
            raise invalid("body", problem, limit=self._max_images)
        self._content = self._parts[name] = bytearray()

    def _end(self) -> None:
        self._ended = True


SYSTEM_ONE = Dialect(
    path="/v1/systemone",
    parse=parse,
    id="systemOne",
    summary="Answer `questions` about a state, or extract `fields` from it",
    requests=(Request, ExtractRequest),
    responses=(Response, Extraction),
    multipart=True,
)
MANY_STATES = Dialect(
    path="/v1/systemone/batch",
    parse=parse_batch,
    id="systemOneBatch",
    summary="Answer the same `questions` about each of many `states`",
    requests=(BatchRequest,),
    responses=(BatchResponse,),
)
# @system-one-ai/adapter-system-one posts its extractions here.
EXTRACT_ONLY = Dialect(
    path="/v1/extract",
    parse=parse_extraction,
    id="extract",
    summary="Extract `fields` from a state, exactly as /v1/systemone does",
    requests=(ExtractRequest,),
    responses=(Extraction,),
)
