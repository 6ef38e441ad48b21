"""A model's size, from its config and its weights' headers: on disk, or else at the hub."""

import json
import math
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from msgspec import Struct

from systemone.config.catalog import Source
from systemone.engines import checkpoint
from systemone.protocol.errors import SetupError

# An engine converts these to its own precision. Weights of any other type are quantised already.
CONVERTED = {"F64", "F32", "F16", "BF16"}
WIDTHS = {"I64": 8, "U64": 8, "I32": 4, "U32": 4, "I16": 2, "U16": 2}


class Shape(Struct, frozen=True):
    on_disk: bool
    config: dict[str, Any]
    # Their counts, by safetensors' name for their type.
    parameters: dict[str, int]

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
        layers = text.get("layer_types") or ["attention"] * text.get("num_hidden_layers", 0)
        return int(per_token * sum(kept.get(layer, 0) for layer in layers))

    @property
    def _text(self) -> dict[str, Any]:
        return {**self.config, **(self.config.get("text_config") or {})}


def measure(source: Source) -> Shape:
    if checkpoint.on_disk(source) is None:
        return _at_hub(str(source.hub), source.revision)
    folder = checkpoint.locate(source)
    if not (weights := checkpoint.files_in(folder, ["*.safetensors"])):
        raise SetupError(f"{folder}: has no .safetensors weights; copy them there")
    parameters: Counter[str] = Counter()
    file = folder / "config.json"
    try:
        config = dict(json.loads(file.read_bytes()))
        for file in weights:
            for tensor in _tensors(file):
                parameters[tensor["dtype"]] += math.prod(tensor["shape"])
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise SetupError(f"{file}: cannot be read ({error}); copy it again") from error
    return Shape(True, config, parameters)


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


def _at_hub(repository: str, revision: str) -> Shape:
    from huggingface_hub import get_safetensors_metadata, hf_hub_download

    try:
        with tempfile.TemporaryDirectory() as scratch:
            path = hf_hub_download(repository, "config.json", revision=revision, cache_dir=scratch)
            config = json.loads(Path(str(path)).read_bytes())
        counts = get_safetensors_metadata(repository, revision=revision).parameter_count
    except Exception as error:
        raise SetupError(
            f"{repository}: is not on disk, and the hub does not give it ({type(error).__name__}); "
            "check the name, the network and HF_TOKEN, or bring it in a bundle"
        ) from error
    return Shape(False, config, {str(kind): count for kind, count in counts.items()})
