"""The soak's checks can fail."""

import asyncio
import json

import pytest

from tests.servers import TICKET
from tests.soak import exchange, outcome, soak


@pytest.fixture
def answer(server):
    with server.send_raw(json.dumps(TICKET).encode()) as connection:
        data = b""
        while not data.endswith(b"}}}}"):
            data += connection.recv(1 << 16)
    return data


def test_only_one_whole_reply_with_every_answer_is_right(answer):
    assert outcome(answer, 3) == "OK"
    for data, questions in [(answer * 2, 3), (answer[:-1], 3), (b"", 3), (b"?", 3), (answer, 4)]:
        assert outcome(data, questions).startswith("WRONG")


def test_a_bug_in_the_server_is_no_excuse(server):
    server.engine.logprobs = None
    result = asyncio.run(exchange(server.address, json.dumps(TICKET).encode(), 3))
    assert result == "WRONG: INTERNAL_ERROR"


def test_a_sound_server_passes(server):
    outcomes = asyncio.run(soak(server, seconds=1, clients=8, kills=0))
    assert "OK" in outcomes
    assert outcomes.keys() <= {"OK", "INVALID_REQUEST", "hung up"}
