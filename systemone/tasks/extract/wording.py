"""The wording of the prompts for a field."""

import datetime
import re
from collections.abc import Sequence

from systemone.prompts.builder import render
from systemone.protocol import fields
from systemone.tasks.extract.steps import ScoreStep

FORMS = {
    "date": "YYYY-MM-DD",
    "time": "HH:MM",
    "datetime": "YYYY-MM-DDTHH:MM",
    "duration": "a number and its unit",
}
COPY_INSTRUCTION = "Copy the answer from the text, in JSON."


def format_instruction(field: fields.Nullable | fields.ListField, today: datetime.date) -> str:
    """The prompt's last sentence, for a value that is generated and not copied."""
    kind = fields.item_type(field)
    closing = f"Answer in JSON, as {FORMS[kind]}." if kind in FORMS else "Answer in JSON."
    if kind == "number" and (unit := getattr(field, "unit", None)):
        return f"{closing} The unit is {unit}."
    return f"Today is {today:%A} {today}. {closing}" if kind in ("date", "datetime") else closing


def presence_step(name: str, field: fields.Nullable | fields.ListField, words: str) -> ScoreStep:
    """Its second option says that the state has no value."""
    return ScoreStep([field_question(name, field)], [words, "None is mentioned"])


def date_order_step(
    name: str, field: fields.Field, words: str, values: Sequence[object]
) -> ScoreStep:
    days = [datetime.datetime.fromisoformat(str(value)) for value in values]
    question = f"{field_question(name, field)} Which day is meant by {words}?"
    return ScoreStep([question], [f"{day.day} {day:%B} {day.year}" for day in days])


def estimate_questions(name: str, field: fields.EstimateField, today: datetime.date) -> list[str]:
    """One question, or for a forecast one for each interval."""
    question = field_question(name, field)
    if isinstance(field.min, str):
        question += f" Today is {today}."
    if not isinstance(field, fields.ForecastField):
        return [f"{question} Give your best estimate of the {as_words(name)}."]
    return [
        f"{question} Forecast the {as_words(name)} {ahead} {field.interval}{'s' * (ahead > 1)} "
        "after the last known."
        for ahead in range(1, field.horizon + 1)
    ]


def field_question(name: str, field: fields.Field) -> str:
    instructions = render(field.instructions).strip()
    if not instructions.endswith("?"):
        plain = "What are all the {}?" if isinstance(field, fields.ListField) else "What is the {}?"
        instructions = f"{plain.format(as_words(name))} {instructions}".rstrip()
    return instructions


def as_words(name: str) -> str:
    """`dueDate` and `due_date` are `due date`."""
    spaced = re.sub(r"(?<=[a-z])[A-Z](?![A-Z])", lambda capital: f" {capital[0].lower()}", name)
    return " ".join(re.split(r"[_.-]+", spaced)).strip() or name
