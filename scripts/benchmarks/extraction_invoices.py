"""The lines of invoices as records, beside the same model writing JSON under a schema.

A row is right if its description, quantity and amount all are. Case does not count. Answers are
kept in --cache, so a run that is stopped goes on where it was; use a new folder after a change.
"""

import argparse
import asyncio
import json
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import yaml

from systemone import AsyncSystemOne
from systemone.config.catalog import load_catalog
from systemone.config.loading import load_settings
from systemone.engines.base import GenerateRequest, Prefix
from systemone.engines.loading import load_engine
from systemone.prompts.builder import PromptBuilder
from systemone.protocol.context import RequestContext

INVOICES = Path(__file__).with_name("data") / "invoices.yaml"
COLUMNS = {
    "description": {"type": "text"},
    "quantity": {"type": "number"},
    "amount": {"type": "number", "instructions": "What is the amount of this line?"},
}
QUESTION = (
    "What are all the items? Give the description, the quantity and the total amount of each. "
    "Use null for a quantity that is not given."
)
ROW = {
    "type": "object",
    "properties": {
        "description": {"type": "string"},
        "quantity": {"type": ["number", "null"]},
        "amount": {"type": "number"},
    },
    "required": [*COLUMNS],
    "additionalProperties": False,
}
SEPARATORS = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}
SCHEMA = {"type": "array", "items": ROW, "x-guidance": SEPARATORS}
MAX_TOKENS = 200

Rows = list[dict[str, Any]]
Way = Callable[[str], Awaitable[Rows]]


async def extracted(model: str, run: Callable[[Way], Awaitable[None]]) -> None:
    async with AsyncSystemOne(model) as client:

        async def rows(text: str) -> Rows:
            reply = await client.extract(text, {"items": {"type": "list", "items": COLUMNS}})
            return reply.answers["items"].value

        await run(rows)


async def written(model: str, run: Callable[[Way], Awaitable[None]]) -> None:
    engine = await load_engine(load_catalog().find(model), load_settings())
    prompts = PromptBuilder(engine.chat, "state_first")
    suffix = prompts.open_suffix("items", QUESTION, "Answer in JSON.", '{"items":', 0)
    request = GenerateRequest(
        suffix, f'start: " " rows\nrows: %json {json.dumps(SCHEMA)}', MAX_TOKENS
    )

    async def rows(text: str) -> Rows:
        prefix = Prefix(prompts.state_prefix(text, 0))
        (result,) = await engine.generate(prefix, [request], RequestContext())
        # A reply that reaches the limit keeps its complete rows.
        return json.loads(f"{result.text.rpartition('}')[0]}}}]") if "}" in result.text else []

    try:
        await run(rows)
    finally:
        await engine.close()


async def answers(way: Any, options: argparse.Namespace, texts: list[str]) -> dict[str, Rows]:
    file = options.cache / f"{Path(options.model).name}-invoices-{way.__name__}.json"
    known = json.loads(file.read_text()) if file.exists() else {}

    async def run(rows: Way) -> None:
        async def ask(text: str) -> None:
            known[text] = await rows(text)
            file.write_text(json.dumps(known))

        await asyncio.gather(*(ask(text) for text in texts if text not in known))

    if set(texts) - set(known):
        await way(options.model, run)
    return known


def counted(rows: list[list[Any]]) -> Counter[tuple[Any, ...]]:
    return Counter((" ".join(name.casefold().split()), *numbers) for name, *numbers in rows)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--model", default="smolvlm-500m")
    parser.add_argument("--development", action="store_true", help="not the held-out half")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    invoices = yaml.safe_load(INVOICES.read_text())[0 if options.development else 1 :: 2]
    print("| Method | Rows given | Right | Precision | Recall | F1 | Whole lists right |")
    for title, way in {"Records": extracted, "JSON under a schema": written}.items():
        given = await answers(way, options, [invoice["text"] for invoice in invoices])
        n: Counter[str] = Counter()
        for invoice in invoices:
            got = counted([[*row.values()] for row in given[invoice["text"]]])
            wanted = counted(invoice["items"])
            n.update(got=got.total(), wanted=wanted.total(), right=(got & wanted).total())
            n["whole"] += got == wanted
        shares = [n["right"] / max(n["got"], 1), n["right"] / n["wanted"]]
        shares.append(2 * n["right"] / (n["got"] + n["wanted"]))
        cells = [n["got"], f"{n['right']} of {n['wanted']}", *(f"{it:.0%}" for it in shares)]
        print("|", title, "|", " | ".join(map(str, cells)), f"| {n['whole']} of {len(invoices)} |")


if __name__ == "__main__":
    asyncio.run(main())
