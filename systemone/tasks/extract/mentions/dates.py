"""Days of the calendar: `2024-03-05`, `3/5/24`, `the 5th of March`, `March 5-7`."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from datetime import date, timedelta

from dateutil.relativedelta import relativedelta

from systemone.tasks.extract.mentions import relative_days
from systemone.tasks.extract.mentions.base import (
    Mention,
    drop_overlaps,
    mention_span,
    normalize,
    one_of,
    pattern,
    word_list,
)
from systemone.tasks.extract.mentions.context import (
    SHIFT,
    WEEKDAYS,
    DateContext,
    Rule,
    position,
    shift,
)

MONTHS = word_list(
    "january february march april may june july august september october november december"
)
ORDINALS = word_list(
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth "
    "thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
)
ORDINALS += [f"twenty-{word}" for word in ORDINALS[:9]] + ["thirtieth", "thirty-first"]
# A day with no year that is this near to today is that one, whatever the sentence's tense.
NEAR = timedelta(30)

_MONTH = rf"(?P<month>{one_of([*MONTHS, 'sept', *(name[:3] for name in MONTHS)])})"
_FIGURE = r"\d\d?(?:st|nd|rd|th)?"
_DAY = rf"(?P<day>{_FIGURE}|{one_of(ORDINALS).replace('-', '(?:-| )')})"
_YEAR = (
    r"(?:\.?(?:,? |-|/)(?P<year>(?:1[6-9]|2[01])\d\d|['\u2019]\d\d|(?<=[a-z][-/])\d\d)"
    r"|,? (?:of )?(?P<shift>last|this|next) year)?"
)
_NAMED = rf"(?:{one_of([*WEEKDAYS, *(name[:3] for name in WEEKDAYS)])},? (?:the )?)?"
_UP_TO = r"(?:-|\u2013| (?:-|\u2013|to|and|till|until) (?:the )?)"
_FIRST_MONTH, _FIRST_DAY = (part.replace("<", "<first_") for part in (_MONTH, _DAY))
_FULL_YEAR = r",? (?P<year>(?:1[6-9]|2[01])\d\d)\b"
_NO_MORE = r"(?![.:,]\d| ?(?:[ap]m|%|times)\b)"
_NUMERIC_DATE = pattern(
    r"(?<!\d\.)(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)(?P<year>\d{4}|\d\d)"
    r"(?!\.\d)"
)


def find_dates(text: str, context: DateContext) -> list[Mention[date]]:
    found: list[Mention[date | None]] = [*_numeric_dates(text, context)]
    for regex, rule in _RULES:
        for match in regex.finditer(text):
            # An invalid date still occupies its span, or `30th February` would leave `30th`.
            day = None
            with contextlib.suppress(ValueError, OverflowError):
                day = rule(match, context)
            found.append(Mention(*mention_span(match), day))
    return [
        Mention(m.start, m.end, m.value, alternative=m.alternative)
        for m in drop_overlaps(found)
        if m.value
    ]


def _numeric_dates(text: str, context: DateContext) -> Iterator[Mention[date | None]]:
    """Dots put the day first. Otherwise the text's other dates show the order, or it stays open."""
    readings: dict[tuple[int, int], dict[str, date]] = {}
    for match in _NUMERIC_DATE.finditer(text):
        year, a, b = _year(match["year"], context), int(match["first"]), int(match["second"])
        orders = {"month first": (year, a, b), "day first": (year, b, a)}
        real = {order: day for order, parts in orders.items() for day in _valid_dates([parts])}
        if match["mark"] == "." and len(real) > 1:
            del real["month first"]
        readings[match.span()] = real
    shown = {order for real in readings.values() if len(real) == 1 for order in real}
    for span, real in readings.items():
        days = [real[order] for order in shown & real.keys()] if len(shown) == 1 else []
        first, second, *_ = *dict.fromkeys(days or real.values()), None, None
        yield Mention(*span, first, alternative=second)


def _with_month(match: re.Match[str], context: DateContext) -> date:
    month, day, today = position(match["month"], MONTHS) + 1, _day(match["day"]), context.today
    if match["year"]:
        return date(_year(match["year"], context), month, day)
    if match["shift"]:
        return date(today.year + shift(match), month, day)
    days = _valid_dates((today.year + n, month, day) for n in range(-8, 9))
    if context.is_past(match):
        return max(day for day in days if day - today <= NEAR)
    return min(day for day in days if today - day <= NEAR)


def _start_of_range(match: re.Match[str], context: DateContext) -> date:
    """`from the 28th to the 3rd of May` begins in April."""
    last, first = _with_month(match, context), _day(match["own"])
    return (last - relativedelta(months=int(first > last.day))).replace(day=first)


def _start_of_months(match: re.Match[str], context: DateContext) -> date:
    """`Dec 28 - Jan 3, 2025` begins in 2024."""
    last = _with_month(match, context)
    start = position(match["first_month"], MONTHS) + 1, _day(match["first_day"])
    return date(last.year - (start > (last.month, last.day)), *start)


def _day_alone(match: re.Match[str], context: DateContext) -> date:
    today, wanted = context.today, _day(match["day"])
    if match["shift"]:
        return (today + relativedelta(months=shift(match))).replace(day=wanted)
    months = (today + relativedelta(months=n) for n in range(-2, 3))
    days = _valid_dates((month.year, month.month, wanted) for month in months)
    if context.is_past(match):
        return max(day for day in days if day <= today)
    return min(day for day in days if day >= today)


def _valid_dates(days: Iterable[tuple[int, int, int]]) -> list[date]:
    real = []
    for day in days:
        with contextlib.suppress(ValueError):
            real.append(date(*day))
    return real


def _day(words: str) -> int:
    word = normalize(words).replace(" ", "-") or "first"
    return ORDINALS.index(word) + 1 if word in ORDINALS else int(word.rstrip("stndrh"))


def _year(figures: str, context: DateContext) -> int:
    """Two digits stand for a year from 80 years ago to 19 ahead."""
    if len(figures) == 4:
        return int(figures)
    return context.today.year + (int(figures[-2:]) - context.today.year + 80) % 100 - 80


_SOURCES: dict[str, Rule] = {
    r"(\d{4})[-/.年](\d\d?)[-/.月](\d\d?)(?:日|T\d\d:[\d:]{2,5}Z?)?": lambda match, _: date(
        int(match[1]), int(match[2]), int(match[3])
    ),
    # Before the rules for a day with no year, which match the same words.
    rf"{_NAMED}{_FIRST_DAY} (?:of )?{_FIRST_MONTH}"
    rf"(?={_UP_TO}{_NAMED}{_DAY} (?:of )?{_MONTH}{_FULL_YEAR})": _start_of_months,
    rf"{_NAMED}{_FIRST_MONTH}\.? {_FIRST_DAY}"
    rf"(?={_UP_TO}{_NAMED}{_MONTH}\.? {_DAY}{_FULL_YEAR})": _start_of_months,
    rf"{_NAMED}{_DAY}(?:-|/|\.? (?:of )?){_MONTH}(?! (?:be|have|not)\b){_YEAR}": _with_month,
    rf"(?P<own>{_FIGURE})(?={_UP_TO}{_DAY} (?:of )?{_MONTH}\b{_YEAR})": _start_of_range,
    rf"(?P<own>{_MONTH}\.? {_DAY}){_UP_TO}{_FIGURE}{_YEAR}{_NO_MORE}": _with_month,
    rf"{_MONTH}\.? {_FIGURE}{_UP_TO}(?P<own>{_DAY}{_YEAR}){_NO_MORE}(?! [a-z])": _with_month,
    rf"{_NAMED}{_MONTH}\.? (?:the )?{_DAY}{_YEAR}{_NO_MORE}": _with_month,
    rf"{_NAMED}(?P<day>\d\d?(?:st|nd|rd|th))(?: (?:of )?{SHIFT} month)?": _day_alone,
    # A month alone stands for its first day.
    rf"(?:since|from) (?P<own>{_MONTH}(?P<day>){_YEAR})": _with_month,
    rf"{_MONTH}(?=,? \d{{4}})(?P<day>){_YEAR}": _with_month,
    **relative_days.RULES,
}
_RULES = [(pattern(source), rule) for source, rule in _SOURCES.items()]
