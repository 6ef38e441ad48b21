import numpy as np
import pytest

from systemone.protocol.errors import SetupError
from systemone.tasks.decide.shortlist import combine
from tests.fakes import favouring
from tests.server.envelope import refusal

WITH_ENCODER = {"backend.shortlist_encoder": "minilm"}
OPTIONS = dict.fromkeys(["lost card", "new card", "card fee", *(f"topic{n}" for n in range(297))])


def ask(server, options=OPTIONS, state="lost card", extra=None, **question):
    questions = {"q": {"type": "choice", "criteria": options, **question}, "n": {"type": "noul"}}
    return server.post({"state": state, "questions": questions, **(extra or {})})


def embedded(server):
    return sum(map(len, server.encoder.session.batches))


def test_the_model_reads_the_closest_options_and_can_overrule_the_encoder(start_fake):
    server = start_fake(WITH_ENCODER)
    server.engine.logprobs = favouring("card fee")
    options = dict.fromkeys(["weather", "lost card", "new card", "card fee"])
    answer = ask(server, options, "my card", shortlist=3).json()["answers"]["q"]
    assert (answer["choice"], answer["shortlist"]) == ("card fee", list(options)[1:])
    assert list(answer["probabilities"]) == list(options)
    assert sum(answer["probabilities"].values()) == pytest.approx(1)
    assert "weather" not in server.engine.prompts[0]


def test_an_option_that_was_not_read_never_wins():
    logits = combine(np.array([0.5, 0.5, 0.5], np.float32), [0, 1], [0.5, 0.5], 3)
    assert logits.argmax() == 0
    assert logits[2] <= logits[:2].min()


def test_10000_options_are_embedded_once_and_an_edit_embeds_only_itself(start_fake):
    server = start_fake(WITH_ENCODER)
    options = dict.fromkeys(["lost card", *(f"topic{n} x y" for n in range(9_999))])
    assert ask(server, options, shortlist=5).json()["answers"]["q"]["choice"] == "lost card"
    before = embedded(server)
    assert ask(server, {**options, "topic7 x y": "edited"}, shortlist=5).status_code == 200
    assert embedded(server) - before == 2  # with the state
    assert "up to 10,000" in refusal(ask(server, {**options, "one more": None}, shortlist=5), 400)


def test_many_options_need_a_shortlist_from_the_request_or_the_setting(start_fake, server):
    assert "give the question a `shortlist`" in refusal(ask(server), 400)
    with_setting = start_fake({"backend.shortlist": 4})
    reply = ask(with_setting).json()
    assert len(reply["answers"]["q"]["shortlist"]) == 4
    few = ask(with_setting, dict.fromkeys("abc")).json()
    usual = ask(server, dict.fromkeys("abc")).json()
    assert few["answers"] == usual["answers"]
    assert few["diagnostics"]["base_fingerprint"] != usual["diagnostics"]["base_fingerprint"]


def test_a_catalog_entry_narrows_by_default_unless_that_is_turned_off(start_fake):
    def read(server, **question):
        answer = ask(server, dict.fromkeys([*OPTIONS][:20]), **question).json()["answers"]["q"]
        return len(answer.get("shortlist") or answer["probabilities"])

    settings = {"model": ["smolvlm-500m"], **WITH_ENCODER}
    assert (read(server := start_fake(settings)), read(server, shortlist=0)) == (5, 20)
    assert "at most 255" in refusal(ask(server, state=" "), 400)
    assert read(start_fake(settings | {"backend.shortlist": 0})) == 20
    with pytest.raises(SetupError, match="or 0 for none"):
        start_fake({"backend.shortlist": 1})


def test_a_request_loads_an_encoder_that_is_on_disk_and_downloads_none(server, monkeypatch):
    monkeypatch.setattr("systemone.engines.checkpoint.on_disk", lambda source: None)
    assert "backend.shortlist_encoder" in refusal(ask(server, shortlist=3), 400)
    monkeypatch.setattr("systemone.engines.checkpoint.on_disk", lambda source: "folder")
    assert ask(server, shortlist=3).json()["answers"]["q"]["choice"] == "lost card"


def test_it_works_in_windows(start_fake):
    windows = {"windows": {"combine": "any", "max_tokens": 40}}
    reply = ask(start_fake(WITH_ENCODER), state="lost card " * 20, extra=windows, shortlist=3)
    assert reply.json()["answers"]["q"].keys() >= {"span", "shortlist"}


def test_the_encoder_must_be_one(start_fake):
    with pytest.raises(SetupError, match="is not a sentence encoder"):
        start_fake({"backend.shortlist_encoder": "fake/other"})


@pytest.mark.parametrize("size", [1, 256, "many"])
def test_a_bad_size_is_refused(server, size):
    assert "from 2 to 255" in refusal(ask(server, shortlist=size), 400)
