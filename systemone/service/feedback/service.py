"""Feedback and audits for a running service, over HTTP and in process alike."""

import os

from systemone.protocol.errors import SystemOneError
from systemone.protocol.feedback import Feedback, FeedbackRequest, RecordedDecision, ReviewQueue
from systemone.service.feedback.access import Access
from systemone.service.feedback.labels import show_decision
from systemone.service.feedback.queue import QueuePage, review_queue
from systemone.service.feedback.recorder import Recorder
from systemone.service.feedback.retention import delete_decisions
from systemone.service.feedback.store import DecisionStore
from systemone.service.service import Service


class FeedbackService:
    def __init__(self, service: Service, store: DecisionStore) -> None:
        self._service = service
        self._store = store
        if store.settings.record:
            service.observers.append(Recorder(store))

    async def label(self, request: FeedbackRequest, access: Access) -> Feedback:
        self._check_recording()
        return await self._store.label(request, access)

    async def audits(self, access: Access, limit: int) -> ReviewQueue:
        """Those of the loaded files, since no other can raise an alarm that matters."""
        self._check_recording()
        page = QueuePage(heads=[it.digest for it in self._service.fitted], limit=limit)
        return await self._store.query(lambda it: review_queue(it, "audit", access, page))

    async def show(self, decision_id: str, access: Access) -> RecordedDecision:
        self._check_exists()
        return await self._store.query(lambda it: show_decision(it, decision_id, access))

    async def delete(self, decision_id: str, access: Access) -> None:
        self._check_exists()
        await self._store.query(
            lambda it: delete_decisions(it, [decision_id], access, only_states=False)
        )

    def _check_exists(self) -> None:
        """With recording off, earlier decisions can still be seen and deleted."""
        if not os.path.exists(self._store.database.path):
            self._check_recording()

    def _check_recording(self) -> None:
        if not self._store.settings.record:
            message = "decisions are not recorded here; turn the setting `feedback.record` on"
            raise SystemOneError("NOT_FOUND", message, detail={"place": "feedback.record"})
