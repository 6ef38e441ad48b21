"""The models of a service: each is loaded at the start or on demand, and is then kept alive."""

import asyncio
import ctypes
import gc
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeAlias

from msgspec import structs

from systemone.config.catalog import Catalog, Entry
from systemone.config.limits import limits_for
from systemone.config.settings import BackendSettings, Settings
from systemone.engines import checkpoint
from systemone.engines.base import Encoder, Engine
from systemone.engines.scheduling.concurrency import together
from systemone.engines.scheduling.workers import WorkerPool
from systemone.engines.supervisor import Supervisor
from systemone.engines.threads import in_daemon_thread
from systemone.protocol import schema
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SetupError, SystemOneError
from systemone.tasks.registry import TASKS
from systemone.tasks.scorers.base import Abilities, Identity, Scorer
from systemone.tasks.scorers.encoders import CrossEncoder, ImageEncoder, SentenceEncoder
from systemone.tasks.scorers.language_model import LanguageModel
from systemone.tasks.scorers.nli import NliModel

log = logging.getLogger(__name__)

EngineLoader: TypeAlias = Callable[[Entry, Settings], Awaitable[Engine | Encoder]]


def scorer_type(entry: Entry, engine: Engine | Encoder | None = None) -> Any:
    """Without the engine, the kind of model that the catalog leads one to expect."""
    if isinstance(engine, Encoder) and engine.image_size:
        return ImageEncoder
    if isinstance(engine, Encoder):
        is_nli = engine.entailment_label is not None
        return NliModel if is_nli else CrossEncoder if engine.pairs else SentenceEncoder
    if engine is None and entry.encoder is not None:
        if "rerank" not in entry.tasks:
            return SentenceEncoder
        return NliModel if "decide" in entry.tasks else CrossEncoder
    return LanguageModel


class Model:
    def __init__(self, entry: Entry, settings: Settings, pool: "ModelPool") -> None:
        self.entry = entry
        self.names = entry.names
        self.limits = limits_for(entry.limits, settings)
        self.supervisor = Supervisor(entry.name, self, settings.backend.stall_seconds)
        # None while no engine is loaded.
        self.scorer: Scorer | None = None
        self.identity: Identity | None = None
        # It loads when a request first needs it. If that fails, only such requests do.
        self.on_demand = True
        # For an on-demand model that is not on disk: what its owner can do. None downloads it.
        self.if_missing: str | None = None
        # Takes the requests with images, and the tasks that this model lacks.
        self.delegate: Model | None = None
        # The model that this one is the delegate of.
        self.principal: Model | None = None
        self._stated: Abilities = scorer_type(entry).abilities(entry)
        self._settings = settings
        self._pool = pool

    @property
    def abilities(self) -> Abilities:
        return self.identity.abilities if self.identity else self._stated

    @property
    def is_remote(self) -> bool:
        return self.identity is not None and self.identity.info.is_remote

    def does(self, task: str) -> bool:
        return task in self.part_for(task, has_images=False).abilities.tasks

    def part_for(self, task: str, *, has_images: bool) -> "Model":
        is_own = task in self.abilities.tasks and not has_images
        return self if is_own or self.delegate is None else self.delegate

    @asynccontextmanager
    async def use(self, task: str, context: RequestContext) -> AsyncIterator[Scorer]:
        if self.principal and self.principal.identity is None:
            async with self.principal.use("decide", context):
                pass  # the reply's fingerprint covers both, so that one must have loaded too
        if self.on_demand and not self.supervisor.ready:
            await self._pool.demand(self, context.timeout_seconds / 2)
        async with self.supervisor.guard(context.timeout_seconds):
            assert self.scorer is not None  # the guard refuses requests while there is none
            self.check_task(task)  # what a model can do may show only once it has loaded
            yield self.scorer

    def check_task(self, task: str) -> None:
        if task not in (tasks := self.abilities.tasks):
            name, keys = self.entry.name, "` or `".join(TASKS[it].key for it in tasks)
            lacks = f"{name} does not {task}" + " through `backend.url`" * self.is_remote
            message = f"{TASKS[task].key}: {lacks}; send `{keys}`, or change `model`"
            raise SystemOneError("BACKEND_CAPABILITY_UNSUPPORTED", message)

    def card(self) -> schema.ModelCard:
        entry, limits, abilities = self.entry, self.limits, self.abilities
        info = self.identity.info if self.identity else None
        viewer = self.delegate or self
        sees = (
            viewer.identity.info.sees_images
            if viewer.identity
            else "image" in (viewer.entry.inputs or ())
        )
        return schema.ModelCard(
            name=entry.name,
            display_name=entry.name,
            description=entry.description,
            release_date=entry.release_date.isoformat(),
            pricing=schema.Pricing(entry.pricing.credits_per_block, entry.pricing.bytes_per_block),
            capabilities=schema.Capabilities(
                inputs=["text", "image"] if sees else ["text"],
                questions=abilities.question_types,
                tasks=list(dict.fromkeys([*abilities.tasks, *viewer.abilities.tasks])),
            ),
            limits=schema.ModelLimits(
                bytes=limits.body_bytes,
                questions=limits.questions,
                choice_options=min(limits.choice_options, abilities.max_options),
                score_levels=min(limits.score_levels, abilities.max_levels),
                images=viewer.limits.images if sees else 0,
                context_tokens=info.context_tokens if info else None,
            ),
        )

    async def load(self) -> None:
        entry, started = self.entry, time.perf_counter()
        if entry.encoder or not self._settings.backend.url:  # a back end is tried every second
            log.info("Loading %s", entry.name)
            if self.identity is not None:
                release_memory()  # of the engine before
        engine = await self._pool.load_engine(entry, self._settings)
        try:
            scorer = scorer_type(entry, engine)(entry, self._settings, engine, self._pool.workers)
            base = scorer.identity.base_fingerprint
            has_changed = self.identity is not None and self.identity.base_fingerprint != base
            if has_changed and not self.is_remote:
                raise SetupError(f"{entry.name}: its files changed on disk; restart the server")
            if not self.is_remote:  # its earlier heads stay, and accept only their own fingerprint
                self._pool.on_load(self, scorer)
            await scorer.warm_up()
        except BaseException:
            await engine.close()
            raise
        if has_changed:
            log.warning(
                "The back end has another model for %s, with the base fingerprint %s. A "
                "calibration accepts no answer unless it was made for that",
                *(entry.name, base),
            )
        self.scorer, self.identity, info = scorer, scorer.identity, engine.info
        log.info(
            "%s runs on %s (%s, %s); loaded in %.1f s",
            *(entry.name, info.backend, info.device, info.precision),
            time.perf_counter() - started,
        )

    async def ping(self) -> None:
        if self.scorer is not None:
            await self.scorer.engine.ping()

    async def probe(self) -> None:
        if self.scorer is not None:
            await self.scorer.probe()

    async def unload(self) -> None:
        scorer, self.scorer = self.scorer, None
        if scorer is not None:
            await scorer.engine.close()


class ModelPool:
    def __init__(
        self,
        settings: Settings,
        load_engine: EngineLoader,
        workers: WorkerPool,
        on_load: Callable[[Model, Scorer], None],
    ) -> None:
        """`on_load` may refuse a model by raising `SetupError`."""
        self.load_engine, self.workers, self.on_load = load_engine, workers, on_load
        # Those that a request can name, and those that only work for them or for classifiers.
        self.served: list[Model] = []
        self.auxiliary: list[Model] = []
        # Whether a request may cause a download. A server's callers are not its owner.
        self.downloads_on_demand = False
        self._settings = settings
        self._reset()

    def __iter__(self) -> Iterator[Model]:
        """The models in use. The small ones come first, so that classifiers answer soon."""
        auxiliary = (it for it in self.auxiliary if it.identity or not it.on_demand)
        return iter([*auxiliary, *self.served])

    @property
    def ready(self) -> bool:
        return all(model.supervisor.ready or model.on_demand for model in self)

    @property
    def answering(self) -> list[Model]:
        """The models that a calibration can be for."""
        delegates = filter(None, (model.delegate for model in self.served))
        return list(dict.fromkeys([*self.served, *delegates]))

    def serve(self, entries: Sequence[Entry], catalog: Catalog, *, on_demand: bool) -> None:
        self.served += [Model(entry, self._settings, self) for entry in entries]
        known = {model.entry.name: model for model in self.served}
        for model in self.served:
            model.on_demand = on_demand
            if model.entry.delegate:
                if (entry := catalog.find(model.entry.delegate)).name not in known:
                    self.auxiliary.append(
                        known.setdefault(entry.name, Model(entry, self._settings, self))
                    )
                model.delegate = known[entry.name]
                model.delegate.principal = model

    def encoder(self, entry: Entry) -> Model:
        """The model with these files and this prefix, or else a new one that loads on demand."""
        for model in (*self.served, *self.auxiliary):
            if model.entry.source == entry.source and _prefix(model.entry) == _prefix(entry):
                return model
        # The backend's settings are meant for the served models.
        settings = structs.replace(self._settings, backend=BackendSettings())
        self.auxiliary.append(model := Model(entry, settings, self))
        return model

    async def start(self) -> None:
        for model in self:
            if not model.on_demand:
                await self.load(model)

    async def load(self, model: Model) -> None:
        """Raises `SetupError`, after which it can be tried again."""
        async with self._loading:  # each measures the free memory as it starts
            if model not in self._started:
                await model.supervisor.start()
                self._started.add(model)
                self._failures.pop(model, None)
                self._unwatched.put_nowait(model)

    async def demand(self, model: Model, seconds: float) -> None:
        """Waits for an on-demand model. If it takes longer, the request is told to retry."""
        if model not in self._demanded:
            must_be_on_disk = model.if_missing and not self.downloads_on_demand
            if must_be_on_disk and not await asyncio.to_thread(is_on_disk, model.entry):
                raise SystemOneError("BACKEND_CAPABILITY_UNSUPPORTED", str(model.if_missing))
            if model not in self._demanded:
                self._demanded[model] = asyncio.create_task(self._load_on_demand(model))
        await asyncio.wait([self._demanded[model]], timeout=seconds)
        if cause := self._failures.get(model):
            message = f"{model.entry.name} could not be loaded, and this request needs it: {cause}"
            raise SystemOneError("BACKEND_NOT_READY", message)

    async def watch(self) -> None:
        """Keeps the engines alive, for as long as that can be done; then raises `SetupError`."""
        if not self.downloads_on_demand:
            for model in (*self.served, *self.auxiliary):
                if model.on_demand and not model.if_missing:
                    self._downloads[model] = asyncio.create_task(self._download(model))
        try:
            async with asyncio.TaskGroup() as group:
                while True:
                    group.create_task(self._supervise(await self._unwatched.get()))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def stop(self) -> None:
        for task in (*self._demanded.values(), *self._downloads.values()):
            task.cancel()
        self._reset()
        await together(model.supervisor.stop() for model in (*self.served, *self.auxiliary))

    def _reset(self) -> None:
        """The next start may be on another event loop."""
        self._loading = asyncio.Lock()
        self._started: set[Model] = set()
        self._unwatched: asyncio.Queue[Model] = asyncio.Queue()
        self._demanded: dict[Model, asyncio.Task[None]] = {}
        self._downloads: dict[Model, asyncio.Task[None]] = {}
        self._failures: dict[Model, str] = {}

    async def _download(self, model: Model) -> None:
        try:
            await in_daemon_thread(lambda: checkpoint.locate(model.entry.source))
        except SetupError as error:
            self._give_up(model, error)

    async def _load_on_demand(self, model: Model) -> None:
        if download := self._downloads.get(model):
            await download
        if model not in self._failures:
            try:
                await self.load(model)
            except SetupError as error:
                self._give_up(model, error)

    async def _supervise(self, model: Model) -> None:
        try:
            await model.supervisor.watch()
        except SetupError as error:
            if not model.on_demand:
                raise
            self._give_up(model, error)

    def _give_up(self, model: Model, error: SetupError) -> None:
        log.error("Requests that need %s fail until a restart: %s", model.entry.name, error)
        self._failures[model] = str(error)


def _prefix(entry: Entry) -> str | None:
    return entry.encoder.prefix if entry.encoder else None


def is_on_disk(entry: Entry) -> bool:
    return checkpoint.on_disk(entry.source) is not None


def release_memory() -> None:
    """Returns the memory of a stopped engine to the operating system."""
    # A model's modules refer to each other, and the server freezes what it has loaded.
    frozen = gc.get_freeze_count()
    gc.unfreeze()
    gc.collect()
    if frozen:
        gc.freeze()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc keeps freed pages
        trim(0)
