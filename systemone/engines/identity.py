"""What an engine contributes to the fingerprint. Both engines give the same for the same set-up."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from systemone.config.catalog import HUB_ID, Entry, Source
from systemone.engines.checkpoint import Checkpoint, digest_of, on_disk, sha256_of

# vLLM's arguments that change the answers. Their order is part of stored fingerprints.
ANSWER_ARGUMENTS = (
    "quantization",
    "quantization_config",
    "kv_cache_dtype",
    "hf_overrides",
    "load_format",
    "mm_processor_kwargs",
    "model",
    "model_weights",
    "hf_config_path",
    "default_mm_loras",
    "lora_dtype",
    "lora_target_modules",
    "ignore_patterns",
    "model_class_overrides",
    "model_loader_extra_config",
    "disable_sliding_window",
    "kv_cache_dtype_skip_layers",
    "mamba_cache_dtype",
    "mamba_ssm_cache_dtype",
    "mm_encoder_attn_dtype",
    "logits_processors",
    "logprobs_mode",
)
# These name a folder or a hub id, which counts by its content.
MODEL_ARGUMENTS = ("model", "model_weights", "hf_config_path")
ADAPTER = "adapter_config.json"


def identify(engine: str, arguments: dict[str, Any], checkpoint: Checkpoint, entry: Entry) -> str:
    """The `digest` of an engine that started with these arguments."""
    if arguments.get("mm_processor_kwargs") == entry.image_options:  # fingerprinted already
        arguments = {k: v for k, v in arguments.items() if k != "mm_processor_kwargs"}
    covered = _answer_arguments(arguments, checkpoint)
    if (adapter := checkpoint.folder / ADAPTER).is_file():
        # Only transformers applies an adapter that lies beside the weights, and only with peft.
        applied = engine == "transformers" and bool(find_spec("peft"))
        covered["adapter"] = sha256_of(adapter), applied
    return checkpoint.digest + (repr(covered) if covered else "")


def with_float32_head(arguments: dict[str, Any], checkpoint: Checkpoint) -> dict[str, Any]:
    """Adds the override that stops 16-bit weights from rounding the logits, under the user's."""
    config = checkpoint.config
    overrides = {"head_dtype": "float32"} | (arguments.get("hf_overrides") or {})
    # vLLM cannot run a quantised head in another dtype.
    quantised_head = (getattr(config, "quantization_config", None) or {}).get("lm_head")
    is_float32 = arguments.get("dtype") in ("float32", "float")
    if is_float32 or quantised_head or overrides["head_dtype"] != "float32":
        return arguments
    if hasattr(config, "text_config"):  # vLLM builds Gemma's language model from this part alone
        text: Any = overrides.get("text_config", {})
        overrides["text_config"] = {"head_dtype": "float32"} | text
    return arguments | {"hf_overrides": overrides}


def _answer_arguments(arguments: dict[str, Any], checkpoint: Checkpoint) -> dict[str, Any]:
    found = {name: _sorted(arguments[name]) for name in ANSWER_ARGUMENTS if name in arguments}
    for name in MODEL_ARGUMENTS:
        if found.get(name):
            found[name] = _content(str(found[name]), arguments.get("revision"))
            if found[name] == digest_of(checkpoint.folder):
                del found[name]
    if adapters := found.get("default_mm_loras"):
        found["default_mm_loras"] = {kind: _content(path) for kind, path in adapters.items()}
    return found


def _content(model: str, revision: str | None = None) -> str:
    folder: Path | None = Path(model)
    if not Path(model).is_dir() and HUB_ID.fullmatch(model):
        folder = on_disk(Source(hub=model, revision=revision or "main"))
    if folder is None or not folder.is_dir():
        return f"{model}@{revision}"
    return digest_of(folder) + (sha256_of(folder / ADAPTER) if (folder / ADAPTER).is_file() else "")


def _sorted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _sorted(value[key]) for key in sorted(value, key=str)}
    return [_sorted(item) for item in value] if isinstance(value, list) else value
