"""Parses a question's label, in any usual spelling, to the index of an option.

One cell of tags, such as `pin; new`, labels many nouls.
"""

import functools
import json
import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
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
from systemone.protocol.errors import SetupError, shorten
from systemone.protocol.schema import Choice, Noul, Question

log = logging.getLogger(__name__)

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


def from_label_studio(cell: Any) -> Any:
    """The choice, or the list of them, in a cell such as `{"choices": ["billing"]}`."""
    value = cell
    if isinstance(cell, str) and re.match(r'\[?{\s*"choices"', cell):
        with suppress(ValueError, RecursionError):
            value = json.loads(cell)
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if (
        isinstance(value, dict)
        and value.keys() == {"choices"}
        and isinstance(value["choices"], list)
    ):
        return value["choices"][0] if len(value["choices"]) == 1 else value["choices"] or None
    return cell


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


def _as_text(cell: Any, question: Choice, lettered: Mapping[str, str]) -> int:
    try:
        return LabelParser(question).index_of(to_text(cell))
    except LabelError:
        descriptions = [_key(render(it)) for it in question.criteria.values()]
        if descriptions.count(key := _key(to_text(cell))) != 1:
            raise
        return descriptions.index(key)


def _as_letter(cell: Any, question: Choice, lettered: Mapping[str, str]) -> int:
    names = {_key(letter): name for letter, name in lettered.items() if name}
    if name := names.get(_key(to_text(cell).strip("() "))):
        return option_names(question).index(name)
    raise LabelError("is not the letter of an option")


def _as_index(cell: Any, question: Choice, lettered: Mapping[str, str], first: int) -> int:
    listed = lettered.values() or question.criteria
    if name := {str(index): name for index, name in enumerate(listed, first)}.get(
        _key(to_text(cell))
    ):
        return option_names(question).index(name)
    raise LabelError(f"is not the index of an option, counted from {first}")


READINGS: dict[str, Callable[[Any, Choice, Mapping[str, str]], int]] = {
    "an option's text": _as_text,
    "an option's letter": _as_letter,
    "an index from 0": functools.partial(_as_index, first=0),
    "an index from 1": functools.partial(_as_index, first=1),
}


class RowLabelParser:
    """For rows that have their own options. The whole column shows how it names a choice's.

    A `2` among the options 1, 2 and 4 could be a text or an index, but seldom in every row.
    """

    def __init__(
        self, place: str, column: Iterable[tuple[Any, Question, Mapping[str, str]]]
    ) -> None:
        """`column` has each cell with its question and that one's options by letter."""
        found: dict[str, list[int | None]] = {name: [] for name in READINGS}
        has_lists = False
        for cell, question, lettered in column:
            if isinstance(question, Choice) and not _is_missing(cell, question):
                has_lists |= bool(lettered)
                for name, read in READINGS.items():
                    try:
                        found[name].append(read(cell, question, lettered))
                    except LabelError:
                        found[name].append(None)
        best = min(found, key=lambda name: found[name].count(None))
        text, *others = READINGS
        rivals = [it for it in others if None not in found[it] and found[it] != found[text]]
        # A request's own options have names, and a label that is one means it.
        if has_lists and None not in found[text] and rivals:
            raise SetupError(
                f"{place}: every label could be {text} or {rivals[0]}; write each as a letter in "
                "brackets, such as (B)"
            )
        if best != text:
            log.info("%s: each label is read as %s", place, best)
        self._read = READINGS[best]

    def __call__(self, cell: Any, question: Question, lettered: Mapping[str, str]) -> Any:
        if isinstance(question, Choice) and not _is_missing(cell, question):
            return self._read(cell, question, lettered)
        return LabelParser(question)(cell)


def _is_missing(cell: Any, question: Choice) -> bool:
    key = _key(to_text(cell))
    return is_empty(cell) or (key in MISSING and key not in map(_key, question.criteria))
