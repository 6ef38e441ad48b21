"""How a field is put to the model."""

import datetime
import re
from collections.abc import Sequence

from systemone.prompts.builder import render
from systemone.protocol import fields
from systemone.tasks.extract.steps import Choose

FORMS = {
    "date": "YYYY-MM-DD",
    "time": "HH:MM",
    "datetime": "YYYY-MM-DDTHH:MM",
    "duration": "a number and its unit",
}
COPY = "Copy the answer from the text, in JSON."


def to_spell(field: fields.Nullable | fields.ListField, today: datetime.date) -> str:
    """The closing words for a value that the model spells itself."""
    kind = fields.item_type(field)
    closing = f"Answer in JSON, as {FORMS[kind]}." if kind in FORMS else "Answer in JSON."
    if kind == "number" and (unit := getattr(field, "unit", None)):
        return f"{closing} The unit is {unit}."
    return f"Today is {today:%A} {today}. {closing}" if kind in ("date", "datetime") else closing


def is_there(name: str, field: fields.Nullable | fields.ListField, words: str) -> Choose:
    """Its second option says that the state has no value."""
    return Choose([asked(name, field)], [words, "None is mentioned"])


def which_day(name: str, field: fields.Field, words: str, values: Sequence[object]) -> Choose:
    days = [datetime.datetime.fromisoformat(str(value)) for value in values]
    question = f"{asked(name, field)} Which day is meant by {words}?"
    return Choose([question], [f"{day.day} {day:%B} {day.year}" for day in days])


def to_estimate(name: str, field: fields.EstimateField, today: datetime.date) -> list[str]:
    """One question, or for a forecast one for each interval."""
    question = asked(name, field)
    if isinstance(field.min, str):
        question += f" Today is {today}."
    if not isinstance(field, fields.ForecastField):
        return [f"{question} Give your best estimate of the {in_words(name)}."]
    return [
        f"{question} Forecast the {in_words(name)} {ahead} {field.interval}{'s' * (ahead > 1)} "
        "after the last known."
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
