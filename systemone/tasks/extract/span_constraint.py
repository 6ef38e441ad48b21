"""Text values: decoding is constrained to a span of whole words in the state."""

import itertools
import re
import unicodedata
from collections.abc import Sequence

from systemone.protocol.errors import invalid
from systemone.protocol.fields import Span
from systemone.tasks.extract import grammars
from systemone.tasks.extract.steps import ParsedValue

# llguidance gives up on a grammar with far more segments, or with very long ones.
MAX_SEGMENTS = 60_000
_RUN = "{1,64}"
_BLANK, _VISIBLE = r"[\s\x00-\x1f]", r"[^\s\x00-\x1f]"
# It also cannot look far through whitespace for a span's end, so no span crosses this.
_LONG_WHITESPACE = re.compile(_BLANK + "{200,}")
# Scripts without spaces (Thai to Myanmar, Khmer, Japanese, Chinese) split anywhere.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
_ACCENTS = "".join(c for c in map(chr, range(0x10000)) if unicodedata.category(c)[0] == "M")
# With skin tones and the tags of flags.
_MARK = f"[{_ACCENTS}\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f]"
_SIGN = rf"(?:[\U0001f1e6-\U0001f1ff]{{2}}|{_VISIBLE}){_MARK}{{0,8}}"
_SEGMENT = re.compile(
    rf"{_BLANK}{_RUN}|(?:[^\W\d_{_UNSPACED}]{_MARK}{{0,8}}){_RUN}|\d{_RUN}"
    rf"|{_SIGN}(?:\u200d{_SIGN}){{0,8}}"
)


class Segments:
    """A state split into words, numbers, whitespace and single other characters."""

    def __init__(self, state: str) -> None:
        segments: list[str] = _SEGMENT.findall(state)
        if len(segments) > MAX_SEGMENTS:
            problem = (
                f"has {len(segments):,} words, spaces and signs, and text is extracted from "
                f"at most {MAX_SEGMENTS:,}; split it"
            )
            raise invalid("state", problem, limit=MAX_SEGMENTS)
        self.state = state
        self.escaped = [grammars.escape(segment) for segment in segments]
        # For each offset at which a segment begins or ends, how many lie before it.
        offsets = itertools.accumulate(map(len, segments), initial=0)
        self.edges = {offset: index for index, offset in enumerate(offsets)}
        boundaries = [
            0,
            *(end for gap in _LONG_WHITESPACE.finditer(state) for end in gap.span()),
            len(state),
        ]
        self.regions: list[Span] = list(zip(boundaries[::2], boundaries[1::2], strict=True))


class SpanConstraint:
    """The spans that one field can still select. A list uses no part of the state twice."""

    copy_only = True

    def __init__(self, segments: Segments) -> None:
        self._segments = segments
        self._free = segments.regions.copy()

    def grammar(self, endings: Sequence[str]) -> str | None:
        state, edges = self._segments.state, self._segments.edges
        runs = [
            self._segments.escaped[edges[start] : edges[end]]
            for start, end in self._free
            if re.search(_VISIBLE, state[start:end])
        ]
        return grammars.grammar(endings, runs=runs) if runs else None

    def consume(self, text: str, *, cut: bool) -> ParsedValue:
        """Finds the first unused match on segment boundaries. If `cut`, it may end anywhere."""
        state, edges = self._segments.state, self._segments.edges
        for index, (first, last) in enumerate(self._free):
            start = first - 1
            while (start := state.find(text, start + 1, last)) >= 0:
                end = start + len(text)
                if start in edges and (cut or end in edges):
                    self._free[index : index + 1] = [(first, start), (end, last)]
                    return ParsedValue(text, (start, end))
        raise ValueError("the text is not in the state")
