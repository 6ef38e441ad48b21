"""What all the rules share: the `Mention` type, helpers for their patterns, units and digits."""

import re
import unicodedata
from collections.abc import Iterable
from fractions import Fraction
from typing import Generic, TypeVar

from msgspec import Struct

T = TypeVar("T")

MONTHS = [
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
]
WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
# What joins the two ends of a range of numbers.
RANGE = r"(?: ?[-\u2013~到至] ?| (?:to|and|or) )"
# How far the words that change a mention's value may stand from it.
MAX_CONTEXT_CHARACTERS = 64
# With the spaces that do not break, which calendars and spreadsheets put before `PM` and `€`.
BLANK = "[\\s\u00a0\u2009\u202f]"


class Mention(Struct, Generic[T], frozen=True):
    """Words of a text, and the value that they stand for."""

    start: int
    end: int
    value: T
    # Other spans that select it: `5` and `$5` for `5 dollars`.
    alias_spans: tuple[tuple[int, int], ...] = ()
    # The other reading of an ambiguous phrase: 3 May for `03/05/2024`.
    alternative: T | None = None
    # Whether the rules understood only a part of the phrase, so that `value` cannot be trusted.
    partial: bool = False
    # The mention that this one counts from: `10 March` in `30 days after 10 March`.
    anchor: "Mention[T] | None" = None
    # For a time: its zone's offset from UTC, or the zone's name where that gives no one offset.
    time_zone: str | None = None

    def contains(self, start: int, end: int) -> bool:
        return self.start <= start and end <= self.end


def pattern(source: str, *, whole_words: bool = True) -> re.Pattern[str]:
    """Matches in any case. A space in `source` stands for a short run of blanks."""
    source = source.replace(" ?", BLANK + "{0,3}").replace(" ", BLANK + "{1,3}")
    if whole_words:
        source = rf"(?<![a-z\d])(?:{source})(?![a-z\d])"
    # ASCII, or a long s would match `s` and then be missing from a table of words.
    return re.compile(source, re.IGNORECASE | re.ASCII)


def match_before(regex: re.Pattern[str], text: str, offset: int) -> re.Match[str] | None:
    """For a pattern that ends in `\\Z`, its longest match that ends at `offset`."""
    return regex.search(text, max(0, offset - MAX_CONTEXT_CHARACTERS), offset)


def word_list(words: str) -> list[str]:
    return words.split()


def one_of(words: Iterable[str]) -> str:
    return f"(?:{'|'.join(sorted(words, key=lambda word: (-len(word), word)))})"


def normalize(words: str | None) -> str:
    """Lower case with single spaces, as in the lookup tables."""
    return " ".join((words or "").lower().split())


def position(word: str, names: list[str]) -> int:
    """Of a name or its abbreviation."""
    return [name[:3] for name in names].index(word[:3].lower())


def mention_span(match: re.Match[str]) -> tuple[int, int]:
    """A pattern that needs more than a mention's own words has those in the group `own`."""
    return match.span("own" if "own" in match.re.groupindex else 0)


def drop_overlaps(mentions: Iterable[Mention[T]]) -> list[Mention[T]]:
    """In order. Of two that overlap the earlier is kept, then the longer, then the first given."""
    kept: list[Mention[T]] = []
    for mention in sorted(mentions, key=lambda mention: (mention.start, -mention.end)):
        if not kept or mention.start >= kept[-1].end:
            kept.append(mention)
    return kept


# The units that are converted: of time, length, mass and volume, and cents.
DAY = 86_400


def _sizes(sizes: dict[str, str | int]) -> dict[str, Fraction]:
    """A name that ends in `+` is also taken with an s."""
    return {
        spelling: Fraction(size)
        for names, size in sizes.items()
        for name in names.split()
        for spelling in (name.removesuffix("+"), name.replace("+", "s"))
    }


SECONDS = _sizes(
    {
        "ms millisecond+": "0.001",
        "s sec+ second+": 1,
        "min+ minute+": 60,
        "h hr+ hour+": 3600,
        "d day+ night+": DAY,
        "w wk+ week+": 7 * DAY,
        "fortnight+": 14 * DAY,
        "mo month+": 365 * DAY // 12,
        "y yr+ year+": 365 * DAY,
        "decade+": 3650 * DAY,
    }
)
METRES = _sizes(
    {
        "mm millimetre+ millimeter+": "0.001",
        "cm centimetre+ centimeter+": "0.01",
        "m metre+ meter+": 1,
        "km kilometre+ kilometer+": 1000,
        "inch inches": "0.0254",
        "ft foot feet": "0.3048",
        "yd yard+": "0.9144",
        "mi mile+": "1609.344",
    }
)
GRAMS = _sizes(
    {
        "mg milligram+": "0.001",
        "g gram+": 1,
        "kg kilo+ kilogram+": 1000,
        "tonne+": 1_000_000,
        "oz ounce+": "28.349523125",
        "lb+ pound+": "453.59237",
    }
)
LITRES = _sizes({"ml millilitre+ milliliter+": "0.001", "cl": "0.01", "l litre+ liter+": 1})
# One currency is never turned into another.
MONEY = _sizes({"cent+ pence": "0.01", "dollar+ usd euro+ eur pound+ gbp buck+ quid": 1})
KINDS = (SECONDS, METRES, GRAMS, LITRES, MONEY)
UNIT = one_of(name for kind in KINDS for name in kind)


CURRENCY_SIGN = "[$£¥\u20a0-\u20c0]"
_CODES = word_list(
    "usd eur gbp chf jpy cny rmb inr cad aud nzd hkd sgd sek nok dkk pln czk brl mxn zar aed "
    "rs kr zł"
)
# Other codes, such as `PEN` and `CUP`, are also words. They count only after a minus sign.
_RARE_CODE = r"(?<=[-\u2212\u2013])(?-i:[A-Z]{3}|R[Mp]?|Fr|Kč|Ft)(?![a-z])"
_CODE = rf"(?:{one_of(_CODES)}(?![a-z])|{_RARE_CODE})(?:\.(?= ?\d))?"
CURRENCY = rf"(?:(?-i:[A-Z]{{0,3}}){CURRENCY_SIGN}|{_CODE})"


def conversion(given: str | None, wanted: str | None, default: int = 1) -> Fraction:
    """The factor from one unit to the other, or `default` where they are not of one kind."""
    given, wanted = (given or "").lower(), (wanted or "").strip().lower()
    for kind in KINDS:
        if given in kind and wanted in kind:
            return kind[given] / kind[wanted]
    return Fraction(default)


# Of a whole number, and of decimals. The patterns are bounded, so that they take linear time.
MAX_DIGITS = 64
_DIGIT_RUN = rf"\d{{1,{MAX_DIGITS}}}"
GROUPS = f"{{1,{MAX_DIGITS // 3}}}"
# Numbers in digits, with any of the usual separators: `1,250.50`, `1.250,50`, `1½`.
FRACTION_SIGNS = "½¼¾⅓⅔⅛⅜⅝⅞"
_SMALL_SCALES = {"dozen": 12, "hundred": 100, "thousand": 1000}
_FORMS = (
    # `4/5` is more often a rating or a day, so only halves to quarters and inches are fractions.
    r"(?:\d{1,9} )?(?<!/)(?:1/[234]|2/3|3/4|\d\d?/(?:8|16|32)(?=(?:-| ?)(?:in|\x22)))(?![/\d])",
    rf"(?:\d{{1,9}} ?)?[{FRACTION_SIGNS}]",
    rf"[1-9]\d{{0,2}}(?:,\d\d){{0,9}}(?:,\d{{3}}){GROUPS}(?:\.{_DIGIT_RUN})?",
    rf"\d{{1,3}}(?:\.\d{{3}}){GROUPS},\d{{1,2}}|\d{{1,3}}\.\d{{3}}(?:\.\d{{3}}){GROUPS}",
    rf"\d{{1,3}}(?:['\u2019\u00a0\u2009\u202f]\d{{3}}){GROUPS}(?:\.{_DIGIT_RUN}|,\d{{1,2}})?",
    # `120 135` is two numbers, so a plain space groups only with a further sign.
    rf"\d{{1,3}}(?:\x20\d{{3}}){GROUPS}(?:,\d\d|(?<=\x200\d\d)|(?= ?{CURRENCY_SIGN}(?!\d)))",
    # In a row of CSV, the commas around `2,35` are not decimal.
    rf"(?<![\da-z],)(?:0,{_DIGIT_RUN}|{_DIGIT_RUN},\d{{1,2}})(?![.,]\d)",
    rf"{_DIGIT_RUN}(?:\.{_DIGIT_RUN})?(?:e[-+]?\d{{1,2}})?|\.{_DIGIT_RUN}",
)
DIGITS = rf"(?:(?:{'|'.join(_FORMS)})(?!\d))"
# A number with more digits than `DIGITS` takes.
TOO_LONG = re.compile(
    rf"(?<!\d)(?:(?:\d+(?:,\d{{3}}){GROUPS}\.|\d+[.,])?\d{{{MAX_DIGITS + 1},}}"
    rf"|\d{{1,3}}(?:[.,'\u2019\u00a0\u2009\u202f]\d{{3}}){{{MAX_DIGITS // 3 + 1},}})(?:[.,]\d+)?"
)
# How many days or hours.
COUNT = rf"(?:(?:{DIGITS}|a) (?:{'|'.join(_SMALL_SCALES)})|{DIGITS})"


def count(text: str) -> Fraction:
    """The value of a match of `COUNT` or `DIGITS`."""
    *amount, last = text.lower().split()
    if last in _SMALL_SCALES:
        return _SMALL_SCALES[last] * (Fraction(1) if amount == ["a"] else count(" ".join(amount)))
    if text[-1] in FRACTION_SIGNS:
        return int(text[:-1] or 0) + Fraction(unicodedata.numeric(text[-1])).limit_denominator(8)
    if "/" in text:
        return sum(map(Fraction, text.split()), Fraction(0))
    text = re.sub(r"[\s'\u2019]", "", text)
    if re.search(r",\d\d?$|^0,", text) or text.count(".") > 1:  # 1.250,50 and 1.000.000
        return Fraction(text.replace(".", "").replace(",", "."))
    return Fraction(text.replace(",", ""))
