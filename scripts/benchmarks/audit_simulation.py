"""The audit's false alarms, and the labels that it needs to find a broken bound. No model runs.

python scripts/benchmarks/audit_simulation.py
"""

import numpy as np
from scipy.stats import binom

from systemone.service.feedback.sequential import ALARM_EVIDENCE, ALPHA, SequentialTest

BOUND = 0.05
REQUESTS = 100_000
RUNS = 4_000

generator = np.random.default_rng(0)


def first_alarms(rates: list[float]) -> tuple[np.ndarray, np.ndarray]:
    """Each run's label at which the test, and a binomial test after every label, first alarms.

    `rates` has each label's chance of being an error. A run with no alarm has infinity.
    """
    test, errors = SequentialTest(BOUND), np.zeros(RUNS)
    wealth, first = test.start(), np.full((2, RUNS), np.inf)
    critical = binom.isf(ALPHA, np.arange(len(rates) + 1), BOUND)
    for number, rate in enumerate(rates, 1):
        wrong = generator.random(RUNS) < rate
        wealth = test.update(wealth, number, wrong)
        errors += wrong
        alarms = [test.evidence(wealth, number) >= ALARM_EVIDENCE, errors > critical[number]]
        first[np.array(alarms) & (first > number)] = number
    return first[0], first[1]


def false_alarms(name: str, audit_rate: float, if_right: float = 1, if_wrong: float = 1) -> None:
    """Every request is accepted, at exactly the bound. An audit is answered with these chances."""
    answered = BOUND * if_wrong + (1 - BOUND) * if_right
    labels = generator.binomial(REQUESTS, audit_rate * answered, RUNS)
    ours, repeated = first_alarms([BOUND * if_wrong / answered] * labels.max())
    print(
        f"{name:52} {labels.mean():8,.0f} {np.mean(ours <= labels):7.1%} "
        f"{np.mean(repeated <= labels):19.1%}"
    )


def detection(error: float, before: int) -> None:
    """The error is 3% for `before` labels, and then rises."""
    first, _ = first_alarms([0.03] * before + [error] * 5_000)
    needed = np.quantile(first[first > before] - before, [0.5, 0.9, 0.99], method="higher")
    print(f"{error:5.0%} {before:14,} {needed[0]:7,.0f} {needed[1]:6,.0f} {needed[2]:6,.0f}")


if __name__ == "__main__":
    print(f"{RUNS:,} runs of {REQUESTS:,} requests, with the error at the bound of {BOUND:.0%}")
    print(f"{'':52} {'labels':>8} {'alarms':>7} {'repeated binomial':>19}")
    for share in (0.01, 0.1, 1):
        false_alarms(f"{share:.0%} audited", share)
    false_alarms("1% audited, half unanswered at random", 0.01, 0.5, 0.5)
    false_alarms("1% audited, half of the right answers unanswered", 0.01, if_right=0.5)
    print("\nLabels from the change to the alarm\nerror  labels before  median    90%    99%")
    for error, before in [(0.15, 0), (0.15, 1_000), (0.15, 10_000), (0.1, 0), (0.3, 0)]:
        detection(error, before)
