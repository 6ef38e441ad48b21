"""Holds the current calibrations and classifiers, and replaces them while the engines run."""

import asyncio
import logging
from collections.abc import Callable, Sequence

from msgspec import Struct, structs

from systemone.config.catalog import Catalog, Entry, load_catalog
from systemone.config.settings import Settings
from systemone.heads.classifier.head import Classifier
from systemone.heads.loading import HeadFiles
from systemone.heads.table import HeadTable
from systemone.protocol.errors import SetupError
from systemone.service.classifiers import ClassifierSet
from systemone.service.fitted import FittedSet
from systemone.service.model import Model

log = logging.getLogger(__name__)


class _Files(Struct):
    """Everything that a reload has read, and has checked against the running models."""

    catalog: Catalog
    classifiers: list[Classifier]
    heads: dict[Model, tuple[HeadFiles, HeadTable]]


class Reloader:
    def __init__(
        self,
        classifiers: Sequence[Classifier],
        models: Sequence[Model],
        catalog: Catalog,
        settings: Settings,
        new_model: Callable[[Entry, Settings], Model],
    ) -> None:
        self._models, self._settings, self._new_model = models, settings, new_model
        joined = ClassifierSet(classifiers, models, [], catalog, settings, new_model)
        self.current = FittedSet(models, joined)
        # The encoders that only classifiers use. One that a reload leaves unused stays loaded, for
        # the requests in flight and for a rollback.
        self.encoders = list(joined.new_encoders)
        self.outcomes = {"loaded": 0, "failed": 0}
        self._lock = asyncio.Lock()
        self._unwatched: asyncio.Queue[Model] = asyncio.Queue()

    def model_started(self, model: Model) -> None:
        self.current.classifiers.check(model)
        self.current = FittedSet(self._models, self.current.classifiers)

    def log_loaded(self) -> None:
        for question in self.current:
            log.info("Loaded %s", question)

    async def reload(self, read_settings: Callable[[], Settings]) -> FittedSet:
        """Raises `SetupError` and changes nothing unless every file is good."""
        async with self._lock:
            try:
                if any(model.info is None for model in (*self._models, *self.encoders)):
                    raise SetupError("the server is still loading; reload once it is ready")
                files = await asyncio.to_thread(self._read, read_settings)
                classifiers = await self._join(files)
            except Exception as error:
                self.outcomes["failed"] += 1
                message = "The reload failed, so the earlier files still answer: %s"
                log.error(message, error, exc_info=not isinstance(error, SetupError))
                raise SetupError(str(error)) from error
            # No `await` from here on, so no request sees a part of the change.
            for model, (head_files, heads) in files.heads.items():
                model.replace_heads(head_files, heads)
            self.current = FittedSet(self._models, classifiers)
            self.outcomes["loaded"] += 1
            log.info("Reloaded the calibrations and classifiers")
            self.log_loaded()
            return self.current

    async def watch(self) -> None:
        """Supervises the encoders that reloads add."""
        try:
            async with asyncio.TaskGroup() as group:
                while True:
                    group.create_task((await self._unwatched.get()).supervisor.watch())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        finally:
            self._unwatched = asyncio.Queue()  # the next start may be on another event loop

    def _read(self, read_settings: Callable[[], Settings]) -> _Files:
        fresh = read_settings()
        catalog = load_catalog(fresh.catalog)
        settings = structs.replace(self._settings, calibration=fresh.calibration)
        listed = {entry.name: entry.calibration for entry in catalog.models}
        heads = {}
        for model in self._models:
            own = listed.get(model.entry.name, model.entry.calibration)
            files = HeadFiles(structs.replace(model.entry, calibration=own), settings)
            heads[model] = files, files.table(model.base_fingerprint)
        return _Files(catalog, [Classifier.read(path) for path in fresh.classifier], heads)

    async def _join(self, files: _Files) -> ClassifierSet:
        """Starts any encoder that is not running yet."""
        joined = ClassifierSet(
            *(files.classifiers, self._models, self.encoders),
            *(files.catalog, self._settings, self._new_model),
        )
        for model in (*self._models, *self.encoders):
            joined.check(model)
        try:
            for encoder in joined.new_encoders:
                await encoder.supervisor.start()
                joined.check(encoder)
        except BaseException:
            for encoder in joined.new_encoders:
                await encoder.supervisor.stop()
            raise
        for encoder in joined.new_encoders:
            self.encoders.append(encoder)
            self._unwatched.put_nowait(encoder)
        return joined
