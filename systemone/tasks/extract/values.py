"""The fields whose values are generated: one value, or a list of them."""

import datetime
import functools
from typing import Any

from msgspec import Struct

from systemone.protocol import fields
from systemone.protocol.fields import Span
from systemone.tasks.extract import grammars, wording
from systemone.tasks.extract.formats import value_format
from systemone.tasks.extract.grammars import LAST, MORE, Segments
from systemone.tasks.extract.mentions.base import Mention
from systemone.tasks.extract.mentions.finder import MentionFinder
from systemone.tasks.extract.mentions.locales import load_locale
from systemone.tasks.extract.mentions.relative_days import DateContext
from systemone.tasks.extract.selectors import (
    FreeTextSelector,
    MentionSelector,
    SelectedValue,
    Selector,
    SpanSelector,
)
from systemone.tasks.extract.steps import Query, Steps, score

MAX_ITEMS = 32
VALUES: dict[str, Any] = {
    "text": fields.TextValue,
    "number": fields.NumberValue,
    "date": fields.DateValue,
    "time": fields.TimeValue,
    "datetime": fields.DatetimeValue,
    "duration": fields.DurationValue,
}


class State:
    """A request's state, which makes the selector of each field's values."""

    def __init__(
        self, text: str, today: datetime.date, locale: str | None, *, has_images: bool
    ) -> None:
        self.text = text
        self.today = today
        self.has_images = has_images
        self._finder = MentionFinder(text, load_locale(locale))

    @functools.cached_property
    def segments(self) -> Segments:
        return Segments(self.text)

    def selector(
        self,
        name: str,
        field: fields.Nullable | fields.ListField,
        regions: list[Span] | None = None,
        shape: str = grammars.TRIMMED,
        *,
        may_write: bool = False,
    ) -> Selector:
        """It selects within `regions`, by default the whole state. Text must match `shape`."""
        regions = [(0, len(self.text))] if regions is None else regions
        if fields.item_type(field) != "text":
            return MentionSelector(
                self.segments,
                regions,
                self.mentions(name, field, regions),
                value_format(name, field, self.today),
                has_images=self.has_images,
                may_write=may_write,
                other_types=functools.partial(self._other_types, fields.item_type(field)),
            )
        if self.has_images:
            return FreeTextSelector(wording.format_instruction(field, self.today))
        return SpanSelector(self.segments, regions, shape)

    def mentions(
        self,
        name: str,
        field: fields.Nullable | fields.ListField,
        regions: list[Span] | None = None,
    ) -> list[Mention[Any]]:
        """The phrases of the field's type that lie in the regions, by default anywhere."""
        context = DateContext.of(self.today, wording.field_question(name, field))
        found = self._finder.find(fields.item_type(field), context, getattr(field, "unit", None))
        if regions is None:
            return found
        return [it for it in found if any(a <= it.start and it.end <= b for a, b in regions)]

    def _other_types(self, kind: str) -> list[Mention[Any]]:
        """Small models often copy the time when asked for the day, and the reverse."""
        other = {"date": "time", "time": "date"}.get(kind)
        return self._finder.find(other, DateContext(self.today)) if other else []


class FieldResult(Struct, frozen=True):
    value: fields.Value
    # Whether a limit of tokens or of items ended it.
    truncated: bool = False


def extract_value(name: str, field: fields.Nullable, state: State) -> Steps[FieldResult]:
    query = Query(wording.field_question(name, field), f'{{"{name}": "')
    selection = yield from state.selector(name, field).select(query)
    p_null = yield from null_probability(query, selection)
    value = nullable_value(field, selection, p_null, state)
    return FieldResult(value, bool(selection and not selection.ending and value.value is not None))


def extract_list(name: str, field: fields.ListField, state: State) -> Steps[FieldResult]:
    """Item by item, so that each one's grammar leaves out the earlier items."""
    selector, question = state.selector(name, field), wording.field_question(name, field)
    reply, confidence, ending = f'{{"{name}": ["', 1.0, MORE
    items: list[SelectedValue] = []
    while ending == MORE and len(items) < MAX_ITEMS:
        query = Query(question, reply, [MORE, LAST])
        item = yield from selector.select(query)
        if item and not items:
            p_null = yield from null_probability(query, item)
            confidence = max(p_null, 1 - p_null)
            item = None if p_null > 0.5 else item
        if item is None:
            ending = LAST
            break
        items.append(item)
        confidence *= item.probability
        reply, ending = reply + grammars.escape(item.words) + MORE, item.ending
    value = fields.ListValue(value=[item.value for item in items], confidence=confidence)
    if not state.has_images and all(item.span for item in items):
        value.spans = [item.span for item in items if item.span]
    if field.items != "text":
        value.confidences = [item.probability for item in items]
        value.grounded = [bool(item.grounded) for item in items]
        if value.spans is not None:
            value.texts = [state.text[start:end] for start, end in value.spans]
    return FieldResult(value, truncated=ending != LAST)


def null_probability(query: Query, selection: SelectedValue | None) -> Steps[float]:
    if selection is None:
        return 1.0
    present, absent = yield from score(query.question, [selection.words, wording.ABSENT])
    absent *= selection.null_odds
    return absent / (present + absent)


def nullable_value(
    field: fields.Nullable, selection: SelectedValue | None, p_null: float, state: State
) -> fields.NullableValue:
    keys: dict[str, Any] = {"value": None, "confidence": 0.0, "p_null": p_null}
    if isinstance(field, fields.DurationField):
        keys["unit"] = field.unit
    if selection:
        span = None if state.has_images else selection.span
        keys |= {"guess": selection.value, "confidence": selection.probability, "span": span}
        if p_null <= (field.null_threshold or fields.NULL_THRESHOLD):
            keys["value"] = selection.value
        if not isinstance(field, fields.TextField):
            keys |= {"text": span and state.text[slice(*span)], "grounded": selection.grounded}
        if selection.time_zone:
            keys["time_zone"] = selection.time_zone
    value: fields.NullableValue = VALUES[fields.item_type(field)](**keys)
    return value
