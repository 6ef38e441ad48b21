"""Comparisons on a JSON state are evaluated in code. What is in doubt is left to the model."""

import operator
from fractions import Fraction

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from systemone.protocol.schema import Choice, Noul, Request
from systemone.tasks.decide.rules import evaluate
from tests.fakes import favouring

STATE = {
    "error_rate": 0.42,
    "latency_ms": 3100,
    "cpu": 85,
    "growth": 1.5,
    "amount": 1200.5,
    "price_cents": 5000,
    "limit": 1000,
    "retries": 3,
    "daysOverdue": 45,
    "http_500_count": 7,
    "balance": -20,
    "id": 9400111899223197428491,
    "share": "12%",
    "paid": True,
    "due_date": "2026-03-04",
    "created": "2026-03-04T09:30:00Z",
    "shipped": "2026-03-04T08:00:00-05:00",
    "packed": "2026-03-04 11:00",
    "app_version": "1.10",
    "customer": {"age": 17, "score": 3},
    "seller": {"score": 9},
}
SEVERITY = {
    "sev1": "error_rate is 0.20 or higher",
    "sev2": "error_rate is 0.05 or higher but below 0.20",
    "sev3": "error_rate is below 0.05",
}


def evaluated(question, state=STATE):
    request = Request(state=state, questions={"q": question})
    return evaluate(request, marks=True).get("q")


def truth(text, state=STATE):
    found = evaluated(Noul(instructions=text), state)
    return None if found is None or found.asked else found.kept == [0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("error_rate >= 0.42", True),
        ("error_rate>0.42", False),
        ("Is the error rate above 20%?", True),
        ("Is `error_rate` at most 20 percent?", False),
        ("cpu is over 90%", False),
        ("share is at least 12%", True),
        ("Does the amount exceed 1,000?", True),
        ("Is the amount over $1.5k?", False),
        ("amount is greater than or equal to 1200.50", True),
        ("amount does not exceed 1000", False),
        ("amount is no more than 2000", True),
        ("Is the amount greater than the limit?", True),
        ("0.2 <= error_rate < 0.5", True),
        ("Is latency_ms between 1000 and 3000?", False),
        ("latency over 500 ms", True),
        ("retries is between 1 and 3 inclusive", True),
        ("error_rate is 5%-50%", True),
        ("more than three retries", False),
        ("3 or more retries", True),
        ("at least 30 days overdue", True),
        ("retries is 3", True),
        ("retries != 3", False),
        ("http_500_count > 5", True),
        ("balance is below -5", True),
        ("id = 9400111899223197428490", False),
        ("Is the customer age under 18 years?", True),
        ("seller.score > 5", True),
        ("retries > 5 or error_rate > 0.4", True),
        ("retries > 5 and error_rate > 0.4", False),
        ("Is the due date before 5 March 2026?", True),
        ("due_date is on or after 2026-03-05", False),
        ("created after March 3rd, 2026", True),
        ("shipped is after created", True),
        ("shipped is after the due date", False),
        # Whatever is in doubt.
        ("packed is after created", None),
        ("app_version is at least 1.9", None),
        ("latency_ms is over 5 seconds", None),
        ("price_cents is over $100", None),
        ("growth is above 50%", None),
        ("retries is between 1 and 3", None),
        ("score > 5", None),
        ("paid > 0", None),
        ("missing > 5", None),
        ("due_date is after 3/4/2026", None),
        ("due_date is after March 2026", None),
        ("due_date is before tomorrow", None),
        ("due_date > 5", None),
        ("Isn't the amount above 1000?", None),
        ("Is it not the case that amount > 1000?", None),
        ("Is the average amount above 1000?", None),
        ("Is the amount above 1000 per day?", None),
        ("Is amount + limit above 2000?", None),
        ("amount > 1000 unless retries > 2", None),
        ("amount > 1000 and the customer is new", None),
        ("amount > 5000 and retries > 2 or cpu > 50", None),
        ("amount under 10 and amount over 1000", None),
    ],
)
def test_a_yes_no_question_that_is_only_comparisons_is_answered_exactly(text, expected):
    assert truth(text) is expected


@pytest.mark.parametrize(
    ("instructions", "criteria", "kept"),
    [
        ("Pick the severity.", SEVERITY, [0]),
        ("Pick.", {"a": "Major outage: error_rate > 0.5", "b": "Minor (error_rate > 0.1)"}, [1]),
        ("Pick.", {"a": "amount > 1000", "b": "anything else"}, [0]),
        ("Pick.", {"a": "amount > 5000", "b": "anything else"}, [1]),
        ("Pick.", {"amount > 5000": None, "amount <= 5000": None}, [1]),
        ("How large is the amount?", {"a": "under 100", "b": "100 to 2000", "c": "2000+"}, [1]),
        ("Pick.", {"a": "amount > 5000", "b": "the customer is new", "c": None}, [1, 2]),
        ("Pick.", {"a": "amount > 5000", "b": "amount < 10"}, [0, 1]),
        ("Pick.", {"a": "for example: amount > 5000", "b": "amount < 5000"}, [0, 1]),
        ("Pick.", {"a": "amount > 5000, or any transfer abroad", "b": None}, [0, 1]),
        ("Which rule is violated?", {"a": "amount < 1000", "b": "retries < 5"}, [0, 1]),
        ("Which does NOT hold?", {"a": "amount < 1000", "b": "retries < 5"}, [0, 1]),
    ],
)
def test_only_what_the_comparisons_alone_rule_out_is_removed(instructions, criteria, kept):
    assert evaluated(Choice(instructions=instructions, criteria=criteria)).kept == kept


@pytest.mark.parametrize(
    ("kind", "criteria", "right"),
    [
        (Noul, {"true": "Yes", "false": "No"}, 0),
        (Noul, {"true": "No.", "false": "Yes."}, 1),
        (Choice, {"no": None, "yes": None}, 1),
    ],
)
def test_options_that_say_only_yes_and_no_leave_the_answer_exact(kind, criteria, right):
    for threshold, kept in ((80, right), (90, 1 - right)):
        found = evaluated(kind(instructions=f"Is cpu above {threshold}?", criteria=criteria))
        assert (found.asked, found.kept) == (None, [kept])


def test_a_range_with_no_field_is_about_none_unless_the_question_asks_for_one():
    criteria = {"a": "under 100", "b": "100 or more"}
    assert (
        evaluated(Choice(instructions="What is the tax on the amount?", criteria=criteria)) is None
    )


WORDINGS = {
    operator.gt: ["{f} > {x}", "{f} is above {x}", "{f} exceeds {x}", "{x} < {f}"],
    operator.ge: ["{f} ≥ {x}", "{f} of {x} or more", "{f} is not below {x}", "{f} is at least {x}"],
    operator.lt: ["{f} is under {x}", "{f} is fewer than {x}", "{f} isn't at least {x}"],
    operator.le: ["{f} <= {x}", "{f} is {x} or less", "{f} is up to {x}", "{f} no higher than {x}"],
    operator.eq: ["{f} is {x}", "{f} is exactly {x}"],
}
# Each changes the meaning, so that the option is right whatever its comparison says.
DOUBTS = ["not ({})", "{} or flagged", "{}, except for staff", "{} kg", "twice the {}", "never: {}"]
NUMBERS = st.integers(-300, 300).map(lambda it: Fraction(it, 4))
COMPARISONS = st.tuples(
    st.sampled_from(["size", "unit_count"]),
    st.sampled_from([(test, text) for test, texts in WORDINGS.items() for text in texts]),
    NUMBERS,
)


@given(
    st.fixed_dictionaries({"size": NUMBERS, "unit_count": NUMBERS}),
    st.lists(COMPARISONS, min_size=1, max_size=3),
    st.sampled_from([(" and ", all), (" or ", any), (", and ", all)]),
    st.none() | st.sampled_from(DOUBTS),
)
def test_a_right_option_is_never_ruled_out(values, comparisons, joint, doubt):
    text = joint[0].join(it.format(f=name, x=float(x)) for name, (_, it), x in comparisons)
    holds = joint[1](test(values[name], x) for name, (test, _), x in comparisons)
    state = {name: msgspec.Raw(str(float(value))) for name, value in values.items()}
    question = Choice(criteria={"a": doubt.format(text) if doubt else text, "b": "a new customer"})
    found = evaluated(question, state)
    assert not (holds or doubt) or found is None or 0 in found.kept


def test_the_reply_keeps_every_key_and_lists_what_was_evaluated(server):
    questions = {
        "severity": {"type": "choice", "criteria": SEVERITY},
        "load": {"type": "score", "criteria": ["cpu < 50", "cpu 50 to 80", "cpu > 80"]},
        "slow": {"type": "noul", "instructions": "Is latency_ms above 5000?"},
    }
    reply = server.post({"state": STATE, "questions": questions}).json()
    assert reply["answers"]["severity"]["probabilities"] == {"sev1": 1, "sev2": 0, "sev3": 0}
    assert (reply["answers"]["load"]["score"], reply["answers"]["slow"]["noul"]) == (2, 0)
    assert reply["diagnostics"]["questions"]["slow"]["comparisons"] == [
        {"text": "latency_ms above 5000", "holds": False}
    ]
    assert server.engine.prompts == []


def test_the_model_reads_the_options_that_are_left_with_their_marks(server):
    server.engine.logprobs = favouring("page")
    criteria = {"ignore": "retries < 1", "page": "cpu > 80 and users complain", "wait": None}
    reply = server.post(
        {"state": STATE, "questions": {"q": {"type": "choice", "criteria": criteria}}}
    )
    answer = reply.json()["answers"]["q"]
    assert (answer["choice"], answer["probabilities"]["ignore"]) == ("page", 0)
    assert "A. page: cpu > 80 [true] and users complain\nB. wait\n" in server.engine.prompts[0]


@pytest.mark.parametrize(
    ("state", "is_exact"),
    [
        (' {"size": 0.10000000000000000001}', True),
        ('{"size": 1, "size": 0}', False),
        ('{"size": 1} and more', False),
    ],
)
def test_a_state_that_is_the_text_of_one_object_is_compared_too(server, state, is_exact):
    questions = {"q": {"type": "noul", "instructions": "Is size above 0.1?"}}
    reply = server.post({"state": state, "questions": questions}).json()
    assert (reply["answers"]["q"]["noul"] == 1) is is_exact
    assert ("comparisons" in reply["diagnostics"]["questions"]["q"]) is is_exact
