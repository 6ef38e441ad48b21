import itertools
import json
import re
import subprocess
import sys

import pytest

import systemone
from systemone.sdk.client import Client
from systemone.sdk.rows.journal import Journal
from tests.fit.evals.workspace import QUESTIONS, overconfident, tickets
from tests.fit.training import tickets as worded
from tests.servers import ROOT

TEAM = {"team": QUESTIONS["team"]}


def test_the_ranking_has_the_scores_of_eval_and_calibrate(comparer, start_fake):
    server = start_fake({"model": ["fake/first", "fake/second"]})
    server.engine.logprobs = overconfident
    url = server.url.replace("//", "//me:secret@") + "#second"
    results = comparer.results("clueless good", "--url", url)
    good, remote, clueless = results["ranking"]
    assert [good["name"], remote["name"], clueless["name"]] == [
        "good",
        f"{server.url}#second",
        "clueless",
    ]
    assert (remote["model"], remote["memory_bytes"]) == ("second", None)
    assert good["memory_bytes"] > 10 << 20
    assert 0 < good["latency_ms"]["p50"] < good["latency_ms"]["p95"]
    assert [pair["distinct"] for pair in results["pairs"]] == [False, True, True]
    assert f"cannot tell good from {remote['name']}: they are equally accurate" in comparer.output
    assert clueless["raw"]["accuracy"] == pytest.approx(results["commonest_label_accuracy"])

    team = good["questions"]["team"]
    comparer.run("good", "--json", "eval.json", command="eval")
    evaluated = json.loads((comparer.folder / "eval.json").read_text())["questions"]["team"]
    assert team["raw"] == {name: pytest.approx(evaluated[name]) for name in team["raw"]}
    fitted = comparer.run("good", "--out", "fit.json", command="calibrate")
    for name in ("accuracy", "log_loss"):
        assert re.search(
            rf"{name} +{team['raw'][name]:.3f} +{team['calibrated'][name]:.3f}", fitted
        )
    assert team["calibrated"]["log_loss"] < team["raw"]["log_loss"] / 2

    assert re.search(
        rf"{good['raw']['log_loss']:.3f} +{good['calibrated']['log_loss']:.3f}", comparer.output
    )
    page = (comparer.folder / "comparison.html").read_text()
    assert "data:image/svg+xml" in page
    assert "secret" not in page + comparer.output + json.dumps(results)
    assert not (comparer.folder / "comparison.html.resume").exists()


def test_a_failed_candidate_is_reported_and_is_all_that_a_second_run_loads(comparer):
    flags = "--model", "<b>unknown", "--classifier", "q.json"
    results = comparer.results("late good", *flags, status=3)
    assert [*results["failed_candidates"]] == ["late", "<b>unknown", "q.json"]
    assert "late is not ranked: the weights are missing" in comparer.output
    assert "&lt;b&gt;unknown is not ranked" in (comparer.folder / "comparison.html").read_text()

    comparer.models["late"], comparer.loaded = comparer.models["clueless"], []
    assert "good is more accurate than every other" in comparer.run("late good")
    assert comparer.loaded == ["late"]


def test_saved_results_are_not_used_for_other_rows_or_settings(comparer, monkeypatch):
    monkeypatch.setattr("systemone.fit.compare.report.render_comparison", lambda _: "")
    comparer.set_table(tickets(10), TEAM)
    comparer.run("good broken", status=3)
    comparer.run("good broken", "--dtype", "bfloat16", status=3)
    comparer.set_table(tickets(11))
    comparer.run("good broken", status=3)
    assert comparer.loaded.count("good") == 3


@pytest.mark.parametrize("has_fingerprint", [True, False])
def test_a_finished_server_is_asked_again_only_if_its_model_has_changed(
    comparer, start_fake, monkeypatch, has_fingerprint
):
    async def answer(*arguments, answer=Client.answer, **options):
        reply = await answer(*arguments, **options)
        if has_fingerprint:
            reply.diagnostics.fingerprint = server.engine.logprobs.__name__
        else:
            reply.diagnostics = None
        return reply

    def accuracy(model):
        server.engine.logprobs = comparer.models[model]
        server.engine.forget()
        return comparer.results("broken", "--url", server.url, status=3)["ranking"][0]["raw"][
            "accuracy"
        ]

    server = start_fake()
    monkeypatch.setattr(Client, "answer", answer)
    monkeypatch.setattr("systemone.fit.compare.report.render_comparison", lambda _: "")
    comparer.set_table(tickets(12), TEAM)
    assert accuracy("good") == accuracy("good") > 0.5
    assert len(server.engine.prompts) == (1 if has_fingerprint else 5)
    assert accuracy("clueless") == 1 / 3


def test_a_key_goes_to_no_server_but_its_own(comparer, start_fake, monkeypatch):
    def sent(*flags):
        keys.clear()
        comparer.run("", *flags)
        return [*keys.values()]

    async def answer(client, *arguments, answer=Client.answer, **options):
        keys[client] = client._headers.get("Authorization")
        return await answer(client, *arguments, **options)

    keys, ours, theirs = {}, start_fake({"model": ["fake/a", "fake/b"]}).url, start_fake().url
    monkeypatch.setattr(Client, "answer", answer)
    monkeypatch.setattr("systemone.fit.compare.report.render_comparison", lambda _: "")
    monkeypatch.setenv("SYSTEMONE_API_KEY", "secret")
    comparer.set_table(tickets(10), TEAM)
    assert sent("--url", ours, "--url", theirs) == [None, None]
    assert sent("--url", ours, "--url", theirs, "--key", "k", "--key", "") == ["Bearer k", None]
    assert sent("--url", f"{ours}#a", "--url", f"{ours}/v1#b") == ["Bearer secret"] * 2


def test_an_interrupted_run_resumes_within_a_candidate(comparer, monkeypatch):
    write, count = Journal._write, itertools.count()

    def interrupt(self, line):
        if next(count) == 60:
            raise KeyboardInterrupt
        write(self, line)

    monkeypatch.setattr(Journal, "_write", interrupt)
    comparer.run("good twin", status=1)
    comparer.loaded = []
    good, twin = comparer.results("good twin")["ranking"]
    assert comparer.loaded == ["twin"]
    assert "Resuming after 18 of 40 rows" in comparer.output
    assert good["questions"] == twin["questions"]


def test_a_failed_row_is_wrong_for_its_candidate_unless_all_fail_it(comparer, start_fake):
    server = start_fake({"request.max_text_bytes": 500})
    server.engine.logprobs = overconfident
    rows = tickets(20)
    rows[3]["state"] += " long" * 100
    rows[1]["state"] = ""
    comparer.set_table(rows, TEAM)
    results = comparer.results("good", "--url", server.url, status=3)
    local, remote = sorted(results["ranking"], key=lambda it: it["name"])
    assert (results["rows"], [*results["failed_rows"]]) == (19, ["row 3"])
    assert (local["failed_rows"], [*remote["failed_rows"]]) == ({}, ["row 5"])
    assert local["raw"]["accuracy"] - remote["raw"]["accuracy"] == pytest.approx(1 / 19)


def test_a_classifier_is_not_scored_on_its_training_rows(comparer):
    seen, unseen = worded.tickets(60), worded.tickets(20, seed=1)
    systemone.train(seen, worded.TEAM, "triage", cache=False)
    comparer.set_table(unseen + seen[:2], worded.TEAM)
    comparer.loaded = []
    results = comparer.results("clueless", "--classifier", "triage")
    assert set(comparer.loaded) == {"clueless", "all-MiniLM-L6-v2"}
    assert (results["rows"], results["training_rows"]) == (20, ["row 22", "row 23"])
    assert (results["ranking"][0]["name"], results["pairs"][0]["distinct"]) == ("triage", True)

    comparer.set_table(seen[:20])
    output = comparer.run("clueless", "--classifier", "triage", status=3)
    assert "triage is not ranked: was trained on 20 of these 20 rows" in output


@pytest.mark.parametrize(
    ("models", "flags", "message"),
    [
        ("good", [], "at least two candidates"),
        ("good good", [], "`fake/good` is given twice"),
        (
            "good",
            ["--url", "http://127.0.0.1:1", "--url", "http://127.0.0.1:2", "--key", "a"],
            "one for each --url",
        ),
        ("good twin", ["--report", "in.csv"], "would overwrite in.csv"),
        ("good twin", ["--label", "team=refund"], "is not an option"),
        ("good twin", ["--config", "none.yaml"], "none.yaml"),
    ],
)
def test_a_mistake_is_refused_before_a_model_loads(comparer, models, flags, message):
    assert message in comparer.run(models, *flags, status=1)
    assert comparer.loaded == []


def test_with_no_candidate_left_the_error_has_every_reason(comparer):
    output = comparer.run("one two", status=1)
    assert "no candidate could be scored\none: the weights are missing\ntwo: the" in output
    assert sorted(path.name for path in comparer.folder.iterdir()) == ["in.csv", "q.json"]


@pytest.mark.real
def test_real_candidates_run_in_processes_of_their_own(tmp_path):
    example = ROOT / "examples/tickets"
    questions = {"team": json.loads((example / "questions.json").read_text())["team"]}
    (tmp_path / "q.json").write_text(json.dumps(questions))
    systemone.train(example / "fit.csv", questions, tmp_path / "triage", state="text")
    flags = "--questions q.json --state text --model minilm --classifier triage --json out.json"
    command = [sys.executable, "-m", "systemone", "compare", example / "test.csv", *flags.split()]
    subprocess.run(command, cwd=tmp_path, check=True)
    results = json.loads((tmp_path / "out.json").read_text())
    assert (results["rows"], len(results["ranking"])) == (36, 2)
    for candidate in results["ranking"]:
        assert candidate["calibrated"]["accuracy"] > 0.7
        assert 90 << 20 < candidate["memory_bytes"] < 2 << 30
