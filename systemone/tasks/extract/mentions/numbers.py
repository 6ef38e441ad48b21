"""Amounts and lengths of time: `$1.5k`, `a quarter of a million`, `(12.50)`, `1h30m`."""

import itertools
import math
import re
from dataclasses import dataclass
from fractions import Fraction

from msgspec.structs import replace

from systemone.tasks.extract.mentions.base import (
    COUNT,
    CURRENCY,
    DIGITS,
    MONEY,
    RANGE,
    SECONDS,
    TOO_LONG,
    UNIT,
    Mention,
    conversion,
    count,
    drop_overlaps,
    match_before,
    normalize,
    one_of,
    pattern,
)

SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "grand": 10**3, "lakh": 10**5}
SCALES |= {"lac": 10**5, "million": 10**6, "crore": 10**7, "billion": 10**9, "trillion": 10**12}
SCALES |= dict.fromkeys(["mn", "mln", "mio"], 10**6) | dict.fromkeys(["bn", "bln", "mrd"], 10**9)
SCALES |= {"tn": 10**12, "trn": 10**12, "万": 10**4, "亿": 10**8, "兆": 10**12}
SCALES |= {"천": 10**3, "만": 10**4, "억": 10**8, "조": 10**12}
# These are scales beside a currency, and otherwise often something else.
SUFFIXES = {"k": 10**3, "l": 10**5, "m": 10**6, "mm": 10**6, "mil": 10**6, "cr": 10**7}
SUFFIXES |= {"b": 10**9, "t": 10**12}
DENOMINATORS = {"half": 2, "third": 3, "quarter": 4, "fifth": 5, "eighth": 8, "tenth": 10}
# In characters. The model can copy this much of a number, and `TOO_LONG` matches it.
LONGEST_MENTION = 100

_SCALE = rf"(?:{one_of(SCALES)}s?(?![a-z]))"
_PART = rf"{one_of(DENOMINATORS)}s?(?![a-z])"
_FRACTION = rf"(?:a|\d\d?)(?:-| ){_PART}"
# The dash of `5%-10%` is no minus.
_MINUS = r"(?<!\d[$£€¥₹%°])(?:[-\u2013]|\u2212 ?)"
_NUMBER = pattern(
    rf"(?P<sign>{_MINUS}|minus |negative )?(?:(?P<currency>{CURRENCY}) ?|x)?"
    rf"(?P<core>(?P<minus>{_MINUS})?"
    rf"(?:(?P<share>{_FRACTION}|half|quarter)(?: of)?(?: a| 1)?(?=(?:-| ){_SCALE})"
    rf"|a(?= {_SCALE})"
    rf"|(?P<fraction>\d\d?(?:-| ){_PART})"
    rf"|(?P<count>{DIGITS})(?: and (?P<more>{_FRACTION})| ?[x\u00d7*] ?10\^(?P<power>-?\d\d?))?)"
    rf"(?:(?P<scales>(?:(?:-| ?){_SCALE}){{1,3}})(?: and (?P<of_scale>{_FRACTION}))?"
    rf"|(?P<suffix>\x20?{one_of(SUFFIXES)})\b)?)"
    rf"(?:(?:(?<=[a-z])\.)?\x20?(?P<unit>{UNIT}(?!['\u2019])|%|{CURRENCY}(?! ?\d))"
    r"|(?P<letters>[a-z]{1,4}))?"
)
_RANGE, _AND = (pattern(it, whole_words=False) for it in (RANGE, r"(?:,?\x20and)?\x20?"))
_END_OF_CLAUSE = re.compile(r"[.,;!?)]?(?!\x20?\w)")
_RUPEE = re.compile("₹|rs|inr", re.IGNORECASE)
_CURRENCY = pattern(CURRENCY, whole_words=False)
_DECIMAL_COMMA, _DECIMAL_POINT = (re.compile(rf"[\d ][{mark}]\d\d?(?![.,]?\d)") for mark in ",.")


@dataclass
class _Amount:
    """A match, as its count times its scale."""

    match: re.Match[str]
    count: Fraction
    scale: int
    unit: str
    # A factor that gives the other reading, where there is one.
    other_factor: Fraction | None = None


def find_numbers(
    text: str, unit: str | None = None, *, has_locale: bool = False
) -> list[Mention[Fraction]]:
    """A number that has a unit of the same kind as `unit` is converted to it."""
    # No piece of too long a number may pass for a value. Its start stands for it, and is refused.
    too_long = [
        Mention(it.start(), min(it.end(), it.start() + LONGEST_MENTION), Fraction(0), partial=True)
        for it in TOO_LONG.finditer(text)
    ]
    text = TOO_LONG.sub(lambda it: "#" * len(it[0]), text)
    amounts = [_amount(match) for match in _NUMBER.finditer(text)]
    if not has_locale:
        _doubt_lone_points(text, amounts)
    for low, high in itertools.pairwise(amounts):
        is_range = _RANGE.fullmatch(text, low.match.end(), high.match.start())
        if is_range and low.scale == 1 and not low.match["unit"] and low.count < high.count:
            low.scale, low.unit = high.scale, low.unit or high.unit
    groups: list[list[_Amount]] = []
    for amount in amounts:
        if groups and _continues(groups[-1][-1], amount):
            groups[-1].append(amount)
        else:
            groups.append([amount])
    mentions = [_with_sign(text, _mention(group, unit)) for group in groups]
    return sorted(mentions + too_long, key=lambda it: it.start)


def _amount(match: re.Match[str]) -> _Amount:
    words = match["share"] or match["fraction"]
    value = count(match["count"]) if match["count"] else _fraction(words) or Fraction(1)
    value += _fraction(match["more"]) + _fraction(match["of_scale"])
    value *= Fraction(10) ** int(match["power"] or 0)
    scale = math.prod(SCALES[it] for it in re.findall(one_of(SCALES), normalize(match["scales"])))
    currency = match["currency"] or (_CURRENCY.fullmatch(match["unit"] or "") and match["unit"])
    amount = _Amount(match, value, scale, "dollar" if currency else normalize(match["unit"]))
    if "quarters" in normalize(match["fraction"]):  # of a year, or coins
        amount.other_factor = Fraction(4)
    if suffix := match["suffix"]:
        _read_suffix(amount, suffix, currency or "")
    return amount


def _read_suffix(amount: _Amount, suffix: str, currency: str) -> None:
    """Without a currency, `5m` is metres or minutes, and `5B` may be bytes or a flat."""
    letters = suffix.strip().lower()
    is_scale = bool(_RUPEE.match(currency) if letters in ("l", "cr") else currency)
    if suffix in (" B", " T") and re.search(r"[.,]\d\d$", amount.match["count"] or ""):
        is_scale = False  # on a receipt, it is the code of a tax
    if is_scale or suffix in ("k", "K", "M"):
        amount.scale = SUFFIXES[letters]
    elif suffix.strip() in ("k", "K", "M", "MM", "B", "Cr", "cr", "mil"):
        amount.other_factor = Fraction(SUFFIXES[letters])
    else:
        amount.unit = amount.unit or letters


def _fraction(words: str | None) -> Fraction:
    if not words:
        return Fraction(0)
    *numerator, name = re.split("[- ]", normalize(words))
    return Fraction(int("".join(numerator).strip("a") or 1), DENOMINATORS[name.rstrip("s")])


def _doubt_lone_points(text: str, amounts: list[_Amount]) -> None:
    """`1.250` may be above a thousand if it is in euros, or the state has decimal commas."""
    has_commas = _DECIMAL_COMMA.search(text) and not _DECIMAL_POINT.search(text)
    for amount in amounts:
        is_lone = amount.scale == 1 and re.fullmatch(
            r"[1-9]\d?\d?\.\d{3}", amount.match["count"] or ""
        )
        if is_lone and (has_commas or re.search("€|eur", amount.match[0].lower())):
            amount.count, amount.other_factor = amount.count * 1000, Fraction(1, 1000)


def _continues(first: _Amount, second: _Amount) -> bool:
    """Whether both are parts of one quantity: `18 dollars and 40 cents`, `1억 2000만`."""
    text, gap = first.match.string, (first.match.end(), second.match.start())
    if not _AND.fullmatch(text, *gap) or second.match["sign"] or second.match["currency"]:
        return False
    if not first.match["unit"] and 1 < second.scale * second.count < first.scale:
        return second.scale > 1 and gap[1] - gap[0] < 2
    is_two_digits = re.fullmatch(r"\d\d", second.match[0]) and gap[1] - gap[0] == 1
    if is_two_digits and MONEY.get(normalize(first.match["unit"])) == 1:  # `5 pounds 20`
        second.unit = "cents" if _END_OF_CLAUSE.match(text, second.match.end()) else ""
    return 0 < second.count * conversion(second.unit, first.unit, 0) < 1


def _mention(parts: list[_Amount], unit: str | None) -> Mention[Fraction]:
    first, match = parts[0], parts[0].match
    value = sum((it.count * it.scale * conversion(it.unit, first.unit) for it in parts), Fraction())
    value *= conversion(first.unit, unit)
    start, end = match.start(), parts[-1].match.end()
    alias_spans = [(start, match.end("core"))]
    if match["sign"] or match["minus"]:
        value = -value
    else:
        alias_spans += [match.span("core"), (match.start("core"), match.end())]
        alias_spans += [match.span("count")] * bool(match["count"])
    alternative = first.other_factor and value * first.other_factor
    # After an amount of money, unknown letters are probably a scale.
    partial = bool(match["currency"] and match["letters"])
    return Mention(start, end, value, tuple(alias_spans), alternative or None, partial)


# The marks that make a number negative, other than a minus sign in front.
# Where a figure stands in a statement: after a label, in a column, or as a verb's complement.
_SET_OFF = r"(?:[:=|\t\n]|\x20\x20|\A|\b(?:was|were|is|are|of|at|to))\x20?"
_OPENING = pattern(
    rf"(?P<set_off>{_SET_OFF})?(?P<own>(?P<currency>{CURRENCY}\x20?)?\(\x20?)\Z", whole_words=False
)
_CLOSING = re.compile(r"\x20?\)(?P<prose>\x20[^\W\d]|\x20?\d{3}[- ])?")
_LOOSE_DASH = re.compile(r"(?::|\x20\x20|\t)\x20?(?P<own>[-\u2013]\x20)\Z")
_TRAILING = pattern(
    r"(?<=[.,]\d\d)-(?=\s|\Z)|(?: ?°[cf]?| degrees?)? below (?:0|freezing)\b(?![.,]\d)",
    whole_words=False,
)
_CREDIT = re.compile(r"[.,]\d\d\x20?(?:CR|DR)\b")
_MONEY = pattern(rf"\d[.,]\d|{CURRENCY}|%", whole_words=False)


def _with_sign(text: str, mention: Mention[Fraction]) -> Mention[Fraction]:
    """Where the marks could mean something else, the negative value is the other reading."""
    start, end, value = mention.start, mention.end, mention.value
    if value <= 0:
        return mention
    if trailing := _TRAILING.match(text, end):
        return _negative(mention, start, trailing.end())
    if (closing := _CLOSING.match(text, end)) and (opening := match_before(_OPENING, text, start)):
        is_money = opening["currency"] or _MONEY.search(text, start, end)
        end = closing.start("prose") if closing["prose"] else closing.end()
        if opening["currency"] or (is_money and opening["set_off"] is not None):
            return _negative(mention, opening.start("own"), end)
        if not closing["prose"] and (is_money or opening["set_off"]):
            return replace(mention, alternative=-value)
    elif match_before(_LOOSE_DASH, text, start) or _CREDIT.search(text, start, end + 3):
        return replace(mention, alternative=-value)
    return mention


def _negative(mention: Mention[Fraction], start: int, end: int) -> Mention[Fraction]:
    aliases = ((mention.start, mention.end), *mention.alias_spans)
    alternative = mention.alternative and -mention.alternative
    return Mention(start, end, -mention.value, aliases, alternative, mention.partial)


# Lengths of time.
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
_TERM = (
    rf"(?:(?P<amount>{one_of(AMOUNTS)})(?:-| )(?=[a-z]{{3}})"
    rf"|(?P<count>{COUNT})(?P<half> and a half)?(?:-| ?)(?:(?:business|working|full|more) )?)"
    rf"(?P<unit>{one_of(_SIZES)})(?![a-z])"
    rf"(?: and a (?P<more>half|quarter)(?!(?:-| )(?:of|{one_of(SECONDS)})\b))?"
)
_UNNAMED = re.sub(r"\?P<\w+>", "?:", _TERM)
DURATION = rf"{_UNNAMED}(?:,? ?(?:and )?{_UNNAMED}){{0,5}}"
_DURATION = pattern(DURATION)
_START_OF_RANGE = pattern(rf"(?<![\d.,])(?P<count>{COUNT}){RANGE}\Z", whole_words=False)
_ONE_PART = pattern(_TERM, whole_words=False)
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
            seconds = _count_of(part) * size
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


def _count_of(part: re.Match[str]) -> Fraction:
    amount = count(part["count"]) if part["count"] else AMOUNTS[normalize(part["amount"])]
    more = "half" if part["half"] else normalize(part["more"])
    return amount + {"half": Fraction(1, 2), "quarter": Fraction(1, 4)}.get(more, 0)
