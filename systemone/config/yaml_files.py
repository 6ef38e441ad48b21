"""Reads hand-edited YAML files, such as settings and catalogs, into typed structs."""

import datetime
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml
from msgspec import inspect

from systemone.protocol.errors import SetupError
from systemone.protocol.messages import locate, suggest

T = TypeVar("T")

BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, which would silently undo the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"`{key.value}` is given twice; keep one", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_yaml(path: Path, kind: type) -> dict[str, Any]:
    """The file's tree, normalized for `kind` but not yet validated against it."""
    try:
        with path.open("rb") as file:
            tree: dict[str, Any] = normalize(yaml.load(file, _Loader), inspect.type_info(kind), "")
    except OSError as error:
        raise SetupError(f"{path}: cannot be read: {error.strerror}") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise SetupError(f"{path}: is not valid YAML in UTF-8: {error}") from error
    except SetupError as error:
        raise SetupError(f"{path}: {error}") from error
    return tree


def normalize(value: Any, kind: inspect.Type, place: str) -> Any:
    """Accepts unambiguous variations: letter case, dashes, or one item in place of a list."""
    if isinstance(kind, inspect.UnionType):
        kind = kind.types[0]  # the only unions here are `X | None`
    match kind, value:
        case inspect.StructType(), _:
            return _normalize_section({} if value is None else value, kind, place)
        case inspect.ListType(), list():
            return [
                normalize(item, kind.item_type, f"{place}[{i}]") for i, item in enumerate(value)
            ]
        case inspect.ListType(), str():
            items = [item.strip() for item in value.split(",")]
            return normalize([item for item in items if item], kind, place)
        case inspect.LiteralType(), _:
            word = str(value).strip().lower()
            if word not in kind.values:
                known = ", ".join(map(str, kind.values))
                raise SetupError(f"{place}: `{value}` is unknown; use one of: {known}")
            return word
        case inspect.DateType(), _:
            try:
                return datetime.date.fromisoformat(str(value).strip())
            except ValueError:
                raise SetupError(f"{place}: write `{value}` as YYYY-MM-DD") from None
        case inspect.BoolType(), str():
            return BOOLEANS.get(value.strip().lower(), value.strip())
    return value


def _normalize_section(section: Any, kind: inspect.StructType, place: str) -> dict[str, Any]:
    fields = {field.name: field.type for field in kind.fields}
    if not isinstance(section, dict):
        where = place or "the top level"
        raise SetupError(f"{where}: expected `name: value` lines, of: {', '.join(fields)}")
    normalized = {}
    for key, value in section.items():
        name = str(key).strip().lower().replace("-", "_")
        inner = f"{place}.{name}".lstrip(".")
        if name not in fields:
            raise SetupError(f"{inner}: is unknown; {_hint(name, kind)}")
        if name in normalized:
            raise SetupError(f"{inner}: is given twice; keep one")
        if value is not None:  # an empty value keeps the default
            normalized[name] = normalize(value, fields[name], inner)
    return normalized


def _hint(name: str, kind: inspect.StructType) -> str:
    for field in kind.fields:
        if isinstance(field.type, inspect.StructType):
            for inner in field.type.fields:
                if name in (inner.name, f"{field.name}.{inner.name}"):
                    return f"write `{inner.name}:` indented under `{field.name}:`"
    return suggest(name, [field.name for field in kind.fields])


def convert(tree: Any, kind: type[T], source: str) -> T:
    try:
        return msgspec.convert(tree, kind, strict=False)
    except msgspec.ValidationError as error:
        raise SetupError(": ".join(filter(None, [source, *locate(error)]))) from error
