"""A list of records, such as the lines of an invoice.

The model first lists each record's key, which is its first text field. Code finds the row of text
around each key. Every other value is then selected within its row, for all rows at once.
"""

import math

from msgspec import Struct

from systemone.prompts.builder import option_texts
from systemone.protocol import fields
from systemone.protocol.fields import Span
from systemone.protocol.schema import Choice, Noul
from systemone.tasks.decide.answers import answer
from systemone.tasks.extract import grammars, wording
from systemone.tasks.extract.choices import choice_value
from systemone.tasks.extract.generation import Query, Selection
from systemone.tasks.extract.grammars import LAST, MORE
from systemone.tasks.extract.rows import quote_row, row_spans
from systemone.tasks.extract.segments import without
from systemone.tasks.extract.state import State
from systemone.tasks.extract.steps import Steps, gather, score
from systemone.tasks.extract.values import FieldResult, null_probability, nullable_value

MAX_RECORDS = 64


class _Row(Struct, frozen=True):
    key: Selection
    # As the prompts show it.
    quoted: str
    # The row without its key. None with images, which have no spans.
    regions: list[Span] | None


def extract_records(name: str, field: fields.ListField, state: State) -> Steps[FieldResult]:
    return _RecordExtractor(name, field, state).extract()


class _RecordExtractor:
    def __init__(self, name: str, field: fields.ListField, state: State) -> None:
        self._name, self._field, self._state = name, field, state
        self._columns = fields.record_fields(field)
        self._copied = {n: f for n, f in self._columns.items() if isinstance(f, fields.Nullable)}
        texts = [n for n, column in self._copied.items() if isinstance(column, fields.TextField)]
        self._key = (texts or list(self._copied))[0]
        self._key_field = self._copied.pop(self._key)

    def extract(self) -> Steps[FieldResult]:
        keys, p_null, truncated = yield from self._list_keys()
        text, spans = self._state.text, None
        if self._state.has_images:
            rows = [_Row(key, key.words, None) for key in keys]
        else:
            spans = self._row_spans([key.span for key in keys if key.span])
            rows = [
                _Row(key, quote_row(text, span), without([span], key.span or span))
                for key, span in zip(keys, spans, strict=True)
            ]
        records = yield from gather(self._record(row, p_null) for row in rows)
        confidences = [math.prod(map(_certainty, record.values())) for record in records]
        value = fields.ListValue(
            value=[{name: it.value for name, it in record.items()} for record in records],
            confidence=max(p_null, 1 - p_null) * math.prod(confidences),
            spans=spans,
            confidences=confidences,
            records=records,
        )
        return FieldResult(value, truncated)

    def _list_keys(self) -> Steps[tuple[list[Selection], float, bool]]:
        """The keys in the order of the text, the probability of none, and whether more follow."""
        state, question = self._state, wording.rows_question(self._name, self._field, self._key)
        reply, p_null = f'{{"{self._name}": ["', 1.0
        selector = state.selector(self._key, self._key_field, shape=grammars.ONE_CELL)
        keys: list[Selection] = []
        while len(keys) < MAX_RECORDS:
            query = Query(question, reply, [MORE, LAST])
            key = yield from selector.select(query)
            if key and not (key.span or state.has_images):
                key = None
            if not keys:
                p_null = yield from null_probability(query, key)
            if key is None or p_null > 0.5:
                return keys, p_null, False
            keys.append(key)
            if key.ending != MORE:
                return keys, p_null, key.ending != LAST
            reply += grammars.escape(key.words) + MORE
            if key.span and not state.has_images:
                rest = [(key.span[1], len(state.text))]
                selector = state.selector(self._key, self._key_field, rest, grammars.ONE_CELL)
        return keys, p_null, True

    def _row_spans(self, keys: list[Span]) -> list[Span]:
        parsed = {n: f for n, f in self._copied.items() if not isinstance(f, fields.TextField)}

        def count_values(row: Span) -> int:
            regions = [row]
            for key in keys:
                regions = without(regions, key)
            found = (self._state.mentions(name, field, regions) for name, field in parsed.items())
            return len({mention.start for mentions in found for mention in mentions})

        return row_spans(self._state.text, keys, len(self._columns), count_values, len(parsed))

    def _record(self, row: _Row, p_null: float) -> Steps[dict[str, fields.RecordValue]]:
        selections = yield from self._select_values(row)
        values: dict[str, fields.RecordValue] = {
            self._key: nullable_value(self._key_field, row.key, 0.0, self._state)
        }
        others = [name for name in self._columns if name != self._key]
        answers = yield from gather(self._answer(row, n, selections.get(n)) for n in others)
        values.update(zip(others, answers, strict=True))
        return {name: values[name] for name in self._columns}

    def _select_values(self, row: _Row) -> Steps[dict[str, Selection]]:
        """Where fields select the same words, the model gives them to one. The rest try again."""
        selected: dict[str, Selection] = {}
        waiting, regions = list(self._copied), row.regions
        while waiting:
            picks = yield from gather(self._select(row, name, regions) for name in waiting)
            open_picks = {name: pick for name, pick in zip(waiting, picks, strict=True) if pick}
            waiting = []
            while open_picks:
                first, pick = next(iter(open_picks.items()))
                rivals = [n for n, it in open_picks.items() if n == first or _overlap(it, pick)]
                winner = yield from self._assign(row, pick, rivals)
                selected[winner] = open_picks[winner]
                waiting += [name for name in rivals if name != winner]
                open_picks = {name: it for name, it in open_picks.items() if name not in rivals}
                if regions is not None and (span := selected[winner].span):
                    regions = without(regions, span)
        return selected

    def _select(self, row: _Row, name: str, regions: list[Span] | None) -> Steps[Selection | None]:
        field, state = self._copied[name], self._state
        is_parsed = not isinstance(field, fields.TextField)
        if regions is not None and is_parsed and not state.mentions(name, field, regions):
            return None
        selector = state.selector(name, field, regions, grammars.ONE_CELL)
        return (yield from selector.select(self._query(row, name)))

    def _assign(self, row: _Row, pick: Selection, rivals: list[str]) -> Steps[str]:
        if len(rivals) == 1:
            return rivals[0]
        question = wording.row_question(row.quoted, f"What is {pick.words}?")
        probabilities = yield from score(question, [f"The {wording.as_words(n)}" for n in rivals])
        return rivals[probabilities.index(max(probabilities))]

    def _answer(self, row: _Row, name: str, pick: Selection | None) -> Steps[fields.RecordValue]:
        field, query = self._columns[name], self._query(row, name)
        if isinstance(field, Choice | Noul):
            probabilities = yield from score(query.question, list(option_texts(field)))
            return choice_value(answer(field, probabilities))
        p_null = yield from null_probability(query, pick)
        return nullable_value(field, pick, p_null, self._state)

    def _query(self, row: _Row, name: str) -> Query:
        question = wording.field_question(name, self._columns[name])
        return Query(wording.row_question(row.quoted, question), f'{{"{name}": "')


def _overlap(one: Selection, other: Selection) -> bool:
    return bool(
        one.span and other.span and max(one.span, other.span)[0] < min(one.span, other.span)[1]
    )


def _certainty(value: fields.RecordValue) -> float:
    """The probability of the value that is returned."""
    if isinstance(value, fields.NoulValue):
        return max(value.noul, 1 - value.noul)
    if isinstance(value, fields.ChoiceValue):
        return value.probabilities[value.choice]
    return value.p_null if value.value is None else value.confidence * (1 - value.p_null)
