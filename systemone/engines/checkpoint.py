"""A model's files on disk: downloaded if missing, and identified by their content."""

import contextlib
import hashlib
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import Struct

from systemone.config.catalog import Entry, Source
from systemone.config.settings import BackendSettings
from systemone.engines.checkpoint_format import HEAD_FILES, create_chat, find_format, own_head
from systemone.engines.image_scaling import MAX_PIXELS, exact_scaling, limit_size, resolution_of
from systemone.prompts.chat import Chat
from systemone.prompts.templates.spec import read_json_object
from systemone.prompts.templates.template import TemplateChat
from systemone.protocol.errors import SetupError

log = logging.getLogger(__name__)

# Data only: no pickled weights and no code.
WANTED_FILES = ["*.safetensors", "*.json", "*.jinja", "*.txt", "*.model", "LICENSE*", "README.md"]
PROCESSOR_FILES = ["processor_config.json", "preprocessor_config.json"]
UNWANTED_FILES = ["*/*", "consolidated*"]
IDENTIFYING_FILES = ["*.safetensors", "config.json", "tokenizer.json", "*processor_config.json"]
CHUNK_BYTES = 1 << 22

# By path, size and time of change, so that a restart or a bundle's check reads no file twice.
_sha256_cache: dict[tuple[Path, int, int], str] = {}


class Checkpoint(Struct, frozen=True):
    folder: Path
    config: Any
    # None for a text-only model.
    processor: Any
    chat: Chat
    digest: str
    # The longest prompt: one position is left for the answer.
    context_tokens: int
    sees_images: bool


def open_checkpoint(
    entry: Entry, backend: BackendSettings | None = None, *, tokenizer_in: Path | None = None
) -> Checkpoint:
    """With `tokenizer_in`, the weights are neither needed nor read."""
    backend = backend or BackendSettings()
    folder = tokenizer_in or locate(entry.source)
    found = find_format(entry, folder, read_json_object(folder / "config.json"), backend)
    import transformers
    from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    local: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
    config = transformers.AutoConfig.from_pretrained(folder, **local)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **local)
    processor = None
    # A vision model that was tuned on text is often published without its processor.
    has_processor = any((folder / name).is_file() for name in PROCESSOR_FILES)
    if config.model_type in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES and has_processor:
        processor = transformers.AutoProcessor.from_pretrained(folder, **local)  # type: ignore[no-untyped-call]
        processor.chat_template = processor.chat_template or tokenizer.chat_template
    elif "image" in (entry.inputs or ()):
        raise SetupError(f"{entry.name}: takes no images; remove `image` from its `inputs`")
    window = getattr(config.get_text_config(), "max_position_embeddings", None)
    longest = [limit for limit in (entry.limits.context_tokens, window and window - 1) if limit]
    if not longest:
        raise SetupError(f"{entry.name}: states no context; set its `limits.context_tokens`")
    chat = create_chat(entry, found, tokenizer, processor)
    sees_images = processor is not None and "image" in (entry.inputs or ["image"])
    if isinstance(chat, TemplateChat):
        sees_images = chat.template.takes_images
        longest += filter(None, [chat.template.spec.max_prompt_tokens])
    digest = "" if tokenizer_in else digest_of(folder)
    if sees_images:
        chat.resolution = resolution_of(entry, backend, processor)
        if exact := exact_scaling(entry, backend, processor):
            chat.scale_image = exact
        else:
            chat.scale_image, digest = limit_size, f"{digest}, images up to {MAX_PIXELS} pixels"
    return Checkpoint(
        folder=folder,
        config=config,
        processor=processor,
        chat=chat,
        digest=digest,
        context_tokens=min(longest),
        sees_images=sees_images,
    )


def locate(source: Source) -> Path:
    """The folder of the model's files. The hub is asked only when they are not all on disk."""
    if source.remote:
        raise SetupError(f"{source.remote}: has no files; give its server with --backend-url")
    folder = on_disk(source) or _download(source)
    if not (folder / "config.json").is_file():
        if (folder / "manifest.json").is_file():
            raise SetupError(
                f"{folder}: is a bundle, not a model; give it to `serve --bundle`, "
                "or set `bundle` in the settings file or SYSTEMONE_BUNDLE"
            )
        if heads := [name for name in HEAD_FILES if (folder / name).exists()]:
            raise SetupError(f"{folder}: cannot be served: {own_head(heads[0])}")
        if (folder / "adapter_config.json").is_file():
            raise SetupError(f"{folder}: holds only an adapter; merge it into its base model")
        raise SetupError(f"{folder}: has no config.json; name a model in Hugging Face's layout")
    return folder


def locate_tokenizer(source: Source, *, download: bool = True) -> Path | None:
    """A folder with all of the model's files but its weights, if there is one or the hub has."""
    for is_cached in (True, False) if download else (True,):
        # It may be a name that only the back end knows, and there may be no network.
        with contextlib.suppress(Exception):
            patterns = WANTED_FILES[1:3] if is_cached else WANTED_FILES[1:]
            found = source.hub and snapshot(source, patterns, local_files_only=is_cached)
            if (folder := found or source.folder) and all(
                Path(folder, name).is_file() for name in ("config.json", "tokenizer.json")
            ):
                return Path(folder)
    return None


def on_disk(source: Source) -> Path | None:
    """The model's folder, or None where it has yet to be downloaded."""
    if not source.hub:
        return Path(source.folder) if source.folder else None
    try:
        # Missing optional files, such as the licence, do not cause a download.
        folder = snapshot(source, WANTED_FILES[:3], local_files_only=True)
    except FileNotFoundError:
        return None
    return folder if any(folder.glob("*.safetensors")) else None


def snapshot(source: Source, patterns: list[str], *, local_files_only: bool = False) -> Path:
    """The folder in the hub's cache, with the files that match."""
    from huggingface_hub import snapshot_download

    folder = snapshot_download(
        str(source.hub),
        revision=source.revision,
        allow_patterns=patterns,
        ignore_patterns=UNWANTED_FILES,
        local_files_only=local_files_only,
    )
    return Path(str(folder))


def files_in(folder: Path, patterns: list[str]) -> list[Path]:
    """Excludes hidden files and duplicate copies of the weights, which no engine reads."""
    found = {file for pattern in patterns for file in folder.glob(pattern) if file.is_file()}
    return sorted(file for file in found if not file.name.startswith((".", "consolidated")))


def cached_sha256(file: Path) -> str | None:
    """The hub's cache links a large file to a blob that is named by its SHA-256.

    That blob may itself link into a shared store, whose names are another kind of hash.
    """
    blob = file.readlink() if file.is_symlink() else file
    named = blob.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", blob.name)
    return blob.name if named else None


def sha256_of(file: Path, progress: Callable[[int], object] = lambda _: None) -> str:
    status = file.stat()
    key = (file.resolve(), status.st_size, status.st_ctime_ns)
    if key in _sha256_cache:
        progress(status.st_size)
        return _sha256_cache[key]
    digest = hashlib.sha256()
    with file.open("rb") as content:
        while chunk := content.read(CHUNK_BYTES):
            digest.update(chunk)
            progress(len(chunk))
    return _sha256_cache.setdefault(key, digest.hexdigest())


def digest_of(folder: Path) -> str:
    sums = [cached_sha256(file) or sha256_of(file) for file in files_in(folder, IDENTIFYING_FILES)]
    return hashlib.sha256("".join(sums).encode()).hexdigest()


def _download(source: Source) -> Path:
    log.info("Downloading %s from huggingface.co", source.hub)
    try:
        # A read-out head is never opened. Its presence is a reason to refuse the checkpoint.
        return snapshot(source, WANTED_FILES + HEAD_FILES)
    except Exception as error:
        raise SetupError(
            f"{source.hub}: is not on disk and could not be downloaded; check the name, "
            f"the network and HF_TOKEN, or give --model a folder. {str(error).strip()}"
        ) from error
