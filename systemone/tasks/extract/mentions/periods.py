"""A day's place in a week, month, quarter or year: `the end of April`, `the last Friday of May`."""

import re
from datetime import date, timedelta

from dateutil.relativedelta import relativedelta

from systemone.tasks.extract.mentions.base import MONTHS, WEEKDAYS, normalize, one_of, position
from systemone.tasks.extract.mentions.context import SHIFT, DateContext, Rule, shift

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


def days_of(match: re.Match[str], context: DateContext) -> list[date]:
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
    return days_of(match, context)[-1 if normalize(match.groupdict().get("end")) else 0]


def _nth_day(match: re.Match[str], context: DateContext) -> date:
    days, kind = days_of(match, context), normalize(match["kind"])
    if kind in WEEKDAYS:
        days = [day for day in days if day.weekday() == WEEKDAYS.index(kind)]
    elif kind != "day":
        days = [day for day in days if day.weekday() < 5]
    return days[PLACES[normalize(match["place"])]]


RULES: dict[str, Rule] = {
    rf"(?:start|beginning|(?P<end>end|close)) of {_PERIOD}": _boundary,
    rf"(?:{SHIFT} )?(?P<period>month|quarter|year)(?:-| )(?P<end>end)": _boundary,
    rf"(?P<place>{one_of(PLACES)}) {_KIND} (?:of|in) {_PERIOD}": _nth_day,
    rf"(?:since|from) (?P<own>{SHIFT} (?P<period>week|month|year))": _boundary,
}
