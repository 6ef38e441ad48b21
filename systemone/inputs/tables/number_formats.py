"""Renders a number under a spreadsheet's format code, such as `00000`, `0%` or `$#,##0.00`.

openpyxl reads the codes but does not apply them. Unlike a spreadsheet, this never rounds.
"""

import functools
import re
from decimal import MAX_PREC, Context, Decimal
from typing import NamedTuple

from systemone.inputs.tables.cells import FormattedNumber, to_text

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|.', re.DOTALL)
# General, text, scientific notation and fractions.
_UNSUPPORTED = re.compile(r"[A-Za-z@/]")
# The built-in formats for postal codes and telephone numbers begin with such a condition.
_AT_MOST = re.compile(r"\[<=(\d+)\]")
_DIGITS = ("0", "#", "?")
_EXACT = Context(prec=MAX_PREC)


class _Section(NamedTuple):
    # The literal text before, between and after the placeholders of the integer part.
    literals: list[str]
    zeros: int
    decimals: int
    grouped: bool
    percent: bool


def apply_format(value: int | float, code: str) -> int | float | FormattedNumber:
    """Returns the plain value if the format does not change it, or is not supported."""
    sections, sign = _sections(code), "-" * (value < 0)
    if limit := _AT_MOST.match(code):
        section = sections[0 if value <= int(limit[1]) else -1]
    elif value < 0 and len(sections) > 1 and sections[1] != sections[0]:
        section, sign = sections[1], ""  # it has its own minus sign or parentheses
    else:
        section = sections[0]
    if section is None:
        return value
    # A spreadsheet keeps 15 significant digits.
    stored = f"{abs(value):.15g}" if isinstance(value, float) else abs(value)
    number = Decimal(stored).scaleb(2 * section.percent, _EXACT)
    whole, _, fraction = f"{number:f}".partition(".")
    prefix, *inner, suffix = section.literals
    digits = f"{int(whole):,}" if section.grouped else whole.zfill(section.zeros)
    if any(inner):
        filled = digits.rjust(len(inner) + 1)
        head, tail = filled[: -len(inner)], filled[-len(inner) :]
        digits = (head + "".join(map(str.__add__, inner, tail))).strip()
    fraction = fraction.rstrip("0").ljust(section.decimals, "0")
    text = f"{sign}{prefix}{digits}{'.' * bool(fraction)}{fraction}{suffix}".strip()
    if text == to_text(value):
        return value
    return FormattedNumber(value, code, text, is_identifier=section.zeros > 1 or any(inner))


@functools.lru_cache(256)
def _sections(code: str) -> list[_Section | None]:
    """A code has up to four sections: for positive and negative numbers, zero, and text."""
    groups: list[list[str]] = [[]]
    for token in _TOKEN.findall(code):
        if token == ";":
            groups.append([])
        else:
            groups[-1].append(token)
    return [_parse(tokens) for tokens in groups]


def _parse(tokens: list[str]) -> _Section | None:
    bare = "".join(token for token in tokens if len(token) == 1)
    is_scaled = re.search(r"[0#?],(?![0#?])", bare)  # shown in thousands or millions
    whole, _, fraction = bare.partition(".")
    if is_scaled or _UNSUPPORTED.search(bare) or not re.search("[0#?]", whole):
        return None
    literals, in_fraction = [""], False
    for token in tokens:
        in_fraction |= token == "."
        if token in _DIGITS and not in_fraction:
            literals.append("")
        elif token not in (*_DIGITS, ".", ","):
            literals[-1] += _literal(token)
    return _Section(literals, whole.count("0"), fraction.count("0"), "," in whole, "%" in bare)


def _literal(token: str) -> str:
    if token[0] == "[":  # a currency, as in `[$€-407]`, or else a colour or a condition
        return token[2:-1].partition("-")[0] if token.startswith("[$") else ""
    if token[0] in "_*":  # padding
        return ""
    return token[1:-1] if token[0] == '"' else token[-1]
