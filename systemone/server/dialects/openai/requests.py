"""Converts a request in OpenAI's format to a decide request."""

import re
from itertools import islice
from typing import Any

import msgspec

from systemone.prompts.builder import render
from systemone.protocol import strict_json
from systemone.protocol.assets import image_name
from systemone.protocol.decode import check_size
from systemone.protocol.errors import invalid, shorten
from systemone.protocol.limits import Limits
from systemone.protocol.messages import locate
from systemone.protocol.schema import (
    MAX_LEVELS,
    MAX_OPTIONS,
    MAX_QUESTIONS,
    Choice,
    InlineImage,
    Noul,
    Question,
    Request,
    Score,
    Text,
)
from systemone.protocol.strict_json import refuse_unknown
from systemone.server.dialects.openai import schema as wire
from systemone.tasks.base import Decoded
from systemone.tasks.decide.task import DECIDE

IMAGE_URL = re.compile(rb'"image_url"\s*:\s*"([^"]*)')
MAX_IMAGE_URLS = 1_000
REMEDIES = {
    "input": "give a string, or an array of messages, tool calls and their outputs",
    "questions": f"give an array of 1 to {MAX_QUESTIONS} questions",
    "choices": f"give an array of 2 to {MAX_OPTIONS} objects, each with a `value`",
    "levels": f"give an array of 2 to {MAX_LEVELS} objects, each with a `label`, the lowest first",
    "instructions": "give a string, or an array of text, image and JSON parts",
}

# A number inside a caller's JSON stays as it was written.
_bodies = msgspec.json.Decoder(float_hook=msgspec.Raw)


def translate(
    body: bytes, limits: Limits, refuse_unknown_keys: bool
) -> tuple[Decoded[Any], list[wire.DecisionQuestion]]:
    """The decide request, and the original questions, which the response needs."""
    # Check a lower bound of the text's size before parsing it.
    urls = islice(IMAGE_URL.finditer(body), MAX_IMAGE_URLS)
    check_size(len(body), len(body) - sum(url.end(1) - url.start(1) for url in urls), limits)
    asked = _parse(body.removeprefix(strict_json.BOM), refuse_unknown_keys)
    translator = _Translator()
    request = translator.request(asked)
    text_bytes = len(body) - sum(map(len, translator.images))
    return Decoded(DECIDE, request, len(body), text_bytes), asked.questions


def _parse(body: bytes, refuse_unknown_keys: bool) -> wire.DecisionRequest:
    strict_json.parse_object(body)
    tree = _bodies.decode(body)
    if refuse_unknown_keys:
        refuse_unknown("", tree, wire.DecisionRequest.__struct_fields__)
    if isinstance(items := tree.get("input"), list):
        for item in items:
            if isinstance(item, dict):
                item.setdefault("type", "message")
    try:
        asked = msgspec.convert(tree, wire.DecisionRequest)
    except msgspec.ValidationError as error:
        raise invalid(*_explain(error)) from error
    if refuse_unknown_keys:
        for index, question in enumerate(asked.questions):
            _check_keys(f"questions[{index}]", tree["questions"][index], question)
    return asked


def _check_keys(place: str, given: dict[str, Any], question: wire.DecisionQuestion) -> None:
    refuse_unknown(f"{place}.", given, ("type", *question.__struct_fields__))
    for key, kind in (("choices", wire.Option), ("levels", wire.Level)):
        for index, entry in enumerate(given.get(key, ())):
            refuse_unknown(f"{place}.{key}[{index}].", entry, kind.__struct_fields__)


def _explain(error: msgspec.ValidationError) -> tuple[str, str]:
    place, problem = locate(error)
    if missing := re.fullmatch("object missing required field `(.*)`", problem):
        place, problem = f"{place}.{missing[1]}".lstrip("."), "is missing"
    remedy = REMEDIES.get(place.rpartition(".")[2], "see /openapi.json for this route's body")
    if re.fullmatch(r"questions\[\d+\]\.type", place):
        remedy = "use one of: predicate, choice, score"
    return place, f"{problem.replace('`raw`', '`float`')}; {remedy}"


class _Translator:
    """Moves each image to `images`, and leaves its name in the text."""

    def __init__(self) -> None:
        self.images: list[str] = []

    def request(self, asked: wire.DecisionRequest) -> Request:
        state = self._state(asked.input)
        # Names may repeat, so the index makes the id. With the name, an Idempotency-Key can tell
        # two requests apart by it.
        questions = {
            f"{index}:{question.name!r}": self._question(f"questions[{index}]", question)
            for index, question in enumerate(asked.questions)
        }
        images: list[str | InlineImage] = list(self.images)
        return Request(state=state, questions=questions, model=asked.model, images=images or None)

    def _state(self, items: str | list[wire.Item]) -> Text:
        match items:
            case str():
                return items
            case [wire.Message(role="user", content=content)]:
                return self._text(content)
        _check_calls(items)
        # As JSON, where no message's text can pass for another message.
        return [self._item(item) for item in items]

    def _item(self, item: wire.Item) -> Any:
        if isinstance(item, wire.Message):
            return {"role": item.role, "content": self._text(item.content)}
        shown = msgspec.to_builtins(item, builtin_types=[msgspec.Raw])
        if isinstance(item, wire.FunctionCallOutput):
            shown["output"] = self._text(item.output)
        return shown

    def _question(self, place: str, question: wire.DecisionQuestion) -> Question:
        instructions = self._text(question.instructions)
        if isinstance(question, wire.ChoiceQuestion):
            return Choice(instructions=instructions, criteria=_criteria(place, question.choices))
        if isinstance(question, wire.ScoreQuestion):
            levels: list[Text | None] = [
                f"{level.label}: {level.description}" if level.description else level.label
                for level in question.levels
            ]
            return Score(instructions=instructions, criteria=levels)
        return Noul(instructions=instructions)

    def _text(self, content: wire.Content) -> Text:
        if isinstance(content, str):
            return content
        parts = [self._part(part) for part in content]
        return parts[0] if len(parts) == 1 else "\n".join(map(render, parts))

    def _part(self, part: wire.Part) -> Text:
        if isinstance(part, wire.InputImage):
            self.images.append(part.image_url)
            return image_name(len(self.images))
        if isinstance(part, wire.InputJson):
            return part.data
        return part.refusal if isinstance(part, wire.OutputRefusal) else part.text


def _check_calls(items: list[wire.Item]) -> None:
    calls = {i.call_id for i in items if isinstance(i, wire.FunctionCall | wire.CustomToolCall)}
    for index, item in enumerate(items):
        if isinstance(item, wire.FunctionCallOutput) and item.call_id not in calls:
            problem = f"no call has the id `{shorten(item.call_id)}`; send the call with its output"
            raise invalid(f"input[{index}].call_id", problem)


def _criteria(place: str, options: list[wire.Option]) -> dict[str, Text | None]:
    """Beside a boolean, the strings are shown in quotes, so that `true` and `"true"` differ."""
    quoted = any(isinstance(option.value, bool) for option in options)
    criteria: dict[str, Text | None] = {}
    for index, option in enumerate(options):
        name = msgspec.json.encode(option.value).decode() if quoted else str(option.value)
        if name in criteria:
            raise invalid(f"{place}.choices[{index}].value", "is a duplicate; give each value once")
        criteria[name] = option.description
    return criteria
