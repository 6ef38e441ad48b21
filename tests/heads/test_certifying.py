import importlib

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import binomtest

from systemone.heads.base import Threshold
from systemone.heads.certification import (
    MARGIN,
    NO_OPTION,
    THRESHOLDS,
    Evidence,
    Goals,
    Shortfall,
    certify,
)
from tests.servers import ROOT


@pytest.fixture
def simulation(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts/benchmarks")
    return importlib.import_module("quality_simulation")


def evidence(rows, wrong):
    return of([[0.99]] * rows, np.where(np.arange(rows) < wrong, NO_OPTION, 0))


def of(probabilities, labels, *later_stages):
    stages = [np.array(it, float) for it in (probabilities, *later_stages)]
    return Evidence(stages, np.array(labels), np.ones(len(labels), bool))


def with_rare_option(count, rows=2_000, seed=0):
    """Option 2 is rare, and is taken for option 0. Option 1 is never confused with either."""
    generator = np.random.default_rng(seed)
    labels = np.array([2] * count + [0, 1] * ((rows - count) // 2))
    doubt = generator.uniform(0.001, 0.1, len(labels)) + 0.05 * (labels == 2)
    probabilities = np.column_stack([1 - doubt, 0 * doubt, doubt])
    probabilities[labels == 1] = probabilities[labels == 1][:, [1, 0, 2]]
    return of(probabilities, labels)


def accepted(threshold, evidence):
    return np.array([threshold.accepts(row) for row in evidence.stages[0].tolist()])


def test_the_bound_is_broken_in_at_most_one_trial_in_twenty(simulation):
    tally = simulation.simulate(simulation.certified, trials=60, rows=300, max_error=0.1)
    assert tally.broken <= 0.05
    assert min(tally.certified, tally.coverage) > 0.4  # refusing everything would pass too


def test_the_simulation_notices_a_rule_that_only_counts_errors(simulation):
    assert simulation.simulate(simulation.by_eye, trials=20, rows=300, max_error=0.1).broken > 0.25


def test_it_holds_where_every_threshold_is_just_too_wrong():
    generator = np.random.default_rng(0)
    draws = (
        of(generator.uniform(0.9, 1, (400, 1)), NO_OPTION * (generator.random(400) < 0.101))
        for _ in range(100)
    )
    assert 0 < np.mean([isinstance(certify(it, Goals(0.1)), Threshold) for it in draws]) <= 0.05


@pytest.mark.parametrize("wrong", range(2, 7))
def test_the_test_is_the_exact_binomial(wrong):
    passes = binomtest(wrong, 200, 0.05, alternative="less").pvalue <= 0.05
    assert isinstance(certify(evidence(200, wrong), Goals(0.05)), Threshold) == passes


@pytest.mark.parametrize(("goals", "rows"), [(Goals(0.05), 59), (Goals(0.05, {0: 0.9}), 72)])
def test_the_minimum_of_rows_is_just_enough(goals, rows):
    assert goals.min_rows(0.05) == rows
    assert isinstance(certify(evidence(rows, 0), goals), Threshold)
    assert isinstance(certify(evidence(rows - 1, 0), goals), Shortfall)


def test_the_rows_that_it_asks_for_would_do_at_the_same_rate():
    rows = int(100 * certify(evidence(100, 3), Goals(0.05)).growth) + 1
    assert isinstance(certify(evidence(rows, int(rows * 0.03)), Goals(0.05)), Threshold)
    assert certify(evidence(100, 6), Goals(0.05)).growth is None


def test_the_first_stage_that_reaches_the_threshold_answers():
    first = [[0.9, 0.1, 0]] * 50 + [[0.3, 0.4, 0.3]] * 50
    second = [[0.3, 0.7, 0]] * 50 + [[0.8, 0.2, 0]] * 50
    found = certify(of(first, [0] * 100, second), Goals(0.05))
    assert (found.accepted, found.wrong) == (100, 0)


def test_an_answer_that_is_more_likely_wrong_is_never_accepted():
    found = certify(of([[0.43, 0.3, 0.27]] * 50 + [[0.9, 0.1, 0]] * 100, [0] * 150), Goals(0.05))
    assert (found.probability, found.accepted) == (0.5, 100)
    stored = Threshold(0.0, 0.1, 0.95, 129, 127, 2)
    assert [stored.accepts(it) for it in ([0.43, 0.3, 0.27], [0.5, 0.5])] == [False, True]


def test_a_rare_option_is_protected_and_the_others_keep_their_coverage():
    found, fresh = certify(with_rare_option(60), Goals(0.05)), with_rare_option(1_000, seed=1)
    assert (found.protected, [*dict(found.raised)]) == ([2], [0])
    taken = accepted(found, fresh)
    assert taken[fresh.labels == 2].mean() < 0.5 < taken[fresh.labels == 0].mean()
    assert taken[fresh.labels == 1].all()


def test_an_option_with_too_few_rows_to_tell_changes_nothing():
    found = certify(with_rare_option(4), Goals(0.05))
    assert (found.raised, found.accepted) == ([], 2_000)


def test_a_rule_that_always_gives_the_common_answer_is_not_certified():
    found = certify(of([[0.03, 0.97]] * 2_000, [0] * 60 + [1] * 1_940), Goals(0.05))
    assert (type(found), found.protected) == (Shortfall, [0])


def test_the_figures_of_options_hold_together(simulation):
    tally = simulation.simulate_options(trials=20, rows=3_000)
    assert tally.broken <= 0.05
    assert min(tally.certified, tally.coverage) > 0.5


@pytest.mark.parametrize("figure", ["precision", "recall"])
def test_an_options_threshold_is_the_one_that_mapie_finds(figure):
    from mapie.risk_control import BinaryClassificationController

    generator = np.random.default_rng(0)
    p = expit(generator.normal(0, 3, 3_000))
    is_true = generator.random(len(p)) < p
    rows = of(np.column_stack([p, 1 - p]), 1 - is_true)
    found = certify(rows, Goals(**{f"min_{figure}": {0: 0.95}}))
    grid = np.unique([THRESHOLDS, 1 - THRESHOLDS])
    mapie = BinaryClassificationController(
        lambda p: np.column_stack([1 - p, p]), figure, 0.95, 0.95, list_predict_params=grid
    ).calibrate(p, is_true.astype(int))
    passing = grid[mapie.p_values.ravel() <= 0.05]
    if figure == "precision":
        assert logit(found.raised[0][1]) == pytest.approx(logit(passing.min()) + MARGIN)
    else:
        assert logit(found.ceilings[0][1]) == pytest.approx(logit(passing.max()) - MARGIN, abs=0.05)
