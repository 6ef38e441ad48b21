"""Days that are counted from today: `next Friday`, `two weeks ago`, `the end of the month`."""

import re
from datetime import date, timedelta
from fractions import Fraction

from dateutil.relativedelta import relativedelta

from systemone.tasks.extract.mentions.base import normalize, one_of, word_list
from systemone.tasks.extract.mentions.context import (
    SHIFT,
    WEEKDAYS,
    DateContext,
    Rule,
    position,
    shift,
)
from systemone.tasks.extract.mentions.durations import AMOUNTS
from systemone.tasks.extract.mentions.numbers import COUNT, count

NEAR_DAYS = {"day before yesterday": -2, "yesterday": -1, "last night": -1, "today": 0}
NEAR_DAYS |= {"tonight": 0, "this morning": 0, "this afternoon": 0, "this evening": 0}
NEAR_DAYS |= {"tomorrow": 1, "day after tomorrow": 2}
PERIODS = {
    "day": relativedelta(days=1),
    "week": relativedelta(weeks=1),
    "fortnight": relativedelta(weeks=2),
    "month": relativedelta(months=1),
    "year": relativedelta(years=1),
}

# In lower case, `wed`, `sat` and `sun` are other words.
_SHORT = [*word_list("mon tue tues thu thur thurs fri"), "(?-i:Wed|Sat|Sun)"]
_WEEKDAY = rf"(?P<weekday>{one_of([*WEEKDAYS, *_SHORT])})"
_COUNT = rf"(?P<count>{COUNT}|a couple of|half a|a)"
_LENGTH = (
    rf"{_COUNT} (?P<period>{one_of(PERIODS)})s?(?:(?P<half> and a half)"
    rf"|,? (?:and )?(?P<more>{COUNT}|a) (?!(?P=period))(?P<smaller>day|week|month)s?)?"
)
_CALENDAR = "(?P<period>week|month|year)"


def _weekday(match: re.Match[str], context: DateContext) -> date:
    """`next Friday` is in next week; a bare `Friday` is the nearest that is not today."""
    today = context.today
    ahead = position(match["weekday"], WEEKDAYS) - today.weekday()
    if shift(match) > 0:
        return today + timedelta(ahead + 7)
    on_the_day = 0 if normalize(match["shift"]) == "this" else 7
    if shift(match) < 0 or context.is_past(match):
        return today - timedelta(-ahead % 7 or on_the_day)
    return today + timedelta(ahead % 7 or on_the_day)


def _weekday_of_week(match: re.Match[str], context: DateContext) -> date:
    weeks = _whole(_amount(match["count"])) if "count" in match.re.groupindex else shift(match)
    ahead = position(match["weekday"], WEEKDAYS) - context.today.weekday()
    return context.today + timedelta(ahead + 7 * weeks)


def _period_boundary(match: re.Match[str], context: DateContext) -> date:
    today, period = context.today, normalize(match["period"])
    first = {
        "week": today - timedelta(today.weekday()),
        "month": today.replace(day=1),
        "year": today.replace(month=1, day=1),
    }[period] + PERIODS[period] * shift(match)
    return (
        first + PERIODS[period] - timedelta(1) if normalize(match[0]).startswith("end") else first
    )


def _offset_rule(sign: int) -> Rule:
    def rule(match: re.Match[str], context: DateContext) -> date:
        start = context.today + timedelta(
            NEAR_DAYS.get(normalize(match.groupdict().get("near")), 0)
        )
        return start + _length(match) * sign

    return rule


def _length(match: re.Match[str]) -> relativedelta:
    amount = _amount(match["count"]) + Fraction(bool(match["half"]), 2)
    period = normalize(match["period"])
    if period == "year":
        amount, period = amount * 12, "month"
    length = PERIODS[period] * _whole(amount)
    if match["more"]:
        length += PERIODS[normalize(match["smaller"])] * _whole(_amount(match["more"]))
    return length


def _amount(words: str) -> Fraction:
    return AMOUNTS.get(normalize(words)) or count(words)


def _whole(amount: Fraction) -> int:
    if amount % 1:
        raise ValueError("a part of a period is no certain day")
    return int(amount)


RULES: dict[str, Rule] = {
    rf"(?:{SHIFT} )?{_WEEKDAY}": _weekday,
    rf"{_WEEKDAY},? (?:of )?{SHIFT} week": _weekday_of_week,
    rf"{SHIFT} week,? (?:on )?{_WEEKDAY}": _weekday_of_week,
    rf"{_WEEKDAY} in {_COUNT} weeks?": _weekday_of_week,
    one_of(NEAR_DAYS): lambda match, context: (
        context.today + timedelta(NEAR_DAYS[normalize(match[0])])
    ),
    rf"{_LENGTH} (?:ago|back)": _offset_rule(-1),
    rf"(?:in|within) {_LENGTH}": _offset_rule(1),
    rf"(?:in )?{_LENGTH} (?:away )?from (?P<near>now|today|tomorrow|yesterday)": _offset_rule(1),
    rf"(?:start|beginning|end) of (?:the )?(?:{SHIFT} )?{_CALENDAR}": _period_boundary,
    rf"(?:since|from) (?P<own>{SHIFT} {_CALENDAR})": _period_boundary,
}
