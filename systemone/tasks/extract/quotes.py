"""Text values: the model copies whole words of the state, and can write nothing else."""

import itertools
import re
import unicodedata
from collections.abc import Sequence

from systemone.protocol.errors import invalid
from systemone.protocol.fields import Span
from systemone.tasks.extract import grammars
from systemone.tasks.extract.steps import Taken

# llguidance gives up on a grammar with far more pieces, or with very long ones.
MAX_PIECES = 60_000
_RUN = "{1,64}"
_BLANK, _VISIBLE = r"[\s\x00-\x1f]", r"[^\s\x00-\x1f]"
# Nor can it look far through blanks for a quotation's end, so none crosses this.
_GULF = re.compile(_BLANK + "{200,}")
# Scripts without spaces (Thai to Myanmar, Khmer, Japanese, Chinese) split anywhere.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
_ACCENTS = "".join(c for c in map(chr, range(0x10000)) if unicodedata.category(c)[0] == "M")
# With skin tones and the tags of flags.
_MARK = f"[{_ACCENTS}\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f]"
_SIGN = rf"(?:[\U0001f1e6-\U0001f1ff]{{2}}|{_VISIBLE}){_MARK}{{0,8}}"
_PIECE = re.compile(
    rf"{_BLANK}{_RUN}|(?:[^\W\d_{_UNSPACED}]{_MARK}{{0,8}}){_RUN}|\d{_RUN}"
    rf"|{_SIGN}(?:\u200d{_SIGN}){{0,8}}"
)


class Pieces:
    """A state cut into words, numbers, blanks and single other characters."""

    def __init__(self, state: str) -> None:
        pieces: list[str] = _PIECE.findall(state)
        if len(pieces) > MAX_PIECES:
            problem = (
                f"has {len(pieces):,} words, spaces and signs, and text is extracted from "
                f"at most {MAX_PIECES:,}; split it"
            )
            raise invalid("state", problem, limit=MAX_PIECES)
        self.state = state
        self.escaped = [grammars.escape(piece) for piece in pieces]
        # For each offset at which a piece begins or ends, how many lie before it.
        offsets = itertools.accumulate(map(len, pieces), initial=0)
        self.edges = {offset: index for index, offset in enumerate(offsets)}
        shores = [0, *(end for gulf in _GULF.finditer(state) for end in gulf.span()), len(state)]
        self.stretches: list[Span] = list(zip(shores[::2], shores[1::2], strict=True))


class Quotes:
    """What is left to quote for one field: a list takes no stretch of the state twice."""

    copies = True

    def __init__(self, pieces: Pieces) -> None:
        self._pieces = pieces
        self._free = pieces.stretches.copy()

    def grammar(self, endings: Sequence[str]) -> str | None:
        state, edges = self._pieces.state, self._pieces.edges
        runs = [
            self._pieces.escaped[edges[start] : edges[end]]
            for start, end in self._free
            if re.search(_VISIBLE, state[start:end])
        ]
        return grammars.grammar(endings, runs=runs) if runs else None

    def take(self, text: str, *, cut: bool) -> Taken:
        """The first free place where the text stands as whole pieces, or begins some if `cut`."""
        state, edges = self._pieces.state, self._pieces.edges
        for index, (first, last) in enumerate(self._free):
            start = first - 1
            while (start := state.find(text, start + 1, last)) >= 0:
                end = start + len(text)
                if start in edges and (cut or end in edges):
                    self._free[index : index + 1] = [(first, start), (end, last)]
                    return Taken(text, (start, end))
        raise ValueError("the text is not in the state")
