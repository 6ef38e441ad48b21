"""The rows of the benchmark with no labels. Each set has development rows and test rows."""

import base64
import csv
import datetime
import json
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal

import yaml

Split = Literal["development", "test"]
DATA = Path(__file__).parents[3] / "shared/data"
PLAIN = Path(__file__).with_name("data") / "plain_questions.yaml"
TONES = ["negative", "neutral", "positive"]


@dataclass
class Row:
    state: Any
    question: dict[str, Any]
    # The index of the right option. True is a noul's first.
    label: int
    images: list[str] | None = None


def nlupp(split: Split) -> list[Row]:
    """Each message is asked about one intent, which it has in every second row."""
    intents = json.loads((DATA / "nlupp/ontology.json").read_text())["intents"]
    messages = list(map(json.loads, (DATA / "nlupp/banking.jsonl").read_text().splitlines()))
    used = sorted({intent for message in messages for intent in message.get("intents", ())})
    draw, rows = random.Random(split), []
    for index, message in enumerate(_half([it for it in messages if it.get("intents")], split)):
        own = message["intents"]
        intent = draw.choice([it for it in used if it not in own] if index % 2 else own)
        rows.append(
            Row(message["text"], _noul(intents[intent]["description"].capitalize()), index % 2)
        )
    return rows


def sms(split: Split) -> list[Row]:
    question, rows = _noul("Is this message spam?"), _table(f"sms/{_file(split)}")
    return _balanced([Row(it["text"], question, int(it["spam"] != "true")) for it in rows])


def snips(split: Split) -> list[Row]:
    rows = _table("snips/requests.csv")
    names = sorted({row["intent"] for row in rows})
    return _choices(_half(rows, split), "intent", names, "What does the user want?")


def banking(split: Split, intents: int) -> list[Row]:
    names = json.loads((DATA / "banking77/categories.json").read_text())
    names = random.Random(0).sample(names, intents) if intents < len(names) else names
    rows = _table(f"banking77/{_file(split)}")
    return _choices(rows, "category", names, "What is this message about?")


def vader(split: Split) -> list[Row]:
    question = {"type": "score", "instructions": "What is the tone?", "criteria": TONES}
    rows = _half(_table("vader/reviews.csv"), split)
    levels = [sum(float(row["mean_rating"]) > edge for edge in (-0.5, 0.5)) for row in rows]
    return _balanced([Row(it["text"], question, n) for it, n in zip(rows, levels, strict=True)])


def clothing(split: Split) -> list[Row]:
    table = _table(f"clothing/{_file(split)}")
    names = sorted({row["garment"] for row in table})
    rows = [row | {"text": row["image"]} for row in table]
    return [
        Row("", it.question, it.label, [_base64(DATA / "clothing" / it.state)])
        for it in _choices(rows, "garment", names, "What kind of garment is this?")
    ]


def plain(split: Split) -> list[Row]:
    items, own = yaml.safe_load(PLAIN.read_text()), slice(split == "test", None, 2)
    rows = [
        Row(state, _noul(text), label)
        for text, *states in items["nouls"][own]
        for label, state in enumerate(states)
    ]
    for kind in ("choice", "score"):
        for text, criteria, states in items[f"{kind}s"][own]:
            question = {"type": kind, "instructions": text, "criteria": criteria}
            rows += [Row(state, question, label) for label, state in enumerate(states)]
    return _shuffled(rows)


# A field, the ways to mention it, its range, and its decimals.
FIELDS = [
    ("error_rate", ["error_rate", "the error rate"], 1, 2),
    ("latency_ms", ["latency_ms"], 3000, 0),
    ("amount", ["amount", "the amount"], 20_000, 2),
    ("age", ["age", "the age"], 90, 0),
    ("daysOverdue", ["daysOverdue", "days overdue"], 120, 0),
    ("cpu_load", ["cpu_load", "CPU load"], 1, 2),
]
AT_LEAST = ["{f} is {x} or higher", "{f} >= {x}", "{f} is at least {x}", "{f} of {x} or more"]
BELOW = ["{f} is below {x}", "{f} < {x}", "{f} is less than {x}", "{f} under {x}"]
BETWEEN = [
    "{f} is {x} or higher but below {y}",
    "{x} <= {f} < {y}",
    "{f} is at least {x} and less than {y}",
    "{f} >= {x} and {f} < {y}",
]
QUESTIONS: list[tuple[str, Callable[[Any, Any], bool]]] = [
    ("Is {f} above {x}?", lambda value, x: value > x),
    ("Does {f} exceed {x}?", lambda value, x: value > x),
    ("Is {f} at most {x}?", lambda value, x: value <= x),
    ("Is {f} no less than {x}?", lambda value, x: value >= x),
    ("{f} < {x}", lambda value, x: value < x),
]


def rules(split: Split) -> Iterator[Row]:
    """Generated rules on the numbers and dates of a JSON state. Some values are on a threshold."""
    draw = random.Random(split)
    for index in range(300):
        fields = draw.sample(FIELDS, 3)
        state: dict[str, Any] = {"service": draw.choice(["checkout", "search", "login"])}
        state |= {
            key: round(draw.uniform(0, top), places or None) for key, _, top, places in fields
        }
        key, mentions, top, places = draw.choice(fields)
        low, high = (
            round(draw.uniform(*it) * top, places or None) for it in ((0.1, 0.4), (0.6, 0.9))
        )
        if draw.random() < 0.15:
            state[key] = draw.choice([low, high])
        percent = top == 1 and draw.random() < 0.5
        x, y = (f"{it:.0%}" if percent else f"{it:,}" for it in (low, high))
        words, value = {"f": draw.choice(mentions)}, state[key]
        if index % 6 == 5:
            days = [
                datetime.date(2026, 1, 1) + datetime.timedelta(draw.randrange(365)) for _ in "ab"
            ]
            state["due_date"], limit = days[0].isoformat(), days[1]
            written = draw.choice([limit.isoformat(), f"{limit.day} {limit:%B %Y}"])
            question = _noul(f"Is the due date before {written}?")
            yield Row(state, question, int(not days[0] < limit))
        elif index % 3 == 1:
            text, holds = draw.choice(QUESTIONS)
            yield Row(state, _noul(text.format(**words, x=y)), int(not holds(value, high)))
        else:
            criteria = {
                "sev1": draw.choice(AT_LEAST).format(**words, x=y),
                "sev2": draw.choice(BETWEEN).format(**words, x=x, y=y),
                "sev3": draw.choice([*BELOW, "anything else"]).format(**words, x=x),
            }
            question = {
                "type": "choice",
                "instructions": "Pick the severity.",
                "criteria": criteria,
            }
            yield Row(state, question, (value < high) + (value < low))


SETS: dict[str, Callable[[Split], Any]] = {
    "nlupp": nlupp,
    "sms": sms,
    "snips": snips,
    "banking8": lambda split: banking(split, 8),
    "banking77": lambda split: banking(split, 77),
    "vader": vader,
    "rules": rules,
    "plain": plain,
    "clothing": clothing,
}


def _noul(text: str) -> dict[str, Any]:
    return {"type": "noul", "instructions": text}


def _choices(rows: list[dict[str, str]], column: str, names: list[str], text: str) -> list[Row]:
    question = {"type": "choice", "instructions": text, "criteria": dict.fromkeys(names)}
    known = [row for row in rows if row[column] in names]
    return _balanced([Row(row["text"], question, names.index(row[column])) for row in known])


def _balanced(rows: list[Row]) -> list[Row]:
    """The labels take turns, so that any number of first rows is balanced too."""
    labels = _shuffled(sorted({row.label for row in rows}))
    by_label = [[row for row in rows if row.label == label] for label in labels]
    return [row for turn in zip_longest(*by_label) for row in turn if row]


def _file(split: Split) -> str:
    return "test.csv" if split == "test" else "train.csv"


def _table(name: str) -> list[dict[str, str]]:
    with (DATA / name).open(newline="", encoding="utf-8") as file:
        return _shuffled(list(csv.DictReader(file)))


def _half(rows: list[Any], split: Split) -> list[Any]:
    return _shuffled(rows)[split == "test" :: 2]


def _shuffled(rows: list[Any]) -> list[Any]:
    return random.Random(0).sample(rows, len(rows))


def _base64(path: Path) -> str:
    return base64.b64encode(path.read_bytes()).decode()
