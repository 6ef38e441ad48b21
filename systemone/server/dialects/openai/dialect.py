"""The route, and its entry in `/openapi.json`."""

from functools import partial

from systemone.server.dialects.base import Dialect, JsonBody, Operation, ParsedRequest, RawRequest
from systemone.server.dialects.openai import schema
from systemone.server.dialects.openai.requests import translate
from systemone.server.dialects.openai.responses import render, render_error

EXAMPLE_REQUEST = {
    "model": "Qwen3-4B-Instruct",
    "input": "I was charged twice for my order of 3 March. Please refund the second 49.90 EUR.",
    "questions": [
        {"type": "predicate", "name": "refund", "instructions": "The customer wants money back."}
    ],
}
EXAMPLE_RESPONSE = {
    "model": "Qwen3-4B-Instruct",
    "answers": [{"type": "predicate", "name": "refund", "probability": 0.98}],
    "usage": {
        "input_tokens": 70,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": 1,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": 71,
    },
}


def parse(raw: RawRequest) -> ParsedRequest:
    decoded, questions = translate(raw.body, raw.limits, raw.refuse_unknown_keys)
    return ParsedRequest(decoded, partial(render, questions), _names(questions))


def _names(questions: list[schema.DecisionQuestion]) -> tuple[str, ...]:
    """A question without a name goes by its index, and all do if two would share a name."""
    names = tuple(it.name or str(index) for index, it in enumerate(questions))
    return names if len(set(names)) == len(names) else tuple(map(str, range(len(names))))


OPENAI = Dialect(
    path="/v1/decisions",
    parse=parse,
    render_error=render_error,
    operation=Operation(
        id="createDecision",
        summary="Answer questions, in OpenAI's dialect",
        request=JsonBody((schema.DecisionRequest,), {"decision": EXAMPLE_REQUEST}),
        response=JsonBody((schema.Decision,), {"decision": EXAMPLE_RESPONSE}),
        error=JsonBody((schema.DecisionErrorEnvelope,)),
        strict_structs=(
            *(schema.DecisionRequest, schema.Option, schema.Level),
            *(schema.PredicateQuestion, schema.ChoiceQuestion, schema.ScoreQuestion),
        ),
        # The parser fills in a missing `type` before it builds the struct.
        adjust_schemas=lambda schemas: schemas["Message"]["required"].remove("type"),
    ),
)
