"""Where a program's questions go: to a model in this process, or to a server."""

import asyncio
import logging
import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from msgspec import structs

from systemone.config.loading import load_settings
from systemone.protocol.batch import BatchResponse
from systemone.protocol.errors import SetupError
from systemone.protocol.feedback import Feedback, ReviewQueue, check_audit_limit, decode_feedback
from systemone.protocol.fields import Extraction
from systemone.protocol.rerank import Ranking
from systemone.protocol.schema import ModelCard, Question, Response
from systemone.sdk.client import Client
from systemone.service.bundles.loading import model_or_bundle, with_bundle
from systemone.service.local import Local
from systemone.service.service import Service

if TYPE_CHECKING:
    from systemone.service.feedback.service import FeedbackService

log = logging.getLogger(__name__)


class Backend(Protocol):
    # The seconds that a request may take, where that is set.
    timeout: float | None

    async def open(self) -> None: ...

    async def answer(self, body: bytes, *, call_id: str | None = None) -> Response | Extraction:
        """A server with API keys charges once for calls with the same body and `call_id`."""

    async def answer_many(self, body: bytes, *, call_id: str | None = None) -> BatchResponse:
        """The body has `states`."""

    async def rerank(self, body: bytes, *, call_id: str | None = None) -> Ranking: ...

    async def feedback(self, body: bytes) -> Feedback: ...

    async def audits(self, limit: int) -> ReviewQueue: ...

    async def models(self) -> list[ModelCard]: ...

    async def close(self) -> None: ...


def connect(
    model: str | None = None,
    *,
    engine: str | None = None,
    dtype: str | None = None,
    config: str | os.PathLike[str] | None = None,
    calibration: Sequence[str | os.PathLike[str]] = (),
    classifier: Sequence[str | os.PathLike[str]] | None = (),
    only_questions: Mapping[str, Question] | None = None,
    with_images: bool = False,
    url: str | None = None,
    api_key: str | None = None,
    timeout: float | None = None,
    record: bool = False,
) -> Backend:
    """With `classifier=None`, those of the settings and of a bundle are not loaded either.

    `only_questions` promises that nothing else is asked, so that no unneeded model is loaded.
    Without `record`, a model in this process records no decision, whatever the settings say.
    """
    if url is None:
        flags = {
            **model_or_bundle([model] if model else []),
            "calibration": _paths(calibration) or None,
            "classifier": _paths(classifier or ()) or None,
            "backend.engine": engine,
            "backend.dtype": dtype,
            "request.total_timeout_seconds": timeout,
            "feedback.record": None if record else False,
        }
        settings = with_bundle(load_settings(config, flags))
        if classifier is None:
            settings = structs.replace(settings, classifier=[])
        return RecordingLocal(
            Service(settings, only_questions=only_questions, with_images=with_images)
        )
    if engine or dtype or config or calibration or classifier:
        raise SetupError(
            "a server has its own engine, dtype, config, calibrations and classifiers; "
            "give those or a URL"
        )
    api_key = api_key or os.environ.get("SYSTEMONE_API_KEY")
    return Client(url, model=model, api_key=api_key, timeout=timeout)


def keys_for(urls: Sequence[str], keys: Sequence[str]) -> list[str]:
    """The API key for each of several servers, or an empty one. No key is shared between two."""
    is_one_server = len({_server_of(url) for url in urls}) <= 1
    if not keys:
        keys = os.environ.get("SYSTEMONE_API_KEY", "").split()
        if len(keys) == 1 and not is_one_server:
            log.warning("SYSTEMONE_API_KEY is sent to none of these servers; give each its --key")
            keys = []
    if not keys or (len(keys) == 1 and is_one_server):
        return [keys[0] if keys else ""] * len(urls)
    if len(keys) != len(urls):
        raise SetupError(
            "--key: give one for each --url, in their order, and --key '' for a server that needs "
            "none, so that no server sees another's"
        )
    return list(keys)


def _server_of(url: str) -> str:
    """A gateway may put several owners' servers under one host, so the path counts too."""
    return re.sub(r"(/v1(/systemone)?)?/*$", "", url.partition("#")[0])


def _paths(files: Sequence[str | os.PathLike[str]]) -> list[str]:
    """One path given alone is not taken for a sequence of characters."""
    if isinstance(files, str | os.PathLike):
        return [os.fspath(files)]
    return [os.fspath(file) for file in files]


class RecordingLocal(Local):
    """Records its decisions in the data folder, as a server does. Feedback loads no model."""

    def __init__(self, service: Service) -> None:
        super().__init__(service)
        self._feedback = _feedback_service(service) if service.settings.feedback.record else None

    async def open(self) -> None:
        if self._feedback:
            self._feedback.store.start()
        await super().open()

    async def feedback(self, body: bytes) -> Feedback:
        feedback = self._feedback or _feedback_service(self._service)
        return await feedback.label(decode_feedback(body), feedback.operator)

    async def audits(self, limit: int) -> ReviewQueue:
        await self.open()  # which calibrations apply is known once their model has loaded
        feedback = self._feedback or _feedback_service(self._service)
        return await feedback.audits(feedback.operator, check_audit_limit(limit))

    async def close(self) -> None:
        await super().close()
        if self._feedback:
            await asyncio.to_thread(self._feedback.store.close)


def _feedback_service(service: Service) -> "FeedbackService":
    """Imported late, so that a client or a command that records nothing loads no SQLAlchemy."""
    from systemone.service.feedback.service import FeedbackService
    from systemone.service.feedback.store import DecisionStore

    return FeedbackService(service, DecisionStore(service.settings))
