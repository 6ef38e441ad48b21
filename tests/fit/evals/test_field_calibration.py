"""`calibrate --fields`, and what its file does in a server, in `eval` and in `batch`."""

import json
import math
import re
import zlib

import numpy as np
import pytest

from systemone.engines.base import GenerateResult
from systemone.fit.field_calibration import fit_field
from systemone.heads.field_calibration import FEATURES
from tests.fakes import FakeEngine
from tests.fit.evals.workspace import read_csv
from tests.tasks.extract.contract import extract

FIELDS = {"who": {"type": "text"}, "paid": {"type": "noul", "instructions": "Paid?"}}
AS_FIELDS = {"template": "--fields"}


class Credulous(FakeEngine):
    """It copies the last word, and seldom says that no name is there. Its doubt still shows."""

    def __init__(self, chat):
        super().__init__(chat)
        self.logprobs = self._logprobs

    @staticmethod
    def _logprobs(prompt, labels):
        noise = np.random.default_rng(zlib.crc32(prompt.encode())).normal(0, 0.4)
        logit = noise + (4 if "Ann" in prompt else -3 if "Paid?" in prompt else 1.5)
        return [-math.log1p(math.exp(logit if "B" in it else -logit)) - 1 for it in labels]

    async def generate(self, prefix, requests, context):
        word = re.search(r"note \d+ (\w+)", self.chat.decode(prefix.tokens))[1]
        endings = ('"]}' if '"]}' in it.grammar.replace("\\", "") else '"}' for it in requests)
        return [GenerateResult(word + ending, 2, -0.7) for ending in endings]


def notes(count, start=0):
    names = ["Ann" if number % 4 == 0 else "" for number in range(start, start + count)]
    return [
        {"state": f"note {number} {name or 'Bob'}", "who": name, "paid": bool(name)}
        for number, name in enumerate(names, start)
    ]


@pytest.fixture
def workspace(workspace, start_fake):
    workspace.server = start_fake(make_engine=Credulous)
    workspace.set_questions(FIELDS)
    workspace.set_rows(notes(60))
    return workspace


def test_a_calibration_gives_nulls_and_accept_wherever_it_is_applied(workspace, start_fake):
    printed = workspace.run("calibrate", "--out", "c.json", "--max-error", "0.1", **AS_FIELDS)
    assert re.search(r"null_recall +0\.000  1\.000", printed)
    assert printed.count("Certified") == 2

    workspace.set_rows(notes(20, start=100))
    in_client = workspace.evaluate("--calibration", "c.json", **AS_FIELDS)
    workspace.server = server = start_fake({"calibration": ["c.json"]}, make_engine=Credulous)
    in_server = workspace.evaluate(**AS_FIELDS)
    who = in_server["fields"]["who"]
    assert (who["accuracy"], who["accepted_error"], who["calibrated"]) == (1, 0, True)
    assert in_client["fields"]["who"] == who
    assert in_client["fields"]["paid"]["log_loss"] == pytest.approx(
        in_server["fields"]["paid"]["log_loss"]
    )

    workspace.run("batch", "--out", "out.csv", **AS_FIELDS)
    assert {"who.accept", "paid.accept"} <= read_csv(workspace.folder / "out.csv")[0].keys()

    def who_in(fields, **rest):
        return next(iter(extract(server, "note 1 Bob", fields, **rest)["answers"].values()))

    calibrated = who_in(FIELDS)
    assert (calibrated["value"], calibrated["guess"], calibrated["calibrated"]) == (
        None,
        "Bob",
        True,
    )
    own = who_in({"who": {"type": "text", "null_threshold": 1}})
    assert (own["value"], own["p_null"], "accept" in own) == ("Bob", calibrated["p_null"], False)
    # The model sees the name, and the locale changes the candidates.
    assert "calibrated" not in who_in({"whom": FIELDS["who"]})
    assert "calibrated" not in who_in(FIELDS, options={"locale": "de"})
    assert "calibrated" not in who_in(FIELDS, raw=True)


@pytest.mark.parametrize("right", [14, 20])
def test_right_nulls_do_not_get_wrong_values_accepted(workspace, start_fake, right):
    """Of 200 rows 20 have a value, so with 6 wrong the error of all answers is 3%."""
    workspace.set_questions(fields := {"who": FIELDS["who"]})
    names = ["Ann"] * right + ["Eve"] * (20 - right)
    rows = [{"state": f"note {n} Ann", "who": it} for n, it in enumerate(names)]
    workspace.set_rows(rows + [{"state": f"note {n} Bob", "who": ""} for n in range(180)])
    workspace.run("calibrate", "--out", "c.json", "--max-error", "0.1", **AS_FIELDS)
    server = start_fake({"calibration": ["c.json"]}, make_engine=Credulous)
    value, null = (extract(server, f"note 5 {it}", fields)["answers"] for it in ("Ann", "Bob"))
    assert (value["who"]["value"], value["who"]["accept"]) == ("Ann", right == 20)
    assert (null["who"]["value"], null["who"]["accept"]) == (None, True)


class Undiscerning(Credulous):
    """It is equally sure of every guess, so only the words can tell where a value is."""

    @staticmethod
    def _logprobs(prompt, labels):
        return [-2.0 if "B" in it else -0.5 for it in labels]


@pytest.mark.parametrize(
    ("present", "absent"),
    [("note {} Ann called", "note {} Bob called"), ("note {} May called", "note {} May 2026")],
    ids=["the guess", "its neighbour"],
)
def test_words_tell_a_value_from_its_absence(workspace, start_fake, present, absent):
    workspace.server = start_fake(make_engine=Undiscerning)
    workspace.set_questions(fields := {"who": FIELDS["who"]})
    name = present.split()[2]
    kinds = [(present, name), (absent, ""), (absent, "")] * 20
    workspace.set_rows([{"state": it.format(n), "who": who} for n, (it, who) in enumerate(kinds)])
    workspace.run("calibrate", "--out", "c.json", **AS_FIELDS)
    assert not re.search("ann|may|called", (workspace.folder / "c.json").read_text().lower())
    in_client = workspace.evaluate("--calibration", "c.json", **AS_FIELDS)
    assert in_client["fields"]["who"]["accuracy"] == 1

    server = start_fake({"calibration": ["c.json"]}, make_engine=Undiscerning)
    found, null = (extract(server, it.format(99), fields)["answers"] for it in (present, absent))
    assert (found["who"]["value"], null["who"]["value"]) == (name, None)
    assert "neighbours" not in found["who"]
    raw = extract(server, present.format(99), fields, raw=True)["answers"]
    assert raw["who"]["neighbours"] == ["99", "called"]


def test_records_get_a_row_f1_and_a_calibrated_confidence(workspace):
    workspace.set_questions({"people": {"type": "list", "items": {"who": {"type": "text"}}}})
    labels = ['[{"who": "ann"}]', '[{"who": "Ann"}, {"who": "Eve"}]', '[{"who": "Eve"}]'] * 4
    workspace.set_rows([{"state": f"note {n} Ann", "people": it} for n, it in enumerate(labels)])
    scores = workspace.evaluate("--report", "r.html", **AS_FIELDS)["fields"]["people"]
    assert (scores["accuracy"], scores["row_f1"]) == pytest.approx((1 / 3, 4 / 7))

    workspace.run("calibrate", "--out", "c.json", **AS_FIELDS)
    workspace.run("batch", "--out", "out.csv", "--calibration", "c.json", **AS_FIELDS)
    first = read_csv(workspace.folder / "out.csv")[0]
    assert json.loads(first["people.value"]) == [{"who": "Ann"}]
    assert float(first["people.confidence"]) == pytest.approx(1 / 3, abs=0.03)


@pytest.mark.parametrize(
    ("fields", "label", "says"),
    [
        ({"type": "estimate", "min": 0, "max": 9}, "5", "`x` is an estimate"),
        ({"type": "list", "items": {"a": {"type": "text"}}}, "tea; jam", "array of objects"),
        ({"type": "list", "items": {"a": {"type": "text"}}}, '[{"b": 1}]', "has the key `b`"),
    ],
)
def test_what_cannot_be_fitted_is_refused_before_any_request(workspace, fields, label, says):
    workspace.set_questions({"x": fields})
    workspace.set_rows([{"state": "note 1 Ann", "x": label}] * 10)
    assert says in workspace.run("calibrate", "--out", "c.json", status=1, **AS_FIELDS)


@pytest.mark.parametrize("max_lost", [0.1, 0.3])
def test_the_null_threshold_keeps_a_rare_fields_values(max_lost):
    random = np.random.default_rng(0)

    def sample(rows):
        absent, x = random.random(rows) < 0.9, random.normal(size=(rows, FEATURES))
        x[:, 0] += 1.5 * absent
        return x, absent

    x, absent = sample(1000)
    fit = fit_field(x, [{}] * len(x), absent, ~absent, max_lost)
    x, absent = sample(20_000)
    p_null = 1 / (1 + np.exp(-x @ fit.p_null.weights - fit.p_null.bias))
    assert p_null.mean() == pytest.approx(0.9, abs=0.03)
    assert (p_null[~absent] > fit.null_threshold).mean() == pytest.approx(max_lost, abs=0.08)
