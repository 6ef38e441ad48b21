"""Reads and writes in vLLM's terms: their sampling parameters, and what their outputs mean."""

import time
from typing import Any

from llguidance import LLTokenizer
from vllm import SamplingParams
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams

from systemone.engines.base import Prefix, Read, Reading, Write, Writing
from systemone.engines.pen import spell
from systemone.errors import SystemOneError

GREEDY = {
    "temperature": 0,
    "detokenize": False,
    "output_kind": RequestOutputKind.FINAL_ONLY,
    "skip_clone": True,
}


def one_token(read: Read, extra: dict[str, Any]) -> SamplingParams:
    return SamplingParams(max_tokens=1, logprob_token_ids=read.targets, extra_args=extra, **GREEDY)


def under_grammar(write: Write) -> SamplingParams:
    return SamplingParams(
        max_tokens=write.most_tokens,
        logprobs=0,
        structured_outputs=StructuredOutputsParams(grammar=write.grammar),
        **GREEDY,
    )


def reading(output: Any, prefix: Prefix, read: Read, started: float) -> Reading:
    try:
        by_token = output.outputs[0].logprobs[0]
        logprobs = [by_token[target].logprob for target in read.targets]
    except (LookupError, TypeError) as error:
        message = "the engine ended a question without its labels' probabilities; retry"
        raise SystemOneError("BACKEND_PROTOCOL_ERROR", message) from error
    return Reading(
        logprobs=logprobs,
        prompt_tokens=len(prefix.tokens) + len(read.suffix),
        cached_tokens=output.num_cached_tokens or 0,
        seconds=time.perf_counter() - started,
    )


def writing(output: Any, vocabulary: LLTokenizer) -> Writing:
    (completion,) = output.outputs
    if completion.finish_reason not in ("stop", "length"):
        message = f"the engine broke off a value ({completion.finish_reason}); retry"
        raise SystemOneError("BACKEND_PROTOCOL_ERROR", message)
    tokens = [token for token in completion.token_ids if token != vocabulary.eos_token]
    return Writing(spell(tokens, vocabulary), len(tokens), completion.cumulative_logprob)
