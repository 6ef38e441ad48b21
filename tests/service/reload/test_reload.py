import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner

import systemone
from systemone.cli import main
from tests.fit.training.tickets import QUESTIONS, TYPICAL, tickets
from tests.heads.calibrations import TEAM, ask, write_calibration
from tests.servers import wait_until

BODY = {"state": TYPICAL, "questions": {"calibrated": TEAM, "trained": QUESTIONS["team"]}}


@pytest.fixture
def start_beside(start_fake, tmp_path):
    return lambda settings: start_fake({"data_dir": str(tmp_path / "served"), **settings})


@pytest.fixture
def served(start_beside, server, triage):
    return start_beside(
        {"calibration": [write_calibration("c.json", server)], "classifier": [triage]}
    )


def reload(status=0, data_dir="served", flags=()):
    command = ["reload", "--data-dir", data_dir, *flags]
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def fingerprint(server):
    reply = server.post(BODY)
    assert reply.status_code == 200, reply.text
    return reply.json()["diagnostics"]["fingerprint"]


def test_a_reload_takes_the_new_files_and_the_earlier_ones_roll_it_back(served, server, triage):
    engine, before = served.engine, fingerprint(served)
    shutil.copy(triage, "earlier")
    write_calibration("c.json", server, threshold=0.5)
    systemone.train(tickets(seed=1), QUESTIONS, triage, max_error=0.1)
    assert (fingerprint(served), ask(served, 4)[1]["accept"]) == (before, False)
    assert "`team`: classifier triage" in (output := reload())
    assert "at most 10% of accepted answers are wrong" in output
    assert fingerprint(served) != before
    assert ask(served, 4)[1]["accept"]
    write_calibration("c.json", server)
    shutil.copy("earlier", triage)
    reload()
    assert (fingerprint(served), served.engine) == (before, engine)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda server: Path("triage").write_text("x"), "triage: is not a classifier"),
        (lambda server: os.remove("triage"), "triage: is not a file"),
        (lambda server: Path("c.json").write_text("{"), "c.json: is not a calibration"),
        (
            lambda server: write_calibration("c.json", server, base_fingerprint="0" * 12),
            "c.json: was made for this model with other",
        ),
    ],
)
def test_one_bad_file_keeps_every_old_one(served, server, damage, reason):
    before = fingerprint(served)
    write_calibration("c.json", server, threshold=0.5)
    damage(server)
    assert reason in reload(status=1)
    assert fingerprint(served) == before
    assert 'systemone_reloads_total{outcome="failed"} 1.0' in served.http.get("/metrics").text


def test_a_reload_names_its_losses_and_drops_a_question_in_use_only_if_told_to(served, triage):
    before, team = fingerprint(served), QUESTIONS["team"]
    systemone.train(tickets(), {"team": team}, triage, force=True)
    output = reload()
    assert "`team` of triage is no longer certified" in output
    assert "`urgent` of triage is dropped" in output
    assert (after := fingerprint(served)) != before
    systemone.train(tickets(), {"team": team | {"instructions": "Whose is it?"}}, triage)
    assert "the new files drop `team` of triage" in reload(status=1)
    assert fingerprint(served) == after
    assert "`team` of triage is dropped" in reload(flags=["--force"])


def test_a_request_in_flight_ends_with_the_files_that_it_began_with(served, server):
    before, served.engine.paused = fingerprint(served), True
    with ThreadPoolExecutor() as pool:
        in_flight = pool.submit(fingerprint, served)
        wait_until(lambda: served.engine.running)
        write_calibration("c.json", server, threshold=0.5)
        reload()
        served.engine.paused = False
        assert in_flight.result() == before != fingerprint(served)


def test_a_classifier_on_another_encoder_brings_it_along(served, triage):
    systemone.train(tickets(), QUESTIONS, triage, encoder="all-mpnet-base-v2", force=True)
    first = served.encoder
    reload()
    added = served.encoder
    assert added is not first
    added.session.batches.clear()
    fingerprint(served)
    assert len(added.session.batches) == 1
    added.session.failure = RuntimeError("broken")
    assert served.post(BODY).status_code == 502
    wait_until(lambda: served.encoder is not added and served.ready())


def test_an_engine_restart_keeps_what_was_reloaded(served, server):
    write_calibration("c.json", server, threshold=0.5)
    reload()
    after, engine = fingerprint(served), served.engine
    Path("c.json").write_text("{")
    engine.failure = RuntimeError("dead")
    wait_until(lambda: served.engine is not engine and served.ready())
    assert fingerprint(served) == after


def test_the_models_route_lists_each_guarantee(served):
    heads = served.http.get("/v1/models").json()["models"][0]["heads"]
    listed = {(it["kind"], it["file"], it["question"]): it["guarantee"] for it in heads}
    assert listed["calibration", "c.json", "team"] == {
        "maxError": 0.05,
        "confidence": 0.95,
        "threshold": 0.9,
        "coverage": 0.75,
        "teacher": None,
        "options": [],
    }
    assert listed["calibration", "c.json", "urgency"] is None
    assert listed["classifier", "triage", "team"]["maxError"] == 0.05


def test_observers_get_each_state_with_what_answered_it(served):
    served.service.observers.append((seen := []).append)
    questions = BODY["questions"] | {"other": {"type": "noul", "instructions": "Rude?"}}
    served.http.post("/v1/systemone/batch", json={"states": ["a", "b"], "questions": questions})
    assert sorted(decision.request.state for decision in seen) == ["a", "b"]
    kinds = {id: it.kind for id, it in seen[0].fitted.items()}
    assert kinds == {"calibrated": "calibration", "trained": "classifier"}


def test_every_server_of_a_data_folder_is_reached_however_long_its_path(start_fake, tmp_path):
    folder = str(tmp_path / ("long" * 40))
    assert "no server is running" in reload(1, folder)
    servers = [start_fake({"data_dir": folder}) for _ in range(2)]
    output = reload(0, folder)
    assert all(f"{server.url} reloaded" in output for server in servers)


def test_sighup_reads_the_settings_again_and_a_killed_server_is_not_found(start_process, tmp_path):
    (config := tmp_path / "config.yaml").write_text(f"data_dir: {tmp_path / 'served'}\n")
    server = start_process("--config", config, instant=True)
    path = write_calibration(tmp_path / "c.json", server)
    config.write_text(f"{config.read_text()}calibration: [{path}]\n")
    server.process.send_signal(signal.SIGHUP)
    server.wait_for_log("Loaded `team`: calibration c.json, 200 rows; at most 5% of accepted")
    reply = server.post({"state": "s", "questions": {"team": TEAM}}).json()
    assert reply["diagnostics"]["questions"]["team"]["calibrated"]
    server.process.kill()
    server.process.wait()
    assert "no server is running" in reload(1)
