"""A service in this process that records its decisions in the data folder, as a server does."""

import asyncio

from systemone.protocol.decode_feedback import check_audit_limit, decode_feedback
from systemone.protocol.feedback import Feedback, ReviewQueue
from systemone.service.feedback.access import Access
from systemone.service.feedback.service import FeedbackService
from systemone.service.feedback.store import DecisionStore
from systemone.service.local import Local
from systemone.service.service import Service


class RecordingLocal(Local):
    """Feedback loads no model."""

    def __init__(self, service: Service) -> None:
        super().__init__(service)
        self._store = DecisionStore(service.settings)
        self._feedback = FeedbackService(service, self._store)
        self._access = Access.of(None, service.settings.feedback)

    async def open(self) -> None:
        if self._store.settings.record:
            self._store.open()
        await super().open()

    async def feedback(self, body: bytes) -> Feedback:
        return await self._feedback.label(decode_feedback(body), self._access)

    async def audits(self, limit: int) -> ReviewQueue:
        await self.open()  # which calibrations apply is known once their model has loaded
        return await self._feedback.audits(self._access, check_audit_limit(limit))

    async def close(self) -> None:
        await super().close()
        await asyncio.to_thread(self._store.close)
