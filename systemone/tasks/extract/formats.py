"""The standard form in which the model writes a value, and the value's form in the response."""

import datetime
import re
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from systemone.protocol import fields
from systemone.protocol.errors import SystemOneError, invalid, shorten
from systemone.tasks.extract import grammars, wording
from systemone.tasks.extract.mentions.base import MAX_DIGITS, SECONDS, TOO_LONG
from systemone.tasks.extract.mentions.numbers import find_durations, find_numbers
from systemone.tasks.extract.steps import invalid_output

_ISO: dict[str, tuple[Any, str]] = {
    "date": (datetime.date, grammars.DATE),
    "time": (datetime.time, grammars.TIME),
    "datetime": (datetime.datetime, grammars.DATETIME),
}
# 16 digits, not counting leading zeros. A third has no exact float either, but loses no digit.
_PAST_A_FLOAT = re.compile(r"(?!0)\d(?:\W?\d){15}")


@dataclass(frozen=True)
class ValueFormat:
    # The field's place in the request.
    place: str
    kind: str
    # The prompt's last sentence, which asks for the standard form.
    instruction: str
    regex: str
    parse: Callable[[str], Any]
    # Gives a value in the field's unit and decimals.
    convert: Callable[[Any], str | Fraction]

    def present(self, value: Any, words: str = "") -> str | int | float:
        """Refuses a number that has more digits in the state's `words` than the result holds."""
        if isinstance(exact := self.convert(value), str):
            return exact
        if exact.denominator == 1:
            return int(exact)
        if Fraction(repr(float(exact))) != exact and _PAST_A_FLOAT.search(words):
            raise self._refusal(words, "has more digits than a float holds", "give `decimals`, or ")
        return float(exact)

    def check_length(self, words: str) -> None:
        if self.kind == "number" and TOO_LONG.search(words):
            raise self._refusal(words, f"has over {MAX_DIGITS} digits")

    def value_of(self, written: str) -> str | int | float:
        """For a match of `regex`."""
        try:
            return self.present(self.parse(written))
        except (ValueError, LookupError) as error:
            raise invalid_output() from error

    def _refusal(self, words: str, problem: str, remedy: str = "") -> SystemOneError:
        return invalid(
            self.place, f"`{shorten(words, 40)}` {problem}; {remedy}extract it as `text`"
        )


def value_format(
    name: str, field: fields.Nullable | fields.ListField, today: datetime.date
) -> ValueFormat:
    kind, instruction = fields.item_type(field), wording.format_instruction(field, today)
    place = f"fields.{name}"
    if kind in _ISO:
        value_type, regex = _ISO[kind]
        return ValueFormat(
            place, kind, instruction, regex, value_type.fromisoformat, value_type.isoformat
        )
    assert isinstance(field, fields.NumberField | fields.DurationField | fields.ListField)
    decimals = 0 if getattr(field, "integer", False) else field.decimals
    is_duration = isinstance(field, fields.DurationField)
    size = SECONDS[str(field.unit)] if is_duration else Fraction(1)
    return ValueFormat(
        place,
        kind,
        instruction,
        grammars.DURATION if is_duration else grammars.NUMBER,
        lambda text: (
            (find_durations(text) if is_duration else find_numbers(text, has_locale=True))[0].value
        ),
        lambda number: _rounded(number / size, decimals),
    )


def _rounded(number: Fraction, decimals: int | None) -> Fraction:
    """Halves go away from zero."""
    if decimals is None:
        return number
    half = Fraction(1 if number > 0 else -1, 2)
    return Fraction(int(number * 10**decimals + half), 10**decimals)
