"""The checks of an engine's answers, its recovery and its speed."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from systemone.engines.machine import measure_rates
from systemone.protocol.errors import SetupError
from systemone.tools.bench.load import ClosedLoop, Length
from systemone.tools.bench.models import Floor, Rates
from systemone.tools.bench.run import Plan, Result, measure
from systemone.tools.bench.servers import parse_servers
from systemone.tools.bench.workloads import SHAPES, synthetic
from systemone.tools.selftest.requests import EXAMPLES, SHARED_STATE_TOKENS, Body, example_request
from systemone.tools.selftest.server import (
    TIMEOUT_SECONDS,
    EngineDescription,
    LocalServer,
    RequestError,
)

# Only `failed` fails the run. A warning is a missed speed target or an inconclusive comparison.
Status = Literal["passed", "warning", "failed", "skipped"]

# The largest total variation distance that rounding explains.
TOLERANCES = {"float32": 0.001, "float16": 0.1, "bfloat16": 0.1}
QUANTISED_TOLERANCE = 0.25
MAX_COMPUTED_RATIO = 1.2
MIN_ACCURACY = 0.75
MIN_LABEL_MASS = 0.5

# The most that a GPU's p50 should be, as a multiple of the floor.
TARGETS = {"single": 2.0, "ticket": 2.0, "document": 1.5, "fan-out": 1.5}
WORKLOADS = {"cuda": list(TARGETS), "cpu": ["single", "ticket"]}
REQUESTS = {"cuda": 30, "cpu": 3}


class CheckResult(Struct, frozen=True):
    status: Status
    summary: str
    measured: dict[str, Any] = {}


def verdict(passed: bool) -> Status:
    return "passed" if passed else "failed"


def tolerance_of(engine: EngineDescription) -> float:
    return TOLERANCES.get(engine.precision, QUANTISED_TOLERANCE)


def distance(ours: Sequence[Body], theirs: Sequence[Body]) -> float:
    """The largest total variation distance between two answers to the same question."""
    return max(
        sum(abs(p - q) for p, q in zip(one, other, strict=True)) / 2
        for pair in zip(ours, theirs, strict=True)
        for one, other in zip(*map(_distributions, pair), strict=True)
    )


def _distributions(reply: Body) -> list[list[float]]:
    return [
        [it["noul"], 1 - it["noul"]] if "noul" in it else list(it["probabilities"].values())
        for it in reply["answers"].values()
    ]


def check_parity(ours: Sequence[Body], reference: Sequence[Body], tolerance: float) -> CheckResult:
    gap, contrast = distance(ours, reference), distance(reference[:1], reference[1:2])
    measured = {"distance": gap, "tolerance": tolerance, "between_states": contrast}
    summary = f"{gap:.2g} from transformers (at most {tolerance:g})"
    status: Status = verdict(gap <= tolerance)
    if [reply["usage"] for reply in ours] != [reply["usage"] for reply in reference]:
        return CheckResult("failed", f"the engines count different tokens; {summary}", measured)
    if status == "passed" and contrast <= max(tolerance, 2 * gap):
        status = "warning"
        summary += f", but two different states are only {contrast:.2g} apart"
    return CheckResult(status, summary, measured)


def check_prefix_sharing(ours: Sequence[Body], reference: Sequence[Body]) -> CheckResult:
    """transformers computes each distinct token exactly once."""
    measured = {
        str(state): {"computed_tokens": _computed(one), "distinct_tokens": _computed(other)}
        for state, one, other in zip(SHARED_STATE_TOKENS, ours, reference, strict=True)
    }
    short, long = (_computed(one) / _computed(it) for one, it in zip(ours, reference, strict=True))
    summary = (
        f"16 questions compute {short:.2f} times the distinct tokens on a state of "
        f"{SHARED_STATE_TOKENS[0]}, and {long:.2f} times on {SHARED_STATE_TOKENS[1]:,}"
    )
    # On the short state, a dense model's last partial block can exceed the limit by itself.
    return CheckResult("passed" if long <= MAX_COMPUTED_RATIO else "warning", summary, measured)


def _computed(reply: Body) -> int:
    return int(reply["usage"]["input_tokens"] - reply["diagnostics"]["cached_tokens"])


def check_drift(alone: Sequence[Body], batched: Sequence[Body], tolerance: float) -> CheckResult:
    drift = distance(alone, batched)
    summary = f"answers move by {drift:.2g} between alone and in a batch (at most {tolerance:g})"
    return CheckResult(
        verdict(drift <= tolerance), summary, {"distance": drift, "tolerance": tolerance}
    )


def check_extraction(state: str, ours: Body, reference: Body | None, *, exact: bool) -> CheckResult:
    """In 16 bits, rounding can tip a greedy choice, so only `exact` requires the same values."""
    guesses = _guesses(ours)
    if not (guesses["payee"] and guesses["payee"] in state) or None in guesses.values():
        return CheckResult("failed", f"the values are not from the state: {guesses}", guesses)
    summary = "every value is from the state"
    if reference is None:
        return CheckResult("passed", summary, guesses)
    same = sum(value == guesses[name] for name, value in _guesses(reference).items())
    summary += f", and {same} of {len(guesses)} are the same as on transformers"
    return CheckResult(verdict(same == len(guesses) or not exact), summary, guesses)


def _guesses(reply: Body) -> Body:
    return {name: it.get("guess", it["value"]) for name, it in reply["answers"].items()}


def check_examples(server: LocalServer) -> CheckResult:
    """Both engines share the prompt, so only known answers can show that it is wrong."""
    replies = [server.ask(example_request(state)) for state in EXAMPLES]
    choices = [reply["answers"]["topic"]["choice"] for reply in replies]
    right = sum(choice == label for choice, label in zip(choices, EXAMPLES.values(), strict=True))
    mass = min(reply["diagnostics"]["questions"]["topic"]["label_mass"] for reply in replies)
    summary = (
        f"{right} of {len(EXAMPLES)} right, with at least {mass:.0%} of the probability on labels"
    )
    passed = right >= MIN_ACCURACY * len(EXAMPLES) and mass >= MIN_LABEL_MASS
    if not passed:
        summary += "; the model is too weak, or its catalog entry needs another `prompt`"
    return CheckResult(
        verdict(passed), summary, {"right": right, "of": len(EXAMPLES), "label_mass": mass}
    )


def check_recovery(server: LocalServer, body: Body) -> CheckResult:
    children = server.process.children(recursive=True)
    # vLLM names the process, and Linux keeps 15 characters of a name.
    cores = [child for child in children if "EngineCor" in child.name()]
    if not cores:
        return CheckResult("skipped", "this engine has no core process on this machine")
    before = server.ask(body)
    cores[0].kill()
    killed = time.monotonic()
    try:
        server.ask(body)
    except RequestError as error:
        if error.status not in (502, 503):
            raise
    refused = time.monotonic() - killed
    # The server may take a moment to notice, so one sign of readiness is not enough.
    while (after := _answer_if_ready(server, body)) is None:
        if time.monotonic() - killed > TIMEOUT_SECONDS:
            return CheckResult(
                "failed", f"no answer within {TIMEOUT_SECONDS} s of killing the core"
            )
        time.sleep(0.25)
    seconds, moved = time.monotonic() - killed, distance([before], [after])
    return CheckResult(
        verdict(moved <= tolerance_of(server.engine)),
        f"answers again {seconds:.0f} s after its core was killed, {moved:.2g} from before",
        {"seconds": seconds, "seconds_to_error": refused, "distance": moved},
    )


def _answer_if_ready(server: LocalServer, body: Body) -> Body | None:
    try:
        return server.ask(body) if server.is_ready() else None
    except RequestError as error:
        if error.status not in (502, 503):
            raise
        return None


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


def check_latency(results: Sequence[Result], model: Path, engine: EngineDescription) -> CheckResult:
    """Call it once the server has stopped: measuring the device takes memory that vLLM holds."""
    for result in results:
        # A model with a short context rightly refuses the longer workloads.
        if failures := [it for code, it in result.error_messages.items() if code[:3] != "400"]:
            return CheckResult("failed", f"{result.workload}: {failures[0]}")
    p50 = {it.workload: it.latency_ms.p50 for it in results if it.latency_ms}
    measured: dict[str, dict[str, float]] = {name: {"p50_ms": ms} for name, ms in p50.items()}
    try:
        floor = Floor(model, engine.precision)
    except SetupError as error:
        times = ", ".join(f"{name} {ms:,.1f} ms" for name, ms in p50.items())
        return CheckResult("warning", f"{times}; {error}", measured)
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
    return CheckResult("warning" if missed else "passed", "; ".join(parts), measured)
