import json
from pathlib import Path

import pytest
from msgspec import structs

from systemone.heads.calibration import encode_calibration, read_calibration
from systemone.sdk.client import Client
from tests.fit.evals.workspace import QUESTIONS, read_csv, tickets


@pytest.fixture
def calibrated(workspace):
    workspace.set_questions("team")
    workspace.set_rows(tickets(400))
    assert "Certified" in workspace.run(
        "calibrate", "--out", "c.json", "--max-error", 0.1, remote=False
    )
    workspace.set_rows(tickets(200, start=1000))
    return workspace


def test_a_calibration_improves_other_rows_and_its_threshold_holds_there(calibrated):
    calibrated.evaluate(name="raw.json", remote=False)
    flags = ["--calibration", "c.json", "--compare", "raw.json"]
    result = calibrated.evaluate(*flags, remote=False)["questions"]["team"]
    assert result["calibrated"]
    assert result["log_loss_change_interval"][1] < 0 < result["accuracy_change"]
    assert 0.5 < result["coverage"] < 1
    # The bound is on the true rate, which so few rows measure only within their interval.
    assert result["accepted_error_interval"][0] < 0.1 < 1 - result["accuracy"]


def test_a_state_unlike_the_rows_is_not_accepted_here_or_by_a_server(calibrated):
    typical = tickets(1, start=3)[0]
    calibrated.set_rows([typical, typical | {"state": f"{typical['state']} {'lasagne ' * 9}"}])
    calibrated.run("batch", "--out", "here.csv", "--calibration", "c.json")
    calibrated.start({"calibration": ["c.json"]})
    calibrated.run("batch", "--out", "there.csv")
    for name in ("here.csv", "there.csv"):
        assert [row["team.reason"] for row in read_csv(Path(name))] == ["", "out_of_scope"]
    assert Path("c.json").stat().st_mode & 0o77 == 0


def test_a_file_applied_here_gives_what_a_server_with_it_gives(calibrated):
    calibrated.set_questions(QUESTIONS)
    calibrated.set_rows(tickets(20))
    flags = ["--calibration", "c.json"]
    output = calibrated.run("batch", "--out", "here.csv", "--diagnostics", *flags)
    assert "No calibration for `refund`, `urgency`" in output
    calibrated.start({"calibration": ["c.json"]})
    calibrated.run("batch", "--out", "there.csv", "--diagnostics")
    for here, there in zip(read_csv(Path("here.csv")), read_csv(Path("there.csv")), strict=True):
        assert [here[k] == there[k] for k in ("team.accept", "fingerprint")] == [True, True]
        assert float(here["team.confidence"]) == pytest.approx(float(there["team.confidence"]))


@pytest.mark.parametrize("near_miss", ["flag", "refuse"])
def test_a_server_that_already_calibrates_gives_its_raw_answers(calibrated, near_miss):
    calibrated.set_rows(tickets(60))
    flags = ["--calibration", "c.json"]
    calibrated.run("calibrate", "--out", "plain.json")
    expected = calibrated.evaluate(*flags)["questions"]["team"]["log_loss"]
    loaded = read_calibration("c.json")
    if near_miss == "refuse":
        fitted = loaded.questions["team"]
        content = structs.replace(fitted.content, instructions=f"{fitted.content.instructions}!")
        loaded.questions["team"] = structs.replace(fitted, content=content)
    Path("loaded.json").write_bytes(encode_calibration(loaded))
    calibrated.start({"calibration": ["loaded.json"], "request.near_miss": near_miss})
    calibrated.run("calibrate", "--out", "again.json")
    assert Path("again.json").read_text() == Path("plain.json").read_text()
    assert calibrated.evaluate(*flags)["questions"]["team"]["log_loss"] == expected


def test_a_file_applies_to_the_same_options_in_another_order(calibrated):
    calibrated.set_rows(tickets(30))
    flags = ["--calibration", "c.json"]
    expected = calibrated.evaluate(*flags)["questions"]["team"]["log_loss"]
    team = QUESTIONS["team"]
    turned = dict(reversed(team["criteria"].items()))
    calibrated.set_questions({"team": team | {"criteria": turned}})
    assert calibrated.evaluate(*flags)["questions"]["team"]["log_loss"] == pytest.approx(expected)


def test_a_file_for_another_model_or_other_questions_is_refused(workspace):
    workspace.run("calibrate", "--out", "c.json")
    workspace.start({"backend.orders": 2})
    assert "layout or orders" in workspace.run("eval", "--calibration", "c.json", status=1)
    workspace.set_questions({"team": QUESTIONS["team"] | {"instructions": "Who?"}})
    assert "its instructions are not" in workspace.run("eval", "--calibration", "c.json", status=1)


def test_where_nothing_helps_the_models_own_temperature_stays(workspace):
    Path("models.yaml").write_text("models: [{name: warm, source: {hub: a/b}, temperature: 2.5}]")
    workspace.start({"catalog": "models.yaml", "model": ["warm"]})
    # At that temperature it says 0.73 for true, which is the share of true.
    workspace.server.engine.logprobs = lambda _, labels: [-1 - 2.5 * ("B" in one) for one in labels]
    workspace.set_questions("refund")
    workspace.set_rows([{"state": "s", "refund": row % 15 < 11} for row in range(30)])
    assert "raw answers are kept" in workspace.run("calibrate", "--out", "c.json")
    fitted = json.loads(Path("c.json").read_text())["questions"]["refund"]
    assert fitted["map"] == {"method": "raw", "temperature": 2.5}


def test_with_too_few_rows_it_says_how_many_before_it_asks(workspace):
    output = workspace.run("calibrate", "--out", "c.json", "--max-error", 0.05, status=1)
    assert "has 30 labelled rows" in output
    assert "needs at least 59" in output
    assert not workspace.server.engine.prompts


def test_copies_of_a_row_are_no_further_evidence(workspace):
    workspace.set_questions("team")
    flags = ["calibrate", "--out", "c.json", "--max-error", 0.1]
    copies = [row | {"state": row["state"].upper()} for row in tickets(25)]
    workspace.set_rows(tickets(25) * 9 + copies)
    assert "has 25 labelled rows" in workspace.run(*flags, status=1)
    assert not workspace.server.engine.prompts

    certified = []
    for rows in (tickets(300), tickets(300) + tickets(50) * 3):
        workspace.set_rows(rows)
        workspace.run(*flags)
        certified.append(read_calibration("c.json").questions["team"])
    assert certified[0] == certified[1]


def test_without_a_certificate_the_map_is_kept_and_the_status_says_so(workspace):
    workspace.set_questions("team")
    workspace.set_rows([row | {"state": f"note {at}"} for at, row in enumerate(tickets(60))])
    output = workspace.run("calibrate", "--out", "c.json", "--max-error", 0.2, status=3)
    assert "No threshold is certified" in output
    fitted = json.loads(Path("c.json").read_text())["questions"]["team"]
    assert (fitted["rows"], "threshold" in fitted) == (60, False)


def test_a_certified_file_stays_unless_the_new_one_certifies_as_much(calibrated):
    flags = ["--out", "c.json", "--max-error", 0.2, "--min-recall", "team.billing=0.9"]
    assert "rows of `billing` are accepted as another" in calibrated.run("calibrate", *flags)
    before = Path("c.json").read_bytes()
    calibrated.set_rows([row | {"state": f"note {at}"} for at, row in enumerate(tickets(200))])
    assert "is left as it was" in calibrated.run("calibrate", *flags, status=3)
    assert Path("c.json").read_bytes() == before


def test_an_option_with_no_rows_is_pointed_out(workspace):
    workspace.set_questions("team")
    workspace.set_rows([row for row in tickets(60) if row["team"] != "billing"])
    assert "saw no row of `billing`" in workspace.run("calibrate", "--out", "c.json")


def test_a_server_without_a_base_fingerprint_is_scored_but_not_calibrated(workspace, monkeypatch):
    async def without_diagnostics(client, body, answer=Client.answer, **_):
        response = await answer(client, body)
        response.diagnostics = None
        return response

    monkeypatch.setattr(Client, "answer", without_diagnostics)
    assert workspace.evaluate()["fingerprint"] is None
    assert "reports no base_fingerprint" in workspace.run("calibrate", "--out", "c.json", status=1)
    assert not Path("c.json").exists()


def test_a_taxonomy_that_the_server_shortlists_is_calibrated(workspace):
    workspace.start({"backend.shortlist": 3})
    names = [f"topic{n}" for n in range(300)]
    workspace.set_questions({"topic": {"type": "choice", "criteria": dict.fromkeys(names)}})
    workspace.set_rows([{"state": name, "topic": name} for name in names[:10]])
    workspace.run("calibrate", "--out", "c.json")
    server = workspace.start({"backend.shortlist": 3, "calibration": ["c.json"]})
    questions = json.loads((workspace.folder / "q.json").read_text())
    reply = server.post({"state": "topic1", "questions": questions}).json()
    assert reply["diagnostics"]["questions"]["topic"]["calibrated"]
    assert len(reply["answers"]["topic"]["shortlist"]) == 3


def test_eval_accepts_no_compared_answer_of_an_earlier_releases_file(workspace):
    workspace.set_questions({"big": {"type": "noul", "instructions": "Is size above 29?"}})
    workspace.set_rows([{"size": at, "kind": "box", "big": at > 29} for at in range(60)])
    flags = ["--state", "size", "--state", "kind"]
    workspace.run("calibrate", *flags, "--out", "c.json", "--max-error", 0.2, remote=False)
    changes = {"version": 2, "compatibility_level": 2, "scope": None, "checksum": None}
    earlier = structs.replace(read_calibration("c.json"), **changes)
    Path("old.json").write_bytes(encode_calibration(earlier))
    for file, accepts in (("c.json", True), ("old.json", False)):
        result = workspace.evaluate(*flags, "--calibration", file)
        assert bool(result["questions"]["big"]["coverage"]) is accepts
