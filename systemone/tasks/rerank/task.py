"""The rerank task: a relevance score for each document, which is that of its best window."""

import time
from typing import TYPE_CHECKING, Any, cast

from systemone.engines.base import Encoder
from systemone.heads.base import Content
from systemone.heads.logits import softmax
from systemone.prompts.windows import MIN_WINDOW_TOKENS
from systemone.protocol import assets
from systemone.protocol.context import RequestContext
from systemone.protocol.decode import Body
from systemone.protocol.errors import invalid
from systemone.protocol.limits import Limits
from systemone.protocol.rerank import (
    RankedDocument,
    Ranking,
    RerankDiagnostics,
    RerankRequest,
    RerankUsage,
    decode_request,
)
from systemone.tasks.base import Decoded
from systemone.tasks.rerank.documents import Window, document_texts, document_windows
from systemone.tasks.rerank.scorers import CrossEncoderScorer, LanguageModelScorer, Scorer, Scores

if TYPE_CHECKING:
    from systemone.service.encoder_runtime import EncoderRuntime
    from systemone.service.model_runtime import ModelRuntime

# Tokenising more than this would block the event loop for longer than a thread takes to wake.
LONG_TEXT_BYTES = 8_000


class RerankTask:
    name = "rerank"
    key = "documents"

    def decode(self, body: Body, limits: Limits, *, refuse_unknown_keys: bool) -> RerankRequest:
        return decode_request(body.json, limits, refuse_unknown_keys=refuse_unknown_keys)

    def name_images(self, request: RerankRequest, names: assets.Names) -> None:
        """It takes no images."""

    def check_limits(self, request: RerankRequest, limits: Limits) -> None:
        """Its limits are the same for every model, so decoding has checked them."""

    def count(self, request: RerankRequest) -> int:
        return len(request.documents)

    async def run(
        self,
        decoded: Decoded[RerankRequest],
        runtime: "ModelRuntime | EncoderRuntime",
        context: RequestContext,
    ) -> Ranking:
        started, request = time.perf_counter(), decoded.request
        scorer = _scorer(request, runtime)
        if decoded.body_bytes > LONG_TEXT_BYTES or scorer.blocks:
            workers = runtime.scheduler.workers
            windows = await workers.run(
                lambda: _prepare(request, scorer), decoded.body_bytes, context
            )
        else:
            windows = _prepare(request, scorer)
        scores = await scorer.score(context) if windows else Scores([], 0)

        best: dict[int, tuple[float, Window]] = {}
        for logit, window in zip(scores.logits, windows, strict=True):
            if window.document not in best or logit > best[window.document][0]:
                best[window.document] = logit, window
        head = runtime.heads.find_content(relevance_content(request.instructions))
        results = []
        for logit, window in sorted(best.values(), key=lambda it: -it[0])[: request.top_n]:
            result = RankedDocument(window.document, softmax([logit, 0], 1)[0], logit)
            result.span, result.accept = window.span, head.predict([logit, 0]).accept
            if window.is_cut:  # the cut-off was certified on whole documents
                result.accept = None
            if request.return_documents:
                document = request.documents[window.document]
                result.document = {"text": document} if isinstance(document, str) else document
            results.append(result)
        tokens = scores.input_tokens, scores.output_tokens
        return Ranking(
            id=context.request_id,
            model=runtime.entry.name,
            results=results,
            usage=RerankUsage(sum(tokens), *tokens),
            diagnostics=RerankDiagnostics(
                backend=runtime.engine.info.backend,
                total_latency_ms=round((time.perf_counter() - started) * 1000, 3),
                cached_tokens=scores.cached_tokens,
                windows=len(windows),
                fingerprint=runtime.fingerprint,
                base_fingerprint=runtime.base_fingerprint,
                compatibility_level=runtime.compatibility_level,
            ),
        )


RERANK = RerankTask()


def decode_rerank(body: bytes, limits: Limits, *, refuse_unknown_keys: bool = True) -> Decoded[Any]:
    """The limit on text holds for each pair of query and document, and so does the price."""
    request = RERANK.decode(Body(body, {}, 0), limits, refuse_unknown_keys=refuse_unknown_keys)
    shared = len(request.query.encode()) + len((request.instructions or "").encode())
    sizes = [shared + len(text.encode()) for text in document_texts(request)]
    return Decoded(RERANK, request, len(body), max(sizes, default=shared), billed_bytes=sizes)


def relevance_content(instructions: str | None) -> Content:
    """The key of a cut-off in a calibration."""
    return Content("rerank", instructions or "", ("relevant", "not relevant"))


def _scorer(request: RerankRequest, runtime: "ModelRuntime | EncoderRuntime") -> Scorer:
    if isinstance(engine := runtime.engine, Encoder):
        assert engine.pairs is not None  # a sentence encoder has no such task
        return CrossEncoderScorer(request, cast("EncoderRuntime", runtime), engine.pairs)
    return LanguageModelScorer(request, cast("ModelRuntime", runtime))


def _prepare(request: RerankRequest, scorer: Scorer) -> list[Window]:
    if (room := scorer.room()) < MIN_WINDOW_TOKENS:
        place = "instructions" if len(request.instructions or "") > len(request.query) else "query"
        problem = (
            f"leaves no room for a document; make it {MIN_WINDOW_TOKENS - room} tokens shorter"
        )
        raise invalid(place, problem)
    windows = document_windows(request, scorer.count_tokens, room)
    scorer.prepare([window.text for window in windows])
    return windows
