"""A folder with labelled tickets, a model with known biases, and a way to run commands there."""

import csv
import json
import re
import zlib

import numpy as np
from click.testing import CliRunner

from systemone.cli import main

TEAMS = ["billing", "shipping", "technical"]
LEVELS = ["low", "medium", "high"]
QUESTIONS = {
    "team": {"type": "choice", "instructions": "Which team?", "criteria": dict.fromkeys(TEAMS)},
    "refund": {"type": "noul", "instructions": "Money back?"},
    "urgency": {"type": "score", "instructions": "How urgent?", "criteria": LEVELS},
}


def tickets(count, start=0):
    """Each state names its right options, for `overconfident` to find."""
    rows = []
    for number in range(start, start + count):
        team, refund, urgency = (
            TEAMS[number % 3],
            ["Yes", "No"][number % 2],
            LEVELS[number // 2 % 3],
        )
        state = f"ticket {number} <{team} {refund} {urgency}>"
        rows.append({"state": state, "team": team, "refund": refund, "urgency": urgency})
    return rows


def overconfident(prompt, labels):
    """Mostly right, three times too sure, and drawn to the first option."""
    number, truths = re.search(r"ticket (\d+) <(.*?)>|$", prompt).groups("0")
    options = dict(re.findall(r"\n([A-Z]+)\. (.*)", prompt))
    logits = {}
    for letter, option in options.items():
        noise = np.random.default_rng(zlib.crc32(f"{number}{option}".encode())).normal()
        logits[letter] = 3 * 2 * (2 * (option in truths.split()) + noise) + 8 * (letter == "A")
    return [logits[label.strip()] - max(logits.values()) - 2 for label in labels]


def truthful(prompt, labels):
    """Picks the option that the state names, wherever it stands."""
    truths = " ".join(re.findall(r"<([^|<>]+)>", prompt)).split()
    options = dict(re.findall(r"\n([A-Z]+)\. (.*)", prompt))
    return [-1.0 if options[label.strip()] in truths else -9.0 for label in labels]


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


class Workspace:
    def __init__(self, folder, start_fake):
        self.folder, self._start_fake = folder, start_fake
        self.server = self.start()
        self.set_questions(QUESTIONS)
        self.set_rows(tickets(30))

    def start(self, settings=None):
        self.server = self._start_fake(settings)
        self.server.engine.logprobs = overconfident
        return self.server

    def set_questions(self, questions):
        """Takes the questions, or a string of the ids to keep."""
        if isinstance(questions, str):
            questions = {name: QUESTIONS[name] for name in questions.split()}
        (self.folder / "q.json").write_text(json.dumps(questions))

    def set_rows(self, rows):
        self.file = write_csv(self.folder / "in.csv", rows)

    def arguments(self, command, *flags, template="--questions", remote=True):
        where = ["--url", self.server.url] if remote else ["--model", "fake/fake"]
        return [command, *map(str, [self.file, template, self.folder / "q.json", *where, *flags])]

    def run(self, command, *flags, status=0, **options):
        """Returns all that it printed."""
        arguments = self.arguments(command, *flags, **options)
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    def evaluate(self, *flags, name="scores.json", **options):
        self.run("eval", "--json", self.folder / name, *flags, **options)
        return json.loads((self.folder / name).read_text())
