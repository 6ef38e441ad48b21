"""Greedy decoding under a grammar, for an engine that has only logits."""

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from numpy.typing import NDArray

from systemone.engines.base import GenerateRequest, GenerateResult


class GuidedDecoder:
    def __init__(self, request: GenerateRequest, vocabulary: LLTokenizer) -> None:
        self._matcher = LLMatcher(vocabulary, request.grammar, log_level=0)
        self._vocabulary = vocabulary
        self._max_tokens = request.max_tokens
        self._tokens: list[int] = []
        self._logprob = 0.0

    @property
    def done(self) -> bool:
        return self._matcher.is_stopped() or len(self._tokens) == self._max_tokens

    def step(self, logits: NDArray[np.float32]) -> int:
        """Pick the likeliest token that the grammar allows."""
        bias = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)
        allowed = np.flatnonzero(bias[: len(logits)])
        scores = logits[allowed]
        token = int(allowed[scores.argmax()])
        self._logprob -= float(np.log(np.exp(scores - scores.max()).sum()))
        self._matcher.consume_token(token)
        self._tokens.append(token)
        return token

    def result(self) -> GenerateResult:
        if self._matcher.is_error():
            raise ValueError(f"the grammar failed: {self._matcher.get_error().splitlines()[0]}")
        return GenerateResult(
            detokenize(self._tokens, self._vocabulary), len(self._tokens), self._logprob
        )


def detokenize(tokens: list[int], vocabulary: LLTokenizer) -> str:
    """The text that the grammar matched. `max_tokens` may have split its last character."""
    return vocabulary.decode_bytes(tokens).decode(errors="ignore")
