"""Chooses the files of models and calibrations that a bundle takes, and copies them."""

import hashlib
import logging
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec import structs

from systemone.config.atomic import replacing, write_file
from systemone.config.catalog import Entry, Source
from systemone.engines import checkpoint
from systemone.engines.encoder import checkpoint as encoder_files
from systemone.protocol.errors import SetupError
from systemone.service.bundles import manifest as layout
from systemone.service.bundles.integrity import progress_bar
from systemone.service.bundles.licence import LEGAL_FILES, find_licence
from systemone.service.bundles.manifest import File
from systemone.service.bundles.safety import check_model

log = logging.getLogger(__name__)


def calibration_files(given: Iterable[str]) -> dict[str, Path]:
    named = {}
    paths = dict.fromkeys(Path(path).expanduser().resolve() for path in given)
    for number, path in enumerate(paths, start=1):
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
            with (
                source.open("rb") as original,
                replacing(folder / name) as temporary,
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
