"""The audit's metrics. Their labels come from the loaded files, so their number is bounded."""

from collections.abc import Iterator
from functools import partial

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from systemone.service.feedback.audits import AuditStatus
from systemone.service.feedback.store import DecisionStore
from systemone.service.service import Service


class AuditCollector(Collector):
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
            gauge("systemone_audit_evidence", "Evidence against that rate; 20 raises the alarm"),
            gauge("systemone_audit_alarm", "1 once the certified error rate is shown to be broken"),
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
