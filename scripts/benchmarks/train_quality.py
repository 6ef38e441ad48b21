"""`systemone train` on public data, beside two baselines: `train_quality.py DATA TABLE...`.

Embeddings go through the command's own cache, so only a first run's seconds include them.
"""

import argparse
import asyncio
import csv
import json
import logging
import random
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.pipeline import make_pipeline, make_union

import systemone
from systemone.config.loading import load_settings
from systemone.engines.base import Embedding
from systemone.fit.embeddings import Embedder
from systemone.fit.evals.metrics import compute_metrics, question_outcomes
from systemone.heads.classifier import ClassifierHead, classifier_heads
from systemone.heads.states import Reading
from systemone.sdk.rows.job import BatchJob, RequestTemplate
from systemone.service.heads import encoder_entry

# Each has a `state` or an `image`, and under `q` the index of its option.
Rows = list[dict[str, Any]]
SEEDS = (0, 1, 2)
TONES = ["negative", "neutral", "positive"]


@dataclass
class Split:
    question: dict[str, Any]
    fit: Rows
    test: Rows
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return list(self.question.get("criteria", ["true", "false"]))

    @property
    def labels(self) -> np.ndarray:
        return np.array([it["q"] for it in self.test])

    @property
    def rows(self) -> Rows:
        return [row | {"q": self.names[row["q"]]} for row in self.fit]

    def train(self, **options: Any) -> tuple[ClassifierHead, systemone.TrainingResult]:
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "classifier")
            result = systemone.train(
                self.rows, {"q": self.question}, out, **self.options, **options
            )
            return classifier_heads(out)[0], result


def read(head: ClassifierHead, rows: Rows) -> list[Reading]:
    """As a server would, but through the cache."""

    async def embedded(job: BatchJob) -> list[Reading]:
        embedder, scope = Embedder(job, load_settings(None), cache=True), head.classifier.scope
        states = [await embedder.read(row) for row in job.rows()]
        readings = [scope.schema.read(it.state, len(it.images)) for it in states]
        for kind, kept in scope.neighbours.items():
            entry = encoder_entry(kept.encoder, embedder.catalog)
            found = await embedder.embed(entry, states, [it.text for it in readings])
            for reading, *own in zip(readings, found.vectors, found.legibility, strict=True):
                reading.embeddings[kind] = Embedding(*own)
        return readings

    if not head.classifier.scope.neighbours:
        return [head.classifier.scope.schema.read(it["state"]) for it in rows]
    with tempfile.TemporaryDirectory() as folder:
        (table := Path(folder, "rows.jsonl")).write_text("\n".join(map(json.dumps, rows)))
        (questions := Path(folder, "q.json")).write_text('{"q": {"type": "noul"}}')
        images = ["image"] * ("image" in rows[0])
        return asyncio.run(
            embedded(BatchJob([table], RequestTemplate(questions, "questions"), (), images))
        )


def answer(
    head: ClassifierHead, readings: list[Reading]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The probabilities, and whether each answer is accepted and in scope."""
    outputs = [head.classifier.score(it) for it in readings]
    predictions = [head.predict(it.logits) for it in outputs]
    in_scope = np.array([it.in_scope[0] for it in outputs])
    accepted = np.array([bool(it.accept) for it in predictions]) & in_scope
    return np.array([it.probabilities for it in predictions]), accepted, in_scope


def choice(instructions: str, names: list[str]) -> dict[str, Any]:
    return {"type": "choice", "instructions": instructions, "criteria": dict.fromkeys(names)}


def table(path: Path, label: Callable[[dict[str, str]], int]) -> Rows:
    with path.open(newline="", encoding="utf-8") as lines:
        return [
            {"q": label(it)}
            | ({"state": it["text"]} if "text" in it else {"image": str(path.parent / it["image"])})
            for it in csv.DictReader(lines)
        ]


def both(folder: Path, column: str, names: list[str]) -> list[Rows]:
    return [
        table(folder / it, lambda row: names.index(row[column])) for it in ("train.csv", "test.csv")
    ]


def banking(data: Path, seed: int = 0, each: int | None = None) -> Split:
    names = json.loads((data / "banking77/categories.json").read_text())
    fit, test = both(data / "banking77", "category", names)
    if each:
        generator, groups = (
            random.Random(seed),
            ([it for it in fit if it["q"] == q] for q in range(77)),
        )
        fit = [row for group in groups for row in generator.sample(group, each)]
    return Split(choice("What is this message about?", names), fit, test)


def vader(data: Path, seed: int) -> Split:
    rows = table(
        data / "vader/reviews.csv",
        lambda it: 1 + (float(it["mean_rating"]) >= 0.5) - (float(it["mean_rating"]) <= -0.5),
    )
    random.Random(seed).shuffle(rows)
    question = {"type": "score", "instructions": "What is its tone?", "criteria": TONES}
    return Split(question, rows[:1_500], rows[1_500:2_300])


def german(data: Path, seed: int) -> Split:
    return Split(choice("What is its tone?", TONES), *both(data / "german-tweets", "tone", TONES))


def sms(data: Path, seed: int) -> Split:
    return Split({"type": "noul"}, *both(data / "sms", "spam", ["true", "false"]))


def adult(data: Path, seed: int, count: int | None = None) -> Split:
    fit, test = (
        [
            {"q": 1 - row.pop("over_50k"), "state": row}
            for row in json.loads(
                pd.read_parquet(data / f"adult/{it}.parquet").to_json(orient="records")
            )
        ]
        for it in ("train", "test")
    )
    return Split({"type": "noul"}, random.Random(seed).sample(fit, count) if count else fit, test)


def pairs(data: Path, seed: int) -> Split:
    files = ((data / f"product-pairs/{it}.jsonl").read_text() for it in ("train", "test"))
    rows = (
        [{"state": it["state"], "q": 1 - it["same"]} for it in map(json.loads, file.splitlines())]
        for file in files
    )
    return Split({"type": "noul"}, *rows)


def clothing(data: Path, seed: int) -> Split:
    names = sorted(pd.read_csv(data / "clothing/train.csv")["garment"].unique())
    fit, test = both(data / "clothing", "garment", names)
    return Split(choice("Which garment?", names), fit, test, {"image": "image"})


SETS: dict[str, Callable[[Path, int], Split]] = {
    "banking_10": partial(banking, each=10),
    "banking_all": banking,
    "vader": vader,
    "german": german,
    "sms": sms,
    "adult_2000": partial(adult, count=2_000),
    "adult_all": adult,
    "pairs": pairs,
    "clothing": clothing,
}
# The others have only one draw, and nothing else in training is left to chance.
DRAWN = ("banking_10", "vader", "adult_2000")


def scores(probabilities: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    metrics = compute_metrics(question_outcomes(probabilities, labels, is_scale=False))
    found = {name: metrics[name] for name in ("accuracy", "ece")}
    found["ece_noise"] = ece_noise(probabilities)
    if probabilities.shape[1] == 2:
        found["auc"] = roc_auc_score(labels, probabilities[:, 1])
        found["f1"] = f1_score(labels == 0, probabilities[:, 0] > 0.5)
    return found


def ece_noise(probabilities: np.ndarray) -> float:
    """The 95th percentile of the ECE on so many rows, were the probabilities exactly right."""
    draws = np.random.default_rng(0).random((100, len(probabilities), 1))
    labels = (it > probabilities.cumsum(axis=1)[:, :-1] for it in draws)
    outcomes = (question_outcomes(probabilities, it.sum(axis=1), is_scale=False) for it in labels)
    return float(np.quantile([compute_metrics(it)["ece"] for it in outcomes], 0.95))


def tf_idf(states: list[Any], labels: list[int]) -> np.ndarray:
    """The labels are those of the first states, and the others are predicted."""
    texts, count = [it if isinstance(it, str) else json.dumps(it) for it in states], len(labels)
    words = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), min_df=2, sublinear_tf=True)
    model = make_pipeline(make_union(words, letters), LogisticRegression(C=10, max_iter=300))
    return model.fit(texts[:count], labels).predict_proba(texts[count:])


def lightgbm(states: list[Any], labels: list[int]) -> np.ndarray:
    frame, count = pd.json_normalize(states), len(labels)
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    trees = LGBMClassifier(verbosity=-1, n_jobs=1).fit(frame[:count], labels)
    return trees.predict_proba(frame[count:])


BASELINES = {"tf-idf": tf_idf, "lightgbm": lightgbm}


def trained(split: Split, options: dict[str, Any]) -> dict[str, float]:
    started, cpu = time.perf_counter(), time.process_time()
    head, result = split.train(**options)
    cost = {"seconds": time.perf_counter() - started, "cpu_seconds": time.process_time() - cpu}
    print(str(result).partition("  Weakest")[0], flush=True)
    probabilities, accepted, _ = answer(head, read(head, split.test))
    wrong = probabilities.argmax(axis=1) != split.labels
    own = {"accepted": accepted.mean(), "wrong": wrong[accepted].sum() / max(accepted.sum(), 1)}
    return scores(probabilities, split.labels) | own | cost


def measure(name: str, data: Path, options: dict[str, Any], baseline: str | None) -> None:
    runs = []
    for seed in SEEDS if name in DRAWN else SEEDS[:1]:
        split = SETS[name](data, seed)
        if baseline:
            states = [it["state"] for it in split.fit + split.test]
            theirs = BASELINES[baseline](states, [it["q"] for it in split.fit])
            runs.append(scores(theirs, split.labels))
        else:
            runs.append(trained(split, options))
    means = ", ".join(f"{key} {mean:.4f}" for key, mean in pd.DataFrame(runs).mean().items())
    print(f"{name}, {baseline or 'train'}: {means}", flush=True)


def few_categories(data: Path, seed: int) -> Split:
    """Twelve kinds of state, some just too uncertain to accept. Many rows share a probability."""
    generator = np.random.default_rng(0)
    a, b = generator.integers(4, size=40_000), generator.integers(3, size=40_000)
    labels = generator.random(len(a)) < expit(-0.7 - 0.6 * a - 0.6 * b + 3.5 * (a == 0))
    rows = [
        {"state": {"a": "abcd"[i], "b": "xyz"[j]}, "q": int(y)}
        for i, j, y in zip(a, b, labels, strict=True)
    ]
    return Split({"type": "noul"}, rows, [])


def guarantee(name: str, data: Path, options: dict[str, Any], rows: int, trials: int) -> None:
    """Trains on random rows, choice and all. Up to 8,000 others stand for the truth."""
    whole = (SETS | {"categories": few_categories})[name](data, 0)
    pool, chosen = whole.fit + whole.test * (name == "vader"), Counter[str]()
    errors, coverages = [], []
    for trial in range(trials):
        drawn = random.Random(trial).sample(pool, min(len(pool), rows + 8_000))
        present = {it["q"] for it in drawn[:rows]}
        if len(present) < len(whole.names):
            continue
        head, result = Split(whole.question, drawn[:rows], []).train(**options, drop_conflicts=True)
        chosen[" + ".join(result.chosen)] += 1
        if head.threshold:
            states = [json.dumps(it["state"]) for it in drawn[rows:]]
            _, first, back = np.unique(states, return_index=True, return_inverse=True)
            found = answer(head, read(head, [drawn[rows + at] for at in first]))
            probabilities, accepted, _ = (it[back] for it in found)
            wrong = probabilities.argmax(axis=1) != [it["q"] for it in drawn[rows:]]
            errors.append(wrong[accepted].sum() / max(accepted.sum(), 1))
            coverages.append(accepted.mean())
    print(
        f"{name}, {rows} rows, {chosen.total()} trials: {len(errors)} certified, "
        f"{sum(it > options['max_error'] for it in errors)} broke the bound, "
        f"{np.mean(coverages or [0]):.1%} accepted; chose {dict(chosen)}",
        flush=True,
    )


def scope(name: str, data: Path, options: dict[str, Any]) -> None:
    head, generator = SETS[name](data, 0).train(**options)[0], random.Random(0)

    def word() -> str:
        return "".join(generator.choices("abcdefghijklmnopqrstuvwxyz", k=generator.randint(3, 9)))

    others = {
        "random letters": [{"state": " ".join(word() for _ in range(3))} for _ in range(1_000)],
        "emoji and Thai": [
            {"state": it} for it in (*map(chr, range(0x1F600, 0x1F650)), "บริการแย่มาก")
        ],
        "reviews": vader(data, 0).fit[:1_000],
    }
    for kind, rows in others.items():
        print(f"{name}: accepts {answer(head, read(head, rows))[1].sum()} of {len(rows)} {kind}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tables", nargs="+", choices=[*SETS, "categories"])
    parser.add_argument("--max-error", type=float, default=0.1)
    parser.add_argument("--encoder")
    parser.add_argument("--baseline", choices=BASELINES, help="measure this in place of train")
    parser.add_argument("--scope", action="store_true", help="ask about other kinds of text")
    parser.add_argument("--guarantee", type=int, nargs=2, metavar=("ROWS", "TRIALS"))
    arguments = parser.parse_args()
    logging.getLogger("systemone").setLevel(logging.ERROR)
    given = {"max_error": arguments.max_error, "encoder": arguments.encoder}
    for name in arguments.tables:
        if arguments.guarantee:
            guarantee(name, arguments.data, given, *arguments.guarantee)
        elif arguments.scope:
            scope(name, arguments.data, given)
        else:
            measure(name, arguments.data, given, arguments.baseline)
