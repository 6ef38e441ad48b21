"""Fills the settings from a YAML file, `SYSTEMONE_*` variables and flags, the later winning."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import inspect

from systemone.config.settings import Settings
from systemone.config.yaml_files import convert, normalize, parse_yaml, read_yaml
from systemone.protocol.errors import SetupError
from systemone.protocol.messages import suggest

PREFIX = "SYSTEMONE_"
# The file itself, the client's key, and what Kubernetes sets for a Service named systemone.
NOT_SETTINGS = re.compile(r"CONFIG|API_KEY|(.*_)?(SERVICE_(HOST|PORT.*)|PORT_\d+_.*)")
# In a file, these are relative to the file.
PATHS = [
    "catalog",
    "bundle",
    "calibration",
    "classifier",
    "data_dir",
    "server.ssl_certfile",
    "server.ssl_keyfile",
]


def leaves(
    kind: inspect.Type | None = None, within: str = ""
) -> Iterator[tuple[str, inspect.Type]]:
    """Every setting's dotted name and type."""
    kind = kind or inspect.type_info(Settings)
    if isinstance(kind, inspect.StructType):
        for field in kind.fields:
            yield from leaves(field.type, f"{within}.{field.name}".lstrip("."))
    else:
        yield within, kind


def load_settings(
    file: str | os.PathLike[str] | None = None, flags: Mapping[str, Any] | None = None
) -> Settings:
    """`flags` has dotted names; a value of None is a flag that was not given."""
    file = file or os.environ.get(PREFIX + "CONFIG")
    values = _from_file(Path(file).expanduser()) if file else {}
    values |= _from_environment()
    kinds = dict(leaves())
    for name, value in (flags or {}).items():
        if value is not None:
            values[name] = normalize(value, kinds[name], name)
    return _build(values, source="")


def data_folder(settings: Settings) -> Path:
    base = os.environ.get("XDG_DATA_HOME", "")
    default = Path(base if os.path.isabs(base) else "~/.local/share", "systemone")
    return Path(os.path.expanduser(settings.data_dir or default)).absolute()


def _from_file(path: Path) -> dict[str, Any]:
    tree = read_yaml(path, Settings)
    convert(tree, Settings, str(path))
    values = {}
    for name, _ in leaves():
        section, _, key = name.rpartition(".")
        if key in (branch := tree.get(section, {}) if section else tree):
            values[name] = branch[key]
    for name in values.keys() & PATHS:
        values[name] = _relative_to(path, values[name])
    if "model" in values:
        values["model"] = [
            folder if os.path.isdir(folder := _relative_to(path, model)) else model
            for model in values["model"]
        ]
    return values


def _relative_to(file: Path, relative: Any) -> Any:
    if isinstance(relative, list):
        return [_relative_to(file, item) for item in relative]
    return str(file.absolute().parent / Path(relative).expanduser())


def _from_environment() -> dict[str, Any]:
    known = {PREFIX + name.upper().replace(".", "_"): (name, kind) for name, kind in leaves()}
    values = {}
    for variable, text in os.environ.items():
        spelling = variable.upper().replace("__", "_")
        if not spelling.startswith(PREFIX) or not text.strip() or text.startswith("tcp://"):
            continue
        if NOT_SETTINGS.fullmatch(spelling.removeprefix(PREFIX)):
            continue
        if spelling not in known:
            raise SetupError(f"{variable}: is not a setting; {suggest(spelling, known)}")
        name, kind = known[spelling]
        text = text.strip()
        value = parse_yaml(text, variable) if text[0] in "[{" else text
        values[name] = normalize(value, kind, variable)
        _build({name: values[name]}, source=variable)
    return values


def _build(values: Mapping[str, Any], source: str) -> Settings:
    tree: dict[str, Any] = {}
    for name, value in values.items():
        section, _, key = name.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[key] = value
    return convert(tree, Settings, source)
