"""One decision, from a decoded request to its response. It knows no HTTP."""

import asyncio
import time

from systemone import answers, images
from systemone.catalog import Entry
from systemone.engines.base import Engine
from systemone.errors import SystemOneError
from systemone.fingerprint import base_fingerprint, fingerprint
from systemone.limits import Limits
from systemone.prompt import Prompter
from systemone.reader import Reader
from systemone.schema import Diagnostics, QuestionDiagnostics, Request, Response, Usage
from systemone.settings import Settings

# Tokenising more than this would hold up other requests for longer than a thread takes to wake.
LONG_TEXT_BYTES = 8_000


class Decider:
    def __init__(self, entry: Entry, engine: Engine, settings: Settings) -> None:
        layout = settings.backend.layout or entry.prompt.layout
        self.entry = entry
        self.info = engine.info
        self.reader = Reader(engine, settings)
        self.base_fingerprint = base_fingerprint(engine, layout, entry.image_options)
        self.fingerprint = fingerprint(self.base_fingerprint, entry.temperature)
        self._prompter = Prompter(engine.chat, layout)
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
        temperature = request.temperature or self.entry.temperature
        answered, details = {}, {}
        for (name, question), prompt, reading in zip(
            request.questions.items(), prompts, readings, strict=True
        ):
            labels = answers.label_logprobs(reading.logprobs, prompt.spellings)
            answered[name] = answers.answer(question, answers.softmax(labels, temperature))
            details[name] = QuestionDiagnostics(
                latency_ms=round(reading.seconds * 1000, 3),
                truncated=False,
                backend=self.info.backend,
                label_mass=answers.label_mass(labels),
            )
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
