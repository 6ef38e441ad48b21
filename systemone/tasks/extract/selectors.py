"""Selectors have the model choose a field's words, and give those words their value.

Text is a span of the state. For a number, duration, date or time, the model copies a phrase and
code computes its value. It may copy any words, and not only the mentions that the rules found, so
a rule that misses a phrase, or matches a part of it, cannot force a wrong value. In that case the
model writes the value itself, and the answer says that it is not grounded.
"""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from msgspec import Struct
from msgspec.structs import replace

from systemone.protocol.errors import invalid
from systemone.protocol.fields import Span
from systemone.tasks.extract import grammars, wording
from systemone.tasks.extract.formats import ValueFormat
from systemone.tasks.extract.grammars import MAX_SEGMENTS, Segments, without
from systemone.tasks.extract.mentions.base import Mention, word_list
from systemone.tasks.extract.steps import Generated, Query, Steps, generate, invalid_output, score

# llguidance gives up on a grammar with three times as many.
MAX_MENTIONS = 10_000
MAX_PHRASE_TOKENS = 32
# How many places of the copied words are compared with the mentions.
MAX_OCCURRENCES = 50
# The rules seldom miss a value altogether. For one that they did, this multiplies the odds of null.
UNSEEN_NULL_ODDS = 20
# The rules are right far more often than a small model. To overrule them, it must be this sure.
OVERRULE_PROBABILITY = 0.9
# The most that a value's confidence can be if the rules understood only a part of its phrase.
MAX_PARTIAL_CONFIDENCE = 0.4
# With more words than this around a mention, the model has copied its sentence and not a phrase.
MAX_EXTRA_WORDS = 6
# Copying these along with a mention does not change its value.
FILLERS = set(word_list("a an the on at by in for of to from since until about around is was"))


class SelectedValue(Struct, frozen=True):
    """The words that the model chose, and the value that they stand for."""

    words: str
    value: str | int | float
    probability: float
    ending: str
    span: Span | None = None
    # None for text, which is not parsed. False if the model wrote the value.
    grounded: bool | None = None
    # Multiplies the odds that the state has no value.
    null_odds: float = 1
    time_zone: str | None = None


class Selector(Protocol):
    """Selects one field's values. It never selects the same part of the state twice."""

    def select(self, query: Query) -> Steps[SelectedValue | None]:
        """None when no candidate is left, or the model repeats itself."""


class SpanSelector:
    """A span of the state's whole words."""

    def __init__(self, segments: Segments, regions: list[Span], shape: str) -> None:
        if segments.count > MAX_SEGMENTS:
            problem = (
                f"has {segments.count:,} words, spaces and signs, and text is extracted from "
                f"at most {MAX_SEGMENTS:,}; split it"
            )
            raise invalid("state", problem, limit=MAX_SEGMENTS)
        self._segments, self._regions, self._shape = segments, regions, shape

    def select(self, query: Query) -> Steps[SelectedValue | None]:
        if not (runs := self._segments.runs(self._regions)):
            return None
        grammar = grammars.grammar(query.endings, runs=runs, shape=self._shape)
        got = yield from generate(query, wording.COPY_INSTRUCTION, grammar)
        span = next(self._segments.find(got.words, self._regions, cut=not got.ending), None)
        if span is None:
            raise invalid_output()
        self._regions = without(self._regions, span)
        return SelectedValue(got.words, got.words, got.probability, got.ending, span)


class FreeTextSelector:
    """Any text, since it may come from an image."""

    def __init__(self, closing: str) -> None:
        self._closing = closing
        self._seen: set[str] = set()

    def select(self, query: Query) -> Steps[SelectedValue | None]:
        grammar = grammars.grammar(query.endings, regex=grammars.ANY_TEXT)
        got = yield from generate(query, self._closing, grammar)
        if got.words in self._seen:
            return None
        self._seen.add(got.words)
        return SelectedValue(got.words, got.words, got.probability, got.ending)


class PhraseResolver:
    """Gives a value to the phrase that the model copied, from the mention that lies in it."""

    def __init__(self, state: str, form: ValueFormat, query: Query) -> None:
        self._state, self._form, self._query = state, form, query

    def resolve(self, mention: Mention[Any], got: Generated) -> Steps[SelectedValue]:
        """For a mention that the model copied exactly, or by one of its aliases."""
        span = mention.start, mention.end
        words = self._text(*span)
        if mention.partial:
            self._form.check_length(words)
            return (yield from self.write(got, span, mention.time_zone))
        value, probability = self._form.present(mention.value, words), got.probability
        if mention.alternative is not None:
            values = [value, self._form.present(mention.alternative, words)]
            readings = yield from self._score_readings(span, values)
            value, probability = values[readings.index(max(readings))], probability * max(readings)
        zone = mention.time_zone
        return SelectedValue(got.words, value, probability, got.ending, span, True, time_zone=zone)

    def resolve_overlap(
        self, mention: Mention[Any], got: Generated, span: Span
    ) -> Steps[SelectedValue]:
        """For copied words at `span`, which hold only a part of the mention, or more than it."""
        anchor = mention.anchor
        if anchor and anchor.contains(*span):
            options = [self._text(it.start, it.end) for it in (mention, anchor)]
            p_whole, p_anchor = yield from score(self._query.question, options)
            mention, p = (
                (anchor, p_anchor) if p_anchor > OVERRULE_PROBABILITY else (mention, p_whole)
            )
            got = replace(got, probability=got.probability * p)
        whole = min(span[0], mention.start), max(span[1], mention.end)
        extra = f"{self._text(whole[0], mention.start)} {self._text(mention.end, whole[1])}"
        words = re.findall(r"\w+", extra.lower())
        own = replace(got, words=self._text(mention.start, mention.end))
        parsed = yield from self.resolve(mention, own)
        if not parsed.grounded or set(words) <= FILLERS or len(words) > MAX_EXTRA_WORDS:
            return parsed

        # The other words may change the value. The model says whether they do.
        written = yield from self.write(got, whole, mention.time_zone)
        if written.value == parsed.value:
            return parsed
        p_parsed, p_written = yield from self._score_readings(whole, [parsed.value, written.value])
        if p_written > OVERRULE_PROBABILITY:
            return written
        return replace(
            parsed, probability=parsed.probability * min(p_parsed, MAX_PARTIAL_CONFIDENCE)
        )

    def write(self, got: Generated, span: Span, zone: str | None = None) -> Steps[SelectedValue]:
        """The model's own value. However sure it is, it often repeats a part of the phrase."""
        phrase = self._text(*span)
        asked = Query(wording.phrase_question(self._query.question, phrase), '{"value": "')
        grammar = grammars.grammar(asked.endings, regex=self._form.regex)
        written = yield from generate(asked, self._form.instruction, grammar)
        probability = min(got.probability * written.probability, MAX_PARTIAL_CONFIDENCE)
        value = self._form.value_of(written.words)
        return SelectedValue(phrase, value, probability, got.ending, span, False, time_zone=zone)

    def _score_readings(self, span: Span, values: Sequence[object]) -> Steps[list[float]]:
        kind = self._form.kind
        question = wording.reading_question(self._query.question, self._text(*span), kind)
        return score(question, [wording.reading_option(value, kind) for value in values])

    def _text(self, start: int, end: int) -> str:
        return self._state[start:end]


class MentionSelector:
    def __init__(
        self,
        segments: Segments,
        regions: list[Span],
        mentions: Sequence[Mention[Any]],
        form: ValueFormat,
        *,
        has_images: bool,
        may_write: bool = False,
        other_types: Callable[[], Sequence[Mention[Any]]],
    ) -> None:
        """With `may_write`, the model may write a value although there are mentions.

        `other_types` finds phrases that cannot give this value, as a time of day gives no date.
        It searches the whole state, and few selections need it.
        """
        if len(mentions) > MAX_MENTIONS:
            problem = f"has {len(mentions):,} values of one type and may have {MAX_MENTIONS:,}"
            raise invalid("state", f"{problem}; split it", limit=MAX_MENTIONS)
        self._segments, self._regions, self._form = segments, regions, form
        self._unused, self._other_types = list(mentions), other_types
        self._has_images = has_images
        self._copy_only = bool(mentions) and not (has_images or may_write)
        self._seen: set[object] = set()

    def select(self, query: Query) -> Steps[SelectedValue | None]:
        if self._copy_only and not self._unused:
            return None
        selection = yield from (self._copy if self._copy_only else self._copy_or_write)(query)
        if selection is None or (selection.span is None and selection.value in self._seen):
            return None
        self._seen.add(selection.value)
        if span := selection.span:
            self._regions = without(self._regions, span)
            self._unused = [it for it in self._unused if not _overlaps(it, span)]
        return selection

    def _copy_or_write(self, query: Query) -> Steps[SelectedValue | None]:
        """The model copies a mention, or writes a value in its standard form."""
        by_words = self._by_words()
        literals = map(grammars.escape, by_words)
        grammar = grammars.grammar(query.endings, literals=literals, regex=self._form.regex)
        got = yield from generate(query, self._form.instruction, grammar)
        if not got.ending:
            return None
        if got.words in by_words:
            return (yield from self._resolver(query).resolve(by_words[got.words], got))
        value, odds = self._form.value_of(got.words), 1 if self._has_images else UNSEEN_NULL_ODDS
        for mention in self._unused:
            if not mention.partial and self._form.present(mention.value) == value:
                certain = replace(mention, alternative=None)
                return (yield from self._resolver(query).resolve(certain, got))
        return SelectedValue(got.words, value, got.probability, got.ending, None, False, odds)

    def _copy(self, query: Query) -> Steps[SelectedValue | None]:
        by_words, resolver = self._by_words(), self._resolver(query)
        literals = [grammars.escape(words) for words in by_words]
        too_long = self._segments.count > MAX_SEGMENTS
        runs = [] if too_long else self._segments.runs(self._regions)
        grammar = grammars.grammar(
            query.endings, literals=literals, runs=runs, shape=grammars.ONE_CELL
        )
        got = yield from generate(query, wording.COPY_INSTRUCTION, grammar, MAX_PHRASE_TOKENS)
        if got.ending and got.words in by_words:
            return (yield from resolver.resolve(by_words[got.words], got))
        span, touched = self._locate(got)
        if span and len(touched) == 1:
            return (yield from resolver.resolve_overlap(touched[0], got, span))

        # The words do not single out a mention, so the model chooses among the mentions alone.
        grammar = grammars.grammar(query.endings, literals=literals)
        listed = yield from generate(query, wording.COPY_INSTRUCTION, grammar)
        if not listed.ending:
            return None
        if (mention := by_words.get(listed.words)) is None:
            raise invalid_output()
        if span and _overlaps(mention, span):
            return (yield from resolver.resolve_overlap(mention, listed, span))
        if span and not touched and not any(it.contains(*span) for it in self._other_types()):
            p_listed, p_copied = yield from score(query.question, [listed.words, got.words])
            if p_copied > OVERRULE_PROBABILITY:
                return replace((yield from resolver.write(got, span)), null_odds=UNSEEN_NULL_ODDS)
            listed = replace(listed, probability=listed.probability * p_listed)
        return (yield from resolver.resolve(mention, listed))

    def _by_words(self) -> dict[str, Mention[Any]]:
        """Full mentions take precedence over aliases: `5` selects five before it selects `5k`."""
        state = self._segments.state
        by_words: dict[str, Mention[Any]] = {}
        for mention in self._unused:
            first = by_words.setdefault(words := state[mention.start : mention.end], mention)
            # The same words may have another value elsewhere: `2` alone, and in `2-3 million`.
            if first.value != mention.value and first.alternative is None:
                by_words[words] = replace(first, alternative=mention.value)
        aliases: dict[str, list[Mention[Any]]] = {}
        for mention in self._unused:
            for start, end in mention.alias_spans:
                aliases.setdefault(state[start:end], []).append(mention)
        for words, (first, *others) in aliases.items():
            # `09:00` does not choose between `09:00 +0900` and `09:00 -0500`.
            if all(it.time_zone == first.time_zone or it.value != first.value for it in others):
                by_words.setdefault(words, first)
        return by_words

    def _locate(self, got: Generated) -> tuple[Span | None, list[Mention[Any]]]:
        """Where the copied words stand, and the mentions that they overlap at any such place."""
        found = self._segments.find(got.words, self._regions) if got.ending else ()
        spans = list(itertools.islice(found, MAX_OCCURRENCES))
        overlaps = [(span, it) for span in spans for it in self._unused if _overlaps(it, span)]
        # A repeated phrase is one candidate, at its first place.
        by_value = {(it.value, it.time_zone): it for _, it in reversed(overlaps)}
        return overlaps[0][0] if overlaps else next(iter(spans), None), list(by_value.values())

    def _resolver(self, query: Query) -> PhraseResolver:
        return PhraseResolver(self._segments.state, self._form, query)


def _overlaps(mention: Mention[Any], span: Span) -> bool:
    return mention.start < span[1] and span[0] < mention.end
