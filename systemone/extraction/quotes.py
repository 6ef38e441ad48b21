"""Text values: the model copies whole words of the state, and can write nothing else."""

import itertools
import re
from collections.abc import Sequence

from systemone.errors import invalid
from systemone.extraction import grammars
from systemone.extraction.steps import Taken
from systemone.fields import Span

# A grammar may not be much larger than this.
MOST_PIECES = 60_000
# Scripts that are written without spaces (Thai to Myanmar, Khmer, Japanese, Chinese) split anywhere.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
# Accents, the vowel signs of Indic scripts, variation selectors, skin tones and flags' tags.
_MARK = "[\u0300-\u036f\u0900-\u0963\u0981-\u0dff\u20d0-\u20ff\ufe00-\ufe0f\U0001f3fb-\U0001f3ff]"
_FLAG = "[\U0001f1e6-\U0001f1ff]{2}"
_PIECE = re.compile(
    rf"\s+|(?:[^\W\d_{_UNSPACED}]|{_MARK})+|\d+|(?:{_FLAG}|\S){_MARK}*(?:\u200d\S{_MARK}*)*"
)


class Pieces:
    """A state cut into words, numbers, blanks and single other characters."""

    def __init__(self, state: str) -> None:
        pieces: list[str] = _PIECE.findall(state)
        if len(pieces) > MOST_PIECES:
            problem = (
                f"has {len(pieces):,} words, spaces and signs, and text is extracted from "
                f"at most {MOST_PIECES:,}; split it"
            )
            raise invalid("state", problem, limit=MOST_PIECES)
        self.state = state
        self.escaped = [grammars.escape(piece) for piece in pieces]
        # For each offset at which a piece begins or ends, how many lie before it.
        offsets = itertools.accumulate(map(len, pieces), initial=0)
        self.edges = {offset: index for index, offset in enumerate(offsets)}


class Quotes:
    """What is left to quote for one field: a list takes no stretch of the state twice."""

    def __init__(self, pieces: Pieces) -> None:
        self._pieces = pieces
        self._free: list[Span] = [(0, len(pieces.state))]

    def grammar(self, endings: Sequence[str]) -> str | None:
        state, edges = self._pieces.state, self._pieces.edges
        runs = [
            self._pieces.escaped[edges[start] : edges[end]]
            for start, end in self._free
            if state[start:end].strip()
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
