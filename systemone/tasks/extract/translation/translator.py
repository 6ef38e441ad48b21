"""The two translations of a state: one for its numbers, and one for its dates and times."""

import functools
import re
import unicodedata

from systemone.tasks.extract.mentions.base import MONTHS, WEEKDAYS, one_of, position
from systemone.tasks.extract.translation import chinese, glossaries
from systemone.tasks.extract.translation.locales import Locale
from systemone.tasks.extract.translation.number_words import (
    LANGUAGES,
    chinese_numbers,
    spelled_numbers,
)
from systemone.tasks.extract.translation.text import Rewrite, Translation, rewrites

_HAN = re.compile("[\u4e00-\u9fff]")
_MONTH = f"(?P<month>{one_of(name[:3] for name in MONTHS)})"
_WEEKDAY = f"(?:{one_of(name[:3] for name in WEEKDAYS)},? )?"
_CLOCK = r"(?P<clock>\d\d:\d\d:\d\d)(?:[.,]\d{1,9})?"
_OFFSET = r"(?: ?[-+]\d\d:?\d\d)?"


def _iso_timestamp(match: re.Match[str]) -> str:
    month = match["month"] if match["month"].isdigit() else position(match["month"], MONTHS) + 1
    clock = re.sub(r"(\d\d):?(\d\d):?", r"\1:\2:", match["clock"], count=1)
    return f"{match['year']}-{month:0>2}-{match['day']:0>2}T{clock}"


_TIMESTAMPS = rewrites(
    dict.fromkeys(
        [
            # C's asctime, as git and date(1) print it.
            rf"{_WEEKDAY}{_MONTH} +(?P<day>\d\d?) {_CLOCK}(?: [a-z]{{3,5}})?{_OFFSET}"
            rf" (?P<year>\d{{4}}){_OFFSET}",
            # Web servers' logs and the headers of mail.
            rf"{_WEEKDAY}(?P<day>\d\d?)(?:[-/]| ){_MONTH}(?:[-/]| )(?P<year>\d{{4}})(?::| ){_CLOCK}"
            rf"(?! ?[ap]\.?m){_OFFSET}",
            # iCalendar and the names of files.
            r"(?P<year>[12]\d{3})(?P<month>[01]\d)(?P<day>[0-3]\d)[-T_](?P<clock>\d{6})Z?",
            # SQL and Exif.
            rf"(?P<year>\d{{4}})[-:](?P<month>\d\d)[-:](?P<day>\d\d)(?:_| ){_CLOCK}"
            rf"(?! ?[ap]\.?m)(?:Z|[-+]\d\d:?\d\d(?!:))?",
        ],
        _iso_timestamp,
    )
    | {r"(\d\d?) oh? (\d)": r"\1:0\2"}
)

# Other languages say `cent euros` for a hundred of them.
_BARE_SCALE = rewrites(
    {r"(?<![\da][-\s])(?<!(?:red|and|ion|ter)\s)(?:hundred|thousand|million)": r"1 \g<0>"}
)


def translate_numbers(text: str, locale: Locale) -> Translation:
    """Chinese needs no locale, since no other language could be mistaken for it."""
    text = re.sub(r"(?![0-9])\d", lambda digit: str(unicodedata.decimal(digit[0])), text)
    result = Translation(text).rewritten([*locale.digits, *locale.names])
    if _HAN.search(text):
        result = result.rewritten(chinese.WEEKDAY_NAMES)
        result = result.edited(chinese_numbers(result.text)).rewritten(chinese.AMOUNTS)
    language = locale.language if locale.language in LANGUAGES else "en"
    result = result.edited(spelled_numbers(result.text, language))
    result = result.rewritten([*_glossary(locale.language)[0], *locale.quantities])
    return result if language == "en" else result.rewritten(_BARE_SCALE)


def translate_dates(numbers: Translation, locale: Locale) -> Translation:
    result = numbers.rewritten(_TIMESTAMPS)
    if _HAN.search(result.text):
        result = result.rewritten(chinese.DATES)
    # Without its language's words for `next` and `last`, a weekday would be misread.
    if dates := _glossary(locale.language)[1]:
        result = result.rewritten([*locale.weekdays, *dates])
    return result


@functools.cache
def _glossary(language: str) -> tuple[list[Rewrite], list[Rewrite]]:
    amounts, dates = (it.get(language, {}) for it in (glossaries.AMOUNTS, glossaries.DATES))
    return rewrites(amounts), rewrites(dates)
