"""NLU++'s banking messages, with the labels of six slots as fields.

Rows at even positions (from 0) were used to choose the wording and the rules. The odd ones are
held out. Only messages that have a value for at least one of the six fields are used.
"""

import json
import random
from pathlib import Path
from typing import Any

TODAY = "2022-03-15"
TYPES = {
    "person_name": "text",
    "company_name": "text",
    "shopping_category": "text",
    "amount_of_money": "number",
    "date": "date",
    "time": "time",
}

Values = dict[str, Any]


def messages(data: Path, count: int, *, held_out: bool = True) -> dict[str, Values]:
    """Each message's right values."""
    lines = (data / "banking.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in lines[int(held_out) :: 2]]
    chosen = {}
    for row in random.Random(0).sample(rows, len(rows)):
        slots = {name: slot for name, slot in row.get("slots", {}).items() if name in TYPES}
        values = {name: labelled(TYPES[name], slot) for name, slot in slots.items()}
        if values and None not in values.values() and len(chosen) < count:
            chosen[row["text"]] = values
    return chosen


def labelled(kind: str, slot: Values) -> str | float | None:
    """None for the few slots that have words and no value."""
    if kind == "text":
        return slot["text"]
    if not isinstance(value := slot["value"], dict):
        return None
    if kind == "number":
        return value["amount"]
    form = "{year}-{month:02}-{day:02}" if kind == "date" else "{hour:02}:{minute:02}:00"
    return form.format(**value)


def fields_of(data: Path) -> dict[str, dict[str, str]]:
    slots = json.loads((data / "ontology.json").read_text())["slots"]
    return {
        name: {"type": kind, "instructions": slots[name]["description"]}
        for name, kind in TYPES.items()
    }
