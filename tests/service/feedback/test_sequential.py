import itertools

import numpy as np
import pytest

from systemone.service.feedback.sequential import ALARM_EVIDENCE, SequentialTest


def alarms(rates, runs=1000):
    """For each run: whether these error rates, one for each label, ever raise the alarm."""
    test, generator = SequentialTest(0.05), np.random.default_rng(0)
    wealth, raised = test.start(), np.zeros(runs, bool)
    for number, rate in enumerate(rates, 1):
        wealth = test.update(wealth, number, generator.random(runs) < rate)
        raised |= test.evidence(wealth, number) >= ALARM_EVIDENCE
    return raised


@pytest.mark.parametrize("bound", [0.001, 0.05, 0.5])
def test_at_the_bound_the_evidence_is_expected_to_stay_at_1(bound):
    test, outcomes = SequentialTest(bound), np.array(list(itertools.product([0, 1], repeat=10)))
    wealth = test.start()
    for number, wrong in enumerate(outcomes.T, 1):
        wealth = test.update(wealth, number, wrong)
    chances = np.where(outcomes, bound, 1 - bound).prod(axis=1)
    assert chances @ test.evidence(wealth, 10) == pytest.approx(1)


def test_false_alarms_at_the_bound_stay_under_5_percent():
    assert alarms([0.05] * 2000).mean() < 0.05


def test_a_tripled_error_is_found_from_the_start_and_after_many_good_labels():
    assert alarms([0.15] * 200).mean() > 0.95
    assert alarms([0.02] * 1000 + [0.15] * 350).mean() > 0.95
