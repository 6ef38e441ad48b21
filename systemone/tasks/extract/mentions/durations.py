"""Lengths of time: `90 minutes`, `an hour and a half`, `1h30m`."""

import re
from fractions import Fraction

from systemone.tasks.extract.mentions.base import (
    RANGE,
    Mention,
    drop_overlaps,
    match_before,
    normalize,
    one_of,
    pattern,
)
from systemone.tasks.extract.mentions.digits import COUNT, count
from systemone.tasks.extract.mentions.units import SECONDS

AMOUNTS = {
    "a": Fraction(1),
    "an": Fraction(1),
    "a couple of": Fraction(2),
    "half": Fraction(1, 2),
    "half a": Fraction(1, 2),
    "half an": Fraction(1, 2),
    "a half": Fraction(1, 2),
    "quarter of an": Fraction(1, 4),
    "a quarter of an": Fraction(1, 4),
    "3 quarters of an": Fraction(3, 4),
}
_SIZES = SECONDS | {"m": SECONDS["minute"]}
_PART = (
    rf"(?:(?P<amount>{one_of(AMOUNTS)})(?:-| )(?=[a-z]{{3}})"
    rf"|(?P<count>{COUNT})(?P<half> and a half)?(?:-| ?)(?:(?:business|working|full|more) )?)"
    rf"(?P<unit>{one_of(_SIZES)})(?![a-z])"
    rf"(?: and a (?P<more>half|quarter)(?!(?:-| )(?:of|{one_of(SECONDS)})\b))?"
)
_UNNAMED = re.sub(r"\?P<\w+>", "?:", _PART)
DURATION = rf"{_UNNAMED}(?:,? ?(?:and )?{_UNNAMED}){{0,5}}"
_DURATION = pattern(DURATION)
_START_OF_RANGE = pattern(rf"(?<![\d.,])(?P<count>{COUNT}){RANGE}\Z", whole_words=False)
_ONE_PART = pattern(_PART, whole_words=False)
_NO_DURATION = pattern(r"a second [a-z]+|(?:19|20)\d0s")
_PLACES = (SECONDS["day"], SECONDS["hour"], SECONDS["minute"], SECONDS["second"])
# Each has groups for days, hours, minutes and seconds.
_CLOCKS = [
    pattern(r"()(\d{1,3}):([0-5]\d):([0-5]\d)"),
    pattern(r"()(\d{1,3})h([0-5]\d)()"),
    pattern(r"P(?=T?\d)(?:(\d{1,9})D)?(?:T(?:(\d{1,9})H)?(?:(\d{1,9})M)?(?:(\d{1,9})S)?)?"),
]


def find_durations(text: str) -> list[Mention[Fraction]]:
    """In seconds. Parts add up while their units shrink: `2 days and 3 days` is two mentions."""
    found: list[Mention[Fraction]] = []
    for match in _DURATION.finditer(text):
        if _NO_DURATION.match(text, match.start()):
            continue
        larger = Fraction(0)
        for part in _ONE_PART.finditer(text, *match.span()):
            size, start = _SIZES[part["unit"].lower()], part.start()
            seconds = _amount(part) * size
            if size < larger:
                earlier = found.pop()
                start, seconds = earlier.start, earlier.value + seconds
            elif (low := match_before(_START_OF_RANGE, text, start)) and part["count"]:
                found.append(Mention(*low.span("count"), count(low["count"]) * size))
            found.append(Mention(start, part.end(), seconds))
            larger = size
    for match in (match for clock in _CLOCKS for match in clock.finditer(text)):
        parts = (
            int(digits or 0) * size for digits, size in zip(match.groups(), _PLACES, strict=True)
        )
        found.append(Mention(*match.span(), sum(parts, Fraction(0))))
    return drop_overlaps(found)


def _amount(part: re.Match[str]) -> Fraction:
    amount = count(part["count"]) if part["count"] else AMOUNTS[normalize(part["amount"])]
    more = "half" if part["half"] else normalize(part["more"])
    return amount + {"half": Fraction(1, 2), "quarter": Fraction(1, 4)}.get(more, 0)
