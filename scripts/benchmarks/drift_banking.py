"""Whether drift is noticed when intents that training never saw arrive: `drift_banking.py DATA`.

Each trial holds back random intents of BANKING77, trains on random rows of the others, and sends
rows that training did not see through the server's own window: first of the known intents only,
then with the held-back ones added. Only BANKING77's training file is used, since its test file has
other shares of the intents and would count as drift from the start.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from train_quality import banking, read

import systemone
from systemone.config.settings import DriftSettings
from systemone.heads.classifier import classifier_heads
from systemone.protocol.schema import Question
from systemone.service.drift.window import AnswerWindow
from systemone.tasks.decide.answers import answer

TRAINING_ROWS = 2_000
BEFORE, AFTER = 3_000, 1_000
CHECK_EVERY = 50


class Traffic:
    """One trained classifier, with rows that it has not seen."""

    def __init__(self, data: Path, held_back: int, seed: int) -> None:
        split = banking(data)
        questions, self._rows = {"q": split.question}, split.fit
        self._names = list(questions["q"]["criteria"])
        generator = np.random.default_rng([held_back, seed])
        order = generator.permutation(len(self._rows))
        labels = np.array([row["q"] for row in self._rows])[order]
        is_new = np.isin(labels, generator.choice(len(self._names), held_back, replace=False))
        known = np.flatnonzero(~is_new)
        fit, self.before = order[known[:TRAINING_ROWS]], order[known[TRAINING_ROWS:][:BEFORE]]
        self.after = order[known[TRAINING_ROWS + BEFORE] :][:AFTER]

        rows = [{"state": self._rows[i]["state"], "q": self._label(i)} for i in fit]
        seen = {row["q"] for row in rows}
        asked = questions["q"] | {"criteria": {it: None for it in self._names if it in seen}}
        self._question = msgspec.convert(asked, Question)
        with tempfile.TemporaryDirectory() as folder:
            options: Any = {"max_error": 0.05, "drop_conflicts": True}
            path = systemone.train(rows, {"q": asked}, Path(folder, "c"), **options).path
            (self._head,) = classifier_heads(path)
        self._readings = read(self._head, self._rows)
        self._window = AnswerWindow(self._head, DriftSettings().window)

    def send(self, indices: Any) -> dict[str, float]:
        """The shares at the end, the error rate, and how many answers each signal needed."""
        first: dict[str, float] = {}
        accepted = wrong = 0
        for count, index in enumerate(indices, start=1):
            scores = self._head.classifier.score(self._readings[index])
            prediction = self._head.predict(scores.logits)
            accept = bool(prediction.accept) and bool(scores.in_scope[0])
            given: Any = answer(self._question, prediction.probabilities)
            self._window.add(self._question, given, accept, not scores.in_scope[0])
            accepted += accept
            wrong += accept and given.choice != self._label(index)
            if count % CHECK_EVERY == 0:
                report = self._window.report(self._head)
                for name in (name for name, it in report.signals.items() if it.drifted):
                    first.setdefault(name, count)
                    first.setdefault("any", count)
        shares: Any = {"accepted share": report.accepted, "out-of-scope share": report.out_of_scope}
        return first | {"error": wrong / accepted} | {k: it.recent for k, it in shares.items()}

    def _label(self, index: int) -> str:
        return str(self._names[self._rows[index]["q"]])


def show(title: str, runs: list[dict[str, float]]) -> None:
    names = ("error", "accepted share", "out-of-scope share")
    means = ", ".join(f"{name} {np.mean([run[name] for run in runs]):.1%}" for name in names)
    signals = Counter(name for run in runs for name in run if name not in names)
    delays = [run["any"] for run in runs if "any" in run]
    delay = f", after a median of {np.median(delays):.0f} answers" if delays else ""
    print(f"{title}: {means}; drift in {dict(signals)} of {len(runs)}{delay}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--held-back", type=int, nargs="+", default=[4, 8, 15])
    parser.add_argument("--trials", type=int, default=10)
    arguments = parser.parse_args()
    unchanged = []
    for held_back in arguments.held_back:
        changed = []
        for seed in range(arguments.trials):
            traffic = Traffic(arguments.data, held_back, seed)
            unchanged.append(traffic.send(traffic.before))
            changed.append(traffic.send(traffic.after))
        show(f"{held_back} intents added", changed)
    show("Before they are added", unchanged)
