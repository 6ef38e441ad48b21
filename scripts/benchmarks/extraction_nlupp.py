"""Extraction on NLU++ banking, beside the same model writing free JSON.

Answers are kept in --cache, so a run that is stopped goes on where it was; use a new folder after
a change to the code.
"""

import argparse
import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from extraction_data import TODAY, TYPES, Values, messages

from systemone import AsyncSystemOne
from systemone.config.catalog import load_catalog
from systemone.config.loading import load_settings
from systemone.engines.base import GenerateRequest, Prefix
from systemone.engines.loading import load_engine
from systemone.protocol.context import RequestContext

FORMS = {
    "text": "words of the message",
    "number": "a number",
    "date": "YYYY-MM-DD",
    "time": "HH:MM",
}
# It only ends the reply at its first closing brace.
ANYTHING = r"start: /[^}]*\}/"
BATCH = 16


async def extracted(model: str, asks: Values, texts: list[str]) -> AsyncIterator[Values]:
    fields = {name: {"type": TYPES[name], "instructions": ask} for name, ask in asks.items()}
    async with AsyncSystemOne(model) as client:
        for text in texts:
            answers = (await client.extract(text, fields, reference_date=TODAY)).answers
            yield {name: answer.value for name, answer in answers.items()} | {
                "guesses": {name: [a.guess, a.confidence, a.p_null] for name, a in answers.items()}
            }


async def written(model: str, asks: Values, texts: list[str]) -> AsyncIterator[Values]:
    engine = await load_engine(load_catalog().find(model), load_settings(None, {}))
    chat, frame = engine.chat, engine.chat.frame()
    keys = "".join(f'"{name}": {ask} ({FORMS[TYPES[name]]})\n' for name, ask in asks.items())
    task = (
        f"Today is Tuesday {TODAY}. Write one JSON object about the message, with these keys. "
        f"Use null for what the message does not say.\n{keys}\nMessage:"
    )
    prefix = Prefix(frame.head + chat.encode([frame.opening + task])[0])
    # The first key is given, so that the reply at least begins as JSON.
    begun = f'{{"{next(iter(asks))}":'
    reply = frame.tail + chat.encode([f" {begun}"])[0]
    try:
        for start in range(0, len(texts), BATCH):
            asked = [f" {text}{frame.closing}" for text in texts[start : start + BATCH]]
            writes = [
                GenerateRequest(tokens + reply, ANYTHING, 128) for tokens in chat.encode(asked)
            ]
            for writing in await engine.generate(prefix, writes, RequestContext()):
                yield parsed(begun + writing.text)
    finally:
        await engine.close()


def parsed(reply: str) -> Values:
    """Kindly: "" is null, "$5" is 5, and a time needs no seconds. Broken JSON is all null."""
    try:
        values = {name: value or None for name, value in json.loads(reply).items()}
    except ValueError:
        return {"broken": reply}
    if isinstance(amount := values.get("amount_of_money"), str):
        figures = "".join(c for c in amount if c in "0123456789.")
        values["amount_of_money"] = (
            float(figures) if figures.replace(".", "", 1).isdigit() else amount
        )
    if isinstance(time := values.get("time"), str) and time.count(":") == 1:
        values["time"] = f"{time:0>5}:00"
    return values


async def answers(way: Any, options: argparse.Namespace, texts: list[str]) -> dict[str, Values]:
    slots = json.loads((options.data / "ontology.json").read_text())["slots"]
    asks = {name: slots[name]["description"] for name in TYPES}
    file = options.cache / f"{Path(options.model).name}-{way.__name__}.json"
    known = json.loads(file.read_text()) if file.exists() else {}
    if missing := [text for text in texts if text not in known]:
        left = iter(missing)
        async for values in way(options.model, asks, missing):
            known[next(left)] = values
            file.write_text(json.dumps(known))
    return known


def cells(right: dict[str, Values], given: dict[str, Values], kinds: list[str]) -> list[str]:
    n: Counter[str] = Counter()
    for text, values in right.items():
        for name in (name for name in TYPES if TYPES[name] in kinds):
            wanted, got = values.get(name), given[text].get(name)
            n["present" if wanted is not None else "absent"] += 1
            n["exact"] += wanted is not None and got == wanted
            n["null"] += got is None
            n["rightly null"] += got is None and wanted is None
    shares = [("exact", "present"), ("rightly null", "null"), ("rightly null", "absent")]
    return [f"{n['present']} of {n['present'] + n['absent']}"] + [
        f"{n[part] / n[whole]:.0%}" if n[whole] else "none" for part, whole in shares
    ]


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with banking.jsonl and ontology.json")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--model", default="smolvlm-500m")
    parser.add_argument("--rows", type=int, default=120)
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    right = messages(options.data, options.rows)
    ours, free = [await answers(way, options, [*right]) for way in (extracted, written)]
    columns = "Exact | Null precision | Null recall"
    print(f"| Type | Values present | {columns} | Free JSON: {columns.lower()} |\n{'|---' * 8}|")
    for title, kinds in {**{kind: [kind] for kind in FORMS}, "all": [*FORMS]}.items():
        print(
            "|",
            " | ".join([title, *cells(right, ours, kinds), *cells(right, free, kinds)[1:]]),
            "|",
        )
    broken = sum("broken" in free[text] for text in right)
    print(f"\n{len(right)} messages; {broken} of the free replies are not JSON.")


if __name__ == "__main__":
    asyncio.run(main())
