"""A model's size, from its config and its weights' headers: on disk, or else at the hub."""

import json
import math
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from msgspec import Struct

from systemone.config.catalog import Entry
from systemone.engines import checkpoint
from systemone.engines.encoder.checkpoint import MODULES, PROCESSOR, holds_encoder
from systemone.protocol.errors import SetupError

# An engine converts these to its own precision. Weights of any other type are quantised already.
CONVERTED = {"F64", "F32", "F16", "BF16"}
WIDTHS = {"I64": 8, "U64": 8, "I32": 4, "U32": 4, "I16": 2, "U16": 2}
STATE_KEYS = (
    "linear_num_key_heads",
    "linear_key_head_dim",
    "linear_num_value_heads",
    "linear_value_head_dim",
    "linear_conv_kernel_dim",
)


class ModelSize(Struct, frozen=True):
    on_disk: bool
    config: dict[str, Any]
    # Their counts, by safetensors' name for their type.
    parameters: dict[str, int]
    is_encoder: bool = False

    @property
    def model_type(self) -> str | None:
        return self.config.get("model_type")

    @property
    def dtype(self) -> str:
        return str(self._text.get("dtype") or self._text.get("torch_dtype") or "bfloat16")

    @property
    def window(self) -> int | None:
        return self._text.get("max_position_embeddings")

    def weight_bytes(self, width: int, *, fp8: bool = False) -> int:
        """FP8 leaves the embeddings and the output layer at `width` bytes."""
        text = self._text
        tables = 1 if text.get("tie_word_embeddings", True) else 2
        embeddings = tables * text.get("vocab_size", 0) * text.get("hidden_size", 0)
        return int(fp8 * embeddings * (width - 1)) + sum(
            count * ((1 if fp8 else width) if kind in CONVERTED else WIDTHS.get(kind, 1))
            for kind, count in self.parameters.items()
        )

    def activation_bytes(self, tokens: int, width: int) -> int:
        """A step's peak, in an MLP: its gate, its input projection and their product."""
        text = self._text
        sizes = [text.get(name) for name in ("intermediate_size", "hidden_size")]
        mlp, hidden = (size if isinstance(size, int) else 0 for size in sizes)
        return tokens * width * (3 * mlp + 4 * hidden)

    def cache_bytes(self, tokens: int, width: int) -> int:
        """The keys and values of one prompt. Layers that keep a state of fixed size count as 0."""
        text = self._text
        heads = text.get("num_attention_heads", 1)
        size = text.get("head_dim") or text.get("hidden_size", 0) // heads
        per_token = 2 * (text.get("num_key_value_heads") or heads) * size * width
        kept = {
            "attention": tokens,
            "full_attention": tokens,
            "sliding_attention": min(tokens, text.get("sliding_window") or tokens),
        }
        return int(per_token * sum(kept.get(layer, 0) for layer in self._layers))

    def state_bytes(self, width: int) -> int:
        """One prompt's recurrent state, in a hybrid model of Qwen3.5's kind."""
        keys, key, values, value, taps = (self._text.get(name, 0) for name in STATE_KEYS)
        convolution = (taps - 1) * (2 * keys * key + values * value) * width
        return int(
            self._layers.count("linear_attention") * (4 * values * value * key + convolution)
        )

    def state_block_bytes(self, width: int) -> float:
        """vLLM's blocks hold the states of as many layers as attend, and up to 1/8 of padding."""
        linear, full = map(self._layers.count, ("linear_attention", "full_attention"))
        return linear and self.state_bytes(width) * min(1, (full or linear) / linear) * 9 / 8

    @property
    def _layers(self) -> list[str]:
        text = self._text
        layers = text.get("layer_types") or ["attention"] * text.get("num_hidden_layers", 0)
        return list(layers)

    @property
    def _text(self) -> dict[str, Any]:
        return {**self.config, **(self.config.get("text_config") or {})}


def listed_size(entry: Entry) -> ModelSize:
    """From the catalog alone. It has no parameters where the entry has no `weights_gb`."""
    kind, width = ("F32", 4) if entry.encoder else ("BF16", 2)
    return ModelSize(
        False, {}, {kind: int(entry.weights_gb * 1e9 / width)} if entry.weights_gb else {}
    )


def measure(entry: Entry) -> ModelSize:
    if checkpoint.on_disk(source := entry.source) is None:
        return _at_hub(str(source.hub), source.revision)
    folder = checkpoint.locate(source)
    if not (size := size_in(folder)).parameters:
        raise SetupError(f"{folder}: has no .safetensors weights; copy them there")
    return size


def size_in(folder: Path) -> ModelSize:
    parameters: Counter[str] = Counter()
    file = folder / "config.json"
    try:
        config = dict(json.loads(file.read_bytes()))
        for file in checkpoint.files_in(folder, ["*.safetensors"]):
            for tensor in _tensors(file):
                parameters[tensor["dtype"]] += math.prod(tensor["shape"])
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise SetupError(f"{file}: cannot be read ({error}); copy it again") from error
    return ModelSize(True, config, parameters, holds_encoder(folder))


def _tensors(file: Path) -> list[dict[str, Any]]:
    """The file is its header's length in 8 bytes, the header in JSON, then the data."""
    size = file.stat().st_size
    with file.open("rb") as content:
        length = int.from_bytes(content.read(8), "little")
        if length > size:
            raise ValueError("it is not safetensors; a pointer of Git LFS, perhaps")
        header = json.loads(content.read(length))
    tensors = [tensor for name, tensor in header.items() if name != "__metadata__"]
    if any(8 + length + tensor["data_offsets"][1] > size for tensor in tensors):
        raise ValueError("it is truncated")
    return tensors


def _at_hub(repository: str, revision: str) -> ModelSize:
    from huggingface_hub import get_safetensors_metadata, snapshot_download

    try:
        with tempfile.TemporaryDirectory() as scratch:
            files = ["config.json", "tokenizer_config.json", MODULES, PROCESSOR]
            saved = snapshot_download(
                repository, revision=revision, allow_patterns=files, cache_dir=scratch
            )
            config = json.loads(Path(str(saved), "config.json").read_bytes())
            is_encoder = holds_encoder(Path(str(saved)))
        counts = get_safetensors_metadata(repository, revision=revision).parameter_count
    except Exception as error:
        raise SetupError(
            f"{repository}: is not on disk, and the hub does not give it ({type(error).__name__}); "
            "check the name, the network and HF_TOKEN, or bring it in a bundle"
        ) from error
    return ModelSize(False, config, {str(kind): n for kind, n in counts.items()}, is_encoder)
