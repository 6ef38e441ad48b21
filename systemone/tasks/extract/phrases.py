"""Gives a value to the phrase that the model copied, from the mention that lies in it."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from systemone.protocol.fields import Span
from systemone.tasks.extract import grammars, wording
from systemone.tasks.extract.formats import ValueFormat
from systemone.tasks.extract.generation import Generated, Query, Selection, generate
from systemone.tasks.extract.mentions.base import Mention, word_list
from systemone.tasks.extract.steps import Steps, score

# The rules are right far more often than a small model. To overrule them, it must be this sure.
OVERRULE_PROBABILITY = 0.9
# The most that a value's confidence can be if the rules understood only a part of its phrase.
MAX_PARTIAL_CONFIDENCE = 0.4
# With more words than this around a mention, the model has copied its sentence and not a phrase.
MAX_EXTRA_WORDS = 6
# Copying these along with a mention does not change its value.
FILLERS = set(word_list("a an the on at by in for of to from since until about around is was"))


class PhraseResolver:
    def __init__(self, state: str, form: ValueFormat, query: Query) -> None:
        self._state, self._form, self._query = state, form, query

    def resolve(self, mention: Mention[Any], got: Generated) -> Steps[Selection]:
        """For a mention that the model copied exactly, or by one of its aliases."""
        span = mention.start, mention.end
        if mention.partial:
            return (yield from self.write(got, span))
        value, probability = self._form.present(mention.value), got.probability
        if mention.alternative is not None:
            values = [value, self._form.present(mention.alternative)]
            readings = yield from self._score_readings(span, values)
            value, probability = values[readings.index(max(readings))], probability * max(readings)
        return Selection(got.words, value, probability, got.ending, span, grounded=True)

    def resolve_overlap(
        self, mention: Mention[Any], got: Generated, span: Span
    ) -> Steps[Selection]:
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
        written = yield from self.write(got, whole)
        if written.value == parsed.value:
            return parsed
        p_parsed, p_written = yield from self._score_readings(whole, [parsed.value, written.value])
        if p_written > OVERRULE_PROBABILITY:
            return written
        return replace(
            parsed, probability=parsed.probability * min(p_parsed, MAX_PARTIAL_CONFIDENCE)
        )

    def write(self, got: Generated, span: Span) -> Steps[Selection]:
        """The model's own value. However sure it is, it often repeats a part of the phrase."""
        phrase = self._text(*span)
        asked = Query(wording.phrase_question(self._query.question, phrase), '{"value": "')
        grammar = grammars.grammar(asked.endings, regex=self._form.regex)
        written = yield from generate(asked, self._form.instruction, grammar)
        probability = min(got.probability * written.probability, MAX_PARTIAL_CONFIDENCE)
        value = self._form.value_of(written.words)
        return Selection(phrase, value, probability, got.ending, span, grounded=False)

    def _score_readings(self, span: Span, values: Sequence[object]) -> Steps[list[float]]:
        kind = self._form.kind
        question = wording.reading_question(self._query.question, self._text(*span), kind)
        return score(question, [wording.reading_option(value, kind) for value in values])

    def _text(self, start: int, end: int) -> str:
        return self._state[start:end]
