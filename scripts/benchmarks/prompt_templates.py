"""The time to build a request's prompts: with the default prompt, and with two templates.

python scripts/benchmarks/prompt_templates.py
"""

import statistics
import time
from pathlib import Path

import click
import msgspec
import prose
from msgspec import structs

from systemone.config.catalog import load_catalog
from systemone.config.settings import BackendSettings
from systemone.engines.checkpoint import open_checkpoint
from systemone.prompts.templates.builder import create_builder
from systemone.protocol.schema import Request

# State tokens and questions.
SHAPES = [(200, 3), (2000, 16)]
REQUESTS = 100
# That of the catalog's larger models.
CONTEXT_TOKENS = 32_768


@click.command()
@click.option("--data", type=click.Path(exists=True, path_type=Path), default=prose.DATA)
def main(data: Path) -> None:
    catalog, backend = load_catalog(), BackendSettings()
    small = catalog.find("smollm2-135m")
    print("| Prompt |", " | ".join(f"{tokens:,} x {count}, ms" for tokens, count in SHAPES), "|")
    for name in (small.name, "KnowLine-4B", "OneJev-4B"):
        entry = structs.replace(small, prompt=catalog.find(name).prompt)
        checkpoint = open_checkpoint(entry, backend)
        builder = create_builder(checkpoint.chat, entry, backend, CONTEXT_TOKENS)
        medians = []
        for tokens, questions in SHAPES:
            times = []
            for state in prose.states(data, tokens)[:REQUESTS]:
                request = msgspec.json.decode(prose.body(state, questions), type=Request)
                started = time.perf_counter()
                builder.build(request)
                times.append((time.perf_counter() - started) * 1000)
            medians.append(f"{statistics.median(times):.1f}")
        print(f"| {name} |", " | ".join(medians), "|")


if __name__ == "__main__":
    main()
