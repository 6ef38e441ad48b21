"""The learners, and the choice among them."""

import random

import lightgbm
import numpy as np
import pytest

import systemone
from systemone.engines.base import Legibility
from systemone.fit import scope
from systemone.fit.embeddings import Embedded
from systemone.fit.training import learners, selection
from systemone.fit.training.learners import KernelLearner, Target, TreeLearner
from systemone.heads.classifier_file import read_classifier
from systemone.heads.predictors import Kernel, PredictorInput, score_logits
from systemone.heads.scope import EncoderRecord, Scope
from systemone.heads.states import StateField, StateSchema
from tests.fake_encoder import BagOfWords
from tests.fit.training.tickets import TEAM, WORDS, tickets


@pytest.mark.parametrize("blanks", [0, 3, 25])
def test_held_out_scores_are_those_of_a_fit_without_the_row_or_the_blanks(monkeypatch, blanks):
    monkeypatch.setattr(learners, "RIDGES", (0.1,))
    generator = np.random.default_rng(0)
    vectors, labels = (
        generator.normal(size=(40, 8)).astype(np.float32),
        generator.integers(3, size=40),
    )
    labels[40 - blanks :] = scope.NO_LABEL
    embedded = Embedded(EncoderRecord("", None, None, ""), "text", vectors, [])
    learner = KernelLearner(embedded, {"q": Target(3, labels)}, np.arange(40), {})

    others = vectors[1 : 40 - blanks]
    kernel = Kernel(others, vectors.mean(axis=0))
    matrix = kernel(others, others @ others.T) + 0.1 * np.eye(len(others))
    weights = np.linalg.solve(matrix, np.eye(3)[labels[1 : 40 - blanks]] - 1 / 3)
    expected = score_logits(kernel(vectors[:1], vectors[:1] @ others.T) @ weights, 3)
    assert learner.held_out["q"][0] == pytest.approx(expected[0], abs=0.02)


@pytest.mark.parametrize("options", [2, 3])
def test_the_stored_trees_give_lightgbms_scores_with_missing_values(monkeypatch, options):
    generator = np.random.default_rng(0)
    schema = StateSchema([StateField((it,), "number") for it in "abc"])
    x = generator.normal(size=(340, 3)).round(1)
    labels = np.digitize(x[:300].sum(axis=1), [0, 1][: options - 1])
    x[::7, 0], x[300::2, 1] = np.nan, np.nan
    readings = [schema.read(dict(zip("abc", row, strict=True))) for row in x.tolist()]
    learner = TreeLearner(schema, readings[:300], {"q": Target(options, labels)})
    boosters, train = [], lightgbm.train
    monkeypatch.setattr(lightgbm, "train", lambda *it: boosters.append(train(*it)) or boosters[0])
    trees = learner.predictor()
    scores = np.array(
        [trees.scores(PredictorInput(Scope(1, schema, {}), it, {})) for it in readings[300:]]
    )
    expected = boosters[0].predict(x[300:], raw_score=True).reshape(40, -1)
    assert scores[:, options == 2 :] == pytest.approx(expected)


def test_every_row_is_used_and_only_some_are_kept(monkeypatch):
    monkeypatch.setattr(scope.sample_rows, "__defaults__", (50,))
    report = systemone.train(tickets(400), TEAM, "triage").questions["team"]
    assert (report.rows, report.accuracy > 0.97) == (400, True)
    assert len(read_classifier("triage")[0].scope.neighbours["text"].vectors) == 50 + len(WORDS)


def test_an_easy_task_tries_no_other_encoder(engines):
    assert len(systemone.train(tickets(), TEAM, "triage").chosen) == len(engines.encoders) == 1


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize(("knows", "chosen"), [(True, "e5-small-v2"), (False, "all-MiniLM-L6-v2")])
def test_a_slower_encoder_is_chosen_only_for_a_clear_gain(
    engines, monkeypatch, knows, chosen, sampled
):
    """The label is the length of a rare word, which only the second encoder may see."""
    generator, load = random.Random(0), engines.load
    rows = [
        {
            "state": f"{generator.randrange(10**6, 10**7)}{'0' * (at % 3)} {row['state']}",
            "team": [*WORDS][at % 3 if knows or at % 9 == 0 else [*WORDS].index(row["team"])],
        }
        for at, row in enumerate(tickets(300))
    ]

    async def load_knowing(entry, settings):
        encoder = await load(entry, settings)
        if knows and entry.name == "e5-small-v2":
            encoder.session.split = lambda text, *_: [
                [len(text.split()[0]), *BagOfWords().split(text, 99, "")[0][:2]]
            ]
        return encoder

    monkeypatch.setattr("systemone.engines.loading.load_engine", load_knowing)
    monkeypatch.setattr(selection, "SAMPLE_ROWS", (10, 150 if sampled else 300))
    assert "e5-small-v2" in systemone.train(rows, TEAM, "triage").summary
    assert [it.name for it in read_classifier("triage")[0].scope.encoders] == [chosen]


def test_text_that_the_first_encoder_cannot_read_gets_the_multilingual_one(monkeypatch, engines):
    async def load_reading(entry, settings):
        encoder = await engines.load(entry, settings)
        encoder.session.legibility = lambda _: Legibility(float("multilingual" not in entry.name))
        return encoder

    monkeypatch.setattr("systemone.engines.loading.load_engine", load_reading)
    assert (
        systemone.train(tickets(), TEAM, "triage", max_error=0.05).questions["team"].coverage > 0.9
    )
    assert "multilingual" in read_classifier("triage")[0].scope.encoders[0].name
