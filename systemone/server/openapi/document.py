"""`/openapi.json`: the routes described in OpenAPI 3.1, with schemas made from the structs."""

from collections.abc import Iterable

import msgspec

from systemone.config.settings import Settings
from systemone.protocol.errors import STATUS_OF_CODE
from systemone.protocol.schema import ErrorEnvelope, Health, ModelList, Readiness
from systemone.server.dialects.base import Json, JsonBody, Operation
from systemone.server.dialects.registry import DIALECTS
from systemone.server.middleware.request_log import path_prefix
from systemone.server.openapi import feedback
from systemone.server.openapi.descriptions import describe_keys, load_descriptions
from systemone.server.openapi.headers import ACCOUNT, ALWAYS, HEADERS, ON_ERRORS, PARAMETERS, RATE
from systemone.version import VERSION

REF = "#/components/schemas/{name}"
# What any route may answer with.
COMMON_ERRORS = ("FORBIDDEN", "INTERNAL_ERROR")
MODEL_ERRORS = [code for code in STATUS_OF_CODE if code not in ("NOT_FOUND", "METHOD_NOT_ALLOWED")]


def document(settings: Settings) -> Json:
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "systemone",
            "version": VERSION,
            "summary": "A decision server: typed questions in, probabilities out.",
            "description": (
                "Bodies are JSON. Every reply has its id in `X-Request-Id`. An error has a status "
                "of 400 or more, and its `error.message` names the cause and the remedy."
            ),
        },
        "servers": [{"url": path_prefix(settings.server) or "/"}],
        "paths": _paths(),
        "components": {
            "schemas": _schemas(strict=settings.request.unknown_keys == "refuse"),
            "securitySchemes": {
                "key": {
                    "type": "http",
                    "scheme": "bearer",
                    "description": "Send `Authorization: Bearer KEY`. Ignored until a key is made.",
                }
            },
            "parameters": PARAMETERS,
            "headers": HEADERS,
        },
    }


def _schemas(*, strict: bool) -> Json:
    operations = [dialect.operation for dialect in DIALECTS]
    bodies = [body for it in operations for body in (it.request, it.response, it.error)]
    bodies += [body for it in feedback.OPERATIONS for body in (it.request, it.response) if body]
    structs = [
        *(struct for body in bodies for struct in body.structs),
        ModelList,
        Health,
        Readiness,
    ]
    schemas = msgspec.json.schema_components(structs, ref_template=REF)[1]
    for operation in operations:
        operation.adjust_schemas(schemas)
        if strict:
            for name in _strict_names(operation):
                schemas[name]["additionalProperties"] = False
    if strict:
        schemas["FeedbackRequest"]["additionalProperties"] = False
    describe_keys(schemas)
    return schemas


def _strict_names(operation: Operation) -> Iterable[str]:
    if operation.strict_structs is None:
        return msgspec.json.schema_components(operation.request.structs)[1]
    return [struct.__name__ for struct in operation.strict_structs]


def _paths() -> Json:
    readyz = _get("readyz", "Whether the server can answer requests", _json(Readiness))
    not_ready = "Loading, restarting or stopping, or the database cannot be used"
    readyz["get"]["responses"]["503"] = _response(not_ready, _json(Readiness))
    return {
        **{dialect.path: _post(dialect.operation) for dialect in DIALECTS},
        **_feedback_paths(),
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


def _post(operation: Operation) -> Json:
    request = _content(operation.request)
    if operation.multipart:
        request["multipart/form-data"] = _form(request["application/json"]["schema"])
    answer = _response(
        "The answers", _content(operation.response), *ACCOUNT, "X-Idempotency-Replayed"
    )
    described = {
        "operationId": operation.id,
        "summary": operation.summary,
        "security": [{"key": []}, {}],
        "parameters": [{"$ref": f"#/components/parameters/{name}"} for name in PARAMETERS],
        "requestBody": {"required": True, "content": request},
        "responses": {"200": answer} | _errors(MODEL_ERRORS, _content(operation.error), ACCOUNT),
    }
    return {"post": described}


def _feedback_paths() -> Json:
    paths: Json = {}
    for it in feedback.OPERATIONS:
        done = _response(it.summary, _content(it.response) if it.response else {}, *RATE)
        described = paths.setdefault(it.path, {})[it.method] = {
            "operationId": it.id,
            "summary": it.summary,
            "security": [{"key": []}, {}],
            "parameters": it.parameters,
            "responses": {"200" if it.response else "204": done}
            | _errors(feedback.ERRORS, _json(ErrorEnvelope), RATE),
        }
        if it.request:
            described["requestBody"] = {"required": True, "content": _content(it.request)}
    return paths


def _form(request_schema: Json) -> Json:
    return {
        "schema": {
            "type": "object",
            "description": "The JSON in `request`, and a part for each of its `assets`.",
            "properties": {"request": request_schema},
            "required": ["request"],
            "additionalProperties": {"contentMediaType": "application/octet-stream"},
        },
        "encoding": {"request": {"contentType": "application/json"}},
    }


def _get(name: str, summary: str, reply: Json, *, limited: bool = False) -> Json:
    headers = RATE if limited else ()
    codes = (*COMMON_ERRORS, "RATE_LIMITED") if limited else COMMON_ERRORS
    responses = {"200": _response(summary, reply, *headers)}
    responses |= _errors(codes, _json(ErrorEnvelope), headers)
    return {"get": {"operationId": name, "summary": summary, "responses": responses}}


def _errors(codes: Iterable[str], content: Json, headers: Iterable[str]) -> Json:
    by_status: dict[int, list[str]] = {}
    for code in codes:
        meaning = f"`{code}`: {load_descriptions()[code]}"
        by_status.setdefault(STATUS_OF_CODE[code], []).append(meaning)
    return {
        str(status): _response(
            " ".join(meanings),
            # The one example is a 400.
            content if status == 400 else _without_examples(content),
            *ON_ERRORS,
            *headers,
            *(["Retry-After"] if status in (429, 503) else []),
        )
        for status, meanings in sorted(by_status.items())
    }


def _without_examples(content: Json) -> Json:
    return {kind: {"schema": media["schema"]} for kind, media in content.items()}


def _response(description: str, content: Json, *headers: str) -> Json:
    named = {name: {"$ref": f"#/components/headers/{name}"} for name in (*ALWAYS, *headers)}
    return {"description": description, "headers": named, "content": content}


def _json(struct: type) -> Json:
    return _content(JsonBody((struct,)))


def _content(body: JsonBody) -> Json:
    refs = [{"$ref": REF.format(name=struct.__name__)} for struct in body.structs]
    media: Json = {"schema": refs[0] if len(refs) == 1 else {"anyOf": refs}}
    if body.examples:
        media["examples"] = {name: {"value": value} for name, value in body.examples.items()}
    return {"application/json": media}
