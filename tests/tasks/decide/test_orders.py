import pytest

from systemone.prompts.builder import option_orders
from tests.fakes import favouring
from tests.servers import TICKET


def drawn_to_the_first(_, labels):
    return [-1.0 if label.strip() == "A" else -4.0 for label in labels]


@pytest.mark.parametrize("options", [1, 2, 3, 4, 7, 77])
@pytest.mark.parametrize("orders", [1, 2, 3, 4, 16])
def test_orders_are_distinct_arrangements_with_the_given_one_first(options, orders):
    found = option_orders(options, orders, False)
    assert found[0] == list(range(options))
    assert all(sorted(order) == found[0] for order in found)
    assert len(set(map(tuple, found))) == min(orders, options)


def test_a_scale_is_only_ever_reversed():
    assert option_orders(4, 8, True) == [[0, 1, 2, 3], [3, 2, 1, 0]]


def test_orders_cancel_a_leaning_to_one_position(start_fake):
    server = start_fake({"backend.orders": 3})
    server.engine.logprobs = drawn_to_the_first
    reply = server.post().json()
    assert reply["answers"]["refund"]["noul"] == pytest.approx(0.5)
    assert list(reply["answers"]["team"]["probabilities"].values()) == pytest.approx([1 / 3] * 3)
    assert [call["score"] for call in server.engine.calls] == [2 + 3 + 2]  # on one shared state
    assert reply["usage"]["output_tokens"] == 7


def test_each_probability_stays_with_its_option(start_fake):
    server = start_fake({"backend.orders": 4})
    server.engine.logprobs = favouring("o5")
    question = {"type": "choice", "criteria": dict.fromkeys(f"o{n}" for n in range(7))}
    answer = server.post({"state": "s", "questions": {"q": question}}).json()["answers"]["q"]
    assert answer["probabilities"]["o5"] > 0.999


def test_one_order_is_the_default_and_more_make_another_base_fingerprint(start_fake):
    one, two = (start_fake(settings).post().json() for settings in ({}, {"backend.orders": 2}))
    assert one["usage"]["output_tokens"] == len(TICKET["questions"])
    assert one["diagnostics"]["base_fingerprint"] != two["diagnostics"]["base_fingerprint"]


def test_an_entry_has_its_own_orders_except_for_a_calibration_or_a_setting(start_fake):
    server, plain = (
        start_fake({"model": ["smolvlm-500m"], **settings})
        for settings in ({}, {"backend.orders": 1})
    )
    own, raw, set_to_one = server.post(), server.post(TICKET | {"raw": True}), plain.post()
    assert [it.json()["usage"]["output_tokens"] for it in (own, raw, set_to_one)] == [6, 3, 3]
    own, set_to_one = (it.json()["diagnostics"] for it in (own, set_to_one))
    assert own["base_fingerprint"] == set_to_one["base_fingerprint"]
    assert own["fingerprint"] != set_to_one["fingerprint"]


@pytest.mark.parametrize(
    ("names", "lines"),
    [
        (["B", "A"], "A. A\nB. B\n"),
        (["draw", "Team A", "team_b"], "A. Team A\nB. team_b\nC. draw\n"),
        (["Y", "X"], "A. Y\nB. X\n"),
        (["red\n", " green", "blue"], "A. red\nB. green\nC. blue\n"),
    ],
)
def test_an_option_gets_the_letter_that_names_it_and_no_white_space(server, names, lines):
    server.engine.logprobs = favouring(names[0].strip())
    question = {"type": "choice", "criteria": dict.fromkeys(names)}
    answer = server.post({"state": "s", "questions": {"q": question}}).json()["answers"]["q"]
    assert lines in server.engine.prompts[0]
    assert (answer["choice"], list(answer["probabilities"])) == (names[0], names)
