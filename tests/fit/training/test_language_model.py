"""The cascade and the teacher."""

import random
import re
from pathlib import Path

import pytest
from PIL import Image

import systemone
from systemone import SetupError
from systemone.fit.training import language_model
from systemone.heads.classifier_file import read_classifier
from tests.fit.training.tickets import TEAM, TYPICAL, UNRELATED, WORDS, tickets

TEAMS = list(WORDS)


def knowing(team_of):
    """A model that picks `team_of(prompt)`, and has no opinion where that is None."""

    def logprobs(prompt, labels):
        line = f". {team_of(prompt)}\n"
        return [-0.7 if f"\n{label.strip()}{line}" in prompt else -6.0 for label in labels]

    return logprobs


def by_words(prompt):
    return next((team for team in TEAMS if any(it in prompt.split() for it in WORDS[team])), None)


def coded(count):
    """Rows whose label is in the spacing between two words, which a bag of words cannot see."""
    generator, rows = random.Random(0), []
    for row in tickets(count, seed=2):
        words, code = (
            [it for it in row["state"].split() if by_words(it) is None],
            generator.randrange(3),
        )
        rows.append({"state": " ".join(words) + " case" + " " * code + " x", "team": TEAMS[code]})
    return rows


def by_spacing(prompt):
    gap = re.search(r"case( +)x", prompt)
    return gap and TEAMS[len(gap[1]) - 1]


def train(rows, **options):
    report = systemone.train(rows, TEAM, "triage", **options).questions["team"]
    return report, read_classifier("triage")[0]


def test_a_cascade_sends_the_model_only_what_the_classifier_does_not_accept(engines, start_fake):
    engines.logprobs = knowing(by_spacing)
    report, _ = train(tickets(300) + coded(90), fallback="fake/fake", max_error=0.05)
    assert report.accuracy > 0.95
    assert 0.1 < report.fallback_share < 0.5
    assert report.coverage > 0.85

    server = start_fake({"model": [], "classifier": ["triage"]}, make_engine=engines.model)
    for state, team, answered_by, accept in (
        (TYPICAL, "shipping", "triage", True),
        ("please help with my calm case   x", "technical", "fake", True),
        (f"{UNRELATED} case x", "billing", "fake", False),
    ):
        reply = server.post({"state": state, "questions": TEAM}).json()
        detail = reply["diagnostics"]["questions"]["team"]
        assert reply["answers"]["team"]["choice"] == team
        assert (detail["answered_by"], detail["accept"]) == (answered_by, accept)
    with pytest.raises(SetupError, match="add `--model fake/fake`"):
        start_fake({"model": ["fake/other"], "classifier": ["triage"]})
    with pytest.raises(SetupError, match="base fingerprint"):
        start_fake({"classifier": ["triage"], "backend.orders": 2})


def test_the_certificate_counts_only_the_rows_that_did_not_choose(engines):
    engines.logprobs = knowing(by_spacing)
    report, description = train(tickets(300), fallback="fake/fake", max_error=0.05)
    assert description.trained["team"].fitted.threshold.rows == 150
    assert (report.fallback_share, description.fallback_model) == (0, None)


def test_a_teacher_labels_the_rows_and_the_guarantee_is_about_agreement(engines, run, start_fake):
    engines.logprobs = knowing(by_words)
    unlabelled = [{"state": row["state"]} for row in tickets(120)]
    server = start_fake(make_engine=engines.model)
    for teacher in ("fake/fake", server.url):
        flags = ("--teacher", teacher, "--max-error", 0.05, "--out", "triage")
        printed = run("train", unlabelled, *flags, questions=TEAM).stdout
        assert "disagree with fake at most 5% of the time" in printed
        flags = ("--classifier", "triage", "--min", "accuracy=0.95")
        assert run("eval", tickets(50, seed=1), *flags, questions=TEAM).exit_code == 0


def test_a_teacher_labels_only_the_rest_and_its_agreement_is_reported(engines, monkeypatch):
    monkeypatch.setattr(language_model, "AGREEMENT_ROWS", 1_000)
    engines.logprobs = knowing(lambda it: "billing" if "courier" in it else by_words(it))
    rows = tickets(150)
    rows[100:] = [row | {"team": ""} for row in rows[100:] if "courier" not in row["state"]]
    agreeing = sum("courier" not in row["state"] for row in rows[:100])
    result = systemone.train(rows, TEAM, "triage", teacher="fake/fake")
    assert (
        f"labels 100, and fake {len(rows) - 100}. It agrees with {agreeing}.0% of 100"
        in result.summary
    )
    with systemone.SystemOne("minilm", classifier=["triage"]) as one:
        assert one.decide(TYPICAL, TEAM).answers["team"].choice == "shipping"


def test_a_teacher_with_one_answer_is_refused_and_its_work_is_kept(engines, run):
    engines.logprobs = knowing(lambda prompt: "billing")
    for _ in range(2):
        rows = [{"state": row["state"]} for row in tickets(30)]
        result = run("train", rows, "--teacher", "fake/fake", "--out", "t", questions=TEAM)
        assert "fake gave every row the label `billing`" in result.stderr
    assert sum("Which team?" in prompt for prompt in engines.models[1].prompts) == 1


def test_a_calibration_of_the_delegate_itself_is_served_beside_the_defaults(engines, run):
    engines.logprobs = knowing(by_spacing)
    for model in (models := ["deberta-zeroshot", "smolvlm-500m"]):
        run("calibrate", coded(60), "--model", model, "--out", f"{model}.json", questions=TEAM)
    with systemone.SystemOne(calibration=[f"{it}.json" for it in models]) as one:
        replies = [one.decide("my calm case  x", TEAM, model=it) for it in models]
    assert len({it.model for it in replies}) == 2
    assert all(it.diagnostics.questions["team"].calibrated for it in replies)


def test_files_that_were_fitted_on_the_defaults_delegate_serve_the_default(engines, run):
    # Only the language model reads the text beside a photo well enough.
    engines.logprobs = lambda prompt, labels: knowing(by_spacing)(
        re.sub(r"\n([A-C]): ", r"\n\1. ", prompt), labels
    )
    rows = [row | {"photo": "a.png"} for row in coded(60)]
    Image.new("RGB", (8, 8), "red").save("a.png")
    run("calibrate", rows, "--image", "photo", "--out", "c.json", questions=TEAM)
    train(rows, state="state", image="photo", fallback="deberta-zeroshot")
    for files in ({"calibration": ["c.json"]}, {"classifier": ["triage"]}):
        with systemone.SystemOne(**files) as one:
            reply = one.decide("my calm case  x", TEAM, images=[Path("a.png")])
        assert reply.model == "DeBERTa-v3-base-zeroshot"
        assert reply.answers["team"].choice == "shipping"
        assert reply.diagnostics.questions["team"].backend == "fake"
        assert reply.diagnostics.questions["team"].calibrated
