"""Schedules a language model's work: images to decode, and prompts to score."""

from collections.abc import Sequence
from functools import partial

from systemone.config.settings import Settings
from systemone.engines.base import Engine, Prefix, ScoreRequest, ScoreResult
from systemone.engines.scheduling.admission import Budget
from systemone.engines.scheduling.base import BaseScheduler
from systemone.engines.scheduling.concurrency import detached
from systemone.engines.scheduling.throughput import ThroughputEstimate
from systemone.engines.scheduling.workers import WorkerPool
from systemone.inputs.images import ImageFile, to_pixels
from systemone.prompts.builder import Prompt
from systemone.prompts.length import check_length
from systemone.protocol.context import RequestContext

# An image's cost at admission. Its real count is known only once it is processed.
TOKENS_PER_IMAGE = 512


class Scheduler(BaseScheduler):
    def __init__(
        self,
        engine: Engine,
        settings: Settings,
        workers: WorkerPool,
        throughput: ThroughputEstimate,
    ) -> None:
        super().__init__(engine.info.capacity, settings, workers, throughput)
        self._engine = engine
        self.pixels = Budget(settings.multimodal.max_queued_pixels, "decoded pixels")

    async def score(
        self, prompts: Sequence[Prompt], images: Sequence[ImageFile], context: RequestContext
    ) -> list[ScoreResult]:
        """The whole path for prompts that are all known beforehand."""
        self._check_lengths(prompts)
        with_images = None
        with self.admit(cost := _cost(prompts, images), context):
            if images:
                with_images = await self.encode_images(prompts[0].prefix, images, context)
                self._check_lengths(prompts, with_images)
            results = []
            for start in range(0, len(prompts), self.queue.slots):
                batch = prompts[start : start + self.queue.slots]
                tokens = cost if len(batch) == len(prompts) else _cost(batch, images)
                async with self.reserve(len(batch), tokens, context) as running:
                    results += await self._score_batch(batch, with_images, running)
            return results

    async def encode_images(
        self, prefix: list[int], images: Sequence[ImageFile], context: RequestContext
    ) -> Prefix:
        """The pixels count against their budget until the threads that hold them have ended."""

        async def encode() -> Prefix:
            pixels = sum(image.pixels for image in images)
            with self.pixels.hold(pixels, context):
                decode = partial(to_pixels, scale=self._engine.chat.scale_image)
                pictures = [
                    await self.workers.run_to_end(partial(decode, image), image.pixels, context)
                    for image in images
                ]
                process = partial(self._engine.encode_images, prefix, pictures)
                return await self.workers.run_elsewhere(process, pixels, context)

        return await detached(encode())

    def _check_lengths(self, prompts: Sequence[Prompt], with_images: Prefix | None = None) -> None:
        for prompt in prompts:
            prefix = len(with_images.tokens if with_images else prompt.prefix)
            check_length(prefix, len(prompt.suffix), self._engine.info.context_tokens, prompt.place)

    async def _score_batch(
        self, batch: Sequence[Prompt], with_images: Prefix | None, context: RequestContext
    ) -> list[ScoreResult]:
        groups: dict[int, list[Prompt]] = {}
        for prompt in batch:
            groups.setdefault(id(prompt.prefix), []).append(prompt)
        calls = (
            self._engine.score(
                with_images or Prefix(group[0].prefix),
                [ScoreRequest(prompt.suffix, prompt.targets, prompt.top) for prompt in group],
                context,
            )
            for group in groups.values()
        )
        results = await self.call_engine(calls, "question")
        if len(results) == 1:
            return results[0]
        by_group = dict(zip(groups, map(iter, results), strict=True))
        return [next(by_group[id(prompt.prefix)]) for prompt in batch]


def _cost(prompts: Sequence[Prompt], images: Sequence[ImageFile]) -> int:
    """The tokens to compute: a shared prefix counts once."""
    prefixes = {id(prompt.prefix): len(prompt.prefix) for prompt in prompts}
    suffixes = sum(len(prompt.suffix) for prompt in prompts)
    return sum(prefixes.values()) + suffixes + TOKENS_PER_IMAGE * len(images)
