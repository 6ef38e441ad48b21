"""Numbers, durations, dates and times: the model points at a mention by copying its words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from systemone.protocol.errors import invalid
from systemone.tasks.extract import grammars
from systemone.tasks.extract.mentions.base import Mention
from systemone.tasks.extract.steps import Taken

T = TypeVar("T")

# llguidance gives up on a grammar with three times as many.
MAX_MENTIONS = 10_000


@dataclass(frozen=True)
class Form(Generic[T]):
    """How the model spells a value that it cannot point at, and how a reply shows one."""

    regex: str
    parse: Callable[[str], T]
    present: Callable[[T], str | int | float]


class Pointers(Generic[T]):
    """What is left to point at for one field: a list takes no mention twice.

    The model spells a value itself only where it may see one that the finders cannot: in an image,
    or in a state in which they found none, such as one in another language.
    """

    def __init__(
        self, state: str, mentions: Sequence[Mention[T]], form: Form[T], *, has_images: bool
    ) -> None:
        if len(mentions) > MAX_MENTIONS:
            problem = f"has {len(mentions):,} values of one type and may have {MAX_MENTIONS:,}"
            raise invalid("state", f"{problem}; split it", limit=MAX_MENTIONS)
        self.copies = bool(mentions) and not has_images
        self._form = form
        self._taken: set[T] = set()
        self._used: set[Mention[T]] = set()
        # A mention's own words come before another's shorter ones: `5` is five, and only then `5k`.
        self._by_words: dict[str, list[Mention[T]]] = {}
        for mention in mentions:
            self._by_words.setdefault(state[mention.start : mention.end], []).append(mention)
        for mention in mentions:
            for start, end in mention.others:
                self._by_words.setdefault(state[start:end], []).append(mention)

    def grammar(self, endings: Sequence[str]) -> str | None:
        left = [words for words, found in self._by_words.items() if not self._used >= set(found)]
        if self.copies and not left:
            return None
        regex = None if self.copies else self._form.regex
        return grammars.grammar(endings, literals=map(grammars.escape, left), regex=regex)

    def take(self, text: str, *, cut: bool) -> Taken | None:
        if cut:
            return None
        rival = None
        if text not in self._by_words:
            if (value := self._form.parse(text)) in self._taken:
                return None
        elif mention := next((m for m in self._by_words[text] if m not in self._used), None):
            self._used.add(mention)
            value = mention.value
            rival = None if mention.rival is None else self._form.present(mention.rival)
        else:
            return None
        self._taken.add(value)
        return Taken(self._form.present(value), rival=rival)
