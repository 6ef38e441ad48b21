"""The forward passes of the transformers engine: a prefix once, then all that follows it."""

import copy
import hashlib
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any, cast

import torch
from msgspec import Struct
from transformers.cache_utils import DynamicLayer

from systemone.engines.base import Prefix, Read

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


class Passes:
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
    def read(self, prefix: Computed, reads: Sequence[Read]) -> Iterator[list[float]]:
        layers = prefix.cache.layers if prefix.length else []
        plain = {type(layer) for layer in layers} == {DynamicLayer}
        for group in _groups(reads, TOKENS_PER_PASS if plain and self._pack else 0):
            branch = Computed(_fork(prefix.cache, plain), prefix.length, prefix.next_position)
            if len(group) > 1:
                logits = self._side_by_side(branch, [read.suffix for read in group])
            else:
                for start in range(0, len(group[0].suffix), TOKENS_PER_PASS):
                    logits = self._extend(branch, group[0].suffix[start : start + TOKENS_PER_PASS])
            for read, logprobs in zip(group, logits.float().log_softmax(-1), strict=True):
                yield logprobs[read.targets].tolist()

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

    def _side_by_side(self, prefix: Computed, suffixes: list[list[int]]) -> torch.Tensor:
        """One pass for several suffixes, each of which sees the prefix and itself alone."""
        lengths = torch.tensor([len(suffix) for suffix in suffixes], device=self._model.device)
        owner = torch.repeat_interleave(lengths)
        visible = (owner[:, None] == owner[None, :]).tril()
        mask = torch.zeros(visible.shape, dtype=self._model.dtype, device=self._model.device)
        mask = mask.masked_fill(~visible, torch.finfo(mask.dtype).min)
        return self._forward(
            prefix,
            [token for suffix in suffixes for token in suffix],
            [prefix.next_position + i for suffix in suffixes for i in range(len(suffix))],
            attention_mask=torch.nn.functional.pad(mask, (prefix.length, 0))[None, None],
            logits_to_keep=lengths.cumsum(0) - 1,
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


def _groups(reads: Sequence[Read], most_tokens: int) -> Iterator[list[Read]]:
    group: list[Read] = []
    for read in reads:
        if group and sum(len(member.suffix) for member in (*group, read)) > most_tokens:
            yield group
            group = []
        group.append(read)
    yield group
