import importlib

import numpy as np
import pytest
from scipy.stats import binomtest

from systemone.heads.base import Threshold
from systemone.heads.certification import NEVER, Evidence, Shortfall, certify, min_rows
from tests.servers import ROOT


@pytest.fixture
def simulation(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts/benchmarks")
    return importlib.import_module("quality_simulation")


def evidence(rows, wrong):
    return Evidence(np.full((rows, 1), 0.99), np.arange(rows)[:, None] < wrong)


def test_the_bound_is_broken_in_at_most_one_trial_in_twenty(simulation):
    tally = simulation.simulate(simulation.certified, trials=60, rows=300, max_error=0.1)
    assert tally.broken <= 0.05
    assert min(tally.certified, tally.coverage) > 0.4  # refusing everything would pass too


def test_the_simulation_notices_a_rule_that_only_counts_errors(simulation):
    assert simulation.simulate(simulation.by_eye, trials=20, rows=300, max_error=0.1).broken > 0.25


@pytest.mark.parametrize("stages", [1, 2])
def test_it_holds_where_every_threshold_is_just_too_wrong(stages):
    generator, shape = np.random.default_rng(0), (400, stages)
    draws = (
        Evidence(generator.uniform(0.9, 1, shape), generator.random(shape) < 0.101)
        for _ in range(300)
    )
    assert 0 < np.mean([isinstance(certify(draw, 0.1), Threshold) for draw in draws]) <= 0.05


@pytest.mark.parametrize("wrong", range(2, 7))
def test_the_test_is_the_exact_binomial(wrong):
    passes = binomtest(wrong, 200, 0.05, alternative="less").pvalue <= 0.05
    assert isinstance(certify(evidence(200, wrong), 0.05), Threshold) == passes


def test_the_minimum_of_rows_is_just_enough():
    rows = min_rows(0.05)
    assert isinstance(certify(evidence(rows, 0), 0.05), Threshold)
    assert isinstance(certify(evidence(rows - 1, 0), 0.05), Shortfall)


def test_the_rows_that_it_asks_for_would_do_at_the_same_rate():
    rows = certify(evidence(100, 3), 0.05).rows_needed
    assert isinstance(certify(evidence(rows, int(rows * 0.03)), 0.05), Threshold)
    assert certify(evidence(100, 6), 0.05).rows_needed is None


def test_the_first_stage_that_reaches_the_threshold_answers():
    top = np.array([[0.9, 0.99], [0.5, 0.8], [0.5, 0.6], [NEVER, NEVER]])
    (accepted,) = Evidence(top, top < 0).accepted(np.array([0.7]))
    assert top[accepted].tolist() == [0.9, 0.8]
