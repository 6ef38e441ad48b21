import numpy as np
import pytest
from scipy.stats import chi2_contingency

from systemone.service.drift.statistics import compare_distributions, compare_shares


def test_the_p_value_is_that_of_pearsons_test_and_the_change_is_the_total_variation():
    signal = compare_distributions([0.5, 0.3, 0.2], 200, [120, 100, 80])
    assert signal.p_value == pytest.approx(chi2_contingency([[100, 60, 40], [120, 100, 80]]).pvalue)
    assert signal.change == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("options", "rows", "recent"), [(2, 60, 1000), (77, 300, 100), (200, 9000, 150)]
)
def test_rare_options_and_small_samples_raise_few_false_alarms(options, rows, recent):
    generator = np.random.default_rng(0)
    shares = 1 / np.arange(1, options + 1) ** 2
    samples = (generator.multinomial(n, shares / shares.sum(), 1000) for n in (rows, recent))
    alarms = [
        compare_distributions(training / rows, rows, counts).drifted
        for training, counts in zip(*samples, strict=True)
    ]
    assert sum(alarms) <= 5


def test_many_rare_options_that_grow_together_are_noticed():
    training = [0.9] + [0.001] * 100
    assert compare_distributions(training, 1000, [50] + [1] * 100).drifted


@pytest.mark.parametrize(
    ("count", "total", "rows", "drifted"),
    [
        (600, 1000, 1000, True),
        (950, 1000, 1000, False),  # the better direction
        (0, 99, 1000, False),  # too few answers
        (600, 1000, 20, False),  # too few training rows
        (785_000, 1_000_000, 16_000, False),  # significant, but small
    ],
)
def test_a_share_drifts_when_it_has_clearly_become_worse(count, total, rows, drifted):
    assert compare_shares(0.8, rows, count, total, worse=-1).drifted is drifted
