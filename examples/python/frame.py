"""Trains a classifier, and answers a DataFrame with it: `python examples/python/frame.py`."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pandas as pd

import systemone


@dataclass
class Ticket:
    team: Literal["billing", "shipping", "technical"]
    refund: bool


tickets = Path(__file__).parents[1] / "tickets"
labelled, new = pd.read_csv(tickets / "fit.csv"), pd.read_csv(tickets / "test.csv")

with tempfile.TemporaryDirectory() as folder:
    trained = systemone.train(labelled, Ticket, Path(folder, "triage"), state="text")
    # The classifier answers both questions, so its encoder is the only model to load.
    with systemone.SystemOne("minilm", classifier=[trained.path]) as one:
        answers = one.decide_many(new["text"], Ticket)

print(answers[["team", "team.probability", "refund"]].head())
print(f"{(answers['team'] == new['team']).sum()} of {len(new)} went to the right team")
