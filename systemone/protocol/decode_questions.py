"""Decodes a body with `questions`."""

from typing import Any

import msgspec

from systemone.protocol.errors import SystemOneError, invalid, shorten
from systemone.protocol.limits import Limits
from systemone.protocol.messages import locate, suggest
from systemone.protocol.schema import (
    MAX_LEVELS,
    MAX_OPTIONS,
    MAX_TAXONOMY_OPTIONS,
    Noul,
    Question,
    Request,
    Windows,
)
from systemone.protocol.strict_json import as_object, refuse_unknown

REQUEST_KEYS = Request.__struct_encode_fields__
QUESTION_KEYS = ("type", *Noul.__struct_encode_fields__)
CRITERIA = {
    "noul": "leave it out, or give an object with `true`, `false` or both",
    "choice": f"give an object of 1 to {MAX_OPTIONS} option names, each with a description or null"
    f"; with a `shortlist`, up to {MAX_TAXONOMY_OPTIONS:,}",
    "score": f"give an array of 2 to {MAX_LEVELS} levels, the lowest first",
}
OTHER_TYPES = {
    "box": "`box` questions are not supported; use `noul`, `choice` or `score`",
    "boolean": "a yes/no question has the type `noul`",
}
SHORTLIST = f"give the number of options to read, from 2 to {MAX_OPTIONS}, or 0 for all"
WINDOWS = 'give an object such as {"combine": "any"}; the rules are `any`, `all` and `mean`'
TEXT = "give a string, an object or an array"

# A number inside a caller's text stays as it was written: the model sees 1.10, not 1.1.
_requests = msgspec.json.Decoder(Request, float_hook=msgspec.Raw)


def decode_questions(
    body: bytes, tree: dict[str, Any], limits: Limits, *, refuse_unknown_keys: bool
) -> Request:
    """`tree` is the parsed body, with `strict_json.Pairs` for its inner objects."""
    if refuse_unknown_keys:
        _check_keys(tree)
    try:
        request = _requests.decode(body)
    except msgspec.ValidationError as error:
        raise _explain(error, body, limits) from error
    if not request.questions and request.model is None:
        raise no_questions(limits)
    return request


def no_questions(limits: Limits) -> SystemOneError:
    remedy = f"give an object of 1 to {limits.questions} questions, each under its id"
    return invalid("questions", f"is missing; {remedy}, or name a loaded classifier in `model`")


def _check_keys(request: dict[str, Any]) -> None:
    refuse_unknown("", request, REQUEST_KEYS)
    if "windows" in request:
        refuse_unknown("windows.", as_object(request["windows"]), Windows.__struct_fields__)
    for name, pairs in as_object(request.get("questions")).items():
        question = as_object(pairs)
        kind = question.get("type")
        if isinstance(kind, str) and kind in OTHER_TYPES:
            continue  # an error about the type is more useful
        known = (*QUESTION_KEYS, "shortlist") if kind == "choice" else QUESTION_KEYS
        refuse_unknown(f"questions.{name}.", question, known)
        if kind == "noul" and "criteria" in question:
            sides = as_object(question["criteria"])
            refuse_unknown(f"questions.{name}.criteria.", sides, ("true", "false"))


def _explain(error: msgspec.ValidationError, body: bytes, limits: Limits) -> SystemOneError:
    """msgspec's paths leave out the keys of a map, so the invalid question is looked for again."""
    place, problem = locate(error)
    if place.startswith("questions["):
        for name, question in msgspec.json.decode(body)["questions"].items():
            if refusal := _explain_question(f"questions.{name}", question):
                return refusal
    if place.startswith("windows") and place != "windows.max_tokens":
        return invalid(place, f"{problem}; {WINDOWS}")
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
        if inner == "shortlist":
            return invalid(f"{place}.shortlist", f"{problem}; {SHORTLIST}")
        if inner == "criteria[...]":
            criteria = question["criteria"].items()
            name = next(name for name, text in criteria if isinstance(text, int | float))
            inner = f"criteria.{name}"
        hint = CRITERIA[kind] if inner in ("", "criteria") else f"{TEXT}, or null"
        problem = problem if inner else "is missing"
        return invalid(f"{place}.{inner or 'criteria'}", f"{problem}; {hint}")
    return None
