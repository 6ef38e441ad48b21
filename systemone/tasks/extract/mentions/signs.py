"""The marks around a number that make it negative, other than a minus sign in front."""

import re
from fractions import Fraction

from msgspec.structs import replace

from systemone.tasks.extract.mentions.base import Mention, match_before, pattern
from systemone.tasks.extract.mentions.units import CURRENCY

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


def with_sign(text: str, mention: Mention[Fraction]) -> Mention[Fraction]:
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
