"""One served model: its catalog entry, and the supervisor that keeps a runtime loaded for it."""

import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from systemone.config.catalog import Entry
from systemone.config.limits import limits_for
from systemone.config.settings import Settings
from systemone.engines.base import Engine, EngineInfo
from systemone.engines.supervisor import Supervisor
from systemone.heads.loading import HeadFiles
from systemone.protocol import schema
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SystemOneError
from systemone.runtime.compatibility import Compatibility
from systemone.runtime.fingerprint import disabled_changes
from systemone.runtime.memory import release_memory
from systemone.runtime.model_runtime import ModelRuntime
from systemone.runtime.warm_up import ask_known, warm_up
from systemone.scheduling.workers import WorkerPool
from systemone.tasks.base import Decoded, Task
from systemone.tasks.registry import TASKS, TaskResponse

log = logging.getLogger(__name__)

EngineLoader: TypeAlias = Callable[[Entry, Settings], Awaitable[Engine]]


class Model:
    def __init__(
        self, entry: Entry, settings: Settings, load_engine: EngineLoader, workers: WorkerPool
    ) -> None:
        self.entry = entry
        self.names = entry.names
        self.limits = limits_for(entry.limits, settings)
        self.supervisor = Supervisor(entry.name, self, settings.backend.stall_seconds)
        # None while no engine is loaded.
        self.runtime: ModelRuntime | None = None
        # None until the first engine has loaded.
        self.info: EngineInfo | None = None
        self._settings = settings
        self._load_engine = load_engine
        self._workers = workers
        self._head_files: HeadFiles | None = None
        self._compatibility: Compatibility | None = None

    async def answer(self, decoded: Decoded[Any], context: RequestContext) -> TaskResponse:
        async with self.supervisor.guard(context.timeout_seconds):
            assert self.runtime is not None  # the guard refuses requests while there is none
            response: TaskResponse = await decoded.task.run(decoded, self.runtime, context)
            return response

    def check_task(self, task: Task[Any, Any]) -> None:
        if task.name not in self.entry.tasks:
            name, keys = self.entry.name, "` or `".join(TASKS[it].key for it in self.entry.tasks)
            message = f"{task.key}: {name} does not {task.name}; send `{keys}`, or change `model`"
            raise SystemOneError("BACKEND_CAPABILITY_UNSUPPORTED", message)

    def card(self) -> schema.ModelCard:
        entry, limits, info = self.entry, self.limits, self.info
        sees = info.sees_images if info else "image" in (entry.inputs or ())
        return schema.ModelCard(
            name=entry.name,
            display_name=entry.name,
            description=entry.description,
            release_date=entry.release_date.isoformat(),
            pricing=schema.Pricing(entry.pricing.credits_per_block, entry.pricing.bytes_per_block),
            capabilities=schema.Capabilities(
                inputs=["text", "image"] if sees else ["text"],
                questions=["noul", "choice", "score"] if "decide" in entry.tasks else [],
            ),
            limits=schema.ModelLimits(
                bytes=limits.body_bytes,
                questions=limits.questions,
                choice_options=limits.choice_options,
                score_levels=limits.score_levels,
                images=limits.images if sees else 0,
                context_tokens=info.context_tokens if info else None,
            ),
        )

    async def load(self) -> None:
        entry, started = self.entry, time.perf_counter()
        self._compatibility = self._compatibility or Compatibility(entry, self._settings)
        settings = self._compatibility.settings
        log.info("Loading %s", entry.name)
        self._head_files = self._head_files or HeadFiles(entry, settings)
        if self.info is not None:
            release_memory()  # of the engine before
        engine = await self._load_engine(entry, settings)
        try:
            runtime = ModelRuntime.build(entry, settings, engine, self._head_files, self._workers)
            self._compatibility.report(disabled_changes(engine, entry, settings.backend))
            await warm_up(runtime)
        except BaseException:
            await engine.close()
            raise
        self.runtime, self.info = runtime, engine.info
        log.info(
            "%s runs on %s (%s, %s); loaded in %.1f s",
            *(entry.name, self.info.backend, self.info.device, self.info.precision),
            time.perf_counter() - started,
        )

    async def ping(self) -> None:
        if self.runtime is not None:
            await self.runtime.engine.ping()

    async def probe(self) -> None:
        if self.runtime is not None:
            await ask_known(self.runtime)

    async def unload(self) -> None:
        runtime, self.runtime = self.runtime, None
        if runtime is not None:
            await runtime.engine.close()
