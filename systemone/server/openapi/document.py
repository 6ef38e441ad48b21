"""`/openapi.json`: the routes described in OpenAPI 3.1, with schemas made from the structs."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import msgspec

from systemone.config.settings import Settings
from systemone.protocol.errors import STATUS_OF_CODE
from systemone.protocol.fields import Extraction, ExtractRequest
from systemone.protocol.schema import ErrorEnvelope, Health, ModelList, Readiness, Request, Response
from systemone.server.dialects.openai import schema as openai
from systemone.server.middleware.request_log import path_prefix
from systemone.server.openapi import examples
from systemone.server.openapi.headers import ACCOUNT, ALWAYS, HEADERS, ON_ERRORS, PARAMETERS, RATE
from systemone.version import VERSION

Json: TypeAlias = dict[str, Any]

REF = "#/components/schemas/{name}"
STRUCTS = (
    *(Request, Response, ExtractRequest, Extraction, ModelList, Health, Readiness, ErrorEnvelope),
    *(openai.DecisionRequest, openai.Decision, openai.DecisionErrorEnvelope),
)
CLOSED_OPENAI_STRUCTS = (
    *(openai.DecisionRequest, openai.Option, openai.Level),
    *(openai.PredicateQuestion, openai.ChoiceQuestion, openai.ScoreQuestion),
)
# What any route may answer with.
COMMON_ERRORS = ("FORBIDDEN", "INTERNAL_ERROR")
MODEL_ERRORS = [code for code in STATUS_OF_CODE if code not in ("NOT_FOUND", "METHOD_NOT_ALLOWED")]


def document(settings: Settings) -> Json:
    schemas = msgspec.json.schema_components(STRUCTS, ref_template=REF)[1]
    schemas["Message"]["required"].remove("type")  # it is filled in before the struct is made
    if settings.request.unknown_keys == "refuse":
        own = msgspec.json.schema_components([Request, ExtractRequest])[1]
        for name in (*own, *(struct.__name__ for struct in CLOSED_OPENAI_STRUCTS)):
            schemas[name]["additionalProperties"] = False
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "systemone",
            "version": VERSION,
            "summary": "A decision server: typed questions in, probabilities out.",
        },
        "servers": [{"url": path_prefix(settings.server) or "/"}],
        "paths": _paths(),
        "components": {
            "schemas": schemas,
            "securitySchemes": {
                "key": {
                    "type": "http",
                    "scheme": "bearer",
                    "description": "Needed once the first key has been made; ignored until then.",
                }
            },
            "parameters": PARAMETERS,
            "headers": HEADERS,
        },
    }


def _paths() -> Json:
    requests = _json(
        Request,
        ExtractRequest,
        decision=examples.DECISION_REQUEST,
        extraction=examples.EXTRACTION_REQUEST,
    )
    form = {
        "schema": {
            "type": "object",
            "description": "The JSON in `request`, and a part for each of its `assets`.",
            "properties": {"request": requests["application/json"]["schema"]},
            "required": ["request"],
            "additionalProperties": {"contentMediaType": "application/octet-stream"},
        },
        "encoding": {"request": {"contentType": "application/json"}},
    }
    replies = _json(
        Response,
        Extraction,
        decision=examples.DECISION_RESPONSE,
        extraction=examples.EXTRACTION_RESPONSE,
    )
    readyz = _get("readyz", "Whether the engines are warm and alive", _json(Readiness))
    readyz["get"]["responses"]["503"] = _reply("Loading, restarting or stopping", _json(Readiness))
    return {
        "/v1/systemone": _post(
            "systemOne",
            "Answer `questions` about a state, or extract `fields` from it",
            {**requests, "multipart/form-data": form},
            replies,
            _json(ErrorEnvelope, invalid=examples.ERROR),
        ),
        "/v1/extract": _post(
            "extract",
            "Extract `fields` from a state, exactly as /v1/systemone does",
            _json(ExtractRequest, extraction=examples.EXTRACTION_REQUEST),
            _json(Extraction, extraction=examples.EXTRACTION_RESPONSE),
            _json(ErrorEnvelope),
        ),
        openai.PATH: _post(
            "createDecision",
            "Answer questions, in OpenAI's dialect",
            _json(openai.DecisionRequest, decision=examples.OPENAI_REQUEST),
            _json(openai.Decision, decision=examples.OPENAI_RESPONSE),
            _json(openai.DecisionErrorEnvelope),
        ),
        "/v1/models": _get("listModels", "The loaded models", _json(ModelList), limited=True),
        "/healthz": _get("healthz", "Whether the process runs", _json(Health)),
        "/readyz": readyz,
        "/metrics": _get(
            "metrics", "Metrics for Prometheus", {"text/plain": {"schema": {"type": "string"}}}
        ),
        "/openapi.json": _get(
            "openapi", "This document", {"application/json": {"schema": {"type": "object"}}}
        ),
    }


def _post(name: str, summary: str, request: Json, reply: Json, error: Json) -> Json:
    responses = {"200": _reply("The answers", reply, *ACCOUNT, "X-Idempotency-Replayed")}
    operation = {
        "operationId": name,
        "summary": summary,
        "security": [{"key": []}, {}],
        "parameters": [{"$ref": f"#/components/parameters/{name}"} for name in PARAMETERS],
        "requestBody": {"required": True, "content": request},
        "responses": responses | _errors(MODEL_ERRORS, error, ACCOUNT),
    }
    return {"post": operation}


def _get(name: str, summary: str, reply: Json, *, limited: bool = False) -> Json:
    headers = RATE if limited else ()
    codes = (*COMMON_ERRORS, "RATE_LIMITED") if limited else COMMON_ERRORS
    responses = {"200": _reply(summary, reply, *headers)}
    responses |= _errors(codes, _json(ErrorEnvelope), headers)
    return {"get": {"operationId": name, "summary": summary, "responses": responses}}


def _errors(codes: Iterable[str], content: Json, headers: Iterable[str]) -> Json:
    by_status: dict[int, list[str]] = {}
    for code in codes:
        by_status.setdefault(STATUS_OF_CODE[code], []).append(f"`{code}`")
    return {
        str(status): _reply(
            " or ".join(names),
            # The one example is a 400.
            content if status == 400 else _without_examples(content),
            *ON_ERRORS,
            *headers,
            *(["Retry-After"] if status in (429, 503) else []),
        )
        for status, names in sorted(by_status.items())
    }


def _without_examples(content: Json) -> Json:
    return {kind: {"schema": media["schema"]} for kind, media in content.items()}


def _reply(description: str, content: Json, *headers: str) -> Json:
    named = {name: {"$ref": f"#/components/headers/{name}"} for name in (*ALWAYS, *headers)}
    return {"description": description, "headers": named, "content": content}


def _json(*structs: type, **samples: object) -> Json:
    refs = [{"$ref": REF.format(name=struct.__name__)} for struct in structs]
    media: Json = {"schema": refs[0] if len(refs) == 1 else {"anyOf": refs}}
    if samples:
        media["examples"] = {name: {"value": value} for name, value in samples.items()}
    return {"application/json": media}
