"""Decodes a body with `fields`."""

import datetime
import re
from typing import Any, get_args

import msgspec

from systemone.protocol.decode_questions import CRITERIA
from systemone.protocol.errors import SystemOneError, invalid, shorten
from systemone.protocol.fields import (
    MAX_FIELDS,
    MAX_RECORD_FIELDS,
    NAME_PATTERN,
    DurationUnit,
    EstimateField,
    ExtractOptions,
    ExtractRequest,
    Field,
    Interval,
    ListField,
    Nullable,
    RecordField,
    item_type,
    record_fields,
)
from systemone.protocol.messages import locate, suggest
from systemone.protocol.strict_json import Pairs, as_object, refuse_unknown

TYPES = {kind.__struct_config__.tag: kind for kind in get_args(Field)}
RECORD_TYPES = [kind.__struct_config__.tag for kind in get_args(RecordField)]
KEYS = {tag: ("type", *kind.__struct_encode_fields__) for tag, kind in TYPES.items()}
TEXT = "give a string, an object or an array"
DATE = "give a real date as YYYY-MM-DD"
POINT = "give a number, or a real date as YYYY-MM-DD"
HINTS = {
    "state": TEXT,
    "fields": f"give an object of 1 to {MAX_FIELDS} fields, each under its name",
    "reference_date": DATE,
    "priority": "give a whole number from -100 to 100",
    "options": "give an object with `include_quantiles`, `return_state_text` or `locale`",
}
OPTION_HINTS = {
    "instructions": f"{TEXT}, or null",
    "null_threshold": "give a number above 0 and at most 1",
    "integer": "give true or false",
    "decimals": "give a whole number from 0 to 6",
    "unit": "give a string",
    "items": f"use one of: text, number, date, or an object of 1 to {MAX_RECORD_FIELDS} fields",
    "min": POINT,
    "max": POINT,
    "step": "give a number above 0 or, for dates, `month` or `year`",
    "scale": "use one of: linear, log",
    "horizon": "give a whole number from 1 to 64",
    "interval": f"use one of: {', '.join(get_args(Interval))}",
}
OTHER_NAMES = {"string": "text", "integer": "number", "float": "number", "array": "list"}
OTHER_NAMES |= {"boolean": "noul", "bool": "noul", "enum": "choice"}

_requests = msgspec.json.Decoder(ExtractRequest, float_hook=msgspec.Raw)


def decode_fields(
    body: bytes, tree: dict[str, Any], *, refuse_unknown_keys: bool
) -> ExtractRequest:
    """`tree` is the parsed body, with `strict_json.Pairs` for its inner objects."""
    if "questions" in tree:
        raise invalid("fields", "cannot go with `questions`; send each in a request of its own")
    for name, pairs in as_object(tree["fields"]).items():
        _check_form("fields", name, pairs, refuse_unknown_keys)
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
        elif isinstance(field, ListField):
            _check_list(f"fields.{name}", field)
    return request


def _check_form(parent: str, name: str, pairs: Any, refuse_unknown_keys: bool) -> None:
    """A field's name, its type, and that its options are that type's."""
    place = f"{parent}.{name}"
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
        if kind == "score":
            hint = "ask for a score under `questions`, in a request of its own"
        raise invalid(f"{place}.type", f"{problem}; {hint}")
    if parent != "fields" and kind not in RECORD_TYPES:
        problem = f"a record cannot hold `{kind}`; use one of: {', '.join(RECORD_TYPES)}"
        raise invalid(f"{place}.type", problem)
    if kind == "choice" and "shortlist" in options:
        raise invalid(f"{place}.shortlist", "is for a choice under `questions`; ask it there")
    for key in options:
        owners = [tag for tag, keys in KEYS.items() if key in keys]
        if owners and kind not in owners:
            problem = f"is not an option of `{kind}`, only of {', '.join(owners)}; leave it out"
            raise invalid(f"{place}.{key}", problem)
    if refuse_unknown_keys:
        refuse_unknown(f"{place}.", options, KEYS[kind])
        refuse_unknown(f"{place}.criteria.", _sides(options), ("true", "false"))
    items = as_object(options.get("items"))
    if isinstance(items.get("type"), str):
        hint = 'give "text", "number" or "date", or name each field: {"amount": {"type": "number"}}'
        raise invalid(f"{place}.items", f"is one field without a name; {hint}")
    for inner, inner_pairs in items.items():
        _check_form(f"{place}.items", inner, inner_pairs, refuse_unknown_keys)


def _sides(options: dict[str, Any]) -> dict[str, Any]:
    return as_object(options.get("criteria")) if options["type"] == "noul" else {}


def _check_list(place: str, field: ListField) -> None:
    kind = item_type(field)
    if kind == "record":
        if field.unit is not None or field.decimals is not None:
            option = "decimals" if field.unit is None else "unit"
            raise invalid(f"{place}.{option}", "belongs to a field of the record; move it there")
        if not any(isinstance(inner, Nullable) for inner in record_fields(field).values()):
            problem = "has only choice and noul fields; add one whose value stands in the row"
            raise invalid(f"{place}.items", problem)
    elif kind != "number" and field.decimals is not None:
        raise invalid(f"{place}.decimals", f"is not for a list of {kind}; leave it out")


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
        if option.startswith("items["):
            refusals = (_explain_field(f"{place}.items.{n}", f) for n, f in field["items"].items())
            return next(filter(None, refusals), None)
        if not option:
            option, problem = problem.rpartition(" ")[2].strip("`"), "is missing"
        option = re.split(r"[.[]", option)[0]
        hint = CRITERIA[field["type"]] if option == "criteria" else OPTION_HINTS[option]
        if (field["type"], option) == ("duration", "unit"):
            hint = suggest(str(field["unit"]), get_args(DurationUnit))
        return invalid(f"{place}.{option}", f"{problem}; {hint}")
    return None
