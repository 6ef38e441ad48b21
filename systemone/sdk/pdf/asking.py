"""Sends one request for each page of a PDF."""

import asyncio
from collections.abc import Iterator
from typing import Any

import msgspec

from systemone.engines.scheduling.concurrency import together
from systemone.inputs.pdf import Page, Pdf, PdfReader
from systemone.protocol.errors import SystemOneError, invalid
from systemone.protocol.fields import EstimateField, ExtractRequest
from systemone.sdk.backends import Backend
from systemone.sdk.encoding import Template
from systemone.sdk.pdf.results import (
    PdfExtraction,
    PdfResponse,
    combine_extractions,
    combine_responses,
)
from systemone.sdk.replies import check_answers

# Also bounds the rendered pages that are in memory.
PAGES_IN_FLIGHT = 8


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

    reader = await asyncio.to_thread(PdfReader, pdf)
    try:
        if isinstance(request, ExtractRequest):
            _check_fields(request, pdf, len(reader.numbers))
        waiting = iter(reader.numbers)
        await together(work(waiting) for _ in range(PAGES_IN_FLIGHT))
    finally:
        await asyncio.to_thread(reader.close)
    if not replies:
        raise invalid(pdf.name, "has no text" if pdf.render == "never" else "has only blank pages")
    by_page = dict(sorted(replies.items()))
    if isinstance(request, ExtractRequest):
        return combine_extractions(by_page)
    return combine_responses(by_page, request.questions, pdf.combine)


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
