import base64
import json

import pytest
from openai.types import Decision

from tests.fakes import favouring
from tests.server.dialects.test_native import png
from tests.server.envelope import refusal

PREDICATE = {"type": "predicate", "instructions": "It is late."}


def post(server, input="A parcel.", questions=(PREDICATE,), headers=None, **more):
    body = {"model": "gpt-6-luna", "input": input, "questions": questions, **more}
    return server.http.post("/v1/decisions", json=body, headers=headers)


def decide(server, *args, **more):
    return Decision.model_validate_json(post(server, *args, **more).content, strict=True)


def choice(*values):
    return {"type": "choice", "instructions": "Which?", "choices": [{"value": v} for v in values]}


def picture(colour, size=0):
    url = f"data:image/png;base64,{base64.b64encode(png(colour).ljust(size)).decode()}"
    return {"type": "input_image", "image_url": url, "detail": "low"}


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


def test_it_is_the_same_job_as_our_own_route(server):
    levels = [{"label": "low"}, {"label": "high", "description": "act now"}]
    teams = [{"value": "billing", "description": "refunds"}, {"value": "other"}]
    questions = [
        {**PREDICATE, "name": "twice"},
        {**choice(), "choices": teams, "name": "twice"},
        {"type": "score", "instructions": "How bad?", "levels": levels},
    ]
    ignored = {"prompt_cache_key": "k", "safety_identifier": "u", "prompt_cache_options": {}}
    decision = decide(server, questions=questions, **ignored)
    own = {
        "a": {"type": "noul", "instructions": "It is late."},
        "b": {
            "type": "choice",
            "instructions": "Which?",
            "criteria": {"billing": "refunds", "other": None},
        },
        "c": {"type": "score", "instructions": "How bad?", "criteria": ["low", "high: act now"]},
    }
    ours = server.post({"state": "A parcel.", "questions": own}).json()
    a, b, c = ours["answers"].values()
    assert [answer.model_dump() for answer in decision.answers] == [
        {"type": "predicate", "name": "twice", "probability": a["noul"]},
        {
            **b,
            "name": "twice",
            "probabilities": [
                {"value": v, "probability": p} for v, p in b["probabilities"].items()
            ],
        },
        {
            **{key: c[key] for key in ("type", "score", "confidence")},
            "name": None,
            "probabilities": [
                {"value": 0, "label": "low", "probability": c["probabilities"]["0"]},
                {"value": 1, "label": "high", "probability": c["probabilities"]["1"]},
            ],
        },
    ]
    assert decision.model == ours["model"]
    assert decision.usage.total_tokens == sum(ours["usage"].values())


@pytest.mark.parametrize(("shown", "value"), [("true", True), ('"true"', "true"), ("false", False)])
def test_a_boolean_and_a_string_are_different_values(server, shown, value):
    server.engine.logprobs = favouring(shown)
    [answer] = decide(server, questions=[choice("true", True, False)]).answers
    assert answer.choice == value
    assert [option.value for option in answer.probabilities] == ["true", True, False]


def test_a_conversation_is_shown_as_json(server):
    decide(
        server,
        [
            {"role": "developer", "content": [{"type": "input_text", "text": 'Be "brief".'}]},
            {
                "type": "message",
                "role": "assistant",
                "id": "m",
                "content": [{"type": "refusal", "refusal": "No."}],
            },
            {"type": "function_call", "call_id": "1", "name": "look", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "1", "output": [picture("red")]},
            {"type": "custom_tool_call", "call_id": "2", "name": "sh", "input": "ls"},
            {"type": "custom_tool_call_output", "call_id": "2", "output": "a.txt"},
        ],
    )
    shown = [
        {"role": "developer", "content": 'Be "brief".'},
        {"role": "assistant", "content": "No."},
        {"type": "function_call", "call_id": "1", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "image 1"},
        {"type": "custom_tool_call", "call_id": "2", "name": "sh", "input": "ls"},
        {"type": "custom_tool_call_output", "call_id": "2", "output": "a.txt"},
    ]
    assert json.dumps(shown) in server.engine.prompts[0]


def test_parts_keep_their_order_and_json_its_numbers(server):
    parts = user(
        {"type": "input_text", "text": "Was:"},
        picture("red"),
        {"type": "input_json", "data": {"v": "N"}},
    )
    question = {
        "type": "predicate",
        "instructions": [{"type": "input_text", "text": "Is:"}, picture("blue")],
    }
    body = json.dumps({"input": parts, "questions": [question]}).replace('"N"', "1.10")
    assert server.http.post("/v1/decisions", content=body).status_code == 200
    assert 'Was:\nimage 1\n{"v": 1.10}' in server.engine.prompts[0]
    assert "Is:\nimage 2" in server.engine.prompts[0]
    assert [image.getpixel((0, 0)) for image in server.engine.images] == [(255, 0, 0), (0, 0, 255)]


def test_images_do_not_count_as_text_and_text_cannot_pass_for_one(start_fake):
    server = start_fake({"request.max_text_bytes": 1000})
    assert post(server, user(picture("red", 100_000))).status_code == 200
    for data in ({"image_url": "a" * 1000}, [[]] * 1000):
        reply = post(server, user({"type": "input_json", "data": data}))
        assert "without images" in refusal(reply, 413)


@pytest.mark.parametrize(
    ("changes", "param", "message"),
    [
        ({"input": 1.5}, "input", "got `float`; give a string"),
        ({"input": [{"role": "tool", "content": ""}]}, "input[0].role", "'tool'"),
        (
            {"input": [{"type": "function_call_output", "call_id": "9", "output": ""}]},
            "input[0].call_id",
            "no call has the id `9`",
        ),
        (
            {"input": user({"type": "input_image", "image_url": "data:,AA"})},
            "input",
            "images[0]: is not an image",
        ),
        ({"input": user(*[picture("red")] * 5)}, "input", "has 5 images"),
        ({"input": "long " * 4000}, "input", "input: the prompt has"),
        ({"questions": [PREDICATE] * 1025}, "questions", "1 to 1024 questions"),
        ({"questions": [{"type": "predicate"}]}, "questions[0].instructions", "is missing"),
        ({"questions": [{"type": "noul"}]}, "questions[0].type", "predicate, choice, score"),
        ({"questions": [choice("a")]}, "questions[0].choices", "2 to 255"),
        ({"questions": [choice("a", "a")]}, "questions[0].choices[1].value", "duplicate"),
        ({"questions": [{**PREDICATE, "nmae": "a"}]}, "questions[0].nmae", "did you mean `name`"),
        (
            {
                "questions": [
                    PREDICATE,
                    {**PREDICATE, "name": "a.b", "instructions": "long " * 4000},
                ]
            },
            "questions[1]",
            "questions[1]: the prompt has",
        ),
        ({"stream": True}, "stream", "is an unknown key"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_names_its_place_as_the_caller_knows_it(server, changes, param, message):
    reply = post(server, **changes)
    assert message in refusal(reply, 400)
    error = reply.json()["error"]
    assert (error["type"], error["param"]) == ("invalid_request_error", param)


def test_every_error_of_the_route_has_a_type(server):
    foreign = post(server, headers={"Origin": "https://other.example"})
    server.engine.logprobs = lambda prompt, labels: [float("nan")] * len(labels)
    replies = [foreign, post(server), server.http.get("/v1/decisions")]
    assert [(r.status_code, r.json()["error"]["type"]) for r in replies] == [
        (403, "permission_error"),
        (502, "server_error"),
        (405, "invalid_request_error"),
    ]


def test_the_rules_of_every_body_and_the_settings_apply(start_fake):
    server = start_fake({"request.unknown_keys": "ignore", "request.max_questions": 1})
    assert post(server, stream=False, questions=[{**PREDICATE, "x": 1}]).status_code == 200
    assert "send at most 1" in refusal(post(server, questions=[PREDICATE] * 2), 400)
    twice = server.http.post("/v1/decisions", content='{"input": "", "input": ""}')
    assert "duplicate key" in refusal(twice, 400)
