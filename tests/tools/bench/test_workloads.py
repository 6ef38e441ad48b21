import base64
import io
import itertools
import json

import pytest
from PIL import Image

from systemone.config.catalog import LimitOverrides
from systemone.config.limits import limits_for
from systemone.config.settings import Settings
from systemone.protocol.fields import ExtractRequest
from systemone.tasks.registry import check_limits, decode
from systemone.tools.bench.workloads import SHAPES, RequestShape, named_shapes, synthetic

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


def test_photos_differ_in_their_pixels():
    files = [
        base64.b64decode(body["images"][0].split(",")[1]) for body in bodies(SHAPES["photo"], 8)
    ]
    assert len({Image.open(io.BytesIO(file)).tobytes() for file in files}) == 8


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
