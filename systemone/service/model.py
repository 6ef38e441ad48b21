"""One served model: its catalog entry, and the supervisor that keeps a runtime loaded for it."""

import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeAlias

from msgspec import structs

from systemone.config.catalog import Entry
from systemone.config.limits import limits_for
from systemone.config.settings import Settings
from systemone.engines.base import Encoder, Engine, EngineInfo, Vectors
from systemone.engines.scheduling.workers import WorkerPool
from systemone.engines.supervisor import Supervisor
from systemone.heads.loading import HeadFiles
from systemone.heads.table import HeadTable
from systemone.protocol import schema
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SetupError, SystemOneError
from systemone.service.compatibility import Compatibility
from systemone.service.encoder_runtime import EncoderRuntime
from systemone.service.fingerprint import disabled_changes
from systemone.service.memory import release_memory
from systemone.service.model_runtime import ModelRuntime
from systemone.service.warm_up import ask_known, embed_known, warm_up
from systemone.tasks.base import Decoded, Task
from systemone.tasks.decide.shortlist import Compare, decide_with_shortlist, needs_shortlist
from systemone.tasks.decide.similarity import decide_by_similarity
from systemone.tasks.decide.windows import split_state
from systemone.tasks.registry import TASKS, TaskResponse
from systemone.tasks.rerank.task import RERANK

log = logging.getLogger(__name__)

EngineLoader: TypeAlias = Callable[[Entry, Settings], Awaitable[Engine | Encoder]]


class Model:
    def __init__(
        self, entry: Entry, settings: Settings, load_engine: EngineLoader, workers: WorkerPool
    ) -> None:
        self.entry = entry
        self.names = entry.names
        self.limits = limits_for(entry.limits, settings)
        self.supervisor = Supervisor(entry.name, self, settings.backend.stall_seconds)
        # None while no engine is loaded.
        self.runtime: ModelRuntime | EncoderRuntime | None = None
        # None until the first engine has loaded.
        self.info: EngineInfo | None = None
        self.heads: HeadTable | None = None
        self.base_fingerprint = self.fingerprint = ""
        self.compatibility_level: int | None = None
        # Gives a state's similarity to a choice's options. The service sets it.
        self.compare: Compare | None = None
        self._is_encoder = entry.encoder is not None
        self._is_cross_encoder = self._is_encoder and entry.tasks == [RERANK.name]
        self.tasks = self._find_tasks()
        self._settings = settings
        self._load_engine = load_engine
        self._workers = workers
        self._head_files: HeadFiles | None = None
        self._compatibility: Compatibility | None = None

    async def answer(
        self,
        decoded: Decoded[Any],
        context: RequestContext,
        heads: HeadTable | None = None,
    ) -> TaskResponse:
        """`heads` are those of the request's snapshot, which a reload may have replaced since."""
        async with self.supervisor.guard(context.timeout_seconds):
            runtime = self.runtime
            assert runtime is not None  # the guard refuses requests while there is none
            if heads is not None and heads is not runtime.heads:
                runtime = _with_heads(runtime, heads)
            self.check_task(decoded.task)  # what a model can do may show only once it has loaded
            if isinstance(runtime, EncoderRuntime):
                if decoded.task is RERANK:
                    return await RERANK.run(decoded, runtime, context)
                return await decide_by_similarity(decoded, runtime, context)
            if self.compare and needs_shortlist(decoded.request, self.limits):
                return await decide_with_shortlist(decoded, runtime, self.compare, context)
            response: TaskResponse = await decoded.task.run(decoded, runtime, context)
            return response

    async def embed(self, state: str, context: RequestContext) -> Vectors:
        async with self.supervisor.guard(context.timeout_seconds):
            assert isinstance(self.runtime, EncoderRuntime)
            return (await self.runtime.scheduler.embed([state], "state", context)).vectors

    async def split_state(self, decoded: Decoded[Any], context: RequestContext) -> None:
        """Gives a request with `windows` its parts."""
        async with self.supervisor.guard(context.timeout_seconds):
            if not isinstance(runtime := self.runtime, ModelRuntime):
                message = f"windows: {self.entry.name} is an encoder, and reads a long state whole"
                raise SystemOneError("BACKEND_CAPABILITY_UNSUPPORTED", f"{message}; leave it out")
            split = partial(split_state, decoded, runtime)
            await self._workers.run(split, decoded.text_bytes, context)

    def _find_tasks(self) -> list[str]:
        """A language model that decides also reranks, since relevance is a yes/no question."""
        if self._is_cross_encoder:
            return [RERANK.name]
        listed: list[str] = [name for name in self.entry.tasks if name != RERANK.name]
        reranks = not self._is_encoder and self.entry.tasks != ["extract"]
        return [*listed, RERANK.name] if reranks else listed

    def check_task(self, task: Task[Any, Any]) -> None:
        if task.name not in self.tasks:
            name, keys = self.entry.name, "` or `".join(TASKS[it].key for it in self.tasks)
            message = f"{task.key}: {name} does not {task.name}; send `{keys}`, or change `model`"
            raise SystemOneError("BACKEND_CAPABILITY_UNSUPPORTED", message)

    def card(self) -> schema.ModelCard:
        entry, limits, info = self.entry, self.limits, self.info
        questions = ["noul", "choice", "score"] if "decide" in self.tasks else []
        if self._is_encoder and questions:
            questions = ["choice"]
        sees = info.sees_images if info else "image" in (entry.inputs or ())
        options, levels = limits.choice_options, limits.score_levels
        if isinstance(self.runtime, ModelRuntime):
            prompts = self.runtime.prompts
            questions = [kind for kind in questions if kind in prompts.question_types]
            options = min(options, prompts.max_options("choice"))
            levels = min(levels, prompts.max_options("score"))
        return schema.ModelCard(
            name=entry.name,
            display_name=entry.name,
            description=entry.description,
            release_date=entry.release_date.isoformat(),
            pricing=schema.Pricing(entry.pricing.credits_per_block, entry.pricing.bytes_per_block),
            capabilities=schema.Capabilities(
                inputs=["text", "image"] if sees else ["text"],
                questions=questions,
            ),
            limits=schema.ModelLimits(
                bytes=limits.body_bytes,
                questions=limits.questions,
                choice_options=options,
                score_levels=levels,
                images=limits.images if sees else 0,
                context_tokens=info.context_tokens if info else None,
            ),
        )

    async def load(self) -> None:
        entry, started = self.entry, time.perf_counter()
        self._compatibility = self._compatibility or Compatibility(entry, self._settings)
        settings = self._compatibility.settings
        entry = self.entry = self._compatibility.entry
        log.info("Loading %s", entry.name)
        self._head_files = self._head_files or HeadFiles(entry, settings)
        if self.info is not None:
            release_memory()  # of the engine before
        engine = await self._load_engine(entry, settings)
        try:
            runtime = await self._start_runtime(engine, self._head_files, self._compatibility)
        except BaseException:
            await engine.close()
            raise
        if self.heads is not None:  # a reload may have replaced them while the engine restarted
            runtime = _with_heads(runtime, self.heads)
        self.runtime, self.info, self.heads = runtime, engine.info, runtime.heads
        self._is_encoder = isinstance(engine, Encoder)
        self._is_cross_encoder = isinstance(engine, Encoder) and engine.pairs is not None
        self.tasks = self._find_tasks()
        self.base_fingerprint, self.fingerprint = runtime.base_fingerprint, runtime.fingerprint
        self.compatibility_level = runtime.compatibility_level
        log.info(
            "%s runs on %s (%s, %s); loaded in %.1f s",
            *(entry.name, self.info.backend, self.info.device, self.info.precision),
            time.perf_counter() - started,
        )

    def replace_heads(self, files: HeadFiles, heads: HeadTable) -> None:
        self._head_files, self.heads = files, heads
        self.fingerprint = heads.fingerprint(self.base_fingerprint)
        if self.runtime is not None:
            self.runtime = _with_heads(self.runtime, heads)

    async def ping(self) -> None:
        if self.runtime is not None:
            await self.runtime.engine.ping()

    async def probe(self) -> None:
        if isinstance(self.runtime, EncoderRuntime):
            await embed_known(self.runtime)
        elif self.runtime is not None:
            await ask_known(self.runtime)

    async def unload(self) -> None:
        runtime, self.runtime = self.runtime, None
        if runtime is not None:
            await runtime.engine.close()

    async def _start_runtime(
        self, engine: Engine | Encoder, files: HeadFiles, compatibility: Compatibility
    ) -> ModelRuntime | EncoderRuntime:
        entry, settings = self.entry, compatibility.settings
        runtime: ModelRuntime | EncoderRuntime
        if isinstance(engine, Encoder):
            runtime = EncoderRuntime.build(entry, settings, engine, files, self._workers)
            await embed_known(runtime)
        else:
            runtime = ModelRuntime.build(entry, settings, engine, files, self._workers)
            compatibility.report(disabled_changes(engine, entry, settings.backend))
            await warm_up(runtime)
        if self.base_fingerprint not in ("", runtime.base_fingerprint):
            raise SetupError(f"{entry.name}: its files changed on disk; restart the server")
        return runtime


def _with_heads(
    runtime: ModelRuntime | EncoderRuntime, heads: HeadTable
) -> ModelRuntime | EncoderRuntime:
    fingerprint = heads.fingerprint(runtime.base_fingerprint)
    return structs.replace(runtime, heads=heads, fingerprint=fingerprint)
