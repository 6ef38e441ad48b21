"""A `multipart/form-data` body: the JSON in a part named `request`, and a part for each asset."""

from typing import Any

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from systemone.protocol.errors import invalid, shorten
from systemone.protocol.limits import Limits
from systemone.tasks.base import Decoded
from systemone.tasks.registry import decode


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
