"""OpenAI's `POST /v1/decisions`: its request becomes a decide request, and the response its own."""

import re
from functools import partial
from itertools import islice
from typing import Any

import msgspec

from systemone.prompts.builder import render
from systemone.protocol import strict_json
from systemone.protocol.assets import image_name
from systemone.protocol.decode import check_size
from systemone.protocol.errors import invalid, shorten
from systemone.protocol.messages import locate
from systemone.protocol.schema import (
    MAX_LEVELS,
    MAX_OPTIONS,
    MAX_QUESTIONS,
    Answer,
    Choice,
    ChoiceAnswer,
    ErrorEnvelope,
    InlineImage,
    Noul,
    NoulAnswer,
    Question,
    Request,
    Response,
    Score,
    Text,
)
from systemone.protocol.strict_json import refuse_unknown
from systemone.server.dialects import openai_schema as wire
from systemone.server.dialects.base import Dialect, ParsedRequest, RawRequest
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

ERROR_TYPES = {
    401: "authentication_error",
    402: "insufficient_quota",
    403: "permission_error",
    429: "rate_limit_error",
}

# A number inside a caller's JSON stays as it was written.
_bodies = msgspec.json.Decoder(float_hook=msgspec.Raw)


def parse(raw: RawRequest) -> ParsedRequest:
    body = raw.body
    # Check a lower bound of the text's size before parsing it.
    urls = islice(IMAGE_URL.finditer(body), MAX_IMAGE_URLS)
    check_size(len(body), len(body) - sum(url.end(1) - url.start(1) for url in urls), raw.limits)
    asked = _decode(body.removeprefix(strict_json.BOM), raw.refuse_unknown_keys)
    translator = _Translator()
    request = translator.request(asked)
    decoded = Decoded(DECIDE, request, len(body), len(body) - sum(map(len, translator.images)))
    return ParsedRequest(
        decoded, partial(render_response, asked.questions), _names(asked.questions)
    )


def _names(questions: list[wire.DecisionQuestion]) -> tuple[str, ...]:
    """A question without a name goes by its index, and all do if two would share a name."""
    names = tuple(it.name or str(index) for index, it in enumerate(questions))
    return names if len(set(names)) == len(names) else tuple(map(str, range(len(names))))


def _decode(body: bytes, refuse_unknown_keys: bool) -> wire.DecisionRequest:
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


def render_response(questions: list[wire.DecisionQuestion], response: Response) -> wire.Decision:
    usage, diagnostics = response.usage, response.diagnostics
    return wire.Decision(
        model=response.model,
        answers=list(map(_answer, questions, response.answers.values())),
        usage=wire.DecisionUsage(
            input_tokens=usage.input_tokens,
            input_tokens_details=wire.InputTokensDetails(
                cached_tokens=diagnostics.cached_tokens if diagnostics else 0, cache_write_tokens=0
            ),
            output_tokens=usage.output_tokens,
            output_tokens_details=wire.OutputTokensDetails(reasoning_tokens=0),
            total_tokens=usage.input_tokens + usage.output_tokens,
        ),
        decision_id=response.decision_id,
    )


def render_error(envelope: ErrorEnvelope, status: int) -> wire.DecisionErrorEnvelope:
    error, request_id = envelope.error, envelope.request_id
    message, detail, param = error.message, error.detail, None
    if detail and isinstance(place := detail.get("place"), str):
        param = _openai_place(place)
        if not place.startswith("images"):  # the request has no name for one image
            message = message.replace(place, param, 1)
        detail = {**detail, "place": param}
    usual = "server_error" if status >= 500 else "invalid_request_error"
    kind = ERROR_TYPES.get(status, usual)
    body = wire.DecisionErrorBody(error.code, message, detail, request_id, kind, param)
    return wire.DecisionErrorEnvelope(body, request_id)


def _answer(question: wire.DecisionQuestion, answer: Answer) -> wire.DecisionAnswer:
    if isinstance(answer, NoulAnswer):
        return wire.PredicateDecision(question.name, answer.noul)
    probabilities = answer.probabilities.values()
    if isinstance(answer, ChoiceAnswer):
        assert isinstance(question, wire.ChoiceQuestion)
        values = [option.value for option in question.choices]
        chosen = values[list(answer.probabilities).index(answer.choice)]
        options = list(map(wire.OptionProbability, values, probabilities))
        return wire.ChoiceDecision(question.name, chosen, answer.confidence, options)
    assert isinstance(question, wire.ScoreQuestion)
    levels = [
        wire.LevelProbability(index, level.label, probability)
        for index, (level, probability) in enumerate(
            zip(question.levels, probabilities, strict=True)
        )
    ]
    return wire.ScoreDecision(question.name, answer.score, answer.confidence, levels)


def _openai_place(place: str) -> str:
    """Converts a place in the translated request to the place in the request that was sent."""
    if question := re.match(r"questions\.(\d+):", place):
        return f"questions[{question[1]}]"
    return "input" if re.fullmatch(r"state|images(\[\d+\])?", place) else place


DECISIONS = Dialect(
    path="/v1/decisions",
    parse=parse,
    render_error=render_error,
    id="createDecision",
    summary="Answer questions, in OpenAI's dialect",
    requests=(wire.DecisionRequest,),
    responses=(wire.Decision,),
    error=wire.DecisionErrorEnvelope,
    strict_structs=(
        *(wire.DecisionRequest, wire.Option, wire.Level),
        *(wire.PredicateQuestion, wire.ChoiceQuestion, wire.ScoreQuestion),
    ),
)
