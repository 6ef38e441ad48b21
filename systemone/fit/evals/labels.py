"""Parses a question's label, in any usual spelling, to the index of an option."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from systemone.inputs.tables.cells import (
    FormattedNumber,
    closest_matches,
    is_empty,
    normalize,
    to_text,
)
from systemone.prompts.builder import option_texts, render
from systemone.protocol.errors import shorten
from systemone.protocol.schema import Choice, Noul, Question

YES = ("true", "yes", "y", "t", "1")
NO = ("false", "no", "n", "f", "0")
# How spreadsheets, R and pandas write a missing value.
MISSING = ("n/a", "#n/a", "na", "<na>", "nan", "null")
# What a parser returns for a row that has no label.
UNLABELLED = object()


class LabelError(Exception):
    """The message completes a sentence that begins with "the label `x`"."""


def option_names(question: Question) -> list[str]:
    if isinstance(question, Noul):
        return ["true", "false"]
    return list(question.criteria if isinstance(question, Choice) else option_texts(question))


class LabelParser:
    def __init__(self, question: Question) -> None:
        self._names = option_names(question)
        self._exact = {name: index for index, name in enumerate(self._names)}
        self._loose: dict[str, set[int]] = {}
        self._hint = ""
        self._add_spellings(enumerate(self._names))
        if isinstance(question, Noul):
            self._hint = "write yes or no, true or false, or 1 or 0"
            sides = question.criteria or {}
            # A side may read "No" and mean true, and then the label `no` could be either.
            self._add_spellings(enumerate(map(render, (sides.get("true"), sides.get("false")))))
            self._add_spellings(
                (side, word) for side, words in enumerate((YES, NO)) for word in words
            )
        elif isinstance(question, Choice):
            self._add_boolean_spellings()
        # Where a level is named `1`, an index could be taken for a name.
        elif not any(_key(name).lstrip("-").isdigit() for name in self._names):
            self._add_spellings((level, str(level)) for level in range(len(self._names)))
            self._hint = f"write a level's text, or its index from 0 to {len(self._names) - 1}"

    def __call__(self, cell: Any) -> Any:
        """The option's index, or `UNLABELLED`."""
        if is_empty(cell):
            return UNLABELLED
        if _key(text := to_text(cell)) not in self._loose:
            if _key(text) in MISSING:
                return UNLABELLED
            if isinstance(cell, FormattedNumber):
                text = to_text(cell.value)
        return self.index_of(text)

    def index_of(self, text: str) -> int:
        if (exact := self._exact.get(text, self._exact.get(text.strip()))) is not None:
            return exact
        found = sorted(self._loose.get(_key(text), ()))
        if len(found) == 1:
            return found[0]
        if found:
            both = " or ".join(f"`{shorten(self._names[index])}`" for index in found)
            raise LabelError(f"could mean {both}; write it exactly")
        hint = f"; {self._hint}" if self._hint else ""
        raise LabelError(
            f"is not an option; the nearest: {closest_matches(text, self._names)}{hint}"
        )

    def _add_spellings(self, spellings: Iterable[tuple[int, str]]) -> None:
        for index, spelling in spellings:
            self._loose.setdefault(_key(spelling), set()).add(index)

    def _add_boolean_spellings(self) -> None:
        """A spreadsheet turns an option named `yes` or `true` into TRUE."""
        sides = [
            [i for word in words[:2] for i in self._loose.get(word, ())] for words in (YES, NO)
        ]
        if [len(side) for side in sides] == [1, 1]:
            for side, words in zip(sides, (YES, NO), strict=True):
                self._add_spellings([(side[0], word) for word in words if word not in self._loose])


def _key(text: str) -> str:
    """Also takes `2.0`, as a data frame saves a whole number in a column with gaps."""
    # `batch` guards a cell such as `+1` with an apostrophe.
    folded = normalize(text).removeprefix("'").removesuffix(".")
    with suppress(ValueError):
        if (number := float(folded.replace(",", "."))).is_integer() and abs(number) < 1e15:
            return str(int(number))
    return folded
