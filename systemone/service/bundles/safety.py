"""Refuses settings in a bundle that could run code or refer to files or hosts outside it."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from systemone.config.catalog import Entry
from systemone.protocol.errors import SetupError, shorten

# vLLM has hundreds of arguments, and many name a class, a file or a host. These are plain values.
ENGINE_ARGUMENTS = {
    "async_scheduling",
    "block_size",
    "cpu_offload_gb",
    "data_parallel_size",
    "disable_cascade_attn",
    "disable_sliding_window",
    "dtype",
    "enable_chunked_prefill",
    "enable_expert_parallel",
    "enable_prefix_caching",
    "enforce_eager",
    "gpu_memory_utilization",
    "kv_cache_dtype",
    "kv_cache_memory_bytes",
    "logprobs_mode",
    "mamba_cache_dtype",
    "mamba_ssm_cache_dtype",
    "max_model_len",
    "max_num_batched_tokens",
    "max_num_seqs",
    "mm_encoder_attn_dtype",
    "pipeline_parallel_size",
    "quantization",
    "seed",
    "tensor_parallel_size",
}
# vLLM hands these to the processor's `from_pretrained`, which also takes `trust_remote_code`.
IMAGE_OPTION = re.compile(r"(do|crop|pan_and_scan)_\w+|(min|max)_\w+|(\w+_)?size|resample")
# Their keys are tokens, not settings.
VOCABULARIES = {"tokenizer.json", "vocab.json", "added_tokens.json"}
# They make transformers load a second model, from wherever they say.
MODEL_REFERENCES = {"adapter_config.json", "audio_tokenizer_config.json"}
NAMES_A_FILE = re.compile(r"weight_map|transformers_weights|.*_(files?|path)")
# These record where a model was saved. The loaders overwrite them.
PROVENANCE_KEYS = {"_name_or_path", "name_or_path", "special_tokens_map_file"}


def check_entry(entry: Entry) -> None:
    if entry.prompt.template_file:
        raise SetupError(f"{entry.name}: prompt.template names a file; a bundle holds it inline")
    for name, value in entry.engine_args.items():
        if name == "hf_overrides" and isinstance(value, dict):
            _check_settings(value, f"{entry.name}: engine_args.{name}", files=())
        elif name not in ENGINE_ARGUMENTS or not _is_plain(value):
            raise SetupError(
                f"{entry.name}: engine_args.{shorten(name)} is not allowed in a bundle, since it "
                "could run code or read outside it; set it on the server, in `backend.engine_args`"
            )
    for name, value in entry.image_options.items():
        parts = value.values() if isinstance(value, dict) else [value]
        if not IMAGE_OPTION.fullmatch(name) or not all(isinstance(p, int | float) for p in parts):
            raise SetupError(
                f"{entry.name}: image_options.{shorten(name)} is not allowed in a bundle, which "
                "takes sizes and switches only; set it in the model's preprocessor_config.json"
            )


def check_model(files: Collection[Path]) -> None:
    names = {file.name for file in files}
    for file in files:
        if file.name in MODEL_REFERENCES:
            raise SetupError(f"{file}: points to another model; merge the two, and bundle that")
        if file.suffix == ".json" and file.name not in VOCABULARIES:
            try:
                # The loaders' own parser, so that a repeated key gets the same value in both.
                _check_settings(json.loads(file.read_bytes()), str(file), names)
            except (ValueError, RecursionError) as error:
                raise SetupError(f"{file}: is not valid JSON ({error}); fetch it again") from error


def _check_settings(tree: Any, place: str, files: Collection[str]) -> None:
    if isinstance(tree, list):
        for item in tree:
            _check_settings(item, place, files)
    elif isinstance(tree, dict):
        for key, value in tree.items():
            if problem := _problem(str(key), value, files):
                raise SetupError(f"{place}: `{shorten(str(key))}` {problem}; remove it")
            _check_settings(value, place, files)


def _problem(key: str, value: Any, files: Collection[str]) -> str | None:
    if key == "trust_remote_code" and value:
        return "asks to run the model's own code, which a bundle never does"
    if key == "auto_map":
        # A plain `module.Class` is harmless: the bundle can hold no such module.
        foreign = [text for text in _texts(value) if not re.fullmatch(r"\w+\.\w+", text)]
    elif "_implementation" in key:
        foreign = [text for text in _texts(value) if "/" in text]  # a kernel from the hub
    elif NAMES_A_FILE.fullmatch(key) and key not in PROVENANCE_KEYS:
        # transformers unpickles weights of any other ending.
        ending = (".safetensors", ".safetensors.index.json") if "weight" in key else ""
        foreign = [t for t in _texts(value) if t and not (t in files and t.endswith(ending))]
    else:
        return None
    return (
        f"names {shorten(foreign[0])!r}, which is not one of this model's data files"
        if foreign
        else None
    )


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _is_plain(value: Any) -> bool:
    if isinstance(value, str):
        return bool(re.fullmatch(r"[\w-]+", value))
    return value is None or isinstance(value, int | float)
