"""The fields that are written: one value, or a list of them."""

import math
from typing import Any

from msgspec import Struct

from systemone.engines.base import GenerateResult
from systemone.protocol import fields
from systemone.protocol.errors import SystemOneError
from systemone.tasks.extract import grammars, questions
from systemone.tasks.extract.grammars import END, LAST, MORE
from systemone.tasks.extract.sources import State
from systemone.tasks.extract.steps import Fill, Steps, Taken

# Only text can be so long; any other type's grammar ends sooner.
MAX_TOKENS = 128
MAX_ITEMS = 32
# The finders seldom miss a value, so where they find none the odds of null are multiplied by this.
UNFOUND_ODDS = 20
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
    writer = _Writer(name, field, state)
    item = yield from writer.write(f'{{"{name}": "', [END])
    own: dict[str, Any] = {"unit": field.unit} if isinstance(field, fields.DurationField) else {}
    kind = VALUES[fields.item_type(field)]
    if item is None:  # a blank state has no text to quote
        return Answered(kind(value=None, confidence=0.0, p_null=1.0, **own))
    p_null = yield from writer.p_null(item)
    if item.taken.span:
        own["span"] = item.taken.span
    guess = item.taken.value
    value = None if p_null > field.null_threshold else guess
    return Answered(
        kind(value=value, guess=guess, confidence=item.probability, p_null=p_null, **own),
        truncated=not item.ending and value is not None,
    )


def all_values(name: str, field: fields.ListField, state: State) -> Steps[Answered]:
    """Item by item, so that each one's grammar leaves out what is taken."""
    writer = _Writer(name, field, state)
    reply, confidence, ending = f'{{"{name}": ["', 1.0, MORE
    items: list[_Item] = []
    while ending == MORE and len(items) < MAX_ITEMS:
        item = yield from writer.write(reply, [MORE, LAST])
        if item and not items:
            p_null = yield from writer.p_null(item)
            confidence = max(p_null, 1 - p_null)
            item = None if p_null > 0.5 else item
        if item is None:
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


class _Writer:
    def __init__(self, name: str, field: fields.Nullable | fields.ListField, state: State) -> None:
        self._name, self._field, self._state = name, field, state
        self._source = state.source(name, field)

    def write(self, reply: str, endings: list[str]) -> Steps[_Item | None]:
        """The next value, unless none is left or the model repeats itself."""
        name, field, source = self._name, self._field, self._source
        if (grammar := source.grammar(endings)) is None:
            return None
        closing = questions.COPY if source.copies else questions.to_spell(field, self._state.today)
        fill = Fill(questions.asked(name, field), closing, reply, grammar, MAX_TOKENS)
        item = self._read((yield fill).generated)
        if item is None or item.taken.rival is None:
            return item
        days = [item.taken.value, item.taken.rival]
        (chances,) = (yield questions.which_day(name, field, item.words, days)).probabilities
        day = days[chances.index(max(chances))]
        return _Item(item.words, Taken(day), item.probability * max(chances), item.ending)

    def p_null(self, item: _Item) -> Steps[float]:
        asked = questions.is_there(self._name, self._field, item.words)
        ((present, absent),) = (yield asked).probabilities
        if not (self._source.copies or self._state.has_images):
            absent *= UNFOUND_ODDS
        return absent / (present + absent)

    def _read(self, writing: GenerateResult) -> _Item | None:
        try:
            words, ending = grammars.split(writing.text)
            cut = not ending.startswith('"')
            # NaN fails every comparison, so it cannot pass as small enough.
            if not writing.logprob < 1 or not words or (cut and writing.tokens < MAX_TOKENS):
                raise ValueError("it is unfinished, or has no probability")
            taken = self._source.take(words.rstrip() if cut else words, cut=cut)
        except (ValueError, LookupError) as error:
            message = "the engine wrote an unusable value; try another --dtype"
            raise SystemOneError("BACKEND_PROTOCOL_ERROR", message) from error
        probability = min(1.0, math.exp(writing.logprob))
        return _Item(words, taken, probability, "" if cut else ending) if taken else None
