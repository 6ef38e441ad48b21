"""The wording of the prompts for a field."""

import datetime
import re

from systemone.prompts.builder import render
from systemone.protocol import fields

FORMS = {
    "date": "YYYY-MM-DD",
    "time": "HH:MM",
    "datetime": "YYYY-MM-DDTHH:MM",
    "duration": "a number and its unit",
}
ABSENT = "None is mentioned"
COPY_INSTRUCTION = "Copy the answer from the text, in JSON."


def format_instruction(field: fields.Nullable | fields.ListField, today: datetime.date) -> str:
    """The prompt's last sentence, for a value that is generated and not copied."""
    kind = fields.item_type(field)
    closing = f"Answer in JSON, as {FORMS[kind]}." if kind in FORMS else "Answer in JSON."
    if kind == "number" and (unit := getattr(field, "unit", None)):
        return f"{closing} The unit is {unit}."
    return f"Today is {today:%A} {today}. {closing}" if kind in ("date", "datetime") else closing


def phrase_question(question: str, words: str) -> str:
    return f'{question} The text says "{words}".'


def reading_question(question: str, words: str, kind: str) -> str:
    return (
        f"{question} Which {'day' if kind in ('date', 'datetime') else kind} is meant by {words}?"
    )


def reading_option(value: object, kind: str) -> str:
    if kind not in ("date", "datetime"):
        return str(value)
    day = datetime.datetime.fromisoformat(str(value))
    return f"{day.day} {day:%B} {day.year}" + (f" {day:%H:%M}" if day.hour or day.minute else "")


def rows_question(name: str, field: fields.ListField, key: str) -> str:
    """Asks for the field `key` of every record."""
    hint = render(fields.record_fields(field)[key].instructions).strip()
    return f"{field_question(name, field)} Give the {as_words(key)} of each. {hint}".rstrip()


def row_question(row: str, question: str) -> str:
    return f"Look at the row {row}. {question}"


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
