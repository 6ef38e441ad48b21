"""A whole run and its figures: every workload under every load, with the servers taking turns."""

import asyncio
import contextlib
import gc
import itertools
import resource
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np
import uvloop
from tqdm import tqdm

from systemone.tools.bench.load import NOT_SENT, Length, Load, Round, Tally
from systemone.tools.bench.servers import Server
from systemone.tools.bench.workloads import Workload

_BUSY_CPU_SHARE = 0.85
# Lag matters once it is above the timers' own error and a visible part of the latency.
_HARMLESS_LAG_MS = 2.0
_HARMLESS_LAG_SHARE = 0.2


class Latency(msgspec.Struct, frozen=True):
    p50: float
    p95: float
    p99: float


class Repeat(msgspec.Struct, frozen=True):
    seconds: float
    answered: int
    requests_per_second: float
    latency_ms: Latency | None


class Result(msgspec.Struct, frozen=True, kw_only=True):
    workload: str
    server: str
    load: Load
    answered: int
    latency_ms: Latency | None
    requests_per_second: float
    questions_per_second: float
    input_tokens_per_request: float | None
    p50_spread: float | None
    throughput_spread: float | None
    errors: dict[str, int]
    error_messages: dict[str, str]
    generator_cpu_share: float
    generator_lag_ms: Latency | None
    repeats: list[Repeat]
    warnings: list[str]


def summarise(workload: str, server: str, load: Load, rounds: Sequence[Tally]) -> Result:
    """Percentiles are over all rounds' requests together; spreads compare the rounds."""
    repeats = [_repeat(tally) for tally in rounds]
    answered = sum(repeat.answered for repeat in repeats)
    seconds = sum(tally.seconds for tally in rounds)
    input_tokens = sum(tally.input_tokens for tally in rounds)
    errors = sum((tally.errors for tally in rounds), Counter[str]())
    latency = _percentiles(*(tally.latencies for tally in rounds))
    lag = _percentiles(*(tally.lags for tally in rounds))
    cpu_share = sum(tally.cpu_seconds for tally in rounds) / seconds
    return Result(
        workload=workload,
        server=server,
        load=load,
        answered=answered,
        latency_ms=latency,
        requests_per_second=answered / seconds,
        questions_per_second=sum(tally.questions for tally in rounds) / seconds,
        input_tokens_per_request=input_tokens / answered if input_tokens else None,
        p50_spread=_spread([repeat.latency_ms.p50 for repeat in repeats if repeat.latency_ms]),
        throughput_spread=_spread([repeat.requests_per_second for repeat in repeats]),
        errors=dict(errors.most_common()),
        error_messages={
            code: message for tally in rounds for code, message in tally.error_messages.items()
        },
        generator_cpu_share=cpu_share,
        generator_lag_ms=lag,
        repeats=repeats,
        warnings=_generator_limits(latency, lag, cpu_share, errors[NOT_SENT]),
    )


def _repeat(tally: Tally) -> Repeat:
    answered = len(tally.latencies)
    return Repeat(tally.seconds, answered, answered / tally.seconds, _percentiles(tally.latencies))


def _percentiles(*samples: Sequence[float]) -> Latency | None:
    seconds = np.concatenate(samples)
    if not seconds.size:
        return None
    return Latency(*np.percentile(seconds * 1000, [50, 95, 99]).tolist())


def _spread(values: Sequence[float]) -> float | None:
    """The range as a share of the mean."""
    if len(values) < 2 or not any(values):
        return None
    return (max(values) - min(values)) / statistics.fmean(values)


def _generator_limits(
    latency: Latency | None, lag: Latency | None, cpu_share: float, not_sent: int
) -> list[str]:
    signs = []
    if latency and cpu_share > _BUSY_CPU_SHARE:
        signs.append(f"it used {cpu_share:.0%} of a core")
    if latency and lag and lag.p95 > max(_HARMLESS_LAG_MS, _HARMLESS_LAG_SHARE * latency.p50):
        signs.append(f"it ran {lag.p95:.1f} ms late at p95")
    if not_sent:
        signs.append(f"it had no connection left for {not_sent:,} requests")
    return [f"the load generator is the limit: {' and '.join(signs)}"] if signs else []


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    loads: Sequence[Load]
    round_length: Length
    repeats: int
    warmup_seconds: float
    timeout_seconds: float


def measure(
    servers: Sequence[Server], workloads: Sequence[Workload], plan: Plan
) -> Iterator[Result]:
    """Results as they are finished. Only one server is under load at any moment."""
    rounds_each = plan.repeats + bool(plan.warmup_seconds)
    total = len(workloads) * len(plan.loads) * len(servers) * rounds_each
    progress = tqdm(total=total, unit="round", leave=False, disable=None)

    def run_round(
        server: Server, workload: Workload, load: Load, length: Length, seed: int
    ) -> Tally:
        progress.set_description(f"{workload.label}, {load}, {server.name}")
        round_ = Round(server, workload.requests, plan.timeout_seconds)
        tally = runner.run(round_.run(load, length, seed))
        progress.update()
        return tally

    with progress, _fast_runner() as runner:
        for workload, load in itertools.product(workloads, plan.loads):
            rounds: dict[str, list[Tally]] = {server.name: [] for server in servers}
            accepting = list(servers)
            for server in servers if plan.warmup_seconds else ():
                warmup = run_round(server, workload, load, Length(plan.warmup_seconds), seed=0)
                # More rounds would only repeat the refusal.
                if warmup.all_refused:
                    rounds[server.name].append(warmup)
                    accepting.remove(server)
                    progress.update(plan.repeats)
            for repeat in range(1, plan.repeats + 1):
                # Back and forth, so that a drift in the machine's speed favours no server.
                for server in accepting if repeat % 2 else reversed(accepting):
                    tally = run_round(server, workload, load, plan.round_length, seed=repeat)
                    rounds[server.name].append(tally)
            for name, tallies in rounds.items():
                yield summarise(workload.label, name, load, tallies)


@contextlib.contextmanager
def _fast_runner() -> Iterator[asyncio.Runner]:
    # Each request in flight needs a socket, and many systems allow 1,024 by default.
    _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    # A collection that walked every imported module would show in the servers' p99.
    gc.freeze()
    try:
        with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
            yield runner
    finally:
        gc.unfreeze()
