"""One decision, from a decoded request to its response. It knows no HTTP."""

import asyncio
import itertools
import time

from systemone import answers, images
from systemone.calibration.serving import Calibrator
from systemone.catalog import Entry
from systemone.engines.base import Engine, Reading
from systemone.errors import SystemOneError
from systemone.fingerprint import base_fingerprint, fingerprint
from systemone.limits import Limits
from systemone.prompt import Prompt, Prompter
from systemone.reader import Reader
from systemone.schema import (
    Answer,
    Diagnostics,
    Question,
    QuestionDiagnostics,
    Request,
    Response,
    Usage,
)
from systemone.settings import Settings

# Tokenising more than this would hold up other requests for longer than a thread takes to wake.
LONG_TEXT_BYTES = 8_000


class Decider:
    def __init__(self, entry: Entry, engine: Engine, settings: Settings) -> None:
        layout, orders = settings.backend.layout or entry.prompt.layout, settings.backend.orders
        self.entry = entry
        self.info = engine.info
        self.reader = Reader(engine, settings)
        self.base_fingerprint = base_fingerprint(engine, layout, entry.image_options, orders)
        self._calibrator = Calibrator.load(entry, settings, self.base_fingerprint)
        self.fingerprint = fingerprint(
            self.base_fingerprint, entry.temperature, *self._calibrator.digests
        )
        self._prompter = Prompter(engine.chat, layout, orders)
        self._limits = Limits.of(entry.limits, settings)
        self._multimodal = settings.multimodal

    async def decide(
        self, request: Request, text_bytes: int = 0, cache_salt: str | None = None
    ) -> Response:
        started = time.perf_counter()

        # 1. Decode: the body is done; what is left is its images.
        if request.images and not self.info.sees_images:
            message = f"images: {self.entry.name} cannot see; leave them out or use a vision model"
            raise SystemOneError("BACKEND_CAPABILITY_UNSUPPORTED", message)
        files = await images.collect(request.images or (), self._limits, self._multimodal)

        # 2. Prompt
        if text_bytes > LONG_TEXT_BYTES:
            prompts = await asyncio.to_thread(self._prompter.build, request)
        else:
            prompts = self._prompter.build(request)

        # 3. Read
        readings = await self.reader.read(prompts, files, request.priority or 0, cache_salt)

        # 4. Answer
        answered, details = {}, {}
        read = itertools.groupby(zip(prompts, readings, strict=True), lambda pair: pair[0].place)
        for (name, question), (_, orders) in zip(request.questions.items(), read, strict=True):
            answered[name], details[name] = self._answer(question, [*orders], request.temperature)
        return Response(
            model=self.entry.name,
            answers=answered,
            usage=Usage(sum(reading.prompt_tokens for reading in readings), len(readings)),
            diagnostics=Diagnostics(
                backend=self.info.backend,
                model=self.entry.name,
                total_latency_ms=round((time.perf_counter() - started) * 1000, 3),
                cached_tokens=sum(reading.cached_tokens for reading in readings),
                fingerprint=self.fingerprint,
                base_fingerprint=self.base_fingerprint,
                questions=details,
            ),
        )

    def _answer(
        self, question: Question, orders: list[tuple[Prompt, Reading]], temperature: float | None
    ) -> tuple[Answer, QuestionDiagnostics]:
        labels = [
            answers.label_logprobs(reading.logprobs, prompt.spellings) for prompt, reading in orders
        ]
        verdict = self._calibrator.judge(question, answers.average(labels), temperature)
        return answers.answer(question, verdict.probabilities), QuestionDiagnostics(
            latency_ms=round(max(reading.seconds for _, reading in orders) * 1000, 3),
            truncated=False,
            backend=self.info.backend,
            label_mass=min(map(answers.label_mass, labels)),
            calibrated=verdict.calibrated,
            accept=verdict.accept,
        )
