"""Requests whose states are real English text, from the labelled data in ../shared/data."""

import csv
import random
from pathlib import Path

import msgspec

from systemone.tools.bench.content import SUPPORT, make_questions

DATA = Path(__file__).parents[3] / "shared/data"
FILES = ["banking77/train.csv", "banking77/test.csv", "vader/reviews.csv"]
CHARACTERS_PER_TOKEN = 4.3


def states(data: Path, tokens: int) -> list[str]:
    """Support messages and product reviews, shuffled and joined. No sentence is used twice."""
    sentences = []
    for name in FILES:
        with (data / name).open(encoding="utf-8", newline="") as file:
            sentences += [row["text"].strip() for row in csv.DictReader(file)]
    random.Random(0).shuffle(sentences)
    joined = [""]
    for sentence in sentences:
        if len(joined[-1]) >= tokens * CHARACTERS_PER_TOKEN:
            joined.append("")
        joined[-1] += f" {sentence}" if joined[-1] else sentence
    return joined[:-1]


def body(state: str, questions: int = 3, options: int = 4) -> bytes:
    asked = make_questions(SUPPORT, questions, options)
    return msgspec.json.encode({"state": state, "questions": asked})
