"""Strict JSON checks: no duplicate keys, deep nesting, non-finite numbers or lone surrogates.

msgspec lets a repeated key win and nests without bound, so the standard library's parser, which
can keep every pair, reads the body first.
"""

import json
import math
import re
import sys
from collections.abc import Collection
from typing import Any, TypeVar

import msgspec

from systemone.protocol.errors import SystemOneError, invalid
from systemone.protocol.messages import suggest, syntax_hint
from systemone.protocol.schema import MAX_DEPTH

T = TypeVar("T")

BOM = b"\xef\xbb\xbf"
SURROGATE = re.compile("[\ud800-\udfff]")


class Pairs(list[tuple[str, Any]]):
    """A JSON object with all of its keys, repeated ones too."""


# Every number is read as a double, where one that overflows shows as infinity.
_parser = json.JSONDecoder(object_pairs_hook=Pairs, parse_int=float)
_members = msgspec.json.Decoder(dict[str, msgspec.Raw])


def parse_object(body: bytes, unchecked: str | None = None) -> Pairs:
    """Parse a body that must be one JSON object, or refuse it with the path of the error.

    The member named `unchecked` is left for the caller to pass to `check_member`.
    """
    try:
        tree = _parser.decode(body.decode())
    except UnicodeDecodeError as error:
        raise invalid("body", f"byte {error.start} is not UTF-8; send JSON in UTF-8") from error
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise invalid("body", f"is not valid JSON: {_cause(error)} ({where})") from error
    except RecursionError as error:
        raise _too_deep("body") from error
    if not isinstance(tree, Pairs):
        raise invalid("body", "must be a JSON object")
    checked = tree
    if unchecked is not None:
        checked = Pairs((key, None if key == unchecked else value) for key, value in tree)
    _check(checked, [], escapes=b"\\u" in body)
    return tree


def check_member(name: str, node: Any) -> None:
    _check(Pairs([(name, node)]), [], escapes=True)


def members(body: bytes) -> dict[str, msgspec.Raw]:
    """A large object's members, unparsed, so that they can be measured before they are built."""
    return decode_shallow(body, _members)


def decode_shallow(body: bytes, decoder: msgspec.json.Decoder[T]) -> T:
    """What a decoder of `Raw` members takes from an object that has not been validated."""
    try:
        return decoder.decode(body)
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise invalid("body", f"is not a valid JSON object: {error}") from error
    except RecursionError as error:
        raise _too_deep("body") from error


def as_object(node: Any) -> dict[str, Any]:
    """A node of a parsed body as a dict. A non-object gives {}; the typed decoder refuses it."""
    return dict(node) if isinstance(node, Pairs) else {}


def refuse_unknown(within: str, keys: Collection[str], known: Collection[str]) -> None:
    for key in keys:
        if key not in known:
            raise invalid(within + key, f"is an unknown key; {suggest(key, known)}")


def _cause(error: json.JSONDecodeError) -> str:
    found = error.doc[error.pos : error.pos + 3]
    if found[:1] in ("]", "}") and error.doc[: error.pos].rstrip().endswith(","):
        return "it has a comma after the last item; remove it"
    return syntax_hint(found.replace("#", "//")) or error.msg


def _check(node: list[Any], path: list[str | int], escapes: bool) -> None:
    if len(path) >= MAX_DEPTH:
        raise _too_deep(_place(path))
    is_object = isinstance(node, Pairs)
    if is_object and (escapes or len(dict(node)) < len(node)):
        _check_keys(node, path, escapes)
    for step, value in node if is_object else enumerate(node):
        if isinstance(value, str):
            if escapes and SURROGATE.search(value):
                raise _lone_surrogate([*path, step])
        elif isinstance(value, list):
            path.append(step)
            _check(value, path, escapes)
            path.pop()
        elif isinstance(value, float) and not math.isfinite(value):
            largest = f"{sys.float_info.max:.1e}"
            raise invalid(_place([*path, step]), f"use a finite number, at most {largest} in size")


def _check_keys(pairs: list[tuple[str, Any]], path: list[str | int], escapes: bool) -> None:
    seen = set()
    for key, _ in pairs:
        if escapes and SURROGATE.search(key):
            raise _lone_surrogate(path)
        if key in seen:
            raise invalid(_place([*path, key]), "is a duplicate key; give it once")
        seen.add(key)


def _place(path: list[str | int]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".") or "body"


def _too_deep(place: str) -> SystemOneError:
    return invalid(place, f"is nested more than {MAX_DEPTH} levels deep; flatten it")


def _lone_surrogate(path: list[str | int]) -> SystemOneError:
    return invalid(_place(path), "holds a lone surrogate; send both halves of the character")
