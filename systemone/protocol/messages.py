"""Turns validation errors into messages that give the path and a hint."""

import difflib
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


def locate(error: msgspec.ValidationError, within: str = "") -> tuple[str, str]:
    """Split msgspec's message into the dotted place and the problem."""
    # The last marker is msgspec's own; a value that it quotes may hold another.
    message = str(error).rstrip("`")
    problem, path = message.rsplit(MARKER, 1) if MARKER in message else (message, "")
    if problem.count("`") % 2:
        problem += "`"
    return (within + path).lstrip("."), shorten(problem[0].lower() + problem[1:], 200)
