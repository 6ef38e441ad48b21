"""Records, pairs and images, and what is in each one's scope."""

import base64
import datetime
import random
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import systemone
from systemone.heads.classifier import classifier_heads
from tests.fit.evals.workspace import write_csv
from tests.fit.training.tickets import FILLER, QUESTIONS, TEAM, TYPICAL, tickets

LARGE = {"large": {"type": "noul", "instructions": "Is it large?"}}
ORDER = {"amount": 1500, "tier": "gold", "day": "2024-03-15"}


def orders(count=300, seed=0):
    generator = random.Random(seed)
    return [
        {
            "amount": (amount := round(generator.uniform(0, 2000), 2)),
            "tier": generator.choice(["gold", "basic", None]),
            "day": datetime.date(2024, 1, 1) + datetime.timedelta(generator.randrange(300)),
            "large": amount > 1000,
        }
        for _ in range(count)
    ]


def serve(start_fake, questions):
    server = start_fake({"classifier": ["triage"]})

    def ask(state, id=None, **members):
        reply = server.post({"state": state, "questions": questions, **members})
        assert reply.status_code == 200, reply.text
        id, body = id or next(iter(questions)), reply.json()
        detail = body["diagnostics"]["questions"][id] | {"latency_ms": None}
        return body["answers"][id] | detail | {"fingerprint": body["diagnostics"]["fingerprint"]}

    return ask


def test_a_rule_on_a_number_is_learnt_and_served_with_no_model(engines, run, start_fake):
    flags = [f"--state={it}" for it in ORDER]
    printed = run(
        "train", orders(), *flags, "--max-error", 0.05, "--out", "triage", questions=LARGE
    ).stdout
    assert "boosted trees" in printed.partition("Chose")[2]
    assert "the label follows from `amount` alone" in printed
    flags += ["--classifier", "triage", "--min", "accuracy=0.98"]
    assert run("eval", orders(seed=1), *flags, questions=LARGE).exit_code == 0
    assert engines.encoders == engines.models == []

    ask = serve(start_fake, LARGE)
    answers = [ask(ORDER | {"amount": it}) for it in (950, 1050.5)]
    assert [(round(it["noul"]), it["accept"]) for it in answers] == [(0, True), (1, True)]
    assert answers[0]["fingerprint"] == answers[1]["fingerprint"]
    assert ask({"tier": " GOLD", "day": "2024-03-15T00:00:00Z", "amount": "1,500.00"}) == ask(ORDER)
    for change in (
        {"amount": 3_500},
        {"amount": -5},
        {"amount": "lots"},
        {"amount": None},
        {"amount": 10**30},
        {"tier": "platinum"},
        {"day": [1]},
    ):
        assert ask(ORDER | change)["reason"] == "out_of_scope", change
    assert ask("a text")["reason"] == "out_of_scope"
    assert ask(ORDER | {"tier": None, "day": "2031-01-01"})["in_scope"]


def test_a_table_as_it_is_saved_elsewhere_gives_the_same_classifier(start_fake):
    german = [
        row
        | {
            "amount": f"{row['amount']:,.2f} €".translate({44: 46, 46: 44}),
            "day": f"{row['day']:%d.%m.%Y}",
            "tier": (row["tier"] or "").upper(),
        }
        for row in orders()
    ]
    answers = []
    for rows in (orders(), german):
        systemone.train(rows, LARGE, "triage", state=[*ORDER])
        answers.append(serve(start_fake, LARGE)(ORDER | {"amount": 1003})["noul"])
    assert answers[0] == answers[1]


def test_a_record_is_read_by_its_known_fields_alone(start_fake):
    rows = [
        row | {"subject": FILLER[at % 3], "body": row["state"]} for at, row in enumerate(tickets())
    ]
    rows[0]["body"] = ""
    systemone.train(rows, TEAM, "triage", state=["subject", "body"], max_error=0.05)
    ask, record = serve(start_fake, TEAM), {"subject": "my", "body": TYPICAL}
    assert ask(record)["accept"]
    assert ask({"note": "invoice refund charge " * 9, **record}) == ask(record)
    for body in ({}, {"body": ""}, {"body": None}, {"body": 5}, {"body": {"text": TYPICAL}}):
        assert ask({"subject": "my", **body})["reason"] == "out_of_scope"


def test_a_placeholder_in_one_of_two_texts_is_a_missing_field(start_fake):
    rows = [row | {"again": row["state"]} for row in tickets()]
    systemone.train(rows, TEAM, "triage", state=["state", "again"], max_error=0.05)
    ask = serve(start_fake, TEAM)
    assert [ask({"state": TYPICAL, "again": it})["accept"] for it in ("my", "N/A")] == [True, False]


@pytest.mark.parametrize(
    ("name", "value"),
    [("ticket", str), ("userId", lambda n: n * 7919 % 9973), ("code", "T-{:04}".format)],
)
def test_a_row_id_is_named_and_left_out(name, value):
    rows = [
        row | {name: value(at)}
        for at, row in enumerate(sorted(orders(), key=lambda it: it["large"]))
    ]
    result = systemone.train(rows, LARGE, "triage", state=[name, "tier", "day"])
    assert f"Left out as a row id: `{name}`" in result.summary
    assert result.questions["large"].accuracy < 0.65


def test_a_sorted_amount_and_the_part_numbers_of_two_records_are_no_ids():
    rows = [{"amount": 7 * at, "tier": at % 2, "large": at > 140} for at in range(300)]
    result = systemone.train(rows, LARGE, "triage", state=["amount", "tier"])
    assert result.questions["large"].accuracy > 0.97

    codes = [f"X-{it}" for it in random.Random(0).sample(range(10**6), 200)]
    rows = [
        {"id": at, "old_sku": codes[at], "new_sku": codes[at + at % 2 * 100], "large": at % 2}
        for at in range(100)
    ]
    result = systemone.train(rows, LARGE, "triage", state=["id", "old_sku", "new_sku"])
    assert "Left out as a row id: `id`\n" in result.summary
    assert result.questions["large"].accuracy == 1


def test_equal_rows_of_a_few_categories_are_cases_and_not_copies():
    rows = [
        {"tier": it["tier"], "big": it["amount"] > 900, "large": it["large"]} for it in orders()
    ]
    report = systemone.train(rows, LARGE, "triage", state=["tier", "big"]).questions["large"]
    assert (report.rows, report.accuracy) == (
        300,
        np.mean([it["big"] == it["large"] for it in rows]),
    )


@pytest.mark.parametrize(
    ("state", "rows"),
    [
        ([*ORDER], orders(100) + orders(30) * 9),
        (["amount", "tier"], orders(100) + orders(30) * 9),
        (["amount"], orders(100) + orders(30) * 9),
        (["amount"], [{"amount": it, "large": it > 50} for it in range(100)] * 3),
    ],
)
def test_copies_of_a_record_count_once(state, rows):
    assert systemone.train(rows, LARGE, "triage", state=state).questions["large"].rows == 100


def test_two_records_are_compared(start_fake):
    generator, same = random.Random(0), {"same": {"type": "noul", "instructions": "The same?"}}

    def pair(is_same):
        one, other = (
            f"{generator.choice(FILLER)} model x{generator.randrange(10**6)}" for _ in "ab"
        )
        return {"left": {"name": one}, "right": {"name": f"new {one if is_same else other}"}}

    rows = [{"state": pair(at % 5 == 0), "same": at % 5 == 0} for at in range(200)]
    systemone.train(rows, same, "triage")
    ask = serve(start_fake, same)
    assert [round(ask(pair(it))["noul"]) for it in [True, False] * 5] == [1, 0] * 5


def test_rows_that_no_option_fits_narrow_that_questions_scope_alone(start_fake):
    def off_topic(seed):
        return " ".join([*random.Random(seed).sample(FILLER, 5), "lasagne", "parcel", "calm"])

    systemone.train(tickets(), QUESTIONS, "triage", max_error=0.05)
    ask = serve(start_fake, QUESTIONS)
    assert sum(ask(off_topic(it))["accept"] for it in range(30, 40)) > 3

    unfit = {"team": "", "urgent": False, "mood": "", "no_option_fits": "team, mood"}
    write_csv(Path("fit.csv"), tickets())
    write_csv(Path("export.csv"), [{"state": off_topic(it), **unfit} for it in range(30)])
    systemone.train(["fit.csv", "export.csv"], QUESTIONS, "triage", max_error=0.05)
    ask = serve(start_fake, QUESTIONS)
    assert not any(ask(off_topic(it))["accept"] for it in range(30, 40))
    assert all(ask(off_topic(it), "urgent")["accept"] for it in range(30, 40))
    assert ask(TYPICAL)["accept"]


def test_text_that_the_encoder_cannot_read_is_not_accepted_like_a_row_of_it(start_fake):
    systemone.train(
        [*tickets(), {"state": "😀", "team": "billing"}], TEAM, "triage", max_error=0.05
    )
    assert serve(start_fake, TEAM)("😀")["reason"] == "out_of_scope"


def photo(name, *colour):
    Image.new("RGB", (30, 20), colour).save(name)
    return base64.b64encode(Path(name).read_bytes()).decode()


def test_photos_are_learnt_and_a_photo_of_something_else_is_out_of_scope(engines, run, start_fake):
    red = {"red": {"type": "noul", "instructions": "Is it red?"}}
    rows = [{"photo": f"{at}.png", "red": at % 2} for at in range(60)]
    for at, row in enumerate(rows):
        photo(row["photo"], *((250, at, 40) if row["red"] else (40, at, 250)))
    flags = ["--image", "photo"]
    assert (
        run(
            "train", rows[:40], *flags, "--max-error", 0.1, "--out", "triage", questions=red
        ).exit_code
        == 0
    )
    flags += ["--classifier", "triage", "--min", "accuracy=1"]
    assert run("eval", rows[40:], *flags, questions=red).exit_code == 0
    assert engines.models == []

    ask = serve(start_fake, red)
    found = ask("", images=[photo("new.png", 240, 20, 50)])
    assert (round(found["noul"]), found["accept"], found["answered_by"]) == (1, True, "triage")
    assert "training_row" not in found
    assert ask("", images=[photo("1.png", 250, 1, 40)])["training_row"]
    for images in ([photo("green.png", 0, 255, 0)], []):
        assert ask("", images=images)["reason"] == "out_of_scope"


def test_a_classifier_knows_its_training_rows_by_salted_hashes():
    rows = orders(40)
    systemone.train(rows[:30], LARGE, "triage", state=[*ORDER])
    classifier = classifier_heads("triage")[0].classifier
    readings = [classifier.scope.schema.read(row) for row in rows]
    assert [*map(classifier.was_trained_on, readings)] == [True] * 30 + [False] * 10
    assert readings[0].digest([])[:8] not in Path("triage").read_bytes()


def test_a_calibration_on_records_loads_and_keeps_a_ruled_out_option_at_0(run):
    criteria = {"page": "rate is 0.2 or higher", "wait": "users complain", "ignore": "all is well"}
    questions = {"act": {"type": "choice", "criteria": criteria}}
    # The labels page sooner than the rule does.
    rows = [
        {"rate": at / 100, "act": "page" if at > 5 else [*criteria][1 + at % 2]} for at in range(80)
    ]
    flags = ["--state", "rate", "--state", "host", "--model", "fake/fake", "--max-error", 0.3]
    rows = [row | {"host": "a"} for row in rows]
    assert run("calibrate", rows, *flags, "--out", "c.json", questions=questions).exit_code == 0
    with systemone.SystemOne("fake/fake", calibration=["c.json"]) as one:
        reply = one.decide({"rate": 0.15, "host": "a"}, questions)
    assert reply.diagnostics.questions["act"].calibrated
    assert reply.answers["act"].probabilities["page"] == 0
