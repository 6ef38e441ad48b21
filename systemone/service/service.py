"""The loaded models, and the one way in for the server, the command line and the Python API."""

import asyncio
import calendar
import logging
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from msgspec import structs

from systemone.config.catalog import Catalog, load_catalog
from systemone.config.settings import Settings
from systemone.config.versioned import fingerprint
from systemone.engines import loading
from systemone.engines.hardware import visible_gpus
from systemone.engines.preflight.checks import default_model
from systemone.engines.scheduling.loop_quota import LoopQuota
from systemone.engines.scheduling.workers import WorkerPool
from systemone.heads.classifier import ClassifierHead
from systemone.heads.store import NO_HEADS, HeadStore, read_heads
from systemone.protocol.context import RequestContext
from systemone.protocol.decode_questions import no_questions
from systemone.protocol.errors import SetupError, SystemOneError, invalid
from systemone.protocol.limits import Limits
from systemone.protocol.messages import suggest
from systemone.protocol.schema import ModelCard, ModelList, OpenAIModel, Question
from systemone.service.heads import (
    LoadedHeads,
    answer_all,
    classifier_card,
    classifier_files,
    encoder_entry,
    encoders_of,
    models_named_by,
)
from systemone.service.models import EngineLoader, Model, ModelPool, is_on_disk
from systemone.tasks.base import Decision, Decoded, Decoder, Snapshot
from systemone.tasks.registry import TaskResponse, check_limits, decode
from systemone.tasks.scorers.base import Scorer
from systemone.tasks.scorers.encoders import SentenceEncoder

log = logging.getLogger(__name__)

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
        with_images: bool = False,
    ) -> None:
        """If classifiers answer all of `only_questions`, no language model is loaded."""
        catalog, heads = load_catalog(settings.catalog), read_heads(settings)
        classifiers = classifier_files(heads)
        find = partial(catalog.find, remote=bool(settings.backend.url))
        entries = [*map(find, settings.model or models_named_by(heads, catalog))]
        if settings.backend.url and not entries:
            raise SetupError("model: name the back end's model with --model")
        needs_no_model = bool(
            classifiers and only_questions and answer_all(heads, only_questions, with_images)
        )
        if needs_no_model:
            heads = [head for head in heads if head.kind == "classifier"]
            entries = [encoder_entry(it, catalog) for it in encoders_of(heads)][:1]
        names = [entry.name for entry in entries]
        if len(set(names)) < len(names):
            raise SetupError(f"model: `{max(names, key=names.count)}` is given twice; keep one")
        self.settings = settings
        self.workers = WorkerPool()
        self.pool = ModelPool(
            _with_canonical_encoder(settings, catalog),
            load_engine or loading.load_engine,
            self.workers,
            self._check_loaded,
        )
        # Beside classifiers, a default model on the CPU may never be needed.
        on_demand = bool(classifiers) and not entries and (needs_no_model or not visible_gpus())
        self.pool.serve(entries or [default_model(catalog, settings)], catalog, on_demand=on_demand)
        self.models = self.pool.served
        self.heads = LoadedHeads(heads, self.pool, catalog, settings)
        self._shortlist_encoder = self._add_shortlist_encoder(catalog)
        self.observers: list[Callable[[Decision], None]] = []
        self.limits = Limits.widest([model.limits for model in self.models])
        self._loop_quota = LoopQuota()
        self.started = asyncio.Event()
        self._draining = False
        self._in_flight = 0

    @property
    def fitted(self) -> HeadStore:
        """The calibrations and classifiers that a request would get now."""
        return self.heads.store

    @property
    def ready(self) -> bool:
        return self.started.is_set() and not self._draining and self.pool.ready

    async def start(self) -> None:
        await self.pool.start()
        self.heads.log_loaded()
        self.started.set()

    async def watch(self) -> None:
        """Keep the engines alive, for as long as that can be done; then raise `SetupError`."""
        await self.pool.watch()

    async def drain(self) -> None:
        """Take no more requests, and return once those in flight are answered."""
        self._draining = True
        while self._in_flight:
            await asyncio.sleep(0.02)

    async def stop(self) -> None:
        await self.pool.stop()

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
        model = self._part_for(decoded)
        model.check_task(decoded.task.name)
        if getattr(decoded.request, "questions", None) == {}:
            if (named := self._named_classifier(decoded.request.model)) is None:
                raise no_questions(model.limits)
            # In place, since the single requests of a batch share them.
            decoded.request.questions.update(named.classifier.questions)
        check_limits(decoded, model.limits)

    async def prepare(self, decoded: Decoded[Any], context: RequestContext) -> None:
        """Finds the single requests that this one stands for, which its price depends on."""
        await decoded.task.split(decoded, self._part_for(decoded), context)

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
            snapshot = self._snapshot(decoded)
            response: TaskResponse = await decoded.task.run(decoded, snapshot, context)
            return response
        finally:
            self._in_flight -= 1

    def model_for(self, decoded: Decoded[Any]) -> Model:
        return self.select(decoded.request.model, decoded.task.name)

    def name_for(self, decoded: Decoded[Any]) -> str:
        """As the reply and the usage give it: the classifier that is named, or else the model."""
        named = self._named_classifier(decoded.request.model)
        return named.file if named else self.model_for(decoded).entry.name

    def select(self, name: str | None, task: str = "decide") -> Model:
        """The model of this name. The default is the first that does the task; a reranker wins."""
        if name is not None:
            for model in self.models:
                if name.lower() in model.names:
                    return model
            if name.lower() == HOSTED_EXTRACTOR:
                task = "extract"
            elif self.settings.request.unknown_model == "refuse" and not self._named_classifier(
                name
            ):
                loaded = [model.entry.name for model in self.models]
                raise invalid("model", f"`{name}` is not loaded; {suggest(name, loaded)}")
        if task == "rerank":
            for model in self.models:
                if model.abilities.tasks == ["rerank"]:
                    return model
        return next((it for it in self.models if it.does(task)), self.models[0])

    def list_models(self) -> ModelList:
        default = self.select(None)
        classifiers = self.fitted[default.entry.name].classifiers
        cards = [
            *map(self._card, self.models),
            *(
                classifier_card(it, self.fitted[default.entry.name], default.card())
                for it in classifiers
            ),
        ]
        return ModelList(
            object="list",
            data=[
                OpenAIModel(
                    id=card.name,
                    object="model",
                    created=calendar.timegm(time.strptime(card.release_date, "%Y-%m-%d")),
                    owned_by="systemone",
                )
                for card in cards
            ],
            models=cards,
        )

    def _named_classifier(self, name: str | None) -> ClassifierHead | None:
        """A model of the same name comes first."""
        if name is None or any(name.lower() in model.names for model in self.models):
            return None
        return self.fitted[self.models[0].entry.name].named(name)

    def _card(self, model: Model) -> ModelCard:
        parts = filter(None, [model, model.delegate])
        heads = dict.fromkeys(head for part in parts for head in self.fitted[part.entry.name])
        return structs.replace(model.card(), heads=[head.card() for head in heads])

    def _part_for(self, decoded: Decoded[Any]) -> Model:
        has_images = bool(decoded.request.images)
        return self.model_for(decoded).part_for(decoded.task.name, has_images=has_images)

    def _snapshot(self, decoded: Decoded[Any]) -> Snapshot:
        heads, model, part = self.heads, self.model_for(decoded), self._part_for(decoded)
        own, named = heads.store[part.entry.name], self._named_classifier(decoded.request.model)
        return Snapshot(
            self.name_for(decoded),
            part,
            own.preferring(named) if named else own,
            heads.models,
            self._shortlist_encoder,
            heads.count_near_miss,
            self.observers,
            partial(self._joint_fingerprint, model, heads.store) if model.delegate else None,
        )

    def _joint_fingerprint(self, model: Model, store: HeadStore, raw: bool) -> str:
        """The delegate may not have loaded, so its entry and its settings stand for it."""
        assert model.identity is not None
        assert model.delegate is not None
        backend, other = self.settings.backend, model.delegate.entry
        set_up = fingerprint(
            other, backend.dtype, backend.layout, backend.orders, backend.engine_args
        )
        parts = [
            (NO_HEADS if raw else store[entry.name]).fingerprint(base, entry.temperature)
            for entry, base in ((model.entry, model.identity.base_fingerprint), (other, set_up))
        ]
        narrowing = model.limits.narrows, self._shortlist_encoder.entry
        return fingerprint(*parts, model.entry, *narrowing)

    def _add_shortlist_encoder(self, catalog: Catalog) -> Model:
        backend = self.settings.backend
        encoder = self.pool.encoder(entry := catalog.shortlist_encoder(backend))
        if backend.shortlist or backend.shortlist_encoder:
            encoder.on_demand = False
        remedy = f"start it with the setting backend.shortlist_encoder: {entry.name}"
        encoder.if_missing = (
            f"shortlist: needs the encoder {entry.name}, which is not on this server; {remedy}"
        )
        for model in self.models:
            if model.entry.shortlist is None or backend.shortlist == 0:
                continue
            if model.delegate:  # the encoder is a part of this model
                encoder.on_demand &= model.on_demand
            # It is downloaded along with the model, and never once that is on disk.
            elif encoder.on_demand and not is_on_disk(entry) and is_on_disk(model.entry):
                log.warning(
                    "%s reads every option, as %s is not on disk to narrow many; %s",
                    *(model.entry.name, entry.name, remedy),
                )
                continue
            encoder.if_missing, model.limits = None, structs.replace(model.limits, narrows=True)
        return encoder

    def _check_loaded(self, model: Model, scorer: Scorer) -> None:
        if model is self._shortlist_encoder and not isinstance(scorer, SentenceEncoder):
            raise SetupError(
                f"backend.shortlist_encoder: {model.entry.name} is not a sentence encoder; "
                "name one such as all-MiniLM-L6-v2"
            )
        self.heads.check(model, scorer.identity)


def _with_canonical_encoder(settings: Settings, catalog: Catalog) -> Settings:
    """Names the encoder as the base fingerprint records it: by its name, and the default not."""
    if settings.backend.shortlist_encoder is None:
        return settings
    name = catalog.shortlist_encoder(settings.backend).name
    recorded = None if name == catalog.defaults.encoder else name
    backend = structs.replace(settings.backend, shortlist_encoder=recorded)
    return structs.replace(settings, backend=backend)
