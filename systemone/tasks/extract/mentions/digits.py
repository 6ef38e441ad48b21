"""Numbers in digits, with any of the usual separators: `1,250.50`, `1.250,50`, `1½`."""

import re
import unicodedata
from fractions import Fraction

from systemone.tasks.extract.mentions.units import CURRENCY_SIGN

FRACTION_SIGNS = "½¼¾⅓⅔⅛⅜⅝⅞"
_SMALL_SCALES = {"dozen": 12, "hundred": 100, "thousand": 1000}
_FORMS = (
    # `4/5` is more often a rating or a day, so only halves to quarters and inches are fractions.
    r"(?:\d{1,9} )?(?<!/)(?:1/[234]|2/3|3/4|\d\d?/(?:8|16|32)(?=(?:-| ?)(?:in|\x22)))(?![/\d])",
    rf"(?:\d{{1,9}} ?)?[{FRACTION_SIGNS}]",
    r"[1-9]\d{0,2}(?:,\d\d){0,4}(?:,\d{3}){1,6}(?:\.\d{1,18})?",
    r"\d{1,3}(?:\.\d{3}){1,6},\d{1,2}|\d{1,3}(?:\.\d{3}){2,6}",
    r"\d{1,3}(?:['\u2019\u00a0\u2009\u202f]\d{3}){1,6}(?:[.,]\d{1,2})?",
    # `120 135` is two numbers, so a plain space groups only with a further sign.
    rf"\d{{1,3}}(?:\x20\d{{3}}){{1,6}}(?:,\d\d|(?<=\x200\d\d)|(?= ?{CURRENCY_SIGN}(?!\d)))",
    # In a row of CSV, the commas around `2,35` are not decimal.
    r"(?<![\da-z],)(?:0,\d{1,18}|\d{1,18},\d{1,2})(?![.,]\d)",
    r"\d{1,24}(?:\.\d{1,18})?(?:e[-+]?\d{1,2})?|\.\d{1,18}",
)
DIGITS = rf"(?:(?:{'|'.join(_FORMS)})(?!\d))"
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
