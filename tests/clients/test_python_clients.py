"""Other people's clients, unchanged, and our own, against a real model."""

import asyncio
import base64
import json
from typing import Annotated

import httpx2
import ollama
import openai
import pydantic
import pytest
import typesafe_sdk as typesafe
from pydantic_ai import Agent, Choices, Rubric
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.system_one import SystemOneModel
from pydantic_ai.providers.system_one import SystemOneProvider

from systemone import NumberField, NumberValue, SystemOne, TextField
from tests.clients.conftest import COLOUR, square
from tests.servers import TICKET

pytestmark = pytest.mark.real

MODELS = ["SmolVLM-256M-Instruct", "SmolLM2-135M-Instruct"]
QUESTIONS = TICKET["questions"]


@pytest.fixture
def sent():
    return []


@pytest.fixture
def sdk(live, sent):
    http = httpx2.Client(event_hooks={"request": [sent.append]}, timeout=300)
    with typesafe.TypeSafeClient(
        base_url=live.url, api_key="unused", timeout=300, http_client=http
    ) as client:
        yield client


@pytest.fixture
def openai_client(live):
    # Strict: a response that does not fit the package's types raises.
    with openai.OpenAI(
        base_url=f"{live.url}/v1", api_key="unused", _strict_response_validation=True
    ) as client:
        yield client


def test_typesafe_decides_with_a_compressed_body(sdk, sent, expected):
    refund, team, urgency = (
        {key: value for key, value in question.items() if key != "type"}
        for question in QUESTIONS.values()
    )
    long_id = "refund" * 200  # the model never sees an id
    response = sdk.system_one(
        state=TICKET["state"],
        questions={
            long_id: typesafe.Noul(**refund),
            "team": typesafe.Choice(**team),
            "urgency": typesafe.Score(**urgency),
        },
    )
    assert sent[0].headers["content-encoding"] == "zstd"
    assert response.model == MODELS[0]
    assert response.request_id
    assert response.nouls[long_id].noul == expected["refund"]
    assert response.choices["team"].probabilities == expected["team"]
    assert response.scores["urgency"].score == expected["urgency"]
    assert response.scores["urgency"].legend == {0: "can wait", 1: "today", 2: "right now"}


def test_typesafe_sends_an_image_in_compressed_multipart(sdk, sent):
    photo = typesafe.Image(square("blue") + bytes(1024))
    question = {**COLOUR, "instructions": f"What colour is {photo}?"}
    response = sdk.system_one(state=photo, questions={"colour": question})
    assert sent[0].headers["content-encoding"] == "zstd"
    assert sent[0].headers["content-type"].startswith("multipart/form-data")
    assert response.choices["colour"].choice == "blue"


def test_typesafe_lists_models_and_raises_our_error(sdk):
    assert [model.name for model in sdk.models.list().models] == MODELS
    with pytest.raises(typesafe.TypeSafeBadRequestError, match="`box` questions are not") as raised:
        sdk.system_one(state="A mug.", questions={"chip": typesafe.Box(instructions="The chip")})
    assert raised.value.request_id == raised.value.body["request_id"]


def test_openai_decides(openai_client, expected):
    choices = [{"value": k, "description": v} for k, v in QUESTIONS["team"]["criteria"].items()]
    levels = [{"label": label} for label in QUESTIONS["urgency"]["criteria"]]
    shapes = [
        {"type": "predicate"},
        {"type": "choice", "choices": choices},
        {"type": "score", "levels": levels},
    ]
    decision = openai_client.decisions.create(
        model="gpt-6-luna",
        input=[{"role": "user", "content": TICKET["state"]}],
        questions=[
            {"name": name, "instructions": question["instructions"], **shape}
            for (name, question), shape in zip(QUESTIONS.items(), shapes, strict=True)
        ],
    )
    refund, team, urgency = decision.answers
    assert [answer.name for answer in decision.answers] == list(QUESTIONS)
    assert refund.probability == expected["refund"]
    assert {option.value: option.probability for option in team.probabilities} == expected["team"]
    assert urgency.score == expected["urgency"]
    assert decision.usage.total_tokens == decision.usage.input_tokens + 3


def test_openai_sends_an_image(openai_client):
    url = f"data:image/png;base64,{base64.b64encode(square('red')).decode()}"
    choices = [{"value": "blue"}, {"value": "red"}]
    decision = openai_client.decisions.create(
        model="gpt-6-luna",
        input=[{"role": "user", "content": [{"type": "input_image", "image_url": url}]}],
        questions=[{"type": "choice", "instructions": COLOUR["instructions"], "choices": choices}],
    )
    assert decision.answers[0].choice == "red"


def test_openai_lists_models_and_raises_our_error(openai_client):
    assert [model.id for model in openai_client.models.list()] == MODELS
    with pytest.raises(openai.BadRequestError) as raised:
        openai_client.decisions.create(model="gpt-6-luna", input="Hello.", questions=[])
    error = raised.value
    assert (error.type, error.param) == ("invalid_request_error", "questions")
    assert error.code == "INVALID_REQUEST"
    assert error.request_id


Team = Choices(QUESTIONS["team"]["criteria"])
Urgency = Rubric(QUESTIONS["urgency"]["criteria"])


class Handling(pydantic.BaseModel):
    refund: bool = pydantic.Field(description="Does the customer want money back?")
    team: Team = pydantic.Field(description=QUESTIONS["team"]["instructions"])
    urgency: Annotated[int, Urgency] = pydantic.Field(description="How urgent is it?")


def run_agent(live, exchanges, **settings):
    async def keep(reply):
        exchanges.append((json.loads(reply.request.content), json.loads(await reply.aread())))

    async def run():
        async with httpx2.AsyncClient(event_hooks={"response": [keep]}, timeout=300) as http:
            provider = SystemOneProvider(base_url=live.url, http_client=http)
            agent = Agent(SystemOneModel("default", provider=provider), output_type=Handling)
            return await agent.run(TICKET["state"], model_settings=settings)

    return asyncio.run(run())


def test_pydantic_ai_fills_a_model(live):
    exchanges = []
    output = run_agent(live, exchanges, temperature=1.5).output
    [(request, response)] = exchanges
    refund, team, urgency = response["answers"].values()
    assert request["temperature"] == 1.5
    assert [refund["type"], team["type"], urgency["type"]] == ["noul", "choice", "score"]
    assert output.refund is (refund["noul"] >= 0.5)
    assert output.team == team["choice"] == "billing"
    assert output.urgency == int(urgency["score"] + 0.5)


def test_pydantic_ai_raises_our_error(live):
    with pytest.raises(ModelHTTPError, match="did you mean `priority`") as raised:
        run_agent(live, [], extra_body={"priorty": 1})
    assert raised.value.status_code == 400


def test_ollama_decides(live, expected):
    response = ollama.Client(host=live.url).systemone("default", keep_alive="5m", **TICKET)
    assert response.answers["refund"].noul == expected["refund"]
    assert response.answers["team"].probabilities == expected["team"]
    assert response.answers["urgency"].score == expected["urgency"]


def test_ollama_sends_an_image_and_raises_our_error(live):
    client = ollama.Client(host=live.url)
    asked = {"state": "", "questions": {"colour": COLOUR}, "images": [square("blue")]}
    assert client.systemone("default", **asked).answers["colour"].choice == "blue"
    with pytest.raises(ollama.ResponseError, match="cannot see") as raised:
        client.systemone(MODELS[1], **asked)
    assert raised.value.status_code == 400


def test_our_client_extracts_typed_values(live):
    state = "The total is 49.90 EUR."
    fields = {"total": NumberField(), "currency": TextField()}
    with SystemOne(url=live.url) as one:
        extraction = one.extract(state, fields, return_state_text=True)
    total, currency = extraction.answers.values()
    assert isinstance(total, NumberValue)
    assert total.guess == 49.9
    assert extraction.state_text[slice(*currency.span)] == currency.guess
