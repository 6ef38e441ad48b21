"""Days that count from today or from another day, and the context that resolves them.

Such as `next Friday`, `two weeks ago`, `the end of April` and `30 days after 10 March`.
"""

import contextlib
import itertools
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from fractions import Fraction
from typing import Any, TypeAlias, TypeVar

from dateutil.relativedelta import relativedelta
from msgspec import Struct
from msgspec.structs import replace

from systemone.tasks.extract.mentions.base import (
    COUNT,
    MONTHS,
    WEEKDAYS,
    Mention,
    count,
    match_before,
    normalize,
    one_of,
    pattern,
    position,
    word_list,
)
from systemone.tasks.extract.mentions.numbers import AMOUNTS, DURATION, find_durations

T = TypeVar("T")
Day = TypeVar("Day", bound=date)

SHIFTS = {"last": -1, "past": -1, "previous": -1, "this": 0, "next": 1, "following": 1}
SHIFT = f"(?P<shift>{one_of(SHIFTS)})"
# How far a sentence is searched for its tense, either way.
SENTENCE_CHARACTERS = 120

_PAST = pattern(
    "was|were|did|didn't|had|since|ago|paid|spent|sent|made|bought|took|got|came|went|lost|left"
    "|met|saw|broke|spoke|wrote|(?:order|charg|bill|receiv|arriv|plac|purchas|submitt|happen"
    "|start|end|open|clos|issu|sign|call|shipp|fail|crash|stopp|join)ed"
)
_FUTURE = pattern(
    "will|[a-z]+'ll|shall|should|can|need|want|due|deadline|expires?"
    "|scheduled|planned|expected|booked|moved|postponed"
)
# In a question. The first asks for a day that has passed, even in the present tense.
_ORIGIN = pattern("(?:issue|invoice|order|purchase|birth) date|date of (?:issue|purchase|birth)")
_DEADLINE = pattern(
    "by (?:when|wh[a-z]+ da[a-z]+)|latest|until|pay[a-z]*|deliver[a-z]*|arriv[a-z]*"
)
_SENTENCE_END = re.compile(r"[.?!]\s|\n")


class DateContext(Struct, frozen=True):
    today: date
    # The tense of a sentence that has none: the question's. None where that has none either.
    past: bool | None = None
    asks_for_deadline: bool = False
    # As in `Locale`.
    date_order: str | None = None

    @classmethod
    def of(cls, today: date, question: str) -> "DateContext":
        past = tense(question)
        if past is None and _ORIGIN.search(question):
            past = True
        deadline = past is False or (not past and bool(_DEADLINE.search(question)))
        return cls(today, past, deadline)

    def is_past(self, match: re.Match[str]) -> bool | None:
        """The words before the match decide, or else those after it."""
        text, (start, end) = match.string, match.span()
        before = _SENTENCE_END.split(text[max(0, start - SENTENCE_CHARACTERS) : start])[-1]
        after = _SENTENCE_END.split(text[end : end + SENTENCE_CHARACTERS])[0]
        return next((t for t in (tense(before), tense(after)) if t is not None), self.past)


# The day that a match stands for. Raises ValueError where there is no such day.
Rule: TypeAlias = Callable[[re.Match[str], DateContext], date]


def tense(words: str) -> bool | None:
    """True for the past and False for the future, by the last word that shows a tense."""
    marks = [
        (m.start(), regex is _PAST) for regex in (_PAST, _FUTURE) for m in regex.finditer(words)
    ]
    return max(marks)[1] if marks else None


def shift(match: re.Match[str], group: str = "shift") -> int:
    return SHIFTS.get(normalize(match[group]), 0)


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
        return _add_length(context.today + timedelta(near), match, sign)

    return rule


def _deadline(match: re.Match[str], context: DateContext) -> date:
    """`within 30 days` names no day. Its last day answers only a question about a deadline."""
    if not context.asks_for_deadline:
        raise ValueError("a term is no date")
    return _add_length(context.today, match, 1)


def _add_length(day: Day, match: re.Match[str], sign: int) -> Day:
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


# A day's place in a week, month, quarter or year.
MONTH = rf"(?P<month>{one_of([*MONTHS, 'sept', *(name[:3] for name in MONTHS)])})"
FULL_YEAR = r"(?:1[6-9]|2[01])\d\d"
PLACES = {"first": 0, "second": 1, "third": 2, "fourth": 3, "fifth": 4, "last": -1, "final": -1}
PLACES |= {"1st": 0, "2nd": 1, "3rd": 2, "4th": 3, "5th": 4, "second last": -2, "penultimate": -2}
PLACES |= {"second to last": -2, "second-to-last": -2}
_MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}

_OF_YEAR = rf"(?:,? (?:of )?(?:(?P<year>{FULL_YEAR})|(?P<year_shift>last|this|next) year))?"
_PERIOD = (
    rf"(?:the )?(?:{SHIFT} )?(?:(?P<period>week|month|quarter|year)"
    rf"|(?:(?:month of )?{MONTH}|q(?P<quarter>[1-4])){_OF_YEAR}|(?P<alone>{FULL_YEAR}))"
)
_KIND = rf"(?P<kind>{one_of(WEEKDAYS)}|(?:business |working |week ?)?day)"


def _days_of(match: re.Match[str], context: DateContext) -> list[date]:
    """Every day of the period that the match names."""
    today, parts = context.today, match.groupdict()
    if (period := normalize(parts.get("period"))) == "week":
        first = today + timedelta(7 * shift(match) - today.weekday())
        return [first + timedelta(days) for days in range(7)]
    if period:
        months = _MONTHS_IN[period]
        first = today.replace(month=(today.month - 1) // months * months + 1, day=1)
        first += relativedelta(months=months * shift(match))
    elif parts["alone"]:
        first, months = date(int(parts["alone"]), 1, 1), 12
    else:
        quarter = int(parts["quarter"] or 0)
        month = 3 * quarter - 2 if quarter else position(parts["month"], MONTHS) + 1
        months = 3 if quarter else 1
        first = date(_year_of(match, context, month, months), month, 1)
    length = (first + relativedelta(months=months) - first).days
    return [first + timedelta(days) for days in range(length)]


def _year_of(match: re.Match[str], context: DateContext, month: int, months: int) -> int:
    today = context.today
    if match["year"]:
        return int(match["year"])
    if match["year_shift"]:
        return today.year + shift(match, "year_shift")
    has_begun, has_ended = month <= today.month, month + months <= today.month
    if shift(match):
        return today.year + (has_begun if shift(match) > 0 else has_ended - 1)
    if not match["shift"] and context.is_past(match):
        return today.year - (not has_begun)
    # The month or quarter that has just ended is more often meant than the one in a year.
    return today.year + (has_ended and month + months < today.month and not match["shift"])


def _boundary(match: re.Match[str], context: DateContext) -> date:
    return _days_of(match, context)[-1 if normalize(match.groupdict().get("end")) else 0]


def _nth_day(match: re.Match[str], context: DateContext) -> date:
    days, kind = _days_of(match, context), normalize(match["kind"])
    if kind in WEEKDAYS:
        days = [day for day in days if day.weekday() == WEEKDAYS.index(kind)]
    elif kind != "day":
        days = [day for day in days if day.weekday() < 5]
    return days[PLACES[normalize(match["place"])]]


# A day or a time that counts from another.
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


def _shift_time(moment: Any, seconds: Fraction) -> Any:
    if isinstance(moment, time):
        return _shift_time(datetime.combine(date(2000, 1, 2), moment), seconds).time()
    return moment + timedelta(seconds=round(seconds))


def _is_offset(match: re.Match[str] | None) -> bool:
    """`for 12 months from 1 April` gives a term's first day, and not its last."""
    return match is not None and not (match["term"] and normalize(match["way"]) == "from")


def _shifted(
    anchor: Mention[T], match: re.Match[str], shift: Callable[[T, re.Match[str]], T]
) -> Mention[T]:
    start, end = anchor.start, max(anchor.end, match.end())
    if match.start() < start:
        start = match.start("own")
    whole = replace(anchor, start=start, end=end, alias_spans=(), anchor=anchor.anchor or anchor)
    with contextlib.suppress(ValueError, OverflowError):
        other = anchor.alternative and shift(anchor.alternative, match)
        return replace(whole, value=shift(anchor.value, match), alternative=other)
    return replace(whole, alternative=None, partial=True)


def _shift_day(day: Day, match: re.Match[str]) -> Day:
    sign = _sign(match)
    if not (name := normalize(match.groupdict().get("weekday"))):
        return _add_length(day, match, sign)
    days = 1 if name == "day" else (sign * (WEEKDAYS.index(name) - day.weekday())) % 7 or 7
    return day + timedelta(sign * days)


def _sign(match: re.Match[str]) -> int:
    return -1 if normalize(match["way"]) in EARLIER else 1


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
    rf"(?:start|beginning|(?P<end>end|close)) of {_PERIOD}": _boundary,
    rf"(?:{SHIFT} )?(?P<period>month|quarter|year)(?:-| )(?P<end>end)": _boundary,
    rf"(?P<place>{one_of(PLACES)}) {_KIND} (?:of|in) {_PERIOD}": _nth_day,
    rf"(?:since|from) (?P<own>{SHIFT} (?P<period>week|month|year))": _boundary,
}
