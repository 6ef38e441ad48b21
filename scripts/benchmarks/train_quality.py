"""The accuracy of `systemone train` on public data: `train_quality.py DATA TABLE [--encoders ...]`.

Embeddings go through the command's own cache, so a second run takes seconds.
"""

import argparse
import asyncio
import csv
import json
import random
import tempfile
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import yaml
from quality_sets import INTENT_QUESTION, nlupp, reviews

import systemone
from systemone.config.catalog import load_catalog
from systemone.engines.encoder.engine import load_encoder
from systemone.fit.embeddings import embed_texts
from systemone.fit.evals.labels import option_names
from systemone.fit.evals.metrics import compute_metrics, question_outcomes
from systemone.fit.training.cascade import HeldOut
from systemone.fit.training.fitting import Target, fit_weights
from systemone.heads.base import Threshold
from systemone.heads.classifier import classifier_heads
from systemone.heads.maps import Transform, log_softmax
from systemone.heads.predictors import Kernel, score_logits
from systemone.prompts.builder import option_descriptions
from systemone.protocol.schema import Question

Rows = list[dict[str, Any]]
SEEDS = (0, 1, 2)
SHOWN = ["accuracy", "ece", "log_loss", "certified", "coverage", "accepted_error", "in_scope"]


class Trial:
    def __init__(self, encoder: str) -> None:
        self._name = encoder
        self._encoder = load_encoder(load_catalog().find(encoder))

    def embed(self, texts: list[str]) -> Any:
        named = {str(index): text for index, text in enumerate(texts)}
        return asyncio.run(embed_texts(self._encoder, named, cache=True))

    def run(self, fit: Rows, test: Rows, questions: dict[str, Any]) -> dict[str, dict[str, Any]]:
        """Each question's scores on `test`, with its answers. A label is an option's index."""
        names = {id: option_names(msgspec.convert(it, Question)) for id, it in questions.items()}
        rows = [row | {id: names[id][row[id]] for id in questions} for row in fit]
        with tempfile.TemporaryDirectory() as folder:
            options = {"encoder": self._name, "max_error": 0.05, "drop_conflicts": True}
            path = systemone.train(rows, questions, Path(folder, "classifier"), **options).path
            heads = classifier_heads(path)
        vectors = self.embed([row["state"] for row in test])
        scores = [heads[0].classifier.score(vector[None]) for vector in vectors]
        in_scope = np.array([it.in_scope for it in scores])
        results = {}
        for head in heads:
            id = head.id
            predictions = [head.predict(it.logits[head.columns]) for it in scores]
            probabilities = np.array([it.probabilities for it in predictions])
            labels = np.array([row[id] for row in test])
            outcomes = question_outcomes(probabilities, labels, is_scale=False)
            outcomes["accept"] = np.array([bool(it.accept) for it in predictions]) * in_scope * 1.0
            results[id] = compute_metrics(outcomes) | {
                "certified": head.threshold is not None,
                "in_scope": in_scope.mean(),
                "outcomes": outcomes,
            }
        return results


def show(title: str, runs: list[dict[str, Any]]) -> None:
    means = {name: np.nanmean([run.get(name, np.nan) for run in runs]) for name in SHOWN}
    each = ", ".join(f"{run['accuracy']:.3f}" for run in runs)
    print(f"{title}: {', '.join(f'{k} {v:.3f}' for k, v in means.items())} ({each})", flush=True)


def banking(data: Path) -> tuple[dict[str, Any], Rows, Rows]:
    names = json.loads((data / "banking77/categories.json").read_text())
    question = {"type": "choice", "instructions": INTENT_QUESTION, "criteria": dict.fromkeys(names)}

    def read(file: str) -> Rows:
        with (data / "banking77" / file).open(newline="", encoding="utf-8") as lines:
            rows = csv.DictReader(lines)
            return [{"state": it["text"], "q": names.index(it["category"])} for it in rows]

    return {"q": question}, read("train.csv"), read("test.csv")


def draw(rows: Rows, count: int, seed: int) -> Rows:
    """`count` rows of each intent."""
    generator = random.Random(seed)
    groups = ([row for row in rows if row["q"] == label] for label in range(77))
    return [row for group in groups for row in generator.sample(group, count)]


def validation(trial: Trial, data: Path) -> None:
    """For choosing an encoder: it uses no test row."""
    questions, train, _ = banking(data)
    fit = draw(train, 10, SEEDS[0])
    others = draw([row for row in train if row not in fit], 20, SEEDS[0])
    show("BANKING77, on other training rows", [trial.run(fit, others, questions)["q"]])


def few_labels(trial: Trial, data: Path) -> None:
    questions, train, test = banking(data)
    runs = [trial.run(draw(train, 10, seed), test, questions)["q"] for seed in SEEDS]
    show("BANKING77, 10 labels a class", runs)


def described(trial: Trial, data: Path) -> None:
    questions, train, test = banking(data)
    texts = yaml.safe_load((Path(__file__).parent / "data/banking_descriptions.yaml").read_text())
    questions["q"]["criteria"] = {name: texts[name] for name in questions["q"]["criteria"]}
    runs = [trial.run(draw(train, 10, seed), test, questions)["q"] for seed in SEEDS]
    show("BANKING77, 10 labels a class and descriptions", runs)


def all_labels(trial: Trial, data: Path) -> None:
    """Nothing in training is random but the folds of the map, so one run is all there is."""
    questions, train, test = banking(data)
    show("BANKING77, all labels", [trial.run(train, test, questions)["q"]])


def same_labels(trial: Trial, data: Path) -> None:
    """The first draw has the rows that quality.py calibrates the language model on."""
    for make, total in ((nlupp, 2_071), (reviews, 3_708)):
        sample = make(data, fit=total - 1_000, test=1_000)
        pool, test = (
            [{"state": it.request["state"], "q": it.label} for it in part]
            for part in (sample.fit, sample.test)
        )
        draws = [pool[300 * seed : 300 * (seed + 1)] for seed in SEEDS]
        show(sample.name, [trial.run(fit, test, {"q": sample.question})["q"] for fit in draws])


def many_nouls(trial: Trial, data: Path) -> None:
    lines = (data / "nlupp/banking.jsonl").read_text().splitlines()
    messages = random.Random(0).sample([*map(json.loads, lines)], len(lines))
    fit, test = messages[:-1_000], messages[-1_000:]
    intents = sorted({intent for row in fit for intent in row.get("intents", ())})
    fit, test = (
        [
            {"state": it["text"]} | {i: int(i not in it.get("intents", ())) for i in intents}
            for it in part
        ]
        for part in (fit, test)
    )
    questions = {intent: {"type": "noul", "instructions": intent} for intent in intents}
    outcomes = [it["outcomes"] for it in trial.run(fit, test, questions).values()]
    said, true = (np.array([it[key] == 0 for it in outcomes]) for key in ("answer", "label"))
    f1 = 2 * (said & true).sum() / (said.sum() + true.sum())
    print(f"NLU++, {len(intents)} nouls, {len(fit)} rows: micro F1 {f1:.3f}", flush=True)


def guarantee(trial: Trial, data: Path, trials: int = 400) -> None:
    """Trains on random rows of BANKING77's training file. Its other rows give the true error."""
    questions, train, _ = banking(data)
    vectors, labels = (
        trial.embed([it["state"] for it in train]),
        np.array([it["q"] for it in train]),
    )
    options = trial.embed(option_descriptions(msgspec.convert(questions["q"], Question)))
    generator = np.random.default_rng(0)
    for count in (300, 1_000):
        errors, coverages = [], []
        for _ in range(trials):
            fit, others = np.split(generator.permutation(len(labels)), [count])
            fitted = fit_weights(vectors[fit], {"q": Target(77, labels[fit], options)})
            held_out = HeldOut(labels[fit], fitted.in_scope, fitted.maps["q"].held_out)
            threshold = held_out.certify("classifier", np.arange(count), 0.05)
            if not isinstance(threshold, Threshold):
                continue
            kernel = Kernel(fitted.centres, fitted.mean)
            cosines = kernel.cosines(vectors[others])
            in_scope = cosines[:, :count].max(axis=1) >= fitted.min_similarity
            logits = score_logits(kernel.features(vectors[others], cosines) @ fitted.weights)
            logprobs = log_softmax(Transform(fitted.maps["q"].map)(logits))
            accepted = in_scope & (np.exp(logprobs.max(axis=1)) >= threshold.probability)
            errors.append((logprobs.argmax(axis=1) != labels[others])[accepted].mean())
            coverages.append(accepted.mean())
        print(
            f"{count} rows, {trials} trials: {len(errors)} certified, "
            f"{sum(it > 0.05 for it in errors)} broke the bound, {np.mean(coverages):.1%} accepted",
            flush=True,
        )


def scope(trial: Trial, data: Path) -> None:
    questions, train, _ = banking(data)
    unrelated = [
        {"state": it.request["state"], "q": 0} for it in reviews(data, fit=0, test=1_000).test
    ]
    result = trial.run(draw(train, 10, SEEDS[0]), unrelated, questions)["q"]
    print(f"Reviews that a BANKING77 classifier accepts: {result['coverage']:.1%}", flush=True)


BANKING = (validation, few_labels, described, all_labels, guarantee, scope)
TABLES = {it.__name__: it for it in (*BANKING, same_labels, many_nouls)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--encoders", nargs="+", default=["minilm"])
    arguments = parser.parse_args()
    for name in arguments.encoders:
        print(name, flush=True)
        trial = Trial(name)
        for table in arguments.tables:
            TABLES[table](trial, arguments.data)
