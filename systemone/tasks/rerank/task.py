"""The rerank task: a relevance score for each document, which is that of its best window."""

import time
from functools import partial
from typing import Any

from systemone.heads.base import Content
from systemone.heads.logits import softmax
from systemone.prompts.windows import MIN_WINDOW_TOKENS
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import invalid
from systemone.protocol.limits import Limits
from systemone.protocol.rerank import (
    RankedDocument,
    Ranking,
    RelevantSpan,
    RerankDiagnostics,
    RerankRequest,
    RerankUsage,
    SpanOptions,
    decode_request,
)
from systemone.tasks.base import Decoded, Snapshot, Task
from systemone.tasks.rerank.documents import Window, document_texts, document_windows
from systemone.tasks.scorers.base import LONG_TEXT_BYTES, Ranker, Tokens

# Cohere's default.
SPAN_THRESHOLD = 0.1


class RerankTask(Task[RerankRequest, Ranking]):
    name = "rerank"
    key = "documents"

    def count(self, request: RerankRequest) -> int:
        return len(request.documents)

    async def run(
        self, decoded: Decoded[RerankRequest], snapshot: Snapshot, context: RequestContext
    ) -> Ranking:
        started, request = time.perf_counter(), decoded.request
        async with snapshot.model.use(self.name, context) as scorer:
            ranker = scorer.ranker(request)
            prepare = partial(_prepare, request, ranker)
            if decoded.body_bytes > LONG_TEXT_BYTES or ranker.blocks:
                windows = await scorer.scheduler.workers.run(prepare, decoded.body_bytes, context)
            else:
                windows = prepare()
            logits, tokens = await ranker.score(context) if windows else ([], Tokens())

        # For each document, the best first.
        scored: dict[int, list[tuple[float, Window]]] = {}
        for logit, window in sorted(zip(logits, windows, strict=True), key=lambda it: -it[0]):
            scored.setdefault(window.document, []).append((logit, window))
        head = snapshot.heads(request).calibrated.find(relevance_content(request.instructions))
        base = scorer.identity.base_fingerprint
        guessed = {windows[index].document for index in ranker.truncated}
        results = []
        for own in list(scored.values())[: request.top_n]:
            logit, window = own[0]
            result = RankedDocument(window.document, softmax([logit, 0], 1)[0], logit)
            result.span = window.span
            if request.relevant_spans and request.relevant_spans.mode == "enabled":
                result.relevant_spans = _relevant_spans(own, request.relevant_spans) or None
            is_covered = window.is_usual and window.document not in guessed
            if head and head.base_fingerprint == base and is_covered:
                result.accept = head.predict([logit, 0]).accept
            if request.return_documents:
                document = request.documents[window.document]
                result.document = {"text": document} if isinstance(document, str) else document
            results.append(result)
        return Ranking(
            id=context.request_id,
            model=snapshot.name,
            results=results,
            usage=RerankUsage(tokens.input + tokens.output, tokens.input, tokens.output),
            diagnostics=RerankDiagnostics(
                backend=scorer.engine.info.backend,
                total_latency_ms=round((time.perf_counter() - started) * 1000, 3),
                cached_tokens=tokens.cached,
                windows=len(windows),
                fingerprint=snapshot.fingerprint(request),
                base_fingerprint=base,
            ),
        )


RERANK = RerankTask()


def decode_rerank(body: bytes, limits: Limits, *, refuse_unknown_keys: bool = True) -> Decoded[Any]:
    """The limit on text holds for each pair of query and document, and so does the price."""
    request = decode_request(body, limits, refuse_unknown_keys=refuse_unknown_keys)
    shared = len(request.query.encode()) + len((request.instructions or "").encode())
    sizes = [shared + len(text.encode()) for text in document_texts(request)]
    return Decoded(RERANK, request, len(body), max(sizes, default=shared), billed_bytes=sizes)


def relevance_content(instructions: str | None) -> Content:
    """The key of a cut-off in a calibration."""
    return Content("rerank", instructions or "", ("relevant", "not relevant"))


def _relevant_spans(scored: list[tuple[float, Window]], options: SpanOptions) -> list[RelevantSpan]:
    threshold = SPAN_THRESHOLD if options.threshold is None else options.threshold
    spans = (
        RelevantSpan(*(window.span or (0, len(window.text))), softmax([logit, 0], 1)[0])
        for logit, window in scored[: options.max_spans]
    )
    return [span for span in spans if span.score >= threshold]


def _prepare(request: RerankRequest, ranker: Ranker) -> list[Window]:
    if (room := ranker.room()) < MIN_WINDOW_TOKENS:
        place = "instructions" if len(request.instructions or "") > len(request.query) else "query"
        problem = (
            f"leaves no room for a document; make it {MIN_WINDOW_TOKENS - room} tokens shorter"
        )
        raise invalid(place, problem)
    windows = document_windows(request, ranker.count_tokens, room)
    ranker.prepare([window.text for window in windows])
    return windows
