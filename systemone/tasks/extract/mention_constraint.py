"""Numbers, durations, dates and times: the model selects a mention by copying its words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from systemone.protocol.errors import invalid
from systemone.tasks.extract import grammars
from systemone.tasks.extract.mentions.base import Mention
from systemone.tasks.extract.steps import ParsedValue

T = TypeVar("T")

# llguidance gives up on a grammar with three times as many.
MAX_MENTIONS = 10_000


@dataclass(frozen=True)
class ValueFormat(Generic[T]):
    """The standard form of a value that is generated freely, and its form in the response."""

    regex: str
    parse: Callable[[str], T]
    present: Callable[[T], str | int | float]


class MentionConstraint(Generic[T]):
    """The mentions that one field can still select. A list uses no mention twice.

    The model may generate a value freely only where the mention rules can miss one: in an image,
    or in a state in which they found nothing, such as one in another language.
    """

    def __init__(
        self, state: str, mentions: Sequence[Mention[T]], form: ValueFormat[T], *, has_images: bool
    ) -> None:
        if len(mentions) > MAX_MENTIONS:
            problem = f"has {len(mentions):,} values of one type and may have {MAX_MENTIONS:,}"
            raise invalid("state", f"{problem}; split it", limit=MAX_MENTIONS)
        self.copy_only = bool(mentions) and not has_images
        self._form = form
        self._seen: set[T] = set()
        self._used: set[Mention[T]] = set()
        # Full mentions take precedence over aliases: `5` selects five before it selects `5k`.
        self._by_words: dict[str, list[Mention[T]]] = {}
        for mention in mentions:
            self._by_words.setdefault(state[mention.start : mention.end], []).append(mention)
        for mention in mentions:
            for start, end in mention.alias_spans:
                self._by_words.setdefault(state[start:end], []).append(mention)

    def grammar(self, endings: Sequence[str]) -> str | None:
        left = [words for words, found in self._by_words.items() if not self._used >= set(found)]
        if self.copy_only and not left:
            return None
        regex = None if self.copy_only else self._form.regex
        return grammars.grammar(endings, literals=map(grammars.escape, left), regex=regex)

    def consume(self, text: str, *, cut: bool) -> ParsedValue | None:
        if cut:
            return None
        alternative = None
        if text not in self._by_words:
            if (value := self._form.parse(text)) in self._seen:
                return None
        elif mention := next((m for m in self._by_words[text] if m not in self._used), None):
            self._used.add(mention)
            value = mention.value
            alternative = (
                None if mention.alternative is None else self._form.present(mention.alternative)
            )
        else:
            return None
        self._seen.add(value)
        return ParsedValue(self._form.present(value), alternative=alternative)
