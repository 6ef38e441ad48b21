"""Seeded samples of the public labelled data, each as one question, states and right answers."""

import base64
import csv
import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SEED = 0
# NLU++'s commonest intent: a quarter of the messages have it.
NLUPP_INTENT = "transfer_payment_deposit"
INTENT_QUESTION = "What is this message about?"
LEVELS = ["very negative", "negative", "neutral", "positive", "very positive"]
# The raters' mean runs from -4 to 4.
LEVEL_EDGES = [-2, -0.5, 0.5, 2]


@dataclass
class Example:
    # The request, less its question.
    request: dict[str, Any]
    # The index of the right option.
    label: int


@dataclass
class Sample:
    name: str
    question: dict[str, Any]
    fit: list[Example]
    test: list[Example]


def banking(data: Path, *, fit: int, test: int, intents: int = 77) -> Sample:
    """`fit` and `test` count the rows of each intent, from BANKING77's own two files."""
    names = json.loads((data / "banking77/categories.json").read_text())
    if intents < len(names):
        names = random.Random(SEED).sample(names, intents)

    def draw(file: str, count: int) -> list[Example]:
        rows = _shuffled(_read_csv(data / "banking77" / file))
        texts = [[row["text"] for row in rows if row["category"] == name] for name in names]
        return [
            Example({"state": texts[label][turn]}, label)
            for turn in range(count)
            for label in range(len(names))
        ]

    question = {
        "type": "choice",
        "instructions": INTENT_QUESTION,
        "criteria": dict.fromkeys(name.replace("_", " ").lower() for name in names),
    }
    name = "BANKING77" if intents == 77 else f"BANKING77, {intents} intents"
    return Sample(name, question, draw("train.csv", fit), draw("test.csv", test))


def nlupp(data: Path, *, fit: int, test: int) -> Sample:
    intent = json.loads((data / "nlupp/ontology.json").read_text())["intents"][NLUPP_INTENT]
    question = {"type": "noul", "instructions": intent["description"].capitalize()}
    lines = (data / "nlupp/banking.jsonl").read_text().splitlines()
    examples = [
        # True is a noul's first option.
        Example({"state": row["text"]}, int(NLUPP_INTENT not in row.get("intents", ())))
        for row in _shuffled(list(map(json.loads, lines)))
    ]
    return _split("NLU++", question, examples, fit, test)


def reviews(data: Path, *, fit: int, test: int) -> Sample:
    question = {"type": "score", "instructions": "How does the writer feel?", "criteria": LEVELS}
    examples = [
        Example({"state": row["text"]}, sum(float(row["mean_rating"]) > e for e in LEVEL_EDGES))
        for row in _shuffled(_read_csv(data / "vader/reviews.csv"))
    ]
    return _split("Reviews", question, examples, fit, test)


def clothes(data: Path) -> Sample:
    """The file takes the kinds in turn, so each half has three photos of each."""
    rows = _read_csv(data / "clothing/labels.csv")
    kinds = sorted({row["garment"] for row in rows})
    question = {
        "type": "choice",
        "instructions": "What kind of garment is this?",
        "criteria": dict.fromkeys(kinds),
    }
    examples = []
    for row in rows:
        photo = base64.b64encode((data / "clothing" / row["image"]).read_bytes()).decode()
        examples.append(Example({"state": "", "images": [photo]}, kinds.index(row["garment"])))
    return _split("Clothes", question, examples, 30, 30)


def _split(name: str, question: dict[str, Any], rows: list[Example], fit: int, test: int) -> Sample:
    """From opposite ends, so that a larger sample holds a smaller one."""
    if fit + test > len(rows):
        raise ValueError(f"{name} has only {len(rows)} rows")
    return Sample(name, question, rows[:fit], rows[::-1][:test])


def _read_csv(path: Path) -> list[dict[str, Any]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def _shuffled(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return random.Random(SEED).sample(rows, len(rows))
