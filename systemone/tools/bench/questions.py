"""Synthetic questions and fields of realistic length."""

import itertools
from collections.abc import Iterator

import msgspec


class Question(msgspec.Struct, frozen=True, omit_defaults=True):
    type: str
    instructions: str
    criteria: dict[str, str] | list[str] | None = None


class Theme(msgspec.Struct, frozen=True):
    """Wording for any number of distinct questions. Each `{}` takes a topic."""

    choice: str
    noul: str
    score: str
    levels: list[str]
    topics: list[str]
    options: list[tuple[str, str]]


_TOPICS = """
billing delivery pricing security privacy quality support warranty returns packaging discounts
payments passwords outages contracts taxes upgrades notifications documentation performance
onboarding renewals
"""
_PRODUCTS = "card account transfer refund invoice order parcel plan loan app device"
_PROBLEMS = {
    "late": "The {} is taking longer than promised",
    "fee": "Questions about a fee on the {}",
    "cancel": "Wants to cancel the {}",
    "fraud": "Does not recognise activity on the {}",
    "change": "Needs to change details of the {}",
    "blocked": "The {} was blocked or declined",
    "status": "Asks for the status of the {}",
}
_COLOURS = ["red", "green", "blue", "yellow", "black", "white", "grey", "brown"]
_MATERIALS = ["wood", "metal", "fabric", "glass", "stone", "plastic"]

SUPPORT = Theme(
    choice="Which queue should handle what the customer says about {}?",
    noul="Does the customer complain about {}?",
    score="How urgent is what the message says about {}?",
    levels=["can wait", "this week", "today", "right now"],
    topics=_TOPICS.split(),
    options=[
        (f"{product}_{problem}", description.format(product))
        for product in _PRODUCTS.split()
        for problem, description in _PROBLEMS.items()
    ],
)

PHOTO = Theme(
    choice="What fills most of the {} of the picture?",
    noul="Is there any visible damage in the {} of the picture?",
    score="How sharp is the {} of the picture?",
    levels=["blurred", "soft", "sharp"],
    topics=["centre", "foreground", "background", "top", "bottom", "left", "right"],
    options=[
        (f"{colour}_{material}", f"Something made of {colour} {material}")
        for material in _MATERIALS
        for colour in _COLOURS
    ],
)

_FIELDS = [
    ("customer", "text", "Who wrote the message?"),
    ("amount", "number", "How much was charged?"),
    ("ordered", "date", "When was the order placed?"),
    ("product", "text", "Which product is it about?"),
    ("quantity", "number", "How many items were ordered?"),
    ("waited", "duration", "How long has the customer waited?"),
    ("call_back", "time", "When does the customer want a call?"),
    ("city", "text", "Where should the parcel go?"),
]


def make_fields(count: int) -> dict[str, Question]:
    """`count` distinct fields to extract. On the wire, a plain field looks like a question."""
    fields = {}
    for index in range(count):
        cycle, position = divmod(index, len(_FIELDS))
        name, kind, instructions = _FIELDS[position]
        fields[f"{name}_{cycle + 1}" if cycle else name] = Question(kind, instructions)
    return fields


def make_questions(theme: Theme, count: int, options: int) -> dict[str, Question]:
    """`count` distinct questions: a choice with `options` options, a noul, a score, and again."""
    questions = itertools.islice(_endless_questions(theme, options), count)
    return {f"q{number}": question for number, question in enumerate(questions, start=1)}


def _endless_questions(theme: Theme, options: int) -> Iterator[Question]:
    for index in itertools.count():
        cycle, position = divmod(index, len(theme.topics))
        topic = theme.topics[position] + (f" (part {cycle + 1})" if cycle else "")
        criteria = dict(_option(theme, index + offset) for offset in range(options))
        yield Question("choice", theme.choice.format(topic), criteria)
        yield Question("noul", theme.noul.format(topic))
        yield Question("score", theme.score.format(topic), theme.levels)


def _option(theme: Theme, index: int) -> tuple[str, str]:
    cycle, position = divmod(index, len(theme.options))
    name, description = theme.options[position]
    return (f"{name}_{cycle + 1}", description) if cycle else (name, description)
