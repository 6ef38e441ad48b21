"""Numbers in digits or in words: `1,250.50`, `1.5k`, `two hundred and five`."""

import re
import unicodedata
from fractions import Fraction

from systemone.tasks.extract.mentions.base import Mention, normalize, one_of, pattern, word_list
from systemone.tasks.extract.mentions.units import UNIT, conversion

SMALL = word_list(
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
TENS = word_list("twenty thirty forty fifty sixty seventy eighty ninety")
VALUES = {word: n for n, word in enumerate(SMALL)} | {w: 10 * n for n, w in enumerate(TENS, 2)}
SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "grand": 10**3, "lakh": 10**5}
SCALES |= {"million": 10**6, "crore": 10**7, "billion": 10**9, "trillion": 10**12}
SUFFIXES = {"k": 10**3, "m": 10**6, "mn": 10**6, "b": 10**9, "bn": 10**9}
FRACTION_SIGNS = "½¼¾⅓⅔"

BELOW_100 = rf"(?:{one_of(TENS)}(?:(?:-| ){one_of(SMALL[1:10])})?|{one_of(SMALL)})"
_SCALE = one_of(SCALES)
_AFTER_A_SCALE = "|".join(f"(?<={word})" for word in SCALES)
_WORDS = (
    rf"(?:(?:half )?a {_SCALE}|{BELOW_100})"
    rf"(?: {_SCALE}|(?:{_AFTER_A_SCALE}) (?:and )?{BELOW_100}){{0,12}}"
    rf"(?: point(?: {one_of(SMALL[:10])}\b){{1,6}})?"
)
_SIGN = "[$£€¥₹]"
_CODE = one_of(word_list("usd eur gbp chf jpy cny inr cad aud rs"))
_DIGIT_FORMS = (
    # `4/5` is more often a rating or a day, so only halves, thirds and quarters are fractions.
    rf"(?:\d{{1,9}} )?(?<!/)(?:1/[234]|2/3|3/4)(?![/\d])|(?:\d{{1,9}} ?)?[{FRACTION_SIGNS}]",
    r"[1-9]\d{0,2}(?:,\d\d){0,4}(?:,\d{3}){1,6}(?:\.\d{1,18})?",
    r"\d{1,3}(?:\.\d{3}){1,6},\d{1,2}|\d{1,3}(?:\.\d{3}){2,6}",
    r"\d{1,3}(?:['\u2019\u00a0\u2009\u202f]\d{3}){1,6}(?:[.,]\d{1,2})?",
    # `120 135` is two numbers, so a plain space groups only with a further sign.
    rf"\d{{1,3}}(?:\x20\d{{3}}){{1,6}}(?:,\d\d|(?<=\x200\d\d)|(?= ?{_SIGN}(?!\d)))",
    r"(?<!\d,)(?:0,\d{1,18}|\d{1,18},\d{1,2})(?!,\d)",
    r"\d{1,24}(?:\.\d{1,18})?(?:e[-+]?\d{1,2})?|\.\d{1,18}",
)
# For other finders to build on; `count` gives its value.
COUNT = rf"(?:(?:{'|'.join(_DIGIT_FORMS)})(?!\d)|{_WORDS})"
# The dash of `5%-10%` is no minus.
_NO_RANGE = rf"(?<!\d(?:{_SIGN}|[%°]))"
_NUMBER = pattern(
    rf"(?P<sign>{_NO_RANGE}[-\u2212\u2013])?(?:(?P<currency>{_SIGN}|{_CODE}\.?) ?|x)?"
    rf"(?P<core>(?P<minus>minus |negative |{_NO_RANGE}-)?(?P<count>{COUNT})(?P<half> and a half)?"
    rf"(?: ?(?P<scale>{_SCALE}|bn|mn)\b|(?P<suffix>k|m|b)\b)?)"
    rf"(?: ?(?P<unit>{UNIT}|{_SIGN}(?!\d)|%|{_CODE})|[a-z]{{1,4}})?"
)


def find_numbers(text: str, unit: str | None = None) -> list[Mention[Fraction]]:
    """A number that has a unit of the same kind as `unit` is converted to it."""
    found = []
    for match in _NUMBER.finditer(text):
        value, own_unit = count(match["count"]), match["unit"]
        value += Fraction(1, 2) if match["half"] else 0
        value *= (SCALES | SUFFIXES).get(normalize(match["scale"]), 1)
        if suffix := match["suffix"]:
            # Without a currency, `5m` is metres or minutes, and `5B` is bytes or a flat.
            if match["currency"] or suffix in "kKM":
                value *= SUFFIXES[suffix.lower()]
            else:
                own_unit = suffix
        value *= conversion(own_unit, unit)
        start, end = match.span()
        alias_spans = [(start, match.end("core"))]
        if match["sign"] or match["minus"]:
            value = -value
        else:
            alias_spans += [match.span("core"), (match.start("core"), end)]
            alias_spans += [match.span("count")] * match["count"][0].isdigit()
        found.append(Mention(start, end, value, tuple(alias_spans)))
    return found


def count(text: str) -> Fraction:
    """The value of a match of `COUNT`."""
    if text[0].isalpha():
        whole, _, decimals = normalize(text).partition(" point ")
        digits = "".join(str(VALUES[word]) for word in decimals.split())
        return _from_words(re.findall("[a-z]+", whole)) + Fraction(f"0.{digits}")
    if text[-1] in FRACTION_SIGNS:
        part = Fraction(unicodedata.numeric(text[-1])).limit_denominator(4)
        return int(text[:-1] or 0) + part
    if "/" in text:
        return sum(map(Fraction, text.split()), Fraction(0))
    text = re.sub(r"[\s'\u2019]", "", text)
    if re.search(r",\d\d?$|^0,", text) or text.count(".") > 1:  # 1.250,50 and 1.000.000
        return Fraction(text.replace(".", "").replace(",", "."))
    return Fraction(text.replace(",", ""))


def _from_words(words: list[str]) -> Fraction:
    """A scale multiplies all the smaller parts before it."""
    parts: list[Fraction] = []
    for word in words:
        if scale := SCALES.get(word):
            multiplied = Fraction(0)
            while parts and parts[-1] < scale:
                multiplied += parts.pop()
            parts.append((multiplied or (parts.pop() if parts else Fraction(1))) * scale)
        elif word == "half" or word in VALUES:
            parts.append(Fraction(VALUES.get(word, 0.5)))
    return sum(parts, Fraction(0))
