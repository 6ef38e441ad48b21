"""Numbers, durations, dates and times: the model copies a phrase, and code computes its value.

The model may copy any words of the state, and not only the mentions that the rules found. So a
rule that misses a phrase, or matches a part of it, cannot force a wrong value. In that case the
model writes the value itself, and the answer says that it is not grounded.
"""

import itertools
import re
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from systemone.protocol.errors import invalid
from systemone.protocol.fields import Span
from systemone.tasks.extract import grammars, wording
from systemone.tasks.extract.formats import ValueFormat
from systemone.tasks.extract.generation import Generated, Query, Selection, generate, invalid_output
from systemone.tasks.extract.mentions.base import Mention, word_list
from systemone.tasks.extract.segments import MAX_SEGMENTS, Segments, without
from systemone.tasks.extract.steps import Steps, score

# llguidance gives up on a grammar with three times as many.
MAX_MENTIONS = 10_000
MAX_PHRASE_TOKENS = 32
# How many places of the copied words are compared with the mentions.
MAX_OCCURRENCES = 50
# The rules are right far more often than a small model. To overrule them, it must be this sure.
OVERRULE_PROBABILITY = 0.9
# Copying these along with a mention does not change its value.
FILLERS = set(word_list("a an the on at by in for of to from since until about around is was"))


class MentionSelector:
    def __init__(
        self,
        segments: Segments,
        regions: list[Span],
        mentions: Sequence[Mention[Any]],
        form: ValueFormat,
        *,
        has_images: bool,
    ) -> None:
        if len(mentions) > MAX_MENTIONS:
            problem = f"has {len(mentions):,} values of one type and may have {MAX_MENTIONS:,}"
            raise invalid("state", f"{problem}; split it", limit=MAX_MENTIONS)
        self._segments, self._regions, self._form = segments, regions, form
        self._unused = list(mentions)
        self._copy_only = bool(mentions) and not has_images
        self._seen: set[object] = set()

    def select(self, query: Query) -> Steps[Selection | None]:
        if not self._copy_only:
            selection = yield from self._copy_or_write(query)
        elif self._unused:
            selection = yield from self._copy(query)
        else:
            return None
        if selection is None or (selection.span is None and selection.value in self._seen):
            return None
        self._seen.add(selection.value)
        if selection.span:
            self._regions = without(self._regions, selection.span)
        return selection

    def _copy_or_write(self, query: Query) -> Steps[Selection | None]:
        """For an image, or a state in which the rules found nothing."""
        by_words = self._by_words()
        literals = map(grammars.escape, by_words)
        grammar = grammars.grammar(query.endings, literals=literals, regex=self._form.regex)
        got = yield from generate(query, self._form.instruction, grammar)
        if not got.ending:
            return None
        if got.words in by_words:
            return (yield from self._resolve(query, by_words[got.words], got))
        return Selection(got.words, self._parse(got), got.probability, got.ending, grounded=False)

    def _copy(self, query: Query) -> Steps[Selection | None]:
        by_words = self._by_words()
        literals = [grammars.escape(words) for words in by_words]
        too_long = self._segments.count > MAX_SEGMENTS
        runs = [] if too_long else self._segments.runs(self._regions)
        grammar = grammars.grammar(
            query.endings, literals=literals, runs=runs, shape=grammars.ONE_CELL
        )
        got = yield from generate(query, wording.COPY_INSTRUCTION, grammar, MAX_PHRASE_TOKENS)
        if got.ending and got.words in by_words:
            return (yield from self._resolve(query, by_words[got.words], got))
        span, touched = self._locate(got)
        if span and len(touched) == 1:
            return (yield from self._resolve_phrase(query, touched[0], got, span))

        # The words do not single out a mention, so the model chooses among the mentions alone.
        grammar = grammars.grammar(query.endings, literals=literals)
        listed = yield from generate(query, wording.COPY_INSTRUCTION, grammar)
        if not listed.ending:
            return None
        if listed.words not in by_words:
            raise invalid_output()
        if span and not touched:
            p_listed, p_copied = yield from score(query.question, [listed.words, got.words])
            if p_copied > OVERRULE_PROBABILITY:
                return (yield from self._write(query, got, span))
            listed = replace(listed, probability=listed.probability * p_listed)
        return (yield from self._resolve(query, by_words[listed.words], listed))

    def _resolve(self, query: Query, mention: Mention[Any], got: Generated) -> Steps[Selection]:
        self._unused.remove(mention)
        span = mention.start, mention.end
        if mention.partial:
            # A model often repeats the part that the rules understood, however sure it sounds.
            return (
                yield from self._write(query, replace(got, probability=got.probability / 2), span)
            )
        value, probability = self._form.present(mention.value), got.probability
        if mention.alternative is not None:
            values = [value, self._form.present(mention.alternative)]
            readings = yield from self._score_readings(query, self._text(span), values)
            value, probability = values[readings.index(max(readings))], probability * max(readings)
        return Selection(got.words, value, probability, got.ending, span, grounded=True)

    def _resolve_phrase(
        self, query: Query, mention: Mention[Any], got: Generated, span: Span
    ) -> Steps[Selection]:
        """The copied words overlap one mention. Any beyond it may change the value."""
        parsed = yield from self._resolve(query, mention, replace(got, words=self._text(mention)))
        beyond = f"{self._text((span[0], mention.start))} {self._text((mention.end, span[1]))}"
        if not parsed.grounded or set(re.findall(r"\w+", beyond.lower())) <= FILLERS:
            return parsed
        whole = min(span[0], mention.start), max(span[1], mention.end)
        written = yield from self._write(query, got, whole)
        if written.value == parsed.value:
            return parsed
        values = [parsed.value, written.value]
        p_parsed, p_written = yield from self._score_readings(query, self._text(whole), values)
        if p_written > OVERRULE_PROBABILITY:
            return written
        return replace(parsed, probability=parsed.probability * min(p_parsed, 0.5))

    def _write(self, query: Query, got: Generated, span: Span) -> Steps[Selection]:
        """The model's own value for the phrase."""
        phrase = self._text(span)
        asked = Query(wording.phrase_question(query.question, phrase), '{"value": "')
        grammar = grammars.grammar(asked.endings, regex=self._form.regex)
        written = yield from generate(asked, self._form.instruction, grammar)
        probability = got.probability * written.probability
        return Selection(phrase, self._parse(written), probability, got.ending, span, False)

    def _score_readings(
        self, query: Query, phrase: str, values: Sequence[object]
    ) -> Steps[list[float]]:
        question = wording.reading_question(query.question, phrase, self._form.kind)
        return score(question, [wording.reading_option(it, self._form.kind) for it in values])

    def _by_words(self) -> dict[str, Mention[Any]]:
        """Full mentions take precedence over aliases: `5` selects five before it selects `5k`."""
        by_words: dict[str, Mention[Any]] = {}
        for mention in self._unused:
            by_words.setdefault(self._text(mention), mention)
        for mention in self._unused:
            for span in mention.alias_spans:
                by_words.setdefault(self._text(span), mention)
        return by_words

    def _locate(self, got: Generated) -> tuple[Span | None, list[Mention[Any]]]:
        """Where the copied words stand, and the mentions that they overlap at any such place."""
        found = self._segments.find(got.words, self._regions) if got.ending else ()
        spans = list(itertools.islice(found, MAX_OCCURRENCES))
        overlaps = [
            (s, it) for s in spans for it in self._unused if it.start < s[1] and s[0] < it.end
        ]
        first = overlaps[0][0] if overlaps else next(iter(spans), None)
        return first, list({id(mention): mention for _, mention in overlaps}.values())

    def _parse(self, got: Generated) -> str | int | float:
        try:
            return self._form.present(self._form.parse(got.words))
        except (ValueError, LookupError) as error:
            raise invalid_output() from error

    def _text(self, span: Span | Mention[Any]) -> str:
        start, end = span if isinstance(span, tuple) else (span.start, span.end)
        return self._segments.state[start:end]
