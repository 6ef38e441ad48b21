import json
import math
from pathlib import Path

import pytest

from systemone.heads.calibration import calibration_heads, encode_calibration, read_calibration
from systemone.protocol.errors import SetupError
from systemone.protocol.fields import TextField, TextValue
from tests.heads.calibrations import FROZEN, TEAM, ask, write_calibration


@pytest.fixture
def saved(tmp_path, server):
    return lambda **changes: write_calibration(tmp_path / "c.json", server, **changes)


def test_a_matching_question_is_calibrated_under_any_id(start_fake, saved):
    server = start_fake({"calibration": [saved()]})
    for lead, accept in [(4, False), (10, True), (-6, True)]:
        answer, details = ask(server, lead)
        assert list(answer) == ["type", "choice", "confidence", "probabilities"]
        assert answer["probabilities"]["a"] == pytest.approx(1 / (1 + math.exp(1 - lead / 2)))
        assert (details["calibrated"], details["accept"]) == (True, accept)
        assert details.get("reason") == (None if accept else "unsure")


@pytest.mark.parametrize(
    "change", [{"instructions": "Who?"}, {"criteria": {"a": "other", "b": None}}]
)
def test_another_question_is_left_as_it_was(start_fake, saved, server, change):
    flagging = start_fake({"calibration": [saved()], "request.near_miss": "flag"})
    answer, details = ask(flagging, 4, TEAM | change)
    assert answer == ask(server, 4, TEAM | change)[0]
    assert not {"calibrated", "accept"} & set(details)


def test_a_requests_temperature_voids_the_guarantee(start_fake, saved):
    assert "accept" not in ask(start_fake({"calibration": [saved()]}), 10, temperature=0.5)[1]


def test_a_catalog_entry_loads_it_and_only_the_fingerprint_changes(start_fake, saved, server):
    catalog = Path(saved()).with_name("models.yaml")
    catalog.write_text("models: [{name: fake, source: {hub: fake/fake}, calibration: c.json}]")
    calibrated = start_fake({"catalog": str(catalog), "model": ["fake"]})
    assert ask(calibrated, 10)[1]["accept"]
    plain, other = (one.post().json()["diagnostics"] for one in (start_fake(), calibrated))
    assert plain["base_fingerprint"] == other["base_fingerprint"]
    assert plain["fingerprint"] != other["fingerprint"]


@pytest.mark.parametrize(
    ("model", "reason"), [("other", "another model: other"), ("fake", "this model with other")]
)
def test_one_made_for_another_model_is_refused_with_the_reason(start_fake, saved, model, reason):
    with pytest.raises(SetupError, match=reason):
        start_fake({"calibration": [saved(model=model, base_fingerprint="0" * 12)]})


def test_a_stored_one_has_no_scope_and_says_how_to_get_one(start_fake, saved, caplog):
    _, details = ask(start_fake({"calibration": [saved()]}), 10)
    assert (details["accept"], details["in_scope"]) == (True, None)
    assert "give it one with `systemone calibrate ROWS --max-error" in caplog.text


def test_a_changed_digit_is_found_and_other_line_endings_do_no_harm(tmp_path):
    text, path = FROZEN.with_name("version-3.json").read_text(), tmp_path / "c.json"
    path.write_text(text, newline="\r\n")
    assert calibration_heads(path)[0].scope.encoders
    for old, new in (
        ('"probability": 0.', '"probability": 0.0'),
        ('"version": 3', '"version": 2'),
        ("AAAA", "AAAB"),
    ):
        path.write_text(new.join(text.rsplit(old, 1)))
        with pytest.raises(SetupError, match="is damaged"):
            read_calibration(path)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_each_version_is_read_and_written_as_it_was_frozen(version):
    calibration = read_calibration(path := FROZEN.with_name(f"version-{version}.json"))
    assert calibration.may_be_outdated == (version == 1)
    assert json.loads(encode_calibration(calibration)) == json.loads(path.read_text())


def test_a_stored_field_keeps_its_probabilities():
    head = calibration_heads(FROZEN.with_name("version-2.json"))[-1]
    raw = TextValue(
        value=None, guess="Ann Lee", p_null=0.2, confidence=0.6, neighbours=("Paid", "")
    )
    answer = head.calibrate(TextField(), raw)
    assert (answer.p_null, answer.confidence) == pytest.approx((0.2096633, 0.6809359))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 9', "of version 9"),
        ("[-0.5, 0.5]", "[0.5]", "one number for each option"),
        ('"temperature": 2.0', '"temperature": 0', "is not a calibration"),
        ("}", "", "is not a calibration"),
    ],
)
def test_a_newer_or_damaged_file_is_refused_untouched(tmp_path, old, new, message):
    (path := tmp_path / "c.json").write_text(text := FROZEN.read_text().replace(old, new))
    with pytest.raises(SetupError, match=message):
        read_calibration(path)
    assert path.read_text() == text
