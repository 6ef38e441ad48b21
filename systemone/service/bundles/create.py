"""Makes a bundle: copies the model, records its answers, adds wheels and writes the manifest."""

import datetime
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import cast

import msgspec
from msgspec import structs

from systemone.config.atomic import sync, write_file
from systemone.config.catalog import Entry, Source, load_catalog
from systemone.config.settings import Dtype, Settings
from systemone.engines import checkpoint
from systemone.engines.checkpoint_format import find_format
from systemone.engines.identity import ANSWER_ARGUMENTS
from systemone.prompts.templates.spec import read_json_object
from systemone.protocol.errors import SetupError
from systemone.service.bundles import manifest as layout
from systemone.service.bundles.contents import (
    BundledClassifiers,
    BundledEncoders,
    calibration_files,
    collect_classifiers,
    collect_encoders,
    copy_encoders,
    copy_files,
    encoders_needed,
    find_licence,
    locate,
    model_files,
    split_calibrations,
    with_rerank_task,
    write_documents,
)
from systemone.service.bundles.install import Wheels, manual_files
from systemone.service.bundles.loading import Bundle, check_entry, serving_settings
from systemone.service.bundles.manifest import (
    File,
    Manifest,
    PinnedSettings,
    as_json,
    as_yaml,
    is_system_file,
)
from systemone.service.bundles.probes import Recording, record_probes, requests_for
from systemone.service.heads import encoder_entry

FILES = (layout.MANIFEST, layout.CATALOG, layout.PROBES, layout.INSTALL)


def create(
    model: str,
    folder: Path,
    settings: Settings,
    wheels: Wheels | None = None,
    reranker: str | None = None,
) -> Bundle:
    folder = folder.expanduser().resolve()
    known = load_catalog(settings.catalog)
    listed = known.find(model)
    classifiers = collect_classifiers(settings.classifier)
    beside = collect_encoders(listed, reranker, settings.backend, known)
    listed_files = beside.entries[beside.reranker].calibration if beside.reranker else []
    calibrations = calibration_files([*listed.calibration, *listed_files, *settings.calibration])
    needed = encoders_needed(calibrations.values(), classifiers.files.values())
    of_model, of_reranker = split_calibrations(calibrations, beside.reranker)
    entry = _bundled_entry(listed, settings, of_model)
    check_entry(entry)
    with output_folder(folder):
        source = locate(listed)
        licence, entry = find_licence(listed.source, source), with_rerank_task(entry, source)
        if (source / "head.pt").exists():  # a pickle is not copied, so the copy would pass
            find_format(entry, source, read_json_object(source / "config.json"), settings.backend)
        files = copy_files(model_files(source) | calibrations, folder)
        others = (beside.entries | {it.name: encoder_entry(it, known) for it in needed}).values()
        encoders = copy_encoders([it for it in others if it.name != entry.name], folder, files)
        entries = [
            structs.replace(it, calibration=of_reranker) if it.name == beside.reranker else it
            for it in (entry, *encoders)
        ]
        files |= copy_files(classifiers.files | manual_files(), folder)
        catalog = {"models": msgspec.to_builtins(entries)}
        files |= write_documents({layout.CATALOG: as_yaml(catalog)}, folder)

        recording = _record(folder, entry, classifiers, beside, settings)
        files |= write_documents({layout.PROBES: as_json(recording)}, folder)
        for path in wheels.write(folder) if wheels else ():
            file = File(path.stat().st_size, checkpoint.sha256_of(path))
            files[path.relative_to(folder).as_posix()] = file

        dtype = cast(Dtype, recording.setup.precision.partition("+")[0])
        manifest = Manifest(
            format="systemone-bundle",
            version=layout.VERSION,
            created=datetime.datetime.now(datetime.UTC).replace(microsecond=0),
            model=entry.name,
            origin=listed.source.hub and f"{listed.source.hub}@{source.name}",
            licence=licence,
            backend=PinnedSettings(
                dtype,
                settings.backend.orders,
                allow_unsupported_checkpoint=settings.backend.allow_unsupported_checkpoint,
                shortlist=settings.backend.shortlist,
                shortlist_encoder=beside.shortlist_encoder,
            ),
            files=dict(sorted(files.items())),
            classifiers=list(classifiers.files),
            reranker=beside.reranker,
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


def _record(
    folder: Path,
    entry: Entry,
    classifiers: BundledClassifiers,
    beside: BundledEncoders,
    settings: Settings,
) -> Recording:
    """Runs the probes on the copy, which shows that it is complete and its calibrations match."""
    copies = [str(folder / name) for name in classifiers.files]
    backend = structs.replace(settings.backend, shortlist_encoder=beside.shortlist_encoder)
    own_files = structs.replace(settings, calibration=[], classifier=copies, backend=backend)
    defaults = PinnedSettings("auto", None)
    models = [entry.name, *filter(None, [beside.reranker])]
    serving = serving_settings(folder, models, defaults, own_files)
    return record_probes(serving, requests_for(entry) | classifiers.probes | beside.probes)


@contextmanager
def output_folder(folder: Path) -> Iterator[None]:
    """Marks it unfinished until the end.

    An error removes what was written. After a kill, the marker lets the next run clean up.
    """
    marker, is_new = folder / layout.UNFINISHED, not os.path.exists(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        ours = {marker.name, *_folders(folder), *FILES} if marker.exists() else set()
        if unexpected := {name for name in os.listdir(folder) if not is_system_file(name)} - ours:
            raise SetupError(f"{folder}: holds {min(unexpected)}; give --out a new or empty folder")
        with marker.open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SetupError(f"{folder}: another run is writing it; wait for that") from None
            try:
                _clear(folder)
                yield
                _flush(folder)
            except BaseException:
                _clear(folder)
                marker.unlink()
                if is_new:
                    with suppress(OSError):
                        folder.rmdir()
                raise
            marker.unlink()
            sync(folder)
    except OSError as error:
        raise SetupError(
            f"{error.filename or folder}: {error.strerror}; no bundle was made"
        ) from error


def _folders(folder: Path) -> list[str]:
    return [name for name in os.listdir(folder) if layout.ALLOWED_FOLDER.fullmatch(name)]


def _clear(folder: Path) -> None:
    for name in FILES:
        (folder / name).unlink(missing_ok=True)
    for name in _folders(folder):
        shutil.rmtree(folder / name)


def _flush(folder: Path) -> None:
    """Syncs every file, since a USB drive is often unplugged as soon as the command ends."""
    for name in (*_folders(folder), *FILES):
        if (path := folder / name).exists():
            for item in [*path.rglob("*"), path]:
                sync(item)
