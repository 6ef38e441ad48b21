"""The same questions about many states. Each state is a decision of its own, and fails alone."""

import json
from collections.abc import Awaitable
from typing import Any

import msgspec

from systemone.engines.scheduling.bulk import FanOut
from systemone.prompts.builder import count_options
from systemone.protocol import strict_json
from systemone.protocol.batch import MAX_PROBABILITIES, BatchRequest, BatchResponse, BatchResult
from systemone.protocol.context import RequestContext
from systemone.protocol.decode import (
    check_count,
    check_size,
    read_body,
    too_large,
    without_oversized_items,
)
from systemone.protocol.decode_questions import TEXT
from systemone.protocol.errors import SystemOneError, invalid
from systemone.protocol.limits import Limits
from systemone.protocol.schema import Question, Request, Response, Usage
from systemone.tasks.base import Decoded, ModelHandle, Part, Snapshot, Task
from systemone.tasks.decide.task import DECIDE

KEYS = [key for key in BatchRequest.__struct_encode_fields__ if key not in ("images", "assets")]


def decode_many(body: bytes, limits: Limits, *, refuse_unknown_keys: bool = True) -> Decoded[Any]:
    text, oversized = without_oversized_items(body, "states", limits)
    tree = dict(strict_json.parse_object(text, unchecked="states"))
    _check_members(tree, limits, refuse_unknown_keys)
    # msgspec would refuse the whole body for one state's NaN or lone surrogate.
    members = json.loads(text, parse_float=msgspec.Raw, parse_int=msgspec.Raw)
    states = members.pop("states")
    shared = msgspec.json.encode({**members, "state": ""})
    read = read_body(shared, limits, refuse_unknown_keys=refuse_unknown_keys)
    template = DECIDE.decode(read, limits, refuse_unknown_keys=refuse_unknown_keys)
    _check_probabilities(len(states), template.questions)

    pairs = zip(states, tree["states"], strict=True)
    parts = [_part(template, len(shared) - 2, state, node) for state, node in pairs]
    for index in oversized:
        parts[index] = too_large("its size without images", limits.text_bytes)
    request: Any = BatchRequest(
        states=[part.request.state if isinstance(part, Decoded) else "" for part in parts],
        **{key: getattr(template, key) for key in KEYS if key != "states"},
    )
    return Decoded(DECIDE_MANY, request, len(body), len(shared), parts)


def _check_probabilities(states: int, questions: dict[str, Question]) -> None:
    options = sum(map(count_options, questions.values()))
    if states > (limit := max(1, MAX_PROBABILITIES // max(options, 1))):
        problem = f"has {states} states; with {options:,} options send at most {limit}"
        raise invalid("states", problem, limit=limit)


def _check_members(tree: dict[str, Any], limits: Limits, refuse_unknown_keys: bool) -> None:
    for key in tree.keys() & {"images", "assets", "fields"}:
        raise invalid(key, "this route takes `states` and `questions`; post it to /v1/systemone")
    if refuse_unknown_keys:
        strict_json.refuse_unknown("", tree, KEYS)
    states = tree.get("states")
    if type(states) is not list or not states:
        raise invalid("states", f"give an array of 1 to {limits.batch_items} states")
    check_count("states", len(states), limits.batch_items, "states")


def _part(template: Request, shared_bytes: int, state: Any, node: Any) -> Part:
    """The single request for a state. `node` is the state as `strict_json` parsed it."""
    try:
        strict_json.check_member("state", node)
    except SystemOneError as error:
        return error
    if not isinstance(state, str | dict | list):
        return invalid("state", f"is not text; {TEXT}")
    size = shared_bytes + len(msgspec.json.encode(state))
    return Decoded(DECIDE, msgspec.structs.replace(template, state=state), size, size)


class DecideManyTask(Task[Any, BatchResponse]):
    name, key = DECIDE.name, DECIDE.key
    count = staticmethod(DECIDE.count)

    def check_limits(self, request: Any, limits: Limits) -> None:
        _check_probabilities(len(request.states), request.questions)  # a classifier's are known now
        DECIDE.check_limits(request, limits)

    async def split(
        self, decoded: Decoded[Any], model: ModelHandle, context: RequestContext
    ) -> None:
        for index, part in enumerate(parts := decoded.parts or []):
            if isinstance(part, Decoded):
                try:
                    check_size(part.body_bytes, part.text_bytes, model.limits)
                    await DECIDE.split(part, model, context)
                except SystemOneError as error:
                    if error.status >= 500:
                        raise
                    parts[index] = error

    async def run(
        self, decoded: Decoded[Any], snapshot: Snapshot, context: RequestContext
    ) -> BatchResponse:
        return await _answer_states(decoded, snapshot, context)


DECIDE_MANY = DecideManyTask()


async def _answer_states(
    decoded: Decoded[Any], snapshot: Snapshot, context: RequestContext
) -> BatchResponse:
    def answer(part: Decoded[Request], context: RequestContext) -> Awaitable[Response]:
        return DECIDE.run(part, snapshot, context)

    parts = decoded.parts or []
    valid = [part for part in parts if isinstance(part, Decoded)]
    answered = iter(await FanOut(answer, valid, context).run())
    outcomes = [next(answered) if isinstance(part, Decoded) else part for part in parts]
    responses = [outcome for outcome in outcomes if isinstance(outcome, Response)]
    for outcome in outcomes:
        # An error that no state caused, and that every state got, is the request's own.
        if isinstance(outcome, SystemOneError) and not responses and not _is_about_state(outcome):
            raise outcome
    decoded.parts = [
        outcome if isinstance(outcome, SystemOneError) else part
        for part, outcome in zip(parts, outcomes, strict=True)
    ]
    usage = Usage(
        sum(response.usage.input_tokens for response in responses),
        sum(response.usage.output_tokens for response in responses),
    )
    return BatchResponse([BatchResult.of(outcome) for outcome in outcomes], usage)


def _is_about_state(error: SystemOneError) -> bool:
    return str((error.detail or {}).get("place")).startswith(("state", "body"))
