"""Finds a state's mentions of each type, and marks those that the rules understood only in part."""

import functools
import re
from collections.abc import Hashable
from typing import Any, NamedTuple

from msgspec.structs import replace

from systemone.tasks.extract.mentions.base import (
    CURRENCY,
    MONTHS,
    UNIT,
    WEEKDAYS,
    Mention,
    match_before,
    one_of,
    pattern,
)
from systemone.tasks.extract.mentions.dates import find_dates
from systemone.tasks.extract.mentions.locales import Locale
from systemone.tasks.extract.mentions.numbers import find_durations, find_numbers
from systemone.tasks.extract.mentions.relative_days import DateContext
from systemone.tasks.extract.mentions.times import find_datetimes, find_times
from systemone.tasks.extract.mentions.translation import (
    Translation,
    translate_dates,
    translate_numbers,
)


class MentionFinder:
    """Each kind of mention is looked for once, whatever the number of fields."""

    def __init__(self, text: str, locale: Locale) -> None:
        self._text, self._locale = text, locale
        self._found: dict[Hashable, list[Mention[Any]]] = {}

    def find(self, kind: str, context: DateContext, unit: str | None = None) -> list[Mention[Any]]:
        """In the order of the state, and with spans that index it."""
        key = kind, {"number": unit, "date": context, "datetime": context}.get(kind)
        if key not in self._found:
            translation = self._numbers if kind == "number" else self._dates
            found = self._search(translation.text, kind, context, unit)
            marked = _mark_partial(translation.text, kind, found)
            self._found[key] = [_in_source(mention, translation) for mention in marked]
        return self._found[key]

    @functools.cached_property
    def _numbers(self) -> Translation:
        return translate_numbers(self._text, self._locale)

    @functools.cached_property
    def _dates(self) -> Translation:
        return translate_dates(self._numbers, self._locale)

    def _search(
        self, text: str, kind: str, context: DateContext, unit: str | None
    ) -> list[Mention[Any]]:
        if kind == "number":
            return find_numbers(text, unit, has_locale=self._locale.date_order is not None)
        if kind == "duration":
            return find_durations(text)
        if kind == "time":
            return find_times(text)
        context = replace(context, date_order=self._locale.date_order)
        return find_dates(text, context) if kind == "date" else find_datetimes(text, context)


def _in_source(mention: Mention[Any], translation: Translation) -> Mention[Any]:
    start, end = translation.source_span(mention.start, mention.end)
    return replace(
        mention,
        start=start,
        end=end,
        alias_spans=tuple(translation.source_span(*span) for span in mention.alias_spans),
        anchor=mention.anchor and _in_source(mention.anchor, translation),
    )


class _Modifier(NamedTuple):
    """What may stand before and after a mention whose own words match `words`.

    These patterns need not know what the words mean, so they cover far more forms than the rules.
    """

    words: re.Pattern[str]
    before: re.Pattern[str]
    after: re.Pattern[str]


def _modifier(words: str = "", *, before: str = "(?!)", after: str = "(?!)") -> _Modifier:
    sources = words, rf"(?<![a-z\d])(?:{before})\Z", rf"(?:{after})(?![a-z\d])"
    return _Modifier(*(pattern(source, whole_words=False) for source in sources))


_MONTH = one_of([*MONTHS, *(name[:3] for name in MONTHS)])
_WEEKDAY = one_of(WEEKDAYS)
_FRACTION = r"(?:half|halves|thirds?|quarters?|(?:four|fif|six|seven|eigh|nin|ten|hundred)ths?)"
_WORD = r"(?:[^\s.;:!?]{1,20}\x20)"
_COUNTED = rf"(?:\d{{1,4}}|a|a few|several|some)(?:-|\x20){_WORD}{{0,2}}"
_SPAN = (
    r"(?:days?|weeks?|weekends?|fortnights?|months?|quarters?|years?|decades?|hours?|minutes?"
    r"|tage?n?|wochen?|monate?n?|jours?|semaines?|mois|d[ií]as?|semanas?|meses)"
)
_RELATION = (
    r"(?:after|before|following|preceding|prior to|ahead of|(?:later|earlier) than|either side of"
    r"|short of|nach|vor|après|avant|después|antes)"
)
_YEAR = rf"(?:19|20)\d\d(?![.,]?\d| ?(?:{UNIT}\b|{CURRENCY}))"

_ARITHMETIC = _modifier(
    before=rf"(?:{_FRACTION} of|twice|double|triple|square root of) (?:that )?|\d+ ?\^ ?-?",
    after=(
        r" ?(?:\^|\*\*) ?-?\d+|[⁰¹²³⁴-⁹⁻]+| (?:squared|cubed|to the power of \d+)"
        rf"| and (?:a|\d+)(?:-| )(?:{_FRACTION}|bit)"
        rf"| (?:plus|minus|less|times) (?:{CURRENCY} ?)?\d+"
    ),
)
_NUMBERS = [
    _ARITHMETIC,
    # A scale in a language that the request did not name: `3 Millionen`.
    _modifier(
        r"\d\Z",
        after=(
            r"\x20?(?:[mbt]r?ill?i[aoó][a-zé]*|millones|milh[a-zõã]+|mille|mil|tausend|quadrillion"
            rf"|тыс|млн|млрд|[十百千萬億백])|(?:-| ){_FRACTION}"
        ),
    ),
    # A scale or a larger unit, and then a bare number: `2 million 5`, `5 foot 10`, `5'10"`.
    _modifier(
        r"(?:illion|thousand|hundred|foot|feet|ft)\Z", after=r"\x20(?:and )?\d{1,3}(?![.,/:-]\d)"
    ),
    _modifier(r"\d\Z", after=r"'\x20?\d\d?\x22?|\x20stone \d\d?"),
]
_DURATIONS = [_ARITHMETIC, _modifier(r"hours?\Z", after=r"\x20(?:and )?[1-5]\d(?=[.,]?(?:\s|\Z))")]
_DAYS = [
    # An offset: `a few days after the invoice date of 10 March`.
    _modifier(
        before=(
            rf"(?:{_COUNTED})?{_SPAN}\)? {_RELATION} {_WORD}{{0,5}}\(?"
            rf"|(?<!for\x20){_COUNTED}{_SPAN} (?:from|of) (?:the )?{_WORD}{{1,4}}\(?"
            rf"|within {_COUNTED}{_SPAN} of (?:the )?|(?:eve|anniversary) of (?:the )?"
            rf"|{_WEEKDAY} (?:closest to|nearest|of the week of) "
        ),
        after=(
            rf"\x20?(?:\+|plus|minus)\x20?{_COUNTED}{_SPAN}"
            r"|,? (?:of )?the (?:following|previous|next) year"
        ),
    ),
    # A month stands for its first day, unless a part of it is named: `mid-March 2026`.
    _modifier(
        rf"\A{_MONTH}[a-z]*\.?(?:,? \d{{4}})?\Z",
        before=rf"(?:mid|early|late)(?:-| )|{_WORD}(?:week(?:end)?|half|middle|part) (?:of|in) ",
    ),
    # A day that does not count from today: `the Friday before Christmas`.
    _modifier(
        rf"\A(?:(?:last |next )?{_WEEKDAY}|\d\d?[a-z]{{2}})\Z",
        before=(
            r"(?:first|second|third|fourth|\d[a-z]{2}|other) "
            rf"|(?:that|the following) {_SPAN},? on (?:the )?"
        ),
        after=(
            rf" (?:of|in) (?:the |each |every )?{_WORD}?(?:{_SPAN}(?: \d\d?)?|{_MONTH})"
            rf"| (?:week|fortnight)| {_RELATION} (?:next|last|that|(?-i:[A-Z][a-z]+))"
            rf"|,? {_COUNTED}{_SPAN} (?:ago|later|earlier)"
        ),
    ),
    # Nor do `in 2 weeks from delivery` and `a year ago yesterday`.
    _modifier(r"\A(?:within|in) ", after=rf" (?:of|from|{_RELATION}) {_WORD}?[a-z]+"),
    _modifier(r"ago\Z", after=rf" (?:last |on )?(?:{_WEEKDAY}|yesterday|today|tomorrow)"),
    # A day whose year stands apart from it: `in 2019, on 5 March`.
    _modifier(
        rf"\A(?!.*(?:\d{{4}}|year)).*{_MONTH}",
        before=rf"(?:(?:in|of) {_YEAR}|(?:last|next|that) year),? on (?:the )?",
        after=(
            rf"(?:,? (?:at )?\d\d?:[\d:]+(?: ?[a-z]{{2,4}})?,?| in| of)? \(?{_YEAR}"
            rf"|,? {_COUNTED}years? (?:ago|later|earlier)"
        ),
    ),
]
_TIMES = [_modifier(before=rf"{_WORD}(?:hours?|minutes?|mins?) (?:or so )?{_RELATION} ")]
MODIFIERS = {"number": _NUMBERS, "duration": _DURATIONS, "date": _DAYS, "time": _TIMES}
MODIFIERS["datetime"] = [*_DAYS, *_TIMES]


def _mark_partial(text: str, kind: str, mentions: list[Mention[Any]]) -> list[Mention[Any]]:
    """A mention grows to take in the words around it that change its value in no known way."""
    marked = [_marked(text, MODIFIERS[kind], mention) for mention in mentions]
    # A mention inside a partial one is a part of the same phrase.
    neighbours = zip([None, *marked], marked, [*marked[1:], None], strict=False)
    return [it for left, it, right in neighbours if not (_holds(left, it) or _holds(right, it))]


def _holds(outer: Mention[Any] | None, inner: Mention[Any]) -> bool:
    if outer is None or not outer.partial or inner.partial:
        return False
    return outer.contains(inner.start, inner.end)


def _marked(text: str, modifiers: list[_Modifier], mention: Mention[Any]) -> Mention[Any]:
    start, end = span = mention.start, mention.end
    for words, before, after in modifiers:
        if words.search(text[slice(*span)]):
            if match := match_before(before, text, mention.start):
                start = min(start, match.start())
            if match := after.match(text, mention.end):
                end = max(end, match.end())
    if (start, end) == span:
        return mention
    aliases = (span, *mention.alias_spans)
    return replace(mention, start=start, end=end, alias_spans=aliases, partial=True)
