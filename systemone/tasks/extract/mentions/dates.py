"""Days of the calendar: `2024-03-05`, `3/5/24`, `the 5th of March`, `March 5-7`."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator
from datetime import date, timedelta

from dateutil.relativedelta import relativedelta
from msgspec.structs import replace

from systemone.tasks.extract.mentions import relative_days
from systemone.tasks.extract.mentions.base import (
    MONTHS,
    WEEKDAYS,
    Mention,
    drop_overlaps,
    mention_span,
    one_of,
    pattern,
    position,
)
from systemone.tasks.extract.mentions.relative_days import (
    FULL_YEAR,
    MONTH,
    SHIFT,
    DateContext,
    Rule,
    shift,
    with_day_offset,
)

# A day with no year that is this near to today is that one, whatever the sentence's tense.
NEAR = timedelta(30)

_FIGURE = r"\d\d?(?:st|nd|rd|th)?"
_DAY = f"(?P<day>{_FIGURE})"
_YEAR = (
    rf"(?:\.?(?:,? (?:del? )?|-|/)(?P<year>{FULL_YEAR}|['\u2019]\d\d|(?<=[a-z][-/])\d\d)"
    r"|,? (?:of )?(?P<shift>last|this|next) year)?"
)
_NAMED = rf"(?:{one_of([*WEEKDAYS, *(name[:3] for name in WEEKDAYS)])},? (?:the )?)?"
_UP_TO = r"(?:-|\u2013| (?:-|\u2013|to|and|till|until) (?:the )?)"
_FIRST_MONTH, _FIRST_DAY = (part.replace("<", "<first_") for part in (MONTH, _DAY))
_FULL_YEAR = rf",? (?P<year>{FULL_YEAR})\b"
_NO_MORE = r"(?![.:,]\d| ?(?:[ap]m|%|times)\b)"
_TERM, _WITHIN = pattern("in|within"), pattern("within")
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
            with contextlib.suppress(ValueError, OverflowError, IndexError):
                day = rule(match, context)
            found.append(Mention(*mention_span(match), day))
    days = [
        with_day_offset(text, Mention(m.start, m.end, m.value, alternative=m.alternative))
        for m in drop_overlaps(found)
        if m.value
    ]
    # `within 30 days after 1 May` is one phrase, which the last of its mentions has in full.
    days = [a for a, b in itertools.pairwise([*days, None]) if a and not (b and b.start < a.end)]
    # Beside another date, a term may count from that and not from today. A question about the
    # past is seldom answered by a term.
    if len(days) > 1 or context.past:
        terms = _TERM if context.past else _WITHIN
        days = [replace(day, partial=True) if terms.match(text, day.start) else day for day in days]
    return days


def _numeric_dates(text: str, context: DateContext) -> Iterator[Mention[date | None]]:
    """The locale gives the order, or else dots do, or else the text's other dates."""
    readings: dict[tuple[int, int], dict[str, date]] = {}
    for match in _NUMERIC_DATE.finditer(text):
        year, a, b = _year(match["year"], context), int(match["first"]), int(match["second"])
        orders = {"month first": (year, a, b), "day first": (year, b, a)}
        real = {order: day for order, parts in orders.items() for day in _valid_dates([parts])}
        if context.date_order == "ymd" and len(match["year"]) == 2:
            parts = _year(match["first"].zfill(2), context), b, int(match["year"])
            real = dict(zip(["year first"], _valid_dates([parts]), strict=False)) or real
        elif len(real) > 1 and (context.date_order or match["mark"] == "."):
            del real["month first" if context.date_order in (None, "dmy") else "day first"]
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
    return int(words.lower().rstrip("stndrh") or 1)


def _year(figures: str, context: DateContext) -> int:
    """Two digits stand for a year from 80 years ago to 19 ahead."""
    if len(figures) == 4:
        return int(figures)
    return context.today.year + (int(figures[-2:]) - context.today.year + 80) % 100 - 80


_SOURCES: dict[str, Rule] = {
    r"(\d{4})(?:[-/.]|년 ?)(\d\d?)(?:[-/.]|월 ?)(\d\d?)(?:일|T\d\d:[\d:]{2,5}Z?)?": (
        lambda match, _: date(*map(int, match.groups()))
    ),
    # Before the rules for a day with no year, which match the same words.
    rf"{_NAMED}{_FIRST_DAY} (?:of )?{_FIRST_MONTH}"
    rf"(?={_UP_TO}{_NAMED}{_DAY} (?:of )?{MONTH}{_FULL_YEAR})": _start_of_months,
    rf"{_NAMED}{_FIRST_MONTH}\.? {_FIRST_DAY}"
    rf"(?={_UP_TO}{_NAMED}{MONTH}\.? {_DAY}{_FULL_YEAR})": _start_of_months,
    rf"{_NAMED}{_DAY}(?:-|/|\.? (?:of |de )?){MONTH}(?! (?:be|have|not)\b){_YEAR}": _with_month,
    rf"(?P<own>{_FIGURE})(?={_UP_TO}{_DAY} (?:of )?{MONTH}\b{_YEAR})": _start_of_range,
    rf"(?P<own>{MONTH}\.? {_DAY}){_UP_TO}{_FIGURE}{_YEAR}{_NO_MORE}": _with_month,
    rf"{MONTH}\.? {_FIGURE}{_UP_TO}(?P<own>{_DAY}{_YEAR}){_NO_MORE}(?! [a-z])": _with_month,
    rf"{_NAMED}{MONTH}\.? (?:the )?{_DAY}{_YEAR}{_NO_MORE}": _with_month,
    rf"{_NAMED}(?P<day>\d\d?(?:st|nd|rd|th))(?: (?:of )?{SHIFT} month)?": _day_alone,
    # A month alone stands for its first day.
    rf"(?:since|from) (?P<own>{MONTH}(?P<day>){_YEAR})": _with_month,
    rf"{MONTH}(?=,? \d{{4}})(?P<day>){_YEAR}": _with_month,
    **relative_days.RULES,
}
_RULES = [(pattern(source), rule) for source, rule in _SOURCES.items()]
