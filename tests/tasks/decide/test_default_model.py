"""The CPU default is good enough to try the product with. The messages are model-labelled."""

import pytest

from systemone import Choice, SystemOne
from systemone.config.catalog import load_catalog
from tests.servers import ROOT

pytestmark = pytest.mark.real

TEAMS = {
    "billing": "payments, charges, invoices and refunds",
    "shipping": "deliveries, tracking and lost parcels",
    "technical": "bugs, crashes and login problems",
}
MESSAGES = {
    "I was charged twice for the same order.": "billing",
    "Can you send me an invoice for last month?": "billing",
    "My refund has not reached my card yet.": "billing",
    "Why did the price of my plan go up?": "billing",
    "My parcel should have come on Monday and it is still not here.": "shipping",
    "The tracking number that you sent does not work.": "shipping",
    "The courier left my package at the wrong house.": "shipping",
    "When will my order be delivered?": "shipping",
    "The app crashes every time I open it.": "technical",
    "I cannot log in since I reset my password.": "technical",
    "The page shows an error 500 when I click save.": "technical",
    "After the update the screen stays blank.": "technical",
}


@pytest.fixture(scope="module")
def one():
    model = load_catalog().default(gpu=False).name
    with SystemOne(model, engine="transformers", config=ROOT / "tests/patient.yaml") as one:
        yield one


@pytest.mark.parametrize("order", [list, reversed])
def test_it_routes_five_messages_in_six_rightly(one, order):
    question = Choice(
        instructions="Which team should handle this message?", criteria=dict(order(TEAMS.items()))
    )
    right = [
        one.decide(message, {"team": question}).answers["team"].choice == team
        for message, team in MESSAGES.items()
    ]
    assert sum(right) >= len(right) * 5 / 6
