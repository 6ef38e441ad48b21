import pytest

from systemone.cli.terminal import format_response
from systemone.sdk.blocking import SystemOne
from tests.servers import TICKET
from tests.tasks.decide.test_orders import drawn_to_the_first


def inspections(server):
    details = server.post(TICKET | {"inspect": True}).json()["diagnostics"]["questions"]
    return {id: detail["inspection"] for id, detail in details.items()}


def test_it_shows_the_prompt_and_says_that_the_position_decides(server):
    server.engine.logprobs = drawn_to_the_first
    found = inspections(server)
    assert found["team"]["texts"] == [server.engine.prompts[1]]
    assert found["team"]["next_tokens"] == {"A": pytest.approx(0.5)}
    assert found["team"]["reversed"]["choice"] == "technical"
    assert found["refund"]["reversed"]["noul"] < 0.5 < found["refund"]["empty_state"]["noul"]
    assert found["urgency"]["reversed"]["score"] > 1.5
    assert {it["warning"] for it in found.values()} == {
        "The answer depends on the order of the options, and does not depend on the state."
    }


def test_a_sound_answer_gets_no_warning_and_is_the_same_as_without_inspecting(server):
    def reads_the_state(prompt, labels):
        wanted = ("billing", "Yes", "today") if "twice" in prompt else ()
        return [-0.1 if any(f"\n{it[1:]}. {w}" in prompt for w in wanted) else -9 for it in labels]

    server.engine.logprobs = reads_the_state
    assert ["warning" in it for it in inspections(server).values()] == [False] * 3
    with SystemOne(url=server.url) as one:
        reply = one.decide(*TICKET.values(), inspect=True)
        assert reply.answers == one.decide(*TICKET.values()).answers
    assert "With the options reversed: billing" in format_response(reply)
