"""The forward passes of the transformers engine: a prefix once, then all that follows it."""

import copy
import hashlib
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, cast

import torch
from llguidance import LLTokenizer
from msgspec import Struct
from transformers.cache_utils import DynamicLayer

from systemone.engines.base import GenerateRequest, GenerateResult, Prefix, ScoreRequest
from systemone.engines.guided import GuidedDecoder

Job = TypeVar("Job", ScoreRequest, GenerateRequest)

# Bounds a pass's memory, and how long abandoned work goes on.
TOKENS_PER_PASS = 1024
CACHED_TOKENS = 4096


class Pictures(Struct, frozen=True):
    """A processor's output for the head of a prompt."""

    inputs: dict[str, Any]
    digest: str

    @classmethod
    def of(cls, inputs: dict[str, Any]) -> "Pictures":
        digest = hashlib.sha256()
        for value in inputs.values():
            if isinstance(value, torch.Tensor):
                digest.update(value.contiguous().view(torch.uint8).numpy().data)
        return cls(inputs, digest.hexdigest())


class Computed(Struct):
    """A prefix's keys and values. Its positions run behind its length after Qwen's images."""

    cache: Any = None
    length: int = 0
    next_position: int = 0


class Branches(Struct):
    """Continuations of one prefix, which lie in its cache in the order that they were computed."""

    trunk: Computed
    lengths: list[int]
    # For each token after the prefix, its branch.
    owners: list[int] = []


class ModelRunner:
    def __init__(self, model: Any, *, pack: bool) -> None:
        self._model = model
        self._pack = pack
        self._recent: OrderedDict[Any, Computed] = OrderedDict()

    @torch.inference_mode()
    def compute(self, prefix: Prefix, cache_salt: str | None) -> tuple[Computed, bool]:
        """The prefix's cache, and whether an earlier request had left it."""
        key = (cache_salt, prefix.images and prefix.images.digest, tuple(prefix.tokens))
        if key in self._recent:
            self._recent.move_to_end(key)
            return self._recent[key], True
        computed = self._see(prefix.images) if prefix.images else Computed()
        for start in range(computed.length, len(prefix.tokens), TOKENS_PER_PASS):
            self._extend(computed, prefix.tokens[start : start + TOKENS_PER_PASS])
        self._recent[key] = computed
        while (
            len(self._recent) > 1 and sum(c.length for c in self._recent.values()) > CACHED_TOKENS
        ):
            self._recent.popitem(last=False)
        return computed, False

    @torch.inference_mode()
    def score(self, prefix: Computed, reads: Sequence[ScoreRequest]) -> Iterator[list[float]]:
        for group, branches in self._branch(prefix, reads):
            logits = self._grow(branches, dict(enumerate(read.suffix for read in group)))
            for read, logprobs in zip(group, logits.float().log_softmax(-1), strict=True):
                yield logprobs[read.targets].tolist()

    @torch.inference_mode()
    def generate(
        self, prefix: Computed, writes: Sequence[GenerateRequest], vocabulary: LLTokenizer
    ) -> Iterator[GenerateResult]:
        for group, branches in self._branch(prefix, writes):
            pens = [GuidedDecoder(write, vocabulary) for write in group]
            fed = dict(enumerate(write.suffix for write in group))
            while fed:
                logits = self._grow(branches, fed).float().cpu().numpy()
                chosen = {i: [pens[i].choose(row)] for i, row in zip(fed, logits, strict=True)}
                fed = {i: token for i, token in chosen.items() if not pens[i].done}
            yield from (pen.writing() for pen in pens)

    def _branch(
        self, prefix: Computed, jobs: Sequence[Job]
    ) -> Iterator[tuple[list[Job], Branches]]:
        """The jobs in groups that fit one pass, each with a cache of its own after the prefix."""
        layers = prefix.cache.layers if prefix.length else []
        plain = {type(layer) for layer in layers} == {DynamicLayer}
        for group in _groups(jobs, TOKENS_PER_PASS if plain and self._pack else 0):
            fork = Computed(_fork(prefix.cache, plain), prefix.length, prefix.next_position)
            yield group, Branches(fork, [0] * len(group))

    def _grow(self, branches: Branches, fed: dict[int, list[int]]) -> torch.Tensor:
        """Add tokens to the numbered branches, and give the logits that follow each."""
        if len(branches.lengths) > 1:
            return self._side_by_side(branches, fed)
        for start in range(0, len(fed[0]), TOKENS_PER_PASS):
            logits = self._extend(branches.trunk, fed[0][start : start + TOKENS_PER_PASS])
        return logits

    def _see(self, pictures: Pictures) -> Computed:
        inputs = {
            name: value.to(
                self._model.device, self._model.dtype if value.is_floating_point() else None
            )
            for name, value in pictures.inputs.items()
            if isinstance(value, torch.Tensor)
        }
        output = self._model(**inputs, use_cache=True, logits_to_keep=1)
        length = inputs["input_ids"].shape[1]
        shift = getattr(output, "rope_deltas", None)
        return Computed(
            output.past_key_values, length, length + (0 if shift is None else int(shift))
        )

    def _extend(self, computed: Computed, tokens: list[int]) -> torch.Tensor:
        positions = range(computed.next_position, computed.next_position + len(tokens))
        logits = self._forward(computed, tokens, positions, logits_to_keep=1)
        computed.length += len(tokens)
        computed.next_position += len(tokens)
        return logits

    def _side_by_side(self, branches: Branches, fed: dict[int, list[int]]) -> torch.Tensor:
        """One pass for several branches, each of which sees the prefix and itself alone."""
        trunk, device, earlier = branches.trunk, self._model.device, len(branches.owners)
        positions: list[int] = []
        for index, tokens in fed.items():
            start = trunk.next_position + branches.lengths[index]
            positions += range(start, start + len(tokens))
            branches.lengths[index] += len(tokens)
            branches.owners += [index] * len(tokens)
        owners = torch.tensor(branches.owners, device=device)
        visible = (owners[earlier:, None] == owners[None, :]).tril(earlier)
        mask = torch.zeros(visible.shape, dtype=self._model.dtype, device=device)
        mask = mask.masked_fill(~visible, torch.finfo(mask.dtype).min)
        return self._forward(
            trunk,
            [token for tokens in fed.values() for token in tokens],
            positions,
            attention_mask=torch.nn.functional.pad(mask, (trunk.length, 0))[None, None],
            logits_to_keep=torch.tensor(list(map(len, fed.values())), device=device).cumsum(0) - 1,
        )

    def _forward(
        self, after: Computed, tokens: Sequence[int], positions: Sequence[int], **options: Any
    ) -> torch.Tensor:
        output = self._model(
            input_ids=torch.tensor([tokens], device=self._model.device),
            position_ids=torch.tensor([positions], device=self._model.device),
            past_key_values=after.cache,
            use_cache=True,
            **options,
        )
        after.cache = output.past_key_values
        return cast(torch.Tensor, output.logits[0])


def _fork(cache: Any, plain: bool) -> Any:
    """A cache to write after the prefix. Plain layers replace their tensors, so can share them."""
    if not plain:
        return copy.deepcopy(cache)
    fork = copy.copy(cache)
    fork.layers = [copy.copy(layer) for layer in cache.layers]
    return fork


def _groups(jobs: Sequence[Job], max_tokens: int) -> Iterator[list[Job]]:
    group: list[Job] = []
    for job in jobs:
        if group and len(job.suffix) + sum(len(other.suffix) for other in group) > max_tokens:
            yield group
            group = []
        group.append(job)
    yield group
