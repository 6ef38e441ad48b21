"""The headers of requests and replies, as components of `/openapi.json`."""

from typing import Any

from systemone.protocol.errors import STATUS_OF_CODE

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
REQUEST_HEADERS: dict[str, tuple[str, dict[str, Any]]] = {
    "Idempotency-Key": (
        "A repeat within 24 hours gets the first reply again, and is not charged.",
        {"type": "string", "pattern": "^[A-Za-z0-9][A-Za-z0-9._:-]{0,127}$"},
    ),
    "X-Request-Id": ("Kept when it is at most 128 printable ASCII characters.", STRING),
    "X-Timeout-Ms": (
        "Lowers this request's time limit.",
        {"type": "number", "exclusiveMinimum": 0},
    ),
    "Content-Encoding": ("The body's compression.", {"enum": ["identity", "zstd", "gzip"]}),
}
REPLY_HEADERS: dict[str, tuple[str, dict[str, Any]]] = {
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
ACCOUNT = (*RATE, "X-System-One-Credits")

PARAMETERS = {
    name: {"name": name, "in": "header", "description": meaning, "schema": schema}
    for name, (meaning, schema) in REQUEST_HEADERS.items()
}
HEADERS = {
    name: {"description": meaning, "required": name in ALWAYS + ON_ERRORS, "schema": schema}
    for name, (meaning, schema) in REPLY_HEADERS.items()
}
