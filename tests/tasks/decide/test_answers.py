import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from systemone.heads.logits import label_logprobs, label_mass, softmax
from systemone.protocol.errors import SystemOneError
from systemone.protocol.schema import Choice, Score
from systemone.tasks.decide.answers import answer

LOGPROB = st.floats(-1e4, 0) | st.sampled_from([0.0, -1e-17, -745.0, -math.inf])
TEMPERATURE = st.floats(1e-300, 1e300)


def logprobs(least, most):
    return st.lists(LOGPROB, min_size=least, max_size=most).filter(lambda v: max(v) > -math.inf)


def test_the_figures_of_the_reference():
    choice = answer(Choice(criteria=dict.fromkeys("abc")), [0.9, 0.07, 0.03])
    assert (choice.choice, choice.confidence) == ("a", pytest.approx(0.85))
    score = answer(Score(criteria=["low", None, {"a": 1}]), [0.05, 0.05, 0.9])
    assert (score.score, score.confidence) == pytest.approx((1.85, 0.775))
    assert score.legend == {"0": "low", "1": "", "2": {"a": 1}}


def test_a_tie_goes_to_the_first_option():
    assert answer(Choice(criteria=dict.fromkeys("cba")), [0.2, 0.4, 0.4]).choice == "b"


def test_one_option_is_certain():
    assert answer(Choice(criteria={"a": None}), softmax([-9.0], 1)).confidence == 1


def test_the_spellings_of_a_label_are_summed():
    labels = label_logprobs([math.log(p) for p in (0.5, 0.1, 0.2)], [(1, 2), (3,)])
    assert list(map(math.exp, labels)) == pytest.approx([0.6, 0.2])
    assert label_mass(labels) == pytest.approx(0.8)


def test_temperature_divides_the_log_probabilities():
    assert softmax([math.log(0.9), math.log(0.1)], 2) == pytest.approx([0.75, 0.25])


@pytest.mark.parametrize("values", [[math.nan, -1], [-1, math.inf], [-math.inf] * 2, [-1], []])
def test_unusable_output_is_the_engines_fault(values):
    with pytest.raises(SystemOneError) as caught:
        label_logprobs(values, [(1,), (2,)])
    assert caught.value.code == "BACKEND_PROTOCOL_ERROR"


@given(logprobs(1, 255), TEMPERATURE)
def test_a_choice_is_a_distribution_whose_peak_is_chosen(values, temperature):
    question = Choice(criteria=dict.fromkeys(map(str, range(len(values)))))
    result = answer(question, softmax(values, temperature))
    probabilities = result.probabilities.values()
    assert all(0 <= p <= 1 for p in [*probabilities, result.confidence, label_mass(values)])
    assert sum(probabilities) == pytest.approx(1, abs=1e-9)
    assert result.probabilities[result.choice] == max(probabilities)
    assert result.probabilities[str(values.index(max(values)))] == max(probabilities)


@given(logprobs(2, 16), TEMPERATURE)
def test_a_score_is_on_its_scale_and_mirrors_with_it(values, temperature):
    question, top = Score(criteria=[None] * len(values)), len(values) - 1
    result = answer(question, softmax(values, temperature))
    assert 0 <= result.score <= top
    assert 0 <= result.confidence <= 1
    mirrored = answer(question, softmax(values[::-1], temperature))
    assert mirrored.score == pytest.approx(top - result.score, abs=1e-9)
