"""The soak's checks can fail."""

import asyncio
import json

import pytest

from tests.servers import TICKET
from tests.service.accounts.owner import Owner
from tests.soak import MIXES, Account, outcome, send, soak


@pytest.fixture
def answer(server):
    with server.send_raw(json.dumps(TICKET).encode()) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nConnection: close\r\n\r\n")
        return connection.makefile("rb").read().rpartition(b"HTTP/1.1 ")[0]


def test_only_one_whole_reply_with_every_answer_is_right(answer):
    assert outcome(answer, 3) == "OK"
    for data, questions in [(answer * 2, 3), (answer[:-1], 3), (b"", 3), (b"?", 3), (answer, 4)]:
        assert outcome(data, questions).startswith("WRONG")


def test_a_bug_in_the_server_is_wrong(server):
    server.engine.logprobs = None
    result = asyncio.run(send(server.address, json.dumps(TICKET).encode(), 3))
    assert result == "WRONG: INTERNAL_ERROR"


def test_a_sound_server_passes_and_a_wrong_balance_does_not(start_fake, tmp_path):
    owner = Owner(tmp_path / "data")
    heavy, light = accounts = [Account(owner, name) for name in MIXES]
    assert asyncio.run(soak(start_fake(), accounts, seconds=0, clients=8, kills=0)) == []
    assert heavy.outcomes.keys() <= {"OK", "INVALID_REQUEST", "REQUEST_TIMEOUT", "hung up"}
    assert light.outcomes.keys() == {"OK"}
    owner.sql("UPDATE accounts SET credits = credits - 1")
    assert "light was charged" in next(light.problems())
