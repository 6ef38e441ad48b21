"""What every stage of the pipeline needs to know about the request that it works for."""

import math

from msgspec import Struct


class RequestContext(Struct, frozen=True, kw_only=True):
    request_id: str = ""
    # The scheduler shares the engine fairly between accounts. None while keys are off.
    account: int | None = None
    # Lower runs first.
    priority: int = 0
    # The caller's time limit, counted from when the service takes the request.
    timeout_seconds: float = math.inf
    # Requests share cached prefixes only under the same salt, so timing reveals no other's text.
    cache_salt: str | None = None
    # What the caller calls each question, where its dialect gives them no ids. Feedback uses these.
    question_names: tuple[str, ...] | None = None
