import itertools
import json

import pytest

from systemone.protocol.errors import SetupError
from systemone.tools.bench.recorded import recorded

QUESTIONS = '"questions":{"a":{"type":"noul"},"b":{"type":"noul"}}'
LINE = f'{{"state":"café \u2028 late",{QUESTIONS}}}'


@pytest.fixture
def read(tmp_path):
    def read(content, model=None, repeat_states=False):
        path = tmp_path / "requests.jsonl"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return recorded(path, model, repeat_states)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\n \n"])
def test_lines_are_sent_in_turn_as_written(read, encoding, newline):
    lines = [LINE, f'{{"state":{{"z": 1.10, "a": 2}},{QUESTIONS}}}']
    workload = read((newline.join(lines) + newline).encode(encoding), repeat_states=True)
    sent = list(itertools.islice(workload.requests, 4))
    assert [request.body.decode() for request in sent] == lines * 2
    assert sent[0].questions == 2
    assert workload.label.endswith("(2 requests), repeated states")


@pytest.mark.parametrize("state", ["late", "", {"a": 1}, {}, ["x"], []])
def test_a_state_gets_a_fresh_start_and_keeps_the_rest(read, state):
    requests = read(f'{{"state": {json.dumps(state)} ,{QUESTIONS}}}').requests
    first, second = (json.loads(next(requests).body)["state"] for _ in range(2))
    assert first != second
    if isinstance(state, str):
        assert first.partition("\n")[2] == state
    else:
        assert (dict(list(first.items())[1:]) if isinstance(state, dict) else first[1:]) == state


def test_the_model_flag_replaces_the_lines_own(read):
    workload = read(f'{{"model":"old","state":"x",{QUESTIONS}}}', model="new")
    assert json.loads(next(workload.requests).body)["model"] == "new"


def test_fields_of_an_image_need_no_state_and_the_cache_is_mentioned(read):
    workload = read('{"images":["AAAA"],"fields":{"total":{"type":"number"}}}')
    assert next(workload.requests).questions == 1
    assert "cache" in workload.caveat


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n", "holds no requests"),
        (f"{LINE}\n\n{{broken", "line 3: .*malformed"),
        (f"[{LINE}]", "line 1: Expected `object`, got `array`"),
        ('{"state":"x"}', "neither `questions` nor `fields`"),
        (f"{{{QUESTIONS}}}", "no `state`"),
        (f"{LINE}\n".encode() + '{"state":"é"}'.encode("cp1252"), "line 2: not UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(read, content, message):
    with pytest.raises(SetupError, match=message):
        read(content)
