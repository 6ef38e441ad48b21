"""Converts our requests to vLLM's sampling parameters, and its outputs to our results."""

import copy
import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from llguidance import LLTokenizer
from vllm import SamplingParams
from vllm.platforms import current_platform
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams

from systemone.engines.base import (
    GenerateRequest,
    GenerateResult,
    Prefix,
    ScoreRequest,
    ScoreResult,
)
from systemone.engines.guided import detokenize
from systemone.protocol.errors import SystemOneError

# The key in a request's `extra_args` whose value is a `PrefixGroup`.
PREFIX_GROUP = "systemone_prefix_group"
GREEDY = {
    "temperature": 0,
    "detokenize": False,
    "output_kind": RequestOutputKind.FINAL_ONLY,
    "skip_clone": True,
}


class Follower(NamedTuple):
    """A question that travels in another's request, and that our scheduler makes a request of."""

    id: str
    suffix: list[int]
    targets: list[int]
    top: int

    def params(self, leader: SamplingParams) -> SamplingParams:
        """A copy keeps what vLLM has added to the leader's, and is not validated again."""
        params = copy.copy(leader)
        params.logprob_token_ids, params.logprobs = self.targets or None, self.top or None
        params.extra_args = None
        return params


class PrefixGroup(NamedTuple):
    """The prompts that share a prefix. It reaches the core as a list."""

    id: str
    # How many requests are sent.
    size: int
    prefix_tokens: int
    followers: Sequence[Follower] = ()


class _GuidedParams(SamplingParams):  # type: ignore[misc]
    def _validate_structured_outputs(self, *arguments: Any) -> None:
        """vLLM would compile the grammar to check it. Its core compiles it and reports faults."""
        guide = self.structured_outputs
        grammar = guide.grammar
        if not current_platform.is_cpu():  # the CPU build is older, and its core reports none
            guide.grammar = 'start: "a"'
        super()._validate_structured_outputs(*arguments)
        guide.grammar = grammar


def score_params(request: ScoreRequest, group: PrefixGroup | None) -> SamplingParams:
    return SamplingParams(
        max_tokens=1,
        logprob_token_ids=request.targets or None,
        logprobs=request.top or None,
        extra_args=group and {PREFIX_GROUP: group},
        **GREEDY,
    )


def generate_params(request: GenerateRequest, group: PrefixGroup | None) -> SamplingParams:
    return _GuidedParams(
        max_tokens=request.max_tokens,
        logprobs=0,
        extra_args=group and {PREFIX_GROUP: group},
        structured_outputs=StructuredOutputsParams(grammar=request.grammar),
        **GREEDY,
    )


def check_finished(output: Any) -> None:
    if (reason := output.outputs[0].finish_reason) not in ("stop", "length"):
        message = f"the engine ended a prompt without an answer ({reason}); retry"
        raise SystemOneError("BACKEND_PROTOCOL_ERROR", message)


def score_result(output: Any, prefix: Prefix, request: ScoreRequest, started: float) -> ScoreResult:
    try:
        by_token = output.outputs[0].logprobs[0]
        tokens = request.targets or _likeliest(by_token)
        logprobs = [by_token[token].logprob for token in tokens]
    except (LookupError, TypeError) as error:
        message = "the engine ended a question without its labels' probabilities; retry"
        raise SystemOneError("BACKEND_PROTOCOL_ERROR", message) from error
    return ScoreResult(
        logprobs=logprobs,
        prompt_tokens=len(prefix.tokens) + len(request.suffix),
        cached_tokens=output.num_cached_tokens or 0,
        seconds=time.perf_counter() - started,
        tokens=tokens if request.top else None,
    )


def _likeliest(by_token: dict[int, Any]) -> list[int]:
    """In a step that also reads labels, the CPU build gives only the first, and then padding."""
    found = (token for token, it in by_token.items() if it.logprob > -math.inf)
    return sorted(found, key=lambda token: -by_token[token].logprob)


def generate_result(output: Any, vocabulary: LLTokenizer) -> GenerateResult:
    (completion,) = output.outputs
    tokens = [token for token in completion.token_ids if token != vocabulary.eos_token]
    return GenerateResult(
        detokenize(tokens, vocabulary), len(tokens), completion.cumulative_logprob
    )
