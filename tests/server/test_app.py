import functools
import json
import math

import pytest

from systemone.version import VERSION
from tests.fakes import FakeEngine, favouring
from tests.pictures import drawing, inline
from tests.servers import TICKET


def one(question, state="s", **members):
    return {"state": state, "questions": {"q": question}, **members}


def assert_error(reply, status, code, source="platform"):
    body, request_id = reply.json(), reply.headers["x-request-id"]
    assert (reply.status_code, body["error"]["code"]) == (status, code)
    assert set(body["error"]) == {"code", "message", "detail", "request_id"}
    assert body["request_id"] == body["error"]["request_id"] == request_id
    assert reply.headers["x-typesafe-request-id"] == request_id
    assert reply.headers["x-system-one-error-code"] == code
    assert reply.headers["x-system-one-error-source"] == source
    assert reply.headers["cache-control"] == "no-store"
    return body["error"]


def test_a_decision_answers_every_question_in_order(server):
    body = server.post().json()
    diagnostics = body["diagnostics"]
    assert list(body["answers"]) == list(diagnostics["questions"]) == list(TICKET["questions"])
    assert [answer["type"] for answer in body["answers"].values()] == ["noul", "choice", "score"]
    assert body["usage"]["output_tokens"] == 3
    assert diagnostics["questions"]["team"]["label_mass"] == pytest.approx(1)
    assert diagnostics["questions"]["team"]["truncated"] is False
    assert [call["score"] for call in server.engine.calls] == [3]


@pytest.mark.parametrize("name", ["B", "A", "yes", "1"])
def test_a_probability_belongs_to_its_name_not_its_label(server, name):
    server.engine.logprobs = favouring(f"{name}\n")
    question = {"type": "choice", "criteria": dict.fromkeys(["B", "A", "yes", "1"])}
    assert server.post(one(question)).json()["answers"]["q"]["choice"] == name


@pytest.mark.parametrize("order", [1, -1])
def test_noul_is_the_probability_of_true_whatever_its_words(server, order):
    server.engine.logprobs = favouring("No, it is broken")
    criteria = dict([("true", "No, it is broken"), ("false", "Yes, it works")][::order])
    reply = server.post(one({"type": "noul", "criteria": criteria}))
    assert reply.json()["answers"]["q"]["noul"] > 0.99


def test_the_last_of_255_options_is_not_floored(server):
    server.engine.logprobs = lambda _, labels: [-1 - 0.5 * i for i in range(len(labels))]
    question = {"type": "choice", "criteria": dict.fromkeys(map(str, range(255)))}
    values = list(server.post(one(question)).json()["answers"]["q"]["probabilities"].values())
    assert len(set(values)) == 255
    assert 0 < values[-1] < 1e-50


def test_a_requests_temperature_replaces_the_models(server):
    cool, warm = (
        server.post(TICKET | {"temperature": t}).json()["answers"]["refund"]["noul"] for t in (1, 2)
    )
    assert warm / (1 - warm) == pytest.approx(math.sqrt(cool / (1 - cool)))


def test_a_model_may_have_a_temperature_for_each_type(start_fake, tmp_path):
    entry = {"name": "m", "source": {"hub": "a/b"}, "temperature": {"noul": 2, "score": 4}}
    (path := tmp_path / "models.yaml").write_text(json.dumps({"models": [entry]}))
    server = start_fake({"catalog": str(path), "model": ["m"]})
    answers = server.post().json()["answers"]
    for id, temperature in zip(answers, (2, 1, 4), strict=True):
        assert (
            answers[id] == server.post(TICKET | {"temperature": temperature}).json()["answers"][id]
        )
        assert answers[id] != server.post(TICKET | {"temperature": 3}).json()["answers"][id]


def test_a_state_one_token_too_long_is_refused_with_both_counts(start_fake):
    server = start_fake(make_engine=functools.partial(FakeEngine, context_tokens=500))
    room = 500 - server.post(one({"type": "noul"}, "x")).json()["usage"]["input_tokens"] + 1
    assert server.post(one({"type": "noul"}, "x" * room)).json()["usage"]["input_tokens"] == 500
    error = assert_error(
        server.post(one({"type": "noul"}, "x" * (room + 1))), 400, "INVALID_REQUEST"
    )
    assert error["detail"] == {"place": "state", "prompt_tokens": 501, "limit": 500}


def test_a_model_that_cannot_see_refuses_images_but_not_an_empty_list(start_fake):
    server = start_fake(make_engine=functools.partial(FakeEngine, sees_images=False))
    assert server.post(TICKET | {"images": []}).status_code == 200
    reply = server.post(TICKET | {"images": [inline(drawing())]})
    assert_error(reply, 400, "BACKEND_CAPABILITY_UNSUPPORTED")


def test_nan_from_the_engine_is_a_502(server):
    server.engine.logprobs = lambda _, labels: [math.nan] * len(labels)
    assert_error(server.post(), 502, "BACKEND_PROTOCOL_ERROR", "upstream")


def test_a_bug_is_a_500_whose_trace_stays_in_the_log(server):
    server.engine.logprobs = lambda *_: {}["a secret"]
    reply = server.post()
    assert_error(reply, 500, "INTERNAL_ERROR")
    assert "a secret" not in reply.text


def test_unknown_routes_and_methods_are_in_the_envelope(server):
    assert_error(server.http.get("/nowhere"), 404, "NOT_FOUND")
    assert_error(reply := server.http.get("/v1/systemone"), 405, "METHOD_NOT_ALLOWED")
    assert reply.headers["allow"] == "POST"


@pytest.mark.parametrize("kind", ["application/x-www-form-urlencoded", "text/plain", ""])
def test_any_content_type_is_read_as_json(server, kind):
    assert server.post(json.dumps(TICKET), content_type=kind).status_code == 200


def test_a_body_over_the_limit_is_refused_whether_or_not_it_declares_its_length(start_fake):
    server = start_fake({"request.max_body_bytes": 1000})
    assert_error(server.post(b" " * 1001), 413, "PAYLOAD_TOO_LARGE")
    chunked = server.http.post("/v1/systemone", content=iter([b" " * 600] * 2))
    assert_error(chunked, 413, "PAYLOAD_TOO_LARGE")
    assert server.post().status_code == 200


def test_the_limit_of_questions_can_be_lowered(start_fake):
    error = assert_error(start_fake({"request.max_questions": 2}).post(), 400, "INVALID_REQUEST")
    assert error["message"] == "questions: has 3 questions; send at most 2"


@pytest.mark.parametrize(
    ("own", "kept"), [("a b~", True), ("a" * 129, False), ("é".encode(), False)]
)
def test_a_callers_request_id_is_kept_when_it_is_plain(server, own, kept):
    assert (server.post(x_request_id=own).headers["x-request-id"] == own) is kept


def test_foreign_origins_and_hosts_are_forbidden(start_fake):
    server = start_fake(
        {"server.allowed_origins": ["https://App.test/"], "server.allowed_hosts": ["box.test"]}
    )
    for headers in [{"origin": "https://other.test"}, {"origin": "null"}, {"host": "other.test"}]:
        assert_error(server.post(**headers), 403, "FORBIDDEN")
    for headers in [
        {"origin": "https://app.test"},
        {"origin": server.url},
        {"host": "box.test:80"},
        {"host": "localhost"},
        {"host": "[::1]:8000"},
    ]:
        assert server.post(**headers).status_code == 200


def test_health_names_the_version(server):
    assert server.http.get("/healthz").json() == {"status": "ok", "version": VERSION}
    assert server.http.get("/readyz").json() == {"status": "ready"}


def test_models_are_listed_in_both_shapes(start_fake):
    listing = start_fake({"model": ["smolvlm-256m"]}).http.get("/v1/models").json()
    assert listing["data"][0]["id"] == listing["models"][0]["name"] == "SmolVLM-256M-Instruct"
    assert listing["models"][0]["pricing"] == {"creditsPerBlock": 1, "bytesPerBlock": 65536}
    assert listing["models"][0]["limits"] == {
        "bytes": 32 << 20,
        "questions": 1024,
        "choiceOptions": 255,
        "scoreLevels": 16,
        "images": 4,
        "contextTokens": 16_000,
    }


def test_model_selects_among_several_and_an_unknown_name_gets_the_first(start_fake):
    server = start_fake({"model": ["smolvlm-256m", "smollm2-135m"]})
    names = [None, "jev-latest", "SMOLLM2-135m"]
    answered = [server.post(TICKET | {"model": name}).json()["model"] for name in names]
    assert answered == ["SmolVLM-256M-Instruct"] * 2 + ["SmolLM2-135M-Instruct"]


def test_an_unknown_model_can_be_refused(start_fake):
    reply = start_fake({"request.unknown_model": "refuse"}).post(TICKET | {"model": "jev"})
    assert assert_error(reply, 400, "INVALID_REQUEST")["detail"]["place"] == "model"


def test_fingerprints_follow_what_changes_an_answer(start_fake, tmp_path):
    def prints(more=""):
        (tmp_path / "c.yaml").write_text(f"models: [{{name: m, source: {{hub: a/b}}, {more}}}]")
        server = start_fake({"catalog": str(tmp_path / "c.yaml"), "model": ["m"]})
        diagnostics = server.post().json()["diagnostics"]
        return diagnostics["base_fingerprint"], diagnostics["fingerprint"]

    plain, warm, worded = prints(), prints("temperature: 2"), prints("prompt: {closing: Pick.}")
    assert prints("description: other") == plain
    assert warm[0] == plain[0] != worded[0]
    assert len({plain[1], warm[1], worded[1]}) == 3
