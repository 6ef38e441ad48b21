"""One extraction, from a decoded request to its response. It knows no HTTP."""

import asyncio
import datetime
from collections.abc import Awaitable, Sequence

from systemone import fields, images
from systemone.catalog import Entry
from systemone.engines.base import Engine, Prefix, Read, Reading, Write, Writing
from systemone.errors import SystemOneError
from systemone.extraction.jobs import Job, Jobs
from systemone.extraction.rounds import Rounds
from systemone.extraction.sources import State
from systemone.limits import Limits
from systemone.prompt import render
from systemone.reader import TOKENS_PER_IMAGE, Reader
from systemone.settings import Settings


class Extractor:
    def __init__(self, entry: Entry, engine: Engine, reader: Reader, settings: Settings) -> None:
        """`reader` is the one that decisions use, so that both wait in the same queue."""
        self._entry = entry
        self._engine = engine
        self._reader = reader
        self._limits = Limits.of(entry.limits, settings)
        self._multimodal = settings.multimodal

    async def extract(
        self, request: fields.ExtractRequest, cache_salt: str | None = None
    ) -> fields.Extraction:
        reader, priority = self._reader, request.priority or 0

        # 1. Decode: the body is done; what is left is its images.
        if request.images and not self._engine.info.sees_images:
            message = f"images: {self._entry.name} cannot see; leave them out or use a vision model"
            raise SystemOneError("BACKEND_CAPABILITY_UNSUPPORTED", message)
        files = await images.collect(request.images or (), self._limits, self._multimodal)

        # 2. Prompt: the state once, and each field's first step.
        today = request.reference_date or datetime.date.today()
        state = State(render(request.state), today, has_images=bool(files))
        jobs = Jobs(self._engine.chat, len(files))
        tokens = await asyncio.to_thread(jobs.prefix, state.text)
        reader.check_length(len(tokens), 0, "state")
        rounds = Rounds(request, state, jobs, self._entry.temperature)
        waiting = await asyncio.to_thread(rounds.begin)
        parts = [part for job in waiting for part in job.parts]
        cost = len(tokens) + sum(len(part.suffix) for part in parts) + TOKENS_PER_IMAGE * len(files)
        places = min(len(parts), reader.turnstile.places)
        self._check_fit(len(tokens), waiting)

        # 3. Write and read, all fields together. The turn is kept, and with it the state's cache.
        async with reader.admitted(tokens, cost, files, priority) as seen:
            prefix = seen or Prefix(tokens)
            async with reader.turnstile.turn(places, cost, priority):
                while waiting:
                    self._check_fit(len(prefix.tokens), waiting)
                    parts = [part for job in waiting for part in job.parts]
                    outcomes: list[Reading | Writing] = []
                    for start in range(0, len(parts), places):
                        group = parts[start : start + places]
                        outcomes += await self._run(prefix, group, priority, cache_salt)
                    waiting = await asyncio.to_thread(rounds.advance, waiting, outcomes)

        # 4. Answer
        options = request.options or fields.ExtractOptions()
        return fields.Extraction(
            model=self._entry.name,
            answers={name: rounds.answered[name].value for name in request.fields},
            truncated=any(answered.truncated for answered in rounds.answered.values()),
            state_text=state.text if options.return_state_text else None,
            usage=rounds.usage(len(tokens), len(prefix.tokens) - len(tokens)),
        )

    def _check_fit(self, prefix: int, waiting: Sequence[Job]) -> None:
        """A value needs room in the context too."""
        for job in waiting:
            for part in job.parts:
                rest = len(part.suffix) + (part.most_tokens if isinstance(part, Write) else 0)
                self._reader.check_length(prefix, rest, f"fields.{job.name}")

    async def _run(
        self, prefix: Prefix, parts: list[Read | Write], priority: int, cache_salt: str | None
    ) -> list[Reading | Writing]:
        calls: dict[type, Awaitable[Sequence[Reading | Writing]]] = {}
        if reads := [part for part in parts if isinstance(part, Read)]:
            calls[Read] = self._engine.read(prefix, reads, priority=priority, cache_salt=cache_salt)
        if writes := [part for part in parts if isinstance(part, Write)]:
            calls[Write] = self._engine.generate(
                prefix, writes, priority=priority, cache_salt=cache_salt
            )
        results = await self._reader.in_time(calls.values(), "field")
        by_kind = dict(zip(calls, map(iter, results), strict=True))
        return [next(by_kind[type(part)]) for part in parts]
