"""Reads and writes in vLLM's terms: their sampling parameters, and what their outputs mean."""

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
from systemone.engines.guided import spell
from systemone.protocol.errors import SystemOneError

GREEDY = {
    "temperature": 0,
    "detokenize": False,
    "output_kind": RequestOutputKind.FINAL_ONLY,
    "skip_clone": True,
}


def one_token(read: ScoreRequest, extra: dict[str, Any]) -> SamplingParams:
    return SamplingParams(max_tokens=1, logprob_token_ids=read.targets, extra_args=extra, **GREEDY)


def under_grammar(write: GenerateRequest) -> SamplingParams:
    return SamplingParams(
        max_tokens=write.max_tokens,
        logprobs=0,
        structured_outputs=StructuredOutputsParams(grammar=write.grammar),
        **GREEDY,
    )


def reading(output: Any, prefix: Prefix, read: ScoreRequest, started: float) -> ScoreResult:
    try:
        by_token = output.outputs[0].logprobs[0]
        logprobs = [by_token[target].logprob for target in read.targets]
    except (LookupError, TypeError) as error:
        message = "the engine ended a question without its labels' probabilities; retry"
        raise SystemOneError("BACKEND_PROTOCOL_ERROR", message) from error
    return ScoreResult(
        logprobs=logprobs,
        prompt_tokens=len(prefix.tokens) + len(read.suffix),
        cached_tokens=output.num_cached_tokens or 0,
        seconds=time.perf_counter() - started,
    )


def writing(output: Any, vocabulary: LLTokenizer) -> GenerateResult:
    (completion,) = output.outputs
    if completion.finish_reason not in ("stop", "length"):
        message = f"the engine broke off a value ({completion.finish_reason}); retry"
        raise SystemOneError("BACKEND_PROTOCOL_ERROR", message)
    tokens = [token for token in completion.token_ids if token != vocabulary.eos_token]
    return GenerateResult(spell(tokens, vocabulary), len(tokens), completion.cumulative_logprob)
