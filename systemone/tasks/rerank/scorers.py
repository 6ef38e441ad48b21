"""The two kinds of model that score a document for a query. Each gives a logit of relevance."""

import functools
import itertools
from typing import TYPE_CHECKING, Protocol

import numpy as np
from msgspec import Struct

from systemone.engines.base import PairTokenizer
from systemone.heads import logits
from systemone.prompts.builder import Prompt
from systemone.prompts.length import refuse_if_far_too_long
from systemone.prompts.windows import EDGE_TOKENS
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError
from systemone.protocol.rerank import RerankRequest
from systemone.protocol.schema import Noul, Question, Request

if TYPE_CHECKING:
    from systemone.service.encoder_runtime import EncoderRuntime
    from systemone.service.model_runtime import ModelRuntime

DEFAULT_INSTRUCTIONS = "Is the following document relevant to the query?"


class Scores(Struct):
    logits: list[float]
    input_tokens: int
    output_tokens: int = 0
    cached_tokens: int = 0


class Scorer(Protocol):
    """For one request. All but `score` may run in a worker thread."""

    # Whether they must, however short the request is.
    blocks: bool

    def room(self) -> int:
        """The tokens that the query leaves for a document."""

    def count_tokens(self, document: str) -> int: ...

    def prepare(self, documents: list[str]) -> None: ...

    async def score(self, context: RequestContext) -> Scores: ...


class LanguageModelScorer:
    """The query is the state, so it is computed once, and each document is a yes/no question."""

    def __init__(self, request: RerankRequest, runtime: "ModelRuntime") -> None:
        self._request = request
        self._runtime = runtime
        self._prompts: list[Prompt] = []
        self.blocks = runtime.prompts.blocks

    def room(self) -> int:
        limit, chat = self._runtime.engine.info.context_tokens, self._runtime.engine.chat
        refuse_if_far_too_long(chat, self._request.query, limit, "query")
        refuse_if_far_too_long(chat, self._request.instructions or "", limit, "instructions")
        prompt = self._build([""])[0]
        return limit - len(prompt.prefix) - len(prompt.suffix) - EDGE_TOKENS

    def count_tokens(self, document: str) -> int:
        return len(self._runtime.engine.chat.encode([_indented(document)])[0])

    def prepare(self, documents: list[str]) -> None:
        self._prompts = self._build(documents)

    async def score(self, context: RequestContext) -> Scores:
        results = await self._runtime.scheduler.score(self._prompts, [], context)
        margins = []
        pairs = zip(self._prompts, results, strict=True)
        for _, orders in itertools.groupby(pairs, lambda pair: pair[0].place):
            labels = [logits.label_logprobs(it.logprobs, of.label_tokens) for of, it in orders]
            yes, no = (max(value, logits.MIN_LOGPROB) for value in logits.average(labels))
            margins.append(yes - no)
        tokens = sum(result.prompt_tokens for result in results)
        return Scores(margins, tokens, len(results), sum(it.cached_tokens for it in results))

    def _build(self, documents: list[str]) -> list[Prompt]:
        question = self._request.instructions or DEFAULT_INSTRUCTIONS
        questions: dict[str, Question] = {
            str(index): Noul(instructions=f"{question}\nDocument: {_indented(document)}")
            for index, document in enumerate(documents)
        }
        state = f"Query: {_indented(self._request.query)}"
        return self._runtime.prompts.build(Request(state=state, questions=questions))


class CrossEncoderScorer:
    blocks = False

    def __init__(
        self, request: RerankRequest, runtime: "EncoderRuntime", tokenizer: PairTokenizer
    ) -> None:
        if request.instructions:
            raise SystemOneError(
                "BACKEND_CAPABILITY_UNSUPPORTED",
                f"instructions: {runtime.entry.name} is a cross-encoder and takes none; "
                "leave them out, or use a language model",
            )
        self._query = request.query
        self._runtime = runtime
        self._tokenizer = tokenizer
        # A text that has been counted is not tokenised again to be scored.
        self._encode = functools.lru_cache(2_048)(lambda text: tokenizer.encode([text])[0])
        self._pairs: list[list[int]] = []

    def room(self) -> int:
        limit = self._tokenizer.window_tokens
        refuse_if_far_too_long(self._tokenizer, self._query, limit, "query")
        return limit - len(self._tokenizer.join(self._encode(self._query), []))

    def count_tokens(self, document: str) -> int:
        return len(self._encode(document))

    def prepare(self, documents: list[str]) -> None:
        query = self._encode(self._query)
        self._pairs = [self._tokenizer.join(query, self._encode(text)) for text in documents]

    async def score(self, context: RequestContext) -> Scores:
        lengths = [len(pair) for pair in self._pairs]
        order = np.argsort(lengths, kind="stable")  # neighbours in a batch need little padding
        outputs = await self._runtime.scheduler.run([self._pairs[i] for i in order], context)
        if not np.isfinite(outputs).all():
            raise SystemOneError("BACKEND_PROTOCOL_ERROR", "the cross-encoder returned no number")
        return Scores(outputs[np.argsort(order), 0].tolist(), sum(lengths))


def _indented(text: str) -> str:
    """No line of a caller's text can pass for an option or for another part of the prompt."""
    return text.replace("\n", "\n   ")
