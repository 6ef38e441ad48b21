"""The median latency of one request at a time, against the least that the hardware needs."""

from collections.abc import Sequence
from pathlib import Path

from systemone.engines.machine import measure_rates
from systemone.protocol.errors import SetupError
from systemone.tools.bench.floor import Floor, Rates
from systemone.tools.bench.load import ClosedLoop, Length
from systemone.tools.bench.run import Plan, measure
from systemone.tools.bench.servers import parse_servers
from systemone.tools.bench.summary import Result
from systemone.tools.bench.workloads import SHAPES, synthetic
from systemone.tools.selftest.report import EngineDescription, Outcome
from systemone.tools.selftest.server import TIMEOUT_SECONDS, LocalServer

# The most that a GPU's p50 should be, as a multiple of the floor.
TARGETS = {"single": 2.0, "ticket": 2.0, "document": 1.5, "fan-out": 1.5}
WORKLOADS = {"cuda": list(TARGETS), "cpu": ["single", "ticket"]}
REQUESTS = {"cuda": 30, "cpu": 3}


def time_workloads(server: LocalServer) -> list[Result]:
    device = server.engine.device
    plan = Plan(
        loads=[ClosedLoop(1)],
        round_length=Length(0, REQUESTS[device]),
        repeats=1,
        warmup_seconds=0.2,
        timeout_seconds=TIMEOUT_SECONDS,
    )
    workloads = [synthetic(name, SHAPES[name]) for name in WORKLOADS[device]]
    return list(measure(parse_servers([server.url]), workloads, plan))


def check_latency(results: Sequence[Result], model: Path, engine: EngineDescription) -> Outcome:
    """Call it once the server has stopped: measuring the device takes memory that vLLM holds."""
    for result in results:
        # A model with a short context rightly refuses the longer workloads.
        if failures := [it for code, it in result.error_messages.items() if code[:3] != "400"]:
            return Outcome("failed", f"{result.workload}: {failures[0]}")
    p50 = {it.workload: it.latency_ms.p50 for it in results if it.latency_ms}
    measured: dict[str, dict[str, float]] = {name: {"p50_ms": ms} for name, ms in p50.items()}
    try:
        floor = Floor(model, engine.precision)
    except SetupError as error:
        times = ", ".join(f"{name} {ms:,.1f} ms" for name, ms in p50.items())
        return Outcome("warning", f"{times}; {error}", measured)
    rates = Rates(*measure_rates(engine.device, engine.precision))
    parts, missed = [], False
    for name, ms in p50.items():
        least = floor.milliseconds(next(synthetic(name, SHAPES[name]).requests).body, rates)
        measured[name] |= {"floor_ms": least, "ratio": ms / least}
        parts.append(f"{name} {ms:,.1f} ms ({ms / least:.1f} times the floor)")
        if engine.device == "cuda" and ms / least > TARGETS[name]:
            missed = True
            parts[-1] += f", above the target of {TARGETS[name]:g}"
    measured["hardware"] = {"flops": rates.flops, "bytes_per_second": rates.bytes_per_second}
    return Outcome("warning" if missed else "passed", "; ".join(parts), measured)
