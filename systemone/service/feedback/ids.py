"""Decision ids: the time in milliseconds, so that they sort by age, and then 80 random bits."""

import os
import re
from datetime import UTC, datetime
from secrets import token_hex

PATTERN = re.compile("dec_[0-9a-f]{32}")
RANDOM_DIGITS = 20

# Drawn many at a time, because a system call for each took 3% of a request's time.
_random_parts: list[str] = []
os.register_at_fork(after_in_child=_random_parts.clear)


def new_id(now: float) -> str:
    try:
        return first_id_at(now) + _random_parts.pop()
    except IndexError:
        digits = token_hex(100 * RANDOM_DIGITS)
        _random_parts.extend(re.findall("." * RANDOM_DIGITS, digits))
        return new_id(now)


def first_id_at(time: float) -> str:
    """Sorts after the ids of all earlier decisions, and before the others."""
    return f"dec_{max(0, int(time * 1000)):012x}"


def time_of(decision_id: str) -> datetime:
    return datetime.fromtimestamp(int(decision_id[4:16], 16) / 1000, UTC)
