"""The routes whose bodies are the tasks' own requests and responses."""

from systemone.protocol.batch import BatchRequest, BatchResponse
from systemone.protocol.errors import SystemOneError, invalid
from systemone.protocol.fields import Extraction, ExtractRequest
from systemone.protocol.schema import ErrorBody, ErrorEnvelope, Request, Response
from systemone.server.dialects.base import (
    Dialect,
    JsonBody,
    Operation,
    ParsedRequest,
    RawRequest,
    without_images,
)
from systemone.server.dialects.native import examples
from systemone.server.dialects.native.multipart import decode_multipart
from systemone.tasks.decide.many_states import decode_many
from systemone.tasks.extract.task import EXTRACT
from systemone.tasks.registry import decode


def parse(raw: RawRequest) -> ParsedRequest:
    body, limits, refuse = raw.body, raw.limits, raw.refuse_unknown_keys
    if raw.content_type.lower().startswith(b"multipart/form-data"):
        return ParsedRequest(decode_multipart(raw.content_type, body, limits, refuse))
    return ParsedRequest(decode(body, limits, refuse_unknown_keys=refuse))


def parse_extraction(raw: RawRequest) -> ParsedRequest:
    parsed = parse(raw)
    if parsed.decoded.task is not EXTRACT:
        raise invalid("questions", "this route takes `fields`; post these to /v1/systemone")
    return parsed


def parse_batch(raw: RawRequest) -> ParsedRequest:
    refuse = raw.refuse_unknown_keys
    return ParsedRequest(decode_many(raw.body, raw.limits, refuse_unknown_keys=refuse))


def render_error(error: SystemOneError, request_id: str) -> ErrorEnvelope:
    return ErrorEnvelope(ErrorBody(error.code, error.message, error.detail, request_id), request_id)


SYSTEM_ONE = Dialect(
    path="/v1/systemone",
    parse=parse,
    render_error=render_error,
    operation=Operation(
        id="systemOne",
        summary="Answer `questions` about a state, or extract `fields` from it",
        request=JsonBody(
            (Request, ExtractRequest),
            {
                "decision": examples.DECISION_REQUEST,
                "extraction": examples.EXTRACTION_REQUEST,
                "records": examples.RECORDS_REQUEST,
            },
        ),
        response=JsonBody(
            (Response, Extraction),
            {"decision": examples.DECISION_RESPONSE, "extraction": examples.EXTRACTION_RESPONSE},
        ),
        error=JsonBody((ErrorEnvelope,), {"invalid": examples.ERROR}),
        multipart=True,
    ),
)

MANY_STATES = Dialect(
    path="/v1/systemone/batch",
    parse=parse_batch,
    render_error=render_error,
    operation=Operation(
        id="systemOneBatch",
        summary="Answer the same `questions` about each of many `states`",
        request=JsonBody((BatchRequest,), {"batch": examples.BATCH_REQUEST}),
        response=JsonBody((BatchResponse,), {"batch": examples.BATCH_RESPONSE}),
        error=JsonBody((ErrorEnvelope,)),
        adjust_schemas=without_images(BatchRequest),
    ),
)

# @system-one-ai/adapter-system-one posts its extractions here.
EXTRACT_ONLY = Dialect(
    path="/v1/extract",
    parse=parse_extraction,
    render_error=render_error,
    operation=Operation(
        id="extract",
        summary="Extract `fields` from a state, exactly as /v1/systemone does",
        request=JsonBody((ExtractRequest,), {"extraction": examples.EXTRACTION_REQUEST}),
        response=JsonBody((Extraction,), {"extraction": examples.EXTRACTION_RESPONSE}),
        error=JsonBody((ErrorEnvelope,)),
    ),
)
