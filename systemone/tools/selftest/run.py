"""A whole run: record transformers' answers, then check and time the engine under test.

The servers run one after another, so that each has the whole GPU.
"""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from systemone.engines.machine import describe_machine
from systemone.protocol.errors import SetupError
from systemone.tools.selftest import checks
from systemone.tools.selftest.latency import check_latency, time_workloads
from systemone.tools.selftest.recovery import check_recovery
from systemone.tools.selftest.report import Listener, Outcome, Report
from systemone.tools.selftest.requests import EXTRACTION, Body, parity_requests
from systemone.tools.selftest.server import LocalServer, RequestError, serving
from systemone.tools.selftest.subjects import Subjects

# By check: the replies, or the error that the first failing request got.
Replies = dict[str, list[Body] | RequestError]
REQUESTS = parity_requests() | {"extraction": [EXTRACTION]}
CONCURRENT = "concurrent requests"


def run(subjects: Subjects, scratch: Path, logs: Path, listener: Listener) -> Report:
    report = Report(
        started=datetime.now(UTC),
        model=subjects.name,
        dummy_weights=subjects.dummy_weights,
        machine=describe_machine(),
    )

    def record(name: str, outcome: Outcome) -> None:
        report.checks[name] = outcome
        listener(name, outcome)

    reference: Replies = {}
    try:
        with serving("reference", subjects.reference, scratch, logs) as server:
            reference = _collect(server)
    except SetupError as error:
        # It may need more memory than vLLM, which can quantise a model or split it over GPUs.
        record("reference", Outcome("warning", f"there is nothing to compare with: {error}"))
    try:
        with serving("engine", subjects.checked, scratch, logs) as server:
            report.engine = engine = server.engine
            for name, check in _answer_checks(server, subjects, reference):
                record(name, _attempt(check))
            if subjects.timed == subjects.checked:
                timings = time_workloads(server)
        if subjects.timed != subjects.checked:
            with serving("full-size", subjects.timed, scratch, logs) as server:
                timings, engine = time_workloads(server), server.engine
        record("latency", check_latency(timings, subjects.timed_folder, engine))
    except SetupError as error:
        record("server", Outcome("failed", str(error)))
    report.passed = all(outcome.status != "failed" for outcome in report.checks.values())
    return report


def _collect(server: LocalServer) -> Replies:
    replies: Replies = {}
    for name, bodies in REQUESTS.items():
        try:
            together = name == CONCURRENT
            replies[name] = server.ask_together(bodies) if together else [*map(server.ask, bodies)]
        except RequestError as error:
            replies[name] = error
    return replies


def _answer_checks(
    server: LocalServer, subjects: Subjects, reference: Replies
) -> Iterator[tuple[str, Callable[[], Outcome]]]:
    replies, tolerance = _collect(server), checks.tolerance_of(server.engine)

    def ours(name: str) -> list[Body]:
        found, theirs = replies[name], reference.get(name)
        if not isinstance(found, RequestError):
            return found
        # A model may not see images, or take so many options. Then both engines refuse.
        if 400 <= found.status < 500 and not isinstance(theirs, list):
            raise NotApplicable(found)
        raise found

    def compare(name: str, check: Callable[[list[Body], list[Body]], Outcome]) -> Outcome:
        found = ours(name)
        if not isinstance(theirs := reference.get(name, "it did not start"), list):
            raise NotApplicable(f"answered, but transformers did not: {theirs}")
        return check(found, theirs)

    def extraction() -> Outcome:
        theirs = found[0] if isinstance(found := reference.get("extraction"), list) else None
        exact = server.engine.precision == "float32"
        (reply,) = ours("extraction")
        return checks.check_extraction(EXTRACTION["state"], reply, theirs, exact=exact)

    def drift() -> Outcome:
        batched, alone = ours(CONCURRENT), [*map(server.ask, REQUESTS[CONCURRENT])]
        exact = subjects.checked.backend.deterministic
        return checks.check_drift(alone, batched, 0 if exact else tolerance)

    parity = partial(checks.check_parity, tolerance=tolerance)
    for name in parity_requests():
        yield name, partial(compare, name, parity)
    yield "prefix sharing", partial(compare, "long states", checks.check_prefix_sharing)
    yield "extraction", extraction
    if not subjects.dummy_weights:
        yield "labelled examples", partial(checks.check_examples, server)
    yield "recovery", partial(check_recovery, server, REQUESTS["text"][-1])
    # After the restart, so that the prefix cache no longer holds these states.
    yield "drift", drift


class NotApplicable(Exception):
    """The check cannot be made with this model or on this machine."""


def _attempt(check: Callable[[], Outcome]) -> Outcome:
    try:
        return check()
    except NotApplicable as error:
        return Outcome("skipped", str(error))
    except RequestError as error:
        return Outcome("failed", str(error))
