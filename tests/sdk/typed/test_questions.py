import enum
from dataclasses import dataclass, field, make_dataclass
from typing import Annotated, Literal

import pydantic
import pytest

from systemone import Choice, Noul, Score, SystemOneError, questions_for


class Team(enum.Enum):
    BILLING = "billing"
    SHIPPING = "shipping"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


@dataclass
class Plain:
    refund: bool = field(metadata={"description": "Is a refund wanted?"})
    team: Team
    tags: list[Literal["pin", "card", "web"]]
    channel: "Literal['email', 'phone'] | None"


class Model(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True, use_attribute_docstrings=True)
    refund: bool = pydantic.Field(alias="wantsRefund")
    """Is a refund wanted?"""
    team: Team
    tags: list[Literal["pin", "card", "web"]]
    channel: Literal["email", "phone", None]


@pydantic.dataclasses.dataclass
class Validated:
    team: Team
    tags: list[Literal["pin", "card", "web"]]
    channel: Literal["email"] | Literal["phone"] | None
    refund: bool = pydantic.Field(description="Is a refund wanted?", alias="wantsRefund")


@pytest.mark.parametrize("cls", [Plain, Model, Validated])
def test_a_class_is_filled_in_with_the_probabilities_of_the_untyped_call(one, cls):
    state = "A REFUND from BILLING for my PIN and WEB"
    result = one.decide(state, cls)
    ticket = result.value
    assert type(ticket) is cls
    assert (ticket.refund, ticket.team, ticket.channel) == (True, Team.BILLING, None)
    assert ticket.tags == ["pin", "web"]
    answers = one.decide(state, questions_for(cls)).answers
    assert result.response.answers == answers
    assert result.probabilities["refund"][True] == answers["refund"].noul
    assert result.probabilities["team"][Team.SHIPPING] == answers["team"].probabilities["shipping"]
    assert result.probabilities["tags"]["card"] == answers["tags.card"].noul
    assert list(result.probabilities["channel"]) == ["email", "phone", None]
    assert questions_for(cls) == questions_for(Plain)


def test_names_and_descriptions_reach_the_model():
    @dataclass
    class Ticket:
        is_urgent: bool
        spam: Annotated[bool, "Is it spam?"]
        level: Level
        team: Annotated[Team, Choice(instructions="Who?", criteria={"shipping": "parcels"})]
        teams: Annotated[set[Team], "Who is involved?", Choice(criteria={"billing": "money"})]

    assert questions_for(Ticket) == {
        "is_urgent": Noul(instructions="Is urgent?"),
        "spam": Noul(instructions="Is it spam?"),
        "level": Choice(
            instructions="Which level fits best?", criteria={"LOW": None, "HIGH": None}
        ),
        "team": Choice(instructions="Who?", criteria={"billing": None, "shipping": "parcels"}),
        "teams.billing": Noul(instructions='Who is involved?\nDoes "billing" (money) apply?'),
        "teams.shipping": Noul(instructions='Who is involved?\nDoes "shipping" apply?'),
    }


def test_scores_nested_classes_and_defaults(one):
    scale = Score(criteria=["calm", "angry"])

    @dataclass
    class Mood:
        mean: Annotated[float, scale]
        index: Annotated[int, scale]
        level: Annotated[Level, scale]

    @dataclass
    class Ticket:
        mood: Mood
        angry: Annotated[float, Noul()]
        teams: frozenset[Team]
        stars: Literal[1, 2]
        team: Team | None = Team.BILLING

    ticket = one.decide("ANGRY", Ticket).value
    assert ticket.mood == Mood(pytest.approx(1, abs=0.1), 1, Level.HIGH)
    assert 0.9 < ticket.angry < 1
    assert (ticket.teams, ticket.stars, ticket.team) == (frozenset(), 2, Team.BILLING)


def test_an_instance_may_be_the_state(one, engine):
    class Order(pydantic.BaseModel):
        item: str

    for order in (Order(item="lamp"), make_dataclass("Order", ["item"])("lamp")):
        one.decide(order, {"late": Noul()})
        assert '{"item": "lamp"}' in engine.prompts.pop()


def test_answers_that_fail_validation_are_in_the_error(one):
    class Ticket(pydantic.BaseModel):
        teams: list[Team] = pydantic.Field(min_length=1)

    with pytest.raises(SystemOneError, match="at least 1 item") as caught:
        one.decide("Hello", Ticket)
    assert (caught.value.code, caught.value.detail["values"]) == (
        "VALIDATION_FAILED",
        {"teams": []},
    )


@dataclass
class Thread:
    parent: "Thread | None"


def having(hint):
    return make_dataclass("Ticket", [("it", hint)])


@pytest.mark.parametrize(
    ("questions", "message"),
    [
        (having(str), "Ticket.it: has the type str; .* use `extract`"),
        (having(list[bool]), r"Ticket.it: has the type list\[bool\]"),
        (having(list[list[Team]]), "Ticket.it: has the type list"),
        (having(Team | bool), "Ticket.it: has the type"),
        (having(Annotated[Team, Noul()]), "a Noul cannot fill that"),
        (having(Annotated[Team, Score(criteria=[*"abc"])]), "2 values and its Score has 3"),
        (having(Annotated[Team, Choice(criteria={"sales": None})]), "describe `sales`"),
        (having(Literal[1, "1"]), "the same name"),
        (having("Missing"), "'Missing' is not defined"),
        (make_dataclass("Ticket", []), "has no attributes"),
        (Thread, "contains itself"),
        (Team, "give a dataclass, or a model of Pydantic 2"),
        (Thread(None), "questions: is a Thread; give a dict"),
    ],
)
def test_a_class_that_cannot_be_asked_is_refused_by_name(one, engine, questions, message):
    with pytest.raises(SystemOneError, match=message):
        one.decide("Hello", questions)
    assert engine.calls == []
