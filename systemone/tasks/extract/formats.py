"""The standard form in which the model writes a value, and the value's form in the response."""

import datetime
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from systemone.protocol import fields
from systemone.tasks.extract import grammars, wording
from systemone.tasks.extract.mentions.base import SECONDS
from systemone.tasks.extract.mentions.numbers import find_durations, find_numbers
from systemone.tasks.extract.steps import invalid_output

_ISO: dict[str, tuple[Any, str]] = {
    "date": (datetime.date, grammars.DATE),
    "time": (datetime.time, grammars.TIME),
    "datetime": (datetime.datetime, grammars.DATETIME),
}


@dataclass(frozen=True)
class ValueFormat:
    kind: str
    # The prompt's last sentence, which asks for the standard form.
    instruction: str
    regex: str
    parse: Callable[[str], Any]
    present: Callable[[Any], str | int | float]

    def value_of(self, written: str) -> str | int | float:
        """For a match of `regex`."""
        try:
            return self.present(self.parse(written))
        except (ValueError, LookupError) as error:
            raise invalid_output() from error


def value_format(field: fields.Nullable | fields.ListField, today: datetime.date) -> ValueFormat:
    kind, instruction = fields.item_type(field), wording.format_instruction(field, today)
    if kind in _ISO:
        value_type, regex = _ISO[kind]
        return ValueFormat(kind, instruction, regex, value_type.fromisoformat, value_type.isoformat)
    assert isinstance(field, fields.NumberField | fields.DurationField | fields.ListField)
    decimals = 0 if getattr(field, "integer", False) else field.decimals
    is_duration = isinstance(field, fields.DurationField)
    size = SECONDS[str(field.unit)] if is_duration else Fraction(1)
    return ValueFormat(
        kind,
        instruction,
        grammars.DURATION if is_duration else grammars.NUMBER,
        lambda text: (
            (find_durations(text) if is_duration else find_numbers(text, has_locale=True))[0].value
        ),
        lambda number: rounded(number / size, decimals),
    )


def rounded(number: Fraction, decimals: int | None) -> int | float:
    """Halves go away from zero. A whole number is an integer, as far as 64 bits hold it."""
    if decimals is not None:
        half = Fraction(1 if number > 0 else -1, 2)
        number = Fraction(int(number * 10**decimals + half), 10**decimals)
    return int(number) if number.denominator == 1 and abs(number) < 2**63 else float(number)
