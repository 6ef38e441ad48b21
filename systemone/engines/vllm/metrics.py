"""Keeps every engine's own metrics. In the global registry, vLLM keeps only the last engine's."""

from collections.abc import Iterable
from functools import partial

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram, Metric
from prometheus_client.registry import Collector
from vllm.v1.metrics.loggers import PrometheusStatLogger


class _EngineMetrics(Collector):
    def __init__(self) -> None:
        self.by_model: dict[str, CollectorRegistry] = {}

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for model, registry in list(self.by_model.items()):
            for family in registry.collect():
                joined = families.setdefault(
                    family.name, Metric(family.name, family.documentation, family.type)
                )
                joined.samples += [
                    sample._replace(labels={**sample.labels, "model_name": model})
                    for sample in family.samples
                ]
        return families.values()


_engine_metrics = _EngineMetrics()
REGISTRY.register(_engine_metrics)


def stat_logger(model: str) -> type:
    """For `stat_loggers`. It names its metrics' classes as vLLM's logger for Ray does."""
    registry = _engine_metrics.by_model[model] = CollectorRegistry()

    class ModelStatLogger(PrometheusStatLogger):  # type: ignore[misc]
        _gauge_cls = staticmethod(partial(Gauge, registry=registry))
        _counter_cls = staticmethod(partial(Counter, registry=registry))
        _histogram_cls = staticmethod(partial(Histogram, registry=registry))

    return ModelStatLogger
