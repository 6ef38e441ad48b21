"""Numbers in digits or in words: `1,250.50`, `1.5k`, `two hundred and five`."""

import re
from fractions import Fraction

from systemone.extraction.mentions.base import Mention, one_of, pattern
from systemone.extraction.mentions.units import UNIT, conversion

SMALL = {
    word: value
    for value, word in enumerate(
        [
            "zero",
            "one",
            "two",
            "three",
            "four",
            "five",
            "six",
            "seven",
            "eight",
            "nine",
            "ten",
            "eleven",
            "twelve",
            "thirteen",
            "fourteen",
            "fifteen",
            "sixteen",
            "seventeen",
            "eighteen",
            "nineteen",
        ]
    )
}
TENS = {
    word: 10 * value
    for value, word in enumerate(
        ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"], 2
    )
}
SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "grand": 10**3}
SCALES |= {"million": 10**6, "billion": 10**9, "trillion": 10**12}
SUFFIXES = {"k": 10**3, "m": 10**6, "mn": 10**6, "b": 10**9, "bn": 10**9}

_BELOW_100 = rf"(?:{one_of(TENS)}(?:(?:-| ){one_of(list(SMALL)[1:10])})?|{one_of(SMALL)})"
_SCALE = one_of(SCALES)
_WORDS = (
    rf"(?:(?:half )?a {_SCALE}|{_BELOW_100})"
    rf"(?: {_SCALE}|(?:{'|'.join(f'(?<={word})' for word in SCALES)}) (?:and )?{_BELOW_100}){{0,12}}"
)
_DIGITS = (
    r"(?:\d{1,3}(?:,\d\d){0,4}(?:,\d{3}){1,6}(?:\.\d{1,18})?"
    r"|\d{1,3}(?:\.\d{3}){1,6},\d{1,2}|\d{1,3}(?:\.\d{3}){2,6}|\d{1,18},\d{1,2}(?!,\d)"
    r"|\d{1,24}(?:\.\d{1,18})?(?:e[-+]?\d{1,2})?|\.\d{1,18})(?!\d)"
)
# For other finders to build on; `count` gives its value.
COUNT = rf"(?:{_DIGITS}|{_WORDS})"
_CURRENCY = "[$£€¥₹]"
_NUMBER = pattern(
    rf"(?P<sign>[-\u2212])?(?P<currency>{_CURRENCY} ?)?(?P<core>(?P<minus>minus |-)?"
    rf"(?P<count>{COUNT})(?P<half> and a half)?(?: (?P<scale>{_SCALE})|(?P<suffix>k|mn?|bn?)\b)?)"
    rf"(?: ?(?P<unit>{UNIT}|{_CURRENCY}(?!\d)|%|dollars?|pounds?|euros?|usd|gbp|eur)|[a-z]{{1,4}})?"
)


def find_numbers(text: str, unit: str | None = None) -> list[Mention[Fraction]]:
    """A number that has a unit of the same kind as `unit` is converted to it."""
    found = []
    for match in _NUMBER.finditer(text):
        value, own_unit = count(match["count"]), match["unit"]
        value += Fraction(1, 2) if match["half"] else 0
        value *= SCALES.get((match["scale"] or "").lower(), 1)
        if suffix := match["suffix"]:
            # Without a currency, `5m` is metres or minutes, and `5B` is bytes or a flat.
            if match["currency"] or suffix == "M" or suffix.lower() not in ("m", "b"):
                value *= SUFFIXES[suffix.lower()]
            else:
                own_unit = suffix
        value *= conversion(own_unit, unit)
        start, end = match.span()
        others = [(start, match.end("core"))]
        if match["sign"] or match["minus"]:
            value = -value
        else:
            others += [match.span("core"), (match.start("core"), end)]
            others += [match.span("count")] * match["count"][0].isdigit()
        found.append(Mention(start, end, value, tuple(others)))
    return found


def count(text: str) -> Fraction:
    """The value of a match of `COUNT`."""
    if text[0].isalpha():
        return _from_words(re.findall("[a-z]+", text.lower()))
    if re.search(r",\d\d?$", text) or text.count(".") > 1:  # 1.250,50 and 1.000.000
        return Fraction(text.replace(".", "").replace(",", "."))
    return Fraction(text.replace(",", ""))


def _from_words(words: list[str]) -> Fraction:
    total = group = Fraction(0)
    for word in words:
        if word == "half":
            group = Fraction(1, 2)
        elif word not in SCALES:
            group += SMALL.get(word, 0) + TENS.get(word, 0)
        elif SCALES[word] < 1000:
            group = (group or Fraction(1)) * SCALES[word]
        else:
            total, group = total + (group or 1) * SCALES[word], Fraction(0)
    return total + group
