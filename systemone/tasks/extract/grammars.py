"""What the model may write: grammars in llguidance's Lark, and the segments of a state.

A value is the content of a JSON string. A span of the state begins and ends between segments.
"""

import bisect
import functools
import itertools
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from systemone.protocol.fields import Span
from systemone.tasks.extract.mentions.base import GROUPS, MAX_DIGITS

# What follows a value: the end of the reply, the end of a list, or a list's next item.
END, LAST, MORE = '"}', '"]}', '", "'

_LEAP_YEAR = "(?:[1-9][0-9](?:0[48]|[2468][048]|[13579][26])|(?:[2468][048]|[13579][26])00)"
DATE = (
    "(?:[1-9][0-9]{3}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])"
    f"|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)|{_LEAP_YEAR}-02-29)"
)
TIME = "(?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9])?"
DATETIME = f"{DATE}T{TIME}"
_DECIMALS = r"(?:\.[0-9]{1,18})?"
AMOUNT = f"(?:0|[1-9][0-9]{{0,{MAX_DIGITS - 1}}}){_DECIMALS}"
NUMBER = f"-?[$£€]?(?:{AMOUNT}|[1-9][0-9]{{0,2}}(?:,[0-9]{{3}}){GROUPS}{_DECIMALS})"
DURATION = f"{AMOUNT} (?:second|minute|hour|day|week|month|year)s?"
# No escapes, so that whatever matches is its own value.
ANY_TEXT = r'[^\s"\\\x00-\x1f](?:[^"\\\x00-\x1f]*[^\s"\\\x00-\x1f])?'
_VISIBLE = r'(?:[^\s\\]|\\["\\])'
TRIMMED = rf"{_VISIBLE}(?:(?:[^\\]|\\.)*{_VISIBLE})?"
# The same within one cell of a table: no line break, tab, bar or second space.
ONE_CELL = r'(?:[^\s\\|]|\\["\\])(?:\s?(?:[^\s\\|]|\\["\\]))*'
# The complete characters of a JSON string that may be truncated anywhere.
_INSIDE = re.compile(r'(?:[^"\\]|\\[^u]|\\u[0-9a-f]{4})*')


def escape(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def split(written: str) -> tuple[str, str]:
    """The value, and the ending that follows it."""
    inside = _INSIDE.match(written)
    assert inside is not None
    return json.loads(f'"{inside[0]}"'), written[inside.end() :]


def grammar(
    endings: Sequence[str],
    *,
    literals: Iterable[str] = (),
    regex: str | None = None,
    runs: Sequence[Sequence[str]] = (),
    shape: str = TRIMMED,
) -> str:
    """One of the literals, a match of the regex, or consecutive segments of one of the runs.

    All are given escaped. A run compiles to a suffix automaton, which is linear in its length.
    The segments must also match the regex `shape`.
    """
    choices = [json.dumps(literal) for literal in literals]
    if regex:
        choices.append(f"/{regex}/")
    rules = []
    for index, run in enumerate(runs):
        segments = json.dumps({"substring_chunks": run})
        rules.append(f"RUN_{index}: %regex {segments}")
        choices.append(f"(RUN_{index} & /{shape}/)")
    # One lexeme, so that no choice among them is made before the ending is written.
    reply = f"REPLY: ({' | '.join(choices)}) ({' | '.join(map(json.dumps, endings))})"
    return "\n".join(["start: REPLY", reply, *rules])


# llguidance gives up on a grammar with far more segments, or with very long ones.
MAX_SEGMENTS = 60_000
_RUN = "{1,64}"
_BLANK, _NOT_BLANK = r"[\s\x00-\x1f]", r"[^\s\x00-\x1f]"
# It also cannot look far through whitespace for a span's end, so no span crosses this.
_LONG_WHITESPACE = re.compile(_BLANK + "{200,}")
# Scripts without spaces (Thai to Myanmar, Khmer, Japanese, Chinese) split anywhere.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
# So do scripts that attach particles or case endings to a name: Hebrew, Arabic, Bengali, Tamil
# to Malayalam, and Korean.
_AFFIXING = "\u05d0-\u05ea\u0620-\u06d3\u0980-\u09ff\u0b80-\u0d7f\uac00-\ud7a3"
_ACCENTS = "".join(c for c in map(chr, range(0x10000)) if unicodedata.category(c)[0] == "M")
# With skin tones and the tags of flags.
_MARK = f"[{_ACCENTS}\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f]"
_SIGN = rf"(?:[\U0001f1e6-\U0001f1ff]{{2}}|{_NOT_BLANK}){_MARK}{{0,8}}"
_FINE, _COARSE = (
    re.compile(
        rf"{_BLANK}{_RUN}|(?:[^\W\d_{split}]{_MARK}{{0,8}}){_RUN}|\d{_RUN}"
        rf"|{_SIGN}(?:\u200d{_SIGN}){{0,8}}"
    )
    for split in (_UNSPACED + _AFFIXING, _UNSPACED)
)


class Segments:
    """A state split into words, numbers, whitespace and single other characters."""

    def __init__(self, state: str) -> None:
        segments: list[str] = _FINE.findall(state)
        if len(segments) > MAX_SEGMENTS:
            segments = _COARSE.findall(state)
        self.state = state
        self.count = len(segments)
        self._segments = segments
        self._offsets = list(itertools.accumulate(map(len, segments), initial=0))
        self._boundaries = set(self._offsets)

    def runs(self, regions: Iterable[Span]) -> list[list[str]]:
        """The regions' whole segments, escaped for a grammar. Blank regions are left out."""
        runs = []
        for start, end in regions:
            gaps = _LONG_WHITESPACE.finditer(self.state, start, end)
            ends = [start, *(offset for gap in gaps for offset in gap.span()), end]
            for first, last in zip(ends[::2], ends[1::2], strict=True):
                left = bisect.bisect_left(self._offsets, first)
                right = bisect.bisect_right(self._offsets, last) - 1
                if re.search(_NOT_BLANK, "".join(self._segments[left:right])):
                    runs.append(self._escaped[left:right])
        return runs

    @functools.cached_property
    def _escaped(self) -> list[str]:
        """Once for all fields, and for all of a word's places."""
        return list(map(functools.cache(escape), self._segments))

    def find(self, words: str, regions: Iterable[Span], *, cut: bool = False) -> Iterator[Span]:
        """Each match on segment boundaries. If the words were `cut`, they may end anywhere."""
        for first, last in regions:
            start = first - 1
            while (start := self.state.find(words, start + 1, last)) >= 0:
                end = start + len(words)
                if start in self._boundaries and (cut or end in self._boundaries):
                    yield start, end


def without(regions: Iterable[Span], span: Span) -> list[Span]:
    """What is left of the regions when the span is taken out."""
    parts = (
        part
        for start, end in regions
        for part in ((start, min(end, span[0])), (max(start, span[1]), end))
    )
    return [(start, end) for start, end in parts if start < end]
