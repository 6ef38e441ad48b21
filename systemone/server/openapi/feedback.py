"""The feedback routes, as `/openapi.json` describes them."""

from msgspec import Struct

from systemone.protocol.drift import DriftReport
from systemone.protocol.feedback import (
    DEFAULT_AUDITS,
    MAX_AUDITS,
    Feedback,
    FeedbackRequest,
    RecordedDecision,
    ReviewQueue,
)
from systemone.server.dialects.base import Json, JsonBody

EXAMPLE_ID = "dec_01a30c3f5e2b7c41d09a6be3f2581c7d"
ERRORS = (
    *("INVALID_REQUEST", "UNAUTHORIZED", "FORBIDDEN", "NOT_FOUND", "PAYLOAD_TOO_LARGE"),
    *("RATE_LIMITED", "INTERNAL_ERROR", "OVERLOADED", "REQUEST_TIMEOUT"),
)
DECISION_ID = {
    "name": "decision_id",
    "in": "path",
    "required": True,
    "description": "The `decision_id` of a response.",
    "schema": {"type": "string"},
}
LIMIT = {
    "name": "limit",
    "in": "query",
    "description": "The most items to return.",
    "schema": {"type": "integer", "minimum": 1, "maximum": MAX_AUDITS, "default": DEFAULT_AUDITS},
}


class FeedbackOperation(Struct, frozen=True, kw_only=True):
    method: str
    path: str
    id: str
    summary: str
    parameters: list[Json] = []
    request: JsonBody | None = None
    # None: a 204.
    response: JsonBody | None = None


OPERATIONS = [
    FeedbackOperation(
        method="post",
        path="/v1/feedback",
        id="sendFeedback",
        summary="Give the right labels for some of a decision's questions",
        request=JsonBody(
            (FeedbackRequest,),
            {"correction": {"decision_id": EXAMPLE_ID, "labels": {"team": "billing"}}},
        ),
        response=JsonBody((Feedback,)),
    ),
    FeedbackOperation(
        method="get",
        path="/v1/audits",
        id="listAudits",
        summary="The random sample of accepted answers that waits for a reviewer's labels",
        parameters=[LIMIT],
        response=JsonBody((ReviewQueue,)),
    ),
    FeedbackOperation(
        method="get",
        path="/v1/drift",
        id="getDrift",
        summary="Each question's recent answers against those at training time, for a reviewer",
        response=JsonBody((DriftReport,)),
    ),
    FeedbackOperation(
        method="get",
        path="/v1/decisions/{decision_id}",
        id="getDecision",
        summary="What is recorded of a decision",
        parameters=[DECISION_ID],
        response=JsonBody((RecordedDecision,)),
    ),
    FeedbackOperation(
        method="delete",
        path="/v1/decisions/{decision_id}",
        id="deleteDecision",
        summary="Delete a decision with its state and its labels",
        parameters=[DECISION_ID],
    ),
]
