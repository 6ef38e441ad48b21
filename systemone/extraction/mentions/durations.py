"""Lengths of time: `90 minutes`, `an hour and a half`, `1h30m`."""

import re
from fractions import Fraction

from systemone.extraction.mentions.base import Mention, one_of, pattern
from systemone.extraction.mentions.numbers import COUNT, count
from systemone.extraction.mentions.units import SECONDS

AMOUNTS = {
    "a": Fraction(1),
    "an": Fraction(1),
    "a couple of": Fraction(2),
    "half a": Fraction(1, 2),
    "half an": Fraction(1, 2),
    "a half": Fraction(1, 2),
    "quarter of an": Fraction(1, 4),
    "a quarter of an": Fraction(1, 4),
    "three quarters of an": Fraction(3, 4),
}
_SIZES = SECONDS | {"m": SECONDS["minute"]}
_PART = (
    rf"(?:(?P<amount>{one_of(AMOUNTS)})(?:-| )(?=[a-z]{{3}})"
    rf"|(?P<count>{COUNT})(?P<half> and a half)?(?:-| ?)(?:(?:business|working|full|more) )?)"
    rf"(?P<unit>{one_of(_SIZES)})(?![a-z])(?P<more> and a half(?!(?:-| ){one_of(SECONDS)}\b))?"
)
_UNNAMED = re.sub(r"\?P<\w+>", "?:", _PART)
_DURATION = pattern(rf"{_UNNAMED}(?:,? ?(?:and )?{_UNNAMED}){{0,5}}")
_ONE_PART = re.compile(_PART.replace(" ?", r"\s*").replace(" ", r"\s+"), re.IGNORECASE | re.ASCII)


def find_durations(text: str) -> list[Mention[Fraction]]:
    """In seconds. Parts add up while their units shrink: `2 days and 3 days` is two mentions."""
    found: list[Mention[Fraction]] = []
    for match in _DURATION.finditer(text):
        larger = Fraction(0)
        for part in _ONE_PART.finditer(text, *match.span()):
            size, start = _SIZES[part["unit"].lower()], part.start()
            seconds = _amount(part) * size
            if size < larger:
                earlier = found.pop()
                start, seconds = earlier.start, earlier.value + seconds
            found.append(Mention(start, part.end(), seconds))
            larger = size
    return found


def _amount(part: re.Match[str]) -> Fraction:
    if part["count"]:
        amount = count(part["count"])
    else:
        amount = AMOUNTS[" ".join(part["amount"].lower().split())]
    return amount + (Fraction(1, 2) if part["half"] or part["more"] else 0)
