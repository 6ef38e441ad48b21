"""A service in this process, behind the same calls as `client.Client`."""

import asyncio
from typing import Any, cast

from msgspec import structs

from systemone.engines.checkpoint import on_disk
from systemone.engines.identity import ANSWER_ARGUMENTS
from systemone.heads.base import Head
from systemone.protocol.batch import BatchResponse
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError
from systemone.protocol.fields import Extraction
from systemone.protocol.rerank import Ranking
from systemone.protocol.schema import ModelCard, Question, Response
from systemone.service.models import release_memory
from systemone.service.service import Service
from systemone.tasks.base import Decoder
from systemone.tasks.decide.many_states import decode_many
from systemone.tasks.registry import TaskResponse, decode
from systemone.tasks.rerank.task import decode_rerank

# A script that asks a million questions at once wants them queued, not refused or timed out.
MAX_IN_FLIGHT = {"vllm": 256, "transformers": 2}
RETRY_SECONDS = 0.1


class Local:
    def __init__(self, service: Service) -> None:
        self._service = service
        self.timeout: float | None = service.settings.request.total_timeout_seconds
        service.pool.downloads_on_demand = True  # the caller is the owner
        self._watch: asyncio.Task[None] | None = None
        self._in_flight = asyncio.Semaphore()
        self._opening = asyncio.Lock()

    async def open(self) -> None:
        if self._watch is not None and self._watch.cancelled():
            # An earlier `asyncio.run` has ended, and an engine cannot move to another event loop.
            self._watch, self._opening = None, asyncio.Lock()
            async with self._opening:
                await self._service.stop()
                release_memory()
        async with self._opening:
            if self._watch is None:
                await self._start()
        if self._watch is not None and self._watch.done():
            self._watch.result()  # raises why the engine was given up

    async def answer(self, body: bytes, *, call_id: str | None = None) -> Response | Extraction:
        return cast(Response | Extraction, await self._answer(body, decode))

    async def answer_many(self, body: bytes, *, call_id: str | None = None) -> BatchResponse:
        return cast(BatchResponse, await self._answer(body, decode_many))

    async def rerank(self, body: bytes, *, call_id: str | None = None) -> Ranking:
        return cast(Ranking, await self._answer(body, decode_rerank))

    async def _answer(self, body: bytes, decoder: Decoder) -> TaskResponse:
        context = RequestContext()
        # A mistake shows before a model loads.
        decoded = await self._service.decode(body, context, decoder)
        await self.open()
        watch = self._watch
        async with self._in_flight:
            # A call that was waiting at `close` must not load the model again.
            while self._watch is watch:
                await self.open()
                try:
                    return await self._service.answer(decoded, context)
                except SystemOneError as error:
                    if error.retry_after is None:
                        raise
                await asyncio.sleep(RETRY_SECONDS)
        message = "the model was closed before this request's turn; wait for the answers first"
        raise SystemOneError("BACKEND_UNAVAILABLE", message)

    async def models(self) -> list[ModelCard]:
        await self.open()
        return self._service.list_models().models

    def find_fitted(self, question: Question, *, has_images: bool) -> Head | None:
        """What answers this question for the default model, once that is open."""
        model = self._service.select(None).entry.name
        return self._service.fitted[model].find(question, has_images=has_images)

    def describe(self) -> dict[str, Any]:
        """The models that have loaded and their settings, less any that may hold a secret."""
        backend, models = self._service.settings.backend, {}
        for model in self._service.pool:
            if identity := model.identity:
                entry, arguments = model.entry, model.entry.engine_args | backend.engine_args
                folder = on_disk(entry.source) if entry.source.hub and not model.is_remote else None
                shaping = {key: arguments[key] for key in ANSWER_ARGUMENTS if key in arguments}
                models[entry.name] = {
                    "revision": folder.name if folder else entry.source.revision,
                    "engine": identity.info.backend,
                    "precision": identity.info.precision,
                    "base_fingerprint": identity.base_fingerprint,
                    "prompt": structs.asdict(
                        entry.prompt
                    ),  # with the defaults, which `entry` omits
                    "entry": structs.replace(entry, engine_args=shaping),
                }
        settings = structs.replace(backend, url=None, api_key=None, engine_args={})
        return {"models": models, "settings": settings}

    async def close(self) -> None:
        watch, self._watch = self._watch, None
        if watch is not None:
            watch.cancel()
        await self._service.stop()
        if watch is not None:
            if not watch.done():
                await asyncio.wait([watch])
            del watch  # its frames, and then its traceback, refer to the engines
            release_memory()

    async def _start(self) -> None:
        try:
            await self._service.start()
        except BaseException:
            await self._service.stop()
            raise
        identity = self._service.models[0].identity
        backend = identity.info.backend if identity else ""
        self._in_flight = asyncio.Semaphore(MAX_IN_FLIGHT.get(backend, 256))
        self._watch = asyncio.create_task(self._service.watch())
