"""Model folders without weights. vLLM fills them at random, which costs the same time to run."""

import json
import shutil
from pathlib import Path

from systemone.protocol.errors import SetupError

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")

QWEN3_4B = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "num_hidden_layers": 36,
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151_936,
    "tie_word_embeddings": True,
    "max_position_embeddings": 262_144,
    "rope_theta": 5_000_000,
    "torch_dtype": "bfloat16",
    "bos_token_id": 1,
    "eos_token_id": 2,
}

# So little arithmetic that the servers' own work is all that is left to measure.
QWEN3_ONE_LAYER = QWEN3_4B | {
    "num_hidden_layers": 1,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "vocab_size": 49_152,
}

SHAPES = {"gpu": ("qwen3-4b-shape", QWEN3_4B), "cpu": ("qwen3-one-layer", QWEN3_ONE_LAYER)}


def write_shape(device: str, tokenizer: Path | None, parent: Path) -> Path:
    """Make the device's default model under `parent`."""
    name, config = SHAPES[device]
    folder = parent / name
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    try:
        for file in TOKENIZER_FILES:
            shutil.copyfile(tokenizer / file if tokenizer else _download(file), folder / file)
    except OSError as error:
        raise SetupError(
            f"Cannot get the tokenizer: {error}\n"
            f"Pass --tokenizer FOLDER with {' and '.join(TOKENIZER_FILES)} from {TOKENIZER}."
        ) from error
    return folder


def has_weights(folder: Path) -> bool:
    return any(file.suffix in (".safetensors", ".bin", ".pt") for file in folder.iterdir())


def _download(file: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(TOKENIZER, file)
    return cached if isinstance(cached, str) else hf_hub_download(TOKENIZER, file)
