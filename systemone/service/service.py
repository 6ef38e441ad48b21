"""The loaded models, and the one way in for the server, the command line and the Python API."""

import asyncio
import calendar
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from msgspec import structs

from systemone.config.catalog import load_catalog
from systemone.config.settings import Settings
from systemone.engines import loading
from systemone.engines.hardware import has_cuda_gpu
from systemone.engines.scheduling.concurrency import together
from systemone.engines.scheduling.loop_quota import LoopQuota
from systemone.engines.scheduling.workers import WorkerPool
from systemone.heads.classifier.head import Classifier
from systemone.protocol.context import RequestContext
from systemone.protocol.decode import check_size
from systemone.protocol.errors import SetupError, SystemOneError, invalid
from systemone.protocol.limits import Limits
from systemone.protocol.messages import suggest
from systemone.protocol.schema import ModelCard, ModelList, OpenAIModel, Question, Request
from systemone.service.classifiers import answer_all, encoder_entry, fallback_names
from systemone.service.dispatch import Dispatcher
from systemone.service.fitted import FittedSet
from systemone.service.model import EngineLoader, Model
from systemone.service.reload import Reloader
from systemone.service.shortlist import ShortlistEncoder, with_canonical_encoder
from systemone.tasks.base import Decoded, Decoder
from systemone.tasks.decide.fitted import NearMisses
from systemone.tasks.registry import TaskResponse, check_limits, decode

T = TypeVar("T")

# Decoding more than this would block the event loop.
LARGE_BODY_BYTES = 64_000
# The name that the SDKs send for the hosted model that extracts.
HOSTED_EXTRACTOR = "clairic"


class Service:
    def __init__(
        self,
        settings: Settings,
        load_engine: EngineLoader | None = None,
        *,
        only_questions: Mapping[str, Question] | None = None,
    ) -> None:
        """If classifiers answer all of `only_questions`, no language model is loaded."""
        load_engine = load_engine or loading.load_engine
        catalog = load_catalog(settings.catalog)
        classifiers = [Classifier.read(path) for path in settings.classifier]
        entries = [catalog.find(name) for name in settings.model or fallback_names(classifiers)]
        if classifiers and only_questions and answer_all(classifiers, only_questions):
            entries = [encoder_entry(classifiers[0].description.encoder, catalog)]
            settings = structs.replace(settings, calibration=[])
        entries = entries or [catalog.default(gpu=has_cuda_gpu())]
        names = [entry.name for entry in entries]
        if len(set(names)) < len(names):
            raise SetupError(f"model: `{max(names, key=names.count)}` is given twice; keep one")
        self.settings = settings
        self.workers = WorkerPool()
        new_model = partial(Model, load_engine=load_engine, workers=self.workers)
        canonical = with_canonical_encoder(settings, catalog)
        self.models = [new_model(entry, canonical) for entry in entries]
        self.reloader = Reloader(classifiers, self.models, catalog, settings, new_model)
        self.near_misses = NearMisses(refuse=settings.request.near_miss == "refuse")
        self._dispatcher = Dispatcher(self.model_for, self.near_misses)
        self.observers = self._dispatcher.observers
        loaded = [*self.models, *self.reloader.encoders]
        self.shortlists = ShortlistEncoder(catalog, settings, loaded, new_model)
        for model in self.models:
            model.compare = self.shortlists.compare
        self.limits = Limits.widest([model.limits for model in self.models])
        self._loop_quota = LoopQuota()
        self.started = asyncio.Event()
        self._draining = False
        self._in_flight = 0

    @property
    def fitted(self) -> FittedSet:
        """The calibrations and classifiers that a request would get now."""
        return self.reloader.current

    @property
    def all_models(self) -> list[Model]:
        """The served models, and the encoders that only classifiers and shortlists use."""
        return [*self.reloader.encoders, *self.shortlists.own_models, *self.models]

    @property
    def ready(self) -> bool:
        return (
            self.started.is_set()
            and not self._draining
            and all(model.supervisor.ready for model in self.all_models)
        )

    async def start(self) -> None:
        # One after another: each measures the free memory as it starts.
        for model in self.all_models:
            await model.supervisor.start()
            self.reloader.model_started(model)
            self.shortlists.check(model)
        self.reloader.log_loaded()
        self.started.set()

    async def watch(self) -> None:
        """Keep the engines alive, for as long as that can be done; then raise `SetupError`."""
        watching = [model.supervisor.watch() for model in self.all_models]
        await together([*watching, self.shortlists.load_on_demand(), self.reloader.watch()])

    async def drain(self) -> None:
        """Take no more requests, and return once those in flight are answered."""
        self._draining = True
        while self._in_flight:
            await asyncio.sleep(0.02)

    async def stop(self) -> None:
        await together(model.supervisor.stop() for model in self.all_models)
        await self.shortlists.stop()

    async def decode(
        self, body: bytes, context: RequestContext, decoder: Decoder = decode
    ) -> Decoded[Any]:
        """A request that is well-formed and within its model's limits."""
        refuse = self.settings.request.unknown_keys == "refuse"
        parse = partial(decoder, body, self.limits, refuse_unknown_keys=refuse)
        decoded = await self.process_body(parse, len(body), context)
        self.check(decoded)
        return decoded

    async def process_body(self, work: Callable[[], T], size: int, context: RequestContext) -> T:
        """Runs work on a body of `size` bytes: in a worker thread if it is large, else inline."""
        if size > LARGE_BODY_BYTES:
            return await self.workers.run(work, size, context)
        if context.account is not None:
            await self._loop_quota.acquire(size, context.account)
        return work()

    def check(self, decoded: Decoded[Any]) -> None:
        """Refuses a request that its model has no task for, or that is past the model's limits."""
        model = self.model_for(decoded)
        model.check_task(decoded.task)
        check_limits(decoded, model.limits)

    async def prepare(self, decoded: Decoded[Any], context: RequestContext) -> None:
        """Finds the single requests that this one stands for, which its price depends on."""
        if decoded.parts is None:
            if isinstance(decoded.request, Request) and decoded.request.windows is not None:
                await self.model_for(decoded).split_state(decoded, context)
            return
        limits = self.model_for(decoded).limits
        for index, part in enumerate(decoded.parts):
            if isinstance(part, Decoded):
                try:
                    check_size(part.body_bytes, part.text_bytes, limits)
                    await self.prepare(part, context)
                except SystemOneError as error:
                    if error.status >= 500:
                        raise
                    decoded.parts[index] = error

    async def answer(self, decoded: Decoded[Any], context: RequestContext) -> TaskResponse:
        """The context takes the request's priority, and no longer a timeout than the server's."""
        if self._draining:
            message = "the server is shutting down; retry on another, or once it is back"
            raise SystemOneError("BACKEND_NOT_READY", message, retry_after=2)
        priority = decoded.request.priority or 0
        if context.account is not None:
            priority = max(0, priority)  # an account may lower its priority, but not raise it
        seconds = min(context.timeout_seconds, self.settings.request.total_timeout_seconds)
        context = structs.replace(context, priority=priority, timeout_seconds=seconds)
        self._in_flight += 1
        try:
            await self.prepare(decoded, context)
            return await self._dispatcher.answer(self.fitted, decoded, context)
        finally:
            self._in_flight -= 1

    def model_for(self, decoded: Decoded[Any]) -> Model:
        return self.select(decoded.request.model, decoded.task.name)

    def select(self, name: str | None, task: str = "decide") -> Model:
        """The model of this name. The default is the first that does the task; a reranker wins."""
        if name is not None:
            for model in self.models:
                if name.lower() in model.names:
                    return model
            if name.lower() == HOSTED_EXTRACTOR:
                task = "extract"
            elif self.settings.request.unknown_model == "refuse":
                loaded = [model.entry.name for model in self.models]
                raise invalid("model", f"`{name}` is not loaded; {suggest(name, loaded)}")
        if len(self.models) == 1:
            return self.models[0]
        able = [model for model in self.models if task in model.tasks] or self.models
        return next((model for model in able if model.tasks == ["rerank"] == [task]), able[0])

    def list_models(self) -> ModelList:
        return ModelList(
            object="list",
            data=[
                OpenAIModel(
                    id=model.entry.name,
                    object="model",
                    created=calendar.timegm(model.entry.release_date.timetuple()),
                    owned_by="systemone",
                )
                for model in self.models
            ],
            models=[self._card(model) for model in self.models],
        )

    def _card(self, model: Model) -> ModelCard:
        heads = [it.card() for it in self.fitted.of_model(model.entry.name)]
        return structs.replace(model.card(), heads=heads)
