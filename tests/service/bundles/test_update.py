import json
import os
import shutil
from pathlib import Path

import pytest

import systemone
from systemone.engines import loading
from systemone.service.bundles.loading import open_bundle
from systemone.service.bundles.update import locked
from tests.fit.training.conftest import Engines, engines  # noqa: F401  (it also loads encoders)
from tests.fit.training.test_bundles import command, model_folder
from tests.fit.training.tickets import QUESTIONS, TYPICAL, tickets
from tests.heads.calibrations import FROZEN, TEAM
from tests.service.bundles.conftest import run


def train(name, encoder, rows=60, ids=("team",)):
    questions = {id: QUESTIONS[id] for id in ids}
    systemone.train(tickets(rows), questions, name, encoder=encoder, cache=False)
    return name


def calibrate(name, **changes):
    with systemone.SystemOne("language") as one:
        base = one.decide("s", {"q": TEAM}).diagnostics.base_fingerprint
    calibration = json.loads(FROZEN.read_text()) | {"base_fingerprint": base} | changes
    Path(name).write_text(json.dumps(calibration))
    return name


def contents():
    files = (path for path in Path("bundle").rglob("*"))
    return {str(path): path.is_file() and path.read_bytes() for path in files}


def served(monkeypatch):
    """The kind and the name of each file that a server of the bundle loads."""
    monkeypatch.setenv("SYSTEMONE_BUNDLE", "bundle")
    with systemone.SystemOne() as one:
        assert one.decide(TYPICAL, QUESTIONS).answers
        return sorted({(head.kind, head.file) for head in one.models()[0].heads})


@pytest.fixture(scope="module")
def made_once(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loading, "load_engine", Engines().load)
        patch.chdir(folder := tmp_path_factory.mktemp("update"))
        model_folder("language", encoder=False)
        model_folder("words", encoder=True)
        flags = ["--calibration", calibrate("old.json"), "--classifier", train("old", "words")]
        command("bundle", "create", "language", *flags, "--out", "bundle")
    return folder


@pytest.fixture(autouse=True)
def _bundle(made_once, tmp_path):
    shutil.copytree(made_once, tmp_path, dirs_exist_ok=True)


def test_a_classifier_is_replaced_with_no_weights_copied_or_model_loaded(engines, monkeypatch):  # noqa: F811
    weights = {path: path.stat().st_ino for path in Path("bundle").glob("[me]*/*.safetensors")}
    recorded = json.loads(Path("bundle/probes.json").read_text())["probes"]
    train("new", "words", rows=70)
    shutil.rmtree("words")
    engines.models.clear()

    output = command("bundle", "update", "bundle", "--classifier", "new")
    assert "added    classifier/new.safetensors" in output
    assert "removed  classifier/old.safetensors" in output
    assert engines.models == []
    assert len(weights) == 2
    assert {path: path.stat().st_ino for path in weights} == weights
    probes = json.loads(Path("bundle/probes.json").read_text())["probes"]
    assert probes.keys() ^ recorded.keys() == {"classifier old", "classifier new"}
    assert "Verified" in command("bundle", "verify", "bundle")
    assert served(monkeypatch) == [("calibration", "1-old.json"), ("classifier", "new")]


def test_files_for_other_questions_stay_unless_they_are_removed(monkeypatch):
    other = next(id for id in QUESTIONS if id != "team")
    reworded = json.loads(FROZEN.read_text())["questions"]
    for question in reworded.values():
        question["content"]["instructions"] = "Who else?"
    Path("elsewhere").mkdir()
    flags = ["--calibration", calibrate("elsewhere/old.json", questions=reworded)]
    flags += ["--classifier", train("second", "words", ids=[other])]
    assert "removed" not in command("bundle", "update", "bundle", *flags)
    calibrations = [("calibration", "1-old.json"), ("calibration", "2-old.json")]
    assert served(monkeypatch) == [*calibrations, ("classifier", "old"), ("classifier", "second")]
    assert "classifier old" in command("bundle", "verify", "bundle")

    clash = run("bundle", "update", "bundle", "--classifier", train("old", "words", ids=[other]))
    assert (clash.exit_code, "rename one of them" in clash.output) == (1, True)
    command("bundle", "update", "bundle", "--no-classifier", "--classifier", "old")
    assert served(monkeypatch) == [*calibrations, ("classifier", "old")]


def test_a_new_encoder_takes_the_place_of_the_old_one():
    (old,) = Path("bundle").glob("encoder-*")
    (model_folder("other", encoder=True) / "config.json").write_text('{"other": true}')
    command("bundle", "update", "bundle", "--classifier", train("new", "other"))
    (new,) = Path("bundle").glob("encoder-*")
    assert (new != old, (new / "1_Pooling/config.json").is_file()) == (True, True)
    shutil.rmtree("other")
    assert "classifier new" in command("bundle", "verify", "bundle")


def test_each_kind_is_replaced_or_removed_alone(monkeypatch):
    command("bundle", "update", "bundle", "--calibration", calibrate("new.json"))
    assert served(monkeypatch) == [("calibration", "1-new.json"), ("classifier", "old")]
    command("bundle", "update", "bundle", "--no-classifier")
    assert served(monkeypatch) == [("calibration", "1-new.json")]
    command("bundle", "update", "bundle", "--no-calibration")
    left = {path.name for path in Path("bundle").iterdir()}
    assert left == {"manifest.json", "models.yaml", "probes.json", "model", "manual"}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_what_root_adds_belongs_to_the_bundles_owner():
    os.chown("bundle", 10001, 10001)
    command("bundle", "update", "bundle", "--classifier", train("new", "words"))
    added = Path("bundle/classifier/new.safetensors").stat()
    assert (added.st_uid, added.st_mode & 0o777) == (10001, 0o600)


def test_a_refused_update_changes_nothing():
    before = contents()
    Path("cut").write_bytes(Path("old").read_bytes()[:100])
    for flags, reason in [
        (["--calibration", calibrate("c.json", base_fingerprint="other")], "was made for"),
        (["--calibration", calibrate("new.json"), "--classifier", "cut"], "is cut off"),
        ([], "give the new files"),
    ]:
        result = run("bundle", "update", "bundle", *flags)
        assert (result.exit_code, reason in result.output) == (1, True), result.output
        assert contents() == before
    with locked(Path("bundle")):
        assert "another run" in run("bundle", "update", "bundle", "--no-classifier").output


class KilledError(BaseException):
    pass


@pytest.mark.parametrize("fatal", ["classifier/new.safetensors", "manifest.json"])
def test_an_update_that_is_killed_while_it_moves_files_is_finished_by_the_next(monkeypatch, fatal):
    replace = Path.replace

    def replace_or_die(source, target):
        if Path(target) == Path("bundle", fatal).resolve():
            raise KilledError
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_or_die)
        with pytest.raises(KilledError):
            run("bundle", "update", "bundle", "--classifier", train("new", "words", rows=70))
    assert "run `systemone bundle update`" in run("bundle", "verify", "bundle").output
    command("bundle", "update", "bundle")
    assert open_bundle(Path("bundle")).manifest.classifiers == ["classifier/new.safetensors"]
    assert not Path("bundle/UPDATE").exists()


def test_the_files_of_an_update_that_was_killed_earlier_are_ignored_and_cleared():
    Path("bundle/UPDATE/classifier").mkdir(parents=True)
    Path("bundle/UPDATE/classifier/old.safetensors").write_text("half")
    open_bundle(Path("bundle"))
    command("bundle", "update", "bundle", "--calibration", calibrate("new.json"))
    assert "Verified" in command("bundle", "verify", "bundle")


def test_a_failed_create_removes_its_classifiers_and_encoders():
    flags = ["--classifier", "old", "--calibration", calibrate("c.json", base_fingerprint="other")]
    assert run("bundle", "create", "language", *flags, "--out", "second").exit_code == 1
    assert not Path("second").exists()
