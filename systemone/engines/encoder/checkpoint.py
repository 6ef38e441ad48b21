"""The files of an encoder: fetched where missing, and identified by content."""

import hashlib
from pathlib import Path

import msgspec
from msgspec import Struct

from systemone.config.catalog import Entry, Source
from systemone.engines import checkpoint
from systemone.protocol.errors import SetupError

MODULES = "modules.json"
PROCESSOR = "preprocessor_config.json"
# Those that shape the embeddings. Which others are on disk depends on what downloaded the model.
IDENTIFYING_FILES = ["*.safetensors", "config.json", "tokenizer*.json", "*sentence_*.json", MODULES]


class _Module(Struct):
    path: str
    type: str


class _Config(Struct):
    architectures: list[str] | None = None
    # Transformers leaves out the default, which is two labels.
    id2label: dict[int, object] | None = None


def is_encoder(entry: Entry) -> bool:
    """Downloads a model that the catalog does not describe, since only its files can tell."""
    return entry.encoder is not None or holds_encoder(checkpoint.locate(entry.source))


def holds_encoder(folder: Path) -> bool:
    return has_pooling(folder) or is_image_encoder(folder) or is_cross_encoder(folder)


def is_image_encoder(folder: Path) -> bool:
    """A model that sees images and reads no text."""
    return (folder / PROCESSOR).is_file() and not any(folder.glob("tokenizer*"))


def is_cross_encoder(folder: Path) -> bool:
    """A reranker or an NLI model. No label of another classifier is known to judge a pair."""
    return len(_labels(folder)) == 1 or entailment_label(folder) is not None


def entailment_label(folder: Path) -> int | None:
    """For a model of natural language inference (NLI): the index of its label `entailment`."""
    return next((it for it, name in _labels(folder).items() if name == "entailment"), None)


def _labels(folder: Path) -> dict[int, str]:
    try:
        config = msgspec.json.decode((folder / "config.json").read_bytes(), type=_Config)
    except (OSError, msgspec.DecodeError):
        return {}  # the engine that loads it says what is wrong
    classifies = any(it.endswith("ForSequenceClassification") for it in config.architectures or ())
    labels = config.id2label if classifies and not has_pooling(folder) else None
    return {index: str(name).lower() for index, name in (labels or {}).items()}


def locate(source: Source, *, cross_encoder: bool = False) -> Path:
    """The model's folder, with the subfolders of its pooling and dense layers."""
    folder = checkpoint.locate(source)
    if is_image_encoder(folder) or (cross_encoder and is_cross_encoder(folder)):
        return folder
    modules = _modules(folder)
    if not _pools(modules):
        raise SetupError(
            f"{source.hub or folder}: is not a sentence encoder, since its {MODULES} lists no "
            "pooling; name a sentence-transformers model, such as all-MiniLM-L6-v2"
        )
    # A normalising layer has no files.
    needed = [it.path for it in modules if it.path and not it.type.endswith("Normalize")]
    if source.hub and not all((folder / path / "config.json").is_file() for path in needed):
        _download(source.hub, folder.name, needed)
    return folder


def has_pooling(folder: Path) -> bool:
    return _pools(_modules(folder))


def layer_files(folder: Path) -> list[Path]:
    """The files in the subfolders of its pooling and dense layers."""
    paths = [module.path for module in _modules(folder) if module.path]
    patterns = [f"{path}/{name}" for path in paths for name in ("config.json", "*.safetensors")]
    return checkpoint.files_in(folder, patterns)


def digest(folder: Path) -> str:
    sums = [checkpoint.cached_sha256(it) or checkpoint.sha256_of(it) for it in _identifying(folder)]
    return hashlib.sha256("".join(sums).encode()).hexdigest()


def verify(folder: Path) -> None:
    """`digest` trusts the names in the hub's cache. This reads the files."""
    for file in _identifying(folder):
        if (named := checkpoint.cached_sha256(file)) and named != checkpoint.sha256_of(file):
            raise SetupError(f"{file.resolve()}: is damaged; delete it, and it is downloaded again")


def _identifying(folder: Path) -> list[Path]:
    patterns = IDENTIFYING_FILES + [PROCESSOR] * is_image_encoder(folder)
    return checkpoint.files_in(folder, patterns) + layer_files(folder)


def _modules(folder: Path) -> list[_Module]:
    if not (path := folder / MODULES).is_file():
        return []
    try:
        modules = msgspec.json.decode(path.read_bytes(), type=list[_Module])
    except msgspec.DecodeError as error:
        raise SetupError(f"{path}: is damaged ({error}); copy the model again") from error
    if any(Path(module.path).name != module.path or module.path == ".." for module in modules):
        raise SetupError(f"{path}: names a layer outside the model's folder")
    return modules


def _pools(modules: list[_Module]) -> bool:
    return any(module.type.endswith(".Pooling") for module in modules)


def _download(hub: str, revision: str, subfolders: list[str]) -> None:
    from huggingface_hub import snapshot_download

    patterns = [f"{path}/*.{suffix}" for path in subfolders for suffix in ("json", "safetensors")]
    try:
        snapshot_download(hub, revision=revision, allow_patterns=patterns)
    except Exception as error:
        raise SetupError(f"{hub}: its pooling layer could not be downloaded: {error}") from error
