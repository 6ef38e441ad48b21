"""Parses a date or time label, and refuses one that could be read in two ways."""

import datetime
import re
import warnings
from collections.abc import Iterable

from dateutil import parser

from systemone.fit.evals.labels import LabelError

FORMS = {"date": "%Y-%m-%d", "time": "%H:%M:%S", "datetime": "%Y-%m-%dT%H:%M:%S"}
EXAMPLE = datetime.datetime(2024, 3, 15, 14, 30)
# Two defaults that differ in every part reveal a part that the label leaves out.
DEFAULTS = (datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 3))
# An ISO date that has lost its century.
SHORT_ISO = re.compile(r"\d\d-\d\d-\d\d\b")
YEAR_LAST = re.compile(r"(?<![\d./:-])(\d\d?)([./-]) ?(\d\d?)\2 ?(?:\d{4}|\d\d)(?!\d)")


class DateParser:
    """A label such as `15.03.2026` shows that its column puts the day first."""

    def __init__(self, kind: str, column: Iterable[str] = ()) -> None:
        self._kind = kind
        day_first = set()
        for text in column:
            if (match := YEAR_LAST.search(text)) and not SHORT_ISO.match(match[0]):
                first, second = int(match[1]), int(match[3])
                if (first > 12) != (second > 12):
                    day_first.add(first > 12)
        self._day_first = day_first or {True, False}

    def __call__(self, label: str) -> str:
        text, form = label.strip(), FORMS[self._kind]
        is_iso = re.match(r"\d{4}\D|\d{8}", text)
        orders = [(day_first, False) for day_first in ([False] if is_iso else self._day_first)]
        if SHORT_ISO.match(text):
            orders.append((False, True))
        try:
            with warnings.catch_warnings(action="ignore"):  # about names of time zones
                parsed = {
                    parser.parse(text, default=default, dayfirst=day, yearfirst=year).strftime(form)
                    for default in DEFAULTS
                    for day, year in orders
                }
        except (ValueError, OverflowError):
            parsed = set()
        # Bare digits parse as a day, which leaves the default's midnight.
        lacks_time = self._kind == "time" and not re.search(r"(?i):|\d\s*[ap]\.?m", text)
        if len(parsed) != 1 or lacks_time:
            example = EXAMPLE.strftime(form)
            raise LabelError(f"is not an unambiguous {self._kind}; write it as {example}")
        return parsed.pop()
