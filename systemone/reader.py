"""Step 3: prompts are admitted, take their turn, and are read by the engine."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar

from systemone.admission import Room, Turnstile
from systemone.engines.base import Engine, Prefix, Reading
from systemone.errors import SystemOneError, invalid
from systemone.images import ImageFile, to_pixels
from systemone.prompt import Prompt
from systemone.settings import Settings

T = TypeVar("T")

# What an image is taken to cost while it waits; its real count is known once it is processed.
TOKENS_PER_IMAGE = 512


class Reader:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        backend, capacity = settings.backend, engine.info.capacity
        self._most_tokens = backend.max_queued_tokens or capacity.queued_tokens
        self._longest_wait = settings.request.total_timeout_seconds / 2
        self.tokens = Room(self._most_tokens, "queued tokens")
        self.pixels = Room(settings.multimodal.max_queued_pixels, "decoded pixels")
        self.turnstile = Turnstile(
            backend.max_concurrency or capacity.places, capacity.running_tokens
        )
        self._engine = engine
        self._timeout_seconds = backend.timeout_seconds

    async def read(
        self,
        prompts: Sequence[Prompt],
        images: Sequence[ImageFile],
        priority: int,
        cache_salt: str | None,
    ) -> list[Reading]:
        self._check_fit(prompts)
        async with self.admitted(
            prompts[0].prefix, _cost(prompts, images), images, priority
        ) as seen:
            self._check_fit(prompts, seen)
            readings = []
            places = self.turnstile.places
            for start in range(0, len(prompts), places):
                group = prompts[start : start + places]
                async with self.turnstile.turn(len(group), _cost(group, images), priority):
                    readings += await self._read_group(group, seen, priority, cache_salt)
            return readings

    @asynccontextmanager
    async def admitted(
        self, prefix: list[int], cost: int, images: Sequence[ImageFile], priority: int
    ) -> AsyncIterator[Prefix | None]:
        """Holds room for the request, and gives its prefix with the images processed, if any."""
        # A longer queue would only bring its requests to the engine as their time runs out.
        in_reach = self.turnstile.pace.tokens_in(self._longest_wait)
        self.tokens.size = int(min(self._most_tokens, in_reach))
        with self.tokens.hold(cost, priority):
            if not images:
                yield None
                return
            with self.pixels.hold(sum(image.pixels for image in images)):
                pictures = [await asyncio.to_thread(to_pixels, image) for image in images]
                yield await self._engine.see(prefix, pictures)

    async def in_time(self, calls: Iterable[Awaitable[T]], noun: str) -> list[T]:
        """Make calls of the engine together, within the time that one question or field has."""
        try:
            async with asyncio.timeout(self._timeout_seconds):
                return await together(calls)
        except TimeoutError as error:
            raise SystemOneError(
                "BACKEND_TIMEOUT",
                f"a {noun} took over {self._timeout_seconds:g} seconds; "
                "ask less, or raise backend.timeout_seconds",
            ) from error

    def check_length(self, prefix: int, rest: int, place: str) -> None:
        if (length := prefix + rest) > (limit := self._engine.info.context_tokens):
            raise invalid(
                "state" if prefix > length / 2 else place,
                f"the prompt has {length} tokens and the model takes {limit}; "
                "shorten it, since nothing is ever cut",
                prompt_tokens=length,
                limit=limit,
            )

    def _check_fit(self, prompts: Sequence[Prompt], seen: Prefix | None = None) -> None:
        for prompt in prompts:
            prefix = len(seen.tokens if seen else prompt.prefix)
            self.check_length(prefix, len(prompt.read.suffix), prompt.place)

    async def _read_group(
        self, group: Sequence[Prompt], seen: Prefix | None, priority: int, cache_salt: str | None
    ) -> list[Reading]:
        families: dict[int, list[Prompt]] = {}
        for prompt in group:
            families.setdefault(id(prompt.prefix), []).append(prompt)
        calls = (
            self._engine.read(
                seen or Prefix(family[0].prefix),
                [prompt.read for prompt in family],
                priority=priority,
                cache_salt=cache_salt,
            )
            for family in families.values()
        )
        results = await self.in_time(calls, "question")
        readings = dict(zip(families, map(iter, results), strict=True))
        return [next(readings[id(prompt.prefix)]) for prompt in group]


async def together(jobs: Iterable[Awaitable[T]]) -> list[T]:
    """Run jobs at once. The first to fail stops the rest, and its error is raised as it is."""
    first, *others = jobs
    if not others:
        return [await first]
    tasks = [asyncio.ensure_future(job) for job in (first, *others)]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def _cost(prompts: Sequence[Prompt], images: Sequence[ImageFile]) -> int:
    """The tokens to compute: a shared prefix counts once."""
    prefixes = {id(prompt.prefix): len(prompt.prefix) for prompt in prompts}
    suffixes = sum(len(prompt.read.suffix) for prompt in prompts)
    return sum(prefixes.values()) + suffixes + TOKENS_PER_IMAGE * len(images)
