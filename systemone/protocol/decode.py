"""The checks that every JSON body gets, whatever its task: size, strict syntax and images."""

import functools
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


def without_oversized_items(body: bytes, key: str, limits: Limits) -> tuple[bytes, list[int]]:
    """Measures a body with an array of states or documents, without building their values.

    Gives its JSON with `null` for each object or array that is over the limit, and their indices.
    """
    if len(body) > limits.batch_bytes:
        raise too_large("its size", limits.batch_bytes)
    json = body.removeprefix(strict_json.BOM)
    # Only a great number of values is slow to parse. Long text is measured afterwards.
    if len(json) <= limits.text_bytes or sum(map(json.count, b",[{")) < limits.text_bytes / 4:
        return json, []
    # msgspec refuses these, which must fail only their own item. Every offset stays as it is.
    masked = json.replace(b"NaN", b"0  ").replace(b"Infinity", b"0       ")
    masked = masked.replace(b"\\ud", b"\\u0").replace(b"\\uD", b"\\u0")  # a lone surrogate
    member_decoder, items_decoder = _item_decoders(key, limits.batch_items + 1)
    array = bytes(getattr(strict_json.decode_shallow(masked, member_decoder), key))
    array = array if array.startswith(b"[") else b"[]"
    if _is_over(masked.replace(array, b"[]", 1), limits.text_bytes):
        raise too_large(f"its size without `{key}`", limits.text_bytes)
    items = msgspec.structs.astuple(strict_json.decode_shallow(array, items_decoder))
    if items[-1]:
        limit = limits.batch_items
        raise invalid(key, f"has over {limit} {key}; send at most {limit}", limit=limit)
    pieces, oversized, kept, position = [], [], 0, masked.find(array)
    for index, item in enumerate(map(bytes, filter(None, items))):
        start = masked.index(item, position + 1)
        position = start + len(item)
        if not item.startswith(b'"') and _is_over(item, limits.text_bytes):
            pieces.append(json[kept:start])
            oversized.append(index)
            kept = position
    return b"null".join([*pieces, json[kept:]]), oversized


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


@functools.cache
def _item_decoders(key: str, count: int) -> tuple[msgspec.json.Decoder[Any], ...]:
    """For one member of an object, and for the first items of an array. Both skip the rest."""

    def unparsed(names: list[str], *, array_like: bool) -> msgspec.json.Decoder[Any]:
        fields = [(name, msgspec.Raw, msgspec.Raw()) for name in names]
        return msgspec.json.Decoder(msgspec.defstruct("Unparsed", fields, array_like=array_like))

    items = [f"item_{index}" for index in range(count)]
    return unparsed([key], array_like=False), unparsed(items, array_like=True)


def _is_over(json: bytes, limit: int) -> bool:
    """Whatever indentation and escapes it was sent with."""
    if len(json) <= limit:
        return False
    return len(json.translate(None, b" \t\r\n")) - 5 * json.count(b"\\u") > limit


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
