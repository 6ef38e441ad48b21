"""Runs the GPU kernels that vLLM compiles on first use, so that no caller waits for a compiler."""

from systemone.engines.base import Engine, GenerateRequest, Prefix, ScoreRequest
from systemone.protocol.context import RequestContext

CONTEXT = RequestContext(cache_salt="warm-up")


def label_counts(most: int) -> list[int]:
    """One count of labels for each variant of the kernels that gather their log-probabilities.

    Triton compiles a variant for each power of two that bounds the count, or the count plus the
    sampled token, and another where that sum is a multiple of 16.
    """
    variants = {
        ((n - 1).bit_length(), n.bit_length(), (n + 1) % 16 == 0): n for n in range(1, most + 1)
    }
    return sorted(variants.values())


async def warm_up(engine: Engine, max_labels: int) -> None:
    # One at a time, because a batch runs the variant for its largest count.
    for count in label_counts(max_labels):
        await engine.score(Prefix([0]), [ScoreRequest([1], list(range(count)))], CONTEXT)
    # Long enough for a hybrid model's state to be saved and copied.
    prefix = Prefix([0] * min(300, engine.info.context_tokens // 2))
    await engine.score(prefix, [ScoreRequest([n] * 20, [0, 1]) for n in (1, 2, 3)], CONTEXT)
    await engine.generate(prefix, [GenerateRequest([1], "start: /[a-z]{8}/", 2)], CONTEXT)
