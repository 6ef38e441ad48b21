"""Converts a YAML file to JSON, for input whose schema is JSON's, such as a file of questions."""

import re
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import yaml

from systemone.config.yaml_files import UniqueKeyLoader, load_yaml
from systemone.protocol.errors import SetupError

_TAG = "tag:yaml.org,2002:"


class _JsonLoader(UniqueKeyLoader):
    """Types plain values as JSON does, so `no`, `007`, `12:30` and `2026-03-04` stay text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != f"{_TAG}merge":
                key.tag = f"{_TAG}str"  # as in `true:` and `1:`
        return super().construct_mapping(node, deep)


for _name, _pattern in {
    "null": "|~|null|Null|NULL",
    "bool": "true|True|TRUE|false|False|FALSE",
    "float": r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?",
    "merge": "<<",
}.items():
    _JsonLoader.add_implicit_resolver(_TAG + _name, re.compile(rf"(?:{_pattern})\Z"), None)
# A number stays as it was written.
_JsonLoader.add_constructor(f"{_TAG}float", lambda _, node: msgspec.Raw(node.value))


def yaml_as_json(path: Path, content: bytes) -> bytes:
    try:
        return msgspec.json.encode(load_yaml(path, content, _JsonLoader))
    except (TypeError, UnicodeError, RecursionError) as error:
        raise SetupError(f"{path}: holds a value that JSON cannot: {error}") from error
