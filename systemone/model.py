"""One served model: its catalog entry, its supervised engine, and the decider on that engine."""

import logging
import time
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from msgspec import structs

from systemone import schema
from systemone.catalog import Entry
from systemone.decider import Decider
from systemone.decode import Decoded
from systemone.engines.base import Engine
from systemone.engines.supervisor import Supervisor
from systemone.errors import SetupError, SystemOneError
from systemone.extraction.extractor import Extractor
from systemone.fields import Extraction, ExtractRequest
from systemone.limits import Limits
from systemone.settings import Settings

log = logging.getLogger(__name__)

EngineLoader: TypeAlias = Callable[[Entry, Settings], Awaitable[Engine]]

# Two questions, so that reads which share a prefix are warm too.
KNOWN_REQUEST = schema.Request(
    state="The sky is blue.",
    questions={
        "colour": schema.Choice(
            instructions="What colour is the sky?", criteria={"red": None, "blue": None}
        ),
        "blue": schema.Noul(instructions="Is the sky blue?"),
    },
)
LOWEST_LABEL_MASS = 0.5
# A first pass may compile kernels.
WARM_UP_SECONDS = 600


def task_of(request: schema.Request | ExtractRequest) -> str:
    return "extract" if isinstance(request, ExtractRequest) else "decide"


class Model:
    def __init__(self, entry: Entry, settings: Settings, load_engine: EngineLoader) -> None:
        self.entry = entry
        self.names = entry.names
        self.limits = Limits.of(entry.limits, settings)
        self.supervisor = Supervisor(entry.name, self._start, settings.backend.stall_seconds)
        self.decider: Decider | None = None
        self._extractor: Extractor | None = None
        self._settings = settings
        self._load_engine = load_engine

    async def answer(
        self, decoded: Decoded, seconds: float, cache_salt: str | None
    ) -> schema.Response | Extraction:
        async with self.supervisor.guard(seconds):
            # The guard lets nothing in before the first start.
            assert self.decider is not None
            assert self._extractor is not None
            if isinstance(decoded.request, ExtractRequest):
                return await self._extractor.extract(decoded.request, cache_salt)
            return await self.decider.decide(decoded.request, decoded.text_bytes, cache_salt)

    def check_task(self, request: schema.Request | ExtractRequest) -> None:
        task = task_of(request)
        if task not in self.entry.tasks:
            sent, other = ("fields", "questions") if task == "extract" else ("questions", "fields")
            message = (
                f"{sent}: {self.entry.name} does not {task}; send `{other}`, or change `model`"
            )
            raise SystemOneError("BACKEND_CAPABILITY_UNSUPPORTED", message)

    def card(self) -> schema.ModelCard:
        entry, limits = self.entry, self.limits
        info = self.decider.info if self.decider else None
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

    async def _start(self) -> Engine:
        started = time.perf_counter()
        log.info("Loading %s", self.entry.name)
        engine = await self._load_engine(self.entry, self._settings)
        try:
            await self._warm_up(engine)
            self.decider = Decider(self.entry, engine, self._settings)
            self._extractor = Extractor(self.entry, engine, self.decider.reader, self._settings)
        except BaseException:
            await engine.close()
            raise
        info, seconds = engine.info, time.perf_counter() - started
        log.info(
            "%s runs on %s (%s, %s); loaded in %.1f s",
            *(self.entry.name, info.backend, info.device, info.precision, seconds),
        )
        return engine

    async def _warm_up(self, engine: Engine) -> None:
        patient = structs.replace(self._settings.backend, timeout_seconds=WARM_UP_SECONDS)
        decider = Decider(self.entry, engine, structs.replace(self._settings, backend=patient))
        try:
            response = await decider.decide(KNOWN_REQUEST)
        except SystemOneError as error:
            raise SetupError(f"{self.entry.name} failed its first question: {error}") from error
        assert response.diagnostics is not None
        if (mass := response.diagnostics.questions["colour"].label_mass) < LOWEST_LABEL_MASS:
            log.warning(
                "%s puts only %.0f%% of its probability on the labels (label_mass), so the prompt "
                "misfits it; set `prompt` in its catalog entry, as docs/models.md shows",
                *(self.entry.name, mass * 100),
            )
