"""How a field is put to the model."""

import datetime
import re

from systemone import fields
from systemone.extraction.steps import Choose
from systemone.prompt import render

FORMS = {
    "date": "YYYY-MM-DD",
    "time": "HH:MM",
    "datetime": "YYYY-MM-DDTHH:MM",
}


def to_fill(name: str, field: fields.Nullable | fields.ListField, today: datetime.date) -> str:
    kind = fields.item_type(field)
    question = asked(name, field)
    if kind in ("date", "datetime"):
        question += f" (Today is {today:%A} {today}.)"
    return question


def is_there(name: str, field: fields.Nullable | fields.ListField, words: str) -> Choose:
    """Its second option says that the state has no value."""
    return Choose([asked(name, field)], [words, "None is mentioned"])


def to_estimate(name: str, field: fields.EstimateField, today: datetime.date) -> list[str]:
    """One question, or for a forecast one for each interval."""
    question = asked(name, field)
    if isinstance(field.min, str):
        question += f" Today is {today}."
    if not isinstance(field, fields.ForecastField):
        return [f"{question} Give your best estimate."]
    return [
        f"{question} Forecast it {ahead} {field.interval}{'s' * (ahead > 1)} after the last known."
        for ahead in range(1, field.horizon + 1)
    ]


def asked(name: str, field: fields.Field) -> str:
    instructions = render(field.instructions).strip()
    if not instructions.endswith("?"):
        plain = "What are all the {}?" if isinstance(field, fields.ListField) else "What is the {}?"
        instructions = f"{plain.format(in_words(name))} {instructions}".rstrip()
    return instructions


def in_words(name: str) -> str:
    """`dueDate` and `due_date` are `due date`."""
    spaced = re.sub(r"(?<=[a-z])[A-Z](?![A-Z])", lambda capital: f" {capital[0].lower()}", name)
    return " ".join(re.split(r"[_.-]+", spaced)).strip() or name
