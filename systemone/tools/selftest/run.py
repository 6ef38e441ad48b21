"""A whole run: record transformers' answers, then check and time the engine under test.

The servers run one after another, so that each has the whole GPU.
"""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from msgspec import Struct, structs

from systemone.config.catalog import load_catalog
from systemone.config.settings import Settings
from systemone.engines.checkpoint import locate
from systemone.engines.encoder.checkpoint import is_encoder
from systemone.engines.machine import Machine, describe_machine
from systemone.engines.preflight.checks import check_start, default_model
from systemone.engines.preflight.placement import choose_engine
from systemone.protocol.errors import SetupError
from systemone.tools.bench.models import is_hybrid, write_model
from systemone.tools.selftest import checks
from systemone.tools.selftest.checks import CheckResult
from systemone.tools.selftest.requests import EXTRACTION, Body, parity_requests
from systemone.tools.selftest.server import EngineDescription, LocalServer, RequestError, serving

Listener = Callable[[str, CheckResult], None]

# By check: the replies, or the error that the first failing request got.
Replies = dict[str, list[Body] | RequestError]
REQUESTS = parity_requests() | {"extraction": [EXTRACTION]}
CONCURRENT = "concurrent requests"


class Report(Struct, kw_only=True):
    # Of the JSON's layout.
    version: int = 1
    started: datetime
    passed: bool = False
    model: str
    dummy_weights: bool
    machine: Machine
    # None if it did not start.
    engine: EngineDescription | None = None
    checks: dict[str, CheckResult] = {}


class Subjects(Struct, frozen=True):
    name: str
    dummy_weights: bool
    # The settings of the engine whose answers are checked, and of transformers on the same weights.
    checked: Settings
    reference: Settings
    # The settings and the folder of the model that is timed.
    timed: Settings
    timed_folder: Path
    # The settings of an NLI model whose delegate is the language model that is checked.
    principal: Settings | None = None


def real_model(settings: Settings) -> Subjects:
    if settings.backend.url:
        raise SetupError("backend.url: `selftest` checks only our own engines; use `doctor`")
    if len(settings.model) > 1:
        raise SetupError("the settings name several models; test one at a time, with --model")
    catalog = load_catalog(settings.catalog)
    entry = catalog.find(settings.model[0]) if settings.model else default_model(catalog, settings)
    if entry.encoder and entry.delegate:
        delegate = real_model(structs.replace(settings, model=[entry.delegate]))
        own = structs.replace(settings, model=[entry.name])
        return structs.replace(delegate, name=f"{entry.name} with {delegate.name}", principal=own)
    check_start(entry, settings)
    if is_encoder(entry):
        raise SetupError(
            f"{entry.name}: is an encoder, and `selftest` checks language models; "
            "check it with `systemone eval`, or a bundle with `systemone bundle verify`"
        )
    folder = locate(entry.source)
    # The server reads a relative folder from beside its settings file, which is elsewhere.
    if settings.model and Path(settings.model[0]).is_dir():
        settings = structs.replace(settings, model=[str(folder.absolute())])
    return Subjects(entry.name, False, settings, _as_reference(settings), settings, folder)


def random_models(
    settings: Settings, shape: str | None, tokenizer: Path | None, scratch: Path
) -> Subjects:
    """Two engines cannot share vLLM's dummy weights, so answers are checked on a small model."""
    engine, gpus = choose_engine(settings)
    on_vllm = engine == "vllm"
    shape = shape or ("qwen3-4b" if gpus else "small-dense")
    small = "small-hybrid" if is_hybrid(shape) else "small-dense"
    folder = write_model(small, tokenizer, scratch, weights=True)
    checked = timed = structs.replace(settings, model=[str(folder)], catalog=None)
    if shape != small:
        folder = write_model(shape, tokenizer, scratch, weights=not on_vllm)
        dummy = {"load_format": "dummy"}
        timed = _with_backend(checked, engine_args=settings.backend.engine_args | dummy)
        timed = structs.replace(timed, model=[str(folder)])
    reference = _with_backend(_as_reference(checked), dtype="float32")
    return Subjects(shape, True, checked, reference, timed, folder)


def _as_reference(settings: Settings) -> Settings:
    """With `deterministic`, transformers gives each question a forward pass of its own."""
    return _with_backend(settings, engine="transformers", deterministic=True, engine_args={})


def _with_backend(settings: Settings, **changes: object) -> Settings:
    return structs.replace(settings, backend=structs.replace(settings.backend, **changes))


def run(subjects: Subjects, scratch: Path, logs: Path, listener: Listener) -> Report:
    report = Report(
        started=datetime.now(UTC),
        model=subjects.name,
        dummy_weights=subjects.dummy_weights,
        machine=describe_machine(),
    )

    def record(name: str, outcome: CheckResult) -> None:
        report.checks[name] = outcome
        listener(name, outcome)

    if subjects.principal:  # it was compared with transformers as it was converted
        try:
            with serving("nli", subjects.principal, scratch, logs) as server:
                record("NLI model", _attempt(partial(checks.check_examples, server)))
        except SetupError as error:
            record("NLI model", CheckResult("failed", str(error)))
    reference: Replies = {}
    try:
        with serving("reference", subjects.reference, scratch, logs) as server:
            reference = _collect(server)
    except SetupError as error:
        # It may need more memory than vLLM, which can quantise a model or split it over GPUs.
        record("reference", CheckResult("warning", f"there is nothing to compare with: {error}"))
    try:
        with serving("engine", subjects.checked, scratch, logs) as server:
            report.engine = engine = server.engine
            for name, check in _answer_checks(server, subjects, reference):
                record(name, _attempt(check))
            if subjects.timed == subjects.checked:
                timings = checks.time_workloads(server)
        if subjects.timed != subjects.checked:
            with serving("full-size", subjects.timed, scratch, logs) as server:
                timings, engine = checks.time_workloads(server), server.engine
        record("latency", checks.check_latency(timings, subjects.timed_folder, engine))
    except SetupError as error:
        record("server", CheckResult("failed", str(error)))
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
) -> Iterator[tuple[str, Callable[[], CheckResult]]]:
    replies, tolerance = _collect(server), checks.tolerance_of(server.engine)

    def ours(name: str) -> list[Body]:
        found, theirs = replies[name], reference.get(name)
        if not isinstance(found, RequestError):
            return found
        # A model may not see images, or take so many options. Then both engines refuse.
        if 400 <= found.status < 500 and not isinstance(theirs, list):
            raise NotApplicable(found)
        raise found

    def compare(name: str, check: Callable[[list[Body], list[Body]], CheckResult]) -> CheckResult:
        found = ours(name)
        if not isinstance(theirs := reference.get(name, "it did not start"), list):
            raise NotApplicable(f"answered, but transformers did not: {theirs}")
        return check(found, theirs)

    def extraction() -> CheckResult:
        theirs = found[0] if isinstance(found := reference.get("extraction"), list) else None
        exact = server.engine.precision == "float32"
        (reply,) = ours("extraction")
        return checks.check_extraction(EXTRACTION["state"], reply, theirs, exact=exact)

    def drift() -> CheckResult:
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
    yield "recovery", partial(checks.check_recovery, server, REQUESTS["text"][-1])
    # After the restart, so that the prefix cache no longer holds these states.
    yield "drift", drift


class NotApplicable(Exception):
    """The check cannot be made with this model or on this machine."""


def _attempt(check: Callable[[], CheckResult]) -> CheckResult:
    try:
        return check()
    except NotApplicable as error:
        return CheckResult("skipped", str(error))
    except RequestError as error:
        return CheckResult("failed", str(error))
