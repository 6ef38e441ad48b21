"""Keeps every engine's own metrics. As vLLM starts, it unregisters those of any earlier engine."""

from collections.abc import Iterable

from prometheus_client import REGISTRY, Metric
from prometheus_client.registry import Collector


class _Adopted(Collector):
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


_adopted = _Adopted()
REGISTRY.register(_adopted)


def adopt(model: str) -> None:
    """Take over what the engine that has just started registered."""
    own = [one for one in REGISTRY._collector_to_names if getattr(one, "_name", "")[:5] == "vllm:"]
    for collector in own:
        REGISTRY.unregister(collector)
    _adopted.by_model[model] = own
