"""Decodes a body with `fields`."""

import datetime
import re
from typing import Any, get_args

import msgspec

from systemone.protocol.errors import SystemOneError, invalid, shorten
from systemone.protocol.fields import (
    MAX_FIELDS,
    NAME_PATTERN,
    DurationUnit,
    EstimateField,
    ExtractOptions,
    ExtractRequest,
    Field,
    Interval,
    ListField,
)
from systemone.protocol.messages import locate, suggest
from systemone.protocol.strict_json import Pairs, as_object, refuse_unknown

TYPES = {kind.__struct_config__.tag: kind for kind in get_args(Field)}
KEYS = {tag: ("type", *kind.__struct_encode_fields__) for tag, kind in TYPES.items()}
TEXT = "give a string, an object or an array"
DATE = "give a real date as YYYY-MM-DD"
POINT = "give a number, or a real date as YYYY-MM-DD"
HINTS = {
    "state": TEXT,
    "fields": f"give an object of 1 to {MAX_FIELDS} fields, each under its name",
    "reference_date": DATE,
    "priority": "give a whole number from -100 to 100",
    "options": "give an object with `include_quantiles` or `return_state_text`",
}
OPTION_HINTS = {
    "instructions": f"{TEXT}, or null",
    "null_threshold": "give a number above 0 and at most 1",
    "integer": "give true or false",
    "decimals": "give a whole number from 0 to 6",
    "unit": "give a string",
    "items": "use one of: text, number, date",
    "min": POINT,
    "max": POINT,
    "step": "give a number above 0 or, for dates, `month` or `year`",
    "scale": "use one of: linear, log",
    "horizon": "give a whole number from 1 to 64",
    "interval": f"use one of: {', '.join(get_args(Interval))}",
}
OTHER_NAMES = {"string": "text", "integer": "number", "float": "number", "array": "list"}

_requests = msgspec.json.Decoder(ExtractRequest, float_hook=msgspec.Raw)


def decode_fields(
    body: bytes, tree: dict[str, Any], *, refuse_unknown_keys: bool
) -> ExtractRequest:
    """`tree` is the parsed body, with `strict_json.Pairs` for its inner objects."""
    if "questions" in tree:
        raise invalid("fields", "cannot go with `questions`; send each in a request of its own")
    for name, pairs in as_object(tree["fields"]).items():
        _check_form(name, pairs, refuse_unknown_keys)
    if refuse_unknown_keys:
        _check_keys(tree)
    try:
        request = _requests.decode(body)
    except msgspec.ValidationError as error:
        raise _explain(error, body) from error
    if request.state is None and not (request.images or request.assets):
        raise invalid("state", f"is missing; {TEXT}, or send images")
    for name, field in request.fields.items():
        if isinstance(field, EstimateField):
            _check_range(f"fields.{name}", field)
        elif (
            isinstance(field, ListField) and field.items != "number" and field.decimals is not None
        ):
            problem = f"is not for a list of {field.items}; leave it out"
            raise invalid(f"fields.{name}.decimals", problem)
    return request


def _check_form(name: str, pairs: Any, refuse_unknown_keys: bool) -> None:
    """A field's name, its type, and that its options are that type's."""
    place = f"fields.{name}"
    if not re.fullmatch(NAME_PATTERN, name):
        hint = "use up to 64 of A-Z, a-z, 0-9, `_`, `.` and `-`, the first a letter or `_`"
        raise invalid(place, f"is no name for a field; {hint}")
    if not isinstance(pairs, Pairs):
        raise invalid(place, 'must be an object with a `type`, such as {"type": "text"}')
    options = dict(pairs)
    kind = str(options.get("type", ""))
    if kind not in TYPES:
        problem = f"`{shorten(kind)}` is unknown" if kind else "is missing"
        hint = suggest(OTHER_NAMES.get(kind, kind), TYPES)
        if kind in ("noul", "choice", "score", "boolean"):
            hint = "ask for a choice under `questions`, in a request of its own"
        raise invalid(f"{place}.type", f"{problem}; {hint}")
    for key in options:
        owners = [tag for tag, keys in KEYS.items() if key in keys]
        if owners and kind not in owners:
            problem = f"is not an option of `{kind}`, only of {', '.join(owners)}; leave it out"
            raise invalid(f"{place}.{key}", problem)
    if refuse_unknown_keys:
        refuse_unknown(f"{place}.", options, KEYS[kind])


def _check_keys(tree: dict[str, Any]) -> None:
    refuse_unknown("", tree, ExtractRequest.__struct_encode_fields__)
    options = as_object(tree.get("options"))
    refuse_unknown("options.", options, ExtractOptions.__struct_encode_fields__)


def _check_range(place: str, field: EstimateField) -> None:
    low, high = _bound(f"{place}.min", field.min), _bound(f"{place}.max", field.max)
    dated = isinstance(field.min, str)
    if dated != isinstance(field.max, str):
        raise invalid(f"{place}.max", "must be of the same kind as `min`: two numbers or two dates")
    if low >= high:
        problem = f"{field.min} is not below `max`, {field.max}; give the lower end as `min`"
        raise invalid(f"{place}.min", problem)
    if field.scale == "log" and (dated or low <= 0):
        problem = "`log` needs a `min` that is a number above 0; raise it, or use `linear`"
        raise invalid(f"{place}.scale", problem)
    if isinstance(field.step, str) and not dated:
        raise invalid(f"{place}.step", f"`{field.step}` is for dates; give a number above 0")


def _bound(place: str, point: float | str) -> float:
    try:
        return (
            msgspec.convert(point, datetime.date).toordinal() if isinstance(point, str) else point
        )
    except msgspec.ValidationError as error:
        raise invalid(place, f"`{shorten(str(point))}` is no date; {POINT}") from error


def _explain(error: msgspec.ValidationError, body: bytes) -> SystemOneError:
    """msgspec's paths leave out the keys of a map, so the invalid field is looked for again."""
    place, problem = locate(error)
    if place.startswith("fields["):
        for name, field in msgspec.json.decode(body)["fields"].items():
            if refusal := _explain_field(f"fields.{name}", field):
                return refusal
    return invalid(place, f"{problem}; {HINTS[place]}" if place in HINTS else problem)


def _explain_field(place: str, field: dict[str, Any]) -> SystemOneError | None:
    try:
        msgspec.convert(field, Field)
    except msgspec.ValidationError as error:
        option, problem = locate(error)
        if not option:
            option, problem = problem.rpartition(" ")[2].strip("`"), "is missing"
        hint = OPTION_HINTS[option]
        if (field["type"], option) == ("duration", "unit"):
            hint = suggest(str(field["unit"]), get_args(DurationUnit))
        return invalid(f"{place}.{option}", f"{problem}; {hint}")
    return None
