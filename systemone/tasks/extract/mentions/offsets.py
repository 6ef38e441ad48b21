"""A day or a time that counts from another: `30 days after 10 March`, `an hour before noon`."""

import contextlib
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from fractions import Fraction
from typing import Any, TypeVar

from systemone.tasks.extract.mentions.base import (
    WEEKDAYS,
    Mention,
    match_before,
    normalize,
    one_of,
    pattern,
)
from systemone.tasks.extract.mentions.durations import DURATION, find_durations
from systemone.tasks.extract.mentions.relative_days import LENGTH, Day, add_length

T = TypeVar("T")

EARLIER = ("before", "prior to", "ahead of", "preceding", "earlier than", "\u2212", "minus", "less")
LATER = ("after", "following", "from", "past", "later than")
# Each may count from the one before: `the day after the Monday after 15 April`.
MAX_NESTING = 3

_WAY = f"(?P<way>{one_of([*EARLIER[:5], *LATER])})"
_LEAD = r"(?<![a-z\d.,/])(?P<term>(?:for|term of|period of) )?(?P<own>{}) (?:the )?\Z"
_DAYS_BEFORE = [
    pattern(_LEAD.format(source), whole_words=False)
    for source in (
        f"{LENGTH} {_WAY}",
        f"(?=a week on){LENGTH} (?P<way>on)",
        rf"(?<=the\x20)(?:first |next )?(?P<weekday>day|{one_of(WEEKDAYS)}) {_WAY}(?<!from)",
    )
]
_DAYS_AFTER = pattern(rf" ?(?P<way>\+|plus|minus|less|\u2212) ?{LENGTH}\b", whole_words=False)
_HOURS_BEFORE = pattern(_LEAD.format(f"(?P<duration>{DURATION}) {_WAY}"), whole_words=False)


def with_day_offset(text: str, mention: Mention[Day]) -> Mention[Day]:
    for _ in range(MAX_NESTING):
        leads = (match_before(regex, text, mention.start) for regex in _DAYS_BEFORE)
        match = next(filter(_is_offset, leads), None) or _DAYS_AFTER.match(text, mention.end)
        if match is None:
            break
        mention = _shifted(mention, match, _shift_day)
    return mention


def with_time_offset(text: str, mention: Mention[T]) -> Mention[T]:
    """For a time or a datetime."""
    match = match_before(_HOURS_BEFORE, text, mention.start)
    if match and _is_offset(match) and (durations := find_durations(match["duration"])):
        seconds = durations[-1].value
        if seconds < 86_400 or isinstance(mention.value, datetime):
            return _shifted(mention, match, lambda at, it: _shift_time(at, _sign(it) * seconds))
    return mention


def _is_offset(match: re.Match[str] | None) -> bool:
    """`for 12 months from 1 April` gives a term's first day, and not its last."""
    return match is not None and not (match["term"] and normalize(match["way"]) == "from")


def _shifted(
    anchor: Mention[T], match: re.Match[str], shift: Callable[[T, re.Match[str]], T]
) -> Mention[T]:
    start, end = anchor.start, max(anchor.end, match.end())
    if match.start() < start:
        start = match.start("own")
    with contextlib.suppress(ValueError, OverflowError):
        other = anchor.alternative and shift(anchor.alternative, match)
        value = shift(anchor.value, match)
        return Mention(start, end, value, (), other, anchor.partial, anchor.anchor or anchor)
    return Mention(start, end, anchor.value, partial=True, anchor=anchor.anchor or anchor)


def _shift_day(day: Day, match: re.Match[str]) -> Day:
    sign = _sign(match)
    if not (name := normalize(match.groupdict().get("weekday"))):
        return add_length(day, match, sign)
    days = 1 if name == "day" else (sign * (WEEKDAYS.index(name) - day.weekday())) % 7 or 7
    return day + timedelta(sign * days)


def _shift_time(moment: Any, seconds: Fraction) -> Any:
    if isinstance(moment, time):
        return _shift_time(datetime.combine(date(2000, 1, 2), moment), seconds).time()
    return moment + timedelta(seconds=round(seconds))


def _sign(match: re.Match[str]) -> int:
    return -1 if normalize(match["way"]) in EARLIER else 1
