"""Makes a bundle: copies the model, records its answers, adds wheels and writes the manifest."""

import datetime
from pathlib import Path
from typing import cast

import msgspec
from msgspec import structs

from systemone.config.atomic import write_file
from systemone.config.catalog import Entry, Source, load_catalog
from systemone.config.settings import Dtype, Settings
from systemone.engines import checkpoint
from systemone.engines.checkpoint_format import find_format
from systemone.engines.identity import ANSWER_ARGUMENTS
from systemone.prompts.templates.spec import read_json_object
from systemone.service.bundles import manifest as layout
from systemone.service.bundles.classifiers import BundledClassifiers, collect_classifiers
from systemone.service.bundles.copying import (
    calibration_files,
    copy_encoders,
    copy_files,
    locate,
    model_files,
    write_documents,
)
from systemone.service.bundles.encoders import (
    BundledEncoders,
    collect_encoders,
    split_calibrations,
    with_rerank_task,
)
from systemone.service.bundles.licence import find_licence
from systemone.service.bundles.loading import Bundle, serving_settings
from systemone.service.bundles.manifest import File, Manifest, PinnedSettings, as_json, as_yaml
from systemone.service.bundles.output_folder import output_folder
from systemone.service.bundles.probes import Recording, requests_for
from systemone.service.bundles.runner import record_probes
from systemone.service.bundles.safety import check_entry
from systemone.service.bundles.wheels import Wheels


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
    classifiers = collect_classifiers(settings.classifier, known)
    beside = collect_encoders(reranker, settings.backend, known)
    listed_files = beside.entries[beside.reranker].calibration if beside.reranker else []
    calibrations = calibration_files([*listed.calibration, *listed_files, *settings.calibration])
    of_model, of_reranker = split_calibrations(calibrations, beside.reranker)
    entry = _bundled_entry(listed, settings, of_model)
    check_entry(entry)
    with output_folder(folder):
        source = locate(listed)
        licence, entry = find_licence(listed.source, source), with_rerank_task(entry, source)
        if (source / "head.pt").exists():  # a pickle is not copied, so the copy would pass
            find_format(entry, source, read_json_object(source / "config.json"), settings.backend)
        files = copy_files(model_files(source) | calibrations, folder)
        others = (beside.entries | classifiers.encoders).values()
        encoders = copy_encoders([it for it in others if it.name != entry.name], folder, files)
        entries = [
            structs.replace(it, calibration=of_reranker) if it.name == beside.reranker else it
            for it in (entry, *encoders)
        ]
        files |= copy_files(classifiers.files, folder)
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
            version=2,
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
    defaults = PinnedSettings("auto", 1)
    models = [entry.name, *filter(None, [beside.reranker])]
    serving = serving_settings(folder, models, defaults, own_files)
    return record_probes(serving, requests_for(entry) | classifiers.probes | beside.probes)
