import importlib

import numpy as np
import pytest
from scipy.stats import binomtest

from systemone.heads.calibration.stored import Threshold
from systemone.heads.certification import Judged, Shortfall, certify, fewest_rows
from tests.servers import ROOT


@pytest.fixture
def simulation(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts/benchmarks")
    return importlib.import_module("quality_simulation")


def judged(rows, wrong):
    return Judged(np.full(rows, 0.99), np.arange(rows) < wrong)


def test_the_bound_is_broken_in_at_most_one_trial_in_twenty(simulation):
    tally = simulation.simulate(simulation.certified, trials=120, rows=600, max_error=0.1)
    assert tally.broken <= 0.05
    assert min(tally.certified, tally.coverage) > 0.5  # refusing everything would pass too


def test_the_simulation_notices_a_rule_that_only_counts_errors(simulation):
    assert simulation.simulate(simulation.by_eye, trials=30, rows=600, max_error=0.1).broken > 0.25


def test_it_holds_where_every_threshold_is_just_too_wrong():
    generator = np.random.default_rng(0)

    def draw():
        return Judged(generator.uniform(0.9, 1, 400), generator.random(400) < 0.101)

    passed = [isinstance(certify(draw(), draw(), 0.1), Threshold) for _ in range(600)]
    assert 0 < np.mean(passed) <= 0.05


@pytest.mark.parametrize("wrong", range(2, 7))
def test_the_test_is_the_exact_binomial(wrong):
    passes = binomtest(wrong, 200, 0.05, alternative="less").pvalue <= 0.05
    assert isinstance(certify(judged(200, 0), judged(200, wrong), 0.05), Threshold) == passes


def test_the_fewest_rows_are_just_enough():
    half = fewest_rows(0.05) // 2
    assert isinstance(certify(judged(half, 0), judged(half, 0), 0.05), Threshold)
    assert isinstance(certify(judged(half, 0), judged(half - 1, 0), 0.05), Shortfall)


def test_the_rows_that_it_asks_for_would_do_at_the_same_rate():
    half = certify(judged(100, 3), judged(100, 3), 0.05).rows_needed // 2
    assert isinstance(certify(judged(half, 0), judged(half, int(half * 0.03)), 0.05), Threshold)
    assert certify(judged(100, 6), judged(100, 6), 0.05).rows_needed is None
