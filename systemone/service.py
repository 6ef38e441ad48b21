"""The loaded models, and the one way in for the server, the command line and the Python API."""

import asyncio
import calendar

from systemone.catalog import load_catalog
from systemone.decode import Decoded, check_limits, decode
from systemone.engines.hardware import has_cuda_gpu
from systemone.engines.loading import load_engine
from systemone.errors import SetupError, SystemOneError, invalid
from systemone.fields import Extraction
from systemone.limits import Limits
from systemone.model import EngineLoader, Model, task_of
from systemone.reader import together
from systemone.schema import ModelList, OpenAIModel, Response
from systemone.settings import Settings
from systemone.wording import suggest

# Decoding more than this would hold up other requests.
LARGE_BODY_BYTES = 64_000
# The name that the SDKs send for the hosted model that extracts.
HOSTED_EXTRACTOR = "clairic"


class Service:
    def __init__(self, settings: Settings, load_engine: EngineLoader = load_engine) -> None:
        catalog = load_catalog(settings.catalog)
        entries = [catalog.find(name) for name in settings.model]
        entries = entries or [catalog.default(gpu=has_cuda_gpu())]
        names = [entry.name for entry in entries]
        if len(set(names)) < len(names):
            raise SetupError(f"model: `{max(names, key=names.count)}` is given twice; keep one")
        self.settings = settings
        self.models = [Model(entry, settings, load_engine) for entry in entries]
        self.limits = Limits.widest([model.limits for model in self.models])
        self._draining = False
        self._in_flight = 0

    @property
    def ready(self) -> bool:
        return not self._draining and all(model.supervisor.ready for model in self.models)

    async def start(self) -> None:
        # One after another: each measures the free memory as it starts.
        for model in self.models:
            await model.supervisor.start()

    async def watch(self) -> None:
        """Keep the engines alive, for as long as that can be done; then raise `SetupError`."""
        await together(model.supervisor.watch() for model in self.models)

    async def drain(self) -> None:
        """Take no more requests, and return once those in flight are answered."""
        self._draining = True
        while self._in_flight:
            await asyncio.sleep(0.02)

    async def stop(self) -> None:
        await together(model.supervisor.stop() for model in self.models)

    async def decode(self, body: bytes) -> Decoded:
        """A request that is well-formed and within its model's limits."""
        refuse = self.settings.request.unknown_keys == "refuse"
        if len(body) > LARGE_BODY_BYTES:
            decoded = await asyncio.to_thread(decode, body, self.limits, refuse_unknown_keys=refuse)
        else:
            decoded = decode(body, self.limits, refuse_unknown_keys=refuse)
        model = self.model_for(decoded)
        model.check_task(decoded.request)
        check_limits(decoded, model.limits)
        return decoded

    async def answer(
        self, decoded: Decoded, *, seconds: float | None = None, cache_salt: str | None = None
    ) -> Response | Extraction:
        """`seconds` can only lower the request's time limit."""
        if self._draining:
            message = "the server is shutting down; retry on another, or once it is back"
            raise SystemOneError("BACKEND_NOT_READY", message, retry_after=2)
        limit = self.settings.request.total_timeout_seconds
        self._in_flight += 1
        try:
            model = self.model_for(decoded)
            return await model.answer(decoded, min(seconds or limit, limit), cache_salt)
        finally:
            self._in_flight -= 1

    def model_for(self, decoded: Decoded) -> Model:
        return self.select(decoded.request.model, task_of(decoded.request))

    def select(self, name: str | None, task: str = "decide") -> Model:
        """The model of this name. The default is the first that does the task."""
        if name is not None:
            for model in self.models:
                if name.lower() in model.names:
                    return model
            if name.lower() == HOSTED_EXTRACTOR:
                task = "extract"
            elif self.settings.request.unknown_model == "refuse":
                loaded = [model.entry.name for model in self.models]
                raise invalid("model", f"`{name}` is not loaded; {suggest(name, loaded)}")
        return next((model for model in self.models if task in model.entry.tasks), self.models[0])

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
            models=[model.card() for model in self.models],
        )
