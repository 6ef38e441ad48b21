"""Reads a request's state for its heads' scopes, and so also for their classifiers."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from systemone.engines.base import Embedding
from systemone.heads.base import Head
from systemone.heads.scope import EncoderRecord, Scope
from systemone.heads.states import Reading
from systemone.protocol.context import RequestContext
from systemone.tasks.base import Decoded, HeadModels
from systemone.tasks.scorers.base import LONG_TEXT_BYTES

T = TypeVar("T")


class StateReader:
    """For one request. An encoder embeds a text once, however many questions and files need it."""

    def __init__(self, decoded: Decoded[Any], models: HeadModels, context: RequestContext) -> None:
        self._request, self._size = decoded.request, decoded.text_bytes
        self._models, self._context = models, context
        self._embeddings: dict[tuple[EncoderRecord, str], Embedding] = {}

    async def apply(self, scope: Scope, judge: Callable[[Reading], T]) -> T:
        request, context = self._request, self._context
        state = "" if request.state is None else request.state
        reading = await self._run(partial(scope.schema.read, state, len(request.images or ())))
        for modality, kept in scope.neighbours.items():
            if modality == "image" and not request.images:
                continue
            text = reading.text[: scope.max_characters] if modality == "text" else ""
            if (key := (kept.encoder, text)) not in self._embeddings:
                async with self._models.encoders[kept.encoder].use("decide", context) as scorer:
                    self._embeddings[key] = await scorer.embed_state(text, request, context)
            reading.embeddings[modality] = self._embeddings[key]
        return await self._run(partial(judge, reading))

    async def in_scope(self, heads: Mapping[str, Head]) -> dict[str, bool]:
        """For those of the heads that have a scope."""
        scopes = dict.fromkeys(head.scope for head in heads.values() if head.scope)
        inside = {scope: await self.apply(scope, scope.contains) for scope in scopes}
        return {id: bool(inside[it.scope][it.number]) for id, it in heads.items() if it.scope}

    async def _run(self, work: Callable[[], T]) -> T:
        if self._size <= LONG_TEXT_BYTES:
            return work()
        return await self._models.workers.run(work, self._size, self._context)
