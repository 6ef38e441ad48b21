"""Keeps every engine's own metrics. As vLLM starts, it unregisters those of any earlier engine."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from unittest import mock

from prometheus_client import REGISTRY, Metric
from prometheus_client.registry import Collector


class _EngineMetrics(Collector):
    def __init__(self) -> None:
        self.by_model: dict[str, list[Collector]] = {}

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for model, collectors in list(self.by_model.items()):
            for family in (family for collector in collectors for family in collector.collect()):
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


@contextmanager
def adopting(model: str) -> Iterator[None]:
    """Diverts what vLLM registers during the block. It always uses the global registry."""
    collectors: list[Collector] = []
    register = REGISTRY.register

    def divert(collector: Collector) -> None:
        if any(family.name.startswith("vllm:") for family in collector.collect()):
            collectors.append(collector)
        else:
            register(collector)

    with mock.patch.object(REGISTRY, "register", divert):
        yield
    _engine_metrics.by_model[model] = collectors
