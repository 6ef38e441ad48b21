"""Turns validation errors into messages that give the path and a hint."""

import difflib
import re
from collections.abc import Collection

import msgspec

from systemone.protocol.errors import shorten

MARKER = " - at `$"


def suggest(name: str, known: Collection[str]) -> str:
    """A hint for a name that is not among the known ones."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    if nearest := difflib.get_close_matches(shorten(name).lower(), by_lower_case, n=1):
        return f"did you mean `{by_lower_case[nearest[0]]}`?"
    return f"use one of: {', '.join(known)}"


def syntax_hint(text: str) -> str | None:
    """Why text does not parse, if one of its lines begins with something that people paste."""
    if re.search(r"^ *(```|~~~)", text, re.MULTILINE):
        return "it is inside a Markdown code fence; remove the lines that begin with ```"
    if re.search(r"^[ \t]*/[/*]", text, re.MULTILINE):
        return "it has a comment; remove it, or use YAML, where a comment begins with #"
    return None


def locate(error: msgspec.ValidationError, within: str = "") -> tuple[str, str]:
    """Split msgspec's message into the dotted place and the problem."""
    # The last marker is msgspec's own; a value that it quotes may hold another.
    message = str(error).rstrip("`")
    problem, path = message.rsplit(MARKER, 1) if MARKER in message else (message, "")
    if problem.count("`") % 2:
        problem += "`"
    return (within + path).lstrip("."), shorten(problem[0].lower() + problem[1:], 200)
