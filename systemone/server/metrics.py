"""Prometheus metrics. No label takes its value from a caller, so their number is bounded."""

import functools
from collections.abc import Iterator

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from systemone.protocol.batch import BatchResponse
from systemone.protocol.schema import Response
from systemone.service.service import Service
from systemone.tasks.registry import TaskResponse
from systemone.tasks.scorers.language_model import LanguageModel
from systemone.version import VERSION

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
SECONDS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
MASSES = (0.1, 0.5, 0.9, 0.99, 1)


class Metrics:
    def __init__(self, service: Service) -> None:
        self._registry = registry = CollectorRegistry()
        registry.register(_ModelCollector(service))
        registry.register(_ReloadCollector(service))
        registry.register(_InfoCollector(service))
        self._requests = Counter(
            "systemone_requests", "Requests, by outcome", ["route", "code"], registry=registry
        )
        self._latency = Histogram(
            "systemone_request_seconds",
            "Time to a successful reply",
            ["route"],
            buckets=SECONDS,
            registry=registry,
        )
        self._tokens = Counter(
            "systemone_tokens",
            "Tokens of answered requests; the cached ones are among the input",
            ["model", "kind"],
            registry=registry,
        )
        self._label_mass = Histogram(
            "systemone_label_mass",
            "The share of each question's probability that fell on its labels",
            ["model"],
            buckets=MASSES,
            registry=registry,
        )

    def register(self, collector: Collector) -> None:
        self._registry.register(collector)

    def count_request(self, route: str, code: str, seconds: float) -> None:
        self._requests.labels(route, code).inc()
        if code == "OK":
            self._latency.labels(route).observe(seconds)

    def count_answers(self, response: TaskResponse) -> None:
        if isinstance(response, BatchResponse):
            for result in response.results:
                if isinstance(outcome := result.outcome(), Response):
                    self.count_answers(outcome)
            return
        self._tokens.labels(response.model, "input").inc(response.usage.input_tokens)
        self._tokens.labels(response.model, "output").inc(response.usage.output_tokens)
        if isinstance(response, Response) and (diagnostics := response.diagnostics):
            self._tokens.labels(response.model, "cached").inc(diagnostics.cached_tokens)
            for question in diagnostics.questions.values():
                if question.backend == diagnostics.backend:  # a classifier has no labels
                    self._label_mass.labels(response.model).observe(question.label_mass)

    def render(self, *, for_reviewer: bool) -> bytes:
        """Ours, then the process's and vLLM's, which are in the default registry."""
        registries = (self._registry, prometheus_client.REGISTRY)
        collectors = registries if for_reviewer else map(_Public, registries)
        return b"".join(map(prometheus_client.generate_latest, collectors))


class _Public(Collector):
    """Leaves out what names options: from their shares, anyone could follow others' answers."""

    def __init__(self, everything: Collector) -> None:
        self._everything = everything

    def collect(self) -> Iterator[Metric]:
        for family in self._everything.collect():
            if not any("option" in it.labels for it in family.samples):
                yield family


class _ModelCollector(Collector):
    """The gauges that are read from the models at each scrape."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        gauge = functools.partial(GaugeMetricFamily, labels=["model"])
        ready = gauge("systemone_ready", "1 while the model's engine is warm and alive")
        tokens = gauge("systemone_queued_tokens", "Tokens admitted and not yet answered")
        pixels = gauge("systemone_queued_pixels", "Decoded pixels held by admitted requests")
        running = gauge("systemone_running_questions", "Questions inside the engine")
        restarts = CounterMetricFamily(
            "systemone_engine_restarts", "Attempts to restart the engine", labels=["model"]
        )
        for model in self._service.pool:
            labels = [model.entry.name]
            if model.identity or not model.on_demand:  # one that nothing has needed is no fault
                ready.add_metric(labels, model.supervisor.ready)
            restarts.add_metric(labels, model.supervisor.restarts)
            if model.scorer is not None:
                tokens.add_metric(labels, model.scorer.scheduler.tokens.used)
                running.add_metric(labels, model.scorer.scheduler.queue.running)
            if isinstance(model.scorer, LanguageModel):
                pixels.add_metric(labels, model.scorer.scheduler.pixels.used)
        yield from (ready, tokens, pixels, running, restarts)


class _InfoCollector(Collector):
    """What is running, so that a dashboard can tell servers and their changes apart."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        yield InfoMetricFamily("systemone_build", "The release", {"version": VERSION})
        models = InfoMetricFamily("systemone_model", "Each loaded model, and how it computes")
        for model in self._service.pool:
            if identity := model.identity:
                labels = {
                    "model": model.entry.name,
                    "backend": identity.info.backend,
                    "precision": identity.info.precision,
                    "base_fingerprint": identity.base_fingerprint,
                }
                models.add_metric([], labels)
        files = InfoMetricFamily("systemone_file", "Each calibrated or trained question")
        heads = ((it.kind, it.file, it.id, it.digest) for it in self._service.fitted)
        for kind, file, id, digest in dict.fromkeys(heads):
            files.add_metric([], {"kind": kind, "file": file, "question": id, "digest": digest})
        yield from (models, files)


class _ReloadCollector(Collector):
    """The counters about calibrations and classifiers. Their labels come from the loaded files."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        reloads = CounterMetricFamily(
            "systemone_reloads", "Reloads, by outcome", labels=["outcome"]
        )
        for outcome, count in self._service.heads.reloads.items():
            reloads.add_metric([outcome], count)
        misses = CounterMetricFamily(
            "systemone_near_misses",
            "Questions that all but matched this calibrated or trained one",
            labels=["file", "question"],
        )
        for labels in dict.fromkeys((it.file, it.id) for it in self._service.fitted):
            misses.add_metric(labels, self._service.heads.near_misses[labels])
        yield from (reloads, misses)
