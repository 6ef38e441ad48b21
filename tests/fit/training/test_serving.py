import asyncio
import gc
import shutil
import threading
import weakref
from pathlib import Path

import pandas as pd
import pytest
from msgspec import structs

import systemone
from systemone import SetupError
from systemone.config.catalog import load_catalog
from systemone.engines import checkpoint
from systemone.heads.classifier_file import encode_classifier, read_classifier
from systemone.protocol.context import RequestContext
from tests.fake_encoder import fake_encoder
from tests.fakes import FakeEngine
from tests.fit.training.tickets import FILLER, QUESTIONS, TEAM, TYPICAL, UNRELATED, tickets
from tests.pictures import drawing, inline
from tests.servers import wait_until
from tests.service.accounts.owner import Owner, bearer

OTHER = {"rude": {"type": "noul", "instructions": "Is it rude?"}}


@pytest.fixture
def served(start_fake, triage):
    return start_fake({"classifier": [triage]})


def ask(server, state=TYPICAL, questions=QUESTIONS, **members):
    reply = server.post({"state": state, "questions": questions, **members})
    assert reply.status_code == 200, reply.text
    return reply.json()


def test_a_mixed_request_is_split_between_the_classifier_and_the_model(served, server):
    served.encoder.session.batches.clear()
    reply, alone = ask(served, questions=OTHER | QUESTIONS), ask(server, questions=OTHER)
    answers, diagnostics = reply["answers"], reply["diagnostics"]
    assert list(answers) == ["rude", "team", "urgent", "mood"]
    assert (answers["team"]["choice"], round(answers["urgent"]["noul"])) == ("shipping", 1)
    assert round(answers["mood"]["score"]) == 2
    assert answers["rude"] == alone["answers"]["rude"]
    assert (reply["model"], reply["usage"]) == (alone["model"], alone["usage"])
    answered_by = [detail["answered_by"] for detail in diagnostics["questions"].values()]
    assert answered_by == ["fake", "triage", "triage", "triage"]
    assert diagnostics["base_fingerprint"] == alone["diagnostics"]["base_fingerprint"]
    assert diagnostics["fingerprint"] != alone["diagnostics"]["fingerprint"]
    assert (len(served.encoder.session.batches), len(served.engine.prompts)) == (1, 1)


def test_the_fingerprint_follows_the_classifier_s_content_and_not_its_name(start_fake, triage):
    shutil.copy(triage, "copy")
    systemone.train(tickets(seed=1), QUESTIONS, "other", max_error=0.05)
    same, copy, other = (
        ask(start_fake({"classifier": [file]}))["diagnostics"]["fingerprint"]
        for file in (triage, "copy", "other")
    )
    assert same == copy != other


def test_a_confident_answer_about_an_unrelated_state_is_not_accepted(served):
    typical, unrelated = (
        ask(served, state)["diagnostics"]["questions"]["team"]
        for state in (TYPICAL, f"{UNRELATED} with extra cheese in a box by courier")
    )
    assert (typical["accept"], typical["in_scope"]) == (True, True)
    assert (unrelated["accept"], unrelated["in_scope"]) == (False, False)
    assert (typical.get("reason"), unrelated["reason"]) == (None, "out_of_scope")


def test_a_classifiers_name_asks_its_questions_and_comes_before_a_later_file(start_fake, triage):
    systemone.train(tickets(seed=1), TEAM, "later")
    server = start_fake({"classifier": [triage, "later"], "request.unknown_model": "refuse"})
    reply = server.post({"model": "Triage", "state": TYPICAL}).json()
    assert (reply["model"], [*reply["answers"]]) == ("triage", [*QUESTIONS])
    assert reply["answers"] == ask(server, model="triage")["answers"] != ask(server)["answers"]
    many = server.http.post("/v1/systemone/batch", json={"model": "triage", "states": [TYPICAL]})
    assert many.json()["results"][0]["answers"] == reply["answers"]
    assert "name a loaded classifier" in server.post({"model": "fake", "state": "a"}).text

    listed = server.http.get("/v1/models").json()
    assert [it["id"] for it in listed["data"]] == ["fake", "triage", "later"]
    assert [it["questions"] for it in listed["models"]] == [None, QUESTIONS, TEAM]
    with systemone.SystemOne("later", url=server.url) as one:
        assert one.decide(TYPICAL).answers["team"].choice == "shipping"
        assert one.decide_many(pd.Series([TYPICAL]))["team.choice"][0] == "shipping"
    with systemone.SystemOne("minilm", classifier=[triage]) as one:
        assert [*one.decide(TYPICAL).answers] == [*QUESTIONS]


def test_a_table_is_asked_the_named_classifiers_questions(run, served, triage):
    rows, tables = [{"state": TYPICAL}, {"state": UNRELATED}], []
    for questions, *flags in [
        (QUESTIONS, "--classifier", triage),
        (None, "--classifier", triage),
        (None, "--url", served.url, "--model", "Triage"),
    ]:
        run("batch", rows, *flags, "--out", out := f"{len(tables)}.csv", questions=questions)
        tables.append(Path(out).read_text())
    assert tables == [tables[0]] * 3
    scored = run("eval", tickets(seed=1), "--classifier", triage, questions=None)
    assert (scored.exit_code, "accuracy" in scored.output) == (0, True)
    refused = run("batch", rows, "--url", served.url, "--out", "no.csv", questions=None)
    assert "give --questions" in refused.output


def test_usage_lists_the_classifier_that_a_request_named(start_fake, triage, tmp_path):
    owner = Owner(tmp_path / "data")
    key, server = owner.key(), start_fake({"classifier": [triage]})
    for name in ("Triage", None):
        server.post({"model": name, "state": TYPICAL, "questions": TEAM}, **bearer(key))
    server.close()
    assert owner.sql("SELECT model FROM requests ORDER BY id") == [("triage",), ("fake",)]


def test_a_temperature_voids_the_guarantee(served):
    detail = ask(served, temperature=2)["diagnostics"]["questions"]["team"]
    assert (detail.get("accept"), detail["reason"]) == (None, "not_certified")


def test_tables_say_why_an_answer_is_not_accepted(run, triage):
    states = [TYPICAL, UNRELATED]
    run("batch", [{"state": it} for it in states], "--classifier", triage, "--out", "out.csv")
    with systemone.SystemOne("minilm", classifier=[triage]) as one:
        frame = one.decide_many(pd.Series(states), QUESTIONS)
    for table in (frame, pd.read_csv("out.csv")):
        assert table["team.reason"].fillna("").tolist() == ["", "out_of_scope"]


def test_options_in_another_order_get_the_same_answer_in_that_order(served):
    names = [*TEAM["team"]["criteria"]][::-1]
    turned = ask(served, questions={"t": TEAM["team"] | {"criteria": dict.fromkeys(names)}})
    assert turned["answers"]["t"] == ask(served)["answers"]["team"]
    assert list(turned["answers"]["t"]["probabilities"]) == names


def test_a_request_with_images_goes_to_the_model(served):
    details = ask(served, images=[inline(drawing())])["diagnostics"]["questions"]
    assert {detail["answered_by"] for detail in details.values()} == {"fake"}


def test_the_end_of_a_long_state_counts_and_one_past_the_limit_is_refused(served):
    start = " ".join(FILLER * 5)
    for team, ending in (("billing", " invoice refund"), ("technical", " crash login")):
        assert ask(served, start + ending * 10)["answers"]["team"]["choice"] == team
    error = served.post({"state": "word " * 1001, "questions": TEAM}).json()["error"]
    assert error["detail"] == {"place": "state", "prompt_tokens": 1001, "limit": 1000}


def test_an_encoder_alone_answers_choices_and_refuses_the_rest(start_fake):
    server = start_fake({"model": ["minilm"]})
    question = {"type": "choice", "criteria": {"late_invoice": None, "other": "a lost parcel"}}
    for state, expected in (("an invoice", "late_invoice"), ("my parcel", "other")):
        assert ask(server, state, {"q": question})["answers"]["q"]["choice"] == expected
    for members in (
        {"questions": OTHER},
        {"questions": {"q": question}, "images": [inline(drawing())]},
        {"fields": {"name": {"type": "text"}}},
    ):
        error = server.post({"state": "a", **members}).json()["error"]
        assert error["code"] == "BACKEND_CAPABILITY_UNSUPPORTED"
    assert server.engine is None


def test_trained_questions_are_answered_alike_before_and_after_the_model_loads(start_fake, triage):
    may_load = threading.Event()

    def slow(chat):
        may_load.wait(60)
        return FakeEngine(chat)

    server = start_fake({"classifier": [triage]}, make_engine=slow, wait=False)
    wait_until(lambda: server.post({"state": TYPICAL, "questions": TEAM}).status_code == 200)
    before = ask(server)
    assert server.post({"state": TYPICAL, "questions": OTHER}).status_code == 503
    may_load.set()
    wait_until(server.ready)
    after = ask(server)
    assert before["answers"] == after["answers"]
    assert before["diagnostics"]["fingerprint"] == after["diagnostics"]["fingerprint"]


def test_the_default_model_is_downloaded_at_the_start_and_loaded_on_demand(
    start_fake, triage, monkeypatch
):
    monkeypatch.setattr(checkpoint, "locate", (downloads := []).append)
    server = start_fake({"model": [], "classifier": [triage]})
    wait_until(lambda: len(downloads) == 2)
    ask(server)
    (model,) = server.service.models
    assert model.identity is None
    assert ask(server, questions=OTHER)["usage"]["output_tokens"] == 1
    assert server.engine is None
    assert set(downloads) == {model.entry.source, model.delegate.entry.source}


def test_a_failed_download_fails_only_the_untrained_questions(start_fake, triage, monkeypatch):
    def fail(source):
        raise SetupError("the network is unreachable")

    monkeypatch.setattr(checkpoint, "locate", fail)
    server = start_fake({"model": [], "classifier": [triage]})
    reply = server.post({"state": TYPICAL, "questions": OTHER})
    assert reply.status_code == 503
    assert "the network is unreachable" in reply.json()["error"]["message"]
    assert server.ready()
    assert ask(server)["answers"]["team"]["choice"] == "shipping"
    assert server.engine is None


def test_a_reload_frees_the_earlier_classifier_with_no_garbage_collection(served):
    ask(served)
    (earlier,) = map(weakref.ref, {it.classifier for it in served.service.fitted})
    gc.disable()
    try:
        reload = served.service.heads.reload(lambda: served.service.settings)
        asyncio.run_coroutine_threadsafe(reload, served.loop).result(60)
        ask(served)
        wait_until(lambda: earlier() is None, 5)
    finally:
        gc.enable()


def test_a_classifier_shares_a_served_encoder(start_fake, triage):
    server = start_fake({"model": ["minilm"], "classifier": [triage]})
    assert ask(server)["answers"]["team"]["choice"] == "shipping"
    assert len([*server.service.pool]) == 1


def test_another_encoder_s_files_are_refused(start_fake, triage):
    stored, _ = read_classifier(triage)
    kept = stored.scope.neighbours["text"]
    other = structs.replace(kept, encoder=structs.replace(kept.encoder, digest="other"))
    stored.scope.neighbours["text"] = other
    Path(triage).write_bytes(encode_classifier(stored))
    with pytest.raises(SetupError, match="was trained on other files of all-MiniLM-L6-v2"):
        start_fake({"classifier": [triage]})


def test_an_encoder_that_fails_is_restarted(served):
    served.encoder.session.failure = RuntimeError("out of memory")
    assert served.post({"state": TYPICAL, "questions": TEAM}).status_code == 502
    wait_until(lambda: served.encoder.session.failure is None and served.ready())
    assert ask(served)["answers"]["team"]["choice"] == "shipping"


def test_concurrent_windows_are_batched_by_length_and_each_gets_its_own_vector():
    encoder = fake_encoder(load_catalog().find("minilm"))
    windows = [[token] * length for token, length in enumerate([10, 30, 11, 10, 31])]

    async def together():
        return await asyncio.gather(*(encoder.embed([it], RequestContext()) for it in windows))

    assert [vectors.argmax() for vectors in asyncio.run(together())] == [0, 1, 2, 3, 4]
    assert [[*map(len, batch)] for batch in encoder.session.batches] == [[10, 10, 11], [30, 31]]
