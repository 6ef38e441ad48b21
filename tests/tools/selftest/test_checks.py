"""Each check fails when it should."""

from unittest.mock import Mock

import pytest

from systemone.tools.selftest import checks
from systemone.tools.selftest.requests import EXAMPLES, EXTRACTION


def replies(*nouls, tokens=100, cached=0):
    usage, diagnostics = {"input_tokens": tokens}, {"cached_tokens": cached}
    return [
        {"answers": {"q": {"noul": noul}}, "usage": usage, "diagnostics": diagnostics}
        for noul in nouls
    ]


@pytest.mark.parametrize(
    ("ours", "reference", "status"),
    [
        (replies(0.21, 0.9), replies(0.2, 0.9), "passed"),
        (replies(0.9, 0.2), replies(0.2, 0.9), "failed"),
        (replies(0.2, 0.9, tokens=99), replies(0.2, 0.9), "failed"),
        (replies(0.5, 0.5), replies(0.5, 0.51), "warning"),
    ],
)
def test_parity(ours, reference, status):
    assert checks.check_parity(ours, reference, tolerance=0.05).status == status


def test_drift():
    assert checks.check_drift(replies(0.2), replies(0.2), 0).status == "passed"
    assert checks.check_drift(replies(0.2), replies(0.2001), 0).status == "failed"


def test_a_state_that_is_computed_for_each_question_is_a_warning():
    assert checks.check_prefix_sharing(replies(0, 0), replies(0, 0, cached=80)).status == "warning"


@pytest.mark.parametrize(
    ("payee", "exact", "status"),
    [
        ("Zoë Lopez", True, "passed"),
        ("Zoë", False, "passed"),
        ("Zoë", True, "failed"),
        ("Ann", False, "failed"),
    ],
)
def test_extraction(payee, exact, status):
    ours, theirs = ({"answers": {"payee": {"value": name}}} for name in (payee, "Zoë Lopez"))
    assert checks.check_extraction(EXTRACTION["state"], ours, theirs, exact=exact).status == status


@pytest.mark.parametrize(
    ("choose", "mass", "status"),
    [
        (EXAMPLES.get, 0.9, "passed"),
        (EXAMPLES.get, 0.1, "failed"),
        (lambda _: "cooking", 1, "failed"),
    ],
)
def test_labelled_examples(choose, mass, status):
    def ask(body):
        diagnostics = {"questions": {"topic": {"label_mass": mass}}}
        return {"answers": {"topic": {"choice": choose(body["state"])}}, "diagnostics": diagnostics}

    assert checks.check_examples(Mock(ask=ask)).status == status
