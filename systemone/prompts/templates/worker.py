"""The process that renders templates. It reads one JSON line and writes one, until its input ends.

Jinja's sandbox keeps a template away from Python's internals. The kernel bounds its CPU time and
memory, which covers long operations in C too. To start quickly, this imports nothing of systemone.
"""

import bisect
import json
import re
import resource
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from jinja2 import StrictUndefined, Template, Undefined, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

MAX_MEMORY_BYTES = 512 << 20


class Refusal(Exception):
    """The template's own `refuse(message)`."""


def refuse(message: object) -> NoReturn:
    raise Refusal(message)


def to_json(value: Any, indent: int | None = None, compact: bool = False) -> str:
    separators = (",", ":") if compact else None
    return json.dumps(value, ensure_ascii=False, indent=indent, separators=separators)


def outline(value: Any) -> Iterator[str]:
    """The lines of a value as `key: value` and `- item`, two spaces a level."""
    if not value or not isinstance(value, dict | list):
        yield "" if value == "" else str(value)
    elif isinstance(value, list):
        for item in value:
            for number, line in enumerate(outline(item)):
                yield ("  " if number else "- ") + line
    else:
        for key, item in value.items():
            if item and isinstance(item, dict | list):
                yield f"{key}:"
                yield from (f"  {line}" for line in outline(item))
            else:
                yield f"{key}: {item}"


FILTERS: dict[str, Callable[..., str]] = {
    "json": to_json,
    "describe": lambda value: value if isinstance(value, str) else to_json(value),
    "text": lambda value: value if isinstance(value, str) else to_json(value, compact=True),
    "outline": lambda value: "\n".join(outline(value)),
}


def mark(node: nodes.Node, markers: dict[str, str], pattern: re.Pattern[str]) -> None:
    """Marks the control tokens that a template prints, but not those it searches or replaces."""
    if isinstance(node, nodes.TemplateData):
        node.data = pattern.sub(lambda found: markers[found[0]], node.data)
    elif isinstance(node, nodes.Const) and isinstance(node.value, str):
        node.value = pattern.sub(lambda found: markers[found[0]], node.value)
    elif not isinstance(node, nodes.Test | nodes.Compare):
        arguments = ("args", "kwargs") if isinstance(node, nodes.Filter | nodes.Call) else ()
        for child in node.iter_child_nodes(exclude=arguments):
            mark(child, markers, pattern)


def shared_length(first: str, second: str) -> int:
    lengths = range(1, min(len(first), len(second)) + 1)
    return bisect.bisect_left(lengths, True, key=lambda n: not second.startswith(first[:n]))


class Renderer:
    def __init__(self) -> None:
        self._jinja = ImmutableSandboxedEnvironment(
            keep_trailing_newline=True, undefined=StrictUndefined
        )
        self._jinja.filters.update({name: self._cached(name) for name in FILTERS})
        self._jinja.tests["matching"] = lambda value, pattern: bool(
            isinstance(value, str) and re.search(pattern, value)
        )
        del self._jinja.globals["lipsum"], self._jinja.filters["random"]  # they are not repeatable
        self._turns: list[Template] = []
        self._state_text: Template | None = None
        self._state: Any = None
        self._filtered: dict[str, str] = {}

    def compile(
        self, turns: list[str], state_text: str | None, markers: dict[str, str], boundary: str
    ) -> list[str]:
        """Returns the variables that the templates read, such as `state` and `question.type`."""
        longest_first = sorted(markers, key=len, reverse=True)
        pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        trees = [self._jinja.parse(source) for source in (*turns, state_text or "")]
        used: set[str] = set()
        for tree in trees:
            used |= meta.find_undeclared_variables(tree)
            for access in tree.find_all(nodes.Getattr):
                if isinstance(access.node, nodes.Name) and access.node.name == "question":
                    used.add(f"question.{access.attr}")
            mark(tree, markers, pattern)
        functions = {"refuse": refuse, "boundary": lambda: boundary}
        *self._turns, last = (self._jinja.from_string(tree, functions) for tree in trees)
        self._state_text = None if state_text is None else last
        return sorted(used)

    def render(
        self, variables: dict[str, Any], questions: list[Any], labels: Any, max_characters: int
    ) -> dict[str, Any]:
        """A turn comes back as the length that it shares with the one before, and the rest."""

        def labels_for(kind: str, count: int) -> Any:
            return next(texts[:count] for upto, texts in labels[kind] if count <= upto)

        def bounded(template: Template, more: dict[str, Any]) -> str:
            text = template.render(variables, labels_for=labels_for, **more)
            if len(text) > max_characters:
                raise OverflowError(f"its output is over {max_characters:,} characters")
            return text

        self._state, self._filtered = variables["state"], {}
        variables["state_text"] = self._state_text and bounded(self._state_text, {})
        results: list[Any] = []
        previous = [""] * len(self._turns)
        for question in questions:
            try:
                turns = [bounded(template, question) for template in self._turns]
            except Exception as error:
                results.append(describe(error))
                continue
            shared = map(shared_length, previous, turns)
            results.append([(n, turn[n:]) for n, turn in zip(shared, turns, strict=True)])
            previous = turns
        return {"state_text": variables["state_text"], "questions": results}

    def try_chat_template(
        self, source: str, variables: dict[str, Any], max_characters: int
    ) -> bool:
        """Whether it stays within the limits. transformers reports its other errors."""
        jinja = self._jinja.overlay(undefined=Undefined, extensions=["jinja2.ext.loopcontrols"])
        jinja.filters = jinja.filters | {"tojson": lambda value, **_: to_json(value)}
        source = re.sub(r"\{%[-+]?\s*(end)?generation\s*[-+]?%\}", "", source)
        try:
            text = jinja.from_string(source).render(variables, strftime_now=str)
        except Exception as error:
            return not isinstance(error, MemoryError)
        return len(text) <= max_characters

    def _cached(self, name: str) -> Callable[..., str]:
        """The state is formatted once for all of a request's questions."""

        def apply(value: Any, *arguments: Any, **keywords: Any) -> str:
            if value is not self._state:
                return FILTERS[name](value, *arguments, **keywords)
            if (key := repr((name, arguments, keywords))) not in self._filtered:
                self._filtered[key] = FILTERS[name](value, *arguments, **keywords)
            return self._filtered[key]

        return apply


def describe(error: Exception) -> str:
    if isinstance(error, Refusal):
        return f"refuses it: {str(error)[:200]}"
    if isinstance(error, MemoryError):
        return f"needs over {MAX_MEMORY_BYTES >> 20} MiB of memory"
    return f"failed: {type(error).__name__}: {str(error)[:200]}"


def main() -> None:
    if sys.platform == "linux":  # macOS refuses this limit
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    renderer = Renderer()
    for line in sys.stdin.buffer:
        method, arguments, seconds = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)  # its signal ends the process
        try:
            reply = {"result": getattr(renderer, method)(**arguments)}
            data = json.dumps(reply, ensure_ascii=False).encode()
        except Exception as error:
            data = json.dumps({"error": describe(error)}).encode()
        signal.setitimer(signal.ITIMER_PROF, 0)
        sys.stdout.buffer.write(data + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
