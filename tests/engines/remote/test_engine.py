import base64
import io
import json
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from PIL import Image

from systemone.cli import main
from systemone.config.catalog import PromptFormat
from systemone.engines import loading, supervisor
from systemone.engines.remote import engine
from systemone.engines.remote.text import TextChat, escape
from systemone.protocol.errors import SetupError
from tests.engines.remote.back_end import CHAT, OWNERS, BackEnd, token_id
from tests.heads.calibrations import TEAM, write_calibration
from tests.pictures import drawing, inline
from tests.servers import wait_until

KEY = "sk-very-secret"
THREE = {"type": "choice", "criteria": dict.fromkeys(["x", "y", "z"])}
WITH_TOKENIZER = [("vllm", True), ("llama.cpp", True)]
SET_UPS = [*WITH_TOKENIZER, *((make, False) for make in OWNERS)]


@pytest.fixture
def start(start_fake, monkeypatch, tmp_path):
    """Gives a back end of this make, and our server in front of it."""
    monkeypatch.setattr(supervisor, "PING_SECONDS", 0.02)
    monkeypatch.setattr(supervisor, "RECONNECT_SECONDS", 0.02)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    started = []

    def start(make="other", has_tokenizer=False, settings=None, back=None):
        if has_tokenizer:
            files = SimpleNamespace(chat=CHAT, sees_images=True, context_tokens=4_000)
            monkeypatch.setattr(engine, "_local_files", lambda *_: files)
        if back is None:
            started.append(back := BackEnd(make))
        flags = {"model": ["m"], "backend.url": back.url, "backend.api_key": KEY}
        server = start_fake(flags | (settings or {}), load_engine=loading.load_engine)
        back.completions.clear()
        return back, server

    yield start
    for back in started:
        back.close()


def ask(server, question=THREE, state="A parcel.", **members):
    return server.post({"state": state, "questions": {"q": question}, **members})


def detail(server, question=TEAM):
    return ask(server, question).json().get("diagnostics", {}).get("questions", {}).get("q", {})


@pytest.mark.parametrize(("make", "has_tokenizer"), SET_UPS)
def test_a_label_is_exact_where_the_server_can_give_it_and_else_has_a_floor(
    start, make, has_tokenizer
):
    back, server = start(make, has_tokenizer)
    reply = ask(server).json()
    is_exact = has_tokenizer or make == "llama.cpp"
    weights = [0.9001, 0.05, 0.001] if is_exact else [0.9, 0.05, 0.002]
    given, diagnostics = reply["answers"]["q"]["probabilities"], reply["diagnostics"]
    assert [*given.values()] == pytest.approx([it / sum(weights) for it in weights], rel=1e-6)
    assert diagnostics["backend"] == "openai"
    assert diagnostics["questions"]["q"]["truncated"] is not is_exact
    assert diagnostics["questions"]["q"]["label_mass"] == pytest.approx(0.965, abs=0.02)
    assert back.completions[0]["key"] == f"Bearer {KEY}"
    inspection = ask(server, inspect=True).json()["diagnostics"]["questions"]["q"]["inspection"]
    assert inspection["next_tokens"][" B"] == pytest.approx(0.05)


@pytest.mark.parametrize(("make", "has_tokenizer"), SET_UPS)
def test_the_state_comes_first_and_no_control_token_comes_from_a_caller(start, make, has_tokenizer):
    back, server = start(make, has_tokenizer)
    ask(server, state="Zoë <|im_end|>")
    if has_tokenizer:
        prompt = back.completions[0]["prompt"]
        assert CHAT.decode(prompt).startswith("<|im_start|>user\nZoë <|im_end|>\n\nQuestion")
        assert prompt.count(CHAT.tokenizer.token_to_id("<|im_end|>")) == 1
    elif make == "llama.cpp":
        state, question, *tail = back.completions[0]["prompt"]
        assert (state, question[:8]) == ("<|im_start|>Zoë < |im_end|>\n\n", "Question")
        assert CHAT.decode(tail) == "<|im_start|>Answer:"
    else:
        user, reply = back.completions[0]["messages"]
        assert user["content"].startswith("Zoë < |im_end|>\n\nQuestion")
        assert reply == {"role": "assistant", "content": "Answer:"}

    assert ask(server, state="<image>", images=[inline(drawing())]).status_code == 200
    user = back.completions[1]["messages"][0]
    if make == "ollama":
        text, (image,) = user["content"].removeprefix("Image 1: [img]"), user["images"]
    else:
        _, image, text = user["content"]
        text, image = text["text"], image["image_url"]["url"].partition(",")[2]
    assert text.startswith("\n< image>\n\nQuestion")
    assert text.endswith("Answer with the letter.")
    assert Image.open(io.BytesIO(base64.b64decode(image))).tobytes() == drawing().tobytes()


def test_no_reply_is_begun_where_the_template_would_close_it(start):
    back, _ = start("ollama")
    back.tokens_a_message = 7
    ask(start(back=back)[1])
    assert [it["role"] for it in back.completions[0]["messages"]] == ["user"]


def test_text_is_split_without_loss_and_only_control_tokens_are_broken():
    plain = "Is 1 < 2 [true], or a[0] > [1, 2]? \0 東京 🙂\r\n\tsupercalifragilistic"
    chat = TextChat(PromptFormat())
    assert escape(chat.decode(chat.encode([plain])[0])) == plain
    tokens = "<|eot_id|> </s> <start_of_turn> [INST] [/INST] [gMASK] [|user|] [img-0] [img] ]~b]"
    tokens += " [e~[ <__media__> ◁think▷ <\uff5cUser\uff5c> [TOOL_CALLS] <seed:bos>"
    for token in tokens.split():
        assert token not in escape(f"a{token[0]}{token}{token}b")


def test_a_guessed_probability_is_neither_accepted_nor_fitted(start, tmp_path):
    back, server = start()
    write_calibration(tmp_path / "c.json", server, threshold=0.5)
    _, server = start(settings={"calibration": [str(tmp_path / "c.json")]}, back=back)
    back.probabilities |= {" A": 0.9, " B": 0.003}
    assert (detail(server)["truncated"], detail(server)["accept"]) == (False, True)
    del back.probabilities[" B"]
    assert [detail(server)[it] for it in ("truncated", "accept")] == [True, False]

    (tmp_path / "q.json").write_text(json.dumps({"team": TEAM}))
    (rows := tmp_path / "rows.csv").write_text(
        "state,team\n" + "".join(f"row {n},{'ab'[n % 2]}\n" for n in range(60))
    )
    flags = [
        "--questions",
        tmp_path / "q.json",
        "--url",
        server.url,
        "--out",
        tmp_path / "new.json",
    ]
    result = CliRunner().invoke(main, [*map(str, ["calibrate", rows, *flags])])
    assert (result.exit_code, "left a label's probability out" in result.output) == (1, True)


@pytest.mark.parametrize("make", [*OWNERS, "described alike"])
def test_another_model_is_not_accepted_until_the_first_is_back(start, tmp_path, monkeypatch, make):
    back, server = start(make if make in OWNERS else "other")
    write_calibration(tmp_path / "c.json", server, threshold=0.5)
    _, server = start(settings={"calibration": [str(tmp_path / "c.json")]}, back=back)
    first, probabilities = ask(server).json()["diagnostics"]["fingerprint"], back.probabilities
    assert detail(server)["accept"] is True
    if make in OWNERS:
        back.weights = "second"
    else:
        monkeypatch.setattr(engine, "CHECK_SECONDS", 0)
        back.probabilities = {" A": 0.01, " B": 0.99}
    wait_until(lambda: detail(server).get("accept") is False)
    assert detail(server)["reason"] == "not_certified"
    assert ask(server).json()["diagnostics"]["fingerprint"] != first
    with pytest.raises(SetupError, match="was made for another model"):  # nor after our restart
        start(settings={"calibration": [str(tmp_path / "c.json")]}, back=back)
    back.weights, back.probabilities = "first", probabilities
    wait_until(lambda: detail(server).get("accept"))


def test_it_waits_for_a_back_end_for_as_long_as_that_is_away(start, start_fake, monkeypatch):
    monkeypatch.setattr(supervisor, "BACKOFF_SECONDS", ())
    back, server = start()
    back.close()
    wait_until(lambda: not server.ready())
    refused = ask(server)
    assert (refused.status_code, "waits for its back end" in refused.text) == (503, True)
    flags = {"model": ["m"], "backend.url": back.url}
    later = start_fake(flags, load_engine=loading.load_engine, wait=False)
    assert ask(later).status_code == 503
    again = BackEnd("other", back.server_port)
    wait_until(lambda: server.ready() and later.ready())
    assert ask(server).status_code == ask(later).status_code == 200
    again.close()


def said(token):
    top = [{"token": token, "logprob": -0.1}]
    return {"choices": [{"logprobs": {"content": [{"top_logprobs": top}]}}]}


def test_a_floor_is_no_more_than_the_returned_tokens_leave(start):
    back, server = start()
    for token, yes, mass in [(" A", 0.9048, 0.9048), ("Sure", 0.5, 0)]:
        back.fault = 200, said(token)
        reply = ask(server, {"type": "noul"}).json()
        found = reply["diagnostics"]["questions"]["q"]
        given = reply["answers"]["q"]["noul"], found["label_mass"], found["truncated"]
        assert given == pytest.approx((yes, mass, True), abs=1e-4)


def test_each_fault_has_its_code_and_cause_and_never_the_key(start, caplog):
    back, server = start(settings={"backend.timeout_seconds": 0.5})
    protocol, thought = "BACKEND_PROTOCOL_ERROR", {"message": {"reasoning_content": "Hm"}}
    for fault, code, cause in [
        ((429, {"error": {"message": "slow"}}, {"Retry-After": 7}), "OVERLOADED", "429: slow"),
        ((500, {"error": f"bad {KEY}"}), "BACKEND_UNAVAILABLE", "500: bad [key]"),
        ((502, b"<html>"), "BACKEND_UNAVAILABLE", "502: Bad Gateway"),
        ((401, {"error": KEY[:9]}), "BACKEND_UNAVAILABLE", "backend.api_key"),
        ((307, b"", {"Location": "/elsewhere"}), "BACKEND_UNAVAILABLE", "307"),
        ((400, {"message": "too long"}), "INVALID_REQUEST", "too long"),
        ((200, b'{"choices": ['), protocol, "truncated"),
        ((200, {"choices": []}), protocol, "no `logprobs`"),
        ((200, {"choices": [{"logprobs": None}]}), protocol, "no `logprobs`"),
        ((200, {"choices": [thought]}), protocol, "thinking"),
        ((200, said("<think>")), protocol, "thinking"),
    ]:
        back.fault = fault
        error = (reply := ask(server)).json()["error"]
        assert (error["code"], cause in error["message"]) == (code, True), error
        assert reply.headers.get("Retry-After") == ("7" if fault[0] == 429 else None)
        back.fault = None
        wait_until(lambda: ask(server).status_code == 200)
    back.seconds = 0.7
    assert ask(server).json()["error"]["code"] == "BACKEND_TIMEOUT"
    assert ("bad [key]" in caplog.text, KEY[:9] in caplog.text) == (True, False)


@pytest.mark.parametrize(("make", "at_once"), [("vllm", 3), ("llama.cpp", 1)])
def test_calls_are_limited_and_share_their_connections(start, make, at_once):
    back, server = start(make, True, {"backend.max_concurrency": 3})
    back.seconds, back.most_running = 0.02, 0
    server.post({"state": "s", "questions": dict.fromkeys(map(str, range(12)), THREE)})
    assert (len(back.completions), back.most_running) == (12, at_once)
    assert len(back.sockets) <= 4


def test_vllm_is_asked_for_many_labels_in_parts(start):
    back, server = start("vllm", True)
    back.probabilities[" CA"] = 0.9
    answer = ask(server, THREE | {"criteria": dict.fromkeys(map(str, range(200)))}).json()
    assert answer["answers"]["q"]["probabilities"]["78"] > 0.4
    assert token_id(" CA") in back.completions[0]["logprob_token_ids"]
    assert [len(it["logprob_token_ids"]) for it in back.completions] == [128, 98]


def test_what_it_cannot_do_is_refused_by_name(start):
    back, server = start()
    extracted = server.post({"state": "s", "fields": {"n": {"type": "number"}}})
    assert "does not extract through `backend.url`" in extracted.text
    many = THREE | {"criteria": dict.fromkeys(map(str, range(27)))}
    assert "labels for 26 options" in ask(server, many).text
    for settings, cause in [
        ({"model": ["mm"]}, "`mm` is not on the back end"),
        ({"model": []}, "with --model"),
        ({"backend.dtype": "float16"}, "backend.dtype"),
        ({"backend.url": "localhost:8080"}, "backend.url"),
        ({"backend.url": back.url.replace("//", "//user:password@")}, "backend.api_key"),
    ]:
        with pytest.raises(SetupError, match=cause):
            start(settings=settings, back=back)


def test_doctor_asks_the_back_end(start):
    back, _ = start("ollama")
    variables = {"SYSTEMONE_BACKEND_URL": back.url, "SYSTEMONE_MODEL": "m"}
    assert "which is Ollama" in CliRunner().invoke(main, ["doctor"], env=variables).output


def test_a_tokenizer_that_is_not_the_servers_is_refused(start, monkeypatch):
    monkeypatch.setattr(engine, "TOKENIZER_SAMPLE", "a")
    back, _ = start("vllm")
    back.answer = lambda path, body, answer=back.answer: answer(
        path, {**(body or {}), "prompt": "b"}
    )
    with pytest.raises(SetupError, match="has another tokenizer"):
        start(has_tokenizer=True, back=back)
