"""Parses a number label as people write it: `$999.99`, `(3.75)`, `1.250,50` or `12 000`."""

import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress

from systemone.fit.evals.labels import LabelError

# These could have a decimal separator or a thousands separator.
AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
GROUPED_BY_COMMAS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d+)?")
GROUPED_BY_POINTS = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?")
# After a sign, or between groups of three digits.
SPACING = re.compile(r"(?<=[+-])\s+|(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
CURRENCY = re.compile(
    r"(?i)(?:us|ca?|au?|nz|hk|r|s)?[$\u00a2-\u00a5\u20a0-\u20c0]"
    r"|(?<![a-z])(?:usd|eur|gbp|chf|jpy|cny|inr|cad|aud|nzd|sek|nok|dkk|pln|brl|kr|rs|zł)(?![a-z])\.?"
)


class NumberParser:
    """The other labels of a column settle whether `12,000` is twelve or twelve thousand."""

    def __init__(self, column: Iterable[str] = ()) -> None:
        # The separators that the column shows beyond doubt to be decimal, and to group thousands.
        self._decimal: set[str] = set()
        self._grouping: set[str] = set()
        for text in map(_bare, column):
            if AMBIGUOUS.fullmatch(text):
                continue
            if grouping := _grouping(text):
                self._grouping.add(grouping)
                self._decimal.add("," if grouping == "." else ".")
            elif match := re.fullmatch(r"[+-]?\d*([.,])\d+", text):
                self._decimal.add(match[1])

    def __call__(self, label: str) -> float:
        text = _bare(label)
        match = AMBIGUOUS.fullmatch(text)
        if grouping := self._resolve(label, text, match[1]) if match else _grouping(text):
            text = text.replace(grouping, "")
        with suppress(ValueError):
            return canonical_number(float(text.replace(",", ".")))
        raise LabelError("is not a number; write it as 1234.5, with no unit")

    def _resolve(self, label: str, text: str, separator: str) -> str:
        """Returns `separator` if it groups thousands, and an empty string if it is decimal."""
        decimal = self._decimal or ({"."} if re.search("[$£]", label) else set())
        if separator == ",":
            if len(decimal) == 1:
                return "" if "," in decimal else ","
            either = f"{text.replace(',', '')} or {text.replace(',', '.')}"
            raise LabelError(f"could be {either}; write one of those")
        if "," not in decimal:
            return ""
        if decimal == {","} and "." in self._grouping:
            return "."
        raise LabelError(
            "could be in thousands, as other labels have a decimal comma; write them all as 1234.5"
        )


def canonical_number(number: float) -> float:
    if not math.isfinite(number):
        raise LabelError("is not a finite number")
    # A converted unit may differ in its last digits; an order's number may not.
    return number if number.is_integer() else float(f"{number:.12g}")


def _bare(label: str) -> str:
    """Only the sign, digits and separators: no currency, percent sign or accountant's brackets."""
    text = unicodedata.normalize("NFKC", label).replace("\u2212", "-").replace("\u2013", "-")
    # `batch` guards a cell that begins with a minus sign with an apostrophe.
    text = CURRENCY.sub("", text).strip().removeprefix("'").removesuffix("%").strip()
    if negative := re.fullmatch(r"\((.*)\)|(.*\d)\s*-", text):
        text = "-" + (negative[1] or negative[2] or "").strip()
    return SPACING.sub("", text)


def _grouping(text: str) -> str:
    if GROUPED_BY_COMMAS.fullmatch(text):
        return ","
    return "." if GROUPED_BY_POINTS.fullmatch(text) else ""
