"""Parses a question's label, in any usual spelling, to the index of an option.

One cell of tags, such as `pin; new`, labels many nouls.
"""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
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


TRUE, FALSE = 0, 1
# Tried in this order, so that a tag may hold a comma where semicolons separate the tags.
SEPARATORS = ("[;\n]", r"\|", ",")
# An item of a list as JSON, Python or NumPy prints it.
QUOTED = re.compile(r"""(["'])(.*?)\1""")
NO_TAGS = ("none", "-")


class TagParser:
    """A noul is true if the cell names its id, and false otherwise."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._ids = ids
        self._find_id = LabelParser(Choice(criteria=dict.fromkeys(ids)))
        self._known = set(map(normalize, ids))
        # Every noul asks about the same cell in turn.
        self._parse = functools.lru_cache(1)(self._tags_in)

    def parser_for(self, name: str) -> Callable[[Any], Any]:
        def parse(cell: Any) -> Any:
            if isinstance(cell, list):
                tags = self._parse(tuple(map(to_text, cell)))
            else:
                tags = self._parse("" if is_empty(cell) else to_text(cell).strip())
            return UNLABELLED if tags is None else TRUE if name in tags else FALSE

        return parse

    def _tags_in(self, cell: str | tuple[str, ...]) -> set[str] | None:
        """None if the cell says that the row has not been labelled."""
        if isinstance(cell, str) and normalize(cell) not in self._known:
            if normalize(cell) in MISSING:
                return None
            if normalize(cell) in NO_TAGS:
                return set()
        items = self._split(cell) if isinstance(cell, str) else cell
        return {self._id_of(item) for item in items if item.strip()}

    def _split(self, text: str, separators: Sequence[str] = SEPARATORS) -> list[str]:
        if not separators or normalize(text) in self._known:
            return [text]
        if text.startswith("[") and text.endswith("]"):
            return [item for _, item in QUOTED.findall(text)] or self._split(text[1:-1])
        parts = re.split(separators[0], text)
        return [item for part in parts for item in self._split(part, separators[1:])]

    def _id_of(self, tag: str) -> str:
        try:
            index = self._find_id.index_of(tag)
        except LabelError as error:
            problem = str(error).replace("is not an option", "is not the id of a noul")
            raise LabelError(f"has the tag `{shorten(tag.strip())}`, which {problem}") from error
        return self._ids[index]
