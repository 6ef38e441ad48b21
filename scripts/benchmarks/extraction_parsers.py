"""Our rules for numbers, dates and times, beside the libraries that do the same job.

A parser scores on a text if the right value is among those that it finds. No model is needed.
The libraries are not all dependencies of the project, so install them first:
pip install --pre dateparser price-parser recognizers-text-suite "emoji<2"
"""

import argparse
import contextlib
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import date, datetime
from pathlib import Path
from typing import Any, NamedTuple

import cn2an
import recognizers_suite
from babel.numbers import parse_decimal
from dateparser.search import search_dates
from extraction_data import TODAY, TYPES, messages
from price_parser import Price
from text_to_num import alpha2digit

from systemone.tasks.extract.mentions.finder import MentionFinder
from systemone.tasks.extract.mentions.locales import load_locale
from systemone.tasks.extract.mentions.relative_days import DateContext

PHRASES = Path(__file__).parents[2] / "tests/tasks/extract/phrases.txt"
CULTURES = {"en": "en-us", "fr": "fr-fr", "es": "es-es", "zh": "zh-cn"}
DIGITS = r"-?\d+(?:[.,'\s]\d+)*"


class Case(NamedTuple):
    group: str
    kind: str
    locale: str
    text: str
    today: date
    value: Any

    @property
    def language(self) -> str:
        return self.locale[:2] or "en"


def phrases() -> Iterator[Case]:
    for line in PHRASES.read_text().splitlines()[1:]:
        kind, locale, text, value = (part.strip() for part in line.split("|"))
        if kind == "duration":
            continue
        group = f"{'Locale' if locale else 'Phrase'} {'numbers' if kind == 'number' else 'dates'}"
        right = float(value) if kind == "number" else value
        yield Case(group, kind, locale, text, date(2026, 3, 4), right)


def nlupp(data: Path, *, held_out: bool) -> Iterator[Case]:
    for text, values in messages(data, 10_000, held_out=held_out).items():
        for name, value in values.items():
            if (kind := TYPES[name]) != "text":
                yield Case(f"NLU++ {kind}s", kind, "", text, date.fromisoformat(TODAY), value)


def ours(case: Case) -> list[Any]:
    finder = MentionFinder(case.text, load_locale(case.locale or None))
    values = [it.value for it in finder.find(case.kind, DateContext(case.today)) if not it.partial]
    return [float(v) if case.kind == "number" else v.isoformat() for v in values]


def recognizers(case: Case) -> list[Any]:
    culture = CULTURES[case.language]
    if case.kind == "number":
        found = recognizers_suite.recognize_number(case.text, culture, False)
        found += recognizers_suite.recognize_currency(case.text, culture, False)
        values = (result.resolution["value"] for result in found if result.resolution)
        return [float(value.replace(",", ".")) for value in values if value]
    now = datetime.combine(case.today, datetime.min.time())
    found = recognizers_suite.recognize_datetime(case.text, culture, reference=now)
    readings = [value for it in found if it.resolution for value in it.resolution["values"]]
    texts = [reading.get(key, "") for reading in readings for key in ("value", "start", "end")]
    return [part for text in texts for part in (text.replace(" ", "T"), *text.split())]


def dateparser(case: Case) -> list[Any]:
    now = datetime.combine(case.today, datetime.min.time())
    found = []
    for side in ("past", "future"):
        settings = {"RELATIVE_BASE": now, "PREFER_DATES_FROM": side}
        found += search_dates(case.text, [case.language], settings) or []
    moments = [moment.replace(tzinfo=None).isoformat() for _, moment in found]
    return [part for moment in moments for part in (moment, *moment.split("T"))]


def babel(case: Case) -> list[Any]:
    locale = (case.locale or "en").replace("-", "_")
    return [float(parse_decimal(digits, locale)) for digits in re.findall(DIGITS, case.text)]


def number_words(case: Case) -> list[Any]:
    if case.language == "zh":
        return babel(case._replace(text=cn2an.transform(case.text)))
    return babel(case._replace(text=alpha2digit(case.text, case.language, 0)))


NUMBERS, DATES = {"number"}, {"date", "time", "datetime"}
PARSERS: dict[str, tuple[Callable[[Case], list[Any]], set[str]]] = {
    "systemone": (ours, NUMBERS | DATES),
    "Recognizers-Text": (recognizers, NUMBERS | DATES),
    "dateparser": (dateparser, DATES),
    "price-parser": (lambda case: [Price.fromstring(case.text).amount_float], NUMBERS),
    "Babel": (babel, NUMBERS),
    "text2num or cn2an, then Babel": (number_words, NUMBERS),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with NLU++'s banking.jsonl")
    parser.add_argument("--development", action="store_true", help="use the even rows")
    parser.add_argument("--parsers", nargs="+", choices=PARSERS, default=PARSERS)
    options = parser.parse_args()
    cases = [*nlupp(options.data, held_out=not options.development), *phrases()]
    totals = Counter(case.group for case in cases)
    print("| Parser |", " | ".join(f"{g} ({n})" for g, n in totals.items()), "| CPU ms a text |")
    for name in options.parsers:
        find, kinds = PARSERS[name]
        tried = [case for case in cases if case.kind in kinds]
        right, started = Counter(), time.process_time()
        for case in tried:
            with contextlib.suppress(Exception):  # a library's crash counts as a miss
                right[case.group] += case.value in find(case)
        ms = 1000 * (time.process_time() - started) / len(tried)
        groups = {case.group for case in tried}
        cells = [str(right[group]) if group in groups else "" for group in totals]
        print(f"| {name} |", " | ".join(cells), f"| {ms:.1f} |", flush=True)


if __name__ == "__main__":
    main()
