"""Known requests, which warm an engine up, measure it, and show whether it still works."""

import logging

from msgspec import structs

from systemone.engines.scheduling.scheduler import Scheduler
from systemone.engines.scheduling.throughput import ThroughputEstimate
from systemone.protocol.context import RequestContext
from systemone.protocol.errors import SetupError, SystemOneError
from systemone.protocol.schema import Choice, Noul, Question, Request, Response, Score
from systemone.service.encoder_runtime import EncoderRuntime
from systemone.service.model_runtime import ModelRuntime
from systemone.tasks.base import Decoded
from systemone.tasks.decide.task import DECIDE

log = logging.getLogger(__name__)

# Two questions, so that the path for a shared prefix is warm too.
QUESTIONS: dict[str, Question] = {
    "colour": Choice(instructions="What colour is the sky?", criteria={"red": None, "blue": None}),
    "blue": Noul(instructions="Is the sky blue?"),
}
# No caller has this account, so admission never refuses its one request at a time.
OWN_REQUEST = RequestContext(account=-1)
MIN_LABEL_MASS = 0.5
# A first pass may compile kernels.
WARM_UP_SECONDS = 600


async def warm_up(runtime: ModelRuntime) -> None:
    """The first request compiles what it needs. The second gives the first throughput estimate."""
    name = runtime.entry.name
    try:
        response = await ask_known(_without_time_limit(runtime, ThroughputEstimate()))
        measured = _without_time_limit(runtime, runtime.scheduler.throughput)
        await ask_known(measured, "At noon on a clear day in summer, the whole sky is blue.")
    except SystemOneError as error:
        raise SetupError(f"{name} failed its first question: {error}") from error
    assert response.diagnostics is not None
    if (mass := next(iter(response.diagnostics.questions.values())).label_mass) < MIN_LABEL_MASS:
        log.warning(
            "%s puts only %.0f%% of its probability on the labels (label_mass), so the prompt "
            "does not suit it; set `prompt` in its catalog entry, as docs/prompts.md shows",
            *(name, mass * 100),
        )


async def ask_known(runtime: ModelRuntime, state: str = "The sky is blue.") -> Response:
    # A prompt template may answer only some types.
    types = runtime.prompts.question_types
    questions = {name: it for name, it in QUESTIONS.items() if it.__struct_config__.tag in types}
    request = Request(state=state, questions=questions or {"sky": Score(criteria=["red", "blue"])})
    return await DECIDE.run(Decoded(DECIDE, request), runtime, OWN_REQUEST)


async def embed_known(runtime: EncoderRuntime) -> None:
    await runtime.scheduler.embed(["The sky is blue."] * 8, "state", OWN_REQUEST)


def _without_time_limit(runtime: ModelRuntime, throughput: ThroughputEstimate) -> ModelRuntime:
    backend = structs.replace(runtime.settings.backend, timeout_seconds=WARM_UP_SECONDS)
    settings = structs.replace(runtime.settings, backend=backend)
    scheduler = Scheduler(runtime.engine, settings, runtime.scheduler.workers, throughput)
    return structs.replace(runtime, scheduler=scheduler)
