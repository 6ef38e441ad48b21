"""A rewritten text that knows where each of its characters came from."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from systemone.protocol.fields import Span

# A template as for `re.sub`, or a function of the match.
Replacement: TypeAlias = str | Callable[[re.Match[str]], str]
Rewrite: TypeAlias = tuple[re.Pattern[str], Replacement]


class Translation:
    def __init__(self, text: str, sources: tuple[Sequence[int], Sequence[int]] | None = None):
        self.text = text
        # For each character, the start and the end of the source's words that it stands for.
        self._starts, self._ends = sources or (range(len(text)), range(1, len(text) + 1))

    def source_span(self, start: int, end: int) -> Span:
        return self._starts[start], self._ends[end - 1]

    def rewritten(self, rewrites: Iterable[Rewrite]) -> "Translation":
        """Applies the rewrites one after the other."""
        result = self
        for regex, new in rewrites:
            result = result.edited(
                (*match.span(), match.expand(new) if isinstance(new, str) else new(match))
                for match in regex.finditer(result.text)
            )
        return result

    def edited(self, edits: Iterable[tuple[int, int, str]]) -> "Translation":
        """Each edit has a span and its new text. They are in order, and none is empty."""
        parts: list[str] = []
        starts: list[int] = []
        ends: list[int] = []
        done = 0
        for start, end, new in edits:
            first, last = self.source_span(start, end)
            parts += [self.text[done:start], new]
            starts += [*self._starts[done:start], *[first] * len(new)]
            ends += [*self._ends[done:start], *[last] * len(new)]
            done = end
        if not parts:
            return self
        sources = [*starts, *self._starts[done:]], [*ends, *self._ends[done:]]
        return Translation("".join(parts) + self.text[done:], sources)


def rewrites(table: dict[str, Replacement], *, whole_words: bool = True) -> list[Rewrite]:
    """Compiles a table of patterns, which match in any case. A space stands for any one blank."""
    around = r"(?<!\w)(?:{})(?!\w)" if whole_words else "{}"
    return [
        (re.compile(around.format(source.replace(" ", r"[^\S\n]")), re.IGNORECASE), new)
        for source, new in table.items()
    ]
