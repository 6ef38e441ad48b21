"""A response as probability bars, for a terminal."""

from collections.abc import Iterator

import click
import msgspec

from systemone.errors import shorten
from systemone.schema import Answer, ChoiceAnswer, NoulAnswer, Response

BAR_WIDTH = 30
NAME_WIDTH = 32
MOST_OPTIONS = 10


def draw(response: Response) -> str:
    blocks = ["\n".join(_block(name, answer)) for name, answer in response.answers.items()]
    footer = f"{printable(response.model)}, {response.usage.input_tokens} tokens"
    if response.diagnostics:
        footer += f", {response.diagnostics.total_latency_ms:.0f} ms"
    return "\n\n".join([*blocks, click.style(footer, dim=True)])


def printable(text: object) -> str:
    """Text that cannot steer the terminal."""
    shown = text if isinstance(text, str) else msgspec.json.encode(text).decode()
    return "".join(character if character.isprintable() else " " for character in shown)


def _block(name: str, answer: Answer) -> Iterator[str]:
    if isinstance(answer, NoulAnswer):
        verdict = "true" if answer.noul >= 0.5 else "false"
        rows = [("true", answer.noul), ("false", 1 - answer.noul)]
    elif isinstance(answer, ChoiceAnswer):
        verdict = f"{printable(answer.choice)} (confidence {answer.confidence:.2f})"
        rows = sorted(answer.probabilities.items(), key=lambda row: -row[1])
    else:
        verdict = f"{answer.score:.2f} (confidence {answer.confidence:.2f})"
        rows = [
            (f"{level} {printable(answer.legend.get(level, ''))}", probability)
            for level, probability in answer.probabilities.items()
        ]
    yield f"{click.style(printable(name), bold=True)}: {verdict}"
    shown = rows[:MOST_OPTIONS] if isinstance(answer, ChoiceAnswer) else rows
    width = min(NAME_WIDTH, max(len(label) for label, _ in shown))
    for label, probability in shown:
        filled = round(probability * BAR_WIDTH)
        bar = click.style("█" * filled, fg="cyan") + click.style(
            "░" * (BAR_WIDTH - filled), dim=True
        )
        yield f"  {shorten(printable(label), width):<{width}} {bar} {probability:6.1%}"
    if rest := rows[len(shown) :]:
        yield f"  and {len(rest)} more, with {sum(p for _, p in rest):.1%} in all"
