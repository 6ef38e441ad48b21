"""Text values: a span of the state's whole words or, with images, any text."""

from systemone.protocol.errors import invalid
from systemone.protocol.fields import Span
from systemone.tasks.extract import grammars, wording
from systemone.tasks.extract.generation import Query, Selection, generate, invalid_output
from systemone.tasks.extract.segments import MAX_SEGMENTS, Segments, without
from systemone.tasks.extract.steps import Steps


class SpanSelector:
    def __init__(self, segments: Segments, regions: list[Span], shape: str) -> None:
        if segments.count > MAX_SEGMENTS:
            problem = (
                f"has {segments.count:,} words, spaces and signs, and text is extracted from "
                f"at most {MAX_SEGMENTS:,}; split it"
            )
            raise invalid("state", problem, limit=MAX_SEGMENTS)
        self._segments, self._regions, self._shape = segments, regions, shape

    def select(self, query: Query) -> Steps[Selection | None]:
        if not (runs := self._segments.runs(self._regions)):
            return None
        grammar = grammars.grammar(query.endings, runs=runs, shape=self._shape)
        got = yield from generate(query, wording.COPY_INSTRUCTION, grammar)
        span = next(self._segments.find(got.words, self._regions, cut=not got.ending), None)
        if span is None:
            raise invalid_output()
        self._regions = without(self._regions, span)
        return Selection(got.words, got.words, got.probability, got.ending, span)


class FreeTextSelector:
    """Any text, since it may come from an image."""

    def __init__(self, closing: str) -> None:
        self._closing = closing
        self._seen: set[str] = set()

    def select(self, query: Query) -> Steps[Selection | None]:
        grammar = grammars.grammar(query.endings, regex=grammars.ANY_TEXT)
        got = yield from generate(query, self._closing, grammar)
        if got.words in self._seen:
            return None
        self._seen.add(got.words)
        return Selection(got.words, got.words, got.probability, got.ending)
