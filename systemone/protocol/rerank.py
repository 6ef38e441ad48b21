"""The request that ranks documents by their relevance to a query, in Cohere's and Jina's shape."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from systemone.protocol import strict_json
from systemone.protocol.decode import check_count, too_large
from systemone.protocol.errors import invalid
from systemone.protocol.limits import Limits
from systemone.protocol.messages import locate
from systemone.protocol.schema import Common, Probability

# The windows of all documents together.
MAX_DOCUMENT_WINDOWS = 10_000

Positive = Annotated[int, Meta(ge=1, le=1 << 31)]


class RerankRequest(Common, kw_only=True):
    """A query, and the documents to rank for it."""

    query: str
    documents: list[str | dict[str, Any]]
    # What makes a document relevant, as a yes/no question. Only a language model takes it.
    instructions: str | None = None
    top_n: Positive | None = None
    return_documents: bool | None = None
    # The members of each object that are read. By default `text`, or else all.
    rank_fields: list[str] | None = None
    # Only these two cut a document.
    max_tokens_per_doc: Positive | None = None
    max_chunks_per_doc: Positive | None = None
    # Cohere's go up to 999. Any above 100 counts as 100.
    priority: Annotated[int, Meta(ge=-100, le=999)] | None = None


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
}

_requests = msgspec.json.Decoder(RerankRequest)


def decode_request(body: bytes, limits: Limits, *, refuse_unknown_keys: bool) -> RerankRequest:
    if len(body) > limits.batch_bytes:
        raise too_large("its size", limits.batch_bytes)
    text = body.removeprefix(strict_json.BOM)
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
    request.images = request.assets = None
    request.priority = request.priority and min(request.priority, 100)
    return request
