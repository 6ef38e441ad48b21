"""Made-up tickets whose words give their labels away, and the questions about them."""

import random

WORDS = {
    "billing": ["invoice", "refund", "charge", "payment", "price", "receipt"],
    "shipping": ["parcel", "courier", "delivery", "tracking", "address", "box"],
    "technical": ["crash", "login", "password", "bug", "screen", "update"],
}
FILLER = ["my", "the", "please", "help", "with", "about", "again", "today", "our", "this"]
MOODS = ["calm", "annoyed", "furious"]
QUESTIONS = {
    "team": {"type": "choice", "instructions": "Which team?", "criteria": dict.fromkeys(WORDS)},
    "urgent": {"type": "noul", "instructions": "Is it urgent?"},
    "mood": {"type": "score", "instructions": "How upset?", "criteria": MOODS},
}
TEAM = {"team": QUESTIONS["team"]}
TYPICAL = "please help with my parcel courier tracking asap furious"
UNRELATED = "best lasagne recipe"


def tickets(count=200, seed=0):
    generator, rows = random.Random(seed), []
    for _ in range(count):
        team, mood = generator.choice([*WORDS]), generator.choice(MOODS)
        urgent = generator.random() < 0.4
        words = [*generator.sample(FILLER, 4), *generator.sample(WORDS[team], 3), mood]
        text = " ".join(words + ["asap"] * urgent)
        rows.append({"state": text, "team": team, "urgent": urgent, "mood": mood})
    return rows
