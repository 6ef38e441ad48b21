"""Step 1: bytes become a typed request, or are refused with the place and the remedy."""

from typing import Any

import msgspec

from systemone import assets, strict_json
from systemone.decode_fields import decode_fields
from systemone.errors import SystemOneError, invalid, shorten
from systemone.fields import ExtractRequest
from systemone.limits import Limits
from systemone.schema import (
    MAX_LEVELS,
    MAX_OPTIONS,
    Asset,
    Choice,
    InlineImage,
    Noul,
    Question,
    Request,
    Score,
)
from systemone.strict_json import Pairs, as_object, refuse_unknown
from systemone.wording import locate, suggest

REQUEST_KEYS = Request.__struct_encode_fields__
QUESTION_KEYS = ("type", *Noul.__struct_encode_fields__)
IMAGE_KEYS = InlineImage.__struct_encode_fields__
ASSET_KEYS = Asset.__struct_encode_fields__
SMALL_BODY = 1 << 20
MOST_IMAGE_PUNCTUATION = 10_000

CRITERIA = {
    "noul": "leave it out, or give an object with `true`, `false` or both",
    "choice": f"give an object of 1 to {MAX_OPTIONS} option names, each with a description or null",
    "score": f"give an array of 2 to {MAX_LEVELS} levels, the lowest first",
}
OTHER_TYPES = {
    "box": "`box` questions are not supported; use `noul`, `choice` or `score`",
    "boolean": "a yes/no question has the type `noul`",
}
TEXT = "give a string, an object or an array"

# A number inside a caller's text stays as it was written: the model sees 1.10, not 1.1.
_requests = msgspec.json.Decoder(Request, float_hook=msgspec.Raw)


class Decoded(msgspec.Struct):
    request: Request | ExtractRequest
    body_bytes: int
    text_bytes: int


class _Images(msgspec.Struct):
    """A body's members with images. The others, which may be millions, are skipped."""

    images: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)
    assets: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)


_images = msgspec.json.Decoder(_Images)


def decode(
    body: bytes,
    limits: Limits,
    *,
    refuse_unknown_keys: bool = True,
    parts: assets.Parts | None = None,
) -> Decoded:
    """`parts` are the files that came beside the JSON in a multipart body."""
    body_bytes = len(body)
    body = body.removeprefix(strict_json.BOM)
    text_bytes = _text_bytes(body)
    check_size(body_bytes, text_bytes, limits)
    tree = dict(strict_json.audit(body))
    if "assets" in tree:
        _check_assets(as_object(tree["assets"]), limits, refuse_unknown_keys)
    request: Request | ExtractRequest
    if "fields" in tree:
        request = decode_fields(body, tree, refuse_unknown_keys=refuse_unknown_keys)
    else:
        if refuse_unknown_keys:
            _check_keys(tree)
        try:
            request = _requests.decode(body)
        except msgspec.ValidationError as error:
            raise _explain(error, body, limits) from error
    if request.assets is not None or parts:
        assets.attach(request, parts or {})
        # An image's name may be longer than the reference that it took the place of.
        text = msgspec.json.encode(msgspec.structs.replace(request, images=None))
        text_bytes = max(text_bytes, len(text))
    return Decoded(request, body_bytes, text_bytes)


def check_limits(decoded: Decoded, limits: Limits) -> None:
    """Hold a request to the limits of the model that will answer it."""
    check_size(decoded.body_bytes, decoded.text_bytes, limits)
    request = decoded.request
    _check_count("images", len(request.images or ()), limits.images, "images")
    if isinstance(request, ExtractRequest):
        _check_count("fields", len(request.fields), limits.questions, "fields")
        return
    _check_count("questions", len(request.questions), limits.questions, "questions")
    for name, question in request.questions.items():
        if not name:
            raise invalid("questions", "an id is empty; give every question a name")
        if not isinstance(question, Noul):
            most, noun = {
                Choice: (limits.choice_options, "options"),
                Score: (limits.score_levels, "levels"),
            }[type(question)]
            _check_count(f"questions.{name}.criteria", len(question.criteria), most, noun)


def too_large(what: str, limit: int) -> SystemOneError:
    message = f"body: {what} is over the limit of {limit:,} bytes; send less in one request"
    return SystemOneError("PAYLOAD_TOO_LARGE", message, detail={"place": "body", "limit": limit})


def _text_bytes(body: bytes) -> int:
    """The size of a body less its images, found without building its values."""
    if b'"images"' not in body and b'"assets"' not in body:
        return len(body)
    try:
        members = strict_json.skim(body, _images)
    except SystemOneError:
        if len(body) > SMALL_BODY:
            raise
        return len(body)  # the audit says more exactly what is wrong
    size = len(body)
    for images in (bytes(members.images), bytes(members.assets)):
        # Base64 has no punctuation, so this tells images from a million nested values.
        if sum(map(images.count, b",[{")) < MOST_IMAGE_PUNCTUATION:
            size -= len(images)
    return size


def check_size(body_bytes: int, text_bytes: int, limits: Limits) -> None:
    if body_bytes > limits.body_bytes:
        raise too_large("its size", limits.body_bytes)
    if text_bytes > limits.text_bytes:
        raise too_large("its size without images", limits.text_bytes)


def _check_count(place: str, count: int, limit: int, noun: str) -> None:
    if count > limit:
        raise invalid(place, f"has {count} {noun}; send at most {limit}", limit=limit)


def _check_keys(request: dict[str, Any]) -> None:
    refuse_unknown("", request, REQUEST_KEYS)
    for name, pairs in as_object(request.get("questions")).items():
        question = as_object(pairs)
        kind = question.get("type")
        if isinstance(kind, str) and kind in OTHER_TYPES:
            continue  # the type is the better thing to be told about
        refuse_unknown(f"questions.{name}.", question, QUESTION_KEYS)
        if kind == "noul":
            sides = as_object(question.get("criteria"))
            refuse_unknown(f"questions.{name}.criteria.", sides, ("true", "false"))
    if isinstance(images := request.get("images"), list):
        for index, image in enumerate(images):
            refuse_unknown(f"images[{index}].", as_object(image), IMAGE_KEYS)


def _check_assets(by_reference: dict[str, Any], limits: Limits, refuse_unknown_keys: bool) -> None:
    _check_count("assets", len(by_reference), limits.images, "images")
    for reference, pairs in by_reference.items():
        if refuse_unknown_keys:
            refuse_unknown(f"assets.{reference}.", as_object(pairs), ASSET_KEYS)
        try:
            msgspec.convert(dict(pairs) if isinstance(pairs, Pairs) else pairs, Asset)
        except msgspec.ValidationError as error:
            place, problem = locate(error, f"assets.{reference}")
            remedy = "give an object with `part`, or with `format` and `data_base64`"
            raise invalid(place, f"{problem}; {remedy}") from error


def _explain(error: msgspec.ValidationError, body: bytes, limits: Limits) -> SystemOneError:
    """msgspec's paths leave out the keys of a map, so the faulty question is looked for again."""
    place, problem = locate(error)
    if place.startswith("questions["):
        for name, question in msgspec.json.decode(body)["questions"].items():
            if refusal := _explain_question(f"questions.{name}", question):
                return refusal
    if not place:
        place, problem = problem.rpartition(" ")[2].strip("`"), "is missing"
    remedies = {
        "state": TEXT,
        "questions": f"give an object of 1 to {limits.questions} questions, each under its id",
        "priority": "give a whole number from -100 to 100",
    }
    return invalid(place, f"{problem}; {remedies[place]}" if place in remedies else problem)


def _explain_question(place: str, question: Any) -> SystemOneError | None:
    if not isinstance(question, dict):
        return invalid(place, "must be an object with `type`, `instructions` and `criteria`")
    kind = str(question.get("type", ""))
    if kind not in CRITERIA:
        problem = f"`{shorten(kind)}` is unknown" if kind else "is missing"
        problem = OTHER_TYPES.get(kind) or f"{problem}; {suggest(kind, CRITERIA)}"
        return invalid(f"{place}.type", problem)
    try:
        msgspec.convert(question, Question)
    except msgspec.ValidationError as error:
        inner, problem = locate(error)
        if inner == "criteria[...]":
            criteria = question["criteria"].items()
            name = next(name for name, text in criteria if isinstance(text, int | float))
            inner = f"criteria.{name}"
        remedy = CRITERIA[kind] if inner in ("", "criteria") else f"{TEXT}, or null"
        problem = problem if inner else "is missing"
        return invalid(f"{place}.{inner or 'criteria'}", f"{problem}; {remedy}")
    return None
