"""Fills in a dataclass from a message: `python examples/python/typed.py [URL]`."""

import datetime
import sys
from dataclasses import dataclass
from enum import Enum
from typing import Annotated

from systemone import SystemOne


class Team(Enum):
    BILLING = "billing"
    SHIPPING = "shipping"
    TECHNICAL = "technical"


@dataclass
class Ticket:
    team: Annotated[Team, "Which team should handle this message?"]
    refund: Annotated[bool, "Does the customer want money back?"]


@dataclass
class Charge:
    amount: Annotated[float | None, "The amount that was charged"]
    day: Annotated[datetime.date | None, "The day of the charge"]


message = "Your bill of 3 March 2026 charged me $49.90 too much. Please refund it."
with SystemOne(url=sys.argv[1] if sys.argv[1:] else None) as one:
    ticket = one.decide(message, Ticket)
    print(ticket.value, f"{ticket.probabilities['team'][ticket.value.team]:.2f}")
    print(one.extract(message, Charge).value)
