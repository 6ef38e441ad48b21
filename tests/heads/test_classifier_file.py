import json
import logging
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from systemone import SetupError
from systemone.heads.classifier_file import read_classifier
from tests.fit.training.conftest import engines  # noqa: F401
from tests.fit.training.tickets import QUESTIONS, TEAM, TYPICAL

FIRST, SECOND = (Path(__file__).with_name(f"classifier-{it}.safetensors") for it in (1, 2))


def ask(server, state, questions=TEAM):
    reply = server.post({"state": state, "questions": questions}).json()
    ((answer, detail),) = zip(
        reply["answers"].values(), reply["diagnostics"]["questions"].values(), strict=True
    )
    return answer, detail


def test_version_1_gives_its_recorded_answer_under_the_same_digest(start_fake):
    server = start_fake({"classifier": [str(FIRST)]})
    answer, _ = ask(server, "please help with my parcel invoice login today calm")
    recorded = {"billing": 0.02107, "shipping": 0.97872, "technical": 0.00022}
    assert answer["probabilities"] == pytest.approx(recorded, abs=1e-4)
    by_name = server.post({"model": FIRST.stem, "state": TYPICAL}).json()["answers"]
    assert by_name == server.post({"state": TYPICAL, "questions": QUESTIONS}).json()["answers"]
    assert read_classifier(FIRST)[1] == "48c9e899b1f0"  # which its audit is stored under


def test_version_1_accepts_text_that_it_can_read_and_no_record(start_fake, caplog):
    caplog.set_level(logging.INFO)
    server = start_fake({"classifier": [str(FIRST)]})
    states = [TYPICAL, {"body": f"a {TYPICAL} a"}, f"{TYPICAL} {'บ' * 40}"]
    assert [ask(server, it)[1]["accept"] for it in states] == [True, False, False]
    assert "accepts no JSON record until it is trained again" in caplog.text


def test_version_2_gives_its_recorded_answer(start_fake):
    """It has every kind of predictor."""
    state = {"body": f"{TYPICAL} invoice", "amount": 1450, "tier": "gold", "day": "2024-03-15"}
    answer, detail = ask(start_fake({"classifier": [str(SECOND)]}), state)
    recorded = {"billing": 0.71584, "shipping": 0.28413, "technical": 0.00003}
    assert answer["probabilities"] == pytest.approx(recorded, abs=1e-4)
    assert detail["in_scope"]


@pytest.mark.parametrize("frozen", [FIRST, SECOND], ids=["1", "2"])
def test_damage_to_any_array_is_found(frozen):
    data, generator = frozen.read_bytes(), np.random.default_rng(0)
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    spans = [it["data_offsets"] for name, it in header.items() if name != "__metadata__"]
    for first, last in ((start + a, start + b) for a, b in spans if b - a > 64):
        size = (last - first) // 4
        for filling in (bytes(size), generator.bytes(size), data[first : first + size]):
            if (damaged := data[: last - size] + filling + data[last:]) != data:
                Path("damaged").write_bytes(damaged)
                with pytest.raises(SetupError, match="is damaged"):
                    read_classifier("damaged")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-100], "is not a classifier, or is cut off"),
        (lambda data: json.dumps(QUESTIONS).encode(), "is not a classifier"),
        (lambda data: safetensors.numpy.save({"weight": np.ones(2)}), "is not a classifier"),
        (lambda data: data.replace(b'version\\":2', b'version\\":7'), "of version 7"),
        (lambda data: data.replace(b'version\\":2', b'version\\":1'), "is not a classifier"),
        (lambda data: data.replace(b'probability\\":0.', b'probability\\":1.'), "checksum differs"),
    ],
)
def test_a_cut_edited_or_newer_file_is_named(damage, message):
    Path("damaged").write_bytes(damage(SECOND.read_bytes()))
    with pytest.raises(SetupError, match=message):
        read_classifier("damaged")
