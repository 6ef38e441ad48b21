"""A PDF as a state: one request for each page, and one reply that names the pages."""

import asyncio
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

import msgspec
from msgspec import Struct, structs

from systemone.engines.scheduling.concurrency import together
from systemone.inputs.pdf import Page, Pdf, PdfReader
from systemone.protocol.errors import SystemOneError, invalid
from systemone.protocol.fields import (
    ChoiceValue,
    EstimateField,
    Extraction,
    ExtractRequest,
    ListValue,
    NoulValue,
    Value,
)
from systemone.protocol.schema import (
    NONE_OPTION,
    Answer,
    Diagnostics,
    Question,
    Response,
    Rule,
)
from systemone.sdk.backends import Backend
from systemone.sdk.encoding import Template
from systemone.sdk.replies import check_answers
from systemone.tasks.decide import windows

# Also bounds the rendered pages that are in memory.
PAGES_IN_FLIGHT = 8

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


async def answer_pdf(
    backend: Backend, pdf: Pdf, template: Template, call_id: str | None = None
) -> PdfResponse | PdfExtraction:
    """A page that fails fails the document, since its answer could have been the deciding one."""
    request = template.request
    if request.state or request.images:
        raise invalid("state" if request.state else "images", "the PDF takes its place; omit it")
    replies: dict[int, Any] = {}

    async def work(numbers: Iterator[int]) -> None:
        for number in numbers:
            if page := await asyncio.to_thread(reader.page, number):
                replies[number] = await _answer_page(backend, pdf, page, template, call_id)

    reader = await asyncio.to_thread(PdfReader, pdf, backend.timeout)
    try:
        if isinstance(request, ExtractRequest):
            _check_fields(request, pdf, len(reader.numbers))
        waiting = iter(reader.numbers)
        await together(work(waiting) for _ in range(PAGES_IN_FLIGHT))
    finally:
        await asyncio.to_thread(reader.close)
    if not replies:
        raise invalid(pdf.name, "has only blank pages")
    by_page = dict(sorted(replies.items()))
    if isinstance(request, ExtractRequest):
        return _combine_extractions(by_page)
    return _combine_responses(by_page, request.questions, pdf.combine)


async def _answer_page(
    backend: Backend, pdf: Pdf, page: Page, template: Template, call_id: str | None
) -> Any:
    body = msgspec.json.encode(
        template.members | {"state": page.text} | ({"images": [page.image]} if page.image else {})
    )
    try:
        reply = await backend.answer(body, call_id=call_id and f"{call_id}:{page.number}")
        check_answers(template.specs, reply)
    except SystemOneError as error:
        place = f"{pdf.name}, page {page.number}"
        if page.image and error.code == "BACKEND_CAPABILITY_UNSUPPORTED":
            # Among many documents, a scanned one fails alone.
            raise invalid(place, f"goes as an image, but {error}", page=page.number) from error
        raise SystemOneError(
            error.code,
            f"{place}: {error.message}",
            detail={**(error.detail or {}), "page": page.number},
            retry_after=error.retry_after,
            status=error.status,
            request_id=error.request_id,
        ) from error
    return reply


def _check_fields(request: ExtractRequest, pdf: Pdf, pages: int) -> None:
    if pdf.combine != "any":
        raise invalid("combine", "is for questions; a field takes its likeliest page's value")
    for name, field in request.fields.items():
        if isinstance(field, EstimateField) and pages > 1:
            problem = "every page would give another estimate; choose one with `pages`"
            raise invalid(f"fields.{name}", problem)


def _combine_responses(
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


def _combine_extractions(by_page: dict[int, Extraction]) -> PdfExtraction:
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
