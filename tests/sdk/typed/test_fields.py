import datetime
import enum
from dataclasses import dataclass, make_dataclass
from decimal import Decimal
from typing import Annotated, Literal

import pydantic
import pytest

from systemone import (
    DateField,
    DurationField,
    EstimateField,
    ForecastField,
    ListField,
    NumberField,
    Score,
    SystemOneError,
    TextField,
    fields_for,
    questions_for,
)
from tests.fakes import favouring
from tests.tasks.extract.fakes import replying


def extract(one, engine, hint, state, words):
    engine.logits, engine.logprobs = replying(it=f'"{words}"'), present
    return one.extract(state, make_dataclass("Result", [("it", hint)]), reference_date="2026-03-04")


def present(prompt, labels):
    return [-12.0 if p > -1 else -0.01 for p in favouring("None")(prompt, labels)]


@pytest.mark.parametrize(
    ("hint", "words", "expected"),
    [
        (str, "Maria Lopez", "Maria Lopez"),
        (int, "twelve", 12),
        (float, "12", 12.0),
        (Decimal, "19.99", Decimal("19.99")),
        (datetime.date, "tomorrow", datetime.date(2026, 3, 5)),
        (datetime.time, "3pm", datetime.time(15)),
        (datetime.datetime, "tomorrow at 3pm", datetime.datetime(2026, 3, 5, 15)),
        (datetime.timedelta, "90 minutes", datetime.timedelta(minutes=90)),
        (Annotated[float, DurationField(unit="hours")], "90 minutes", 1.5),
        (Annotated[str, DateField()], "tomorrow", "2026-03-05"),
        (list[int], "twelve", [12]),
        (tuple[datetime.date, ...], "tomorrow", (datetime.date(2026, 3, 5),)),
    ],
)
def test_a_value_has_its_attributes_type(one, engine, hint, words, expected):
    result = extract(one, engine, hint, f"It is {words}, I think", words)
    assert (result.value.it, type(result.value.it)) == (expected, type(expected))
    answer = result.response.answers["it"]
    assert result.probabilities["it"] == answer.confidence * (1 - getattr(answer, "p_null", 0))


def test_estimates_and_forecasts(one, engine):
    @dataclass
    class Outlook:
        price: Annotated[float, EstimateField(min=10, max=20)]
        sales: Annotated[list[int], ForecastField(min=0, max=5, step=1, horizon=2)]

    engine.logprobs = present
    result = one.extract("A lamp", Outlook)
    assert result.value.price == result.response.answers["price"].value
    assert result.value.sales == result.response.answers["sales"].value
    assert result.probabilities == {}


def test_a_missing_value_is_none_or_the_default_or_an_error(one, engine):
    class Payee(pydantic.BaseModel):
        name: str
        foreign: bool

    class Invoice(pydantic.BaseModel):
        total: float | None
        payee: Payee | None
        currency: str = "EUR"

    engine.logprobs = favouring("None")
    result = one.extract("Hello", Invoice)
    assert result.value == Invoice(total=None, payee=None, currency="EUR")
    assert result.probabilities["total"] == result.response.answers["total"].p_null
    with pytest.raises(SystemOneError, match=r"Payee\.name: no value was found; allow None"):
        one.extract("Hello", Payee)


class Team(enum.Enum):
    BILLING = "billing"
    SHIPPING = "shipping"


def test_enums_bools_and_lists_of_labels_are_asked_as_questions(one):
    @dataclass
    class Ticket:
        refund: bool
        team: Team
        tags: set[Literal["lost pin", "card"]]
        channel: Literal["email"] | None

    state = "A REFUND from BILLING for my PIN"
    extracted, decided = one.extract(state, Ticket), one.decide(state, Ticket)
    assert extracted.value == decided.value == Ticket(True, Team.BILLING, {"lost pin"}, None)
    assert extracted.probabilities["team"] == decided.probabilities["team"][Team.BILLING]


def test_a_list_of_classes_is_a_list_of_records(one, engine):
    class Line(pydantic.BaseModel):
        quantity: int
        team: Team
        gift: bool

    class Order(pydantic.BaseModel):
        lines: list[Line] = pydantic.Field(description="The order's lines")

    spec = fields_for(Order)["lines"]
    assert (spec.instructions, spec.items) == ("The order's lines", fields_for(Line))
    engine.logprobs = present
    result = one.extract("- 2 lamps\n- 5 chairs", Order)
    records = result.response.answers["lines"].value
    assert result.value.lines == [Line(**record) for record in records] != []
    assert type(result.value.lines[0].team) is Team
    assert result.probabilities["lines"] == result.response.answers["lines"].confidence


def test_descriptions_and_annotations_become_fields():
    class Invoice(pydantic.BaseModel):
        payee: str = pydantic.Field(description="Who is paid?")
        weight: Annotated[float | None, NumberField(unit="kg"), "How heavy?"]
        counts: list[int]

    assert fields_for(Invoice) == {
        "payee": TextField(instructions="Who is paid?"),
        "weight": NumberField(instructions="How heavy?", unit="kg"),
        "counts": ListField(items="number", decimals=0),
    }


@pytest.mark.parametrize(
    "hint",
    [
        dict[str, int],
        Annotated[int, Score(criteria=["low", "high"])],
        list[datetime.time],
        Annotated[int, TextField()],
        Annotated[list[str], ListField(items="number")],
        Annotated[float, ForecastField(min=0, max=1)],
        Annotated[datetime.date, EstimateField(min=0, max=1)],
    ],
)
def test_a_type_that_no_field_fills_is_refused_by_name(hint):
    with pytest.raises(SystemOneError, match=r"Invoice\.it: has the type"):
        fields_for(make_dataclass("Invoice", [("it", hint)]))


@dataclass
class Part:
    parts: "list[Part]"


def test_the_items_of_a_list_cannot_have_lists():
    with pytest.raises(SystemOneError, match=r"Part\.parts: .* cannot have a list itself"):
        fields_for(Part)


def test_a_class_that_is_nested_twice_asks_two_questions():
    class Address(pydantic.BaseModel):
        abroad: bool = pydantic.Field(description="Is it abroad?")
        tags: list[Literal["box"]]
        flat: bool

    class Place(Address):
        city: str = pydantic.Field(description="Which city?")
        street: str = pydantic.Field(description="Without the number.")

    def order(kind):
        billing = kind, pydantic.Field(description="Where the invoice goes.")
        return pydantic.create_model("Order", billing=billing, shipping=kind)

    questions = {name: it.instructions for name, it in questions_for(order(Address)).items()}
    assert questions == {
        "billing.abroad": "About the billing abroad (Where the invoice goes): Is it abroad?",
        "billing.tags.box": 'About the billing tags (Where the invoice goes): Does "box" apply?',
        "billing.flat": "Billing flat?",
        "shipping.abroad": "About the shipping abroad: Is it abroad?",
        "shipping.tags.box": 'About the shipping tags: Does "box" apply?',
        "shipping.flat": "Shipping flat?",
    }
    fields = {name: it.instructions for name, it in fields_for(order(Place)).items()}
    assert fields.items() > questions.items()
    assert fields["shipping.city"] == "About the shipping city: Which city?"
    assert fields["shipping.street"] == "Without the number."  # it is asked with its name
