"""Validates a bundle as untrusted input, and returns the settings that serve it.

Nothing in it may run code, or refer to a file or a host outside it.
"""

import json
import logging
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from systemone.config.catalog import Catalog, Entry, Source
from systemone.config.settings import Settings
from systemone.config.yaml_files import convert, read_yaml
from systemone.protocol.errors import SetupError, shorten
from systemone.service.bundles.manifest import (
    CALIBRATION,
    CATALOG,
    ENCODER_FOLDER,
    MODEL,
    Manifest,
    PinnedSettings,
    check_integrity,
)

log = logging.getLogger(__name__)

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


class Bundle(Struct, frozen=True):
    """A bundle that has passed every check."""

    folder: Path
    manifest: Manifest

    def settings(self, settings: Settings) -> Settings:
        """The classifiers of `settings` load after the bundle's own, and so replace them."""
        own = [str(self.folder / name) for name in self.manifest.classifiers]
        settings = structs.replace(settings, classifier=[*own, *settings.classifier])
        models = [self.manifest.model, *filter(None, [self.manifest.reranker])]
        return serving_settings(self.folder, models, self.manifest.backend, settings)


def model_or_bundle(models: Sequence[str], bundle: str | None = None) -> dict[str, Any]:
    """`--model` and `--bundle` as settings. Either flag overrides both in a file or variable."""
    return {"model": list(models), "bundle": bundle or ""} if models or bundle else {}


def with_bundle(settings: Settings) -> Settings:
    """Checks `settings.bundle`, if it is set, and returns the settings that serve it."""
    if not settings.bundle:
        return settings
    if settings.model:
        raise SetupError("`model` and `bundle` are both given; a bundle names its own, so keep one")
    log.info("Checking the bundle in %s", settings.bundle)
    return open_bundle(Path(settings.bundle)).settings(settings)


def open_bundle(folder: Path, *, wheels: bool = False) -> Bundle:
    # Resolved once, so that a symlink can be repointed while this bundle is served.
    folder = folder.expanduser().resolve()
    manifest = check_integrity(folder, wheels=wheels)
    path = folder / CATALOG
    entries = convert(read_yaml(path, Catalog), Catalog, str(path)).models
    delegate = entries[0].delegate if entries else None
    models = [
        it.name for it in entries if it is entries[0] or not (it.encoder or it.name == delegate)
    ]
    if models != [manifest.model]:
        raise SetupError(f"{path}: must list the manifest's model, {manifest.model!r}, alone")
    for name in filter(None, [manifest.reranker, manifest.backend.shortlist_encoder, delegate]):
        if name not in [entry.name for entry in entries]:  # it would be fetched from outside
            raise SetupError(f"{path}: does not list {name!r}, which the manifest names")
    for entry in entries:
        place = MODEL
        if entry is not entries[0]:
            named = ENCODER_FOLDER.fullmatch(entry.source.folder or "")
            place = named[0] if named else "encoder-HASH"
        if entry.source != Source(folder=place) or f"{place}/config.json" not in manifest.files:
            problem = f"`source` points outside the bundle; it must be `folder: {place}`"
            raise SetupError(f"{path}: {problem}")
        for name in entry.calibration:
            if name not in manifest.files or not name.startswith(f"{CALIBRATION}/"):
                raise SetupError(f"{path}: {name!r} is not one of the bundle's own calibrations")
        check_entry(entry)
        check_model([folder / name for name in manifest.files if name.startswith(f"{place}/")])
    return Bundle(folder, manifest)


def serving_settings(
    folder: Path, models: list[str], pinned: PinnedSettings, settings: Settings
) -> Settings:
    """The bundle's pinned settings apply unless the user has set a non-default value."""
    if settings.backend.url:
        raise SetupError("backend.url: a bundle runs its own model; leave one of them out")
    shortlist = settings.backend.shortlist
    backend = structs.replace(
        settings.backend,
        dtype=pinned.dtype if settings.backend.dtype == "auto" else settings.backend.dtype,
        orders=settings.backend.orders or pinned.orders,
        allow_unsupported_checkpoint=pinned.allow_unsupported_checkpoint
        or settings.backend.allow_unsupported_checkpoint,
        shortlist=pinned.shortlist if shortlist is None else shortlist,  # 0 turns it off
        shortlist_encoder=settings.backend.shortlist_encoder or pinned.shortlist_encoder,
    )
    catalog = str(folder / CATALOG)
    return structs.replace(settings, bundle=None, catalog=catalog, model=models, backend=backend)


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
