"""The checks that every JSON body gets, whatever its task: size, strict syntax and images."""

from typing import Any

import msgspec

from systemone.protocol import strict_json
from systemone.protocol.errors import SystemOneError, invalid
from systemone.protocol.limits import Limits
from systemone.protocol.messages import locate
from systemone.protocol.schema import Asset, InlineImage
from systemone.protocol.strict_json import Pairs, as_object, refuse_unknown

IMAGE_KEYS = InlineImage.__struct_encode_fields__
ASSET_KEYS = Asset.__struct_encode_fields__
SMALL_BODY = 1 << 20
MAX_IMAGE_PUNCTUATION = 10_000


class Body(msgspec.Struct):
    json: bytes
    # Its members, with `strict_json.Pairs` for inner objects.
    tree: dict[str, Any]
    # Its size without images.
    text_bytes: int


class _Images(msgspec.Struct):
    """A body's members with images. The others, which may be millions, are skipped."""

    images: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)
    assets: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)


_images = msgspec.json.Decoder(_Images)


def read_body(body: bytes, limits: Limits, *, refuse_unknown_keys: bool) -> Body:
    json = body.removeprefix(strict_json.BOM)
    text_bytes = _text_bytes(json)
    check_size(len(body), text_bytes, limits)
    tree = dict(strict_json.parse_object(json))
    if "assets" in tree:
        _check_assets(as_object(tree["assets"]), limits, refuse_unknown_keys)
    if refuse_unknown_keys and isinstance(images := tree.get("images"), list):
        for index, image in enumerate(images):
            refuse_unknown(f"images[{index}].", as_object(image), IMAGE_KEYS)
    return Body(json, tree, text_bytes)


def check_size(body_bytes: int, text_bytes: int, limits: Limits) -> None:
    if body_bytes > limits.body_bytes:
        raise too_large("its size", limits.body_bytes)
    if text_bytes > limits.text_bytes:
        raise too_large("its size without images", limits.text_bytes)


def check_count(place: str, count: int, limit: int, noun: str) -> None:
    if count > limit:
        raise invalid(place, f"has {count} {noun}; send at most {limit}", limit=limit)


def too_large(what: str, limit: int) -> SystemOneError:
    message = f"body: {what} is over the limit of {limit:,} bytes; send less in one request"
    return SystemOneError("PAYLOAD_TOO_LARGE", message, detail={"place": "body", "limit": limit})


def _text_bytes(body: bytes) -> int:
    """The size of a body less its images, found without building its values."""
    if b'"images"' not in body and b'"assets"' not in body:
        return len(body)
    try:
        members = strict_json.decode_shallow(body, _images)
    except SystemOneError:
        if len(body) > SMALL_BODY:
            raise
        return len(body)  # `parse_object` gives a more precise error
    size = len(body)
    for images in (bytes(members.images), bytes(members.assets)):
        # Base64 has no punctuation, so this tells images from a million nested values.
        if sum(map(images.count, b",[{")) < MAX_IMAGE_PUNCTUATION:
            size -= len(images)
    return size


def _check_assets(by_reference: dict[str, Any], limits: Limits, refuse_unknown_keys: bool) -> None:
    check_count("assets", len(by_reference), limits.images, "images")
    for reference, pairs in by_reference.items():
        if refuse_unknown_keys:
            refuse_unknown(f"assets.{reference}.", as_object(pairs), ASSET_KEYS)
        try:
            msgspec.convert(dict(pairs) if isinstance(pairs, Pairs) else pairs, Asset)
        except msgspec.ValidationError as error:
            place, problem = locate(error, f"assets.{reference}")
            hint = "give an object with `part`, or with `format` and `data_base64`"
            raise invalid(place, f"{problem}; {hint}") from error
