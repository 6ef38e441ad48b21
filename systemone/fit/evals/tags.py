"""Reads one cell such as `pin; new` as the labels of many nouls, for multi-label tagging."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from systemone.fit.evals.labels import MISSING, UNLABELLED, LabelError, LabelParser
from systemone.inputs.tables.cells import is_empty, normalize, to_text
from systemone.protocol.errors import shorten
from systemone.protocol.schema import Choice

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
