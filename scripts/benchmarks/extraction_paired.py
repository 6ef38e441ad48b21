"""The exact rate on NLU++'s held-out values, paired with that of another checkout.

Fields do not affect each other, so each message is asked only for the values that it has. Answers
are kept in --cache, so a run that is stopped goes on where it was.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

from extraction_data import TODAY, TYPES, Values, fields_of, messages

from systemone import AsyncSystemOne

IN_FLIGHT = 16


async def answer(options: argparse.Namespace, right: dict[str, Values], file: Path) -> None:
    """Uses only the public API, which both checkouts have."""
    known, fields = read(file), fields_of(options.data)
    waiting = (text for text in right if text not in known)

    async def work(client: AsyncSystemOne) -> None:
        for text in waiting:
            asked = {name: fields[name] for name in right[text]}
            reply = await client.extract(text, asked, reference_date=TODAY)
            known[text] = {name: it.value for name, it in reply.answers.items()}
            file.write_text(json.dumps(known))

    async with AsyncSystemOne(options.model) as client:
        await asyncio.gather(*(work(client) for _ in range(IN_FLIGHT)))


def read(file: Path) -> dict[str, Values]:
    return json.loads(file.read_text()) if file.exists() else {}


def report(right: dict[str, Values], before: dict[str, Values], after: dict[str, Values]) -> None:
    print("| Type | Values | Before | After | Only before right | Only after right |")
    for kind in dict.fromkeys(TYPES.values()):
        pairs = Counter(
            (before[text][name] == value, after[text][name] == value)
            for text, values in right.items()
            for name, value in values.items()
            if TYPES[name] == kind
        )
        total, both, lost, won = pairs.total(), pairs[1, 1], pairs[1, 0], pairs[0, 1]
        rates = (f"{(both + only) / max(total, 1):.0%}" for only in (lost, won))
        print(f"| {kind} | {total} |", " | ".join(rates), f"| {lost} | {won} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with banking.jsonl and ontology.json")
    parser.add_argument("--before", type=Path, required=True, help="the other checkout")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--model", default="smolvlm-500m")
    parser.add_argument("--rows", type=int, default=300)
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    right = messages(options.data, options.rows)
    checkouts = {"before": options.before, "after": Path(__file__).parents[2]}
    files = {side: options.cache / f"{Path(options.model).name}-{side}.json" for side in checkouts}
    if options.side:
        return asyncio.run(answer(options, right, files[options.side]))
    for side, checkout in checkouts.items():
        if right.keys() - read(files[side]).keys():
            command = [sys.executable, *sys.argv, "--side", side]
            subprocess.run(command, env=os.environ | {"PYTHONPATH": str(checkout)}, check=True)
    return report(right, *map(read, files.values()))


if __name__ == "__main__":
    main()
