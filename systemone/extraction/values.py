"""The fields that are written: one value, or a list of them."""

import math
from typing import Any

from msgspec import Struct

from systemone import fields
from systemone.errors import SystemOneError
from systemone.extraction import grammars, questions
from systemone.extraction.grammars import END, LAST, MORE
from systemone.extraction.sources import Source, State
from systemone.extraction.steps import Fill, Steps, Taken

# Any other type's grammar ends sooner.
MOST_TOKENS = 128
MOST_ITEMS = 32
VALUES: dict[str, Any] = {
    "text": fields.TextValue,
    "number": fields.NumberValue,
    "date": fields.DateValue,
    "time": fields.TimeValue,
    "datetime": fields.DatetimeValue,
    "duration": fields.DurationValue,
}


class Answered(Struct, frozen=True):
    value: fields.Value
    # Whether a limit of tokens or of items ended it.
    truncated: bool = False


class _Item(Struct, frozen=True):
    words: str
    taken: Taken
    probability: float
    ending: str


def one_value(name: str, field: fields.Nullable, state: State) -> Steps[Answered]:
    question = questions.to_fill(name, field, state.today)
    item = yield from _write(state.source(field), question, f'{{"{name}": "', [END])
    own: dict[str, Any] = {"unit": field.unit} if isinstance(field, fields.DurationField) else {}
    kind = VALUES[fields.item_type(field)]
    if item is None:  # a blank state has no text to quote
        return Answered(kind(value=None, confidence=0.0, p_null=1.0, **own))
    p_null = yield from _p_null(name, field, item)
    if item.taken.span:
        own["span"] = item.taken.span
    guess = item.taken.value
    value = None if p_null > field.null_threshold else guess
    return Answered(
        kind(value=value, guess=guess, confidence=item.probability, p_null=p_null, **own),
        truncated=item.ending != END,
    )


def all_values(name: str, field: fields.ListField, state: State) -> Steps[Answered]:
    """Item by item, so that each one's grammar leaves out what is taken."""
    source, question = state.source(field), questions.to_fill(name, field, state.today)
    reply, confidence, ending = f'{{"{name}": ["', 1.0, MORE
    items: list[_Item] = []
    while ending == MORE and len(items) < MOST_ITEMS:
        item = yield from _write(source, question, reply, [MORE, LAST])
        if item is None:
            ending = LAST
            break
        if not items:
            p_null = yield from _p_null(name, field, item)
            confidence = max(p_null, 1 - p_null)
            if p_null > 0.5:
                ending = LAST
                break
        items.append(item)
        confidence *= item.probability
        reply, ending = reply + grammars.escape(item.words) + MORE, item.ending
    value = fields.ListValue(value=[item.taken.value for item in items], confidence=confidence)
    if field.items != "text":
        value.confidences = [item.probability for item in items]
    elif not state.has_images:
        value.spans = [item.taken.span for item in items if item.taken.span]
    return Answered(value, truncated=ending != LAST)


def _write(source: Source, question: str, reply: str, endings: list[str]) -> Steps[_Item | None]:
    if (grammar := source.grammar(endings)) is None:
        return None
    writing = (yield Fill(question, reply, grammar, MOST_TOKENS)).writing
    words, ending = grammars.split(writing.text)
    cut = not ending.startswith('"')
    try:
        # NaN fails every comparison, so it cannot pass as small enough.
        if not writing.logprob < 1 or not words or (cut and writing.tokens < MOST_TOKENS):
            raise ValueError("it is unfinished, or has no probability")
        taken = source.take(words.rstrip() if cut else words, cut=cut)
    except (ValueError, LookupError) as error:
        message = "the engine wrote an unusable value; try another --dtype"
        raise SystemOneError("BACKEND_PROTOCOL_ERROR", message) from error
    return taken and _Item(words, taken, min(1.0, math.exp(writing.logprob)), ending)


def _p_null(name: str, field: fields.Nullable | fields.ListField, item: _Item) -> Steps[float]:
    ((_, absent),) = (yield questions.is_there(name, field, item.words)).probabilities
    return absent
