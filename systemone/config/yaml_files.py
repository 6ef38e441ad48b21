"""Reads hand-edited YAML and JSON files: settings and catalogs into structs, questions as JSON."""

import datetime
import re
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import msgspec
import yaml
from msgspec import inspect

from systemone.protocol.errors import SetupError
from systemone.protocol.messages import locate, suggest, syntax_hint

T = TypeVar("T")

BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}
PASTED_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u3000]")
LINE_CONTENT = re.compile(r"[^ \r\n][^\r\n]*")
# With every alias written out, counting each value as its characters and `VALUE_BYTES`.
MAX_EXPANDED_BYTES, VALUE_BYTES = 16 << 20, 16
TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        _expanded_size(node, {})
        return super().construct_document(node)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Refuses a repeated key, which would silently undo the first."""
        node, seen = super().compose_mapping_node(anchor), set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise _error(f"`{key.value}` is given twice; keep one", key)
            seen.add(key.value)
        return node


class _JsonLoader(_Loader):
    """Types plain values as JSON does, so `no`, `007`, `12:30` and `2026-03-04` stay text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        self.flatten_mapping(node)
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                key.tag = f"{TAG}str"  # as in `true:` and `1:`
        return super().construct_mapping(node, deep)


for _name, _pattern in {
    "null": "|~|null|Null|NULL",
    "bool": "true|True|TRUE|false|False|FALSE",
    "float": r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?",
    "merge": "<<",
}.items():
    _JsonLoader.add_implicit_resolver(TAG + _name, re.compile(rf"(?:{_pattern})\Z"), None)
# A number stays as it was written.
_JsonLoader.add_constructor(f"{TAG}float", lambda _, node: msgspec.Raw(node.value))


class _TextReader(yaml.reader.Reader):
    def check_printable(self, data: str) -> None:
        """Left to the parser, since JSON allows characters that YAML does not."""


def read_yaml(path: Path, kind: type) -> dict[str, Any]:
    """The file's tree, normalized for `kind` but not yet validated against it."""
    loaded = parse_yaml(_read_text(path), path)
    try:
        tree: dict[str, Any] = normalize(loaded, inspect.type_info(kind), "")
    except SetupError as error:
        raise SetupError(f"{path}: {error}") from error
    return tree


def read_as_json(path: Path) -> bytes:
    """A file is YAML unless it is named `.json`, or has another extension and begins with `{`."""
    text, suffix = _read_text(path), path.suffix.lower()
    if suffix == ".json" or (suffix not in (".yaml", ".yml") and text.lstrip().startswith("{")):
        return text.encode()
    try:
        return msgspec.json.encode(parse_yaml(text, path, _JsonLoader))
    except (TypeError, UnicodeError, RecursionError) as error:
        raise SetupError(f"{path}: holds a value that JSON cannot: {error}") from error


def parse_yaml(text: str, source: Path | str, loader: type[_Loader] = _Loader) -> Any:
    try:
        return yaml.load(_with_plain_spaces(text), loader)
    except yaml.MarkedYAMLError as error:
        where = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        details = syntax_hint(text) or str(error).replace('in "<unicode string>", ', "")
        raise SetupError(f"{source}{where}: is not valid YAML: {details}") from error
    except RecursionError as error:
        raise SetupError(f"{source}: is nested too deeply, or an alias contains itself") from error
    except (yaml.YAMLError, ValueError) as error:
        raise SetupError(f"{source}: is not valid YAML: {error}") from error


def _read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
        return str(_TextReader(content).prefix(len(content) + 1)).strip("\ufeff\0")
    except OSError as error:
        raise SetupError(f"{path}: cannot be read: {error.strerror}") from error
    except yaml.reader.ReaderError as error:
        raise SetupError(f"{path}: is not text in UTF-8; save it as UTF-8") from error


def _expanded_size(node: yaml.Node, known: dict[yaml.Node, int]) -> int:
    """Refuses aliases of aliases, with which a few lines expand to gigabytes."""
    if isinstance(node, yaml.ScalarNode):
        return VALUE_BYTES + len(node.value)
    if node not in known:
        is_mapping = isinstance(node, yaml.MappingNode)
        children = [it for pair in node.value for it in pair] if is_mapping else node.value
        known[node] = VALUE_BYTES + sum(_expanded_size(child, known) for child in children)
    if known[node] > MAX_EXPANDED_BYTES:
        raise _error(f"with its aliases, it is over {MAX_EXPANDED_BYTES >> 20} MiB", node)
    return known[node]


def _error(problem: str, node: yaml.Node) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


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
        sections = (it for it in kind.types if isinstance(it, inspect.StructType))
        kind = next(sections, kind.types[0]) if isinstance(value, dict) else kind.types[0]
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
