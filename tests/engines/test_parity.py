"""Real weights over real HTTP: vLLM and transformers give the same answers."""

import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from tests.pictures import drawing, inline
from tests.servers import TICKET

pytestmark = pytest.mark.real
ENGINES = ["vllm", "transformers"]
COLOURS = {"type": "choice", "instructions": "What colour is the circle?"}
COLOURS["criteria"] = dict.fromkeys(["green", "red", "blue"])


def wide(options):
    question = {"type": "choice", "criteria": dict.fromkeys(map(str, range(options)))}
    return {"state": "Pick 41.", "questions": {"number": question}}


def probabilities(body):
    return [
        value
        for answer in body["answers"].values()
        for value in answer.get("probabilities", {"true": answer.get("noul")}).values()
    ]


def answered(server, request):
    reply = server.post(request)
    assert reply.status_code == 200, reply.text
    return reply.json()


REQUESTS = {
    "text": TICKET | {"model": "smollm2-135m"},
    "60 options": wide(60) | {"model": "smollm2-135m"},
    "255 options": wide(255) | {"model": "smollm2-135m"},
    "text on a model that sees": TICKET | {"state": {"note": "<image><end_of_utterance>"}},
    "two images": {
        "state": "<image>",
        "images": [inline(drawing("red")), inline(drawing("blue", (64, 200)))],
        "questions": {"colour": COLOURS, "round": {"type": "noul", "instructions": "Round?"}},
    },
}


@pytest.mark.parametrize("name", REQUESTS)
def test_the_engines_agree(real_server, name):
    ours, theirs = (answered(real_server(engine), REQUESTS[name]) for engine in ENGINES)
    assert [body["diagnostics"]["backend"] for body in (ours, theirs)] == ENGINES
    assert ours["usage"] == theirs["usage"]
    assert ours["diagnostics"]["fingerprint"] == theirs["diagnostics"]["fingerprint"]
    assert probabilities(ours) == pytest.approx(probabilities(theirs), abs=1e-3)
    # By ratio too, which holds the very unlikely options to their true values.
    assert probabilities(ours) == pytest.approx(probabilities(theirs), rel=0.02, abs=0)


def test_the_engines_agree_on_the_likeliest_next_tokens(real_server):
    request = REQUESTS["text"] | {"inspect": True}
    ours, theirs = (
        answered(real_server(engine), request)["diagnostics"]["questions"] for engine in ENGINES
    )
    for id in request["questions"]:
        found, expected = (it[id]["inspection"]["next_tokens"] for it in (ours, theirs))
        assert [*found] == [*expected] != []
        assert found == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("engine", ENGINES)
def test_the_model_sees_a_turned_photo_upright(real_server, engine):
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = inline(drawing("blue").transpose(Image.Transpose.ROTATE_90), exif=exif)
    upright, from_exif = (
        answered(real_server(engine), {"state": "", "images": [image], "questions": {"q": COLOURS}})
        for image in (inline(drawing("blue")), turned)
    )
    assert upright["answers"]["q"]["choice"] == "blue"
    assert upright["diagnostics"]["questions"]["q"]["label_mass"] > 0.5
    assert probabilities(from_exif) == pytest.approx(probabilities(upright), abs=1e-4)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_state_is_computed_once_for_all_its_questions(real_server, engine):
    request = TICKET | {"state": "Once" + " more" * 300, "model": "smollm2-135m"}
    assert answered(real_server(engine), request)["diagnostics"]["cached_tokens"] >= 2 * (300 - 32)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_state_of_a_megabyte_is_refused_and_the_server_goes_on(real_server, engine):
    reply = real_server(engine).post(TICKET | {"state": "word " * 200_000})
    assert reply.status_code == 400
    error = reply.json()["error"]
    assert "has about" in error["message"]
    assert error["detail"]["prompt_tokens"] == pytest.approx(200_000, rel=0.05)
    assert real_server(engine).ready()


def test_vllms_own_metrics_are_served_for_each_model(real_server):
    families = text_string_to_metric_families(real_server("vllm").http.get("/metrics").text)
    (tokens,) = [family for family in families if family.name == "vllm:prompt_tokens"]
    assert {sample.labels["model_name"] for sample in tokens.samples if sample.value} == {
        "SmolVLM-256M-Instruct",
        "SmolLM2-135M-Instruct",
    }
