"""The request that ranks documents by their relevance to a query, in Cohere's and Jina's shape."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from systemone.protocol import strict_json
from systemone.protocol.decode import check_count, too_large, without_oversized_items
from systemone.protocol.errors import invalid
from systemone.protocol.limits import Limits
from systemone.protocol.messages import locate
from systemone.protocol.schema import Common, Probability

# The windows of all documents together.
MAX_DOCUMENT_WINDOWS = 10_000

Positive = Annotated[int, Meta(ge=1, le=1 << 31)]
# For vLLM's clients, 0 means no limit.
Limit = Annotated[int, Meta(ge=0, le=1 << 31)]


class SpanOptions(Struct):
    """Asks for each document's relevant windows."""

    mode: Literal["enabled", "disabled"]
    threshold: Probability | None = None
    max_spans: Positive | None = None


class RerankRequest(Common, kw_only=True):
    """A query, and the documents to rank for it."""

    query: str
    documents: list[str | dict[str, Any]]
    # What makes a document relevant, as a yes/no question. Only a language model takes it.
    instructions: str | None = None
    top_n: Limit | None = None
    return_documents: bool | None = None
    # The members of each object that are read. By default `text`, or else all.
    rank_fields: list[str] | None = None
    # Only these four cut a document. The last two are Jina's and vLLM's.
    max_tokens_per_doc: Limit | None = None
    max_chunks_per_doc: Positive | None = None
    max_doc_length: Positive | None = None
    truncate_prompt_tokens: Annotated[int, Meta(ge=-1, le=1 << 31)] | None = None
    truncation_side: Literal["right"] | None = None
    truncation: bool | None = None
    overlap_tokens: Limit | None = None
    relevant_spans: SpanOptions | None = None
    return_embeddings: bool | None = None
    # Cohere's go up to 999. Any above 100 counts as 100.
    priority: Annotated[int, Meta(ge=-100, le=999)] | None = None


class RelevantSpan(Struct):
    """A window of a document, which is all of a short one."""

    start: int
    end: int
    score: Probability


class RankedDocument(Struct, omit_defaults=True):
    """`index` is the document's place in the request, and `relevance_score` is sigmoid(`logit`)."""

    index: int
    relevance_score: Probability
    logit: float | None = None
    document: dict[str, Any] | None = None
    # The characters that gave the score, where those are not the whole document.
    span: tuple[int, int] | None = None
    # Present where a calibration has a cut-off: whether the score reaches it.
    accept: bool | None = None
    relevant_spans: list[RelevantSpan] | None = None


class RerankUsage(Struct):
    """The tokens of a ranking."""

    total_tokens: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


class RerankDiagnostics(Struct, omit_defaults=True):
    """How a ranking was computed, and how long it took."""

    backend: str
    total_latency_ms: float
    cached_tokens: int
    windows: int
    fingerprint: str
    base_fingerprint: str


class Ranking(Struct, kw_only=True):
    """The documents, the most relevant first."""

    id: str = ""
    model: str = ""
    results: list[RankedDocument]
    usage: RerankUsage = msgspec.field(default_factory=RerankUsage)
    # Always there from this server; the client also talks to servers that have none.
    diagnostics: RerankDiagnostics | None = None


KEYS = [key for key in RerankRequest.__struct_encode_fields__ if key not in ("images", "assets")]
REMEDIES = {
    "query": "give the search query as a string",
    "documents": "give an array of strings, or of objects with `text`",
    "truncation_side": "only the end of a document can be cut",
}

_requests = msgspec.json.Decoder(RerankRequest)


def decode_request(body: bytes, limits: Limits, *, refuse_unknown_keys: bool) -> RerankRequest:
    text, oversized = without_oversized_items(body, "documents", limits)
    if oversized:
        raise too_large(f"the size of documents[{oversized[0]}]", limits.text_bytes)
    tree = dict(strict_json.parse_object(text, unchecked="documents"))
    if refuse_unknown_keys:
        strict_json.refuse_unknown("", tree, KEYS)
    if type(documents := tree.get("documents")) is list:
        check_count("documents", len(documents), limits.batch_items, "documents")
    strict_json.check_member("documents", documents)
    try:
        request = _requests.decode(text)
    except msgspec.ValidationError as error:
        place, problem = locate(error)
        if not place:
            place, problem = problem.rpartition(" ")[2].strip("`"), "is missing"
        remedy = REMEDIES.get(place.partition("[")[0])
        raise invalid(place, f"{problem}; {remedy}" if remedy else problem) from error
    if not request.query.strip():
        raise invalid("query", f"is empty; {REMEDIES['query']}")
    if request.return_embeddings:
        raise invalid("return_embeddings", "a ranking has no embeddings; leave it out")
    request.top_n = request.top_n or None
    request.images = request.assets = None
    request.priority = request.priority and min(request.priority, 100)
    return request
