"""A whole run: every workload under every load, with the servers taking turns."""

import asyncio
import contextlib
import gc
import itertools
import resource
from collections.abc import Iterator, Sequence

import msgspec
import uvloop
from tqdm import tqdm

from systemone.tools.bench.load import Length, Load, Round
from systemone.tools.bench.servers import Server
from systemone.tools.bench.summary import Result, summarise
from systemone.tools.bench.tally import Tally
from systemone.tools.bench.workloads import Workload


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
