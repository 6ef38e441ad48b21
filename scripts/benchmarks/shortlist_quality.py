"""A shortlist against the encoder alone on BANKING77: `shortlist_quality.py DATA [ROWS]`.

The encoder reads all test rows. The model reads a seeded sample, and the result so far is printed
as it goes. It is not asked about a row that would be right, or wrong, whatever it answered.
"""

import csv
import json
import math
import random
import sys
from pathlib import Path

import numpy as np

import systemone
from systemone.config.catalog import load_catalog
from systemone.tasks.decide.shortlist import SMOOTHING

MODEL, ENCODER, SHORTLIST = "smolvlm-500m", "minilm", 5
INSTRUCTIONS = "What is the customer's intent?"


def main(folder: Path, sample: int) -> None:
    names = json.loads((folder / "categories.json").read_text())
    with (folder / "test.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    random.Random(0).shuffle(rows)
    question = {"type": "choice", "instructions": INSTRUCTIONS, "criteria": dict.fromkeys(names)}
    with systemone.SystemOne(ENCODER) as one:
        replies = one.decide_many([row["text"] for row in rows], {"q": question})
    logits = np.log([list(reply.answers["q"].probabilities.values()) for reply in replies])
    labels = np.array([names.index(row["category"]) for row in rows])
    ranks = (logits > logits[np.arange(len(rows)), labels, None]).sum(axis=1)
    for size in (1, 3, 5, 10, 20):
        print(f"Recall of the nearest {size} in {len(rows):,} rows: {(ranks < size).mean():.1%}")

    # The most by which the model can move one option's logit against another's.
    weight = load_catalog().find(MODEL).shortlist_weight
    reach = weight * math.log(1 + (1 - SMOOTHING) * SHORTLIST / SMOOTHING)
    right = []
    with systemone.SystemOne(MODEL, timeout=600) as one:
        for row, own, label, rank in zip(rows[:sample], logits, labels, ranks, strict=False):
            if rank < SHORTLIST and abs(own[label] - np.delete(own, label).max()) <= reach:
                reply = one.decide(row["text"], {"q": {**question, "shortlist": SHORTLIST}})
                right.append(reply.answers["q"].choice == row["category"])
            else:
                right.append(rank == 0)
            if len(right) % 50 == 0 or len(right) == sample:
                report(np.array(right), ranks[: len(right)] == 0)


def report(combined: np.ndarray, alone: np.ndarray) -> None:
    gains = combined.astype(float) - alone
    margin = 1.96 * gains.std(ddof=1) / math.sqrt(len(gains))
    print(
        f"{len(gains):,} rows: encoder {alone.mean():.1%}, shortlist {combined.mean():.1%}, "
        f"gain {gains.mean() * 100:+.1f} ± {margin * 100:.1f} points",
        flush=True,
    )


if __name__ == "__main__":
    main(Path(sys.argv[1], "banking77"), int(sys.argv[2]) if sys.argv[2:] else 3_080)
