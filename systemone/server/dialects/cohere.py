"""Cohere's rerank API, which Jina and most RAG frameworks speak too."""

from msgspec import Struct
from msgspec.structs import replace

from systemone.protocol.rerank import Ranking, RerankRequest
from systemone.protocol.schema import ErrorBody, ErrorEnvelope
from systemone.server.dialects.base import Dialect, ParsedRequest, RawRequest
from systemone.tasks.rerank.task import decode_rerank


class RerankErrorEnvelope(Struct):
    """The usual envelope. Cohere's clients read `message`, and Jina's `detail`."""

    error: ErrorBody
    request_id: str
    message: str
    detail: str


def parse(raw: RawRequest) -> ParsedRequest:
    refuse = raw.refuse_unknown_keys
    return ParsedRequest(decode_rerank(raw.body, raw.limits, refuse_unknown_keys=refuse))


def render_error(envelope: ErrorEnvelope, status: int) -> RerankErrorEnvelope:
    error = envelope.error
    return RerankErrorEnvelope(error, envelope.request_id, error.message, error.message)


RERANK_V1 = Dialect(
    path="/v1/rerank",
    parse=parse,
    render_error=render_error,
    id="rerank",
    summary="Rank `documents` by their relevance to a query",
    requests=(RerankRequest,),
    responses=(Ranking,),
    error=RerankErrorEnvelope,
)
RERANK_V2 = replace(
    RERANK_V1,
    path="/v2/rerank",
    id="rerankV2",
    summary="Rank `documents`, exactly as /v1/rerank does",
)
