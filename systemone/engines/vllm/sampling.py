"""Converts our requests to vLLM's sampling parameters, and its outputs to our results."""

import time
from typing import Any

from llguidance import LLTokenizer
from vllm import SamplingParams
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

# The key in a group member's `extra_args`. Its value is the group's id, its size, the length of its
# prefix, and whether the members after the first carry only their suffix.
PREFIX_GROUP = "systemone_prefix_group"
GREEDY = {
    "temperature": 0,
    "detokenize": False,
    "output_kind": RequestOutputKind.FINAL_ONLY,
    "skip_clone": True,
}


def score_params(request: ScoreRequest, extra: dict[str, Any] | None) -> SamplingParams:
    if request.top:
        return SamplingParams(max_tokens=1, logprobs=request.top, extra_args=extra, **GREEDY)
    return SamplingParams(
        max_tokens=1, logprob_token_ids=request.targets, extra_args=extra, **GREEDY
    )


def generate_params(request: GenerateRequest, extra: dict[str, Any] | None) -> SamplingParams:
    return SamplingParams(
        max_tokens=request.max_tokens,
        logprobs=0,
        extra_args=extra,
        structured_outputs=StructuredOutputsParams(grammar=request.grammar),
        **GREEDY,
    )


def score_result(output: Any, prefix: Prefix, request: ScoreRequest, started: float) -> ScoreResult:
    try:
        by_token = output.outputs[0].logprobs[0]
        tokens = request.targets or sorted(by_token, key=lambda token: -by_token[token].logprob)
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


def generate_result(output: Any, vocabulary: LLTokenizer) -> GenerateResult:
    (completion,) = output.outputs
    if completion.finish_reason not in ("stop", "length"):
        message = f"the engine aborted a generation ({completion.finish_reason}); retry"
        raise SystemOneError("BACKEND_PROTOCOL_ERROR", message)
    tokens = [token for token in completion.token_ids if token != vocabulary.eos_token]
    return GenerateResult(
        detokenize(tokens, vocabulary), len(tokens), completion.cumulative_logprob
    )
