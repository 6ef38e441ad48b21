"""Reads hand-edited YAML files, such as settings and catalogs, into typed structs."""

import datetime
import json
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml
from msgspec import inspect

from systemone.protocol.errors import SetupError
from systemone.protocol.messages import locate, suggest

T = TypeVar("T")

BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}
PASTED_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u3000]")
LINE_CONTENT = re.compile(r"[^ \r\n][^\r\n]*")


class UniqueKeyLoader(yaml.SafeLoader):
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
        loaded = load_yaml(path, path.read_bytes(), UniqueKeyLoader)
    except OSError as error:
        raise SetupError(f"{path}: cannot be read: {error.strerror}") from error
    try:
        tree: dict[str, Any] = normalize(loaded, inspect.type_info(kind), "")
    except SetupError as error:
        raise SetupError(f"{path}: {error}") from error
    return tree


def load_yaml(path: Path, content: bytes, loader: type[UniqueKeyLoader]) -> Any:
    try:
        return yaml.load(_with_plain_spaces(content.decode(json.detect_encoding(content))), loader)
    except yaml.MarkedYAMLError as error:
        where = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        details = str(error).replace('in "<unicode string>", ', "")
        raise SetupError(f"{path}{where}: is not valid YAML: {details}") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise SetupError(f"{path}: is not valid YAML in UTF-8: {error}") from error


def _with_plain_spaces(text: str) -> str:
    """Text pasted from a web page has no-break spaces, which YAML does not treat as spaces.

    They become plain spaces in indentation and between tokens, and stay as they are inside values.
    """
    plain = PASTED_SPACE.sub(" ", text)
    if plain == text:
        return text
    characters = list(plain)
    for token in yaml.scan(plain, yaml.SafeLoader):
        if isinstance(token, yaml.ScalarToken):
            for line in LINE_CONTENT.finditer(plain, token.start_mark.index, token.end_mark.index):
                characters[line.start() : line.end()] = text[line.start() : line.end()]
    return "".join(characters)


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
