"""The exact rate on NLU++'s held-out values.

Fields do not affect each other, so each message is asked only for the values that it has. Answers
are kept in --cache, so a run that is stopped goes on where it was.
"""

import argparse
import asyncio
import json
from pathlib import Path

from extraction_data import TODAY, TYPES, Values, fields_of, messages

from systemone import AsyncSystemOne

IN_FLIGHT = 16


async def answer(options: argparse.Namespace, right: dict[str, Values], file: Path) -> None:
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


def report(right: dict[str, Values], found: dict[str, Values]) -> None:
    for kind in dict.fromkeys(TYPES.values()):
        exact = [
            found[text][name] == value
            for text, values in right.items()
            for name, value in values.items()
            if TYPES[name] == kind
        ]
        print(f"{kind}: {sum(exact) / max(len(exact), 1):.0%} of {len(exact)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with banking.jsonl and ontology.json")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--model", default="smolvlm-500m")
    parser.add_argument("--rows", type=int, default=300)
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    right = messages(options.data, options.rows)
    file = options.cache / f"{Path(options.model).name}.json"
    if right.keys() - read(file).keys():
        asyncio.run(answer(options, right, file))
    report(right, read(file))


if __name__ == "__main__":
    main()
