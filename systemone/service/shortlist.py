"""The sentence encoder that picks shortlists, which loads at the start or when first needed."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping, Sequence

from msgspec import structs

from systemone.config.catalog import Catalog, Entry
from systemone.config.settings import BackendSettings, Settings
from systemone.engines.checkpoint import on_disk
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SetupError, SystemOneError
from systemone.protocol.schema import Choice
from systemone.service.encoder_runtime import EncoderRuntime
from systemone.service.model import Model
from systemone.tasks.decide.shortlist import Similarities
from systemone.tasks.decide.similarity import option_vectors

log = logging.getLogger(__name__)


def encoder_for_shortlists(catalog: Catalog, backend: BackendSettings) -> Entry:
    return catalog.find(backend.shortlist_encoder or str(catalog.defaults.encoder))


def with_canonical_encoder(settings: Settings, catalog: Catalog) -> Settings:
    """Names the encoder as the base fingerprint records it: by its name, and the default not."""
    if settings.backend.shortlist_encoder is None:
        return settings
    name = encoder_for_shortlists(catalog, settings.backend).name
    recorded = None if name == catalog.defaults.encoder else name
    backend = structs.replace(settings.backend, shortlist_encoder=recorded)
    return structs.replace(settings, backend=backend)


class ShortlistEncoder:
    def __init__(
        self,
        catalog: Catalog,
        settings: Settings,
        loaded: Sequence[Model],
        new_model: Callable[[Entry, Settings], Model],
    ) -> None:
        backend = settings.backend
        entry = encoder_for_shortlists(catalog, backend)
        wanted = (entry.source, entry.encoder)
        shared = next((it for it in loaded if (it.entry.source, it.entry.encoder) == wanted), None)
        # The calibrations and the backend's limits are meant for the served models.
        own_settings = structs.replace(settings, calibration=[], backend=BackendSettings())
        self.model = shared or new_model(entry, own_settings)
        configured = bool(backend.shortlist or backend.shortlist_encoder)
        # The models that the service has to start for shortlists' sake.
        self.own_models = [self.model] if configured and not shared else []
        # A server makes no download that its owner has not asked for.
        self.may_download = False
        self._on_demand = not (configured or shared)
        self._wanted = asyncio.Event()
        self._failure: SetupError | None = None

    def check(self, model: Model) -> None:
        """Refuses a model that has loaded for shortlists, but is no sentence encoder."""
        runtime = model.runtime
        if model is self.model and (
            not isinstance(runtime, EncoderRuntime) or runtime.engine.pairs
        ):
            raise SetupError(
                f"backend.shortlist_encoder: {model.entry.name} is not a sentence encoder; "
                "name one such as all-MiniLM-L6-v2"
            )

    async def load_on_demand(self) -> None:
        """Runs beside the supervisors. A failure here fails only the requests with a shortlist."""
        await self._wanted.wait()
        try:
            await self.model.supervisor.start()
            self.check(self.model)
            await self.model.supervisor.watch()
        except SetupError as error:
            log.error("Shortlists are not available: %s", error)
            self._failure = error

    async def stop(self) -> None:
        if self._on_demand:
            self._wanted = asyncio.Event()
            await self.model.supervisor.stop()

    async def compare(
        self, state: str, choices: Mapping[str, Choice], context: RequestContext
    ) -> Similarities:
        if self._on_demand:
            await self._request_loading(context.timeout_seconds / 2)
        async with self.model.supervisor.guard(context.timeout_seconds):
            runtime = self.model.runtime
            assert isinstance(runtime, EncoderRuntime)
            (vector,) = (await runtime.scheduler.embed([state], "state", context)).vectors
            cosines = {
                id: await option_vectors(it, f"questions.{id}.criteria", runtime, context) @ vector
                for id, it in choices.items()
            }
        return Similarities(cosines, runtime.base_fingerprint)

    async def _request_loading(self, seconds: float) -> None:
        """Waits for the encoder. If it takes longer, the request is told to retry."""
        entry = self.model.entry
        if not self._wanted.is_set():
            if not self.may_download and not await asyncio.to_thread(on_disk, entry.source):
                raise _unavailable(
                    f"needs the encoder {entry.name}, which is not on this server; start it with "
                    f"the setting backend.shortlist_encoder: {entry.name}"
                )
            self._wanted.set()
        give_up = time.monotonic() + seconds
        while not (self.model.supervisor.ready or self._failure) and time.monotonic() < give_up:
            await asyncio.sleep(0.05)
        if self._failure:
            raise _unavailable(f"{entry.name} could not be loaded; the server's log says why")


def _unavailable(problem: str) -> SystemOneError:
    return SystemOneError("BACKEND_CAPABILITY_UNSUPPORTED", f"shortlist: {problem}")
