"""The drift report as metrics. Their labels come from the loaded files, and never from a caller."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from systemone.protocol.drift import Share
from systemone.service.drift.monitor import DriftMonitor


class DriftCollector(Collector):
    def __init__(self, monitor: DriftMonitor) -> None:
        self._monitor = monitor

    def collect(self) -> Iterator[Metric]:
        rows = _gauge("rows", "The answers that the shares are taken from", "sample")
        answers = _gauge(
            "answer_share", "The share of answers with this option", "option", "sample"
        )
        accepted = _gauge("accepted_share", "The share of answers that are accepted", "sample")
        unlike = _gauge("out_of_scope_share", "The share of states that are out of scope", "sample")
        distance = _gauge("answer_distance", "Total variation distance between the answers' shares")
        detected = _gauge("detected", "1 while this signal shows drift", "signal")
        questions = self._monitor.report().questions
        for (file, question), it in {(it.file, it.question): it for it in questions}.items():
            labels = [file, question]
            rows.add_metric([*labels, "training"], it.training_rows)
            rows.add_metric([*labels, "recent"], it.recent_answers)
            for option, share in it.answers.items():
                _add(answers, [*labels, option], share)
            _add(accepted, labels, it.accepted)
            _add(unlike, labels, it.out_of_scope)
            if "answers" in it.signals:
                distance.add_metric(labels, it.signals["answers"].change)
            for name, signal in it.signals.items():
                detected.add_metric([*labels, name], signal.drifted)
        yield from (rows, answers, accepted, unlike, distance, detected)


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(
        f"systemone_drift_{name}", meaning, labels=["file", "question", *labels]
    )


def _add(family: GaugeMetricFamily, labels: list[str], share: Share | None) -> None:
    if share is not None:
        for sample, value in (("training", share.training), ("recent", share.recent)):
            if value is not None:
                family.add_metric([*labels, sample], value)
