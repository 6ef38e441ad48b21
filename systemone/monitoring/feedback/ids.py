"""Decision ids: the time in milliseconds, so that they sort by age, and then 80 random bits."""

import re
from datetime import UTC, datetime
from secrets import token_hex

PATTERN = re.compile("dec_[0-9a-f]{32}")


def new_id(now: float) -> str:
    return first_id_at(now) + token_hex(10)


def first_id_at(time: float) -> str:
    """Sorts after the ids of all earlier decisions, and before the others."""
    return f"dec_{max(0, int(time * 1000)):012x}"


def time_of(decision_id: str) -> datetime:
    return datetime.fromtimestamp(int(decision_id[4:16], 16) / 1000, UTC)
