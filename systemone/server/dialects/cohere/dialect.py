"""The two rerank routes, which take the same body, and their entries in `/openapi.json`."""

from msgspec import Struct

from systemone.protocol.errors import SystemOneError
from systemone.protocol.rerank import Ranking, RerankRequest
from systemone.protocol.schema import ErrorBody
from systemone.server.dialects.base import (
    Dialect,
    JsonBody,
    Operation,
    ParsedRequest,
    RawRequest,
    without_images,
)
from systemone.tasks.rerank.task import decode_rerank

EXAMPLE_REQUEST = {
    "query": "How long does a refund take?",
    "documents": ["We ship to 40 countries.", "Refunds reach your card within five days."],
    "top_n": 1,
}
EXAMPLE_RESPONSE = {
    "id": "0b0e6c1f6d5c4a7e",
    "model": "Qwen3-4B-Instruct",
    "results": [{"index": 1, "relevance_score": 0.982, "logit": 4.0}],
    "usage": {"total_tokens": 112, "input_tokens": 110, "output_tokens": 2},
}


class RerankErrorEnvelope(Struct):
    """The usual envelope. Cohere's clients read `message`, and Jina's `detail`."""

    error: ErrorBody
    request_id: str
    message: str
    detail: str


def parse(raw: RawRequest) -> ParsedRequest:
    refuse = raw.refuse_unknown_keys
    return ParsedRequest(decode_rerank(raw.body, raw.limits, refuse_unknown_keys=refuse))


def render_error(error: SystemOneError, request_id: str) -> RerankErrorEnvelope:
    body = ErrorBody(error.code, error.message, error.detail, request_id)
    return RerankErrorEnvelope(body, request_id, error.message, error.message)


def _dialect(path: str, id: str, summary: str) -> Dialect:
    operation = Operation(
        id=id,
        summary=summary,
        request=JsonBody((RerankRequest,), {"rerank": EXAMPLE_REQUEST}),
        response=JsonBody((Ranking,), {"rerank": EXAMPLE_RESPONSE}),
        error=JsonBody((RerankErrorEnvelope,)),
        adjust_schemas=without_images(RerankRequest),
    )
    return Dialect(path=path, parse=parse, render_error=render_error, operation=operation)


RERANK_V1 = _dialect("/v1/rerank", "rerank", "Rank `documents` by their relevance to a query")
RERANK_V2 = _dialect("/v2/rerank", "rerankV2", "Rank `documents`, exactly as /v1/rerank does")
