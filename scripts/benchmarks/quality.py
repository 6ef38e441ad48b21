"""What calibration and the prompt settings do for a language model, on the public labelled data.

Logits are kept in --cache, so a run that is stopped goes on where it was.
"""

import argparse
import asyncio
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import numpy as np
import quality_sets as sets
from quality_runs import Answers, Model, Setup
from quality_simulation import by_eye, certified, simulate, simulate_options

from systemone.fit.evals.metrics import Outcomes, changes, compute_metrics, question_outcomes
from systemone.fit.maps import fit
from systemone.heads.maps import Map, Transform, log_softmax

Rows = AsyncIterator[list[object]]

RAW = Map("raw", 1.0)


def judge(answers: Answers, fitted: Map = RAW) -> Outcomes:
    probabilities = np.exp(log_softmax(Transform(fitted)(answers.logits)))
    return question_outcomes(probabilities, answers.labels, is_scale=False)


async def before_and_after(model: Model, setup: Setup, sample: sets.Sample) -> list[object]:
    known = await model.answer(setup, sample, sample.fit)
    unseen = await model.answer(setup, sample, sample.test)
    fitted = fit(known.logits, known.labels).map
    before, after = judge(unseen), judge(unseen, fitted)
    old, new = compute_metrics(before), compute_metrics(after)
    gain, (low, high) = changes(before, after)["accuracy"]
    return [
        f"{len(sample.fit)}, {len(sample.test):,}",
        f"{unseen.tokens:.0f}",
        fitted.method,
        *(f"{old[name]:.3f} → {new[name]:.3f}" for name in ("log_loss", "ece", "accuracy")),
        f"{gain * 100:+.1f} ({low * 100:+.1f} to {high * 100:+.1f})",
    ]


def small_samples(data: Path) -> list[sets.Sample]:
    return [
        sets.banking(data, fit=0, test=10, intents=8),
        sets.nlupp(data, fit=0, test=100),
        sets.reviews(data, fit=0, test=100),
    ]


async def calibration(model: Model, data: Path) -> Rows:
    """Set | Rows: fit, test | Tokens a row | Map | Log loss | ECE | Accuracy | Gain in points"""
    for sample in (
        sets.banking(data, fit=10, test=13),
        sets.nlupp(data, fit=300, test=1000),
        sets.reviews(data, fit=300, test=1000),
        sets.clothes(data),
    ):
        yield [sample.name, *await before_and_after(model, Setup(layout="auto"), sample)]


async def layout(model: Model, data: Path) -> Rows:
    """Layout | Rows: fit, test | Tokens a row | Map | Log loss | ECE | Accuracy | Gain in points"""
    sample = sets.banking(data, fit=5, test=5, intents=20)
    for setup in (Setup(layout="state_first"), Setup(layout="auto")):
        yield [f"`{setup.layout}`", *await before_and_after(model, setup, sample)]


async def orders(model: Model, data: Path) -> Rows:
    """Set | Orders | Tokens a row | Log loss | ECE | Accuracy"""
    for sample in small_samples(data):
        for count in (1, 2, 4) if sample.question["type"] == "choice" else (1, 2):
            answers = await model.answer(Setup(orders=count), sample, sample.test)
            scores = compute_metrics(judge(answers))
            cells = [f"{scores[name]:.2f}" for name in ("log_loss", "ece", "accuracy")]
            yield [sample.name, count, f"{answers.tokens:.0f}", *cells]


def guarantee() -> Iterator[list[object]]:
    """Rule | Labelled rows | Gives a threshold | Breaks the bound | Rows accepted"""
    for name, rule in {"`--max-error 0.05`": certified, "By the counted error": by_eye}.items():
        for rows in (300, 1000):
            tally = simulate(rule, trials=200, rows=rows, max_error=0.05)
            shares = (tally.certified, tally.broken, tally.coverage)
            yield [name, f"{rows:,}", *(f"{share:.1%}" for share in shares)]
    for name, asked in {"With a recall and a precision": True, "A rare option": False}.items():
        tally = simulate_options(trials=100, rows=3000, asked=asked)
        shares = (tally.certified, tally.broken, tally.coverage)
        yield [name, "3,000", *(f"{share:.1%}" for share in shares)]


TABLES = {table.__name__: table for table in (calibration, layout, orders)}


def print_header(title: str, columns: str) -> None:
    print(f"\n## {title}\n\n| {columns} |\n{'|---' * (columns.count('|') + 1)}|")


def print_row(cells: list[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with banking77, nlupp, vader, clothing")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--models", nargs="+", default=["smolvlm-500m", "smolvlm-256m"])
    every = [*TABLES, "guarantee"]
    parser.add_argument("--tables", nargs="+", choices=every, default=every)
    options = parser.parse_args()
    for title in options.tables:
        if title == "guarantee":
            print_header(title, str(guarantee.__doc__))
            for row in guarantee():
                print_row(row)
            continue
        print_header(title, f"Model | {TABLES[title].__doc__}")
        for name in options.models:
            model = Model(name, options.cache)
            try:
                async for row in TABLES[title](model, options.data):
                    print_row([model.entry.name.removesuffix("-Instruct"), *row])
            finally:
                await model.close()


if __name__ == "__main__":
    asyncio.run(main())
