import numpy as np
import pytest

from systemone.fit.maps import fit
from systemone.heads.logits import softmax
from systemone.heads.maps import Transform, centre, log_softmax, logits_of
from systemone.protocol.schema import Noul, Request
from systemone.tasks.decide.answers import apply_head
from systemone.tasks.scorers.base import QuestionScores


def world(rows, options=4):
    """Logits that are the truth, and labels drawn from them."""
    generator = np.random.default_rng(1)
    logits = generator.normal(0, 1.5, (rows, options))
    return logits, (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize(
    ("distort", "method"),
    [
        (lambda logits: logits, "raw"),
        (lambda logits: 3 * logits, "temperature"),
        (lambda logits: 3 * logits + [6, 0, 0, -2], "bias"),
        (lambda logits: logits[:, [1, 0, 2, 3]], "matrix"),
    ],
)
def test_the_simplest_map_that_undoes_the_fault_is_chosen(distort, method):
    logits, labels = world(600)
    fitted = fit(distort(logits), labels)
    assert fitted.map.method == method
    mended = np.exp(log_softmax(Transform(fitted.map)(distort(logits))))
    assert np.abs(mended - np.exp(log_softmax(logits))).mean() < 0.03


def test_a_matrix_from_few_rows_for_each_option_is_as_sure_as_it_is_right():
    generator = np.random.default_rng(0)
    labels = np.arange(4300) % 30
    logits = (2 * np.eye(30)[labels] + generator.normal(size=(4300, 30)))[:, ::-1]
    fitted = fit(logits[:300], labels[:300]).map
    unseen = np.exp(log_softmax(Transform(fitted)(logits[300:])))
    right = unseen.argmax(axis=1) == labels[300:]
    assert fitted.method == "matrix"
    assert unseen.max(axis=1).mean() == pytest.approx(right.mean(), abs=0.04)


def test_the_held_out_probabilities_do_not_flatter_a_model_that_knows_nothing():
    logits, labels = world(120, options=12)
    fitted = fit(logits, labels := labels[::-1])
    assert -fitted.held_out[np.arange(120), labels].mean() > np.log(12) - 0.1


@pytest.mark.parametrize(
    "logits", [np.zeros((12, 1)), np.zeros((12, 3)), np.tile([[-1e300, 0], [0, -1e300]], (6, 1))]
)
def test_one_class_and_degenerate_logits_give_a_usable_map(logits):
    mapped = Transform(fit(logits, np.zeros(12, int)).map)(logits)
    assert np.isfinite(mapped).all()
    assert not mapped.argmax(axis=1).any()


@pytest.mark.parametrize("lead", [-70, -40, 3, 31, 35, 40, 70])
def test_a_very_sure_noul_has_the_same_logits_in_a_reply_as_in_the_server(lead):
    scores, raw = QuestionScores([lead, 0], 1, "", 0), Request(state="", questions={}, raw=True)
    noul = apply_head(Noul(), scores, None, raw).answer.noul
    assert logits_of([noul, 1 - noul]) == pytest.approx(centre([lead, 0]), abs=0.01)


def test_an_option_that_is_ruled_out_stays_at_0_in_the_evidence_and_in_a_reply():
    generator = np.random.default_rng(0)
    raw = generator.dirichlet([1, 1, 1], 60) * [1, 1, 0]
    # The labels often contradict the comparisons, so the map would make the third option likely.
    fitted = fit(logits_of(raw), generator.choice(3, 60, p=[0.2, 0.1, 0.7]))
    assert fitted.map.bias is not None
    assert not np.exp(fitted.held_out)[:, 2].any()
    assert np.exp(fitted.held_out).sum(axis=1) == pytest.approx(1)
    assert softmax(Transform(fitted.map).of_one([0, -1, -np.inf]), 1)[2] == 0
