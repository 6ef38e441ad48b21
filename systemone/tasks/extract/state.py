"""A request's state, which makes the selector of each field's values."""

import datetime
import functools
from typing import Any

from systemone.protocol import fields
from systemone.protocol.fields import Span
from systemone.tasks.extract import grammars, wording
from systemone.tasks.extract.formats import value_format
from systemone.tasks.extract.generation import Selector
from systemone.tasks.extract.mention_selector import MentionSelector
from systemone.tasks.extract.mentions.base import Mention
from systemone.tasks.extract.mentions.context import DateContext
from systemone.tasks.extract.mentions.finder import MentionFinder
from systemone.tasks.extract.segments import Segments
from systemone.tasks.extract.text_selector import FreeTextSelector, SpanSelector
from systemone.tasks.extract.translation.locales import load_locale


class State:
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
                value_format(field, self.today),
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
