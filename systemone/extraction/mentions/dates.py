"""Days: `2024-03-05`, `the 5th of March`, `next Friday`, `two weeks ago`."""

import contextlib
import re
from collections.abc import Callable, Iterable
from datetime import date, timedelta
from typing import TypeAlias

from dateutil.relativedelta import relativedelta

from systemone.extraction.mentions.base import Mention, longest, one_of, pattern
from systemone.extraction.mentions.numbers import COUNT, count

MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
ORDINALS = [
    "first",
    "second",
    "third",
    "fourth",
    "fifth",
    "sixth",
    "seventh",
    "eighth",
    "ninth",
    "tenth",
    "eleventh",
    "twelfth",
    "thirteenth",
    "fourteenth",
    "fifteenth",
    "sixteenth",
    "seventeenth",
    "eighteenth",
    "nineteenth",
    "twentieth",
]
ORDINALS += [f"twenty-{word}" for word in ORDINALS[:9]] + ["thirtieth", "thirty-first"]
NEAR_DAYS = {"day before yesterday": -2, "yesterday": -1, "last night": -1}
NEAR_DAYS |= dict.fromkeys(
    ["today", "tonight", "this morning", "this afternoon", "this evening"], 0
)
NEAR_DAYS |= {"tomorrow": 1, "day after tomorrow": 2}
SHIFTS = {"last": -1, "past": -1, "previous": -1, "this": 0, "the": 0, "next": 1, "following": 1}
PERIODS = {
    "day": relativedelta(days=1),
    "week": relativedelta(weeks=1),
    "fortnight": relativedelta(weeks=2),
    "month": relativedelta(months=1),
    "year": relativedelta(years=1),
}

_MONTH = rf"(?P<month>{one_of([*MONTHS, 'sept', *(name[:3] for name in MONTHS)])})"
_DAY = rf"(?P<day>\d\d?(?:st|nd|rd|th)?|{one_of(ORDINALS).replace('-', '(?:-| )')})"
_YEAR = r"(?:\.?(?:,? |-)(?P<year>[12]\d{3})|,? (?:of )?(?P<shift>last|this|next) year)?"
_WEEKDAY = rf"(?P<weekday>{one_of([*WEEKDAYS, 'mon', 'tue', 'tues', 'thu', 'thurs', 'fri'])})"
_NAMED = rf"(?:{one_of([*WEEKDAYS, *(name[:3] for name in WEEKDAYS)])},? (?:the )?)?"
_SHIFT = rf"(?P<shift>{one_of(SHIFTS.keys() - {'the'})})"
_LENGTH = rf"(?P<count>{COUNT}|a couple of|a) (?P<period>{one_of(PERIODS)})s?"
_CALENDAR = "(?P<period>week|month|year)"
_PAST = pattern(
    "was|were|did|didn't|had|since|ago|paid|spent|sent|made|bought|took|got|came|went|lost|left"
    "|(?:order|charg|bill|receiv|arriv|plac|purchas|submitt|happen|start|end|open|clos|issu|sign)ed"
)
_FUTURE = pattern("will|shall|due|scheduled|planned|expected|booked|moved|postponed")
_SINCE = r"(?:(?<=\bsince\s)|(?<=\bfrom\s))"
# How far back a sentence is searched for its tense.
SENTENCE_CHARACTERS = 120

Rule: TypeAlias = Callable[[re.Match[str], date], date]


def find_dates(text: str, today: date) -> list[Mention[date]]:
    found = []
    for regex, rule in _RULES:
        for match in regex.finditer(text):
            # No such day: its words still claim their place, or `30th` would pass for 30th February.
            day = None
            with contextlib.suppress(ValueError, OverflowError):
                day = rule(match, today)
            found.append(Mention(*match.span(), day))
    return [Mention(m.start, m.end, m.value) for m in longest(found) if m.value]


def _in_figures(match: re.Match[str], today: date) -> date:
    """Month first with slashes or dashes, day first with dots, unless only the other can be."""
    first, second, year = int(match["first"]), int(match["second"]), int(match["year"])
    day_first = first > 12 or (match["mark"] == "." and second <= 12)
    if len(match["year"]) == 2:
        year = today.year + (year - today.year + 80) % 100 - 80
    return date(year, second, first) if day_first else date(year, first, second)


def _with_month(match: re.Match[str], today: date) -> date:
    month, day = _index(MONTHS, match["month"]) + 1, _day(match)
    if match["year"] or match["shift"]:
        return date(int(match["year"] or today.year + _shift(match)), month, day)
    return _nearest(match, today, ((today.year + n, month, day) for n in range(-8, 9)))


def _day_alone(match: re.Match[str], today: date) -> date:
    months = [_shift(match)] if match["shift"] else range(-2, 3)
    firsts = [today + relativedelta(months=n) for n in months]
    if match["shift"]:
        return firsts[0].replace(day=_day(match))
    return _nearest(match, today, ((first.year, first.month, _day(match)) for first in firsts))


def _weekday(match: re.Match[str], today: date) -> date:
    ahead = _index(WEEKDAYS, match["weekday"]) - today.weekday()
    word = (match["shift"] or "").lower()
    if word in ("next", "following"):
        return today + timedelta(ahead + 7)
    if _shift(match) < 0 or _is_past(match):
        return today - timedelta(-ahead % 7 or (0 if word == "this" else 7))
    return today + timedelta(ahead % 7 or (0 if word == "this" else 7))


def _weekday_of_week(match: re.Match[str], today: date) -> date:
    weeks = _count(match) if "count" in match.groupdict() else _shift(match)
    return today + timedelta(_index(WEEKDAYS, match["weekday"]) - today.weekday() + 7 * weeks)


def _edge(match: re.Match[str], today: date) -> date:
    period = match["period"].lower()
    first = {
        "week": today - timedelta(today.weekday()),
        "month": today.replace(day=1),
        "year": today.replace(month=1, day=1),
    }[period] + PERIODS[period] * _shift(match)
    at_end = match[0].lower().startswith("end")
    return first + PERIODS[period] - timedelta(1) if at_end else first


def _away(sign: int) -> Rule:
    return lambda match, today: today + PERIODS[match["period"].lower()] * (sign * _count(match))


def _nearest(match: re.Match[str], today: date, days: Iterable[tuple[int, int, int]]) -> date:
    """The last of these days in a sentence about the past, else the next."""
    real = []
    for day in days:
        with contextlib.suppress(ValueError):
            real.append(date(*day))
    if _is_past(match):
        return max(day for day in real if day <= today)
    return min(day for day in real if day >= today)


def _is_past(match: re.Match[str]) -> bool:
    before = match.string[max(0, match.start() - SENTENCE_CHARACTERS) : match.start()]
    sentence = re.split(r"[.?!]\s|\n", before)[-1]
    return bool(_PAST.search(sentence)) and not _FUTURE.search(sentence)


def _index(names: list[str], word: str) -> int:
    return [name[:3] for name in names].index(word[:3].lower())


def _day(match: re.Match[str]) -> int:
    word = "-".join(match["day"].lower().split()) or "first"
    return ORDINALS.index(word) + 1 if word in ORDINALS else int(word.rstrip("stndrh"))


def _shift(match: re.Match[str]) -> int:
    return SHIFTS.get((match["shift"] or "").lower(), 0)


def _count(match: re.Match[str]) -> int:
    words = match["count"].lower().split()
    amount = 1 if words == ["a"] else 2 if "couple" in words else count(match["count"])
    if amount % 1:
        raise ValueError("a part of a period is no certain day")
    return int(amount)


_SOURCES: dict[str, Rule] = {
    r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:T(?=\d)[\d:]{5,8}Z?)?": lambda match, _: date(
        int(match[1]), int(match[2]), int(match[3])
    ),
    r"(?<!\.)(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)(?P<year>\d{4}|\d\d)": (
        _in_figures
    ),
    rf"{_NAMED}{_DAY}(?:-| (?:of )?){_MONTH}{_YEAR}": _with_month,
    rf"{_NAMED}{_MONTH}\.? (?:the )?{_DAY}{_YEAR}": _with_month,
    rf"{_NAMED}(?P<day>\d\d?(?:st|nd|rd|th))(?: (?:of )?{_SHIFT} month)?": _day_alone,
    rf"(?:{_SHIFT} )?{_WEEKDAY}": _weekday,
    rf"{_WEEKDAY},? (?:of )?{_SHIFT} week": _weekday_of_week,
    rf"{_SHIFT} week,? (?:on )?{_WEEKDAY}": _weekday_of_week,
    rf"{_WEEKDAY} in (?P<count>{COUNT}|a) weeks?": _weekday_of_week,
    one_of(NEAR_DAYS): lambda match, today: (
        today + timedelta(NEAR_DAYS[" ".join(match[0].lower().split())])
    ),
    rf"{_LENGTH} (?:ago|back)": _away(-1),
    rf"(?:in|within) {_LENGTH}": _away(1),
    rf"(?:in )?{_LENGTH} (?:away )?from (?:now|today)": _away(1),
    rf"(?:start|beginning|end) of (?:(?P<shift>{one_of(SHIFTS)}) )?{_CALENDAR}": _edge,
    rf"{_SINCE}{_SHIFT} {_CALENDAR}": _edge,
    rf"{_SINCE}(?P<month>{one_of(MONTHS)})(?P<day>){_YEAR}": _with_month,
}
_RULES = [(pattern(source), rule) for source, rule in _SOURCES.items()]
