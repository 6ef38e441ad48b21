"""Feedback and audits for a running service, over HTTP and in process alike, and their metrics."""

import os
from collections.abc import Iterator
from functools import partial

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from systemone.protocol.errors import SystemOneError
from systemone.protocol.feedback import Feedback, FeedbackRequest, RecordedDecision, ReviewQueue
from systemone.service.feedback.labels import Access, delete_decisions, show_decision
from systemone.service.feedback.queue import QueuePage, review_queue
from systemone.service.feedback.recorder import Recorder
from systemone.service.feedback.sequential import AuditStatus
from systemone.service.feedback.store import DecisionStore
from systemone.service.service import Service


class FeedbackService:
    def __init__(self, service: Service, store: DecisionStore) -> None:
        self._service = service
        self.store = store
        self.operator = Access.of(None, store.settings)
        if store.settings.record:
            service.observers.append(Recorder(store))

    async def label(self, request: FeedbackRequest, access: Access) -> Feedback:
        self._check_recording()
        return await self.store.label(request, access)

    async def audits(self, access: Access, limit: int) -> ReviewQueue:
        """Those of the loaded files, since no other can raise an alarm that matters."""
        self._check_recording()
        page = QueuePage(heads=[it.digest for it in self._service.fitted], limit=limit)
        return await self.store.query(lambda it: review_queue(it, "audit", access, page))

    async def show(self, decision_id: str, access: Access) -> RecordedDecision:
        self._check_exists()
        return await self.store.about(
            decision_id, lambda it: show_decision(it, decision_id, access)
        )

    async def delete(self, decision_id: str, access: Access) -> None:
        self._check_exists()
        await self.store.about(
            decision_id, lambda it: delete_decisions(it, [decision_id], access, only_states=False)
        )

    def _check_exists(self) -> None:
        """With recording off, earlier decisions can still be seen and deleted."""
        if (path := self.store.database.path) and not os.path.exists(path):
            self._check_recording()

    def _check_recording(self) -> None:
        if not self.store.settings.record:
            message = "decisions are not recorded here; turn the setting `feedback.record` on"
            raise SystemOneError("NOT_FOUND", message, detail={"place": "feedback.record"})


class AuditCollector(Collector):
    """Its labels come from the loaded files, so their number is bounded."""

    def __init__(self, service: Service, store: DecisionStore) -> None:
        self._service = service
        self._store = store

    def collect(self) -> Iterator[Metric]:
        store = self._store
        decisions = CounterMetricFamily(
            "systemone_recorded_decisions",
            "Decisions, by whether they were stored",
            labels=["outcome"],
        )
        decisions.add_metric(["stored"], store.written)
        decisions.add_metric(["lost"], store.failed + store.dropped)
        yield decisions

        # Gauges, since a corrected label lowers a count, and a new file starts them again.
        gauge = partial(GaugeMetricFamily, labels=["file", "question"])
        gauges = [
            gauge("systemone_audit_drawn", "Accepted answers that were drawn for audit"),
            gauge("systemone_audit_labelled", "Drawn answers that a reviewer has labelled"),
            gauge("systemone_audit_wrong", "Labelled answers that were wrong"),
            gauge("systemone_audit_max_error", "The certified error rate"),
            gauge(
                "systemone_audit_evidence",
                "Evidence against what is certified; 20 raises the alarm",
            ),
            gauge("systemone_audit_alarm", "1 once a certified figure is shown to be broken"),
            gauge("systemone_accept_suspended", "1 while an alarm keeps `accept` false"),
        ]
        suspends = store.settings.record and store.settings.suspend_on_alarm
        for labels, head in {(it.file, it.id): it for it in self._service.fitted}.items():
            if head.threshold is not None:
                it = store.audits.get(head.digest, AuditStatus())
                alarm = it.alarm is not None
                values = (it.drawn, it.audited, it.wrong, head.threshold.max_error, it.evidence)
                for family, value in zip(gauges, (*values, alarm, alarm and suspends), strict=True):
                    family.add_metric(labels, value)
        yield from gauges
