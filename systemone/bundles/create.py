"""Makes a bundle: copies the model, records its answers, adds wheels and writes the manifest."""

import datetime
import hashlib
import logging
import re
import shutil
from pathlib import Path
from typing import cast

import msgspec
import yaml
from msgspec import structs

from systemone.bundles import manifest as layout
from systemone.bundles.classifiers import BundledClassifiers, collect_classifiers
from systemone.bundles.integrity import progress_bar
from systemone.bundles.licence import LEGAL_FILES, find_licence
from systemone.bundles.loading import Bundle, serving_settings
from systemone.bundles.manifest import File, Manifest, PinnedSettings, as_json
from systemone.bundles.output_folder import output_folder
from systemone.bundles.probes import Probe, Recording, requests_for
from systemone.bundles.runner import run_probes
from systemone.bundles.safety import check_entry, check_model
from systemone.bundles.wheels import Wheels
from systemone.config.catalog import Entry, Source, load_catalog
from systemone.config.settings import COMPATIBILITY_LEVEL, Dtype, Settings
from systemone.engines import checkpoint
from systemone.engines.checkpoint_format import find_format
from systemone.engines.encoder import checkpoint as encoder_files
from systemone.engines.identity import ANSWER_ARGUMENTS
from systemone.prompts.templates.spec import read_json_object
from systemone.protocol.errors import SetupError, SystemOneError
from systemone.storage.atomic import replacing, write_file

log = logging.getLogger(__name__)


def create(model: str, folder: Path, settings: Settings, wheels: Wheels | None = None) -> Bundle:
    folder = folder.expanduser().resolve()
    known = load_catalog(settings.catalog)
    listed = known.find(model)
    classifiers = collect_classifiers(settings.classifier, known)
    calibrations = _calibrations([*listed.calibration, *settings.calibration])
    entry = _bundled_entry(listed, settings, list(calibrations))
    check_entry(entry)
    with output_folder(folder):
        source = _locate(listed)
        licence = find_licence(listed.source, source)
        if (source / "head.pt").exists():  # a pickle is not copied, so the copy would pass
            find_format(entry, source, read_json_object(source / "config.json"), settings.backend)
        files = _copy(_model_files(source) | calibrations, folder)
        encoders = [it for it in classifiers.encoders.values() if it.name != entry.name]
        entries = [entry, *_copy_encoders(encoders, folder, files)]
        files |= _copy(classifiers.files, folder) if classifiers.files else {}
        catalog = {"models": msgspec.to_builtins(entries)}
        write_file(folder / layout.CATALOG, yaml.safe_dump(catalog, sort_keys=False).encode())

        recording = _record(folder, entry, classifiers, settings)
        write_file(folder / layout.PROBES, as_json(recording))
        written = [folder / layout.CATALOG, folder / layout.PROBES]
        if wheels:
            written += wheels.write(folder)
        for path in written:
            file = File(path.stat().st_size, checkpoint.sha256_of(path))
            files[path.relative_to(folder).as_posix()] = file

        dtype = cast(Dtype, recording.setup.precision.partition("+")[0])
        manifest = Manifest(
            format="systemone-bundle",
            version=2,
            created=datetime.datetime.now(datetime.UTC).replace(microsecond=0),
            model=entry.name,
            origin=listed.source.hub and f"{listed.source.hub}@{source.name}",
            licence=licence,
            backend=PinnedSettings(
                dtype,
                settings.backend.orders,
                recording.setup.compatibility_level,
                settings.backend.allow_unsupported_checkpoint,
            ),
            files=dict(sorted(files.items())),
            classifiers=list(classifiers.files),
        )
        write_file(folder / layout.MANIFEST, as_json(manifest))
    return Bundle(folder, manifest)


def _bundled_entry(entry: Entry, settings: Settings, calibrations: list[str]) -> Entry:
    """The bundle's catalog entry, including the settings that affect its answers."""
    backend, hub = settings.backend, entry.source.hub
    answer_args = {k: v for k, v in backend.engine_args.items() if k in ANSWER_ARGUMENTS}
    prompt = structs.replace(
        entry.prompt,
        layout=backend.layout or entry.prompt.layout,
        wording=entry.prompt.wording | backend.wording,
    )
    if file := prompt.template_file:
        prompt = structs.replace(prompt, template=read_json_object(Path(file)))
    moved = structs.replace(
        entry,
        source=Source(folder=layout.MODEL),
        calibration=calibrations,
        prompt=prompt,
        engine_args=entry.engine_args | answer_args,
    )
    if hub and hub.lower() not in moved.names:  # requests can still use the hub id
        return structs.replace(moved, aliases=[*entry.aliases, hub])
    return moved


def _calibrations(given: list[str]) -> dict[str, Path]:
    named = {}
    paths = dict.fromkeys(Path(path).expanduser().resolve() for path in given)
    for number, path in enumerate(paths, start=1):
        if not path.is_file():
            raise SetupError(f"{path}: is not a file; name one that `systemone calibrate` made")
        stem = re.sub(r"[^\w-]+", "-", path.stem, flags=re.ASCII)
        named[f"{layout.CALIBRATION}/{number}-{stem}.json"] = path
    return named


def _locate(entry: Entry) -> Path:
    folder = checkpoint.locate(entry.source)
    return encoder_files.locate(entry.source) if encoder_files.has_pooling(folder) else folder


def _copy_encoders(entries: list[Entry], folder: Path, files: dict[str, File]) -> list[Entry]:
    """Adds their files to `files`, and returns their entries in the bundle's catalog."""
    moved = []
    for number, entry in enumerate(entries, start=1):
        source, place = _locate(entry), layout.model_folder(number)
        find_licence(entry.source, source)
        files |= _copy(_model_files(source, place), folder)
        moved.append(structs.replace(entry, source=Source(folder=place), calibration=[]))
    return moved


def _model_files(source: Path, place: str = layout.MODEL) -> dict[str, Path]:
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


def _copy(sources: dict[str, Path], folder: Path) -> dict[str, File]:
    """Hashes the source bytes, so that `verify` detects a copy that the drive corrupted."""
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


def _record(
    folder: Path, entry: Entry, classifiers: BundledClassifiers, settings: Settings
) -> Recording:
    """Runs the probes on the copy, which shows that it is complete and its calibrations match."""
    copies = [str(folder / name) for name in classifiers.files]
    own_files = structs.replace(settings, calibration=[], classifier=copies)
    requests = requests_for(entry) | {f"classifier {k}": v for k, v in classifiers.probes.items()}
    defaults = PinnedSettings("auto", 1, COMPATIBILITY_LEVEL)
    serving = serving_settings(folder, entry.name, defaults, own_files)
    setup, replies = run_probes(serving, requests)
    probes = {}
    for name, reply in replies.items():
        if not isinstance(reply, SystemOneError):
            probes[name] = Probe(requests[name], reply)
        elif reply.status >= 500:  # a 4xx means that the entry does not allow this probe
            raise SetupError(f"probe `{name}`: {reply}")
    if not probes:
        raise SetupError(f"{entry.name}: refuses every probe: {next(iter(replies.values()))}")
    return Recording(setup, probes)
