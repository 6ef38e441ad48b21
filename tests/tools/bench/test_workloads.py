import itertools
import json

import pytest

from systemone.config.catalog import LimitOverrides
from systemone.config.limits import limits_for
from systemone.config.settings import Settings
from systemone.protocol.errors import SetupError
from systemone.protocol.fields import ExtractRequest
from systemone.tasks.registry import check_limits, decode
from systemone.tools.bench.workloads import SHAPES, RequestShape, named_shapes, recorded, synthetic

LIMITS = limits_for(LimitOverrides(), Settings())


def bodies(shape, count, **options):
    requests = synthetic("any", shape, **options).requests
    return [json.loads(request.body) for request in itertools.islice(requests, count)]


@pytest.mark.parametrize("name", SHAPES)
def test_a_workload_is_a_valid_request_of_its_size(name):
    shape = SHAPES[name]
    sent = next(synthetic(name, shape, model="chosen").requests)
    decoded = decode(sent.body, LIMITS)
    check_limits(decoded, LIMITS)
    request = decoded.request
    assert isinstance(request, ExtractRequest) == (name == "extraction")
    asked = request.fields if name == "extraction" else request.questions
    assert len(asked) == sent.questions == shape.questions
    assert len(request.state.replace(".", " .").split()) == shape.state_tokens
    assert len(request.images or ()) == (name == "photo")
    assert request.model == "chosen"


@pytest.mark.parametrize("kind", ["text", "photo"])
def test_many_questions_and_options_are_all_distinct(kind):
    (body,) = bodies(RequestShape(10, 640, options=260, kind=kind), 1)
    assert len({question["instructions"] for question in body["questions"].values()}) == 640
    assert len(body["questions"]["q1"]["criteria"]) == 260


def test_many_fields_have_distinct_names():
    (body,) = bodies(RequestShape(10, 64, kind="fields"), 1)
    assert len(body["fields"]) == 64


def test_states_differ_from_their_first_words_and_the_questions_stay():
    sent = bodies(SHAPES["routing"], 500) + bodies(SHAPES["routing"], 500)
    assert len({tuple(body["state"].split()[:6]) for body in sent}) == 1_000
    assert all(body["questions"] == sent[0]["questions"] for body in sent)


def test_repeated_states_are_labelled():
    workload = synthetic("ticket", SHAPES["ticket"], repeat_states=True)
    assert workload.label == "ticket, repeated states"
    assert next(workload.requests) == next(workload.requests)


def test_sizes_combine_and_leave_the_rest():
    assert list(named_shapes(["document", "extraction"], questions=[1, 16], options=[2, 9])) == [
        "document (2,000 tokens x 1, 2 options)",
        "document (2,000 tokens x 1, 9 options)",
        "document (2,000 tokens x 16, 2 options)",
        "document (2,000 tokens x 16, 9 options)",
        "extraction (1,000 tokens x 1 fields)",
        "extraction (1,000 tokens x 16 fields)",
    ]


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
