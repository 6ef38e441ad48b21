"""Grammars for guided decoding, in llguidance's Lark. A value is the content of a JSON string."""

import json
import re
from collections.abc import Iterable, Sequence

# What follows a value: the end of the reply, the end of a list, or a list's next item.
END, LAST, MORE = '"}', '"]}', '", "'

_LEAP_YEAR = "(?:[1-9][0-9](?:0[48]|[2468][048]|[13579][26])|(?:[2468][048]|[13579][26])00)"
DATE = (
    "(?:[1-9][0-9]{3}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])"
    f"|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)|{_LEAP_YEAR}-02-29)"
)
TIME = "(?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9])?"
DATETIME = f"{DATE}T{TIME}"
_DECIMALS = r"(?:\.[0-9]{1,6})?"
AMOUNT = "(?:0|[1-9][0-9]{0,14})" + _DECIMALS
NUMBER = rf"-?[$£€]?(?:{AMOUNT}|[1-9][0-9]{{0,2}}(?:,[0-9]{{3}}){{1,4}}{_DECIMALS})"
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
