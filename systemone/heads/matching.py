"""Matches a request's question with a fitted one: exactly, in any order, or nearly."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from typing import Generic, TypeVar

from msgspec import Struct, structs

from systemone.heads.base import Content, Head
from systemone.prompts.builder import option_texts
from systemone.protocol.errors import shorten
from systemone.protocol.schema import Choice, Question

H = TypeVar("H", bound=Head)

# Two sets of words or of options are similar when they share this much of their union.
SIMILAR = 0.5


class NearMiss(Struct, frozen=True):
    fitted: Head
    difference: str

    def __str__(self) -> str:
        it = self.fitted
        return f"resembles `{it.id}` of the {it.kind} {it.file}, but {self.difference}"


class QuestionIndex(Generic[H]):
    """Of two fitted questions that match equally well, the later is found."""

    def __init__(self, questions: Iterable[H]) -> None:
        self._exact = {it.content: it for it in questions}
        self._any_order = {any_order(content): it for content, it in self._exact.items()}
        self._by_words: dict[tuple[str, str], list[H]] = defaultdict(list)
        self._by_id: dict[tuple[str, str], list[H]] = defaultdict(list)
        for content, it in self._exact.items():
            self._by_words[content.type, " ".join(_words(content))].append(it)
            self._by_id[content.type, it.id].append(it)

    def __bool__(self) -> bool:
        return bool(self._exact)

    def __iter__(self) -> Iterator[H]:
        return iter(self._exact.values())

    def find(self, content: Content) -> H | None:
        return self._exact.get(content) or self._any_order.get(any_order(content))

    def near_miss(self, id: str, content: Content) -> NearMiss | None:
        """For a question that `find` does not find: the one that its author probably meant."""
        words, is_choice = _words(content), content.type == "choice"
        candidates = [
            it
            for it in self._by_id.get((content.type, id), ())
            if is_choice or _similar(set(words), set(_words(it.content)))
        ]
        if words or is_choice:
            candidates += self._by_words.get((content.type, " ".join(words)), ())
        for it in candidates:
            if not is_choice or _similar(_names(content), _names(it.content)):
                return NearMiss(it, _difference(content, it.content))
        return None


def any_order(content: Content) -> Content:
    """Many JSON libraries sort an object's keys, so a choice matches in any order."""
    if content.type != "choice":
        return content
    return structs.replace(content, options=tuple(sorted(content.options)))


def in_fitted_order(question: Question, head: Head | None) -> Question:
    """The question itself, unless it is a choice whose options are in another order."""
    if head is None or not isinstance(question, Choice):
        return question
    texts, fitted = tuple(option_texts(question)), head.content
    if texts == fitted.options:
        return question
    position = {text: index for index, text in enumerate(fitted.options)}
    options = sorted(
        zip(texts, question.criteria.items(), strict=True), key=lambda it: position[it[0]]
    )
    return structs.replace(question, criteria=dict(option for _, option in options))


def _words(content: Content) -> list[str]:
    return re.findall(r"\w+", content.instructions.casefold())


def _names(content: Content) -> set[str]:
    return {text.partition(": ")[0].casefold() for text in content.options}


def _similar(one: Set[str], other: Set[str]) -> bool:
    return len(one & other) >= SIMILAR * len(one | other) > 0


def _difference(asked: Content, fitted: Content) -> str:
    if asked.instructions != fitted.instructions:
        return f"its instructions are not `{shorten(fitted.instructions)}`"
    known, given = set(fitted.options), set(asked.options)
    added = next((text for text in asked.options if text not in known), None)
    lacking = next((text for text in fitted.options if text not in given), None)
    if added and lacking:
        return f"it has the option `{shorten(added)}`, and lacks `{shorten(lacking)}`"
    if added:
        return f"it adds the option `{shorten(added)}`"
    if lacking:
        return f"it lacks the option `{shorten(lacking)}`"
    if asked.shortlist != fitted.shortlist:
        return "its `shortlist` differs"
    return "its levels are in another order"
