"""Days that are counted from today: `next Friday`, `two weeks ago`."""

import itertools
import re
from datetime import date, timedelta
from fractions import Fraction
from typing import TypeVar

from dateutil.relativedelta import relativedelta

from systemone.tasks.extract.mentions.base import WEEKDAYS, normalize, one_of, position, word_list
from systemone.tasks.extract.mentions.context import (
    SHIFT,
    DateContext,
    Rule,
    shift,
)
from systemone.tasks.extract.mentions.digits import COUNT, count
from systemone.tasks.extract.mentions.durations import AMOUNTS

Day = TypeVar("Day", bound=date)

MAX_BUSINESS_DAYS = 1000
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
LENGTH = (
    rf"{_COUNT}\)? (?:(?P<business>business|working) |calendar |full )?"
    rf"(?P<period>{one_of(PERIODS)})s?(?:(?P<half> and a half)"
    rf"|,? (?:and )?(?P<more>{COUNT}|a) (?!(?P=period))(?P<smaller>day|week|month)s?)?"
)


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
    return _weekday_in(match, context, weeks)


def _weekday_in(match: re.Match[str], context: DateContext, weeks: int) -> date:
    ahead = position(match["weekday"], WEEKDAYS) - context.today.weekday()
    return context.today + timedelta(ahead + 7 * weeks)


def _offset_rule(sign: int) -> Rule:
    def rule(match: re.Match[str], context: DateContext) -> date:
        near = NEAR_DAYS.get(normalize(match.groupdict().get("near")), 0)
        return add_length(context.today + timedelta(near), match, sign)

    return rule


def _deadline(match: re.Match[str], context: DateContext) -> date:
    """`within 30 days` names no day. Its last day answers only a question about a deadline."""
    if not context.asks_for_deadline:
        raise ValueError("a term is no date")
    return add_length(context.today, match, 1)


def add_length(day: Day, match: re.Match[str], sign: int) -> Day:
    """For a match of `LENGTH`. Business days are Monday to Friday, since no holidays are known."""
    amount = _amount(match["count"]) + Fraction(bool(match["half"]), 2)
    period = normalize(match["period"])
    if match["business"]:
        if period != "day" or match["more"] or amount > MAX_BUSINESS_DAYS:
            raise ValueError("it is no count of business days")
        days = (day + timedelta(sign * ahead) for ahead in itertools.count(1))
        weekdays = (it for it in days if it.weekday() < 5)
        return [day, *itertools.islice(weekdays, _whole(amount))][-1]
    if period == "year":
        amount, period = amount * 12, "month"
    length = PERIODS[period] * _whole(amount)
    if match["more"]:
        length += PERIODS[normalize(match["smaller"])] * _whole(_amount(match["more"]))
    return day + length * sign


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
    rf"{_WEEKDAY} after next": lambda match, context: _weekday_in(match, context, 2),
    rf"{LENGTH} (?:ago|back)": _offset_rule(-1),
    rf"in {LENGTH}": _offset_rule(1),
    rf"within {LENGTH}": _deadline,
    rf"(?:in |within )?{LENGTH} (?:away )?from (?P<near>now|today|tomorrow|yesterday)": (
        _offset_rule(1)
    ),
}
