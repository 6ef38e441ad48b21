"""A question's options as an encoder reads them."""

import re

from systemone.prompts.builder import render
from systemone.protocol.schema import Choice, Noul, Question


def option_descriptions(question: Question) -> list[str]:
    """Empty for a noul, whose yes and no do not resemble the states that they are true of."""
    if isinstance(question, Noul):
        return []
    if not isinstance(question, Choice):
        return [render(level) for level in question.criteria]
    return [
        ": ".join(filter(None, [_in_words(name), render(description)]))
        for name, description in question.criteria.items()
    ]


def _in_words(name: str) -> str:
    """`card_arrival` and `cardArrival` become two words."""
    return re.sub(r"_+|(?<=[a-z])(?=[A-Z][a-z])", " ", name)
