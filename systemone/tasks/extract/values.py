"""The fields whose values are generated: one value, or a list of them."""

import math
from typing import Any

from msgspec import Struct

from systemone.engines.base import GenerateResult
from systemone.protocol import fields
from systemone.protocol.errors import SystemOneError
from systemone.tasks.extract import grammars, wording
from systemone.tasks.extract.constraints import State
from systemone.tasks.extract.grammars import END, LAST, MORE
from systemone.tasks.extract.steps import GenerateStep, ParsedValue, Steps

# Only text can be so long; any other type's grammar ends sooner.
MAX_TOKENS = 128
MAX_ITEMS = 32
# The mention rules seldom miss a value, so if they find none, this multiplies the odds of null.
NO_MENTION_NULL_ODDS = 20
VALUES: dict[str, Any] = {
    "text": fields.TextValue,
    "number": fields.NumberValue,
    "date": fields.DateValue,
    "time": fields.TimeValue,
    "datetime": fields.DatetimeValue,
    "duration": fields.DurationValue,
}


class FieldResult(Struct, frozen=True):
    value: fields.Value
    # Whether a limit of tokens or of items ended it.
    truncated: bool = False


class _Item(Struct, frozen=True):
    words: str
    parsed: ParsedValue
    probability: float
    ending: str


def extract_value(name: str, field: fields.Nullable, state: State) -> Steps[FieldResult]:
    generator = _ValueGenerator(name, field, state)
    item = yield from generator.generate(f'{{"{name}": "', [END])
    extra: dict[str, Any] = {"unit": field.unit} if isinstance(field, fields.DurationField) else {}
    kind = VALUES[fields.item_type(field)]
    if item is None:  # a blank state has no text to quote
        return FieldResult(kind(value=None, confidence=0.0, p_null=1.0, **extra))
    p_null = yield from generator.p_null(item)
    if item.parsed.span:
        extra["span"] = item.parsed.span
    guess = item.parsed.value
    value = None if p_null > field.null_threshold else guess
    return FieldResult(
        kind(value=value, guess=guess, confidence=item.probability, p_null=p_null, **extra),
        truncated=not item.ending and value is not None,
    )


def extract_list(name: str, field: fields.ListField, state: State) -> Steps[FieldResult]:
    """Item by item, so that each one's grammar leaves out the earlier items."""
    generator = _ValueGenerator(name, field, state)
    reply, confidence, ending = f'{{"{name}": ["', 1.0, MORE
    items: list[_Item] = []
    while ending == MORE and len(items) < MAX_ITEMS:
        item = yield from generator.generate(reply, [MORE, LAST])
        if item and not items:
            p_null = yield from generator.p_null(item)
            confidence = max(p_null, 1 - p_null)
            item = None if p_null > 0.5 else item
        if item is None:
            ending = LAST
            break
        items.append(item)
        confidence *= item.probability
        reply, ending = reply + grammars.escape(item.words) + MORE, item.ending
    value = fields.ListValue(value=[item.parsed.value for item in items], confidence=confidence)
    if field.items != "text":
        value.confidences = [item.probability for item in items]
    elif not state.has_images:
        value.spans = [item.parsed.span for item in items if item.parsed.span]
    return FieldResult(value, truncated=ending != LAST)


class _ValueGenerator:
    def __init__(self, name: str, field: fields.Nullable | fields.ListField, state: State) -> None:
        self._name, self._field, self._state = name, field, state
        self._constraint = state.constraint(name, field)

    def generate(self, reply: str, endings: list[str]) -> Steps[_Item | None]:
        """The next value, unless none is left or the model repeats itself."""
        name, field, constraint = self._name, self._field, self._constraint
        if (grammar := constraint.grammar(endings)) is None:
            return None
        closing = (
            wording.COPY_INSTRUCTION
            if constraint.copy_only
            else wording.format_instruction(field, self._state.today)
        )
        step = GenerateStep(
            wording.field_question(name, field), closing, reply, grammar, MAX_TOKENS
        )
        item = self._parse((yield step).generated)
        if item is None or item.parsed.alternative is None:
            return item
        days = [item.parsed.value, item.parsed.alternative]
        (probabilities,) = (
            yield wording.date_order_step(name, field, item.words, days)
        ).probabilities
        day = days[probabilities.index(max(probabilities))]
        return _Item(
            item.words, ParsedValue(day), item.probability * max(probabilities), item.ending
        )

    def p_null(self, item: _Item) -> Steps[float]:
        step = wording.presence_step(self._name, self._field, item.words)
        ((present, absent),) = (yield step).probabilities
        if not (self._constraint.copy_only or self._state.has_images):
            absent *= NO_MENTION_NULL_ODDS
        return absent / (present + absent)

    def _parse(self, result: GenerateResult) -> _Item | None:
        try:
            words, ending = grammars.split(result.text)
            cut = not ending.startswith('"')
            # NaN fails every comparison, so it cannot pass as small enough.
            if not result.logprob < 1 or not words or (cut and result.tokens < MAX_TOKENS):
                raise ValueError("it is unfinished, or has no probability")
            parsed = self._constraint.consume(words.rstrip() if cut else words, cut=cut)
        except (ValueError, LookupError) as error:
            message = "the engine generated an invalid value; try another --dtype"
            raise SystemOneError("BACKEND_PROTOCOL_ERROR", message) from error
        probability = min(1.0, math.exp(result.logprob))
        return _Item(words, parsed, probability, "" if cut else ending) if parsed else None
