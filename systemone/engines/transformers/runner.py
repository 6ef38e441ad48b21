"""The forward passes of the transformers engine: prefill a prefix once, then run its suffixes."""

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

AnyRequest = TypeVar("AnyRequest", ScoreRequest, GenerateRequest)

# Bounds a forward pass's memory, and how long cancelled work goes on.
MAX_BATCHED_TOKENS = 1024
MAX_CACHED_TOKENS = 4096


class ImageInputs(Struct, frozen=True):
    """A processor's output for the head of a prompt."""

    inputs: dict[str, Any]
    digest: str

    @classmethod
    def of(cls, inputs: dict[str, Any]) -> "ImageInputs":
        digest = hashlib.sha256()
        for value in inputs.values():
            if isinstance(value, torch.Tensor):
                digest.update(value.contiguous().view(torch.uint8).numpy().data)
        return cls(inputs, digest.hexdigest())


class PrefixCache(Struct):
    """A prefix's KV cache. After an image, Qwen's M-RoPE positions are lower than the length."""

    cache: Any = None
    length: int = 0
    next_position: int = 0


class PackedBatch(Struct):
    """Sequences that share one prefix. Their tokens follow it in one KV cache, interleaved."""

    prefix: PrefixCache
    lengths: list[int]
    # For each token after the prefix, the index of its sequence.
    sequence_ids: list[int] = []


class ModelRunner:
    def __init__(self, model: Any, *, pack: bool) -> None:
        self._model = model
        self._pack = pack
        self._recent: OrderedDict[Any, PrefixCache] = OrderedDict()

    @torch.inference_mode()
    def prefill(self, prefix: Prefix, cache_salt: str | None) -> tuple[PrefixCache, bool]:
        """The prefix's cache, and whether an earlier request had left it."""
        key = (cache_salt, prefix.images and prefix.images.digest, tuple(prefix.tokens))
        if key in self._recent:
            self._recent.move_to_end(key)
            return self._recent[key], True
        cached = self._prefill_images(prefix.images) if prefix.images else PrefixCache()
        for start in range(cached.length, len(prefix.tokens), MAX_BATCHED_TOKENS):
            self._extend(cached, prefix.tokens[start : start + MAX_BATCHED_TOKENS])
        self._recent[key] = cached
        while (
            len(self._recent) > 1
            and sum(c.length for c in self._recent.values()) > MAX_CACHED_TOKENS
        ):
            self._recent.popitem(last=False)
        return cached, False

    @torch.inference_mode()
    def score(
        self, prefix: PrefixCache, requests: Sequence[ScoreRequest]
    ) -> Iterator[tuple[list[int], list[float]]]:
        """For each request, its targets or its likeliest tokens, and their log-probabilities."""
        for group, batch in self._batches(prefix, requests):
            logits = self._step(batch, dict(enumerate(request.suffix for request in group)))
            for request, logprobs in zip(group, logits.float().log_softmax(-1), strict=True):
                tokens = request.targets or logprobs.topk(request.top).indices.tolist()
                yield tokens, logprobs[tokens].tolist()

    @torch.inference_mode()
    def generate(
        self, prefix: PrefixCache, requests: Sequence[GenerateRequest], vocabulary: LLTokenizer
    ) -> Iterator[GenerateResult]:
        for group, batch in self._batches(prefix, requests):
            decoders = [GuidedDecoder(request, vocabulary) for request in group]
            new_tokens = dict(enumerate(request.suffix for request in group))
            while new_tokens:
                logits = self._step(batch, new_tokens).float().cpu().numpy()
                chosen = {
                    i: [decoders[i].step(row)] for i, row in zip(new_tokens, logits, strict=True)
                }
                new_tokens = {i: token for i, token in chosen.items() if not decoders[i].done}
            yield from (decoder.result() for decoder in decoders)

    def _batches(
        self, prefix: PrefixCache, requests: Sequence[AnyRequest]
    ) -> Iterator[tuple[list[AnyRequest], PackedBatch]]:
        """The requests in groups that fit one forward pass, each with its own copy of the cache."""
        layers = prefix.cache.layers if prefix.length else []
        plain = {type(layer) for layer in layers} == {DynamicLayer}
        for group in _groups(requests, MAX_BATCHED_TOKENS if plain and self._pack else 0):
            fork = PrefixCache(_fork(prefix.cache, plain), prefix.length, prefix.next_position)
            yield group, PackedBatch(fork, [0] * len(group))

    def _step(self, batch: PackedBatch, new_tokens: dict[int, list[int]]) -> torch.Tensor:
        """Append tokens to the sequences with these indices, and return each one's next logits."""
        if len(batch.lengths) > 1:
            return self._packed_forward(batch, new_tokens)
        for start in range(0, len(new_tokens[0]), MAX_BATCHED_TOKENS):
            logits = self._extend(batch.prefix, new_tokens[0][start : start + MAX_BATCHED_TOKENS])
        return logits

    def _prefill_images(self, images: ImageInputs) -> PrefixCache:
        inputs = {
            name: value.to(
                self._model.device, self._model.dtype if value.is_floating_point() else None
            )
            for name, value in images.inputs.items()
            if isinstance(value, torch.Tensor)
        }
        output = self._model(**inputs, use_cache=True, logits_to_keep=1)
        length = inputs["input_ids"].shape[1]
        shift = getattr(output, "rope_deltas", None)
        return PrefixCache(
            output.past_key_values, length, length + (0 if shift is None else int(shift))
        )

    def _extend(self, cached: PrefixCache, tokens: list[int]) -> torch.Tensor:
        positions = range(cached.next_position, cached.next_position + len(tokens))
        logits = self._forward(cached, tokens, positions, logits_to_keep=1)
        cached.length += len(tokens)
        cached.next_position += len(tokens)
        return logits

    def _packed_forward(self, batch: PackedBatch, new_tokens: dict[int, list[int]]) -> torch.Tensor:
        """One forward pass in which each sequence attends only to the prefix and to itself."""
        prefix, device, earlier = batch.prefix, self._model.device, len(batch.sequence_ids)
        positions: list[int] = []
        for index, tokens in new_tokens.items():
            start = prefix.next_position + batch.lengths[index]
            positions += range(start, start + len(tokens))
            batch.lengths[index] += len(tokens)
            batch.sequence_ids += [index] * len(tokens)
        sequence_ids = torch.tensor(batch.sequence_ids, device=device)
        visible = (sequence_ids[earlier:, None] == sequence_ids[None, :]).tril(earlier)
        mask = torch.zeros(visible.shape, dtype=self._model.dtype, device=device)
        mask = mask.masked_fill(~visible, torch.finfo(mask.dtype).min)
        return self._forward(
            prefix,
            [token for tokens in new_tokens.values() for token in tokens],
            positions,
            attention_mask=torch.nn.functional.pad(mask, (prefix.length, 0))[None, None],
            logits_to_keep=torch.tensor(list(map(len, new_tokens.values())), device=device).cumsum(
                0
            )
            - 1,
        )

    def _forward(
        self, after: PrefixCache, tokens: Sequence[int], positions: Sequence[int], **options: Any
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
    """A copy to append to. A `DynamicLayer` never writes in place, so its tensors are shared."""
    if not plain:
        return copy.deepcopy(cache)
    fork = copy.copy(cache)
    fork.layers = [copy.copy(layer) for layer in cache.layers]
    return fork


def _groups(requests: Sequence[AnyRequest], max_tokens: int) -> Iterator[list[AnyRequest]]:
    group: list[AnyRequest] = []
    for request in requests:
        if group and len(request.suffix) + sum(len(other.suffix) for other in group) > max_tokens:
            yield group
            group = []
        group.append(request)
    yield group
