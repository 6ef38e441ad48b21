"""`/openapi.json`: the routes described in OpenAPI 3.1.

The schemas are made from the structs. openapi.yaml has the meaning of each key, and the examples.
"""

from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import yaml
from msgspec import Struct

from systemone.config.settings import Settings
from systemone.protocol import feedback
from systemone.protocol.drift import DriftReport
from systemone.protocol.errors import STATUS_OF_CODE
from systemone.protocol.schema import ErrorEnvelope, Health, ModelList, Readiness
from systemone.server.dialects import DIALECTS
from systemone.server.dialects.base import Dialect
from systemone.server.metering import IDEMPOTENCY_KEY
from systemone.server.middleware import path_prefix
from systemone.version import VERSION

Json: TypeAlias = dict[str, Any]

REF = "#/components/schemas/{name}"
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
REQUEST_HEADERS: dict[str, tuple[str, Json]] = {
    "Idempotency-Key": (
        "A repeat within 24 hours gets the first reply again, and is not charged.",
        {"type": "string", "pattern": f"^{IDEMPOTENCY_KEY.pattern.decode()}$"},
    ),
    "X-Request-Id": ("Kept when it is at most 128 printable ASCII characters.", STRING),
    "X-Timeout-Ms": (
        "Lowers this request's time limit.",
        {"type": "number", "exclusiveMinimum": 0},
    ),
    "Content-Encoding": ("The body's compression.", {"enum": ["identity", "zstd", "gzip"]}),
}
REPLY_HEADERS: dict[str, tuple[str, Json]] = {
    "X-Request-Id": ("The request's id, which the server's log has too.", STRING),
    "x-typesafe-request-id": ("The same id, where the SDKs look for it.", STRING),
    "Cache-Control": ("No reply may be cached.", {"const": "no-store"}),
    "X-System-One-Error-Code": ("The error's code.", {"enum": list(STATUS_OF_CODE)}),
    "X-System-One-Error-Source": (
        "`upstream` for a fault of the engine.",
        {"enum": ["platform", "upstream"]},
    ),
    "Retry-After": ("Seconds to wait before a retry.", INTEGER),
    "X-RateLimit-Limit": ("Requests allowed in a minute, where there is a limit.", INTEGER),
    "X-RateLimit-Remaining": ("How many of them are left.", INTEGER),
    "X-RateLimit-Reset": ("When the count starts again, in Unix seconds.", INTEGER),
    "X-System-One-Credits": ("With keys on, this attempt's charge; 0 on a replay.", INTEGER),
    "X-Idempotency-Replayed": ("Present on a stored reply.", {"const": "true"}),
}
ALWAYS = ("X-Request-Id", "x-typesafe-request-id", "Cache-Control")
ON_ERRORS = ("X-System-One-Error-Code", "X-System-One-Error-Source")
RATE = ("X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset")


class Kind(Struct, frozen=True):
    """What the routes of one kind share."""

    errors: tuple[str, ...]
    # Those of every reply, beside `ALWAYS`.
    headers: tuple[str, ...] = ()
    takes_key: bool = False


OPEN = Kind(("FORBIDDEN", "INTERNAL_ERROR"))
RATE_LIMITED = Kind((*OPEN.errors, "RATE_LIMITED"), RATE)
FEEDBACK = Kind(
    (
        *("INVALID_REQUEST", "UNAUTHORIZED", "FORBIDDEN", "NOT_FOUND", "PAYLOAD_TOO_LARGE"),
        *("RATE_LIMITED", "INTERNAL_ERROR", "OVERLOADED", "REQUEST_TIMEOUT"),
    ),
    RATE,
    takes_key=True,
)
INFERENCE = Kind(
    tuple(code for code, status in STATUS_OF_CODE.items() if status not in (404, 405)),
    (*RATE, "X-System-One-Credits"),
    takes_key=True,
)
DECISION_ID = {
    "name": "decision_id",
    "in": "path",
    "required": True,
    "description": "The `decision_id` of a response.",
    "schema": STRING,
}
AUDIT_LIMIT = {
    "name": "limit",
    "in": "query",
    "description": "The most items to return.",
    "schema": {
        **INTEGER,
        "minimum": 1,
        "maximum": feedback.MAX_AUDITS,
        "default": feedback.DEFAULT_AUDITS,
    },
}


def document(settings: Settings) -> Json:
    bodies = _Bodies()
    paths = {it.path: {"post": _inference(it, bodies)} for it in DIALECTS} | _other_paths(bodies)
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
        "paths": paths,
        "components": {
            "schemas": bodies.schemas(strict=settings.request.unknown_keys == "refuse"),
            "securitySchemes": {
                "key": {
                    "type": "http",
                    "scheme": "bearer",
                    "description": "Send `Authorization: Bearer KEY`. Ignored until a key is made.",
                }
            },
            "parameters": {
                name: {"name": name, "in": "header", "description": meaning, "schema": schema}
                for name, (meaning, schema) in REQUEST_HEADERS.items()
            },
            "headers": {
                name: {"description": text, "required": name in ALWAYS + ON_ERRORS, "schema": it}
                for name, (text, it) in REPLY_HEADERS.items()
            },
        },
    }


@cache
def descriptions_and_examples() -> list[Json]:
    return list(yaml.safe_load_all(Path(__file__).with_suffix(".yaml").read_bytes()))


class _Bodies:
    """Describes bodies, and then gives the schemas of all that it has described."""

    def __init__(self) -> None:
        self._descriptions, self._examples = descriptions_and_examples()
        self._structs: list[type] = []
        self._strict: list[str] = []

    def content(self, *structs: type) -> Json:
        """A body that is one of these structs."""
        self._structs += structs
        names = [struct.__name__ for struct in structs]
        refs = [{"$ref": REF.format(name=name)} for name in names]
        media: Json = {"schema": refs[0] if len(refs) == 1 else {"anyOf": refs}}
        for name in names:
            for title, value in self._examples.get(name, {}).items():
                media.setdefault("examples", {})[title] = {"value": value}
        return {"application/json": media}

    def request(self, *structs: type, strict: Iterable[type] | None = None) -> Json:
        """`strict` are the structs whose unknown keys are refused, by default all in the body."""
        nested = msgspec.json.schema_components(structs)[1]
        self._strict += nested if strict is None else [struct.__name__ for struct in strict]
        return self.content(*structs)

    def schemas(self, *, strict: bool) -> Json:
        schemas = msgspec.json.schema_components(self._structs, ref_template=REF)[1]
        for name, schema in schemas.items():
            properties = schema["properties"]
            for key, member in list(properties.items()):
                if member.get("minProperties"):  # its default only stands for its absence
                    member.pop("default", None)
                text = self._descriptions.get(f"{name}.{key}", self._descriptions.get(key, ""))
                if text is None:
                    del properties[key]
                elif text:
                    properties[key] = {**member, "description": text}
            if strict and name in self._strict:
                schema["additionalProperties"] = False
        schemas["Message"]["required"].remove("type")  # OpenAI's dialect fills it in
        return schemas


def _inference(dialect: Dialect, bodies: _Bodies) -> Json:
    request = bodies.request(*dialect.requests, strict=dialect.strict_structs)
    if dialect.multipart:
        request["multipart/form-data"] = {
            "schema": {
                "type": "object",
                "description": "The JSON in `request`, and a part for each of its `assets`.",
                "properties": {"request": request["application/json"]["schema"]},
                "required": ["request"],
                "additionalProperties": {"contentMediaType": "application/octet-stream"},
            },
            "encoding": {"request": {"contentType": "application/json"}},
        }
    headers = [{"$ref": f"#/components/parameters/{name}"} for name in REQUEST_HEADERS]
    reply, error = bodies.content(*dialect.responses), bodies.content(dialect.error)
    operation = _operation(INFERENCE, error, dialect.id, dialect.summary, reply, request, headers)
    operation["responses"]["200"] = _response(
        "The answers", reply, *INFERENCE.headers, "X-Idempotency-Replayed"
    )
    return operation


def _other_paths(bodies: _Bodies) -> Json:
    json, error = bodies.content, bodies.content(ErrorEnvelope)
    for_feedback, for_anyone = (partial(_operation, kind, error) for kind in (FEEDBACK, OPEN))
    label = for_feedback(
        "sendFeedback",
        "Give the right labels for some of a decision's questions",
        json(feedback.Feedback),
        bodies.request(feedback.FeedbackRequest),
    )
    audits = for_feedback(
        "listAudits",
        "The random sample of accepted answers that waits for a reviewer's labels",
        json(feedback.ReviewQueue),
        parameters=[AUDIT_LIMIT],
    )
    drift = for_feedback(
        "getDrift",
        "Each question's recent answers against those at training time, for a reviewer",
        json(DriftReport),
    )
    show = for_feedback(
        "getDecision",
        "What is recorded of a decision",
        json(feedback.RecordedDecision),
        parameters=[DECISION_ID],
    )
    delete = for_feedback(
        "deleteDecision",
        "Delete a decision with its state and its labels",
        {},
        parameters=[DECISION_ID],
    )
    models = _operation(RATE_LIMITED, error, "listModels", "The loaded models", json(ModelList))
    readyz = for_anyone("readyz", "Whether the server can answer requests", json(Readiness))
    readyz["responses"]["503"] = _response(
        "Loading, restarting or stopping, or the database cannot be used", json(Readiness)
    )
    text = {"text/plain": {"schema": STRING}}
    any_object = {"application/json": {"schema": {"type": "object"}}}
    return {
        "/v1/feedback": {"post": label},
        "/v1/audits": {"get": audits},
        "/v1/drift": {"get": drift},
        "/v1/decisions/{decision_id}": {"get": show, "delete": delete},
        "/v1/models": {"get": models},
        "/healthz": {"get": for_anyone("healthz", "Whether the process runs", json(Health))},
        "/readyz": {"get": readyz},
        "/metrics": {"get": for_anyone("metrics", "Metrics for Prometheus", text)},
        "/openapi.json": {"get": for_anyone("openapi", "This document", any_object)},
    }


def _operation(
    kind: Kind,
    error: Json,
    id: str,
    summary: str,
    reply: Json,
    request: Json | None = None,
    parameters: list[Any] | None = None,
) -> Json:
    """`error`, `reply` and `request` are the bodies. With an empty `reply`, success is a 204."""
    responses = {"200" if reply else "204": _response(summary, reply, *kind.headers)}
    meanings: dict[int, list[str]] = {}
    for code in kind.errors:
        meaning = f"`{code}`: {descriptions_and_examples()[0][code]}"
        meanings.setdefault(STATUS_OF_CODE[code], []).append(meaning)
    without_example = {name: {"schema": media["schema"]} for name, media in error.items()}
    for status in sorted(meanings):
        responses[str(status)] = _response(
            " ".join(meanings[status]),
            error if (kind, status) == (INFERENCE, 400) else without_example,
            *ON_ERRORS,
            *kind.headers,
            *(["Retry-After"] if status in (429, 503) else []),
        )
    operation: Json = {"operationId": id, "summary": summary}
    if kind.takes_key:
        operation |= {"security": [{"key": []}, {}], "parameters": parameters or []}
    if request:
        operation["requestBody"] = {"required": True, "content": request}
    return operation | {"responses": responses}


def _response(description: str, content: Json, *headers: str) -> Json:
    named = {name: {"$ref": f"#/components/headers/{name}"} for name in (*ALWAYS, *headers)}
    return {"description": description, "headers": named, "content": content}
