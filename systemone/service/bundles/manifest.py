"""A bundle's layout, the manifest that lists its files, and the check of a folder against it."""

import datetime
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Final, Literal, TypeVar

import msgspec
import yaml
from msgspec import Meta, Struct, structs
from tqdm import tqdm

from systemone.config.settings import MIB, Dtype, Orders, ShortlistSetting
from systemone.engines.checkpoint import sha256_of
from systemone.protocol.errors import SetupError, shorten

T = TypeVar("T")

FORMAT = "systemone-bundle"
VERSION: Final = 3

MANIFEST = "manifest.json"
CATALOG = "models.yaml"
PROBES = "probes.json"
INSTALL = "INSTALL.txt"
# A marker file that exists only while the bundle is being written.
UNFINISHED = "UNFINISHED"
# The folder in which `bundle update` prepares its files. With a manifest, it is ready to apply.
UPDATE = "UPDATE"
MODEL = "model"
CALIBRATION = "calibration"
CLASSIFIER = "classifier"
ENCODER = "encoder"
WHEELS = "wheels"
# The manual and the deployment files, laid out as in a clone so that their links work.
MANUAL = "manual"

_NAME = r"\w[\w.+-]*"
ENCODER_FOLDER = re.compile(rf"{ENCODER}-[0-9a-f]+")
_MODEL = rf"({MODEL}|{ENCODER_FOLDER.pattern})"
# A sentence encoder keeps each later layer in a subfolder, such as `1_Pooling`.
_LAYER = r"\d+_\w+"
_MANUAL_FOLDER = rf"{MANUAL}(/\w+)*"
ALLOWED_FOLDER = re.compile(
    rf"{_MODEL}(/{_LAYER})?|{CALIBRATION}|{CLASSIFIER}|{WHEELS}|{_MANUAL_FOLDER}", re.ASCII
)
# The allowlist of paths. It excludes code, pickles and anything outside the folder.
ALLOWED_PATH = re.compile(
    rf"{_MODEL}/({_LAYER}/)?{_NAME}\.(safetensors|json|jinja|txt|model|md)"
    rf"|{_MODEL}/(LICEN[CS]E|NOTICE|COPYING)([\w-]|\.\d)*"
    rf"|{CALIBRATION}/{_NAME}\.json"
    rf"|{CLASSIFIER}/{_NAME}\.safetensors"
    rf"|{WHEELS}/({_NAME}\.whl|requirements\.txt)"
    rf"|{_MANUAL_FOLDER}/{_NAME}\.(md|png|yaml|service)"
    rf"|{'|'.join(map(re.escape, (CATALOG, PROBES, INSTALL)))}",
    re.ASCII,
)
MAX_DOCUMENT_BYTES = 64 * MIB
# What file systems and file managers leave on a drive. Nothing reads or imports these.
SYSTEM_FILES = {
    ".DS_Store",
    ".Spotlight-V100",
    ".Trashes",
    ".fseventsd",
    "System Volume Information",
    "Thumbs.db",
    "desktop.ini",
    "lost+found",
}
MAX_PROBLEMS_SHOWN = 20


class File(Struct, frozen=True):
    bytes: Annotated[int, Meta(ge=0)]
    sha256: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]


class PinnedSettings(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Settings that affect the answers but are not part of a catalog entry."""

    dtype: Dtype
    orders: Orders | None
    # Only in bundles of 0.1.0: 1 if its answers were computed as for version 1.
    compatibility_level: Literal[1, 2] | None = None
    allow_unsupported_checkpoint: bool = False
    shortlist: ShortlistSetting | None = None
    shortlist_encoder: str | None = None


class Manifest(Struct, frozen=True, kw_only=True):
    format: Literal["systemone-bundle"]
    version: Literal[1, 2, 3]
    created: datetime.datetime
    model: str
    # A hub id with its commit; None for a model from a folder.
    origin: str | None
    # As the model's card names it.
    licence: str | None
    backend: PinnedSettings
    files: dict[str, File]
    # Paths among `files`, in the order in which they load.
    classifiers: list[str] = []
    # The name of a cross-encoder that is served beside the model.
    reranker: str | None = None


class _FormatAndVersion(Struct):
    format: str = ""
    version: int = 0


def encoder_folder(digest: str) -> str:
    """Named by its files, so that an update never puts others where a running server read these."""
    return f"{ENCODER}-{digest[:12]}"


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    header = read_json(path, _FormatAndVersion)
    if header.format != FORMAT:
        raise SetupError(f"{path}: is not a bundle manifest; `systemone bundle create` makes one")
    if header.version > VERSION:
        raise SetupError(
            f"{path}: has version {header.version}, and this systemone reads up to {VERSION}; "
            "upgrade systemone"
        )
    manifest = read_json(path, Manifest)
    for name in manifest.files:
        if not ALLOWED_PATH.fullmatch(name):
            raise SetupError(
                f"{path}: lists {shorten(name)!r}, but a bundle holds only data, "
                "and only inside its folder; make it again with `systemone bundle create`"
            )
    for name in (CATALOG, PROBES, f"{MODEL}/config.json", *manifest.classifiers):
        if name not in manifest.files:
            raise SetupError(f"{path}: does not list {name}; copy the bundle again")
    if manifest.version == 1 or manifest.backend.compatibility_level == 1:
        # No checkpoint was refused then.
        backend = structs.replace(manifest.backend, allow_unsupported_checkpoint=True)
        return structs.replace(manifest, backend=backend)
    return manifest


def read_json(path: Path, kind: type[T]) -> T:
    try:
        if path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise SetupError(f"{path}: is over {MAX_DOCUMENT_BYTES // MIB} MiB; is it damaged?")
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=kind)
    except OSError as error:
        raise SetupError(f"{path}: cannot be read: {error.strerror}") from error
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise SetupError(
            f"{path}: is damaged, or not JSON in UTF-8 ({error}); copy it again"
        ) from error


def as_yaml(document: object) -> bytes:
    return yaml.safe_dump(document, sort_keys=False).encode()


def as_json(document: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(document)) + b"\n"


def check_integrity(folder: Path, *, wheels: bool) -> Manifest:
    """Returns the manifest of an intact bundle.

    A server reads neither the wheels nor the manual, so they are checked only with `wheels`.
    """
    if not os.path.isdir(folder):
        raise SetupError(f"{folder}: is not a folder that this user can open; check the path")
    try:
        found = dict(_walk(folder))
    except OSError as error:
        raise SetupError(f"{error.filename}: cannot be read: {error.strerror}") from error
    if UNFINISHED in found:
        raise SetupError(f"{folder}: was never finished; run `systemone bundle create` again")
    if os.path.lexists(folder / UPDATE / MANIFEST):
        raise SetupError(f"{folder}: its update was cut short; run `systemone bundle update` on it")
    found.pop(UPDATE, None)  # nothing in it is used yet
    if not found.pop(MANIFEST, False):
        raise SetupError(
            f"{folder}: has no {MANIFEST}; copy the whole bundle, "
            "or make one with `systemone bundle create`"
        )
    manifest = read_manifest(folder)
    if not wheels:  # an operator may edit a deployment file where it lies
        found = {name: it for name, it in found.items() if not name.startswith(f"{MANUAL}/")}
    problems = dict.fromkeys(found.keys() - manifest.files, "is not in the manifest; remove it")
    wanted = {
        name: file
        for name, file in manifest.files.items()
        if wheels or not name.startswith((f"{WHEELS}/", f"{MANUAL}/"))
    }
    with progress_bar("Checking", sum(file.bytes for file in wanted.values())) as bar:
        for name, file in wanted.items():
            if name not in found:
                problems[name] = "is missing; copy it again"
            elif found[name] and (problem := _file_problem(folder / name, file, bar)):
                problems[name] = problem
    problems |= {
        name: "is a link, a device or an unexpected folder; a bundle holds plain files only"
        for name, plain in found.items()
        if not plain
    }
    if problems:
        lines = [f"{name}: {problem}" for name, problem in sorted(problems.items())]
        if (more := len(lines) - MAX_PROBLEMS_SHOWN) > 0:
            lines[MAX_PROBLEMS_SHOWN:] = [f"and {more} more"]
        raise SetupError("\n  ".join([f"{folder}: does not match its manifest", *lines]))
    return manifest


def is_system_file(name: str) -> bool:
    # macOS puts a `._` file beside each file on a USB drive.
    return name in SYSTEM_FILES or name.startswith("._")


def progress_bar(title: str, total_bytes: int) -> "tqdm[None]":
    """Drawn on a terminal only."""
    return tqdm(desc=title, total=total_bytes, unit="B", unit_scale=True, disable=None, leave=False)  # type: ignore[return-value]


def _walk(folder: Path, within: str = "") -> Iterator[tuple[str, bool]]:
    """Each path, and whether it is a plain file. No link is followed."""
    for item in list(os.scandir(folder)):
        name = within + item.name
        if ALLOWED_FOLDER.fullmatch(name) and item.is_dir(follow_symlinks=False):
            yield from _walk(folder / item.name, f"{name}/")
        elif not is_system_file(item.name):
            yield name, item.is_file(follow_symlinks=False)


def _file_problem(path: Path, listed: File, bar: "tqdm[None]") -> str | None:
    try:
        if (size := path.stat().st_size) != listed.bytes:
            return f"has {size:,} bytes, not {listed.bytes:,}; copy it again, unchanged"
        if sha256_of(path, bar.update) != listed.sha256:
            return "has a different SHA-256 from the manifest's; copy it again, unchanged"
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    return None
