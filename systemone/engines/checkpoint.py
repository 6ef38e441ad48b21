"""A model's files on disk: fetched where they are missing, and identified by their content."""

import functools
import hashlib
import logging
import re
from pathlib import Path
from typing import Any

from msgspec import Struct

from systemone.catalog import Entry, Source
from systemone.engines.chat import Chat
from systemone.errors import SetupError

log = logging.getLogger(__name__)

# Data only: no pickled weights and no code.
WANTED_FILES = ["*.safetensors", "*.json", "*.jinja", "*.txt", "*.model", "LICENSE*", "README.md"]
UNWANTED_FILES = ["*/*", "consolidated*"]
IDENTIFYING_FILES = ["*.safetensors", "config.json", "tokenizer.json", "*processor_config.json"]


class Checkpoint(Struct, frozen=True):
    folder: Path
    config: Any
    # None for a model that cannot see.
    processor: Any
    chat: Chat
    digest: str
    # The longest prompt: one position is left for the answer.
    context_tokens: int
    sees_images: bool


def open_checkpoint(entry: Entry) -> Checkpoint:
    folder = locate(entry.source)
    import transformers
    from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    local: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
    config = transformers.AutoConfig.from_pretrained(folder, **local)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **local)
    processor = None
    if config.model_type in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
        processor = transformers.AutoProcessor.from_pretrained(folder, **local)  # type: ignore[no-untyped-call]
    elif "image" in (entry.inputs or ()):
        raise SetupError(f"{entry.name}: cannot see; remove `image` from its `inputs`")
    window = getattr(config.get_text_config(), "max_position_embeddings", None)
    longest = [limit for limit in (entry.limits.context_tokens, window and window - 1) if limit]
    if not longest:
        raise SetupError(f"{entry.name}: states no context; set its `limits.context_tokens`")
    return Checkpoint(
        folder=folder,
        config=config,
        processor=processor,
        chat=Chat(tokenizer, entry.prompt, processor),
        digest=_digest(folder),
        context_tokens=min(longest),
        sees_images=processor is not None and "image" in (entry.inputs or ["image"]),
    )


def locate(source: Source) -> Path:
    """The folder of the model's files. The hub is asked only when they are not all on disk."""
    folder = Path(source.folder) if source.folder else _download(str(source.hub), source.revision)
    if not (folder / "config.json").is_file():
        raise SetupError(f"{folder}: has no config.json; name a model in Hugging Face's layout")
    return folder


def sha256_of(file: Path) -> str:
    blob = file.resolve()
    if blob.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", blob.name):
        return blob.name  # the hub's cache names large files by their sum
    status = blob.stat()
    return _hash_file(blob, status.st_size, status.st_mtime_ns)


@functools.cache
def _hash_file(file: Path, size: int, modified: int) -> str:
    """The size and the time are part of the cache's key."""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _digest(folder: Path) -> str:
    files = sorted(file for pattern in IDENTIFYING_FILES for file in folder.glob(pattern))
    return hashlib.sha256("".join(map(sha256_of, files)).encode()).hexdigest()


def _download(repository: str, revision: str) -> Path:
    from huggingface_hub import snapshot_download

    snapshot = functools.partial(
        snapshot_download,
        repository,
        revision=revision,
        allow_patterns=WANTED_FILES,
        ignore_patterns=UNWANTED_FILES,
    )
    try:
        # What can be done without, such as the licence, is no reason to go online.
        folder = Path(str(snapshot(local_files_only=True, allow_patterns=WANTED_FILES[:3])))
        if any(folder.glob("*.safetensors")):
            return folder
    except FileNotFoundError:
        pass
    log.info("Downloading %s from huggingface.co", repository)
    try:
        return Path(str(snapshot()))
    except Exception as error:
        raise SetupError(
            f"{repository}: is not on disk and could not be downloaded; check the name, "
            f"the network and HF_TOKEN, or give --model a folder. {str(error).strip()}"
        ) from error
