"""Accuracy with no labels and default settings: `python scripts/benchmarks/zero_shot.py`.

Wordings and catalog entries are chosen on `--split development`. The manual reports the test rows.
Answers are kept in `--cache` under the model's fingerprint, so an interrupted run resumes.
"""

import json
import os
import time
from itertools import islice
from pathlib import Path

import click
import msgspec
import numpy as np
from zero_shot_sets import SETS, Row

import systemone
from systemone.config.versioned import fingerprint
from systemone.protocol.schema import Question
from systemone.tasks.decide.answers import probabilities_of
from systemone.tasks.decide.inspection import reversed_options

BINS = 10
# Its reply's fingerprint covers the default shortlist too.
PROBE = {"type": "choice", "criteria": dict.fromkeys(f"n{number}" for number in range(40))}


class Answers:
    def __init__(self, one: systemone.SystemOne, cache: Path, shortlist: int | None) -> None:
        self._one, self._shortlist = one, shortlist
        self.fingerprint = one.decide("n1", {"q": PROBE}).diagnostics.fingerprint
        cache.mkdir(parents=True, exist_ok=True)
        self._path = cache / f"{self.fingerprint}.jsonl"
        lines = self._path.read_text().splitlines() if self._path.exists() else []
        self._known = dict(map(json.loads, lines))

    def ask(self, row: Row, *, reverse: bool = False) -> tuple[list[float], float]:
        """The probabilities in the row's own order, and the seconds that they took."""
        question = msgspec.convert(row.question, Question)
        question = reversed_options(question) if reverse else question
        key = fingerprint(row.state, question, row.images, reverse, self._shortlist)
        if key not in self._known:
            options, started = (
                {"images": row.images, "shortlist": self._shortlist},
                time.monotonic(),
            )
            answer = self._one.decide(row.state, {"q": question}, **options).answers["q"]
            probabilities = probabilities_of(question, answer)[:: -1 if reverse else 1]
            self._known[key] = probabilities, time.monotonic() - started
            with self._path.open("a") as file:
                print(json.dumps([key, self._known[key]]), file=file)
        return self._known[key]


def calibration_error(top: np.ndarray, right: np.ndarray) -> float:
    """In bins of equal width."""
    bins = np.minimum(top * BINS, BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, top - right)).sum() / len(top))


@click.command(context_settings={"show_default": True})
@click.option("--model", help="By default, this machine's.")
@click.option("--dtype")
@click.option("--split", type=click.Choice(["development", "test"]), default="test")
@click.option("--set", "names", type=click.Choice([*SETS]), multiple=True, default=[*SETS])
@click.option("--rows", default=300)
@click.option("--reversed-rows", default=100, help="The first so many are asked in reverse too.")
@click.option("--shortlist", type=int, help="0 turns the default one off.")
@click.option("--cache", type=click.Path(path_type=Path), default=".cache/zero-shot")
def main(model, dtype, split, names, rows, reversed_rows, shortlist, cache) -> None:
    os.environ["SYSTEMONE_FEEDBACK_RECORD"] = "false"
    patient = Path(__file__).parents[2] / "tests/patient.yaml"
    with systemone.SystemOne(model, dtype=dtype, config=patient) as one:
        answers, sees = Answers(one, cache, shortlist), one.models()[0].limits.images
        click.echo("set        rows  accuracy    ECE  changed in reverse  median seconds")
        for name in names:
            sample = list(islice(SETS[name](split), rows))
            if sample[0].images and not sees:
                continue
            given, seconds = zip(*map(answers.ask, sample), strict=True)
            chosen, top = np.array([*map(np.argmax, given)]), np.array([*map(max, given)])
            right = chosen == [row.label for row in sample]
            backwards = [
                np.argmax(answers.ask(it, reverse=True)[0]) for it in sample[:reversed_rows]
            ]
            changed = np.mean(backwards != chosen[: len(backwards)]) if backwards else np.nan
            click.echo(
                f"{name:10} {len(sample):4} {right.mean():9.1%} "
                f"{calibration_error(top, right):6.3f} {changed:19.1%} {np.median(seconds):15.2f}"
            )


if __name__ == "__main__":
    main()
