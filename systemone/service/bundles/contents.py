"""Chooses what a bundle carries, and copies it.

Beside its model and that model's licence, there may be calibrations, classifiers, their
encoders, a reranker, and an encoder for shortlists.
"""

import hashlib
import logging
import re
import shutil
import stat
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct, structs

from systemone.config.atomic import replacing, write_file
from systemone.config.catalog import Catalog, EncoderOptions, Entry, Source
from systemone.config.settings import BackendSettings
from systemone.engines import checkpoint
from systemone.engines.encoder import checkpoint as encoder_files
from systemone.heads.base import Content
from systemone.heads.calibration import calibration_heads, read_calibration
from systemone.heads.classifier import classifier_heads
from systemone.heads.scope import EncoderRecord
from systemone.protocol.errors import SetupError
from systemone.service.bundles import manifest as layout
from systemone.service.bundles.loading import check_model
from systemone.service.bundles.manifest import File, progress_bar
from systemone.service.bundles.probes import Json, requests_for, shortlist_request
from systemone.service.heads import encoders_of

log = logging.getLogger(__name__)

LICENCE_FILES = ["LICEN[CS]E*", "COPYING*"]
CARD = "README.md"
LEGAL_FILES = [*LICENCE_FILES, "NOTICE*", "USE_POLICY.md", CARD]

PROBE_PREFIX = "classifier "
PROBE_STATE = "The parcel came late, the app crashed, and the price seems off."


class BundledClassifiers(Struct):
    # By their paths in the bundle, in the order given.
    files: dict[str, Path] = {}
    probes: dict[str, Json] = {}
    # Whether any of them sends questions on to a language model.
    has_fallback: bool = False


def collect_classifiers(paths: Sequence[str]) -> BundledClassifiers:
    found = BundledClassifiers()
    for path in dict.fromkeys(Path(path).expanduser().absolute() for path in paths):
        head = classifier_heads(path)[0]
        classifier = head.classifier
        # The file's name stands in replies, so it is kept as far as it can be.
        name = re.sub(r"^\W|[^\w.+-]", "_", head.file, flags=re.ASCII)
        if found.files.setdefault(f"{layout.CLASSIFIER}/{name}.safetensors", path) != path:
            raise SetupError(f"{path}: has the name of another classifier; rename one of them")
        found.has_fallback |= classifier.fallback_model is not None
        found.probes[PROBE_PREFIX + name] = {
            "state": PROBE_STATE,
            "questions": {head.id: _question(head.content)},
        }
    return found


def encoders_needed(
    calibrations: Iterable[str | Path], classifiers: Iterable[str | Path]
) -> list[EncoderRecord]:
    heads = [head for path in calibrations for head in calibration_heads(path)]
    heads += (head for path in classifiers for head in classifier_heads(path))
    by_name: dict[str, EncoderRecord] = {}
    for record, head in encoders_of(heads).items():
        if by_name.setdefault(record.name, record).digest != record.digest:
            raise SetupError(f"{head.path}: needs another {record.name} than an earlier file does")
    return [*by_name.values()]


def _question(content: Content) -> Json:
    """A question that reads as this one does, which is what a classifier matches."""
    criteria: object = list(content.options)
    if content.type == "noul":
        criteria = dict(zip(("true", "false"), content.options, strict=True))
    elif content.type == "choice":
        criteria = dict.fromkeys(content.options)
    return {"type": content.type, "instructions": content.instructions, "criteria": criteria}


class BundledEncoders(Struct):
    # By name, with their sources outside the bundle.
    entries: dict[str, Entry] = {}
    probes: dict[str, Json] = {}
    reranker: str | None = None
    shortlist_encoder: str | None = None


def collect_encoders(
    model: Entry, reranker: str | None, backend: BackendSettings, catalog: Catalog
) -> BundledEncoders:
    found = BundledEncoders()
    if model.delegate:
        entry = catalog.find(model.delegate)
        found.entries[entry.name] = structs.replace(entry, shortlist=None)
    if model.shortlist or backend.shortlist or backend.shortlist_encoder:
        entry = catalog.shortlist_encoder(backend)
        entry = structs.replace(entry, encoder=entry.encoder or EncoderOptions())
        found.shortlist_encoder, found.entries[entry.name] = entry.name, entry
        found.probes["shortlist"] = shortlist_request()
    if reranker is not None:
        entry = catalog.find(reranker)
        entry = with_rerank_task(entry, checkpoint.locate(entry.source))
        if not entry.encoder or entry.tasks != ["rerank"]:
            remedy = "name one such as ms-marco-MiniLM-L6-v2"
            raise SetupError(f"--reranker: {entry.name} is not a cross-encoder; {remedy}")
        found.reranker, found.entries[entry.name] = entry.name, entry
        found.probes |= requests_for(entry)
    return found


def split_calibrations(files: dict[str, Path], reranker: str | None) -> tuple[list[str], list[str]]:
    """The names of the model's files, and of those that were made for the reranker."""
    own = [name for name in files if reranker and read_calibration(files[name]).model == reranker]
    return [name for name in files if name not in own], own


def with_rerank_task(entry: Entry, folder: Path) -> Entry:
    """Marks a cross-encoder that the catalog does not describe. Other models stay as they are."""
    if not encoder_files.is_cross_encoder(folder):
        return entry
    is_nli = encoder_files.entailment_label(folder) is not None
    return structs.replace(
        entry, tasks=["decide", "rerank"] if is_nli else ["rerank"], encoder=EncoderOptions()
    )


def calibration_files(given: Iterable[str], first_number: int = 1) -> dict[str, Path]:
    named = {}
    paths = dict.fromkeys(Path(path).expanduser().resolve() for path in given)
    for number, path in enumerate(paths, start=first_number):
        if not path.is_file():
            raise SetupError(f"{path}: is not a file; name one that `systemone calibrate` made")
        stem = re.sub(r"[^\w-]+", "-", path.stem, flags=re.ASCII)
        named[f"{layout.CALIBRATION}/{number}-{stem}.json"] = path
    return named


def locate(entry: Entry) -> Path:
    folder = checkpoint.locate(entry.source)
    return encoder_files.locate(entry.source) if encoder_files.has_pooling(folder) else folder


def copy_encoders(entries: list[Entry], folder: Path, files: dict[str, File]) -> list[Entry]:
    """Adds the files that `files` lacks, and returns their entries in the bundle's catalog."""
    moved = []
    for entry in entries:
        source = locate(entry)
        place = layout.encoder_folder(encoder_files.digest(source))
        if f"{place}/config.json" not in files:
            find_licence(entry.source, source)
            files |= copy_files(model_files(source, place), folder)
        moved.append(structs.replace(entry, source=Source(folder=place), calibration=[]))
    return moved


def model_files(source: Path, place: str = layout.MODEL) -> dict[str, Path]:
    found = checkpoint.files_in(source, checkpoint.WANTED_FILES + LEGAL_FILES)
    found += encoder_files.layer_files(source)
    files = {f"{place}/{file.relative_to(source).as_posix()}": file for file in found}
    for name in [name for name in files if not layout.ALLOWED_PATH.fullmatch(name)]:
        log.warning(
            "%s is left out: a bundle holds only data files with plain names", files.pop(name)
        )
    if not any(name.endswith(".safetensors") for name in files):
        raise SetupError(
            f"{source}: has no .safetensors weights, and a bundle takes no pickles; "
            "load the model in transformers and call its `save_pretrained`"
        )
    check_model(files.values())
    return files


def copy_files(sources: dict[str, Path], folder: Path) -> dict[str, File]:
    """Hashes the source bytes, so that `verify` detects a copy that the drive corrupted."""
    if not sources:
        return {}
    total = sum(source.stat().st_size for source in sources.values())
    if total > (free := shutil.disk_usage(folder).free):
        raise SetupError(
            f"{folder}: has {free:,} bytes free of the {total:,} needed; free some space"
        )
    log.info("Copying %d files, %.2f GB", len(sources), total / 1e9)
    files = {}
    with progress_bar("Copying", total) as bar:
        for name, source in sources.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            digest = hashlib.sha256()
            # These files may hold vectors, from which short texts can be recovered.
            is_fitted = name.partition("/")[0] in (layout.CLASSIFIER, layout.CALIBRATION)
            mode = stat.S_IMODE(source.stat().st_mode) | 0o600 if is_fitted else None
            with (
                source.open("rb") as original,
                replacing(folder / name, mode=mode) as temporary,
                temporary.open("wb") as copy,
            ):
                while chunk := original.read(checkpoint.CHUNK_BYTES):
                    digest.update(chunk)
                    bar.update(copy.write(chunk))
                files[name] = File(copy.tell(), digest.hexdigest())
            if checkpoint.cached_sha256(source) not in (None, digest.hexdigest()):
                raise SetupError(f"{source.resolve()}: is damaged; delete it and run this again")
    return files


def write_documents(documents: Mapping[str, bytes], folder: Path) -> dict[str, File]:
    for name, content in documents.items():
        write_file(folder / name, content)
    return {name: File(len(it), hashlib.sha256(it).hexdigest()) for name, it in documents.items()}


def find_licence(source: Source, folder: Path) -> str | None:
    """The licence named on the model card. Also downloads licence files missing from the cache."""
    if source.hub and not checkpoint.files_in(folder, LICENCE_FILES):
        try:
            checkpoint.snapshot(Source(hub=source.hub, revision=folder.name), LEGAL_FILES)
        except Exception as error:
            log.warning("The hub could not be asked for a licence file (%s)", type(error).__name__)
    card = (folder / CARD).read_text("utf-8", "replace") if (folder / CARD).is_file() else ""
    named = re.search(r"""^license:\s*[-'" ]*([\w.-]+)""", card, re.MULTILINE)
    if not named and not checkpoint.files_in(folder, LICENCE_FILES):
        log.warning("%s has no LICENSE, and no card that names one; the bundle has none", folder)
    return named[1] if named else None
