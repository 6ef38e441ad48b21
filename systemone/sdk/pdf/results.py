"""Combines the replies for a PDF's pages into one reply that names the pages."""

from collections.abc import Mapping
from typing import Any, TypeAlias, TypeVar

import msgspec
from msgspec import Struct, structs

from systemone.protocol.fields import ChoiceValue, Extraction, ListValue, NoulValue, Value
from systemone.protocol.schema import (
    NONE_OPTION,
    Answer,
    Diagnostics,
    Question,
    Response,
    Rule,
)
from systemone.tasks.decide import windows

S = TypeVar("S", bound=Struct)

# By id: a page's number, one for each item of a list, or None where no one page gave the answer.
Pages: TypeAlias = dict[str, int | list[int] | None]


class PdfResponse(Response, kw_only=True):
    """`pages` names the page that decided each question. `by_page` has each page's response."""

    pages: Pages
    by_page: dict[int, Response]


class PdfExtraction(Extraction, kw_only=True):
    """`pages` names the page of each value. A span indexes that page's text."""

    pages: Pages
    by_page: dict[int, Extraction]


def pages_of(reply: Response | Extraction) -> Pages:
    return reply.pages if isinstance(reply, PdfResponse | PdfExtraction) else {}


def combine_responses(
    by_page: dict[int, Response], questions: Mapping[str, Question], rule: Rule
) -> PdfResponse:
    answers: dict[str, Answer] = {}
    pages: dict[str, Any] = {}
    for name, question in questions.items():
        given = [reply.answers[name] for reply in by_page.values()]
        answers[name], index = windows.combine(question, given, rule)
        pages[name] = None if rule == "mean" and len(given) > 1 else [*by_page][index]
    return PdfResponse(
        model=next(iter(by_page.values())).model,
        answers=answers,
        usage=_total([reply.usage for reply in by_page.values()]),
        diagnostics=_diagnostics(by_page, pages),
        pages=pages,
        by_page=by_page,
    )


def combine_extractions(by_page: dict[int, Extraction]) -> PdfExtraction:
    first = next(iter(by_page.values()))
    answers: dict[str, Value] = {}
    pages: Pages = {}
    for name, example in first.answers.items():
        given = {number: reply.answers[name] for number, reply in by_page.items()}
        combine = _join_lists if isinstance(example, ListValue) else _likeliest
        answers[name], pages[name] = combine(given)
        if len(by_page) > 1 and getattr(example, "calibrated", None):
            # A calibration holds for one state, not for the likeliest of several.
            answers[name] = structs.replace(answers[name], calibrated=None, accept=None)
    return PdfExtraction(
        model=first.model,
        answers=answers,
        truncated=any(reply.truncated for reply in by_page.values()),
        diagnostics=first.diagnostics,
        usage=_total([reply.usage for reply in by_page.values()]),
        pages=pages,
        by_page=by_page,
    )


def _likeliest(given: dict[int, Any]) -> tuple[Value, int | None]:
    """Not by `confidence` first: that is 1 on a page whose only number is the wrong one."""

    def rank(number: int) -> tuple[bool, float, float]:
        it = given[number]
        if isinstance(it, NoulValue):
            return True, it.noul, 0
        if isinstance(it, ChoiceValue):
            return it.choice != NONE_OPTION, it.probabilities[it.choice], 0
        return it.value is not None, -getattr(it, "p_null", 0), getattr(it, "confidence", 0)

    best = max(given, key=rank)
    return given[best], None if given[best].value is None else best


def _join_lists(given: dict[int, Any]) -> tuple[Value, list[int]]:
    """Its confidence is the lowest of the pages that gave items."""
    filled = [it for it in given.values() if it.value] or [*given.values()]
    joined: dict[str, Any] = {"confidence": min(it.confidence for it in filled)}
    for key, example in structs.asdict(filled[0]).items():
        if isinstance(example, list):  # one entry for each item; a scanned page has no spans
            parts = [getattr(it, key) for it in filled]
            joined[key] = None if None in parts else [entry for part in parts for entry in part]
    pages = [number for number, it in given.items() for _ in it.value]
    return structs.replace(filled[0], **joined), pages


def _diagnostics(by_page: dict[int, Response], pages: dict[str, Any]) -> Diagnostics | None:
    each = {number: it.diagnostics for number, it in by_page.items() if it.diagnostics}
    if len(each) < len(by_page):
        return None
    first = next(iter(each.values()))
    if len(each) == 1:
        return first
    # A calibration and its threshold hold for one state, not for the highest of several.
    questions = {
        name: structs.replace(each.get(page, first).questions[name], calibrated=None, accept=None)
        for name, page in pages.items()
    }
    return structs.replace(
        first,
        questions=questions,
        total_latency_ms=sum(it.total_latency_ms for it in each.values()),
        cached_tokens=sum(it.cached_tokens for it in each.values()),
    )


def _total(counts: list[S]) -> S:
    rows = [msgspec.to_builtins(it) for it in counts]
    return msgspec.convert({key: sum(row[key] for row in rows) for key in rows[0]}, type(counts[0]))
