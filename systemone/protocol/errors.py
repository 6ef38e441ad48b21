"""The exceptions for a failed request or start-up, and each error code's HTTP status."""

from typing import Any

STATUS_OF_CODE = {
    "INVALID_REQUEST": 400,
    "BACKEND_CAPABILITY_UNSUPPORTED": 400,
    "UNAUTHORIZED": 401,
    "INSUFFICIENT_CREDITS": 402,
    "FORBIDDEN": 403,
    "NOT_FOUND": 404,
    "METHOD_NOT_ALLOWED": 405,
    "IDEMPOTENCY_CONFLICT": 409,
    "PAYLOAD_TOO_LARGE": 413,
    "RATE_LIMITED": 429,
    "INTERNAL_ERROR": 500,
    "BACKEND_PROTOCOL_ERROR": 502,
    "BACKEND_UNAVAILABLE": 502,
    "BACKEND_NOT_READY": 503,
    "OVERLOADED": 503,
    "BACKEND_TIMEOUT": 504,
    "REQUEST_TIMEOUT": 504,
}


class SetupError(Exception):
    """A setting, a file or a model keeps the program from starting. The message has the fix."""


class SystemOneError(Exception):
    """A request that was refused or that failed, with the code that it has on the wire."""

    def __init__(
        self,
        code: str,
        message: str,
        *,
        detail: dict[str, Any] | None = None,
        retry_after: float | None = None,
        status: int | None = None,
        request_id: str | None = None,
    ) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.detail = detail
        self.retry_after = retry_after
        self.status = status or STATUS_OF_CODE.get(code, 500)
        self.request_id = request_id

    def __str__(self) -> str:
        return self.message


def invalid(place: str, problem: str, **detail: Any) -> SystemOneError:
    """A 400 about one place in the request, such as `questions.severity.criteria`."""
    # A place is made of the caller's keys, which may be of any length.
    place = shorten(place, 200)
    return SystemOneError(
        "INVALID_REQUEST", f"{place}: {problem}", detail={"place": place, **detail}
    )


def shorten(text: str, length: int = 80) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
