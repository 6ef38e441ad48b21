"""Writes a call's arguments as the JSON body of a request."""

import asyncio
import base64
import io
import json
import os
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
from PIL import Image, ImageOps

from systemone.config.catalog import LimitOverrides
from systemone.config.limits import limits_for
from systemone.config.settings import BackendSettings, Settings
from systemone.protocol import strict_json
from systemone.protocol.errors import invalid
from systemone.protocol.fields import ExtractRequest
from systemone.protocol.schema import MAX_OPTIONS
from systemone.tasks.registry import decode

BINARY = (bytes, bytearray, memoryview)
# Only the form of the request is checked here; the model has its own limits.
SCHEMA_LIMITS = limits_for(
    LimitOverrides(text_bytes=32 << 20), Settings(backend=BackendSettings(shortlist=MAX_OPTIONS))
)


# A string is base64, a data URL or a URL; a file is given as a Path.
Picture: TypeAlias = str | bytes | os.PathLike[str] | Image.Image


async def encode(request: dict[str, Any]) -> bytes:
    """The body that a server would get, so that both ways are checked and answered alike."""
    if pictures := request.get("images"):
        request["images"] = await asyncio.to_thread(lambda: [_inline(p) for p in pictures])
    return to_json({name: value for name, value in request.items() if value is not None})


def to_json(value: Any) -> bytes:
    try:
        # Not msgspec, which would turn a NaN into null where the decoder should refuse it.
        text = json.dumps(value, ensure_ascii=False, default=_to_builtins)
    except (TypeError, ValueError, RecursionError) as error:
        raise invalid("body", f"cannot be written as JSON: {error}") from error
    return text.encode(errors="backslashreplace")


def _to_builtins(value: object) -> Any:
    """Left to itself, msgspec would hand the model the base64 of any bytes."""
    if isinstance(value, BINARY):
        remedy = "pass a picture in `images`, and wrap a PDF in `Pdf`"
        raise invalid("body", f"holds bytes; decode text to a str, {remedy}")
    if hasattr(value, "model_dump"):  # a Pydantic model
        return value.model_dump(mode="json")
    return msgspec.to_builtins(value, builtin_types=BINARY)


def _inline(picture: Picture) -> Any:
    if isinstance(picture, Image.Image):
        file = io.BytesIO()
        upright = ImageOps.exif_transpose(picture)
        # PNG holds neither these colour spaces nor floats.
        if upright.mode in ("CMYK", "YCbCr", "HSV"):
            upright = upright.convert("RGB")
        upright.save(file, "TIFF" if upright.mode in ("F", "I") else "PNG")
        picture = file.getvalue()
    elif isinstance(picture, os.PathLike):
        picture = Path(picture).read_bytes()
    return base64.b64encode(picture).decode() if isinstance(picture, BINARY) else picture


class Template:
    """A request without its state, for calls that send it with many states or pages.

    It is decoded once, so that a mistake in it is one error and not one for each state.
    """

    def __init__(self, body: bytes) -> None:
        body = body.removeprefix(strict_json.BOM)
        strict_json.parse_object(body)
        self.members: dict[str, Any] = {"state": "", **strict_json.members(body)}
        self.request = decode(msgspec.json.encode(self.members), SCHEMA_LIMITS).request
        extracts = isinstance(self.request, ExtractRequest)
        self.specs: dict[str, Any] = self.request.fields if extracts else self.request.questions
